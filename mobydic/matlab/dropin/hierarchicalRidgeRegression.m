function [fpwas, info] = hierarchicalRidgeRegression(varargin)
% HIERARCHICALRIDGEREGRESSION  Fit PWAS functions whose sum approximates Y.
%   [fpwas, info] = hierarchicalRidgeRegression(X, Y, P, [Xt, Yt], [D], [options])
%   [fpwas, info] = hierarchicalRidgeRegression(X, Y, opts)
%
%   X, Xt and D are cell arrays with an entry a function, and so is P unless it is one count.
%   The rest is as for ridgeRegression. Function k is fpwas(k), or fpwas{k}.
%
%   See also RIDGEREGRESSION.
[fpwas, info] = regress_in_python('hierarchicalRidgeRegression', varargin);
end
