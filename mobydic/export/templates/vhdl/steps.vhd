{# Expressions that both architectures use. #}
{% macro offset(column) %}
offset_of(x{{ column + 1 }}, {{ model.x.lowest[column] | code(model.x.word) }}, {{ model.x.highest[column] | code(model.x.word) }})
{%- endmacro %}

{% macro output(k, sum) %}
y{{ k + 1 }} <= output_of({{ sum }}, {{ model.base[k] | code(model.y.word) }});
{%- endmacro %}

{% macro reset_outputs() %}
{% for k in range(function.outputs) %}
y{{ k + 1 }} <= {{ circuit.reset_codes[k] | sized(model.y.word.bits) }};
{% endfor %}
{% endmacro %}

{% macro place(what, i) %}{{ what }}_of(positions({{ i }}), {{ layout.axes[i].cells }}){% endmacro %}

{% macro corner(table) %}
{% for i, stride in zip(table.axes, table.strides) %}
{{ "" if loop.first else "\n  + " ~ stride ~ " * " }}{{ place("cell", i) }}
{%- endfor %}
{% endmacro %}

{# A table with fewer axes than DIMS takes its last steps with no fraction and no stride. #}
{% macro fractions(table, dims) %}
({% for i in table.axes %}{{ "" if loop.first else ",\n " }}{{ loop.index }} => {{ place("fraction", i) }}{% endfor %}
{{ ", others => ZERO" if table.axes | length < dims else "" }})
{%- endmacro %}

{% macro strides(table, dims) %}
({% for stride in table.strides %}{{ "" if loop.first else ", " }}{{ loop.index }} => {{ stride }}{% endfor %}
{{ ", others => 0" if table.axes | length < dims else "" }})
{%- endmacro %}

{% macro title(table) %}
{{ table.shape | join(" x ") }} knots on {% for i in table.axes %}{{ "" if loop.first else ", " }}x{{ layout.axes[i].column + 1 }}{% endfor %}
{% endmacro %}

{% macro spare() %}, {{ 1 | sized(model.weight_bits) }}  -- the last is never read{% endmacro %}

{% macro weights(t, k) %}
{{ model.weights[t].T[k].tolist() | sized_each(model.weight_bits) | rows(layout.tables[t].shape[0]) }}
{%- endmacro %}
