"""Fitting and scoring of one candidate on one fold."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from traceback import format_exc
from typing import Any

import numpy as np

from skfair_search._data.dataset import Subset
from skfair_search._data.hashing.fingerprints import compute_fingerprint
from skfair_search._estimators.boosting_rounds import (
    get_fitted_rounds,
    get_min_prefix_rounds,
    get_rounds_parameter,
)
from skfair_search._estimators.candidates import get_full_param_name
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.pipelines import apply_transformers
from skfair_search._estimators.staged_model import StagedModel
from skfair_search._estimators.training.fit_steps import TrainingData
from skfair_search._estimators.training.mitigation import StepsWithParams
from skfair_search._evaluation.caches.preprocessing_cache import (
    PerturbedTableCache,
    PreprocessedFold,
    PreprocessingCache,
)
from skfair_search._evaluation.calibrated_stages import CalibratedStages
from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._evaluation.problem import Problem
from skfair_search._metrics.confusion.sparse_counts import is_sparse
from skfair_search._metrics.metric import CountMetric
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._thresholds.decision_rule_classifier import calibrate_rule
from skfair_search._thresholds.rules import DecisionRule, FixedThreshold
from skfair_search._utils.sklearn_compat import CallbackTask

FIT_ERROR_KEY = "fit"


@dataclass(frozen=True)
class ResultLayout:
    """The results of one fit: a round count and the decision rules for each stage."""

    rounds: tuple[int, ...]
    rules: tuple[Sequence[DecisionRule], ...]
    fitted_rounds: int = 0

    @property
    def thresholds(self) -> np.ndarray | None:
        """Each result's threshold or class weights; None if `predict` is used."""
        return _stack_thresholds(tuple(rule for stage in self.rules for rule in stage))


# Every fit searches the same class weights, which for many classes are a large table.
@lru_cache(maxsize=1)
def _stack_thresholds(rules: tuple[DecisionRule, ...]) -> np.ndarray | None:
    """Return the thresholds of `rules` as a read-only array, or None without any."""
    if rules[0].threshold is None:
        return None
    thresholds = np.array([rule.threshold for rule in rules], dtype=float)
    thresholds.flags.writeable = False
    return thresholds


@dataclass(frozen=True)
class Task:
    """One fit to run: the unfitted `model` of a `spec`, on one `fold`.

    `requested_rounds` has an entry for each candidate that is a prefix of this fit.
    `layout` is that of the last fold, if the other folds must reuse it. `fit_key`
    identifies the fit, and is the same for all its folds.
    """

    spec: ModelSpec
    model: Any
    fold: int
    requested_rounds: tuple[int, ...]
    layout: ResultLayout | None
    cache_keys: dict[int, tuple]
    fit_key: str
    deadline: float
    callback: CallbackTask

    @cached_property
    def key(self) -> str:
        """A string that identifies this task among those of its problem."""
        # An unseeded estimator gives a different layout each time it is fitted.
        layout_key = self.layout and compute_fingerprint(
            (self.layout.rounds, self.layout.thresholds)
        )
        return f"{self.fit_key} {self.requested_rounds} {self.fold} {layout_key}"


@dataclass
class FoldResult:
    """The scores of one task, with one entry for each result in `layout`.

    `errors` holds tracebacks, by the name of the metric that failed or `FIT_ERROR_KEY`.
    `columns` are float arrays, so large count tables are in `sparse_counts` instead.
    The column "terms" has one entry for each stage.
    """

    layout: ResultLayout | None = None
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0
    sparse_counts: np.ndarray | None = None


