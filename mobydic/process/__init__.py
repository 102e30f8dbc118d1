"""A Gaussian process as the prior of an automatic fit, where rows are few and the truth is smooth.

A penalty on curvature assumes little smoothness, and so cannot profit from more. A process with a
smooth kernel can. Its posterior mean is written into ordinary tables. In order:

    kernel      the covariance, and the posterior given some rows
    tuning      the kernel's parameters, by the restricted likelihood
    expansion   the posterior mean as a sum of functions of a few inputs, and their tables
    allocation  which of those functions get a table, and how many intervals
    distilling  a correction of those tables, where they lose much
    variance    the posterior variance, for the bands

`mobydic.regression.process_choice` decides whether a fit takes the process, alone or averaged with
the search's model. `mobydic.regression.process_fit` gives that fit's weights and errors.
"""
