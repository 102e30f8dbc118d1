"""ASAM MDF and NI TDMS files, whose channels each have their own times.

Each needs a library from an optional extra. That runs in a child process, as for MAT files, since
a damaged file can crash it or make it print. A channel is read when it is first asked for.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import IntArray
from mobydic.errors import InputError
from mobydic.isolating import isolated
from mobydic.tables.clocks import own_clocks
from mobydic.tables.table import BLOCK_ROWS, Table, TableBlock, reading

if TYPE_CHECKING:
    import pyarrow as pa

TIME = "time"
TYPED_SAMPLES = 64  # that show whether a channel's conversion gives numbers or text


class Stored(NamedTuple):
    """A channel of a file."""

    name: str
    unit: str
    rows: int
    kind: str
    """NumPy's letter for the type of its samples."""
    read: Callable[[], NDArray[Any]]
    clock: int | None = None
    """The place of its time among the channels."""


class ChannelTable(Table):
    """A column for each channel. Only those of one clock share their rows."""

    def __init__(
        self, path: Path, form: str, survey: Callable[[str], tuple[list[Stored], bool]]
    ) -> None:
        """`survey` lists a file's channels, and tells whether its end is cut off."""
        with reading(path, form):
            channels, is_cut = isolated(survey, os.path.abspath(path))
        if not channels:
            raise InputError(f"{path.name} has no channel with samples")
        super().__init__(path, [channel.name for channel in channels])
        self._channels, self._form, self._samples = channels, form, dict[int, NDArray[Any]]()
        self.units = tuple(channel.unit for channel in channels)
        stored = [channel.clock for channel in channels if channel.clock is not None]
        self.states_clocks = len(stored) == len(channels)
        self.clocks = stored if self.states_clocks else own_clocks(self.names)
        if stored and self.clocks:  # a waveform keeps its own time among other channels
            pairs = zip(channels, self.clocks, strict=True)
            self.clocks = [named if own.clock is None else own.clock for own, named in pairs]
        if is_cut:
            self.note("The file's end is cut off. The samples before it were read")

    def holds_text(self, column: int) -> bool:
        return self._channels[column].kind in "UM"

    def holds_stamps(self, column: int) -> bool:
        return self._channels[column].kind == "M"

    def require_same_rows(self, columns: list[int]) -> None:
        if len({self._channels[column].rows for column in columns}) > 1:
            raise self._error(
                f"{self._listed(columns)} differ in length, and not every channel has a time"
            )

    def cells(self, like: int) -> Iterator[tuple[IntArray, "pa.Table"]]:
        from mobydic.tables.arrays import text_table  # it loads Arrow

        rows, clock = self._channels[like].rows, self._channels[like].clock
        alike = [
            i for i, own in enumerate(self._channels) if (own.rows, own.clock) == (rows, clock)
        ]
        alike = [column for column in alike if self._channels[column].kind != "V"]
        cells = (self._read(column) for column in alike)
        yield np.arange(rows) + 1, text_table(cells, (self.names[column] for column in alike))

    def _column_cells(self, column: int) -> Iterator[tuple[IntArray, "pa.Array"]]:
        from mobydic.tables.arrays import text_table

        values = self._read(column)
        yield np.arange(len(values)) + 1, text_table([values], [""])[0].combine_chunks()

    def _read(self, column: int) -> NDArray[Any]:
        if column not in self._samples:
            with reading(self.path, self._form):
                self._samples[column] = isolated(self._channels[column].read)
        return self._samples[column]

    def _holds_numbers(self, column: int) -> bool:
        return self._channels[column].kind in "fiub"

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """The channels of numbers, and the first time."""
        others = {self.names[clock] for clock in self.clocks or () if clock}
        return tuple(name for name in super().numeric if name not in others)

    def _blocks(self, columns: list[int]) -> Iterator[TableBlock]:
        self.require_same_rows(columns)
        arrays = [self._read(column) for column in columns]
        for column, array in zip(columns, arrays, strict=True):
            if array.dtype.kind not in "fiub":
                raise self._error(f"{self.names[column]!r} does not hold one real number a sample")
        for start in range(0, len(arrays[0]), BLOCK_ROWS):
            values = np.array([array[start : start + BLOCK_ROWS] for array in arrays], float).T
            yield TableBlock(values, np.arange(start, start + len(values)) + 1)


def mdf_table(path: Path) -> ChannelTable:
    """Open an MDF file of version 2 to 4. Each channel group has its master channel as its time."""
    _require("asammdf", "mdf", path, "an ASAM MDF file")
    return ChannelTable(path, "ASAM MDF", _mdf_channels)


def tdms_table(path: Path) -> ChannelTable:
    """Open a TDMS file. A waveform has its own time, and other channels that of their group."""
    _require("nptdms", "tdms", path, "an NI TDMS file")
    return ChannelTable(path, "TDMS", _tdms_channels)


