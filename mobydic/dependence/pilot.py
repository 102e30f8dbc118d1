"""Quick polynomial fits, whose residuals show the errors before any table has been fitted."""

from collections.abc import Iterable, Iterator
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import linalg

from mobydic.arguments import FloatArray
from mobydic.data.rows import Block

MOST_COEFFICIENTS = 130  # more would cost as much as the fit that they prepare
HIGHEST_DEGREE = 30  # Legendre polynomials at scattered points stay well conditioned up to here
GROWTH = 1.5  # in coefficients, from one fit to the next
RANK_TOLERANCE = 1e-11  # of the Gram matrix's largest singular value: smaller ones are rounding


class PilotResiduals(NamedTuple):
    """What a fit leaves of some rows, and how many degrees of freedom it took from each output."""

    values: FloatArray  # rows x outputs
    dof: FloatArray  # one for each output


def unit_box(X: FloatArray) -> FloatArray:
    """Return the inputs that vary, each mapped onto 0 to 1."""
    columns = np.array(X.T, order="C")  # long rows reduce far faster than short ones
    low, high = columns.min(axis=1, keepdims=True), columns.max(axis=1, keepdims=True)
    varying = (high > low)[:, 0]
    return np.asarray((columns[varying] - low[varying]) / (high - low)[varying]).T


def polynomial_fits(
    block: Block, most: float, categorical: Iterable[int] = ()
) -> Iterator[PilotResiduals]:
    """Yield the residuals of ever higher total degrees, up to `most` coefficients.

    Each is a weighted least-squares fit by products of Legendre polynomials. The first is the
    plane or, if that has too many coefficients, the mean. Each level of a `categorical` input
    has an offset besides, since no polynomial in their codes could follow those.
    """
    points = 2 * unit_box(block.X) - 1
    rows, inputs = points.shape
    degrees = _degrees(inputs, min(most, MOST_COEFFICIENTS))
    legendre = [legvander(column, degrees[-1]).T for column in points.T]
    weights = np.ones(rows) if block.weights is None else block.weights
    offsets = [block.X[:, k] == code for k in categorical for code in np.unique(block.X[:, k])[1:]]
    count, built = 1 + len(offsets), 0
    terms = np.empty((len(offsets) + comb(degrees[-1] + inputs, inputs), rows))
    terms[:count] = [np.ones(rows), *offsets]
    residuals, gram, summed = block.y - block.y[0], np.empty((len(terms),) * 2), 0
    for degree in degrees:
        for total in range(built + 1, degree + 1):
            for factors in combinations_with_replacement(range(inputs), total):
                first, *others = set(factors)
                terms[count] = legendre[first][factors.count(first)]
                for other in others:
                    terms[count] *= legendre[other][factors.count(other)]
                count += 1
        built, basis = degree, terms[:count]
        new = slice(summed, count)  # the lower degrees' products are there already
        gram[new, :count] = (
            terms[new] if block.weights is None else terms[new] * weights
        ) @ basis.T
        gram[:summed, new], summed = gram[new, :summed].T, count
        moments = basis @ (residuals * weights[:, None])
        # Few-valued inputs make terms coincide, so the rank is found too.
        coefficients, _, rank, _ = linalg.lstsq(
            gram[:count, :count], moments, RANK_TOLERANCE, lapack_driver="gelsy"
        )
        residuals = residuals - basis.T @ coefficients
        yield PilotResiduals(residuals, np.full(residuals.shape[1], float(rank)))


def _degrees(inputs: int, most: float) -> list[int]:
    """Return the total degrees to fit: each has `GROWTH` times more coefficients, up to `most`."""
    degrees, last = [], 1
    for degree in range(1, HIGHEST_DEGREE + 1):
        if GROWTH * last <= (count := comb(degree + inputs, inputs)) <= most:
            degrees.append(degree)
            last = count
    return degrees or [0]
