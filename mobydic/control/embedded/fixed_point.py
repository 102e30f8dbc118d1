"""The integer arithmetic that an embedded system's VHDL follows bit for bit, and its errors.

Every register holds codes. A stage centres each code that it reads and shifts it to the top of a
word, so that all its factors have the same weight. It adds the products exactly and rounds once:

    code = clip((constant + the sum of factor * operand) >> shift, lowest, highest)
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.control.embedded.accuracy import summed_response
from mobydic.control.embedded.dataflow import AffineStage, Dataflow
from mobydic.control.embedded.exporting import Converters, codes_within
from mobydic.errors import InputError
from mobydic.export.scaling import MAX_BITS, Scaling, Word

WORD = Word(MAX_BITS)  # of an operand, a factor, the estimate and the memory
HEADROOM = 1.01  # of the estimate's range, for the rounding that the estimate gathers


class FixedRow(NamedTuple):
    """One entry of a stage's target, in integers."""

    factors: list[int]
    """One for each operand."""
    constant: int
    """It includes the half that makes the shift round to nearest."""
    shift: int
    lowest: int
    highest: int
    error: float
    """A bound on the distance from the exact sum, in codes."""


class FixedStage(NamedTuple):
    """An `AffineStage` in integers. That of the law has no operands and no rows."""

    target: str
    operands: list[tuple[str, int]]
    """The register and the index of each entry that is read."""
    rows: list[FixedRow]


