"""Grouping of the trials that one fit can serve, as they differ only in rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from sklearn import get_config

from skfair_search._data.hashing.fingerprints import compute_fingerprint
from skfair_search._estimators.boosters import ADAPTERS
from skfair_search._estimators.boosting_rounds import (
    get_requested_rounds,
    get_rounds_parameter,
)
from skfair_search._estimators.candidates import get_full_param_name, split_shared_steps
from skfair_search._estimators.training.validation_sets import strip_step_prefix
from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._evaluation.problem import Problem
from skfair_search._evaluation.trials import Trial
from skfair_search._evaluation.worker import FoldResult

# Fit parameters that add rounds from another model, or may change each round.
_ROUND_ALTERING_PARAMS = {
    name
    for adapter in ADAPTERS
    for name in (*adapter.initial_models, *adapter.callbacks)
}


@dataclass
class SharedFit:
    """One fit that serves all the trials that differ only in their boosting rounds.

    `spec` and `model` are those of the trial with the most rounds. `members` pairs each
    trial with its round count, and `results` holds the finished folds by index.

    With `last_fold_first`, the last fold fixes the thresholds and round counts that the
    other folds score.
    """

    key: str
    spec: ModelSpec
    model: Any
    rounds_param: str | None
    last_fold_first: bool
    members: list[tuple[Trial, int]] = field(default_factory=list)
    results: dict[int, FoldResult] = field(default_factory=dict)
    cache_keys: dict[int, tuple] | None = None

    @property
    def requested_rounds(self) -> tuple[int, ...]:
        return tuple(sorted({rounds for _, rounds in self.members if rounds}))

    @property
    def is_blocked(self) -> bool:
        """Whether the other folds must still wait for the last fold."""
        return self.last_fold_first and not self.results


def group_shared_fits(problem: Problem, trials: Sequence[Trial]) -> list[SharedFit]:
    """Group `trials` by the fit that can serve them."""
    # Routing decides which steps get the fit parameters, so it is part of the key.
    is_routing = get_config()["enable_metadata_routing"]
    fits: dict[str, SharedFit] = {}
    for trial in trials:
        spec = trial.spec
        model = spec.build_model(
            problem.estimator, problem.data.target, problem.folds.seed
        )
        rounds_param, n_rounds = _get_truncatable_rounds(problem, spec, model)
        other_params = {k: v for k, v in spec.params.items() if k != rounds_param}
        key = compute_fingerprint(
            (
                other_params,
                spec.n_resources,
                repr(spec.mitigation),
                spec.baseline,
                is_routing,
            )
        )
        scores_prefixes = bool(rounds_param and problem.round_fractions)
        last_fold_first = spec.rule.is_searched or scores_prefixes
        new_fit = SharedFit(key, spec, model, rounds_param, last_fold_first)
        fit = fits.setdefault(key, new_fit)
        if n_rounds > max(fit.requested_rounds, default=0):
            fit.spec, fit.model = spec, model
        fit.members.append((trial, n_rounds))
    return list(fits.values())


def _get_truncatable_rounds(
    problem: Problem, spec: ModelSpec, model: Any
) -> tuple[str | None, int]:
    """Return the name and value of the parameter that counts the rounds of `model`.

    Returns (None, 0) unless truncating the fitted model equals fitting fewer rounds.
    """
    if spec.is_baseline or problem.data.target.values is None:
        return None, 0
    final = split_shared_steps(model).final
    name = get_rounds_parameter(final)
    fit_param_names = set(map(strip_step_prefix, problem.fit_params))
    if name is None or fit_param_names & _ROUND_ALTERING_PARAMS:
        return None, 0
    n_rounds = get_requested_rounds(final)
    if not isinstance(n_rounds, Integral) or n_rounds < 1:
        return None, 0
    return get_full_param_name(model, name), int(n_rounds)
