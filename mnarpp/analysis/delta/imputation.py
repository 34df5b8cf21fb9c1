"""Multiple imputation under missing at random (MAR), separately in each arm.

A result's own imputations condition on the mask, which is not MAR with slopes or cluster effects.
They also shrink the arm's effect and omit its interactions, unless the clusters express them.
"""

import sys
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mnarpp.data.schema import Column, Schema
from mnarpp.data.table import EncodedTable, encode_table
from mnarpp.data.type_inference import infer_column_schema
from mnarpp.inference.structure.automatic import fit_with_structure
from mnarpp.limits import MAX_CORRELATED_COLUMNS, MAX_DIRECT_TERMS, MAX_PARENT_COMBINATIONS
from mnarpp.model.direct_graph import DirectEdge, count_parent_combinations, find_parent_candidates
from mnarpp.quantities import MIN_OBSERVATIONS
from mnarpp.results.column_support import Bounds
from mnarpp.results.fit import Fit
from mnarpp.results.parametric import ParametricResult
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import BASIC

_N_STARTS = 10
_MIN_ROWS_PER_EFFECT = 20


def fit_mar_model(result: ParametricResult, rows: np.ndarray, seed: int) -> Fit:
    """Fit ``rows`` with an ignorable mechanism, and by BIC at most the clusters of ``result``."""
    table = _create_arm_table(result.table, rows)
    covariance = "diag" if len(table.schema.continuous) > MAX_CORRELATED_COLUMNS else "full"
    # No transform is learned, since one biases the imputed mean of a score that has a floor.
    structure = replace(BASIC, direct_effects=_list_main_effects(table) or "auto")
    # An arm has other columns and kinds, so the priors of single columns do not carry over.
    priors = replace(result.spec.priors, means={}, slopes={}, missing_rates={})
    spec = Mixture(1, "MCAR", covariance=covariance, priors=priors, structure=structure)
    best = fit_with_structure(spec, table, "map", _N_STARTS, seed)
    for n_clusters in range(2, min(result.spec.n_clusters, len(rows) // MIN_OBSERVATIONS) + 1):
        larger = replace(spec, n_clusters=n_clusters)
        fit = fit_with_structure(larger, table, "map", _N_STARTS, seed)
        if fit.collapsed or fit.undetermined.any(axis=None) or fit.bic >= best.bic:
            break
        best = fit
    return best


def sample_completed_tables(
    frame: pd.DataFrame,
    fits: Sequence[tuple[np.ndarray, Fit]],
    outcome: Hashable,
    bounds: Bounds,
    n_imputations: int,
) -> list[pd.DataFrame]:
    """Return completed copies of ``frame``, from each arm's row indices and fit.

    The draws of ``outcome`` are unbounded, since moving them into a range biases their mean.
    """
    bounds = {**(bounds or {}), outcome: (-sys.float_info.max, None)}
    names = {c.name for _, fit in fits for c in fit.table.schema.columns if _needs_imputation(c)}
    indices = [index for index, name in enumerate(frame.columns) if name in names]
    by_arm = []
    for _, fit in fits:
        own_bounds = {name: bounds[name] for name in fit.table.schema.names if name in bounds}
        by_arm.append(
            [own.iloc[:, indices] for own in fit.impute(n_imputations, bounds=own_bounds)]
        )
    order = np.argsort(np.concatenate([rows for rows, _ in fits]))
    tables = [frame.copy(deep=False) for _ in range(n_imputations)]
    for table, parts in zip(tables, zip(*by_arm, strict=True), strict=True):
        for index, (_, cells) in zip(indices, pd.concat(parts).iloc[order].items(), strict=True):
            table.isetitem(index, cells.array)
    return tables


def _list_main_effects(table: EncodedTable) -> list[tuple[Hashable, Hashable]]:
    """Return effects of complete categorical columns on all normal ones, fewest levels first.

    Unlike those of the imputation's regressions, these effects are not shrunk.
    """
    edges: list[DirectEdge] = []
    schema, n_effects = table.schema, 0
    children = [j for j in schema.continuous if not schema.columns[j].is_censored]
    parents = [j for j in find_parent_candidates(schema) if not schema.columns[j].incomplete]
    for parent in sorted(parents, key=lambda j: len(schema.columns[j].levels)):
        n_effects += len(schema.columns[parent].levels) - 1
        extended = edges + [DirectEdge(parent, child) for child in children]
        if (
            n_effects * _MIN_ROWS_PER_EFFECT > table.n_rows
            or n_effects * len(children) > MAX_DIRECT_TERMS
            or count_parent_combinations(schema, extended) > MAX_PARENT_COMBINATIONS
        ):
            break
        edges = extended
    return [edge.get_names(schema) for edge in edges]


def _needs_imputation(column: Column) -> bool:
    return column.incomplete or column.is_censored


def _create_arm_table(table: EncodedTable, rows: np.ndarray) -> EncodedTable:
    """Encode ``rows`` with covariates as columns, and without the empty and constant columns."""
    columns = [_convert_to_normal(table, j) for j in range(len(table.schema.columns))]
    columns += [_convert_covariate(table, column) for column in table.schema.covariates]
    weights = table.row_weights[rows] / table.row_weights[rows].mean()
    arm = encode_table(table.frame.iloc[rows], Schema(tuple(columns)), weights, table.weighting)
    kept = []
    for column, cells, mask in zip(columns, arm.recorded_values.T, arm.mask.T, strict=True):
        n_distinct = len(np.unique(cells[~mask & (weights > 0)]))
        if n_distinct > 1 or (n_distinct and mask.any()):
            kept.append(replace(column, incomplete=bool(mask.any())))
    return encode_table(arm.frame, Schema(tuple(kept)), weights, table.weighting)


def _convert_to_normal(table: EncodedTable, index: int) -> Column:
    """Make a count or binned column continuous, so that it is correlated with the others."""
    column = table.schema.columns[index]
    if not (column.is_count or column.is_binned):
        return column
    observed = ~table.mask[:, index] & (table.row_weights > 0)
    cells, weights = table.frame[column.name][observed], table.row_weights[observed]
    normal = infer_column_schema(cells, "continuous", weights) or column
    return replace(normal, missing_codes=column.missing_codes)


def _convert_covariate(table: EncodedTable, column: Column) -> Column:
    """Make a numeric covariate with two values categorical, on which no cluster collapses."""
    if column.levels or (cells := table.frame[column.name]).nunique() > 2:
        return column
    return infer_column_schema(cells, "categorical", table.row_weights) or column
