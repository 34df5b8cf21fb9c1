"""The cells of a table in the form in which relations between columns are sought."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from functools import cached_property
from numbers import Number

import numpy as np

from mnarpp.data.encoding import convert_to_numbers
from mnarpp.data.subsampling import select_rows_by_quantile
from mnarpp.data.table import EncodedTable

#: A relation needs this many rows that confirm it, besides those with the most frequent value.
MIN_EVIDENCE = 15
_MAX_SAMPLE_ROWS = 2000


class Candidates:
    """The rows of positive weight, and the columns that may still enter a relation.

    Attributes
    ----------
    values
        (row, column): the number in a numeric cell, else its level's index. NaN if it is missing
        or screened.
    counts
        (row,): frequencies.
    remaining
        The indices of the columns that no relation has as a target.
    exempt
        The indices of the columns that cannot be a target.
    """

    def __init__(self, table: EncodedTable, exempt: Collection[Hashable]) -> None:
        if not table.row_weights.all():
            table = table.take_rows(np.flatnonzero(table.row_weights))
        self.table, self.columns, self.counts = table, table.schema.columns, table.row_counts
        self.is_numeric = [
            not column.is_categorical or all(isinstance(x, Number) for x in column.levels)
            for column in self.columns
        ]
        self.values = np.array(table.values, order="F")
        self.remaining: list[int] = []
        for j, column in enumerate(self.columns):
            if column.is_censored or len(column.levels) == 1:
                continue
            self.remaining.append(j)
            if self.is_numeric[j] and column.kind != "continuous":
                numbers = convert_to_numbers(table.frame[column.name])
                self.values[:, j] = np.where(table.missing[:, j], np.nan, numbers)
        self.exempt = {j for j, column in enumerate(self.columns) if column.name in exempt}

    @cached_property
    def sample(self) -> np.ndarray:
        """(row, column): equally weighted rows of ``values``, whatever their order in the table."""
        n_rows = int(min(self.counts.sum(), _MAX_SAMPLE_ROWS))
        table = replace(self.table, row_weights=self.counts)
        rows = select_rows_by_quantile(table, (np.arange(n_rows) + 0.5) / n_rows)
        return np.asfortranarray(self.values[rows])

    def find_complete_rows(self, indices: list[int]) -> np.ndarray:
        return np.flatnonzero(~self.table.missing[:, indices].any(axis=1))

    def count_missing(self, j: int) -> float:
        return self.counts @ self.table.missing[:, j]
