"""Validation and sampling of `param_distributions`."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from sklearn.model_selection import ParameterGrid, ParameterSampler

from skfair_search._estimators.candidates import configure_estimator
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.pipelines import Params
from skfair_search._utils.messages import suggest_names

# Close enough to catch "num_leafs", but not LightGBM's real "max_leaves".
_TYPO_SIMILARITY = 0.82


class Space:
    """A validated `param_distributions`. Each of its dicts is one of `branches`."""

    def __init__(self, param_distributions: Any) -> None:
        is_single = isinstance(param_distributions, Mapping)
        branches = [param_distributions] if is_single else param_distributions
        if not all(isinstance(branch, Mapping) for branch in branches):
            raise TypeError("The search space must be a dict, or a list of dicts.")
        self.branches: list[Params] = [dict(branch) for branch in branches]
        if not self.branches:
            raise ValueError("No fits were performed: the search space is empty.")
        for branch in self.branches:
            # ParameterGrid raises unless each value is a non-empty list.
            ParameterGrid({k: v for k, v in branch.items() if not hasattr(v, "rvs")})

    @property
    def n_configurations(self) -> int | None:
        """The size of a grid of lists, or None if there is a distribution."""
        if any(hasattr(v, "rvs") for branch in self.branches for v in branch.values()):
            return None
        # len() overflows on a huge grid.
        return ParameterGrid(self.branches).__len__()

    def iter_grid(self) -> Iterator[Params]:
        return iter(ParameterGrid(self.branches))

    def sample_params(self, n_draws: int, random_state: Any) -> list[Params]:
        """Sample candidates with `ParameterSampler`, at most the whole grid."""
        n_draws = min(n_draws, self.n_configurations or n_draws)
        return list(ParameterSampler(self.branches, n_draws, random_state=random_state))

    def make_example_estimators(self, estimator: Any) -> list[Any]:
        """Return an unfitted estimator per branch and per alternative sub-estimator.

        Raises a ValueError if the space has an invalid parameter name.
        """
        examples = []
        for branch in self.branches:
            first_params = {
                name: values.rvs(random_state=0)
                if hasattr(values, "rvs")
                else values[0]
                for name, values in branch.items()
            }
            alternatives = [
                {**first_params, name: value}
                for name, values in branch.items()
                if not hasattr(values, "rvs")
                for value in values[1:]
                if hasattr(value, "fit")
            ]
            for params in (first_params, *alternatives):
                _check_parameter_names(estimator, params)
                examples.append(configure_estimator(estimator, params))
        return examples


def _check_parameter_names(estimator: Any, params: Params) -> None:
    """Raise if a key of `params` is not a parameter of `estimator`."""
    estimator = clone(estimator)
    valid_names = list(estimator.get_params())
    # Outer parameters first: they may replace the step that a nested one belongs to.
    for name in sorted(params, key=lambda name: name.count("__")):
        if name in valid_names and not hasattr(params[name], "get_params"):
            continue
        is_known = name in valid_names
        suggestion = suggest_names(name, valid_names)
        message = f"Invalid parameter {name!r} in the space. {suggestion}"
        try:
            estimator.set_params(**{name: clone(params[name], safe=False)})
        except (ValueError, AttributeError) as error:
            raise ValueError(message) from error
        if not is_known and _is_probable_typo(name, valid_names):
            raise ValueError(
                f"{message} This estimator accepts any keyword; if the name is "
                "intended, set it on the estimator as well."
            )
        valid_names = list(estimator.get_params())


def _is_probable_typo(name: str, valid_names: list[str]) -> bool:
    """Return whether `name` resembles a valid parameter of the same sub-estimator."""
    prefix, _, suffix = name.rpartition("__")
    partitions = [valid_name.rpartition("__") for valid_name in valid_names]
    siblings = [tail for head, _, tail in partitions if head == prefix]
    return bool(get_close_matches(suffix, siblings, cutoff=_TYPO_SIMILARITY))
