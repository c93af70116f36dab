"""The report on a model that is not a search, its plots and its ratios."""

import re
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skfair_search import (
    Attribute,
    DecisionRuleClassifier,
    FairRandomSearchCV,
    MitigatedClassifier,
    audit,
    certify,
    write_report,
)
from tests.reporting.pages import TIMES, extract_text
from tests.reporting.searches import MARKUP, TARGETS, X, fit_search, groups, y
from tests.support import make_biased_data, make_small_search

X_NEW, Y_NEW, GROUPS_NEW = make_biased_data(seed=1)
FRESH = {"X": X_NEW, "y": Y_NEW, "sensitive_features": GROUPS_NEW}
PLAIN = LogisticRegression().fit(X, y)
MODEL_SECTIONS = ["summary", "rates", "overall", "audit", "model"]


class SignClassifier:
    """A model with no base class."""

    def predict(self, X):
        return (X[:, 0] > 0).astype(int)


@pytest.fixture
def render_page(tmp_path):
    def render_report(model, **changes):
        path = write_report(model, tmp_path / "r.html", **FRESH | changes)
        return path.read_text("utf-8")

    return render_report


@pytest.mark.parametrize(
    "make_model",
    [
        lambda: fit_search("plain").refit_at(0, X, y, sensitive_features=groups),
        lambda: FrozenEstimator(fit_search("plain")),
        lambda: GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2).fit(X, y),
        SignClassifier,
    ],
    ids=["refit_at", "frozen search", "GridSearchCV", "duck typed"],
)
@pytest.mark.slow
def test_any_model_gets_the_report_without_the_search_sections(make_model, render_page):
    model = make_model()
    page = render_page(model)
    assert re.findall('<section id="(.*?)"', page) == MODEL_SECTIONS
    assert set(re.findall('href="#(.*?)"', page)) <= set(MODEL_SECTIONS)
    accuracy = np.mean(model.predict(X_NEW) == Y_NEW)
    assert f"accuracy is {accuracy:.4g} and" in extract_text(page, "summary")
    assert "No step of this model takes them" in page


@pytest.mark.slow
def test_a_pipeline_that_ends_in_a_search_supplies_its_settings(render_page):
    words = np.array(["no", "yes"])
    search = make_small_search(FairRandomSearchCV, scoring="roc_auc", pos_label="no")
    pipeline = make_pipeline(StandardScaler(), search)
    pipeline.fit(X, words[y], fairrandomsearchcv__sensitive_features=groups)
    page = render_page(pipeline, y=words[Y_NEW])
    auc = roc_auc_score(Y_NEW, pipeline.predict_proba(X_NEW)[:, 1])
    assert f"LogisticRegression: roc_auc is {auc:.4g}" in page
    assert "predicted as class “no”" in page
    assert "used to train" not in page


@pytest.mark.slow
def test_a_retrained_model_is_compared_with_its_predecessor_and_certified(render_page):
    mitigated = MitigatedClassifier(LogisticRegression(), group_costs={"a": {1: 3}})
    model = DecisionRuleClassifier(mitigated, threshold={"fpr": 0.2}, cv=2)
    model.fit(X[:200], y[:200], sensitive_features=groups[:200])
    retrained = clone(model).fit(X, y, sensitive_features=groups)
    certificate = certify(
        retrained, **FRESH, baseline=model, max_loss=0.1, scoring="roc_auc"
    )
    page = render_page(retrained, baseline=model, certificate=certificate)
    new, old = (
        roc_auc_score(Y_NEW, m.predict_proba(X_NEW)[:, 1]) for m in (retrained, model)
    )
    summary = extract_text(page, "summary")
    for phrase in (
        f"{abs(new - old):.2g} in roc_auc",
        "The requirements below are certified.",
        "loss in roc_auc at most 0.1",
        "The groups were used to train the model: an error cost more",
        "The calibration error that remains",
    ):
        assert phrase in summary
    assert "cannot check that this certificate" not in summary
    assert "operating point {fpr: 0.2}" in extract_text(page, "model")
    assert "Newly selected" in extract_text(page, "baseline")

    moved = deepcopy(retrained).fit_threshold(X + 1, y)
    for other in (model, moved):
        with pytest.raises(ValueError, match="not for this model"):
            render_page(other, certificate=certificate)


def test_a_certificate_from_before_fit_threshold_is_rejected(render_page):
    model = DecisionRuleClassifier(clone(PLAIN), threshold={"fpr": 0.2}).fit(X, y)
    certificate = certify(model, X_NEW[:300], Y_NEW[:300], constraints={"recall": 0.1})
    model.fit_threshold(X + 1, y)
    with pytest.raises(ValueError, match="it was made at the threshold"):
        render_page(model, certificate=certificate)


