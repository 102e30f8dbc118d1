"""Curves and maps in DCM calibration files (DAMOS' "Konservierung" format).

An entry runs from a line such as `KENNFELD name 6 2` to a line `END`. Its `ST/X` lines hold the
first input's breakpoints. Each `ST/Y` line holds one of the second input's, and the `WERT` lines
after it the values along X. A file is never written anew from what was understood of it: only the
numbers that change are replaced in its text.
"""

import codecs
import math
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, one_of
from mobydic.errors import InputError, SeveralTablesError, TooLargeError
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.grid import SAME_BREAKPOINT
from mobydic.simplicial.model import ModelLike, parts_of
from mobydic.tables.table import errors_named, option, reading, split_unit
from mobydic.writing import write_file

MOST_BYTES = 2**28  # ten times a large engine's whole calibration
KINDS = {"plain": "", "fixed": "FEST", "group": "GRUPPEN"}  # what precedes a table's keyword
SHAPES = ("KENNLINIE", "KENNFELD")  # a curve and a map
SHARED_AXIS = "STUETZSTELLENVERTEILUNG"
NUMBERS_A_LINE = 6  # as calibration tools write them
LONGEST_LINE = 120  # characters of numbers, since some tools read only 132 of a line

_START = r"(?:FEST|GRUPPEN)?KENN(?:LINIE|FELD)|FESTWERT(?:EBLOCK)?|TEXTSTRING|" + SHARED_AXIS
_HEAD = re.compile(rf"(?m)^\ufeff?[ \t]*({_START})[ \t]+(\S+)(.*)")
_END = re.compile(r"(?m)^[ \t]*END\b")
_NUMBERS = re.compile(r"(?m)^([ \t]*)(ST/X|ST/Y|WERT|ST_TX/[XY]|TEXT)(?!\S)(.*)\n?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII).fullmatch
_NAME = re.compile(r"[A-Za-z_][\w.\[\]]*", re.ASCII).fullmatch
_UNIT = re.compile(r'(?m)^[ \t]*EINHEIT_([XY])[ \t]+"([^"\n]*)"')
_INPUT = re.compile(r"(?m)^\* input [XY]: (.+)")  # our own comment, since the format has no names


class Entry(NamedTuple):
    """Where an entry stands in the text."""

    head: re.Match[str]
    """Its first line, with the keyword, the name and the sizes as groups 1 to 3."""
    end: int | None
    """The start of its line END, if it has one."""

    @property
    def axes(self) -> int:
        """1 for a curve, 2 for a map, and otherwise 0."""
        return next((k for k, shape in enumerate(SHAPES, 1) if self.head[1].endswith(shape)), 0)

    @property
    def has_fixed_breakpoints(self) -> bool:
        """Whether a table's breakpoints must stay, as those of a fixed or a group table do."""
        return self.head[1] not in SHAPES


class Numbers(NamedTuple):
    """The numbers on an entry's lines of one keyword, and where each stands in the text."""

    values: FloatArray
    spans: list[tuple[int, int]]


class DcmFile:
    """A file's text, and its entries."""

    def __init__(self, path: Path | None) -> None:
        """None starts a new file."""
        data = b""
        if path:
            with reading(path, "DCM"):
                if path.stat().st_size > MOST_BYTES:
                    raise TooLargeError(f"{path.name} has over {MOST_BYTES:,} bytes")
                data = path.read_bytes()
        # Only ASCII is interpreted, and any other byte is written back as it was read.
        wide = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(data[:2])
        self._coding = (wide, "surrogatepass") if wide else ("utf-8", "surrogateescape")
        with reading(path or Path(), "DCM"):
            self._text = data.decode(*self._coding) or "KONSERVIERUNG_FORMAT 2.0\r\n"
        self._lines = self._text.replace("\r\n", " \n").replace("\r", "\n")  # of the same length
        self._newline = found[0] if (found := re.search(r"\r\n|\r|\n", self._text)) else "\r\n"
        heads = list(_HEAD.finditer(self._lines))
        if not heads and "KONSERVIERUNG_FORMAT" not in self._text:
            raise InputError("it is no DCM file: it has no KONSERVIERUNG_FORMAT line and no entry")
        limits = [*(head.start() for head in heads[1:]), len(self._text)]
        ends = (_END.search(self._lines, h.end(), at) for h, at in zip(heads, limits, strict=False))
        self._entries = [Entry(h, end and end.start()) for h, end in zip(heads, ends, strict=True)]
        self._by_name: dict[str, list[Entry]] = {}
        for entry in self._entries:
            self._by_name.setdefault(entry.head[2], []).append(entry)

    @property
    def tables(self) -> list[str]:
        """The names of the curves and maps."""
        return [entry.head[2] for entry in self._entries if entry.axes]

    def entry(self, name: str) -> Entry | None:
        """Return the curve or map of this name, if the file has an entry of the name."""
        found = self._by_name.get(name, [])
        if len(found) > 1:
            lines = " and ".join(str(self._line(entry.head.end())) for entry in found[:2])
            raise InputError(f"{name} is there twice, in lines {lines}")
        if found and not found[0].axes:
            raise InputError(f"{name} is a {found[0].head[1]}, and no curve or map")
        return found[0] if found else None

    def table(self, entry: Entry) -> tuple[list[Numbers], Numbers]:
        """Return an entry's breakpoints for each axis, and its values with X running fastest."""
        name, sizes = entry.head[2], entry.head[3].replace("@", " ").split()
        place = f"{name} in line {self._line(entry.head.end())}"
        if len(sizes) != entry.axes or not all(size.isdecimal() for size in sizes):
            raise InputError(
                f"{place} must state {entry.axes} sizes, not {entry.head[3].strip()!r}"
            )
        axes = [self._breakpoints(entry, letter) for letter in "XY"[: entry.axes]]
        values, shape = self._numbers(entry, "WERT"), list(map(int, sizes))
        found = [len(each.values) for each in (*axes, values)]
        if found != [*shape, math.prod(shape)]:
            raise InputError(
                f"{place} states the size {' x '.join(sizes)}, but has "
                f"{' x '.join(map(str, found[:-1]))} breakpoints and {found[-1]} values"
            )
        if entry.axes == 2 and axes[1].spans:
            before = np.searchsorted([at for at, _ in values.spans], [a for a, _ in axes[1].spans])
            if before.any() and (before != shape[0] * np.arange(shape[1])).any():
                raise InputError(f"{place} does not have {shape[0]} values after each ST/Y")
        return axes, values

    def text_of(self, name: str) -> list[str]:
        """Return the words of a curve or a map, and of the shared axes that it names."""
        words = [word for own in self._by_name[name] for word in self._words(own)]
        named = (own for word in dict.fromkeys(words) for own in self._by_name.get(word, ()))
        return words + [w for own in named if own.head[1] == SHARED_AXIS for w in self._words(own)]

    def function(self, name: str) -> PWASFunction:
        """Return a curve, or a map of X and then Y."""
        if not (entry := self.entry(name)):
            by_case = {table.upper(): table for table in self.tables}
            near = [by_case[each] for each in get_close_matches(name.upper(), by_case)]
            raise InputError(f"it has no entry {name!r}. It has {_few(near or self.tables)}")
        axes, values = self.table(entry)
        knots, names = [axis.values for axis in axes], _INPUT.findall(self._body(entry))
        for letter, axis in zip("XY", knots, strict=False):
            if len(axis) < 2 or not ((np.diff(axis) > 0).all() or (np.diff(axis) < 0).all()):
                raise InputError(
                    f"{entry.head[2]} needs two or more breakpoints ST/{letter} that rise or fall "
                    f"throughout, but has {' '.join(f'{x:g}' for x in axis[:20])}"
                )
        return PWASFunction.from_table(
            knots,
            values.values.reshape(list(map(len, knots)), order="F"),
            interpolation="multilinear",
            input_names=[name.strip() for name in names] if len(names) == len(knots) else None,
            output_names=entry.head[2],
        )

    def axis_labels(self, name: str) -> list[str]:
        """Return what to call the inputs of a table that names none, such as "X [1/min]"."""
        if not (entry := self.entry(name)):
            return []
        units = dict(_UNIT.findall(self._body(entry)))
        labels = [f"{x} [{units[x]}]" if units.get(x) else x for x in "XY"[: entry.axes]]
        # Bytes that are no UTF-8 are nearly always in the code page of Western Windows.
        return [
            re.sub(
                "[\udc80-\udcff]",
                lambda m: bytes([ord(m[0]) & 0xFF]).decode("cp1252", "replace"),
                label,
            )
            for label in labels
        ]

    def with_breakpoints(self, knots: Sequence[FloatArray]) -> Iterator[str]:
        """Yield the names of the tables that have these breakpoints, in either order."""
        sizes = sorted(str(len(axis)) for axis in knots)
        for entry in self._entries:
            if entry.axes and sorted(entry.head[3].split()) == sizes:
                stored = [axis.values for axis in self.table(entry)[0]]
                if _are_same(stored, knots) or _are_same(stored, knots[::-1]):
                    yield entry.head[2]

    def updated(self, entry: Entry, knots: Sequence[FloatArray], values: FloatArray) -> bytes:
        """Return the file with another table in an entry. Its other lines stay as they are."""
        keyword, name = entry.head[1], entry.head[2]
        axes, old = self.table(entry)
        stored = [axis.values for axis in axes]
        if len(knots) != len(axes):
            raise InputError(f"{name} has {len(axes)} inputs, and the function has {len(knots)}")
        if not _are_same(stored, knots) and _are_same(stored, knots[::-1]):
            knots, values = knots[::-1], values.T  # as from a sheet, whose first input runs down
        if _are_same(stored, knots):
            falling = tuple(k for k, axis in enumerate(stored) if axis[0] > axis[-1])
            pairs = zip(old.spans, old.values, np.flip(values, falling).ravel("F"), strict=True)
            return self._edited([(span, _spelled(new)) for span, was, new in pairs if new != was])
        if entry.has_fixed_breakpoints:
            why = "are fixed in the ECU" if keyword.startswith("FEST") else "other tables share"
            raise InputError(
                f"{name} is a {keyword}, whose breakpoints {why}, and the function has others. "
                "Fit with that entry as base, or save under another name"
            )
        first, *rest = _NUMBERS.finditer(self._lines, entry.head.end(), entry.end or 0)
        lines = "".join(first[1] + line + self._newline for line in _number_lines(knots, values))
        sizes = entry.head.start(3), entry.head.start(3) + len(entry.head[3].rstrip())
        edits = [(sizes, _sizes(knots)), (first.span(), lines), *((m.span(), "") for m in rest)]
        return self._edited(edits)

    def extended(self, name: str, kind: str, function: PWASFunction) -> bytes:
        """Return the file with a new entry at its end, and those of a group table's axes."""
        knots, values = table_of(function)
        labels = [function.input_labels[k] for k in function.basis.terms[0].columns]
        lines = [f"{KINDS[kind]}{SHAPES[len(knots) - 1]} {name}{_sizes(knots)}"]
        shared = []
        for letter, label, axis in zip("XY", labels, knots, strict=False):
            if function.input_names and label.isprintable() and self._can_hold(label):
                lines.append(f"* input {letter}: {label}")
            if kind == "group":
                if f"{name}_{letter}" in self._by_name:
                    raise InputError(f"{name}_{letter}, the name for its axis, is taken")
                lines.append(f"*SST{letter} {name}_{letter}")
                shared += ["", f"{SHARED_AXIS} {name}_{letter} {len(axis)}", "*SST"]
                shared += [*(f"  {line}" for line in _wrapped("ST/X", axis)), "END"]
        signals = zip([*"XY"[: len(knots)], "W"], [*labels, *function.output_labels], strict=True)
        for letter, label in signals:
            unit = split_unit(label)[1] if label.endswith(("]", ")")) else ""
            is_writable = unit.isprintable() and '"' not in unit and self._can_hold(unit)
            lines.append(f'  EINHEIT_{letter} "{unit if is_writable else ""}"')
        lines += [*(f"  {line}" for line in _number_lines(knots, values)), "END"]
        start = [] if self._lines.endswith("\n") else [""]
        end = len(self._text.rstrip("\x1a"))  # DOS programs stop reading at this mark
        return self._edited([((end, end), self._newline.join([*start, *shared, "", *lines, ""]))])

    def _can_hold(self, text: str) -> bool:
        """Tell whether text can be added without mixing UTF-8 with the file's own code page."""
        return text.isascii() or not re.search("[\udc80-\udcff]", self._text)

    def _breakpoints(self, entry: Entry, letter: str) -> Numbers:
        """Return an entry's own, or else those of the shared axis that its comment names."""
        own = self._numbers(entry, f"ST/{letter}")
        named = re.search(rf"(?m)^[ \t]*\*[ \t]*SST{letter}[ \t]+(\S+)", self._body(entry))
        if own.spans or not named:
            return own
        for other in self._by_name.get(named[1], ()):
            if other.head[1] == SHARED_AXIS:
                return Numbers(self._numbers(other, "ST/X").values, [])
        return own

    def _numbers(self, entry: Entry, keyword: str) -> Numbers:
        values, spans, start = [], [], entry.head.end()
        for line in _NUMBERS.finditer(self._lines, start, start + len(self._body(entry))):
            if line[2] not in ("ST/X", "ST/Y", "WERT"):
                raise InputError(f"{entry.head[2]} has text ({line[2]}) in place of numbers")
            if line[2] != keyword:
                continue
            for word in re.compile(r"\S+").finditer(self._lines, *line.span(3)):
                if not _NUMBER(word[0]) or not math.isfinite(float(word[0])):
                    raise InputError(
                        f"line {self._line(word.start())} has {word[0][:40]!r}, which is no number "
                        "with a decimal point"
                    )
                values.append(float(word[0]))
                spans.append(word.span())
        return Numbers(np.array(values), spans)

    def _words(self, entry: Entry) -> list[str]:
        return self._lines[entry.head.start() : entry.end].split()

    def _body(self, entry: Entry) -> str:
        if entry.end is None:
            raise InputError(f"{entry.head[2]} in line {self._line(entry.head.end())} has no END")
        return self._lines[entry.head.end() : entry.end]

    def _line(self, place: int) -> int:
        return self._lines.count("\n", 0, place) + 1

    def _edited(self, edits: Sequence[tuple[tuple[int, int], str]]) -> bytes:
        """Return the file with some spans of its text, given in their order, replaced."""
        pieces, done = [], 0
        for (start, end), new in edits:
            pieces += [self._text[done:start], new]
            done = end
        return "".join([*pieces, self._text[done:]]).encode(*self._coding)


def load_dcm(path: Path, name: str | None) -> PWASFunction:
    """Return the curve or map of this name, or the file's only one."""
    with errors_named(path.name):
        file = DcmFile(path)
        if not (tables := file.tables):
            raise InputError("it holds no curve or map")
        if name is None and len(tables) > 1:
            raise SeveralTablesError(
                f"it holds {len(tables):,} curves and maps: {_few(tables)}. Pick one, as in "
                + option("name", tables[0])
            )
        return file.function(tables[0] if name is None else name)


def save_dcm(
    model: ModelLike, path: Path, name: str | None, kind: str | None, template: Path | None
) -> Path:
    """Write a curve or a map into a file, which starts as a copy of `template` if it is new."""
    return write_file(path, dcm_with(model, path if path.exists() else template, name, kind))


def dcm_with(model: ModelLike, source: Path | None, name: str | None, kind: str | None) -> bytes:
    """Return the file `source` with a table in it, under `name` or else its base's or output's."""
    parts = parts_of(model)
    if parts.kind != "function":
        advice = "its .function" if isinstance(parts.whole, PWASFunction) else "it as .json"
        raise InputError(f"A {parts.kind} is more than a DCM table. Save {advice} instead")
    function, base = parts.function, getattr(parts.source, "base", None)
    knots, values = table_of(function)
    prefix = None if kind is None else KINDS[one_of(kind, KINDS, "kind of DCM entry")]
    with errors_named(source.name if source else "DCM"):
        file = DcmFile(source)
        if name is None:
            name = _default_name(file, function, base)
        if entry := file.entry(name):
            if prefix is not None and entry.head[1] != prefix + SHAPES[entry.axes - 1]:
                raise InputError(f"{name} is a {entry.head[1]}, and cannot become {kind}")
            return file.updated(entry, knots, values)
        if not _NAME(name):
            raise InputError(
                f"{name!r} cannot name an entry. Give a name (--name) of letters, digits and _"
            )
        return file.extended(name, kind or "plain", function)


def _default_name(file: DcmFile, function: PWASFunction, base: PWASFunction | None) -> str:
    """Return the entry that the base or the output is named after, or else a name for a new one.

    An entry that merely looks like the table's is neither replaced nor doubled unasked.
    """
    for table in (base, function):
        if table and table.output_names and table.output_names[0] in file.tables:
            return table.output_names[0]
    if alike := list(file.with_breakpoints(table_of(function)[0])):
        raise InputError(
            f"the function has the breakpoints of {_few(alike)}. Name the entry to replace, as "
            f"in {option('name', alike[0])}, or give a new name to add one"
        )
    name = re.sub(r"\W+", "_", function.output_labels[0], flags=re.ASCII).strip("_")
    if name in file.tables:
        raise InputError(f"it has an entry {name}. To replace it, give {option('name', name)}")
    return name


def table_of(function: PWASFunction) -> tuple[Sequence[FloatArray], FloatArray]:
    """Return the breakpoints and values, or refuse what an ECU would read as another function."""
    basis = function.basis
    if len(basis.terms) > 1 or basis.has_factors:
        raise InputError(
            "A DCM entry is one table, and the function is a sum or a product. Fit one term of "
            "all the inputs, or save each of its .tables under a name of its own"
        )
    knots, values = function.to_table()
    if len(knots) > 2 or function.outputs > 1 or basis.levels:
        raise InputError(
            "A DCM curve or map has one or two inputs that are numbers, and one output. The "
            f"function has the inputs {', '.join(function.input_labels)} and the outputs "
            f"{', '.join(function.output_labels)}"
        )
    if len(knots) == 2 and function.interpolation != "multilinear":
        raise InputError(
            "A DCM map is read bilinearly, and this table on simplices. Fit or make it with "
            + option("interpolation", "multilinear")
        )
    return knots, values.reshape(list(map(len, knots)))


def _are_same(stored: Sequence[FloatArray], knots: Sequence[FloatArray]) -> bool:
    return all(
        len(old) == len(new) and abs(np.sort(old) - new).max() <= SAME_BREAKPOINT * abs(new).max()
        for old, new in zip(stored, knots, strict=True)
    )


def _sizes(knots: Sequence[FloatArray]) -> str:
    return "".join(f" {len(axis)}" for axis in knots)


def _number_lines(knots: Sequence[FloatArray], values: FloatArray) -> Iterator[str]:
    yield from _wrapped("ST/X", knots[0])
    if len(knots) == 1:
        yield from _wrapped("WERT", values)
        return
    for y, row in zip(knots[1], values.T, strict=True):
        yield f"ST/Y {_spelled(y)}"
        yield from _wrapped("WERT", row)


def _wrapped(keyword: str, numbers: FloatArray) -> list[str]:
    words = list(map(_spelled, numbers))
    count = min(NUMBERS_A_LINE, LONGEST_LINE // (1 + max(map(len, words))))
    return [" ".join([keyword, *words[at : at + count]]) for at in range(0, len(words), count)]


def _spelled(number: float) -> str:
    return repr(float(number))


def _few(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
