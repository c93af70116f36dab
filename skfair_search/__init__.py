"""Fairness-aware hyperparameter search for scikit-learn."""

import copyreg
from typing import Any

from skfair_search import datasets, presets
from skfair_search._certification.certify import certify
from skfair_search._data.sensitive.attribute import Attribute
from skfair_search._estimators.encoders.feature_mask import FeatureMask
from skfair_search._estimators.encoders.table_encoder import TableEncoder
from skfair_search._estimators.fairlearn.fairlearn_classifier import FairlearnClassifier
from skfair_search._estimators.wrappers.label_encoding import LabelEncodedClassifier
from skfair_search._estimators.wrappers.mitigated_classifier import MitigatedClassifier
from skfair_search._estimators.wrappers.mitigated_regressor import MitigatedRegressor
from skfair_search._estimators.wrappers.reweighing import ReweighingClassifier
from skfair_search._export.estimator_export import to_sklearn
from skfair_search._metrics.fairness.custom import FairnessMetric, make_fairness_metric
from skfair_search._metrics.fairness_scorer import FairnessScorer, get_fairness_scorer
from skfair_search._metrics.objectives.objective import Objective, make_objective
from skfair_search._reporting.audit.audit_table import audit
from skfair_search._reporting.audit.logged_predictions import audit_predictions
from skfair_search._reporting.html.report import write_report
from skfair_search._reporting.plots.parallel_coordinates import (
    ParallelCoordinatesDisplay,
)
from skfair_search._reporting.plots.pareto_front import ParetoFrontDisplay
from skfair_search._reporting.plots.search_path import SearchPathDisplay
from skfair_search._search.base import BaseFairSearchCV
from skfair_search._search.strategies.grid_search import FairGridSearchCV
from skfair_search._search.strategies.halving_search import FairHalvingSearchCV
from skfair_search._search.strategies.parego_search import ParEgoSearchCV
from skfair_search._search.strategies.random_search import FairRandomSearchCV
from skfair_search._search.strategies.tpe_search import FairTPESearchCV
from skfair_search._thresholds.decision_rule_classifier import DecisionRuleClassifier

__version__ = "0.2.0.dev0"

__all__ = [
    "Attribute",
    "BaseFairSearchCV",
    "DecisionRuleClassifier",
    "FairGridSearchCV",
    "FairHalvingSearchCV",
    "FairRandomSearchCV",
    "FairTPESearchCV",
    "FairlearnClassifier",
    "FairnessMetric",
    "FairnessScorer",
    "FeatureMask",
    "LabelEncodedClassifier",
    "MitigatedClassifier",
    "MitigatedRegressor",
    "Objective",
    "ParEgoSearchCV",
    "ParallelCoordinatesDisplay",
    "ParetoFrontDisplay",
    "ReweighingClassifier",
    "SearchPathDisplay",
    "TableEncoder",
    "audit",
    "audit_predictions",
    "certify",
    "datasets",
    "get_fairness_scorer",
    "make_fairness_metric",
    "make_objective",
    "presets",
    "to_sklearn",
    "write_report",
]


def _new(name: str) -> Any:
    """Return an uninitialized instance of a public class. Pickles call it by name."""
    return object.__new__(globals()[name])


def _reduce_by_public_name(obj: Any) -> tuple:
    """Return the `__reduce__` value of `obj`, without the path of its module."""
    return _new, (type(obj).__name__,), obj.__getstate__()


# Pickles reference classes by their public names only, so that modules can move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        copyreg.pickle(globals()[_name], _reduce_by_public_name)
