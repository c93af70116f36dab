"""The Adult census data."""

from importlib.resources import files

import pandas as pd
from sklearn.utils import Bunch


def load_adult(*, subset: str = "all") -> Bunch:
    """Load the Adult census data: who earns over $50,000 a year.

    The data ships with the package. It is by Barry Becker and Ronny Kohavi, from the
    UCI Machine Learning Repository, under CC BY 4.0.

    Parameters
    ----------
    subset : {"all", "train", "test"}, default="all"
        All 48,842 rows, or one part of the original split (32,561 and 16,281 rows).

    Returns
    -------
    adult : Bunch
        data : DataFrame
            The 14 raw features, ``sex`` and ``race`` among them, with strings and
            missing values.
        target : Series
            1 for an income over $50,000, else 0.
        sensitive_features : DataFrame
            The columns ``sex`` and ``race``.
        split : Series
            Each sample's part of the original split, "train" or "test".
        DESCR : str
            A description, with the credit.

    Examples
    --------
    >>> from skfair_search.datasets import load_adult
    >>> adult = load_adult(subset="test")
    >>> adult.data.shape
    (16281, 14)
    >>> list(adult.sensitive_features)
    ['sex', 'race']
    """
    if subset not in ("all", "train", "test"):
        raise ValueError(f"subset must be 'all', 'train' or 'test', not {subset!r}.")
    data_directory = files("skfair_search.datasets")
    with (data_directory / "adult.csv.gz").open("rb") as file:
        table = pd.read_csv(file, compression="gzip")
    if subset != "all":
        table = table[table["split"] == subset].reset_index(drop=True)
    return Bunch(
        data=table.drop(columns=["income", "split"]),
        target=(table["income"] == ">50K").astype(int),
        sensitive_features=table[["sex", "race"]].copy(),
        split=table["split"],
        DESCR=(data_directory / "adult.rst").read_text(encoding="utf-8"),
    )