@dataclass(frozen=True, eq=False)
class FixedDataflow:
    """A system from input codes to output codes, with every bit as the VHDL gives it."""

    flow: Dataflow
    converters: Converters
    law: Any
    """The bit-exact model of the table, if there is a controller."""

    @cached_property
    def scalings(self) -> dict[str, Scaling]:
        """What each register's codes stand for."""
        flow, found = self.flow, self.converters._asdict()
        found["applied"] = found["outputs"]
        if flow.controller:
            found |= {"point": self.law.x, "move": self.law.y}
            found["memory"] = _spanning(flow.box("outputs"))
        if flow.observer:
            found["estimate"] = _spanning(self._reach())
        return {name: found[name] for name in flow.start}

    @cached_property
    def start(self) -> dict[str, IntArray]:
        """Each register's codes after a reset."""
        codes = {name: self.scalings[name].encode(at) for name, at in self.flow.start.items()}
        for name in codes.keys() & {"applied", "outputs"}:
            allowed = codes_within(self.converters.outputs, self.flow.output_limits)
            codes[name] = np.clip(codes[name], *allowed)
        return codes

    @cached_property
    def stages(self) -> list[list[FixedStage]]:
        """The stages of the controller's ticks, and then those of every tick."""
        return [[self._quantised(stage) for stage in part] for part in self.flow.stages]

    @property
    def errors(self) -> dict[str, FloatArray]:
        """The most by which each register but "move" is off when it is written."""
        errors = {"inputs": self.converters.errors["inputs"]}
        for target, _, rows in [*self.stages[0], *self.stages[1]]:
            if rows:
                errors[target] = np.array([row.error for row in rows]) * self.scalings[target].step
        return errors

    @property
    def sum_bits(self) -> int:
        """The width of a signed word that holds every product, partial sum and limit.

        It is no multiple of 32, since GHDL 2.0 synthesises some constants of such a width as zeros.
        """
        rows = [row for part in self.stages for stage in part for row in stage.rows]
        most = max(
            abs(row.constant) + (sum(map(abs, row.factors)) << (WORD.bits - 1)) for row in rows
        )
        bits = max(most.bit_length() + 1, 2 * WORD.bits)
        return bits if bits % 32 else bits + 1

    def started(self) -> Callable[[IntArray], IntArray]:
        """Return a function that runs the next tick from a reset, from codes to codes."""
        registers, ticks = dict(self.start), 0

        def tick(codes: IntArray) -> IntArray:
            nonlocal ticks
            registers["inputs"] = codes
            control, every_tick = self.stages
            for stage in every_tick if ticks % self.flow.loop.ratio else control + every_tick:
                registers[stage.target] = self._evaluate(stage, registers)
            ticks += 1
            return registers["outputs"]

        return tick

    def _evaluate(self, stage: FixedStage, registers: dict[str, IntArray]) -> IntArray:
        if stage.target == "move":
            return np.ravel(self.law(registers["point"][None]))
        operands = []
        for name, k in stage.operands:
            word = self.scalings[name].word
            operands.append((int(registers[name][k]) - _middle(word)) << (WORD.bits - word.bits))
        codes = []
        for row in stage.rows:
            total = row.constant + sum(a * b for a, b in zip(row.factors, operands, strict=True))
            codes.append(min(max(total >> row.shift, row.lowest), row.highest))
        return np.array(codes, np.int64)

    def _quantised(self, stage: AffineStage) -> FixedStage:
        """Restate a stage on codes, in exact fractions, and only then round its factors."""
        if stage.target == "move":
            return FixedStage("move", [], [])
        target, columns, rows = self.scalings[stage.target], stage.columns(), []
        for k, ends in enumerate(codes_within(target, stage.limits).T.tolist()):
            step = Fraction(target.step[k])
            constant, exact = (Fraction(stage.constant[k]) - Fraction(target.offset[k])) / step, []
            for name, index, factors in columns:
                source, factor = self.scalings[name], Fraction(factors[k]) / step
                per_code = factor * Fraction(source.step[index])
                constant += factor * Fraction(source.offset[index])
                constant += per_code * _middle(source.word)
                exact.append(per_code / (1 << (WORD.bits - source.word.bits)))
            rows.append(_rounded(exact, constant, *ends))
        return FixedStage(stage.target, [column[:2] for column in columns], rows)

    def _reach(self) -> FloatArray:
        """Return a box that the estimate never leaves, whatever codes come in.

        It is the estimate's rest for inputs in the middle of their words, widened by the l1 norms
        of its responses to the inputs and to its first value. So it never saturates.
        """
        stage = self.flow.stages[1][0]
        size = len(stage.constant)
        F = stage.terms.get("estimate", np.zeros((size, size)))
        drive, swings = stage.constant, [np.empty((size, 0))]
        for name in [name for name in stage.terms if name != "estimate"]:
            scaling = self.converters.inputs if name == "inputs" else self.converters.outputs
            low, high = np.outer(scaling.word.limits, scaling.step) + scaling.offset
            drive = drive + stage.terms[name] @ (low + high) / 2
            swings.append(stage.terms[name] * (high - low) / 2)
        rest = np.linalg.solve(np.eye(size) - F, drive)
        # The first value's response stays within that value plus the sum of the response's steps.
        first = self.flow.start["estimate"] - rest
        swings.append((F @ first - first)[:, None])
        radius = HEADROOM * (np.abs(first) + summed_response(F, np.hstack(swings)))
        if not np.isfinite(radius).all():
            raise InputError("The observer is too slow for its estimate to be held in fixed point")
        radius[radius == 0] = 1.0  # an entry that never moves may have any range
        return np.array([rest - radius, rest + radius])


def _spanning(box: FloatArray) -> Scaling:
    return Scaling.onto(WORD, box, np.zeros(box.shape[1], bool), "the codes of a register")


def _middle(word: Word) -> int:
    """Return the code that becomes the operand 0."""
    return 0 if word.signed else 1 << (word.bits - 1)


def _rounded(exact: list[Fraction], constant: Fraction, lowest: int, highest: int) -> FixedRow:
    """Scale a row by the greatest power of two with which its factors fit a word, and round it."""
    largest = float(max(map(abs, exact), default=0))
    shift = WORD.bits - 2 - int(np.frexp(largest)[1])
    if shift < 1:
        raise InputError("The signals' ranges differ too much in size for fixed point")
    factors = [round(factor * 2**shift) for factor in exact]
    lost = sum(abs(factor * 2**shift - kept) for factor, kept in zip(exact, factors, strict=True))
    error = 0.5 + float((lost * 2 ** (WORD.bits - 1) + 1) / 2**shift)
    half = 1 << (shift - 1)
    return FixedRow(factors, round(constant * 2**shift) + half, shift, lowest, highest, error)
