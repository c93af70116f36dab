"""Simulated populations, and fixed models whose true metrics can be computed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

SAMPLING_SCHEMES = ("plain", "weighted", "clustered")


@dataclass(frozen=True)
class Shape:
    """A population with groups of `sizes`. The model is worst on the first group.

    `n_classes` is 0 for a regression.
    """

    n_classes: int
    sizes: tuple[int, ...] = (1000, 1000)
    n_clusters: int = 100
    intercept: float = 0.0
    heavy_tails: bool = False


SMALL = {"sizes": (60, 300, 300), "n_clusters": 15}
SHAPES = {
    "large groups": Shape(2),
    "small group": Shape(2, **SMALL),
    "rare outcome": Shape(2, intercept=-5.0),
    "three classes": Shape(3, sizes=(500, 500)),
    "regression": Shape(0),
    "regression, small group": Shape(0, **SMALL),
    "regression, heavy tails": Shape(0, sizes=(500, 500), heavy_tails=True),
}


def compute_signal(X):
    return 2 * X[:, 0] + 0.5 * X[:, 1] * X[:, 2]


class FixedClassifier(ClassifierMixin, BaseEstimator):
    """A fixed classifier, which learns nothing."""

    def __init__(self, n_classes=2, intercept=0.0):
        self.n_classes = n_classes
        self.intercept = intercept

    def fit(self, X=None, y=None, sample_weight=None):
        self.classes_ = np.arange(self.n_classes)
        return self

    def predict_proba(self, X):
        return softmax(
            np.outer(compute_signal(X) + self.intercept, self.classes_), axis=1
        )

    def predict(self, X):
        edges = np.linspace(-1, 1, self.n_classes + 1)[1:-1]
        return np.searchsorted(edges, compute_signal(X) + 0.8 * self.intercept)


class FixedRegressor(RegressorMixin, BaseEstimator):
    """A fixed regressor with positive predictions, which learns nothing."""

    def fit(self, X=None, y=None, sample_weight=None):
        self.is_fitted_ = True
        return self

    def predict(self, X):
        return 30 + compute_signal(X)


def make_model(shape):
    if not shape.n_classes:
        return FixedRegressor().fit()
    return FixedClassifier(shape.n_classes, shape.intercept).fit()


def draw_samples(shape, sampling, rng, scale=1):
    """Return `scale` times `shape.sizes` samples, as keyword arguments of `certify`."""
    n_samples = scale * sum(shape.sizes)
    n_clusters = scale * shape.n_clusters
    fractions = np.divide(shape.sizes, sum(shape.sizes))
    group = rng.choice(len(fractions), n_samples, p=fractions)
    is_first = group == 0
    X = rng.normal(size=(n_samples, 4))
    drift = np.zeros(n_samples)
    sample_params = {}
    X[:, 0] -= 0.3 * is_first
    if sampling == "clustered":
        # Clusters differ in size, with a random effect per (cluster, group).
        sizes = rng.lognormal(sigma=0.5, size=n_clusters)
        cluster = rng.choice(n_clusters, n_samples, p=sizes / sizes.sum())
        shift, drift = rng.normal(size=(2, n_clusters, len(fractions)))[
            :, cluster, group
        ]
        X[:, 0] += 0.3 * shift
        sample_params["groups"] = cluster
    if sampling == "weighted":
        # The weights balance the groups, and depend on a feature.
        spread = np.exp(0.4 * X[:, 0].clip(-3, 3) + 0.4 * rng.normal(size=n_samples))
        sample_params["sample_weight"] = spread / fractions[group] / len(fractions)
    if shape.n_classes:
        true_signal = (
            compute_signal(X) * np.where(is_first, 0.6, 1)
            + shape.intercept
            + 0.5 * drift
        )
        utility = np.outer(true_signal, np.arange(shape.n_classes))
        y = np.argmax(utility + rng.gumbel(size=utility.shape), axis=1)
    else:
        noise = rng.normal(size=n_samples)
        noise = np.exp(noise) if shape.heavy_tails else noise
        y = 30 + compute_signal(X) + (noise + 0.4 * drift) * np.where(is_first, 1.3, 1)
    return {"X": X, "y": y, "sensitive_features": group, **sample_params}


def simulate_group_probabilities(group, rng, separation=1.5, strata=None):
    """Return calibrated probabilities of each group, from noisy evidence of it.

    The evidence separates two groups with an AUC of `norm.cdf(separation)`. In each of
    the `strata`, such as a location, the prior is the stratum's group frequencies.
    """
    is_member = np.eye(group.max() + 1)[group]
    strata = np.zeros(len(group)) if strata is None else strata
    prior = pd.DataFrame(is_member).groupby(strata).transform("mean").to_numpy()
    separation = np.reshape(separation, (-1, 1))
    evidence = separation * is_member + rng.normal(size=is_member.shape)
    return softmax(np.log(prior) + separation * evidence, axis=1)
