"""A model's predictions for a subset, computed lazily and shared by all metrics."""

from collections.abc import Callable, Collection, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skfair_search._data.dataset import Subset
from skfair_search._data.target import Target
from skfair_search._estimators.boosting_rounds import is_boosted
from skfair_search._estimators.class_scores import SCORE_METHODS, compute_class_scores
from skfair_search._metrics.confusion.counts import count_by_rule, count_by_threshold
from skfair_search._metrics.confusion.sparse_counts import pack_counts, unpack_counts
from skfair_search._metrics.precomputed_model import PrecomputedModel
from skfair_search._thresholds.decision_rule_classifier import wrap_with_rule
from skfair_search._thresholds.rules import DecisionRule, FixedThreshold
from skfair_search._thresholds.threshold_grids import predict_at_base_rates
from skfair_search._utils.sklearn_compat import _safe_indexing

_MIN_PROBABILITY = 1e-12


def encode_one_hot(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the float indicator matrix of `codes`, of shape (n_samples, n_classes)."""
    return 1.0 * (codes[:, None] == np.arange(n_classes))


@dataclass(frozen=True)
class Predictions:
    """One model's predictions for `subset`, under each of the decision `rules`.

    `model` determines which methods exist, and `get_response(method)` returns their
    output. `get_X` and `get_estimator` return the raw samples and the complete fitted
    estimator, which only some scorers need.
    """

    model: Any
    get_response: Callable[[str], Any]
    subset: Subset
    get_X: Callable[[], Any]
    get_estimator: Callable[[], Any]
    rules: Sequence[DecisionRule] = (DecisionRule(),)
    prefers_probabilities: bool = False

    @property
    def target(self) -> Target:
        return self.subset.data.target

    def take(self, indices: np.ndarray) -> Predictions:
        """Return the predictions for the samples at `indices`."""
        return replace(
            self,
            get_response=lambda method: _safe_indexing(
                self.get_response(method), indices
            ),
            subset=self.subset.take(indices),
            get_X=lambda: _safe_indexing(self.get_X(), indices),
        )

    @cached_property
    def by_attribute(self) -> list[Predictions]:
        """The same predictions, with each of the sensitive attributes alone."""
        indices = range(len(self.subset.data.sensitive.attributes))
        return [replace(self, subset=self.subset.select_attribute(i)) for i in indices]

    def fit_rules(self, rule: DecisionRule) -> list[DecisionRule]:
        """Return the concrete decision rules that `rule` yields on these scores."""
        return rule.fit_rules(self.model, lambda: self.scores, self.subset)

    @cached_property
    def counts(self) -> np.ndarray:
        """The confusion counts by the primary attribute's groups, for each rule."""
        return pack_counts(self._count_confusions(self.subset))

    def count_by_block(self, block_indices: np.ndarray, n_blocks: int) -> np.ndarray:
        """Return the dense counts of all attributes in each block of samples.

        The shape is (n_rules, n_blocks, n_groups, n_classes, 4). Groups must be known.
        """
        tables = []
        for attribute in self.subset.data.sensitive.attributes:
            n_groups = len(attribute.names) + 1
            group_indices = attribute.codes[self.subset.indices] % n_groups
            # Each pair of a block and a group is counted as a group, in one pass.
            strata = block_indices * n_groups + group_indices
            stratified = self.subset.with_groups(strata, n_blocks * n_groups - 1)
            counts = np.array(list(self._count_confusions(stratified)))
            tables.append(counts.reshape(len(counts), n_blocks, n_groups, -1, 4))
        return np.concatenate(tables, axis=2)

    def _count_confusions(self, subset: Subset) -> Iterable[np.ndarray]:
        """Return the confusion counts by the groups of `subset`, for each rule."""
        thresholds = [r.value for r in self.rules if isinstance(r, FixedThreshold)]
        if not thresholds:
            return count_by_rule(subset, self.predictions)
        # All thresholds are counted in one pass.
        scores = self.scores[:, self.target.scored_class]
        return count_by_threshold(subset, scores, thresholds)

    @property
    def stacked_counts(self) -> np.ndarray:
        """The counts of all attributes, as a search stores them."""
        if len(self.subset.data.sensitive.attributes) == 1:
            return self.counts
        counts = [predictions.counts for predictions in self.by_attribute]
        return pack_counts(
            np.concatenate(list(map(unpack_counts, tables))) / len(tables)
            for tables in zip(*counts, strict=True)
        )

    @cached_property
    def scores(self) -> np.ndarray:
        """The scores that rules apply to, with one column for each class of `y`."""
        return compute_class_scores(self.model, self.get_response, self.target.classes)

    @cached_property
    def predictions(self) -> np.ndarray:
        """Class codes or a regression's values, of shape (n_rules, n_samples)."""
        if self.rules[0].threshold is not None:
            predict_by_rule = type(self.rules[0]).predict_by_rule
            return predict_by_rule(self.rules, self.scores, self.target.scored_class)
        y_pred = self.get_response("predict")
        if self.target.is_classification:
            return self.target.encode(y_pred)[None]
        return np.asarray(y_pred, dtype=float).reshape(1, -1)

    @cached_property
    def output(self) -> np.ndarray:
        """Finite floats of shape (n_samples, m), on the model's additive scale.

        That is the decision function or log-odds, else probabilities, else 0/1
        labels; for a regressor, its predictions. A binary classifier has m = 1,
        increasing toward class code 1, and a multiclass one has m = n_classes.
        """
        if not self.target.is_classification:
            y_pred = np.asarray(self.get_response("predict"), dtype=float)
            return y_pred.reshape(len(y_pred), -1)
        if self.prefers_probabilities and is_boosted(self.model):
            logs = np.log(self.scores.clip(min=_MIN_PROBABILITY))
            output = logs - logs.mean(axis=1, keepdims=True)
        elif hasattr(self.model, "decision_function"):
            margins = np.asarray(self.get_response("decision_function"), dtype=float)
            return margins.reshape(len(margins), -1)
        elif hasattr(self.model, "predict_proba"):
            output = self.scores
        else:
            output = encode_one_hot(self.predictions[0], self.target.n_classes)
        return output[:, 1:] if self.target.n_classes == 2 else output

    @property
    def scores_or_values(self) -> np.ndarray:
        """A classifier's scores, or a regressor's predictions."""
        return self.scores if self.target.is_classification else self.predictions[0]

    def get_labels(self, rule: int) -> Any:
        """Return the deployed model's `predict` output under the `rule` index."""
        if self.rules[rule].threshold is None:
            return self.get_response("predict")
        assert self.target.classes is not None
        return self.target.classes[self.predictions[rule]]

    def make_precomputed_model(
        self, rule: int, methods: Collection[str], is_rank_based: bool
    ) -> PrecomputedModel:
        """Return an estimator for a scorer that calls any one of `methods`.

        If the scorer `is_rank_based`, it is steered to `predict_proba`, whose output is
        already computed for all boosting stages.
        """
        available = {method for method in methods if hasattr(self.model, method)}
        if is_rank_based and "predict_proba" in available and self._preserves_ranks:
            available.discard("decision_function")
        # CatBoost's regressor has an empty classes_.
        classes = None
        if not self.target.is_regression:
            classes = getattr(self.model, "classes_", self.target.classes)

        def get_response(method: str) -> Any:
            """Return a copy of the output of `method`, with the labels of `rule`."""
            if method == "predict":
                return deepcopy(self.get_labels(rule))
            return deepcopy(self.get_response(method))

        return PrecomputedModel(get_response, available, classes)

    @property
    def _preserves_ranks(self) -> bool:
        """Whether the probabilities order the samples as the decision function does.

        Near 0 and 1, different margins round to the same probability.
        """
        is_binary = self.target.n_classes == 2
        return self.prefers_probabilities and is_binary and self.scores.min() > 1e-6

    def predict_at_base_rates(self) -> Predictions:
        """Return predictions in which each class is predicted as often as it occurs."""
        if not any(hasattr(self.model, method) for method in SCORE_METHODS):
            return replace(self, rules=(DecisionRule(),))
        assert self.target.classes is not None
        subset = self.subset
        codes = predict_at_base_rates(self.scores, subset.target, subset.weights)
        labels = self.target.classes[codes]

        def get_response(method: str) -> Any:
            return labels if method == "predict" else self.get_response(method)

        return replace(self, get_response=get_response, rules=(DecisionRule(),))

    def get_deployed_model(self, rule: int) -> Any:
        """Return the fitted model as it would be deployed, with its preprocessing."""
        return wrap_with_rule(self.get_estimator(), self.rules[rule], self.target)
