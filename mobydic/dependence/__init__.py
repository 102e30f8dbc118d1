"""Which rows share their errors: copies, repeats at an operating point, neighbours in a log.

Every criterion for lambda and for the structure assumes independent errors. Rows that share theirs
confirm each other's noise, which then passes for signal. So they are counted as fewer rows.
In reading order:

- `examining`: `ExaminedRows`, which is what a fit holds, for rows in memory and for streams.
- `finding`: which rows share their errors, and how many independent rows they are worth.
- `repeats`: copies and operating points, and the correlation of the errors within such groups.
- `serial`: the correlation of the errors along a log, that is, rows in the order of recording.
- `pilot`: the polynomial fits whose residuals stand in for the errors before there is a table.

A fit uses what is found in three ways:

- The number of independent rows takes the place of the number of rows in GCV, AIC, BIC and REML.
  See `Dependence.counted`.
- The rows of a large group weigh less each. See `Dependence.balanced`.
- A cross-validation holds out together the rows that share errors. See `Dependence.labels`.
"""
