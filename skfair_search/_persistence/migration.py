"""Migration of searches that earlier releases pickled to the current format."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skfair_search._estimators.training.mitigation_kinds import MITIGATION_PARAMETERS
from skfair_search._metrics.confusion.sparse_counts import (
    needs_sparse_counts,
    pack_counts,
    serialize_counts,
)
from skfair_search._persistence.identity import (
    collect_settings,
    compute_settings_identity,
)
from skfair_search._thresholds.rules import make_rule
from skfair_search._utils.signatures import get_signature

_HISTORY_OF_FORMAT_1 = ("threshold", "n_train", "holdout_share", "holdout_is_spent")
_CRITERIA_OF_FORMAT_1 = (
    "performance",
    "fairness",
    "further",
    "constraints",
    "alpha",
    "min_skill",
    "is_classification",
    "blind_score",
    "perfect_score",
)
_DIGESTS_OF_FORMAT_1 = {
    "X": "X",
    "y": "y",
    "sensitive_features": "groups",
    "the weights": "weights",
    "the folds": "folds",
    "the fit parameters": "fit_params",
}


def add_newer_parameters(estimator: BaseEstimator) -> None:
    """Set the constructor parameters that `estimator` lacks to their defaults."""
    for name, parameter in get_signature(type(estimator)).parameters.items():
        if parameter.default is not parameter.empty:
            vars(estimator).setdefault(name, parameter.default)


def update_scikit_learn_models(state: dict[str, Any]) -> None:
    """Set missing parameters on scikit-learn estimators in `state`, for `clone`.

    Unlike `iter_nested_estimators`, this looks inside dicts and frozen models too.
    """
    pending: list[Any] = [state]
    seen = set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, BaseEstimator):
            pending.append(vars(value))
            if type(value).__module__.startswith("sklearn."):
                add_newer_parameters(value)


def migrate_history(history: dict[str, Any], search: Any) -> dict[str, Any]:
    """Return the history of a search that is being unpickled, in the current format."""
    if history["format"] == 1:
        history = _migrate_format_1(history, search)
    if history["format"] == 2:
        history = _migrate_format_2(history, search)
    if history["format"] == 3:
        history = _migrate_format_3(history)
    if "best_index_" in vars(search):
        for name in MITIGATION_PARAMETERS:
            vars(search).setdefault(f"best_{name}_", None)
    return history


def _migrate_format_3(old: dict[str, Any]) -> dict[str, Any]:
    """Convert a saved history to format 4, which holds any kind of mitigation."""
    evaluations = [dict(saved) for saved in old["evaluations"]]
    for evaluation in evaluations:
        costs = evaluation.pop("costs")
        evaluation["mitigation"] = {} if costs is None else {"group_costs": costs}
    return old | {"format": 4, "evaluations": evaluations}


def _migrate_format_2(old: dict[str, Any], search: Any) -> dict[str, Any]:
    """Convert a saved history to format 3, and add new attributes to `search`."""
    history = old | {"format": 3}
    history["fold_strategy"] = "shuffled" if history.pop("shuffles") else "cv"
    sizes = getattr(search, "sample_sizes_", None)
    if sizes:
        ratio = sum(sizes.validation) / sum(sizes.train)
    else:
        # Assume k-fold with k <= 5, as additional splits may be repeats.
        ratio = 1 / float(np.clip(search.n_splits_ - 1, 1, 4))
    history["criteria"] = old["criteria"] | {
        "validation_to_training_ratio": ratio,
        "predates_significance_test": True,
    }
    search._params_at_fit = {}
    # Format 2 marked an interrupted search only by the text of its message.
    search._is_interrupted = str(search._refusal).startswith("The search stopped")
    return history


def _migrate_format_1(old: dict[str, Any], search: Any) -> dict[str, Any]:
    """Convert a saved history to format 2, and update the attributes of `search`."""
    criteria = old["criteria"]
    requested_fractions = (
        () if search.round_fractions is None else search.round_fractions
    )
    round_fractions = tuple(map(float, requested_fractions))
    if criteria["constraints"] and search.alpha == search._default_alpha:
        # The former default would now count as an explicit alpha under constraints.
        search.alpha = None
    evaluations = []
    for saved in old["evaluations"]:
        evaluation = saved | saved["trial"]
        del evaluation["trial"]
        evaluation.update(is_provisional=False, costs=None, baseline=None)
        evaluation["columns"] = _columns_from_format_1(saved["columns"])
        evaluations.append(evaluation)
    return {
        "format": 2,
        **old["seeds"],
        **{key: old[key] for key in _HISTORY_OF_FORMAT_1},
        "identity": _migrate_format_1_identity(old, search, round_fractions),
        "round_fractions": round_fractions,
        "shuffles": False,
        "criteria": {key: criteria[key] for key in _CRITERIA_OF_FORMAT_1}
        | {
            "alpha_is_given": False,
            "max_loss": None,
            "fairness_unit": criteria["fairness_scale"],
        },
        "metrics": {
            name: {
                "greater_is_better": greater_is_better,
                "compares_groups": name in criteria["gaps"],
                # Format 1 treated every metric as dependent on the threshold.
                "depends_on_cut": True,
                "extreme": criteria["extremes"][name],
                "ceiling": float("inf"),
            }
            for name, greater_is_better in criteria["directions"].items()
        },
        "target": {key: old["target"][key] for key in ("classes", "positive")}
        | {"favorable": None},
        "attributes": [
            {"names": tuple(search.groups_)}
            | dict.fromkeys(("attribute", "reference", "estimator"))
        ],
        "evaluations": evaluations,
    }


def _columns_from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Convert large confusion counts, which format 1 stored dense, to sparse."""
    if "counts" not in old or not needs_sparse_counts(*old["counts"].shape[2:4]):
        return old
    counts_by_fold = [pack_counts(tables) for tables in old["counts"].swapaxes(0, 1)]
    return old | {"counts": serialize_counts(np.stack(counts_by_fold, axis=1))}


def _migrate_format_1_identity(
    old: dict[str, Any], search: Any, round_fractions: tuple[float, ...]
) -> dict[str, Any]:
    """Return an identity with the saved data hashes and newly described settings.

    Format 1 hashed its settings through internal objects that no longer exist.
    """
    criteria = old["criteria"]
    settings = collect_settings(
        search,
        criteria["directions"],
        threshold=make_rule(old["threshold"]).threshold,
        round_fractions=list(round_fractions),
        pos_label=old["target"]["positive"],
        compared=search.groups_,
        leading=(criteria["performance"], criteria["fairness"]),
    )
    digests = {new: old["identity"][key] for key, new in _DIGESTS_OF_FORMAT_1.items()}
    return digests | compute_settings_identity(search, settings)
