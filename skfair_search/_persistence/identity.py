"""The identity of a search, which decides whether stored results can be reused.

An identity is a dict of builtins: hashes of the data, descriptions of the settings, and
hashes of the user's code. The first two are stable across library upgrades.
"""

import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import chain
from typing import Any
from uuid import uuid4

import pandas as pd
from sklearn import get_config

from skfair_search._data.dataset import Dataset
from skfair_search._data.hashing.code_references import CodeReferences
from skfair_search._data.hashing.digester import get_package_version
from skfair_search._data.hashing.fingerprints import (
    compute_data_fingerprint,
    compute_fingerprint,
)
from skfair_search._data.sensitive.sensitive_features import encode_groups
from skfair_search._data.splits.folds import Folds
from skfair_search._estimators.cloning import clone
from skfair_search._evaluation.caches.result_store import CacheKey
from skfair_search._evaluation.problem import Problem
from skfair_search._metrics.fairness.custom import FairnessMetric
from skfair_search._metrics.fairness.disparities import AtBaseRate
from skfair_search._metrics.metric import CountMetric
from skfair_search._metrics.objectives.objective import (
    OBJECTIVE_NAMES,
    Objective,
    make_objective,
)
from skfair_search._metrics.performance.scorer_metric import ScorerMetric
from skfair_search._metrics.performance.scoring import (
    SINGLE_SCORER_NAME,
    is_multimetric,
)
from skfair_search._metrics.registry import as_list
from skfair_search._persistence.object_description import (
    are_equivalent,
    describe_object,
)
from skfair_search._persistence.schema import History
from skfair_search._utils.messages import format_values, warn

_LIBRARIES = (
    "skfair-search",
    "scikit-learn",
    "numpy",
    "scipy",
    "pandas",
    "fairlearn",
    "lightgbm",
    "xgboost",
    "xgboost-cpu",
    "catboost",
)
# Models of these packages depend on no state other than their data and parameters.
_SELF_CONTAINED_PACKAGES = {
    "skfair_search",
    "sklearn",
    "imblearn",
    "fairlearn",
    "lightgbm",
    "xgboost",
    "catboost",
    "numpy",
    "scipy",
    "pandas",
    "joblib",
    "builtins",
    "collections",
    "copyreg",
    "functools",
}
_CONFIG_READ_BY_FITS = ("transform_output", "enable_metadata_routing", "assume_finite")
_DATA_KEYS = ("X", "y", "groups", "weights", "folds")
_SPACE_KEY = "param_distributions"
_DISPLAY_NAMES = {
    _SPACE_KEY: "the search space",
    "groups": "sensitive_features",
    "weights": "the weights",
    "folds": "the folds",
    "fit_params": "the fit parameters",
    "compared": "min_group_size",
    "leading": "the primary scorer or fairness metric",
}
_DISPLAY_PREFIXES = {"metric": "the definition of", "metadata": "the metadata of"}


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of the installed libraries that can affect scores."""
    versions = {}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def compute_identity(search: Any, problem: Problem) -> dict[str, Any]:
    """Return the hashes and descriptions of the data, settings and code of a fit."""
    arrays = _get_data_arrays(problem.folds)
    digests = {name: compute_data_fingerprint(*arrays[name]) for name in _DATA_KEYS}
    settings = _collect_problem_settings(search, problem)
    return digests | compute_settings_identity(search, settings)


def _collect_problem_settings(search: Any, problem: Problem) -> dict[str, Any]:
    """Return `collect_settings` with the values that `problem` has resolved."""
    data = problem.data
    settings = collect_settings(
        search,
        problem.metrics,
        threshold=problem.rule.threshold,
        round_fractions=list(problem.round_fractions),
        pos_label=data.target.positive,
        compared=data.sensitive.get_labels(),
        leading=(problem.performance, problem.fairness),
        fit_params=problem.fit_params,
    )
    return settings | {
        f"metadata:{name}": metric.params
        for name, metric in problem.metrics.items()
        if isinstance(metric, ScorerMetric)
    }


def collect_settings(
    search: Any, metric_names: Iterable[str], **resolved_settings: Any
) -> dict[str, Any]:
    """Return the search parameters and metric definitions that affect the scores."""
    definitions: dict[str, Any] = {n: make_objective(n) for n in OBJECTIVE_NAMES}
    for metric in as_list(search.fairness) + as_list(search.objectives):
        if isinstance(metric, FairnessMetric | Objective):
            definitions[metric.name] = metric
    if isinstance(search.scoring, dict):
        definitions |= search.scoring
    elif not is_multimetric(search.scoring):
        # If the scorer returns a dict, `refit` names the primary score.
        primary_key = search.refit if isinstance(search.refit, str) else None
        definitions[SINGLE_SCORER_NAME] = (search.scoring, primary_key)
    return {
        "estimator": search.estimator,
        "compare": search.compare,
        "favorable_label": search.favorable_label,
        "return_train_score": search.return_train_score,
        **resolved_settings,
        **{f"metric:{name}": definitions.get(name, name) for name in metric_names},
    }


def compute_settings_identity(search: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Describe `settings`, and hash the code that they and the space reference."""
    references = _collect_code_references(search, settings)
    code_digests = dict(references.digests)
    # The space may change between fits. Only a failure to hash it (None) is recorded.
    if code_digests.get(_SPACE_KEY) is not None:
        del code_digests[_SPACE_KEY]
    versions = {name: get_package_version(name) for name in sorted(references.packages)}
    return {
        "settings": {name: describe_object(value) for name, value in settings.items()},
        "code": code_digests,
        "sources": references.source_digests() if search.memory else {},
        "versions": {"python": sys.implementation.cache_tag, **versions},
    }


