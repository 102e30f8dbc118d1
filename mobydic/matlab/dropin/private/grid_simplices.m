function simplices = grid_simplices(counts)
% The n + 1 vertex numbers of each simplex, one a row and cell by cell, given the counts of knots.
strides = cumprod([1, counts(1:end - 1)]);
cells = arrayfun(@(count) (0:count - 2)', counts, 'UniformOutput', false);
corners = 1 + grid_vertices(cells) * strides';
steps = sortrows(perms(strides));
walks = cumsum([zeros(size(steps, 1), 1), steps], 2);
simplices = kron(corners, ones(size(walks))) + repmat(walks, numel(corners), 1);
end
