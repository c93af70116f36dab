"""The notes of a search's summary.

Each `_describe_*` generator yields the lines on one topic, if it applies.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch

from skfair_search._certification.baseline_comparison import FROZEN_BASELINE_NOTE
from skfair_search._metrics.fairness.definitions import FAIRNESS_NAMES
from skfair_search._reporting import descriptions
from skfair_search._reporting.audit.group_metrics import CALIBRATION_DIFFERENCE
from skfair_search._reporting.formatting import (
    describe_value,
    format_count,
    format_number,
    get_model_name,
    join_words,
    truncate_text,
)
from skfair_search._reporting.plots.style import BASELINE, BEST_SCORING, SELECTED
from skfair_search._reporting.search_view import SearchView
from skfair_search._reporting.training_facts import (
    describe_calibration,
    describe_training,
    describe_use_of_groups,
    has_group_aware_results,
)
from skfair_search._selection.significance import Significance, compute_significance
from skfair_search._utils.messages import format_values

# A smaller relative reduction is not suggested, even if it is significant.
_MIN_DISPARITY_REDUCTION = 0.1
# With fewer samples, a rate's error exceeds 0.05 in a third of the folds.
_MIN_GROUP_SIZE_PER_FOLD = 100
_MIN_FRACTION_OF_BASE_RATE = 0.5
_OTHER_MODELS = "other features or model families"
_SIGNIFICANCE_TEXTS = {
    Significance.UNKNOWN: "rests on a single split, which cannot show its noise",
    Significance.NOT_SIGNIFICANT: "is within sampling noise",
    Significance.UNCORRECTED: "may be due to selection: check it on fresh samples",
    Significance.SIGNIFICANT: "is beyond noise",
}


def list_model_notes(view: SearchView) -> list[str]:
    """Return the lines that qualify the table of models."""
    selected = view.selected_index
    if selected is None:
        return []
    return [
        *_describe_selection(view, selected),
        *_describe_vacuous_parity(view, selected),
        *_describe_gains(view, selected),
        *_describe_baseline(view, selected),
    ]


def list_search_notes(view: SearchView, certificate: Bunch | None) -> list[str]:
    """Return the lines on training, on the next step and on what was left out."""
    return [
        *_describe_training(view),
        *describe_calibration(getattr(view.search, "best_estimator_", None)),
        *_describe_certification(view),
        *_describe_tradeoff(view),
        *_describe_exclusions(view, certificate),
        *_describe_smallest_group(view),
        *_describe_incomplete_results(view),
    ]


def explain_no_selection(view: SearchView) -> str:
    """Return why the search has no `best_index_`, and the remedy."""
    search = view.search
    if not view.is_valid_candidate.any():
        return "No candidate could be trained and scored: failures_ has the errors."
    if hasattr(search, "certificate_"):
        return "No result could be certified."
    if search._is_interrupted:
        return (
            f"The search was interrupted after {format_count(len(view), 'result')}. "
            "Set warm_start=True and call fit again to resume."
        )
    constraints = descriptions.describe_constraints(view)
    if callable(search.refit):
        function = describe_value(search.refit)
        return f"The result that {function} chose is not one whose {constraints}."
    scope = "" if search.max_loss is None else " that max_loss allows"
    base_names = {name.partition("[")[0] for name in search.constraints_}
    constrains_fairness = not base_names.isdisjoint(FAIRNESS_NAMES)
    advice = _suggest_next_search(view) if constrains_fairness else _OTHER_MODELS
    return (
        f"There is no result{scope} whose {constraints}. Relax that, or try {advice}."
    )


def _describe_selection(view: SearchView, selected: int) -> Iterator[str]:
    """Give the selected model's settings, and any unusual way that it was chosen."""
    search = view.search
    settings = truncate_text(view.describe_settings(selected), 300)
    # The baseline's settings name its model already.
    is_baseline = selected == view.baseline_index
    name = "" if is_baseline else get_model_name(view.make_estimator(selected))
    yield f"Selected: {', '.join(filter(None, [name, settings]))}."
    if selected == view.baseline_index and view.has_decision_rule(selected):
        yield "That threshold is this search's, so some of its decisions will change."
    if callable(search.refit):
        yield f"The function {describe_value(search.refit)} chose it."
    if not search.refit:
        yield "With refit=False, it was not fitted."


