"""A composed function in integers: a short program that the C and the VHDL follow bit for bit.

The program works on 32-bit registers [x, y, t, one], each scaled to about 2^30. Every instruction
takes one sum of products in 64 bits, and rounds it once:

    value = (gains @ registers + 2^(shift - 1)) >> shift

It then either stores the value, clipped to its bounds, or clips the move t of a projection's stage
to lower - value .. upper - value. The first instructions give the table's input codes, the table's
outputs are loaded into y, and the last instructions give the output codes.
"""

from dataclasses import dataclass
from functools import cached_property
from math import floor, log2
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, IntArray
from mobydic.errors import InputError
from mobydic.export.composed_numbers import ComposedLayout, Rounding, SizedStage
from mobydic.export.fixed_point import FixedPoint, input_scaling
from mobydic.export.layout import TableLayout
from mobydic.export.scaling import Scaling, Word
from mobydic.simplicial.points import as_points

ONE = 2**30  # the constant register, and the size to which the others are scaled
LARGEST = 2**31 - 1  # of a register, a gain and a bound
LARGEST_SUM, MOST_SHIFT = 2**61, 61  # these leave room in 64 bits for the rounding
CLIPS_MOVE = -1  # the target of an instruction that stores nothing
INSTRUCTION_FIELDS = 4  # beside the gains
LEAST_TABLE_BITS = 8  # the table's inputs and outputs have at least these, however short the word


class Instruction(NamedTuple):
    """One step of the program."""

    gains: tuple[int, ...]
    shift: int
    lower: int
    upper: int
    target: int
    """A register, or past the registers an entry of the results, or CLIPS_MOVE."""


class Load(NamedTuple):
    """How a code enters a register: (code - middle) * factor."""

    middle: IntArray
    factor: IntArray

    @classmethod
    def of(cls, scaling: Scaling) -> Self:
        """Centre each signal's codes, and scale them up by a power of two towards ONE."""
        middle = (scaling.lowest + scaling.highest + 1) // 2
        sizes = np.maximum(middle - scaling.lowest, 1).tolist()
        return cls(middle, np.array([max(ONE >> (size - 1).bit_length(), 1) for size in sizes]))


