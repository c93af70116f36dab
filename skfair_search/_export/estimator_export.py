"""Exporting a model: this package's estimators are replaced by scikit-learn's."""

import io
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, LabelEncoder
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from skfair_search._data.hashing.digester import get_package_name
from skfair_search._estimators.boosters import get_adapter
from skfair_search._estimators.encoders.feature_mask import FeatureMask
from skfair_search._estimators.encoders.table_encoder import TableEncoder
from skfair_search._estimators.fairlearn.fairlearn_classifier import FairlearnClassifier
from skfair_search._estimators.fairlearn.fairlearn_training import (
    is_fairlearn_grid_search,
)
from skfair_search._estimators.pipelines import (
    flatten_pipeline,
    get_final_step,
    is_pipeline,
    is_sampler,
)
from skfair_search._estimators.training.training_state import drop_sampler_state
from skfair_search._estimators.wrappers.estimator_wrapper import EstimatorWrapper
from skfair_search._estimators.wrappers.label_encoding import LabelEncodedClassifier
from skfair_search._estimators.wrappers.mitigated_classifier import MitigatedClassifier
from skfair_search._estimators.wrappers.mitigated_regressor import MitigatedRegressor
from skfair_search._estimators.wrappers.reweighing import ReweighingClassifier
from skfair_search._export.calibration_export import export_calibration
from skfair_search._export.encoder_export import export_encoder
from skfair_search._export.mask_export import export_mask
from skfair_search._thresholds.decision_rule_classifier import DecisionRuleClassifier
from skfair_search._utils.mlflow_autolog import pause_autologging
from skfair_search._utils.sklearn_compat import BaseSearchCV, _check_refit
from skfair_search.presets import FixedEpochsMLPClassifier

_SCORE_METHODS = ("predict_proba", "predict_log_proba", "decision_function")


def to_sklearn(model: Any) -> Any:
    """Return a copy of a fitted model that predicts the same without this package.

    The copy is for predicting. Fitted again, it would lack the reweighing, mitigation
    and resampling that trained the model. :ref:`deploy` shows how to serve it.

    Parameters
    ----------
    model : estimator
        A fitted search, for its ``best_estimator_``, or any fitted model, such as
        ``baseline_estimator_`` or the result of ``refit_at``. It is not changed.

    Returns
    -------
    estimator : estimator
        The bare estimator or Pipeline. Calibration after group costs adds a
        ``StackingClassifier`` around it. A threshold then adds a
        ``FixedThresholdClassifier``, and class weights a ``StackingClassifier``.

    Raises
    ------
    ValueError
        If no such estimator exists, as for fairlearn's randomized models.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skfair_search import DecisionRuleClassifier, to_sklearn
    >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> model = DecisionRuleClassifier(LogisticRegression(), threshold=0.7).fit(X, y)
    >>> plain = to_sklearn(model)
    >>> type(plain).__name__, plain.predict(X).tolist()
    ('FixedThresholdClassifier', [0, 0, 0, 1])
    """
    check_is_fitted(model)
    with pause_autologging():
        exported = _convert_model(model)
    drop_sampler_state(exported)
    selected_model = getattr(model, "best_estimator_", model)
    # `audit` and `certify` read the positive class from here.
    if hasattr(selected_model, "pos_label_"):
        exported.pos_label_ = selected_model.pos_label_
    return exported


def _convert_model(model: Any) -> Any:
    """Deep-copy `model`, replacing this package's estimators with scikit-learn's.

    The traversal uses pickle, so it reaches exactly what a saved model would contain.
    """
    # Storing each object with its replacement prevents the reuse of its id.
    replacements: dict[int, tuple[Any, Any]] = {}

    class ConvertingPickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> int | None:
            """Convert `obj` once and return its key; None pickles it unchanged."""
            if id(obj) not in replacements and (convert := _get_converter(obj)):
                replacements[id(obj)] = obj, convert(obj)
            return id(obj) if id(obj) in replacements else None

    class ConvertingUnpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            """Return the converted object that `persistent_id` stored under `key`."""
            return replacements[key][1]

    buffer = io.BytesIO()
    ConvertingPickler(buffer).dump(model)
    return ConvertingUnpickler(io.BytesIO(buffer.getvalue())).load()


