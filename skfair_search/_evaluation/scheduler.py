"""Scheduling of the folds of trials on the workers, up to a deadline."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from skfair_search._data.hashing.fingerprints import compute_fingerprint
from skfair_search._estimators.candidates import split_shared_steps
from skfair_search._evaluation.caches.preprocessing_cache import make_cache_keys
from skfair_search._evaluation.parallel.worker_pool import WorkerPool
from skfair_search._evaluation.shared_fits import SharedFit, group_shared_fits
from skfair_search._evaluation.trials import Evaluation, Trial, combine_folds
from skfair_search._evaluation.worker import FoldResult, Task
from skfair_search._utils.sklearn_compat import CallbackTask

_BLOCKED_FITS_PER_WORKER = 4

# Pairs of a fit and a fold index, which are sent to the workers together.
type Batch = list[tuple[SharedFit, int]]


class DeadlineExceeded(Exception):
    """The time limit of the search has passed."""


class Scheduler:
    """Runs the folds of trials on `pool` in batches, until `deadline`."""

    def __init__(
        self,
        pool: WorkerPool,
        deadline: float,
        callback: CallbackTask,
        progress_bar: Any,
    ) -> None:
        self.problem = pool.problem
        self.n_workers = pool.n_workers
        self.n_folds = len(pool.problem.folds)
        self.deadline = deadline
        self._pool = pool
        self._callback = callback
        self._progress_bar = progress_bar
        self._cache_keys: dict[str, dict[int, tuple]] = {}
        default_steps = split_shared_steps(pool.problem.estimator).preprocessing
        self._default_fingerprints = list(map(compute_fingerprint, default_steps))

    def evaluate(
        self, trials: Sequence[Trial], force_first: bool = False
    ) -> Iterator[Evaluation]:
        """Yield each trial's evaluation as soon as all its folds are finished.

        With `force_first`, the first trial runs even after the deadline.
        """
        fits = group_shared_fits(self.problem, trials)
        forced_fit = fits[0] if force_first else None
        self._progress_bar.total += len(fits) * self.n_folds
        for fit in self._run_batches(partial(self._plan_all_folds, fits), forced_fit):
            for trial, _ in fit.members:
                yield self.make_evaluation(fit, trial, self.n_folds)
            # Free the arrays; the keys still mark the folds as finished.
            fit.results = dict.fromkeys(fit.results, FoldResult())

    def evaluate_fold(self, trial: Trial, fold: int) -> Evaluation:
        """Return the evaluation of `trial` on one `fold`."""
        (fit,) = group_shared_fits(self.problem, [trial])
        fit.last_fold_first = False
        self._progress_bar.total += 1
        list(self._run_batches(lambda: [] if fit.results else [(fit, fold)]))
        ((_, n_rounds),) = fit.members
        results = [fit.results[fold]]
        return combine_folds(self.problem, trial, results, fit.rounds_param, n_rounds)

    def run_last_folds(self, fits: Sequence[SharedFit], n_folds: int) -> None:
        """Run the last `n_folds` folds of each fit, and more if workers would idle."""
        list(self._run_batches(partial(self._plan_last_folds, fits, n_folds)))

    def make_evaluation(self, fit: SharedFit, trial: Trial, n_folds: int) -> Evaluation:
        """Return the evaluation of `trial` on the last `n_folds` folds of `fit`."""
        results = [fit.results[k] for k in range(self.n_folds - n_folds, self.n_folds)]
        n_rounds = next(rounds for member, rounds in fit.members if member is trial)
        return combine_folds(self.problem, trial, results, fit.rounds_param, n_rounds)

    def _run_batches(
        self, plan_batch: Callable[[], Batch], forced_fit: SharedFit | None = None
    ) -> Iterator[SharedFit]:
        """Run batches until `plan_batch` has none, and yield each fit that completes.

        Raises `DeadlineExceeded` if folds remain after the deadline, except those of
        `forced_fit`.
        """
        batch = plan_batch()
        while batch:
            tasks = [self._make_task(fit, k, fit is forced_fit) for fit, k in batch]
            for result, (fit, fold) in zip(self._pool.run(tasks), batch, strict=False):
                if result is None:
                    continue
                # If the fold that fixes the layout fails, all folds count as failed.
                fails_all_folds = result.layout is None and fit.is_blocked
                folds = range(self.n_folds) if fails_all_folds else [fold]
                fit.results.update(dict.fromkeys(folds, result))
                self._progress_bar.update(len(folds))
                if len(fit.results) == self.n_folds:
                    yield fit
            batch = plan_batch()
            if batch and batch[0][0] is not forced_fit and time.time() >= self.deadline:
                raise DeadlineExceeded

    def _plan_all_folds(self, fits: Sequence[SharedFit]) -> Batch:
        """Return the folds that can run now, so that earlier `fits` finish first."""
        n_allowed = (
            _BLOCKED_FITS_PER_WORKER * self.n_workers if self.n_workers > 1 else 1
        )
        batch: Batch = []
        for fit in fits:
            if fit.is_blocked:
                if n_allowed == 0:
                    break
                n_allowed -= 1
                batch.append((fit, self.n_folds - 1))
            elif len(fit.results) < self.n_folds:
                batch += [(fit, k) for k in range(self.n_folds) if k not in fit.results]
        return batch

    def _plan_last_folds(self, fits: Sequence[SharedFit], n_folds: int) -> Batch:
        """Return the runnable folds among the last `n_folds` of each of `fits`.

        Earlier folds pad the batch to a multiple of the number of workers.
        """
        last_fold = self.n_folds - 1
        runnable = [
            (fit, fold)
            for fold in reversed(range(self.n_folds))
            for fit in fits
            if fold not in fit.results and (fold == last_fold or not fit.is_blocked)
        ]
        n_required = sum(fold > last_fold - n_folds for _, fold in runnable)
        n_padding = -n_required % self.n_workers
        batch = runnable[: n_required + n_padding]
        # Within a fold, a long fit that starts last would keep the others waiting.
        batch.sort(
            key=lambda pair: (pair[1], pair[0].requested_rounds[-1:]), reverse=True
        )
        self._progress_bar.total += len(batch)
        return batch

    def _make_task(self, fit: SharedFit, fold: int, ignores_deadline: bool) -> Task:
        """Return the task for `fit` on `fold`; set `fit.cache_keys` if it is None."""
        if fit.cache_keys is None:
            fit.cache_keys = self._get_cache_keys(fit)
        last_result = fit.results.get(self.n_folds - 1) if fit.last_fold_first else None
        return Task(
            fit.spec,
            fit.model,
            fold,
            fit.requested_rounds,
            last_result.layout if last_result else None,
            fit.cache_keys,
            fit.key,
            float("inf") if ignores_deadline else self.deadline,
            self._callback.create_subtask("candidate-split-evaluation"),
        )

    def _get_cache_keys(self, fit: SharedFit) -> dict[int, tuple]:
        """Return the cache keys of the preprocessing steps of `fit`, by prefix length.

        They are memoized: steps are slow to fingerprint, and rarely tuned.
        """
        steps = split_shared_steps(fit.model)
        params = fit.spec.params
        step_params = {
            k: v for k, v in params.items() if not k.startswith(steps.prefix)
        }
        # The prefix is in the key, as it decides which parameters were left out.
        key = compute_fingerprint((steps.prefix, step_params, fit.spec.baseline))
        if key not in self._cache_keys:
            self._cache_keys[key] = make_cache_keys(
                steps.preprocessing, self._default_fingerprints
            )
        return self._cache_keys[key]
