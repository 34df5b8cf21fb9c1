"""A cluster's Gaussian columns as a transformed mixture of normals, and its summaries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mnarpp.model import johnson

_N_BISECTIONS = 50


class LatentMixture(NamedTuple):
    """Standardized normals, one for each combination of the parents' levels and each scale."""

    means: Any  # (..., cluster, combination, column)
    weights: Any  # (..., cluster, combination)
    covariances: Any  # (..., cluster, column, column)
    #: The (..., 1, 1) share and variance ratio of each scale.
    scales: Sequence[tuple[Any, Any]]
    shapes: johnson.Shapes

    def compute_moments(self, xp: Any) -> tuple[Any, Any]:
        """Return each cluster's mean and covariance matrix, with the transforms inverted."""
        parts = [
            (
                share,
                *johnson.compute_moments(
                    self.means, self.weights, ratio[..., None] * self.covariances, self.shapes, xp
                ),
            )
            for share, ratio in self.scales
        ]
        means = sum(share * own for share, own, _ in parts)
        covariances = sum(
            share[..., None] * (within + (own - means)[..., None] * (own - means)[..., None, :])
            for share, own, within in parts
        )
        return means, covariances

    def compute_quantiles(self, column: int, probabilities: np.ndarray) -> np.ndarray:
        """Return a column's (probability, ..., cluster) quantiles, by bisection."""
        means, variances = self.means[..., column], self.covariances[..., column, column, None]
        probabilities = probabilities.reshape(-1, *[1] * means.ndim)
        normals = [
            (share * self.weights, np.sqrt(ratio * variances)) for share, ratio in self.scales
        ]
        ends = np.concatenate([means + special.ndtri(probabilities) * sd for _, sd in normals], -1)
        lower, upper = ends.min(axis=-1, keepdims=True), ends.max(axis=-1, keepdims=True)
        for _ in range(_N_BISECTIONS * (ends.shape[-1] > 1)):
            middle = (lower + upper) / 2
            terms = sum(weight * special.ndtr((middle - means) / sd) for weight, sd in normals)
            is_below = np.sum(terms, axis=-1, keepdims=True) < probabilities
            lower, upper = np.where(is_below, middle, lower), np.where(is_below, upper, middle)
        shapes = johnson.Shapes(*(a[..., column, None] for a in self.shapes))
        return johnson.invert_transform((lower + upper) / 2, shapes, np)[..., 0]
