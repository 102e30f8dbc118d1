"""The selection of lam for any penalised least-squares problem.

- `select`: every criterion by its name, and `apply_criterion`, which runs one. Start here.
- `criteria`: the scores that most criteria minimise, such as GCV. The user docs call them rules.
- `search`: the search for a score's minimum.
- `roots`: the two criteria that solve an equation instead.
- `paths`: the solution and its degrees of freedom at many values of lam, cheaply.
- `options`: the checks of what users say about lam, the noise and the folds.

A fit of a table enters through `mobydic.regression.lambda_selection.select_lambda`.
"""
