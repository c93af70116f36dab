"""The report's per-group tables, as text. Very small groups' values are withheld."""

from dataclasses import dataclass

import numpy as np

from skfair_search._metrics.predictions import Predictions
from skfair_search._reporting.audit.audit_data import AuditData
from skfair_search._reporting.audit.group_estimate import GroupEstimate
from skfair_search._reporting.audit.group_metrics import (
    ACCURACY,
    CALIBRATION,
    FAVORABLE_RATE,
    LABEL_FREE_METRICS,
    MEAN_PREDICTION,
    estimate_calibration_errors,
    estimate_prediction_metrics,
    estimate_proportion,
)
from skfair_search._reporting.formatting import UNDEFINED, format_count, format_number
from skfair_search._stats.arrays import safe_divide

MIN_DISCLOSED_SAMPLES = 10
CONFIDENCE = 0.95
# Each column's title and definition. The other rates can be derived from these.
_COLUMNS = {
    ACCURACY: ("Accuracy", "the fraction of decisions that are right"),
    FAVORABLE_RATE: (
        "Favorable rate",
        "the fraction given the favorable decision",
    ),
    "base_rate": ("Base rate", "the fraction who truly are in the class"),
    "selection_rate": ("Selection rate", "the fraction predicted as the class"),
    "true_positive_rate": (
        "True positive rate",
        "of those truly in the class, the fraction selected",
    ),
    "false_positive_rate": (
        "False positive rate",
        "of those not in the class, the fraction selected",
    ),
    "precision_score": ("Precision", "of those selected, the fraction in the class"),
    CALIBRATION: (
        "Calibration error",
        "how far the stated probabilities are from the observed rates, on average",
    ),
    "mean_absolute_error": (
        "Mean absolute error",
        "how far off a prediction is, on average",
    ),
    "mean_squared_error": (
        "Mean squared error",
        "the same with errors squared, so large ones count more",
    ),
    MEAN_PREDICTION: ("Mean prediction", "the average of what the model predicts"),
}
_NO_RATIO = ("base_rate", CALIBRATION, MEAN_PREDICTION)
_NOT_COMPARED = ("base_rate", "precision_score")
#: One cell per group, each a list of lines of text.
type _Column = list[list[str]]


@dataclass(frozen=True)
class GroupRow:
    """One group's row in a table. `cells` is empty if its values are withheld."""

    label: str
    note: str
    count: str
    cells: list[list[str]]


@dataclass(frozen=True)
class GroupTable:
    """The metrics of one attribute's groups, for one class or for the whole target."""

    attribute: str | None
    class_label: str | None
    titles: list[str]
    rows: list[GroupRow]


