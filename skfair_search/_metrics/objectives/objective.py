"""Objectives beyond performance and fairness: built-in and user-defined."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from skfair_search._data.columns import count_columns
from skfair_search._data.dataset import Dataset
from skfair_search._metrics.bounds.holdout import DIRECT, Bound, Holdout
from skfair_search._metrics.metric import Metric
from skfair_search._metrics.objectives import (
    adversarial,
    inference_cost,
    interpretability,
    robustness,
)
from skfair_search._metrics.objectives.table_editing import encode_columns
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._stats.means import compute_effective_size
from skfair_search._utils.messages import suggest_names
from skfair_search._utils.signatures import get_signature
from skfair_search._utils.sklearn_compat import Interval

_MAX_EFFECT_COLUMNS = 1000
_SAMPLING_ASSUMPTION = "the objective means its average over samples of this size"
_TIMING_ASSUMPTION = "the model will run on this machine, under the same load"


def _check_tabular(name: str, X: Any, y: Any) -> None:
    """Raise unless `X` is two-dimensional, as the objective `name` requires."""
    if not count_columns(X):
        raise ValueError(
            f"The objective {name!r} is measured on the columns of X, but X is not a "
            "two-dimensional table. Pass a data frame or matrix, or drop the objective."
        )


def _check_column_count(name: str, X: Any, y: Any) -> None:
    """Raise if `X` has more than `_MAX_EFFECT_COLUMNS` columns."""
    if count_columns(X) > _MAX_EFFECT_COLUMNS:
        raise ValueError(
            f"The objective {name!r} estimates one effect per column, for at most "
            f"{_MAX_EFFECT_COLUMNS} columns, but X has {count_columns(X)}. Select "
            "columns before the search, or use 'features_used'."
        )


def _check_numeric_column(name: str, X: Any, y: Any) -> None:
    """Raise unless `X` has a numeric column that is not constant."""
    if not any(column.is_numeric for column in encode_columns(X)):
        raise ValueError(
            f"The objective {name!r} perturbs numeric columns, but X has none that "
            "varies. Give numbers a numeric dtype, or use 'shift_sensitivity'."
        )


def _check_single_target(name: str, X: Any, y: Any) -> None:
    """Raise unless `y` has exactly one value per sample."""
    if y is None or count_columns(y) > 1:
        raise ValueError(
            f"The objective {name!r} pushes each sample away from its true value, so "
            "it needs y with one value per sample. Use 'perturbation_sensitivity' "
            "instead."
        )


@dataclass(frozen=True)
class _BuiltIn:
    """A built-in objective: `measure(context, **settings)` and its input checks."""

    measure: Callable[..., list[np.ndarray]]
    checks: tuple[Callable[[str, Any, Any], None], ...] = ()
    uses_scorer: bool = False


_BUILT_INS = {
    "main_effect_complexity": _BuiltIn(
        interpretability.measure_main_effect_complexity,
        (_check_tabular, _check_column_count),
    ),
    "interaction_strength": _BuiltIn(
        interpretability.measure_interaction_strength,
        (_check_tabular, _check_column_count),
    ),
    "features_used": _BuiltIn(
        interpretability.measure_features_used, (_check_tabular,)
    ),
    "perturbation_sensitivity": _BuiltIn(
        robustness.measure_perturbation_sensitivity,
        (_check_tabular, _check_numeric_column),
        uses_scorer=True,
    ),
    "adversarial_sensitivity": _BuiltIn(
        adversarial.measure_adversarial_sensitivity,
        (_check_tabular, _check_numeric_column, _check_single_target),
        uses_scorer=True,
    ),
    "shift_sensitivity": _BuiltIn(
        robustness.measure_shift_sensitivity, (_check_tabular,), uses_scorer=True
    ),
    "predict_time": _BuiltIn(inference_cost.measure_predict_time),
    "model_size": _BuiltIn(inference_cost.measure_model_size),
}
OBJECTIVE_NAMES = tuple(_BUILT_INS)

_POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
_SETTING_RANGES = {
    "epsilon": Interval(Real, 0, None, closed="left"),
    "factor": Interval(Real, 1, None, closed="left"),
    "max_columns": _POSITIVE_INTEGER,
    "max_segments": _POSITIVE_INTEGER,
    "n_bins": _POSITIVE_INTEGER,
    "n_repeats": _POSITIVE_INTEGER,
    "n_samples": Interval(Integral, 2, None, closed="left"),
    "r2": Interval(Real, 0, 1, closed="right"),
}


@dataclass(frozen=True)
class Objective(Metric):
    """An additional quantity for a search to optimize; made by :func:`make_objective`.

    Attributes
    ----------
    name : str
        The name in ``cv_results_`` and in ``constraints``.
    greater_is_better : bool
        The direction in which the objective improves.
    func : str or callable
        The name of a built-in objective, or ``func(estimator, X, y, **settings)``.
    settings : dict
        Keywords for `func`.

    Examples
    --------
    >>> from skfair_search import make_objective
    >>> make_objective("model_size").depends_on_cut
    False
    """

    applies_to_training = False
    # Each resample needs new predictions, whereas other metrics only recount.
    n_resamples = 30
    is_skewed = True
    name: str
    greater_is_better: bool
    func: str | Callable[..., float]
    settings: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def depends_on_cut(self) -> bool:
        """Whether the decision threshold can change the value."""
        return not isinstance(self.func, str) or _BUILT_INS[self.func].uses_scorer

    @property
    def needs_labels(self) -> bool:
        """Whether it needs ``y``. A custom function may accept ``y=None``."""
        return isinstance(self.func, str) and _BUILT_INS[self.func].uses_scorer

    @property
    def is_repeatable(self) -> bool:
        """Whether an equal model always gets an equal value."""
        return self.func != "predict_time"

    def check_inputs(self, data: Dataset, models: Sequence[Any]) -> None:
        """Raise a ValueError if the objective cannot be measured on this input."""
        checks = _BUILT_INS[self.func].checks if isinstance(self.func, str) else ()
        if checks and data.pairwise:
            raise ValueError(
                f"The objective {self.name!r} edits the columns of X, which a "
                "precomputed kernel does not have."
            )
        for check in checks:
            check(self.name, data.X, data.y)

    def compute_by_stage(self, context: ScoringContext) -> list[np.ndarray]:
        """Return, for each stage of a fit, the value under each of its rules."""
        if isinstance(self.func, str):
            return _BUILT_INS[self.func].measure(context, **self.settings)
        values = []
        for stage, n_rules in enumerate(context.n_rules):
            stage_values = np.empty(n_rules)
            for rule in range(n_rules):
                X, y = deepcopy((context.X, context.y))
                result = self.func(
                    context.get_deployed_model(stage, rule), X, y, **self.settings
                )
                stage_values[rule] = self._as_number(result)
            values.append(stage_values)
        return values

    def estimate_holdout_error(
        self, limit: float, per_fold: np.ndarray, fold_to_holdout: float
    ) -> np.ndarray:
        """Return the error of each model's value on the holdout, from its folds."""
        error = super().estimate_holdout_error(limit, per_fold, fold_to_holdout)
        if self.func != "model_size":
            return error
        # A final model that trains on more samples than a fold can be 25% larger.
        return np.maximum(error, 0.05 * abs(limit))

    def explain_missing_bound(self, holdout: Holdout) -> str | None:
        """Return why no model's value can be bounded on these samples, if so."""
        if self.func == "model_size":
            return None
        return super().explain_missing_bound(holdout)

    def compute_bound(self, context: ScoringContext, holdout: Holdout) -> Bound:
        """Return the bootstrap confidence bound, or the exact "model_size"."""
        if self.func == "model_size":
            return Bound(self.compute_estimate(context), DIRECT)
        bound = super().compute_bound(context, holdout)
        if bound.failure_reason:
            return bound
        assumption = _SAMPLING_ASSUMPTION if self.is_repeatable else _TIMING_ASSUMPTION
        return replace(bound, assumptions=(*bound.assumptions, assumption))

    def compute_unseen_penalty(
        self, value: float, margin: float, context: ScoringContext, holdout: Holdout
    ) -> float:
        """Return the amount to add to the bootstrap `margin` for unseen samples."""
        # A count can increase by a whole step even if no resample shows that.
        if self.func == "main_effect_complexity":
            return 1.0
        if self.func == "features_used":
            return 1 / count_columns(context.X)
        effective_size = compute_effective_size(holdout.weights, holdout.cluster_codes)
        unseen_fraction = holdout.n_unseen_clusters / effective_size
        if self.func == "interaction_strength":
            # With a rare class, a few samples dominate the variance: double the error.
            return margin + unseen_fraction
        is_rate = context.is_classifier and self.is_repeatable
        return unseen_fraction * max(abs(value), is_rate)

    def _as_number(self, result: Any) -> float:
        """Return `result` as a float; raise TypeError unless it is a real scalar."""
        if np.ndim(result) or np.asarray(result).dtype.kind not in "biuf":
            raise TypeError(
                f"The objective {self.name!r} must return one number, not {result!r}."
            )
        return float(result)


