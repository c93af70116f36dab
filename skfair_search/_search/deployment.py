"""Selection and refitting of the final model of a search."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

from skfair_search._certification.certified_selection import (
    Selection,
    select_certified_model,
)
from skfair_search._estimators.candidates import configure_estimator
from skfair_search._estimators.training.fit_steps import trains_on_groups
from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._evaluation.parallel.interrupts import propagate_interrupts
from skfair_search._search.setup.search_setup import Setup
from skfair_search._selection.preferences import explain_infeasibility
from skfair_search._selection.ranking import Ranking
from skfair_search._utils.sklearn_compat import CallbackTask


def select_and_refit(
    setup: Setup,
    ranking: Ranking,
    requested_index: int | None,
    refit: bool,
    callback: CallbackTask,
) -> tuple[Selection, Any]:
    """Select a result, and return it with the refitted baseline or None.

    `requested_index` is the index that a callable `refit` returned, and overrides
    `ranking`. With `setup.certifier`, the model must pass a test on the holdout.
    """
    results = ranking.results

    def refit_result(index: int) -> Any:
        """Return a newly fitted, deployable model for the result at `index`."""
        with propagate_interrupts():
            return setup.refitter.refit(
                results.make_spec(index, setup.problem.data.target.scored_class),
                callback=callback.create_subtask("refit-with-best-params"),
            )

    baseline = None
    if refit and results.baseline_index is not None:
        baseline = refit_result(results.baseline_index)

    def get_or_refit_model(index: int) -> Any:
        """Return the model of result `index`, reusing the refitted baseline."""
        return baseline if index == results.baseline_index else refit_result(index)

    if setup.certifier is None or setup.margins is None:
        index = int(ranking.order[0]) if requested_index is None else requested_index
        reason = explain_infeasibility(ranking, index)
        model = get_or_refit_model(index) if refit and not reason else None
        return Selection(index, model, failure_reason=reason), baseline

    if requested_index is None:
        test_sequence = setup.margins.build_test_sequence(ranking)
    else:
        test_sequence = [requested_index]
    selection = select_certified_model(
        setup.certifier, test_sequence, get_or_refit_model, ranking
    )
    # An interrupt before the first certificate raises above, with the holdout unused.
    if selection.first_certificate is not None:
        setup.history.is_holdout_used = True
    return selection, baseline


def call_refit_function(refit: Callable, cv_results: dict[str, Any]) -> int:
    """Call `refit` on `cv_results`, and validate the index that it returns."""
    index = refit(cv_results)
    if not isinstance(index, Integral):
        raise TypeError("best_index_ returned is not an integer")
    if not 0 <= int(index) < len(cv_results["params"]):
        raise IndexError("best_index_ index out of range")
    return int(index)


def check_needs_no_groups(
    index: int, spec: ModelSpec, estimator: Any, n_train: int
) -> None:
    """Raise if refitting the result at `index` requires `sensitive_features`."""
    if spec.is_baseline:
        model = spec.baseline
    else:
        model = configure_estimator(estimator, spec.params)
    needs_groups = spec.mitigation and spec.mitigation.needs_groups
    if needs_groups or spec.n_resources < n_train or trains_on_groups(model):
        raise ValueError(
            f"Result {index} needs the groups, for training or for subsampling. Pass "
            "sensitive_features, as for fit."
        )
