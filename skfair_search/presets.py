"""Ready-made pipelines, each with a space to search."""

import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.stats import loguniform, randint, rv_discrete, uniform
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier

from skfair_search._data.columns import check_y
from skfair_search._estimators.encoders.table_encoder import TableEncoder
from skfair_search._estimators.wrappers.label_encoding import LabelEncodedClassifier
from skfair_search._estimators.wrappers.reweighing import ReweighingClassifier
from skfair_search._utils.extras import import_optional
from skfair_search._utils.sklearn_compat import Interval, _fit_context, _safe_indexing

__all__ = [
    "FixedEpochsMLPClassifier",
    "LogUniformInteger",
    "Undersampler",
    "boosting",
    "portfolio",
]

Space = dict[str, Any]


def boosting(
    *,
    library: str = "xgboost",
    task: str = "classification",
    reweigh: bool = False,
    random_state: int | None = 0,
) -> tuple[Pipeline, Space]:
    """Return AutoxgboostMC's pipeline for raw tables, and a space for it.

    The steps are ``"encode"``, a :class:`~skfair_search.TableEncoder`, and
    ``"model"``. The space is the paper's, without the extremes that give slow or
    constant models. It needs the ``boost`` extra.

    Parameters
    ----------
    library : {"xgboost", "lightgbm"}, default="xgboost"
        The boosting library. XGBoost runs on one thread, since its ``subsample``
        depends on the thread count. Use the search's ``n_jobs`` for more cores.
    task : {"classification", "regression"}, default="classification"
        Classification takes any labels, and two or more classes. The positive-class
        weight has an effect with two classes only. Regression leaves out the L1
        penalty and gamma, which are in the units of ``y``.
    reweigh : bool, default=False
        Wrap the classifier in :class:`~skfair_search.ReweighingClassifier`, and
        search its ``strength`` from 0 to 4.
    random_state : int or None, default=0
        Seeds the encoder and the model.

    Returns
    -------
    pipeline : Pipeline
        The unfitted estimator.
    space : dict
        Its ``param_distributions``.

    Examples
    --------
    >>> from skfair_search import datasets, presets
    >>> adult = datasets.load_adult(subset="test")
    >>> pipeline, space = presets.boosting(library="lightgbm")
    >>> space["model__max_depth"].rvs(random_state=0) in range(3, 11)
    True
    >>> pipeline.fit(adult.data, adult.target).predict(adult.data[:2]).tolist()
    [0, 0]
    """
    _check_choice("library", library, ("xgboost", "lightgbm"))
    _check_choice("task", task, ("classification", "regression"))
    is_classification = task == "classification"
    if reweigh and not is_classification:
        raise ValueError("reweigh=True needs class labels: use task='classification'.")
    make_booster = _make_xgboost if library == "xgboost" else _make_lightgbm
    model, space = make_booster(is_classification, random_state)
    space |= {
        "n_estimators": LogUniformInteger()(60, 300),
        "learning_rate": loguniform(0.04, 0.2),
        "max_depth": randint(3, 11),
        "subsample": uniform(0.5, 0.5),
        "colsample_bytree": uniform(0.5, 0.5),
        "reg_alpha": loguniform(2**-10, 2**3),
        "reg_lambda": loguniform(2**-10, 2**5),
    }
    if is_classification:
        space["scale_pos_weight"] = loguniform(0.5, 2)
    else:
        # These are in the units of y, which must not affect the model selection.
        del space["reg_alpha"]
        space.pop("gamma", None)
    if is_classification and library == "xgboost":
        model = LabelEncodedClassifier(model)
        space = _add_prefix("estimator", space)
    if reweigh:
        model, space = _add_reweighing(model, space)
    encoder = _make_encoder(task=task, random_state=random_state)
    return Pipeline([("encode", encoder), ("model", model)]), _add_prefix(
        "model", space
    )


def portfolio(
    *, undersample: bool = False, reweigh: bool = False, random_state: int | None = 0
) -> tuple[Pipeline, list[Space]]:
    """Return a pipeline for raw tables, and the Fairband paper's five classifiers.

    The families are logistic regression, decision tree, random forest, LightGBM and
    neural network, with the paper's ranges trimmed of slow and constant models. They
    are alternatives for the step ``"model"``, after ``"encode"``, a
    :class:`~skfair_search.TableEncoder` that also imputes and scales. It needs the
    ``boost`` extra.

    Parameters
    ----------
    undersample : bool, default=False
        Add the step ``"undersample"``, which drops training samples until the
        rarest class makes up 20%, 10% or 5% of them, or not at all. It needs the
        ``imbalanced`` extra.
    reweigh : bool, default=False
        Wrap each classifier in :class:`~skfair_search.ReweighingClassifier`, and
        search its ``strength`` from 0 to 4.
    random_state : int or None, default=0
        Seeds every step.

    Returns
    -------
    pipeline : Pipeline
        The unfitted estimator.
    space : list of dict
        Its ``param_distributions``, one dict per family.

    Examples
    --------
    >>> from skfair_search import presets
    >>> pipeline, space = presets.portfolio()
    >>> len(space), type(space[1]["model"][0]).__name__
    (5, 'DecisionTreeClassifier')
    """
    spaces = []
    factories = (_make_logistic, _make_tree, _make_forest, _make_gbdt, _make_mlp)
    for make_family in factories:
        model, space = make_family(random_state)
        if reweigh:
            model, space = _add_reweighing(model, space)
        spaces.append({"model": [model], **_add_prefix("model", space)})
    encoder = _make_encoder(standardize=True, random_state=random_state)
    steps = [("encode", encoder), ("model", clone(spaces[0]["model"][0]))]
    if not undersample:
        return Pipeline(steps), spaces
    steps.insert(1, ("undersample", Undersampler(random_state=random_state)))
    for space in spaces:
        space["undersample__share"] = [None, 0.2, 0.1, 0.05]
    return import_optional("imblearn.pipeline").Pipeline(steps), spaces


