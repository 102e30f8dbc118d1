"""A progress bar for long work, shown only in a terminal or a notebook."""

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
    """Give a function to call with each amount of work done.

    Args:
        task: The bar's label.
        total: The whole amount, if it is known. The bar then shows a percentage.
        unit: What is counted otherwise. With "", only the label is shown.
        at_once: Show the bar now. Otherwise it appears with the first report after `DELAY`.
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
