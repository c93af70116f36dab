"""The base class of the searches, which leaves only the strategy to subclasses."""

import time
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, Tags, check_scalar
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skfair_search._certification.baseline_comparison import compare_with_baseline
from skfair_search._certification.certified_selection import Selection
from skfair_search._data.sensitive.attribute import Attribute
from skfair_search._estimators.fairlearn.fairlearn_classifier import (
    needs_adapter,
    predicts_with_groups,
)
from skfair_search._estimators.training.mitigation_kinds import MITIGATION_PARAMETERS
from skfair_search._metrics.fairness.custom import FairnessMetric
from skfair_search._metrics.objectives.objective import Objective
from skfair_search._metrics.performance.scoring import make_scorers
from skfair_search._metrics.precomputed_model import PrecomputedModel
from skfair_search._persistence.identity import (
    check_same_weights,
    ignore_mutated_variables,
)
from skfair_search._persistence.migration import (
    add_newer_parameters,
    migrate_history,
    update_scikit_learn_models,
)
from skfair_search._persistence.schema import History
from skfair_search._reporting.notebook import SummaryMixin
from skfair_search._search.deployment import (
    call_refit_function,
    check_needs_no_groups,
    select_and_refit,
)
from skfair_search._search.failures import report_failures, warn_if_degenerate
from skfair_search._search.fitted_attributes import (
    make_result_attributes,
    make_selection_attributes,
)
from skfair_search._search.samplers.space import Space
from skfair_search._search.setup.routing import (
    check_fit_arguments,
    make_router,
    route_score,
)
from skfair_search._search.setup.search_setup import Setup, set_up_search
from skfair_search._search.setup.splitting import redraw_folds
from skfair_search._search.strategies.successive_halving import RESOURCES
from skfair_search._search.study_factory import open_study
from skfair_search._selection.constraints import check_constraints
from skfair_search._selection.criteria import Criteria
from skfair_search._selection.cv_results import make_cv_results, make_pareto_front
from skfair_search._selection.preferences import (
    apply_constraints,
    explain_infeasibility,
)
from skfair_search._selection.ranking import Ranking
from skfair_search._selection.refit import Refitter
from skfair_search._selection.results import Results
from skfair_search._study.study import Study
from skfair_search._utils.messages import warn
from skfair_search._utils.mlflow_autolog import autolog_search, pause_autologging
from skfair_search._utils.sklearn_compat import (
    BaseSearchCV,
    CallbackTask,
    HasMethods,
    Interval,
    StrOptions,
    _check_refit,
    _fit_context,
    _search_estimator_has,
)

_INTERRUPTED_MESSAGE = (
    "The search stopped before it selected a model. Its finished results are in "
    "cv_results_: set warm_start=True and call fit again to continue from them."
)
_NO_SELECTION_ADVICE = (
    "cv_results_ and pareto_front_ are available, and refit_at(index, X, y, ...) fits "
    "any result without a guarantee."
)


