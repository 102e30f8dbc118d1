{# What floating and fixed point share: the tables, the walk through a term's simplex, and the
   blend of its layers. #}
{% import "c/flash.c" as flash with context %}

{% macro weights_name(t) %}{{ name }}_weights{{ t if layout.tables | length > 1 else "" }}{% endmacro %}

{% macro input(number) %}
{% set column = layout.axes[number].column %}
x[{{ column }}]{{ " " ~ function.input_names[column] | quoted if function.input_names else "" }}
{%- endmacro %}

{% macro tables(type) %}
{% if numbers.is_rewritable %}
/* `used` keeps an optimiser that sees no write from taking the weights for constants. */
#ifndef {{ NAME }}_PLACEMENT
{% if section %}
#define {{ NAME }}_PLACEMENT __attribute__((used, section("{{ section }}")))
{% else %}
#ifdef __GNUC__
#define {{ NAME }}_PLACEMENT __attribute__((used))
#else
#define {{ NAME }}_PLACEMENT
#endif
{% endif %}
#endif

{% endif %}
{% for table in layout.tables %}
/* {{ table.shape | join(" x ") }} knots on {% for number in table.axes %}{{ input(number) }}{{ "" if loop.last else ", " }}{% endfor %}.
{%- if table.axes | length > 1 %} A row runs along the first.{% endif %}
{%- if function.outputs > 1 %}

 * The {{ function.outputs }} outputs of a vertex lie side by side.{% endif %} */
{{ NAME ~ "_PLACEMENT" if numbers.is_rewritable else "static const " ~ flash.place() }} {{ type }} {{ weights_name(loop.index0) }}[{{ table.weights.size }}] = {
    {{ numbers.weights[loop.index0] | c_each | rows(table.shape[0] * function.outputs) | indent }}
};

{% endfor %}
{% endmacro %}

{% macro explanation() %}
{% if function.basis.is_multilinear %}
/* From its cell's lowest corner w, a point blends pairs of corners by its fraction f along the first
 * axis, then pairs of those results along the second, and so on. */
{%- else %}
/* From its cell's lowest corner w, a point's simplex steps once along each axis, in the order of
 * falling fractions f. The value is w plus, for each axis, f times the rise along that step.
{% if layout.tables | selectattr("axes.1", "defined") | list | length > orders | length %}
 * Masks in place of branches: fi_then_fj is all ones if axis i comes first, and otherwise zero.
{% endif %}
 */
{%- endif %}
{%- endmacro %}

{# Declares w, the corner, and for each axis i the vertex w<i> where the step along it starts. #}
{% macro walk(t, type) %}
{% set table = layout.tables[t] %}
{% set m = function.outputs %}
const {{ type }} *w = &{{ weights_name(t) }}[
{%- for i, stride in zip(table.axes, table.strides) %}
{{ "" if loop.first else " + " }}{{ stride * m ~ " * " if stride * m > 1 else "" }}cell[{{ i }}]
{%- endfor %}];
{% if t in orders %}
{% set a, b, c, d = table.axes %}
const int order = 32 * (f[{{ b }}] > f[{{ a }}]) + 16 * (f[{{ c }}] > f[{{ a }}]) + 8 * (f[{{ d }}] > f[{{ a }}]) +
                  4 * (f[{{ c }}] > f[{{ b }}]) + 2 * (f[{{ d }}] > f[{{ b }}]) + (f[{{ d }}] > f[{{ c }}]);
{% for i in table.axes %}
const {{ type }} *w{{ i }} = w + {{ flash.read(integer(8 * orders[t].itemsize, false), "%s_starts%d[order][%d]" % (name, t, loop.index0)) }};
{% endfor %}
{% else %}
{% set walked = table.axes[:table.walked] %}
{% for i in walked %}
{% for j in walked[loop.index:] %}
const {{ index }} f{{ i }}_then_f{{ j }} = -(f[{{ i }}] >= f[{{ j }}]);
{% endfor %}
{% endfor %}
{% for i in walked if table.walked > 1 %}
{% set own = loop.index0 %}
const {{ type }} *w{{ i }} = w
{%- for j, stride in zip(walked, table.strides) %}
{% if loop.index0 < own %} + ({{ stride * m }} & f{{ j }}_then_f{{ i }}){% endif %}
{% if loop.index0 > own %} + ({{ stride * m }} & ~f{{ i }}_then_f{{ j }}){% endif %}
{% endfor %};
{% endfor %}
{% endif %}
{% endmacro %}

{# Reads one weight. #}
{% macro load(type, place) %}
{% if numbers.is_rewritable %}({{ place }} * {{ numbers.real(1 / numbers.headroom) | c }}){% else %}{{ flash.read(type, place) }}{% endif %}
{% endmacro %}

{# The weights of output k at the corner, and at the two ends of the step along a table's n-th axis. #}
{% macro corner(type) %}{{ load(type, "w[" ~ k() ~ "]") }}{% endmacro %}
{% macro vertex(table, n) %}w{{ table.axes[n] if table.walked > 1 else "" }}{% endmacro %}
{% macro tail(type, table, n) %}{{ load(type, vertex(table, n) ~ "[" ~ k() ~ "]") }}{% endmacro %}
{% macro head(type, table, n) %}
{{ load(type, vertex(table, n) ~ "[" ~ ("k + " if function.outputs > 1 else "") ~ table.strides[n] * function.outputs ~ "]") }}
{%- endmacro %}

{# The weight of output k that lies `offset` vertices past the one that `pointer` is at. #}
{% macro weight(type, pointer, offset) %}
{{ load(type, pointer ~ "[" ~ ("k + " if function.outputs > 1 else "") ~ offset * function.outputs ~ "]") }}
{%- endmacro %}

{# A table's value on its first n axes, in the layer at `offset`. `layer` writes that of a layer. #}
{% macro blend(table, n, layer, offset=0) %}
{% if n == table.walked %}
{{ layer(table, offset) }}
{%- else %}
{{ name }}_blend(f[{{ table.axes[n - 1] }}],
    {{ blend(table, n - 1, layer, offset) | indent }},
    {{ blend(table, n - 1, layer, offset + table.strides[n - 1]) | indent }})
{%- endif %}
{% endmacro %}

{% macro k() %}{{ "k" if function.outputs > 1 else "0" }}{% endmacro %}

{% macro each_output(depth) %}
{% set body = caller() | trim %}
{% if function.outputs > 1 %}
{{ " " * depth }}for ({{ index }} k = 0; k < {{ NAME }}_OUTPUTS; k++) {
{{ body | indent(depth + 4, first=true) }}
{{ " " * depth }}}
{% else %}
{{ body | indent(depth, first=true) }}
{% endif %}
{% endmacro %}

{# The body of a function that visits every term; the caller writes what is done for one output. #}
{% macro each_table(type) %}
{% set visit = caller %}
{% for table in layout.tables %}
{% set t = loop.index0 %}
{% set body %}
{{ walk(t, type) }}
{% call each_output(0) %}{{ visit(table, t) }}{% endcall %}
{% endset %}
{% if loop.length > 1 %}
    {
        {{ body | trim | indent(8) }}
    }
{% else %}
    {{ body | trim | indent }}
{% endif %}
{% endfor %}
{% endmacro %}