def test_a_certificate_from_other_samples_is_marked_as_unchecked(render_page):
    certificate = certify(PLAIN, X_NEW[:300], Y_NEW[:300], constraints={"recall": 0.1})
    page = render_page(PLAIN, certificate=certificate)
    assert "cannot check that this certificate is for this model" in page


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (PLAIN, "selection_rate_ratio"),
        (Ridge().fit(X, TARGETS["regression"]), "mean_prediction_difference"),
        (LogisticRegression().fit(X, TARGETS["multiclass"]), "selection_rate_ratio"),
    ],
    ids=["binary", "regression", "multiclass"],
)
@pytest.mark.slow
def test_without_labels_only_the_predictions_are_reported(model, name, render_page):
    text = extract_text(render_page(model, y=None, baseline=model).replace("<wbr>", ""))
    assert "have no labels" in text and f"tied in {name}" in text
    for word in (
        "accuracy",
        "positive rate",
        "absolute error",
        "calibration",
        "gained",
    ):
        assert word not in text.lower()


@pytest.mark.parametrize("reference", [None, "a", "b"])
def test_every_ratio_has_the_groups_value_as_its_numerator(reference, render_page):
    people = pd.DataFrame({"group": GROUPS_NEW})
    compare = [Attribute("group", reference=reference)]
    text = extract_text(
        render_page(PLAIN, sensitive_features=people, compare=compare), "audit"
    )
    table = audit(PLAIN, **FRESH)
    for name, best in (
        ("selection_rate", "highest"),
        ("false_positive_rate", "lowest"),
    ):
        rates = table[name]
        divisor = rates.max() if best == "highest" else rates.min()
        divisor = rates[reference] if reference else divisor
        for rate in rates:
            ratio = f"{rate / divisor:.2f} {TIMES} {'reference' if reference else best}"
            assert re.search(rf"{rate:.1%} \S+ to \S+ {ratio}", text)


def test_the_plot_has_each_rate_and_interval_but_no_withheld_group(render_page):
    names = np.where(np.arange(len(Y_NEW)) < 3, MARKUP, GROUPS_NEW)
    page = render_page(PLAIN, sensitive_features=names)
    assert "<script" not in page
    plot = page.partition('<section id="rates">')[2].partition("</section>")[0]
    header, withheld, first_group, _ = plot.split("<tr>")[1:]
    assert MARKUP in extract_text(withheld) and "<circle" not in withheld
    axis_limit = float(re.search('x="100.0%" y="75%">(.*?)%', header)[1])
    marks = re.search(r'"interval" x1="(.*?)%" x2="(.*?)%".*? cx="(.*?)%"', first_group)
    expected = audit(PLAIN, X_NEW, Y_NEW, sensitive_features=names).loc[
        "a", ["selection_rate_low", "selection_rate_high", "selection_rate"]
    ]
    positions = np.array(marks.groups(), dtype=float)
    assert positions * axis_limit / 1e4 == pytest.approx(list(expected), abs=1e-3)


@pytest.mark.parametrize(
    ("model", "changes", "error", "message"),
    [
        (LogisticRegression(), {}, NotFittedError, "not fitted"),
        (make_small_search(FairRandomSearchCV), {}, NotFittedError, "not fitted"),
        ("model.joblib", {}, TypeError, "Expected a fitted model or search, got a str"),
        (PLAIN, {"fairness": "parity"}, ValueError, "not a fairness metric"),
        (PLAIN, {"fairness": "adverse_impact_ratio"}, ValueError, "favorable_label"),
        (PLAIN, {"scoring": "acuracy"}, ValueError, "acuracy"),
        (PLAIN, {"certificate": True}, TypeError, "a result of certify"),
    ],
)
def test_invalid_input_raises(model, changes, error, message, render_page):
    with pytest.raises(error, match=message):
        render_page(model, **changes)


def test_the_released_keyword_search_is_accepted(tmp_path):
    path = write_report(search=PLAIN, path=tmp_path / "r.html", **FRESH)
    assert "Model report" in path.read_text("utf-8")


def test_the_report_takes_the_favorable_label_of_the_certificate(tmp_path):
    constraints = {"adverse_impact_ratio": 0.3}
    certificate = certify(PLAIN, **FRESH, constraints=constraints, favorable_label=0)
    path = write_report(PLAIN, tmp_path / "r.html", **FRESH, certificate=certificate)
    assert "adverse_impact_ratio" in extract_text(path.read_text("utf-8"), "summary")


def test_a_pdf_path_raises(tmp_path):
    with pytest.raises(ValueError, match="print it to PDF"):
        write_report(PLAIN, tmp_path / "report.pdf", **FRESH)


def test_certify_warns_if_min_group_size_would_leave_one_group():
    small_groups = np.repeat(["large", "small", "tiny"], [557, 40, 3])
    data = FRESH | {"sensitive_features": small_groups}
    with pytest.warns(UserWarning, match="all 3 groups are compared"):
        certify(PLAIN, **data, constraints={"demographic_parity_ratio": 0.3})
