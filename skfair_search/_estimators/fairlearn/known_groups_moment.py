"""A fairlearn constraint that excludes samples of unknown group.

This module imports fairlearn, which is slow: import it only where it is used.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from fairlearn.reductions import ClassificationMoment

from skfair_search._utils.sklearn_compat import _check_method_params, _safe_indexing


class KnownGroupsMoment(ClassificationMoment):
    """Apply `moment` to the samples at `known_indices` only; all samples train."""

    def __init__(self, moment: Any, known_indices: np.ndarray) -> None:
        super().__init__()
        self.moment = moment
        self.known_indices = known_indices

    def load_data(self, X: Any, y: Any, **params: Any) -> None:
        """Load all samples into this wrapper, and `known_indices` into `moment`."""
        super().load_data(X, pd.Series(y))
        self.moment.load_data(
            _safe_indexing(X, self.known_indices),
            _safe_indexing(y, self.known_indices),
            **_check_method_params(X, params, self.known_indices),
        )
        # GridSearch spans its grid with these.
        self.pos_basis = self.moment.pos_basis
        self.neg_basis = self.moment.neg_basis
        self.neg_basis_present = self.moment.neg_basis_present
        self.default_objective_lambda_vec = self.moment.default_objective_lambda_vec

    def signed_weights(self, lambda_vec: pd.Series) -> pd.Series:
        """Return a weight per sample: that of `moment`, rescaled; 0 if no group."""
        weights = np.zeros(self.total_samples)
        weights[self.known_indices] = self.moment.signed_weights(lambda_vec)
        # The constraint is a mean over fewer samples than the objective is.
        return pd.Series(weights * self.total_samples / len(self.known_indices))

    @property
    def index(self) -> pd.Index:
        return self.moment.index

    def gamma(self, predictor: Callable) -> pd.Series:
        return self.moment.gamma(predictor)

    def bound(self) -> pd.Series:
        return self.moment.bound()

    def project_lambda(self, lambda_vec: pd.Series) -> pd.Series:
        return self.moment.project_lambda(lambda_vec)

    def default_objective(self) -> Any:
        return self.moment.default_objective()
