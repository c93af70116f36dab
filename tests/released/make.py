"""Saves each case, with the outputs that the installed version gives for it.

The files in `saved/format1` come from commit f53dd85, and those in `saved/format2` from
commit 8915c55. Later code must never rewrite them. To add a case, copy this directory
into a checkout of that commit, and run there:

    python -m tests.released.make <format> <name> ...

A pickle need not open on older libraries than its own. So save it with the lowest
versions that pyproject.toml allows, or older ones. Each file records its own.
"""

import gzip
import pickle
import sys
from contextlib import suppress
from inspect import signature
from itertools import count
from pathlib import Path

from sklearn.base import clone

from tests.released.cases import (
    CASES_BY_FORMAT,
    Centroids,
    make_fit_arguments,
    predict_case,
)

SAVED_DIRECTORY = Path(__file__).parent / "saved"


def get_path(name, saved_format):
    return SAVED_DIRECTORY / f"format{saved_format}" / f"{name}.pkl.gz"


def fit_clone(name, model):
    """Fit a clone of `model` on the samples of a case."""
    arguments = make_fit_arguments(name)
    X, y = arguments.pop("X"), arguments.pop("y")
    parameters = signature(model.fit).parameters
    accepted = {key: value for key, value in arguments.items() if key in parameters}
    return clone(model).fit(X, y, **accepted)


def fit_with_interrupt(search, fit_arguments):
    """Fit `search`, raising KeyboardInterrupt in the third candidate's second fit."""
    fit_counter = count(1)

    def raise_in_eighth_fit(frame, event, _):
        is_fit = event == "call" and frame.f_code is Centroids.fit.__code__
        if is_fit and next(fit_counter) == 8:
            raise KeyboardInterrupt

    sys.setprofile(raise_in_eighth_fit)
    with suppress(KeyboardInterrupt):
        search.fit(**fit_arguments)


def compute_outputs(name, search):
    fit_arguments = make_fit_arguments(name)
    last_index = len(search.cv_results_["params"]) - 1
    outputs = {
        "versions": search.versions_,
        "select": {alpha: search.select(alpha=alpha) for alpha in (None, 0.2, 1)},
        "refit_at": {
            (index, split): predict_case(
                name, search.refit_at(index, **fit_arguments, split=split)
            ).tolist()
            for index, split in [(0, None), (last_index, None), (last_index, 1)]
        },
    }
    if name != "interrupted":
        outputs["predict"] = predict_case(name, search).tolist()
        retrained = fit_clone(name, search.best_estimator_)
        outputs["retrained"] = predict_case(name, retrained).tolist()
    return outputs


def save_case(name, saved_format):
    search = CASES_BY_FORMAT[saved_format][name]()
    if name == "interrupted":
        fit_with_interrupt(search, make_fit_arguments(name))
    else:
        search.fit(**make_fit_arguments(name))
    # The outputs are builtins, so that they can be read where the search cannot.
    content = {
        "search": pickle.dumps(search),
        "model": pickle.dumps(vars(search).get("best_estimator_")),
        **compute_outputs(name, search),
    }
    compressed = gzip.compress(pickle.dumps(content), mtime=0)
    get_path(name, saved_format).write_bytes(compressed)


if __name__ == "__main__":
    saved_format = int(sys.argv[1])
    for name in sys.argv[2:] or CASES_BY_FORMAT[saved_format]:
        save_case(name, saved_format)
