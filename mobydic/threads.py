"""Work on blocks of rows in threads, with results that do not depend on the number of threads."""

import atexit
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ContextDecorator, nullcontext
from contextvars import copy_context
from functools import cache
from threading import Lock, Thread, current_thread, main_thread
from threading import enumerate as all_threads
from typing import TypeVar

from threadpoolctl import LibController, ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_ROWS = 2**17  # fixed, so that sums are added in the same order on any number of threads
THREAD_NAME = "mobydic"
LONG_CALL = "A long call of mobydic"
WORTH_THREADS = 6e9  # flops: in a shorter call, waking BLAS's threads costs more than they save
WORTH_WAITING_APART = 1e9  # flops: from here, starting a thread is nothing beside the call
POLL = 0.1  # seconds. On Windows, Ctrl-C acts only between two waits


@cache
def thread_count() -> int:
    """Return NUMBA_NUM_THREADS, or else the number of processors that this process may use.

    numba itself is not asked, because importing it takes longer than reading most data files.
    """
    if (given := os.environ.get("NUMBA_NUM_THREADS", "").strip()).isdecimal():
        return max(int(given), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count(), THREAD_NAME)


def _started(work: Callable[[Item], Result], item: Item) -> Future[Result]:
    """Submit work to the pool or, if Python is shutting down, do it at once."""
    try:
        return _pool().submit(work, item)
    except RuntimeError:  # the main thread has ended, and Python has closed every pool
        done: Future[Result] = Future()
        done.set_result(work(item))
        return done


def map_blocks(
    work: Callable[[slice], Result], rows: int, block_rows: int = BLOCK_ROWS
) -> Iterator[Result]:
    """Yield `work(block)` for consecutive blocks of rows, in order, holding only a few at once."""
    blocks = (slice(start, min(start + block_rows, rows)) for start in range(0, rows, block_rows))
    return map(work, blocks) if rows <= block_rows else map_in_threads(work, blocks)


def map_in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `work(item)` in order, holding only a few items at once."""
    threads = thread_count()
    # A worker that waited for its own pool could wait for ever.
    if threads == 1 or current_thread().name.startswith(THREAD_NAME):
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_started(work, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def for_blocks(work: Callable[[slice], object], rows: int, block_rows: int = BLOCK_ROWS) -> None:
    """Run `work` on every block of rows, for what it writes."""
    deque(map_blocks(work, rows, block_rows), maxlen=0)


def interruptibly(call: Callable[[], Result], flops: float) -> Result:
    """Make one long call of compiled code, such that Ctrl-C need not wait for its end.

    Python acts on Ctrl-C only in the main thread, between two calls. So that thread waits while
    another makes the call, which must release the GIL. After Ctrl-C the call runs on to its end
    unseen, so it must write to nothing that outlives the caller. `flops` is its estimated work.
    """
    if flops < WORTH_WAITING_APART or current_thread() is not main_thread():
        return call()
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = Thread(target=copy_context().run, args=(run,), name=LONG_CALL, daemon=True)
    try:
        thread.start()
    except RuntimeError:  # Python is shutting down
        return call()
    while not outcome.done():
        wait([outcome], POLL)
    return outcome.result()


def abandoned_calls() -> list[Thread]:
    """Return the threads of the calls that Ctrl-C has left running. See `interruptibly`."""
    return [thread for thread in all_threads() if thread.name == LONG_CALL]


@atexit.register
def _wait_for_abandoned_calls() -> None:
    """BLAS can hang or crash if it is unloaded during a call.

    A script that Ctrl-C ends need not wait, since Python then dies by the signal at once.
    """
    is_script = not hasattr(sys, "ps1")
    if not (is_script and isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)):
        for thread in abandoned_calls():
            thread.join()


@cache
def _blas() -> list[LibController]:
    import scipy.linalg  # noqa: F401  (the controller sees only libraries that are loaded)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


_limit_lock = Lock()
_former_threads: list[list[int]] = []  # for each caller that holds the limit, each library's count


def blas_threads_for(flops: float) -> AbstractContextManager[None]:
    """Keep BLAS on one thread unless the estimated work (`solvers.cost`) would gain from more."""
    return nullcontext() if flops > WORTH_THREADS else one_blas_thread()


def one_blas_thread() -> "_BlasLimit":
    """Keep BLAS on one thread, in a `with` block or a decorated function.

    Its threads spin while they wait for each other. So when another process needs the same cores,
    a factorisation on several threads takes up to 25 times as long as on one.

    The setting belongs to the process, so of overlapping callers the last to leave restores it.
    """
    return _BlasLimit()


class _BlasLimit(ContextDecorator):
    """Sets each library itself. threadpoolctl's `limit` takes as long as a small solve."""

    def __enter__(self) -> None:
        with _limit_lock:
            if _former_threads:
                _former_threads.append(_former_threads[0])
                return
            _former_threads.append([library.get_num_threads() for library in _blas()])
            for library in _blas():
                library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with _limit_lock:
            counts = _former_threads.pop()
            if not _former_threads:
                for library, count in zip(_blas(), counts, strict=True):
                    library.set_num_threads(count)


def _forget_threads() -> None:
    """Threads do not survive a fork, so a child must not wait for their pool or their lock."""
    _pool.cache_clear()
    if _limit_lock.locked():
        _limit_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
