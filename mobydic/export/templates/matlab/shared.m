function x = pwas_rows(x, width, name)
% An argument as doubles, with a row a point. Where a vector can be read in only one way, it is.
if ~(isnumeric(x) || islogical(x)) || ~isreal(x)
    error('mobydic:InputError', '%s must hold real numbers', name);
end
if isempty(x)
    x = zeros(0, width);
elseif isvector(x) && (width == 1 || numel(x) == width)
    x = reshape(x, [], width);
elseif ~ismatrix(x) || size(x, 2) ~= width
    error('mobydic:InputError', '%s must have %d columns, not the size %s', ...
          name, width, mat2str(size(x)));
end
x = double(full(x));
end

{% if layout.tables %}
{{ evaluator }}
function terms = pwas_terms()
% The weights are listed output by output, with the first axis fastest.
{% for grid, columns in function.basis.terms %}
{% set weights = layout.tables[loop.index0].weights.ravel("F") %}

knots = cell(1, {{ grid.dims }});
{% for knots in grid.knots %}
knots{{ "{%d}" % loop.index }} = {{ vector(knots) }}';
{% endfor %}
weights = {{ vector(weights, grid.shape[0]) }};
terms({{ loop.index }}) = pwas_prepare({{ vector(from_one(columns)) }}, knots, reshape(weights, [], {{ function.outputs }}));
{% endfor %}
end
{% endif %}
