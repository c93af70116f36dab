"""Read-only access to a fitted search, for summaries, plots and reports."""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skfair_search._estimators.candidates import configure_estimator
from skfair_search._estimators.training.regression_training import ADJUSTMENT_PARAMETERS
from skfair_search._metrics.confusion.rates import SELECTION_RATE, TRUE_POSITIVE_RATE
from skfair_search._metrics.metric import resolve_alias
from skfair_search._reporting.formatting import (
    describe_value,
    format_number,
    get_model_name,
    get_score_method_name,
    get_scorer_name,
    is_estimator,
    shorten_param_names,
)
from skfair_search._reporting.plots.style import BASELINE, BEST_SCORING, SELECTED
from skfair_search._selection.constraints import Constraint
from skfair_search._selection.results import Results
from skfair_search._utils.messages import suggest_names

FIT_TIME = "fit_time"
NOT_SET = "not set"
_MAX_DISPLAYED_METRICS = 4


class SearchView:
    """A fitted search's results, with labels and formatted values.

    An `index` refers to `cv_results_`, and masks have shape (n_results,). `search` is
    a shallow copy with the parameters of the last `fit`, unaffected by `set_params`.
    `selected_index` is None if the search was interrupted or selected no model.
    `sample_sizes` is None for a search that an earlier release saved.
    """

    def __init__(self, search: Any) -> None:
        check_is_fitted(search, "cv_results_")
        if not hasattr(search, "pareto_front_"):
            raise TypeError(
                "Expected a search of skfair_search, such as FairRandomSearchCV, not "
                f"a {type(search).__name__}."
            )
        self.search = object.__new__(type(search))
        vars(self.search).update(vars(search) | search._params_at_fit)
        self.cv_results = search.cv_results_
        self.params: list[dict[str, Any]] = self.cv_results["params"]
        self.objectives: list[str] = search.objectives_
        self.greater_is_better: dict[str, bool] = search.greater_is_better_
        self.is_valid: np.ndarray = ~self.cv_results["failed"]
        self.is_eligible: np.ndarray = self.cv_results["is_eligible"]
        self.is_pareto: np.ndarray = self.cv_results["is_pareto"]
        self.front_indices: np.ndarray = search.pareto_front_["index"]
        self.selected_index: int | None = getattr(search, "best_index_", None)
        self.sample_sizes = getattr(search, "sample_sizes_", None)
        all_false = np.zeros(len(self), dtype=bool)
        self.is_baseline: np.ndarray = self.cv_results.get("is_baseline", all_false)
        self.is_pruned: np.ndarray = self.cv_results.get("pruned", all_false)
        self.is_valid_candidate = self.is_valid & ~self.is_baseline
        self.results: Results = search._load_results()
        self.baseline_index = self.results.baseline_index

    def __len__(self) -> int:
        return len(self.params)

    @cached_property
    def best_scoring_index(self) -> int | None:
        """The result that `alpha=1` selects; None if only the score is measured."""
        has_tradeoff = self.search.fairness_metric_ or self.search.constraints_
        if has_tradeoff and self.is_valid.any():
            return self.search.select(alpha=1)
        return None

    @property
    def loss_reference_index(self) -> int | None:
        """The result from whose score `max_loss` is measured."""
        if self.baseline_index is None:
            return self.best_scoring_index
        return self.baseline_index

    @property
    def index_by_role(self) -> dict[str, int]:
        """The selected, best-scoring and baseline results that exist, by label."""
        indices = {
            SELECTED: self.selected_index,
            BEST_SCORING: self.best_scoring_index,
            BASELINE: self.baseline_index,
        }
        return {role: index for role, index in indices.items() if index is not None}

    @property
    def reference_index_by_role(self) -> dict[str, int]:
        """The entries of `index_by_role` to compare the selected model with."""
        return {
            role: index
            for role, index in self.index_by_role.items()
            if index != self.selected_index and self.is_valid[index]
        }

    def get_roles(self, index: int) -> list[str]:
        """Return the labels in `index_by_role` that apply to a result."""
        return [role for role, other in self.index_by_role.items() if other == index]

    @property
    def primary_metrics(self) -> list[str]:
        """The primary scorer, and the primary fairness metric if there is one."""
        names = (self.objectives[0], self.search.fairness_metric_)
        return [name for name in names if name]

    @property
    def key_metrics(self) -> list[str]:
        """The objectives, the primary fairness metric and the constrained metrics."""
        names = [*self.objectives, *self.primary_metrics, *self.search.constraints_]
        return list(dict.fromkeys(names))

    @property
    def displayed_metrics(self) -> list[str]:
        """The first few `key_metrics`, with the primary ones first."""
        names = dict.fromkeys(self.primary_metrics + self.key_metrics)
        return list(names)[:_MAX_DISPLAYED_METRICS]

    @cached_property
    def attribute_metrics(self) -> dict[str, str]:
        """The primary fairness metric's name by attribute, if there are several."""
        prefix = f"{self.search.fairness_metric_}["
        names = {
            name.removeprefix(prefix).removesuffix("]"): name
            for name in self.greater_is_better
            if name.startswith(prefix)
        }
        # Skip the two estimates of an estimated attribute, such as "race, linear".
        return {
            attribute: name
            for attribute, name in names.items()
            if attribute.rpartition(", ")[0] not in names
        }

    @cached_property
    def param_names(self) -> dict[str, str]:
        """The short display name of each searched parameter, by its full name."""
        names = dict.fromkeys(name for params in self.params for name in params)
        return shorten_param_names(names)

    def resolve_metric_name(self, alias: str) -> str:
        """Validate a metric name, resolving the aliases "score" and "fairness"."""
        names = [*self.greater_is_better, FIT_TIME]
        fairness = self.search.fairness_metric_
        name = resolve_alias(alias, self.objectives[0], fairness, names)
        if name not in names:
            aliases = ["score", "fairness"] if fairness else ["score"]
            suggestion = suggest_names(alias, aliases + names)
            raise ValueError(f"The search did not measure {alias!r}. {suggestion}")
        return name

    def get_mean(self, name: str) -> np.ndarray:
        """Return a metric's mean over the folds, with NaN for failed results."""
        values = self._get_column("mean", name)
        return np.where(self.is_valid & np.isfinite(values), values, np.nan)

    def get_std(self, name: str) -> np.ndarray:
        """Return a metric's standard deviation over the folds."""
        return self._get_column("std", name)

    def get_sign(self, name: str) -> int:
        """Return 1 if greater values of a metric are better, else -1."""
        return 1 if self.greater_is_better.get(name) else -1

    def get_constraints(self, name: str) -> list[Constraint]:
        """Return the lower and upper bounds that constrain a metric."""
        return [bound for bound in self.results.criteria.bounds if bound.metric == name]

    def get_signed_means(self, names: list[str]) -> np.ndarray:
        """Return means of shape (n_results, n_names), negated where lower is better."""
        columns = [self.get_sign(name) * self.get_mean(name) for name in names]
        return np.column_stack(columns)

    def compute_gain(self, name: str, reference_index: int) -> np.ndarray:
        """Return each result's improvement on a reference result in a metric.

        Differences within floating-point error are 0.
        """
        values = self.results.criteria.to_gains(name, self.get_mean(name))
        reference = values[reference_index]
        is_tied = np.isclose(values, reference, rtol=1e-12, atol=0)
        return np.where(is_tied, 0, values - reference)

    def compute_rare_class_rates(self, index: int) -> tuple[float, float] | None:
        """Return a result's selection rate and base rate of the minority class.

        It is None unless fairness is measured on a binary classifier's decisions.
        """
        criteria = self.results.criteria
        if not (criteria.fairness and criteria.is_classification):
            return None
        counts = self.results.get_column("counts")[index].sum(axis=0).sum(axis=0)
        if len(counts) != 2 or not criteria.metrics[criteria.fairness].depends_on_cut:
            return None
        n_predicted, n_samples = SELECTION_RATE.compute_terms(counts)
        _, n_true = TRUE_POSITIVE_RATE.compute_terms(counts)
        rare = np.argmin(n_true)
        return n_predicted[rare] / n_samples[rare], n_true[rare] / n_samples[rare]

    def get_label(self, name: str) -> str:
        """Return a metric's display name; that of "score" is the scorer's name."""
        if name == "score":
            return self._scorer_name
        return "fit time in seconds" if name == FIT_TIME else name

    def describe_direction(self, name: str) -> str | None:
        """Return "higher is better", "lower is better", or None if neither is."""
        if name == "selection_rate" and name not in self.objectives:
            return None
        return "higher is better" if self.get_sign(name) > 0 else "lower is better"

    def get_axis_label(self, name: str, separator: str = " ") -> str:
        """Return a metric's display name, followed by its direction in parentheses."""
        label = self.get_label(name)
        direction = self.describe_direction(name)
        return f"{label}{separator}({direction})" if direction else label

    def format_estimate(self, name: str, index: int) -> str:
        """Format a result's mean in a metric, with its standard deviation if known."""
        mean = self._get_column("mean", name)[index] if self.is_valid[index] else np.nan
        if self.is_pruned[index]:
            return f"about {format_number(mean, 3)}"
        if self.search.n_splits_ == 1 or not np.isfinite(mean):
            return format_number(mean)
        return f"{format_number(mean)} ± {format_number(self.get_std(name)[index], 2)}"

    def make_estimator(self, index: int) -> Any:
        """Return a result's estimator, which is unfitted unless it is frozen."""
        if index == self.baseline_index:
            return configure_estimator(self.search.baseline, {})
        return configure_estimator(self.search.estimator, self.params[index])

    def has_decision_rule(self, index: int) -> bool:
        """Return whether a result has a decision threshold or class weights."""
        threshold = self.cv_results["threshold"][index]
        return isinstance(threshold, tuple) or not np.isnan(threshold)

    def get_settings(self, index: int) -> dict[str, str]:
        """Return a result's parameters, exclusion, decision rule and size as text."""
        settings = {
            self.param_names[name]: self.param_texts[name][index]
            for name in self.params[index]
        }
        if index == self.baseline_index:
            settings["model in use"] = get_model_name(self.search.baseline)
        excluded_features = self.cv_results.get("excluded_features")
        if excluded_features is not None and excluded_features[index]:
            settings["excluded features"] = describe_value(excluded_features[index])
        if self.has_decision_rule(index):
            threshold = self.cv_results["threshold"][index]
            if index == self.selected_index:
                # cv_results_ has the mean over folds, not the deployed threshold.
                threshold = self.search.best_threshold_
            is_multiclass = isinstance(threshold, tuple)
            label = "class weights" if is_multiclass else "decision threshold"
            settings[label] = describe_value(threshold)
        if len(self.training_sizes) > 1:
            n_resources = self.cv_results["n_resources"][index]
            settings["training samples per fold"] = f"{n_resources:,}"
        return settings

    def get_group_costs(self, index: int) -> dict[Any, dict[Any, float]] | None:
        """Return a result's misclassification costs by group and label, if any."""
        costs = self.cv_results.get("group_costs")
        return None if costs is None else costs[index]

    def describe_settings(self, index: int) -> str:
        """Return `get_settings` as one line of `name=value` pairs."""
        parts = [f"{name}={text}" for name, text in self.get_settings(index).items()]
        if self.get_group_costs(index):
            parts.append("with group costs")
        for name in ADJUSTMENT_PARAMETERS:
            if name in self.cv_results and self.cv_results[name][index]:
                parts.append(f"with {name.replace('_', ' ')}")
        return ", ".join(parts)

    @cached_property
    def training_sizes(self) -> np.ndarray:
        """The distinct values of `n_resources` among the candidates, ascending."""
        return np.unique(self.cv_results["n_resources"][~self.is_baseline])

    @cached_property
    def param_texts(self) -> dict[str, list[str]]:
        """Each parameter's value in each result, as text."""
        return {name: _format_param(self.params, name) for name in self.param_names}

    @cached_property
    def model_families(self) -> list[str]:
        """Each result's model name.

        If all are equal, the parameters specific to the result's branch of the search
        space are appended.
        """
        all_params = list(self.params)
        if self.baseline_index is not None:
            # The baseline has a separate marker, and must not count as a family.
            all_params[self.baseline_index] = all_params[0]
        estimator_params = dict.fromkeys(
            key for params in self.params for key in params if is_estimator(params[key])
        )
        families = []
        for params in all_params:
            models = [params[name] for name in estimator_params if name in params]
            names = map(get_model_name, models or [self.search.estimator])
            families.append(" + ".join(names))
        if len(set(families)) > 1:
            return families
        space = self.search.param_distributions
        branches = [space] if isinstance(space, dict) else space
        optional = set().union(*branches) - set.intersection(*map(set, branches))
        for index, params in enumerate(all_params):
            present = [self.param_names[key] for key in sorted(optional & set(params))]
            if present:
                families[index] += f" with {', '.join(present)}"
        return families

    @cached_property
    def _scorer_name(self) -> str:
        """The display name of the primary score, derived from `scoring`."""
        scoring = self.search.scoring
        if scoring is None:
            indices = np.flatnonzero(self.is_valid_candidate).tolist()
            index_by_family = {self.model_families[index]: index for index in indices}
            estimators = map(self.make_estimator, index_by_family.values())
            names = set(map(get_score_method_name, estimators))
            return names.pop() if len(names) == 1 else "each model's own score"
        if callable(scoring):
            # If the callable returns a dict, refit names the primary score.
            refit = self.search.refit
            return refit if isinstance(refit, str) else get_scorer_name(scoring)
        return scoring if isinstance(scoring, str) else "score"

    def _get_column(self, statistic: str, name: str) -> np.ndarray:
        """Return a metric's "mean" or "std" column of `cv_results_`."""
        if name == FIT_TIME and name not in self.greater_is_better:
            return self.cv_results[f"{statistic}_{name}"]
        return self.cv_results[f"{statistic}_test_{name}"]


def _format_param(all_params: list[dict[str, Any]], name: str) -> list[str]:
    """Format a parameter in each result; estimators by class name if unambiguous."""
    # Thousands of results share a few estimators, which are slow to describe.
    values = {id(params[name]): params[name] for params in all_params if name in params}
    full = {key: describe_value(value) for key, value in values.items()}
    brief = {key: get_model_name(value) for key, value in values.items()}
    texts = brief if len(set(brief.values())) == len(set(full.values())) else full
    return [
        texts[id(params[name])] if name in params else NOT_SET for params in all_params
    ]
