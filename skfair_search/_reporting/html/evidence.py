"""The report's evaluation of a model on the samples that it is given."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from skfair_search._data.sensitive.sensitive_features import LINEAR
from skfair_search._reporting.audit.audit_data import AuditData
from skfair_search._reporting.audit.group_metrics import CALIBRATION_DIFFERENCE
from skfair_search._reporting.html import overall_estimates, overall_metrics
from skfair_search._reporting.html.group_plots import GroupPlot, make_group_plots
from skfair_search._reporting.html.group_tables import (
    MIN_DISCLOSED_SAMPLES,
    GroupTable,
    GroupTableBuilder,
)
from skfair_search._reporting.html.overall_estimates import MetricEstimate
from skfair_search._reporting.html.report_settings import ReportSettings
from skfair_search._reporting.html.sensitive_columns import find_sensitive_columns
from skfair_search._stats.means import get_cluster_codes


class SampleEvidence:
    """The metrics of a fitted `model`, and of any `baseline`, on `audit_data`."""

    def __init__(
        self,
        model: Any,
        baseline: Any,
        audit_data: list[AuditData],
        settings: ReportSettings,
    ) -> None:
        self.model = model
        self.baseline = baseline
        self.has_baseline = baseline is not None
        self.audit_data = audit_data
        self._settings = settings
        first = audit_data[0]
        self.min_group_size = first.min_group_size
        self.min_compared_size = max(first.min_group_size, MIN_DISCLOSED_SAMPLES)
        attributes = tuple(samples.data.groups for samples in self.audit_data)
        sensitive = replace(first.data.sensitive, attributes=attributes)
        self.data = replace(first.data, sensitive=sensitive)
        models = [model] if baseline is None else [model, baseline]
        self.predictions = list(map(first.make_predictions, models))

        indices = overall_estimates.find_disclosable_samples(self.data)
        self.n_withheld = np.count_nonzero(first.weights) - len(indices)
        self.has_totals = len(indices) >= MIN_DISCLOSED_SAMPLES
        self._disclosable = [full.take(indices) for full in self.predictions]
        self.has_clusters = first.clusters is not None
        clusters = None if first.clusters is None else first.clusters[indices]
        self._cluster_codes = get_cluster_codes(clusters, len(indices))

    @cached_property
    def performance(self) -> list[MetricEstimate]:
        """The estimates of the performance metrics; empty unless `has_totals`."""
        metrics = overall_metrics.make_performance_metrics(
            self._settings, self.data, self.model
        )
        return self._estimate_metrics(metrics)

    @cached_property
    def fairness(self) -> list[MetricEstimate]:
        """The estimates of the fairness metrics; empty unless `has_totals`."""
        metrics = overall_metrics.make_fairness_metrics(
            self._settings, self.data, self.min_compared_size
        )
        return self._estimate_metrics(list(metrics))

    @cached_property
    def uncompared_groups(self) -> list[str]:
        """The labels of the groups with too few samples for the fairness metrics."""
        labels = []
        for attribute in self.data.sensitive.distinct_attributes:
            groups = attribute.drop_small_groups(self.min_compared_size)
            labels += [str(groups.get_label(name)) for name in groups.excluded]
        return labels

    @property
    def primary_fairness(self) -> list[MetricEstimate]:
        """The estimates of the primary fairness metric, one per attribute."""
        return [
            e for e in self.fairness if e.metric.name == self.fairness[0].metric.name
        ]

    @cached_property
    def calibration_curves(self) -> dict[str, np.ndarray]:
        """The calibration curve of each model that has one, by its display name."""
        curves = map(overall_estimates.compute_calibration_curve, self._disclosable)
        pairs = zip(("Model", "Baseline"), curves, strict=False)
        return {title: curve for title, curve in pairs if curve is not None}

    @cached_property
    def sensitive_columns(self) -> list[str]:
        """The names of the columns of `X` that encode a sensitive feature."""
        values = self.data.sensitive.values
        return [] if values is None else find_sensitive_columns(self.data.X, values)

    @cached_property
    def table_builders(self) -> list[GroupTableBuilder]:
        """One builder per attribute; none unless `y` is a single column."""
        if self.data.target.values is None:
            return []
        with_calibration = CALIBRATION_DIFFERENCE in self._settings.fairness
        with_calibration &= not self.data.lacks_labels
        return [
            GroupTableBuilder(samples, self.predictions, with_calibration)
            for samples in self.audit_data
        ]

    @property
    def group_plots(self) -> list[GroupPlot]:
        """The plots of each attribute's rates."""
        return [plot for b in self.table_builders for plot in make_group_plots(b)]

    @property
    def impact_tables(self) -> list[GroupTable]:
        """The samples that gain and lose if the baseline is replaced, by attribute."""
        # Samples are counted by their group probabilities: the weighted estimate.
        return [
            builder.make_impact_table()
            for builder in self.table_builders
            if builder.samples.data.groups.estimator != LINEAR
        ]

    def _estimate_metrics(
        self, metrics: list[overall_metrics.ReportMetric]
    ) -> list[MetricEstimate]:
        """Estimate `metrics` on the disclosable samples, if `has_totals`."""
        if not (metrics and self.has_totals):
            return []
        return overall_estimates.estimate_metrics(
            metrics, self._disclosable, self._cluster_codes
        )
