"""Learn combinations of the inputs, z = M x + c, such that a sum of curves of z fits the rows.

The method is projection pursuit regression. Only M is kept: `regression/combining.py` then fits
tables to z as to any other inputs. In reading order:

    pursuit   adds ridges in stages while held-out rows say that they may beat the plain tables
    ridges    a sum of smooth ridge functions, and the Gauss-Newton step on its directions
"""
