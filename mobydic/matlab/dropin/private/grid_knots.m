function knots = grid_knots(D, P)
% A column of knots for each axis, from a domain and one count, or a count or knots for each axis.
if isnumeric(D) && isequal(size(D), [1, 2])
    D = D';
end
if ~is_finite(D) || ~ismatrix(D) || size(D, 1) ~= 2 || any(D(1, :) >= D(2, :))
    error('mobydic:InputError', 'The domain must hold finite minima, and then greater maxima');
end
n = size(D, 2);
if isnumeric(P) && isscalar(P)
    P = repmat({P}, 1, n);
elseif isnumeric(P) && n == 1
    P = {P};
elseif isnumeric(P)
    P = num2cell(P);
end
if ~iscell(P) || numel(P) ~= n || ~all(cellfun(@is_finite, P(:)))
    error('mobydic:InputError', ...
          'P must be one count of intervals, or a count or knots for each of the %d inputs', n);
end
knots = cell(1, n);
for i = 1:n
    knots{i} = axis_knots(double(D(:, i)), double(P{i}(:)), i);
end
end

function knots = axis_knots(ends, given, i)
if isscalar(given)
    if given < 1 || given ~= round(given)
        error('mobydic:InputError', 'The count of intervals on axis %d must be 1, 2, 3, ...', i);
    end
    knots = [ends(1) + (0:given - 1)' * ((ends(2) - ends(1)) / given); ends(2)];
else
    knots = given;
end
if any(diff(knots) <= 0) || any(abs(knots([1; end]) - ends) > 4 * eps * max(abs(ends)))
    error('mobydic:InputError', ...
          'The knots of axis %d must increase from %.17g to %.17g', i, ends(1), ends(2));
end
end
