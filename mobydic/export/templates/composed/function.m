{% macro matrix(values) %}reshape({{ vector(values.T, values.shape[0]) | indent }}, {{ values.shape[0] }}, []){% endmacro %}
{% include "matlab/heading.m" %}
persistent parts
if isempty(parts)
    parts = pwas_parts();
end
{% if whole.function.inputs == whole.function.outputs == 1 %}
shape = size(x);
x = x(:);
{% endif %}
x = pwas_rows(x, {{ whole.function.inputs }}, 'x');
{% for k in range(whole.function.inputs) if k not in whole.columns %}
x(:, {{ k + 1 }}) = 0; % not used
{% endfor %}
unknown = any(isnan(x), 2);
{% if whole.function.outside != "clamp" %}
beyond = any(bsxfun(@lt, x, parts.bounds(1, :)) | bsxfun(@gt, x, parts.bounds(2, :)), 2);
{% if whole.function.outside == "raise" %}
if any(beyond)
    error('mobydic:OutsideDomainError', 'Row %d of x is outside the domain.', find(beyond, 1));
end
{% else %}
unknown = unknown | beyond;
{% endif %}
{% endif %}
x = pwas_clip(x, parts.domain);
y = [x, ones(size(x, 1), 1)] * parts.affine;
{% if whole.table %}
y = y + pwas_evaluate(parts.terms, [x, ones(size(x, 1), 1)] * parts.coordinates, 'clamp');
{% endif %}
% Each stage takes the shortest move that keeps its limits. Where two conflict, the later one wins.
for stage = parts.stages
    values = [x, y] * stage.rows;
    move = zeros(size(x, 1), 1);
    for k = 1:size(values, 2)
        move = min(max(move, stage.lower(k) - values(:, k)), stage.upper(k) - values(:, k));
    end
    y = y + move * stage.direction;
end
y = pwas_clip(y, parts.limits);
y(unknown, :) = NaN;
{% if whole.function.inputs == whole.function.outputs == 1 %}
y = reshape(y, shape);
{% endif %}
end

function x = pwas_clip(x, box)
x = bsxfun(@min, bsxfun(@max, x, box(1, :)), box(2, :));
end

function parts = pwas_parts()
parts.domain = {{ matrix(whole.function.finite_domain) }};
{% if whole.function.outside != "clamp" %}
parts.bounds = {{ matrix(bounds) }};
{% endif %}
parts.limits = {{ matrix(whole.output_range) }};
parts.affine = {{ matrix(whole.affine.T) }};
{% if whole.table %}
parts.coordinates = {{ matrix(whole.coordinates.T) }};
parts.terms = pwas_terms();
{% endif %}
parts.stages = [];
{% for stage in whole.function.projection.stages %}
stage.rows = {{ matrix(stage.rows.T) }};
stage.lower = {{ vector(stage.lower) }};
stage.upper = {{ vector(stage.upper) }};
stage.direction = {{ vector(stage.direction) }};
parts.stages = [parts.stages, stage];
{% endfor %}
end

{% include "matlab/shared.m" %}
