{% extends "vhdl/circuit.vhd" %}
{% import "vhdl/steps.vhd" as steps with context %}
{% set tables, outputs = layout.tables, range(function.outputs) %}
{% set summed = tables | length > 1 %}

{% set pace = "The circuit is a pipeline: start may be high in every cycle." %}

{% block weights %}
{% for table in tables %}
{% set t = loop.index0 %}
{% for k in outputs %}
  -- y{{ k + 1 }}: {{ steps.title(table) }}{{ "; a row runs along the first" if table.axes | length > 1 else "" }}
{% set spare = circuit.needs_spare(model.weights[t].T[k]) %}
  constant WEIGHTS_{{ t }}_Y{{ k + 1 }} : weights_t(0 to {{ table.weights | length - 1 + spare }}) := (
    {{ steps.weights(t, k) | indent }}{{ steps.spare() if spare }}
  );

{% endfor %}
{% endfor %}
{% endblock %}

{% block body %}
  function total_of(parts : sums_t) return sum_t is
    variable total : sum_t := (others => '0');
  begin
    for k in parts'range loop
      total := total + parts(k);
    end loop;
    return total;
  end function;

  -- Bit k is high while stage k holds a point.
  signal filled : std_logic_vector(1 to {{ circuit.latency }}) := (others => '0');

{% for column in layout.columns %}
  signal offset_x{{ column + 1 }} : offset_t := (others => '0');
{% endfor %}
  signal segments : segments_t(0 to AXES - 1) := (others => NO_SEGMENT);
  signal distances : offsets_t(0 to AXES - 1) := (others => (others => '0'));
  signal positions : positions_t(0 to AXES - 1) := (others => (others => '0'));
{% for table in tables %}
{% set t, n = loop.index0, table.axes | length %}
  signal walk_{{ t }} : walk_t := NO_WALK;
  signal shares_{{ t }} : fractions_t(0 to {{ n }}) := (others => ZERO);
{% for k in outputs %}
  signal read_{{ t }}_y{{ k + 1 }} : weights_t(0 to {{ n }}) := (others => (others => '0'));
  signal products_{{ t }}_y{{ k + 1 }} : sums_t(0 to {{ n }}) := (others => (others => '0'));
{% endfor %}
{% endfor %}
{% for k in outputs if summed %}
  signal terms_y{{ k + 1 }} : sums_t(0 to {{ tables | length - 1 }}) := (others => (others => '0'));
{% endfor %}

begin

{% if not circuit.searches %}
  -- All the knots are even, so there is no segment to search for.
{% for axis in layout.axes %}
  segments({{ loop.index0 }}) <= AXIS_{{ loop.index0 }}(0);
  distances({{ loop.index0 }}) <= offset_x{{ axis.column + 1 }};
{% endfor %}

{% endif %}
{% set stage = cycler(*range(1, 9)) %}
  -- These registers have no reset, so that they can sit inside memory and multiplier blocks.
  pipeline : process (clk)
{% if circuit.searches %}
    variable segment : segment_t;
{% endif %}
  begin
    if rising_edge(clk) then
      if ce = '1' then
        -- Stage {{ stage.next() }}: clamp the inputs.
        if start = '1' then
{% for column in layout.columns %}
          offset_x{{ column + 1 }} <= {{ steps.offset(column) }};
{% endfor %}
        end if;

{% if circuit.searches %}
        -- Stage {{ stage.next() }}: find the segment on each axis.
{% for axis in layout.axes %}
        segment := segment_of(offset_x{{ axis.column + 1 }}, AXIS_{{ loop.index0 }});
        segments({{ loop.index0 }}) <= segment;
        distances({{ loop.index0 }}) <= offset_x{{ axis.column + 1 }} - segment.first;
{% endfor %}

{% endif %}
        -- Stage {{ stage.next() }}: turn codes into positions.
        for i in positions'range loop
          positions(i) <= segments(i).origin + rise_of(distances(i) * segments(i).slope);
        end loop;

        -- Stage {{ stage.next() }}: find the simplex.
{% for table in tables %}
        walk_{{ loop.index0 }} <= walk_from(
          {{ steps.corner(table) | indent(10) }},
          {{ steps.fractions(table, dims) | indent(10) }},
          {{ steps.strides(table, dims) }});
{% endfor %}

        -- Stage {{ stage.next() }}: read the weights. Stage {{ stage.next() }}: multiply each by its share.
{% for table in tables %}
{% set t = loop.index0 %}
        for k in shares_{{ t }}'range loop
          shares_{{ t }}(k) <= walk_{{ t }}.falling(k) - walk_{{ t }}.falling(k + 1);
{% for k in outputs %}
          read_{{ t }}_y{{ k + 1 }}(k) <= WEIGHTS_{{ t }}_Y{{ k + 1 }}(walk_{{ t }}.vertices(k));
          products_{{ t }}_y{{ k + 1 }}(k) <= shares_{{ t }}(k) * read_{{ t }}_y{{ k + 1 }}(k);
{% endfor %}
        end loop;
{% endfor %}
{% if summed %}

        -- Stage {{ stage.next() }}: add up each table's products.
{% for k in outputs %}
{% for table in tables %}
        terms_y{{ k + 1 }}({{ loop.index0 }}) <= total_of(products_{{ loop.index0 }}_y{{ k + 1 }});
{% endfor %}
{% endfor %}
{% endif %}
      end if;
    end if;
  end process;

  -- Stage {{ stage.next() }}: add up, round and hold the result.
  finish : process (clk, reset)
  begin
    if reset = '0' then
      filled <= (others => '0');
      {{ steps.reset_outputs() | trim | indent(6) }}
    elsif rising_edge(clk) then
      if ce = '1' then
        filled <= start & filled(1 to filled'high - 1);
        if filled(filled'high - 1) = '1' then
{% for k in outputs %}
          {{ steps.output(k, "total_of(" ~ ("terms" if summed else "products_0") ~ "_y" ~ (k + 1) ~ ")") }}
{% endfor %}
        end if;
      end if;
    end if;
  end process;

  done <= filled(filled'high);
{% endblock %}