def make_objective(
    func_or_name: str | Callable[..., float],
    *,
    greater_is_better: bool = False,
    name: str | None = None,
    **settings: Any,
) -> Objective:
    """Make an objective from a function, or change the settings of a built-in one.

    Parameters
    ----------
    func_or_name : str or callable
        The name of a built-in objective (see :doc:`/objectives`), or a function
        ``func(estimator, X, y, **settings)`` that returns one number. It gets each
        model as it would be deployed, and all samples of the validation fold.
    greater_is_better : bool, default=False
        Whether to maximize the function. Built-in objectives are always minimized.
    name : str, default=None
        The name in ``cv_results_``. By default, that of the function or built-in.
    **settings : dict
        Keywords for the function, or settings of the built-in objective.

    Returns
    -------
    Objective
        An item for the ``objectives`` parameter of a search.

    Examples
    --------
    >>> from skfair_search import make_objective
    >>> make_objective("perturbation_sensitivity", epsilon=0.05).settings
    {'epsilon': 0.05}
    >>> def positive_rate(estimator, X, y):
    ...     return (estimator.predict(X) == 1).mean()
    >>> make_objective(positive_rate).name
    'positive_rate'
    """
    if not isinstance(greater_is_better, bool | np.bool_):
        raise TypeError(f"greater_is_better must be a bool, not {greater_is_better!r}.")
    if isinstance(func_or_name, str):
        _check_built_in(func_or_name, greater_is_better, settings)
        default_name = func_or_name
    else:
        _check_function(func_or_name, settings)
        default_name = getattr(func_or_name, "__name__", type(func_or_name).__name__)
    if name is not None and not (isinstance(name, str) and name):
        raise TypeError(f"name must be a non-empty string, not {name!r}.")
    return Objective(
        name or default_name, bool(greater_is_better), func_or_name, settings
    )


