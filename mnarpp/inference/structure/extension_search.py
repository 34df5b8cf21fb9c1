"""Alternating between random starts and the selection of direct effects and shapes."""

import math
from dataclasses import replace

import numpy as np

from mnarpp.data.schema import Schema
from mnarpp.inference.alignment import match_labels
from mnarpp.inference.em.effort import ProvisionalStarts
from mnarpp.inference.em.estimation import fit_table
from mnarpp.inference.em.provisional import refit_provisionally
from mnarpp.inference.structure.direct_selection import (
    propose_hidden_effects,
    select_direct_effects,
)
from mnarpp.inference.structure.shape_selection import (
    has_separate_clusters,
    propose_hidden_shapes,
    select_shapes,
)
from mnarpp.inference.structure.trials import Trial, create_selection_table, get_sort_key
from mnarpp.model.direct_graph import find_child_candidates, find_parent_candidates
from mnarpp.results.diagnostics import MIN_RIVAL_SHARE
from mnarpp.results.fit import Fit
from mnarpp.spec.structure import Structure, is_auto

_MAX_ROUNDS, _MAX_ITERATIONS = 3, 100
#: Random starts that lower BIC by more than this have found other clusters.
_MIN_BIC_CHANGE = 2.0


def has_open_extensions(requested: Structure, schema: Schema) -> bool:
    return _selects_shapes(requested, schema) or _selects_effects(requested, schema)


def _selects_shapes(requested: Structure, schema: Schema) -> bool:
    return requested.selects_shapes and len(schema.continuous) > 0


def _selects_effects(requested: Structure, schema: Schema) -> bool:
    n_parents = len(find_parent_candidates(schema))
    return (
        is_auto(requested.direct_effects)
        and n_parents > 0
        and n_parents + len(schema.continuous) > 1
    )


def revise_extensions(
    fit: Fit, requested: Structure, n_starts: int, progress: bool = False, donor: Fit | None = None
) -> Fit:
    """Select what ``requested`` leaves to the data. Without a gain, ``fit`` itself is returned.

    Any other result is provisional. With a ``donor``, nothing is selected unless its extensions
    improve this fit.
    """
    source, table = fit, create_selection_table(fit.table, fit.seed)
    current = start = Trial.from_fit(fit, table)
    if donor:
        start = _adopt_extensions(current, donor)
        if not get_sort_key(start) < get_sort_key(current, -_MIN_BIC_CHANGE):
            return fit
    for index in range(_MAX_ROUNDS):
        selected = select_extensions(start, requested)
        if n_starts and not index:
            selected = _restart_selection(selected, requested, math.ceil(n_starts / 4), fit.seed)
        if selected is current:
            break
        starts = selected.create_warm_starts
        fit = refit_provisionally(fit, selected.space.spec, n_starts, starts, progress)
        if not n_starts and table is fit.table:
            break
        current = start = Trial.from_fit(fit, table)
        if current.bic > selected.bic - _MIN_BIC_CHANGE:
            break
    return fit if fit is source else _inherit_rivals(fit, source)


def _inherit_rivals(fit: Fit, source: Fit) -> Fit:
    """Keep the rivals of ``source`` if ``fit`` has the same partition.

    The extensions were selected for that partition, so they would hide an equally good one.
    """
    if not source.rivals:
        return fit
    reference, labels = (own.responsibilities.argmax(axis=1) for own in (source, fit))
    match = match_labels(reference, labels, fit.table.row_weights, fit.space.n_clusters)
    if match.moved_share > MIN_RIVAL_SHARE:
        return fit
    return replace(fit, rivals=tuple(sorted(fit.rivals + source.rivals)))


def select_extensions(trial: Trial, requested: Structure) -> Trial:
    if _selects_shapes(requested, trial.space.schema):
        trial = select_shapes(trial, requested)
    return (
        select_direct_effects(trial) if _selects_effects(requested, trial.space.schema) else trial
    )


def _adopt_extensions(current: Trial, donor: Fit) -> Trial:
    space, shapes = current.space, None
    if family := donor.space.gaussian:
        shapes = np.reshape(family.get_shapes(donor.parameter_draws.get_parameters(0)), (2, -1))
    children = space.schema.get_names(
        find_child_candidates(space.spec, space.schema, space.mask_modes)
    )
    pairs = [pair for pair in donor.structure.direct_pairs if pair[1] in children]
    structure = replace(donor.structure, direct_effects=pairs).replace_edges(
        space.structure.mask_edges
    )
    return current.refit_model(replace(space.spec, structure=structure), _MAX_ITERATIONS, shapes)


def _restart_selection(current: Trial, requested: Structure, n_starts: int, seed: int) -> Trial:
    """If the clusters may stand in for an extension, look for other clusters with it."""
    space, table, structure = current.space, current.objective.table, current.space.structure
    if _selects_shapes(requested, space.schema) and not has_separate_clusters(current):
        structure = propose_hidden_shapes(current, requested)
    if _selects_effects(requested, space.schema):
        pairs = [*structure.direct_pairs, *propose_hidden_effects(current)]
        structure = replace(structure, direct_effects=pairs)
    if structure == space.structure:
        return current
    spec, starts = replace(space.spec, structure=structure), ProvisionalStarts()
    fit = fit_table(spec, table, current.objective.method, n_starts, seed, False, starts)
    other = Trial.from_fit(fit, table)
    if other.objective.log_likelihood > current.objective.log_likelihood:
        other = select_extensions(other, requested)
    return other if get_sort_key(other) < get_sort_key(current, -_MIN_BIC_CHANGE) else current