class _SelectionAttribute:
    """A descriptor for a `best_*` attribute that explains why no model was selected.

    After a selection, the instance attribute of the same name shadows it.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, search: Any, owner: type | None = None) -> Any:
        if search is not None and vars(search).get("_refusal"):
            raise NotFittedError(search._refusal)
        raise AttributeError(f"This search has no attribute {self._name!r}.")


class BaseFairSearchCV(SummaryMixin, BaseSearchCV):
    """The parameters, attributes and methods that all the searches have.

    Each entry of ``cv_results_``, or result, is a model that can be deployed: a
    candidate's parameters, a training size, a number of rounds, group costs and a
    decision rule.

    Parameters
    ----------
    estimator : estimator
        The model or Pipeline to tune.
    param_distributions : dict or list of dict
        Lists and scipy distributions by parameter name, as for
        :class:`~sklearn.model_selection.RandomizedSearchCV`. A list of dicts has one
        for each model family. :class:`FairGridSearchCV` has ``param_grid`` instead.
    scoring : str, callable, list, tuple or dict, default=None
        As for ``RandomizedSearchCV``. Of several scorers, the first is the performance
        objective, unless ``refit`` names another.
    fairness : str, metric or list, default=None
        Names from :doc:`/metrics`, fairlearn's functions of those names, or results of
        :func:`make_fairness_metric`. The first is the objective, and the others are
        reported. By default ``"equalized_odds_difference"``, or for regressors
        ``"mean_absolute_error_ratio"``.
    compare : list, default=None
        Columns of ``sensitive_features``, or :class:`Attribute` objects, each compared
        by itself. By default the intersections of all. See :doc:`/attributes`.
    favorable_label : int, float, bool or str, default=None
        The label of the beneficial outcome, for ``"adverse_impact_ratio"``. It is never
        inferred, and is independent of ``pos_label``.
    objectives : str, objective or list, default=None
        Additional :doc:`/objectives`, or names of scorers and fairness metrics. They
        affect the Pareto front and ParEGO's proposals, and affect the selected model
        only through ``constraints``.
    alpha : float or "auto", default=None
        The selected model maximizes ``alpha * performance + (1 - alpha) * fairness``,
        both on [0, 1]. ``"auto"`` gives more weight to whichever is lower on average.
        ``1`` selects by the score alone. None is 0.5 (in halving, ``"auto"``), but
        keeps the best-scoring candidate unless another is significantly fairer. With
        ``constraints``, None selects the best performance that satisfies them.
    baseline : estimator, default=None
        The model in use. It is refitted on each fold, unless it is a
        :class:`~sklearn.frozen.FrozenEstimator`, and its result has ``is_baseline``.
    max_loss : float, default=None
        An alternative to ``alpha``: select the fairest result whose score is within
        ``max_loss`` of the baseline's, or of the best score. A baseline stays selected
        unless a result beats it, on the holdout too. See :doc:`/baseline`.
    threshold : float, dict, "search" or "auto", default=None
        None is the estimator's ``predict``, and a float a fixed threshold.
        ``{"fpr": x}`` (at most), ``{"tpr": x}`` (at least) and
        ``{"selection_rate": x}`` (at most) are operating points. ``"search"`` scores
        many thresholds from each fit, and ``"auto"`` does so where that can help. See
        :doc:`/thresholds`.
    mitigate : bool or "features", default=False
        Also train the best candidates with a cost of error for each group and label,
        chosen to trace the best trade-off. Their probabilities are calibrated overall,
        and not within each group. See :doc:`/mitigation`. A regressor gets targets or
        weights by group; see :doc:`/regression`. ``"features"`` searches which columns
        to exclude instead, and never trains on the groups. See
        :doc:`/feature_exclusion`.
    round_fractions : sequence of float or "auto", default=None
        Fractions of the boosting rounds, or trees, to score from each fit as well.
        ``"auto"`` is ``(0.25, 0.5, 0.75, 0.9)`` if the search has a trade-off.
    pos_label : int, float, bool or str, default=None
        The positive class, for fairness metrics, thresholds and scorers alike. Needed
        unless the labels are 0 and 1, -1 and 1, or booleans.
    min_skill : float, default=0.5
        A result is eligible if it keeps this fraction of the best result's gain over
        a dummy predictor and, for classifiers, of its Youden's J. ``0`` makes
        every valid result eligible, even one that predicts a single class.
    min_group_size : int, default=50
        Smaller groups are excluded from the comparison, unless fewer than two would
        remain.
    constraints : dict, default=None
        ``{metric name: bound}``; the metric's direction makes it a lower or an upper
        bound. A rate also takes a range, ``(low, high)``. Only a result that satisfies
        them is selected. See :doc:`/constraints`.
    confidence : float or None, default=0.95
        The level at which constraints, and beating a baseline, are certified. None
        trusts the cross-validated estimates, and uses no holdout.
    holdout : float, default=0.25
        The fraction of samples held out for certification before the search.
    max_time : float, default=None
        Seconds after which no new fit starts. One candidate always finishes at full
        size, and the selected model is refitted as usual.
    prune : bool, default=False
        Stop scoring a candidate on more folds once it is unlikely to be selected,
        to score best or, in ParEGO, to extend the front. The default is True in TPE and
        ParEGO, which prune only if the search has a trade-off. See :ref:`pruning`.
    warm_start : bool, default=False
        Make ``fit`` continue the previous search, on the same data and folds.
    memory : str, path or joblib.Memory, default=None
        The cache of finished evaluations, so that a rerun computes only the rest.
    cv : int, splitter or iterable, default=None
        As for ``RandomizedSearchCV``; the folds are drawn once.
    n_jobs : int, default=None
        The number of joblib workers. It does not change the result.
    refit : bool, str or callable, default=True
        Whether to fit the selected model. A string names the primary scorer. A callable
        takes ``cv_results_`` and returns the index of the result to select.
    verbose : int, default=0
        1 shows a progress bar, and 2 also a line for each candidate.
    pre_dispatch : int or str, default="2*n_jobs"
        As for ``RandomizedSearchCV``.
    random_state : int or RandomState, default=None
        Seeds the candidates, subsets, holdout and objectives; not the estimator.
    error_score : float or "raise", default=np.nan
        The score of a fit that fails. Its result ranks last whatever the value.
    return_train_score : bool, default=False
        Whether to report scorers and fairness metrics on the training samples too.

    Attributes
    ----------
    cv_results_ : dict of arrays
        One entry per result; :doc:`/results` lists the columns.
    pareto_front_ : dict of arrays
        The non-dominated eligible results, by decreasing score, with their ``index``.
    best_estimator_ : estimator
        The selected model, refitted on all samples outside the holdout; see
        :doc:`/results` for exceptions. It is the estimator, inside a
        :class:`MitigatedClassifier` if it has a mitigation, and inside a
        :class:`DecisionRuleClassifier` if it has a decision rule. A clone keeps both.
    best_index_ : int
        Its index in ``cv_results_``.
    best_params_ : dict
        Its parameters.
    best_score_ : float
        Its mean score; absent if ``refit`` is a callable.
    best_fairness_ : float or None
        Its mean fairness on [0, 1], where 1 is parity.
    best_threshold_ : float, tuple or None
        The threshold, or the class weights, that ``predict`` applies to the scores of
        ``best_estimator_``. It can differ from the column ``threshold``, which applies
        to the fold models.
    best_group_costs_ : dict or None
        The costs that it was trained with, by group and label.
    best_target_shifts_, best_target_factors_, best_group_weights_ : dict or None
        How its training was adjusted by group; see :class:`MitigatedRegressor`.
    best_excluded_features_ : list or None
        The names or indices of the columns that cannot affect its predictions.
    best_n_resources_ : int
        Its training size in the folds.
    certificate_ : Bunch
        With certified constraints: as :func:`certify` returns it, plus the result's
        ``index`` and the indices of the results ``tested``.
    baseline_estimator_ : estimator
        With ``baseline`` and ``refit``: that model, fitted and thresholded in the same
        way as ``best_estimator_``.
    comparison_ : Bunch
        With ``baseline`` and ``max_loss``: whether it ``is_beaten``, a ``message``, and
        the ``certificate`` of the alternative that was tested, or None.
    alpha_ : float
        The weight of performance in ``mean_test_tradeoff``.
    threshold_ : float, dict, "search" or None
        The ``threshold`` in force, with ``"auto"`` resolved.
    objectives_ : list of str
        The metrics that define the Pareto front; performance comes first.
    fairness_metric_ : str or None
        The name of the primary fairness metric.
    greater_is_better_ : dict
        The direction of each reported metric.
    constraints_ : dict
        The constraints in force, by the names in ``greater_is_better_``.
    groups_, excluded_groups_ : list
        The groups compared, and those too small for it or without the class that the
        primary metric needs. With ``compare`` they are named like ``"sex=female"``.
    failures_ : list of Bunch
        The ``candidate``, ``params``, ``n_resources`` and ``error`` of failed trials.
    sample_sizes_ : Bunch
        The numbers of samples in ``total``, in the ``smallest_group`` compared, in the
        ``holdout`` and in a ``refit`` on all the rest, and lists of each split's
        ``train`` and ``validation`` sizes. ``out_of_fold`` counts those that set a
        final threshold or calibration, and ``missing_group`` those without a group.
        ``small_groups`` lists the groups below ``min_group_size``, and
        ``smallest_group_label`` names the smallest of the others.
    data_fingerprint_ : str
        A SHA-256 digest of ``X``.
    seed_ : int
        The seed, drawn from ``random_state``, of the folds, subsets and holdout.
    versions_ : dict
        The versions of the libraries at the time of the fit.
    scorer_, multimetric_, n_splits_, refit_time_, classes_, n_features_in_, \
