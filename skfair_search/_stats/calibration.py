"""Calibration of class probabilities, and the bins of the calibration error."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

N_CALIBRATION_BINS = 10
# Added to probabilities, so that a forest's 0 and 1 are not infinite outliers.
PROBABILITY_SMOOTHING = 1e-4
# A positive slope keeps the order of the samples, even for a model without skill.
_MIN_SLOPE = 1e-2

#: The slope and the intercept of each class.
Calibration = tuple[np.ndarray, np.ndarray]


def compute_calibration_residuals(
    y_true: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the weighted sum of `probabilities - y_true` in each probability bin."""
    bins = assign_calibration_bins(probabilities)
    return np.bincount(bins, weights * (probabilities - y_true), N_CALIBRATION_BINS)


def assign_calibration_bins(probabilities: np.ndarray) -> np.ndarray:
    """Return the index of the equal-width bin of each probability."""
    bins = (probabilities * N_CALIBRATION_BINS).astype(int)
    return bins.clip(0, N_CALIBRATION_BINS - 1)


def fit_calibration(
    probabilities: np.ndarray, class_codes: np.ndarray, weights: np.ndarray
) -> Calibration:
    """Return the maximum likelihood slopes and intercepts of `apply_calibration`.

    `probabilities` has shape (n_samples, n_classes).
    """
    n_samples, n_classes = probabilities.shape
    # One contiguous row per class, as reductions over a short last axis are slow.
    log_probabilities = np.log(probabilities + PROBABILITY_SMOOTHING).T.copy()
    normalized_weights = weights / weights.sum()
    label_weights = np.equal.outer(range(n_classes), class_codes) * normalized_weights
    # A weak penalty keeps the optimum finite if the classes are separable.
    penalty = 0.01 / n_samples
    identity = np.repeat([1.0, 0.0], n_classes)

    def compute_loss(params: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalized log loss and gradient at (*slopes, *intercepts)."""
        slopes, intercepts = params.reshape(2, n_classes, 1)
        log_calibrated = log_softmax(slopes * log_probabilities + intercepts, axis=0)
        loss = -np.vdot(label_weights, log_calibrated)
        residuals = np.exp(log_calibrated) * normalized_weights - label_weights
        slope_gradient = np.vecdot(residuals, log_probabilities)
        gradient = np.append(slope_gradient, residuals.sum(axis=1))
        deviation = params - identity
        loss += penalty * deviation @ deviation
        return loss, gradient + 2 * penalty * deviation

    bounds = [(_MIN_SLOPE, None)] * n_classes + [(None, None)] * n_classes
    result = minimize(compute_loss, identity, jac=True, bounds=bounds, tol=1e-10)
    slopes, intercepts = np.split(result.x, 2)
    return slopes, intercepts


def apply_calibration(
    probabilities: np.ndarray, slopes: np.ndarray, intercepts: np.ndarray
) -> np.ndarray:
    """Return ``softmax(slopes * log(probabilities) + intercepts)``, with smoothing.

    For two classes this is beta calibration, which is strictly monotone. One slope for
    both classes would assume a symmetric distortion, and that of group costs is not.
    """
    smoothed = np.asarray(probabilities, dtype=float) + PROBABILITY_SMOOTHING
    return softmax(slopes * np.log(smoothed) + intercepts, axis=1)


def calibrate_threshold(
    threshold: float, positive: int, slopes: np.ndarray, intercepts: np.ndarray
) -> float:
    """Return the threshold on calibrated probabilities that gives the same decisions.

    `positive` is the index of the class that `threshold` applies to.
    """
    probabilities = np.full((1, 2), 1 - threshold)
    probabilities[0, positive] = threshold
    calibrated = apply_calibration(probabilities, slopes, intercepts)[0, positive]
    # Rounding must not move a score that ties with the threshold below it.
    return float(calibrated) * (1 - 1e-12)
