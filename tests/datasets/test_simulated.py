import pandas as pd
import pytest

from skfair_search.datasets import make_admissions, make_applications


@pytest.mark.parametrize("make", [make_admissions, make_applications])
def test_random_state_determines_the_data(make):
    pd.testing.assert_frame_equal(make(500).data, make(500).data)
    assert not make(500).target.equals(make(500, random_state=1).target)


def test_fraud_is_rare_and_more_frequent_among_older_applicants():
    dataset = make_applications()
    rates = dataset.target.groupby(dataset.sensitive_features["age"]).mean()
    assert dataset.target.mean() == pytest.approx(0.02, abs=0.002)
    assert rates["50 or over"] > 2 * rates["under 50"]


def test_uninsured_patients_are_as_ill_with_fewer_diagnoses():
    dataset = make_admissions()
    insurance = dataset.sensitive_features["insurance"]
    means = dataset.data.assign(y=dataset.target).groupby(insurance).mean()
    assert means["y"].diff().iloc[1] == pytest.approx(0, abs=0.015)
    assert means["diagnoses"]["uninsured"] < 0.7 * means["diagnoses"]["insured"]
    assert insurance.groupby(dataset.patient).nunique().max() == 1
