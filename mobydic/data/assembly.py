"""Passes over the rows: the normal equations, trace probes and residuals."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Literal

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.data.limits import require_room_for_sums
from mobydic.data.probes import FEWEST_PROBES, MOST_PROBES, probes_of
from mobydic.data.products import choose_products
from mobydic.data.samples import Samples
from mobydic.data.source import Block, Source
from mobydic.errors import InputError
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.regularisation.problem import Problem
from mobydic.simplicial import Basis, PWASFunction
from mobydic.solvers import Penalty, Pencil
from mobydic.threads import map_blocks

NO_SCALES = np.empty(0)


class Sums(ABC):
    """A source that has made its one pass, and answers for all others from what it kept."""

    probes: FloatArray | None

    @abstractmethod
    def equations(self, origin: FloatArray | None) -> NormalEquations:
        """Return what `normal_equations` would."""


def assemble(
    basis: Basis, samples: Source, penalty: Penalty, towards: Literal["zero", "mean"]
) -> Problem:
    """Sum the rows into a problem whose penalty pulls towards zero or the targets' mean."""
    require_room_for_sums(basis, penalty.matrix.nnz, samples.most_rows, samples.outputs)
    equations = normal_equations(basis, samples)
    constant, level = basis.constant(), equations.origin[0]
    # With a free part any constant would do, and the sums' own keeps the most digits.
    if not penalty.free.size:
        level = equations.mean(constant) if towards == "mean" else np.zeros(samples.outputs)
    return Problem(equations, Pencil(equations.gram, penalty), np.outer(constant, level))


def normal_equations(
    basis: Basis, source: Source, origin: FloatArray | None = None, *, clamp: bool = False
) -> NormalEquations:
    """Sum the rows, about the weights `origin` or else about a typical level of the targets.

    Rows outside the domain are an error, unless `clamp` is set.
    """
    if isinstance(source, Sums):
        return source.equations(origin)
    return source.total(partial(_equations_of, basis, origin, clamp))


def residual_squares(function: PWASFunction, source: Source) -> FloatArray:
    """Return each output's weighted sum of squared residuals, free of cancellation."""
    if isinstance(source, Sums):
        return source.equations(function.weights.reshape(function.basis.size, -1)).energy
    return source.total(partial(_squares_of, function))


def trace_probes(basis: Basis, source: Source) -> FloatArray | None:
    """Return columns G' W^1/2 z for seeded random signs z. More rows need fewer of them."""
    if isinstance(source, Sums):
        return source.probes
    count = int(np.clip(2**15 // source.rows, FEWEST_PROBES, MOST_PROBES))
    return source.total(partial(probes_of, basis, count))


def _equations_of(
    basis: Basis, origin: FloatArray | None, clamp: bool, samples: Samples
) -> NormalEquations:
    layout = choose_products(basis, samples.rows)
    function = None if origin is None else PWASFunction(basis, origin)
    level = samples.level if origin is None else NO_SCALES

    def sum_block(rows: slice) -> list[Any]:
        block = samples.read(rows)
        residuals, scales = _scaled_residuals(
            block, level if function is None else function(block.X)
        )
        weight = len(block.X) if block.weights is None else block.weights.sum()
        energy = np.einsum("ij,ij->i", residuals, residuals)
        return [*layout.of(block.X, residuals, scales), energy, len(block.X), weight]

    blocks = map_blocks(sum_block, samples.rows, layout.block_rows)
    sums = next(blocks)
    for block_sums in blocks:
        for i, value in enumerate(block_sums):
            sums[i] += value
    products, moments, strays, energy, rows, total_weight = sums
    if strays or not np.isfinite(energy).all():
        samples.check(None if clamp else basis)
    if not np.isfinite(energy).all():
        raise InputError(f"{samples.targets.name} is too large to square. Scale it down")
    origin = np.outer(basis.constant(), level) if origin is None else origin
    moment = np.ascontiguousarray(moments.T)
    return NormalEquations(
        layout.gram(products), moment, energy, origin, rows, float(total_weight), samples.redundancy
    )


def _squares_of(function: PWASFunction, samples: Samples) -> FloatArray:
    def sum_block(rows: slice) -> FloatArray:
        block = samples.read(rows)
        residuals, _ = _scaled_residuals(block, function(block.X).reshape(block.y.shape))
        return np.asarray(np.einsum("ij,ij->i", residuals, residuals))

    return np.asarray(sum(map_blocks(sum_block, samples.rows)))


def _scaled_residuals(block: Block, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the residuals, a row an output, times the roots of the row weights; and the roots."""
    with np.errstate(invalid="ignore", over="ignore"):  # the caller reports what is not finite
        residuals = np.subtract(block.y.T, np.atleast_2d(fitted).T, order="C")
        if block.weights is None:
            return residuals, NO_SCALES
        scales = np.sqrt(block.weights)
        return np.multiply(residuals, scales, out=residuals), scales
