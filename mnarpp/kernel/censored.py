"""Censored cells of uncorrelated columns. Expectation propagation handles correlated ones.

``limits`` is one block of ``Blocks.limits``.
"""

import math

import numpy as np

from mnarpp.kernel.jit import jit_inline
from mnarpp.kernel.linalg import compute_dot
from mnarpp.kernel.records import LIMIT, SIGN
from mnarpp.kernel.special import compute_log_probit


@jit_inline
def _has_limit(n: int, signs: np.ndarray) -> bool:
    """Vectorized loops evaluate the normal tail for every cell, so other columns are skipped."""
    return compute_dot(n, signs, signs) > 0.0


@jit_inline
def add_censored(
    n: int, limits: np.ndarray, means: np.ndarray, precisions: np.ndarray, joint: np.ndarray
) -> None:
    """Add the log probability of each censored cell's interval."""
    for j in range(limits.shape[1]):
        if not _has_limit(n, limits[SIGN, j]):
            continue
        inverse_sd = math.sqrt(precisions[j])
        for i in range(n):
            if limits[SIGN, j, i] != 0.0:
                z = limits[SIGN, j, i] * (means[j] - limits[LIMIT, j, i]) * inverse_sd
                joint[i] += compute_log_probit(z)[0]


@jit_inline
def sum_censored(
    n: int,
    weights: np.ndarray,
    limits: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    counts: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> None:
    """Add the moments of each censored cell's truncated normal, about the cluster's mean."""
    for j in range(limits.shape[1]):
        if not _has_limit(n, limits[SIGN, j]):
            continue
        sd = 1.0 / math.sqrt(precisions[j])
        for i in range(n):
            if limits[SIGN, j, i] != 0.0:
                z = limits[SIGN, j, i] * (means[j] - limits[LIMIT, j, i]) / sd
                ratio = compute_log_probit(z)[1]
                counts[j] += weights[i]
                first[j] += weights[i] * limits[SIGN, j, i] * sd * ratio
                second[j, 0] += weights[i] * sd * sd * (1.0 - z * ratio)
