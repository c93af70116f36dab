import pickle
import signal
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.exceptions import NotFittedError

from skfair_search import (
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
)
from skfair_search._evaluation import scheduler
from skfair_search._evaluation.parallel import worker_pool
from skfair_search._search import study_factory
from skfair_search._search.strategies import time_limited_halving
from skfair_search._study import study
from tests.search import workloads
from tests.search.workloads import (
    make_tilted_search,
    record_fits,
    start_python,
    wait_for_process,
)
from tests.support import (
    assert_same_results,
    every_search,
    get_results_without_times,
    make_biased_data,
)

X, y, groups = make_biased_data(300)


def fit_search(search):
    return search.fit(X, y, sensitive_features=groups)


def fit_until_interrupted(search, fail_at, error=KeyboardInterrupt):
    with record_fits(fail_at, error) as fits, pytest.raises(error):
        fit_search(search)
    return fits


def get_fitted_attributes(search):
    return {name: value for name, value in vars(search).items() if name.endswith("_")}


def patch_clock(monkeypatch):
    """Install a clock on which each fit takes one second."""

    def get_time():
        return len(workloads.FITS)

    clock = SimpleNamespace(time=get_time, perf_counter=get_time)
    for module in (worker_pool, scheduler, study, study_factory, time_limited_halving):
        monkeypatch.setattr(module, "time", clock)


class CountingBooster(GradientBoostingClassifier):
    def fit(self, X, y):
        workloads.note_fit(self.max_depth, self.n_estimators, len(X), X.sum())
        return super().fit(X, y)


@every_search
def test_interrupt_in_the_seventh_trial_keeps_six_results(search_class):
    with record_fits() as all_fits:
        expected = fit_search(
            make_tilted_search(search_class, n_iter=20, threshold=None, prune=False)
        )
    search = make_tilted_search(search_class, n_iter=20, threshold=None, prune=False)
    before = fit_until_interrupted(search, fail_at=6 * 3 + 1)
    assert search.cv_results_["params"] == expected.cv_results_["params"][:6]
    with pytest.raises(NotFittedError, match="warm_start=True"):
        search.predict(X)

    search = pickle.loads(pickle.dumps(search)).set_params(warm_start=True)
    with record_fits() as after:
        fit_search(search)
    assert_same_results(search, expected)
    assert after.total() == all_fits.total() - 6 * 3
    assert (before + after - all_fits).total() == 1
    np.testing.assert_array_equal(search.predict(X), expected.predict(X))


@every_search
@pytest.mark.parametrize("threshold", [None, "search"])
@pytest.mark.slow
def test_repeatedly_interrupted_halving_matches_uninterrupted(search_class, threshold):
    params = {"min_resources": 0.3, "n_iter": 9, "threshold": threshold}
    if (
        search_class is not FairRandomSearchCV
        and search_class is not FairHalvingSearchCV
    ):
        params |= {"n_initial": 3, "batch_size": 6}
    with record_fits() as all_fits:
        expected = fit_search(make_tilted_search(search_class, **params))
    search = make_tilted_search(search_class, warm_start=True, **params)
    n_interrupts = (all_fits.total() - 1) // 6
    for _ in range(n_interrupts - 1):
        fit_until_interrupted(search, fail_at=7)
        search = pickle.loads(pickle.dumps(search))
    assert_same_results(fit_search(search), expected)


@every_search
def test_shared_fits_resume_after_an_interrupt(search_class):
    def make_search():
        space = {"n_estimators": [2, 4], "max_depth": [1, 2, 3]}
        return make_tilted_search(
            search_class, CountingBooster(random_state=0), space, n_iter=6, cv=2
        )

    search = make_search()
    fit_until_interrupted(search, fail_at=4)
    assert search.cv_results_["params"]
    assert_same_results(
        fit_search(search.set_params(warm_start=True)), fit_search(make_search())
    )


@every_search
def test_interrupt_in_the_refit_repeats_only_the_refit(search_class):
    with record_fits() as all_fits:
        expected = fit_search(make_tilted_search(search_class, n_iter=3))
    search = make_tilted_search(search_class, n_iter=3, warm_start=True)
    fit_until_interrupted(search, fail_at=all_fits.total())
    with record_fits() as fits:
        assert_same_results(fit_search(search), expected)
    # A searched threshold is set on out-of-fold scores, which take a fit per fold.
    n_fold_fits = search.n_splits_ if search.threshold_ == "search" else 0
    assert fits.total() == 1 + n_fold_fits


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("warm_start", [False, True])
def test_second_fit_without_results_keeps_fitted_attributes(warm_start, error):
    search = fit_search(
        make_tilted_search(FairRandomSearchCV, n_iter=3, error_score="raise")
    )
    before = get_fitted_attributes(search)
    fit_until_interrupted(search.set_params(n_iter=6, warm_start=warm_start), 2, error)
    after = get_fitted_attributes(search)
    assert after.keys() == before.keys()
    assert all(after[name] is before[name] for name in before)
    assert search.predict(X).shape == y.shape


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize(("warm_start", "n_results"), [(False, 2), (True, 5)])
@pytest.mark.slow
def test_interrupted_second_fit_leaves_no_stale_selection(warm_start, n_results, error):
    search = fit_search(
        make_tilted_search(FairRandomSearchCV, n_iter=3, error_score="raise")
    )
    fit_until_interrupted(search.set_params(n_iter=6, warm_start=warm_start), 7, error)
    assert len(search.cv_results_["params"]) == n_results
    assert not [name for name in vars(search) if name.startswith(("best_", "refit_"))]
    expected = fit_search(make_tilted_search(FairRandomSearchCV, n_iter=6))
    assert_same_results(fit_search(search.set_params(warm_start=True)), expected)


