classdef pwas < pwasTable
    % PWAS  A piecewise-affine simplicial function, as in version 1 of the toolbox.
    %   pwas(), pwas(other) or pwas(D, P, [w], ['alpha']). eval takes points as rows.
    %
    %   See also RIDGEREGRESSION, PWASFUNCTION.

    properties (Dependent)
        np  % the number of intervals on each axis
        nb  % the number of vertices
        P   % the knots of each axis
    end

    methods
        function obj = pwas(D, P, w, basis)
            if nargin < 3
                w = [];
            end
            if nargin == 4 && ~strcmp(basis, 'alpha')
                error('mobydic:InputError', 'The basis must be ''alpha'', the only one there is');
            elseif nargin >= 2
                obj = obj.build(D, P, w);
            elseif nargin == 1 && isa(D, 'pwas')
                obj = D;
            elseif nargin == 1
                error('mobydic:InputError', 'pwas needs a domain and a partition, or another pwas');
            end
        end

        function y = eval(obj, X)
            y = obj.evaluate(obj.checkedRows(X, 'a row'));
        end

        function D = getDomain(obj)
            D = obj.bounds();
        end

        function n = getNumberOfDimensions(obj)
            n = numel(obj.knots);
        end

        function m = getNumberOfFunctions(obj)
            m = size(obj.weights, 2);
        end

        function intervals = get.np(obj)
            intervals = obj.getNumberOfPartitions()';
        end

        function count = get.nb(obj)
            count = size(obj.weights, 1);
        end

        function P = get.P(obj)
            P = obj.partition();
        end
    end
end
