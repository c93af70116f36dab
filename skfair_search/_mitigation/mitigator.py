"""The interface of a method that searches for fairer variants of the candidates."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from skfair_search._data.dataset import Dataset
from skfair_search._data.hashing.fingerprints import compute_fingerprint
from skfair_search._estimators.pipelines import Params
from skfair_search._estimators.training.mitigation import Mitigation
from skfair_search._estimators.training.sample_weights import takes_weights
from skfair_search._evaluation.trials import Evaluation, Trial
from skfair_search._study.study import Study

_N_CANDIDATES = 3


class Mitigator(ABC):
    """A search over `Mitigation` values, which trials carry as `spec.mitigation`."""

    # The `parameter_names` of its mitigations, which become columns of `cv_results_`.
    parameter_names: tuple[str, ...]
    # The expected duration of `search_mitigations`, as a number of trials.
    n_trials = 25

    @abstractmethod
    def check_inputs(
        self, data: Dataset, models: list[Any], fit_params: Params
    ) -> None:
        """Raise a `ValueError` unless each of `models` can be mitigated on `data`."""

    @abstractmethod
    def search_mitigations(self, study: Study, best: list[Evaluation]) -> None:
        """Search mitigations for `best[0]`, the first of the best candidates."""

    def search(self, study: Study, search_candidates: Callable[[Study], None]) -> None:
        """Search the candidates, and then mitigations for the best of them.

        With `max_time`, the candidates get a third of the time, and then any time that
        the mitigations are not expected to need.
        """
        estimate_seconds = study.estimate_trial_seconds
        is_finished = False
        with study.limit_time(study.seconds_left / 3):
            search_candidates(study)
            is_finished = True
        best = _find_best_candidates(study)
        if best and not is_finished:
            reserved_seconds = self.n_trials * estimate_seconds(best[0])
            with study.limit_time(study.seconds_left - reserved_seconds):
                study.check_deadline()
                search_candidates(study)
            best = _find_best_candidates(study)
        if not best:
            return
        # Move candidates that are too slow for `n_trials` trials behind faster ones.
        min_seconds = min(map(estimate_seconds, best))
        max_seconds = max(study.seconds_left / self.n_trials, 2 * min_seconds)
        best.sort(key=lambda evaluation: max(estimate_seconds(evaluation), max_seconds))
        self.search_mitigations(study, best)


def check_can_train_on_groups(data: Dataset, models: list[Any]) -> None:
    """Raise a `ValueError` unless `models` can train with weights by group."""
    if not data.sensitive.is_provided:
        raise ValueError("mitigate=True needs the groups. Pass sensitive_features=...")
    if data.pairwise and not all(map(takes_weights, models)):
        raise ValueError(
            "With a precomputed kernel, mitigate=True needs a model that takes "
            "sample_weight."
        )


def make_mitigated_trial(
    unmitigated: Trial, mitigation: Mitigation, *sort_key: int
) -> Trial:
    """Return `unmitigated` with `mitigation`, sorted after all candidates."""
    spec = replace(unmitigated.spec, mitigation=mitigation)
    # The baseline's key is (sys.maxsize, sys.maxsize), so it stays last.
    key = (sys.maxsize, *sort_key)
    return Trial(unmitigated.candidate, spec, key, unmitigated.labels)


def _find_best_candidates(study: Study) -> list[Evaluation]:
    """Return the best-scoring distinct candidates of the largest training size."""
    ranking = study.rank([e for e in study.evaluations if not e.n_skipped])
    results = ranking.results
    order = np.lexsort((-ranking.score, -results.n_resources, ~ranking.is_valid))
    sizes = results.n_resources[order]
    is_eligible = ranking.is_valid[order] & (sizes == sizes[0])
    best: dict[str, Evaluation] = {}
    for index in ranking.order_evaluations(order[is_eligible]):
        evaluation = results.evaluations[index]
        best.setdefault(compute_fingerprint(evaluation.trial.spec.params), evaluation)
        if len(best) == _N_CANDIDATES:
            break
    return list(best.values())
