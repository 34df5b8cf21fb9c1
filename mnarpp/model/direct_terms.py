"""What direct effects add to a pass over the rows: a row term, and shifts of the Gaussian cells."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mnarpp.kernel.arrays import (
    bind_add,
    bind_add_sparse,
    bind_assign,
    bind_assign_sparse,
    normalize_groups,
)
from mnarpp.kernel.program import Steps
from mnarpp.kernel.records import BETA, GRADIENT, WITH_SLOPE
from mnarpp.model.component import EvaluationState
from mnarpp.model.declarations import DesignMatrix
from mnarpp.model.direct_effects import DIRECT_EFFECTS, DirectEffects
from mnarpp.model.families.base import DiscreteFamily
from mnarpp.model.row_blocks import BlockedTable
from mnarpp.model.row_expansion import RowExpansion


def _create_incidence(parts: list[tuple[np.ndarray, np.ndarray]]) -> DesignMatrix:
    """Return a matrix with ones at pairs of row and column indices, which broadcast."""
    pairs = [np.reshape(np.broadcast_arrays(*part), (2, -1)) for part in parts]
    return DesignMatrix.create_selection(*np.hstack([np.empty((2, 0), int), *pairs]))


class _SlopedChild(NamedTuple):
    column: int  # among the Gaussian columns
    entries: DesignMatrix  # (row, entry)
    is_predicted: bool


class DirectDesign:
    """The index arrays of one table, which threads share.

    An *outcome* is a level of a categorical child at a combination of its parents' levels. Its
    logit is a base log probability plus entries.
    """

    def __init__(self, effects: DirectEffects, rows: RowExpansion, blocked: BlockedTable) -> None:
        self.effects, table, n_entries = effects, rows.table, len(effects.basis)
        schema, self.n_rows = effects.schema, table.n_rows
        outcome_rows, outcome_entries, bases, group_starts = [], [], [np.empty(0, int)], []
        n_outcomes = 0
        for j in effects.categorical_children:
            positions, span = effects.get_parents([j]), effects.families[j].get_level_slice(j)
            combinations, n_levels = effects.enumerate_levels(positions), span.stop - span.start
            outcomes = n_outcomes + np.arange(len(combinations) * n_levels).reshape(-1, n_levels)
            outcome_entries.append((outcomes, effects.index_entries(j, combinations)))
            bases.append(np.tile(np.arange(span.start, span.stop), len(combinations)))
            group_starts += outcomes[:, 0].tolist()
            own = np.nan_to_num(table.values[:, j], nan=-1).astype(int)
            own = rows.levels[:, effects.parents.index(j)] if j in effects.parents else own
            shape = combinations[-1, positions] + 1
            codes = outcomes[np.ravel_multi_index(tuple(rows.levels[:, positions].T), shape), own]
            outcome_rows.append((np.flatnonzero(own >= 0), codes[own >= 0]))
            n_outcomes += outcomes.size
        #: A group is the outcomes of one child at one combination.
        self.n_outcomes, self.group_starts = n_outcomes, np.array(group_starts, int)
        groups = np.repeat(np.arange(len(group_starts)), np.diff([*group_starts, n_outcomes]))
        self.outcome_bases, self.outcome_groups = (
            DesignMatrix.create_selection(np.arange(n_outcomes), indices)
            for indices in (np.concatenate(bases), groups)
        )
        self.outcome_entries = _create_incidence(outcome_entries)

        #: For each family of missing parents: the range of its levels after the outcomes.
        self.assumed_spans: dict[DiscreteFamily, slice] = {}
        size = n_outcomes
        for j, own in zip(effects.parents, rows.levels.T, strict=True):
            if len(missing := np.flatnonzero(table.missing[:, j])):
                family = effects.families[j]
                if family not in self.assumed_spans:
                    n_levels = family.get_level_slice(family.indices[-1]).stop
                    self.assumed_spans[family] = slice(size, size := size + n_levels)
                first = self.assumed_spans[family].start + family.get_level_slice(j).start
                outcome_rows.append((missing, first + own[missing]))
        self.n_codes, self.row_codes = size, _create_incidence(outcome_rows)

        self.columns = np.searchsorted(schema.continuous, effects.gaussian_children).astype(
            np.int64
        )
        row_indices, self.sloped_children = blocked.blocks.row_indices, []
        self.shape = len(row_indices), len(self.columns), row_indices.shape[1]
        cells, parts = np.arange(np.prod(self.shape)).reshape(self.shape), []
        for index, (column, j) in enumerate(
            zip(self.columns, effects.gaussian_children, strict=True)
        ):
            entries = effects.index_entries(j, rows.levels)[..., 0]
            parts.append((cells[:, index], entries[:, row_indices]))
            if effects.context.mask_modes[column] == WITH_SLOPE:
                is_predicted = any(c.column_index == j for c in effects.context.predicted)
                by_row = _create_incidence([(np.arange(self.n_rows), entries)])
                self.sloped_children.append(_SlopedChild(int(column), by_row, is_predicted))
        self.cell_entries = _create_incidence(parts)
        cell_indices, entry_indices, _ = self.cell_entries
        # A cell that is integrated out has no value to shift, so it has no score.
        is_known = ~np.isnan(blocked.blocks.values[:, self.columns]).ravel()[cell_indices]
        block, index, position = np.unravel_index(cell_indices[is_known], self.shape)
        _, d, width = blocked.blocks.values.shape
        #: From the flattened ``RowArrays.value_scores``: it selects the gradients.
        self.entry_scores = DesignMatrix.create_selection(
            entry_indices[is_known], (2 * d * block + self.columns[index]) * width + position
        )
        #: Steps of several parents of one child add up, so each is shortened.
        self.n_parents = np.repeat(
            [len(effects.get_parents([edge.child])) for edge in effects.edges],
            np.diff([*effects.entry_starts.values(), n_entries]),
        ).astype(float)


class DirectTerm:
    """One thread's evaluation.

    The kernel counts each observed level at its base probability. This corrects that for children,
    and adds the probability of each assumed level.
    """

    def __init__(self, design: DirectDesign, value_scores: np.ndarray) -> None:
        self.design, self.value_scores = design, value_scores
        effects = design.effects
        self.entries, self.entry_scores, self.entry_curvatures = np.zeros((3, len(effects.basis)))
        self.shifts = np.zeros(design.shape)
        #: (sloped child, row)
        self.row_shifts = np.empty((len(design.sloped_children), design.n_rows))
        self.probabilities = np.empty((effects.n_clusters, design.n_outcomes))

    def bind_log_offsets(self, state: EvaluationState, out: np.ndarray) -> Steps:
        design, entries = self.design, self.entries
        basis = DesignMatrix.from_dense(design.effects.basis)
        yield from bind_assign_sparse(entries, basis, state.parameters[DIRECT_EFFECTS])
        yield from bind_assign_sparse(self.shifts.ravel(), design.cell_entries, entries)
        for child, shifts in zip(design.sloped_children, self.row_shifts, strict=True):
            # The kernel sees the value less its shift, so the link needs that back.
            offsets, terms, slope = self._get_link_arrays(state, child.column)
            if not child.is_predicted:
                yield from bind_assign(offsets, 0.0)
                yield from bind_assign(terms, 0.0)
            yield from bind_assign_sparse(shifts, child.entries, entries)
            yield from bind_add(offsets, shifts, slope)
        logs = np.empty((len(out), design.n_codes))
        if design.n_outcomes:
            yield from self._bind_outcomes(state, logs[:, : design.n_outcomes])
        for family, span in design.assumed_spans.items():
            table = state.lookup_tables[family]
            yield from bind_assign(logs[:, span], table.observed_log_probabilities)
        yield from bind_add_sparse(out, design.row_codes, logs)

    def _bind_outcomes(self, state: EvaluationState, out: np.ndarray) -> Steps:
        """Write each outcome's probability, and to ``out`` the log ratio of that to its base."""
        design, (k, n), logits = self.design, out.shape, np.empty(out.shape)
        starts = np.append(n * np.arange(k)[:, None] + design.group_starts, k * n)
        log_totals = np.empty((k, len(design.group_starts)))
        yield from bind_assign_sparse(out, design.outcome_entries, self.entries)
        yield from bind_assign(logits, out)
        yield from bind_add_sparse(logits, design.outcome_bases, state.parameters["log_levels"])
        flat = (array.ravel() for array in (logits, log_totals, self.probabilities))
        yield partial(normalize_groups, starts, *flat)
        yield from bind_add_sparse(out, design.outcome_groups.scale(-1), log_totals)

    def _get_link_arrays(self, state: EvaluationState, column: int) -> tuple[np.ndarray, ...]:
        """Return views of a sloped child's offsets, their terms, and its slope."""
        starts, offsets, terms = state.mask_offsets
        codes = slice(starts[column], starts[column] + self.design.n_rows)
        slope = state.parameters["mechanism_coefficients"][0, column, 1:]
        return offsets[codes], terms[..., codes], slope

    def bind_statistics(self, state: EvaluationState, weighted: np.ndarray) -> Steps:
        design, scores, curvatures = self.design, self.entry_scores, self.entry_curvatures
        by_cell, offset = self.value_scores.ravel(), math.prod(self.value_scores.shape[2:])
        yield from bind_assign_sparse(scores, design.entry_scores.scale(-1), by_cell)
        yield from bind_assign_sparse(curvatures, design.entry_scores, by_cell[offset:])
        for child, shifts in zip(design.sloped_children, self.row_shifts, strict=True):
            (_, terms, slope), sums = (
                self._get_link_arrays(state, child.column),
                np.empty_like(scores),
            )
            slope_scores = state.statistics.link_statistics[:, child.column, BETA, None]
            yield from bind_add(slope_scores, terms[GRADIENT], shifts)
            yield from bind_assign_sparse(sums, child.entries.transpose(), terms[GRADIENT])
            yield from bind_add(scores, sums, slope)

        counts = np.empty((len(weighted), design.n_codes))
        yield from bind_assign_sparse(counts, design.row_codes.transpose(), weighted)
        for family, span in design.assumed_spans.items():
            yield from bind_add(state.lookup_tables[family].observed_histogram, counts[:, span])
        if design.n_outcomes:
            yield from self._bind_outcome_statistics(state, counts[:, : design.n_outcomes])
        yield from bind_assign(curvatures, curvatures, design.n_parents)

    def _bind_outcome_statistics(self, state: EvaluationState, counts: np.ndarray) -> Steps:
        design, expected = self.design, np.empty(counts.shape)
        totals = np.empty((len(counts), len(design.group_starts)))
        yield from bind_assign_sparse(totals, design.outcome_groups.transpose(), counts)
        yield from bind_assign_sparse(expected, design.outcome_groups, totals)
        yield from bind_assign(expected, expected, self.probabilities)
        family = design.effects.families[design.effects.categorical_children[0]]
        by_level = state.workspaces[family]
        yield from bind_assign_sparse(by_level, design.outcome_bases.transpose(), expected)
        entries = design.outcome_entries.transpose()
        yield from bind_add(counts, expected, -1.0)
        yield from bind_add_sparse(self.entry_scores, entries, counts)
        # The curvature is bounded by twice the variance, expected · (1 - probability).
        yield from bind_assign(counts, expected, self.probabilities)
        yield from bind_add(expected, counts, -1.0)
        yield from bind_add_sparse(self.entry_curvatures, entries.scale(2), expected)
