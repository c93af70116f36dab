"""Validation of the data passed to `fit`, and routing of its metadata."""

from dataclasses import dataclass
from typing import Any

from sklearn import get_config
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from skfair_search._data.columns import check_aligned, to_indexable
from skfair_search._data.dataset import Dataset, check_dataset
from skfair_search._estimators.candidates import get_estimator_type
from skfair_search._estimators.encoders.column_typing import apply_column_types
from skfair_search._estimators.pipelines import get_final_step
from skfair_search._estimators.training.cv_groups import needs_cv_groups
from skfair_search._estimators.training.fit_steps import GROUPS, trains_on_groups
from skfair_search._estimators.training.validation_sets import strip_step_prefix
from skfair_search._metrics.performance.scoring import (
    get_primary_scorer_name,
    make_scorers,
)
from skfair_search._utils.messages import warn
from skfair_search._utils.sklearn_compat import (
    _check_method_params,
    accepts_weights,
    add_callback_routing,
)

Metadata = dict[str, Any]
_PER_SAMPLE_PARAMS = ("sample_weight", GROUPS, "groups")


@dataclass(frozen=True)
class RoutedParams:
    """The metadata for the estimator, for the splitter, and for each of `scorers`.

    `performance` is the name of the primary scorer.
    """

    fit: Metadata
    split: Metadata
    score: dict[str, Metadata]
    scorers: dict[str, Any]
    performance: str


def check_fit_arguments(
    search: Any,
    examples: list[Any],
    X: Any,
    y: Any,
    sensitive_features: Any,
    params: Metadata,
) -> tuple[Dataset, RoutedParams]:
    """Validate the arguments of `fit` or `refit_at`, and route `params`.

    `examples` holds an unfitted estimator of each structure in the search space.
    """
    scorers = make_scorers(search.scoring, examples[0])
    performance = get_primary_scorer_name(search.scoring, search.refit, scorers)
    for name, value in params.items():
        if strip_step_prefix(name) in _PER_SAMPLE_PARAMS and hasattr(value, "__len__"):
            check_aligned(value, X, name)
    params = _check_method_params(
        X, {name: to_indexable(value) for name, value in params.items()}
    )
    fit_params, split_params, score_params = _route_fit(
        search, scorers, params, to_indexable(sensitive_features)
    )
    # Fairness and operating points use the weights of the primary scorer.
    default_weights = (
        None if accepts_weights(scorers[performance]) else params.get("sample_weight")
    )
    is_pairwise = {get_tags(example).input_tags.pairwise for example in examples}
    if len(is_pairwise) > 1:
        raise ValueError("The space mixes models of a precomputed kernel with others.")
    data = check_dataset(
        X,
        y,
        sensitive_features,
        score_params[performance].get("sample_weight", default_weights),
        estimator_type=get_estimator_type(examples[0]),
        pos_label=search.pos_label,
        min_group_size=search.min_group_size,
        pairwise=is_pairwise.pop(),
        compare=search.compare,
        favorable_label=search.favorable_label,
    )
    data.target.warn_of_singleton_classes()
    # This raises for invalid text before any fit, and caches the types for the workers.
    for estimator in (*examples, search.baseline):
        apply_column_types(estimator, data)
    return data, RoutedParams(
        fit_params, split_params, score_params, scorers, performance
    )


def make_router(search: Any, scorers: dict[str, Any]) -> MetadataRouter:
    """Return the router for the estimator, splitter, callbacks and `scorers`."""
    router = MetadataRouter(owner=type(search).__name__).add_self_request(search)
    router.add(estimator=search.estimator, method_mapping=_make_mapping("fit", "fit"))
    router.add(splitter=search.cv, method_mapping=_make_mapping("fit", "split"))
    add_callback_routing(search, router)
    return router.add(
        method_mapping=_make_mapping("fit", "score").add(
            caller="score", callee="score"
        ),
        **{f"scorer_{name}": scorer for name, scorer in scorers.items()},
    )


