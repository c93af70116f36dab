"""Creation of the `Study` of one call of `fit`, with its workers and progress bar."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from skfair_search._evaluation.caches.result_store import ResultStore
from skfair_search._evaluation.parallel.worker_pool import WorkerPool
from skfair_search._evaluation.scheduler import DeadlineExceeded, Scheduler
from skfair_search._persistence.identity import make_cache_key
from skfair_search._search.setup.search_setup import Setup
from skfair_search._study.pruning.fold_runner import evaluate_with_pruning
from skfair_search._study.study import Study
from skfair_search._utils.sklearn_compat import CallbackTask


@contextmanager
def open_study(search: Any, setup: Setup, callback: CallbackTask) -> Iterator[Study]:
    """Start the workers and yield a `Study`. The block exits at `search.max_time`."""
    history = setup.history
    deadline = time.time() + (np.inf if search.max_time is None else search.max_time)
    cache_key = make_cache_key(history, setup.problem) if search.memory else None
    store = ResultStore(search.memory, cache_key)
    prune = partial(evaluate_with_pruning, preserves_front=setup.preserves_front)
    with (
        WorkerPool(setup.problem, store, search.n_jobs, search.pre_dispatch) as pool,
        tqdm(
            total=0, unit="fit", desc=type(search).__name__, disable=not search.verbose
        ) as progress_bar,
        suppress(DeadlineExceeded),
    ):
        yield Study(
            scheduler=Scheduler(pool, deadline, callback, progress_bar),
            criteria=history.criteria,
            margins=setup.margins,
            space=setup.space,
            sampler=history.sampler,
            seed=history.seed,
            n_train=history.n_train,
            all_evaluations=history.evaluations,
            stale_trials=setup.stale_trials,
            evaluate_with_pruning=prune if setup.prunes else None,
            verbose=search.verbose,
        )
