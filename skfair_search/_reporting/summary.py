"""The `Summary` that `summary()`, the notebook display and the report all render."""

from dataclasses import dataclass
from html import escape

from sklearn.utils import Bunch

from skfair_search._certification.baseline_comparison import explain_kept_baseline
from skfair_search._certification.certificate_message import tabulate_certificate
from skfair_search._estimators.deployed_model import get_fitted_threshold
from skfair_search._metrics.fairness.definitions import FAIRNESS_NAMES
from skfair_search._reporting.formatting import format_count, format_number, join_words
from skfair_search._reporting.search_view import SearchView
from skfair_search._reporting.summary_notes import (
    explain_no_selection,
    list_model_notes,
    list_search_notes,
)
from skfair_search._reporting.training_facts import get_training_size
from skfair_search._utils.text_table import TextTable

# Inline, because notebooks strip style sheets.
_CELL_STYLE = 'style="text-align: left"'


@dataclass(frozen=True)
class Summary:
    """A one-line `verdict`, tables of the models and certificates, and `notes`."""

    verdict: str
    tables: list[TextTable]
    notes: list[str]

    def __str__(self) -> str:
        blocks = [self.verdict, *map(str, self.tables)]
        if self.notes:
            blocks.append("\n- ".join(["Notes:", *self.notes]))
        return "\n\n".join(blocks)

    def render_html(self) -> str:
        """Return the same content as HTML, with all text escaped."""
        parts = [f'<p class="verdict"><strong>{escape(self.verdict)}</strong></p>']
        parts += map(render_table, self.tables)
        if self.notes:
            parts.append(_render_title("Notes:") + _render_list(self.notes))
        return "\n".join(parts)


def render_table(table: TextTable) -> str:
    """Return `table` as HTML, with its title and notes."""
    header = _render_row("th", table.header)
    body = "".join(_render_row("td", row) for row in table.rows)
    return (
        f'{_render_title(table.title)}<div class="scroll"><table><thead>{header}'
        f"</thead><tbody>{body}</tbody></table></div>{_render_list(table.notes)}"
    )


def _render_title(title: str) -> str:
    return f'<p class="title">{escape(title)}</p>'


def _render_row(tag: str, texts: list[str]) -> str:
    cells = "".join(f"<{tag} {_CELL_STYLE}>{escape(text)}</{tag}>" for text in texts)
    return f"<tr>{cells}</tr>"


def _render_list(lines: list[str]) -> str:
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f"<ul>{items}</ul>" if lines else ""


def summarize_search(view: SearchView, certificate: Bunch | None = None) -> Summary:
    """Summarize a search. A later `certificate` replaces its `certificate_`."""
    certificate = certificate or getattr(view.search, "certificate_", None)
    scorer_name = view.get_label("score")
    tables = [_tabulate_models(view)] if view.index_by_role else []
    tables += [
        tabulate_certificate(shown, scorer_name)
        for shown in (certificate, _get_rejected_certificate(view))
        if shown
    ]
    verdict = _state_verdict(view, certificate)
    return Summary(verdict, tables, list_search_notes(view, certificate))


def describe_changes(gains: dict[str, float]) -> str:
    """Return gains by metric label as "loses 0.01 in a and gains 0.1 in b"."""
    clauses = []
    for label, gain in gains.items():
        verb = "gains" if gain > 0 else "loses"
        change = f"{verb} {format_number(abs(gain), 2)}" if gain else "is tied"
        clauses.append(f"{change} in {label}")
    return join_words(clauses)


def describe_certification(certificate: Bunch | None) -> str:
    """Return the last sentence of a verdict."""
    if not certificate:
        return "Nothing is certified."
    if not certificate.passed:
        return "It failed certification."
    return "The requirements below are certified."


def label_metric(name: str, sign: int) -> str:
    """Return a metric's name with its best value or direction; `sign` 0 has none."""
    if name in FAIRNESS_NAMES:
        return f"{name} ({1 if sign > 0 else 0} is parity)"
    return f"{name} (lower is better)" if sign < 0 else name


def _get_rejected_certificate(view: SearchView) -> Bunch | None:
    """Return the certificate of an alternative that failed to replace the baseline."""
    comparison = getattr(view.search, "comparison_", None)
    return comparison.certificate if comparison and not comparison.is_beaten else None


def _state_verdict(view: SearchView, certificate: Bunch | None) -> str:
    """Return what was selected, what it cost, and whether it is certified."""
    selected = view.selected_index
    if selected is None:
        return f"There is no selected model. {explain_no_selection(view)}"
    certification = describe_certification(certificate)
    if _is_voided(view, certificate):
        certification = "Its threshold has moved, which voids the certificate below."
    comparison = getattr(view.search, "comparison_", None)
    if comparison and not comparison.is_beaten:
        has_alternatives = view.cv_results["is_alternative"].any()
        max_loss = view.search.max_loss
        reason = explain_kept_baseline(
            comparison.certificate, has_alternatives, max_loss
        )
        return f"{reason} {certification}"

    choice = f"Selected result {selected} of {len(view):,}"
    roles = view.get_roles(selected)[1:]
    if roles:
        choice += f", the {' and '.join(roles)}"
    references = view.reference_index_by_role
    if not references:
        return f"{choice}. {certification}"
    # The baseline is the last role, and takes precedence.
    role, reference = references.popitem()
    gains = {
        view.get_label(name): view.compute_gain(name, reference)[selected]
        for name in view.primary_metrics
    }
    changes = describe_changes(gains)
    cost = f"in validation it {changes} against the {role}"
    return f"{choice}: {cost}. {certification}"


def _is_voided(view: SearchView, certificate: Bunch | None) -> bool:
    """Return whether `fit_threshold` changed the model after `certificate` passed."""
    if not (certificate and certificate.passed):
        return False
    search = view.search
    tested_threshold = certificate.get("threshold", search.best_threshold_)
    return tested_threshold not in (None, get_fitted_threshold(search.best_estimator_))


def _tabulate_models(view: SearchView) -> TextTable:
    """Return the validation metrics of each result that has a role or was tested."""
    index_by_role = view.index_by_role
    tested = _get_rejected_certificate(view) or getattr(
        view.search, "certificate_", None
    )
    if tested and tested.index not in index_by_role.values():
        index_by_role["tested"] = tested.index
    indices = list(index_by_role.values())

    labels = {}
    for name in view.displayed_metrics:
        sign = view.get_sign(name) if view.describe_direction(name) else 0
        labels[name] = label_metric(view.get_label(name), sign)
        if name == view.search.fairness_metric_:
            for attribute, attribute_metric in view.attribute_metrics.items():
                labels[attribute_metric] = f"  by {attribute}"
    rows = [["result", *map(str, indices)]]
    for name, label in labels.items():
        rows.append([label, *(view.format_estimate(name, index) for index in indices)])
    if view.baseline_index is not None and view.sample_sizes is not None:
        sizes = (get_training_size(view, index) for index in indices)
        cells = ["unknown" if size is None else f"{size:,}" for size in sizes]
        rows.append(
            [f"samples in the final fit, of {view.sample_sizes.total:,}", *cells]
        )

    n_splits = view.search.n_splits_
    title = "In validation, on a single split:"
    if n_splits > 1:
        folds = format_count(n_splits, "fold")
        title = f"In validation, mean ± standard deviation over {folds}:"
    return TextTable(title, ["", *index_by_role], rows, list_model_notes(view))
