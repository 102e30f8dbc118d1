function [fpwas, info] = ridgeRegression(varargin)
% RIDGEREGRESSION  Minimise |G w - Y|^2 + lambda w'Qw over the weights of a PWAS function.
%   [fpwas, info] = ridgeRegression(X, Y, P, [Xt, Yt], [D], [options]) gives a pwas.
%   [fpwas, info] = ridgeRegression(X, Y, opts) gives a pwasFunction.
%
%   X has a row a sample. P is one count of intervals, a count for each axis, or a cell array of
%   knots. D is the domain, minima over maxima. opts holds np (that is, P), D and the options:
%   order, lambda, gamma, nsplits, solver, constraints and verbose. Without lambda, the error on
%   Xt and Yt chooses it, or else GCV does.
%
%   info has wnorm, residual, test_error, lambda and the solver that ran.
%
%   The fit runs in Python, in mobydic. MOBYDIC_PYTHON in the environment names another Python.
%
%   See also HIERARCHICALRIDGEREGRESSION, PWAS, PWASFUNCTION.
[fpwas, info] = regress_in_python('ridgeRegression', varargin);
end
