"""The sequential search of group costs for one candidate."""

import numpy as np

from skfair_search._evaluation.trials import Evaluation, Trial
from skfair_search._mitigation.group_costs.cost_surrogate import Surrogate
from skfair_search._mitigation.group_costs.goals import GoalPlanner, get_best_counts
from skfair_search._mitigation.group_costs.strata import Strata
from skfair_search._mitigation.group_costs.stratum_probabilities import (
    estimate_stratum_probabilities,
)
from skfair_search._mitigation.mitigator import make_mitigated_trial
from skfair_search._study.study import Study

# The fits that give no result: the surrogate's models, and proposals on single folds.
_MAX_AUXILIARY_FITS = 10
# The surrogate needs a fit for each group, and a loss term for each pair of groups.
_MAX_SURROGATE_STRATA = 300
# Costs train on up to one copy of each sample for each class.
_MAX_SURROGATE_CLASSES = 10
# The surrogate needs about the time of these trials, and of one more for each group.
_MIN_SURROGATE_TRIALS = 5
_REWEIGHING_STRENGTHS = (2.5, 1.0, 3.5, 1.5, 2.0, 0.5)


class CostSearch:
    """Proposes and evaluates group costs for the candidate of `unmitigated`."""

    def __init__(self, study: Study, unmitigated: Evaluation) -> None:
        self._study = study
        self._trial = unmitigated.trial
        self._unmitigated_counts = get_best_counts(study, unmitigated)
        self._strata = Strata.from_counts(
            study.problem.folds, self._unmitigated_counts.sum(axis=0)
        )
        # The successful evaluations on all folds.
        self._evaluations = [unmitigated]
        self._n_trials = 0

    def search_costs(self) -> None:
        """Evaluate the surrogate's costs, after reweighing if those may be missing."""
        study, problem = self._study, self._study.problem
        has_surrogate = (
            not problem.data.pairwise
            and problem.data.target.n_classes <= _MAX_SURROGATE_CLASSES
            and self._strata.sizes.size <= _MAX_SURROGATE_STRATA
        )
        trial_seconds = study.estimate_trial_seconds(self._evaluations[0])
        n_trials = _MIN_SURROGATE_TRIALS + self._strata.sizes.any(axis=1).sum()
        is_time_limited = study.seconds_left < n_trials * trial_seconds
        if is_time_limited or not has_surrogate:
            train = problem.folds.get_training_subset(None, study.n_train)
            for strength in _REWEIGHING_STRENGTHS:
                costs = self._strata.compute_reweighing_costs(strength, train)
                self._evaluate_costs(costs)
        if has_surrogate:
            self._search_with_surrogate()

    def _search_with_surrogate(self) -> None:
        """Evaluate costs for each goal, and correct the surrogate after every fit."""
        study, problem = self._study, self._study.problem
        probabilities, n_fits = estimate_stratum_probabilities(
            self._trial.spec, study, self._strata, _MAX_AUXILIARY_FITS
        )
        surrogate = Surrogate(
            self._strata,
            probabilities,
            self._strata.compute_rates(self._unmitigated_counts),
            is_tuned=problem.rule.is_tuned,
            keeps_ranking=not problem.metrics[problem.performance].depends_on_cut,
        )
        for goal in GoalPlanner(study, self._evaluations).generate_goals():
            n_probes = min(goal.n_probes, _MAX_AUXILIARY_FITS - n_fits)
            for _ in range(n_probes):
                study.check_deadline()
                costs = surrogate.optimize_costs(goal)
                self._probe_costs(costs, n_fits % len(problem.folds), surrogate)
                n_fits += 1
            study.check_deadline()
            costs = surrogate.optimize_costs(goal)
            self._evaluate_costs(costs, surrogate)

    def _make_trial(self, costs: np.ndarray) -> Trial:
        """Return the unmitigated trial with `costs`, sorted after all earlier ones."""
        self._n_trials += 1
        mitigation = self._strata.to_group_costs(costs)
        return make_mitigated_trial(self._trial, mitigation, self._n_trials)

    def _evaluate_costs(
        self, costs: np.ndarray, surrogate: Surrogate | None = None
    ) -> None:
        """Add the results of `costs` on all folds to the study and to `surrogate`."""
        if not self._strata.is_nontrivial(costs):
            return
        trial = self._make_trial(costs)
        self._study.evaluate([trial])
        (evaluation,) = self._study.get_evaluations([trial])
        if evaluation.failed:
            return
        self._evaluations.append(evaluation)
        if surrogate is not None:
            rates = self._strata.compute_rates(get_best_counts(self._study, evaluation))
            surrogate.add_observation(costs, rates, precision=1)

    def _probe_costs(self, costs: np.ndarray, fold: int, surrogate: Surrogate) -> None:
        """Fit `costs` on one fold, only to correct `surrogate`."""
        study, strata = self._study, self._strata
        n_folds = len(study.problem.folds)
        if n_folds == 1 or not strata.is_nontrivial(costs):
            return self._evaluate_costs(costs, surrogate)
        evaluation = study.scheduler.evaluate_fold(self._make_trial(costs), fold)
        if evaluation.failed:
            return
        # The unmitigated model shows how this fold differs from all folds.
        offsets = strata.compute_rates(self._unmitigated_counts)
        offsets -= strata.compute_rates(self._unmitigated_counts[[fold]])
        rates = strata.compute_rates(get_best_counts(study, evaluation)) + offsets
        surrogate.add_observation(costs, rates, precision=1 / n_folds)
