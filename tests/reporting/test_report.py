import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markupsafe import Markup
from sklearn.cluster import KMeans
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import make_pipeline

from skfair_search import FairRandomSearchCV, audit, certify, write_report
from skfair_search._reporting.formatting import describe_value
from tests.reporting.pages import TIMES, extract_text, get_summary_words
from tests.reporting.searches import (
    MARKUP,
    PARITY,
    SEARCH_FACTORIES,
    SECRET,
    X,
    fit_search,
    get_data,
    groups,
    y,
)
from tests.support import make_biased_data, make_small_search

ALL_NEGATIVE = DummyClassifier(strategy="constant", constant=0).fit(X, y)
TRAINING_DATA_NOTICE = "are the ones that the search was fitted on"
EXPECTED_PHRASES = {
    "plain": "50% for performance (accuracy) and 50% for fairness",
    "families": "Only models trained on the largest number of samples",
    "focused": "ParEGO",
    "three": "two of the 3 objectives",
    "blind": "This search was fairness-blind",
    "regression": "These bootstrap intervals are approximate",
    "multiclass": "Class “2” against the rest",
    "words": f"Class “{MARKUP}” against the rest",
    "failing": "1 ValueError 400 behavior=fail",
    "all failed": "No candidate could be trained",
    "interrupted": "There is no trained model to examine",
    "certified": "checked numerically, not proven",
    "uncertified": "Not certified",
    "infeasible": "There is no result whose accuracy is at least 0.99",
    "one split": "the false positive rate is at most 10%",
    "by group": "uses each person's group when it decides",
    "beaten": "against the baseline. The requirements below",
    "unbeaten": "The baseline stays",
    "costs": "This one does (SVC): guard it",
    "pruned": "none could be selected or reach the front",
    "no refit": "select a result without training it",
    "unsupervised": "which this task does not have",
}


def render_report(directory, case_name, **changes):
    path = write_report(
        fit_search(case_name),
        directory / "r.html",
        **{**get_data(case_name), **changes},
    )
    return path.read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case_name", SEARCH_FACTORIES)
@pytest.mark.slow
def test_every_search_case_gets_a_report_without_data_or_paths(case_name, tmp_path):
    search, data = fit_search(case_name), get_data(case_name)
    baseline = DummyRegressor() if case_name == "regression" else DummyClassifier()
    baseline.fit(data["X"], y if data["y"] is None else data["y"])
    page = render_report(tmp_path, case_name, baseline=baseline)
    for fact in (
        EXPECTED_PHRASES[case_name],
        TRAINING_DATA_NOTICE,
        search.data_fingerprint_,
        search.seed_,
    ):
        assert str(fact) in extract_text(page)
    assert extract_text(page, "summary").startswith(get_summary_words(search))
    for secret in ("<script", SECRET, "SecretError", Path(__file__).parent, " at 0x"):
        assert str(secret) not in page
    assert set(re.findall(r'(?:src|href)="(#|data:|.)', page)) == {"#", "data:"}


@pytest.mark.slow
def test_estimates_match_the_search_the_audit_and_the_certificate(tmp_path):
    search = fit_search("certified")
    fresh = dict(zip(get_data("certified"), make_biased_data(seed=1), strict=True))
    page = render_report(tmp_path, "certified", **fresh)
    assert TRAINING_DATA_NOTICE not in page
    assert "cannot tell a subset" in page
    for index in (search.best_index_, search.select(alpha=1)):
        assert f"{search.cv_results_['mean_test_score'][index]:.4g} ±" in extract_text(
            page, "selection"
        )
    for row in audit(search, **fresh).itertuples():
        interval = (
            f"{100 * row.selection_rate_low:.1f} to {row.selection_rate_high:.1%}"
        )
        ratio = f"{row.selection_rate_ratio:.2f} {TIMES} highest"
        cell = f"{row.selection_rate:.1%} {interval} {ratio}"
        if row.selection_rate_ratio < 1:
            low, high = row.selection_rate_ratio_low, row.selection_rate_ratio_high
            cell += f" {low:.2f} to {high:.2f}"
        assert cell in extract_text(page, "audit")
    bound = search.certificate_.constraints[PARITY].bound
    assert f"{bound:.4g} passed" in extract_text(page, "summary")


def test_impact_table_counts_gains_and_losses(tmp_path):
    text = extract_text(
        render_report(
            tmp_path, "blind", baseline=ALL_NEGATIVE, sensitive_features=groups
        )
    )
    selected = fit_search("blind").predict(X)[groups == "b"] == 1
    y_true = y[groups == "b"] == 1
    moves = (selected & y_true, selected & ~y_true, selected, selected & False)
    cells = " ".join(f"{moved.mean():.1%} {moved.sum()} samples" for moved in moves)
    assert f"b {len(y_true)} ▲ more gained {cells}" in text
    assert f"0.0% → {selected.mean():.1%}" in text


@pytest.mark.slow
def test_a_group_of_one_is_withheld_regardless_of_its_weight(tmp_path):
    group_labels, weights = groups.astype(object), np.ones(len(y))
    person = np.flatnonzero(fit_search("blind").predict(X) == 1)[0]
    group_labels[person], weights[person] = "solo", 500
    data = {
        "sensitive_features": group_labels,
        "sample_weight": weights,
        "baseline": ALL_NEGATIVE,
    }
    pages = [
        extract_text(
            render_report(
                tmp_path, "blind", y=np.where(group_labels == "solo", label, y), **data
            )
        )
        for label in (0, 1)
    ]
    first, second = (page.partition("Selected result")[2] for page in pages)
    assert first.count("solo under 10 Withheld") == 3
    assert first == second


