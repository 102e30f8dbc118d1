"""The search for a structure: which terms, which knots and how smooth, from the data alone.

The model is a sum of tables, f(x) = sum over terms k of T_k(x[columns_k]), as in smoothing-spline
ANOVA. The search is forward selection with backward elimination. In reading order:

    structure   the result, which is all that a fit with a given grid imports
    search      `search_structure`, the entry
    forward     the rounds of growing, tuning and pruning
    growth      one round's proposals: new terms and finer axes
    screening   score tests that find the inputs on which the residuals still depend
    reml        the likelihood of a set of terms, and Newton's step for their lams
    modal       the fit of a sum, in its tables' smooth modes
    banded      the fit of one large table, in all of its weights
    pruning     backward elimination of the terms that the likelihood does not need
    crowd       a rival that keeps all the small terms, for rough data in many inputs
    terms       candidate terms and models
    axes        the roughness and the modes of one axis
    knots       where the knots of one input go
    rows        the sample that the search sees
    products    sums over those rows
    state       what the steps share, and the work that they have spent
    settings    budgets, size limits and stopping rules

Shapes are written with m rows, d inputs, q outputs and n weights for each output. Inside the
search, each output has variance 1, and a lam weighs its penalty against the residual sum of
squares (RSS). The deviance is -2 log of the restricted likelihood, and a gain is a fall in it.
"""
