function answer = is_finite(value)
% Whether a value holds real, finite numbers, and at least one.
answer = isnumeric(value) && isreal(value) && ~isempty(value) && all(isfinite(value(:)));
end
