"""The interface between the searches and a library of tree ensembles."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class ValidationSplit:
    """The preprocessed validation samples for early stopping.

    `booster_y` is `y` after any label encoding by a wrapper. `offsets` are the
    initial raw scores.
    """

    X: Any
    y: Any
    booster_y: Any
    weights: np.ndarray | None
    offsets: Any


class BoosterAdapter(ABC):
    """The rounds, aliases and fit arguments of one type of ensemble.

    An adapter imports its library only when it is passed a model of that library.
    """

    #: The module and the names of the estimator classes.
    module: str
    classes: tuple[str, ...]
    #: Methods, besides scikit-learn's, by which a subclass can change the training.
    training_hooks: tuple[str, ...] = ()

    #: Whether the rounds are additive on the log-odds scale.
    is_boosted = True
    #: Whether `predict` uses the raw score, so can break a tie between probabilities.
    labels_from_margin = False

    #: Arguments of `fit` that hold validation sets: as (X, y) pairs, or in parts.
    validation_pairs: tuple[str, ...] = ()
    validation_features: tuple[str, ...] = ()
    validation_labels: tuple[str, ...] = ()
    validation_weights: tuple[str, ...] = ()
    #: The argument of `fit` that holds each sample's initial raw score.
    offset_parameter = ""
    #: Arguments of `fit` that run after each round, and may keep state.
    callbacks: tuple[str, ...] = ()
    #: Arguments of `fit` that give a model to continue training from.
    initial_models: tuple[str, ...] = ()

    def get_base_class(self, model: Any) -> type | None:
        """Return the class in `classes` that `model` is an instance of, or None."""
        module = sys.modules.get(self.module)
        bases: list[Any] = [getattr(module, name, ()) for name in self.classes]
        return next((base for base in bases if isinstance(model, base)), None)

    @abstractmethod
    def has_prefixes(self, model: Any) -> bool:
        """Return whether a fit truncated to k rounds equals a fit with k rounds."""

    def get_rounds_parameter(self, model: Any) -> str:
        """Return the name of the parameter that sets the number of rounds."""
        return "n_estimators"

    def get_requested_rounds(self, model: Any) -> int:
        """Return the number of rounds that the parameters of `model` specify."""
        return getattr(model, self.get_rounds_parameter(model))

    def set_rounds(self, model: Any, n_rounds: int) -> None:
        """Set the rounds parameter of `model` in place, without truncating it."""
        model.set_params(**{self.get_rounds_parameter(model): n_rounds})

    @abstractmethod
    def get_fitted_rounds(self, model: Any) -> int:
        """Return the number of rounds trained, which early stopping can reduce."""

    def get_min_prefix_rounds(self, model: Any) -> float:
        """Return the smallest k for which truncating `model` equals a k-round fit."""
        return 1

    @abstractmethod
    def predict_staged(
        self, model: Any, X: Any, rounds: Sequence[int]
    ) -> Iterator[np.ndarray]:
        """Yield `predict_proba`, or a regressor's `predict`, for ascending `rounds`."""

    @abstractmethod
    def truncate(self, model: Any, n_rounds: int) -> None:
        """Truncate `model` to `n_rounds`, in place.

        `model` is a shallow copy, so rebind its attributes and never mutate them.
        """

    def stops_early(self, model: Any, params: dict[str, Any]) -> bool:
        """Return whether `fit(**params)` uses early stopping, so needs an eval_set."""
        return False

    def compute_class_weights(self, model: Any, class_counts: pd.Series) -> pd.Series:
        """Return the class weights that a classifier omits from its validation loss.

        `class_counts` holds the number of training samples, indexed by sorted label.
        """
        return pd.Series(1.0, index=class_counts.index)

    def make_validation_params(
        self, model: Any, params: dict[str, Any], split: ValidationSplit
    ) -> dict[str, Any]:
        """Return the fit parameters to add to `params` to stop early on `split`.

        This default needs `validation_weights` to name the weights, then the offsets.
        """
        weights_name, offsets_name = self.validation_weights
        validation_params: dict[str, Any] = {"eval_set": [(split.X, split.y)]}
        if split.weights is not None:
            validation_params[weights_name] = [split.weights]
        if split.offsets is not None:
            validation_params[offsets_name] = [split.offsets]
        return validation_params

    def get_aliases(self) -> Collection[Collection[str]]:
        """Return one collection of equivalent names for each parameter with aliases."""
        return ()

    def override_alias(self, model: Any, alias: str, value: Any) -> None:
        """Prevent `alias` from overriding `value`, set under another name."""
        model.set_params(**{alias: value})

    def override_aliases(self, model: Any, searched_params: dict[str, Any]) -> None:
        """Give `searched_params` precedence over their aliases set on `model`."""
        model_names = model.get_params().keys()
        for aliases in self.get_aliases():
            searched = [name for name in aliases if name in searched_params]
            if len(searched) > 1:
                raise ValueError(
                    f"{searched[0]} and {searched[1]} are one parameter of "
                    f"{type(model).__name__}. Keep one of them in the search space."
                )
            if searched:
                for alias in (model_names & aliases) - set(searched):
                    self.override_alias(model, alias, searched_params[searched[0]])


def stack_binary_probabilities(positive: np.ndarray) -> np.ndarray:
    """Return an (n_samples, 2) array from the positive class's probabilities."""
    return np.column_stack([1 - positive, positive])


def truncate_history(history: dict[str, dict], n_rounds: int) -> dict[str, dict]:
    """Return the first `n_rounds` values of each metric in an `evals_result_`."""
    return {
        name: {metric: values[:n_rounds] for metric, values in curves.items()}
        for name, curves in history.items()
    }
