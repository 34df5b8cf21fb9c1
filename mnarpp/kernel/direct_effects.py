"""The M-steps of direct effects, and of the base probabilities of their categorical children."""

import math

import numpy as np

from mnarpp.kernel.coordinates import MAX_NEWTON_STEP, TINY
from mnarpp.kernel.jit import jit_cached
from mnarpp.kernel.linalg import add_scaled, factor_cholesky, fill_vector, solve_lower, solve_upper


@jit_cached
def update_direct_effects(
    basis: np.ndarray,
    curvatures: np.ndarray,
    gradient: np.ndarray,
    prior_precisions: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add a damped Newton step to ``out``, from the curvature in each row of ``basis``.

    ``work`` is (terms + 1, terms).
    """
    n = len(out)
    step = work[n]
    for a in range(n):
        fill_vector(a, work[a], 0.0)
        work[a, a] = prior_precisions[a] + abs(gradient[a]) / MAX_NEWTON_STEP + 1e-9
        step[a] = gradient[a]
    for entry in range(len(basis)):
        for a in range(n):
            if basis[entry, a] != 0.0:
                add_scaled(a + 1, work[a], curvatures[entry] * basis[entry, a], basis[entry])
    factor_cholesky(n, work)
    solve_lower(n, work, step)
    solve_upper(n, work, step)
    add_scaled(n, out, 1.0, step)


@jit_cached
def update_base_levels(
    simplexes: np.ndarray,
    n_levels: int,
    counts: np.ndarray,
    expected_counts: np.ndarray,
    values: np.ndarray,
    prior_counts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Scale base probabilities by the ratio of their counts to the expected ones.

    A row of ``simplexes`` is an index within the block, a cluster, and a first level.
    """
    for row in range(len(simplexes)):
        index, k, first = simplexes[row, 0], simplexes[row, 1], simplexes[row, 2]
        own, prior = values[index * n_levels :], prior_counts[index * n_levels :]
        prior_total = reference = 0.0
        for level in range(n_levels):
            prior_total += prior[level] + TINY
        for level in range(n_levels - 1, -1, -1):
            expected = expected_counts[k, first + level] + prior_total * math.exp(own[level])
            value = own[level] + math.log(
                (counts[k, first + level] + prior[level] + TINY) / expected
            )
            if level == n_levels - 1:
                reference = value
            else:
                out[index * (n_levels - 1) + level] = value - reference
