"""Adaptations of joblib's Dask backend for long searches."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import numpy as np

# After a crash, every worker may be restarting at once.
_RESTART_SECONDS = 120


def is_dask(backend: Any) -> bool:
    return hasattr(getattr(backend, "client", None), "scatter")


@contextmanager
def scatter_payload(backend: Any, payload: np.ndarray) -> Iterator[Any]:
    """Broadcast `payload` to the workers once; joblib would resend it per batch."""
    timeout = max(backend.wait_for_workers_timeout, _RESTART_SECONDS)
    with _pause_memory_manager(backend.client):
        future = backend.client.scatter(
            payload, broadcast=True, hash=False, timeout=timeout
        )
        try:
            yield future
        finally:
            # This also drops the waiting tasks, which joblib leaves on the cluster.
            future.cancel()


@contextmanager
def _pause_memory_manager(client: Any) -> Iterator[None]:
    """Stop the Active Memory Manager, as Dask requires for `broadcast=True`.

    Its ReduceReplicas policy keeps one replica of data that no task is waiting for.
    """
    if not client.amm.running():
        yield
        return
    client.amm.stop()
    try:
        yield
    finally:
        client.amm.start()


def make_resilient_backend(backend: Any) -> Any:
    """Return a copy of a Dask backend that survives the loss of workers."""

    class Backend(type(backend)):  # type: ignore[misc]
        def effective_n_jobs(self, n_jobs: int) -> int:
            # With one worker left, joblib would run the fatal task in this process.
            return max(2, super().effective_n_jobs(n_jobs))

        def submit(self, func: Callable, callback: Callable) -> Future:
            # joblib would wait forever for a task that ended in `KilledWorker`.
            def report_failure(finished: Future) -> None:
                """Pass the exception of a failed future to joblib's `callback`."""
                if finished.exception() is not None:
                    callback(finished.exception())

            future = super().submit(func, callback)
            future.add_done_callback(report_failure)
            return future

    # `scatter_payload` already waits for the workers.
    return Backend(
        client=backend.client,
        wait_for_workers_timeout=0,
        **backend.submit_kwargs,
    )
