"""One data file as a log: every column as numbers, and channels of other rates aligned on time.

Loggers store channels of several rates in one of two ways, and `Log.blocks` takes both:

- One time column for all, with empty cells where a channel has no sample (`_aligned`). The first
  block of rows shows whether any channel is that sparse. If none is, the file streams as it stands.
- A time column for each channel or group of channels (`_on_one_clock`), as in MDF.

Either way, each other channel is then read at the times of the target's samples (`_filled`).
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.errors import InputError, TooLargeError
from mobydic.tables.alignment import GAP_STEPS, Aligned, Channel, Resampler
from mobydic.tables.cells import Kind, kind_of, level_of
from mobydic.tables.clocks import is_clock, is_own_time, names_time, seconds
from mobydic.tables.condition import Condition
from mobydic.tables.table import Table, TableBlock, errors_named, joined, option

# Of the target's rows, that lack a channel. Fewer are dropouts, which cost little to leave out.
OTHER_RATE = 0.25
MOST_ALIGNED = 2**28  # values (2 GB) of one file, which is held in memory while it is aligned
SHUFFLED = 0.05  # of the steps in time. If more go back, the rows are no recordings end to end
JUMP = 1.5  # times the ninth decile of the steps in time: one lost row, where they are even
_WITH_UNIT = re.compile(r"([^\][(),]+)[(\[][^\][(),]*[)\]]").fullmatch

Levels = Mapping[int, Sequence[str]]
"""For each column that is read as text, the texts that the codes 0, 1, ... stand for."""


@dataclass(frozen=True)
class LogOptions:
    """The options of `open_table` that say what the cells mean. A key of None is every column."""

    missing: Mapping[str | None, Sequence[str]] = field(default_factory=dict)
    where: Condition | None = None
    align: Mapping[str | None, str] = field(default_factory=dict)
    time: str | None = None
    max_gap: float | None = None
    text: Sequence[str] = ()
    dates: str | None = None


class Request(NamedTuple):
    """What one pass reads of a file."""

    columns: list[int]
    levels: Levels
    target: int | None
    """The column at whose samples the others are wanted. None wants them in every row."""
    report: dict[int, Aligned]
    """Filled with what was done, by place in `columns`."""


class TextColumn(NamedTuple):
    """A column of text, as each row's place among the distinct texts, or -1 for an empty cell."""

    lines: IntArray
    places: IntArray
    texts: list[str]


