{% extends "vhdl/circuit.vhd" %}
{% import "vhdl/steps.vhd" as steps with context %}
{% set tables, outputs = layout.tables, range(function.outputs) %}

{% set pace = "The circuit has one multiplier: start is ignored until the cycle in which done is high." %}

{% block weights %}
  -- A row runs along a table's first axis.
  constant VERTICES : natural := {{ function.basis.size }};
{% set spare = circuit.needs_spare(*model.weights) %}
  constant WEIGHTS  : weights_t(0 to {{ function.size - 1 + spare }}) := (
{% for k in outputs %}
{% set last_output = loop.last %}
{% for table in tables %}
    -- y{{ k + 1 }}: {{ steps.title(table) }}
    {{ steps.weights(loop.index0, k) | indent }}{{ "," if not (loop.last and last_output) else steps.spare() if spare }}
{% endfor %}
{% endfor %}
  );

{% endblock %}

{% block body %}
  type state_t is (idle, find_segment, find_position, find_simplex, read_weight, add_product, finish);

  signal state  : state_t := idle;
  signal axis   : natural range 0 to AXES - 1 := 0;
  signal term   : natural range 0 to {{ tables | length - 1 }} := 0;
  signal step   : natural range 0 to DIMS := 0;
  signal steps  : natural range 0 to DIMS := 0;
  signal target : natural range 0 to {{ function.outputs - 1 }} := 0;  -- the output in hand

{% for column in layout.columns %}
  signal offset_x{{ column + 1 }} : offset_t := (others => '0');
{% endfor %}
  signal segment   : segment_t := NO_SEGMENT;
  signal distance  : offset_t := (others => '0');
  signal positions : positions_t(0 to AXES - 1) := (others => (others => '0'));
  signal walk      : walk_t := NO_WALK;
  signal share     : fraction_t := ZERO;
  signal weight    : weight_t := (others => '0');
  signal sums      : sums_t(0 to {{ function.outputs - 1 }}) := (others => (others => '0'));

  signal amount  : unsigned({{ [model.x.word.bits, model.weight_bits] | max - 1 }} downto 0) := (others => '0');
  signal factor  : unsigned({{ [circuit.slope_bits, model.fraction_bits + 1] | max - 1 }} downto 0) := (others => '0');
  signal product : unsigned(amount'length + factor'length - 1 downto 0) := (others => '0');

begin

  -- The one multiplier serves the axes first, and then the weights.
  amount <= resize(distance, amount'length) when state = find_position else
            resize(weight, amount'length);
  factor <= resize(segment.slope, factor'length) when state = find_position else
            resize(share, factor'length);
  product <= amount * factor;

  -- No reset, so that the weights can sit in a memory block.
  memory : process (clk)
  begin
    if rising_edge(clk) then
      if ce = '1' then
        weight <= WEIGHTS(target * VERTICES + walk.vertices(step));
      end if;
    end if;
  end process;

  datapath : process (clk)
    variable offset    : offset_t;
    variable found     : segment_t;
    variable corner    : vertex_t;
    variable fractions : fractions_t(1 to DIMS);
    variable strides   : vertices_t(1 to DIMS);
  begin
    if rising_edge(clk) then
      if ce = '1' then
        case state is
          when idle =>
            sums <= (others => (others => '0'));
            if start = '1' then
{% for column in layout.columns %}
              offset_x{{ column + 1 }} <= {{ steps.offset(column) }};
{% endfor %}
            end if;

          when find_segment =>
            case axis is
{% for axis in layout.axes %}
              when {{ "others" if loop.last else loop.index0 }} =>
                offset := offset_x{{ axis.column + 1 }};
                found := segment_of(offset, AXIS_{{ loop.index0 }});
{% endfor %}
            end case;
            segment <= found;
            distance <= offset - found.first;

          when find_position =>
            positions(axis) <= segment.origin + rise_of(product);

          when find_simplex =>
            case term is
{% for table, span in zip(tables, function.basis.slices) %}
              when {{ "others" if loop.last else loop.index0 }} =>
                corner := {{ span.start ~ " + " if span.start else "" }}{{ steps.corner(table) | indent(22) }};
                fractions := {{ steps.fractions(table, dims) | indent(29) }};
                strides := {{ steps.strides(table, dims) }};
                steps <= {{ table.axes | length }};
{% endfor %}
            end case;
            walk <= walk_from(corner, fractions, strides);

          when read_weight =>
            share <= walk.falling(step) - walk.falling(step + 1);

          when add_product =>
            sums(target) <= sums(target) + resize(product, sum_t'length);

          when finish =>
            null;
        end case;
      end if;
    end if;
  end process;

  control : process (clk, reset)
  begin
    if reset = '0' then
      state <= idle;
      axis <= 0;
      term <= 0;
      step <= 0;
      target <= 0;
      done <= '0';
      {{ steps.reset_outputs() | trim | indent(6) }}
    elsif rising_edge(clk) then
      if ce = '1' then
        done <= '0';
        case state is
          when idle =>
            if start = '1' then
              state <= find_segment;
            end if;

          when find_segment =>
            state <= find_position;

          when find_position =>
            if axis < AXES - 1 then
              axis <= axis + 1;
              state <= find_segment;
            else
              axis <= 0;
              state <= find_simplex;
            end if;

          when find_simplex =>
            state <= read_weight;

          when read_weight =>
            state <= add_product;

          when add_product =>  -- on to the next output, vertex or table
            target <= 0;
            state <= read_weight;
            if target < sums'high then
              target <= target + 1;
            elsif step < steps then
              step <= step + 1;
            elsif term < {{ tables | length - 1 }} then
              step <= 0;
              term <= term + 1;
              state <= find_simplex;
            else
              step <= 0;
              term <= 0;
              state <= finish;
            end if;

          when finish =>
{% for k in outputs %}
            {{ steps.output(k, "sums(" ~ k ~ ")") }}
{% endfor %}
            done <= '1';
            state <= idle;
        end case;
      end if;
    end if;
  end process;
{% endblock %}
