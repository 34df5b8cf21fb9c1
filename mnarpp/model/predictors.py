"""The observed predictors of missingness, and their encoding as terms of a regression.

The mask is factored sequentially: the linear predictor of a column adds an *offset* that depends on
covariates, complete columns, and the values and missingness indicators of earlier columns.
"""

from collections.abc import Hashable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from mnarpp.data.schema import Column, Schema
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.spec.structure import MaskEdge
from mnarpp.validation import validate_column_names


class Predictor(NamedTuple):
    """A column or covariate as a predictor. In each row at most one of its terms is not zero.

    The terms are its standardized value or an indicator of each level after the first, followed by
    its missingness indicator if it is incomplete.
    """

    column: Column
    #: Its index among the clustered columns; None for a covariate.
    column_index: int | None
    uses_value: bool

    @property
    def n_value_terms(self) -> int:
        return (len(self.column.levels) - 1 if self.column.levels else 1) * self.uses_value

    @property
    def n_terms(self) -> int:
        return self.n_value_terms + self.column.incomplete

    @property
    def is_numeric(self) -> bool:
        return self.uses_value and not self.column.levels

    def format_term_labels(self) -> list[str]:
        name, levels, label = self.column.name, self.column.levels, self.column.transform.label
        values = [f"{name}={level}" for level in levels[1:]]
        if not levels:
            values = [f"{label} {name}".lstrip()]
        return values * self.uses_value + [f"{name} missing"] * self.column.incomplete

    def get_cells(self, table: EncodedTable) -> np.ndarray:
        if self.column_index is None:
            return table.covariate_values[self.column.name]
        return table.substituted.values[:, self.column_index]

    def encode_terms(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index and the value of each row's term. Missing cells are NaN."""
        is_missing, indices = np.isnan(cells), np.zeros(len(cells), np.int64)
        values = np.zeros(len(cells))
        if self.is_numeric:
            # A simulated value beyond a limit has the effect of a censored cell.
            cells = cells.clip(limits[0], limits[1]) if (limits := self.column.limits) else cells
            values = (cells - self.column.centre) / self.column.scale
        elif self.uses_value:
            indices, values = np.fmax(cells - 1, 0).astype(np.int64), (cells > 0).astype(float)
        indices[is_missing], values[is_missing] = self.n_terms - 1, self.column.incomplete
        return indices, values


class PredictedColumn(NamedTuple):
    """An incomplete column with its predictors and the range of their terms."""

    column_index: int
    predictors: Sequence[Predictor]
    terms: slice

    def iterate_predictors(self) -> Iterator[tuple[Predictor, int]]:
        """Yield each predictor with the index of its first term."""
        start = self.terms.start
        for predictor in self.predictors:
            yield predictor, start
            start += predictor.n_terms

    def encode_design(self, table: EncodedTable) -> tuple[np.ndarray, np.ndarray]:
        """Return the (row, predictor) term indices and values."""
        shape = table.n_rows, len(self.predictors)
        indices, values = np.empty(shape, np.uint32), np.empty(shape)
        for a, (predictor, start) in enumerate(self.iterate_predictors()):
            own_indices, values[:, a] = predictor.encode_terms(predictor.get_cells(table))
            indices[:, a] = start + own_indices
        return indices, values

    def compute_offsets(self, effects: np.ndarray, table: EncodedTable) -> np.ndarray:
        indices, values = self.encode_design(table)
        return (effects[indices] * values).sum(axis=1)


def resolve_predictors(edges: Sequence[MaskEdge], schema: Schema) -> list[PredictedColumn]:
    """Return the predicted columns, each after those that predict it.

    Edges that have no effect on this table, such as those of a complete column, are left out.
    """
    indices: dict[Hashable, Any] = {name: j for j, name in enumerate(schema.names)}
    columns = {column.name: column for column in schema.columns + schema.covariates}
    targets = [edge.column for edge in edges]
    validate_column_names("missing_predictors", targets, [*schema.names, *schema.empty])
    sources = [edge.predictor for edge in edges]
    validate_column_names("missing_predictors", sources, [*columns, *schema.empty])
    predictors: dict[int, list[Predictor]] = {}
    for name, source, uses_value in edges:
        if name in columns and source in columns and columns[name].incomplete:
            predictor = Predictor(columns[source], indices.get(source), uses_value)
            if predictor.n_terms:
                predictors.setdefault(indices[name], []).append(predictor)
    graph = {
        j: [p.column_index for p in own if p.column_index in predictors]
        for j, own in sorted(predictors.items())
    }
    try:
        order: list[Any] = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = schema.get_names(error.args[1][:-1])
        raise InputError(
            t"missing_predictors has a cycle through {cycle:list}, so the mask would have no joint "
            t"distribution. Remove one of those predictors.",
            "invalid_structure",
        ) from None
    predicted, start = [], 0
    for j in order:
        end = start + sum(predictor.n_terms for predictor in predictors[j])
        predicted.append(PredictedColumn(j, predictors[j], slice(start, start := end)))
    return predicted
