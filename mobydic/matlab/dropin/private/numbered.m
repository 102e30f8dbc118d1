function names = numbered(letter, count)
% The names x1, x2 and so on.
names = arrayfun(@(k) sprintf('%s%d', letter, k), 1:count, 'UniformOutput', false);
end
