"""The check that a certificate is for the model that a report describes."""

from sklearn.utils import Bunch

from skfair_search._certification.certifier import compute_prediction_fingerprints
from skfair_search._estimators.deployed_model import get_fitted_threshold
from skfair_search._reporting.html.evidence import SampleEvidence
from skfair_search._reporting.search_view import SearchView

_REMEDY = "Make it with certify(estimator, ...), after the last fit or fit_threshold."


def check_certificate(
    certificate: Bunch | None, view: SearchView | None, evidence: SampleEvidence | None
) -> bool:
    """Raise if `certificate` is for another model; return False if that is unknown.

    A search is identified by its data and selected result, and any model by its
    threshold and, if the report has the tested samples, by its predictions.
    """
    if certificate is None:
        return True
    if view is not None:
        subject = (certificate.get("searched_on"), certificate.get("index"))
        if subject != (view.search.data_fingerprint_, view.selected_index):
            raise ValueError(
                f"The certificate is not for this search's selected model. {_REMEDY}"
            )
    if evidence is None:
        return view is not None
    thresholds = certificate.get("threshold"), get_fitted_threshold(evidence.model)
    if None not in thresholds and thresholds[0] != thresholds[1]:
        raise ValueError(
            "The certificate is not for this model: it was made at the threshold "
            f"{thresholds[0]}, but threshold_ is {thresholds[1]}. {_REMEDY}"
        )
    if "fingerprints" in certificate:
        fingerprints = compute_prediction_fingerprints(evidence.predictions[0])
        if fingerprints == certificate.fingerprints:
            return True
        has_same_samples = fingerprints[0] == certificate.fingerprints[0]
        if has_same_samples and _is_deterministic(evidence, fingerprints):
            raise ValueError(
                "The certificate is not for this model: it was made from other "
                f"predictions for X. {_REMEDY}"
            )
    return view is not None


def _is_deterministic(evidence: SampleEvidence, fingerprints: tuple[str, str]) -> bool:
    """Return whether predicting again reproduces `fingerprints`."""
    predictions = evidence.audit_data[0].make_predictions(evidence.model)
    return compute_prediction_fingerprints(predictions) == fingerprints