def test_parameters_are_described_without_data_or_paths():
    model = make_pipeline(KMeans(2, init=X[:2]), memory="/home/someone/cache")
    assert describe_value(model) == "KMeans(init=ndarray, n_clusters=2)"
    assert describe_value([Path("/home"), len, y.tolist()]).endswith(
        "Path, len, 600 values]"
    )


def test_a_failure_leaves_the_earlier_report_and_nothing_else(tmp_path, monkeypatch):
    def run_out_of_space(path, text, **_):
        path.write_bytes(text[:100].encode())
        raise OSError("No space left")

    (tmp_path / "r.html").write_text("earlier")
    with pytest.raises(ValueError, match="baseline must be one too"):
        render_report(tmp_path, "blind", baseline=DummyRegressor().fit(X, y))
    monkeypatch.setattr(Path, "write_text", run_out_of_space)
    with pytest.raises(OSError, match="No space"):
        render_report(tmp_path, "blind")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_needs_a_directory_and_the_plot_extra(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        render_report(tmp_path / "absent", "blind")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match=r"\.\[plot\]"):
        render_report(tmp_path, "blind")


@pytest.mark.slow
def test_a_later_certificate_is_shown_only_for_its_selected_model(tmp_path):
    X, y, groups = make_biased_data(900)
    search = make_small_search(FairRandomSearchCV).fit(
        X[:450], y[:450], sensitive_features=groups[:450]
    )
    fresh = {"X": X[450:], "y": y[450:], "sensitive_features": groups[450:]}
    path = tmp_path / "report.html"
    for lower_bound, verdict in (
        (0.55, "The requirements below are certified."),
        (0.95, "Not certified"),
    ):
        certificate = certify(search, **fresh, constraints={"recall": lower_bound})
        page = write_report(search, path, **fresh, certificate=certificate).read_text(
            encoding="utf-8"
        )
        assert (
            verdict in page
            and f"at least {lower_bound}" in page
            and "given after the model was trained" in page
        )
    other = certify(search.best_estimator_, **fresh, constraints={"recall": 0.5})
    with pytest.raises(ValueError, match="not for this search's selected model"):
        write_report(search, path, **fresh, certificate=other)


@pytest.mark.slow
def test_a_search_with_a_baseline_is_compared_with_it_for_each_attribute(tmp_path):
    page = render_report(tmp_path, "beaten")
    assert "Baseline result 6" in extract_text(page, "selection")
    assert "optimistically biased" in extract_text(page, "summary")
    assert "gain in adverse_impact_ratio" in extract_text(page, "summary")
    assert "Newly favored" in extract_text(page, "baseline")
    by_group = extract_text(page, "audit")
    table = audit(fit_search("beaten"), **get_data("beaten"))["favorable_rate"]
    for (attribute, _), rate in table.items():
        assert f"{rate:.1%}" in by_group.partition(f"By {attribute} ")[2]
    assert 'id="baseline"' not in render_report(tmp_path, "unbeaten")


@pytest.mark.slow
def test_the_plots_and_the_evidence_come_before_the_search(tmp_path):
    sections = re.findall('<section id="(.*?)"', render_report(tmp_path, "beaten"))
    assert sections[:3] == ["summary", "front", "rates"]
    assert sections[3:7] == ["overall", "certificate", "audit", "baseline"]


@pytest.mark.slow
def test_report_warns_when_the_selected_model_is_less_fair_on_the_given_samples(
    tmp_path,
):
    notice = "for this report, the selected model is less fair than the baseline."
    assert notice in extract_text(
        render_report(tmp_path, "plain", baseline=ALL_NEGATIVE), "summary"
    )
    assert notice not in extract_text(
        render_report(tmp_path, "plain", baseline=fit_search("plain"))
    )


@pytest.mark.slow
def test_selection_rate_is_neither_better_nor_worse(tmp_path):
    table = pd.DataFrame(X, columns=list("abcd")).assign(is_a=1.0 * (groups == "a"))
    data = {"X": table, "y": y, "sensitive_features": groups}
    search = make_small_search(FairRandomSearchCV, threshold={"selection_rate": 0.3})
    page = write_report(search.fit(**data), tmp_path / "r.html", **data).read_text(
        "utf-8"
    )
    page = page.replace("<wbr>", "")
    assert "selection_rate reported only" in extract_text(page, "goal")
    assert "A sensitive column is among the features: is_a." in extract_text(
        page, "summary"
    )
    for fact in ("5 columns: a, b, c, d, is_a", "600 of the 600 samples"):
        assert fact in extract_text(page, "model")


def test_notes_stay_text(tmp_path):
    notes = {
        MARKUP: Markup(MARKUP),
        "metrics": pd.Series({"PSI": 0.03125, "{{ 7 }}": 1}),
    }
    page = render_report(tmp_path, "blind", notes=notes)
    assert "<script" not in page
    assert f"{MARKUP} {MARKUP} metrics PSI 0.03125 {{{{ 7 }}}} 1" in extract_text(
        page, "notes"
    )
    assert extract_text(
        render_report(tmp_path, "blind", notes=MARKUP), "notes"
    ).endswith(MARKUP)
    with pytest.raises(TypeError, match="Call it, and pass the result"):
        render_report(tmp_path, "blind", notes={"PSI": len})


@pytest.mark.slow
def test_only_the_selected_models_group_costs_are_printed(tmp_path):
    page = render_report(tmp_path, "costs")
    for group, by_label in fit_search("costs").best_group_costs_.items():
        costs = f"{group or 'others'} {by_label[0]:.2f} {by_label[1]:.2f}"
        assert costs in extract_text(page, "model")
        assert costs not in extract_text(page, "front")
