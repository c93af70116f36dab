"""Certification of any fitted model."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

from sklearn.utils import Bunch, check_scalar

from skfair_search._certification.certifier import Certifier
from skfair_search._certification.fitted_baseline import (
    add_gain_metrics,
    check_comparison_arguments,
    inspect_baseline,
)
from skfair_search._data.columns import check_aligned
from skfair_search._data.dataset import Dataset
from skfair_search._data.hashing.fingerprints import compute_data_fingerprint
from skfair_search._data.splits.duplicates import find_duplicates
from skfair_search._data.splits.folds import encode_clusters
from skfair_search._data.splits.serial_dependence import check_independent_samples
from skfair_search._estimators.deployed_model import (
    get_setting,
    inspect_deployed_model,
)
from skfair_search._metrics.bounds.holdout import Holdout
from skfair_search._metrics.fairness.custom import FairnessMetric
from skfair_search._metrics.metric import Metric, resolve_alias
from skfair_search._metrics.performance.scoring import make_scorer_metric, make_scorers
from skfair_search._metrics.registry import add_metric, as_list
from skfair_search._selection.constraints import check_constraints, resolve_constraints
from skfair_search._utils.messages import format_values, warn


def certify(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    sensitive_features: Any = None,
    constraints: dict[str, Any] | None = None,
    baseline: Any = None,
    max_loss: float | None = None,
    fairness: Any = None,
    confidence: float = 0.95,
    compare: Any = None,
    favorable_label: Any = None,
    pos_label: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    min_group_size: int = 50,
    scoring: Any = None,
    metrics: Any = None,
    random_state: int = 0,
) -> Bunch:
    """Test a fitted model against constraints or a baseline, on held-out samples.

    A model that violates a constraint on the population that the samples come from
    passes with a probability of at most ``1 - confidence``. That holds for one test:
    the samples must not have been used to train or select the model, nor in an
    earlier test. See :doc:`/constraints`.

    With ``baseline``, a paired test also checks that the model's score is at most
    ``max_loss`` below the baseline's. It claims nothing about fairness unless
    ``fairness`` or ``constraints`` asks for it. See :doc:`/certify`.

    Parameters
    ----------
    estimator : fitted estimator or search
        Its ``predict`` is what is tested.
    X : array-like of shape (n_samples, n_features)
        Fresh samples.
    y : array-like of shape (n_samples,), default=None
        Their targets. Without them, selection rates and their disparities can still be
        certified. A test that needs labels does not pass, and its ``refusal`` says so;
        if every test needs them, a ``ValueError`` is raised. See :doc:`/monitoring`.
    sensitive_features : array-like, default=None
        Each sample's group; needed for a fairness constraint.
    constraints : dict, default=None
        ``{metric name: bound}``. The metric's direction makes it a lower or an upper
        bound. A rate also takes a range, ``(low, high)``. "score" is an alias of the
        primary scorer, and "fairness" of the fairness metric of a search.
        Required without ``baseline``.
    baseline : fitted estimator or search, default=None
        The model to compare with, of the same type and classes. It is not retrained,
        and the samples must be fresh for it too. It supplies the defaults of
        ``scoring``, ``compare``, ``favorable_label`` and ``pos_label`` that
        ``estimator`` lacks.
    max_loss : float, default=None
        The largest acceptable loss against ``baseline``, in the units of the primary
        scorer. Required with ``baseline``.
    fairness : str, metric or list, default=None
        Fairness metrics in which the model must be better than ``baseline``: names, or
        results of :func:`make_fairness_metric`. By default none, even for a search.
    confidence : float, default=0.95
        The level of the one-sided bounds.
    compare : list, default=None
        The attributes to compare, as for a search; by default those of the search.
    favorable_label : int, float, bool or str, default=None
        The label of the favorable outcome; by default that of the search.
    pos_label : int, float, bool or str, default=None
        The positive class; by default that of the search which fitted the model, or
        the ``pos_label`` of a wrapper such as :class:`DecisionRuleClassifier`.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights for the metrics. They make the bounds approximate.
    groups : array-like of shape (n_samples,), default=None
        Clusters of dependent samples, such as one patient's visits. They make the
        bounds approximate. By default, duplicate samples are detected and treated
        as clusters, and serially dependent samples raise a ``ValueError``.
        ``np.arange(n_samples)`` states that the samples are independent.
    min_group_size : int, default=50
        Smaller groups are left out, and listed in the certificate; but not those that
        a search given as ``estimator`` compared.
    scoring : str, callable or dict, default=None
        The scorer named "score", or scorers by name. By default the search's, and
        otherwise accuracy or R².
    metrics : list, default=None
        Results of :func:`make_fairness_metric` or :func:`make_objective` that
        ``constraints`` names.
    random_state : int, default=0
        Seeds the approximate bounds and the objectives.

    Returns
    -------
    certificate : Bunch
        ``passed``, ``message``, ``confidence``, ``approximate``, ``n_rows`` (the number
        of samples), ``has_copies``, ``groups``, ``excluded_groups``,
        ``favorable_label``, the model's ``threshold``, and in
        ``constraints[name]`` the ``estimate``, ``bound``, ``limit``, ``passed``,
        ``method``, ``assumptions``, ``refusal``, ``classes`` and ``other_class`` of
        each. For a search, also the ``index`` of its selected model. With ``baseline``,
        the paired tests are named "gain in <metric>", where a negative gain is a loss.
        ``message`` is a table of the tests, followed by the lines of ``advice`` on any
        that failed. :func:`write_report` takes the certificate.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skfair_search import certify
    >>> rng = np.random.default_rng(0)
    >>> X, sex = rng.normal(size=(4000, 1)), rng.choice(["f", "m"], 4000)
    >>> y = X[:, 0] > rng.normal(size=4000)
    >>> model = LogisticRegression().fit(X[:1000], y[:1000])
    >>> certify(model, X[1000:], y[1000:], sensitive_features=sex[1000:],
    ...         constraints={"demographic_parity_ratio": 0.8}).passed
    True
    """
    constraints = check_constraints(constraints)
    check_comparison_arguments(baseline, max_loss, fairness)
    if not constraints and baseline is None:
        raise ValueError(
            "There is nothing to certify: constraints is empty. Pass constraints, or "
            "baseline and max_loss."
        )
    check_scalar(
        confidence,
        "confidence",
        Real,
        min_val=0.5,
        max_val=1,
        include_boundaries="left",
    )
    check_scalar(min_group_size, "min_group_size", Integral, min_val=0)
    _check_fresh_samples(X, estimator, "search")
    _check_fresh_samples(X, baseline, "baseline")
    deployed = inspect_deployed_model(estimator, pos_label, compare, favorable_label)
    deployed_baseline = None
    if baseline is not None:
        deployed_baseline = inspect_baseline(baseline, deployed)
        has_groups = sensitive_features is not None
        deployed = deployed.inherit_settings(deployed_baseline, has_groups)
    data = deployed.make_dataset_with_optional_y(
        X,
        y,
        sensitive_features,
        sample_weight,
        min_group_size=min_group_size,
        required_groups=get_setting(estimator, "groups_") or [],
    )
    data.sensitive.warn_if_incomplete()
    _warn_of_small_groups(data, min_group_size)
    if groups is not None:
        check_aligned(groups, X, "groups")

    scoring_source = estimator if _is_search(estimator) else baseline
    performance_key = None if scoring else get_setting(scoring_source, "refit")
    scoring = scoring or get_setting(scoring_source, "scoring")
    scoring = scoring or ("accuracy" if data.target.is_classification else "r2")
    scorers = make_scorers(scoring, deployed.model)
    metrics_by_name = {
        name: make_scorer_metric(name, scorer, data) for name, scorer in scorers.items()
    }
    performance = performance_key if performance_key in scorers else next(iter(scorers))
    for metric in as_list(metrics):
        metrics_by_name[add_metric(metrics_by_name, metric, data)].check_inputs(
            data, ()
        )
    gain_names = add_gain_metrics(metrics_by_name, fairness, data)
    search_fairness, fairness_scale = None, None
    if "fairness" in constraints:
        search_fairness, fairness_scale = _add_search_fairness(
            metrics_by_name, estimator, data
        )
    for key in constraints:
        name = resolve_alias(key, performance, search_fairness, metrics_by_name)
        metrics_by_name[add_metric(metrics_by_name, name, data)].check_inputs(data, ())
    constraints = resolve_constraints(
        constraints, metrics_by_name, performance, search_fairness, fairness_scale
    )
    if data.lacks_labels:
        names = [
            *constraints,
            *([] if baseline is None else [performance, *gain_names]),
        ]
        _check_has_unlabeled_test({name: metrics_by_name[name] for name in names})
    duplicate_ids = find_duplicates(data.X, data.y) if groups is None else None
    clusters = encode_clusters(groups if duplicate_ids is None else duplicate_ids)
    if groups is None:
        check_independent_samples(data, duplicate_ids)
    holdout = Holdout(data.as_subset(), confidence, clusters, random_state)
    certifier = Certifier(
        holdout,
        metrics_by_name,
        performance,
        constraints,
        duplicate_ids is not None,
        scorer_name=scoring if isinstance(scoring, str) else None,
    )
    if deployed_baseline is not None and max_loss is not None:
        min_gains = {performance: 0.0 - max_loss} | dict.fromkeys(gain_names, 0.0)
        certifier = replace(
            certifier, baseline=deployed_baseline.model, min_gains=min_gains
        )
    certificate = certifier.certify_model(deployed.model)
    certificate.favorable_label = deployed.favorable_label
    search_fingerprint = get_setting(estimator, "data_fingerprint_")
    if search_fingerprint is not None:
        certificate.update(index=estimator.best_index_, searched_on=search_fingerprint)
    return certificate


def _warn_of_small_groups(data: Dataset, min_group_size: int) -> None:
    """Warn if `min_group_size` excluded no group, as it would have left only one."""
    for groups in data.sensitive.distinct_attributes:
        is_large = groups.count_samples(data.weights) >= min_group_size
        if is_large.sum() < 2 < len(is_large) and not groups.excluded:
            warn(
                f"Fewer than two groups have min_group_size={min_group_size} samples, "
                f"so all {len(is_large)} groups are compared, however small. Lower "
                "min_group_size to leave out only the smallest, or pass more samples."
            )


def _is_search(estimator: Any) -> bool:
    """Return whether `estimator` is a search, which may be frozen."""
    return get_setting(estimator, "refit") is not None


def _check_fresh_samples(X: Any, estimator: Any, title: str) -> None:
    """Raise if `estimator` is a search that was fitted on `X`."""
    fingerprint = get_setting(estimator, "data_fingerprint_")
    if fingerprint is not None and fingerprint == compute_data_fingerprint(X):
        raise ValueError(
            f"These are the samples that the {title} was fitted on. certify needs "
            "fresh samples."
        )


def _check_has_unlabeled_test(metrics: dict[str, Metric]) -> None:
    """Raise unless one of the tested `metrics` can be computed without labels."""
    if all(metric.needs_labels for metric in metrics.values()):
        raise ValueError(
            f"y is None, but labels are needed for {format_values(metrics)}. Pass y, "
            "or constrain a metric of the predictions alone, such as 'selection_rate', "
            "'demographic_parity_ratio' or 'standardized_mean_difference'."
        )


def _add_search_fairness(
    metrics: dict[str, Metric], search: Any, data: Dataset
) -> tuple[str, float | None]:
    """Add the search's custom fairness metric, if any; return its name and scale."""
    name = get_setting(search, "fairness_metric_")
    if name is None:
        raise ValueError(
            "The constraint 'fairness' is an alias of a search's fairness_metric_, but "
            "estimator is not a search that was fitted with sensitive_features. Name "
            "the metric, as in constraints={'demographic_parity_ratio': 0.8}."
        )
    for metric in as_list(search.fairness):
        is_custom = isinstance(metric, FairnessMetric)
        if is_custom and metric.name == name and name not in metrics:
            add_metric(metrics, metric, data)
    return name, search._load_criteria().fairness_scale
