"""A progress bar on long work, where somebody is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread

DELAY = 1.5  # seconds of work before a bar appears
COUNTED = "{desc}: {percentage:3.0f}% |{bar}| {elapsed}"
OPEN_ENDED = "{desc}: {n:,} {unit}, {elapsed}"


@contextmanager
def progress(
    task: str, total: float | None = None, unit: str = "trials", *, at_once: bool = False
) -> Iterator[Callable[[float], object]]:
    """Give a function that reports an amount of work as done.

    The bar appears with the first report after a delay, or `at_once` for work that reports late.
    """
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not watched or current_thread() is not main_thread():
        yield lambda amount: None
        return
    from tqdm import tqdm

    layout = COUNTED if total else OPEN_ENDED if unit else "{desc}"
    delay = 0 if at_once else DELAY
    with tqdm(
        desc=task, total=total, unit=unit, delay=delay, leave=False, bar_format=layout
    ) as bar:
        yield lambda amount: bar.update(min(amount, total - bar.n) if total else amount)