def _get_converter(obj: Any) -> Callable[[Any], Any] | None:
    """Return the function that converts `obj`, or None if it needs only a copy."""
    obj_type = type(obj)
    if isinstance(obj, BaseSearchCV):
        return _convert_search
    is_imblearn = obj_type.__module__ == "imblearn.pipeline"
    if obj_type is Pipeline or (is_imblearn and is_pipeline(obj)):
        return _convert_pipeline
    if obj_type in _CONVERTERS:
        is_unfitted_wrapper = isinstance(obj, EstimatorWrapper) and not _is_fitted(obj)
        return _convert_unfitted if is_unfitted_wrapper else _CONVERTERS[obj_type]
    is_code = isinstance(obj, type | FunctionType)
    definitions = getattr(obj, "__mro__", [obj]) if is_code else obj_type.__mro__
    modules = [str(definition.__module__) for definition in definitions]
    if "skfair_search" in map(get_package_name, modules):
        raise ValueError(
            f"The model holds {definitions[0].__name__}, which needs skfair_search and "
            "has no equivalent in scikit-learn. Build the model without it, or install "
            "skfair_search where the model is served."
        )
    # Code needs no copy, and a lambda could not be pickled.
    return (lambda code: code) if is_code else None


def _is_fitted(estimator: Any) -> bool:
    return any(name.endswith("_") for name in vars(estimator))


def _convert_unfitted(model: Any) -> Any:
    """Convert an unfitted wrapper, which a meta-estimator keeps only to clone it."""
    return _convert_model(model.estimator)


def _convert_search(search: Any) -> Any:
    """Convert a fitted search's `best_estimator_`, or else the unfitted search."""
    if not _is_fitted(search):
        return _convert_unfitted(search)
    _check_refit(search, "to_sklearn")
    return _convert_model(search.best_estimator_)


def _convert_pipeline(pipeline: Any) -> Pipeline:
    """Return a scikit-learn Pipeline without the samplers, which only affect fit."""
    steps = [(name, step) for name, step in pipeline.steps if not is_sampler(step)]
    exported = Pipeline([])
    vars(exported).update(_convert_model(vars(pipeline) | {"steps": steps}))
    return exported


def _convert_mlp(network: FixedEpochsMLPClassifier) -> MLPClassifier:
    exported = MLPClassifier()
    vars(exported).update(_convert_model(vars(network)))
    return exported


def _convert_encoder(encoder: TableEncoder) -> Any:
    """Return the exported `encoder`, or "passthrough" if it is not fitted."""
    return export_encoder(encoder) if _is_fitted(encoder) else "passthrough"


def _convert_mask(mask: FeatureMask) -> Any:
    """Return the exported `mask`, or "passthrough" if it is not fitted."""
    return export_mask(mask) if _is_fitted(mask) else "passthrough"


def _convert_decision_rule(model: DecisionRuleClassifier) -> Any:
    """Return a FixedThresholdClassifier, or for class weights a StackingClassifier."""
    estimator = _convert_model(model.estimator_)
    if len(estimator.classes_) < len(getattr(model, "_rule_classes", ())):
        raise ValueError(
            f"The model was trained on the classes {estimator.classes_.tolist()} only, "
            "but its decision rule has more. Fit it with stratified folds."
        )
    if np.ndim(model.threshold_):
        weights = np.asarray(model.threshold_, dtype=float)
        return _stack_class_weights(estimator, weights)
    # numpy would round a Python float to a booster's float32 before comparing.
    threshold = np.float64(model.threshold_)
    pos_label = model.pos_label
    if pos_label is None:
        pos_label = estimator.classes_.tolist()[1]
    exported = FixedThresholdClassifier(
        estimator, threshold=threshold, pos_label=pos_label
    )
    exported.estimator_ = estimator
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(estimator, name):
            setattr(exported, name, getattr(estimator, name))
    return exported


def _stack_class_weights(model: Any, weights: np.ndarray) -> StackingClassifier:
    """Return the model stacked under a linear one that applies the class weights."""
    if len(weights) == 2:
        raise ValueError(
            "scikit-learn has no class weights for two classes. Use the equivalent "
            f"threshold={weights[0] / weights.sum():.6g}."
        )
    stack = _make_stack(model)
    stack.final_estimator_.coef_ = np.diag(weights)
    stack.final_estimator_.intercept_ = np.zeros(len(weights))
    if not hasattr(model, "predict_proba"):
        stack.stack_method_ = ["decision_function"]
    # The weights change decisions only: the model's scores are unchanged.
    for name in _SCORE_METHODS:
        if hasattr(model, name):
            setattr(stack, name, getattr(model, name))
    return stack


