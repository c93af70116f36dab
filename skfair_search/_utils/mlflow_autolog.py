"""Support for MLflow autologging, which recognizes only scikit-learn's searches.

It would log each candidate fit as a run. So it is paused during a search, and the
selected model is logged afterward. MLflow is imported only if the user has imported it.
"""

import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from inspect import unwrap
from typing import Any

from skfair_search._utils.messages import warn


def _get_autologging_module() -> Any:
    """Return MLflow's module for autologging, if it is loaded and not paused."""
    module = sys.modules.get("mlflow.utils.autologging_utils")
    return None if module is None or module._AUTOLOGGING_GLOBALLY_DISABLED else module


def unwrap_autologging(func: Any) -> Any:
    """Return a function without the wrappers that autologging puts on metrics."""

    def is_original(candidate: Callable) -> bool:
        """Return whether `candidate` is defined outside of MLflow."""
        # A wrapper copies __module__, but not __globals__.
        module_name = getattr(candidate, "__globals__", {}).get("__name__", "")
        return not module_name.startswith("mlflow.")

    return unwrap(func, stop=is_original)


@contextmanager
def pause_autologging() -> Iterator[None]:
    """Disable MLflow autologging within the context."""
    # disable_autologging is not reentrant: an inner exit would enable logging.
    module = _get_autologging_module()
    with module.disable_autologging() if module else nullcontext():
        yield


@contextmanager
def autolog_search(
    search: Any, X: Any, mitigation_parameters: Sequence[str]
) -> Iterator[None]:
    """Pause autologging during a search, then log its selected model as one run."""
    with pause_autologging():
        yield
    module = _get_autologging_module()
    # Within another estimator's fit, the run is that estimator's.
    if module is None or module._has_active_training_session():
        return
    flavors = [
        name
        for name in _find_flavors(search)
        if not module.autologging_is_disabled(name)
    ]
    if flavors and hasattr(search, "best_index_"):
        try:
            with pause_autologging():
                settings = module.AUTOLOGGING_INTEGRATIONS[flavors[0]]
                _log_search(search, X, flavors[0], settings, mitigation_parameters)
        except Exception as error:
            # As in MLflow's own autologging, a logging error does not fail the fit.
            warn(f"The search is fitted, but MLflow could not log it: {error}")


def _find_flavors(search: Any) -> list[str]:
    """Return MLflow's names for the libraries whose models the search may train."""
    params = search.get_params() | getattr(search, "best_params_", {})
    libraries = {type(value).__module__.partition(".")[0] for value in params.values()}
    return ["sklearn", *sorted(libraries & {"lightgbm", "xgboost"})]


def _log_search(
    search: Any,
    X: Any,
    flavor: str,
    settings: dict[str, Any],
    mitigation_parameters: Sequence[str],
) -> None:
    """Log the selected model's parameters and scores, per the autolog `settings`."""
    import mlflow

    has_active_run = mlflow.active_run() is not None
    if has_active_run and settings.get("exclusive"):
        return
    tags = {**(settings.get("extra_tags") or {}), "mlflow.autologging": flavor}
    model = getattr(search, "best_estimator_", None)
    with nullcontext() if has_active_run else mlflow.start_run(tags=tags):
        mlflow.set_tag("estimator_name", type(search).__name__)
        mlflow.log_params(_collect_params(search, model, mitigation_parameters))
        metrics = {
            _sanitize_metric_name(name): column[search.best_index_]
            for name, column in search.cv_results_.items()
            if name.startswith(("mean_test_", "std_test_"))
        }
        if hasattr(search, "best_score_"):
            metrics["best_cv_score"] = search.best_score_
        mlflow.log_metrics(metrics)
        if model is not None and settings.get("log_models"):
            _log_model(model, X, settings)


def _log_model(model: Any, X: Any, settings: dict[str, Any]) -> None:
    """Log `model` with the signature and input example that `settings` ask for."""
    import mlflow
    from mlflow.utils import autologging_utils

    def get_input_example() -> Any:
        return deepcopy(X[: autologging_utils.INPUT_EXAMPLE_SAMPLE_ROWS])

    def infer_signature(input_example: Any) -> Any:
        # A step of the model may write to its input.
        predictions = model.predict(deepcopy(input_example))
        return mlflow.models.infer_signature(input_example, predictions)

    # If either function raises, MLflow logs a warning and omits that part.
    input_example, signature = autologging_utils.resolve_input_example_and_signature(
        get_input_example,
        infer_signature,
        settings.get("log_input_examples", False),
        settings.get("log_model_signatures", True),
        logging.getLogger("mlflow.sklearn"),
    )
    mlflow.sklearn.log_model(
        model,
        name="best_estimator",
        signature=signature,
        input_example=input_example,
        serialization_format=settings.get("serialization_format", "cloudpickle"),
        registered_model_name=settings.get("registered_model_name"),
    )


def _collect_params(
    search: Any, model: Any, mitigation_parameters: Sequence[str]
) -> dict[str, Any]:
    """Return the parameters of `model`, unwrapped from any decision rule.

    `best_params_` and the selected index, threshold and mitigation are added as
    "best_<name>".
    """
    selection = {
        name: getattr(search, f"best_{name}_")
        for name in ("index", "threshold", *mitigation_parameters)
    }
    params = {
        f"best_{name}": value for name, value in selection.items() if value is not None
    }
    params |= {f"best_{name}": value for name, value in search.best_params_.items()}
    if model is None:
        return params
    # Remove the wrappers that the search added, so the names match the search space.
    if search.best_threshold_ is not None:
        model = model.estimator_
    if any(selection[name] for name in mitigation_parameters):
        model = model.estimator_
    return model.get_params() | params


def _sanitize_metric_name(name: str) -> str:
    """Replace characters that MLflow rejects, as in "mean_test_fairness[sex]"."""
    return re.sub(r"[^\w-]+", ".", name).rstrip(".")
