function [corner, fractions, tails] = pwas_locate(term, x)
% The simplex of each row of x, clamped to the domain: its cell's lowest vertex, how far the point
% lies along each axis of that cell, and the vertex at which the simplex's edge on that axis starts.
strides = term.strides;
n = numel(strides);
fractions = cell(1, n);
corner = 1;
for i = 1:n
    ruler = term.rulers{i};
    along = x(:, i);
    position = max((along - ruler.low) * ruler.scale, 0);  % sends NaN to the first interval
    passed = min(floor(position), ruler.last);
    if isempty(ruler.steps)
        fractions{i} = min(position - passed, 1);
    else
        left = ruler.starts(passed + 1);
        for step = ruler.steps
            left = left + step * (along >= ruler.lefts(left + step));
        end
        fractions{i} = min(max((along - ruler.lefts(left)) ./ ruler.widths(left), 0), 1);
        passed = left - 1;
    end
    corner = corner + strides(i) * passed;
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
