function y = pwas_evaluate(terms, x, outside)
% The sum of the terms at each row of x, under a rule for points outside the domain.
count = size(x, 1);
y = zeros(count, size(terms(1).weights, 2));
block = 32768;  % rows whose intermediate results fit the cache
for first = 1:block:count
    at = first:min(first + block - 1, count);
    total = 0;
    for k = 1:numel(terms)
        term = terms(k);
        own = x(at, term.columns);
        part = pwas_clamped(term, own);
        stray = find(~all(own >= term.least & own <= term.most, 2));
        if ~isempty(stray)
            part(stray, :) = pwas_strays(term, own(stray, :), part(stray, :), outside, at(stray));
        end
        total = total + part;
    end
    y(at, :) = total;
end
end

function y = pwas_clamped(term, x)
% Walk from the cell's lowest corner, adding a fraction of the rise along each edge on the way.
[corner, fractions, tails] = pwas_locate(term, x);
weights = term.weights;
y = weights(corner, :);
for i = 1:numel(tails)
    y = y + fractions{i} .* (weights(tails{i} + term.strides(i), :) - weights(tails{i}, :));
end
end

function y = pwas_strays(term, x, y, outside, numbers)
% Correct the clamped values y of the rows, with these numbers, that lie outside or hold a NaN.
below = x < term.least;
above = x > term.most;
switch outside
    case 'extend'
        for i = 1:size(x, 2)
            y = pwas_extended(term, x, y, i, below(:, i), term.knots{i}([1, 2]));
            y = pwas_extended(term, x, y, i, above(:, i), term.knots{i}([end, end - 1]));
        end
    case 'nan'
        y(:) = NaN;
    case 'raise'
        [i, row] = find((below | above)', 1);
        if ~isempty(row)
            error('mobydic:OutsideDomainError', ...
                  'x has %.17g in row %d, column %d, outside the domain %.17g to %.17g', ...
                  x(row, i), numbers(row), term.columns(i), term.knots{i}(1), term.knots{i}(end));
        end
end
y(any(isnan(x), 2), :) = NaN;
end

function y = pwas_extended(term, x, y, i, past, knots)
% For the rows that lie past knots(1) on axis i, carry on the slope from knots(2) to there.
if any(past)
    outer = x(past, :);
    inward = outer;
    inward(:, i) = knots(2);
    rise = pwas_clamped(term, outer) - pwas_clamped(term, inward);
    change = rise .* ((outer(:, i) - knots(1)) / (knots(1) - knots(2)));
    change(rise == 0) = 0;  % flat stays flat, even at infinity
    y(past, :) = y(past, :) + change;
end
end
