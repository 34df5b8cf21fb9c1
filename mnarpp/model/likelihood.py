"""The likelihood of a table's values and mask. Arguments and results are in the table's order."""

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from mnarpp.data.screening import compute_screening_terms
from mnarpp.data.table import EncodedTable
from mnarpp.kernel.arrays import bind_add, bind_assign, bind_assign_sparse, scatter_values
from mnarpp.kernel.program import Program, Steps
from mnarpp.kernel.records import (
    INTERCEPT_ONLY,
    UNMODELLED,
    WITH_SLOPE,
    KernelConfig,
    KernelParameters,
    RowArrays,
)
from mnarpp.model.component import Component, EvaluationState, LookupTable
from mnarpp.model.declarations import DesignMatrix
from mnarpp.model.direct_terms import DirectDesign, DirectTerm
from mnarpp.model.families.base import RowValues
from mnarpp.model.heavy_tails import ScaleComponents
from mnarpp.model.partitions import Partitions, PassInputs
from mnarpp.model.row_blocks import create_blocked_table, index_missing_cells
from mnarpp.model.row_expansion import RowExpansion
from mnarpp.model.space import ParameterSpace
from mnarpp.model.workspace import allocate_aligned
from mnarpp.parallel import WorkerPool, count_available_cores

#: A pass that costs less than this many uncorrelated cells is too short for threads to help.
_MIN_THREADED_COST = 20_000
_NO_ROW_ARRAYS = RowArrays(
    np.empty((0, 0)), np.empty(0), np.empty((0, 0)), np.empty((0, 0, 0), np.int32),
    np.empty((0, 0, 0)), np.empty(0, np.int64), np.empty((0, 0, 0, 0)),
)  # fmt: skip
#: What copies share. Everything else is working memory.
_SHARED_ATTRIBUTES = (
    "space", "table", "has_nodes", "expansion", "_config", "_copies", "_kernel_table", "_blocked",
    "_direct_design",
)  # fmt: skip


