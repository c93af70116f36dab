"""Testing constraints on samples that were not used to train or select the model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skfair_search._certification.certificate_message import tabulate_certificate
from skfair_search._certification.remedies import suggest_remedies
from skfair_search._data.hashing.fingerprints import compute_data_fingerprint
from skfair_search._estimators.deployed_model import get_fitted_threshold
from skfair_search._metrics.bounds.holdout import (
    BOOTSTRAP,
    DIRECT,
    MEANS,
    Bound,
    Holdout,
)
from skfair_search._metrics.confusion.rates import SELECTION_RATE
from skfair_search._metrics.fairness.disparities import RateDisparity
from skfair_search._metrics.fairness.worst_attribute import WorstAttribute
from skfair_search._metrics.metric import Metric
from skfair_search._metrics.predictions import Predictions
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._selection.constraints import (
    Constraints,
    expand_constraints,
)

_CONSTANT_PREDICTOR = (
    "The model is a constant predictor: it gives every sample the same class or value, "
    "so parity between groups is vacuous. Use a model whose predictions vary; for a "
    "classifier, set an operating point such as threshold={'selection_rate': 0.1}."
)
_NO_LABELS = "It needs labels, but y is None."


@dataclass(frozen=True)
class Certifier:
    """The test of a model against constraints, on a holdout.

    `has_copies` is True if the holdout's clusters are sets of duplicate samples.
    With a fitted `baseline`, the model must also have the `min_gains` over it.
    `scorer_name` is what messages call the metric "score".
    """

    holdout: Holdout
    metrics: dict[str, Metric]
    performance: str
    constraints: Constraints
    has_copies: bool
    baseline: Any = None
    min_gains: dict[str, float] = field(default_factory=dict)
    scorer_name: str | None = None

    def certify_model(self, model: Any) -> Bunch:
        """Return the certificate of a model that is deployed already."""
        context = self._make_context(model)
        certificate = self._run_tests(context, deployed_model=model)
        certificate.threshold = get_fitted_threshold(model)
        if hasattr(model, "predict"):
            (predictions,) = context.get_stage_predictions()
            certificate.fingerprints = compute_prediction_fingerprints(predictions)
        return certificate

    def certify_in_order(
        self, indices: Sequence[int], fit: Callable[[int], Any]
    ) -> Iterator[tuple[Any, Bunch]]:
        """Run a fixed-sequence test of the models `fit(index)`, until one fails.

        After each test, yield the last model that passed, or else the first that
        failed, with its certificate. The order is fixed beforehand, so the error rate
        is that of a single test, wherever the caller stops.
        """
        selected = None
        for n_tested, index in enumerate(indices, 1):
            model = fit(index)
            tested = list(indices[:n_tested])
            context = self._make_context(model)
            certificate = self._run_tests(context, index=index, tested=tested)
            if certificate.passed or selected is None:
                selected = model, certificate
            selected[1].tested = tested
            yield selected
            # A direct measurement, such as model size, is not a statistical test, so
            # its failure does not end the sequence.
            failed_directly = any(
                test.method == DIRECT and not test.passed
                for test in certificate.constraints.values()
            )
            if not (certificate.passed or failed_directly):
                break

    def _run_tests(
        self, context: ScoringContext, deployed_model: Any = None, **entries: Any
    ) -> Bunch:
        """Return the certificate of the model of `context`, with additional `entries`.

        It passes only if every constraint does, so several need no correction.
        """
        holdout = self.holdout
        sensitive = holdout.subset.data.sensitive
        metrics = {}
        tests = {}
        for constraint in expand_constraints(self.constraints, self.metrics):
            title = constraint.title
            metrics[title] = self.metrics[constraint.metric].with_direction(
                constraint.sign
            )
            tests[title] = self._test_bound(metrics[title], constraint.value, context)
        if self.baseline is not None:
            baseline_context = self._make_context(self.baseline)
            for name, min_gain in self.min_gains.items():
                title = f"gain in {name}"
                metrics[title] = self.metrics[name]
                tests[title] = self._test_bound(
                    metrics[title], min_gain, context, baseline_context
                )
        pairs = [(metrics[title], test) for title, test in tests.items()]
        certificate = Bunch(
            passed=all(test.passed for test in tests.values()),
            constraints=tests,
            confidence=holdout.confidence,
            approximate=any(test.approximate for test in tests.values()),
            n_rows=len(holdout.subset),
            has_copies=self.has_copies,
            groups=sensitive.get_labels(),
            excluded_groups=sensitive.excluded,
            scorer_name=self.scorer_name,
            advice=suggest_remedies(pairs, len(holdout.subset), deployed_model),
            **entries,
        )
        certificate.message = str(tabulate_certificate(certificate))
        return certificate

    def _make_context(self, model: Any) -> ScoringContext:
        """Return the scoring context of `model` on the holdout."""
        performance = self.metrics[self.performance]
        return ScoringContext.from_deployed_model(
            model, self.holdout.subset, performance, self.holdout.seed
        )

    def _test_bound(
        self,
        metric: Metric,
        limit: float,
        context: ScoringContext,
        baseline: ScoringContext | None = None,
    ) -> Bunch:
        """Compare the confidence bound of `metric` with `limit`.

        With `baseline`, the bound is that of the gain over the baseline. Return an
        entry of the certificate's `constraints`.
        """
        data = context.subset.data
        # An estimate may skip a group with no defined rate; a certificate may not.
        missing_groups = data.sensitive.get_labels(
            metric.find_groups_without_evidence(context)
        )
        failure_reason = metric.explain_missing_bound(self.holdout)
        if missing_groups:
            failure_reason = (
                f"More samples are needed: the groups {missing_groups} have none to "
                "measure it on. Or merge them, or raise min_group_size to exclude them."
            )
        if metric.compares_groups and _is_constant(context, metric):
            failure_reason = _CONSTANT_PREDICTOR
        bound = Bound.from_failure(failure_reason) if failure_reason else None
        sign = metric.sign if baseline is None else 1
        if data.lacks_labels and metric.needs_labels:
            estimate, bound = np.nan, Bound.from_failure(_NO_LABELS)
            missing_groups = []
        elif baseline is None:
            estimate = metric.compute_estimate(context)
            bound = bound or metric.compute_bound(context, self.holdout)
        else:
            estimate = metric.compute_gain(context, baseline)
            bound = bound or metric.compute_gain_bound(context, baseline, self.holdout)
        value = -sign * np.inf if bound.failure_reason else bound.value
        return Bunch(
            estimate=estimate,
            bound=value,
            limit=limit,
            greater_is_better=sign > 0,
            passed=bool(sign * value >= sign * limit),
            is_gain=baseline is not None,
            compares_groups=metric.compares_groups,
            method=bound.method,
            approximate=bound.method in (MEANS, BOOTSTRAP),
            assumptions=list(bound.assumptions),
            refusal=bound.failure_reason,
            groups_without_evidence=missing_groups,
            classes=metric.get_compared_classes(data.target),
            other_class=None
            if baseline
            else _compute_other_class_ratio(metric, context),
        )


def compute_prediction_fingerprints(predictions: Predictions) -> tuple[str, str]:
    """Return the hashes of the samples and of the model's predictions for them."""
    y_pred = np.asarray(predictions.get_response("predict"))
    if y_pred.dtype.kind == "f":
        # The last digits can depend on the order in which threads finish.
        y_pred = y_pred.astype(np.float32)
    X = predictions.subset.data.X
    return compute_data_fingerprint(X), compute_data_fingerprint(y_pred)


