{% set is_plain = not (layout.has_blends or layout.factors or layout.levels) %}
{% set evaluate = "pwas_evaluate" if is_plain else "pwas_sum" %}
{% include "matlab/heading.m" %}
persistent terms
if isempty(terms)
    terms = pwas_terms();
end
{% if function.inputs == function.outputs == 1 %}
y = {{ evaluate }}(terms, pwas_rows(x(:), 1, 'x'), '{{ function.outside }}');
y = reshape(y, size(x));
{% else %}
y = {{ evaluate }}(terms, pwas_rows(x, {{ function.inputs }}, 'x'), '{{ function.outside }}');
{% endif %}
end

{% if not is_plain %}
{% include "matlab/sum.m" %}

{% endif %}
{% include "matlab/shared.m" %}
