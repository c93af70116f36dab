import os

import pytest

# Set before MLflow is imported: the tests must not send telemetry.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = os.environ["DO_NOT_TRACK"] = "true"


@pytest.fixture(scope="session")
def tracking_store(tmp_path_factory):
    import mlflow

    store_directory = tmp_path_factory.mktemp("mlflow")
    mlflow.set_tracking_uri(f"sqlite:///{store_directory}/runs.db")
    mlflow.set_registry_uri(f"sqlite:///{store_directory}/runs.db")
    return store_directory


@pytest.fixture
def list_runs(tracking_store, tmp_path):
    """Open an empty experiment, and return a function that lists its runs."""
    import mlflow

    experiment = mlflow.create_experiment(tmp_path.name, tmp_path.as_uri())
    mlflow.set_experiment(experiment_id=experiment)
    yield lambda: mlflow.search_runs([experiment], output_format="list")
    for flavor in (mlflow.sklearn, mlflow.lightgbm, mlflow.xgboost):
        flavor.autolog(disable=True)
    # These settings would overrule a later mlflow.autolog().
    mlflow.utils.autologging_utils.AUTOLOGGING_INTEGRATIONS.clear()