def _route_fit(
    search: Any, scorers: dict[str, Any], params: Metadata, sensitive_features: Any
) -> tuple[Metadata, Metadata, dict[str, Metadata]]:
    """Return the metadata for the estimator, the splitter and each scorer.

    `params` is routed as in `GridSearchCV`. `sensitive_features` is routed separately,
    because a step that trains on groups receives it without a request, which
    `process_routing` would reject. Other consumers receive it only on request.
    """
    if not get_config()["enable_metadata_routing"]:
        fit_params = {name: value for name, value in params.items() if name != "groups"}
        weights = params.get("sample_weight")
        score_params = {
            name: get_scorer_weight_params(scorer, weights)
            for name, scorer in scorers.items()
        }
        return fit_params, {"groups": params.get("groups")}, score_params

    # Explicit splits do not request `groups`, but the holdout must not split a cluster,
    # and the baseline may have a `cv` of its own.
    params = dict(params)
    clusters = {}
    may_hold_out = search.constraints or search.max_loss is not None
    needs_groups = may_hold_out or needs_cv_groups(get_final_step(search.baseline))
    if needs_groups and not get_routing_for_object(search).consumes("fit", ["groups"]):
        clusters = {"groups": params.pop("groups")} if "groups" in params else {}
    routed = process_routing(search, "fit", **params)
    groups = {GROUPS: sensitive_features}
    fit_params = dict(routed["estimator"]["fit"])
    if not trains_on_groups(search.estimator):
        fit_params |= filter_requested_metadata(search.estimator, "fit", groups)
    split_params = filter_requested_metadata(search.cv, "split", groups)
    split_params = {**routed["splitter"]["split"], **split_params, **clusters}
    score_params = {}
    for name, scorer in scorers.items():
        score_params[name] = dict(routed[f"scorer_{name}"]["score"])
        score_params[name] |= filter_requested_metadata(scorer, "score", groups)
    return fit_params, split_params, score_params


def route_score(
    search: Any,
    scorer: Any,
    params: Metadata,
    sample_weight: Any,
    sensitive_features: Any,
) -> Metadata:
    """Return the keyword arguments for `scorer`, from the arguments of `score`."""
    if get_config()["enable_metadata_routing"]:
        if sample_weight is not None:
            params = params | {"sample_weight": sample_weight}
        groups = filter_requested_metadata(
            scorer, "score", {GROUPS: sensitive_features}
        )
        return _route_to_primary_scorer(search, params) | groups
    if params:
        raise ValueError(
            f"Passing {sorted(params)} to score is only supported if "
            "enable_metadata_routing=True, which you can set using sklearn.set_config."
        )
    return get_scorer_weight_params(scorer, sample_weight)


def _route_to_primary_scorer(search: Any, params: Metadata) -> Metadata:
    """Route as `GridSearchCV.score` does: metadata that no scorer requests raises."""
    scorers = make_scorers(search.scoring, search.estimator)
    router = MetadataRouter(owner=type(search).__name__).add(
        method_mapping=_make_mapping("score", "score"),
        **{f"scorer_{name}": scorer for name, scorer in scorers.items()},
    )
    routed = process_routing(router, "score", **params)
    primary_name = get_primary_scorer_name(search.scoring, search.refit, scorers)
    return dict(routed[f"scorer_{primary_name}"]["score"])


def filter_requested_metadata(child: Any, method: str, metadata: Metadata) -> Metadata:
    """Return the entries of `metadata` that `method` of `child` requests."""
    available = [name for name, value in metadata.items() if value is not None]
    requested = get_routing_for_object(child).consumes(method, available)
    router = MetadataRouter(owner="search").add(
        child=child, method_mapping=_make_mapping("fit", method)
    )
    routed = process_routing(router, "fit", **{k: metadata[k] for k in requested})
    return dict(routed["child"][method])


def get_scorer_weight_params(scorer: Any, sample_weight: Any) -> Metadata:
    """Return `sample_weight` as a keyword, or warn if `scorer` cannot accept it."""
    if sample_weight is None:
        return {}
    if accepts_weights(scorer):
        return {"sample_weight": sample_weight}
    warn(
        f"The scoring {scorer} does not support sample_weight, so its scores are "
        "unweighted.",
    )
    return {}


def _make_mapping(caller: str, callee: str) -> MethodMapping:
    return MethodMapping().add(caller=caller, callee=callee)