feature_names_in_
        As for :class:`~sklearn.model_selection.GridSearchCV`.
    """

    __metadata_request__fit = {"sensitive_features": True}
    __metadata_request__predict = {"sensitive_features": True}
    # As in GridSearchCV, only the scorers can request sample_weight.
    __metadata_request__score = {"sensitive_features": True, "sample_weight": UNUSED}
    _parameter_constraints: dict = {
        **BaseSearchCV._parameter_constraints,
        "param_distributions": [dict, list, tuple],
        "scoring": [str, callable, list, tuple, set, dict, None],
        "fairness": [str, callable, FairnessMetric, list, tuple, None],
        "objectives": [str, callable, FairnessMetric, Objective, list, tuple, None],
        "alpha": [Interval(Real, 0, 1, closed="both"), StrOptions({"auto"}), None],
        "baseline": [HasMethods(["fit"]), None],
        "max_loss": [Interval(Real, 0, None, closed="left"), None],
        "threshold": [Real, dict, StrOptions({"search", "auto"}), None],
        "round_fractions": ["array-like", StrOptions({"auto"}), None],
        "compare": [list, tuple, str, Attribute, None],
        "favorable_label": [Real, str, "boolean", None],
        "pos_label": [Real, str, "boolean", None],
        "min_skill": [Interval(Real, 0, 1, closed="both")],
        "min_group_size": [Interval(Integral, 0, None, closed="left")],
        "constraints": [dict, None],
        "confidence": [Interval(Real, 0.5, 1, closed="left"), None],
        "holdout": [Interval(Real, 0, 1, closed="neither")],
        "max_time": [Interval(Real, 0, None, closed="left"), None],
        "mitigate": ["boolean", StrOptions({"features"})],
        "prune": ["boolean"],
        "warm_start": ["boolean"],
        "memory": [str, PathLike, HasMethods(["cache"]), None],
        "random_state": ["random_state"],
        "factor": [Interval(Real, 1, None, closed="neither")],
        "min_resources": [*RESOURCES, None],
    }

    _default_alpha: float | str = 0.5
    _seeks_front = False
    _history: dict[str, Any]
    _refusal: str | None
    best_estimator_ = _SelectionAttribute()
    best_index_ = _SelectionAttribute()
    best_params_ = _SelectionAttribute()
    best_score_ = _SelectionAttribute()
    best_fairness_ = _SelectionAttribute()

    def _store_params(self, arguments: dict[str, Any]) -> None:
        """Set each entry of a constructor's `locals()` as an attribute, unchanged.

        A subclass may have other parameters, so its signature is not consulted.
        """
        for name, value in arguments.items():
            if name not in ("self", "__class__"):
                setattr(self, name, value)

    @abstractmethod
    def _run_strategy(self, study: Study) -> None:
        """Propose candidates and evaluate them with `study`. Subclasses define this."""

    @property
    def _selects_from_any_rung(self) -> bool:
        """Whether results trained on a subsample can be selected."""
        return False

    def _should_prune(self, criteria: Criteria) -> bool:
        """Return whether to prune trials; an override may depend on `criteria`."""
        return bool(self.prune)

    def _check_strategy(self, criteria: Criteria) -> None:
        """Raise if the strategy's parameters are incompatible with `criteria`."""

    def _set_strategy_attributes(self, ranking: Ranking) -> dict[str, np.ndarray]:
        """Set the strategy's fitted attributes, and return its result columns."""
        return {}

    @_fit_context(prefer_skip_nested_validation=False)
    def fit(
        self, X: Any, y: Any = None, *, sensitive_features: Any = None, **params: Any
    ) -> Self:
        """Run the search, then select a model and refit it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, in any form that the estimator takes.
        y : array-like of shape (n_samples,), default=None
            The target.
        sensitive_features : array-like, default=None
            Each sample's group: one column, or several for their intersections or for
            ``compare``. Without it no fairness metric is computed.
        **params : dict
            ``groups`` for the splitter, ``sample_weight`` for the model and the
            metrics, and other parameters of the estimator's ``fit``.

        Returns
        -------
        self : object
            The fitted search.
        """
        if isinstance(self.cv, Iterator):
            # A generator can be read only once, and could not be pickled.
            self.cv: Any = list(self.cv)
        is_warm_start = self.warm_start and hasattr(self, "_history")
        previous = History.load(self._history) if is_warm_start else None
        setup = set_up_search(self, X, y, sensitive_features, params, previous)
        self._check_strategy(setup.history.criteria)

        n_models = 1 if self.baseline is None else 2
        n_refits = n_models if self.refit else 0
        n_steps = None if setup.certifier else 1 + n_refits
        metadata = params | {"sensitive_features": sensitive_features}
        callback = CallbackTask.create_root(self, n_steps, metadata)
        with (
            autolog_search(self, X, MITIGATION_PARAMETERS),
            callback.call_hooks(X, y, metadata),
        ):
            search_callback = callback.create_subtask("search", None)
            with search_callback.call_hooks(X, y, metadata):
                self._run_study(setup, search_callback)
            ranking = self._set_result_attributes(setup)
            report_failures(ranking)
            self._select_model(setup, ranking, callback)
        return self

    def select(
        self,
        *,
        alpha: float | str | None = None,
        constraints: dict | None = None,
        max_loss: float | None = None,
    ) -> int:
        """Return the index of the best result under other selection settings.

        Only the cross-validated estimates are used: nothing is fitted or certified, and
        the search does not change. With no arguments, the search's settings apply.

        Parameters
        ----------
        alpha : float or "auto", default=None
            The weight of performance. ``alpha=1`` alone selects the best score.
        constraints : dict, default=None
            Bounds on reported metrics, or on any that confusion counts give. They
            replace those of the search. Among the results that satisfy them, ``alpha``
            or ``max_loss`` decides if it is given here, and otherwise the best score.
        max_loss : float, default=None
            The score to give up for fairness. If the search had a baseline and no
            result is an alternative to it, the baseline's index is returned.

        Returns
        -------
        index : int
            An index of ``cv_results_``, for :meth:`refit_at`.
        """
        check_is_fitted(self, "cv_results_")
        history = History.load(self._history)
        criteria = history.criteria
        bounds = check_constraints(constraints)
        if alpha is None and constraints is None and max_loss is None:
            bounds = criteria.constraints
        else:
            criteria = replace(
                criteria, is_alpha_explicit=alpha is not None, max_loss=None
            )
        if max_loss is not None:
            check_scalar(max_loss, "max_loss", Real, min_val=0)
            criteria = criteria.with_max_loss(max_loss)
        if alpha is not None:
            if alpha != "auto":
                check_scalar(alpha, "alpha", Real, min_val=0, max_val=1)
            if alpha != 1 and criteria.fairness is None:
                raise ValueError(
                    "This search had no sensitive_features: only alpha=1 applies."
                )
            criteria = replace(criteria, alpha=alpha)
        results = apply_constraints(
            Results(history.evaluations, criteria),
            bounds,
            history.target,
            history.attributes,
        )
        ranking = self._rank_results(results)
        index = int(ranking.order[0])
        reason = explain_infeasibility(ranking, index)
        if reason:
            raise ValueError(reason)
        return index

    def refit_at(
        self,
        index: int,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        split: int | None = None,
        **params: Any,
    ) -> Any:
        """Return the result at ``index`` as a fitted model. It is not certified.

        Parameters
        ----------
        index : int
            An index of ``cv_results_``.
        X : array-like of shape (n_samples, n_features)
            The samples of the search, whose holdout is left out again. Or other
            samples, which are all used.
        y : array-like of shape (n_samples,), default=None
            The target.
        sensitive_features : array-like, default=None
            The groups, as given to ``fit``.
        split : int, default=None
            Fit the model as it was fitted on this fold, not for deployment.
        **params : dict
            As for ``fit``.

        Returns
        -------
        model : estimator
            The estimator, inside a :class:`MitigatedClassifier` if the result has a
            mitigation, and a :class:`DecisionRuleClassifier` if it has a decision rule.
        """
        check_is_fitted(self, "cv_results_")
        history = History.load(self._history)
        max_index = len(self.cv_results_["params"]) - 1
        check_scalar(index, "index", Integral, min_val=0, max_val=max_index)
        if split is not None:
            check_scalar(
                split, "split", Integral, min_val=0, max_val=self.n_splits_ - 1
            )
        space = Space(self.param_distributions)
        examples = space.make_example_estimators(self.estimator)
        data, routed = check_fit_arguments(
            self, examples, X, y, sensitive_features, params
        )
        check_same_weights(history, data)
        results = Results(history.evaluations, history.criteria)
        spec = results.make_spec(index, history.target.scored_class)
        if self.groups_ and not data.sensitive.is_provided:
            check_needs_no_groups(index, spec, self.estimator, history.n_train)
        if spec.mitigation is not None:
            spec.mitigation.check_data(data)
        folds, cv = redraw_folds(self.cv, history, data, routed.split, spec, split)
        if spec.n_resources >= history.n_train:
            # On different data, the full training size differs.
            spec = replace(spec, n_resources=folds.n_train)
        refitter = Refitter(self.estimator, folds, routed.fit, cv, self.compare)
        with pause_autologging():
            return refitter.refit(spec, split)

    @available_if(_search_estimator_has("predict"))
    def predict(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """Predict with the selected model, applying its decision rule.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.
        sensitive_features : array-like, default=None
            Used only if the selected model is fairlearn's ``ThresholdOptimizer``.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The predictions.
        """
        check_is_fitted(self)
        if predicts_with_groups(self.best_estimator_):
            return self.best_estimator_.predict(
                X, sensitive_features=sensitive_features
            )
        return self.best_estimator_.predict(X)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        sensitive_features: Any = None,
        **params: Any,
    ) -> float:
        """Score the selected model with the primary scorer.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.
        y : array-like of shape (n_samples,), default=None
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.
        sensitive_features : array-like, default=None
            For a scorer that requests them, or a model that predicts with them.
        **params : dict
            Routed to the scorer.

        Returns
        -------
        score : float
            Greater is better.
        """
        _check_refit(self, "score")
        check_is_fitted(self)
        model = self.best_estimator_
        scorer = self.scorer_
        if isinstance(scorer, dict):
            scorer = scorer[self.objectives_[0]]
        routed = route_score(self, scorer, params, sample_weight, sensitive_features)
        if predicts_with_groups(model):
            labels = self.predict(X, sensitive_features=sensitive_features)
            model = PrecomputedModel(lambda method: labels, (), model.classes_)
        result = scorer(model, X, y, **routed)
        if isinstance(result, dict):
            key = self.refit if isinstance(self.refit, str) else next(iter(result))
            return result[key]
        return result

    def get_metadata_routing(self) -> Any:
        """Return the router for the estimator, the splitter and the scorers."""
        return make_router(self, make_scorers(self.scoring, self.estimator))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A search that was pickled before `prune` existed resumes without pruning.
        self.__dict__.setdefault("prune", False)
        add_newer_parameters(self)
        if state.get("versions_", {}).get("scikit-learn") != sklearn.__version__:
            update_scikit_learn_models(state)
        if "_history" in state:
            self._history = migrate_history(self._history, self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        if needs_adapter(self.estimator):
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags

    def _run_study(self, setup: Setup, callback: CallbackTask) -> None:
        """Evaluate the baseline, the candidates and any mitigations."""
        n_baselines = 0 if self.baseline is None else 1
        n_previous = len(setup.history.evaluations) + n_baselines
        try:
            with open_study(self, setup, callback) as study:
                if self.baseline is not None:
                    study.evaluate_baseline(self.baseline)
                if setup.mitigator is not None and study.criteria.optimizes_fairness:
                    setup.mitigator.search(study, self._resume_and_search)
                else:
                    self._resume_and_search(study)
        except BaseException:
            # Keep the finished results. If none is new, keep the previous fit.
            if len(setup.history.evaluations) > n_previous:
                self._set_result_attributes(setup)
            raise

    def _resume_and_search(self, study: Study) -> None:
        """Evaluate the stale trials of a warm start, then run the strategy."""
        study.evaluate_stale_trials()
        self._run_strategy(study)

    def _rank_results(self, results: Results) -> Ranking:
        """Return the ranking for the final selection, without pruned results."""
        return Ranking(
            results,
            any_rung=self._selects_from_any_rung,
            with_pruned=False,
            tests_significance=True,
        )

    def _load_results(self) -> Results:
        """Rebuild the `Results` of the last fit from the serialized `_history`."""
        history = History.load(self._history)
        return Results(history.evaluations, history.criteria)

    def _set_result_attributes(self, setup: Setup) -> Ranking:
        """Reset the fitted attributes from the evaluations so far, and rank them."""
        for name in [n for n in vars(self) if n.endswith("_") and n[0] != "_"]:
            delattr(self, name)
        history = setup.history
        history.evaluations.sort(key=lambda evaluation: evaluation.trial.sort_key)
        self._save_history(setup)
        self._refusal = _INTERRUPTED_MESSAGE
        self._is_interrupted = True
        # The summary describes this fit, whatever `set_params` changes afterwards.
        self._params_at_fit = self.get_params(deep=False)
        results = Results(history.evaluations, history.criteria)
        ranking = self._rank_results(results)
        mitigation_parameters = (
            setup.mitigator.parameter_names if setup.mitigator else ()
        )
        self.cv_results_ = make_cv_results(ranking, mitigation_parameters, setup.prunes)
        self.cv_results_ |= self._set_strategy_attributes(ranking)
        self.pareto_front_ = make_pareto_front(self.cv_results_, ranking.score)
        self.__dict__.update(make_result_attributes(setup, ranking, self.scoring))
        return ranking

    def _select_model(
        self, setup: Setup, ranking: Ranking, callback: CallbackTask
    ) -> None:
        """Select, refit and certify a result, and set the `best_*` attributes."""
        start_time = time.perf_counter()
        requested_index = None
        if callable(self.refit):
            requested_index = call_refit_function(self.refit, self.cv_results_)
        try:
            selection, baseline = select_and_refit(
                setup, ranking, requested_index, bool(self.refit), callback
            )
        finally:
            # Even after an error, the history must record whether the holdout was used.
            self._save_history(setup)
        if baseline is not None:
            self.baseline_estimator_ = baseline
        try:
            self._set_selection_attributes(selection, ranking, start_time)
        finally:
            if selection.error is not None:
                raise selection.error

    def _set_selection_attributes(
        self, selection: Selection, ranking: Ranking, start_time: float
    ) -> None:
        """Store `selection` in fitted attributes, and warn if it has no model."""
        index = selection.index
        self._is_interrupted = False
        if selection.certificate is not None:
            self.certificate_ = selection.certificate
        if selection.failure_reason:
            self._refusal = f"{selection.failure_reason} {_NO_SELECTION_ADVICE}"
            warn(self._refusal)
            return
        self._refusal = None
        if ranking.baseline_to_beat_index is not None:
            certificate = selection.first_certificate
            self.comparison_ = compare_with_baseline(
                ranking, index, certificate, self.sample_sizes_
            )
            if not self.comparison_.is_beaten:
                warn(self.comparison_.message)
        warn_if_degenerate(ranking, index)
        self.__dict__.update(
            make_selection_attributes(self.cv_results_, index, selection.model)
        )
        if not callable(self.refit):
            self.best_score_ = ranking.score[index]
        if selection.model is not None:
            self.refit_time_ = time.perf_counter() - start_time

    def _load_criteria(self) -> Criteria:
        """Return the criteria of the last fit; `certify` resolves aliases by them."""
        return History.load(self._history).criteria

    def _save_history(self, setup: Setup) -> None:
        """Serialize `setup.history` to `_history`, which is what a pickle holds."""
        ignore_mutated_variables(self, setup.history, setup.problem)
        self._history = setup.history.save()
