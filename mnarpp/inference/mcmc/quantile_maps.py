"""Monotone maps from normal scores to skewed coordinates, as piecewise cubics.

A rare level or a column that a cluster never misses gives a posterior with a wall on one side and
the prior's tail on the other. NUTS would need small steps for the first, and many for the second.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.interpolate import Akima1DInterpolator, PchipInterpolator

from mnarpp.parallel import map_with_resources

#: The normal scores at the knots. Beyond them a map is linear.
SCORES = 0.5 * np.arange(-8, 9)
_PIECE_STARTS, _POWERS = np.append(SCORES[0], SCORES), np.arange(4.0)
#: (power of t, order of the derivative × term of a cubic): the cubic's derivatives at t.
_DERIVATIVES = np.hstack([np.linalg.matrix_power(np.diag([1.0, 2, 3], 1), n) for n in range(3)])
#: An axis is followed at these distances, until the log density has decreased by this much.
_DISTANCES, _MAX_DECREASE = 0.4 * 1.6 ** np.arange(11), 12.0

type PositionDensity = Callable[[np.ndarray], tuple[float, np.ndarray]]
type PullBack = Callable[[np.ndarray], None]


def evaluate_pieces(pieces: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return (map, 3, entry) values and two derivatives of (map, piece, 4, entry) cubics."""
    indices = SCORES.searchsorted(scores)
    basis = ((scores - _PIECE_STARTS[indices])[:, None] ** _POWERS).dot(_DERIVATIVES)
    return basis.reshape(-1, 3, 4) @ pieces[np.arange(len(pieces)), indices]


def compute_quantiles(knots: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
    """Return the quantiles at ``SCORES`` of a density, with normal tails beyond the knots."""
    spline, extent = Akima1DInterpolator(knots, log_densities, method="makima"), np.ptp(knots)
    grid = np.linspace(knots[0] - extent, knots[-1] + extent, 3000)
    inside = grid.clip(knots[0], knots[-1])
    beyond = grid - inside
    logs = spline(inside) + np.minimum(spline(inside, 1) * beyond, 0) - 8 * (beyond / extent) ** 2
    masses = special.softmax(logs) + 1e-12
    return np.interp(special.ndtr(SCORES), masses.cumsum() - masses / 2, grid)


def fit_monotone_pieces(quantiles: np.ndarray) -> np.ndarray:
    """Return (piece, 4) cubics through the quantiles. The first and last pieces extrapolate."""
    # Interpolating between linear continuations keeps the derivative positive at both ends.
    spline = PchipInterpolator(
        *(np.pad(a, 1, "reflect", reflect_type="odd") for a in (SCORES, quantiles))
    )
    pieces = spline.c[::-1].T.copy()
    ends = quantiles[[0, -1]], spline(SCORES[[0, -1]], 1), np.zeros(2), np.zeros(2)
    pieces[[0, -1]] = np.column_stack(ends)
    return pieces


def find_scores(pieces: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the approximate normal scores of values, within the range of the knots."""
    knots = pieces[:, 1:, 0, 0]
    return np.array([np.interp(x, own, SCORES) for x, own in zip(values, knots, strict=True)])


@dataclass(frozen=True)
class AxisMaps:
    """Maps some coordinates of a vector from their normal scores."""

    indices: np.ndarray
    #: (coordinate, piece, 4, 1)
    pieces: np.ndarray

    def transform_vector(self, x: np.ndarray) -> tuple[float, PullBack]:
        """Transform ``x`` in place. Return the log Jacobian, and a function that pulls back.

        That function turns a density's gradient at the result into the gradient, at the original
        ``x``, of the density plus the log Jacobian.
        """
        indices = self.indices
        x[indices], first, second = evaluate_pieces(self.pieces, x[indices])[..., 0].T

        def pull_back_gradient(gradient: np.ndarray) -> None:
            gradient[indices] = gradient[indices] * first + second / first

        return np.log(first).sum(), pull_back_gradient


def create_axis_maps(
    densities: Sequence[PositionDensity], size: int, indices: np.ndarray
) -> AxisMaps:
    """Map some axes of a log density with its mode near 0. Each thread has one of ``densities``."""
    peak = densities[0](np.zeros(size))[0]

    def fit_axis(density: PositionDensity, index: int) -> np.ndarray:
        points = {0.0: 0.0}
        for distances in (-_DISTANCES, _DISTANCES):
            for distance in distances:
                change = density(distance * (np.arange(size) == index))[0] - peak
                points[distance] = change if change > -4 * _MAX_DECREASE else -4 * _MAX_DECREASE
                if points[distance] < -_MAX_DECREASE:
                    break
        return fit_monotone_pieces(compute_quantiles(*np.array(sorted(points.items())).T))

    pieces = map_with_resources(fit_axis, densities, indices.tolist())
    return AxisMaps(indices, np.array(pieces)[..., None])