class GroupTableBuilder:
    """Builds one attribute's tables from the predictions of `models`.

    `models` holds the selected model, then any baseline.
    `with_calibration` adds the calibration error to the audit tables.
    """

    def __init__(
        self, samples: AuditData, models: list[Predictions], with_calibration: bool
    ) -> None:
        self.samples = samples
        self._y_pred = models[0].predictions[0]
        self._baseline = models[-1]
        self.estimates = _estimate_columns(samples, self._y_pred)
        self.baseline_estimates = []
        if len(models) > 1:
            y_pred = self._baseline.predictions[0]
            self.baseline_estimates = _estimate_columns(samples, y_pred)
        self._audited = list(self.estimates)
        if with_calibration:
            self._audited += estimate_calibration_errors(samples, models[0], CONFIDENCE)
        # Disclosure depends on the number of samples, regardless of their weights.
        self._n_samples = samples.sum_by_group(samples.weights > 0).round().astype(int)
        self.is_withheld = self._n_samples < MIN_DISCLOSED_SAMPLES
        self._is_classification = samples.data.target.is_classification
        self._labels = samples.labels
        unknown_note = "group not recorded" if len(self._labels) > 1 else ""
        masks = [samples.is_unknown, samples.is_reference, samples.is_small]
        self._notes = np.select(masks, [unknown_note, "reference", "small group"], "")

    @property
    def definitions(self) -> dict[str, str]:
        """The definition of each column of the audit tables, by its title."""
        return dict(_COLUMNS[estimate.name] for estimate in self._audited)

    def make_audit_tables(self) -> list[GroupTable]:
        """Return each group's metrics and ratios, in one table per audited class."""
        columns = [(item, self._format_audit_column(item)) for item in self._audited]
        return self._make_tables_by_class(columns)

    def make_change_tables(self) -> list[GroupTable]:
        """Return each group's metrics under the baseline and the selected model."""
        columns = [
            (new, list(map(self._format_change, old.value, new.value, strict=True)))
            for old, new in zip(self.baseline_estimates, self.estimates, strict=True)
            if new.name not in _NOT_COMPARED
        ]
        return self._make_tables_by_class(columns)

    def make_impact_table(self) -> GroupTable:
        """Return the fraction of each group whose predictions improve or worsen."""
        samples = self.samples
        target = samples.data.target
        baseline_y_pred = self._baseline.predictions[0]
        gain = self._compute_loss(baseline_y_pred) - self._compute_loss(self._y_pred)
        masks = {"Gained": gain > 0, "Lost": gain < 0}
        code = target.positive if target.favorable is None else target.favorable
        if code is not None:
            outcome = "selected" if target.favorable is None else "favored"
            was_predicted = baseline_y_pred == code
            is_predicted = self._y_pred == code
            masks[f"Newly {outcome}"] = is_predicted & ~was_predicted
            masks[f"No longer {outcome}"] = was_predicted & ~is_predicted
        weights = samples.weights
        totals = samples.sum_by_group(weights)
        columns = {"On balance": [[verdict] for verdict in self._run_sign_test(gain)]}
        for title, mask in masks.items():
            fractions = safe_divide(samples.sum_by_group(weights * mask), totals)
            counts = samples.sum_by_group(mask & (weights > 0))
            columns[title] = [
                [f"{fraction:.1%}", format_count(round(count), "sample")]
                for fraction, count in zip(fractions, counts, strict=True)
            ]
        return self._make_table(None, columns)

    def _compute_loss(self, y_pred: np.ndarray) -> np.ndarray:
        """Return each sample's zero-one loss, or its absolute error in regression."""
        errors = np.abs(y_pred - self.samples.data.as_subset().target)
        return np.sign(errors) if self._is_classification else errors

    def _run_sign_test(self, gain: np.ndarray) -> np.ndarray:
        """Return, as text for each group, whether `gain` is more often positive."""
        samples = self.samples
        has_changed = gain != 0
        result = estimate_proportion(samples, "gain", gain > 0, has_changed, CONFIDENCE)
        verdicts = {
            "▲ more gained": result.low > 0.5,
            "▼ more lost": result.high < 0.5,
            "no change": np.isnan(result.low),
        }
        return np.select([*verdicts.values()], [*verdicts], "no clear difference")

    def _format_value(self, value: float) -> str:
        """Format `value` as a percentage for a classifier, else as a number."""
        is_percentage = self._is_classification and np.isfinite(value)
        return f"{value:.1%}" if is_percentage else format_number(value)

    def _format_audit_column(self, estimate: GroupEstimate) -> _Column:
        """Return each group's value and ratio, each followed by its interval."""
        # A ratio to a withheld group would reveal that group's value.
        is_comparator = self.samples.is_comparator & ~self.is_withheld
        ratios = estimate.compute_ratio(is_comparator, invert_errors=False)
        comparator = "lowest" if estimate.is_lower_better else "highest"
        if self.samples.is_reference.any():
            comparator = "reference"
        cells = []
        for value, low, high, ratio, ratio_low, ratio_high in zip(
            estimate.value, estimate.low, estimate.high, *ratios, strict=True
        ):
            lines = [self._format_value(value)]
            if np.isfinite(low):
                start = self._format_value(low).rstrip("%")
                lines.append(f"{start} to {self._format_value(high)}")
            if np.isfinite(ratio) and estimate.name not in _NO_RATIO:
                lines.append(f"{ratio:.2f} \N{MULTIPLICATION SIGN} {comparator}")
                if ratio_low < ratio_high:
                    interval = f"{ratio_low:.2f} to {ratio_high:.2f}"
                    lines.append(interval.replace("inf", "∞"))
            cells.append(lines)
        return cells

    def _format_change(self, old: float, new: float) -> list[str]:
        """Return the signed difference, and "old → new", as the lines of a cell."""
        if np.isnan(new - old):
            return [UNDEFINED]
        difference = f"{'+' if new >= old else ''}{format_number(new - old, 3)}"
        if self._is_classification:
            difference = f"{100 * (new - old):+.1f} points"
        return [difference, f"{self._format_value(old)} → {self._format_value(new)}"]

    def _make_tables_by_class(
        self, columns: list[tuple[GroupEstimate, _Column]]
    ) -> list[GroupTable]:
        """Return one table for each `class_label` among the columns' estimates."""
        by_class: dict[str | None, dict[str, _Column]] = {}
        for estimate, column in columns:
            title = get_column_title(estimate.name)
            by_class.setdefault(estimate.class_label, {})[title] = column
        return [self._make_table(label, titled) for label, titled in by_class.items()]

    def _make_table(
        self, class_label: str | None, columns: dict[str, _Column]
    ) -> GroupTable:
        """Arrange `columns` into one row per group, withholding very small groups."""
        rows = [
            self.make_row(index, [column[index] for column in columns.values()])
            for index in self.samples.display_order
        ]
        title = self.samples.data.groups.title
        return GroupTable(title, class_label, list(columns), rows)

    def make_row(self, group_index: int, cells: list[list[str]]) -> GroupRow:
        """Return a group's row, without its count and `cells` if it is withheld."""
        label = str(self._labels[group_index])
        note = self._notes[group_index]
        if self.is_withheld[group_index]:
            return GroupRow(label, note, f"under {MIN_DISCLOSED_SAMPLES}", [])
        return GroupRow(label, note, f"{self._n_samples[group_index]:,}", cells)


def get_column_title(name: str) -> str:
    """Return the display name of a per-group metric."""
    return _COLUMNS[name][0]


def _estimate_columns(samples: AuditData, y_pred: np.ndarray) -> list[GroupEstimate]:
    """Estimate those per-group metrics of `y_pred` that `_COLUMNS` lists."""
    estimates = estimate_prediction_metrics(samples, y_pred, CONFIDENCE)
    if samples.data.lacks_labels:
        estimates = [item for item in estimates if item.name in LABEL_FREE_METRICS]
    return [estimate for estimate in estimates if estimate.name in _COLUMNS]
