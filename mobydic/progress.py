"""One line of progress for long work, shown only in a terminal or a notebook.

Each public call that can take long is marked `@working("Label")`. That alone keeps a line moving,
from a thread of its own. The steps inside can say more with `progress`. They nest, since a search
solves many systems and each solve takes many steps, and the line shows the outermost of them.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from shutil import get_terminal_size
from threading import RLock, Thread, current_thread, main_thread
from time import sleep, time
from typing import Any

DELAY = 1.5  # seconds of work before the line appears
REDRAWS = 10  # at most, in the time of one `DELAY`
TICK = 0.25  # seconds between two looks of the clock's thread
COUNTED = "{desc}: {percentage:3.0f}% |{bar}| {elapsed}"
OPEN_ENDED = "{desc}: {n:,.0f} {unit}, {elapsed}"
LABEL_ALONE = "{desc}: {elapsed}"


@dataclass(eq=False)
class _Task:
    """Work in progress: a public call, or a step that counts something."""

    label: str
    total: float | None = None
    unit: str = ""
    is_call: bool = False
    done: float = 0.0
    start: float = field(default_factory=time)

    def report(self, amount: float) -> None:
        self.done = min(self.done + amount, self.total) if self.total else self.done + amount
        _line.draw()


class _Line:
    """The main thread's open tasks, the outermost first, and the bar that shows them."""

    def __init__(self) -> None:
        self._tasks: list[_Task] = []
        self._lock = RLock()
        self._bar: Any = None  # made only when it is to be seen, since most work is short
        self._drawn = 0.0  # when the line was last drawn; a time in the future holds it back
        self._is_ticking = False
        self._printers = 0  # callers that are printing something else

    def open(self, task: _Task) -> None:
        with self._lock:
            if not self._tasks:
                self._drawn = 0.0  # new work does not inherit a pause for printing
            self._tasks.append(task)
            if task.is_call and not self._is_ticking:
                try:
                    Thread(target=self._tick, daemon=True).start()
                except RuntimeError:  # Python is shutting down, so only reports move the line
                    return
                self._is_ticking = True

    def close(self, task: _Task) -> None:
        """End a task, and any that an unfinished generator has left open inside it."""
        with self._lock:
            if task in self._tasks:
                del self._tasks[self._tasks.index(task) :]
            if not self._tasks:
                self._erase()

    @contextmanager
    def cleared(self) -> Iterator[None]:
        with self._lock:
            self._erase()
            self._printers += 1
        try:
            yield
        finally:
            with self._lock:
                self._printers, self._drawn = self._printers - 1, time() + DELAY

    def draw(self) -> None:
        with self._lock:
            tasks, now = self._tasks, time()
            if not tasks or now - tasks[0].start < DELAY or now - self._drawn < DELAY / REDRAWS:
                return
            if self._printers:
                return
            task, self._drawn = next((task for task in tasks if not task.is_call), tasks[0]), now
            if self._bar is None:
                from tqdm import tqdm

                columns, rows = get_terminal_size()  # tqdm hides on a terminal that states no size
                size = {"ncols": columns - 1, "nrows": rows}
                self._bar = tqdm(desc=task.label, leave=False, bar_format="{desc}", **size)
                self._bar.start_t = tasks[0].start
            bar = self._bar
            bar.desc, bar.total, bar.unit, bar.n = task.label, task.total, task.unit, task.done
            bar.bar_format = COUNTED if task.total else OPEN_ENDED if task.unit else LABEL_ALONE
            bar.refresh()

    def _erase(self) -> None:
        bar, self._bar, self._drawn = self._bar, None, 0.0
        if bar is not None:
            bar.close()

    def _tick(self) -> None:
        """Redraw until no public call is open. So a loop of short calls shares one thread."""
        while True:
            sleep(TICK)
            with self._lock:
                if not any(task.is_call for task in self._tasks):
                    self._is_ticking = False
                    return
                self.draw()


_line = _Line()
if hasattr(os, "register_at_fork"):  # the clock's thread, which may hold the lock, does not survive
    os.register_at_fork(after_in_child=lambda: globals().update(_line=_Line()))


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _opened(task: _Task) -> Iterator[Callable[[float], object]]:
    if not _is_watched() or current_thread() is not main_thread():
        yield lambda amount: None
        return
    try:
        _line.open(task)
        _line.draw()
        yield task.report
    finally:
        _line.close(task)


@contextmanager
def working(label: str) -> Iterator[object]:
    """Mark a public call. After `DELAY`, its label and its time show whenever no step says more."""
    yield from _opened(_Task(label, is_call=True))


@contextmanager
def progress(
    label: str, total: float | None = None, unit: str = "trials"
) -> Iterator[Callable[[float], object]]:
    """Give a function to call with each amount of work done.

    Args:
        label: What the step does.
        total: The whole amount, if it is known. The line then shows a percentage.
        unit: What is counted otherwise. With "", only the label and the time are shown.
    """
    yield from _opened(_Task(label, total, unit))


def line_cleared() -> AbstractContextManager[None]:
    """Take the line away while something else is printed, and for `DELAY` after that."""
    return _line.cleared()


def announce(message: str) -> None:
    """Write a line that stays. Any thread may call this."""
    if _is_watched():
        with line_cleared():
            print(message, file=sys.stderr, flush=True)
