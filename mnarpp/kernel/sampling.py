"""Sampling missing Gaussian cells, given the cluster, the observed cells and the mask."""

import math
import random

import numpy as np

from mnarpp.kernel.jit import cast_to_int, jit_cached_nogil, jit_inline
from mnarpp.kernel.linalg import (
    compute_dot,
    compute_precision_matrix,
    factor_cholesky,
    solve_lower,
    solve_upper,
)
from mnarpp.kernel.records import LIMIT, LIMIT_SLOPE, SIGN, WITH_SLOPE, KernelConfig
from mnarpp.kernel.special import compute_log_link

_MAX_REJECTIONS = 100
_SLICE_STEPS = 100


@jit_inline
def _compute_log_missing_probability(
    config: KernelConfig,
    coefficients: np.ndarray,
    missing_columns: np.ndarray,
    m: int,
    work: np.ndarray,
    angle: float,
) -> float:
    """Return log P(missing) at a point on the ellipse through two deviations."""
    centre, current, other, point = work[0], work[1], work[2], work[3]
    total, cosine, sine = 0.0, math.cos(angle), math.sin(angle)
    for a in range(m):
        j = missing_columns[a]
        point[a] = cosine * current[a] + sine * other[a]
        if config.mask_modes[j] == WITH_SLOPE or abs(coefficients[j, 1]) == LIMIT_SLOPE:
            total += compute_log_link(
                coefficients[j, 0] + coefficients[j, 1] * (centre[a] + point[a]), config.is_logistic
            )[0]
    return total


@jit_inline
def _sample_deviation(m: int, factor: np.ndarray, out: np.ndarray) -> None:
    for a in range(m):
        out[a] = random.gauss(0.0, 1.0)
    solve_upper(m, factor, out)


@jit_inline
def _sample_tilted_deviation(
    config: KernelConfig,
    coefficients: np.ndarray,
    missing_columns: np.ndarray,
    m: int,
    factor: np.ndarray,
    work: np.ndarray,
) -> None:
    """Write to work[1] a deviation from N(0, (factor factorᵀ)⁻¹) tilted by P(missing).

    Rejection sampling is exact. Where P(missing) is too small for it, elliptical slice sampling
    (Murray, Adams and MacKay, 2010) is used.
    """
    current, other, point = work[1], work[2], work[3]
    log_density = 0.0
    for a in range(m):
        other[a] = 0.0
    for _ in range(_MAX_REJECTIONS):
        _sample_deviation(m, factor, current)
        log_density = _compute_log_missing_probability(
            config, coefficients, missing_columns, m, work, 0.0
        )
        if log_density >= math.log(random.random()):
            return
    for _ in range(_SLICE_STEPS):
        _sample_deviation(m, factor, other)
        level = log_density + math.log(random.random())
        angle = 2.0 * math.pi * random.random()
        low, high = angle - 2.0 * math.pi, angle
        log_density = _compute_log_missing_probability(
            config, coefficients, missing_columns, m, work, angle
        )
        while log_density < level:
            low, high = (angle, high) if angle < 0.0 else (low, angle)
            angle = low + (high - low) * random.random()
            log_density = _compute_log_missing_probability(
                config, coefficients, missing_columns, m, work, angle
            )
        for a in range(m):
            current[a] = point[a]


@jit_cached_nogil
def sample_missing_cells(
    config: KernelConfig,
    means: np.ndarray,
    precisions: np.ndarray,
    precision_factors: np.ndarray,
    coefficients: np.ndarray,
    offsets: np.ndarray,
    limits: np.ndarray,
    row_coefficients: np.ndarray,
    labels: np.ndarray,
    seed: int,
    matrices: np.ndarray,
    work: np.ndarray,
    missing_columns: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Replace the NaN in standardized (row, d) ``cells``. ``offsets`` is like it, or empty.

    ``limits`` is (2, row, d) with the LIMIT and the SIGN of censored cells, or empty.
    ``row_coefficients`` (d, 2), ``matrices`` (K + 1, d, d) and ``work`` (4, d) are working memory.
    """
    random.seed(seed)
    n_clusters, d = means.shape
    factor, centre, deviation, residuals = matrices[n_clusters], work[0], work[1], work[2]
    for k in range(n_clusters if config.is_correlated else 0):
        compute_precision_matrix(precisions[k], precision_factors[k], matrices[k])
    # Correlated cells are sampled jointly, others one at a time.
    width = d if config.is_correlated else 1
    for i in range(len(cells)):
        k, row = labels[i], cells[i]
        for j in range(d):
            row_coefficients[j, 0] = coefficients[k, j, 0] + (
                offsets[i, j] if offsets.size else 0.0
            )
            row_coefficients[j, 1] = coefficients[k, j, 1]
            if limits.size and limits[SIGN, i, j] != 0.0:
                row_coefficients[j, 1] = LIMIT_SLOPE * limits[SIGN, i, j]
                row_coefficients[j, 0] = -row_coefficients[j, 1] * limits[LIMIT, i, j]
        for first in range(0, d, width):
            m = cast_to_int(0)
            for j in range(first, first + width):
                residuals[j] = row[j] - means[k, j]
                if row[j] != row[j]:
                    missing_columns[m], residuals[j] = j, 0.0
                    m += 1
            for a in range(m):
                if config.is_correlated:
                    centre[a] = -compute_dot(d, matrices[k, missing_columns[a]], residuals)
                    for b in range(a + 1):
                        factor[a, b] = matrices[k, missing_columns[a], missing_columns[b]]
                else:
                    centre[a], factor[a, a] = 0.0, precisions[k, first]
            if m:
                factor_cholesky(m, factor)
                solve_lower(m, factor, centre)
                solve_upper(m, factor, centre)
                for a in range(m):
                    centre[a] += means[k, missing_columns[a]]
                _sample_tilted_deviation(config, row_coefficients, missing_columns, m, factor, work)
                for a in range(m):
                    row[missing_columns[a]] = centre[a] + deviation[a]
