"""The real size of a model's C, without writing it. `max_bytes` is a cap on that."""

from dataclasses import dataclass, replace
from typing import Any, Self

from numpy.typing import ArrayLike

from mobydic.errors import InputError
from mobydic.export import c_types
from mobydic.export.composed_numbers import layout_of
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.floating_point import FloatingPoint
from mobydic.simplicial.model import ModelLike


@dataclass(frozen=True, eq=False)
class ExportFormat:
    """The options of `export_c` that say how a target holds its numbers."""

    dtype: str
    input_scaling: Any = None
    output_scaling: Any = None

    @classmethod
    def checked(cls, dtype: Any, input_scaling: Any = None, output_scaling: Any = None) -> Self:
        """Check a user's options, as far as that needs no table. None is "float"."""
        found = cls(c_types.type_named(dtype or "float"), input_scaling, output_scaling)
        if not found.is_fixed and (input_scaling is not None or output_scaling is not None):
            raise InputError("input_scaling and output_scaling need a dtype such as 'int16'")
        return found

    @property
    def is_fixed(self) -> bool:
        """Whether the numbers are integer codes."""
        return self.dtype in c_types.WORDS

    @property
    def word_bytes(self) -> int:
        """The size of an input or an output, in the shorter word if there is a choice."""
        if self.is_fixed:
            return c_types.WORDS[self.dtype][0].bits // 8
        return 4 if self.dtype == "float" else 8

    @property
    def words(self) -> list[Self]:
        """The formats that this one leaves a choice of, the shortest word first."""
        if self.dtype != "fixed":
            return [self]
        return [replace(self, dtype=f"int{word.bits}") for word in c_types.WORDS["fixed"]]

    def numbers(
        self, model: ModelLike, tolerance: ArrayLike | None = None, weight_bits: int | None = None
    ) -> FixedPoint | FloatingPoint:
        """Return the numbers that `export_c` would write."""
        return c_types.numbers_for(
            layout_of(model),
            self.dtype,
            tolerance,
            input_scaling=self.input_scaling,
            output_scaling=self.output_scaling,
            weight_bits=weight_bits,
        )

    def bytes(self, model: ModelLike) -> int:
        """Return the `bytes` that `export_c` would report, given no tolerance."""
        return c_types.constant_bytes(self.numbers(model))
