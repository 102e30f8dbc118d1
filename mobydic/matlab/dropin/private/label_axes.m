function label_axes(names)
% Label x, y and z with as many names as there are, as plain text.
labellers = {@xlabel, @ylabel, @zlabel};
for k = 1:numel(names)
    labellers{k}(names{k}, 'Interpreter', 'none');
end
end
