"""fairlearn's mitigators as scikit-learn classifiers with repeatable predictions."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from skfair_search._data.columns import check_aligned, check_no_missing
from skfair_search._data.hashing.sample_hashing import hash_samples_to_uniform
from skfair_search._data.sensitive.sensitive_features import (
    UNKNOWN,
    check_groups,
    encode_groups,
    upgrade_names,
)
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.fairlearn.fairlearn_training import (
    MitigatorTrainer,
    as_dense,
    decode_group_names,
    is_exponentiated_gradient,
    is_fairlearn_grid_search,
    is_threshold_optimizer,
    predict_grid_probability,
    predict_mixture_probability,
    predict_thresholder_probability,
)
from skfair_search._estimators.pipelines import (
    apply_transformers,
    copy_with,
    flatten_pipeline,
    get_final_step,
    is_pipeline,
)
from skfair_search._estimators.training.fit_steps import fit_inner, is_instance
from skfair_search._estimators.training.validation_sets import (
    encode_validation_labels,
    strip_step_prefix,
)
from skfair_search._estimators.wrappers.classifier_wrapper import ClassifierWrapper
from skfair_search._utils.messages import format_values
from skfair_search._utils.sklearn_compat import HasMethods, _fit_context


def needs_adapter(estimator: Any) -> bool:
    """Return whether the final step is a fairlearn mitigator that needs wrapping."""
    final = get_final_step(estimator)
    is_reduction = is_exponentiated_gradient(final) or is_fairlearn_grid_search(final)
    return is_reduction or is_threshold_optimizer(final)


def predicts_with_groups(estimator: Any) -> bool:
    """Return whether `estimator.predict` requires `sensitive_features`."""
    final = get_final_step(estimator)
    if isinstance(final, FairlearnClassifier):
        return predicts_with_groups(final.estimator)
    return is_threshold_optimizer(final)


def _has_probabilities(adapter: Any) -> bool:
    """Return whether the final step is a reduction that can give probabilities."""
    final = get_final_step(getattr(adapter, "estimator_", adapter.estimator))
    return is_exponentiated_gradient(final) or (
        is_fairlearn_grid_search(final) and hasattr(final.estimator, "predict_proba")
    )


class FairlearnClassifier(ClassifierWrapper):
    """Wrap a fairlearn mitigator as a classifier with deterministic predictions.

    ``ExponentiatedGradient`` and ``ThresholdOptimizer`` predict at random. Here each
    sample's draw comes from ``random_state`` and the sample's values, so a sample gets
    the same label alone as in any batch, and parity measured on a batch holds for
    requests served one at a time.

    Parameters
    ----------
    estimator : estimator
        fairlearn's ``ExponentiatedGradient``, ``GridSearch`` or ``ThresholdOptimizer``,
        or a Pipeline that ends with one.
    pos_label : int, float, bool or str, default=None
        The class that the constraints treat as positive; by default the greater one.
        ``estimator`` sees it as 1, and the other class as 0.
    random_state : int, RandomState instance or None, default=0
        Seeds the draws. It does not seed the models inside ``estimator``.

    Attributes
    ----------
    estimator_ : estimator
        The fitted clone of ``estimator``, without the training samples that fairlearn
        keeps in its moments.
    classes_ : ndarray of shape (2,)
        The class labels, sorted.
    pos_label_ : int, float, bool or str
        The positive class.
    group_sizes_ : dict
        Each group's number of training samples. fairlearn gets each group as its index
        in this dict.
    seed_ : int
        The seed of the draws.

    Notes
    -----
    Equal samples share a draw. With only a few distinct samples, the rates can
    therefore differ from fairlearn's target rates; measure them on ``predict``.

    Samples of unknown group train the model but stay out of the constraint.
    ``ThresholdOptimizer`` gives them the groups' rules, averaged by group size.

    Sparse input to the mitigator is made dense, as fairlearn requires. A model that
    consists of training samples, such as a kernel SVM, still holds them.

    Examples
    --------
    >>> from fairlearn.reductions import DemographicParity, ExponentiatedGradient
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import FairlearnClassifier
    >>> X, y, sex = [[0], [1], [2], [3]], ["no", "no", "yes", "yes"], list("fmfm")
    >>> mitigator = ExponentiatedGradient(DecisionTreeClassifier(), DemographicParity())
    >>> model = FairlearnClassifier(mitigator).fit(X, y, sensitive_features=sex)
    >>> model.predict([[0], [3]]).tolist()
    ['no', 'yes']
    """

    __metadata_request__fit = {"sensitive_features": True}
    __metadata_request__predict = {"sensitive_features": True}
    __metadata_request__score = {"sensitive_features": True}
    _parameter_constraints: dict = {
        "estimator": [HasMethods(["fit"])],
        "pos_label": "no_validation",
        "random_state": ["random_state"],
    }

    def __init__(
        self, estimator: Any, *, pos_label: Any = None, random_state: Any = 0
    ) -> None:
        self.estimator = estimator
        self.pos_label = pos_label
        self.random_state = random_state

    @_fit_context(prefer_skip_nested_validation=False)
    def fit(
        self, X: Any, y: Any, *, sensitive_features: Any = None, **params: Any
    ) -> Self:
        """Fit a clone of ``estimator``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,)
            Labels of two classes.
        sensitive_features : array-like
            Each sample's group: one column, or several for their intersections.
        **params : dict
            Passed to the estimator's ``fit``. fairlearn supports no ``sample_weight``.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        check_aligned(y, X, "y")
        y_original = y
        y = column_or_1d(y, warn=True)
        check_no_missing(y_original, "y")
        classes, positive = _check_classes(y, self.pos_label)
        _check_mitigator(self.estimator, positive)
        params = _remove_sample_weight(params, self.estimator)
        _require_groups(sensitive_features, self.estimator, "fit")
        groups = decode_group_names(check_groups(sensitive_features, X))

        model = clone(make_cloneable(self.estimator))
        trainer = MitigatorTrainer(get_final_step(model))
        labels = (y == positive).astype(int)
        negative = classes[classes != positive][0]
        params = encode_validation_labels(params, [negative, positive])
        model = fit_inner(
            _replace_final_step(model, trainer), X, labels, groups, params
        )

        self.estimator_ = _replace_final_step(model, trainer.mitigator)
        self.group_sizes_ = trainer.group_sizes_
        self._classes = classes
        self.pos_label_ = positive
        self.seed_ = _as_seed(self.random_state)
        return self

    def predict(self, X: Any, sensitive_features: Any = None) -> np.ndarray:
        """Predict the class of each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to classify.
        sensitive_features : array-like, default=None
            Each sample's group. ``ThresholdOptimizer`` needs it; the others ignore it.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The labels.
        """
        check_is_fitted(self)
        feature_names = getattr(self, "feature_names_in_", None)
        draws = hash_samples_to_uniform(X, self.seed_, feature_names)
        is_positive = draws < self._predict_positive_probability(X, sensitive_features)
        is_last_class = is_positive == self._is_positive_last()
        return self.classes_[is_last_class.astype(int)]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        For ``ExponentiatedGradient`` this is the probability that its mixture predicts
        the class, so ``predict`` is not always the argmax. For ``GridSearch`` it is
        the selected predictor's estimate.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to classify.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, 2)
            The columns follow ``classes_``.
        """
        check_is_fitted(self)
        mitigator = get_final_step(self.estimator_)
        X_transformed = _preprocess_to_dense(self.estimator_, X)
        if is_fairlearn_grid_search(mitigator):
            probability = predict_grid_probability(mitigator, X_transformed)
        else:
            probability = predict_mixture_probability(mitigator, X_transformed)
        columns = [1 - probability, probability]
        return np.column_stack(columns if self._is_positive_last() else columns[::-1])

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, sensitive_features: Any = None
    ) -> float:
        """Return the accuracy of ``predict``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to classify.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Each sample's weight.
        sensitive_features : array-like, default=None
            As in ``predict``.

        Returns
        -------
        accuracy : float
            The fraction of samples predicted correctly.
        """
        predicted = self.predict(X, sensitive_features)
        return accuracy_score(y, predicted, sample_weight=sample_weight)

    @property
    def classes_(self) -> np.ndarray:
        """The class labels."""
        return self._classes

    def _is_positive_last(self) -> bool:
        """Return whether `pos_label_` is `classes_[1]`."""
        return bool(self.classes_[1] == self.pos_label_)

    def _predict_positive_probability(
        self, X: Any, sensitive_features: Any
    ) -> np.ndarray:
        """Return the probability that the mitigator predicts each sample positive."""
        mitigator = get_final_step(self.estimator_)
        X_transformed = _preprocess_to_dense(self.estimator_, X)
        if is_fairlearn_grid_search(mitigator):
            return np.asarray(mitigator.predict(X_transformed))
        if is_exponentiated_gradient(mitigator):
            return predict_mixture_probability(mitigator, X_transformed)
        _require_groups(sensitive_features, mitigator, "predict")
        codes = self._encode_groups(sensitive_features, X)
        return predict_thresholder_probability(
            mitigator, X_transformed, codes, [*self.group_sizes_.values()]
        )

    def _encode_groups(self, sensitive_features: Any, X: Any) -> np.ndarray:
        """Return each sample's group index in ``group_sizes_``, or `UNKNOWN`."""
        groups = encode_groups(sensitive_features, X)
        fitted_names = upgrade_names(self.group_sizes_, groups.names)
        fitted_codes = {name: code for code, name in enumerate(fitted_names)}
        unseen = [name for name in groups.names if name not in fitted_codes]
        if unseen:
            raise ValueError(
                f"ThresholdOptimizer has no rule for {format_values(unseen)}: the "
                f"groups seen in fit are {format_values(fitted_codes)}. Refit with "
                "every group, or pass None for these samples to use the average rule."
            )
        return np.array([*map(fitted_codes.get, groups.names), UNKNOWN])[groups.codes]

    def __sklearn_clone__(self) -> Self:
        wrapper = copy_with(self, estimator=make_cloneable(self.estimator))
        return ClassifierWrapper.__sklearn_clone__(wrapper)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        if not is_pipeline(self.estimator):
            tags.input_tags.sparse = True
        return tags


