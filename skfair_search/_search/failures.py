"""Warnings and errors about failed fits and about a degenerate selected model."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import FitFailedWarning
from sklearn.utils import Bunch

from skfair_search._evaluation.trials import Evaluation
from skfair_search._metrics.confusion.counts import predicts_one_class
from skfair_search._selection.constraints import SEARCH_SPACE_ADVICE
from skfair_search._selection.ranking import Ranking
from skfair_search._utils.messages import warn

_MAX_ERRORS_SHOWN = 3


def describe_failures(evaluations: Sequence[Evaluation]) -> list[Bunch]:
    """Return `failures_`: the candidate and first error of each failed trial."""
    return [
        Bunch(
            candidate=e.trial.candidate,
            params=e.trial.spec.params,
            n_resources=e.trial.spec.n_resources,
            error=e.errors[0],
        )
        for e in evaluations
        if e.errors
    ]


def report_failures(ranking: Ranking) -> None:
    """Warn if some results failed or are not finite, and raise if all are invalid."""
    results = ranking.results
    errors = [error for e in results.evaluations for error in e.errors]
    n_fits = len(results.evaluations) * results.get_column("fit_time").shape[1]
    n_undefined = int((~ranking.is_valid & ~results.failed).sum())
    metric_names = list(ranking.criteria.judged_metrics)
    if not np.any(ranking.is_valid & ~results.is_baseline):
        cause = (
            f"The first cause:\n{errors[0]}"
            if errors
            else f"Each has a non-finite value in {metric_names}."
        )
        raise ValueError(
            f"All the {n_fits} fits failed, or their candidates did. {cause}\n"
            "Set error_score='raise' to debug a fit."
        )
    sentences = []
    if errors:
        sentences.append(
            f"{len(errors)} fits failed out of a total of {n_fits}, in training or "
            "in scoring."
        )
    if n_undefined:
        sentences.append(
            f"{n_undefined} results have a non-finite value in {metric_names}."
        )
    if sentences:
        sentences.append("Invalid results rank last; failures_ lists the errors.")
        message = " ".join(sentences)
        for error, count in Counter(errors).most_common(_MAX_ERRORS_SHOWN):
            message += f"\n\n{count} fits failed with:\n{error}"
        warn(message, FitFailedWarning if errors else UserWarning)


def warn_if_degenerate(ranking: Ranking, index: int) -> None:
    """Warn if result `index` scores below the dummy score, or predicts one class."""
    criteria = ranking.criteria
    score = ranking.score[index]
    if criteria.constraints and score < criteria.dummy_score < criteria.perfect_score:
        warn(
            f"The selected model satisfies the constraints, but its score of "
            f"{score:.4g} is below the {criteria.dummy_score:.4g} of a predictor that "
            f"ignores the features. {SEARCH_SPACE_ADVICE}"
        )
    compares_decisions = criteria.has_tradeoff and criteria.depends_on_threshold
    if not compares_decisions:
        return
    if predicts_one_class(ranking.results.get_column("counts")[index]).all():
        warn(
            "The selected model predicts one class for all samples, so its fairness is "
            "uninformative. Set an operating point, such as "
            "threshold={'selection_rate': 0.1}.",
        )
