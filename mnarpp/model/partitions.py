"""One thread's pass over the blocks of a table, in partitions that cores can share."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mnarpp.kernel.arrays import bind_add, bind_assign
from mnarpp.kernel.e_step import run_e_step
from mnarpp.kernel.program import Program, Steps
from mnarpp.kernel.records import (
    Blocks,
    KernelConfig,
    KernelParameters,
    MaskOffsets,
    RowArrays,
    Statistics,
    Workspace,
)
from mnarpp.kernel.shapes import TransformedColumns, sum_transform_terms, transform_blocks
from mnarpp.model.direct_terms import DirectTerm
from mnarpp.model.row_blocks import BlockedTable
from mnarpp.model.workspace import allocate_workspace
from mnarpp.parallel import WorkerPool

#: The split depends on the table alone, so sums round identically on any number of cores.
_PARTITION_BLOCKS = 40
_MAX_PARTITIONS = 16


class PassInputs(NamedTuple):
    """The arrays that a pass reads, besides the table."""

    parameters: KernelParameters
    mask_offsets: MaskOffsets
    transformed_columns: TransformedColumns | None
    direct_term: DirectTerm | None


class _Partition(NamedTuple):
    """A range of blocks with its own working memory."""

    span: slice
    workspace: Workspace
    statistics: Statistics
    statistics_buffer: np.ndarray


class Partitions:
    """The working memory of a pass. ``pool`` runs the partitions, if there are several."""

    def __init__(self, config: KernelConfig, blocked: BlockedTable, n_components: int) -> None:
        self.config, self.blocked, self.pool = config, blocked, WorkerPool(None, cores=1)
        n_blocks = len(blocked.blocks.sizes)
        n = min(max(1, n_blocks // _PARTITION_BLOCKS), _MAX_PARTITIONS)
        sizes = len(blocked.lookup_layout.mask_indices), blocked.raw_values.shape[1]
        self._partitions = [
            _Partition(span, *allocate_workspace(config, n_components, self._slice(span), *sizes))
            for span in (slice(*ends) for ends in pairwise(np.arange(n + 1) * n_blocks // n))
        ]
        #: After a pass: the sums over all partitions.
        self.statistics = self._partitions[0].statistics

    def __len__(self) -> int:
        return len(self._partitions)

    def _slice(self, span: slice) -> Blocks:
        return Blocks(*(array[span] for array in self.blocked.blocks))

    def bind_pass(self, inputs: PassInputs, rows: RowArrays, has_statistics: bool) -> Steps:
        first, *others = self._partitions
        bind = partial(self._bind_partition, inputs, rows, has_statistics)
        if not others:
            yield from bind(first)
            return
        programs = [Program(bind(own)) for own in self._partitions]
        yield partial(self._run_programs, programs)
        for other in others if has_statistics else ():
            yield from bind_add(first.statistics_buffer, other.statistics_buffer)

    def _run_programs(self, programs: list[Program]) -> None:
        self.pool.map(lambda _, program: program(), programs)

    def _bind_partition(
        self, inputs: PassInputs, rows: RowArrays, has_statistics: bool, partition: _Partition
    ) -> Steps:
        span, workspace, statistics, statistics_buffer = partition
        parameters, mask_offsets, transformed, term = inputs
        blocks, raw = self._slice(span), self.blocked.raw_values[span]
        rows = rows._replace(
            cell_indices=rows.cell_indices[span], value_scores=rows.value_scores[span]
        )
        if transformed:
            yield partial(transform_blocks, transformed, blocks, raw)
        shifted = []
        for index, column in enumerate(term.design.columns) if term else ():
            assert term
            values = blocks.values[:, column]
            shifted.append((values, unshifted := np.empty(values.shape)))
            yield from bind_assign(unshifted, values)
            yield from bind_add(values, term.shifts[span, index], -1.0)
        yield partial(
            run_e_step, self.config, blocks, self.blocked.lookup_layout, parameters, mask_offsets,
            rows, workspace, statistics, statistics_buffer[: None if has_statistics else 0],
        )  # fmt: skip
        for values, unshifted in shifted:
            yield from bind_assign(values, unshifted)
        if transformed:
            buffers = workspace.row_buffers
            yield partial(sum_transform_terms, transformed, blocks, raw, rows, buffers, statistics)
