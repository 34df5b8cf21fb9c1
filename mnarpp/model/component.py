"""The interface of a model's parts: the mixing weights, each family, and the missingness."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from mnarpp.data.schema import Schema
from mnarpp.data.table import EncodedTable
from mnarpp.kernel.program import Steps
from mnarpp.kernel.records import MaskOffsets, Statistics
from mnarpp.model.declarations import Arrays, BlockState, ParameterBlock, Variable
from mnarpp.model.direct_graph import DirectEdge
from mnarpp.model.links import Link
from mnarpp.model.predictors import PredictedColumn
from mnarpp.quantities import Quantity
from mnarpp.spec.mixture import Mixture


class ModelContext(NamedTuple):
    """What every component is built from."""

    spec: Mixture
    schema: Schema
    link: Link
    #: (column,) in the kernel's order: UNMODELLED, INTERCEPT_ONLY or WITH_SLOPE.
    mask_modes: np.ndarray
    #: The columns whose missingness has predictors, each after those that predict it.
    predicted: Sequence[PredictedColumn]
    #: The indices, among the Gaussian columns, of those with a learned transform.
    transformed: np.ndarray
    #: Of each cluster: 1, or 2 or 3 with heavy tails.
    n_scales: int
    #: Each child after its parents.
    direct_edges: Sequence[DirectEdge]


class RowTerm(Protocol):
    """A term of the log joint density that can differ in every row and cluster."""

    def bind_log_offsets(self, state: EvaluationState, out: np.ndarray) -> Steps:
        """Yield the steps that add the (cluster, row) term to ``out``."""

    def bind_statistics(self, state: EvaluationState, weighted: np.ndarray) -> Steps:
        """Yield the steps that sum what the score needs, from weighted responsibilities."""


@dataclass(eq=False)
class LookupTable:
    """A discrete family's part of the kernel's look-up table.

    The codes are the observed values of each column in turn, then one for each column's missing
    value. The missing codes' log probabilities are 0 unless the family handles a slope.
    """

    starts: np.ndarray  # (column + 1,): each column's first observed code
    values: np.ndarray  # (observed code,)
    log_probabilities: np.ndarray  # (cluster, code): the family writes it
    histogram: np.ndarray  # (cluster, code): the kernel writes it

    def __post_init__(self) -> None:
        #: (observed code,): the column of each.
        self.columns = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        self.observed_log_probabilities = self.log_probabilities[:, : len(self.values)]
        self.observed_histogram = self.histogram[:, : len(self.values)]


@dataclass(slots=True, eq=False)
class EvaluationState:
    """The arrays of one thread's last evaluation, as a component sees them."""

    parameters: Arrays
    statistics: Statistics
    #: The gradient of the log-likelihood, by parameter.
    score: Arrays
    #: What each component's ``create_workspace`` returned.
    workspaces: dict[Component, Any]
    lookup_tables: dict[Component, LookupTable]
    mask_offsets: MaskOffsets
    #: With heavy tails: each wide scale's share of ``statistics``, whose moments are weighted by
    #: each component's relative precision.
    wide_statistics: Sequence[Statistics]
    #: (row,): the sums of the weighted responsibilities.
    row_weights: np.ndarray


class Component(ABC):
    """Declares parameter blocks and variables, and converts between their units.

    Conversions take any leading axes, such as chains and draws, and an array namespace ``xp``
    that is ``numpy`` or ``pytensor.tensor``. Each method is called once for all columns.

    A ``bind`` method runs before any evaluation, and yields the steps that each one repeats. So it
    passes arrays and views to them, and reads no values.
    """

    blocks: Sequence[ParameterBlock] = ()
    variables: Sequence[Variable] = ()
    #: The parameters that can compensate for a change in a slope.
    slope_confounders: Sequence[str] = ()

    def __init__(self, context: ModelContext) -> None:
        self.context, self.n_clusters = context, context.spec.n_clusters
        #: The labels of the dimensions that this component introduces.
        self.coords: dict[str, list[Any]] = {}

    def create_offsets(self) -> Arrays:
        """Return each parameter's value when all block values are 0, which also gives its shape."""
        return {b.target: np.zeros(b.prior.shape) for b in self.blocks if isinstance(b.target, str)}

    def project_parameters(self, parameters: Arrays) -> Arrays:
        """Return the values of each block: exact if the ties hold, and otherwise close."""
        return {b.name: parameters[b.target] for b in self.blocks if isinstance(b.target, str)}

    @abstractmethod
    def standardize_variables(self, variables: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        """Return the parameters, from variables in the table's units."""

    @abstractmethod
    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        """Return the variables that are not derived, in the table's units."""

    @abstractmethod
    def iterate_quantities(self, variables: Arrays) -> Iterator[tuple[Quantity, np.ndarray]]:
        """Yield the rows of the estimates table, each with its (..., cluster) values."""

    def create_workspace(self, table: EncodedTable) -> Any:
        """Return any working memory that one thread needs for this table."""
        return None

    def get_row_terms(self, workspace: Any) -> Sequence[RowTerm]:
        """Return the row terms that belong to a workspace."""
        return ()

    @abstractmethod
    def bind_score(self, state: EvaluationState) -> Steps:
        """Yield the steps that write this component's arrays of ``state.score``."""

    def bind_m_step(self, state: EvaluationState, blocks: Mapping[str, BlockState]) -> Steps:
        """Yield the steps that write each block's ``updated``. A Dirichlet block needs none."""
        yield from ()
