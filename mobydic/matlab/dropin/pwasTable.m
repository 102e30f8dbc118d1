classdef pwasTable
    % PWASTABLE  What pwas and pwasFunction share. They are values: setters return new objects.
    %   Both give NaN outside their domain.

    properties (Access = protected)
        knots = {}        % a column for each axis
        weights = []      % a row a vertex, with the first axis fastest, and a column an output
        inputNames = {}
        outputNames = {}
        term = []         % the knots and weights, as pwas_evaluate takes them
    end

    methods
        function w = getWeights(obj)
            w = obj.weights;
        end

        function obj = setWeights(obj, w)
            count = prod(obj.counts());
            if isvector(w) && numel(w) == count
                w = w(:);
            end
            if ~is_finite(w) || ~ismatrix(w) || size(w, 1) ~= count
                error('mobydic:InputError', ...
                      'The weights must be finite, with a row for each of the %d vertices', count);
            end
            if size(w, 2) ~= size(obj.weights, 2)
                obj.outputNames = numbered('y', size(w, 2));
            end
            obj.weights = double(full(w));
            obj.term = pwas_prepare(1:numel(obj.knots), obj.knots, obj.weights);
        end

        function intervals = getNumberOfPartitions(obj)
            intervals = cellfun(@numel, obj.knots(:)) - 1;
        end

        function result = generateC(obj, varargin)
            % GENERATEC([idx], [opts]) writes pwas_fun.h, pwas_fun.c and main.c.
            result = call_python('generateC', [obj.described(), varargin]);
        end

        function result = generateVHDL(obj, varargin)
            % GENERATEVHDL([idx], [opts]) writes pwasFunction.vhd and its test bench.
            result = call_python('generateVHDL', [obj.described(), varargin]);
        end

        function plot(obj, sec, idx)
            % PLOT([sec], [idx]) draws the outputs idx, the first by default, in a figure each.
            % sec holds the inputs dim at the values val. Of the others, the first two are shown,
            % and the rest are held at mid-range.
            if nargin < 2
                sec = [];
            end
            if nargin < 3 && isstruct(sec)
                idx = [];
            elseif nargin < 3
                [sec, idx] = deal([], sec);
            end
            if isempty(idx)
                idx = 1;
            elseif ~is_finite(idx) || ~all(ismember(idx(:), 1:size(obj.weights, 2)))
                error('mobydic:InputError', 'idx must list outputs from 1 to %d', ...
                      size(obj.weights, 2));
            end
            [held, at] = obj.section(sec);
            [points, triangles, shown] = obj.firstPlane(held, at);
            values = obj.evaluate(points);
            for k = 1:numel(idx)
                if k > 1
                    figure();
                end
                if isempty(triangles)
                    plot(points(:, shown), values(:, idx(k)));
                else
                    trisurf(triangles, points(:, shown(1)), points(:, shown(2)), values(:, idx(k)));
                end
                label_axes([obj.inputNames(shown(:)); obj.outputNames(idx(k))]);
            end
        end

        function plotPartition(obj)
            % PLOTPARTITION draws the simplices of the first two inputs.
            [points, triangles] = obj.firstPlane([], []);
            if isempty(triangles)
                plot(points, zeros(size(points)), 'o-');
            else
                triplot(triangles, points(:, 1), points(:, 2));
            end
            label_axes(obj.inputNames(1:min(2, end)));
        end

        function disp(obj)
            for k = 1:numel(obj)
                describe(obj(k));
            end
        end

        function varargout = subsref(obj, path)
            % A script may take the functions of a sum for an array or for a cell array.
            if strcmp(path(1).type, '{}')
                path(1).type = '()';
            end
            [varargout{1:nargout}] = builtin('subsref', obj, path);
        end

        function count = numArgumentsFromSubscript(obj, path, ~)
            % Up to R2019a, MATLAB would ask subsref for a result even of a method that has none.
            members = {path(strcmp({path.type}, '.')).subs};
            if ~isempty(members) && any(strcmp(members{end}, {'plot', 'plotPartition', 'disp'}))
                count = 0;
            elseif isscalar(path) && isscalar(members)
                count = numel(obj);
            else
                count = 1;
            end
        end
    end

    methods (Access = protected)
        function obj = build(obj, D, P, w)
            obj.knots = grid_knots(D, P);
            obj.inputNames = numbered('x', numel(obj.knots));
            if isempty(w)
                w = zeros(prod(obj.counts()), 1);
            end
            obj = obj.setWeights(w);
        end

        function n = counts(obj)
            if isempty(obj.knots)
                error('mobydic:InputError', ...
                      'This %s is empty: give it a domain and a partition', class(obj));
            end
            n = cellfun(@numel, obj.knots);
        end

        function D = bounds(obj)
            D = [cellfun(@min, obj.knots); cellfun(@max, obj.knots)];
        end

        function P = partition(obj)
            P = cellfun(@transpose, obj.knots, 'UniformOutput', false);
        end

        function X = checkedRows(obj, X, layout)
            % X holds points as rows. layout says how the user should have given them.
            n = numel(obj.counts());
            if ~(isnumeric(X) || islogical(X)) || ~isreal(X)
                error('mobydic:InputError', 'X must hold real numbers');
            elseif isempty(X) || (isvector(X) && (n == 1 || numel(X) == n))
                X = reshape(X, [], n);
            elseif ~ismatrix(X) || size(X, 2) ~= n
                error('mobydic:InputError', 'X must have %s of %d entries a point', layout, n);
            end
            X = double(full(X));
        end

        function y = evaluate(obj, X)
            y = pwas_evaluate(obj.term, X, 'nan');
        end

        function given = described(obj)
            obj.counts();
            given = {obj.bounds(), obj.knots, obj.weights, obj.inputNames, obj.outputNames};
        end

        function [held, at] = section(obj, sec)
            % The inputs that a plot's sec holds, and their values, as rows.
            [held, at] = deal([]);
            if isempty(sec)
                return
            end
            n = numel(obj.counts());
            if isstruct(sec) && all(isfield(sec, {'dim', 'val'}))
                [held, at] = deal(sec.dim(:)', sec.val(:)');
            end
            if ~all(isfield(sec, {'dim', 'val'})) || ~isnumeric(held) || ~isnumeric(at) || ...
               numel(held) ~= numel(at) || numel(intersect(held, 1:n)) ~= numel(held) || ...
               numel(held) == n
                error('mobydic:InputError', ...
                      ['sec needs different inputs in dim and a value for each in val, ', ...
                       'and must leave an input to draw along']);
            end
            D = obj.bounds();
            if ~all(at >= D(1, held) & at <= D(2, held))
                error('mobydic:InputError', 'sec.val must lie in the domain');
            end
        end

        function [points, triangles, shown] = firstPlane(obj, held, at)
            % The vertices and triangles over the first two inputs that are not held.
            n = obj.counts();
            shown = setdiff(1:numel(n), held);
            shown = shown(1:min(2, end));
            centre = mean(obj.bounds());
            centre(held) = at;
            plane = grid_vertices(obj.knots(shown));
            points = ones(size(plane, 1), 1) * centre;
            points(:, shown) = plane;
            triangles = [];
            if numel(shown) > 1
                triangles = grid_simplices(n(shown));
            end
        end

        function describe(obj)
            if isempty(obj.knots)
                fprintf('Empty %s\n', class(obj));
                return
            end
            fprintf('%s from R^%d to R^%d, with %d vertices\n', ...
                    class(obj), numel(obj.knots), size(obj.weights, 2), size(obj.weights, 1));
            for i = 1:numel(obj.knots)
                own = obj.knots{i};
                fprintf('  %s: %g to %g in %d intervals\n', ...
                        obj.inputNames{i}, own(1), own(end), numel(own) - 1);
            end
        end
    end
end
