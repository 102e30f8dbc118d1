function names = numbered(letter, count)
% A column of the names x_1, x_2 and so on.
names = arrayfun(@(k) sprintf('%s_%d', letter, k), (1:count)', 'UniformOutput', false);
end