class Log:
    """A file's table, read as the options say."""

    def __init__(self, table: Table, options: LogOptions) -> None:
        self.table, self._options = table, options
        self._texts: dict[int, TextColumn] = {}
        self._stamps: dict[int, FloatArray] = {}
        self._kinds = dict.fromkeys(map(self.find, options.text), Kind.WORD)
        self._methods = {name and self.find(name): how for name, how in options.align.items()}
        self._missing = {name and self.find(name): own for name, own in options.missing.items()}
        self._time = None if options.time is None else self.find(options.time)
        self._aligns_all = bool(None in options.align or options.time or options.max_gap)
        self._is_asked = self._aligns_all or bool(options.align)
        if options.missing:
            table.missing_words = {
                column: [code for code in self._codes(column) if kind_of(code) is not Kind.NUMBER]
                for column in range(len(table.names))
            }

    @cached_property
    def clocks(self) -> Sequence[int] | None:
        """Each column's own time column, unless the values show that those are something else."""
        if self.table.states_clocks:
            return self.table.clocks
        for clock in set(self.table.clocks or ()):
            try:
                times = next(self._decoded([clock], {})).values[:, 0]
            except (InputError, StopIteration):
                return None
            if not is_own_time(self.table.names[clock], times[~np.isnan(times)]):
                return None
        return self.table.clocks

    def find(self, name: str) -> int:
        """Return the column of a name, which may have a unit where the file's own has none."""
        table = self.table
        try:
            return table.column(name)
        except InputError as error:
            if bare := _WITH_UNIT(name):
                with suppress(InputError):
                    if not _WITH_UNIT(table.names[found := table.column(bare[1])]):
                        return found
            raise error from None

    def kind(self, column: int) -> Kind:
        """Tell whether a column holds numbers, time stamps or words."""
        if column not in self._kinds:
            texts = self.text(column).texts if self.table.holds_text(column) else []
            is_dated = texts and kind_of(texts[0]) is Kind.DATE
            self._kinds[column] = Kind.DATE if is_dated else Kind.WORD if texts else Kind.NUMBER
        return self._kinds[column]

    def text(self, column: int) -> TextColumn:
        """Read a whole column as text. It is kept, since each pass needs it."""
        if column not in self._texts:
            lines, places, texts = self.table.text(column)
            codes = {*map(level_of, self._codes(column)), ""}
            spelled = list(map(level_of, texts))
            kept = dict.fromkeys(text for text in spelled if text not in codes)
            numbers = {text: number for number, text in enumerate(kept)}
            renumbered = np.array([numbers.get(text, -1) for text in spelled], np.int64)
            self._texts[column] = TextColumn(lines, renumbered[places], list(kept))
        return self._texts[column]

    def unfilled_blocks(self, request: Request) -> Iterator[TableBlock]:
        """Yield the columns with their empty cells, aligned only if they share no rows."""
        if clocks := self._own_times(request.columns):
            return self._on_one_clock(request, clocks)
        return self._decoded(request.columns, request.levels)

    def blocks(self, request: Request) -> Iterator[TableBlock]:
        """Yield the columns: as they stand or, if some have another rate, aligned."""
        if clocks := self._own_times(columns := request.columns):
            return self._on_one_clock(request, clocks)
        blocks = self._decoded(columns, request.levels)
        if self._methods.get(None) == "none" or (first := next(blocks, None)) is None:
            return blocks
        blocks = chain([first], blocks)
        if not self._is_asked and not self._sparse([first], request):
            return blocks
        try:
            clock = self._clock(columns[0])
            held = None if clock is None else self._held([*columns, clock], request.levels)
        except InputError as error:
            if self._is_asked:
                raise
            self.table.note(f"No channel was aligned on time, because of this: {error}")
            return blocks
        if held is None and self._is_asked:
            raise InputError(
                f"{self.table.path.name} has no column of time to align on. Name it, as in "
                f"{option('time', self.table.names[0])}"
            )
        return blocks if held is None else self._aligned(held, request)

    def jumps(self, column: int) -> IntArray:
        """Return the lines before which a column's time goes back, or leaves samples out."""
        if (clock := self._clock(column)) is None:
            return np.empty(0, np.int64)
        try:
            whole = joined(self._held([clock], {}))
        except InputError:  # stamps that cannot be read tell nothing
            return np.empty(0, np.int64)
        timed = np.flatnonzero(~np.isnan(whole.values[:, 0]))
        times = whole.values[timed, 0]
        if not is_clock(self.table.names[clock], times):
            return np.empty(0, np.int64)
        steps = np.diff(times) / np.diff(timed)  # a row with no time still takes its step
        longest = JUMP * np.quantile(steps[steps > 0], 0.9)
        return whole.lines[timed[1:][(steps < 0) | (steps > longest)]]

    def reads_as_it_stands(self, columns: list[int]) -> bool:
        """Tell whether these columns are numbers that no option and no alignment would change."""
        if self._options != LogOptions() or any(self.kind(c) is not Kind.NUMBER for c in columns):
            return False
        first, request = islice(self.table.blocks(columns), 1), Request(columns, {}, None, {})
        return self._clock(columns[0]) is None or not self._sparse(first, request)

    def _codes(self, column: int) -> list[str]:
        """Return the words and numbers that the user says stand for an empty cell there."""
        return [*self._missing.get(None, ()), *self._missing.get(column, ())]

    def _decoded(self, columns: list[int], levels: Levels) -> Iterator[TableBlock]:
        """Yield the rows as they stand, with text as codes and time stamps as seconds."""
        table = self.table
        table.require_same_rows(columns)
        written = {
            column: self._decoded_text(column, levels.get(column))
            for column in columns
            if column in levels or self.kind(column) is not Kind.NUMBER
        }
        numeric = [column for column in columns if column not in written]
        codes = {column: own for column in numeric if len(own := _numbers(self._codes(column)))}
        if numeric:
            blocks = table.blocks(numeric)
        else:
            lines = self.text(columns[0]).lines
            blocks = iter([TableBlock(np.empty((len(lines), 0)), lines)])
        for block in blocks:
            if not written and not codes:
                yield block
                continue
            found = dict(zip(numeric, block.values.T, strict=True))
            for column, own in codes.items():
                found[column] = np.where(np.isin(found[column], own), np.nan, found[column])
            for column, (lines, values) in written.items():
                found[column] = _at(block.lines, lines, values)
            yield TableBlock(np.array([found[column] for column in columns]).T, block.lines)

    def _decoded_text(
        self, column: int, levels: Sequence[str] | None
    ) -> tuple[IntArray, FloatArray]:
        """Return the lines of a column of text, and their codes, or their seconds."""
        lines, places, texts = self.text(column)
        if levels is not None:
            codes = {level: float(code) for code, level in enumerate(levels)}
            meanings = np.array([codes[text] for text in texts])
        elif (known := self._stamps.get(column)) is not None:
            meanings = known
        else:
            with errors_named(f"{self.table.path.name}, column {self.table.names[column]!r}"):
                meanings = self._stamps[column] = seconds(texts, self._options.dates)
        return lines, np.append(meanings, np.nan)[places]

    def _held(self, columns: list[int], levels: Levels) -> list[TableBlock]:
        """Read whole columns, of which the last is a time."""
        held, count = [], 0
        for block in self._decoded(columns, levels):
            held.append(block)
            if (count := count + block.values.size) > MOST_ALIGNED:
                raise TooLargeError(
                    f"{self.table.path.name} has over {MOST_ALIGNED:,} values to align at once. "
                    "Split it into several files"
                )
        return held

    def _clock(self, column: int) -> int | None:
        """Return the time of a column: of all that could be, the one that ticks most often."""
        table = self.table
        if self._time is not None:
            return self._time
        if self.clocks:
            return self.clocks[column]
        found = [
            place
            for place, (name, unit) in enumerate(zip(table.names, table.units, strict=True))
            if names_time(name, unit, is_first=place == 0) or table.holds_stamps(place)
        ]
        found = [place for place in found if self.kind(place) is not Kind.WORD]
        return max(found, key=self._ticks) if len(found) > 1 else next(iter(found), None)

    def _ticks(self, column: int) -> int:
        """Count how often a column rises in the first rows, or return -1 if it is unreadable."""
        with suppress(InputError):
            return int(np.sum(np.diff(next(self._decoded([column], {})).values[:, 0]) > 0))
        return -1

    def _own_times(self, columns: list[int]) -> Sequence[int] | None:
        """Return every column's time column, if those of `columns` differ."""
        clocks = self.clocks
        if not clocks or self._time is not None or len(used := {clocks[c] for c in columns}) < 2:
            return None
        first, *others = (joined(self._held([clock], {})).values for clock in used)
        is_one = all(np.array_equal(first, other, equal_nan=True) for other in others)
        return None if is_one else clocks

    def _sparse(self, blocks: Iterable[TableBlock], request: Request) -> dict[int, bool]:
        """Find the columns that many of the target's rows lack, by place in the request.

        Each comes with whether most of its own samples lie in other rows.
        """
        rows, (own, shared) = 0, np.zeros((2, count := len(request.columns)))
        for block in blocks:
            filled = ~np.isnan(block.values[:, :count].T, order="C")
            wanted = filled[request.target] if request.target is not None else filled.any(axis=0)
            rows += int(np.count_nonzero(wanted))
            own += [np.count_nonzero(each) for each in filled]
            shared += [np.count_nonzero(each & wanted) for each in filled]
        sparse = np.flatnonzero(shared <= (1 - OTHER_RATE) * rows)
        return {int(place): bool(2 * shared[place] < own[place]) for place in sparse}

    def _aligned(self, held: list[TableBlock], request: Request) -> Iterator[TableBlock]:
        """Align columns that share one time, which is the last column of `held`."""
        sparse, channels = self._sparse(held, request), {}
        for place, column in enumerate(request.columns):
            is_stated = self._aligns_all or column in self._methods
            is_wanted = (is_stated or place in sparse) and self._methods.get(column) != "none"
            if place == request.target or not is_wanted:
                continue
            channel = _channel(held, place)
            # Where a channel's samples lie in the target's rows, those rows can be fitted as they
            # are. So it is filled in unasked only if it is a slow channel that can be followed.
            is_slow = channel.has_steady_rate and not channel.is_undersampled
            if is_stated or sparse[place] or is_slow or column in request.levels:
                channels[place] = channel
        if channels and not self._is_asked and _is_shuffled(held, request.target):
            channels = {}  # a column such as t may as well be a thickness
            self.table.note(
                "No channel was aligned, since the time does not run through the rows. To sort "
                "them by it, give time (--time)"
            )
        if not channels:
            yield from (TableBlock(block.values[:, :-1], block.lines) for block in held)
            return
        for run in (runs := self._runs(held, channels, request.target)):
            own = channels if run is held else {place: _channel(run, place) for place in channels}
            yield from self._filled(run, own, own if len(runs) == 1 else channels, request)

    def _runs(
        self, held: list[TableBlock], channels: dict[int, Channel], target: int | None
    ) -> list[list[TableBlock]]:
        """Cut a file where its time starts again. Only each channel's own times need rise."""
        if _rises([block.values[:, -1] for block in held]):
            return [held]
        times = [channel.times for channel in channels.values()]
        times.append(_channel(held, -1 if target is None else target).times)
        if all(_rises([each]) for each in times):
            return [held]
        whole = joined(held)
        timed = np.flatnonzero(~np.isnan(whole.values[:, -1]))
        steps = np.diff(whole.values[timed, -1])
        if np.sum(steps < 0) > SHUFFLED * len(steps) + 1:
            order = np.argsort(whole.values[:, -1], kind="stable")
            self.table.note("The rows are not in the order of time, and were sorted by it")
            return [[TableBlock(whole.values[order], whole.lines[order])]]
        starts = timed[1:][steps < 0]
        self.table.note(
            f"The time goes back in row {', '.join(map(str, whole.lines[starts[:5]]))}. No channel "
            "is aligned across such a row"
        )
        spans = pairwise([0, *starts, len(whole.lines)])
        return [[TableBlock(whole.values[a:b], whole.lines[a:b])] for a, b in spans]

    def _on_one_clock(self, request: Request, clocks: Sequence[int]) -> Iterator[TableBlock]:
        """Read channels that have their own times at those of the target, or of the first."""
        columns, names = request.columns, self.table.names
        base = clocks[columns[request.target or 0]]
        if self._methods.get(None) == "none":
            raise InputError(
                f"{self.table.path.name}: its channels have their own times, and must be aligned"
            )
        channels = {}
        for place, column in enumerate(columns):
            if clocks[column] not in (base, column):
                channels[place] = _channel(self._held([column, clocks[column]], request.levels), 0)
                if (np.diff(channels[place].times) < 0).any():
                    raise InputError(
                        f"{self.table.path.name}: {names[clocks[column]]!r}, taken for the time of "
                        f"{names[column]!r}, goes back. Name one time for all channels, as in "
                        f"{option('time', names[base])}"
                    )
        # The places of the other channels first hold the time, as does a time that is asked for.
        held = self._held(
            [c if clocks[c] == base else base for c in [*columns, base]], request.levels
        )
        for block in held:
            block.values[:, list(channels)] = np.nan
        return self._filled(held, channels, channels, request)

    def _filled(
        self,
        run: list[TableBlock],
        channels: dict[int, Channel],
        whole: dict[int, Channel],
        request: Request,
    ) -> Iterator[TableBlock]:
        """Yield the target's rows, with their empty cells filled from the channels of this `run`.

        The rate and the kind of each channel are told from its samples in the `whole` file.
        """
        end = max(np.fmax.reduce(block.values[:, -1], initial=-np.inf) for block in run)
        resamplers = {}
        for place, channel in channels.items():
            typical = whole[place]
            if (code := typical.stray_code) is not None:
                channel, typical = channel.without(code), typical.without(code)
            done = self._planned(place, typical, request)
            done.code = done.code or code
            gap = self._options.max_gap or GAP_STEPS * typical.step
            done.longest_gap = max(done.longest_gap, gap)
            resamplers[place] = Resampler(channel, done.holds, gap, end)
        for block in run:
            columns, lines = block.values.T, block.lines
            if request.target is None:
                columns = columns.copy()
            else:
                rows = np.flatnonzero(~np.isnan(columns[request.target]))
                columns, lines = columns.take(rows, axis=1), lines.take(rows)
            for place, resampler in resamplers.items():
                empty, done = np.isnan(columns[place]), request.report[place]
                np.copyto(columns[place], resampler(columns[-1]), where=empty)
                left = np.count_nonzero(np.isnan(columns[place]))
                done.filled += int(np.count_nonzero(empty) - left)
                done.unfilled += int(left)
            yield TableBlock(columns[:-1].T, lines)

    def _planned(self, place: int, channel: Channel, request: Request) -> Aligned:
        """Return a channel's entry in the report. The first file settles the method for all."""
        column = request.columns[place]
        method = self._methods.get(column) or self._methods.get(None)
        holds = column in request.levels or (method == "hold" if method else channel.is_state)
        done = request.report.setdefault(place, Aligned(holds, []))
        done.steps = [min(steps := [*done.steps, channel.step]), max(steps)]
        done.is_undersampled |= column not in request.levels and channel.is_undersampled
        return done


