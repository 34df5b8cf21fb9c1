"""A shear that adds a spline of each slope to a vector, and the pullback of its gradient."""

from typing import NamedTuple

import numpy as np

from mnarpp.kernel.jit import jit_cached, jit_inline
from mnarpp.kernel.linalg import add_scaled, compute_dot


class ProfilePaths(NamedTuple):
    """Cubic splines on even grids, one for each slope, continued as straight lines."""

    slope_indices: np.ndarray  # (slopes,): each slope's coordinate
    grids: np.ndarray  # (slopes, 3): first knot, spacing, and number of pieces
    pieces: np.ndarray  # (slopes, most pieces, 4, coordinates): constant term first


@jit_inline
def _locate_piece(paths: ProfilePaths, s: int, slope: float) -> tuple[np.ndarray, float, float]:
    """Return a slope's spline piece, its offset there, and its distance beyond the grid."""
    first, spacing, n_pieces = paths.grids[s, 0], paths.grids[s, 1], paths.grids[s, 2]
    inside = min(slope - first, spacing * n_pieces) if slope > first else 0.0
    piece = int(min(inside / spacing, n_pieces - 1))
    return paths.pieces[s, piece], inside - piece * spacing, slope - first - inside


@jit_cached
def apply_shear(paths: ProfilePaths, x: np.ndarray) -> None:
    """Move x along each slope's path. Paths are zero in all slopes, so volume is preserved."""
    for s in range(len(paths.slope_indices)):
        piece, t, beyond = _locate_piece(paths, s, x[paths.slope_indices[s]])
        factors = (1.0, t + beyond, t * (t + 2.0 * beyond), t * t * (t + 3.0 * beyond))
        for power in range(4):
            add_scaled(piece.shape[1], x, factors[power], piece[power])


@jit_cached
def pull_back_gradient(paths: ProfilePaths, x: np.ndarray, gradient: np.ndarray) -> None:
    """Turn a gradient at the sheared x into one before the shear."""
    for s in range(len(paths.slope_indices)):
        piece, t, _ = _locate_piece(paths, s, x[paths.slope_indices[s]])
        factors = (1.0, 2.0 * t, 3.0 * t * t)
        for power in range(3):
            gradient[paths.slope_indices[s]] += factors[power] * compute_dot(
                piece.shape[1], gradient, piece[power + 1]
            )
