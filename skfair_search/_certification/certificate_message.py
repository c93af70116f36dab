"""A certificate as a table, for its `message`, the summary and the report.

Certificates that an earlier release saved lack the keys that are read with `get`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import isnan

from sklearn.utils import Bunch

from skfair_search._utils.messages import format_values
from skfair_search._utils.text_table import TextTable

_GAIN_PREFIX = "gain in "
_SCORE_TITLE = re.compile(r"(gain in )?score( \(low\)| \(high\))?")


def tabulate_certificate(certificate: Bunch, scorer_name: str = "score") -> TextTable:
    """Return one row per test, with each caveat and the remedy as a note.

    `scorer_name` replaces the name "score", unless the certificate has its own.
    """
    scorer_name = certificate.get("scorer_name") or scorer_name
    rows = []
    tests_by_label = []
    for title, test in certificate.constraints.items():
        is_gain = test.get("is_gain", title.startswith(_GAIN_PREFIX))
        label = title
        if _SCORE_TITLE.fullmatch(title):
            label = title.replace("score", scorer_name)
        if is_gain and test.limit < 0:
            label = f"loss in {label.removeprefix(_GAIN_PREFIX)}"
            test = _negate_test(test)
        rows.append(_format_row(label, test))
        tests_by_label.append((label, test))

    level = f"{100 * certificate.confidence:g}%"
    outcome = "Certified" if certificate.passed else "Not certified"
    subject = f" (result {certificate.index})" if "tested" in certificate else ""
    title = (
        f"{outcome} at {level} confidence, on {certificate.n_rows:,} held-out "
        f"samples{subject}:"
    )
    header = ["metric", "required", "estimate", f"{level} bound", "result"]
    notes = [*_describe_scope(certificate), *_describe_tests(tests_by_label)]
    return TextTable(title, header, rows, notes + certificate.get("advice", []))


def _negate_test(test: Bunch) -> Bunch:
    """Restate a lower bound on a gain as an upper bound on the loss."""
    negated = {key: 0.0 - test[key] for key in ("limit", "estimate", "bound")}
    return Bunch(**{**test, **negated, "greater_is_better": False})


def _format_row(label: str, test: Bunch) -> list[str]:
    """Return a test's metric, requirement, estimate, bound and result as text."""
    if classes := test.get("classes"):
        noun = "class" if len(classes) == 1 else "classes"
        label = f"{label} ({noun} {format_values(classes)})"
    relation = "at least" if test.greater_is_better else "at most"
    estimate = "n/a" if isnan(test.estimate) else f"{test.estimate:.4g}"
    cells = [label, f"{relation} {test.limit:g}", estimate]
    if test.method == "none":
        return [*cells, "none", "cannot certify"]
    suffix = " (approximate)" if test.get("approximate") else ""
    result = "passed" if test.passed else "not passed"
    return [*cells, f"{test.bound:.4g}{suffix}", result]


def _describe_tests(tests_by_label: list[tuple[str, Bunch]]) -> Iterator[str]:
    """State each refusal, assumption and untested class once."""
    labels_by_refusal = defaultdict(list)
    labels_by_assumption = defaultdict(list)
    for label, test in tests_by_label:
        if test.get("refusal"):
            labels_by_refusal[test.refusal].append(label)
        for assumption in test.get("assumptions", ()):
            labels_by_assumption[assumption].append(label)
        if other := test.get("other_class"):
            yield (
                f"For class {other.label!r}, {label} is {other.estimate:.4g}, which "
                "was not tested."
            )
    for refusal, labels in labels_by_refusal.items():
        yield f"Cannot certify {', '.join(labels)}. {refusal}"
    for assumption, labels in labels_by_assumption.items():
        applies_to_all = len(labels) == len(tests_by_label)
        scope = "" if applies_to_all else f" for {', '.join(labels)}"
        yield f"Assumed{scope}: {assumption}."


def _describe_scope(certificate: Bunch) -> Iterator[str]:
    """State the reference of the gains, and which samples and groups are covered."""
    gains = [test for test in certificate.constraints.values() if test.get("is_gain")]
    if any(test.compares_groups for test in gains):
        yield "Losses and gains are against the baseline."
    elif gains:
        yield "Fairness is not compared with the baseline's; only the score is."
    if certificate.get("has_copies"):
        yield (
            "Some samples are copies of others, and count as one. If they were "
            "oversampled, the estimates describe the oversampled population."
        )
    if certificate.excluded_groups:
        yield f"Groups not covered: {format_values(certificate.excluded_groups)}."
