"""The loop shared by TPE and ParEGO: an initial design, then batches of proposals."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from math import ceil
from numbers import Integral

import numpy as np
from joblib import parallel_config

from skfair_search._data.hashing.fingerprints import compute_fingerprint
from skfair_search._estimators.pipelines import Params
from skfair_search._evaluation.trials import Evaluation
from skfair_search._search.base import BaseFairSearchCV
from skfair_search._search.samplers.unit_space import Point, UnitSpace
from skfair_search._search.strategies.successive_halving import (
    Bracket,
    compute_rung_sizes,
    run_successive_halving,
)
from skfair_search._selection.criteria import Criteria
from skfair_search._selection.ranking import Ranking
from skfair_search._study.study import Study
from skfair_search._utils.sklearn_compat import Interval, StrOptions

_DEFAULT_BATCH_SIZE = 4
_MAX_RANDOM_ATTEMPTS = 100
_POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")


class ModelBasedSearchCV(BaseFairSearchCV):
    """A search that proposes new candidates from a surrogate model of earlier results.

    A batch depends only on the seed and on the candidates before it. So an interrupted
    and resumed search makes the same proposals as an uninterrupted one.
    """

    n_iter: int
    n_initial: int
    batch_size: int | str
    _parameter_constraints: dict = {
        **BaseFairSearchCV._parameter_constraints,
        "n_iter": [_POSITIVE_INTEGER],
        "n_initial": [_POSITIVE_INTEGER],
        "batch_size": [_POSITIVE_INTEGER, StrOptions({"auto"})],
    }

    @abstractmethod
    def _propose_candidates(
        self,
        space: UnitSpace,
        ranking: Ranking,
        points: list[Point],
        n_points: int,
        rng: np.random.Generator,
    ) -> Iterator[Iterator[Point]]:
        """Yield, for each of `n_points` proposals, points in order of preference.

        `points` has the location in `space` of each evaluation in `ranking`.
        """

    def _should_prune(self, criteria: Criteria) -> bool:
        """Prune only with a trade-off, so that a fairness-blind search is exact."""
        return bool(self.prune) and criteria.has_tradeoff

    def _order_results(self, ranking: Ranking) -> np.ndarray:
        """Return the result indices in order of promotion, for successive halving."""
        return ranking.order

    def _run_strategy(self, study: Study) -> None:
        space = UnitSpace(study.space)
        sizes = compute_rung_sizes(study, self.factor, self.min_resources)
        keys = {c.number: compute_fingerprint(c.params) for c in study.candidates}
        last_started_number = max(keys, default=0)
        for batch in self._iter_batches():
            numbers = range(batch.start, min(batch.stop, self.n_iter))
            existing = [c for c in study.candidates if c.number in numbers]
            sampled_params = []
            if len(existing) < len(numbers):
                seen = {key for number, key in keys.items() if number not in numbers}
                # The surrogate's trees are too small to gain from the user's backend.
                with parallel_config(backend="sequential"):
                    proposals = self._iter_unseen_params(study, space, batch, seen)
                    sampled_params = list(islice(proposals, len(numbers)))
            elif batch.stop <= last_started_number:
                # A previous call of `fit` finished this batch.
                continue
            proposed = study.register_candidates(sampled_params, existing, len(numbers))
            by_number = {c.number: c for c in existing + proposed}
            candidates = [by_number[number] for number in sorted(by_number)]
            if not candidates:
                return
            keys |= {c.number: compute_fingerprint(c.params) for c in candidates}
            run_successive_halving(
                study, [Bracket(candidates)], sizes, self.factor, self._order_results
            )

    def _iter_batches(self) -> Iterator[range]:
        """Yield the candidate numbers of each batch; the last may exceed `n_iter`."""
        size = self.batch_size
        if isinstance(size, str):
            uses_halving = self.min_resources is not None
            size = ceil(self.factor**2) if uses_halving else _DEFAULT_BATCH_SIZE
        yield range(self.n_initial)
        for start in range(self.n_initial, self.n_iter, size):
            yield range(start, start + size)

    def _iter_unseen_params(
        self, study: Study, space: UnitSpace, batch: range, seen: set[str]
    ) -> Iterator[Params]:
        """Yield a parameter setting per number in `batch`, until none is left.

        A setting whose fingerprint is in `seen` is replaced by the next preferred
        point, then by a random point, then by a grid point.
        """
        rng = study.make_rng(batch.start)
        evaluations, points = _locate_evaluations(study, space, batch.start)
        ranking = study.rank(evaluations) if evaluations else None
        proposals: Iterable[Iterable[Point]]
        if ranking is not None and ranking.is_valid.any():
            proposals = self._propose_candidates(
                space, ranking, points, len(batch), rng
            )
        else:
            design = space.sample_latin_hypercube(
                len(batch), rng, from_center=batch.start == 0
            )
            proposals = [[point] for point in design]
        for preferred in proposals:
            fallback = (
                space.sample_latin_hypercube(1, rng)[0]
                for _ in range(_MAX_RANDOM_ATTEMPTS)
            )
            grid = study.space.iter_grid() if study.space.n_configurations else ()
            for params in chain(
                map(space.decode_point, chain(preferred, fallback)), grid
            ):
                key = compute_fingerprint(params)
                if key not in seen:
                    seen.add(key)
                    yield params
                    break
            else:
                return


def _locate_evaluations(
    study: Study, space: UnitSpace, n_candidates: int
) -> tuple[list[Evaluation], list[Point]]:
    """Return the first `n_candidates`' evaluations within `space`, and their points."""
    evaluations = []
    points = []
    for evaluation in sorted(study.evaluations, key=lambda e: e.trial.sort_key):
        trial = evaluation.trial
        if trial.candidate < n_candidates:
            point = space.locate_candidate(trial.candidate, trial.spec.params)
            if point:
                evaluations.append(evaluation)
                points.append(point)
    return evaluations, points
