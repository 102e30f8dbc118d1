"""Rows made ready for choosing lambda and a structure: wild ones out, dependent ones discounted.

A wild value is a fault such as -999: see `mobydic.data.wild`. Rows in memory are examined as a
whole. A stream is examined piece by piece, within each pass that the fit makes anyway, so whatever
two pieces share goes unseen. Its rows are counted as fewer, but not reweighted or put into groups.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.data.blocks import OneShot
from mobydic.data.columns import Schema
from mobydic.data.rows import Block, Data, Examine, Findings, Rows, Samples
from mobydic.data.stream import Stream
from mobydic.data.wild import without_rows_outside, without_rows_wild_against, without_wild_rows
from mobydic.dependence.finding import Dependence
from mobydic.simplicial import Basis, PWASFunction


@dataclass(frozen=True, eq=False)
class Examiner:
    """What to look for in the rows. Calling it examines one piece of a stream."""

    wild_inputs: BoolArray
    """The inputs in which a value can be wild: those whose range the user has not stated."""
    wild_targets: bool
    """Whether a target can be wild. Under a robust loss it is an outlier instead."""
    counts: bool = True
    """Whether to find how many independent rows there are."""
    base: PWASFunction | None = None
    """The table that the fit starts from. Errors show best in the distances from it."""

    def without_wild_rows(self, samples: Samples) -> tuple[Samples, tuple[str, ...]]:
        """Return the rows without the wild ones, and remarks that name those."""
        if self.base is None:
            return without_wild_rows(samples, self.wild_inputs, targets=self.wild_targets)
        samples, outside = without_rows_outside(self.base, samples)
        if not (self.wild_targets and samples.has_weight):
            return samples, outside
        samples, wild = without_wild_rows(samples, self.wild_inputs, targets=True)
        samples, far = without_rows_wild_against(self.base, samples)
        return samples, outside + wild + far

    def __call__(self, piece: Samples) -> tuple[Samples, Findings]:
        """Return one piece of a stream without its wild rows, and counted if `counts` is set."""
        if not piece.has_weight:
            return piece, Findings()
        piece, remarks = self.without_wild_rows(piece)
        if not (self.counts and piece.has_weight):
            return piece, Findings(remarks)
        dependence = Dependence.of(piece, base=self.base)
        return dependence.counted, Findings(remarks, dependence.findings)


class _ExaminedStream(Stream):
    """A stream whose pieces are examined as they pass."""

    def __init__(self, whole: Stream, examine: Examine, uncounted: Stream | None = None) -> None:
        """Wrap the stream `whole`.

        `uncounted` has the same rows, with no search for shared errors. It is cheaper, and so
        serves `box`, `read` and `check`, which need no count of independent rows.
        """
        super().__init__(whole, whole._rows)
        self._whole, self._examine, self._uncounted = whole, examine, uncounted

    def _pieces(self) -> Iterator[Samples]:
        return (self._examine(piece)[0] for piece in self._whole._pieces())

    def _total(self, work: Callable[[Samples], Any], combine: Callable[[Any, Any], Any]) -> Any:
        found = self._whole._total(
            partial(_with_findings, self._examine, work), partial(_both_joined, combine)
        )
        self.findings = found[1]
        return found[0]

    @property
    def rows(self) -> int:
        if self._whole._rows is None:
            _ = self.box  # the pass that finds the box also counts the rows
        return self._whole.rows

    @property
    def most_rows(self) -> float:
        return self._whole.most_rows

    @property
    def box(self) -> FloatArray:
        return self._uncounted.box if self._uncounted else super().box

    def read(self, rows: NDArray[np.intp]) -> Block:
        return self._uncounted.read(rows) if self._uncounted else super().read(rows)

    def check(self, basis: Basis | None = None) -> None:
        return self._uncounted.check(basis) if self._uncounted else super().check(basis)


@dataclass(frozen=True, eq=False)
class ExaminedRows:
    """The training rows, and what has been found in them."""

    source: Schema
    """The rows with the user's own weights. Wild ones have none."""
    groups: IntArray | None = None
    """The number of each row's group, if the user stated them."""
    remarks: tuple[str, ...] = ()
    """Sentences that name the wild rows."""
    dependence: Dependence | None = None
    """Which rows share their errors. None for a stream, or if no choice in the fit needs it."""
    is_balanced: bool = False
    """Whether the final fit uses `Dependence.balanced`, as the structure search always does."""
    examiner: Examiner | None = None
    """Kept for rows that can be read only once, which are examined while they are summed."""

    @classmethod
    def of(
        cls, source: Schema, groups: IntArray | None, examiner: Examiner, *, balanced: bool
    ) -> Self:
        """Examine rows in memory now, and those of a stream as they pass.

        `balanced` says whether the final fit discounts the rows that share their errors.
        """
        if not isinstance(source, Samples):
            examiner = replace(examiner, counts=balanced)  # the search counts its own sample
            if not isinstance(source, Stream):  # its sums take each piece through the examiner
                return cls(source, examiner=examiner)
            without_wild = _ExaminedStream(source, replace(examiner, counts=False))
            return cls(
                _ExaminedStream(source, examiner, without_wild) if balanced else without_wild
            )
        source, remarks = examiner.without_wild_rows(source)
        dependence = Dependence.of(source, groups, examiner.base) if examiner.counts else None
        return cls(source, groups, remarks, dependence, balanced)

    @property
    def for_search(self) -> Schema:
        """The rows on which to search for a structure."""
        return self.source if self.dependence is None else self.dependence.balanced

    @property
    def for_fit(self) -> Data:
        """The rows of the final fit. An iterator's must have been summed."""
        data = self.for_search if self.is_balanced else self.source
        assert isinstance(data, Data)
        return data

    @property
    def is_reweighted(self) -> bool:
        """Whether the final fit's weights are other than the user's."""
        known = self.dependence
        return self.is_balanced and known is not None and known.balanced is not known.counted

    @property
    def findings(self) -> Findings:
        """The remarks on wild rows and, for a stream that has been read, its dependence."""
        own = Findings(self.remarks)
        return own.joined(self.source.findings) if isinstance(self.source, Data) else own

    def revised(self, function: PWASFunction, dof: Callable[[], FloatArray]) -> Self | None:
        """Return the rows recounted by a fit's residuals, or None if that changes little."""
        revised = self.dependence and self.dependence.revised(function, dof)
        return None if revised is None else replace(self, dependence=revised)

    def summed_if_read_once(self, basis: Basis, *, searches: bool) -> Self:
        """Spend an iterator's one pass on all the sums that the fit will need.

        `searches` says whether lam is still to be selected. Other rows come back as they are.
        """
        if not isinstance(self.source, OneShot):
            return self
        sums = self.source.summed(basis, searches=searches, examine=self.examiner)
        return replace(self, source=sums)

    def on_copy(self, copy: Samples) -> Self:
        """Return the same findings on a copy of the rows."""
        known = self.dependence
        moved = known and replace(known, pattern=replace(known.pattern, samples=copy))
        return replace(self, source=copy, dependence=moved)


def with_copies_counted_once(source: Rows) -> Rows:
    """Return the rows with their weights unchanged, but counted without their exact copies."""
    if isinstance(source, Samples):
        return _without_copies(source)[0]
    assert isinstance(source, Stream)
    return _ExaminedStream(source, _without_copies, source)


def _without_copies(samples: Samples) -> tuple[Samples, Findings]:
    return Dependence.of_copies(samples).counted, Findings()


def _with_findings(examine: Examine, work: Callable[[Samples], Any], piece: Samples) -> Any:
    examined, findings = examine(piece)
    return work(examined), findings


def _both_joined(combine: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    return right if left is None else (combine(left[0], right[0]), left[1].joined(right[1]))