def _collect_code_references(search: Any, settings: dict[str, Any]) -> CodeReferences:
    """Return the code that the metrics, metadata, estimator and space reference."""
    objects = {name: v for name, v in settings.items() if name.startswith("metric:")}
    for name, params in settings.items():
        if name.startswith(("fit_params", "metadata:")):
            # Arrays are skipped, as their descriptions already hash their content.
            objects[name] = {k: v for k, v in params.items() if not hasattr(v, "shape")}
    # Cloning drops fitted state. It can fail for an estimator from an old pickle.
    with suppress(Exception):
        objects["estimator"] = clone(search.estimator)
    space_values = [
        values
        for branch in as_list(search.param_distributions)
        for values in branch.values()
        if not type(values).__module__.startswith("scipy.")
    ]
    objects[_SPACE_KEY] = [*space_values, search.baseline]
    return CodeReferences(objects)


def _get_data_arrays(folds: Folds) -> dict[str, tuple]:
    """Return the arrays to hash for each of `_DATA_KEYS`."""
    data = folds.data
    attributes = data.sensitive.distinct_attributes
    if data.sensitive.is_provided and data.groups.attribute is None:
        attributes = [encode_groups(data.sensitive.values, data.X)]
    group_arrays: list[Any] = []
    for groups in attributes:
        is_estimated = groups.probabilities is not None
        group_arrays.append(groups.probabilities if is_estimated else groups.codes)
        group_arrays.append([repr(name) for name in groups.names])
    return {
        "X": (data.X,),
        "y": (data.y,),
        "groups": tuple(group_arrays),
        "weights": (data.weights,),
        "folds": (folds.holdout, folds.clusters, *chain(*folds.splits)),
    }


def make_cache_key(history: History, problem: Problem) -> CacheKey:
    """Return the `memory` key for all inputs of a fit except its candidate and fold."""
    identity = history.identity
    X = problem.data.X
    # A transformer can read the index, for example to extract the day of the week.
    has_index = isinstance(X, pd.DataFrame | pd.Series)
    index_digest = compute_data_fingerprint(X.index) if has_index else ""
    config = [get_config()[name] for name in _CONFIG_READ_BY_FITS]
    # Packages that only the space references are hashed with each candidate.
    packages = identity["versions"].keys() - {"python"} - _SELF_CONTAINED_PACKAGES
    extra_versions = {name: identity["versions"][name] for name in packages}
    parts = [identity[name] for name in (*_DATA_KEYS, "settings", "code", "sources")]
    # A baseline's own `cv` reads the labels, of which "folds" has only the partition.
    parts.append(compute_data_fingerprint(problem.folds.groups))
    versions = get_library_versions()
    digest = compute_fingerprint(
        (parts, extra_versions, history.seed, index_digest, config, versions)
    )
    unhashable = [name for name, value in identity["code"].items() if value is None]
    if unhashable:
        names = format_values(map(_get_display_name, unhashable))
        warn(
            f"memory cannot tell whether {names} changed, so it will reuse no fit. "
            "Create unpicklable objects, such as an open file or a lock, inside the "
            "function that uses them.",
        )
        digest = uuid4().hex
    has_user_code = any(name.endswith("()") for name in identity["code"])
    return CacheKey(digest, is_self_contained=not (has_user_code or extra_versions))


