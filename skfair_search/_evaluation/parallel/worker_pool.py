"""Running tasks through joblib, with one data transfer and worker restarts."""

import pickle
import time
from collections import OrderedDict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, repeat, takewhile
from threading import Lock
from typing import Any, Self
from uuid import uuid4

import cloudpickle
import numpy as np
from joblib.externals.loky import process_executor
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from skfair_search._evaluation.caches.result_store import ResultStore
from skfair_search._evaluation.caches.verified_results import (
    VerifiedResults,
    save_unless_failed,
)
from skfair_search._evaluation.parallel.dask_backend import (
    is_dask,
    make_resilient_backend,
    scatter_payload,
)
from skfair_search._evaluation.parallel.interrupts import propagate_interrupts
from skfair_search._evaluation.problem import Problem
from skfair_search._evaluation.worker import FIT_ERROR_KEY, FoldResult, Task, Worker

# Workers by pool ID, for pools of this process and for those of a parent process.
_LOCAL_WORKERS: dict[str, Worker] = {}
_REMOTE_WORKERS: OrderedDict[str, Worker] = OrderedDict()
_REMOTE_WORKERS_LOCK = Lock()
_MAX_PROBLEMS_PER_PROCESS = 2
_MAX_ISOLATED_ATTEMPTS = 2
_TASKS_PER_WORKER = 8
# joblib puts an array of this size in shared memory once, and sends a smaller one with
# each task. Lowering its `max_nbytes` instead would make loky restart its workers.
_MIN_MEMMAP_BYTES = 2**20 + 1
# loky assumes a leak in a worker whose memory grows by this much, and replaces it.
_LOKY_LEAK_BYTES = 300_000_000
# By name, as Dask is not a dependency.
_WORKER_LOSS_ERRORS = (
    "TerminatedWorkerError",
    "KilledWorker",
    "CancelledError",
    "FutureCancelledError",
)


