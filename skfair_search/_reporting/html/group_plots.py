"""The coordinates of the report's plots of each group's rates and their intervals.

The page draws them, so group names wrap as text, and a long plot spans printed pages.
"""

from dataclasses import dataclass
from itertools import batched

import numpy as np

from skfair_search._data.target import Target
from skfair_search._reporting.audit.group_estimate import GroupEstimate
from skfair_search._reporting.audit.group_metrics import (
    ACCURACY,
    FAVORABLE_RATE,
    MEAN_PREDICTION,
)
from skfair_search._reporting.html.group_tables import (
    GroupRow,
    GroupTableBuilder,
    get_column_title,
)
from skfair_search._utils.extras import import_optional

_MAX_PANELS = 4
# In order of priority. A multiclass target has a selection rate for each class.
_PLOTTED_METRICS = (
    FAVORABLE_RATE,
    "selection_rate",
    "true_positive_rate",
    "false_positive_rate",
    "precision_score",
    ACCURACY,
    MEAN_PREDICTION,
    "mean_absolute_error",
    "mean_squared_error",
)


@dataclass(frozen=True)
class Panel:
    """One metric's axis. Positions are in percent of its width, or NaN if undefined.

    `positions` has shape (n_groups + 1, 4): each group's value, the two ends of its
    interval, and the baseline's value.
    """

    title: str
    label_by_tick: dict[float, str]
    positions: np.ndarray


@dataclass(frozen=True)
class GroupPlot:
    """Panels side by side, with the `rows` of one attribute by group index."""

    attribute: str | None
    panels: tuple[Panel, ...]
    rows: dict[int, GroupRow]


def make_group_plots(builder: GroupTableBuilder) -> list[GroupPlot]:
    """Return the plots of one attribute, each with at most `_MAX_PANELS` panels."""
    samples = builder.samples
    baseline_by_key = {(e.name, e.class_label): e for e in builder.baseline_estimates}
    panels = []
    for estimate in _select_estimates(builder.estimates, samples.data.target):
        baseline = baseline_by_key.get((estimate.name, estimate.class_label))
        panels.append(_make_panel(builder, estimate, baseline))
    rows = {index: builder.make_row(index, []) for index in samples.display_order}
    title = samples.data.groups.title
    batches = batched(panels, _MAX_PANELS, strict=False)
    return [GroupPlot(title, batch, rows) for batch in batches]


def _select_estimates(
    estimates: list[GroupEstimate], target: Target
) -> list[GroupEstimate]:
    """Return the first few `_PLOTTED_METRICS`, then each class's selection rate."""
    overall = {e.name: e for e in estimates if e.class_label is None}
    if target.favorable == target.positive:
        # It would duplicate the selection rate.
        overall.pop(FAVORABLE_RATE, None)
    selected = [overall[name] for name in _PLOTTED_METRICS if name in overall]
    by_class = [e for e in estimates if e.class_label is not None]
    return selected[:_MAX_PANELS] + [e for e in by_class if e.name == "selection_rate"]


def _make_panel(
    builder: GroupTableBuilder, estimate: GroupEstimate, baseline: GroupEstimate | None
) -> Panel:
    """Scale an estimate to an axis with round limits, without the withheld groups."""
    baseline_value = (
        baseline.value if baseline else np.full_like(estimate.value, np.nan)
    )
    values = np.column_stack(
        [estimate.value, estimate.low, estimate.high, baseline_value]
    )
    values[builder.is_withheld] = np.nan
    limits = values[np.isfinite(values)].tolist()
    if estimate.name != MEAN_PREDICTION or not limits:
        limits.append(0)
    locator = import_optional("matplotlib.ticker").MaxNLocator(
        3, steps=[1, 2, 2.5, 5, 10]
    )
    low, high = min(limits), max(limits)
    ticks = locator.tick_values(low, high if high > low else low + 1)
    is_rate = builder.samples.data.target.is_classification
    scale = 100 / (ticks[-1] - ticks[0])
    label_by_tick = {
        scale * (tick - ticks[0]): f"{100 * tick:g}%" if is_rate else f"{tick:g}"
        for tick in ticks.tolist()
    }
    title = get_column_title(estimate.name)
    if estimate.class_label is not None:
        title += f", class “{estimate.class_label}”"
    return Panel(title, label_by_tick, scale * (values - ticks[0]))
