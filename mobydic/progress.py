"""One line of progress for long work, shown only in a terminal or a notebook.

Tasks nest: a search solves many systems, and each solve takes many steps. The line belongs to the
outermost task that has a label, and every report from inside it keeps its clock moving.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from time import time
from typing import Any

DELAY = 1.5  # seconds of work before a bar appears
COUNTED = "{desc}: {percentage:3.0f}% |{bar}| {elapsed}"
OPEN_ENDED = "{desc}: {n:,} {unit}, {elapsed}"


class _Task:
    """Work in progress. Its bar is made only when it is to be seen, since most work is short."""

    def __init__(self, label: str, total: float | None, unit: str) -> None:
        self.label, self.total, self.unit = label, total, unit
        self.start, self.done = time(), 0.0
        self.bar: Any = None

    def report(self, amount: float) -> None:
        self.done = min(self.done + amount, self.total) if self.total else self.done + amount
        if _tasks and time() - _tasks[0].start >= DELAY:
            _show()


_tasks: list[_Task] = []  # those of the main thread that have not ended, the outermost first


def _show() -> None:
    task = next((task for task in _tasks if task.label), None)
    if task is None:
        return
    done = task.done if task.total else round(task.done)
    if task.bar is None:
        from tqdm import tqdm

        layout = COUNTED if task.total else OPEN_ENDED if task.unit else "{desc}"
        options = {"total": task.total, "unit": task.unit, "initial": done, "bar_format": layout}
        task.bar = tqdm(desc=task.label, leave=False, miniters=0, **options)
        task.bar.start_t = task.start
    task.bar.update(done - task.bar.n)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress(
    task: str, total: float | None = None, unit: str = "trials", *, at_once: bool = False
) -> Iterator[Callable[[float], object]]:
    """Give a function to call with each amount of work done.

    Args:
        task: The bar's label. With "" there is no bar, but `DELAY` counts from here for the tasks
            inside, so that a long call of many short stages is not silent.
        total: The whole amount, if it is known. The bar then shows a percentage.
        unit: What is counted otherwise. With "", only the label is shown.
        at_once: Show the bar now. Otherwise it appears with the first report after `DELAY`.
    """
    if not _is_watched() or current_thread() is not main_thread():
        yield lambda amount: None
        return
    _tasks.append(own := _Task(task, total, unit))
    try:
        if at_once:
            _show()
        yield own.report
    finally:
        _tasks.remove(own)
        if own.bar is not None:
            own.bar.close()


def announce(message: str) -> None:
    """Write a line that stays, above any bar. Any thread may call this."""
    if _is_watched():
        from tqdm import tqdm

        tqdm.write(message, file=sys.stderr)
