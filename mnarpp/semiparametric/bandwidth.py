"""Default bandwidths, and bandwidth selection by leave-one-out likelihood."""

import numpy as np
from scipy.linalg import toeplitz

from mnarpp.semiparametric.grid import KERNEL, KERNEL_RADIUS, Grid, apply_kernel
from mnarpp.semiparametric.mm import MIN_PROBABILITY
from mnarpp.semiparametric.quantiles import (
    compute_column_scales,
    compute_robust_scale,
    compute_weighted_quantiles,
)

# Multiples of the default are searched by powers of 2, then by powers of 2**(1/4) around the best.
# Ties go to the earliest factor.
COARSE_FACTORS = 2.0 ** np.array([0, 1, -1, -2, -3])
FINE_FACTORS = 2.0 ** (np.array([0, 1, -1, 2, -2, 3, -3]) / 4)


def compute_default_bandwidths(
    values: np.ndarray, n_levels: np.ndarray, row_weights: np.ndarray, n_rows: float
) -> np.ndarray:
    """Return the robust scale times ``n_rows ** (-1/5)``, or NaN for a categorical column."""
    return compute_column_scales(values, n_levels, row_weights) * n_rows**-0.2


def compute_held_out_scores(
    cells: np.ndarray, row_weights: np.ndarray, membership: np.ndarray, bandwidths: np.ndarray
) -> np.ndarray:
    """Return the leave-one-out log-likelihood within clusters for each bandwidth.

    A value is held out with all its ties; otherwise rounding and duplicate rows would always select
    the smallest bandwidth. Each density includes a Cauchy component with the weight of one row;
    otherwise a single outlier would select the largest.
    """
    observed = ~np.isnan(cells)
    cells, row_weights = cells[observed], row_weights[observed]
    distinct, inverse = np.unique(cells, return_inverse=True)
    mass = np.array([np.bincount(inverse, row_weights * p[observed]) for p in membership.T])
    training_mass = mass.sum(axis=1, keepdims=True) - mass + 1
    scale = compute_robust_scale(cells, row_weights)
    distance = np.hypot(scale, distinct - compute_weighted_quantiles(cells, row_weights, 0.5))
    cauchy_density = np.maximum((scale / distance) ** 2, MIN_PROBABILITY) / (np.pi * scale)
    stencil_kernel = toeplitz(KERNEL[KERNEL_RADIUS : KERNEL_RADIUS + 3])

    scores = []
    for bandwidth in bandwidths:
        grid = Grid.from_values(distinct[:, None], np.zeros(1, int), np.array([bandwidth]))
        slots, shares = grid.compute_stencil(0, distinct)
        held_out = mass * (shares * (stencil_kernel @ shares)).sum(axis=0)
        counts = [np.bincount(slots.ravel(), (shares * m).ravel(), grid.n_points) for m in mass]
        smoothed = np.array([(apply_kernel(c)[slots] * shares).sum(axis=0) for c in counts])
        smoothed -= held_out
        # At an isolated value the difference is rounding error, which can exceed cauchy_density.
        smoothed[smoothed < 1e-9 * held_out] = 0.0
        densities = (smoothed / grid.steps[0] + cauchy_density) / training_mass
        scores.append((mass * np.log(densities)).sum())
    return np.array(scores)


def select_bandwidth(
    cells: np.ndarray, row_weights: np.ndarray, membership: np.ndarray, default: float
) -> float:
    """Return the multiple of ``default`` with the highest held-out score, given ``membership``."""
    best = default
    for factors in (COARSE_FACTORS, FINE_FACTORS):
        scores = compute_held_out_scores(cells, row_weights, membership, best * factors)
        best *= factors[scores.argmax()]
    return float(best)
