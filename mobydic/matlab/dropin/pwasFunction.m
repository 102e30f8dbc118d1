classdef pwasFunction < pwasTable
    % PWASFUNCTION  A piecewise-affine simplicial function, as in version 2 of the toolbox.
    %   pwasFunction(domain, P, [W]), where domain has xmin and xmax. eval takes points as columns.
    %
    %   See also RIDGEREGRESSION, PWAS.

    methods
        function obj = pwasFunction(domain, P, W)
            if nargin < 3
                W = [];
            end
            if nargin > 0
                if nargin < 2 || ~all(isfield(domain, {'xmin', 'xmax'})) || ...
                   numel(domain.xmin) ~= numel(domain.xmax)
                    error('mobydic:InputError', ...
                          'pwasFunction needs a struct with xmin and xmax of one length, and P');
                end
                obj = obj.build([domain.xmin(:)'; domain.xmax(:)'], P, W);
            end
        end

        function y = eval(obj, X, idx)
            % EVAL(X, [idx]) gives outputs x N values for n x N points. idx picks outputs.
            y = obj.evaluate(obj.checkedRows(X.', 'a column'))';
            if nargin > 2 && ~isempty(idx)
                y = y(idx, :);
            end
        end

        function G = alphaBasis(obj, X, ~)
            % ALPHABASIS(X) gives the sparse N x vertices basis matrix. Points are rows, or
            % columns if only that fits.
            n = numel(obj.knots);
            if size(X, 2) ~= n && size(X, 1) == n
                X = X.';
            end
            X = obj.checkedRows(X, 'a row');
            [corner, fractions, tails] = pwas_locate(obj.term, X);
            % The corner's share is 1, or NaN where the function has no value.
            shares = [1 + 0 * sum(obj.evaluate(X), 2), fractions{:}, -[fractions{:}]];
            vertices = [corner, [tails{:}] + obj.term.strides, tails{:}];
            points = repmat((1:size(X, 1))', 1, 2 * n + 1);
            G = sparse(points, vertices, shares, size(X, 1), size(obj.weights, 1));
        end

        function vertices = getVertices(obj)
            vertices = grid_vertices(obj.knots);
        end

        function simplices = getSimplices(obj)
            vertices = grid_vertices(obj.knots);
            numbers = num2cell(grid_simplices(obj.counts()), 2)';
            simplices = cellfun(@(own) vertices(own, :), numbers, 'UniformOutput', false);
        end

        function P = getPartition(obj)
            P = obj.partition()';
        end

        function answer = isUniform(obj)
            answer = all(cellfun(@(k) min(diff(k)) >= (1 - 1e-7) * max(diff(k)), obj.knots));
        end

        function count = getNumberOfSimplices(obj)
            count = prod(obj.counts() - 1) * factorial(numel(obj.knots));
        end

        function count = getNumberOfVertices(obj)
            count = size(obj.weights, 1);
        end

        function n = getDomainDimensions(obj)
            n = numel(obj.knots);
        end

        function m = getCodomainDimensions(obj)
            m = size(obj.weights, 2);
        end

        function [Hd, Kd] = getDomain(obj)
            % GETDOMAIN gives the domain as Hd * x <= Kd.
            D = obj.bounds();
            Hd = [eye(size(D, 2)); -eye(size(D, 2))];
            Kd = [D(2, :), -D(1, :)]';
        end

        function names = getInputNames(obj)
            names = obj.inputNames;
        end

        function names = getOutputNames(obj)
            names = obj.outputNames;
        end

        function obj = setInputNames(obj, names)
            obj.inputNames = checked_names(names, numel(obj.knots));
        end

        function obj = setOutputNames(obj, names)
            obj.outputNames = checked_names(names, size(obj.weights, 2));
        end
    end
end
