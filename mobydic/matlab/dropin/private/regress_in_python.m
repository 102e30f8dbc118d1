function [functions, info] = regress_in_python(name, given)
% Fit in Python, and return the functions as an array of objects.
if numel(given) < 3
    error('mobydic:InputError', '%s needs X, Y, and P or a struct of options', name);
end
[tables, info] = call_python(name, given);
for k = 1:numel(tables)
    t = tables{k};
    if strcmp(t.class, 'pwas')
        one = pwas(t.D, t.P, t.w);
    else
        one = pwasFunction(struct('xmin', t.D(1, :), 'xmax', t.D(2, :)), t.P, t.w);
    end
    if k == 1
        functions = one;
    else
        functions(k) = one;
    end
end
end