class Likelihood:
    """Evaluates flat parameters on a table. One thread uses it at a time.

    With ``has_nodes``, missing Gaussian cells are not integrated out but take the values given to
    ``set_nodes``, and the likelihood is the joint density of those too.

    Every method takes optional (cluster, row) ``log_offsets``, which are added to the log joint
    densities like a row term without parameters. The ``bind`` methods yield the same computations
    as steps, which read their arguments from the attributes of the same names.

    Attributes
    ----------
    state
        The parameters of the last evaluation, and the statistics of the last density.
    score, node_score
        After ``evaluate_density``: the gradient in the flat parameters and in the nodes.
    """

    def __init__(self, space: ParameterSpace, table: EncodedTable, has_nodes: bool = False) -> None:
        has_nodes = has_nodes and space.gaussian is not None
        self.space, self.table, self.has_nodes = space, table, has_nodes
        # A row term evaluates the masks that have predictors and no slope.
        modes = space.mask_modes.copy()
        modes[(modes == INTERCEPT_ONLY) & space.missingness.is_predicted] = UNMODELLED
        if has_nodes:
            gaussian = modes[: len(space.schema.continuous)]
            gaussian[gaussian == INTERCEPT_ONLY] = WITH_SLOPE
        self._config = KernelConfig(
            modes, space.link.is_logistic, space.is_correlated, space.n_clusters
        )
        effects = space.direct_effects
        #: With direct effects, the kernel's rows are the copies of this expansion.
        self.expansion = RowExpansion(table, effects.parents) if effects else None
        self._copies = self.expansion if self.expansion and self.expansion.has_copies else None
        self._kernel_table = self.expansion.table if self.expansion else table
        sources = self._copies.sources if self._copies else None
        self._blocked = create_blocked_table(space, self._kernel_table, has_nodes, sources)
        self._direct_design = None
        if effects and self.expansion:
            self._direct_design = DirectDesign(effects, self.expansion, self._blocked)
        self._allocate_buffers(table.row_weights)

    def __getstate__(self) -> tuple[dict[str, Any], np.ndarray]:
        return {name: getattr(self, name) for name in _SHARED_ATTRIBUTES}, self.row_weights

    def __setstate__(self, state: tuple[dict[str, Any], np.ndarray]) -> None:
        vars(self).update(state[0])
        blocks = self._blocked.blocks._replace(row_weights=self._blocked.blocks.row_weights.copy())
        if self.has_nodes or self.space.transforms or self.expansion:
            blocks = blocks._replace(values=blocks.values.copy())
        self._blocked = self._blocked._replace(blocks=blocks)
        self._allocate_buffers(state[1])

    def copy_for_thread(self) -> Likelihood:
        """Return the same likelihood with its own working memory."""
        return copy.copy(self)

    @property
    def is_partitioned(self) -> bool:
        return len(self._partitions) > 1

    @property
    def benefits_from_threads(self) -> bool:
        """Whether a pass is long enough for concurrent ones to outweigh contention for the GIL."""
        modes, d = self._config.mask_modes, len(self.space.schema.continuous)
        n_sloped = int((modes[:d] == WITH_SLOPE).sum())
        row_cost = d * (1 + 2 * self.space.is_correlated) + 9 * n_sloped + 3 * (len(modes) - d)
        row_cost += 3 * int(self.space.missingness.is_predicted.sum())
        return self._kernel_table.n_rows * self.space.n_components * row_cost > _MIN_THREADED_COST

    @contextmanager
    def use_available_cores(self) -> Iterator[None]:
        """Share the partitions of a large table between threads within the block."""
        serial_pool = self._partitions.pool
        cores = count_available_cores() if self.is_partitioned else 1
        try:
            with WorkerPool(None, cores=cores) as self._partitions.pool:
                yield
        finally:
            self._partitions.pool = serial_pool

    @cached_property
    def log_jacobians(self) -> np.ndarray:
        """(row,): what converts a standardized log-likelihood to the table's units."""
        terms, table = np.zeros(self.table.n_rows), self.table
        for j in table.schema.continuous:
            column = table.schema.columns[j]
            own = column.transform.compute_log_jacobian(table.values[:, j]) - np.log(column.scale)
            terms += np.where(table.missing[:, j], 0, own)
        return terms + compute_screening_terms(table)

    def evaluate_density(
        self, parameters: np.ndarray, log_offsets: np.ndarray | None = None, has_rows: bool = False
    ) -> float:
        """Return the standardized log-likelihood, and compute the statistics and the score.

        ``has_rows`` adds ``row_log_likelihood`` and, with offsets, their gradient ``offset_score``.
        """
        bind = partial(self.bind_density, has_rows=has_rows)
        self._run_program(("density", has_rows), bind, parameters, log_offsets)
        return float(self.state.statistics.log_likelihood[0])

    def compute_rows(
        self,
        parameters: np.ndarray,
        log_offsets: np.ndarray | None = None,
        has_cell_moments: bool = False,
    ) -> RowValues:
        """Return each row's log-likelihood and responsibilities, and optionally cell moments."""
        rows = self._moment_rows if has_cell_moments else self._membership_rows
        bind = partial(self._bind_rows, rows)
        self._run_program(("rows", has_cell_moments), bind, parameters, log_offsets)
        by_component = by_copy = rows.responsibilities.copy()
        moments = rows.cell_moments.copy()
        if has_cell_moments and (term := self._inputs.direct_term):
            indices = self._cell_indices[:, term.design.columns]
            moments[0][:, indices[indices >= 0]] += term.shifts[indices >= 0]
        if copies := self._copies:
            by_component = copies.sum_copies(by_copy := by_copy * copies.shares)
            moments = copies.merge_cell_moments(moments, by_copy) if moments.size else moments
        by_cluster = by_component
        if self._components:
            by_cluster = by_component.reshape(-1, self.space.n_clusters, self.table.n_rows).sum(0)
        log_likelihood = self.row_log_likelihood + self.log_jacobians
        return RowValues(log_likelihood, by_cluster.T, moments, by_component.T, by_copy)

    def compute_row_log_likelihood(
        self, parameters: np.ndarray, log_offsets: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each row's log-likelihood alone, which is faster than ``compute_rows``."""
        bind = partial(self._bind_rows, _NO_ROW_ARRAYS)
        self._run_program("log_likelihood", bind, parameters, log_offsets)
        return self.row_log_likelihood + self.log_jacobians

    def set_nodes(self, standardized: np.ndarray) -> None:
        """Set the missing Gaussian cells, in row-major order."""
        self.nodes[:] = standardized
        self._get_program("nodes", self.bind_nodes)()

    def set_row_weights(self, row_weights: np.ndarray) -> None:
        """Change the row weights of the statistics."""
        self.row_weights[:] = row_weights
        self._get_program("row_weights", self.bind_row_weights)()

    def _get_program(self, key: Hashable, bind: Callable[[], Steps]) -> Program:
        if key not in self._programs:
            self._programs[key] = Program(bind())
        return self._programs[key]

    def _run_program(
        self,
        key: Hashable,
        bind: Callable[[bool], Steps],
        parameters: np.ndarray,
        log_offsets: np.ndarray | None,
    ) -> None:
        self.parameters[:] = parameters
        if has_offsets := log_offsets is not None:
            self.log_offsets[:] = log_offsets
        self._get_program((key, has_offsets), partial(bind, has_offsets))()

    def bind_nodes(self) -> Steps:
        values = self._blocked.blocks.values.ravel()
        yield partial(scatter_values, *self._node_cells[:2], self.nodes, values)

    def bind_row_weights(self) -> Steps:
        """Yield the steps that give the kernel the weights of its rows."""
        blocks, weights = self._blocked.blocks, self.state.row_weights
        if copies := self._copies:
            yield from bind_assign_sparse(weights, copies.selection, self.row_weights)
            yield from bind_assign(weights, weights, copies.shares)
        positions = np.flatnonzero(self._blocked.is_row)
        rows = blocks.row_indices.ravel()[positions].astype(np.int64)
        yield partial(scatter_values, positions, rows, weights, blocks.row_weights.ravel())

    def bind_density(self, has_offsets: bool, has_rows: bool = False) -> Steps:
        """Yield the steps of ``evaluate_density``."""
        state, copies, rows = self.state, self._copies, self._score_rows
        has_offset_score = has_rows and has_offsets
        if has_responsibilities := has_offset_score or bool(self._row_terms):
            rows = rows._replace(responsibilities=self._membership_rows.responsibilities)
        yield from self._bind_pass(rows, has_offsets, True, has_rows)
        if self.has_nodes:
            # Each block has its gradients, and then as many curvatures.
            cells, block_size = self._node_cells, rows.value_scores[0, 0].size
            gradients = cells._replace(rows=cells.rows + cells.rows // block_size * block_size)
            by_cell = rows.value_scores.ravel()
            yield from bind_assign_sparse(self.node_score, gradients.transpose(), by_cell)
        if has_responsibilities:
            shape = -1, self.space.n_clusters, len(state.row_weights)
            weighted, *wide = by_scale = rows.responsibilities.reshape(shape)
            if wide:
                yield from bind_add(weighted, by_scale[1:])
            yield from bind_assign(weighted, weighted, state.row_weights)
            for term in self._row_terms:
                yield from term.bind_statistics(state, weighted)
            if has_offset_score and copies:
                by_row = copies.selection.transpose()
                yield from bind_assign_sparse(self.offset_score, by_row, weighted)
            elif has_offset_score:
                yield from bind_assign(self.offset_score, weighted)
        for component in self.space.components:
            yield from component.bind_score(state)

    def _bind_rows(self, rows: RowArrays, has_offsets: bool) -> Steps:
        # The cell moments are computed with the statistics.
        return self._bind_pass(rows, has_offsets, rows.cell_moments.size > 0, True)

    def _bind_pass(
        self, rows: RowArrays, has_offsets: bool, has_statistics: bool, has_rows: bool
    ) -> Steps:
        """``has_rows`` also writes ``row_log_likelihood``."""
        copies = self._copies
        yield from self._bind_inputs(has_offsets)
        if self._row_terms or has_offsets:
            offsets = self._total_offsets if self._row_terms else self.log_offsets
            rows = rows._replace(log_offsets=offsets)
        if has_rows:
            by_copy = np.empty(len(copies.sources)) if copies else self.row_log_likelihood
            rows = rows._replace(log_likelihood=by_copy)
        yield from self._partitions.bind_pass(self._inputs, rows, has_statistics)
        if self._components and has_statistics:
            yield from self._components.bind_folding()
        if has_rows and copies:
            first_copies = DesignMatrix.create_selection(
                np.arange(len(copies.starts)), copies.starts
            )
            yield from bind_assign_sparse(self.row_log_likelihood, first_copies, by_copy)

    def _bind_inputs(self, has_offsets: bool) -> Steps:
        """Yield the steps that compute what a pass reads from the parameters."""
        for family in self._blocked.family_codes:
            yield from family.bind_tabulation(self.state)
        if self._row_terms:
            total = self._total_offsets
            if has_offsets and self._copies:
                yield from bind_assign_sparse(total, self._copies.selection, self.log_offsets)
            else:
                yield from bind_assign(total, self.log_offsets if has_offsets else 0.0)
            for term in self._row_terms:
                yield from term.bind_log_offsets(self.state, total)
        if self._components:
            yield from self._components.bind_expansion()

    @cached_property
    def log_offsets(self) -> np.ndarray:
        return np.zeros((self.space.n_clusters, self.table.n_rows))

    @cached_property
    def offset_score(self) -> np.ndarray:
        return np.zeros_like(self.log_offsets)

    @cached_property
    def row_log_likelihood(self) -> np.ndarray:
        """(row,): standardized."""
        return np.zeros(self.table.n_rows)

    @cached_property
    def _total_offsets(self) -> np.ndarray:
        return np.zeros((self.space.n_clusters, self._kernel_table.n_rows))

    @cached_property
    def _membership_rows(self) -> RowArrays:
        shape = self.space.n_components, self._kernel_table.n_rows
        return _NO_ROW_ARRAYS._replace(responsibilities=np.empty(shape))

    @cached_property
    def _moment_rows(self) -> RowArrays:
        moments = np.empty((2, self.space.n_components, int((self._cell_indices >= 0).sum())))
        return self._membership_rows._replace(cell_indices=self._cell_indices, cell_moments=moments)

    @cached_property
    def _cell_indices(self) -> np.ndarray:
        return index_missing_cells(
            self._blocked, self._kernel_table.missing[:, self.space.schema.continuous]
        )

    @cached_property
    def _node_cells(self) -> DesignMatrix:
        """From the nodes to the flattened values of the blocks, the padding included."""
        indices = self._cell_indices
        # The padding repeats a block's last row, and overwrites its results.
        lengths = self._blocked.is_row.sum(axis=1)[:, None, None]
        indices = np.take_along_axis(
            indices, np.minimum(np.arange(indices.shape[2]), lengths - 1), 2
        )
        positions = np.flatnonzero(indices >= 0)
        cells = indices.ravel()[positions].astype(np.int64)
        nodes = self._copies.cell_sources[cells] if self._copies else cells
        return DesignMatrix.create_selection(positions, nodes)

    def _allocate_buffers(self, row_weights: np.ndarray) -> None:
        space, k, layout = self.space, self.space.n_clusters, self.space.layout.parameters
        self._programs: dict[Hashable, Program] = {}
        self._partitions = Partitions(self._config, self._blocked, space.n_components)
        self.parameters, self.score = np.zeros((2, layout.size))
        self.row_weights = kernel_weights = row_weights.astype(float)
        if self._copies:
            kernel_weights = kernel_weights[self._copies.sources] * self._copies.shares
        n_nodes = self.table.missing[:, space.schema.continuous].sum() if self.has_nodes else 0
        self.nodes, self.node_score = np.zeros((2, n_nodes))

        named, statistics = layout.unpack_arrays(self.parameters), self._partitions.statistics
        lookup = np.zeros(len(self._blocked.lookup_layout.mask_indices))
        parameters = KernelParameters(
            log_weights=named["log_weights"],
            means=named.get("means", np.empty((k, 0))),
            log_precisions=named.get("log_precisions", np.empty((k, 0))),
            precision_factors=named.get("precision_factors", np.empty((k, 0, 0))),
            mechanism_coefficients=named["mechanism_coefficients"],
            lookup=lookup,
        )
        self._components, wide_statistics = None, []
        if space.heavy_tails:
            self._components = components = ScaleComponents(named, parameters, statistics)
            parameters = components.kernel_parameters
            statistics, wide_statistics = components.statistics, components.wide_statistics

        rows, (n_blocks, d, width) = _NO_ROW_ARRAYS, self._blocked.blocks.values.shape
        scored = np.arange(d) if self.has_nodes else space.transformed
        if design := self._direct_design:
            scored = np.union1d(scored, design.columns)
        if len(scored):
            scores = allocate_aligned((n_blocks, 2, d, width))
            rows = rows._replace(scored_columns=scored, value_scores=scores)
        workspaces = {c: c.create_workspace(self._kernel_table) for c in space.components}
        if design:
            workspaces[design.effects] = DirectTerm(design, rows.value_scores)
        tables: dict[Component, LookupTable] = {
            family: LookupTable(
                starts,
                values,
                lookup[entries].reshape(k, -1),
                statistics.histogram[entries].reshape(k, -1),
            )
            for family, (entries, starts, values) in self._blocked.family_codes.items()
        }
        mask_offsets = workspaces[space.missingness].mask_offsets
        self.state = EvaluationState(
            named, statistics, layout.unpack_arrays(self.score), workspaces, tables, mask_offsets,
            wide_statistics, kernel_weights,
        )  # fmt: skip
        transformed = space.transforms.bind_parameters(named) if space.transforms else None
        direct_term = workspaces[design.effects] if design else None
        self._inputs = PassInputs(parameters, mask_offsets, transformed, direct_term)
        # The missingness is first, because a family's term can read its offsets.
        self._row_terms = [
            term for c in space.components[::-1] for term in c.get_row_terms(workspaces[c])
        ]
        self._score_rows = rows
