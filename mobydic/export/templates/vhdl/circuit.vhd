{# What both architectures share: the header, the entity, and the steps of the arithmetic. #}
{% set x_type = "signed" if model.x.word.signed else "unsigned" %}
{% set y_type = "signed" if model.y.word.signed else "unsigned" %}
{% set dims = layout.tables | map(attribute="axes") | map("length") | max %}
{% include "vhdl/heading.vhd" %}
{% include "vhdl/entity.vhd" %}
architecture {{ circuit.architecture }} of {{ name }} is

  -- Positions on an axis are counted in cells, with PLACES binary places. Weights count up from the
  -- least of their table, in units of 2**({{ -model.guard_bits }}) output codes. Sums are exact, and rounded once.
  constant PLACES : natural := {{ model.fraction_bits }};
  constant AXES   : natural := {{ layout.axes | length }};
  constant DIMS   : natural := {{ dims }};  -- the most axes that one table has

  subtype input_t    is {{ x_type }}({{ model.x.word.bits - 1 }} downto 0);
  subtype output_t   is {{ y_type }}({{ model.y.word.bits - 1 }} downto 0);
  subtype offset_t   is unsigned(input_t'range);  -- a code, counted up from the lowest
  subtype slope_t    is unsigned({{ circuit.slope_bits - 1 }} downto 0);
  subtype position_t is unsigned({{ model.position_bits - 1 }} downto 0);
  subtype fraction_t is unsigned(PLACES downto 0);
  subtype weight_t   is unsigned({{ model.weight_bits - 1 }} downto 0);
  subtype sum_t      is unsigned(PLACES + weight_t'length downto 0);
  subtype vertex_t   is natural range 0 to {{ function.basis.size - 1 }};

  type offsets_t   is array (natural range <>) of offset_t;
  type positions_t is array (natural range <>) of position_t;
  type fractions_t is array (natural range <>) of fraction_t;
  type weights_t   is array (natural range <>) of weight_t;
  type sums_t      is array (natural range <>) of sum_t;
  type vertices_t  is array (natural range <>) of vertex_t;

  -- From the offset first on, a position rises from origin by slope / 2**{{ model.x.word.bits }} a code.
  -- Even knots need only one segment.
  type segment_t is record
    first  : offset_t;
    origin : position_t;
    slope  : slope_t;
  end record;
  type segments_t is array (natural range <>) of segment_t;

  -- The vertices of a simplex, and the fractions in falling order between ONE and ZERO.
  -- The share of vertex k in the value is falling(k) - falling(k + 1).
  type walk_t is record
    vertices : vertices_t(0 to DIMS);
    falling  : fractions_t(0 to DIMS + 1);
  end record;

  constant ZERO       : fraction_t := (others => '0');
  constant ONE        : fraction_t := (PLACES => '1', others => '0');
  constant NO_SEGMENT : segment_t  := ((others => '0'), (others => '0'), (others => '0'));
  constant NO_WALK    : walk_t     := ((others => 0), (others => ZERO));

{% for axis, segments in zip(layout.axes, model.segments) %}
  -- {{ axis.cells }} cell{{ "s" if axis.cells > 1 else "" }} on x{{ axis.column + 1 }}
  constant AXIS_{{ loop.index0 }} : segments_t(0 to {{ segments | length - 1 }}) := (
{% for segment in segments %}
    {{ loop.index0 }} => ({{ segment.first | sized(model.x.word.bits) }}, {{ segment.start | sized(model.position_bits) }}, {{ segment.slope | sized(circuit.slope_bits) }}){{ "" if loop.last else "," }}
{% endfor %}
  );

{% endfor %}
{% block weights %}{% endblock %}
  function offset_of(code : std_logic_vector; lowest, highest : input_t) return offset_t is
  begin
    if {{ x_type }}(code) < lowest then
      return (offset_t'range => '0');
    elsif {{ x_type }}(code) > highest then
      return unsigned(highest - lowest);
    end if;
    return unsigned({{ x_type }}(code) - lowest);
  end function;

  function segment_of(offset : offset_t; choices : segments_t) return segment_t is
    variable found : segment_t := choices(0);
  begin
    for k in 1 to choices'high loop
      if offset >= choices(k).first then
        found := choices(k);
      end if;
    end loop;
    return found;
  end function;

  -- How far a position lies past its segment's origin, given the slope times the codes past first.
  function rise_of(scaled : unsigned) return position_t is
  begin
    return resize(shift_right(scaled, offset_t'length), position_t'length);
  end function;

  -- The top of an axis belongs to its last cell, with a fraction of ONE.
  function cell_of(position : position_t; cells : natural) return vertex_t is
  begin
    if shift_right(position, PLACES) >= cells then
      return cells - 1;
    end if;
    return to_integer(position(position'high downto PLACES));
  end function;

  function fraction_of(position : position_t; cells : natural) return fraction_t is
  begin
    if shift_right(position, PLACES) >= cells then
      return ONE;
    end if;
    return '0' & position(PLACES - 1 downto 0);
  end function;

  -- From its cell's lowest corner, a simplex steps once along each axis, largest fraction first.
  function walk_from(
    corner : vertex_t; fractions : fractions_t(1 to DIMS); strides : vertices_t(1 to DIMS)
  ) return walk_t is
    variable result : walk_t := ((others => corner), (DIMS + 1 => ZERO, others => ONE));
    variable turn   : natural range 1 to DIMS;
  begin
    for i in 1 to DIMS loop
      turn := 1;
      for j in 1 to DIMS loop
        if (j < i and fractions(j) >= fractions(i)) or (j > i and fractions(j) > fractions(i)) then
          turn := turn + 1;
        end if;
      end loop;
      for k in 1 to DIMS loop
        if turn = k then
          result.falling(k) := fractions(i);
        end if;
        if turn <= k then
          result.vertices(k) := result.vertices(k) + strides(i);
        end if;
      end loop;
    end loop;
    return result;
  end function;

  -- Rounds a sum to whole codes, and adds the code that a sum of zero stands for.
  function output_of(sum : sum_t; base : output_t) return std_logic_vector is
    constant SHIFT : natural := {{ model.shift }};
    variable whole : unsigned(base'range);
  begin
    whole := resize(shift_right(sum, SHIFT), base'length) + sum(SHIFT - 1 downto SHIFT - 1);
    return std_logic_vector(whole + unsigned(base));
  end function;

{% block body %}{% endblock %}

end architecture;