@dataclass
class WorkerPool:
    """The joblib workers of one problem; within its context, `run` evaluates tasks."""

    problem: Problem
    store: ResultStore
    n_jobs: int | None
    pre_dispatch: int | str

    def __enter__(self) -> Self:
        self._backend, default_n_jobs = get_active_backend()
        self.n_workers = self._backend.effective_n_jobs(
            (default_n_jobs or 1) if self.n_jobs is None else self.n_jobs
        )
        self._pool_id = uuid4().hex
        self._needs_warm_up: bool = False
        self._outputs: Iterable[FoldResult | None] = ()
        # A fit that verifies the store must not overwrite what it is compared with.
        self._verified_results = VerifiedResults(
            self.store, self.problem, partial(self._run_with_restarts, store=None)
        )
        self._start_workers()
        _LOCAL_WORKERS[self._pool_id] = Worker(self.problem)
        return self

    def __exit__(self, *exception: Any) -> None:
        del _LOCAL_WORKERS[self._pool_id]
        if isinstance(self._outputs, Generator):
            # If only closed after an interrupt, the generator warns of unused results.
            with suppress(InterruptedError):
                self._outputs.throw(InterruptedError())
        self._resources.close()

    def run(self, tasks: Sequence[Task]) -> Iterator[FoldResult | None]:
        """Return the results of `tasks` lazily and in order, from `store` if possible.

        A task past its deadline gives None, or is omitted if no later one has a result.
        """
        stored = self._verified_results.load(tasks)
        remaining = [task for task in tasks if task.key not in stored]
        fresh = self._run_with_restarts(remaining, self.store)
        if not stored:
            return fresh
        merged = (stored.get(task.key) or next(fresh, None) for task in tasks)
        # joblib accepts new tasks only after its previous outputs are exhausted.
        return chain(merged, fresh)

    def _run_with_restarts(
        self, tasks: Sequence[Task], store: ResultStore | None
    ) -> Iterator[FoldResult | None]:
        """Yield the results of fresh fits, and restart the workers if one dies."""
        n_finished = 0
        while n_finished < len(tasks):
            try:
                for result in self._dispatch_tasks(tasks[n_finished:], store):
                    n_finished += 1
                    yield result
                return
            except Exception as error:
                self._restart_or_raise(error)
            if n_finished < len(tasks):
                yield self._run_isolated(tasks[n_finished], store)
                n_finished += 1

    def _run_isolated(self, task: Task, store: ResultStore | None) -> FoldResult | None:
        """Run `task` alone, and report it as failed if it keeps killing its worker."""
        for attempt in range(1, _MAX_ISOLATED_ATTEMPTS + 1):
            try:
                return next(iter(list(self._dispatch_tasks([task], store))), None)
            except Exception as error:
                is_last_attempt = attempt == _MAX_ISOLATED_ATTEMPTS
                if is_last_attempt and self.problem.error_score == "raise":
                    raise
                self._restart_or_raise(error)
                cause = f"The worker process died during this fit: {error!r}"
        return FoldResult(errors={FIT_ERROR_KEY: cause})

    def _dispatch_tasks(
        self, tasks: Sequence[Task], store: ResultStore | None
    ) -> Iterable[FoldResult | None]:
        """Send `tasks` to the workers, up to the first one past its deadline."""
        pool_id, payload = self._pool_id, self._payload
        if self._needs_warm_up and len(tasks) < self.n_workers:
            # A worker's imports take seconds, so start them in all workers at once.
            warm_up = delayed(_warm_up_worker)(pool_id, payload)
            list(self._submit_calls(repeat(warm_up, self.n_workers)))
        self._needs_warm_up = False
        before_deadline = takewhile(lambda task: time.time() < task.deadline, tasks)
        return self._submit_calls(
            delayed(_run_task)(pool_id, payload, store, t) for t in before_deadline
        )

    def _submit_calls(self, calls: Iterator[Any]) -> Iterable[FoldResult | None]:
        """Run joblib's delayed `calls`, and return their outputs lazily."""
        if not self._backend.supports_return_generator:
            # Submit in batches, so that an interrupt loses only one batch.
            size = _TASKS_PER_WORKER * self.n_workers
            batches = iter(lambda: list(islice(calls, size)), [])
            return chain.from_iterable(map(self._parallel, batches))
        self._outputs = self._parallel(calls)
        return self._outputs

    def _restart_or_raise(self, error: Exception) -> None:
        """Restart the workers if `error` reports a dead worker, or else raise it."""
        if type(error).__name__ not in _WORKER_LOSS_ERRORS:
            raise error
        self._resources.close()
        self._start_workers()

    def _start_workers(self) -> None:
        """Start the workers, and serialize the problem if they need a copy."""
        backend = self._backend
        options = {}
        shares_memory = getattr(backend, "supports_sharedmem", False)
        self._payload: Any = None
        self._needs_warm_up = False
        with ExitStack() as resources:
            if is_dask(backend):
                # Even with one worker, since a cluster can grow.
                self._payload = resources.enter_context(
                    scatter_payload(backend, self._serialize_problem())
                )
                options = {"backend": make_resilient_backend(backend)}
            elif self.n_workers > 1 and not shares_memory:
                self._payload = self._serialize_problem(min_bytes=_MIN_MEMMAP_BYTES)
                self._needs_warm_up = True
            parallel = Parallel(
                n_jobs=self.n_jobs,
                pre_dispatch=self.pre_dispatch,
                return_as="generator" if backend.supports_return_generator else "list",
                **options,
            )
            self._parallel = resources.enter_context(parallel)
            self._resources = resources.pop_all()

    def _serialize_problem(self, min_bytes: int = 0) -> np.ndarray:
        """Return the pickled problem as a byte array, padded to `min_bytes`."""
        content = cloudpickle.dumps(self.problem).ljust(min_bytes)
        return np.frombuffer(content, dtype=np.uint8)


def _run_task(
    pool_id: str, payload: Any, store: ResultStore | None, task: Task
) -> FoldResult | None:
    """Run `task` in this process and store its result; None if past its deadline."""
    if time.time() >= task.deadline:
        return None
    worker = _LOCAL_WORKERS.get(pool_id) or _get_remote_worker(pool_id, payload)
    with propagate_interrupts():
        result = worker.run(task)
    if pool_id not in _LOCAL_WORKERS:
        _raise_memory_leak_limit(payload)
    if store is not None:
        save_unless_failed(store, task.key, result)
    return result


def _warm_up_worker(pool_id: str, payload: Any) -> None:
    """Unpickle the problem in this process, and send nothing back."""
    _get_remote_worker(pool_id, payload)


def _raise_memory_leak_limit(payload: Any) -> None:
    """Raise loky's memory limit by the cache sizes, so that it keeps this process.

    loky has no public setting for this. The sizes are estimates, hence the factor.
    """
    workers = list(_REMOTE_WORKERS.values())
    n_bytes = len(payload) + sum(worker.n_cached_bytes for worker in workers)
    process_executor._MAX_MEMORY_LEAK_SIZE = _LOKY_LEAK_BYTES + 2 * n_bytes


def _get_remote_worker(pool_id: str, payload: Any) -> Worker:
    """Return this process's worker for a problem, which is unpickled only once."""
    with _REMOTE_WORKERS_LOCK:
        if pool_id not in _REMOTE_WORKERS:
            while len(_REMOTE_WORKERS) >= _MAX_PROBLEMS_PER_PROCESS:
                _REMOTE_WORKERS.popitem(last=False)
            _REMOTE_WORKERS[pool_id] = Worker(pickle.loads(payload))
        return _REMOTE_WORKERS[pool_id]