def _require(library: str, extra: str, path: Path, kind: str) -> None:
    with suppress(ImportError):
        if find_spec(library):
            return
    raise InputError(
        f"{path.name} is {kind}, which needs the extra mobydic[{extra}]. Run: pip install {library}"
    )


# The rest runs in the child process.


def _mdf_channels(path: str) -> tuple[list[Stored], bool]:
    """List each group's time and then its channels. No end is reported as cut off."""
    from asammdf import MDF

    channels: list[Stored] = []
    with MDF(path) as mdf:
        for number, group in enumerate(list[Any](mdf.groups)):
            master, clock = mdf.masters_db.get(number), len(channels)
            if not (rows := group.channel_group.cycles_nr):
                continue
            read, name = partial(_from_mdf, path, number), _time_name(channels)
            channels.append(Stored(name, "s", rows, "f", partial(read, None), clock))
            for index, channel in enumerate(group.channels):
                if index != master:
                    unit = mdf.get_channel_unit(group=number, index=index)
                    kind = _mdf_samples(mdf, number, index, TYPED_SAMPLES).dtype.kind
                    own = partial(read, index)
                    channels.append(Stored(channel.name, unit, rows, kind, own, clock))
    return channels, False


def _from_mdf(path: str, group: int, index: int | None) -> NDArray[Any]:
    """Read a channel or, for None, the time of its group."""
    from asammdf import MDF

    with MDF(path) as mdf:
        return np.array(mdf.get_master(group)) if index is None else _mdf_samples(mdf, group, index)


def _mdf_samples(mdf: Any, group: int, index: int, count: int | None = None) -> NDArray[Any]:
    """Return physical values, with those that are marked invalid empty."""
    signal = mdf.get(None, group, index, ignore_invalidation_bits=True, record_count=count)
    samples, invalid = _plain(signal.samples), signal.invalidation_bits
    if invalid is None or samples.dtype.kind not in "fiubU":
        return samples
    return np.where(np.asarray(invalid), "" if samples.dtype.kind == "U" else np.nan, samples)


def _tdms_channels(path: str) -> tuple[list[Stored], bool]:
    """List the channels, with a time for each distinct waveform; and tell if the end is cut off."""
    from nptdms import TdmsFile

    file, channels = TdmsFile.read_metadata(path), list[Stored]()
    stored = [each for group in file.groups() for each in group.channels() if len(each)]
    starts = [start for each in stored if (start := _start(each)) is not None]
    counts, clocks = Counter(each.name for each in stored), dict[tuple[float, float, int], int]()
    for channel in stored:
        own, rows, clock = channel.properties, len(channel), None
        if "wf_increment" in own:
            first = own.get("wf_start_offset", 0)
            if (start := _start(channel)) is not None:
                first += (start - min(starts)) / np.timedelta64(1, "s")
            if (key := (first, own["wf_increment"], rows)) not in clocks:
                clocks[key] = len(channels)
                times = partial(_even_times, *key)
                channels.append(Stored(_time_name(channels), "s", rows, "f", times, clocks[key]))
            clock = clocks[key]
        name = channel.name if counts[channel.name] == 1 else f"{channel.group_name}.{channel.name}"
        read = partial(_from_tdms, path, channel.group_name, channel.name)
        kind = channel.dtype.kind.replace("O", "U")
        channels.append(Stored(name, str(own.get("unit_string", "")), rows, kind, read, clock))
    return channels, file.file_status.incomplete_final_segment


def _from_tdms(path: str, group: str, name: str) -> NDArray[Any]:
    from nptdms import TdmsFile

    with TdmsFile.open(path) as file:
        return _plain(file[group][name][:])


def _start(channel: Any) -> Any:
    """Return when a waveform began. LabVIEW writes its epoch, 1904, where it does not know."""
    start = channel.properties.get("wf_start_time")
    return start if isinstance(start, np.datetime64) and start > np.datetime64("1905") else None


def _even_times(first: float, step: float, rows: int) -> NDArray[Any]:
    return first + step * np.arange(rows)


def _time_name(channels: list[Stored]) -> str:
    count = len({channel.clock for channel in channels} - {None})
    return f"{TIME}_{count + 1}" if count else TIME


def _plain(samples: NDArray[Any]) -> NDArray[Any]:
    """Return samples as numbers, text or dates. Arrays and structures get the type "void"."""
    if samples.ndim != 1 or samples.dtype.names:
        return np.empty(len(samples), "V1")
    if samples.dtype.kind == "S":
        return np.char.decode(samples, "utf-8", "replace")
    if samples.dtype.kind == "O":
        return np.array(
            [s.decode(errors="replace") if type(s) is bytes else str(s) for s in samples]
        )
    return np.array(samples, samples.dtype.newbyteorder("="))
