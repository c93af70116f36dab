"""Peak memory and time: against GridSearchCV on large jobs, and as a job grows."""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks import harness


@dataclass(frozen=True)
class Job:
    """The size of a search of a fast model, in which the search's overhead shows."""

    search: str = "FairRandomSearchCV"
    n_samples: int = 20_000
    n_features: int = 20
    n_classes: int = 2
    n_groups: int = 2
    n_attributes: int = 1
    n_splits: int = 5
    n_candidates: int = 4

    def to_smoke_size(self):
        return replace(
            self,
            n_samples=600,
            n_classes=min(self.n_classes, 4),
            n_groups=min(self.n_groups, 4),
            n_attributes=min(self.n_attributes, 3),
            n_splits=2,
            n_candidates=2,
        )


PAREGO = Job("ParEgoSearchCV")
LARGE_JOBS = {
    "50 splits of 30 MB": Job(
        n_samples=75_000, n_features=50, n_splits=50, n_candidates=2
    ),
    "50 classes, 100 groups, ParEGO": replace(
        PAREGO, n_classes=50, n_groups=100, n_candidates=50
    ),
    "50 classes, 500 groups, ParEGO": replace(
        PAREGO, n_samples=50_000, n_classes=50, n_groups=500, n_candidates=50
    ),
    "400 classes": Job(n_classes=400, n_features=10),
    "400 classes, ParEGO": replace(
        PAREGO, n_classes=400, n_features=10, n_candidates=20
    ),
}
BASE_JOB = replace(PAREGO, n_groups=6, n_attributes=2, n_candidates=12)
SCALED_JOBS = {"base": BASE_JOB} | {
    size: replace(BASE_JOB, **{size: 10 * getattr(BASE_JOB, size)})
    for size in ("n_samples", "n_splits", "n_groups", "n_attributes")
}


def make_data(job):
    rng = np.random.default_rng(0)
    y = rng.permutation(job.n_samples) % job.n_classes
    sensitive_features = rng.integers(
        job.n_groups, size=(job.n_samples, job.n_attributes)
    )
    X = rng.normal(size=(job.n_samples, job.n_features))
    X[:, :10] += rng.normal(scale=0.7, size=(job.n_classes, 10))[y]
    X[:, 0] += sensitive_features[:, 0] % 2
    return X, y, sensitive_features


def measure_fit(job, is_fair_search):
    """Return the CPU seconds of `fit`, and the peak megabytes of this process."""
    X, y, sensitive_features = make_data(job)
    model = make_pipeline(StandardScaler(), GaussianNB())
    grid = {"gaussiannb__var_smoothing": np.geomspace(1e-3, 1, job.n_candidates)}
    cv = ShuffleSplit(job.n_splits, test_size=0.2, random_state=0)
    search = GridSearchCV(model, grid, cv=cv)
    params = {}
    if is_fair_search:
        # Imported here, so that it does not count in GridSearchCV's peak memory.
        import skfair_search

        search = getattr(skfair_search, job.search)(
            model,
            grid,
            n_iter=job.n_candidates,
            compare=list(range(job.n_attributes)),
            cv=cv,
            random_state=0,
        )
        params = {"sensitive_features": sensitive_features}
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")
        started = time.process_time()
        search.fit(X, y, **params)
        seconds = time.process_time() - started
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure_in_subprocess(args, job, is_fair_search):
    if args.smoke:
        return measure_fit(job.to_smoke_size(), is_fair_search)
    # The peak is per process, so each search gets a new one.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure_fit, job, is_fair_search).result()


def compare_with_grid_search(args, name):
    job = LARGE_JOBS[name]
    seconds, peak = measure_in_subprocess(args, job, is_fair_search=True)
    grid_seconds, grid_peak = measure_in_subprocess(args, job, is_fair_search=False)
    return [
        {
            "job": name,
            "seconds": seconds,
            "GridSearchCV s": grid_seconds,
            "time ratio": seconds / grid_seconds,
            "peak MB": peak,
            "GridSearchCV MB": grid_peak,
            "memory ratio": peak / grid_peak,
        }
    ]


def measure_scaled_job(args, name):
    seconds, peak = measure_in_subprocess(args, SCALED_JOBS[name], is_fair_search=True)
    return [{"ten times the": name, "seconds": seconds, "peak MB": peak}]


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    large = harness.run_cases(
        compare_with_grid_search, [(name,) for name in LARGE_JOBS], args
    )
    harness.print_table("Against GridSearchCV", large.set_index("job"), 2)
    scaled = harness.run_cases(
        measure_scaled_job, [(name,) for name in SCALED_JOBS], args
    )
    scaled = scaled.set_index("ten times the")
    ratios = (scaled / scaled.loc["base"]).add_suffix(" / base")
    harness.print_table("Growth", pd.concat([scaled, ratios], axis=1), 2)
