"""The one training path of candidates, baselines and refitted models."""

from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from typing import Any

from skfair_search._data.dataset import Subset
from skfair_search._data.splits.folds import Folds
from skfair_search._estimators.boosting_rounds import get_early_stopping_adapter
from skfair_search._estimators.candidates import split_shared_steps
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.encoders.column_typing import apply_column_types
from skfair_search._estimators.pipelines import Params
from skfair_search._estimators.staged_model import StagedModel
from skfair_search._estimators.training.baseline_params import (
    configure_baseline_routing,
    route_to_baseline,
)
from skfair_search._estimators.training.cv_groups import CV_GROUPS
from skfair_search._estimators.training.early_stopping import (
    STOPPING_FRACTION,
    ignore_eval_set_deprecation,
    make_validation_params,
)
from skfair_search._estimators.training.fit_steps import (
    TrainingData,
    copy_params,
    fit_step,
)
from skfair_search._estimators.training.mitigation import (
    Mitigation,
    Preprocessor,
    StepsWithParams,
)
from skfair_search._utils.sklearn_compat import CallbackTask


def fit_model(
    model: Any,
    samples: Subset,
    fit_params: Params,
    folds: Folds,
    callback: CallbackTask,
    *,
    mitigation: Mitigation | None = None,
    preprocess: Preprocessor | None = None,
    baseline_of: Any = None,
) -> StagedModel:
    """Fit clones of the steps of `model` on `samples`.

    A booster with early stopping is validated on a part of `samples` that `folds`
    splits off, and that no step trains on. `mitigation` changes how the steps are
    trained. `preprocess` replaces `fit_steps`, for example to use a cache. If `model`
    is a baseline, `baseline_of` is the estimator that `fit_params` were written for.
    """
    model = apply_column_types(model, samples.data)
    mitigation = mitigation or Mitigation()

    def route_params(subset: Subset) -> StepsWithParams:
        """Return each step with its fit parameters, indexed to `subset`."""
        params = subset.index_params(fit_params)
        if baseline_of is not None:
            groups = subset.index_params({CV_GROUPS: folds.groups})[CV_GROUPS]
            return route_to_baseline(model, baseline_of, params, subset.weights, groups)
        return split_shared_steps(model, params).steps_with_params

    train = samples
    *steps, (final, params) = route_params(samples)
    unsplit_params = params
    adapter = get_early_stopping_adapter(final, params)
    if adapter:
        train, validation = folds.split_off_validation(samples, STOPPING_FRACTION)
        *steps, (final, params) = route_params(train)
    data = mitigation.fit_preprocessing(preprocess or fit_steps, steps, train)
    fitted_steps = data.steps
    final = clone(final)
    params = copy_params(params)
    with ExitStack() as context:
        if adapter:
            validation_params = make_validation_params(
                adapter, final, unsplit_params, samples, validation, mitigation, data
            )
            params = validation_params | params
            # The split is preprocessed already, so no step may transform it again.
            data = replace(data, steps=())
            context.enter_context(ignore_eval_set_deprecation())
        metadata = data.subset_params(params | train.index_params(callback.metadata))
        context.enter_context(callback.propagate_to(final, data.X, data.y, metadata))
        if baseline_of is not None:
            context.enter_context(configure_baseline_routing(final, params))
        mitigation.fit_final_step(final, data, params, train, folds.seed)
    return StagedModel(final, mitigation.wrap_model(model), fitted_steps)


def fit_steps(steps: StepsWithParams, train: Subset) -> TrainingData:
    """Fit clones of the preprocessing `steps`, and return the transformed data."""
    y, sensitive_features = deepcopy((train.y, train.sensitive_features))
    data = TrainingData(train.X, y, sensitive_features, len(train))
    for step, params in steps:
        data = fit_step(clone(step, safe=False), data, copy_params(params))
    return data