def _is_constant(context: ScoringContext, metric: Metric) -> bool:
    """Return whether the output that `metric` reads is equal for all samples."""
    (predictions,) = context.get_stage_predictions()
    reads_scores = predictions.target.is_classification and not metric.depends_on_cut
    outputs = (
        predictions.output if reads_scores else predictions.get_response("predict")
    )
    outputs = np.asarray(outputs)[context.subset.weights_or_ones > 0]
    return bool(np.all(outputs == outputs[0]))


def _compute_other_class_ratio(metric: Metric, context: ScoringContext) -> Bunch | None:
    """Return the selection rate ratio of the class that `metric` does not compare.

    The frequent class's ratio can pass while the rare class's is far from 1. Return
    None unless `metric` is a two-sided selection rate ratio on a binary target.
    """
    target = context.subset.data.target
    disparity = metric.parts[0].metric if isinstance(metric, WorstAttribute) else metric
    if not isinstance(disparity, RateDisparity) or target.n_classes != 2:
        return None
    is_selection_ratio = disparity.is_ratio and disparity.rates == (SELECTION_RATE,)
    if disparity.is_one_sided or not is_selection_ratio:
        return None
    other_code = 1 - disparity.classes[0]
    if isinstance(metric, WorstAttribute):
        parts = tuple(
            replace(part, metric=replace(part.metric, classes=(other_code,)))
            for part in metric.parts
        )
        ratio = replace(metric, parts=parts).compute_estimate(context)
    else:
        ratio = replace(disparity, classes=(other_code,)).compute_estimate(context)
    return Bunch(label=target.get_label(other_code), estimate=ratio)
