function names = checked_names(names, count)
% Names as a column of cells.
if ischar(names) || isa(names, 'string')
    names = cellstr(names);
end
if ~iscellstr(names) || numel(names) ~= count
    error('mobydic:InputError', 'names must be a cell array of %d strings', count);
end
names = names(:);
end
