function vertices = grid_vertices(knots)
% Every combination of the knots, one a row, with the first axis fastest.
vertices = zeros(1, 0);
for i = 1:numel(knots)
    vertices = [repmat(vertices, numel(knots{i}), 1), kron(knots{i}, ones(size(vertices, 1), 1))];
end
end
