"""The Laplace approximation: a normal distribution with the log posterior's curvature."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mnarpp.model.log_posterior import LogPosterior
from mnarpp.parallel import count_available_cores, map_with_resources

#: With more parameters than this, a dense Hessian costs more than the likelihood.
MAX_DENSE_PARAMETERS = 1500
#: No direction is taken to be wider than the widest prior.
MIN_CURVATURE = 0.02
_STEP = 1e-5


class Differentiable(Protocol):
    def evaluate_density(self, x: np.ndarray, gradient: np.ndarray) -> float: ...


class LaplaceApproximation(NamedTuple):
    """A covariance matrix, by its eigenvectors and the standard deviations along them."""

    directions: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_hessian(cls, hessian: np.ndarray, min_curvature: float) -> LaplaceApproximation:
        """Take the eigenvalues' magnitudes, raised to ``min_curvature`` in flat directions."""
        # At a collapsed variance, differences can overflow; they then give no information.
        curvatures, directions = np.linalg.eigh(np.where(np.isfinite(hessian), hessian, 0))
        return cls(directions, np.maximum(np.abs(curvatures), min_curvature) ** -0.5)

    @property
    def root(self) -> np.ndarray:
        """The symmetric square root of the covariance matrix."""
        return (self.directions * self.scales) @ self.directions.T

    @property
    def standard_deviations(self) -> np.ndarray:
        return np.sqrt(self.directions**2 @ self.scales**2)


def copy_for_threads(log_posterior: LogPosterior) -> list[LogPosterior]:
    """Return the log posterior, and a copy for each further core if threads would help."""
    cores = count_available_cores() if log_posterior.likelihood.benefits_from_threads else 1
    return [log_posterior, *(log_posterior.copy_for_thread() for _ in range(cores - 1))]


def compute_hessian(
    log_posterior: Differentiable,
    x: np.ndarray,
    indices: np.ndarray | None = None,
    copies: Sequence[Differentiable] = (),
) -> np.ndarray:
    """Return minus the second derivatives among these coordinates, by forward differences.

    ``copies`` of the density share the work, each on a thread. A ``LogPosterior`` makes its own.
    """
    indices = np.arange(len(x)) if indices is None else indices
    gradient, hessian = np.empty(len(x)), np.empty((len(indices), len(indices)))
    log_posterior.evaluate_density(x, gradient)

    def write_row(own: Differentiable, row: int) -> None:
        shifted, shifted_gradient = x.copy(), np.empty(len(x))
        shifted[indices[row]] += _STEP
        own.evaluate_density(shifted, shifted_gradient)
        hessian[row] = (gradient - shifted_gradient)[indices] / _STEP

    if isinstance(log_posterior, LogPosterior):
        copies = copy_for_threads(log_posterior)
    map_with_resources(write_row, copies or [log_posterior], range(len(indices)))
    return (hessian + hessian.T) / 2
