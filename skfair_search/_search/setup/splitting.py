"""Creation of a search's folds, and their reproduction for `refit_at`."""

from copy import deepcopy
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.utils import check_random_state

from skfair_search._data.dataset import Dataset
from skfair_search._data.hashing.fingerprints import compute_data_fingerprint
from skfair_search._data.splits.folds import Folds, make_folds, make_similar_cv
from skfair_search._data.splits.serial_dependence import check_independent_samples
from skfair_search._data.splits.stratification import (
    get_group_codes,
    has_uneven_groups,
    is_fold_count,
    make_strata,
)
from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._persistence.identity import has_same_features
from skfair_search._persistence.legacy_folds import list_shuffled_splitters
from skfair_search._persistence.schema import FoldStrategy, History


class FoldPlan(NamedTuple):
    """The folds of a search, with the random state and settings that reproduce them."""

    folds: Folds
    cv: Any
    strategy: FoldStrategy
    holdout_fraction: float
    seed: int
    sampler: np.random.RandomState


def make_fold_plan(
    search: Any,
    data: Dataset,
    split_params: dict[str, Any],
    has_tradeoff: bool,
    certifies: bool,
    previous: History | None,
) -> FoldPlan:
    """Split `data` into folds and, if `certifies`, a holdout.

    A warm start reuses the seeds and the holdout fraction of `previous`.
    """
    if previous is None:
        seed, sampler = _make_seeds(search.random_state, search.memory, data)
        holdout_fraction = search.holdout if certifies else 0.0
    else:
        seed, sampler = previous.seed, previous.sampler
        holdout_fraction = previous.holdout_fraction
    strategy = _choose_fold_strategy(search.cv, data, has_tradeoff, previous)
    folds, cv = draw_folds(
        search.cv, strategy, data, split_params, holdout_fraction, seed, previous
    )
    if certifies and split_params.get("groups") is None:
        check_independent_samples(data, copies=folds.clusters)
    return FoldPlan(folds, cv, strategy, holdout_fraction, seed, sampler)


def _make_seeds(
    random_state: Any, memory: Any, data: Dataset
) -> tuple[int, np.random.RandomState]:
    """Return the search's seed, and the random state for sampling candidates."""
    if random_state is None and memory is not None:
        # The cache helps a rerun only if that samples the same candidates.
        random_state = int(compute_data_fingerprint(data.X)[:7], 16)
    random_state = check_random_state(random_state)
    sampler = deepcopy(random_state)
    return int(random_state.randint(2**31 - 1)), sampler


def _choose_fold_strategy(
    cv: Any, data: Dataset, has_tradeoff: bool, previous: History | None
) -> FoldStrategy:
    """Return "stratified" if `cv` distributes the groups unevenly, else "cv".

    A warm start reuses the `previous` strategy, unless that was "cv".
    """
    if previous is not None and previous.fold_strategy != "cv":
        return previous.fold_strategy
    if has_tradeoff and has_uneven_groups(data, cv, get_group_codes(data)):
        return "stratified"
    return "cv"


def draw_folds(
    cv: Any,
    strategy: FoldStrategy,
    data: Dataset,
    split_params: dict[str, Any],
    holdout_fraction: float,
    seed: int,
    previous: History | None,
) -> tuple[Folds, Any]:
    """Return the folds, and the `cv` that reproduces them in a refitted model."""

    def split_data(splitter: Any, strata: Any = None) -> Folds:
        return make_folds(data, splitter, split_params, holdout_fraction, seed, strata)

    if not is_fold_count(cv):
        return split_data(cv), cv

    is_classification = data.target.is_classification
    default_splitter = check_cv(cv, data.y, classifier=is_classification)
    group_codes = get_group_codes(data)
    if strategy == "stratified" and data.sensitive.is_provided:
        return split_data(cv, make_strata(data, group_codes)), cv

    if strategy == "shuffled" and previous is not None:
        has_clusters = split_params.get("groups") is not None
        for splitter in list_shuffled_splitters(
            default_splitter.get_n_splits(), is_classification, has_clusters
        ):
            folds = split_data(splitter)
            indices = folds.holdout, folds.clusters, *chain(*folds.splits)
            if compute_data_fingerprint(*indices) == previous.identity["folds"]:
                return folds, splitter

    if has_uneven_groups(data, cv, group_codes):
        # With an integer `cv`, a clone of the refitted model would stratify by group.
        cv = default_splitter
    return split_data(cv), cv


def redraw_folds(
    cv: Any,
    history: History,
    data: Dataset,
    split_params: dict[str, Any],
    spec: ModelSpec,
    split: int | None,
) -> tuple[Folds, Any]:
    """Return the folds on which to refit `spec`, on `split` or on all samples.

    For the search's own samples these are its folds. Other samples have no holdout.
    """
    needs_folds = (
        split is not None
        or spec.rule.is_tuned
        or (spec.mitigation is not None and spec.mitigation.needs_groups)
        or spec.n_resources < history.n_train
    )
    strategy = history.fold_strategy
    if strategy == "stratified" and needs_folds and not data.sensitive.is_provided:
        raise ValueError(
            "This model depends on the folds, which the search stratified by sensitive "
            "group. Pass sensitive_features as they were given to fit."
        )
    holdout_fraction = history.holdout_fraction
    if not has_same_features(history, data):
        holdout_fraction = 0.0
        if not _covers_samples(cv, len(data)):
            if needs_folds:
                raise ValueError(
                    f"cv lists the indices of other samples than these {len(data):,}, "
                    "and this model needs folds. First call set_params(cv=...) with a "
                    "splitter, or with splits of these samples."
                )
            # These folds only guide the early-stopping split.
            splits = [
                (np.asarray(train), np.asarray(test))
                for train, test in check_cv(cv).split()
            ]
            cv = make_similar_cv(splits, split_params.get("groups") is not None)
    return draw_folds(
        cv, strategy, data, split_params, holdout_fraction, history.seed, history
    )


def _covers_samples(cv: Any, n_samples: int) -> bool:
    """Return False if `cv` has fixed indices that do not end at the last sample."""
    if isinstance(cv, PredefinedSplit):
        return len(cv.test_fold) == n_samples
    if is_fold_count(cv) or hasattr(cv, "split"):
        return True
    all_indices = np.arange(n_samples)
    try:
        return max(all_indices[part].max() for part in chain(*cv)) == n_samples - 1
    except IndexError:
        return False
