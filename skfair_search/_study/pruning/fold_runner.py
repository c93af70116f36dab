"""Incremental cross-validation, which skips the remaining folds of poor candidates."""

from collections.abc import Sequence
from math import ceil

from skfair_search._evaluation.shared_fits import group_shared_fits
from skfair_search._evaluation.trials import Evaluation, Trial
from skfair_search._study.pruning.pruner import Pruner
from skfair_search._study.study import Study

# The pruner runs after each fifth of the folds, as one of many folds is too noisy.
_N_CHECKPOINTS = 5
_TRIALS_PER_WORKER = 8
# The first trials of a search finish in order of their partial scores, so that later
# ones are compared with strong candidates.
_N_BEST_FIRST_TRIALS = 16


def evaluate_with_pruning(
    study: Study, trials: Sequence[Trial], preserves_front: bool
) -> None:
    """Evaluate `trials` of one training size a few folds at a time, and prune them.

    Whether a trial is pruned depends only on the trials before it, so neither the
    number of workers nor an interruption changes the result.
    """
    n_resources = trials[0].spec.n_resources
    # A provisional trial was compared with other candidates, so it is decided again.
    final_trials = [trial for trial in trials if not trial.is_provisional]
    for evaluation in study.get_evaluations(final_trials):
        if evaluation.trial.is_provisional:
            study.reopen_trial(evaluation.trial)

    # Pruning needs a valid reference that was scored on every fold.
    for trial in study.get_pending_trials(trials):
        complete = _get_complete_evaluations(study, n_resources)
        if complete and study.rank(complete).is_valid.any():
            break
        study.evaluate([trial])

    complete_keys = {e.trial.key for e in _get_complete_evaluations(study, n_resources)}
    is_first_call = complete_keys <= {trial.key for trial in trials}
    n_best_first = _N_BEST_FIRST_TRIALS if is_first_call else 0
    pruner = Pruner(study.rank, study.margins, preserves_front)
    first_batch = study.get_pending_trials(trials[:n_best_first])
    _evaluate_batch(study, pruner, first_batch, best_first=True)

    pending = study.get_pending_trials(trials)
    batch_size = _TRIALS_PER_WORKER * study.scheduler.n_workers
    for start in range(0, len(pending), batch_size):
        batch = pending[start : start + batch_size]
        _evaluate_batch(study, pruner, batch, best_first=False)


def _evaluate_batch(
    study: Study, pruner: Pruner, trials: Sequence[Trial], best_first: bool
) -> None:
    """Score all `trials` up to the first checkpoint, then finish or prune each.

    With `best_first`, they finish in order of their partial results.
    """
    scheduler = study.scheduler
    steps = range(1, _N_CHECKPOINTS + 1)
    checkpoints = sorted({ceil(scheduler.n_folds * s / _N_CHECKPOINTS) for s in steps})
    fits = group_shared_fits(study.problem, trials)
    fit_by_key = {trial.key: fit for fit in fits for trial, _ in fit.members}
    scheduler.run_last_folds(fits, checkpoints[0])
    queue = [
        scheduler.make_evaluation(fit_by_key[trial.key], trial, checkpoints[0])
        for trial in trials
    ]
    while queue:
        references = _get_complete_evaluations(study, trials[0].spec.n_resources)
        if study.baseline:
            references.append(study.baseline)
        index = pruner.find_most_promising(queue, references) if best_first else 0
        evaluation = queue.pop(index)
        trial = evaluation.trial
        fit = fit_by_key[trial.key]
        for n_folds in checkpoints[1:]:
            pruned = pruner.prune(evaluation, references)
            if pruned:
                evaluation = pruned
                break
            scheduler.run_last_folds([fit], n_folds)
            evaluation = scheduler.make_evaluation(fit, trial, n_folds)
        study.record_evaluation(evaluation)


def _get_complete_evaluations(study: Study, n_resources: int) -> list[Evaluation]:
    """Return the sorted unpruned, non-provisional evaluations of this training size."""
    complete = [
        e
        for e in study.evaluations
        if e.trial.spec.n_resources == n_resources
        and not (e.n_skipped or e.trial.is_provisional)
    ]
    return sorted(complete, key=lambda evaluation: evaluation.trial.sort_key)
