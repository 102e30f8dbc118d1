"""What the C and the VHDL of an embedded system share: its converters, and its report."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, IntArray, flag, one_of
from mobydic.control.embedded.dataflow import Dataflow
from mobydic.control.mpc import Trajectory
from mobydic.control.mpc.simulation import ControlLoop
from mobydic.errors import InputError
from mobydic.export.report import range_text, scaling_text
from mobydic.export.scaling import Scaling, Word
from mobydic.export.vhdl_code import checked_bits

DEFAULT_NAME = "embedded"
WORD_OPTIONS = ("signed", "output_bits", "output_signed", "input_codes", "output_codes")
Tick = Callable[[FloatArray], FloatArray]
"""Runs a target for one tick, from its physical inputs to its physical outputs."""


class Converters(NamedTuple):
    """What the codes of the inputs and of the outputs stand for."""

    inputs: Scaling
    outputs: Scaling

    @classmethod
    def of(cls, flow: Dataflow, bits: Any, **words: Any) -> Self:
        """Spread each signal's range over its codes. `words` are options of `export_vhdl`."""
        given = {one_of(k, WORD_OPTIONS, "option"): v for k, v in words.items() if v is not None}
        signed = flag(given.get("signed", True), "signed")
        x = Word(checked_bits(bits, "bits"), signed, given.get("input_codes"))
        y = Word(
            checked_bits(given.get("output_bits", bits), "output_bits"),
            flag(given.get("output_signed", signed), "output_signed"),
            given.get("output_codes"),
        )
        return cls(_spread(flow, "inputs", x), _spread(flow, "outputs", y))

    @property
    def errors(self) -> dict[str, FloatArray]:
        """The most that rounding to a code changes each input and output."""
        return {"inputs": self.inputs.step / 2, "outputs": self.outputs.step / 2}


def _spread(flow: Dataflow, side: str, word: Word) -> Scaling:
    box = flow.box(side)
    unusable = ~np.isfinite(box).all(axis=0) | (box[0] >= box[1])
    if unusable.any():
        port = flow.ports(side)[int(np.argmax(unusable))]
        raise InputError(f"The codes of {port} need a range to stand for. Give that signal's range")
    return Scaling.onto(word, box, np.zeros(box.shape[1], bool), f"{side[:-1]}_codes")


def codes_within(scaling: Scaling, limits: FloatArray) -> IntArray:
    """Return the lowest and the highest code of each signal whose values keep the limits."""
    low, high = scaling.unrounded(limits)
    ends = np.array(
        [np.maximum(np.ceil(low), scaling.lowest), np.minimum(np.floor(high), scaling.highest)]
    )
    if (ends[0] > ends[1]).any():
        raise InputError(
            "No output code keeps the limits on u. Give more bits, or a narrower range"
        )
    return ends.astype(np.int64)


def drafted(export: Callable[..., Any], model: Any, **options: Any) -> tuple[Any, dict[str, str]]:
    """Export a model to a scratch folder, and return the report and the text of each file.

    The texts can then be written together with the code around them, or not at all.
    """
    with TemporaryDirectory() as scratch:
        report = export(model, scratch, **options)
        return report, {path.name: path.read_text("utf-8") for path in report.files}


def moved(report: Any, folder: Path) -> Any:
    """Return the report of a draft, for the folder that its files were written to."""
    return replace(report, files=tuple(folder / path.name for path in report.files))


def port_lines(flow: Dataflow, converters: Converters | None) -> list[str]:
    """Describe each input and output in a line of plain ASCII."""
    lines = []
    for side in ("inputs", "outputs"):
        for k, (port, (low, high)) in enumerate(
            zip(flow.ports(side), flow.box(side).T, strict=True)
        ):
            line = f"{side}[{k}]".ljust(12) + port.ljust(7)
            if np.isfinite([low, high]).all():
                line += range_text(low, high)
            if converters:
                line += f"; {scaling_text(getattr(converters, side), k)}"
            lines.append(line.rstrip())
    return lines


def error_line(errors: tuple[FloatArray, FloatArray], flow: Dataflow, lead: str) -> str:
    """State the bounds of `loop_errors`."""
    if not np.isfinite(errors[1]).all():
        return (
            f"{lead} no bound on the error is known: a range is missing, or the loop is not stable"
        )
    state, outputs = (", ".join(f"{value:.2g}" for value in part) for part in errors)
    if flow.controller is None:
        return f"{lead} the estimates are within {outputs} of Python's"
    return (
        f"{lead} x is within {state} of Python's loop and u within {outputs}, while no limit binds"
    )


@dataclass(frozen=True, eq=False)
class EmbeddedReport:
    """The files of an embedded system's export, and its accuracy."""

    name: str
    """The name of the entity, or the start of each name in C."""
    files: tuple[Path, ...]
    """The paths written."""
    system: Dataflow = field(repr=False)
    """The system as it was exported. In VHDL, a table has taken the place of an exact law."""
    converters: Converters | None = field(repr=False)
    """The `Scaling` of the `inputs` and of the `outputs`."""
    law: Any = field(repr=False)
    """The report on the law's own export, if that is a table."""
    state_error: FloatArray
    """A bound on each state's distance from the Python loop's, while no limit binds."""
    output_error: FloatArray
    """The same for each output."""
    lines: list[str] = field(repr=False)
    """What the code's header says."""

    @property
    def weights(self) -> int:
        """The number of weights in the table. It is 0 if the code holds none."""
        return int(self.law.numbers.layout.function.size) if self.law else 0

    def __str__(self) -> str:
        own = [path.name for path in self.files if not path.name.startswith("osqp")]
        files = "Files: " + ", ".join(own)
        if copied := len(self.files) - len(own):
            files += f", and {copied} of OSQP's"
        return "\n  ".join([f"{self.name}: {self.lines[0]}", *self.lines[1:], files])

    def _in_loop(
        self,
        tick: Tick,
        x0: ArrayLike,
        duration: float | None,
        *,
        steps: int | None = None,
        p: ArrayLike | None = None,
        d: ArrayLike | None = None,
        reference: ArrayLike | None = None,
        plant: Any = None,
    ) -> Trajectory:
        """Run a target in closed loop with a plant."""
        flow = self.system
        if flow.controller is None:
            raise InputError("An observer alone closes no loop. Pass rows of [u, p, y] to run")
        # The target has its own observer, so Python's only sets the pace.
        loop = replace(ControlLoop.of(flow.controller, flow.observer, plant), observer=None)
        signals = loop.signals(duration, steps, p=p, d=d, reference=reference)

        def drive(instant: int, known: FloatArray, y: FloatArray) -> FloatArray:
            x, d = np.split(known, [flow.sizes["x"]])
            p, r = signals["p"][instant], signals["reference"][instant]
            values = {"x": x, "p": p, "d": d, "r": r, "y": y}
            return tick(np.concatenate([values[signal] for signal in flow.signals["inputs"]]))

        return loop.run(x0, signals, drive, u0=flow.start["outputs"])


def title(flow: Dataflow, law: str) -> str:
    """Say what runs, and how often. `law` names the kind of law."""
    parts = []
    if flow.observer:
        parts.append(f"a Kalman {flow.observer.kind} every {flow.dt:.6g}")
    if flow.controller:
        increments = " on the increments of u" if "memory" in flow.start else ""
        parts.append(f"{law}{increments} every {flow.dt * flow.loop.ratio:.6g}")
    return " and ".join(parts)
