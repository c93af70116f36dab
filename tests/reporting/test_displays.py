import sys
from copy import copy
from io import StringIO
from itertools import pairwise, product

import matplotlib.pyplot as plt
import moocore
import numpy as np
import pandas as pd
import pytest
from matplotlib.transforms import Affine2D
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch

from skfair_search import ParallelCoordinatesDisplay as Parallel
from skfair_search import ParetoFrontDisplay as Front
from skfair_search import SearchPathDisplay as SearchPath
from skfair_search._reporting.plots.focus_region import compute_focus_region
from skfair_search._reporting.plots.style import find_plottable
from skfair_search._stats.pareto import compute_running_hypervolume
from tests.reporting.searches import MARKUP, MATH, PARITY, SEARCH_FACTORIES, fit_search

DISPARITY = "equalized_odds_difference"
every_display = pytest.mark.parametrize("display", [Front, SearchPath, Parallel])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def get_legend_labels(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def get_artist(display, label):
    (artist,) = (a for a in display.ax_.get_children() if a.get_label() == label)
    return artist


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case_name", SEARCH_FACTORIES)
@pytest.mark.slow
def test_every_search_case_plots_each_valid_result_in_each_display(case_name):
    search = fit_search(case_name)
    is_valid = ~search.cv_results_["failed"]
    axes = plt.subplots(1, 3)[1]
    front, path, parallel = (
        display.from_search(search, ax=ax)
        for display, ax in zip((Front, SearchPath, Parallel), axes, strict=True)
    )
    assert [front.ax_, path.ax_, parallel.ax_] == list(axes)
    assert front.figure_ is path.figure_ is parallel.figure_ is axes[0].figure
    assert_array_equal(np.isfinite(front.points_).all(axis=1), is_valid)
    assert_array_equal(np.isfinite(parallel.heights_).all(axis=1), is_valid)
    assert set(search.objectives_) <= set(path.lines_)
    assert ("selected model" in get_legend_labels(front)) == hasattr(
        search, "best_index_"
    )


def test_front_marks_the_front_and_the_selected_and_best_scoring_results():
    search = fit_search("plain")
    display, front = Front.from_search(search), search.pareto_front_
    expected = np.column_stack(
        [front["mean_test_score"], front[f"mean_test_{DISPARITY}"]]
    )
    assert_array_equal(display.line_.get_xydata(), expected[::-1])
    index_by_label = {
        "selected model": search.best_index_,
        "best-scoring candidate": search.select(alpha=1),
    }
    for label, index in index_by_label.items():
        assert_array_equal(
            get_artist(display, label).get_offsets()[0], display.points_[index]
        )
    spreads = dict(zip(expected[:, 1], front["std_test_score"], strict=True))
    for (left, disparity), (right, _) in (
        display.ax_.containers[0].lines[2][0].get_segments()
    ):
        assert right - left == pytest.approx(2 * spreads[disparity])


def test_thousands_of_results_are_drawn_smaller_and_fainter():
    few, many = fit_search("plain"), copy(fit_search("plain"))
    indices = np.resize(np.arange(len(few.cv_results_["params"])), 5000)
    many.cv_results_ = {k: np.asarray(v)[indices] for k, v in few.cv_results_.items()}
    sparse, dense = (get_artist(Front.from_search(s), "eligible") for s in (few, many))
    assert dense.get_sizes() < sparse.get_sizes() / 3
    sparse, dense = (
        get_artist(Parallel.from_search(s), "other results") for s in (few, many)
    )
    assert dense.get_alpha() < sparse.get_alpha() / 3


def test_front_of_a_single_split_has_no_spread():
    assert not Front.from_search(fit_search("one split")).ax_.containers


def test_front_takes_any_two_metrics_and_draws_their_constraint():
    search = fit_search("certified")
    display = Front.from_search(search, x=PARITY, y="fit_time")
    assert_array_equal(display.points_[:, 1], search.cv_results_["mean_fit_time"])
    assert get_artist(display, f"constraint:\n{PARITY} ≤ 0.9").get_xdata() == [0.9, 0.9]


def test_front_can_hide_the_ineligible_results():
    search = fit_search("families")
    points = Front.from_search(search, show_ineligible=False).points_
    assert_array_equal(np.isfinite(points[:, 0]), search.cv_results_["is_eligible"])


@pytest.mark.parametrize(
    ("color_by", "labels"),
    [
        ("auto", ["DecisionTreeClassifier", "LogisticRegression"]),
        ("rung", ["100 training samples", "300 training samples"]),
        ("model", ["model=DecisionTreeClassifier", "model=LogisticRegression"]),
    ],
)
def test_colors_differ_in_shape_too(color_by, labels):
    display = Front.from_search(fit_search("families"), color_by=color_by)
    shapes = {
        get_artist(display, label).get_paths()[0].vertices.tobytes() for label in labels
    }
    assert len(shapes) == 2


def test_searches_share_an_axis_in_different_line_styles():
    first = Front.from_search(fit_search("plain"), name="one")
    second = Front.from_search(fit_search("focused"), name="two", ax=first.ax_)
    assert get_legend_labels(second)[:2] == ["one", "two"]
    assert get_legend_labels(second).count("selected model") == 1
    assert first.line_.get_linestyle() != second.line_.get_linestyle()

    first = SearchPath.from_search(fit_search("plain"), name="one")
    second = SearchPath.from_search(fit_search("focused"), name="two", ax=first.axes_)
    assert get_legend_labels(second) == ["one", "two"]


@pytest.mark.parametrize(
    "bounds",
    [
        [(0.6, 0.8), (0.2, 0.4)],
        [(0.3, 0.6), (0.1, 0.5), (0.1, 0.3)],
        [(0.5, 1), (0, 0.5)],
    ],
)
def test_focus_region_tightly_contains_the_optima_of_the_allowed_weights(bounds):
    search = Bunch(
        weight_bounds_=dict(zip("xyz", bounds, strict=False)),
        objective_ranges_={"x": (0.9, 0.7), "y": (0.1, 0.5)},
        greater_is_better_={"x": True, "y": False},
    )
    corners = compute_focus_region(search, "x", "y")
    steps = (np.arange(low, high + 0.01, 0.05) for low, high in bounds)
    weights = np.array([w for w in product(*steps) if np.isclose(sum(w), 1)])
    angles = np.linspace(0, np.pi / 2, 20_001)
    losses = np.column_stack([1 - np.cos(angles), 1 - np.sin(angles)])
    optima = np.array([losses[(losses * w[:2]).max(axis=1).argmin()] for w in weights])
    assert_allclose(corners[0], [0.9, 0.1])
    spans = np.array([-0.2, 0.4])
    edges = np.arctan2(*((corners[1:] - corners[0]) / spans).T)
    reached = np.arctan2(*optima.T)
    assert_allclose(np.sort(edges), [reached.min(), reached.max()], atol=1e-3)


def test_focus_is_drawn_only_where_weights_are_bounded():
    search = fit_search("focused")
    assert "focus of weight_bounds" in get_legend_labels(Front.from_search(search))
    free = copy(search)
    free.weight_bounds_ = dict.fromkeys(search.objectives_, (0.0, 1.0))
    assert "focus of weight_bounds" not in get_legend_labels(Front.from_search(free))


def test_a_diverged_fit_is_off_the_scale_but_a_poor_one_is_not():
    none_required = np.zeros(6, dtype=bool)
    assert (
        find_plottable(np.array([-3, -4, -5, -4, -1e9, np.nan]), none_required).sum()
        == 4
    )
    assert find_plottable(np.array([1e-3] * 5 + [0.9]), none_required).all()


@pytest.mark.parametrize(
    ("x", "column"), [("evaluation", "candidate"), ("time", "elapsed_time")]
)
def test_path_follows_the_best_eligible_result_and_the_hypervolume(x, column):
    search = fit_search("plain")
    display = SearchPath.from_search(search, x=x, reference={"score": 0, "fairness": 1})
    table = pd.DataFrame(search.cv_results_).query("is_eligible")
    losses = np.column_stack(
        [-table["mean_test_score"], table[f"mean_test_{DISPARITY}"]]
    )
    so_far = [losses[table[column] <= step] for step in np.unique(table[column])]
    assert_allclose(
        display.lines_[DISPARITY].get_ydata(), [prefix[:, 1].min() for prefix in so_far]
    )
    assert_allclose(
        display.lines_["hypervolume"].get_ydata(),
        [moocore.hypervolume(prefix, ref=[0, 1]) for prefix in so_far],
    )


def test_path_counts_the_pareto_results_of_every_rung():
    search = fit_search("families")
    table = pd.DataFrame(search.cv_results_)
    counts = SearchPath.from_search(search).pareto_share_
    sizes = table.groupby(["bracket", "n_resources"]).size()
    assert counts["n_rows"].to_dict() == sizes.to_dict()
    gains = table[["mean_test_score", "mean_test_fairness"]].to_numpy()
    assert (
        counts["n_pareto"].sum() == moocore.is_nondominated(gains, maximise=True).sum()
    )


def test_parallel_coordinates_of_a_conditional_space():
    search = fit_search("families")
    display = Parallel.from_search(search, params=["model__C"], metrics=["fairness"])
    table = search.cv_results_
    is_set = ~table["param_model__C"].mask
    strength, disparity = display.heights_.T
    assert_array_equal(strength > 0, is_set)
    assert_array_equal(
        strength[is_set].argsort(), table["param_model__C"].compressed().argsort()
    )
    assert disparity[table[f"mean_test_{DISPARITY}"].argmin()] == 1
    assert (
        len(get_artist(display, "Pareto front").get_segments())
        == table["is_pareto"].sum()
    )


@pytest.mark.parametrize(
    ("display", "options"),
    [
        (Front, {"color_by": "behavior", "name": MATH}),
        (SearchPath, {"name": MATH}),
        (Parallel, {}),
    ],
)
def test_users_text_is_drawn_as_typed(display, options):
    shown = display.from_search(fit_search("words"), **options)
    svg = StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        shown.figure_.savefig(svg, format="svg")
    assert svg.getvalue().count(MATH) >= 2
    assert MARKUP not in svg.getvalue()
    assert "name" not in options or any(
        "nosuch" in text for text in get_legend_labels(shown)
    )


@pytest.mark.parametrize(
    ("display", "options", "message"),
    [
        (Front, {"x": "scor"}, "nearest valid names are 'score'"),
        (Front, {"x": "fairness", "y": DISPARITY}, "two different metrics"),
        (Front, {"color_by": "famly"}, "'family'"),
        (SearchPath, {"x": "seconds"}, "'evaluation' or 'time'"),
        (SearchPath, {"panels": "rungs"}, "needs a search with halving"),
        (SearchPath, {"reference": {"fit_time": 1}}, "not one of the objectives"),
        (Parallel, {"params": ["c"]}, "not a searched parameter"),
    ],
)
def test_bad_options_raise_before_a_figure_opens(display, options, message):
    with pytest.raises(ValueError, match=message):
        display.from_search(fit_search("plain"), **options)
    assert not plt.get_fignums()


@every_display
def test_needs_a_fitted_search_and_the_plot_extra(display, monkeypatch):
    with pytest.raises(NotFittedError):
        display.from_search(SEARCH_FACTORIES["plain"]())
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"\.\[plot\]"):
        display.from_search(fit_search("plain"))