def _describe_vacuous_parity(view: SearchView, index: int) -> Iterator[str]:
    """Give the disparity at the base rate, if the threshold makes parity trivial."""
    rates = view.compute_rare_class_rates(index)
    if rates is None or isinstance(view.search.threshold_, dict):
        return
    predicted_rate, base_rate = rates
    if predicted_rate >= _MIN_FRACTION_OF_BASE_RATE * base_rate:
        return
    yield (
        f"It predicts the rarer class for {predicted_rate:.2%} of the samples, against "
        f"a base rate of {base_rate:.2%}."
    )
    yield (
        "Parity then says little: set an operating point, such as "
        "threshold={'fpr': 0.05}."
    )
    criteria = view.results.criteria
    if criteria.at_base_rate:
        value = view.get_mean(criteria.at_base_rate)[index]
        yield f"At the base rate, {criteria.fairness} is {format_number(value)}."


def _describe_gains(view: SearchView, selected: int) -> Iterator[str]:
    """State whether each gain that no certificate covers is significant."""
    references = view.reference_index_by_role
    if BASELINE in references and _is_baseline_tied_with_best_scoring(view):
        references.pop(BEST_SCORING, None)
    if _is_gain_certified(view):
        references.pop(BASELINE)
    for role, reference in references.items():
        for name in view.primary_metrics:
            gain = view.compute_gain(name, reference)[selected]
            if not gain > 0:
                continue
            significance = compute_significance(view.results, name, reference)[selected]
            is_fairness = name == view.search.fairness_metric_
            subject = "fairness" if is_fairness else view.get_label(name)
            yield (
                f"The gain in {subject} over the {role} "
                f"{_SIGNIFICANCE_TEXTS[significance]}."
            )
            if not is_fairness:
                continue
            if _compute_fairness_gains(view, reference)[selected] < gain / 2:
                yield "Most of it vanishes if both models have the same selection rate."


def _is_gain_certified(view: SearchView) -> bool:
    """Return whether the selected model beat the baseline on the holdout."""
    comparison = getattr(view.search, "comparison_", None)
    return bool(comparison and comparison.is_beaten and comparison.certificate)


def _is_baseline_tied_with_best_scoring(view: SearchView) -> bool:
    """Return whether the two are equal in the primary score and fairness metric.

    The search space often contains the baseline, and one comparison then covers both.
    """
    best_scoring = view.best_scoring_index
    baseline = view.baseline_index
    if best_scoring is None or baseline is None:
        return False
    return not any(
        view.compute_gain(name, baseline)[best_scoring] for name in view.primary_metrics
    )


def _describe_baseline(view: SearchView, selected: int) -> Iterator[str]:
    """State how the baseline was prepared, and where it is the fairer model."""
    baseline = view.baseline_index
    if baseline is None:
        return
    if not view.is_valid[baseline]:
        yield "The baseline could not be scored, so nothing is compared with it."
        return
    # The worst attribute can improve while another gets worse, so each is named.
    worse_attributes = [
        attribute
        for attribute, name in view.attribute_metrics.items()
        if view.compute_gain(name, baseline)[selected] < 0
    ]
    fairness = view.search.fairness_metric_
    is_less_fair = fairness and view.compute_gain(fairness, baseline)[selected] < 0
    if worse_attributes or is_less_fair:
        detail = f" by {join_words(worse_attributes)}" if worse_attributes else ""
        yield f"The selected model is less fair than the baseline{detail}."
    if isinstance(view.search.baseline, FrozenEstimator):
        yield FROZEN_BASELINE_NOTE
    else:
        yield (
            "The baseline was retrained; certify(..., baseline=fitted) tests against "
            "the model in use."
        )


