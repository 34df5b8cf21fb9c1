"""Columns with a probability for each level."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.kernel.arrays import (
    bind_add,
    bind_assign,
)
from mnarpp.kernel.direct_effects import update_base_levels
from mnarpp.kernel.program import Steps
from mnarpp.model.component import EvaluationState, ModelContext
from mnarpp.model.declarations import (
    Arrays,
    BlockState,
    DesignMatrix,
    ParameterBlock,
    Variable,
    compute_safe_log,
)
from mnarpp.model.families.base import (
    DiscreteFamily,
    MissingCells,
    RowValues,
    sample_by_cluster,
)
from mnarpp.model.priors import Dirichlet
from mnarpp.model.support import check_probabilities
from mnarpp.quantities import Quantity, Role

#: The bound on a log ratio of probabilities, which stands for infinity.
_MAX_LOG_RATIO = 45


class Categorical(DiscreteFamily):
    """The parameter ``log_levels`` is (cluster, level), with the levels of all columns in turn."""

    column_variables = ("level_probabilities",)

    def __init__(self, context: ModelContext, indices: np.ndarray) -> None:
        super().__init__(context, indices)
        starts, k = np.cumsum([0, *(len(c.levels) for c in self.columns)]), self.n_clusters
        self.level_slices = [slice(*span) for span in pairwise(starts)]
        self.shape = (k, starts[-1])
        # One block for all columns with n levels keeps the number of PyMC variables small.
        blocks, n_levels = [], np.diff(starts)
        for n in np.unique(n_levels[n_levels > 1]).tolist():
            levels = starts[:-1][n_levels == n, None] + np.arange(n)
            rows = starts[-1] * np.arange(k)[:, None, None] + levels
            prior = Dirichlet(rows.shape, 1 + context.spec.priors.level_rows / n)
            target = {
                "log_levels": DesignMatrix.create_selection(rows.ravel(), np.arange(rows.size))
            }
            name, bound = f"shares_of_{n}_levels", _MAX_LOG_RATIO
            blocks.append(ParameterBlock(name, prior, target, lower=-bound, upper=bound))
        self.blocks = blocks
        support = partial(check_probabilities, bounds=starts.tolist())
        #: The levels of the columns that have a parent, whose parameters are only a base.
        self.is_child_level = np.repeat(
            np.isin(indices, [e.child for e in context.direct_edges]), n_levels
        )
        self.variable_name = "base_" * self.is_child_level.any().item() + "level_probabilities"
        self.variables = [Variable(self.variable_name, ("level",), support)]
        if self.is_child_level.any():
            self.variables.append(Variable("level_probabilities", ("level",), is_derived=True))
        self.coords = {"level": context.schema.get_level_labels(indices)}

    def create_offsets(self) -> Arrays:
        return {"log_levels": np.zeros(self.shape)}

    def project_parameters(self, parameters: Arrays) -> Arrays:
        flat = parameters["log_levels"].ravel()
        return {b.name: flat[b.design_matrices["log_levels"].rows] for b in self.blocks}

    def standardize_variables(self, variables: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        return {"log_levels": compute_safe_log(variables[self.variable_name], xp)}

    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        return {self.variable_name: xp.exp(parameters["log_levels"])}

    def iterate_quantities(self, variables: Arrays) -> Iterator[tuple[Quantity, np.ndarray]]:
        levels = ((column.name, level) for column in self.columns for level in column.levels)
        for index, (name, level) in enumerate(levels):
            quantity = Quantity(Role.LEVEL_PROBABILITY, "probability", name, level)
            yield quantity, variables["level_probabilities"][..., index]

    def get_support(self, column: int, cells: np.ndarray) -> np.ndarray:
        return np.arange(len(self.columns[column].levels), dtype=float)

    def bind_tabulation(self, state: EvaluationState) -> Steps:
        table = state.lookup_tables[self]
        yield from bind_assign(table.observed_log_probabilities, state.parameters["log_levels"])

    def get_log_levels(self, parameters: Mapping[str, Any], column_index: int, xp: Any) -> Any:
        return parameters["log_levels"][..., self.get_level_slice(column_index)]

    def create_workspace(self, table: EncodedTable) -> np.ndarray | None:
        """Return the expected counts of the children's levels, which direct effects write."""
        return np.zeros(self.shape) if self.is_child_level.any() else None

    def bind_score(self, state: EvaluationState) -> Steps:
        score = state.score["log_levels"]
        yield from bind_assign(score, state.lookup_tables[self].observed_histogram)
        if (expected_counts := state.workspaces[self]) is not None:
            yield from bind_add(score, expected_counts, -1.0)

    def bind_m_step(self, state: EvaluationState, blocks: Mapping[str, BlockState]) -> Steps:
        if (expected_counts := state.workspaces[self]) is None:
            return
        for declaration in self.blocks:
            block, n = blocks[declaration.name], declaration.prior.simplex_size
            firsts = declaration.design_matrices["log_levels"].rows[::n]
            simplexes = np.column_stack([np.arange(len(firsts)), *np.divmod(firsts, self.shape[1])])
            yield partial(
                update_base_levels, simplexes[self.is_child_level[simplexes[:, 2]]], n,
                state.lookup_tables[self].histogram, expected_counts, block.values,
                block.prior_counts, block.updated,
            )  # fmt: skip

    def sample_column(
        self,
        parameters: Arrays,
        column: int,
        labels: np.ndarray,
        rng: np.random.Generator,
        is_missing: bool,
    ) -> np.ndarray:
        probabilities = np.exp(parameters["log_levels"][:, self.level_slices[column]])
        return sample_by_cluster(probabilities, labels, rng)

    def compute_expectations(
        self, state: EvaluationState, cells: MissingCells, rows: RowValues
    ) -> np.ndarray:
        """Return the level probabilities of each column's cells in turn."""
        probabilities = np.exp(state.parameters["log_levels"])
        parts = [
            rows.responsibilities[cells.rows[own]] @ probabilities[:, levels]
            for own, levels in zip(cells.by_column, self.level_slices, strict=True)
        ]
        return np.concatenate(parts, axis=None)

    @classmethod
    def create_example_values(cls, shifts: np.ndarray) -> np.ndarray:
        return 0.1 + 0.7 * np.eye(3)[shifts % 3]

    @classmethod
    def create_simulated_column(
        cls, name: Hashable, kind: str, given: Mapping[str, Any]
    ) -> tuple[Column, Mapping[str, Any]]:
        if np.ndim(probabilities := given["level_probabilities"]) != 2:
            raise InputError(
                t"level_probabilities of {name!r} must be (cluster, level).", "invalid_shape"
            )
        levels = tuple(pd.DataFrame(probabilities).columns.tolist())
        return Column(name, "categorical", levels=levels), given


FAMILY = Categorical
