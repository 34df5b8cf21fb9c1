"""Running independent tasks on local threads, any Executor, or a Dask client."""

import os
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
)
from contextlib import closing
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from mnarpp.exceptions import InputError
from mnarpp.messages import Option

_current_batch: ContextVar[_Batch | None] = ContextVar("batch", default=None)
_CRASH_MESSAGE = "The worker process was killed, probably for lack of memory."
#: Each thread holds several temporary copies of its column.
_MIN_THREADED_ROWS, _MAX_COLUMN_THREADS = 50_000, 8
#: OpenBLAS uses threads for a longer dot product.
_DOT_LENGTH = 10_000


class WorkerCrashError(RuntimeError):
    """The process that ran a task terminated abnormally, as did those of its retries."""


@dataclass
class _Batch:
    """What tasks on threads of this process know of the others that were submitted with them."""

    stop: threading.Event = field(default_factory=threading.Event)
    cores: int = 1
    n_unfinished: int = 1


def count_available_cores() -> int:
    """Return the number of usable cores. Inside a task, it grows as the other tasks finish."""
    if batch := _current_batch.get():
        return max(1, batch.cores // max(1, batch.n_unfinished))
    return os.process_cpu_count() or 1


def raise_if_cancelled() -> None:
    """Raise if the pool has exited. Long loops call this, so that Ctrl-C stops running tasks."""
    if (batch := _current_batch.get()) and batch.stop.is_set():
        raise CancelledError


def _run_task(
    function: Callable[..., Any], shared: Any, task: Any, batch: _Batch | None = None
) -> Any:
    with _current_batch.set(batch or _Batch()):
        return function(shared, task)


def _iterate_completed(futures: list[Future[Any]]) -> Iterator[Future[Any]]:
    """Like ``as_completed``, but wake up regularly: only a POSIX signal interrupts a lock."""
    finished: SimpleQueue[Future[Any]] = SimpleQueue()
    for future in futures:
        future.add_done_callback(finished.put)
    n_pending = len(futures)
    while n_pending:
        # A task that waits for tasks of its own stops those too.
        raise_if_cancelled()
        try:
            future = finished.get(timeout=0.1)
        except Empty:
            continue
        n_pending -= 1
        yield future


class WorkerPool:
    """Runs ``function(shared, task)`` for many tasks. Use it as a context manager.

    Tasks carry their own seeds, so results do not depend on where they run. ``shared`` is never
    copied on threads, and goes to each Dask worker once.
    """

    def __init__(self, shared: Any, executor: Any = None, cores: int | None = None) -> None:
        self._is_dask = hasattr(executor, "scatter")
        if not (executor is None or self._is_dask or isinstance(executor, Executor)):
            raise InputError(
                t"{Option('executor')} must be a concurrent.futures.Executor or a Dask Client, "
                t"not {type(executor).__name__}.",
                "invalid_executor",
            )
        cores = cores or count_available_cores()
        self._owned_executor = ThreadPoolExecutor(cores) if executor is None and cores > 1 else None
        self._executor: Any = executor or self._owned_executor
        self._stop_event = (
            threading.Event() if isinstance(self._executor, ThreadPoolExecutor) else None
        )
        #: The cores that a batch's last tasks can divide among themselves.
        self._n_shared_cores = min(cores, count_available_cores()) if self._owned_executor else 1
        self._shared = shared
        if self._is_dask:
            # As a task, not scattered, so that Dask can rebuild it if its worker dies.
            self._shared = executor.submit(_DaskPayload(shared).get_content, pure=False)

    def __enter__(self) -> WorkerPool:
        return self

    def __exit__(self, *_: object) -> None:
        if self._stop_event:
            self._stop_event.set()
        if self._owned_executor:
            self._owned_executor.shutdown(cancel_futures=True)

    def iterate_results(
        self, function: Callable[[Any, Any], Any], tasks: Iterable[Any]
    ) -> Iterator[tuple[int, Any]]:
        """Yield each task's index and result as it finishes.

        The result of a task whose worker process died is a :class:`WorkerCrashError`.
        """
        if self._executor is not None:
            tasks = list(tasks)
        # A single local task runs here, where it can use all the cores itself.
        if self._executor is None or (self._owned_executor and len(list(tasks)) == 1):
            yield from enumerate(function(self._shared, task) for task in tasks)
            return
        pending = dict(enumerate(tasks))
        with closing(self._run_batch(function, pending.copy())) as outcomes:
            for index, outcome in outcomes:
                if not isinstance(outcome, WorkerCrashError):
                    del pending[index]
                    yield index, outcome
        # Dask fails every task that was assigned to a dead worker, so each is retried separately.
        for index, task in pending.items():
            yield from self._run_batch(function, {index: task})

    def _run_batch(
        self, function: Callable[[Any, Any], Any], tasks: dict[int, Any]
    ) -> Generator[tuple[int, Any]]:
        batch = _Batch(self._stop_event or threading.Event(), self._n_shared_cores, len(tasks))
        if self._is_dask:
            import distributed

            iterate_completed: Any = partial(distributed.as_completed, loop=self._executor.loop)
            options: dict[str, Any] = {"pure": False}
            crash_type: type[Exception] = distributed.KilledWorker
            tasks = {index: _DaskPayload(task) for index, task in tasks.items()}
            function = _DaskPayload(function).call_content
        else:
            iterate_completed, crash_type = _iterate_completed, BrokenExecutor
            options = {"batch": batch if self._stop_event else None}
        futures = {}
        try:
            for index, task in tasks.items():
                try:
                    future = self._executor.submit(
                        _run_task, function, self._shared, task, **options
                    )
                    futures[future] = index
                except BrokenExecutor:
                    yield index, WorkerCrashError(_CRASH_MESSAGE)
            for future in iterate_completed(list(futures)):
                batch.n_unfinished -= 1
                try:
                    outcome = future.result()
                except crash_type:
                    outcome = WorkerCrashError(_CRASH_MESSAGE)
                yield futures.pop(future), outcome
        finally:
            for future in futures:
                future.cancel()

    def map(
        self, function: Callable[[Any, Any], Any], tasks: Iterable[Any], bar: Any = None
    ) -> list[Any]:
        """Return all results in task order. ``bar`` advances by one for each."""
        results = {}
        with closing(self.iterate_results(function, tasks)) as completed:  # type: ignore[type-var]
            for index, result in completed:
                if isinstance(result, WorkerCrashError):
                    raise result
                results[index] = result
                if bar is not None:
                    bar.update()
        return [results[index] for index in range(len(results))]


def map_with_resources[S, T, R](
    function: Callable[[S, T], R], resources: Sequence[S], tasks: Iterable[T], bar: Any = None
) -> list[R]:
    """Run tasks on one thread for each resource, such as working memory, which a task borrows."""
    idle: SimpleQueue[S] = SimpleQueue()
    for resource in resources:
        idle.put(resource)
    error_state: dict[str, Any] = dict(np.geterr())

    def run_task(_: None, task: T) -> R:
        resource = idle.get()
        try:
            with np.errstate(**error_state):
                return function(resource, task)
        finally:
            idle.put(resource)

    with WorkerPool(None, cores=len(resources)) as pool:
        return pool.map(run_task, tasks, bar)


def map_columns[T, R](function: Callable[[T], R], columns: Iterable[T], n_rows: int) -> list[R]:
    """Return the result for each column, on threads if ``n_rows`` is large enough to gain.

    The first column's exception is raised, as without threads.
    """
    cores = (
        count_available_cores() if n_rows >= _MIN_THREADED_ROWS and not _current_batch.get() else 1
    )
    if cores == 1:
        return list(map(function, columns))
    # Threads that interleave pandas' own catch_warnings can leave its filters in place.
    with warnings.catch_warnings(), ThreadPoolExecutor(min(cores, _MAX_COLUMN_THREADS)) as executor:
        # Each task copies the context, which holds NumPy's error state.
        contexts = ((copy_context(), column) for column in columns)
        return list(executor.map(lambda task: task[0].run(function, task[1]), contexts))


def compute_dot(left: np.ndarray, right: np.ndarray) -> float:
    """Return a dot product in pieces that are too short for BLAS threads, which round otherwise."""
    spans = (slice(first, first + _DOT_LENGTH) for first in range(0, len(left), _DOT_LENGTH))
    return float(sum(left[span] @ right[span] for span in spans))


class _DaskPayload:
    """Wraps an object, because Dask would otherwise traverse tuples and dataclasses."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def get_content(self) -> Any:
        return self.content

    def call_content(self, shared: Any, task: _DaskPayload) -> Any:
        return self.content(shared, task.content)
