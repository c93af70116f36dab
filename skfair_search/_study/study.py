"""The state of a running search: its candidates and their evaluations."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from tqdm import tqdm

from skfair_search._certification.margins import Margins
from skfair_search._data.hashing.fingerprints import compute_fingerprint
from skfair_search._estimators.pipelines import Params
from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._evaluation.scheduler import DeadlineExceeded, Scheduler
from skfair_search._evaluation.trials import Evaluation, Trial
from skfair_search._selection.criteria import Criteria
from skfair_search._selection.ranking import Ranking
from skfair_search._selection.results import Results
from skfair_search._thresholds.rules import DecisionRule

_BASELINE_NUMBER = -1


@dataclass(frozen=True)
class Candidate:
    """A parameter setting, numbered in sampling order."""

    number: int
    params: Params


@dataclass(eq=False, repr=False, kw_only=True)
class Study:
    """The interface through which a search strategy evaluates candidates.

    Each trial is evaluated once, so a warm start can replay the strategy's steps.

    Parameters
    ----------
    scheduler : Scheduler
        Runs the fits.
    criteria : Criteria
        The metrics and constraints by which results are ranked.
    margins : Margins or None
        Predicts which results pass the holdout test; None without certification.
    space : Space
        The search space, for the strategy to sample from.
    sampler : RandomState
        The state from which `RandomizedSearchCV` would sample candidates.
    seed : int
        The seed of `make_rng`.
    n_train : int
        The number of samples in a full training fold.
    all_evaluations : list of Evaluation
        Initially those of a warm start. The study updates this list in place.
    stale_trials : sequence of Trial
        The trials of a warm start whose evaluations could not be reused.
    evaluate_with_pruning : callable or None
        Evaluates trials in place of `evaluate`; None disables pruning.
    verbose : int
        Above 1, a line is printed for each evaluation.
    """

    scheduler: Scheduler
    criteria: Criteria
    margins: Margins | None
    space: Any
    sampler: np.random.RandomState
    seed: int
    n_train: int
    all_evaluations: list[Evaluation]
    stale_trials: Sequence[Trial]
    evaluate_with_pruning: Callable[[Study, Sequence[Trial]], None] | None
    verbose: int

    def __post_init__(self) -> None:
        self.problem = self.scheduler.problem
        self.baseline: Evaluation | None = None
        self._finished = {e.trial.key: e for e in self.all_evaluations}
        self._candidates: dict[int, Candidate] = {}
        self._restore_candidates([e.trial for e in self.all_evaluations])
        elapsed_time = max((e.elapsed_time for e in self.all_evaluations), default=0.0)
        self._start_time = time.perf_counter() - elapsed_time

    @property
    def evaluations(self) -> list[Evaluation]:
        """The evaluations so far, without the baseline and the mitigated trials."""
        return [
            e
            for e in self.all_evaluations
            if e.trial.spec.mitigation is None and not e.trial.spec.is_baseline
        ]

    @property
    def candidates(self) -> list[Candidate]:
        return [self._candidates[number] for number in sorted(self._candidates)]

    @property
    def seconds_left(self) -> float:
        return self.scheduler.deadline - time.time()

    def make_rng(self, *keys: int) -> np.random.Generator:
        """Return a random generator that depends only on `seed` and `keys`."""
        return np.random.default_rng([self.seed, *keys])

    def register_candidates(
        self,
        sampled_params: Sequence[Params],
        existing_candidates: Sequence[Candidate],
        max_candidates: int | None = None,
    ) -> list[Candidate]:
        """Return a candidate for each parameter setting in `sampled_params`.

        A setting reuses an existing candidate with equal parameters, or else gets the
        next free number. New settings are dropped once there are `max_candidates`,
        including `existing_candidates`.
        """
        unmatched = defaultdict(list)
        for candidate in existing_candidates:
            unmatched[compute_fingerprint(candidate.params)].append(candidate)
        n_remaining = len(sampled_params)
        if max_candidates is not None:
            n_remaining = max_candidates - len(existing_candidates)
        free_numbers = (number for number in count() if number not in self._candidates)
        candidates = []
        for params in sampled_params:
            matches = unmatched[compute_fingerprint(params)] if unmatched else []
            if matches:
                candidates.append(matches.pop(0))
            elif n_remaining > 0:
                n_remaining -= 1
                candidate = Candidate(next(free_numbers), params)
                self._candidates[candidate.number] = candidate
                candidates.append(candidate)
        return candidates

    def make_trials(self, candidates: Sequence[Candidate]) -> list[Trial]:
        """Return a trial on the full training folds for each of `candidates`."""
        trials = []
        for candidate in candidates:
            number = candidate.number
            spec = ModelSpec(candidate.params, self.n_train, self.criteria.rule)
            trials.append(Trial(number, spec, sort_key=(number, 0, number)))
        return trials

    def evaluate(self, trials: Sequence[Trial], allow_pruning: bool = False) -> None:
        """Cross-validate the unfinished `trials` and record their evaluations.

        Raises `DeadlineExceeded` after the deadline, but not before some candidate has
        been fitted successfully at the training size of these trials.
        """
        if trials and allow_pruning and self.evaluate_with_pruning:
            return self.evaluate_with_pruning(self, trials)
        while pending := self.get_pending_trials(trials):
            n_resources = pending[0].spec.n_resources
            force_first = not self._has_successful_trial(n_resources)
            try:
                for evaluation in self.scheduler.evaluate(pending, force_first):
                    self.record_evaluation(evaluation)
            except DeadlineExceeded:
                if self._has_successful_trial(n_resources):
                    raise

    def evaluate_baseline(self, baseline: Any) -> None:
        """Cross-validate `baseline`, with no deadline and no threshold search."""
        rule = DecisionRule() if self.criteria.rule.is_searched else self.criteria.rule
        spec = ModelSpec({}, self.n_train, rule, baseline=baseline)
        trial = Trial(_BASELINE_NUMBER, spec, sort_key=(sys.maxsize, sys.maxsize))
        (evaluation,) = self.scheduler.evaluate([trial], force_first=True)
        ranking = self.rank([evaluation])
        if not ranking.is_valid.all():
            causes = evaluation.errors or [
                f"One of {self.criteria.judged_metrics} is not finite."
            ]
            raise ValueError(f"The baseline could not be scored. {causes[0]}")
        self.record_evaluation(evaluation)
        self.baseline = evaluation
        self.criteria = replace(self.criteria, baseline_score=ranking.score[0])

    def evaluate_stale_trials(self) -> None:
        """Evaluate `stale_trials` again, in descending order of training size."""
        trials = self.stale_trials
        self._restore_candidates(trials)
        full_size = [t for t in trials if t.spec.n_resources == self.n_train]
        unmitigated = [t for t in full_size if t.spec.mitigation is None]
        self.evaluate(unmitigated, allow_pruning=True)
        self.evaluate(sorted(trials, key=lambda trial: -trial.spec.n_resources))

    def get_evaluations(self, trials: Sequence[Trial]) -> list[Evaluation]:
        """Return the evaluations of the finished trials among `trials`."""
        keys = (trial.key for trial in trials)
        return [self._finished[key] for key in keys if key in self._finished]

    def get_pending_trials(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return the unfinished trials among `trials`."""
        return [trial for trial in trials if trial.key not in self._finished]

    def rank(
        self, evaluations: Sequence[Evaluation], tests_significance: bool = False
    ) -> Ranking:
        """Rank the results of `evaluations` by the study's criteria."""
        return Ranking(
            Results(evaluations, self.criteria),
            shortfall=self.margins.compute_shortfall if self.margins else None,
            tests_significance=tests_significance,
        )

    def record_evaluation(self, evaluation: Evaluation) -> None:
        """Store `evaluation`, in place of any earlier one of the same trial."""
        if len(evaluation) > 1:
            evaluation = evaluation.take(self.rank([evaluation]).find_results_to_keep())
        elapsed_time = time.perf_counter() - self._start_time
        evaluation = replace(evaluation, elapsed_time=elapsed_time)
        trial = evaluation.trial
        has_reopened_trials = len(self.all_evaluations) > len(self._finished)
        if has_reopened_trials:
            self.remove_trial(trial)
        self._finished[trial.key] = evaluation
        self.all_evaluations.append(evaluation)
        if self.verbose > 1:
            best_score = np.max(self.rank([evaluation]).score)
            suffix = " (pruned)" if evaluation.n_skipped else ""
            tqdm.write(
                f"[{trial.candidate}] {trial.spec.params} on "
                f"{trial.spec.n_resources} samples: score={best_score:.3f}{suffix}"
            )

    def reopen_trial(self, trial: Trial) -> None:
        """Mark `trial` as unfinished. Its evaluation stays until one replaces it."""
        self._finished.pop(trial.key, None)

    def remove_trial(self, trial: Trial) -> None:
        """Delete the evaluation of `trial`, if there is one."""
        self.reopen_trial(trial)
        self.all_evaluations[:] = [
            e for e in self.all_evaluations if e.trial.key != trial.key
        ]

    def estimate_trial_seconds(self, evaluation: Evaluation) -> float:
        """Estimate the wall-clock time of another trial like that of `evaluation`."""
        seconds = evaluation.columns["fit_time"] + evaluation.columns["score_time"]
        return seconds.sum(axis=1).max() / self.scheduler.n_workers

    @contextmanager
    def limit_time(self, seconds: float) -> Iterator[None]:
        """Set the deadline `seconds` from now for a block, which exits on timeout."""
        outer_deadline = self.scheduler.deadline
        self.scheduler.deadline = time.time() + seconds
        try:
            with suppress(DeadlineExceeded):
                yield
        finally:
            self.scheduler.deadline = outer_deadline

    def check_deadline(self) -> None:
        """Raise `DeadlineExceeded` if the deadline has passed."""
        if self.seconds_left <= 0:
            raise DeadlineExceeded

    def _restore_candidates(self, trials: Sequence[Trial]) -> None:
        """Register the candidates of earlier `trials` under their original numbers."""
        for trial in trials:
            number = trial.candidate
            self._candidates[number] = Candidate(number, trial.spec.params)

    def _has_successful_trial(self, min_resources: int) -> bool:
        """Return whether a candidate was fitted on at least `min_resources` samples."""
        return any(
            e.trial.spec.n_resources >= min_resources and not e.failed
            for e in self.all_evaluations
            if not e.trial.spec.is_baseline
        )
