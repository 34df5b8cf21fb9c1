"""The M-step of the mechanism coefficients: a damped Newton step by conjugate gradients."""

import numpy as np

from mnarpp.kernel.coordinates import MAX_NEWTON_STEP, TINY
from mnarpp.kernel.jit import jit_cached
from mnarpp.kernel.linalg import compute_dot, fill_vector
from mnarpp.kernel.records import ALPHA_ALPHA, ALPHA_BETA, BETA_BETA, N_LINK_STATISTICS

_MAX_ITERATIONS = 50


@jit_cached
def update_mechanism(
    rows: np.ndarray,
    columns: np.ndarray,
    factors: np.ndarray,
    link_statistics: np.ndarray,
    extra_indices: np.ndarray,
    extra_curvature: np.ndarray,
    gradient: np.ndarray,
    prior_precisions: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the step to ``out``.

    The first three arguments are the sparse matrix from ``out`` to the flattened (K, D, 2)
    coefficients, followed by any predictor effects. The extra arrays are a sparse matrix M over
    those, and M + Mᵀ is the curvature that involves the effects. ``work`` has seven rows, each at
    least as long as both vectors.
    """
    n, n_pairs = len(out), link_statistics.size // N_LINK_STATISTICS
    damping, diagonal, residual, direction, product = work[0], work[1], work[2], work[3], work[4]
    expanded, image, flat = work[5], work[6], link_statistics.flat
    for i in range(n):
        damping[i] = prior_precisions[i] + abs(gradient[i]) / MAX_NEWTON_STEP + TINY
        diagonal[i], residual[i], direction[i] = damping[i], gradient[i], 0.0
    fill_vector(len(image), image, 0.0)
    for pair in range(n_pairs):
        image[2 * pair] = flat[pair * N_LINK_STATISTICS + ALPHA_ALPHA]
        image[2 * pair + 1] = flat[pair * N_LINK_STATISTICS + BETA_BETA]
    for entry in range(len(extra_curvature)):
        if extra_indices[0, entry] == extra_indices[1, entry]:
            image[extra_indices[0, entry]] = 2.0 * extra_curvature[entry]
    for entry in range(len(rows)):
        diagonal[columns[entry]] += factors[entry] ** 2 * image[rows[entry]]

    previous_norm = initial_norm = 0.0
    for iteration in range(min(n, _MAX_ITERATIONS)):
        norm = 0.0
        for i in range(n):
            norm += residual[i] * residual[i] / diagonal[i]
        initial_norm = max(initial_norm, norm)
        if not norm > 1e-8 * initial_norm:
            break
        for i in range(n):
            previous = direction[i] * norm / previous_norm if iteration else 0.0
            direction[i] = residual[i] / diagonal[i] + previous
            product[i] = damping[i] * direction[i]
        fill_vector(len(expanded), expanded, 0.0)
        fill_vector(len(image), image, 0.0)
        for entry in range(len(rows)):
            expanded[rows[entry]] += factors[entry] * direction[columns[entry]]
        for pair in range(n_pairs):
            alpha, beta = expanded[2 * pair], expanded[2 * pair + 1]
            first = pair * N_LINK_STATISTICS
            image[2 * pair] = flat[first + ALPHA_ALPHA] * alpha + flat[first + ALPHA_BETA] * beta
            image[2 * pair + 1] = flat[first + ALPHA_BETA] * alpha + flat[first + BETA_BETA] * beta
        for entry in range(len(extra_curvature)):
            a, b = extra_indices[0, entry], extra_indices[1, entry]
            image[a] += extra_curvature[entry] * expanded[b]
            image[b] += extra_curvature[entry] * expanded[a]
        for entry in range(len(rows)):
            product[columns[entry]] += factors[entry] * image[rows[entry]]
        step_size = norm / compute_dot(n, direction, product)
        for i in range(n):
            out[i] += step_size * direction[i]
            residual[i] -= step_size * product[i]
        previous_norm = norm
