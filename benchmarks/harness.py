"""Command-line arguments, cached runs and printed tables for all benchmarks."""

import argparse
import inspect
import json
import time
import warnings
from importlib import import_module
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits

RESULTS_DIRECTORY = Path(__file__).parent / "results"


def parse_args(description, seeds=5):
    """Parse the command line. `seeds` is the default count; `args.seeds` is a range."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, help="directory of the datasets other than Adult"
    )
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="number of parallel cases")
    parser.add_argument("--only", nargs="*", help="datasets and methods to run")
    parser.add_argument(
        "--smoke", action="store_true", help="run a tiny size, uncached"
    )
    args = parser.parse_args()
    n_seeds = 1 if args.smoke else args.seeds
    args.seeds = range(args.first_seed, args.first_seed + n_seeds)
    return args


def filter_datasets(names, args):
    """Return the `names` that --data makes available and --only requests."""
    names = [name for name in names if name == "adult" or args.data]
    return [name for name in names if not args.only or name in args.only]


def filter_methods(names, args):
    """Return the `names` that --only requests, or all if it has none of them."""
    return [name for name in names if name in (args.only or ())] or list(names)


def run_cases(func, cases, args):
    """Return the records of `func(args, *case)` for all `cases`, cached on disk."""
    # Functions of __main__ are pickled by value, so import `func` from its module.
    module = import_module(inspect.getmodule(func).__spec__.name)
    func = getattr(module, func.__name__)
    with parallel_config("loky", inner_max_num_threads=1):
        results = Parallel(args.jobs, batch_size=1)(
            delayed(_run_case)(func, case, args) for case in cases
        )
    return pd.DataFrame([record for records in results for record in records])


def _run_case(func, case, args):
    path = RESULTS_DIRECTORY / func.__name__ / f"{'-'.join(map(str, case))}.json"
    if path.exists() and not args.smoke:
        return json.loads(path.read_text())
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")
        records = func(args, *case)
    if not args.smoke:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(records, default=float))
        path.with_suffix(".part").replace(path)
    return records


def time_call(func, *args, **kwargs):
    """Return the wall time of a call in seconds, and its return value."""
    started = time.perf_counter()
    result = func(*args, **kwargs)
    return time.perf_counter() - started, result


def print_table(title, table, digits=3):
    print(f"\n{title}\n{table.round(digits).to_string()}", flush=True)