class Worker:
    """Runs tasks in one process, and caches the preprocessing that they share."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._preprocessing_cache = PreprocessingCache(len(problem.folds))
        self._perturbed_table_cache = PerturbedTableCache()

    @property
    def n_cached_bytes(self) -> int:
        return self._preprocessing_cache.n_bytes

    def run(self, task: Task) -> FoldResult:
        """Fit and score, as scikit-learn's `_fit_and_score` does."""
        problem = self.problem
        result = FoldResult()
        train = problem.folds.get_training_subset(task.fold, task.spec.n_resources)
        validation = problem.folds.get_validation_subset(task.fold, train)
        preprocessed: Any = None

        def preprocess(steps: StepsWithParams, train: Subset) -> TrainingData:
            """Fit `steps` through the cache, and set `preprocessed` for scoring."""
            nonlocal preprocessed
            subset_key = (task.fold, task.spec.n_resources, len(train))
            keys = {n: (subset_key, key) for n, key in task.cache_keys.items()}
            if task.spec.mitigation and task.spec.mitigation.changes_input:
                # Its fitted steps are valid for no other trial.
                keys = {}
            preprocessed = self._preprocessing_cache.fit_transform(
                steps, keys, task.fold, train, validation
            )
            return preprocessed.train

        fit = partial(
            task.spec.fit,
            estimator=problem.estimator,
            train=train,
            fit_params=problem.fit_params,
            folds=problem.folds,
            preprocess=preprocess,
        )
        start_time = time.perf_counter()
        with self._capture_errors(FIT_ERROR_KEY, result):
            model = fit(model=task.model, callback=task.callback)
            model = self._add_stages(model, task, fit)
        result.fit_time = time.perf_counter() - start_time
        if result.errors:
            return result
        with self._capture_errors(FIT_ERROR_KEY, result):
            self._score_model(task, model, preprocessed, train, validation, result)
        result.score_time = time.perf_counter() - start_time - result.fit_time
        return result

    def _add_stages(
        self, model: StagedModel, task: Task, fit: Callable[..., StagedModel]
    ) -> StagedModel:
        """Set the round counts to score; refit where truncation is not possible."""
        if task.layout is not None:
            rounds = task.layout.rounds
        else:
            counts: set[int] = set()
            for n_requested in task.requested_rounds:
                n_fitted = get_fitted_rounds(model.final)
                counts |= self.problem.get_rounds_to_score(n_requested, n_fitted)
            rounds = tuple(sorted(counts))
        refitted = {}
        for stage, n_rounds in enumerate(rounds[:-1]):
            if n_rounds < get_min_prefix_rounds(model.final):
                rounds_param = str(get_rounds_parameter(model.final))
                name = get_full_param_name(task.model, rounds_param)
                shorter = clone(task.model).set_params(**{name: n_rounds})
                refitted[stage] = fit(model=shorter).final
        return replace(model, rounds=rounds, refitted=refitted)

    def _score_model(
        self,
        task: Task,
        model: StagedModel,
        preprocessed: PreprocessedFold,
        train: Subset,
        validation: Subset,
        result: FoldResult,
    ) -> None:
        """Compute all metrics of the fitted `model`, and store them in `result`."""
        problem = self.problem
        rule = task.spec.rule
        performance = problem.metrics[problem.performance]
        seed = problem.folds.seed
        cache = self._perturbed_table_cache.get_fold_cache(task.fold, preprocessed)
        needs_calibration = (
            task.spec.mitigation and task.spec.mitigation.needs_calibration
        )
        if needs_calibration and hasattr(model.final, "predict_proba"):
            model = CalibratedStages(
                **vars(model),
                validation=validation,
                X_validation=preprocessed.X_validation,
            )
        context = ScoringContext(
            model, validation, preprocessed.X_validation, performance, seed, cache
        )
        if task.layout and rule.is_searched:
            rules = task.layout.rules
        else:
            rules = tuple(
                stage.fit_rules(rule) for stage in context.get_stage_predictions()
            )
        applied_rules = rules
        if isinstance(model, CalibratedStages) and type(rule) is FixedThreshold:
            applied_rules = tuple(
                [
                    calibrate_rule(
                        rule, model.get_calibration(stage), problem.data.target
                    )
                ]
                for stage in range(len(rules))
            )
        context.set_rules(applied_rules)
        stages = context.get_stage_predictions()
        if context.is_classifier:
            # A metric that needs the counts raises this error again, and reports it.
            with suppress(Exception):
                counts = np.concatenate([s.stacked_counts for s in stages])
                if is_sparse(counts):
                    result.sparse_counts = counts
                else:
                    result.columns["counts"] = counts
        self._compute_metrics(context, "test", result)
        # A count metric's terms follow from the counts. Other terms ignore the rule.
        fairness = problem.additive_fairness
        needs_terms = fairness and not isinstance(fairness, CountMetric)
        if needs_terms and fairness.name not in result.errors:
            single_rule_stages = [replace(s, rules=s.rules[:1]) for s in stages]
            terms = [fairness.compute_terms(stage) for stage in single_rule_stages]
            result.columns["terms"] = np.concatenate(terms)
        if problem.jackknife and problem.fairness not in result.errors:
            # A custom metric may be undefined on part of a fold; then folds are tested.
            with suppress(Exception):
                terms = [problem.jackknife.compute_terms(s, task.fold) for s in stages]
                result.columns["jackknife_terms"] = np.concatenate(terms)
        if problem.return_train_score:
            X_train = apply_transformers(model.steps, train.X)
            context = ScoringContext(model, train, X_train, performance, seed)
            context.set_rules(applied_rules)
            self._compute_metrics(context, "train", result)
        n_fitted = get_fitted_rounds(model.final) if model.rounds else 0
        result.layout = ResultLayout(model.rounds, rules, n_fitted)

    def _compute_metrics(
        self, context: ScoringContext, side: str, result: FoldResult
    ) -> None:
        """Store each metric in `result`, prefixed by `side`: "test" or "train"."""
        for name, metric in self.problem.metrics.items():
            if side == "test" or metric.applies_to_training:
                with self._capture_errors(name, result):
                    by_stage = metric.compute_by_stage(context)
                    result.columns[f"{side}_{name}"] = np.concatenate(by_stage)
        for name, values in context.additional_scores.items():
            result.columns[f"{side}_{name}"] = values

    @contextmanager
    def _capture_errors(self, key: str, result: FoldResult) -> Iterator[None]:
        """Store a traceback as `result.errors[key]`, unless error_score="raise"."""
        try:
            yield
        except Exception:
            if self.problem.error_score == "raise":
                raise
            result.errors[key] = format_exc()
