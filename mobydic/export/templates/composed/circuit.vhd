{% set inputs, outputs, count, first = function.inputs, function.outputs, model.registers, model.table_inputs %}
{% set y_bits, loads = model.y.word.bits, model.loads %}
{% macro wide(value) %}wide_t'({{ value | sized(64) }}){% endmacro %}
{% set pace = "start is ignored in between." %}
{% include "vhdl/heading.vhd" %}
{% if table %}
-- First comes the entity of its table, and then {{ name }} itself.

{{ table }}
{% endif %}
{% include "vhdl/entity.vhd" %}
architecture {{ circuit.architecture }} of {{ name }} is

  -- The registers are the inputs, the outputs, the move of a projection's stage, and a constant.
  -- An instruction's value is the sum of its gains times them, rounded to drop `shift` bits. It is
  -- clipped and stored in `target`, where REGISTERS is the first result. With a target of -1, the
  -- move is clipped instead, so that the move plus the value lies within the bounds.
  constant REGISTERS : natural := {{ count }};
  constant MOVE      : natural := REGISTERS - 2;
  constant LANES     : natural := {{ circuit.lanes }};  -- the products of one cycle

  subtype word_t is signed(31 downto 0);
  subtype wide_t is signed(63 downto 0);
  type words_t is array (natural range <>) of word_t;
  type instruction_t is record
    gains        : words_t(0 to REGISTERS - 1);
    shift        : natural range 1 to 61;
    lower, upper : word_t;
    target       : integer range -1 to {{ count + [first, outputs] | max - 1 }};
  end record;
  type program_t is array (natural range <>) of instruction_t;
  type phase_t is (idle, running, looking_up, finished);

  constant PROGRAM : program_t(0 to {{ model.program | length - 1 }}) := (
{% for step in model.program %}
    {{ loop.index0 }} => (({% for gain in step.gains %}x"{{ "%08X" % (gain % 2 ** 32) }}"{{ "" if loop.last else ", " }}{% endfor %}), {{ step.shift }}, x"{{ "%08X" % (step.lower % 2 ** 32) }}", x"{{ "%08X" % (step.upper % 2 ** 32) }}", {{ step.target }}){{ "" if loop.last else "," }}
{% endfor %}
  );

  signal store   : words_t(0 to {{ count + [first, outputs] | max - 1 }}) := (others => (others => '0'));  -- the registers, then the results
  signal partial : wide_t := (others => '0');
  signal phase   : phase_t := idle;
  signal at_step : natural range PROGRAM'range := 0;
  signal at_gain : natural range 0 to REGISTERS - LANES := 0;
{% if table %}
{% set table_bits = model.table.x.word.bits %}

  subtype code_t is std_logic_vector({{ table_bits - 1 }} downto 0);
  type codes_t is array (natural range <>) of code_t;

  signal place  : codes_t(0 to {{ first - 1 }}) := (others => (others => '0'));
  signal values : codes_t(0 to {{ outputs - 1 }});
  signal asked, answered : std_logic := '0';
{% endif %}

  function clipped(value, least, most : wide_t) return wide_t is
  begin
    if value < least then
      return least;
    elsif value > most then
      return most;
    end if;
    return value;
  end function;

  function loaded(code, middle : wide_t; places : natural) return word_t is
  begin
    return resize(shift_left(code - middle, places), word_t'length);
  end function;

begin
{% if table %}

{% for k in range(first) %}
  place({{ k }}) <= std_logic_vector(store(REGISTERS + {{ k }})(code_t'range));
{% endfor %}

  lookup : entity work.{{ circuit.table.name }}
    port map (
      clk => clk, ce => ce, reset => reset, start => asked,
{% for k in range(first) %}
      x{{ k + 1 }} => place({{ k }}),
{% endfor %}
{% for k in range(outputs) %}
      y{{ k + 1 }} => values({{ k }}),
{% endfor %}
      done => answered
    );
{% endif %}

  execute : process (clk, reset)
    variable step              : instruction_t;
    variable value, low, high  : wide_t;
  begin
    if reset = '0' then
      phase <= idle;
      done <= '0';
{% if table %}
      asked <= '0';
{% endif %}
{% for k in range(outputs) %}
      y{{ k + 1 }} <= {{ circuit.reset_codes[k] | sized(y_bits) }};
{% endfor %}
    elsif rising_edge(clk) then
      if ce = '1' then
        done <= '0';
{% if table %}
        asked <= '0';
{% endif %}
        case phase is
          when idle =>
            if start = '1' then
{% for k in range(inputs) %}
              value := {{ "resize(signed(x%d), 64)" % (k + 1) if model.x.word.signed else "signed(resize(unsigned(x%d), 64))" % (k + 1) }};
              low := {{ wide(model.x.lowest[k]) }};
              high := {{ wide(model.x.highest[k]) }};
              store({{ k }}) <= loaded(clipped(value, low, high), {{ wide(loads.x.middle[k]) }}, {{ loads.x.factor[k].item().bit_length() - 1 }});
{% endfor %}
              store(REGISTERS - 1) <= x"40000000";
              at_step <= 0;
              at_gain <= 0;
              phase <= running;
            end if;

          when running =>
            step := PROGRAM(at_step);
            value := partial;
            if at_gain = 0 then
              value := shift_left(to_signed(1, wide_t'length), step.shift - 1);
            end if;
            for lane in 0 to LANES - 1 loop
              value := value + step.gains(at_gain + lane) * store(at_gain + lane);
            end loop;
            partial <= value;
            if at_gain < REGISTERS - LANES then
              at_gain <= at_gain + 1;
            else
              at_gain <= 0;
              value := shift_right(value, step.shift);
              low := resize(step.lower, wide_t'length);
              high := resize(step.upper, wide_t'length);
              if step.target < 0 then
                value := clipped(resize(store(MOVE), wide_t'length), low - value, high - value);
                store(MOVE) <= value(word_t'range);
              else
                value := clipped(value, low, high);
                store(step.target) <= value(word_t'range);
              end if;
              if at_step = PROGRAM'high then
                phase <= finished;
              else
                at_step <= at_step + 1;
              end if;
{% if table %}
              if at_step = {{ first - 1 }} then
                asked <= '1';
                phase <= looking_up;
              end if;
{% endif %}
            end if;

          when looking_up =>
{% if table %}
            if answered = '1' then
{% for k in range(outputs) %}
              store({{ inputs + k }}) <= loaded(resize(signed(values({{ k }})), 64), {{ wide(loads.table.middle[k]) }}, {{ loads.table.factor[k].item().bit_length() - 1 }});
{% endfor %}
              phase <= running;
            end if;
{% else %}
            phase <= idle;  -- there is no table
{% endif %}

          when finished =>
{% for k in range(outputs) %}
            value := store(REGISTERS + {{ k }}) + {{ wide(loads.y.middle[k]) }};
            y{{ k + 1 }} <= std_logic_vector(value({{ y_bits - 1 }} downto 0));
{% endfor %}
            done <= '1';
            phase <= idle;
        end case;
      end if;
    end if;
  end process;

end architecture;