def _check_built_in(name: str, greater_is_better: bool, settings: dict) -> None:
    """Raise unless `name` is a built-in objective that accepts these arguments."""
    if name not in _BUILT_INS:
        raise ValueError(
            f"Unknown objective {name!r}. {suggest_names(name, _BUILT_INS)}"
        )
    if greater_is_better:
        raise ValueError(
            f"{name!r} is always minimized. Remove greater_is_better=True."
        )
    _, *keywords = get_signature(_BUILT_INS[name].measure).parameters.values()
    defaults = {keyword.name: keyword.default for keyword in keywords}
    for key, value in settings.items():
        if key not in defaults:
            hint = suggest_names(key, defaults) if defaults else "It takes none."
            raise ValueError(f"The objective {name!r} has no setting {key!r}. {hint}")
        valid_range = _SETTING_RANGES[key]
        if value is not defaults[key] and not valid_range.is_satisfied_by(value):
            raise ValueError(f"{key} of {name!r} must be {valid_range}, not {value!r}.")


def _check_function(func: Any, settings: dict) -> None:
    """Raise a TypeError unless `func(estimator, X, y, **settings)` is a valid call."""
    try:
        get_signature(func).bind("estimator", "X", "y", **settings)
    except TypeError as error:
        raise TypeError(
            "An objective is the name of a built-in one, or a function that can be "
            f"called as func(estimator, X, y, **settings); {func!r} is not: {error}."
        ) from error
