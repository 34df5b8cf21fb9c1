"""Selecting transforms and heavy tails by BIC."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.inference.shape_profiles import compute_shape_profiles
from mnarpp.inference.structure.trials import Trial, compute_transform_penalty, get_sort_key
from mnarpp.model.covariance.base import Freedom
from mnarpp.model.learned_transforms import find_transformable_columns
from mnarpp.model.space import ParameterSpace
from mnarpp.spec.structure import Structure, is_auto

#: In units of a transform's penalty: the gain, given the memberships, from which a column is
#: tried, and from which it is kept without a trial of its removal.
_MIN_PROPOSAL_GAIN, _MIN_CERTAIN_GAIN = 0.5, 6.0
_MAX_ITERATIONS = 100
#: Of one cluster's expected rows that another takes, and of all rows in the smallest cluster.
_MAX_OVERLAP, _MIN_SHARE = 0.1, 0.05


def has_separate_clusters(trial: Trial) -> bool:
    """Return False if the clusters may stand in for a shape: some overlap, or one is small."""
    responsibilities = trial.responsibilities
    weighted = responsibilities.T * trial.objective.table.row_weights
    sizes = weighted.sum(axis=1, keepdims=True)
    overlaps = np.where(np.eye(len(sizes)), 0, weighted @ responsibilities)
    return bool((overlaps < _MAX_OVERLAP * sizes).all() and sizes.min() > _MIN_SHARE * sizes.sum())


def propose_hidden_shapes(current: Trial, requested: Structure) -> Structure:
    """Add heavy tails, and the transforms that one cluster would need."""
    space, table = current.space, current.objective.table
    gains = _compute_relative_gains(space, table, requested, np.ones((table.n_rows, 1)))[2]
    proposed = space.schema.get_names(space.schema.continuous[gains > 1])
    return replace(
        space.structure,
        transforms=[*space.structure.transformed_columns, *proposed],
        heavy_tails=requested.heavy_tails is not False,
    )


def _compute_relative_gains(
    space: ParameterSpace, table: EncodedTable, requested: Structure, responsibilities: np.ndarray
) -> np.ndarray:
    """Return ``compute_shape_profiles`` of the candidates, with gains in units of the penalty."""
    assert space.gaussian is not None
    candidates = _find_candidates(space, requested)
    has_common_variance = Freedom.CLUSTER_VOLUME not in space.gaussian.covariance.freedom
    profiles = compute_shape_profiles(table, candidates, responsibilities, has_common_variance)
    profiles[2] /= 2 * math.log(table.total_weight) + compute_transform_penalty(space)
    return profiles


def _find_candidates(space: ParameterSpace, requested: Structure) -> np.ndarray:
    candidates = find_transformable_columns(space.schema)
    return candidates if is_auto(requested.transforms) else candidates[:0]


def select_shapes(current: Trial, requested: Structure) -> Trial:
    """Return a better model with the same clusters, or ``current``.

    All promising transforms enter at once, because correlated columns gain only together. They are
    then removed one at a time. Only the ``"auto"`` fields of ``requested`` are changed.
    """
    space, table = current.space, current.objective.table
    profiles = _compute_relative_gains(space, table, requested, current.responsibilities)
    gains, candidates = profiles[2], _find_candidates(space, requested)
    names = space.schema.get_names(space.schema.continuous)
    max_scales = 1 + bool(requested.heavy_tails) + bool(requested.extreme_tails)

    def run_trial(source: Trial, indices: Collection[int], n_scales: int = 0) -> Trial:
        structure = replace(source.space.structure, transforms=[names[j] for j in sorted(indices)])
        structure = structure.replace_scales(n_scales or structure.n_scales)
        if structure == source.space.structure:
            return source
        shapes = profiles[:2].copy()
        shapes[:, source.space.transformed] = 0
        return source.refit_model(replace(space.spec, structure=structure), _MAX_ITERATIONS, shapes)

    def change_scales(source: Trial, step: int) -> Trial:
        """Add or remove scales, for as long as that gains."""
        while requested.n_scales <= (n := source.space.structure.n_scales + step) <= max_scales:
            if step < 0 and source.relies_on_scores:
                structure = source.space.structure.replace_scales(n)
                trial = source.try_removal(replace(space.spec, structure=structure))
            else:
                trial = run_trial(source, source.space.transformed.tolist(), n)
            if not get_sort_key(trial) < get_sort_key(source):
                break
            source = trial
        return source

    present = set(space.transformed.tolist())
    proposed = present | set(np.flatnonzero(gains > _MIN_PROPOSAL_GAIN).tolist())
    best = run_trial(current, proposed)
    while best.collapsed and (tied := _find_collapsed_indices(best) & (proposed - present)):
        # A transform has magnified the distance between tied values and their neighbours.
        proposed -= tied
        best = run_trial(current, proposed)
    # On a table that is large enough, the scores have already justified each transform.
    is_settled = current.relies_on_scores and get_sort_key(best) < get_sort_key(current)
    untransformed = current if is_settled else change_scales(current, 1)
    best = untransformed if best is current else change_scales(best, 1)

    def try_removal(source: Trial, indices: list[int]) -> Trial:
        kept = [names[j] for j in source.space.transformed if j not in indices]
        structure = replace(source.space.structure, transforms=kept)
        return source.try_removal(replace(space.spec, structure=structure)) if indices else source

    removable = sorted(proposed & set(candidates.tolist()), key=lambda j: gains[j].round(6))
    # Heavy tails can explain what a column's own profile attributes to its transform.
    is_explained = (np.abs(profiles[0]) < profiles[1]) & bool(best.space.heavy_tails)
    groups = [[j] for j in removable if gains[j] < _MIN_CERTAIN_GAIN or is_explained[j]]
    if current.relies_on_scores:
        weak = [j for j in removable if gains[j] < 1]
        groups = [weak, [j for j in removable if is_explained[j] and j not in weak]]
    for group in groups:
        best = try_removal(best, group)
    if best.space.structure.n_scales == space.structure.n_scales:
        best = change_scales(best, -1)
    return min(current, untransformed, best, key=get_sort_key)


def _find_collapsed_indices(trial: Trial) -> set[int]:
    """Return the collapsed columns' indices among the Gaussian columns."""
    trial.objective.evaluate_density(trial.x, np.empty(trial.space.size))
    return set(np.flatnonzero(trial.objective.find_collapsed_variances().any(axis=0)).tolist())
