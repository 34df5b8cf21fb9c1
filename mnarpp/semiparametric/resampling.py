"""Refits on resampled rows, with cluster labels aligned to those of the original fit."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from mnarpp.semiparametric.grid import Grid
from mnarpp.semiparametric.mm import run_e_step, run_m_step, run_mm
from mnarpp.semiparametric.multistart import smooth_membership

#: The increase of the objective per row at convergence. Its error is far below the sampling error.
TOLERANCE = 1e-8


def resample_row_weights(
    row_weights: np.ndarray, has_frequencies: bool, seed: np.random.SeedSequence
) -> np.ndarray:
    """Return the row weights of one sample with replacement.

    Under frequency weights the sampling unit is one copy of a row; otherwise it is a weighted row.
    """
    rng, n_rows, total = np.random.default_rng(seed), len(row_weights), row_weights.sum()
    if has_frequencies:
        return rng.multinomial(max(round(total), 1), row_weights / total).astype(float)
    return row_weights * rng.multinomial(n_rows, np.full(n_rows, 1 / n_rows))


def align_clusters(counts: np.ndarray, membership: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Permute the clusters of one run's counts to maximize their overlap with the reference's.

    ``membership`` and ``reference`` are (row, cluster) probabilities for the same rows. One of them
    must be multiplied by the row weights.
    """
    return counts[:, linear_sum_assignment(reference.T @ membership, maximize=True)[1]]


def fit_resamples(
    grid: Grid,
    design: sparse.csr_array,
    membership: np.ndarray,
    row_weights: np.ndarray,
    has_frequencies: bool,
    seeds: Sequence[np.random.SeedSequence],
) -> tuple[list[np.ndarray], np.ndarray]:
    """Run MM on one resample per seed, initialized with the original fit's ``membership``.

    Return each run's aligned counts, and whether it converged.
    """
    resampled_weights = np.column_stack(
        [resample_row_weights(row_weights, has_frequencies, seed) for seed in seeds]
    )
    initial_counts = run_m_step(design, resampled_weights, smooth_membership(membership)[..., None])
    counts, _, converged = run_mm(grid, design, resampled_weights, initial_counts, TOLERANCE)
    refitted = run_e_step(grid, design, counts)[1]
    reference = membership * row_weights[:, None]
    runs = range(len(seeds))
    return [align_clusters(counts[..., r], refitted[..., r], reference) for r in runs], converged
