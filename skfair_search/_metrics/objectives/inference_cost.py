"""Prediction time and serialized size of a model, preprocessing included."""

import pickle
from copy import deepcopy
from functools import partial
from timeit import timeit

import cloudpickle
import numpy as np

from skfair_search._metrics.objectives.subsampling import draw_subsample
from skfair_search._metrics.scoring_context import ScoringContext, repeat_for_rules


def measure_predict_time(
    context: ScoringContext, *, n_samples: int = 1000, n_repeats: int = 2
) -> list[np.ndarray]:
    """Return the seconds per sample of the fastest of `n_repeats` predict calls."""
    subsample = draw_subsample(context, n_samples)
    seconds = []
    for stage in range(len(context.n_rules)):
        predict = context.get_deployed_model(stage, 0).predict
        # A model may write to its input.
        tables = (deepcopy(subsample.table) for _ in range(n_repeats))
        fastest = min(timeit(partial(predict, table), number=1) for table in tables)
        seconds.append(fastest / len(subsample.indices))
    return repeat_for_rules(context, seconds)


def measure_model_size(context: ScoringContext) -> list[np.ndarray]:
    """Return the size of the pickled model in bytes, per stage and rule."""
    models = (
        context.get_deployed_model(stage, 0) for stage in range(len(context.n_rules))
    )
    # cloudpickle also serializes the lambdas that pipelines often contain.
    sizes = [len(cloudpickle.dumps(model, pickle.DEFAULT_PROTOCOL)) for model in models]
    return repeat_for_rules(context, sizes)
