import pytest

from skfair_search.datasets import load_adult


@pytest.mark.parametrize(
    ("subset", "n_samples", "n_positive", "splits"),
    [
        ("all", 48_842, 11_687, {"train", "test"}),
        ("train", 32_561, 7_841, {"train"}),
        ("test", 16_281, 3_846, {"test"}),
    ],
)
def test_counts_are_the_published_ones(subset, n_samples, n_positive, splits):
    adult = load_adult(subset=subset)
    assert adult.data.shape == (n_samples, 14)
    assert adult.target.value_counts().to_dict() == {
        0: n_samples - n_positive,
        1: n_positive,
    }
    assert set(adult.split) == splits
    assert adult.sensitive_features.equals(adult.data[["sex", "race"]])
    assert adult.target.index.equals(adult.data.index)
    assert "Kohavi" in adult.DESCR and "CC BY 4.0" in adult.DESCR


def test_unknown_subset_names_the_choices():
    with pytest.raises(ValueError, match="'all', 'train' or 'test'"):
        load_adult(subset="validation")
