"""Reuse of stored results, after a new fit has reproduced them."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from skfair_search._evaluation.caches.result_store import ResultStore
from skfair_search._evaluation.problem import Problem
from skfair_search._evaluation.worker import FoldResult, Task
from skfair_search._utils.messages import warn


class VerifiedResults:
    """The stored results that one call of `fit` may reuse, checked by refitting.

    No digest covers the files or the environment that code reads. So one stored fit per
    candidate is repeated, or one in total if the problem is self-contained.
    """

    def __init__(
        self,
        store: ResultStore,
        problem: Problem,
        fit: Callable[[Sequence[Task]], Iterator[FoldResult | None]],
    ) -> None:
        self._store = store
        self._fit = fit
        self._verified: set[str] = set()
        self._timing_keys = {
            f"test_{name}"
            for name, metric in problem.metrics.items()
            if not metric.is_repeatable
        }

    def load(self, tasks: Sequence[Task]) -> dict[str, FoldResult]:
        """Return reusable results by task key, refitting some tasks to verify them.

        If a refit differs from its stored result, warn, discard the store, and return
        only the refitted results.
        """
        stored = {task.key: self._store.load(task.key) for task in tasks}
        stored_tasks = [task for task in tasks if stored[task.key] is not None]
        task_by_scope: dict[str, Task] = {}
        for task in stored_tasks:
            if self._get_scope(task) not in self._verified:
                task_by_scope.setdefault(self._get_scope(task), task)
        fresh = self._refit_tasks(list(task_by_scope.values()))
        refitted = [task for task in task_by_scope.values() if task.key in fresh]
        if all(self._is_reproduced(t, stored[t.key], fresh[t.key]) for t in refitted):
            self._verified.update(map(self._get_scope, refitted))
            verified = [t for t in stored_tasks if self._get_scope(t) in self._verified]
            return {task.key: stored[task.key] for task in verified}
        warn(
            "The scores in memory differ from those of a fresh fit, so they are "
            "discarded. Either something that the code reads has changed, or the "
            "estimator needs a fixed random_state.",
        )
        self._store.discard()
        for key, result in fresh.items():
            save_unless_failed(self._store, key, result)
        return fresh

    def _get_scope(self, task: Task) -> str:
        """Return a key for the stored results that refitting this task verifies."""
        return "" if self._store.key.is_self_contained else task.fit_key

    def _refit_tasks(self, tasks: Sequence[Task]) -> dict[str, FoldResult]:
        """Run `tasks` again, and return by task key those that met the deadline."""
        results = zip(self._fit(tasks), tasks, strict=False)
        return {task.key: result for result, task in results if result is not None}

    def _is_reproduced(self, task: Task, stored: FoldResult, fresh: FoldResult) -> bool:
        """Return whether the `fresh` result of `task` confirms the `stored` one."""
        if self._are_close(stored, fresh):
            return True
        if not self._store.key.is_self_contained:
            return False
        # An unseeded model differs between fits, so its stored result is equally valid.
        second_result = self._refit_tasks([task]).get(task.key)
        return second_result is not None and not self._are_close(fresh, second_result)

    def _are_close(self, *results: FoldResult) -> bool:
        """Return whether two `results` have the same scores and thresholds."""
        first, second = map(self._get_repeatable_columns, results)
        return first.keys() == second.keys() and all(
            values.shape == second[name].shape
            and np.allclose(values, second[name], rtol=1e-9, atol=0, equal_nan=True)
            for name, values in first.items()
        )

    def _get_repeatable_columns(self, result: FoldResult) -> dict[str, np.ndarray]:
        """Return the scores and thresholds of `result`, without its timings."""
        columns = {
            k: v for k, v in result.columns.items() if k not in self._timing_keys
        }
        if result.layout and result.layout.thresholds is not None:
            columns["thresholds"] = result.layout.thresholds
        return columns


def save_unless_failed(store: ResultStore, key: str, result: FoldResult) -> None:
    """Store a result, unless it failed: the next attempt may succeed."""
    if not result.errors:
        store.save(key, result)
