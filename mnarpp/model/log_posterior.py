"""The function that EM maximizes and NUTS samples: log-likelihood plus log prior, of a vector."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.kernel.arrays import (
    bind_assign,
)
from mnarpp.kernel.coordinates import (
    compute_log_prior_and_gradient,
    constrain_vector,
    update_simplexes,
)
from mnarpp.kernel.em import CompiledObjective
from mnarpp.kernel.program import Program, Steps
from mnarpp.model.borrowing import BorrowedPrior, estimate_borrowed_prior
from mnarpp.model.collapse import find_collapsed_variances
from mnarpp.model.declarations import BlockState
from mnarpp.model.families.base import RowValues
from mnarpp.model.likelihood import Likelihood
from mnarpp.model.space import ParameterSpace


class LogPosterior:
    """Evaluates vectors on a table. One thread uses it at a time.

    ``method`` selects the prior, as in ``ParameterLayout.create_pseudo_counts``. Values are on the
    standardized scale, so they do not depend on the columns' units. The prior of the
    structure's ``borrowing`` columns is estimated at the vector ``mode``, and is absent without it.
    """

    def __init__(
        self,
        space: ParameterSpace,
        table: EncodedTable,
        method: str,
        has_nodes: bool = False,
        mode: np.ndarray | None = None,
    ) -> None:
        self.space, self.table, self.method = space, table, method
        self.likelihood = Likelihood(space, table, has_nodes)
        #: The vector from which random starts take their first M-step, and keep their shapes.
        self.initial = space.layout.initial.copy()
        self.borrowed_prior: BorrowedPrior | None = None
        self._allocate_buffers()
        if mode is not None and self.has_borrowing:
            self.estimate_borrowing(mode)

    @property
    def has_borrowing(self) -> bool:
        return bool(self.space.structure.borrowing) and self.method != "ml"

    def estimate_borrowing(self, x: np.ndarray, is_tied: bool = False) -> None:
        """Estimate the prior of the structure's ``borrowing`` columns at ``x``, and apply it."""
        space, table = self.space, self.table
        marginal = LogPosterior(space, table, "ml") if self.likelihood.has_nodes else self
        self.borrowed_prior = estimate_borrowed_prior(
            space, space.constrain_vector(x), table, marginal.compute_responsibilities(x), is_tied
        )
        self._allocate_buffers()

    def create_prior_objective(self) -> LogPosterior:
        """Return the log prior alone, as the log posterior of one row of weight 0."""
        row = replace(self.table.take_rows(np.arange(1)), row_weights=np.zeros(1))
        other = LogPosterior(self.space, row, self.method)
        other.borrowed_prior = self.borrowed_prior
        other._allocate_buffers()
        return other

    def __getstate__(self) -> dict[str, Any]:
        names = "space", "table", "method", "initial", "borrowed_prior", "likelihood"
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, likelihood=state["likelihood"].copy_for_thread())
        self._allocate_buffers()

    def copy_for_thread(self) -> LogPosterior:
        """Return the same objective with its own working memory."""
        return copy.copy(self)

    def _allocate_buffers(self) -> None:
        layout = self.space.layout
        self._mapping, self._prior = layout.mapping, layout.create_pseudo_counts(self.method)
        if self.borrowed_prior:
            self.borrowed_prior.update_pseudo_counts(self._prior)
        self._x, self._gradient, self._updated = self._rows = np.empty((3, self.space.size))
        #: The log posterior and the log-likelihood.
        self._totals = np.zeros(2)
        self._density_programs: dict[bool, Program] = {}
        self._m_step_program: Program | None = None
        self._values, self._work = np.empty(layout.values.size), np.empty((2, layout.values.size))
        by_value = self._values, self._prior.counts, self._prior.rates, self._prior.precisions
        self._blocks = {
            name: BlockState(
                self._gradient[span],
                self._updated[span],
                *(array[layout.values.slices[name]] for array in by_value),
            )
            for name, span in layout.coordinates.slices.items()
        }

    @property
    def prior_precisions(self) -> np.ndarray:
        """Of each coordinate's normal prior, and 0 for the others."""
        return self._prior.precisions[self._mapping.value_indices]

    def fix_coordinates(self, indices: np.ndarray, values: np.ndarray) -> None:
        """Replace the normal priors of these coordinates by near point masses."""
        value_indices = self._mapping.value_indices[indices]
        self._prior.centres[value_indices], self._prior.precisions[value_indices] = values, 1e9

    def evaluate_density(
        self, x: np.ndarray, gradient: np.ndarray, log_offsets: np.ndarray | None = None
    ) -> float:
        """Return the value at ``x``, and write its ``gradient``. ``Likelihood`` has the offsets."""
        self._x[:] = x
        if log_offsets is not None:
            self.likelihood.log_offsets[:] = log_offsets
        self._get_density_program(log_offsets is not None)()
        gradient[:] = self._gradient
        return float(self._totals[0])

    @property
    def log_likelihood(self) -> float:
        """Of the last evaluation."""
        return float(self._totals[1])

    def compute_m_step(self, out: np.ndarray) -> None:
        """Write the M-step from the last evaluation, whose statistics it may overwrite."""
        self._get_m_step_program()()
        out[:] = self._updated

    def compile_programs(self) -> CompiledObjective:
        """Return the evaluation and the M-step, valid until the prior is estimated again."""
        programs = self._get_density_program(False), self._get_m_step_program()
        return CompiledObjective(programs[0].code, programs[1].code, self._rows, self._totals)

    def _get_density_program(self, has_offsets: bool) -> Program:
        if has_offsets not in self._density_programs:
            self._density_programs[has_offsets] = Program(self._bind_density(has_offsets))
        return self._density_programs[has_offsets]

    def _get_m_step_program(self) -> Program:
        self._m_step_program = self._m_step_program or Program(self._bind_m_step())
        return self._m_step_program

    def _bind_density(self, has_offsets: bool) -> Steps:
        likelihood, mapping = self.likelihood, self._mapping
        yield partial(constrain_vector, mapping, self._x, self._values, likelihood.parameters)
        yield from likelihood.bind_density(has_offsets)
        yield from bind_assign(self._totals, likelihood.state.statistics.log_likelihood)
        if self.borrowed_prior:
            yield from self.borrowed_prior.bind_statistics(likelihood.state, self._totals[:1])
        yield partial(
            compute_log_prior_and_gradient, mapping, self._prior, self._values, likelihood.score,
            self._work, self._gradient, self._totals,
        )  # fmt: skip

    def _bind_m_step(self) -> Steps:
        state, simplexes = self.likelihood.state, self._mapping.simplexes
        yield partial(update_simplexes, simplexes, self._work[0], self._x, self._updated)
        if self.borrowed_prior:
            yield partial(self.borrowed_prior.damp_statistics, state)
        for component in self.space.components:
            yield from component.bind_m_step(state, self._blocks)

    def find_collapsed_variances(self) -> np.ndarray:
        """Return a (cluster, Gaussian column) mask of the collapses at the last evaluation."""
        if (family := self.space.gaussian) is None:
            return np.empty((self.space.n_clusters, 0), bool)
        state, has_prior = self.likelihood.state, self.method != "ml"
        return find_collapsed_variances(family, self.table, state, has_prior)

    def find_collapsed_columns(self) -> np.ndarray:
        """Return the indices of the columns with a collapsed cluster at the last evaluation."""
        return self.space.schema.continuous[self.find_collapsed_variances().any(axis=0)]

    def compute_responsibilities(self, x: np.ndarray) -> np.ndarray:
        """Return the (row, cluster) membership probabilities at ``x``."""
        return self.compute_rows(x).responsibilities

    def compute_rows(self, x: np.ndarray) -> RowValues:
        return self.likelihood.compute_rows(self.space.layout.constrain_coordinates(x)[1])
