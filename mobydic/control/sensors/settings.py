"""The settings of the search for a sensor: how much work it may do, what it tries, and its prices.

Work is counted in the unit of `mobydic.solvers.cost`, one floating-point operation (flop) of a
dense factorisation. It is estimated from sizes and never timed, so the same recordings give the
same sensor on every machine. The values are empirical.
"""

from mobydic.control.sensors.signals import MAX_LAG

# The budget

WORK_BUDGET = 5.4e11
"""After this much the search starts no new trial. It keeps `identify` short enough to wait for."""
LINEAR_BUDGET = WORK_BUDGET / 8
"""For linear sensors, once one of them is useful. They mainly point to the right windows."""
STARTS_BUDGET = WORK_BUDGET / 3
"""For comparing the nonlinear starting points, so that most is left to improve the best one."""
AUTOMATIC_TUNING_BUDGET = WORK_BUDGET / 8
"""For tuning each structure that `fit` finds."""
EXTENDED_BUDGET = 1.5 * WORK_BUDGET
"""The limit for those structures. They come last, and would otherwise never get a turn."""
MECHANICAL_BUDGET = WORK_BUDGET / 4
"""For mechanical sensors, on top of the rest. They get twice as much if one starts as the best."""
FINAL_BUDGET = 2.4e11
"""For refining the chosen sensor. On long data it decides how many rows are used."""

# What steps are charged

WORK_PER_FIT = 1.5e8
"""Python's part in a one-step fit. Its arithmetic is charged as half a step of refinement."""
WORK_PER_STRUCTURE_SEARCH, STRUCTURE_SEARCH_ROWS = 1.2e11, 2000
"""For a search by `fit` on this many rows or more. Fewer rows are charged in proportion."""
WORK_PER_STEP, WORK_PER_SEGMENT = 3e7, 6e6
"""Python's part in a step of refinement, and what each segment adds to that."""
WORK_PER_SLOT = 1200.0
"""For each row and each vertex that it touches: the free run, and the slopes."""
WORK_PER_JACOBIAN_ENTRY = 150.0
"""To propagate one derivative through the feedback."""
WORK_PER_PRODUCT = 0.75
"""For each row and each entry of J'J."""
WORK_PER_CUBED_SIZE = 3.0
"""Times the cube of the number of weights: the factorisations, as the damping is adjusted."""

# Rows and sizes

SEARCH_ROWS, ASSESSED_ROWS, FINAL_ROWS = 2**14, 2**17, 2**18
"""The most rows for the search, for the estimate of the error, and for the final fit."""
MAX_REFINED_SIZE = 2000
"""The most weights that are refined, since each step factorises a dense matrix of that size."""
AUTOMATIC_SIZE = 600
"""The most weights for a structure from `fit` that has feedback, and so will be refined."""
REFINEMENT_STEPS = 12
"""The most Levenberg-Marquardt steps in a trial. The final sensor may get twice as many."""

# What is tried. The search moves one hyperparameter to the next value in its list.

EVERY_LAG = MAX_LAG + 1
"""As a number of curved samples: all of them."""
WINDOWS = (0, 1, 2, 3, 5, 8, 12, 18, 25)
CURVED = (0, 1, 2, 3, 5, EVERY_LAG)
INTERVALS = (1, 2, 4, 8, 16, 32, 64)
BASE_LAM = 1e-7
"""What the factors multiply. GCV judges one step ahead, and smooths far too little for a run."""
LAM_FACTORS = (1e-6, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5)
STARTING_LAM_FACTORS = (1e3, 1.0, 1e-3)
"""Each starting point is tried with all of these, since a wrong lam can hide its worth."""
UNSEEN_LAM_FACTOR = 1.0
"""The least factor in refinement for weights that no row reaches, as in the domain's margin.
A free run strays there in a few rows, which could bend a curve far enough to make it unstable."""
STARTING_INTERVALS = 8
STEP_WIDTHS = (0.0, 0.125, 0.25, 0.5, 0.7, 1.0, 1.4, 2.0, 4.0, 8.0, 16.0)
"""The values of `Motion.step`."""
LOOKAHEADS = (0.0, 0.5, 1.0)
"""The values of `Motion.lookahead`."""
MECHANICAL_LAM_FACTOR = 1e3
"""Mechanical sensors start smooth, since they carry their outer slopes far past the data."""
AUTOMATIC_WINDOWS = (4, 4, 3)
"""The windows of u, y and z that `fit` is offered first. It drops the lags that it cannot use."""

# The score of a trial is the logarithm of its RMSE, so a difference of 0.01 is 1% of the error.

SIZE_PRICE = 0.01
"""Times the logarithm of the size: ten times the weights must lower the error by about 2%."""
MECHANICAL_SIZE_PRICE, MECHANICAL_SIZE = 0.5, 8
"""The same for a mechanical sensor, past this size. Needless weights make an integrator drift."""
CUBIC_CREDIT = 0.01
"""In a tie the cubic penalty wins, since its curves follow their trend further past the data."""
MIN_GAIN = 0.005
"""The fall in the score for which a change is kept."""
AUTOMATIC_MARGIN = 0.2
"""A structure from `fit` is tuned if its first score is within this of the best."""
MECHANICAL_MARGIN = 0.7
"""Likewise for a mechanical sensor."""
STABILITY_PRICE, MOST_REPLACEMENTS = 0.05, 3
"""The rise in the score that is accepted for a sensor that stays stable outside the data, and how
many such candidates are trained on all the rows."""
FREE_MASS_ERROR = 0.03
"""Of the standard deviation of z. A mechanical sensor with no spring that gets below it is kept,
since a new recording may well travel past the limits of any other kind."""
FINALIST_GAIN = 0.4
"""The fall in the estimated error on a new recording for which a later finalist is preferred."""
USEFUL_ERROR = 0.3
"""Of the standard deviation of z. Until a linear sensor gets below it, longer windows are tried."""
