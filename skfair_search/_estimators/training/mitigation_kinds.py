"""The kinds of `Mitigation`, and their conversion from plain data."""

from typing import Any

from skfair_search._estimators.training.cost_training import GroupCosts
from skfair_search._estimators.training.exclusion_training import FeatureExclusion
from skfair_search._estimators.training.mitigation import Mitigation
from skfair_search._estimators.training.regression_training import (
    GroupWeights,
    TargetFactors,
    TargetShifts,
)

_KINDS: tuple[type[Mitigation], ...] = (
    GroupCosts,
    FeatureExclusion,
    TargetShifts,
    TargetFactors,
    GroupWeights,
)
# A search has an attribute `best_<name>_` for each of these.
MITIGATION_PARAMETERS = tuple(name for kind in _KINDS for name in kind.parameter_names)


def make_mitigation(params: dict[str, Any]) -> Mitigation | None:
    """Rebuild a mitigation from its `get_params()`; None if `params` is empty."""
    if not params:
        return None
    kind = {kind.parameter_names: kind for kind in _KINDS}[tuple(params)]
    return kind(*params.values())
