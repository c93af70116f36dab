"""The interface through which a mitigation changes the training of a model."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, ClassVar, NamedTuple

import numpy as np

from skfair_search._data.dataset import Dataset, Subset
from skfair_search._estimators.pipelines import Params
from skfair_search._estimators.training.fit_steps import TrainingData, fit_final

StepsWithParams = Sequence[tuple[Any, Params]]
Preprocessor = Callable[[StepsWithParams, Subset], TrainingData]


class SampleCopies(NamedTuple):
    """Each copy's index in a subset, its training target, and its weight factor."""

    indices: np.ndarray
    targets: Any
    weights: np.ndarray


class Mitigation:
    """An immutable change to training, chosen by a `Mitigator` to improve fairness.

    Its `repr` identifies it in the key of a trial. A kind that a search deploys is a
    dataclass of plain data, and is listed in `mitigation_kinds.py`. This base class
    changes nothing.
    """

    # The deployed wrapper's parameter for each dataclass field, in order.
    parameter_names: ClassVar[tuple[str, ...]] = ()
    needs_calibration: ClassVar[bool] = False
    needs_groups: ClassVar[bool] = True
    # Whether the preprocessing steps get other data than without it.
    changes_input: ClassVar[bool] = False

    def get_params(self) -> dict[str, Any]:
        """Return a copy of the parameters of the deployed wrapper."""
        values = deepcopy(vars(self)).values()
        return dict(zip(self.parameter_names, values, strict=True))

    def check_data(self, data: Dataset) -> None:
        """Raise a `ValueError` if this mitigation does not apply to `data`."""

    def make_copies(self, subset: Subset) -> SampleCopies:
        """Return the weighted copies of the samples that the final step trains on."""
        return SampleCopies(np.arange(len(subset)), subset.y, np.ones(len(subset)))

    def fit_preprocessing(
        self, preprocess: Preprocessor, steps: StepsWithParams, train: Subset
    ) -> TrainingData:
        """Fit `steps` on `train` through `preprocess`, and return their output."""
        return preprocess(steps, train)

    def fit_final_step(
        self, final: Any, data: TrainingData, params: Params, train: Subset, seed: int
    ) -> None:
        """Fit `final` in place on `data`, which is `train` after preprocessing."""
        fit_final(final, data, params)

    def wrap_model(self, model: Any) -> Any:
        """Return `model` behind any steps that `fit_preprocessing` adds."""
        return model

    def unwrap_model(self, model: Any) -> Any:
        """Return the model that was passed to `wrap_model`."""
        return model
