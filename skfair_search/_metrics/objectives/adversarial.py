"""A black-box search for each sample's worst-case small perturbation.

A perturbation is rated by the model's continuous output, not by its predicted label, so
one search serves every threshold. Each stage is searched independently.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skfair_search._metrics.objectives.perturbations import (
    Perturbations,
    perturb_features,
)
from skfair_search._metrics.objectives.subsampling import (
    Subsample,
    draw_subsample,
    get_population,
)
from skfair_search._metrics.objectives.table_editing import encode_columns, set_values
from skfair_search._metrics.scoring_context import ScoringContext

_MAX_SINGLE_PERTURBATIONS = 8000
_UNPERTURBED = -1


@dataclass(frozen=True)
class _Design:
    """The subsample, followed by two perturbed copies per entry of `perturbations`.

    `indices` has the validation index of each row of `table`.
    """

    subsample: Subsample
    perturbations: Perturbations
    indices: np.ndarray
    table: Any


def measure_adversarial_sensitivity(
    context: ScoringContext, *, epsilon: float = 0.01, n_samples: int | None = None
) -> list[np.ndarray]:
    """Return the score decrease under adversarial perturbations, per stage and rule."""
    design = context.memoize_for_fold(
        f"single perturbations {n_samples} {epsilon}",
        lambda: _make_design(context, epsilon, n_samples),
    )
    indices = design.subsample.indices
    attacks = _find_attacks(context, design)
    decreases = []
    for stage, clean in enumerate(context.predict_table(design.subsample.table)):
        table = _apply_attacks(context, design, [attacks[stage]])
        (attacked,) = context.predict_table(table, stage)
        decrease = context.score(clean, indices) - context.score(attacked, indices)
        decreases.append(np.maximum(decrease, 0.0))
    return decreases


def _make_design(
    context: ScoringContext, epsilon: float, n_samples: int | None
) -> _Design:
    """Draw a subsample, and perturb each numeric value alone in both directions."""
    if n_samples is None:
        columns = encode_columns(get_population(context).table)
        n_numeric = sum(column.is_numeric for column in columns)
        max_samples = _MAX_SINGLE_PERTURBATIONS // max(2 * n_numeric, 1)
        n_samples = int(np.clip(max_samples, 20, 2000))
    subsample = draw_subsample(context, n_samples)
    perturbations = perturb_features(context, subsample, epsilon, gaussian=False)
    # Ties go to the first direction, so shuffle them for models with flat regions.
    rng = np.random.default_rng([context.seed, 1])
    values = rng.permuted(perturbations.values, axis=1)
    perturbed_indices = np.repeat(subsample.indices[perturbations.rows], 2)
    indices = np.append(subsample.indices, perturbed_indices)
    rows = np.arange(len(subsample.indices), len(indices))
    column_indices = np.repeat(perturbations.columns, 2)
    table = set_values(context.X, indices, rows, column_indices, values.ravel())
    return _Design(subsample, replace(perturbations, values=values), indices, table)


def _find_attacks(context: ScoringContext, design: _Design) -> list[np.ndarray]:
    """Return one attack per stage: each entry's direction (0, 1 or `_UNPERTURBED`)."""
    indices = design.subsample.indices
    rows = design.perturbations.rows
    single_losses, combined_attacks = [], []
    for predictions in context.predict_table(design.table):
        losses = _compute_loss(context, predictions.output, design.indices)
        perturbed = losses[len(indices) :].reshape(-1, 2)
        single_loss = perturbed.max(axis=1)
        is_harmful = single_loss >= losses[rows]
        single_losses.append(single_loss)
        combined_attacks.append(
            np.where(is_harmful, perturbed.argmax(axis=1), _UNPERTURBED)
        )
    # One table for all stages incurs the preprocessing overhead only once.
    stages = context.predict_table(_apply_attacks(context, design, combined_attacks))
    attacks = []
    for stage, attack in enumerate(combined_attacks):
        output = np.split(stages[stage].output, len(stages))[stage]
        loss = _compute_loss(context, output, indices)
        attacks.append(_refine_attack(attack, loss, single_losses[stage], rows))
    return attacks


def _refine_attack(
    attack: np.ndarray, loss: np.ndarray, single_losses: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Reduce a sample's `attack` to one entry if that alone gives a greater `loss`.

    `loss` has one value per sample; the other arrays have one per perturbed entry.
    """
    order = np.lexsort((-single_losses, rows))
    worst_entries = order[np.unique(rows[order], return_index=True)[1]]
    is_stronger = single_losses[worst_entries] > loss[rows[worst_entries]]
    selected = worst_entries[is_stronger]
    refined = np.where(np.isin(rows, rows[selected]), _UNPERTURBED, attack)
    refined[selected] = attack[selected]
    return refined


def _apply_attacks(
    context: ScoringContext, design: _Design, attacks: list[np.ndarray]
) -> Any:
    """Return a table that stacks one perturbed copy of the subsample per attack."""
    indices = design.subsample.indices
    directions = np.array(attacks)
    blocks, entries = np.nonzero(directions != _UNPERTURBED)
    return set_values(
        context.X,
        np.tile(indices, len(attacks)),
        blocks * len(indices) + design.perturbations.rows[entries],
        design.perturbations.columns[entries],
        design.perturbations.values[entries, directions[blocks, entries]],
    )


def _compute_loss(
    context: ScoringContext, output: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Return each sample's absolute error, or for a classifier its negative margin."""
    target = np.asarray(context.target)[indices]
    if not context.is_classifier:
        return np.abs(output[:, 0] - target)
    if output.shape[1] == 1:
        return np.where(target == 1, -output[:, 0], output[:, 0])
    is_true_class = np.arange(output.shape[1]) == target[:, None]
    max_other_score = np.where(is_true_class, -np.inf, output).max(axis=1)
    return max_other_score - (output * is_true_class).sum(axis=1)
