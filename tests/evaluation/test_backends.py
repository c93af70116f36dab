import gc
import os
import signal
import time
import warnings
from contextlib import contextmanager

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from distributed.comm import tcp
from joblib import parallel_config
from joblib.externals.loky import get_reusable_executor
from joblib.externals.loky.backend import queues
from joblib.parallel import get_active_backend
from sklearn import config_context
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skfair_search import FairRandomSearchCV, FairTPESearchCV, ParEgoSearchCV
from skfair_search._evaluation.parallel.dask_backend import scatter_payload
from skfair_search._study.study import Study
from tests.search.workloads import (
    Fatal,
    Inspecting,
    Tilted,
    make_tilted_search,
    record_fits,
)
from tests.support import (
    SEARCHES,
    assert_same_results,
    get_results_without_times,
    make_biased_data,
)

X, y, groups = make_biased_data(300)
GRID = {"tilt": [0.2, 0.5, 1.0, 1.5]}
needs_signals = pytest.mark.skipif(
    not hasattr(signal, "SIGKILL"), reason="needs POSIX signals"
)


def fit_search(search, X=X, **params):
    return search.fit(X, y, sensitive_features=groups, **params)


@pytest.fixture(scope="module")
def client():
    config = {
        # Fail a task at the first crash of its worker, not at the fourth.
        "distributed.scheduler.allowed-failures": 0,
        "distributed.scheduler.active-memory-manager.interval": "20ms",
        # A busy machine can be slow to restart a worker.
        "distributed.deploy.lost-worker-timeout": "120s",
    }
    with (
        dask.config.set(config),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            silence_logs=50,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def workers(request):
    """Return a context in which searches run on two workers of the backend."""
    if request.param == "dask":
        request.getfixturevalue("client").wait_for_workers(2)
    return lambda: parallel_config(backend=request.param, n_jobs=2)


def parametrize_backends(*backends):
    return pytest.mark.parametrize("workers", backends, indirect=True)


@pytest.fixture(scope="module")
def serial_searches():
    return [
        fit_search(make_tilted_search(search_class, n_iter=6))
        for search_class in SEARCHES
    ]


@pytest.mark.slow
def test_worker_is_not_restarted_for_its_cache_size():
    def tile_columns(X):
        # loky checks a worker's memory at most once a second.
        time.sleep(0.25)
        return np.tile(X, 11_000_000 // (len(y) * X.shape[1]))

    search = FairRandomSearchCV(
        make_pipeline(FunctionTransformer(tile_columns), Tilted()),
        {"tilted__tilt": GRID["tilt"]},
        n_iter=4,
        scoring={"score": "accuracy", "process": lambda *_: os.getpid()},
        refit="score",
        n_jobs=2,
    )
    get_reusable_executor().shutdown()
    processes = pd.DataFrame(fit_search(search).cv_results_).filter(
        regex=r"split.*process"
    )
    assert len(np.unique(processes)) <= 2


@pytest.mark.slow
def test_all_workers_load_the_problem_during_the_first_fit(tmp_path):
    class BarrierScorer:
        """A scorer whose unpickling blocks until both workers have started it."""

        def __call__(self, *_):
            return len(list(tmp_path.iterdir()))

        def __reduce__(self):
            return wait_for_both_workers, (os.getpid(),)

    def wait_for_both_workers(parent):
        if os.getpid() != parent:
            (tmp_path / str(os.getpid())).touch()
            deadline = time.time() + 30
            while BarrierScorer()() < 2 and time.time() < deadline:
                time.sleep(0.05)
        return BarrierScorer()

    search = make_tilted_search(
        ParEgoSearchCV,
        n_iter=1,
        scoring={"score": "accuracy", "n_loaded": BarrierScorer()},
        refit="score",
        n_jobs=2,
    )
    assert set(fit_search(search).cv_results_["mean_test_n_loaded"]) == {2}


@parametrize_backends("loky", "threading", "multiprocessing", "dask")
@pytest.mark.slow
def test_parallel_results_equal_serial_results(workers, serial_searches):
    for serial in serial_searches:
        with workers():
            assert_same_results(
                fit_search(make_tilted_search(type(serial), n_iter=6)), serial
            )


@pytest.mark.slow
def test_dask_uses_its_workers_regardless_of_n_jobs(client, serial_searches):
    with parallel_config(backend="dask"):
        for n_jobs in (None, 1):
            search = make_tilted_search(FairRandomSearchCV, n_iter=6, n_jobs=n_jobs)
            with record_fits() as local_fits:
                assert_same_results(fit_search(search), serial_searches[0])
            assert local_fits.total() == 1


@parametrize_backends("loky", "threading", "multiprocessing", "dask")
@pytest.mark.slow
def test_config_and_routed_metadata_reach_the_workers(workers):
    with config_context(enable_metadata_routing=True, working_memory=123), workers():
        model = Inspecting().set_fit_request(copy_of_y=True, sensitive_features=True)
        search = make_tilted_search(
            FairRandomSearchCV, model, n_iter=2, error_score="raise"
        )
        assert np.isfinite(fit_search(search, copy_of_y=y).best_score_)


@parametrize_backends("loky", "dask")
@pytest.mark.slow
def test_workers_share_the_memory(workers, tmp_path):
    with workers():
        first = fit_search(
            make_tilted_search(FairTPESearchCV, memory=tmp_path, refit=False)
        )
    with record_fits() as fits:
        second = fit_search(
            make_tilted_search(FairTPESearchCV, memory=tmp_path, refit=False)
        )
    # One fold of each candidate verifies the stored results.
    assert fits.total() == len({tilt for tilt, *_ in fits}) > 0
    assert_same_results(first, second)


def make_wide_table():
    """Return 0.7 MB of data, which is below joblib's threshold for memory mapping."""
    return np.hstack([X, np.random.default_rng(0).normal(size=(len(X), 300))])


def test_loky_sends_no_data_with_its_tasks(monkeypatch):
    sizes, dumps = [], queues.dumps

    def record_size(*args, **kwargs):
        message = dumps(*args, **kwargs)
        sizes.append(len(message))
        return message

    monkeypatch.setattr(queues, "dumps", record_size)
    table = make_wide_table()
    fit_search(make_tilted_search(FairTPESearchCV, n_jobs=2), table)
    assert len(sizes) >= 4
    assert sum(sizes) < table.nbytes


@pytest.mark.slow
def test_dask_receives_the_data_once_for_all_batches(client, monkeypatch):
    sizes, to_frames = [], tcp.to_frames

    async def record_size(*args, **kwargs):
        frames = await to_frames(*args, **kwargs)
        sizes.extend(memoryview(frame).nbytes for frame in frames)
        return frames

    monkeypatch.setattr(tcp, "to_frames", record_size)
    table = make_wide_table()
    with parallel_config(backend="dask"):
        fit_search(make_tilted_search(FairTPESearchCV, n_iter=12), table)
    # The client and the scheduler run here: one transfer between them, one per worker.
    assert 1 <= sum(size >= table.nbytes for size in sizes) <= 3


@contextmanager
def assert_no_warnings():
    with warnings.catch_warnings(record=True, action="always") as caught:
        # joblib's multiprocessing backend triggers this warning.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        yield
        gc.collect()
    assert not [w.message for w in caught if w.category is not ResourceWarning]


@parametrize_backends("threading", "multiprocessing", "dask", "loky")
@pytest.mark.slow
def test_early_exit_emits_no_warnings(workers):
    with workers(), assert_no_warnings():
        search = fit_search(make_tilted_search(FairRandomSearchCV, max_time=0))
        assert len(search.cv_results_["params"]) == 1
        search = make_tilted_search(FairRandomSearchCV, space={"tilt": [1, "x", 2, 3]})
        with pytest.raises(TypeError):
            fit_search(search.set_params(error_score="raise", n_iter="all"))


@parametrize_backends("multiprocessing")
@pytest.mark.slow
def test_early_exit_keeps_finished_results_without_a_generator(workers):
    tilts = np.linspace(0.1, 2, 16).tolist()
    search = make_tilted_search(FairRandomSearchCV, space={"tilt": [*tilts, "x"]})
    with workers(), pytest.raises(TypeError):
        fit_search(search.set_params(error_score="raise", n_iter="all"))
    assert search.cv_results_["param_tilt"].tolist() == tilts


@parametrize_backends("threading", "dask")
@pytest.mark.slow
def test_interrupt_between_results_emits_no_warnings(workers, monkeypatch):
    def raise_interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(Study, "record_evaluation", raise_interrupt)
    with workers(), assert_no_warnings(), pytest.raises(KeyboardInterrupt):
        fit_search(make_tilted_search(FairRandomSearchCV))


@needs_signals
@parametrize_backends("loky", "dask")
@pytest.mark.slow
def test_single_worker_crash_does_not_change_results(workers, tmp_path):
    model = Fatal(spared=os.getpid(), marker=str(tmp_path / "died"))
    with workers(), record_fits() as local_fits:
        search = fit_search(make_tilted_search(FairRandomSearchCV, model, GRID))
    assert local_fits.total() == 1
    assert (tmp_path / "died").exists()
    assert_same_results(
        search, fit_search(make_tilted_search(FairRandomSearchCV, model, GRID))
    )


@needs_signals
@pytest.mark.slow
def test_only_the_candidate_that_crashes_its_worker_fails():
    params = {"cv": [(np.arange(150), np.arange(150, 300))], "n_iter": "all"}
    model, grid = Fatal(spared=os.getpid()), {"tilt": [1.0, 0.2, 0.5]}
    with pytest.warns(FitFailedWarning, match="worker process died"):
        search = fit_search(
            make_tilted_search(FairRandomSearchCV, model, grid, n_jobs=2, **params)
        )
    assert [failure.params for failure in search.failures_] == [{"tilt": 1.0}]
    serial = fit_search(make_tilted_search(FairRandomSearchCV, model, grid, **params))
    pd.testing.assert_series_equal(
        get_results_without_times(search)["mean_test_score"][1:],
        get_results_without_times(serial)["mean_test_score"][1:],
    )


@parametrize_backends("dask")
@pytest.mark.slow
def test_idle_dask_workers_keep_their_replicas(workers, client):
    with workers():
        backend, _ = get_active_backend()
        with scatter_payload(backend, np.zeros(1000)) as future:
            # This is 15 intervals of the Active Memory Manager.
            time.sleep(0.3)
            assert len(client.who_has([future])[future.key]) == 2
    assert client.amm.running()


@parametrize_backends("dask")
@pytest.mark.slow
def test_a_stopped_memory_manager_stays_stopped(workers, client, request):
    client.amm.stop()
    request.addfinalizer(client.amm.start)
    with workers():
        fit_search(make_tilted_search(FairRandomSearchCV))
    assert not client.amm.running()
