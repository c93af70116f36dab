"""The parts of successive halving that only `max_time` needs."""

import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from skfair_search._data.hashing.fingerprints import compute_fingerprint
from skfair_search._evaluation.scheduler import DeadlineExceeded
from skfair_search._evaluation.trials import Trial
from skfair_search._study.study import Study


def evaluate_within_budget(
    study: Study, trials: Sequence[Trial], budget_seconds: float
) -> None:
    """Evaluate `trials` in order, and start no batch after `budget_seconds`.

    The batch size at most doubles, and is limited to what the remaining time allows.
    """
    start_time = time.time()
    n_finished = 0
    batch_size = len(trials) if np.isinf(budget_seconds) else 1
    pending = study.get_pending_trials(trials)
    with suppress(DeadlineExceeded):
        while pending and time.time() - start_time < budget_seconds:
            batch = _select_batch(pending, batch_size)
            for evaluation in study.scheduler.evaluate(batch):
                study.record_evaluation(evaluation)
            pending = study.get_pending_trials(pending)
            n_finished += batch_size
            elapsed = max(time.time() - start_time, 1e-9)
            n_affordable = n_finished * (budget_seconds - elapsed) / elapsed
            batch_size = int(np.clip(n_affordable, 1, n_finished))


def _select_batch(trials: list[Trial], batch_size: int) -> list[Trial]:
    """Return the first `batch_size` trials, and later ones with equal parameters.

    Brackets can sample the same parameters, which share their fits within a batch.
    """
    if len(trials) <= batch_size:
        return trials
    keys = [compute_fingerprint(trial.spec.params) for trial in trials]
    batch_keys = set(keys[:batch_size])
    return [trial for trial, key in zip(trials, keys, strict=True) if key in batch_keys]


def remove_superseded_trials(study: Study, final_trials: Sequence[Trial]) -> None:
    """Remove the provisional trials of these candidates not in `final_trials`."""
    final_keys = {trial.key for trial in final_trials}
    candidates = {trial.candidate for trial in final_trials}
    for trial in [e.trial for e in study.all_evaluations if e.trial.is_provisional]:
        if trial.candidate in candidates and trial.key not in final_keys:
            study.remove_trial(trial)
