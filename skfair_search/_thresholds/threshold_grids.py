"""Thresholds for an operating point, and grids of thresholds and class weights."""

from collections.abc import Iterable, Sequence

import numpy as np

_PROBABILITY_GRID = np.arange(11) / 10
_SELECTION_RATES = np.arange(1, 20) / 20
# Selection rates as multiples of the minority class's rate, where optima concentrate.
_RARE_CLASS_MULTIPLES = np.array(
    [0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 3, 4]
)
_CLASS_FACTORS = (0.25, 0.5, 2.0, 4.0)
_TOLERANCE = 1e-9

#: A vector of class weights, as a (class index, weight) pair per weight other than 1.
SparseClassWeights = tuple[tuple[int, float], ...]


def find_operating_threshold(
    thresholds: np.ndarray, rates: np.ndarray, target_rate: float, is_lower_bound: bool
) -> float:
    """Return the threshold on a `compute_rate_curve` that is nearest `target_rate`.

    Its rate is at least `target_rate` if `is_lower_bound`, and otherwise at most that.
    """
    if is_lower_bound:
        index = np.searchsorted(rates, target_rate * (1 - _TOLERANCE))
    else:
        index = np.searchsorted(rates, target_rate * (1 + _TOLERANCE), "right") - 1
    return float(thresholds[index])


def make_threshold_grid(
    scores: np.ndarray,
    is_positive: np.ndarray,
    weights: np.ndarray | None,
    are_probabilities: bool,
) -> np.ndarray:
    """Return ascending thresholds to search: a fixed grid and quantiles of `scores`.

    Of thresholds that give identical predictions, only the first is returned.
    """
    prevalence = np.average(is_positive, weights=weights)
    extra_rates = min(prevalence, 1 - prevalence) * _RARE_CLASS_MULTIPLES
    if prevalence > 0.5:
        extra_rates = 1 - extra_rates
    target_rates = np.append(_SELECTION_RATES, extra_rates).clip(0, 1 - _TOLERANCE)
    thresholds, rates = compute_rate_curve(scores, True, weights)
    quantiles = thresholds[np.searchsorted(rates, target_rates)]
    grid = np.append(_PROBABILITY_GRID if are_probabilities else 0.0, quantiles)
    n_below = np.searchsorted(np.sort(scores), grid)
    return grid[np.unique(n_below, return_index=True)[1]]


def make_class_weight_grid(priors: np.ndarray) -> list[SparseClassWeights]:
    """Return class weight vectors to search, given the class frequencies `priors`.

    The first is all ones. The others scale one class, or move toward equal priors.
    """
    codes = range(len(priors))
    single_class = [((code, factor),) for factor in _CLASS_FACTORS for code in codes]
    relative_priors = np.where(priors > 0, priors, 1) / priors.max()
    balancing = relative_priors ** -np.array([[0.25], [0.5], [0.75], [1.0]])
    return [(), *single_class, *map(sparsify_class_weights, balancing)]


def sparsify_class_weights(weights: Iterable[float]) -> SparseClassWeights:
    """Return a (class index, weight) pair for each weight other than 1."""
    return tuple((code, w) for code, w in enumerate(map(float, weights)) if w != 1)


def densify_class_weights(
    n_classes: int, sparse_weights: SparseClassWeights
) -> np.ndarray:
    """Return an array of shape (n_classes,); invert `sparsify_class_weights`."""
    weights = np.ones(n_classes)
    for code, weight in sparse_weights:
        weights[code] = weight
    return weights


def predict_with_class_weights(
    scores: np.ndarray, weight_vectors: Sequence[SparseClassWeights]
) -> np.ndarray:
    """Return ``argmax(scores * weights, axis=1)``, of shape (n_vectors, n_samples).

    Most vectors weight a single class, which needs comparing only with the best other
    class. Their cost is therefore independent of the number of classes.
    """
    best = scores.argmax(axis=1)
    is_best = best[:, None] == np.arange(scores.shape[1])
    second = np.where(is_best, -np.inf, scores).argmax(axis=1)
    sample_indices = np.arange(len(scores))
    best_score = scores[sample_indices, best]
    second_score = scores[sample_indices, second]
    dtype = np.promote_types(np.int16, np.min_scalar_type(-scores.shape[1]))
    codes = np.empty((len(weight_vectors), len(scores)), dtype)
    is_finite = np.isfinite(best_score + second_score).all()
    for predictions, sparse_weights in zip(codes, weight_vectors, strict=True):
        if len(sparse_weights) != 1 or not is_finite:
            weights = densify_class_weights(scores.shape[1], sparse_weights)
            predictions[:] = np.argmax(scores * weights, axis=1)
            continue
        ((code, weight),) = sparse_weights
        weighted_score = scores[:, code] * weight
        is_top_class = best == code
        other_class = np.where(is_top_class, second, best)
        other_score = np.where(is_top_class, second_score, best_score)
        # As in argmax, a tie goes to the first class.
        wins_tie = (weighted_score == other_score) & (code < other_class)
        is_predicted = (weighted_score > other_score) | wins_tie
        predictions[:] = np.where(is_predicted, code, other_class)
    return codes


def predict_at_base_rates(
    scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """Return class indices such that each class is predicted at its rate in `y_true`.

    Starting with the rarest, each class takes its highest-scoring unassigned samples.
    """
    weights = np.ones(len(y_true)) if weights is None else weights
    class_totals = np.bincount(y_true, weights, scores.shape[1])
    *minority_classes, majority_class = np.argsort(class_totals, kind="stable")
    codes = np.full(len(y_true), majority_class)
    # Ties are broken at random, so that a shallow tree also reaches the base rate.
    unassigned = np.random.default_rng(0).permutation(len(y_true))
    for code in minority_classes:
        unassigned = unassigned[np.argsort(-scores[unassigned, code], kind="stable")]
        max_weight = class_totals[code] * (1 + _TOLERANCE)
        n_assigned = np.searchsorted(weights[unassigned].cumsum(), max_weight, "right")
        codes[unassigned[:n_assigned]] = code
        unassigned = unassigned[n_assigned:]
    return codes


def compute_rate_curve(
    scores: np.ndarray, denominator_mask: np.ndarray | bool, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return all distinct thresholds, descending, and their positive prediction rates.

    The rates are weighted, and computed over the samples in `denominator_mask`.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    has_weight = weights != 0
    unique_scores, inverse = np.unique(scores[has_weight], return_inverse=True)
    score_weights = np.bincount(inverse, (weights * denominator_mask)[has_weight])
    positive_weights = score_weights[::-1].cumsum()
    if not positive_weights[-1] > 1e-9 * np.abs(weights).max():
        raise ValueError("The validation samples lack the class that threshold needs.")
    # A midpoint is robust to rounding errors in the scores on either side.
    lower, upper = unique_scores[:-1], unique_scores[1:]
    midpoints = np.maximum((lower + upper) / 2, np.nextafter(lower, np.inf))
    above_max = unique_scores[-1] + 1e-6 * max(1, abs(unique_scores[-1]))
    thresholds = np.concatenate([unique_scores[:1], midpoints, [above_max]])[::-1]
    return thresholds, np.append(0, positive_weights / positive_weights[-1])
