"""The row term of the columns whose missingness has predictors."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from mnarpp.data.table import EncodedTable
from mnarpp.data.table_cache import cache_by_table
from mnarpp.kernel.arrays import bind_add, bind_assign_sparse
from mnarpp.kernel.predictors import (
    PredictorDesign,
    accumulate_predictors,
    compute_effect_curvature,
    compute_effect_score,
    evaluate_predictors,
)
from mnarpp.kernel.program import Steps
from mnarpp.kernel.records import WITH_SLOPE, MaskOffsets
from mnarpp.model.component import EvaluationState, ModelContext
from mnarpp.model.declarations import DesignMatrix
from mnarpp.model.predictors import PredictedColumn, Predictor


class PredictorTerm:
    """Evaluates the masks without a slope, and provides the offsets of those with one.

    A family with a slope reads ``mask_offsets`` and adds its link statistics there.
    """

    def __init__(self, context: ModelContext, table: EncodedTable) -> None:
        self.is_logistic, k = context.link.is_logistic, context.spec.n_clusters
        kernel_indices = np.argsort(context.schema.kernel_order)
        has_slope = context.mask_modes[kernel_indices] == WITH_SLOPE
        predicted = sorted(context.predicted, key=lambda column: has_slope[column.column_index])
        self.design = design = _create_design(predicted, table, kernel_indices, has_slope)
        starts, n_unsloped = np.full(len(kernel_indices), -1), len(design.row_codes)
        starts[design.columns[n_unsloped:]] = design.code_starts[n_unsloped:-1]
        n_codes = len(design.signs)
        self.mask_offsets = MaskOffsets(starts, np.empty(n_codes), np.empty((3, k, n_codes)))
        self.log_probabilities = np.empty((k, table.n_rows))
        #: The design's index of each effect, and the reverse.
        self.effect_indices = np.concatenate(
            [np.arange(c.terms.start, c.terms.stop) for c in predicted]
        )
        self.curvature_indices = self._index_curvature(k, len(kernel_indices))
        self.curvature, self.score = (
            np.empty(self.curvature_indices.shape[1]),
            np.empty(len(self.effect_indices)),
        )

    def _index_curvature(self, k: int, n_columns: int) -> np.ndarray:
        """Return the positions of the curvature among the flat coefficients and the effects."""
        design, effects = self.design, 2 * k * n_columns + self.effect_indices
        columns = np.repeat(design.columns, np.diff(design.term_starts))[:, None, None]
        coefficients = 2 * (np.arange(k)[:, None] * n_columns + columns) + np.arange(2)
        pairs = [(effects[:, None, None], coefficients)]
        pairs += [(own[:, None], own) for own in np.split(effects, design.term_starts[1:-1])]
        return np.hstack([np.reshape(np.broadcast_arrays(*pair), (2, -1)) for pair in pairs])

    @property
    def _reordering(self) -> DesignMatrix:
        """From the model's order of the effects to the design's."""
        return DesignMatrix.create_selection(np.arange(len(self.score)), self.effect_indices)

    def bind_log_offsets(self, state: EvaluationState, out: np.ndarray) -> Steps:
        parameters, effects = state.parameters, np.empty_like(self.score)
        yield from bind_assign_sparse(effects, self._reordering, parameters["predictor_effects"])
        yield partial(
            evaluate_predictors, self.design, effects, parameters["mechanism_coefficients"],
            self.is_logistic, *self.mask_offsets[1:], self.log_probabilities,
        )  # fmt: skip
        yield from bind_add(out, self.log_probabilities)

    def bind_statistics(self, state: EvaluationState, weighted: np.ndarray) -> Steps:
        terms, link_statistics = self.mask_offsets.terms, state.statistics.link_statistics
        yield partial(accumulate_predictors, self.design, weighted, terms, link_statistics)

    def bind_score(self, out: np.ndarray) -> Steps:
        yield partial(compute_effect_score, self.design, self.mask_offsets.terms, self.score)
        yield from bind_assign_sparse(out, self._reordering.transpose(), self.score)

    def bind_curvature(self) -> Steps:
        """``curvature`` gets the entries of M at ``curvature_indices``, where it is M + Mᵀ."""
        terms = self.mask_offsets.terms
        yield partial(compute_effect_curvature, self.design, terms, self.curvature)


class _ColumnDesign(NamedTuple):
    """One column's part of a ``PredictorDesign``, with its codes and terms numbered from 0."""

    row_codes: np.ndarray
    signs: np.ndarray
    entry_counts: np.ndarray
    term_indices: np.ndarray
    term_values: np.ndarray


@cache_by_table(64, max_rows=40_000)
def _encode_column(
    table: EncodedTable, column_index: int, has_slope: bool, *predictors: Predictor
) -> _ColumnDesign:
    indices, values = PredictedColumn(column_index, predictors, slice(0, None)).encode_design(table)
    is_missing = (table.missing if has_slope else table.mask)[:, column_index]
    rows = codes = np.arange(table.n_rows)
    if not has_slope:
        rows, codes = _find_distinct_rows([is_missing, *indices.T, *values.T])
    indices, values = indices[rows], values[rows]
    is_entry, signs = values != 0, np.where(is_missing[rows], 1, -1).astype(np.int8)
    counts = is_entry.sum(axis=1)
    return _ColumnDesign(
        codes.astype(np.uint32), signs, counts, indices[is_entry], values[is_entry]
    )


def _create_design(
    predicted: Sequence[PredictedColumn],
    table: EncodedTable,
    kernel_indices: np.ndarray,
    has_slope: np.ndarray,
) -> PredictorDesign:
    """The columns without a slope come first in ``predicted``."""
    columns = [column.column_index for column in predicted]
    parts = [_encode_column(table, j, has_slope[j], *predictors) for j, predictors, _ in predicted]
    codes, signs, counts, term_indices, term_values = zip(*parts, strict=True)
    code_starts = np.cumsum([0, *map(len, signs)])
    term_starts = np.cumsum([0, *(column.terms.stop - column.terms.start for column in predicted)])
    row_codes = np.array(codes) + code_starts[:-1, None].astype(np.uint32)
    first_terms = np.repeat(term_starts[:-1].astype(np.uint32), [*map(len, term_indices)])
    return PredictorDesign(
        columns=kernel_indices[columns],
        code_starts=code_starts,
        term_starts=term_starts,
        row_codes=row_codes[~has_slope[columns]],
        signs=np.concatenate(signs),
        entry_starts=np.append(0, np.cumsum(np.concatenate(counts))),
        term_indices=np.concatenate(term_indices) + first_terms,
        term_values=np.concatenate(term_values),
    )


def _find_distinct_rows(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return one row of each distinct combination of values, and each row's index among them."""
    codes, n_codes = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        if n_codes < len(codes) and (column != column[0]).any():
            own, values = pd.factorize(column)
            codes, combinations = pd.factorize(codes * len(values) + own)
            n_codes = len(combinations)
    rows = np.empty(n_codes, np.int64)
    rows[codes] = np.arange(len(codes))
    return rows, codes
