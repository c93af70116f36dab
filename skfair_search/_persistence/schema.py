"""The state of a fitted search, and its serialized format.

The format holds only builtins and arrays, under the keys that are listed here. A
change to the keys needs a new `FORMAT`, and a step in `migration.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import numpy as np

from skfair_search._data.sensitive.sensitive_features import Groups
from skfair_search._data.target import Target
from skfair_search._estimators.training.mitigation_kinds import make_mitigation
from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._evaluation.trials import Evaluation, Trial, make_disparity_columns
from skfair_search._metrics.confusion.sparse_counts import (
    LazyColumn,
    deserialize_counts,
    is_sparse,
    serialize_counts,
)
from skfair_search._metrics.metric import Metric
from skfair_search._metrics.registry import make_named_metrics
from skfair_search._selection.criteria import Criteria, MetricInfo
from skfair_search._selection.preferences import make_dummy_dataset
from skfair_search._thresholds.rules import DecisionRule, make_rule

FORMAT = 4
FoldStrategy = Literal["cv", "stratified", "shuffled"]

# Each table maps saved keys to field names, so that a field can be renamed.
_HISTORY_FIELDS = {
    "seed": "seed",
    "sampler": "sampler",
    "identity": "identity",
    "round_fractions": "round_fractions",
    "fold_strategy": "fold_strategy",
    "holdout_share": "holdout_fraction",
    "holdout_is_spent": "is_holdout_used",
    "n_train": "n_train",
}
_CRITERIA_FIELDS = {
    "performance": "performance",
    "fairness": "fairness",
    "further": "additional_objectives",
    "constraints": "constraints",
    "alpha": "alpha",
    "alpha_is_given": "is_alpha_explicit",
    "min_skill": "min_skill",
    "is_classification": "is_classification",
    "blind_score": "dummy_score",
    "perfect_score": "perfect_score",
    "fairness_unit": "fairness_scale",
    "max_loss": "max_loss",
    "validation_to_training_ratio": "validation_to_training_ratio",
    "predates_significance_test": "predates_significance_test",
}
_METRIC_FIELDS = {
    "greater_is_better": "greater_is_better",
    "compares_groups": "compares_groups",
    "depends_on_cut": "depends_on_cut",
    "extreme": "degenerate_optimum",
    "ceiling": "ceiling",
}
_TARGET_FIELDS = {
    "classes": "classes",
    "positive": "positive",
    "favorable": "favorable",
}
_ATTRIBUTE_FIELDS = {
    "names": "names",
    "attribute": "attribute",
    "reference": "reference",
    "estimator": "estimator",
}
_EVALUATION_FIELDS = {
    "rounds_param": "rounds_param",
    "asked_rounds": "requested_rounds",
    "columns": "columns",
    "errors": "errors",
    "failed": "failed",
    "elapsed_time": "elapsed_time",
}
_TRIAL_FIELDS = {
    "candidate": "candidate",
    "place": "sort_key",
    "labels": "labels",
    "is_provisional": "is_provisional",
}
_SPEC_FIELDS = {
    "params": "params",
    "n_resources": "n_resources",
    "baseline": "baseline",
}


@dataclass
class History:
    """The state of a fitted search that `select`, `refit_at` and `warm_start` need.

    `sampler` is the random state for sampling candidates, as in `RandomizedSearchCV`.
    `identity` describes the data, settings and code that a warm start must not change.
    `fold_strategy` says whether the folds are those of `cv`, stratified by sensitive
    group, or shuffled as in format 2. `target` and `attributes` are saved without their
    per-sample data.
    """

    seed: int
    sampler: np.random.RandomState
    identity: dict[str, Any]
    criteria: Criteria
    target: Target
    attributes: Sequence[Groups]
    round_fractions: tuple[float, ...]
    fold_strategy: FoldStrategy
    holdout_fraction: float
    n_train: int
    is_holdout_used: bool = False
    evaluations: list[Evaluation] = field(default_factory=list)

    def save(self) -> dict[str, Any]:
        """Return the history as a dict of builtins and arrays."""
        criteria = self.criteria
        return {
            "format": FORMAT,
            **_dump_fields(self, _HISTORY_FIELDS),
            "criteria": _dump_fields(criteria, _CRITERIA_FIELDS),
            "metrics": {
                n: _dump_fields(info, _METRIC_FIELDS)
                for n, info in criteria.metrics.items()
            },
            "threshold": criteria.rule.threshold,
            "target": _dump_fields(self.target, _TARGET_FIELDS),
            "attributes": [
                _dump_fields(groups, _ATTRIBUTE_FIELDS) for groups in self.attributes
            ],
            "evaluations": [_dump_evaluation(e) for e in self.evaluations],
        }

    @classmethod
    def load(cls, saved: dict[str, Any]) -> History:
        """Rebuild a history from the output of `save`."""
        if saved["format"] > FORMAT:
            raise ValueError(
                "This search was saved by a newer skfair_search. Upgrade it."
            )
        rule = make_rule(saved["threshold"])
        metrics = {
            name: MetricInfo(**_load_fields(info, _METRIC_FIELDS))
            for name, info in saved["metrics"].items()
        }
        criteria = Criteria(
            metrics, rule=rule, **_load_fields(saved["criteria"], _CRITERIA_FIELDS)
        )
        target = Target(**_load_fields(saved["target"], _TARGET_FIELDS))
        attributes = [
            Groups(np.empty(0), **_load_fields(attribute, _ATTRIBUTE_FIELDS))
            for attribute in saved["attributes"]
        ]

        @cache
        def get_fairness_metric() -> Metric:
            """Rebuild the primary fairness metric from its name, on a dummy dataset."""
            data = make_dummy_dataset(target, attributes)
            return make_named_metrics(str(criteria.fairness), data)[0]

        evaluations = [
            _load_evaluation(evaluation, rule, get_fairness_metric)
            for evaluation in saved["evaluations"]
        ]
        return cls(
            criteria=criteria,
            target=target,
            attributes=attributes,
            evaluations=evaluations,
            **_load_fields(saved, _HISTORY_FIELDS),
        )


def _dump_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    """Return an evaluation, its trial and its model spec as one flat dict."""
    columns: dict[str, Any] = dict(evaluation.columns)
    if "counts" in columns and is_sparse(columns["counts"]):
        columns["counts"] = serialize_counts(columns["counts"])
        columns["pooled"] = np.asarray(columns["pooled"])
        if isinstance(columns.get("group_gaps"), LazyColumn):
            # These disparities are recomputed from the counts after loading.
            columns["group_gaps"] = None
    mitigation = evaluation.trial.spec.mitigation
    return {
        **_dump_fields(evaluation, _EVALUATION_FIELDS),
        **_dump_fields(evaluation.trial, _TRIAL_FIELDS),
        **_dump_fields(evaluation.trial.spec, _SPEC_FIELDS),
        "mitigation": {} if mitigation is None else mitigation.get_params(),
        "columns": columns,
    }


def _load_evaluation(
    saved: dict[str, Any], rule: DecisionRule, get_fairness_metric: Callable[[], Metric]
) -> Evaluation:
    """Rebuild an evaluation from the output of `_dump_evaluation`."""
    columns = saved["columns"]
    if isinstance(columns.get("counts"), list):
        counts = deserialize_counts(columns["counts"])
        columns = columns | {"counts": counts}
        if "group_gaps" in columns and columns["group_gaps"] is None:
            disparities = make_disparity_columns(get_fairness_metric(), counts)
            columns["group_gaps"] = disparities["group_gaps"]
    mitigation = make_mitigation(saved["mitigation"])
    spec = ModelSpec(
        rule=rule, mitigation=mitigation, **_load_fields(saved, _SPEC_FIELDS)
    )
    trial = Trial(spec=spec, **_load_fields(saved, _TRIAL_FIELDS))
    fields = _load_fields(saved | {"columns": columns}, _EVALUATION_FIELDS)
    return Evaluation(trial, **fields)


def _dump_fields(obj: Any, fields: dict[str, str]) -> dict[str, Any]:
    """Return the `fields` of an object by their saved keys."""
    return {key: getattr(obj, name) for key, name in fields.items()}


def _load_fields(saved: dict[str, Any], fields: dict[str, str]) -> dict[str, Any]:
    """Return saved values by the names of their `fields`."""
    return {name: saved[key] for key, name in fields.items()}