@pytest.mark.slow
def test_the_front_shows_the_baseline_and_the_score_that_max_loss_allows():
    display = Front.from_search(fit_search("beaten"))
    assert_array_equal(
        get_artist(display, "baseline").get_offsets()[0], display.points_[-1]
    )
    line = get_artist(display, "max_loss of 0.2")
    assert line.get_xdata()[0] == display.points_[-1, 0] - 0.2


def test_highlight_markers_are_nested():
    display, outlines = Front.from_search(fit_search("beaten")), []
    for role in ("selected model", "best-scoring candidate", "baseline"):
        marker = get_artist(display, role)
        scale = Affine2D().scale(np.sqrt(marker.get_sizes()[0]))
        outlines.append(marker.get_paths()[0].transformed(scale))
        assert role == "selected model" or not marker.get_facecolor()[:, 3].any()
    for inner, outer in pairwise(outlines):
        assert outer.contains_points(inner.vertices).all()


@pytest.mark.parametrize(
    ("n_results", "n_objectives"), [(600, 4), (150, 6), (25, 10), (12, 20)]
)
def test_the_estimated_hypervolume_is_near_the_exact_one(n_results, n_objectives):
    gains = np.random.default_rng(0).dirichlet([2] * n_objectives, n_results) ** 0.5
    gains[0, 0] = -1
    curve = compute_running_hypervolume(gains)
    steps = [0, n_results // 3, n_results - 1]
    origin = np.zeros(n_objectives)
    exact = [
        moocore.hypervolume(gains[: k + 1], ref=origin, maximise=True) for k in steps
    ]
    assert_allclose(curve[steps], exact, atol=0.03 * exact[-1])
    assert np.all(np.diff(curve) >= 0)


def test_pruned_results_are_drawn_apart_from_the_others():
    search, label = fit_search("pruned"), "pruned (estimated)"
    pruned, front = search.cv_results_["pruned"], Front.from_search(search)
    assert_array_equal(get_artist(front, label).get_offsets(), front.points_[pruned])
    assert (
        len(get_artist(Parallel.from_search(search), label).get_segments())
        == pruned.sum()
    )
    path, scores = SearchPath.from_search(search), search.cv_results_["mean_test_score"]
    assert_array_equal(get_artist(path, label).get_offsets()[:, 1], scores[pruned])
    assert path.lines_["score"].get_ydata()[-1] == scores[~pruned].max()
