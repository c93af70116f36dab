"""Simulated tables with the shape of real ones that may not be redistributed."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils import Bunch


def make_applications(n_samples: int = 100_000, *, random_state: int = 0) -> Bunch:
    """Simulate applications for a bank account, of which about 2% are fraud.

    Fraud is more frequent among applicants aged 50 or over, and some features correlate
    with age. So an unmitigated model has a higher false positive rate for that group.

    Parameters
    ----------
    n_samples : int, default=100_000
        The number of applications.
    random_state : int, default=0
        The seed.

    Returns
    -------
    applications : Bunch
        ``data``, a frame of numbers in order of time; ``target``, 1 for fraud; and
        ``sensitive_features``, a frame with the column ``age``.

    Examples
    --------
    >>> from skfair_search.datasets import make_applications
    >>> make_applications(1000).data.shape
    (1000, 5)
    """
    rng = np.random.default_rng(random_state)
    is_older = rng.random(n_samples) < 0.25
    is_fraud = rng.random(n_samples) < np.where(is_older, 0.04, 0.013)
    data = {
        "years_of_credit": rng.gamma(np.where(is_older, 12, 4), 2),
        "income": rng.lognormal(10.5 + 0.2 * is_older + 0.2 * is_fraud, 0.5),
        "name_matches_email": rng.beta(np.where(is_fraud, 2, 4), 2),
        "applications_from_device": rng.poisson(np.where(is_fraud, 1.2, 0.3)),
        "minutes_on_form": rng.lognormal(2 - 0.5 * is_fraud, 0.6),
    }
    age = np.where(is_older, "50 or over", "under 50")
    return Bunch(
        data=pd.DataFrame(data),
        target=pd.Series(is_fraud.astype(int), name="fraud"),
        sensitive_features=pd.DataFrame({"age": age}),
    )


def make_admissions(n_patients: int = 20_000, *, random_state: int = 0) -> Bunch:
    """Simulate hospital stays, several for some patients, and who is soon readmitted.

    Illness is recorded less fully for uninsured patients, so the same count of
    diagnoses means a higher risk for them.

    Parameters
    ----------
    n_patients : int, default=20_000
        The number of patients. Each has two stays on average.
    random_state : int, default=0
        The seed.

    Returns
    -------
    admissions : Bunch
        ``data``, a frame of numbers; ``target``, 1 for a readmission;
        ``sensitive_features``, a frame with the columns ``insurance`` and ``sex``; and
        ``patient``, which numbers the patients from 0.

    Examples
    --------
    >>> from skfair_search.datasets import make_admissions
    >>> make_admissions(1000).patient.nunique()
    1000
    """
    rng = np.random.default_rng(random_state)
    patient = np.repeat(np.arange(n_patients), 1 + rng.poisson(1, n_patients))
    is_uninsured = (rng.random(n_patients) < 0.3)[patient]
    sex = rng.choice(["female", "male"], n_patients)[patient]
    age = rng.integers(30, 90, n_patients)[patient]
    illness = rng.normal(size=n_patients)[patient] + (age - 60) / 40
    illness += rng.normal(0, 0.5, len(patient))
    data = {
        "age": age,
        "diagnoses": rng.poisson(np.exp(1.5 + 0.4 * illness - 0.5 * is_uninsured)),
        "days_in_hospital": 1 + rng.poisson(np.exp(1 + 0.3 * illness)),
        "creatinine": rng.lognormal(0.2 * illness, 0.25),
        "checkups_last_year": rng.poisson(np.where(is_uninsured, 0.5, 3)),
    }
    is_readmitted = rng.random(len(patient)) < expit(illness - 2)
    insurance = np.where(is_uninsured, "uninsured", "insured")
    return Bunch(
        data=pd.DataFrame(data),
        target=pd.Series(is_readmitted.astype(int), name="readmitted"),
        sensitive_features=pd.DataFrame({"insurance": insurance, "sex": sex}),
        patient=pd.Series(patient, name="patient"),
    )
