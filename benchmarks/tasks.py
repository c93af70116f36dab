"""The public datasets as prediction tasks, and the models that are tuned on them."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.stats import loguniform, uniform
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skfair_search import ReweighingClassifier, datasets
from skfair_search.presets import LogUniformInteger

N_SMOKE_SAMPLES = 1500


@dataclass(frozen=True)
class Task:
    """A dataset with each sample's sensitive group in `groups`.

    `sensitive_column` names the column of `X` that encodes the groups. `partition`
    holds the dataset's predefined split, if it has one.
    """

    X: pd.DataFrame
    y: pd.Series
    groups: pd.Series
    sensitive_column: str
    partition: pd.Series | None = None

    def __len__(self):
        return len(self.y)

    def take(self, indices):
        X, y, groups = (data.iloc[indices] for data in (self.X, self.y, self.groups))
        partition = None if self.partition is None else self.partition.iloc[indices]
        return Task(X, y, groups, self.sensitive_column, partition)

    def sample(self, n_samples, seed=0):
        """Return a random subset of `n_samples` samples, or all for None, in order."""
        indices = np.random.default_rng(seed).permutation(len(self))[:n_samples]
        return self.take(np.sort(indices))

    def split(self, test_fraction, seed):
        """Return shuffled training and test tasks."""
        indices = np.random.default_rng(seed).permutation(len(self))
        n_test = round(test_fraction * len(self))
        return self.take(indices[n_test:]), self.take(indices[:n_test])

    def drop_sensitive_column(self):
        return replace(self, X=self.X.drop(columns=self.sensitive_column))

    def to_categorical(self):
        """Convert text columns to the categorical dtype, which LightGBM accepts."""
        text_columns = self.X.select_dtypes(exclude=["number", "bool"]).columns
        return replace(self, X=self.X.astype(dict.fromkeys(text_columns, "category")))

    def fit(self, search, **params):
        return search.fit(self.X, self.y, sensitive_features=self.groups, **params)

    def refit(self, search, index):
        return search.refit_at(index, self.X, self.y, sensitive_features=self.groups)


def load_task(name, args):
    task = _read_task(name, args.data)
    return task.sample(N_SMOKE_SAMPLES) if args.smoke else task


@cache
def _read_task(name, directory):
    if name == "adult":
        adult = datasets.load_adult()
        return Task(
            adult.data,
            adult.target,
            adult.sensitive_features["sex"],
            "sex",
            adult.split,
        )
    source = "acs_income" if name.startswith("acs") else name
    source = "diabetes130" if name == "readmission" else source
    table = pd.read_csv(directory / f"{source}.csv.gz", low_memory=False)
    return _TASK_FACTORIES[name](table)


def _prepare_compas(table):
    table = table[table["days_b_screening_arrest"].abs() <= 30]
    X = table.drop(columns=["two_year_recid", *table.filter(like="score")])
    return Task(X, table["two_year_recid"], table["race"] == "Caucasian", "race")


def _prepare_donors_choose(table):
    non_features = [
        "quickstart_label",
        "split",
        "as_of_date",
        "teacher_sex",
        "metro_type",
        "poverty_level",
    ]
    y = table["quickstart_label"].astype(int)
    return Task(
        table.drop(columns=non_features),
        y,
        table["poverty_level"],
        "poverty_level_4",
        table["split"],
    )


def _prepare_acs(table, sensitive_column="SEX"):
    codes = dict.fromkeys(["RAC1P", "POBP", "OCCP", "RELP", "COW", "MAR"], "category")
    X = table.drop(columns=["PINCP", "split"]).astype(codes)
    return Task(X, table["PINCP"], table[sensitive_column], sensitive_column)


def _prepare_acs_four_races(table):
    largest_races = table["RAC1P"].value_counts().index[:4]
    return _prepare_acs(table[table["RAC1P"].isin(largest_races)], "RAC1P")


def _prepare_acs_rare(table):
    """Subsample ACS to 1% positives, with age groups, to imitate fraud data."""
    negatives = table[table["PINCP"] == 0].sample(99_000, random_state=0)
    positives = table[table["PINCP"] == 1].sample(1000, random_state=0)
    task = _prepare_acs(pd.concat([negatives, positives]))
    return Task(task.X, task.y, task.X["AGEP"] >= 50, "AGEP")


def _prepare_german_credit(table):
    X = table.drop(columns=["credit", "sex"])
    return Task(X, (table["credit"] == 1).astype(int), table["age"] < 25, "age")


def _prepare_communities_crime(table):
    groups = pd.cut(
        table["racepctblack"], [-1, 0.06, 0.25, 1], labels=["low", "middle", "high"]
    )
    return Task(
        table.iloc[:, 5:-1], table["ViolentCrimesPerPop"], groups, "racepctblack"
    )


def _prepare_diabetes130(table):
    X = table.drop(columns=["readmitted", "patient_group"])
    return Task(X, table["readmitted"], table["race"], "race", table["patient_group"])


def _prepare_readmission(table):
    """Readmission within 30 days, for the two largest races."""
    table = table[table["race"].isin(["Caucasian", "AfricanAmerican"])]
    task = _prepare_diabetes130(table)
    X = task.X.drop(columns=["diag_1", "diag_2", "diag_3"])
    return Task(X, (task.y == "<30").astype(int), task.groups, "race")


_TASK_FACTORIES = {
    "readmission": _prepare_readmission,
    "compas": _prepare_compas,
    "donors_choose": _prepare_donors_choose,
    "acs_income": _prepare_acs,
    "acs_by_race": lambda table: _prepare_acs(table, "RAC1P"),
    "acs_four_races": _prepare_acs_four_races,
    "acs_rare": _prepare_acs_rare,
    "german_credit": _prepare_german_credit,
    "communities_crime": _prepare_communities_crime,
    "diabetes130": _prepare_diabetes130,
    "drug_consumption": lambda table: Task(
        table.iloc[:, :12], table["Cannabis"], table["Race"], "Race"
    ),
}


def make_one_hot_pipeline(model):
    """Return a Pipeline that encodes, imputes and scales the input of `model`."""
    encode = make_column_transformer(
        (
            OneHotEncoder(handle_unknown="ignore"),
            make_column_selector(dtype_exclude="number"),
        ),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    return Pipeline([("encode", encode), ("model", model)])


def make_lightgbm_and_space(reweigh=False):
    """Return a one-hot Pipeline that ends in LightGBM, and its search space."""
    model = LGBMClassifier(verbose=-1, n_jobs=1, random_state=0)
    space = {
        "n_estimators": LogUniformInteger()(20, 200),
        "num_leaves": LogUniformInteger()(4, 64),
        "min_child_samples": LogUniformInteger()(5, 200),
        "learning_rate": loguniform(0.02, 0.4),
        "reg_lambda": loguniform(0.01, 100),
    }
    if not reweigh:
        return make_one_hot_pipeline(model), {
            f"model__{k}": v for k, v in space.items()
        }
    space = {f"model__estimator__{k}": v for k, v in space.items()}
    return make_one_hot_pipeline(ReweighingClassifier(model)), {
        **space,
        "model__strength": uniform(0, 4),
    }