def _describe_training(view: SearchView) -> Iterator[str]:
    """State if the sensitive features were used in training, or were not given."""
    selected = view.selected_index
    if view.search.fairness_metric_ is None:
        yield "This search was fairness-blind: it was given no sensitive_features."
    elif selected is not None and (usage := describe_use_of_groups(view, selected)):
        yield from describe_training(view.make_estimator(selected), usage, SELECTED)
    elif has_group_aware_results(view):
        exception = "" if selected is None else ", but not the selected model"
        yield f"The groups were used to train some candidates{exception}."


def _describe_certification(view: SearchView) -> Iterator[str]:
    """Advise on a failed certificate, or state what the absence of one means."""
    search = view.search
    certificate = getattr(search, "certificate_", None)
    if certificate and certificate.passed:
        return
    if certificate:
        advice = _suggest_next_search(view)
        if advice != _OTHER_MODELS:
            yield f"For a fairer model, try {advice}."
    elif view.selected_index is not None and search.constraints_:
        constraints = descriptions.describe_constraints(view)
        yield f"With confidence=None, only validation shows that {constraints}."
    elif view.selected_index is not None:
        yield "The validation metrics are optimistic, as they chose the selected model."


def _describe_tradeoff(view: SearchView) -> Iterator[str]:
    """Name a result that is fairer than the best-scoring one, or say why none is.

    Yield nothing if the selected model is itself significantly fairer.
    """
    search = view.search
    selected = view.selected_index
    best_scoring = view.best_scoring_index
    fairness = search.fairness_metric_
    if fairness is None or selected is None or best_scoring is None:
        return
    disparity = 0.0
    if fairness in FAIRNESS_NAMES:
        value = view.get_mean(fairness)[best_scoring]
        disparity = 1 - value if view.greater_is_better[fairness] else value
    gains = _compute_fairness_gains(view, best_scoring)
    has_large_gain = gains > max(_MIN_DISPARITY_REDUCTION * disparity, 0)
    is_fairer = view.is_eligible & has_large_gain
    significance = compute_significance(view.results, fairness, best_scoring)
    is_credible = is_fairer & (significance != Significance.NOT_SIGNIFICANT)
    if is_credible[selected] or (_is_gain_certified(view) and selected != best_scoring):
        return
    if is_credible.any():
        indices = np.flatnonzero(is_credible & (gains > gains[selected]))
        if len(indices):
            order = np.lexsort((gains[indices], significance[indices]))
            index = int(indices[order[-1]])
            is_significant = significance[index] == Significance.SIGNIFICANT
            yield from _describe_alternative(view, index, is_significant)
        return
    advice = _suggest_next_search(view)
    if np.any(has_large_gain & view.is_pruned):
        finding = "only pruned results look fairer than the best-scoring candidate"
        advice = f"prune=False, or {advice}"
    elif is_fairer.any():
        finding = "no result is fairer than the best-scoring candidate beyond noise"
        advice = f"more samples or folds, or {advice}"
    elif disparity > 0:
        finding = "no result reduces the best-scoring candidate's disparity by a tenth"
    else:
        finding = "no result is fairer than the best-scoring candidate"
    yield f"No real trade-off: {finding}."
    yield f"For a fairer model, try {advice}."


def _describe_alternative(
    view: SearchView, index: int, is_significant: bool
) -> Iterator[str]:
    """Suggest result `index` as fairer than the best-scoring candidate."""
    values = [
        f"{view.get_label(name)} {format_number(view.get_mean(name)[index])}"
        for name in view.primary_metrics
    ]
    yield (
        f"Result {index} {'is' if is_significant else 'may be'} fairer, with "
        f"{join_words(values)}: see refit_at."
    )
    max_loss = view.search.max_loss
    reference = view.loss_reference_index
    if max_loss is not None and reference is not None:
        loss = -view.compute_gain(view.objectives[0], reference)[index]
        if loss > max_loss:
            yield "It loses more than max_loss allows."


