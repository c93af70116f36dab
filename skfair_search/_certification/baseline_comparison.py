"""The `comparison_` attribute: whether the selected model replaces the baseline."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch

from skfair_search._selection.ranking import Ranking
from skfair_search._selection.refit import get_refit_size

FROZEN_BASELINE_NOTE = (
    "The baseline is frozen: if it was trained on these samples, its score is "
    "optimistically biased."
)


def check_baseline_type(baseline_type: str | None, model_type: str | None) -> None:
    """Raise unless the baseline has the estimator type of the search's model."""
    if baseline_type != model_type:
        raise ValueError(
            f"The model is a {model_type}, so baseline must be one too, "
            f"not a {baseline_type}."
        )


def _describe_retraining(
    training_sizes: dict[int, Any], baseline_index: int, n_samples: int
) -> str:
    """State that the baseline is retrained, with each compared result's training size.

    `training_sizes` is keyed by result index, and `n_samples` counts the search's.
    """
    text = (
        f"The baseline is retrained on {training_sizes[baseline_index]:,} of the "
        f"{n_samples:,} samples"
    )
    for index, size in training_sizes.items():
        if index != baseline_index:
            text += f", and result {index} is trained on {size:,}"
    return (
        f"{text}; to test against the fitted model in use, call "
        "certify(..., baseline=fitted) on fresh samples."
    )


def explain_kept_baseline(
    certificate: Bunch | None, has_alternatives: bool, max_loss: float | None
) -> str:
    """Return why the baseline stays; `certificate` is that of a failed alternative."""
    if certificate:
        reason = f"the safest alternative, result {certificate.index}, failed its test"
    elif has_alternatives:
        reason = "your constraints or refit chose no alternative"
    else:
        reason = (
            f"no other result is within {max_loss:g} of its score, is fairer, and "
            "leaves no group worse off"
        )
    return f"The baseline stays: {reason}."


def compare_with_baseline(
    ranking: Ranking,
    selected_index: int,
    certificate: Bunch | None,
    sample_sizes: Bunch,
) -> Bunch:
    """Return a search's `comparison_`.

    `certificate` is the holdout test, if any. `sample_sizes` is `sample_sizes_`.
    """
    results = ranking.results
    criteria = ranking.criteria
    baseline_index = ranking.baseline_to_beat_index
    assert baseline_index is not None and criteria.fairness is not None
    if certificate and certificate.index == baseline_index:
        certificate = None
    is_beaten = selected_index != baseline_index
    if is_beaten:
        changes = " and ".join(
            f"{name} goes from {results.compute_mean(name)[baseline_index]:.4g} "
            f"to {results.compute_mean(name)[selected_index]:.4g}"
            for name in (criteria.performance, criteria.fairness)
        )
        evidence = "That was not tested on held-out samples."
        if certificate:
            evidence = (
                f"On {certificate.n_rows:,} held-out samples, the gain in fairness is "
                f"significant and the loss within {criteria.max_loss:g}, at "
                f"{100 * certificate.confidence:g}% confidence."
            )
        message = (
            f"Result {selected_index} replaces the baseline. In validation, {changes}. "
            f"{evidence}"
        )
    else:
        has_alternatives = bool(ranking.is_acceptable.any())
        message = explain_kept_baseline(
            certificate, has_alternatives, criteria.max_loss
        )
    compared_index = certificate.index if certificate else selected_index
    specs = {
        index: results.make_spec(index, positive=1)
        for index in (baseline_index, compared_index)
    }
    if isinstance(specs[baseline_index].baseline, FrozenEstimator):
        note = FROZEN_BASELINE_NOTE
    else:
        training_sizes = {
            index: get_refit_size(spec.rule.threshold, spec.n_resources, sample_sizes)
            for index, spec in specs.items()
        }
        note = _describe_retraining(training_sizes, baseline_index, sample_sizes.total)
    message = f"{message} {note}"
    if certificate and not is_beaten:
        message += f"\n{certificate.message}"
    return Bunch(is_beaten=is_beaten, message=message, certificate=certificate)
