"""The tree-structured Parzen estimator, on the weighted trade-off."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from skfair_search._search.samplers.unit_space import Choices, Point, UnitSpace
from skfair_search._search.strategies.model_based_search import ModelBasedSearchCV
from skfair_search._selection.criteria import Criteria
from skfair_search._selection.ranking import Ranking

# TPE models at most the 25 best trials; the others are subsampled, for speed.
_N_BEST = 25
_MAX_OTHER_TRIALS = 225
_N_POINTS_PER_PROPOSAL = 4


class FairTPESearchCV(ModelBasedSearchCV):
    """Propose candidates that resemble the best trade-offs so far.

    Optuna's TPE sampler learns from each candidate's rank by
    ``alpha * performance + (1 - alpha) * fairness``, or under ``constraints`` by
    feasibility and then performance. Failed and ineligible candidates rank last, so
    their regions are avoided. ``alpha="auto"`` raises an error, as TPE needs a stable
    objective.

    Parameters
    ----------
    estimator : estimator
        The model or Pipeline to tune.
    param_distributions : dict or list of dict
        Lists and scipy distributions by parameter name; a dict for each model family.
    n_iter : int, default=50
        The number of candidates; with ``warm_start``, the total.
    n_initial : int, default=10
        The number of initial, space-filling candidates, before any surrogate model.
    batch_size : int or "auto", default="auto"
        The number of candidates per batch. ``"auto"`` is 4, or ``factor ** 2`` with
        ``min_resources``. Increase it if workers are idle: a batch occupies about
        ``batch_size`` workers with pruning, and ``batch_size * n_splits`` without.
    factor : float, default=3
        With ``min_resources``, one candidate in ``factor`` is promoted to ``factor``
        times as many samples.
    min_resources : int, float or "auto", default=None
        Run successive halving on each batch, starting from this many samples or this
        fraction of a training fold.
    scoring : str, callable, list or dict, default=None
        The performance metric, as for ``GridSearchCV``.
    fairness : str, metric or list, default=None
        A name from :doc:`/metrics`, such as ``"demographic_parity_ratio"``. By default
        ``"equalized_odds_difference"``, or for regressors
        ``"mean_absolute_error_ratio"``.
    alpha : float, default=None
        The weight of performance against fairness in model selection; by default 0.5.
        ``1`` selects by the score alone.
    compare : list, default=None
        Columns of ``sensitive_features``, or :class:`Attribute` objects, each compared
        by itself. By default the intersections of all. See :doc:`/attributes`.
    favorable_label : int, float, bool or str, default=None
        The favorable outcome, for ``"adverse_impact_ratio"``.
    baseline : estimator, default=None
        The current model, scored on the same folds. See :doc:`/baseline`.
    max_loss : float, default=None
        Instead of ``alpha``: select the fairest result whose score is at most this far
        below the baseline's, or the best score.
    threshold : float, dict, "search" or "auto", default=None
        The decision rule: None for the model's ``predict``, a threshold, an operating
        point such as ``{"fpr": 0.05}``, or a threshold search. See :doc:`/thresholds`.
    mitigate : bool or "features", default=False
        Also train the best candidate with costs or targets by group, which widens the
        trade-off. See :doc:`/mitigation`. ``"features"`` searches which columns to
        exclude instead, and never trains on the groups. See :doc:`/feature_exclusion`.
    constraints : dict, default=None
        Bounds that the selected model must be certified to meet, such as
        ``{"demographic_parity_ratio": 0.8}``. See :doc:`/constraints`.
    pos_label : int, float, bool or str, default=None
        The positive class, unless the labels are 0 and 1, -1 and 1, or booleans.
    cv : int, splitter or iterable, default=None
        The folds, as for ``GridSearchCV``.
    max_time : float, default=None
        Seconds after which no new fit starts.
    prune : bool, default=True
        Skip a candidate's remaining folds once it is unlikely to be selected.
        See :ref:`pruning`.
    n_jobs : int, default=None
        The number of joblib workers.
    random_state : int or RandomState, default=None
        Seeds the search, but not the estimator.

    See Also
    --------
    BaseFairSearchCV : The less common parameters, and all attributes.

    Examples
    --------
    >>> from scipy.stats import randint
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import FairTPESearchCV, datasets
    >>> adult = datasets.load_adult()
    >>> X = adult.data[:3000]
    >>> search = FairTPESearchCV(
    ...     DecisionTreeClassifier(random_state=0),
    ...     {"max_depth": randint(2, 12), "min_samples_leaf": randint(1, 50)},
    ...     n_iter=14, cv=3, random_state=0,
    ... ).fit(X.select_dtypes("number"), adult.target[:3000],
    ...       sensitive_features=X["sex"])
    >>> bool(search.cv_results_["is_pareto"][search.best_index_])
    True
    """

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 50,
        n_initial: int = 10,
        batch_size: int | str = "auto",
        factor: float = 3,
        min_resources: float | str | None = None,
        scoring: Any = None,
        fairness: Any = None,
        compare: Any = None,
        favorable_label: Any = None,
        objectives: Any = None,
        alpha: float | str | None = None,
        baseline: Any = None,
        max_loss: float | None = None,
        threshold: Any = None,
        mitigate: bool | str = False,
        round_fractions: Any = None,
        pos_label: Any = None,
        min_skill: float = 0.5,
        min_group_size: int = 50,
        constraints: dict[str, Any] | None = None,
        confidence: float | None = 0.95,
        holdout: float = 0.25,
        max_time: float | None = None,
        prune: bool = True,
        warm_start: bool = False,
        memory: Any = None,
        cv: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self._store_params(locals())

    def _check_strategy(self, criteria: Criteria) -> None:
        """Raise if `alpha` is "auto", because TPE needs a stable objective."""
        if self.alpha == "auto":
            raise ValueError(
                "alpha='auto' changes with each result, but TPE needs a stable "
                "objective. Set alpha to a number, or use FairHalvingSearchCV."
            )

    def _propose_candidates(
        self,
        space: UnitSpace,
        ranking: Ranking,
        points: list[Point],
        n_points: int,
        rng: np.random.Generator,
    ) -> Iterator[Iterator[Point]]:
        import optuna

        ranked_points = _sort_points_by_rank(ranking, points)
        ranks = np.arange(len(ranked_points))
        other_ranks = rng.permutation(ranks[_N_BEST:])[:_MAX_OTHER_TRIALS]
        distributions = _make_distributions(space)
        with _silence_optuna():
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=0,
                multivariate=True,
                group=True,
                constant_liar=True,
                seed=int(rng.integers(2**32)),
            )
            optuna_study = optuna.create_study(sampler=sampler)
            for rank in [*ranks[:_N_BEST], *np.sort(other_ranks)]:
                point = ranked_points[rank]
                trial = optuna.trial.create_trial(
                    params=_to_optuna(space, point, distributions[point.branch]),
                    distributions=distributions[point.branch],
                    value=float(rank),
                )
                optuna_study.add_trial(trial)

        def sample_point() -> Point:
            """Ask Optuna for a branch, and then for the values of its dimensions."""
            with _silence_optuna():
                trial = optuna_study.ask({"branch": distributions[0]["branch"]})
                branch = trial.params["branch"]
                values = [
                    _suggest_value(trial, name, distribution)
                    for name, distribution in distributions[branch].items()
                ]
            return _from_optuna(space, branch, values[1:])

        for _ in range(n_points):
            yield (sample_point() for _ in range(_N_POINTS_PER_PROPOSAL))


def _sort_points_by_rank(ranking: Ranking, points: list[Point]) -> list[Point]:
    """Return one point per candidate, by eligibility, largest rung and then rank."""
    results = ranking.results
    order = np.lexsort((ranking.rank, -results.n_resources, ~ranking.is_eligible))
    point_by_candidate: dict[int, Point] = {}
    for index in ranking.order_evaluations(order):
        candidate = results.evaluations[index].trial.candidate
        point_by_candidate.setdefault(candidate, points[index])
    return list(point_by_candidate.values())


def _make_distributions(space: UnitSpace) -> list[dict[str, Any]]:
    """Return Optuna's distributions by parameter name, for each branch of `space`.

    Names are prefixed by their branch, as Optuna allows one set of choices per name.
    """
    from optuna import distributions

    def to_distribution(dimension: Any) -> Any:
        """Return an Optuna distribution over the level indices, or over [0, 1]."""
        if not isinstance(dimension, Choices):
            return distributions.FloatDistribution(0, 1)
        if dimension.is_ordered:
            return distributions.IntDistribution(0, dimension.n_levels - 1)
        return distributions.CategoricalDistribution(range(dimension.n_levels))

    branch_choice = distributions.CategoricalDistribution(range(len(space.branches)))
    by_branch = []
    for branch, dimensions in enumerate(space.branches):
        by_name = {f"{branch}:{n}": to_distribution(d) for n, d in dimensions.items()}
        by_branch.append({"branch": branch_choice} | by_name)
    return by_branch


def _suggest_value(trial: Any, name: str, distribution: Any) -> Any:
    """Sample the parameter `name` of an Optuna `trial` from `distribution`."""
    if hasattr(distribution, "choices"):
        return trial.suggest_categorical(name, distribution.choices)
    if isinstance(distribution.low, int):
        return trial.suggest_int(name, distribution.low, distribution.high)
    return trial.suggest_float(name, distribution.low, distribution.high)


def _to_optuna(space: UnitSpace, point: Point, names: dict[str, Any]) -> dict[str, Any]:
    """Convert `point` to Optuna's parameters, keyed by `names`."""
    pairs = zip(space.branches[point.branch].values(), point.position, strict=True)
    values = [
        int(d.get_level(p)) if isinstance(d, Choices) else float(p) for d, p in pairs
    ]
    return dict(zip(names, [point.branch, *values], strict=True))


def _from_optuna(space: UnitSpace, branch: int, values: list[Any]) -> Point:
    """Convert Optuna's parameter `values` to a point in `branch` of `space`."""
    pairs = zip(space.branches[branch].values(), values, strict=True)
    position = [d.get_center(v) if isinstance(d, Choices) else v for d, v in pairs]
    return Point(branch, np.array(position))


@contextmanager
def _silence_optuna() -> Iterator[None]:
    """Suppress Optuna's log messages and experimental warnings within a block."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
