"""Model selection by fixed-sequence testing, with the baseline as a fallback."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sklearn.utils import Bunch

from skfair_search._certification.certifier import Certifier
from skfair_search._selection.preferences import explain_infeasibility
from skfair_search._selection.ranking import Ranking


@dataclass(frozen=True)
class Selection:
    """The selected result and its fitted model, or the `failure_reason` if none is.

    `index` is an index of `cv_results_`. `failed_certificate` is that of the rejected
    alternative, if the selection fell back to the baseline. `error` is an exception,
    such as `KeyboardInterrupt`, that stopped the tests early; the caller stores the
    selection and then raises it.
    """

    index: int
    model: Any = None
    certificate: Bunch | None = None
    failure_reason: str | None = None
    failed_certificate: Bunch | None = None
    error: BaseException | None = None

    @property
    def first_certificate(self) -> Bunch | None:
        """The alternative's certificate, else the baseline's; None if none was run."""
        return self.failed_certificate or self.certificate


def select_certified_model(
    certifier: Certifier,
    test_sequence: list[int],
    fit_model: Callable[[int], Any],
    ranking: Ranking,
) -> Selection:
    """Test results on the holdout in order, and select the last one that passes.

    `test_sequence` holds indices of `cv_results_`, and `fit_model` returns the fitted
    model for such an index. If the results are compared with a baseline and none
    passes, the baseline is selected, provided that it satisfies the constraints.
    """
    baseline_index = ranking.baseline_to_beat_index
    if baseline_index is None:
        return _run_tests(certifier, test_sequence, fit_model, ranking)

    baseline = fit_model(baseline_index)
    is_baseline_feasible = ranking.violation[baseline_index] == 0
    alternatives = [index for index in test_sequence if index != baseline_index]
    if alternatives and is_baseline_feasible and certifier.constraints:
        # Bonferroni correction: either of two tests could accept an infeasible model.
        confidence = (1 + certifier.holdout.confidence) / 2
        holdout = replace(certifier.holdout, confidence=confidence)
        certifier = replace(certifier, holdout=holdout)

    failed_certificate = None
    if alternatives:
        comparing_certifier = replace(certifier, baseline=baseline)
        selection = _run_tests(comparing_certifier, alternatives, fit_model, ranking)
        if not (selection.failure_reason and is_baseline_feasible):
            return selection
        failed_certificate = selection.certificate
    elif not is_baseline_feasible:
        reason = explain_infeasibility(ranking, int(ranking.order[0]))
        reason = reason or explain_infeasibility(ranking, baseline_index)
        return Selection(baseline_index, failure_reason=reason)

    if not certifier.constraints:
        return Selection(
            baseline_index, baseline, failed_certificate=failed_certificate
        )
    try:
        selection = _run_tests(certifier, [baseline_index], fit_model, ranking)
    except BaseException as error:
        if failed_certificate is None:
            raise
        # The alternative's test has used the holdout, so its failure must be stored.
        selection = replace(selection, error=error)
    return replace(selection, failed_certificate=failed_certificate)


def _run_tests(
    certifier: Certifier,
    test_sequence: list[int],
    fit_model: Callable[[int], Any],
    ranking: Ranking,
) -> Selection:
    """Run the fixed-sequence test. After a model passes, errors are stored instead."""
    result = None
    stopping_error = None
    try:
        for latest_result in certifier.certify_in_order(test_sequence, fit_model):
            result = latest_result
    except BaseException as error:
        if result is None or not result[1].passed:
            raise
        error.add_note(
            f"Certification stopped early. Result {result[1].index}, the last to pass "
            "its test, is certified: see the search's best_estimator_ and certificate_."
        )
        stopping_error = error
    assert result is not None
    model, certificate = result
    index = certificate.index
    if certificate.passed:
        return Selection(index, model, certificate, error=stopping_error)
    reason = (
        f"No result could be certified. The closest is result {index}, with "
        f"{ranking.results.params[index]}.\n{certificate.message}"
    )
    return Selection(index, None, certificate, reason)
