"""The interface of a covariance structure, and its diagonal and correlated implementations."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import Flag, auto
from functools import partial
from typing import ClassVar

import numpy as np

from mnarpp.data.schema import Column
from mnarpp.kernel.gaussian import update_diagonal_precisions, update_precision_matrices
from mnarpp.kernel.program import Steps
from mnarpp.model.declarations import Arrays, BlockState, DesignMatrix, ParameterBlock
from mnarpp.model.priors import Gamma, Wishart
from mnarpp.spec.mixture import Mixture

PRECISION_BLOCK = "standardized_precisions"
#: A resolution below this many standard deviations is lost in rounding.
_MIN_RESOLUTION = 1e-7


class Freedom(Flag):
    """What may vary. One structure contains another if it has all of its flags."""

    CLUSTER_VOLUME = auto()
    CLUSTER_SHAPE = auto()
    COLUMN_SCALE = auto()
    CORRELATION = auto()


class CovarianceStructure(ABC):
    """Ties the parameters ``log_precisions`` and ``precision_factors`` across clusters and columns.

    The prior adds one pseudo-observation, of variance ``prior_variances``, to each free precision.
    """

    freedom: ClassVar[Freedom]
    is_correlated: ClassVar[bool]
    blocks: Sequence[ParameterBlock]
    #: The share of that pseudo-observation that belongs to each cluster and column.
    prior_share: float

    def __init__(self, spec: Mixture, columns: Sequence[Column]) -> None:
        self.n_clusters, self.n_columns = spec.n_clusters, len(columns)
        self.scales = np.array([column.scale for column in columns])
        #: (d,) each, standardized.
        self.min_variances = np.array(
            [max(c.resolution / c.scale, _MIN_RESOLUTION) ** 2 / 12 for c in columns]
        )
        self.prior_variances = spec.priors.variance_share * np.array(
            [max(c.spread / c.scale, _MIN_RESOLUTION) ** 2 for c in columns]
        )
        if self.is_correlated:
            self.prior_variances *= np.square([column.spread_share for column in columns])

    @property
    def effective_freedom(self) -> Freedom:
        """The flags that matter for this shape. Structures that agree in them are one model."""
        freedom = self.freedom
        if self.n_clusters == 1:
            freedom &= ~(Freedom.CLUSTER_VOLUME | Freedom.CLUSTER_SHAPE)
        return freedom & Freedom.CLUSTER_VOLUME if self.n_columns == 1 else freedom

    @abstractmethod
    def create_offsets(self) -> Arrays:
        """As ``Component.create_offsets``."""

    @abstractmethod
    def project_parameters(self, parameters: Arrays) -> Arrays:
        """As in ``Component``. The first cluster, often the largest, decides a tied value."""

    @abstractmethod
    def bind_m_step(
        self,
        parameters: Arrays,
        counts: np.ndarray,
        scatter: np.ndarray,
        blocks: Mapping[str, BlockState],
        work: np.ndarray,
    ) -> Steps:
        """Yield the M-step, from (K, d) counts and the lower triangles of the scatter matrices."""

    def select_collapsed(self, is_at_floor: np.ndarray) -> np.ndarray:
        """Return which of the (cluster, column) variances at their floor count as collapsed."""
        return is_at_floor


class DiagonalStructure(CovarianceStructure):
    """Independent columns, with a gamma prior on each free precision."""

    is_correlated = False

    def __init__(self, spec: Mixture, columns: Sequence[Column]) -> None:
        super().__init__(spec, columns)
        cluster, column = np.indices((self.n_clusters, self.n_columns))
        self.indices, self.log_ratios = self.get_indices(cluster, column), self.compute_log_ratios()
        self.ratios, size = np.exp(self.log_ratios), int(self.indices.max()) + 1
        self.prior_share = size / self.indices.size
        rates = self.prior_share * self.prior_variances * self.ratios / 2
        prior = Gamma((size,), 1.5, np.bincount(self.indices.ravel(), rates[column].ravel()))
        # A precision that columns share is bounded by the finest of their resolutions.
        upper = np.full(size, -np.inf)
        np.maximum.at(upper, self.indices, (-np.log(self.min_variances) - self.log_ratios)[column])
        matrix = DesignMatrix.create_selection(cluster * self.n_columns + column, self.indices)
        self.blocks = [
            ParameterBlock(PRECISION_BLOCK, prior, {"log_precisions": matrix}, upper=upper)
        ]

    @abstractmethod
    def get_indices(self, cluster: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Return the index of the free precision of each cluster and column."""

    def compute_log_ratios(self) -> np.ndarray:
        """Return the (d,) log ratio of each standardized precision to its free one."""
        return np.zeros(self.n_columns)

    def create_offsets(self) -> Arrays:
        return {
            "log_precisions": np.tile(self.log_ratios, (self.n_clusters, 1)),
            "precision_factors": np.empty((self.n_clusters, 0, 0)),
        }

    def project_parameters(self, parameters: Arrays) -> Arrays:
        values = np.empty(self.blocks[0].prior.shape)
        values[self.indices[::-1]] = (parameters["log_precisions"] - self.log_ratios)[::-1]
        return {PRECISION_BLOCK: values}

    def bind_m_step(
        self,
        parameters: Arrays,
        counts: np.ndarray,
        scatter: np.ndarray,
        blocks: Mapping[str, BlockState],
        work: np.ndarray,
    ) -> Steps:
        block = blocks[PRECISION_BLOCK]
        yield partial(
            update_diagonal_precisions,
            self.indices, self.ratios, counts, scatter, block.prior_counts, block.prior_rates, work,
            block.updated,
        )  # fmt: skip


