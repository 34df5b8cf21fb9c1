"""Finding the directions along which a whitened log density is far from a standard normal's.

A term that depends on one linear function of the parameters, such as a rarely missing column's
probability, has its gradient along that function's direction wherever it is evaluated.
"""

import numpy as np
from scipy import linalg

from mnarpp.inference.mcmc.quantile_maps import PositionDensity

#: A direction is kept if the decrease at this distance is off a normal's by more than this factor.
_PROBE_DISTANCE, _MAX_DECREASE_RATIO = 2.5, 1.5
#: The search starts from each axis with a larger error that the directions so far do not explain.
_MIN_GRADIENT_ERROR = 0.3
_MAX_REFINEMENTS, _CONVERGED_COSINE = 2, 0.995
#: Of a new direction with the span of the others. More would make the basis ill-conditioned.
_MAX_COSINE = 0.7


def find_skewed_basis(
    density: PositionDensity, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a basis, and the indices of its columns that each move along one such direction alone.

    ``errors`` are the (position, axis) differences of the gradient from a standard normal's. The
    other columns are orthonormal, orthogonal to the directions, and close to their axes.
    """
    size = errors.shape[1]
    directions, span = np.empty((2, 0, size))
    errors, is_open = np.nan_to_num(errors, nan=1e6).clip(-1e6, 1e6), np.ones(size, bool)
    origin = density(np.zeros(size))
    while (remaining := np.sqrt((errors**2).mean(axis=0)) * is_open).max() > _MIN_GRADIENT_ERROR:
        is_open[axis := remaining.argmax()] = False
        direction = _refine_direction(density, origin, 1.0 * (np.arange(size) == axis))
        if direction is None or np.linalg.norm(cosines := span @ direction) > _MAX_COSINE:
            continue
        unit = (direction - cosines @ span) / np.sqrt(1 - cosines @ cosines)
        directions, span = np.vstack([directions, direction]), np.vstack([span, unit])
        errors -= np.outer(errors @ unit, unit)
    if not len(directions):
        return np.eye(size), np.empty(0, int)
    indices = linalg.qr(directions, mode="r", pivoting=True)[1][: len(directions)]
    is_other, basis = ~np.isin(np.arange(size), indices), np.eye(size) - span.T @ span
    left, _, right = np.linalg.svd(basis[:, is_other], full_matrices=False)
    duals = np.linalg.pinv(directions)
    basis[:, is_other], basis[:, indices] = left @ right, duals / np.linalg.norm(duals, axis=0)
    return basis, indices


def _refine_direction(
    density: PositionDensity, origin: tuple[float, np.ndarray], axis: np.ndarray
) -> np.ndarray | None:
    """Follow the gradient's error to the steepest direction. Return None if it is nearly normal."""

    def probe_direction(direction: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, gradient = density(position := _PROBE_DISTANCE * direction)
        decrease = np.nan_to_num(origin[0] + origin[1] @ position - value, nan=np.inf)
        return decrease / (_PROBE_DISTANCE**2 / 2), direction, origin[1] - gradient - position

    flat, steep = sorted(map(probe_direction, (axis, -axis)), key=lambda probe: probe[0])
    for _ in range(_MAX_REFINEMENTS):
        proposal = steep[2] / np.linalg.norm(steep[2])
        if (cosine := proposal @ steep[1]) > _CONVERGED_COSINE:
            steep = steep[0], proposal, steep[2]
            break
        if not (cosine > 0 and (refined := probe_direction(proposal))[0] > steep[0]):
            break
        steep = refined
    if steep[0] > _MAX_DECREASE_RATIO:
        return steep[1]
    return flat[1] if flat[0] < 1 / _MAX_DECREASE_RATIO else None
