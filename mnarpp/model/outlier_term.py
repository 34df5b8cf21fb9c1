"""The row term that counts outlying and censored cells as observed in the mask."""

from functools import partial

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.kernel.arrays import (
    bind_add,
    bind_add_sparse,
    bind_assign_sparse,
)
from mnarpp.kernel.mask_terms import tabulate_log_odds
from mnarpp.kernel.program import Steps
from mnarpp.kernel.records import ALPHA
from mnarpp.model.component import EvaluationState, ModelContext
from mnarpp.model.declarations import DesignMatrix


class OutlierTerm:
    """The kernel takes such a cell as missing; this multiplies by the odds of observed."""

    def __init__(self, context: ModelContext, rows: np.ndarray, columns: np.ndarray) -> None:
        self.is_logistic = context.link.is_logistic
        self.cells = DesignMatrix.create_selection(rows, columns).scale(-1)
        #: (2, cluster, column): the log odds of missing, and their derivatives.
        self.log_odds = np.empty((2, context.spec.n_clusters, len(context.mask_modes)))

    def bind_log_offsets(self, state: EvaluationState, out: np.ndarray) -> Steps:
        coefficients = state.parameters["mechanism_coefficients"]
        yield partial(tabulate_log_odds, coefficients, self.is_logistic, self.log_odds)
        yield from bind_add_sparse(out, self.cells, self.log_odds[0])

    def bind_statistics(self, state: EvaluationState, weighted: np.ndarray) -> Steps:
        """Correct the score. The curvature only scales a step."""
        counts = np.empty_like(self.log_odds[1])
        yield from bind_assign_sparse(counts, self.cells.transpose(), weighted)
        yield from bind_add(state.statistics.link_statistics[..., ALPHA], counts, self.log_odds[1])


def create_outlier_terms(
    context: ModelContext, table: EncodedTable, is_tabulated: np.ndarray
) -> list[OutlierTerm]:
    """Return the term, if any of the kernel's columns with ``is_tabulated`` has such cells."""
    if table.outlying_values is None and table.censoring is None:
        return []
    is_outlying = (table.missing & ~table.mask)[:, context.schema.kernel_order]
    rows, columns = np.nonzero(is_outlying & is_tabulated)
    return [OutlierTerm(context, rows, columns)] if len(rows) else []
