function term = pwas_prepare(columns, knots, weights)
% One table, ready to evaluate. It reads these columns of x, and has a column of knots for each.
% The weights have a row a vertex, with the first axis fastest, and a column an output.
counts = cellfun(@numel, knots);
low = cellfun(@min, knots);
high = cellfun(@max, knots);
margin = 4 * eps * max(abs(low), abs(high));  % a point this near still counts as on the edge
term = struct('columns', columns, 'knots', {knots}, 'weights', weights);
term.least = low - margin;
term.most = high + margin;
term.strides = cumprod([1, counts(1:end - 1)]);
term.rulers = cellfun(@pwas_ruler, knots, 'UniformOutput', false);
end

function ruler = pwas_ruler(knots)
% Even buckets along an axis. With even knots they are its intervals. Otherwise, each tells from
% which knot to search, and steps of halving length pass over the knots that it holds.
count = numel(knots) - 1;
span = knots(end) - knots(1);
ruler = struct('low', knots(1), 'scale', count / span, 'last', count - 1, 'steps', []);
if max(abs((knots - knots(1)) / span - (0:count)' / count)) > 8 * eps
    ruler.widths = diff(knots);
    buckets = min(ceil(1.25 * span / min(ruler.widths)), 32 * count);
    ruler.scale = buckets / span;
    ruler.last = buckets - 1;
    homes = min(floor((knots(2:count) - knots(1)) * ruler.scale), ruler.last);
    held = accumarray(homes + 1, 1, [buckets, 1]);
    ruler.starts = cumsum([1; held(1:end - 1)]);
    ruler.steps = 2 .^ (floor(log2(max(held))):-1:0);
    ruler.lefts = [knots(1:count); NaN(sum(ruler.steps), 1)];  % no x steps onto a NaN
end
end