def _convert_mitigated(model: MitigatedClassifier) -> Any:
    """Return the estimator, stacked under its calibration if it has one."""
    estimator = _convert_model(model.estimator_)
    if model.calibration_ is None:
        return estimator
    calibration = export_calibration(*model.calibration_)
    stack = _make_stack(estimator)
    stack.final_estimator = stack.final_estimator_ = calibration
    # For two classes, the stack's own `transform` drops the first column.
    stack.transform = estimator.predict_proba
    # A stack has no `predict_log_proba`, so take that of an equivalent Pipeline.
    predict_step = ("model", FunctionTransformer(estimator.predict_proba))
    equivalent = Pipeline([predict_step, *calibration.steps])
    equivalent.set_output(transform="default")
    stack.predict_log_proba = equivalent.predict_log_proba
    # Calibration changes probabilities only: the model's decisions are unchanged.
    stack.predict = estimator.predict
    if hasattr(estimator, "decision_function"):
        stack.decision_function = estimator.decision_function
    return stack


def _make_stack(model: Any) -> StackingClassifier:
    """Return a fitted stack of `model`, for the caller to set `final_estimator_`."""
    # Fit the stack on a placeholder, since there are no samples to pass to the model.
    classes = model.classes_
    X = np.zeros((len(classes), 1))
    placeholder = DummyClassifier().fit(X, classes)
    stack = StackingClassifier(
        [("model", placeholder)], LogisticRegression(), cv="prefit"
    )
    stack.fit(X, classes)
    return _set_single_estimator(stack, model)


def _convert_label_encoded(model: LabelEncodedClassifier) -> Any:
    """Convert a `LabelEncodedClassifier`; a one-member vote decodes its labels."""
    estimator = _convert_model(model.estimator_)
    labels = model.labels_.copy()
    if _is_zero_based_range(labels):
        return estimator
    # A soft vote predicts the most probable class, which some other models do not.
    final_step = get_final_step(estimator)
    if not get_adapter(final_step):
        raise ValueError(
            f"The labels of {type(final_step).__name__} cannot be restored without "
            "skfair_search. Fit it without LabelEncodedClassifier, or on the labels "
            "0, 1, 2, ..."
        )
    vote = VotingClassifier([], voting="soft")
    vote.le_, vote.classes_ = LabelEncoder().fit(labels), labels
    return _set_single_estimator(vote, estimator)


def _is_zero_based_range(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "iu" and labels.tolist() == list(range(len(labels)))


def _set_single_estimator(ensemble: Any, model: Any) -> Any:
    """Make a fitted model the only member of an ensemble."""
    ensemble.estimators, ensemble.estimators_ = [("model", model)], [model]
    ensemble.named_estimators_ = Bunch(model=model)
    if hasattr(model, "feature_names_in_"):
        ensemble.feature_names_in_ = model.feature_names_in_
    return ensemble


def _convert_fairlearn(model: FairlearnClassifier) -> Any:
    """Return the predictor that fairlearn's GridSearch selected."""
    steps = flatten_pipeline(model.estimator_, should_flatten=is_pipeline)
    if not is_fairlearn_grid_search(steps.final):
        raise ValueError(
            f"{type(steps.final).__name__} decides at random, and only skfair_search "
            "gives each sample a fixed draw. Search with mitigate=True instead, which "
            "deploys one plain model, or serve this one with skfair_search installed."
        )
    predictor = steps.final.predictors_[steps.final.best_idx_]
    if not (_is_zero_based_range(model.classes_) and model.pos_label_ == 1):
        raise ValueError(
            "fairlearn's GridSearch predicts 1 for the positive class and 0 for the "
            "other. Fit it on those labels to export it."
        )
    if len(predictor.classes_) < 2:
        raise ValueError("fairlearn's GridSearch chose a constant, not a model.")
    return _convert_model(steps.with_final(predictor))


_CONVERTERS: dict[type, Callable[[Any], Any]] = {
    DecisionRuleClassifier: _convert_decision_rule,
    FairlearnClassifier: _convert_fairlearn,
    FeatureMask: _convert_mask,
    FixedEpochsMLPClassifier: _convert_mlp,
    FrozenEstimator: lambda frozen: _convert_model(frozen.estimator),
    LabelEncodedClassifier: _convert_label_encoded,
    MitigatedClassifier: _convert_mitigated,
    MitigatedRegressor: lambda model: _convert_model(model.estimator_),
    ReweighingClassifier: lambda model: _convert_model(model.estimator_),
    TableEncoder: _convert_encoder,
}
