"""The summary of a model that has no search, from the samples given for the report."""

import numpy as np
from sklearn.utils import Bunch

from skfair_search._certification.certificate_message import tabulate_certificate
from skfair_search._reporting.formatting import (
    format_number,
    format_signed,
    get_model_name,
    join_words,
)
from skfair_search._reporting.html.evidence import SampleEvidence
from skfair_search._reporting.html.overall_estimates import MetricEstimate
from skfair_search._reporting.summary import (
    Summary,
    describe_certification,
    describe_changes,
    label_metric,
)
from skfair_search._reporting.training_facts import (
    describe_calibration,
    describe_model_use_of_groups,
    describe_training,
    unwrap_model,
)
from skfair_search._utils.messages import format_values
from skfair_search._utils.text_table import TextTable


def summarize_model(evidence: SampleEvidence, certificate: Bunch | None) -> Summary:
    """Summarize the model of `evidence` by its primary scorer and fairness metric."""
    model = unwrap_model(evidence.model)
    estimates = evidence.performance[:1] + evidence.primary_fairness
    tables = [_tabulate_estimates(evidence, estimates)] if estimates else []
    if certificate:
        tables.append(tabulate_certificate(certificate))
    notes: list[str] = []
    if usage := describe_model_use_of_groups(model):
        notes += describe_training(model, usage, "model")
    notes += describe_calibration(model)
    if evidence.uncompared_groups:
        labels = format_values(evidence.uncompared_groups)
        notes.append(f"Not compared, with too few samples: {labels}.")
    finding = _describe_estimates(estimates, evidence.has_baseline)
    verdict = (
        f"{get_model_name(model)}: {finding}. {describe_certification(certificate)}"
    )
    return Summary(verdict, tables, notes)


def _describe_estimates(estimates: list[MetricEstimate], has_baseline: bool) -> str:
    """Return each metric's value or its gain, for each model's worst attribute."""
    values = {}
    gains = {}
    for name in dict.fromkeys(estimate.metric.name for estimate in estimates):
        parts = [estimate for estimate in estimates if estimate.metric.name == name]
        metric = parts[0].metric
        sign = metric.sign
        if not sign:
            continue
        worst = sign * np.fmin.reduce([sign * part.values for part in parts])
        if np.isfinite(worst).all():
            values[name] = worst[0]
            capped = np.minimum(worst, metric.ceiling)
            gains[name] = sign * (capped[0] - capped[-1])
    if not values:
        return "these samples give no estimate"
    if has_baseline:
        return f"it {describe_changes(gains)} against the baseline"
    return join_words([f"{name} is {format_number(values[name])}" for name in values])


def _tabulate_estimates(
    evidence: SampleEvidence, estimates: list[MetricEstimate]
) -> TextTable:
    """Return `estimates` for the model, and for any baseline with their difference."""
    header = ["", "model"]
    if evidence.has_baseline:
        header += ["baseline", "difference"]
    rows = []
    for estimate in estimates:
        metric = estimate.metric
        label = label_metric(metric.name, metric.sign)
        if metric.attribute:
            label += f" by {metric.attribute}"
        pairs = zip(estimate.values, estimate.standard_errors, strict=True)
        row = [label, *(_format_estimate(value, error) for value, error in pairs)]
        if evidence.has_baseline:
            verdict = f" ({estimate.verdict})" if estimate.verdict else ""
            row.append(format_signed(estimate.difference) + verdict)
        rows.append(row)
    title = f"On the {len(evidence.data):,} given samples, estimate ± standard error:"
    return TextTable(title, header, rows, [])


def _format_estimate(value: float, error: float) -> str:
    suffix = f" ± {format_number(error, 2)}" if error > 0 else ""
    return format_number(value) + suffix
