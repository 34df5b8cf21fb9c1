"""The interfaces that a family implements."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mnarpp.data.censoring import Censoring
from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable
from mnarpp.kernel.program import Steps
from mnarpp.kernel.records import WITH_SLOPE
from mnarpp.model.component import Component, EvaluationState, ModelContext
from mnarpp.model.declarations import Arrays


class MissingCells(NamedTuple):
    """The missing cells of one family, in row-major order. Columns count within the family."""

    rows: np.ndarray
    columns: np.ndarray
    #: For each column, the indices of its cells.
    by_column: list[np.ndarray]
    #: (cell,) limits, if any of the cells is censored.
    censoring: Censoring | None = None


class RowValues(NamedTuple):
    """What an E-step gives for each row, in the table's order."""

    log_likelihood: np.ndarray  # (row,), in the table's units
    responsibilities: np.ndarray  # (row, cluster)
    #: (2, component, cell): standardized means and variances of the missing Gaussian cells.
    #: Those of a censored cell are of the normal that its limit truncates.
    cell_moments: np.ndarray
    #: (row, component). With heavy tails, components K + k and 2K + k are wide parts of cluster k.
    component_responsibilities: np.ndarray
    #: (component, copy): each row's distribution over those and its copies in a ``RowExpansion``.
    copy_responsibilities: np.ndarray


class Family(Component):
    """The distribution of all the columns of one family. Column indices count within it."""

    #: The variables that ``mp.simulate`` takes by column. The first one defines the columns.
    column_variables: ClassVar[tuple[str, ...]]
    #: Of the names that ``mp.simulate`` gives to unnamed columns.
    column_prefix: ClassVar[str] = "v"

    def __init__(self, context: ModelContext, indices: np.ndarray) -> None:
        super().__init__(context)
        schema = context.schema
        #: The columns' indices in the table, and their range in the kernel's order.
        self.indices, self.columns = indices, schema.get_columns(indices)
        first = int(np.flatnonzero(schema.kernel_order == indices[0])[0])
        self.kernel_slice = slice(first, first + len(indices))
        self.labels = schema.get_labels(indices)
        self.centres, self.scales = schema.centres[indices], schema.scales[indices]
        self.has_slope = context.mask_modes[self.kernel_slice] == WITH_SLOPE

    def find_missing_cells(self, table: EncodedTable) -> MissingCells:
        rows, columns = np.nonzero(table.missing[:, self.indices])
        ends = np.cumsum(np.bincount(columns, minlength=len(self.indices)))
        by_column = np.split(np.argsort(columns, kind="stable"), ends[:-1])
        own = table.get_censoring(self.indices)
        return MissingCells(rows, columns, by_column, own and own.select_cells((rows, columns)))

    @abstractmethod
    def sample_values(
        self, parameters: Arrays, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return new (row, column) values on the model scale, for rows of these clusters."""

    @abstractmethod
    def sample_missing(
        self,
        parameters: Arrays,
        values: np.ndarray,
        labels: np.ndarray,
        rng: np.random.Generator,
        offsets: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the (row, column) values with each NaN sampled, given that it is missing.

        ``labels`` are components, as in ``RowValues``. ``offsets`` are what predictors add to
        the linear predictors of columns with a slope.
        """

    @abstractmethod
    def compute_expectations(
        self, state: EvaluationState, cells: MissingCells, rows: RowValues
    ) -> np.ndarray:
        """Return each cell's mean in the table's units, or each column's (cell, level) shares."""

    def compute_quantiles(
        self, variables: Arrays, column: int, probabilities: np.ndarray
    ) -> np.ndarray:
        """Return a numeric column's quantiles; (probability, 1) broadcasts against clusters."""
        raise NotImplementedError

    @classmethod
    @abstractmethod
    def create_example_values(cls, shifts: np.ndarray) -> np.ndarray:
        """Return the first of ``column_variables`` for one simulated column.

        ``shifts`` are (cluster,) non-negative integers that set clusters apart.
        """

    @classmethod
    def create_simulated_column(
        cls, name: Hashable, kind: str, given: Mapping[str, Any]
    ) -> tuple[Column, Mapping[str, Any]]:
        """Return a column, and those of its ``column_variables`` that it has, defaults included."""
        return Column(name, kind), given


class SlopeSupport(Family):
    """A family whose values can enter the probability of their being missing."""

    @abstractmethod
    def compute_moments(self, parameters: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """Return the standardized (cluster, column) means and variances."""

    @abstractmethod
    def match_moments(
        self, parameters: Arrays, means: np.ndarray, variance_ratios: np.ndarray
    ) -> Arrays:
        """Return the parameters that change for these means and these factors of the variances."""

    @abstractmethod
    def compute_missing_rates(self, parameters: Arrays) -> np.ndarray:
        """Return the (..., cluster, column) P(missing), averaged over the values."""


class DiscreteFamily(Family):
    """A family of independent columns that the kernel evaluates by look-up.

    Its ``LookupTable`` is ``state.lookup_tables[self]``.
    """

    def get_support(self, column: int, cells: np.ndarray) -> np.ndarray:
        """Return the sorted values that get a code: by default, those that occur."""
        return np.unique(cells[~np.isnan(cells)])

    @abstractmethod
    def bind_tabulation(self, state: EvaluationState) -> Steps:
        """Yield the steps that write the log probabilities of the look-up table."""

    @abstractmethod
    def sample_column(
        self,
        parameters: Arrays,
        column: int,
        labels: np.ndarray,
        rng: np.random.Generator,
        is_missing: bool,
    ) -> np.ndarray:
        """Return a value for each of these clusters, given that it is missing if ``is_missing``."""

    def get_level_slice(self, column_index: int) -> slice:
        """Return the range of a table's column among the levels of this family's columns."""
        column = int(np.searchsorted(self.indices, column_index))
        start = sum(len(other.levels) for other in self.columns[:column])
        return slice(start, start + len(self.columns[column].levels))

    def get_log_levels(self, parameters: Mapping[str, Any], column_index: int, xp: Any) -> Any:
        """Return the (..., cluster, level) log probabilities of a table's column with levels."""
        raise NotImplementedError

    def compute_missing_means(self, parameters: Arrays) -> np.ndarray:
        """Return the (cluster, column) mean of a missing value."""
        raise NotImplementedError

    def sample_values(
        self, parameters: Arrays, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        columns = range(len(self.columns))
        return np.array([self.sample_column(parameters, c, labels, rng, False) for c in columns]).T

    def sample_missing(
        self,
        parameters: Arrays,
        values: np.ndarray,
        labels: np.ndarray,
        rng: np.random.Generator,
        offsets: np.ndarray | None = None,
    ) -> np.ndarray:
        filled, labels = values.copy(order="F"), labels % self.n_clusters
        for column, cells in enumerate(filled.T):
            rows = np.flatnonzero(np.isnan(cells))
            cells[rows] = self.sample_column(parameters, column, labels[rows], rng, True)
        return filled

    def compute_expectations(
        self, state: EvaluationState, cells: MissingCells, rows: RowValues
    ) -> np.ndarray:
        return (rows.responsibilities @ self.compute_missing_means(state.parameters))[cells[:2]]


def sample_by_cluster(
    distributions: Any, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return an index for each label, from that cluster's vector of probabilities."""
    indices = np.empty(len(labels), int)
    for k, probabilities in enumerate(distributions):
        rows, cumulative = np.flatnonzero(labels == k), np.cumsum(probabilities)
        indices[rows] = np.searchsorted(cumulative, rng.random(len(rows)) * cumulative[-1])
    return indices