def _make_encoder(**params: Any) -> TableEncoder:
    """Return a TableEncoder with pandas output, so that models get feature names."""
    return TableEncoder(**params).set_output(transform="pandas")


def _make_xgboost(is_classification: bool, seed: int | None) -> tuple[Any, Space]:
    """Return an XGBoost model and the XGBoost-specific part of its space."""
    xgboost = import_optional("xgboost")
    cls = xgboost.XGBClassifier if is_classification else xgboost.XGBRegressor
    # The samples that subsample draws depend on the thread count.
    model = cls(n_jobs=1, verbosity=0, random_state=seed)
    return model, {"gamma": loguniform(2**-7, 2**2)}


def _make_lightgbm(is_classification: bool, seed: int | None) -> tuple[Any, Space]:
    """Return a LightGBM model and the LightGBM-specific part of its space."""
    lightgbm = import_optional("lightgbm")
    cls = lightgbm.LGBMClassifier if is_classification else lightgbm.LGBMRegressor
    # By default LightGBM ignores subsample, and sets its histogram layout by timing.
    # Only with n_jobs=0 does it honor OMP_NUM_THREADS, which joblib's workers set.
    model = cls(
        subsample_freq=1, force_row_wise=True, n_jobs=0, verbose=-1, random_state=seed
    )
    # The leaf size replaces gamma, which would make LightGBM skip whole rounds.
    return model, {
        "num_leaves": LogUniformInteger()(10, 100),
        "min_child_samples": LogUniformInteger()(5, 50),
    }


def _make_logistic(seed: int | None) -> tuple[Any, Space]:
    """Return an unfitted logistic regression and its search space."""
    model = LogisticRegression(
        solver="saga", l1_ratio=0.0, tol=1e-2, max_iter=1000, random_state=seed
    )
    # From scikit-learn 1.10 on, alpha = 1 / C takes the place of C.
    if "alpha" in model.get_params():
        return model, {"alpha": loguniform(1, 100), "l1_ratio": [0.0, 1.0]}
    return model, {"C": loguniform(0.01, 1), "l1_ratio": [0.0, 1.0]}


def _make_tree(seed: int | None) -> tuple[Any, Space]:
    """Return an unfitted decision tree and its search space."""
    return DecisionTreeClassifier(random_state=seed), {
        "max_depth": LogUniformInteger()(5, 50),
        "min_samples_leaf": LogUniformInteger()(2, 80),
    }


def _make_forest(seed: int | None) -> tuple[Any, Space]:
    """Return an unfitted random forest and its search space."""
    return RandomForestClassifier(random_state=seed), {
        "n_estimators": LogUniformInteger()(10, 100),
        "max_depth": LogUniformInteger()(5, 30),
        "min_samples_leaf": LogUniformInteger()(2, 50),
    }


def _make_gbdt(seed: int | None) -> tuple[Any, Space]:
    """Return the portfolio's LightGBM classifier and its search space."""
    model, space = _make_lightgbm(True, seed)
    return model, space | {
        "n_estimators": LogUniformInteger()(30, 300),
        "max_depth": LogUniformInteger()(2, 20),
        "learning_rate": loguniform(0.03, 0.3),
    }


def _make_mlp(seed: int | None) -> tuple[Any, Space]:
    """Return an unfitted multilayer perceptron and its search space."""
    widths = (10, 20, 40, 80)
    # Small batches and high learning rates need few epochs, even on small subsets.
    return FixedEpochsMLPClassifier(batch_size=256, random_state=seed), {
        "hidden_layer_sizes": [
            (width,) * depth for depth in (1, 2) for width in widths
        ],
        "max_iter": randint(10, 31),
        "learning_rate_init": loguniform(0.001, 0.01),
    }