class CorrelatedStructure(CovarianceStructure):
    """Free precision matrices, each with a Wishart prior."""

    is_correlated = True

    def __init__(self, spec: Mixture, columns: Sequence[Column]) -> None:
        super().__init__(spec, columns)
        cluster, d = np.arange(self.n_clusters)[:, None], self.n_columns
        self.indices = self.get_indices(cluster[:, 0])
        self.unit_multipliers, n = np.ones(self.n_clusters), int(self.indices.max()) + 1
        self.prior_share = n / self.n_clusters
        rows, columns_below = self.lower_triangle = np.tril_indices(d, -1)
        matrix_index, column = self.indices[:, None], np.arange(d)
        target = {
            "log_precisions": DesignMatrix.create_selection(
                cluster * d + column, matrix_index * d + column
            ),
            "precision_factors": DesignMatrix.create_selection(
                (cluster * d + rows) * d + columns_below,
                n * d + matrix_index * len(rows) + np.arange(len(rows)),
            ),
        }
        upper = np.append(np.tile(-np.log(self.min_variances), n), np.full(n * len(rows), np.inf))
        prior = Wishart((n, d, d), d + 2, self.prior_variances)
        self.blocks = [ParameterBlock(PRECISION_BLOCK, prior, target, upper=upper)]

    @abstractmethod
    def get_indices(self, cluster: np.ndarray) -> np.ndarray:
        """Return the index of each cluster's free matrix."""

    def create_offsets(self) -> Arrays:
        return {
            "log_precisions": np.zeros((self.n_clusters, self.n_columns)),
            "precision_factors": np.tile(np.eye(self.n_columns), (self.n_clusters, 1, 1)),
        }

    def project_parameters(self, parameters: Arrays) -> Arrays:
        clusters = np.unique(self.indices, return_index=True)[1]
        factors = parameters["precision_factors"][clusters][:, *self.lower_triangle]
        return {PRECISION_BLOCK: np.append(parameters["log_precisions"][clusters], factors)}

    def bind_m_step(
        self,
        parameters: Arrays,
        counts: np.ndarray,
        scatter: np.ndarray,
        blocks: Mapping[str, BlockState],
        work: np.ndarray,
        multipliers: np.ndarray | None = None,
    ) -> Steps:
        """``multipliers`` are each cluster's precision matrix relative to its free one."""
        block = blocks[PRECISION_BLOCK]
        yield partial(
            update_precision_matrices,
            self.indices, self.unit_multipliers if multipliers is None else multipliers, counts,
            scatter, block.prior_counts, block.prior_rates, work, block.updated,
        )  # fmt: skip
