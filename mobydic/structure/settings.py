"""The settings of the search: how much work it may do, how large a model gets, and when it stops.

Work is counted in the unit of `mobydic.solvers.cost`, one floating-point operation (flop) of a
dense factorisation. It is estimated from sizes and never timed, so the same rows give the same
structure on every machine. Sizes count the weights of one output.

The values are empirical. The thresholds of each statistical test stand beside that test.
"""

# The budget

WORK_BUDGET = 1.2e11
"""For finding the terms. It keeps a default fit short enough to wait for."""
REFINING_BUDGET = 2 * WORK_BUDGET
"""For a second stage on more than `SEARCH_ROWS` independent rows, which support finer grids."""
TABLE_BUDGET = WORK_BUDGET / 3
"""The part of `WORK_BUDGET` that the single table may take, so that most is left for the sum."""
GAIN_PER_WORK = 1e-11
"""What a step must gain for each unit of its work and each degree of freedom. The squared error
against the truth goes with the latter, so this asks for a tenth of it in about half a second."""
FREE_WORK = 1.5e9
"""A round that costs less need promise nothing, since speculative terms may yet pay."""
FINAL_SOLVES = 6
"""A sum is charged this many factorisations in all of its weights: for the fit that follows, its
errors, and any constraints."""

# What steps are charged, besides the arithmetic of their factorisation

WORK_PER_FACTOR_ENTRY = 500.0
"""To fill a band, and to read the traces from its inverse."""
WORK_PER_UPDATE = 3e7
"""Python's part in one update of the lams."""
WORK_PER_TERM = 6e6
"""And what each term adds to that."""
WORK_PER_ROW = 600.0
"""To locate a row in a trial grid, and add it to that grid's sums."""
WORK_PER_PRODUCT = 12.0
"""To add one row's product of two basis functions to the Gram matrix."""

# Rows

SEARCH_ROWS = 2**15
"""Terms are found, and residuals screened, on this many. More rows mostly add finer detail."""
MAX_ROWS = 2**20
"""The grids are refined on at most this many, which bounds the memory."""

# Sizes

SMALL_SIZE = 1000
"""A model this small is cheap to tune many times. Searches open within it."""
SPECULATIVE_SIZE = 2500
"""Up to this size a sum is cheap enough to try proposals that no test has backed."""
GIVEN_TERMS_SIZE = 2 * SMALL_SIZE
"""The most that the user's own terms start with, so that work is left to refine them."""
SUM_GROWTH, TABLE_GROWTH = 2, 8
"""The factor by which a round may grow a model. A table may double all of three axes at once."""
ALWAYS_AFFORDABLE_SIZE = 50
"""A model may grow to this size whatever work is left, since its cost is all overhead."""
MAX_TERMS = 200
"""The cost of assembly grows as the square of the number of terms."""
MAX_STARTING_LINES = MAX_TERMS - 50
"""Leaves room for interactions where the inputs are very many."""
MAX_INTERVALS = 512
"""On one axis. The curvature penalty's condition number grows as its fourth power."""

# Rounds of growth

OPENING_GROUP_SIZES = (1, 2, 3)
"""The most inputs in a new term, in each opening round. Simple terms get the first chance."""
MAX_GROUP_SIZE = 4
"""The same in later rounds. With more inputs, the bins of the score test hold too few rows."""
MAX_ROUNDS = 26
"""After the opening. Only a safeguard: the budget or a stall usually comes first."""
MIN_PROGRESS = 1e-3
"""The relative fall in the squared error that makes a round worth another."""
EXACT_ERROR = 4e-8
"""A squared error, against the output's variance, that no finer grid needs to beat."""
ROUND_IN_UPDATES = 3.5
"""The least that a round costs, in updates of the lams: an assembly and `MIN_UPDATES_IF_NEW`."""

# Tuning the lams within a round

MIN_UPDATES, MAX_UPDATES = 2, 15
"""The range of a round's allowance of updates, which otherwise follows the work that is left."""
MIN_UPDATES_IF_NEW = 3
"""A term is new until it has had this many, since its first lams are only a guess."""
TUNING_SHARE = 1 / 12
"""Of the work that is left, what one round's updates may take. Later rounds tune further."""
CONVERGED_BELOW = 0.01
"""The gain that one more update must promise, however little it costs."""
MAX_LAM_DOUBLINGS = 3
"""How far GCV may raise the lams at the end. More would give its own noise too much say."""

# One table or a sum

MAX_TABLE_INPUTS = 3
"""With more inputs, one table within the size limits is too coarse to compete with a sum."""
TABLE_ERROR_FACTOR, TABLE_ERROR_MARGIN = 1.05, 2.5e-5
"""One table is easier to read and deploy, so it wins up to factor * (the sum's error) + margin."""
TABLE_FAR_BEHIND = 1.5
"""On few rows, a table that starts with this many times the sum's error is given up."""

# The flexible rival that competes under constraints

MAX_RIVAL_TABLE_INPUTS = 4
"""Up to this many inputs, the rival is one table, which can bend anywhere."""
RIVAL_SIZE = 1300
"""Room for 6 knots on each of four axes, in a quadratic program that is still quick."""
RIVAL_TABLE_INTERVALS, RIVAL_TERM_INTERVALS = 64, 32
"""On each axis of the one table, or of a term of a sum, before they are halved to fit."""
