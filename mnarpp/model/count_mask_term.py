"""The row term of a count column whose missingness has both a slope and predictors."""

from functools import partial

import numpy as np

from mnarpp.kernel.arrays import (
    bind_add,
    bind_assign,
)
from mnarpp.kernel.count import (
    N_COUNT_STATISTICS,
    CountColumns,
    CountWorkspace,
    evaluate_count_rows,
)
from mnarpp.kernel.program import Steps
from mnarpp.kernel.records import ALPHA, ALPHA_ALPHA, ALPHA_BETA, N_LINK_STATISTICS
from mnarpp.model.component import EvaluationState

#: The link statistics in the order of ``MaskOffsets.terms``.
_OFFSET_STATISTICS = [N_COUNT_STATISTICS + index for index in (ALPHA, ALPHA_ALPHA, ALPHA_BETA)]


class CountMaskTerm:
    """The sum over a missing count's values differs in every row, so no look-up table holds it."""

    def __init__(
        self, columns: CountColumns, workspace: CountWorkspace, column: int, cells: np.ndarray
    ) -> None:
        self.columns, self.workspace, self.column = columns, workspace, column
        self.cells, self.kernel_index = cells.copy(), columns.first_column + column
        shape = len(workspace.statistics), len(cells)
        self.log_probabilities = np.empty(shape)
        self.statistics = np.empty((*shape, N_COUNT_STATISTICS + N_LINK_STATISTICS))

    def _get_codes(self, state: EvaluationState) -> slice:
        start = state.mask_offsets.starts[self.kernel_index]
        return slice(start, start + len(self.cells))

    def bind_log_offsets(self, state: EvaluationState, out: np.ndarray) -> Steps:
        parameters, offsets = state.parameters, state.mask_offsets.offsets[self._get_codes(state)]
        yield partial(
            evaluate_count_rows, self.columns, self.column, self.cells, offsets,
            parameters["log_rates"], parameters["log_dispersions"],
            parameters["mechanism_coefficients"], self.workspace.probabilities,
            self.log_probabilities, self.statistics,
        )  # fmt: skip
        yield from bind_add(out, self.log_probabilities)

    def bind_statistics(self, state: EvaluationState, weighted: np.ndarray) -> Steps:
        by_count, by_link = np.split(self.statistics.mT, [N_COUNT_STATISTICS], axis=1)
        totals = self.workspace.row_term_statistics[:, self.column, :, None]
        yield from bind_assign(totals, by_count, weighted[:, None])
        totals = state.statistics.link_statistics[:, self.kernel_index, :, None]
        yield from bind_add(totals, by_link, weighted[:, None])
        for terms, index in zip(state.mask_offsets.terms, _OFFSET_STATISTICS, strict=True):
            own = terms[:, self._get_codes(state)]
            yield from bind_assign(own, self.statistics[..., index], weighted)
