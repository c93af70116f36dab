"""`Ranking` on small, hand-built results."""

import numpy as np
import pytest

from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._evaluation.trials import Evaluation, Trial
from skfair_search._selection.criteria import Criteria, MetricInfo
from skfair_search._selection.ranking import Ranking
from skfair_search._selection.results import Results
from skfair_search._thresholds.rules import DecisionRule

N_FOLDS = 3
METRICS = {
    "score": MetricInfo(greater_is_better=True, depends_on_cut=False),
    "ratio": MetricInfo(
        greater_is_better=True, compares_groups=True, depends_on_cut=False, ceiling=1
    ),
}


def make_evaluation(
    score, ratio, *, failed=False, baseline=None, n_resources=100, group_ratios=None
):
    """Return an evaluation with one result, whose values are equal on all folds."""
    columns = {
        "test_score": np.full((1, N_FOLDS), score),
        "test_ratio": np.full((1, N_FOLDS), ratio),
        "rounds": np.zeros(1),
    }
    if group_ratios is not None:
        columns["group_gaps"] = np.tile(group_ratios, (1, N_FOLDS, 1))
    spec = ModelSpec({}, n_resources, DecisionRule(), baseline=baseline)
    return Evaluation(Trial(0, spec, ()), None, 0, columns, (), failed)


def make_results(evaluations, **criteria_params):
    defaults = {
        "performance": "score",
        "fairness": "ratio",
        "alpha": 0.5,
        "min_skill": 0,
        "is_classification": True,
        "dummy_score": 0.5,
        "perfect_score": 1,
    }
    return Results(evaluations, Criteria(METRICS, **defaults | criteria_params))


def rank_pairs(scores_and_ratios, **criteria_params):
    evaluations = [make_evaluation(*pair) for pair in scores_and_ratios]
    return Ranking(make_results(evaluations, **criteria_params))


@pytest.mark.parametrize(
    ("alpha", "expected"), [(1, [0, 1, 2]), (0.5, [1, 2, 0]), (0, [2, 1, 0])]
)
def test_alpha_weights_the_score_against_fairness(alpha, expected):
    ranking = rank_pairs([(0.9, 0.5), (0.8, 0.9), (0.6, 1.0)], alpha=alpha)
    assert ranking.order.tolist() == expected


def test_failed_and_non_finite_results_rank_last():
    evaluations = [
        make_evaluation(1.0, 1.0, failed=True),
        make_evaluation(np.nan, 1.0),
        make_evaluation(0.6, 0.1),
    ]
    ranking = Ranking(make_results(evaluations))
    assert ranking.rank.tolist() == [2, 2, 1]
    assert ranking.is_pareto.tolist() == [False, False, True]


def test_results_below_min_skill_are_not_eligible():
    ranking = rank_pairs([(0.9, 0.3), (0.75, 0.6), (0.65, 1.0)], min_skill=0.5)
    assert ranking.is_eligible.tolist() == [True, True, False]
    assert ranking.order.tolist() == [1, 0, 2]


@pytest.mark.parametrize(("any_rung", "expected"), [(True, 0), (False, 1)])
def test_smaller_training_sizes_compete_only_with_any_rung(any_rung, expected):
    evaluations = [make_evaluation(0.9, 0.9, n_resources=10), make_evaluation(0.8, 0.8)]
    assert Ranking(make_results(evaluations), any_rung=any_rung).order[0] == expected


def test_equal_results_share_the_lowest_rank_and_keep_their_order():
    ranking = rank_pairs([(0.6, 0.6), (0.8, 0.8), (0.8, 0.8)])
    assert ranking.rank.tolist() == [3, 1, 1]
    assert ranking.order.tolist() == [1, 2, 0]


def test_the_score_breaks_a_tie_in_the_tradeoff():
    assert rank_pairs([(0.75, 1.0), (1.0, 0.75)]).order.tolist() == [1, 0]


def test_feasible_results_rank_by_score_and_the_others_by_violation():
    pairs = [(0.95, 0.4), (0.9, 0.6), (0.75, 1.0), (0.8, 0.8)]
    ranking = rank_pairs(pairs, constraints={"ratio": 0.8})
    assert ranking.violation == pytest.approx([0.5, 0.25, 0, 0])
    assert ranking.order.tolist() == [3, 2, 1, 0]


def test_max_loss_selects_the_fairest_result_within_the_loss():
    ranking = rank_pairs([(0.9, 0.5), (0.85, 0.7), (0.8, 1.0)], max_loss=0.05)
    assert ranking.is_acceptable.tolist() == [True, True, False]
    assert ranking.order.tolist() == [1, 0, 2]


def test_the_baseline_ranks_directly_after_its_alternatives():
    evaluations = [
        make_evaluation(0.95, 0.5, group_ratios=[0.5, 0.9]),  # less fair
        make_evaluation(0.7, 1.0, group_ratios=[1.0, 1.0]),  # exceeds max_loss
        make_evaluation(0.8, 0.8, group_ratios=[0.8, 0.8]),  # harms the second group
        make_evaluation(0.78, 0.7, group_ratios=[0.7, 0.9]),
        make_evaluation(0.8, 0.6, group_ratios=[0.6, 0.9], baseline=object()),
    ]
    ranking = Ranking(make_results(evaluations, max_loss=0.05))
    assert np.flatnonzero(ranking.is_acceptable).tolist() == [3]
    assert ranking.order[:2].tolist() == [3, 4]


def test_dominated_results_are_not_on_the_pareto_front():
    ranking = rank_pairs([(0.9, 0.3), (0.8, 0.8), (0.85, 0.9), (0.6, 0.95)])
    assert ranking.is_pareto.tolist() == [True, False, True, True]
    assert ranking.pareto_order.tolist() == [2, 3, 0, 1]
