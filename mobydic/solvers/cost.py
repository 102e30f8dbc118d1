"""The cost model: what each method is expected to cost, and what may be spent.

Methods are chosen from these estimates and never from timings, so a fit takes the same path on
every machine.

The unit of work is one floating-point operation (flop) of a dense, blocked factorisation. A step
that is limited by memory or by Python is charged the flops that LAPACK would do in the same time,
which is why some coefficients are far above the textbook counts. The estimates only have to rank
the methods. An infinite cost says that a method would not fit in memory.
"""

import numpy as np

from mobydic.solvers.pencil import Pencil

NOMINAL_FLOPS_PER_SECOND = 3e10
"""Turns work into a rough duration, for messages and progress bars."""

MAX_FACTOR_ENTRIES = 2**28
"""The largest factor that is stored: 2 GB."""
MIN_BAND_WIDTH = 24
"""Narrower bands are padded, since inverting one takes a Python step for each block this wide."""
TYPICAL_TRIALS = 30
"""How many values of lam a search usually tries."""
FEWEST_TRIALS = 10
"""The same where trials are costly, so that it stops early."""

# Budgets
EXACT_TRACE_BUDGET = 3.6e11
"""The most that a fit spends on exact traces. Past it, Hutchinson's estimator takes over."""
QUICK_SEARCH_BUDGET = 4.5e10
"""The same for a GCV search on one table with many rows, which loses nothing by the estimate."""
REFUSAL_LIMIT = 1.8e13
"""Work that would keep a user waiting for about ten minutes. More raises `TooLargeError`."""
HOUR = 3600 * NOMINAL_FLOPS_PER_SECOND
"""The limit where the user has asked for the repeats that make the work long."""
UNINTERRUPTED_WORK = 2e10
"""Ctrl-C cannot stop a LAPACK call, so a longer factorisation is made in steps of about this."""

MANY_ROWS = 2**13
"""From here on, the noise of an estimated trace is too small to move GCV's minimum."""
ALWAYS_EXACT_SIZE = 1500
"""Up to this many unknowns, a spectral search is within the budgets whatever the band."""


def banded_cholesky(size: int, width: int) -> float:
    """Return the work to fill and factor a matrix of this size and half-bandwidth."""
    width = max(width, MIN_BAND_WIDTH)
    entries = size * width
    # The arithmetic is `width` flops an entry. The rest is for storing the entry.
    return entries * (width + 250.0) if entries <= MAX_FACTOR_ENTRIES else np.inf


def dense_elimination(size: int) -> float:
    """Return the arithmetic alone of a dense Cholesky factorisation."""
    return size**3 / 3


def dense_cholesky(size: int) -> float:
    """Return the work to fill and factor a dense matrix."""
    return dense_elimination(size) + 50 * size**2 if size**2 <= MAX_FACTOR_ENTRIES else np.inf


def superlu_on_grid(size: int, width: int) -> float:
    """Return the work of SuperLU on a grid whose matrix has this half-bandwidth.

    The band is as wide as a separator of the grid. Separators fill in completely, so they take
    most of the work and the memory.
    """
    if 30 * width**2 > MAX_FACTOR_ENTRIES:
        return np.inf
    return 200 * width**3 + 2e5 * size


def superlu_counted(size: int, column_squares: float) -> float:
    """Return the work of SuperLU, given the sum of the squared lengths of its factor's columns."""
    return 60 / 7 * column_squares + 6e4 * size


def superlu_solve(entries: int) -> float:
    """Return the work of one solve, given the number of entries in one of the two factors."""
    return 150.0 * entries


def superlu_at_least(entries: int) -> float:
    """Return the work to order and factor a matrix of so many entries, if nothing fills in."""
    return 9e3 * entries


def factorisation(pencil: Pencil) -> float:
    """Return the work to factor H + lam Q by the cheapest method."""
    return min(invertible_factorisation(pencil), superlu_on_grid(pencil.size, pencil.width))


def invertible_factorisation(pencil: Pencil) -> float:
    """Return the same among the methods that also give entries of the inverse."""
    return min(banded_cholesky(pencil.size, pencil.width), dense_cholesky(pencil.size))


