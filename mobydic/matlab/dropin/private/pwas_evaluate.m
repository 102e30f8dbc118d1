function y = pwas_evaluate(terms, x, outside)
% The sum of the terms at each row of x. A term has the columns of x that it reads, a column of
% knots for each, and weights with a row a vertex (first axis fastest) and a column an output.
y = zeros(size(x, 1), size(terms(1).weights, 2));
block = 32768;  % rows whose intermediate results fit the cache
for first = 1:block:size(x, 1)
    at = first:min(first + block - 1, size(x, 1));
    total = 0;
    for k = 1:numel(terms)
        total = total + pwas_term(terms(k), x(at, terms(k).columns), outside, first);
    end
    y(at, :) = total;
end
end

function y = pwas_term(term, x, outside, first)
% One term, under the rule for points outside its domain. The first row of x is row number first.
y = pwas_clamped(term, x);
for i = 1:size(x, 2)
    along = x(:, i);
    knots = term.knots{i};
    margin = 4 * eps * max(abs(knots(1)), abs(knots(end)));
    if strcmp(outside, 'extend')
        y = pwas_extended(term, x, y, i, along < knots(1) - margin, knots(1), knots(2));
        y = pwas_extended(term, x, y, i, along > knots(end) + margin, knots(end), knots(end - 1));
    elseif ~strcmp(outside, 'clamp')
        beyond = find(along < knots(1) - margin | along > knots(end) + margin);
        if strcmp(outside, 'raise') && ~isempty(beyond)
            error('mobydic:OutsideDomainError', ...
                  'x has %.17g in row %d, column %d, outside the domain %.17g to %.17g', ...
                  along(beyond(1)), first - 1 + beyond(1), term.columns(i), knots(1), knots(end));
        end
        y(beyond, :) = NaN;
    end
end
y(any(isnan(x), 2), :) = NaN;
end

function y = pwas_extended(term, x, y, i, past, edge, inner)
% Add the slope of the edge cell on axis i, for the rows that lie past that edge.
if any(past)
    outer = x(past, :);
    inward = outer;
    inward(:, i) = inner;
    rise = pwas_clamped(term, outer) - pwas_clamped(term, inward);
    change = rise .* ((outer(:, i) - edge) / (edge - inner));
    change(rise == 0) = 0;  % flat stays flat, even at infinity
    y(past, :) = y(past, :) + change;
end
end

function y = pwas_clamped(term, x)
% Walk from the cell's lowest corner, adding a fraction of the rise along each edge on the way.
[corner, fractions, tails, strides] = pwas_locate(term.knots, x);
weights = term.weights;
y = weights(corner, :);
for i = 1:numel(strides)
    y = y + fractions{i} .* (weights(tails{i} + strides(i), :) - weights(tails{i}, :));
end
end
