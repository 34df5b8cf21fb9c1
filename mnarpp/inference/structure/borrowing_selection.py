"""Selecting the columns in which clusters borrow from each other."""

from dataclasses import replace

import numpy as np

from mnarpp.inference.em.estimation import fit_table, start_from_fits
from mnarpp.inference.em.provisional import copy_search_record
from mnarpp.inference.structure.shape_selection import select_shapes
from mnarpp.inference.structure.trials import Trial, create_selection_table
from mnarpp.model.borrowing import compute_shortfalls
from mnarpp.results.fit import Fit
from mnarpp.spec.structure import Structure, is_auto


def select_borrowing(fit: Fit, requested: Structure) -> Fit:
    """Refit with borrowing in the columns that a cluster seldom shows, if ``requested`` allows."""
    schema = fit.table.schema
    if not (is_auto(requested.borrowing) and fit.method == "map" and len(schema.incomplete)):
        return fit
    is_short = compute_shortfalls(fit.table, fit.responsibilities).rows.any(axis=0)
    if fit.collapsed or not is_short.any():
        return fit
    structure = replace(fit.structure, borrowing=schema.get_names(np.flatnonzero(is_short)))
    spec = replace(fit.spec, structure=structure)
    refit = fit_table(spec, fit.table, "map", 0, fit.seed, False, start_from_fits(fit))
    if requested.selects_shapes and is_short[schema.continuous].any():
        refit = _revise_shapes(refit, requested)
    return copy_search_record(refit, fit)


def _revise_shapes(fit: Fit, requested: Structure) -> Fit:
    """Select shapes again if a cluster stands in for the tail of a column that it seldom shows."""
    continuous = fit.table.schema.continuous
    rows, _, sources = (
        a[:, continuous] for a in compute_shortfalls(fit.table, fit.responsibilities)
    )
    means = fit.parameter_draws.get_parameters(0)["means"]
    is_extreme = (np.abs(means - (sources * means).sum(axis=0)) > 1) & (rows > 0)
    if not is_extreme.any():
        return fit
    tied = Trial.from_fit(fit, create_selection_table(fit.table, fit.seed))
    if not any(_has_stray_cells(fit, tied, k, continuous[j]) for k, j in np.argwhere(is_extreme)):
        return fit
    if (selected := select_shapes(tied, requested)) is tied:
        return fit
    return fit_table(
        selected.space.spec, fit.table, "map", 0, fit.seed, False, selected.create_warm_starts
    )


def _has_stray_cells(fit: Fit, tied: Trial, cluster: int, column: int) -> bool:
    """Return whether most of these cells' rows resemble other clusters in the other columns.

    Under the tie the cell's value is uninformative, and the observed rates are divided out.
    """
    table = tied.objective.table
    weights, responsibilities = table.row_weights * ~table.mask[:, column], tied.responsibilities
    rates = weights @ responsibilities / (table.row_weights @ responsibilities + 1e-300)
    odds = responsibilities / (rates + 1e-300)
    weights *= fit.compute_responsibilities(table)[:, cluster]
    return bool(weights @ (odds[:, cluster] / odds.sum(axis=1)) < weights.sum() / 2)