@dataclass(frozen=True, eq=False)
class ComposedFixed(FixedPoint):
    """A composed function from input codes to output codes, with every bit as exported."""

    layout: ComposedLayout
    table: FixedPoint | None = None
    program: tuple[Instruction, ...] = ()
    own_rounding: Rounding | None = None
    """Where the program departs from the function, at the same input codes."""

    @classmethod
    def around(
        cls,
        layout: ComposedLayout,
        x: Word,
        y: Word,
        weight_bits: int | None = None,
        scalings: tuple[Any, Any] = (None, None),
    ) -> Self:
        """Write the program, and bound its error. The arguments are those of `FixedPoint.of`."""
        inputs, box = input_scaling(layout, x, scalings[0]), layout.output_range
        if scalings[1] is None:
            outputs = Scaling.onto(y, box, layout.constant, "output_codes")
        else:
            outputs = Scaling.stated(y, scalings[1], box, "output")
        table = None
        if layout.table:
            word = Word(max(x.bits, y.bits, LEAST_TABLE_BITS))
            table = FixedPoint.of(layout.table, word, word, weight_bits or word.bits)
        writer = _ProgramWriter(layout, inputs)
        first = writer.unprojected(table)
        added = [*map(writer.stage, layout.stages), writer.results(outputs)]
        own = Rounding(first, np.zeros(writer.count - 2), np.max(added, axis=0))
        # Under a stated scaling, the first and last codes may lie just outside the domain.
        edges = inputs.decode([inputs.lowest, inputs.highest]) - layout.function.finite_domain
        own = layout.with_inputs(own, (edges * [[-1], [1]]).max(axis=0).clip(min=0))
        # The last step is the only coarse one, so it is counted once.
        finer = own._replace(later=np.max([0 * first, *added[:-1]], axis=0))
        error = (layout.whole_error(finer) + added[-1] + layout.python_error) / outputs.step
        return cls(
            layout,
            inputs,
            outputs,
            weights=(),  # those, and their arithmetic, are the table's
            guard_bits=0,
            fraction_bits=0,
            error_codes=error,
            table=table,
            program=tuple(writer.program),
            own_rounding=own,
        )

    @property
    def rounding(self) -> Rounding:
        """Where the code departs from the function, for inputs that were rounded to codes."""
        assert self.own_rounding is not None
        ends = self.x.decode([self.x.lowest, self.x.highest]) - self.layout.function.finite_domain
        shifts = np.maximum(self.x.step / 2, (ends * [[1], [-1]]).max(axis=0))
        return self.layout.with_inputs(self.own_rounding, shifts)

    @cached_property
    def loads(self) -> dict[str, Load]:
        """Those of the inputs "x", of the "table"'s outputs, and in reverse of the outputs "y"."""
        found = {"x": Load.of(self.x), "y": Load.of(self.y)}
        return found | ({"table": Load.of(self.table.y)} if self.table else {})

    @property
    def registers(self) -> int:
        """The number of registers."""
        return len(self.program[0].gains)

    @property
    def table_inputs(self) -> int:
        """The number of instructions before the table is read."""
        return self.table.layout.function.inputs if self.table else 0

    @property
    def own_bytes(self) -> int:
        """The size of the program."""
        return 4 * (self.registers + INSTRUCTION_FIELDS) * len(self.program)

    @property
    def own_products(self) -> int:
        """The multiplications of one call, without the table's."""
        return self.registers * len(self.program)

    def __call__(self, codes: ArrayLike) -> IntArray:
        """Return the output codes for rows of input codes, shaped as the function's values are."""
        function, count = self.layout.function, self.registers
        rows, shape = as_points(codes, function.inputs)
        inputs, outputs, move = function.inputs, function.outputs, count - 2
        store = np.zeros((len(rows), count + max(self.table_inputs, outputs)), np.int64)
        middle, factor = self.loads["x"]
        store[:, :inputs] = (
            np.clip(self.x.checked(rows), self.x.lowest, self.x.highest) - middle
        ) * factor
        store[:, count - 1] = ONE
        for number, (gains, shift, lower, upper, target) in enumerate(self.program):
            if self.table and number == self.table_inputs:
                middle, factor = self.loads["table"]
                values = self.table(store[:, count : count + number]).reshape(len(rows), outputs)
                store[:, inputs:move] = (values - middle) * factor
            value = (store[:, :count] @ np.array(gains) + (1 << (shift - 1))) >> shift
            if target == CLIPS_MOVE:
                store[:, move] = np.clip(store[:, move], lower - value, upper - value)
            else:
                store[:, target] = np.clip(value, lower, upper)
        results = self.loads["y"].middle + store[:, count : count + outputs]
        return results.reshape(shape + function.value_shape)

    def __repr__(self) -> str:
        return (
            f"<FixedPoint: inputs {self.x.word}; outputs {self.y.word}; {len(self.program)} "
            f"instructions; error at most {self.error_codes.max():.3g} codes>"
        )


def quantised(
    layout: TableLayout,
    x: Word,
    y: Word,
    weight_bits: int | None = None,
    scalings: tuple[Any, Any] = (None, None),
) -> FixedPoint:
    """Return the integer model of a plain table or of a composed function."""
    if isinstance(layout, ComposedLayout):
        return ComposedFixed.around(layout, x, y, weight_bits, scalings)
    return FixedPoint.of(layout, x, y, weight_bits, scalings)