def _channel(blocks: Iterable[TableBlock], place: int) -> Channel:
    return Channel.of((block.values[:, -1], block.values[:, place]) for block in blocks)


def _rises(pieces: Sequence[FloatArray]) -> bool:
    """Tell whether consecutive pieces of a column have a number in every row, and never fall."""
    ends = np.array([piece[[0, -1]] for piece in pieces if len(piece)]).ravel()
    return all((each[1:] >= each[:-1]).all() for each in (ends, *pieces))


def _is_shuffled(blocks: Sequence[TableBlock], target: int | None) -> bool:
    """Tell whether the target's times often rise and often fall, in the first of its rows."""
    steps = np.diff(_channel(blocks[:1], -1 if target is None else target).times)
    return bool(min(np.sum(steps < 0), np.sum(steps > 0)) > SHUFFLED * len(steps) + 1)


def _at(wanted: IntArray, lines: IntArray, values: FloatArray) -> FloatArray:
    """Return the values in the `wanted` lines, with NaN for a line that has none."""
    places = np.searchsorted(lines, wanted)
    return np.where(
        np.append(lines, 0)[places] == wanted, np.append(values, np.nan)[places], np.nan
    )


def _numbers(codes: Sequence[str]) -> FloatArray:
    """Return the codes that are numbers, each also as a logger stores it in single precision."""
    numbers = np.array([float(code) for code in codes if kind_of(code) is Kind.NUMBER])
    with np.errstate(over="ignore"):
        single = numbers.astype(np.float32)
    return np.concatenate([numbers, single[np.isfinite(single)]])
