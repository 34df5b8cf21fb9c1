"""Summing over missing parents of direct effects, with a copy of the row for each level."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.data.table_cache import cache_by_table
from mnarpp.limits import validate_result_size
from mnarpp.model.declarations import DesignMatrix


def count_row_copies(table: EncodedTable, parents: list[int]) -> np.ndarray:
    """Return the number of combinations of each row's missing parents."""
    n_levels = [len(table.schema.columns[j].levels) for j in parents]
    return np.where(table.missing[:, parents], n_levels, 1).prod(axis=1)


@cache_by_table(2, max_rows=20_000)
def _copy_rows(table: EncodedTable, *parents: int) -> EncodedTable:
    counts = count_row_copies(table, list(parents))
    copies = table.take_rows(np.repeat(np.arange(table.n_rows), counts))
    return replace(copies, row_weights=copies.row_weights * np.repeat(1 / counts, counts))


class RowExpansion:
    """The copies of each row are adjacent, and differ only in ``levels``.

    Attributes
    ----------
    table
        The copies, in which the parents are still missing, with their shares of the weights.
    sources
        (copy,): the original row.
    shares
        (copy,): its equal share of the row's weight.
    levels
        (copy, parent): the observed or the assumed level.
    """

    def __init__(self, table: EncodedTable, parents: list[int]) -> None:
        counts = count_row_copies(table, parents)
        n_cells = int(counts.sum()) * len(table.schema.columns)
        validate_result_size("Summing over missing parents", n_cells, "Pass fewer rows at a time.")
        self.sources, self.starts = (
            np.repeat(np.arange(table.n_rows), counts),
            np.cumsum(counts) - counts,
        )
        self.has_copies = len(self.sources) > table.n_rows
        #: From the rows to their copies.
        self.selection = DesignMatrix.create_selection(np.arange(len(self.sources)), self.sources)
        self.shares, self.table = 1 / counts[self.sources], table
        if self.has_copies:
            self.table = _copy_rows(table, *(j for j in parents if table.missing[:, j].any()))
        self.levels = np.nan_to_num(self.table.values[:, parents]).astype(int)
        remainders = np.arange(len(self.sources)) - self.starts[self.sources]
        for position, j in enumerate(parents):
            rows = self.table.missing[:, j]
            divisor = len(table.schema.columns[j].levels)
            remainders[rows], self.levels[rows, position] = np.divmod(remainders[rows], divisor)

    def sum_copies(self, terms: np.ndarray) -> np.ndarray:
        """Sum the last axis over the copies of each row."""
        return np.add.reduceat(terms, self.starts, axis=-1)

    @cached_property
    def cell_sources(self) -> np.ndarray:
        """For each missing Gaussian cell of the copies, in row-major order, the original one."""
        is_missing = self.table.missing[self.starts][:, self.table.schema.continuous]
        indices = np.cumsum(is_missing).reshape(is_missing.shape) - 1
        return indices[self.sources][is_missing[self.sources]]

    def merge_cell_moments(self, moments: np.ndarray, joint: np.ndarray) -> np.ndarray:
        """Return the (2, component, cell) means and variances of the mixtures over the copies.

        ``joint`` is each row's (component, copy) distribution.
        """
        rows = np.nonzero(self.table.missing[:, self.table.schema.continuous])[0]
        weights, (means, variances) = joint[:, rows] + 1e-300, moments
        total, first, second = (
            np.array([np.bincount(self.cell_sources, own) for own in weights * terms])
            for terms in (1, means, variances + means**2)
        )
        return np.stack([first / total, second / total - (first / total) ** 2])

    def sample_copies(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one copy of each row, with probabilities proportional to ``weights``."""
        keys = np.log(weights + 1e-300) + rng.gumbel(size=len(weights))
        return np.lexsort((-keys, self.sources))[self.starts]
