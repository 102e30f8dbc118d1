function [corner, fractions, tails, strides] = pwas_locate(knots, x)
% The simplex of each row of x, clamped to the domain: its cell's lowest vertex, how far the point
% lies along each axis of that cell, and the vertex at which the simplex's edge on that axis starts.
n = numel(knots);
fractions = cell(1, n);
strides = ones(1, n);
corner = 1;
stride = 1;
for i = 1:n
    [passed, fractions{i}] = pwas_interval(knots{i}, x(:, i));
    corner = corner + stride * passed;
    strides(i) = stride;
    stride = stride * numel(knots{i});
end
% The walk takes the axes in order of falling fraction. Comparing pairs is quicker than sorting.
tails = cell(1, n);
tails(:) = {corner};
for i = 1:n - 1
    for j = i + 1:n
        later = double(fractions{i} < fractions{j});
        tails{i} = tails{i} + strides(j) * later;
        tails{j} = tails{j} + strides(i) * (1 - later);
    end
end
end

function [passed, fraction] = pwas_interval(knots, x)
% How many whole intervals lie below each x, and how far it is along the next. NaN takes the first.
count = numel(knots) - 1;
span = knots(end) - knots(1);
if max(abs((knots - knots(1)) / span - (0:count)' / count)) <= 8 * eps
    position = min(max((x - knots(1)) * (count / span), 0), count);
    passed = min(floor(position), count - 1);
    fraction = position - passed;
else
    x = min(max(x, knots(1)), knots(end));
    [~, left] = histc(x, [knots(1:count); Inf]);
    widths = diff(knots);
    passed = left - 1;
    fraction = (x - knots(left)) ./ widths(left);
end
end