def has_same_features(history: History, data: Dataset) -> bool:
    """Return whether `data` has the X that the search was fitted on."""
    # The saved hash may predate the string dtype of pandas.
    return history.identity["X"] in (
        compute_data_fingerprint(data.X),
        compute_data_fingerprint(data.X, text_dtype="object"),
    )


def check_same_weights(history: History, data: Dataset) -> None:
    """Raise if `data` has the X of the fitted search but different sample weights."""
    # Other fit parameters are not compared: objects such as callbacks mutate in use.
    if compute_data_fingerprint(data.weights) == history.identity["weights"]:
        return
    if has_same_features(history, data):
        raise ValueError(
            "These are the samples of the search, but not its weights. Pass "
            "sample_weight as it was given to fit."
        )


def check_can_warm_start(
    history: History, previous: History, problem: Problem, ignored_keys: Collection[str]
) -> None:
    """Raise if the data, settings or code differ from those of the `previous` fit.

    `ignored_keys` names the identity entries that may differ, such as "auto" settings.
    """
    new, old = history.identity, previous.identity
    changed_keys = list(_iter_changed_data(new, old, problem))
    for key, description in new["settings"].items():
        if not are_equivalent(description, old["settings"].get(key, description)):
            changed_keys.append(key)
    changed_keys += _iter_changed_code(new, old)
    changes = [_get_display_name(k) for k in changed_keys if k not in ignored_keys]
    for name, metric in problem.metrics.items():
        is_new = f"metric:{name}" not in old["settings"]
        if is_new and not isinstance(metric, CountMetric | AtBaseRate):
            changes.append(f"the new metric {name}")
    if changes:
        names = format_values(list(dict.fromkeys(changes)))
        raise ValueError(
            "warm_start=True requires the same data, groups, folds and metrics as the "
            f"previous fit, but these differ: {names}. Restore them, or set "
            "warm_start=False to start again."
        )


def _iter_changed_data(
    new: dict[str, Any], old: dict[str, Any], problem: Problem
) -> Iterator[str]:
    """Yield the keys of the data hashes that differ between two identities."""
    for key, arrays in _get_data_arrays(problem.folds).items():
        if old[key] == new[key]:
            continue
        # The old hash may predate the string dtype of pandas.
        if old[key] != compute_data_fingerprint(*arrays, text_dtype="object"):
            yield key
    # Format 1 has a hash of the fit parameters instead of a description.
    if "fit_params" in old:
        fit_params = sorted(problem.fit_params.items())
        if old["fit_params"] != compute_data_fingerprint(*chain(*fit_params)):
            yield "fit_params"


def _iter_changed_code(new: dict[str, Any], old: dict[str, Any]) -> Iterator[str]:
    """Yield the names of the user code whose hash differs between two identities."""
    # Hashes from different Python or library versions are not comparable.
    if any(old["versions"].get(name, v) != v for name, v in new["versions"].items()):
        return
    for name, digest in new["code"].items():
        # A space may gain lambdas. Each is also hashed with the object that holds it.
        is_anonymous = "<" in name and name.endswith("()")
        is_changed = digest and old["code"].get(name) not in (None, digest)
        if is_changed and not is_anonymous:
            yield name


def ignore_mutated_variables(search: Any, history: History, problem: Problem) -> None:
    """Remove from `history.identity` the user variables that changed during `fit`.

    These are counters, logs and caches, so a later change does not imply a code edit.
    """
    settings = _collect_problem_settings(search, problem)
    current_digests = _collect_code_references(search, settings).digests
    history.identity["code"] = {
        name: digest
        for name, digest in history.identity["code"].items()
        if current_digests.get(name) == digest
    }


def _get_display_name(key: str) -> str:
    """Return the name of an identity entry for use in error messages."""
    prefix, _, name = key.partition(":")
    if prefix in _DISPLAY_PREFIXES:
        return f"{_DISPLAY_PREFIXES[prefix]} {name}"
    return _DISPLAY_NAMES.get(key, key.removesuffix("()"))