def _add_reweighing(model: Any, space: Space) -> tuple[Any, Space]:
    """Wrap `model` in a ReweighingClassifier, and add `strength` to the space."""
    space = {"strength": uniform(0, 4), **_add_prefix("estimator", space)}
    return ReweighingClassifier(model), space


def _add_prefix(name: str, space: Space) -> Space:
    """Return `space` with its keys nested as "<name>__<key>"."""
    return {f"{name}__{key}": values for key, values in space.items()}


def _check_choice(name: str, value: Any, choices: tuple[str, str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}.")


class LogUniformInteger(rv_discrete):
    """Integers from ``low`` to ``high``, both included, evenly spread on a log scale.

    Like any scipy distribution, an instance is called with its parameters.

    Examples
    --------
    >>> from skfair_search.presets import LogUniformInteger
    >>> trees = LogUniformInteger()(10, 1000)
    >>> int(trees.median())
    100
    """

    def _argcheck(self, low: Any, high: Any) -> Any:
        """Return whether `low` and `high` are integers with 1 <= low <= high."""
        return (low >= 1) & (high >= low) & (low % 1 == 0) & (high % 1 == 0)

    def _get_support(self, low: Any, high: Any) -> tuple[Any, Any]:
        return low, high

    def _pmf(self, k: Any, low: Any, high: Any) -> Any:
        return np.log1p(1 / k) / np.log((high + 1) / low)

    def _cdf(self, k: Any, low: Any, high: Any) -> Any:
        return np.log((np.floor(k) + 1) / low) / np.log((high + 1) / low)

    def _ppf(self, q: Any, low: Any, high: Any) -> Any:
        # The tolerance keeps rounding from pushing ppf(cdf(k)) up to k + 1.
        edge = low * ((high + 1) / low) ** q * (1 - 1e-12)
        return np.clip(np.floor(edge), low, high)


class Undersampler(BaseEstimator):
    """Drop samples at random until the rarest class makes up a given fraction.

    All other classes are undersampled at the same rate, by imbalanced-learn. If the
    rarest class already reaches ``share``, every sample is kept.

    Parameters
    ----------
    share : float or None, default=None
        The minimum fraction of the rarest class, up to 0.5. None keeps every sample.
    random_state : int, RandomState instance or None, default=None
        Controls which samples are kept.

    Attributes
    ----------
    sample_indices_ : ndarray
        The indices of the kept samples, ascending.

    Examples
    --------
    >>> import numpy as np
    >>> from skfair_search.presets import Undersampler
    >>> X, y = np.zeros((100, 1)), np.repeat([0, 1], [98, 2])
    >>> np.bincount(Undersampler(share=0.2).fit_resample(X, y)[1]).tolist()
    [8, 2]
    """

    _parameter_constraints: dict = {
        "share": [Interval(Real, 0, 0.5, closed="right"), None],
        "random_state": ["random_state"],
    }

    def __init__(self, share: float | None = None, *, random_state: Any = None) -> None:
        self.share = share
        self.random_state = random_state

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any) -> Self:
        """Choose the samples to keep, from their labels `y`."""
        _, codes, counts = np.unique(
            check_y(y), return_inverse=True, return_counts=True
        )
        self.sample_indices_ = np.arange(len(codes))
        n_rare = counts.min()
        if self.share is None or n_rare >= self.share * len(codes):
            return self
        n_others = n_rare / self.share - n_rare
        scaled_counts = counts * n_others // (len(codes) - n_rare)
        target_counts = np.maximum(scaled_counts, 1).astype(int)
        target_counts[counts.argmin()] = n_rare
        sampler = import_optional("imblearn.under_sampling").RandomUnderSampler(
            sampling_strategy=dict(enumerate(target_counts)),
            random_state=self.random_state,
        )
        sampler.fit_resample(codes[:, None], codes)
        self.sample_indices_ = np.sort(sampler.sample_indices_)
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the kept samples of `X` and `y`, in their original order."""
        indices = self.fit(X, y).sample_indices_
        return _safe_indexing(X, indices), _safe_indexing(y, indices)


class FixedEpochsMLPClassifier(MLPClassifier):
    """An ``MLPClassifier`` for which reaching ``max_iter`` is expected.

    It takes the same parameters. It does not warn when ``max_iter`` is reached or
    ``batch_size`` exceeds the data. It propagates ``KeyboardInterrupt``, where its
    parent would return a partially trained network.

    Examples
    --------
    >>> from skfair_search.presets import FixedEpochsMLPClassifier
    >>> FixedEpochsMLPClassifier(max_iter=3).fit([[0], [1]], [0, 1]).n_iter_
    3
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on `X` and `y`."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Stochastic Optimizer: Maximum iter")
            warnings.filterwarnings("ignore", "Got `batch_size`")
            warnings.filterwarnings("error", "Training interrupted")
            try:
                return super().fit(X, y, sample_weight=sample_weight)
            except UserWarning as warning:
                if isinstance(warning.__context__, KeyboardInterrupt):
                    raise warning.__context__ from None
                raise
