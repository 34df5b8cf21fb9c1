"""Sampling rows independently of the order of rows and columns, and of their units."""

from dataclasses import replace

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.parallel import compute_dot


def sort_rows_by_content(table: EncodedTable) -> np.ndarray:
    """Return the row order of a sum over cells that is invariant to permutations and units."""
    table = table.substituted
    keys, row_weights, total = np.zeros(table.n_rows), table.row_weights, table.total_weight
    for j, column in enumerate(table.schema.columns):
        cells = table.values[:, j]
        if column.levels:
            codes = np.fmin(cells, len(column.levels)).astype(int)
            keys += np.sqrt(np.bincount(codes, row_weights) / total)[codes]
        else:
            missing_key = 1 + np.sqrt(compute_dot(row_weights, table.missing[:, j]) / total)
            keys += np.fmin(1 / (1 + ((cells - column.centre) / column.scale) ** 2), missing_key)
    # A stable argsort of the rounded keys, as a sort of integers, which is ten times faster.
    # A key is at most 2 for each column, so MAX_CELLS keeps these integers below 2**63.
    ranked = np.rint(keys * 1e9).astype(np.int64) * table.n_rows + np.arange(table.n_rows)
    return np.sort(ranked) % table.n_rows


def select_rows_by_quantile(table: EncodedTable, quantiles: np.ndarray) -> np.ndarray:
    """Return the rows at these quantiles of the cumulative row weight, in content order."""
    order = sort_rows_by_content(table)
    cumulative = np.cumsum(table.row_weights[order])
    return order[np.searchsorted(cumulative, quantiles * cumulative[-1], side="right")]


def sample_stratified_rows(
    table: EncodedTable, n_rows: int, rng: np.random.Generator
) -> EncodedTable:
    """Return a stratified sample of the rows, weighted to represent the whole table."""
    rows = select_rows_by_quantile(table, (np.arange(n_rows) + rng.random(n_rows)) / n_rows)
    return replace(table.take_rows(rows), row_weights=np.full(n_rows, table.total_weight / n_rows))