class _ProgramWriter:
    """Writes instructions, and tracks what each register stands for: step * register + offset.

    Each method returns a bound on the error that its instructions add, in the outputs' own units.
    """

    def __init__(self, layout: ComposedLayout, x: Scaling) -> None:
        self.layout, self.program = layout, list[Instruction]()
        self.inputs, self.outputs = layout.function.inputs, layout.function.outputs
        self.count = self.inputs + self.outputs + 2
        self.step, self.offset = np.zeros((2, self.count))
        self.step[-1] = 1 / ONE
        self._load(0, x)

    def unprojected(self, table: FixedPoint | None) -> FloatArray:
        """Write the table's inputs, and then y = K x + k + T."""
        layout, error = self.layout, np.zeros(self.outputs)
        if table:
            z, shifts = table.x, []
            for k, row in enumerate(layout.coordinates):
                ends = z.lowest[k], z.highest[k]
                shifts.append(
                    self._write(self._on_inputs(row), z.step[k], z.offset[k], ends, self.count + k)
                )
            error += table.worst_error + table.layout.input_error(np.array(shifts))
            self._load(self.inputs, table.y)
        for k, size in enumerate(np.abs(layout.unprojected_range).max(axis=0)):
            row = self._on_inputs(layout.affine[k])
            row[self.inputs + k] = table is not None
            error[k] += self._store(row, self.inputs + k, size)
        return error

    def stage(self, sized: SizedStage) -> FloatArray:
        """Write t = 0, its clip by each row, and y += t * direction."""
        stage, move, errors = sized.stage, self.count - 2, []
        # A bound less a row's value must fit a register, and each is at most this large.
        largest = (np.abs(stage.rows) @ sized.before).max() + sized.reach
        self._store(np.zeros(self.count), move, 2 * largest)
        step = self.step[move]
        for row, *bounds in zip(stage.rows, stage.lower, stage.upper, strict=True):
            ends = np.rint(np.array(bounds) / step)
            errors.append(self._write(np.pad(row, (0, 2)), step, 0, ends, CLIPS_MOVE) + step / 2)
        added = np.abs(stage.direction) * max(errors)
        for k in np.flatnonzero(stage.direction):
            row = np.zeros(self.count)
            row[[self.inputs + k, move]] = 1, stage.direction[k]
            added[k] += self._store(row, self.inputs + k, sized.after[k] + added[k])
        return np.asarray(added)

    def results(self, y: Scaling) -> FloatArray:
        """Write the output codes, less their middles. None stands for a value past the limits."""
        box, middle, errors = self.layout.output_range, Load.of(y).middle, []
        codes = np.array([y.lowest, y.highest])
        if y.is_stated:
            first, last = y.unrounded(box)
            codes = np.array([np.ceil(first), np.floor(last)])
            if (codes[0] > codes[1]).any():
                raise InputError("output_scaling has no code within the limits of an output")
        cut = ((y.decode(codes) - box) * [[1], [-1]]).max(axis=0)
        for k, row in enumerate(np.eye(self.outputs, self.count, self.inputs)):
            offset, ends = y.offset[k] + y.step[k] * middle[k], codes[:, k] - middle[k]
            errors.append(max(self._write(row, y.step[k], offset, ends, self.count + k), cut[k]))
        return np.array(errors)

    def _load(self, first: int, scaling: Scaling) -> None:
        middle, factor = Load.of(scaling)
        self.step[first : first + len(middle)] = scaling.step / factor
        self.offset[first : first + len(middle)] = scaling.offset + scaling.step * middle

    def _on_inputs(self, row: FloatArray) -> FloatArray:
        """Spread a row on [x; 1] over all the registers."""
        return np.concatenate([row[:-1], np.zeros(self.outputs + 1), row[-1:]])

    def _store(self, row: FloatArray, register: int, size: float) -> float:
        """Write an instruction that sets a register to a value of at most this size."""
        step = (size or 1.0) / ONE
        error = self._write(row, step, 0.0, (-LARGEST, LARGEST), register)
        self.step[register], self.offset[register] = step, 0.0
        return error

    def _write(self, row: FloatArray, step: float, offset: float, ends: Any, target: int) -> float:
        """Write an instruction for which step * value + offset is row @ [x; y; t; 1]."""
        gains = row * self.step / step
        gains[-1] += (row @ self.offset - offset) / step / ONE
        sizes = np.where(gains != 0, LARGEST + 1.0, 0.0)
        total = np.abs(gains) @ sizes
        room = min(LARGEST / np.abs(gains).max(), LARGEST_SUM / total) if total else 2.0
        if room < 2:
            raise InputError(
                "The function's gains are too large for fixed point. Use floating point"
            )
        shift = min(floor(log2(room)), MOST_SHIFT)
        rounded = np.rint(gains * 2.0**shift)
        lower, upper = map(int, ends)
        self.program.append(Instruction(tuple(map(int, rounded)), shift, lower, upper, int(target)))
        return float(step * (0.5 + np.abs(rounded / 2.0**shift - gains) @ sizes))