def test_interrupt_before_certifying_leaves_the_holdout_unused():
    params = {"n_iter": 2, "constraints": {"selection_rate_difference": 0.9}}
    search = make_tilted_search(FairRandomSearchCV, warm_start=True, **params)
    fit_until_interrupted(search, fail_at=2 * 3 + 1)
    assert fit_search(search).certificate_.passed
    with pytest.raises(ValueError, match="certifies once"):
        fit_search(search)


@every_search
def test_max_time_starts_no_late_fit_and_selects_a_model(search_class, monkeypatch):
    patch_clock(monkeypatch)
    with record_fits() as fits:
        search = fit_search(make_tilted_search(search_class, max_time=10))
    # One candidate always finishes at full size, and then comes the refit.
    assert fits.total() <= 10 + 3 + 1
    assert search.best_n_resources_ == 200
    assert search.predict(X).shape == y.shape
    fit_search(search.set_params(max_time=None, warm_start=True))
    assert_same_results(search, fit_search(make_tilted_search(search_class)))


@every_search
@pytest.mark.parametrize("max_time", [1, 20, 45, 70])
@pytest.mark.slow
def test_time_limited_halving_reaches_full_size(search_class, max_time, monkeypatch):
    patch_clock(monkeypatch)
    budget = {"n_iter": 18, "min_resources": 0.11}
    with record_fits() as fits:
        search = fit_search(
            make_tilted_search(search_class, max_time=max_time, **budget)
        )
    assert search.best_n_resources_ == 200
    assert fits.total() <= max_time + 2 * 3 + 1
    if max_time > 20 and search_class is FairHalvingSearchCV:
        assert sum(size == 200 for _, _, size, _ in fits.elements()) > max_time / 5
    fit_search(search.set_params(max_time=None, warm_start=True))
    assert_same_results(search, fit_search(make_tilted_search(search_class, **budget)))


@pytest.mark.parametrize("search_class", [FairRandomSearchCV, ParEgoSearchCV])
@pytest.mark.slow
def test_candidates_use_the_time_not_reserved_for_mitigation(search_class, monkeypatch):
    patch_clock(monkeypatch)
    monkeypatch.setattr(
        study.Study, "estimate_trial_seconds", lambda self, evaluation: 3
    )
    budget = {"n_iter": 200, "min_resources": 0.04, "prune": False, "mitigate": True}
    with record_fits():
        search = fit_search(make_tilted_search(search_class, max_time=240, **budget))
    table = search.cv_results_
    has_costs = np.array([costs is not None for costs in table["group_costs"]])
    assert 150 < table["elapsed_time"][~has_costs].max() <= 240 - 12 * 3
    assert len(set(table["elapsed_time"][has_costs])) > 3


@every_search
def test_first_candidate_finishes_with_zero_max_time(search_class):
    search = fit_search(make_tilted_search(search_class, max_time=0))
    assert set(search.cv_results_["candidate"]) == {0}
    assert search.best_n_resources_ == 200
    assert search.predict(X).shape == y.shape


SIGINT_SCRIPT = """
import os, pickle, signal, sys, time
from pathlib import Path
from tests.search.workloads import Tilted, make_tilted_search
from tests.support import make_biased_data
from skfair_search import FairTPESearchCV

output_directory = Path(sys.argv[1])
parent = os.getpid()
signal.signal(signal.SIGINT, signal.default_int_handler)

class SignalingClassifier(Tilted):
    def fit(self, X, y):
        with open(output_directory / "fits", "a") as log:
            log.write(".")
            log.flush()
            if log.tell() == 20:
                os.kill(parent, signal.SIGINT)
                time.sleep(600)
        return super().fit(X, y)

X, y, groups = make_biased_data(300)
search = make_tilted_search(FairTPESearchCV, SignalingClassifier(), n_iter=12, n_jobs=2)
try:
    search.fit(X, y, sensitive_features=groups)
except KeyboardInterrupt:
    print(len(search.cv_results_["params"]))
search.set_params(warm_start=True, n_jobs=1).fit(X, y, sensitive_features=groups)
from tests.support import get_results_without_times
print(get_results_without_times(search).to_json())
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
@pytest.mark.slow
def test_sigint_stops_busy_workers(tmp_path):
    output, errors = wait_for_process(start_python("-c", SIGINT_SCRIPT, tmp_path))
    n_finished, table = output.splitlines()
    assert 6 <= int(n_finished) < 12
    assert (
        table
        == get_results_without_times(
            fit_search(make_tilted_search(FairTPESearchCV, n_iter=12))
        ).to_json()
    )
    assert not errors