def _compute_fairness_gains(view: SearchView, reference: int) -> np.ndarray:
    """Return each result's fairness gain, capped by its gain at the base rate.

    The cap discounts gains that come only from predicting fewer positives.
    """
    criteria = view.results.criteria
    names = filter(None, [criteria.fairness, criteria.at_base_rate])
    return np.fmin.reduce([view.compute_gain(name, reference) for name in names])


def _suggest_next_search(view: SearchView) -> str:
    """Return what to try if no result is fair enough."""
    search = view.search
    is_mitigated = search.mitigate or has_group_aware_results(view)
    # Group costs distort probabilities, so they cannot improve calibration.
    can_mitigate = search.fairness_metric_ != CALIBRATION_DIFFERENCE
    if search.groups_ and can_mitigate and not is_mitigated:
        return (
            "mitigate=True, which trains with the groups, or mitigate='features', "
            "which does not"
        )
    return _OTHER_MODELS


def _describe_exclusions(view: SearchView, certificate: Bunch | None) -> Iterator[str]:
    """Name the groups and count the samples that the fairness metrics do not cover."""
    search = view.search
    sizes = view.sample_sizes or {}
    excluded = search.excluded_groups_
    groups_by_reason = {"Not compared": excluded}
    if "small_groups" in sizes:
        small = sizes["small_groups"]
        groups_by_reason = {
            "Not compared, with too few samples": small,
            f"Not compared, for lack of the class that {search.fairness_metric_} needs "
            "or of a shared fold": [name for name in excluded if name not in small],
        }
    # The table of a certificate lists the groups that it does not cover.
    listed = certificate.excluded_groups if certificate else []
    for reason, names in groups_by_reason.items():
        if any(name not in listed for name in names):
            yield f"{reason}: {format_values(names)}."
    if n_missing := sizes.get("missing_group"):
        yield (
            f"The group is missing in {format_count(n_missing, 'sample')} "
            f"({n_missing / sizes['total']:.0%}), which the comparison leaves out."
        )


def _describe_smallest_group(view: SearchView) -> Iterator[str]:
    """Warn if the smallest group has few samples per validation fold."""
    sizes = view.sample_sizes
    if sizes is None or sizes.smallest_group is None:
        return
    n_per_fold = round(sizes.smallest_group * np.mean(sizes.validation) / sizes.total)
    if n_per_fold < _MIN_GROUP_SIZE_PER_FOLD:
        # A search that an earlier release saved has no label.
        label = sizes.get("smallest_group_label")
        subject = "A group" if label is None else f"The group {format_values([label])}"
        yield (
            f"{subject} has about {format_count(n_per_fold, 'sample')} per fold, so "
            "noise alone shows a disparity."
        )


def _describe_incomplete_results(view: SearchView) -> Iterator[str]:
    """Count the pruned and the failed results."""
    if view.is_pruned.any():
        yield descriptions.describe_pruning(view)
        yield from _describe_best_pruned_score(view)
    if not view.is_valid.all():
        yield f"{format_count(np.sum(~view.is_valid), 'result')} failed."


def _describe_best_pruned_score(view: SearchView) -> Iterator[str]:
    """State if a pruned result is estimated to outscore the best-scoring candidate.

    Unfair candidates are pruned despite their score, which hides the cost of fairness.
    """
    best_scoring = view.best_scoring_index
    if best_scoring is None:
        return
    scorer = view.objectives[0]
    sizes = view.cv_results["n_resources"]
    is_comparable = view.is_pruned & view.is_valid & (sizes >= sizes[best_scoring])
    max_gain = view.compute_gain(scorer, best_scoring)[is_comparable].max(initial=0)
    if max_gain > 0:
        yield (
            "One of them may beat the best-scoring candidate's "
            f"{view.get_label(scorer)}, by an estimated {format_number(max_gain, 2)}."
        )
