"""From rows of data to a fitted PWAS function. In reading order:

- `fit`: the entry, and the pipeline. Start here.
- `spec`: the options, checked once.
- `structure_choice`: the stated grid, or the one that the search finds.
- `problem`: the penalised least-squares problem, and its solution under the constraints.
- `lambda_selection`: the choice of lam.
- `robust`: Huber's and the absolute loss.
- `base_table`, `recalibration`, `change_penalty`, `rounding`: a fit that starts from a table.
- `changes`: the entries in which two tables differ.
- `result`: what a fit returns.
- `uncertainty`, `resolution`: its `cv_rmse` and standard errors.
- `incremental`, `adapting`: fits that follow rows as they arrive.
"""
