"""Imports of private scikit-learn names, and shims for version differences."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy
from typing import Any, NamedTuple

from sklearn import metrics
from sklearn.base import _fit_context
from sklearn.metrics._scorer import (
    _check_multimetric_scoring,
    _PassthroughScorer,
    _Scorer,
)
from sklearn.model_selection._search import (
    BaseSearchCV,
    _check_refit,
    _search_estimator_has,
    _yield_masked_array_for_each_param,
)
from sklearn.utils import _safe_indexing
from sklearn.utils._param_validation import HasMethods, Interval, RealNotInt, StrOptions
from sklearn.utils.validation import (
    _check_method_params,
    _check_sample_weight,
    _num_samples,
)

from skfair_search._utils.mlflow_autolog import unwrap_autologging
from skfair_search._utils.signatures import get_signature

# The scikit-learn names that are re-exported.
__all__ = [
    "BaseSearchCV",
    "HasMethods",
    "Interval",
    "RealNotInt",
    "StrOptions",
    "_PassthroughScorer",
    "_check_method_params",
    "_check_multimetric_scoring",
    "_check_refit",
    "_check_sample_weight",
    "_fit_context",
    "_num_samples",
    "_safe_indexing",
    "_search_estimator_has",
    "_yield_masked_array_for_each_param",
]


class ScorerParts(NamedTuple):
    """The arguments of `make_scorer`; `methods` are its response methods."""

    func: Callable
    sign: int
    keywords: dict[str, Any]
    methods: tuple[str, ...]

    @property
    def metric(self) -> str | None:
        """The function's name in `sklearn.metrics`, if it is one of those."""
        name = getattr(self.func, "__name__", "")
        sklearn_func = unwrap_autologging(getattr(metrics, name, None))
        return name if self.func is sklearn_func else None


def get_scorer_parts(scorer: Any) -> ScorerParts | None:
    """Return the arguments of a `make_scorer` result, or None for other scorers."""
    if type(scorer) is not _Scorer:
        return None
    methods = scorer._response_method
    methods = (methods,) if isinstance(methods, str) else tuple(methods)
    return ScorerParts(
        unwrap_autologging(scorer._score_func), scorer._sign, scorer._kwargs, methods
    )


def copy_scorer_with(scorer: Any, **keywords: Any) -> Any:
    """Copy a `make_scorer` result with more `keywords`; keep its metadata requests."""
    scorer = copy(scorer)
    scorer._kwargs = {**scorer._kwargs, **keywords}
    return scorer


def accepts_weights(scorer: Any) -> bool:
    """Return whether the function behind a scorer takes `sample_weight`."""
    if isinstance(scorer, _PassthroughScorer):
        scorer = scorer._estimator.score
    func = getattr(scorer, "_score_func", scorer)
    return "sample_weight" in get_signature(func).parameters


def drop_stored_weights(ensemble: Any) -> None:
    """Delete the sample weights that a forest or bagging model stores.

    This disables `estimators_samples_`. If the weights were set to None instead, that
    attribute would list samples that were never drawn.
    """
    if getattr(ensemble, "__dict__", {}).get("_sample_weight") is not None:
        del ensemble._sample_weight


def get_fit_requests(routing: Any) -> dict[str, Any]:
    """Return an estimator's own metadata requests for `fit`, given its `routing`."""
    # From 1.10 on, an estimator that supports callbacks is a router too.
    requests = getattr(routing, "_self_request", routing)
    return {} if requests is None else requests.fit.requests


def has_callbacks(estimator: Any) -> bool:
    """Return whether `set_callbacks` was used on the estimator."""
    return bool(getattr(estimator, "_skl_callbacks", None))


def add_callback_routing(estimator: Any, router: Any) -> None:
    """Add the estimator's callbacks to `router`. They can make requests from 1.10."""
    if hasattr(estimator, "_add_callback_routing"):
        estimator._add_callback_routing(router)


class CallbackTask:
    """A node of scikit-learn's callback tree; it does nothing without callbacks.

    `metadata` holds the arguments of `fit` that callbacks request, for all samples.
    """

    def __init__(
        self,
        owner: Any = None,
        context: Any = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self.owner = owner
        self.context = context
        self.metadata = metadata or {}

    @classmethod
    def create_root(
        cls, owner: Any, n_children: int | None, params: dict[str, Any]
    ) -> CallbackTask:
        """Return the root task of the estimator `owner`; `params` are from `fit`."""
        if not has_callbacks(owner):
            return cls()
        task = cls(owner, owner._init_callback_context(max_subtasks=n_children))
        if task._routing is not None:
            for hook in ("on_fit_task_begin", "on_fit_task_end"):
                task.metadata |= task._select_metadata(hook, params)
        return task

    def create_subtask(self, name: str, n_children: int | None = 0) -> CallbackTask:
        """Return a subtask with `n_children` subtasks; None means unknown."""
        if self.context is None:
            return self
        context = self.context.subcontext(task_name=name, max_subtasks=n_children)
        return CallbackTask(self.owner, context, self.metadata)

    @contextmanager
    def call_hooks(self, X: Any, y: Any, params: dict[str, Any]) -> Iterator[None]:
        """Call the task's begin hook on entry, and its end hook on exit."""
        if self.context is None:
            yield
            return
        self._call_hook("on_fit_task_begin", X, y, params)
        try:
            yield
        finally:
            self._call_hook("on_fit_task_end", X, y, params)

    @property
    def _routing(self) -> Any:
        """The callbacks' router; None before 1.10, or if routing is disabled."""
        return getattr(self.context, "_callbacks_routing", None)

    def _select_metadata(self, hook: str, params: dict[str, Any]) -> dict[str, Any]:
        """Return the `params` that `hook` requests; without routing, the weights."""
        names = {"sample_weight"}
        if self._routing is not None:
            names = self._routing.consumes(hook, list(params))
        return {name: params[name] for name in names if params.get(name) is not None}

    def _call_hook(self, hook: str, X: Any, y: Any, params: dict[str, Any]) -> None:
        """Call the callbacks' `hook` with the metadata selected from `params`."""
        metadata = self._select_metadata(hook, params) or None
        call = getattr(self.context, f"call_{hook}")
        call(estimator=self.owner, X=X, y=y, metadata=metadata)

    @contextmanager
    def propagate_to(
        self, estimator: Any, X: Any, y: Any, params: dict[str, Any]
    ) -> Iterator[None]:
        """Like `call_hooks`, and also propagate the callbacks to `estimator`."""
        manager = self.context and self.context.propagate_callback_context(estimator)
        with manager or nullcontext(), self.call_hooks(X, y, params):
            yield
