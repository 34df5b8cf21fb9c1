"""One covariance matrix, multiplied by a factor for each cluster (mclust's VEE)."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from scipy.special import log_softmax

from mnarpp.data.schema import Column
from mnarpp.kernel.coordinates import TINY
from mnarpp.kernel.program import Steps
from mnarpp.model.covariance.base import PRECISION_BLOCK, CorrelatedStructure, Freedom
from mnarpp.model.declarations import Arrays, BlockState, DesignMatrix, ParameterBlock
from mnarpp.model.priors import Dirichlet
from mnarpp.spec.mixture import Mixture

_SHARE_BLOCK = "precision_shares"
#: The bound on a log ratio of two clusters' precisions, which stands for infinity.
_MAX_LOG_RATIO = 45


class Proportional(CorrelatedStructure):
    """Cluster k has the precision matrix K w_k Λ, where w is on the simplex.

    Λ is then the mean precision matrix, so its Wishart prior bounds every cluster's. With the
    concentration 1 + d / 2K for w, each cluster has 1/K of the pseudo-observation, as when tied.
    """

    freedom = Freedom.CLUSTER_VOLUME | Freedom.COLUMN_SCALE | Freedom.CORRELATION

    def __init__(self, spec: Mixture, columns: Sequence[Column]) -> None:
        super().__init__(spec, columns)
        k, d = self.n_clusters, self.n_columns
        matrix = DesignMatrix.create_selection(np.arange(k * d), np.arange(k * d) // d)
        prior, bound = Dirichlet((k,), 1 + d / (2 * k)), _MAX_LOG_RATIO
        shares = ParameterBlock(
            _SHARE_BLOCK, prior, {"log_precisions": matrix}, ("cluster",), 0.0, -bound, bound
        )
        self.blocks = [*self.blocks, shares]
        # Twice the strict lower triangle gives the trace of a product of symmetric matrices.
        self.trace_weights = np.tri(d) + np.tri(d, k=-1)

    def get_indices(self, cluster: np.ndarray) -> np.ndarray:
        return np.zeros_like(cluster)

    def create_offsets(self) -> Arrays:
        offsets = super().create_offsets()
        offsets["log_precisions"] += np.log(self.n_clusters)
        return offsets

    def project_parameters(self, parameters: Arrays) -> Arrays:
        log_shares = log_softmax(parameters["log_precisions"].mean(axis=1))
        common = parameters["log_precisions"] - log_shares[:, None] - np.log(self.n_clusters)
        return super().project_parameters(parameters | {"log_precisions": common}) | {
            _SHARE_BLOCK: log_shares
        }

    def bind_m_step(
        self,
        parameters: Arrays,
        counts: np.ndarray,
        scatter: np.ndarray,
        blocks: Mapping[str, BlockState],
        work: np.ndarray,
        multipliers: np.ndarray | None = None,
    ) -> Steps:
        """Update each cluster's multiplier of the current Λ, then Λ given their shares."""
        multipliers = np.empty(self.n_clusters)
        yield partial(self._update_multipliers, parameters, counts, scatter, blocks, multipliers)
        yield from super().bind_m_step(parameters, counts, scatter, blocks, work, multipliers)

    def _update_multipliers(
        self,
        parameters: Arrays,
        counts: np.ndarray,
        scatter: np.ndarray,
        blocks: Mapping[str, BlockState],
        out: np.ndarray,
    ) -> None:
        k, d = self.n_clusters, self.n_columns
        common, shares = blocks[PRECISION_BLOCK], blocks[_SHARE_BLOCK]
        factor = parameters["precision_factors"][0]
        matrix = factor.T @ (np.exp(common.values[:d, None]) * factor)
        rates = scatter.reshape(k, -1) @ (matrix * self.trace_weights).ravel() / 2
        rates += matrix.diagonal() @ common.prior_rates[:d] / k
        shapes = (counts + TINY).sum(axis=1) / 2 + shares.prior_counts
        # The priors leave excess · log(mean multiplier), which is 0 except with the Jacobian. It is
        # minorized by Jensen's inequality if positive, and by its tangent if negative.
        excess = common.prior_counts.sum() - shares.prior_counts.sum()
        shapes += max(excess, 0) * np.exp(shares.values)
        updated = shapes / np.maximum(rates + max(-excess, 0) / k, 1e-200)
        shares.updated[:] = np.log(updated[:-1] / updated[-1])
        out[:] = updated / updated.mean()


STRUCTURE = Proportional
