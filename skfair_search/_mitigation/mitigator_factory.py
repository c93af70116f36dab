"""The `mitigate` parameter."""

from skfair_search._data.target import Target
from skfair_search._mitigation.feature_exclusion.exclusion_mitigator import (
    ExclusionMitigator,
)
from skfair_search._mitigation.group_costs.cost_mitigator import GroupCostMitigator
from skfair_search._mitigation.mitigator import Mitigator
from skfair_search._mitigation.regression.regression_mitigator import (
    RegressionMitigator,
)


def make_mitigator(mitigate: bool | str, target: Target) -> Mitigator | None:
    """Return the mitigator that `mitigate` selects for this `target`, if any."""
    if mitigate == "features":
        return ExclusionMitigator()
    if not mitigate:
        return None
    return RegressionMitigator() if target.is_regression else GroupCostMitigator()
