"""Profile paths of the slopes, along which the posterior is a thin, curved ridge.

A steeper slope with a lower mean, a larger variance and another intercept fits the observed cells
almost as well. NUTS samples the displacement from the path.
"""

import numpy as np
from scipy.interpolate import CubicSpline

from mnarpp.inference.mcmc.target import Target
from mnarpp.kernel.shear import ProfilePaths
from mnarpp.parallel import WorkerPool

_MAX_KNOTS = 24
_MAX_SPACING = 0.4
#: A path is followed until the log posterior has decreased by this much.
_MAX_DECREASE = 10.0


def compute_profile_paths(
    target: Target, mode: np.ndarray, sds: np.ndarray, cores: int
) -> ProfilePaths:
    """For each slope, trace the optimum of the other parameters, with the other slopes fixed."""
    slopes = target.slope_coordinates

    def trace_path(_: None, index: int) -> tuple[np.ndarray, np.ndarray]:
        own, spacing = target.copy_for_thread(), min(sds[index], _MAX_SPACING)
        points, maximum, gradient = {0: mode}, -np.inf, np.empty(len(mode))
        for direction in (1, -1):
            for knot in range(direction, direction * _MAX_KNOTS, direction):
                start = points[knot - direction].copy()
                start[slopes] = mode[slopes]
                start[index] += knot * spacing
                points[knot] = own.maximize(start, slopes)
                value = own.evaluate_density(points[knot], gradient)
                maximum = max(maximum, value)
                if not value > maximum - _MAX_DECREASE:
                    break
        knots = np.array(sorted(points))
        displacements = np.array([points[knot] - mode for knot in knots])
        displacements[:, slopes] = 0
        spline = CubicSpline(knots * spacing, displacements, bc_type="natural")
        grid = np.array([mode[index] + knots[0] * spacing, spacing, len(knots) - 1])
        return grid, spline.c[::-1].swapaxes(0, 1)

    with WorkerPool(None, cores=cores) as pool:
        traced = pool.map(trace_path, slopes)
    pieces = np.zeros((len(slopes), max(len(own) for _, own in traced), 4, len(mode)))
    for s, (_, own) in enumerate(traced):
        pieces[s, : len(own)] = own
    return ProfilePaths(slopes, np.array([grid for grid, _ in traced]), pieces)
