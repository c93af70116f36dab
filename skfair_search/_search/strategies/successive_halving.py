"""Successive halving on sample counts, shared by all strategies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from math import floor, log
from numbers import Integral

import numpy as np

from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._evaluation.trials import Trial
from skfair_search._search.strategies.time_limited_halving import (
    evaluate_within_budget,
    remove_superseded_trials,
)
from skfair_search._selection.ranking import Ranking
from skfair_search._study.study import Candidate, Study
from skfair_search._utils.sklearn_compat import Interval, RealNotInt, StrOptions

RESOURCES = [
    Interval(Integral, 1, None, closed="left"),
    Interval(RealNotInt, 0, 1, closed="right"),
    StrOptions({"auto"}),
]
# min_resources="auto" is the largest training size that these three imply.
_AUTO_MIN_FRACTION = 0.01
_AUTO_MIN_SAMPLES_PER_CLASS = 10
_AUTO_MIN_SAMPLES = 20

type ResultOrder = Callable[[Ranking], np.ndarray]


@dataclass
class Bracket:
    """Candidates that compete for promotion, from the rung at index `first_rung`."""

    candidates: Sequence[Candidate]
    first_rung: int = 0
    labels: dict[str, int] = field(default_factory=dict)


def compute_rung_sizes(
    study: Study,
    factor: float,
    min_resources: float | str | None,
    max_resources: float | str = "auto",
) -> list[int]:
    """Return ascending training sizes in samples, each `factor` times the previous."""
    target = study.problem.data.target
    class_frequencies = np.array([])
    if target.values is not None and target.is_classification:
        class_frequencies = np.bincount(target.values) / len(target.values)

    max_size: float = study.n_train
    if not isinstance(max_resources, str):
        max_size = _to_sample_count(max_resources, study.n_train)
    min_size = max_size
    if isinstance(min_resources, str):
        class_minimum = _AUTO_MIN_SAMPLES_PER_CLASS / class_frequencies.min(initial=1)
        min_size = max(_AUTO_MIN_FRACTION * max_size, class_minimum, _AUTO_MIN_SAMPLES)
        min_size = min(min_size, max_size)
    elif min_resources is not None:
        min_size = _to_sample_count(min_resources, study.n_train)
    if min_size > max_size:
        raise ValueError(
            f"min_resources={min_resources} exceeds max_resources={max_resources}."
        )

    n_steps = floor(log(max_size / min_size, factor) + 1e-9)
    sizes = [round(max_size / factor**step) for step in range(n_steps + 1)]
    lower_bound = min(max(len(class_frequencies), 2), study.n_train)
    return sorted({max(size, lower_bound) for size in sizes})


def run_successive_halving(
    study: Study,
    brackets: Sequence[Bracket],
    sizes: Sequence[int],
    factor: float,
    order_results: ResultOrder = lambda ranking: ranking.order,
) -> None:
    """Evaluate candidates at each of `sizes`, and promote the best one in `factor`.

    `order_results` returns the result indices of a ranking, best first. All brackets
    run each size together, which keeps the workers busy and shares the preprocessing.

    Under `max_time` a rung may be truncated, so that the largest size is always
    reached. The pass over the rungs is then repeated while time remains.
    """
    brackets = [bracket for bracket in brackets if bracket.candidates]
    while brackets and not _run_rungs(study, brackets, sizes, factor, order_results):
        study.check_deadline()


def select_promoted(ranked_numbers: np.ndarray, factor: float) -> np.ndarray:
    """Return the first 1 / `factor` of `ranked_numbers`, at least one, sorted."""
    n_promoted = max(1, floor(len(ranked_numbers) / factor))
    return np.sort(ranked_numbers[:n_promoted])


def _run_rungs(
    study: Study,
    brackets: Sequence[Bracket],
    sizes: Sequence[int],
    factor: float,
    order_results: ResultOrder,
) -> bool:
    """Make one pass over the rungs, and return whether none was truncated."""
    survivors = [list(bracket.candidates) for bracket in brackets]
    previous_ranks: dict[int, int] = {}
    all_trials: list[Trial] = []
    is_complete = True
    for rung in range(len(sizes)):
        trials_by_bracket = {
            index: _make_rung_trials(study, bracket, survivors[index], rung, sizes)
            for index, bracket in enumerate(brackets)
            if bracket.first_rung <= rung
        }
        trials = chain.from_iterable(trials_by_bracket.values())
        queue = [replace(trial, is_provisional=not is_complete) for trial in trials]
        queue.sort(key=lambda t: previous_ranks.get(t.candidate, len(previous_ranks)))
        all_trials += queue
        if rung == len(sizes) - 1:
            study.evaluate(queue, allow_pruning=True)
            break

        # Each rung gets twice the time of the previous one, whose ranking is noisier.
        budget_seconds = study.seconds_left / (2 ** (len(sizes) - rung) - 1)
        evaluate_within_budget(study, queue, budget_seconds)
        is_complete = is_complete and not study.get_pending_trials(queue)
        if study.get_evaluations(queue):
            ranked = _rank_candidates(study, queue, order_results)
            previous_ranks = {number: rank for rank, number in enumerate(ranked)}
        for index, bracket_trials in trials_by_bracket.items():
            if study.get_evaluations(bracket_trials):
                ranked = _rank_candidates(study, bracket_trials, order_results)
                promoted = select_promoted(ranked, factor)
                survivors[index] = [c for c in survivors[index] if c.number in promoted]
    if is_complete:
        remove_superseded_trials(study, all_trials)
    return is_complete


def _rank_candidates(
    study: Study, trials: list[Trial], order_results: ResultOrder
) -> np.ndarray:
    """Return the candidate numbers of the finished `trials`, best first."""
    evaluations = study.get_evaluations(trials)
    ranking = study.rank(evaluations, tests_significance=True)
    numbers = np.array([evaluation.trial.candidate for evaluation in evaluations])
    return numbers[ranking.order_evaluations(order_results(ranking))]


def _make_rung_trials(
    study: Study,
    bracket: Bracket,
    survivors: list[Candidate],
    rung: int,
    sizes: Sequence[int],
) -> list[Trial]:
    """Return a trial at `sizes[rung]` for each of the `survivors` of `bracket`."""
    if len(sizes) == 1 and not bracket.labels:
        return study.make_trials(survivors)
    step = rung - bracket.first_rung
    labels = bracket.labels | {"iter": step}
    first_number = min(candidate.number for candidate in bracket.candidates)
    trials = []
    for candidate in survivors:
        spec = ModelSpec(candidate.params, sizes[rung], study.criteria.rule)
        sort_key = (first_number, step, candidate.number)
        trials.append(Trial(candidate.number, spec, sort_key, labels))
    return trials


def _to_sample_count(resources: float, n_train: int) -> float:
    """Convert `resources`, a count or a fraction of `n_train`, to a sample count."""
    n_samples = resources if isinstance(resources, Integral) else resources * n_train
    if n_samples > n_train:
        raise ValueError(
            f"{resources} samples were requested, but a training fold has {n_train}. "
            "Decrease min_resources or max_resources, or use a fraction such as 0.5."
        )
    return n_samples
