function y = pwas_sum(terms, x, outside)
% The sum of the terms at each row of x, each times its factor if it has one.
{% for column, levels in layout.levels.items() %}
row = find(~(ismember(x(:, {{ column + 1 }}), {{ vector(levels.codes) }}) | isnan(x(:, {{ column + 1 }}))), 1);
if ~isempty(row)
    error('mobydic:InputError', 'x has the unknown level %.17g in row %d, column {{ column + 1 }}', x(row, {{ column + 1 }}), row);
end
{% endfor %}
y = 0;
{% for table in layout.tables %}
y = y + {{ "" if table.factor is none else "x(:, %d) .* " % (table.factor + 1) }}pwas_{{ "multilinear" if layout.has_blends else "evaluate" }}(terms({{ loop.index }}), x, outside);
{% endfor %}
end
{% if layout.has_blends %}

function y = pwas_multilinear(term, x, outside)
% Add up the corners of each row's cell. A corner's share is a product over the axes: of the
% fraction where it is the upper knot, and else of 1 less the fraction.
x = x(:, term.columns);
[corner, fractions] = pwas_locate(term, x);
offsets = 0;
shares = {1};
for i = 1:numel(fractions)
    f = fractions{i};
    if strcmp(outside, 'extend')  % the edge cells carry on
        knots = term.knots{i};
        f = f + min(x(:, i) - knots(1), 0) / (knots(2) - knots(1)) ...
              + max(x(:, i) - knots(end), 0) / (knots(end) - knots(end - 1));
    end
    offsets = [offsets, offsets + term.strides(i)]; %#ok<AGROW>
    shares = [cellfun(@(share) share .* (1 - f), shares, 'UniformOutput', false), ...
              cellfun(@(share) share .* f, shares, 'UniformOutput', false)];
end
y = 0;
for k = 1:numel(offsets)
    y = y + shares{k} .* term.weights(corner + offsets(k), :);
end
if strcmp(outside, 'extend')
    outside = 'clamp';  % which leaves the values as they are
end
stray = find(~all(x >= term.least & x <= term.most, 2));
if ~isempty(stray)
    y(stray, :) = pwas_strays(term, x(stray, :), y(stray, :), outside, stray);
end
end
{% endif %}
