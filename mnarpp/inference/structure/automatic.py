"""Preparing a table for a specification, and fitting one whose structure is left to the data."""

import math
from dataclasses import replace
from typing import Any

from mnarpp.data.level_order import infer_ordinal_columns
from mnarpp.data.redundancy.removal import find_relations, remove_targets
from mnarpp.data.sampling_design import resolve_sampling_design
from mnarpp.data.table import EncodedTable, prepare_table
from mnarpp.inference.em.effort import ProvisionalStarts
from mnarpp.inference.em.estimation import fit_table, start_from_fits
from mnarpp.inference.em.optimizer import DEFAULT_N_STARTS
from mnarpp.inference.em.provisional import finish_fit
from mnarpp.inference.structure.borrowing_selection import select_borrowing
from mnarpp.inference.structure.collinearity import scale_collinear_priors
from mnarpp.inference.structure.extension_search import has_open_extensions, revise_extensions
from mnarpp.inference.structure.outliers import screen_table
from mnarpp.inference.structure.predictor_search import PredictorSearch
from mnarpp.inference.structure.predictor_selection import PredictorSelector
from mnarpp.results.fit import Fit
from mnarpp.spec.mixture import Mixture


def prepare_screened_table(
    spec: Mixture,
    data: Any,
    sample_weight: Any = None,
    survey_weight: Any = None,
    strata: Any = None,
    psu: Any = None,
    keeps_redundant: bool = False,
) -> EncodedTable:
    """Encode a table, and apply the parts of the structure that need no fit."""
    if isinstance(data, EncodedTable):
        return data
    design = resolve_sampling_design(data, sample_weight, strata, psu)
    table = prepare_table(
        data, spec.kinds, spec.covariates, sample_weight, survey_weight, design.columns
    )
    table = scale_collinear_priors(spec, screen_columns(spec, table, keeps_redundant))
    if design.units is None:
        return table
    return replace(table, weighting="survey", sampling_units=design.units)


def screen_columns(
    spec: Mixture, table: EncodedTable, keeps_redundant: bool = False
) -> EncodedTable:
    """Infer ordinal columns, screen cells and remove redundant columns, unless it is basic."""
    # By name, because a selected structure that is passed back can equal the basic one.
    if spec.structure == "basic":
        return table

    def screen_cells(own: EncodedTable) -> EncodedTable:
        schema = infer_ordinal_columns(own.schema, own.frame, spec.kinds)
        return screen_table(spec, replace(own, schema=schema))

    # Missing-value codes would hide a relation, and filled cells are screened like the others.
    screened = screen_cells(table)
    relations = () if keeps_redundant else find_relations(screened, spec.kinds, spec.named_columns)
    return screen_cells(remove_targets(table, relations, spec.kinds)) if relations else screened


def fit_with_structure(
    spec: Mixture,
    table: EncodedTable,
    method: str,
    n_starts: int | None,
    seed: int,
    progress: bool = False,
    selector: PredictorSelector | None = None,
    is_provisional: bool = False,
) -> Fit:
    """Fit a specification, selecting its predictors of missingness and then the rest.

    ``selector`` lets several fits to one table share the selection without clusters. With
    ``is_provisional`` the result is left for ``finish_fit``.
    """
    structure = spec.resolved_structure
    is_open = has_open_extensions(structure, table.schema)
    if structure.selects_predictors:
        selector = selector or PredictorSelector(spec, table, seed)
    if not (structure.selects_predictors and selector and selector.marginal_graph):
        selector = None
    first_starts = ProvisionalStarts() if is_provisional else None
    if not (selector or is_open):
        fit = fit_table(spec, table, method, n_starts, seed, progress, first_starts)
        return select_borrowing(fit, structure)

    # The selection uses exact EM, also for stochastic EM.
    arguments = table, "map" if method == "map" else "ml", n_starts, seed, progress
    basic = fit_table(spec, *arguments, first_starts)
    search = selector and PredictorSearch(basic, selector, progress)
    normal = fit = search.find_best_fit() if search else basic
    # The selected model also starts from the basic one's optimum, so it needs fewer random starts.
    n_further = math.ceil((n_starts or DEFAULT_N_STARTS) / 2)
    if is_open:
        fit = revise_extensions(normal, structure, n_further, progress)
    if search and fit is not basic:
        if fit is normal:
            fit = search.restart_fit(fit, n_further)
        fit = search.revise_predictors(fit)
    if method == "sem":
        starts = start_from_fits(fit)
        fit = fit_table(fit.space.spec, table, method, n_starts, seed, progress, starts)
    elif not (fit is basic or is_provisional):
        fit = finish_fit(fit)
    return select_borrowing(replace(fit, spec=spec), structure)
