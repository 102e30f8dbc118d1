library ieee;
use ieee.std_logic_1164.all;
use ieee.numeric_std.all;

entity {{ name }} is
  port (
    clk   : in  std_logic;
    ce    : in  std_logic;
    reset : in  std_logic;
    start : in  std_logic;
{% for k in range(function.inputs) %}
    {{ "%-5s" % ("x" ~ (k + 1)) }} : in  std_logic_vector({{ model.x.word.bits - 1 }} downto 0);
{% endfor %}
{% for k in range(function.outputs) %}
    {{ "%-5s" % ("y" ~ (k + 1)) }} : out std_logic_vector({{ model.y.word.bits - 1 }} downto 0) := {{ circuit.reset_codes[k] | sized(model.y.word.bits) }};
{% endfor %}
    done  : out std_logic
  );
end entity;