def multigrid_step(pencil: Pencil, columns: int = 1) -> float:
    """Return the work of one preconditioned iteration, for so many right-hand sides.

    Further columns share the passes over the matrix, so each costs a third of the first.
    """
    entries = max(pencil.gram.nnz, pencil.penalty.matrix.nnz)
    return (100 * entries + 300 * pencil.size + 3e6) * (1 + (columns - 1) / 3)


def one_solve(pencil: Pencil) -> float:
    """Return about the work to solve at one lam, by factoring or by some 40 iterations."""
    return min(factorisation(pencil), 40 * multigrid_step(pencil)) + 1e7


def two_grid_system(pencil: Pencil) -> float:
    """Return the work to set up and iterate on one linear system of a constrained fit."""
    return 120 * multigrid_step(pencil) + 5e8


def svd(rows: int, columns: int) -> float:
    """Return the work of a thin singular value decomposition, with its vectors."""
    return 11.0 * rows * columns * min(rows, columns)


def sorting(values: int) -> float:
    """Return the work to sort rows that hold so many values in all, or to put them in a tree."""
    return 4e3 * values


def factored_trial(pencil: Pencil) -> float:
    """Return the work to solve at one lam and find the exact trace, by a factorisation."""
    return _with_exact_trace(invertible_factorisation(pencil))


def spectral_search(pencil: Pencil, rows: int) -> float:
    """Return the work of the eigendecomposition after which every lam costs next to nothing."""
    size, support = pencil.size, pencil.support
    rank = min(rows, support)  # of H, at most
    solves = 2 * size * rank * (min(8 * pencil.width, size) + rank)
    square_root = support**2 * (rank + 100)
    eigenvectors = 5 * rank**2 * (rank + 500)
    return factorisation(pencil) + solves + square_root + eigenvectors


def spectrum_pays_without_traces(pencil: Pencil, rows: int, outputs: int) -> bool:
    """Tell whether that eigendecomposition is cheaper than solving at each lam of a search.

    A solve costs its factorisation, about as much again to check it, and Python's part. Several
    outputs have their own minima, which takes about twice the trials.
    """
    solves = TYPICAL_TRIALS * min(outputs, 2)
    return spectral_search(pencil, rows) < solves * (2 * factorisation(pencil) + 2e6)


def exact_traces(pencil: Pencil, rows: int, trials: int = TYPICAL_TRIALS) -> float:
    """Return the work to find exact traces at so many values of lam, in the cheaper way."""
    return min(spectral_search(pencil, rows), trials * factored_trial(pencil))


def must_estimate_traces(pencil: Pencil, rows: int, trials: int = TYPICAL_TRIALS) -> bool:
    """Tell whether exact traces at so many values of lam are over the budget."""
    if trials * _with_exact_trace(dense_cholesky(pencil.size)) <= EXACT_TRACE_BUDGET:
        return False  # whatever the band
    return exact_traces(pencil, rows, trials) > EXACT_TRACE_BUDGET


def gcv_gains_from_estimates(pencil: Pencil, rows: int) -> bool:
    """Tell whether estimated traces would lead GCV to as good a lam, several times as fast."""
    is_table = pencil.penalty.profiles is None  # on a sum of terms, iterating is slow at small lam
    return is_table and rows >= MANY_ROWS and exact_traces(pencil, rows) > QUICK_SEARCH_BUDGET


def may_estimate_traces(size: int, width: int, *, searches: bool) -> bool:
    """Tell, before any row is seen, whether a system with at most this band could need estimates.

    `searches` says whether lam is to be chosen, or is given.
    """
    trial = _with_exact_trace(banded_cholesky(size, width))
    if not searches:
        return trial > EXACT_TRACE_BUDGET
    budget = min(QUICK_SEARCH_BUDGET, EXACT_TRACE_BUDGET)
    return size > ALWAYS_EXACT_SIZE and TYPICAL_TRIALS * trial > budget


def _with_exact_trace(factoring: float) -> float:
    """Add the inverse's entries, which cost about three more factorisations, and Python's part."""
    return 4 * factoring + 9e6
