"""The `write_report` function: a fitted model or search as one HTML file."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache, wraps
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

import numpy as np

from skfair_search._certification.baseline_comparison import check_baseline_type
from skfair_search._data.hashing.fingerprints import compute_data_fingerprint
from skfair_search._estimators.deployed_model import (
    DeployedModel,
    inspect_deployed_model,
)
from skfair_search._reporting import descriptions, formatting, training_facts
from skfair_search._reporting.audit.audit_data import split_by_attribute
from skfair_search._reporting.html.certificate_check import check_certificate
from skfair_search._reporting.html.evidence import SampleEvidence
from skfair_search._reporting.html.front_chart import (
    make_front_charts,
    select_listed_results,
)
from skfair_search._reporting.html.group_tables import CONFIDENCE, MIN_DISCLOSED_SAMPLES
from skfair_search._reporting.html.model_summary import summarize_model
from skfair_search._reporting.html.report_settings import (
    find_search,
    get_min_group_size,
    resolve_settings,
)
from skfair_search._reporting.html.sensitive_columns import get_display_names
from skfair_search._reporting.summary import summarize_search
from skfair_search._utils.extras import import_optional
from skfair_search._utils.sklearn_compat import BaseSearchCV


def _accept_search_keyword[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Accept `search=`, which is the name of `estimator` in earlier releases."""

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        if "search" in kwargs and "estimator" not in kwargs:
            kwargs["estimator"] = kwargs.pop("search")
        return function(*args, **kwargs)

    return call_function


@_accept_search_keyword
def write_report(
    estimator: Any,
    path: str | PathLike,
    *,
    X: Any,
    y: Any = None,
    sensitive_features: Any,
    compare: Any = None,
    baseline: Any = None,
    certificate: Any = None,
    scoring: Any = None,
    fairness: Any = None,
    favorable_label: Any = None,
    pos_label: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    notes: str | Mapping[str, Any] | None = None,
) -> Path:
    """Write a self-contained HTML report on a fitted model or search.

    It opens with a summary, any certificate, and plots of the Pareto front and of each
    group's rates. The evidence follows: the model against the baseline on the given
    samples, an audit by group, and the model's features and training. For a search, it
    adds how the model was selected and what is needed to repeat the search. It needs
    the ``plot`` extra. See :doc:`/reporting`.

    Parameters
    ----------
    estimator : fitted estimator or search
        A classifier, a regressor, or a search of this package. If a search has no
        fitted selected model, the report says why, and has no audit.
    path : str or path
        The file to write. It is replaced only once the new report is complete.
    X : array-like of shape (n_samples, n_features)
        The samples to audit the model on, preferably fresh ones. The report says so if
        they are exactly those that a search was fitted on.
    y : array-like of shape (n_samples,), default=None
        Their targets. Without them, the report has only the metrics of the predictions.
    sensitive_features : array-like or None
        Each sample's group. With None, all samples are audited as one.
    compare : list, default=None
        The attributes to audit; by default the search's own.
    baseline : fitted estimator or search, default=None
        A model to compare with, such as the one in use: who gains, and who loses. By
        default a search's own ``baseline``, unless that is the selected model. It
        supplies the settings that an ``estimator`` other than a search lacks.
    certificate : Bunch, default=None
        The result of ``certify(estimator, ...)``. It replaces a search's
        ``certificate_``.
    scoring : str, callable, list or dict, default=None
        The scorers to measure on the samples. By default that of a search or of
        ``certificate``, and otherwise accuracy or R².
    fairness : str, metric or list, default=None
        The fairness metrics to measure on the samples. By default those of a search
        and of ``certificate``, and otherwise a search's default.
    favorable_label : int, float, bool or str, default=None
        The label of the favorable outcome; by default that of the certificate or of a
        search.
    pos_label : int, float, bool or str, default=None
        The positive class, as for :func:`audit`.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights for the audit and the comparison.
    groups : array-like of shape (n_samples,), default=None
        Clusters of dependent samples, such as people who occur several times. They
        widen the intervals.
    notes : str or dict, default=None
        Your own text, or headings with their text or numbers: the purpose, the owner,
        or a dict of metrics that you computed. Markup in it is shown as typed.

    Returns
    -------
    path : Path
        The file written.

    Notes
    -----
    No sample appears in the report. Groups of fewer than 10 samples are named
    without metrics, and errors are given by their type alone.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import FairRandomSearchCV, datasets, write_report
    >>> adult = datasets.load_adult(subset="test")
    >>> X, y, sex = adult.data.select_dtypes("number"), adult.target, adult.data["sex"]
    >>> search = FairRandomSearchCV(
    ...     DecisionTreeClassifier(random_state=0), {"max_depth": [2, 4, 8]}, n_iter=3
    ... ).fit(X[:4000], y[:4000], sensitive_features=sex[:4000])
    >>> with TemporaryDirectory() as directory:
    ...     write_report(search, f"{directory}/report.html", X=X[4000:], y=y[4000:],
    ...                  sensitive_features=sex[4000:]).name
    'report.html'
    """
    template = _load_template(import_optional("jinja2"))
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The directory {str(path.parent)!r} does not exist.")
    if path.suffix.lower() == ".pdf":
        raise ValueError(
            f"The report is HTML, but path is {path.name!r}. Write an .html file, and "
            "print it to PDF from a browser."
        )
    notes = _as_text(notes)
    is_search = isinstance(estimator, BaseSearchCV)
    view = find_search(estimator) if is_search else None
    if (
        view is not None
        and baseline is None
        and view.selected_index != view.baseline_index
    ):
        baseline = getattr(estimator, "baseline_estimator_", None)
    searches = [s for s in map(find_search, (estimator, baseline)) if s is not None]
    source = searches[0] if searches else None

    if favorable_label is None:
        favorable_label = getattr(certificate, "favorable_label", None)

    evidence = None
    if view is None or hasattr(estimator, "best_estimator_"):
        deployed = _inspect_model(estimator, pos_label, compare, favorable_label)
        baseline_model = None
        if baseline is not None:
            deployed_baseline = _inspect_model(baseline)
            check_baseline_type(
                deployed_baseline.estimator_type, deployed.estimator_type
            )
            baseline_model = deployed_baseline.model
            if view is None:
                has_groups = sensitive_features is not None
                deployed = deployed.inherit_settings(deployed_baseline, has_groups)
        data = deployed.make_dataset_with_optional_y(
            X, y, sensitive_features, sample_weight, min_group_size=0
        )
        audit_data = split_by_attribute(data, get_min_group_size(source), groups)
        settings = resolve_settings(
            deployed.model, data, source, certificate, scoring, fairness
        )
        evidence = SampleEvidence(deployed.model, baseline_model, audit_data, settings)

    is_certificate_matched = check_certificate(certificate, view, evidence)
    if view is not None:
        certificate = certificate or getattr(estimator, "certificate_", None)
        summary = summarize_search(view, certificate)
    else:
        assert evidence is not None
        summary = summarize_model(evidence, certificate)
    fingerprint = compute_data_fingerprint(X)
    page = template.render(
        view=view,
        summary=summary,
        notes=notes,
        certificate=certificate,
        is_certificate_matched=is_certificate_matched,
        evidence=evidence,
        features=get_display_names(X),
        shape=getattr(X, "shape", ()),
        report_fingerprint=fingerprint,
        charts=[] if view is None else make_front_charts(view),
        listed_indices=[] if view is None else select_listed_results(view),
        written_at=datetime.now(UTC),
    )
    _write_atomically(path, page)
    return path


