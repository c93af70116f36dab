"""Models that count their fits and fail on request, in this process or in a worker."""

import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.stats import uniform
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin

from skfair_search import FairHalvingSearchCV
from tests.support import make_small_search

ROOT = Path(__file__).parents[2]


class ExcludedFromHash:
    """Pickles as an empty tuple, so that test state is not hashed as an input."""

    def __reduce__(self):
        return tuple, ()


class FitLog(ExcludedFromHash, list):
    pass


class ScheduledErrors(ExcludedFromHash, dict):
    pass


FITS = FitLog()
SCHEDULED_ERRORS = ScheduledErrors()


def note_fit(*description):
    FITS.append(description)
    if len(FITS) in SCHEDULED_ERRORS:
        raise SCHEDULED_ERRORS[len(FITS)]


@contextmanager
def record_fits(fail_at=None, error=KeyboardInterrupt):
    """Count the fits made in this process; the one numbered `fail_at` raises."""
    fits = Counter()
    FITS.clear()
    SCHEDULED_ERRORS[fail_at] = error
    try:
        yield fits
    finally:
        fits.update(FITS)
        SCHEDULED_ERRORS.clear()


class Tilted(ClassifierMixin, BaseEstimator):
    """A linear rule; `tilt` weights the group-correlated feature."""

    def __init__(self, tilt=1.0, shift=0.0):
        self.tilt = tilt
        self.shift = shift

    def fit(self, X, y, sample_weight=None):
        X = np.asarray(X)
        note_fit(self.tilt, self.shift, len(X), X.sum())
        self.classes_ = np.unique(y)
        self.center_ = np.average(X, axis=0, weights=sample_weight)
        return self

    def decision_function(self, X):
        centered = np.asarray(X) - self.center_
        return self.tilt * centered[:, 0] + centered[:, 1] + self.shift

    def predict(self, X):
        return self.classes_[(self.decision_function(X) > 0).astype(int)]


class Inspecting(Tilted):
    def fit(self, X, y, copy_of_y=None, sensitive_features=None):
        assert get_config()["working_memory"] == 123
        np.testing.assert_array_equal(copy_of_y, y)
        assert len(sensitive_features) == len(y)
        return super().fit(X, y)


class Fatal(Tilted):
    """Kills its process at `tilt=1`: always, or once if it can create `marker`."""

    def __init__(self, tilt=1.0, shift=0.0, spared=None, marker=None):
        super().__init__(tilt, shift)
        self.spared = spared
        self.marker = marker

    def fit(self, X, y):
        if self.tilt == 1 and os.getpid() != self.spared and self._should_kill():
            os.kill(os.getpid(), signal.SIGKILL)
        return super().fit(X, y)

    def _should_kill(self):
        try:
            if self.marker:
                Path(self.marker).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


def make_tilted_search(search_class, estimator=None, space=None, *, n_iter=8, **params):
    """Return a search of `n_iter` candidates; halving uses `min_resources` instead."""
    budget = (
        {"min_resources": 0.11}
        if search_class is FairHalvingSearchCV
        else {"n_iter": n_iter}
    )
    return make_small_search(
        search_class,
        Tilted() if estimator is None else estimator,
        space or {"tilt": uniform(0, 2)},
        **{**budget, **params},
    )


def start_python(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_process(process, returncode=0):
    """Wait for `process`, check its `returncode`, and return stdout and stderr."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == returncode, errors
    return output, errors
