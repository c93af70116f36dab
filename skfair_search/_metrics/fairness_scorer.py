"""The fairness metrics as scikit-learn scorers."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

from sklearn.utils import check_scalar
from sklearn.utils.metadata_routing import MetadataRequest

from skfair_search._estimators.deployed_model import get_setting, inspect_deployed_model
from skfair_search._metrics.fairness.custom import FairnessMetric
from skfair_search._metrics.fairness.definitions import (
    check_fairness_name,
    get_fairness_name,
)
from skfair_search._metrics.metric import Metric
from skfair_search._metrics.registry import add_metric
from skfair_search._metrics.scoring_context import ScoringContext

_METADATA_NAMES = ("sensitive_features", "sample_weight")


@dataclass
class FairnessScorer:
    """A scorer of a fairness metric; made by :func:`get_fairness_scorer`."""

    metric: str | FairnessMetric
    compare: Any
    favorable_label: Any
    pos_label: Any
    min_group_size: int | None
    _requests: dict[str, Any] = field(
        default_factory=lambda: dict.fromkeys(_METADATA_NAMES, True), repr=False
    )

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y_true: Any = None,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
    ) -> float:
        """Return the metric of a fitted model or search, negated if lower is better."""
        if sensitive_features is None:
            raise ValueError(
                "The fairness scorer got no sensitive_features. Call "
                "sklearn.set_config(enable_metadata_routing=True), and pass "
                "params={'sensitive_features': ...} to cross_validate, or "
                "sensitive_features=... to a search's fit or to the scorer itself."
            )
        deployed = inspect_deployed_model(
            estimator, self.pos_label, self.compare, self.favorable_label
        )
        min_group_size = self.min_group_size
        required_groups: list[Any] = []
        if min_group_size is None:
            # A group that a search compared may be small in one test fold.
            min_group_size = get_setting(estimator, "min_group_size") or 0
            required_groups = get_setting(estimator, "groups_") or []
        data = deployed.make_dataset_with_optional_y(
            X,
            y_true,
            sensitive_features,
            sample_weight,
            min_group_size=min_group_size,
            required_groups=required_groups,
        )
        metrics: dict[str, Metric] = {}
        metric = metrics[add_metric(metrics, self.metric, data)]
        if data.lacks_labels and metric.needs_labels:
            raise ValueError(f"{metric.name} needs labels, but y_true is None.")
        metric.check_inputs(data, [deployed.model])
        context = ScoringContext.from_deployed_model(deployed.model, data.as_subset())
        return metric.sign * metric.compute_estimate(context)

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Change the requests for ``sensitive_features`` and ``sample_weight``.

        Parameters
        ----------
        **requests : dict
            As for scikit-learn's scorers: True, False, None or an alias.

        Returns
        -------
        self : object
            The scorer.
        """
        for name in requests:
            if name not in _METADATA_NAMES:
                raise TypeError(f"The scorer takes {_METADATA_NAMES}, not {name!r}.")
        self._requests |= requests
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that the scorer requests."""
        routing = MetadataRequest(owner=type(self).__name__)
        for name, alias in self._requests.items():
            routing.score.add_request(param=name, alias=alias)
        return routing

    def _accept_sample_weight(self) -> bool:
        """Return True. scikit-learn's searches call this if routing is disabled."""
        return True


def get_fairness_scorer(
    name: Any,
    *,
    compare: Any = None,
    favorable_label: Any = None,
    pos_label: Any = None,
    min_group_size: int | None = None,
) -> FairnessScorer:
    """Return a scikit-learn scorer of a fairness metric. Greater is better.

    A ratio is returned as it is, and a difference is negated. The scorer requests
    ``sensitive_features`` and ``sample_weight``, so ``cross_validate`` needs metadata
    routing to be enabled. See :ref:`fairness_scorer`.

    Parameters
    ----------
    name : str or metric
        A name from :doc:`/metrics`, or a result of :func:`make_fairness_metric`.
    compare : list, default=None
        The attributes to compare, as for a search; by default those of a scored search.
    favorable_label : int, float, bool or str, default=None
        The label of the favorable outcome; by default that of a scored search.
    pos_label : int, float, bool or str, default=None
        The positive class; by default the scored estimator's own.
    min_group_size : int, default=None
        Groups with fewer of the scored samples are left out. By default no group is,
        except the small groups that a scored search did not compare.

    Returns
    -------
    scorer : FairnessScorer
        A callable ``scorer(estimator, X, y, *, sensitive_features, sample_weight)``.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import get_fairness_scorer
    >>> X, y = [[0], [1], [1], [1], [0], [0], [0], [1]], [0, 1, 1, 1, 0, 0, 0, 1]
    >>> model = DecisionTreeClassifier().fit(X, y)
    >>> scorer = get_fairness_scorer("demographic_parity_difference")
    >>> scorer(model, X, y, sensitive_features=list("aaaabbbb"))
    -0.5
    """
    if not isinstance(name, FairnessMetric):
        name = get_fairness_name(name)
        # The suffix "[attribute]" can be checked only against the data.
        check_fairness_name(name.partition("[")[0])
    if min_group_size is not None:
        check_scalar(min_group_size, "min_group_size", Integral, min_val=0)
    return FairnessScorer(name, compare, favorable_label, pos_label, min_group_size)
