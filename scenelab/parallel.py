"""Ordered parallel maps with a bounded number of pending tasks, and progress bars."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import islice
from typing import Any

import numpy as np
from threadpoolctl import OpenBLASController, ThreadpoolController
from tqdm import tqdm

TERMINAL_REFRESH_SECONDS = 0.2
LOG_REFRESH_SECONDS = 10


@cache
def get_cpu_count() -> int:
    """Return the number of cores within this process's affinity mask and container quota."""
    from joblib import cpu_count  # Slow to import, and not needed by a decoder process.

    return int(cpu_count())


class _BlasThreadLimit:
    """A reference-counted limit of one BLAS thread.

    The limit is process-wide, and runs can overlap and end in any order. The first run sets it and
    the last one restores the previous value, possibly from another thread. Each therefore releases
    the control of OpenBLAS that threadpoolctl gives to a thread that changes the limit.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._run_count = 0

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def acquire(self) -> None:
        with self._lock:
            if self._run_count == 0:
                self._limiter = self._libraries.limit(limits=1)
                OpenBLASController.clear_controlling_thread()
            self._run_count += 1

    def release(self) -> None:
        with self._lock:
            self._run_count -= 1
            if self._run_count == 0:
                self._limiter.restore_original_limits()
                OpenBLASController.clear_controlling_thread()


_blas_thread_limit = _BlasThreadLimit()


@contextmanager
def limit_blas_to_one_thread() -> Iterator[None]:
    """Run the block with single-threaded BLAS, whose rounding is independent of the core count."""
    _blas_thread_limit.acquire()
    try:
        yield
    finally:
        _blas_thread_limit.release()


def split_into_batches(array: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Return views of `array` with `batch_size` rows each; the last may have fewer."""
    return [array[start : start + batch_size] for start in range(0, len(array), batch_size)]


def map_in_order[T, R](
    submit: Callable[[T], Future[R]],
    items: Iterable[T],
    get_max_pending: Callable[[], int],
    wait_for_result: Callable[[Any], R] = Future.result,
) -> Iterator[R]:
    """Submit a task for each item, and yield the results in the order of `items`.

    Args:
        submit: Starts the task for one item.
        items: Consumed lazily. Tasks still pending when the iterator is closed are cancelled.
        get_max_pending: Returns the number of tasks to keep submitted, which may change.
        wait_for_result: Blocks until a future is done, and returns its result.
    """
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            while len(pending) >= get_max_pending():
                yield wait_for_result(pending.popleft())
        while pending:
            yield wait_for_result(pending.popleft())
    finally:
        for future in pending:
            future.cancel()


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for each item in order, computed by one thread for each core.

    BLAS is limited to one thread until the iterator ends, because one item on each core is faster
    than all cores on each item.
    """
    thread_count = get_cpu_count()
    with limit_blas_to_one_thread(), ThreadPoolExecutor(thread_count) as pool:
        yield from map_in_order(
            lambda item: pool.submit(function, item), items, lambda: 2 * thread_count + 1
        )


def consume_in_threads[T](
    consume: Callable[[Iterator[T]], None], items: Iterable[T], thread_count: int
) -> None:
    """Run `consume` in each of `thread_count` threads, on iterators that share `items`.

    Unlike `map_in_threads`, this costs the calling thread nothing for each item. After an exception
    in any thread, or Ctrl-C, the iterators end early and the exception is raised.
    """
    remaining_items, lock, stop_event = iter(items), threading.Lock(), threading.Event()

    def iter_shared_items() -> Iterator[T]:
        while not stop_event.is_set():
            with lock:
                taken = list(islice(remaining_items, 1))
            if not taken:
                return
            yield taken[0]

    with limit_blas_to_one_thread(), ThreadPoolExecutor(thread_count) as pool:
        try:
            futures = [pool.submit(consume, iter_shared_items()) for _ in range(thread_count)]
            for future in as_completed(futures):
                future.result()
        finally:
            stop_event.set()


def create_progress_bar[T](
    total: int | None, description: str, unit: str, items: Iterable[T] | None = None
) -> tqdm:
    """Return a progress bar on stderr that appears after one second, and rarely updates a log."""
    interval = TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else LOG_REFRESH_SECONDS
    return tqdm(items, description, total, unit=unit, delay=1, mininterval=interval, smoothing=0.05)


def track_progress[T](
    items: Iterable[T], total: int | None, description: str, unit: str = "image"
) -> Iterator[T]:
    """Yield `items` while a progress bar counts them."""
    yield from create_progress_bar(total, description, unit, items)