def _inspect_model(
    estimator: Any,
    pos_label: Any = None,
    compare: Any = None,
    favorable_label: Any = None,
) -> DeployedModel:
    """Call `inspect_deployed_model`, and raise unless `estimator` is a model."""
    if not (hasattr(estimator, "predict") or hasattr(estimator, "fit")):
        raise TypeError(
            f"Expected a fitted model or search, got a {type(estimator).__name__}."
        )
    return inspect_deployed_model(estimator, pos_label, compare, favorable_label)


def _as_text(notes: Any) -> Any:
    """Convert `notes` to `str` or nested dicts of it, so that Jinja escapes it."""
    if hasattr(notes, "items"):
        return {str(title): _as_text(note) for title, note in notes.items()}
    if callable(notes):
        raise TypeError(
            "notes must contain text and numbers, not the function "
            f"{formatting.describe_value(notes)}. Call it, and pass the result."
        )
    if isinstance(notes, list | tuple):
        return "\n".join(map(str, notes))
    if isinstance(notes, float | np.floating):
        return f"{notes:.10g}"
    return "" if notes is None else str(notes)


@cache
def _load_template(jinja2: ModuleType) -> Any:
    """Return the report's Jinja template, with its globals and filters."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("skfair_search._reporting.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(
        descriptions=descriptions,
        training=training_facts,
        min_disclosed_samples=MIN_DISCLOSED_SAMPLES,
        audit_confidence=CONFIDENCE,
    )
    environment.filters.update(
        number=formatting.format_number,
        describe=formatting.describe_value,
        describe_params=formatting.describe_params,
        model_name=formatting.get_model_name,
        counted=formatting.format_count,
        joined=formatting.join_words,
        thousands="{:,}".format,
        signed=formatting.format_signed,
        percent=lambda fraction: f"{100 * fraction:g}%",
    )
    return environment.get_template("report.html")


def _write_atomically(path: Path, page: str) -> None:
    """Write to a temporary file and rename it, so a failure leaves `path` intact."""
    temporary_path = path.with_name(f".{uuid4().hex}.tmp")
    try:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
