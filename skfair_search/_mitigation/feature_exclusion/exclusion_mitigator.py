"""`mitigate="features"`: a stepwise search for the input columns to exclude."""

from typing import Any

from skfair_search._data.dataset import Dataset
from skfair_search._estimators.encoders.feature_mask import list_column_keys
from skfair_search._estimators.fairlearn.fairlearn_classifier import (
    FairlearnClassifier,
    needs_adapter,
)
from skfair_search._estimators.pipelines import Params, get_final_step
from skfair_search._estimators.training.exclusion_training import FeatureExclusion
from skfair_search._evaluation.trials import Evaluation
from skfair_search._mitigation.feature_exclusion.column_screening import screen_columns
from skfair_search._mitigation.mitigator import Mitigator, make_mitigated_trial
from skfair_search._study.study import Study

_MAX_STEPS = 5
_MAX_TRIALS_PER_STEP = 6


class ExclusionMitigator(Mitigator):
    """Excludes more columns at each step, for as long as the ranking improves."""

    parameter_names = FeatureExclusion.parameter_names

    def check_inputs(
        self, data: Dataset, models: list[Any], fit_params: Params
    ) -> None:
        if not data.sensitive.is_provided:
            raise ValueError(
                "mitigate='features' needs the groups, to measure the disparity. Pass "
                "sensitive_features=..."
            )
        if data.target.values is None:
            raise ValueError(
                "mitigate='features' needs a classifier or a regressor, and one column "
                "as y. Set mitigate=False."
            )
        FeatureExclusion([]).check_data(data)
        if len(list_column_keys(data.X)) < 2:
            raise ValueError("mitigate='features' needs at least two columns in X.")
        for model in models:
            final_step = get_final_step(model)
            if needs_adapter(model) or isinstance(final_step, FairlearnClassifier):
                raise ValueError(
                    "fairlearn's mitigators train on the groups. Remove them from the "
                    "search space, or set mitigate=False."
                )

    def search_mitigations(self, study: Study, best: list[Evaluation]) -> None:
        unmitigated, *other_candidates = best
        columns = list_column_keys(study.problem.data.X)
        positive = study.problem.data.target.scored_class
        evaluations = [unmitigated]
        current = unmitigated
        excluded: list[Any] = []
        for step in range(_MAX_STEPS):
            remaining = [column for column in columns if column not in excluded]
            ranking = study.rank([current])
            spec = ranking.results.make_spec(ranking.order[0], positive)
            screened = screen_columns(study, spec, remaining)
            trials = []
            for index, added in enumerate(_propose_additions(screened, len(remaining))):
                proposal = [c for c in columns if c in excluded or c in added]
                trial = make_mitigated_trial(
                    unmitigated.trial, FeatureExclusion(proposal), step, index
                )
                trials.append(trial)
            study.evaluate(trials)
            evaluations += study.get_evaluations(trials)
            ranking = study.rank(evaluations)
            top = evaluations[ranking.order_evaluations(ranking.order)[0]]
            if top is current or top is unmitigated:
                break
            current = top
            excluded = _get_excluded_columns(top)
        for index, candidate in enumerate(other_candidates if excluded else []):
            trial = make_mitigated_trial(
                candidate.trial, FeatureExclusion(excluded), _MAX_STEPS, index
            )
            study.evaluate([trial])


def _propose_additions(screened: list[Any], n_remaining: int) -> list[list[Any]]:
    """Return the sets of `screened` columns to try in one step.

    Prefixes are tried besides single columns, since a model that loses one proxy
    relies more on the next. At least one of the `n_remaining` columns stays.
    """
    additions = [screened[:1]] if screened else []
    for index in range(1, len(screened)):
        if 2 ** (index - 1) < len(screened):
            additions.append(screened[: 2**index])
        additions.append([screened[index]])
    n_trials = min(max(n_remaining // 4, 2), _MAX_TRIALS_PER_STEP)
    return [added for added in additions if len(added) < n_remaining][:n_trials]


def _get_excluded_columns(evaluation: Evaluation) -> list[Any]:
    mitigation = evaluation.trial.spec.mitigation
    return mitigation.columns if isinstance(mitigation, FeatureExclusion) else []