def make_cloneable(estimator: Any) -> Any:
    """Return an equal estimator that `clone` accepts.

    GridSearch's constructor casts two parameters to float, so `clone` raises once
    `set_params` has given it an integer or a numpy float.
    """
    final = get_final_step(estimator)
    if not is_fairlearn_grid_search(final):
        return estimator
    return _replace_final_step(estimator, type(final)(**final.get_params(deep=False)))


def _replace_final_step(estimator: Any, final: Any) -> Any:
    """Return `estimator` rebuilt with `final` as its innermost final step."""
    return flatten_pipeline(estimator, should_flatten=is_pipeline).with_final(final)


def _preprocess_to_dense(estimator: Any, X: Any) -> Any:
    """Return `X` transformed by all steps but the last, as a dense array or frame."""
    steps = flatten_pipeline(estimator, should_flatten=is_pipeline).preprocessing
    return as_dense(apply_transformers(steps, X))


def _as_seed(random_state: Any) -> int:
    """Return an integer `random_state` as is; otherwise draw a seed from it."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def _check_classes(y: np.ndarray, pos_label: Any) -> tuple[np.ndarray, Any]:
    """Return the two classes, and the positive one."""
    check_classification_targets(y)
    classes = np.unique(y)
    names = classes.tolist()
    if len(names) != 2:
        raise ValueError(
            "Only binary classification is supported by fairlearn's mitigators, but y "
            f"holds {format_values(names)}. ReweighingClassifier takes any number of "
            "classes."
        )
    if pos_label is not None and pos_label not in names:
        raise ValueError(
            f"pos_label={pos_label!r} is not one of the classes {format_values(names)}."
        )
    return classes, names[1] if pos_label is None else pos_label


def _check_mitigator(estimator: Any, positive: Any) -> None:
    """Raise unless `estimator` ends in a supported fairlearn classifier."""
    final = get_final_step(estimator)
    if not needs_adapter(estimator):
        raise TypeError(
            "FairlearnClassifier wraps fairlearn's ExponentiatedGradient, GridSearch "
            f"or ThresholdOptimizer, not {type(final).__name__}."
        )
    if is_threshold_optimizer(final):
        _check_scoring_model(final, positive)
    elif not is_instance(
        final.constraints, "fairlearn.reductions", "ClassificationMoment"
    ):
        raise ValueError(
            "constraints must be a classification moment, such as DemographicParity() "
            f"or EqualizedOdds(), not {type(final.constraints).__name__}. fairlearn's "
            "regression moments are not supported."
        )


def _check_scoring_model(thresholder: Any, positive: Any) -> None:
    """Raise ValueError unless a ThresholdOptimizer's estimator can score `positive`."""
    model = thresholder.estimator
    if model is None:
        raise ValueError("ThresholdOptimizer needs an estimator to give it scores.")
    if not isinstance(model, FrozenEstimator):
        if thresholder.prefit:
            raise ValueError(
                "Cloning would reset the model in ThresholdOptimizer(prefit=True). "
                "Wrap that model in sklearn.frozen.FrozenEstimator."
            )
    elif positive in list(getattr(model, "classes_", ()))[:1]:
        raise ValueError(
            f"The frozen model scores its greater class, but {positive!r} is the "
            "positive one. Change pos_label, or pass an unfitted model."
        )


def _remove_sample_weight(params: dict[str, Any], estimator: Any) -> dict[str, Any]:
    """Return `params` without the mitigator's `sample_weight`, which must be None."""
    steps = flatten_pipeline(estimator, should_flatten=is_pipeline)
    names = [
        name
        for name in params
        if strip_step_prefix(name) == "sample_weight"
        and steps.prefix.startswith(name.removesuffix("sample_weight"))
    ]
    if any(params[name] is not None for name in names):
        raise ValueError(
            f"{type(steps.final).__name__} does not support sample_weight: its "
            "constraints count every sample once. Repeat samples instead, or use "
            "ReweighingClassifier."
        )
    return {name: value for name, value in params.items() if name not in names}


def _require_groups(sensitive_features: Any, estimator: Any, method: str) -> None:
    if sensitive_features is None:
        raise ValueError(
            f"{type(get_final_step(estimator)).__name__} needs each sample's group to "
            f"{method}. Pass sensitive_features=... to {method}."
        )
