"""The MM algorithm on the smoothed likelihood (Levine, Hunter and Chauveau 2011).

A batch of runs (starts or resamples) is vectorized along the last axis: ``counts`` is
(slot, cluster, run), ``membership`` is (row, cluster, run), and ``row_weights`` is (row, run) or
(row, 1).
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mnarpp.parallel import raise_if_cancelled
from mnarpp.semiparametric.grid import Grid, apply_kernel

#: Replaces a zero probability or count. It is negligible, but avoids slow subnormal arithmetic.
MIN_PROBABILITY = 1e-100


class MMResult(NamedTuple):
    """The final state of a batch of runs. ``history`` is the (cycle, run) objective."""

    counts: np.ndarray
    history: np.ndarray
    converged: np.ndarray

    @property
    def objective(self) -> np.ndarray:
        return self.history[-1]


def compute_log_terms(grid: Grid, counts: np.ndarray) -> np.ndarray:
    """Return each slot's term in the log joint probability of a row and each cluster.

    A count over the cluster's size is P(observed) * P(value | observed), so one expression covers
    missing rates, level probabilities and densities.
    """
    cluster_sizes = np.maximum(counts[-1], MIN_PROBABILITY)
    terms = counts / cluster_sizes
    terms[-1] = cluster_sizes / cluster_sizes.sum(axis=0)
    point_terms = terms[: grid.n_points]
    point_terms[:] = apply_kernel(point_terms)
    np.log(np.maximum(terms, MIN_PROBABILITY, out=terms), out=terms)
    point_terms[:] = apply_kernel(point_terms)
    point_terms.T[:] -= grid.point_log_steps
    return terms


def normalize_log_joint(log_joint: np.ndarray) -> np.ndarray:
    """Apply softmax in place over the first axis, the clusters, and return the log-sum-exp."""
    maximum = log_joint.max(axis=0)
    log_joint -= maximum
    np.exp(np.maximum(log_joint, np.log(MIN_PROBABILITY), out=log_joint), out=log_joint)
    total = log_joint.sum(axis=0)
    log_joint /= total
    return maximum + np.log(total)


def run_m_step(
    design: sparse.csr_array, row_weights: np.ndarray, membership: np.ndarray
) -> np.ndarray:
    """Return the counts that maximize the minorizer."""
    weighted = np.multiply(membership, row_weights[:, None], order="C")
    return (design.T @ weighted.reshape(len(weighted), -1)).reshape(-1, *weighted.shape[1:])


def run_e_step(
    grid: Grid, design: sparse.csr_array, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row, run) smoothed log-likelihoods and the membership probabilities."""
    log_joint = design @ compute_log_terms(grid, counts).reshape(len(counts), -1)
    # With the cluster axis first, reductions over it operate on long contiguous arrays.
    by_cluster = log_joint.reshape(-1, *counts.shape[1:]).swapaxes(0, 1).copy()
    return normalize_log_joint(by_cluster), by_cluster.swapaxes(0, 1)


def run_iteration(
    grid: Grid, design: sparse.csr_array, row_weights: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the objective at ``counts``, and the counts after one MM iteration."""
    log_likelihoods, membership = run_e_step(grid, design, counts)
    return (row_weights * log_likelihoods).sum(axis=0), run_m_step(design, row_weights, membership)


def run_mm(
    grid: Grid,
    design: sparse.csr_array,
    row_weights: np.ndarray,
    counts: np.ndarray,
    tolerance: float,
    max_cycles: int = 500,
) -> MMResult:
    """Iterate until a cycle increases the objective by less than ``tolerance`` per unit of weight.

    A cycle is two iterations, an extrapolation from them (SQUAREM; Varadhan and Roland 2008) and a
    stabilizing iteration. An extrapolation with a lower objective than the plain iteration is
    rejected, so the objective is non-decreasing.
    """
    n_runs = counts.shape[-1]
    min_increase = np.broadcast_to(tolerance * row_weights.sum(axis=0), n_runs)
    objective, next_counts = run_iteration(grid, design, row_weights, counts)
    final_counts, history = counts.copy(), [objective]
    active, max_step = np.arange(n_runs), np.full(n_runs, 4.0)

    while len(active) and len(history) <= max_cycles:
        raise_if_cancelled()
        active_weights = row_weights if row_weights.shape[1] == 1 else row_weights[:, active]
        plain_objective, plain_next = run_iteration(grid, design, active_weights, next_counts)
        extrapolated = _extrapolate_counts(counts, next_counts, plain_next, max_step)
        proposal = run_iteration(grid, design, active_weights, extrapolated)[1]
        proposal_objective, proposal_next = run_iteration(grid, design, active_weights, proposal)

        is_accepted = proposal_objective >= plain_objective
        counts = np.where(is_accepted, proposal, next_counts)
        next_counts = np.where(is_accepted, proposal_next, plain_next)
        max_step = np.where(is_accepted, 2 * max_step, np.maximum(max_step / 4, 1.0))
        objective = history[-1].copy()
        objective[active] = np.where(is_accepted, proposal_objective, plain_objective)
        is_improving = (objective - history[-1] >= min_increase)[active]
        history.append(objective)
        final_counts[..., active] = counts
        active, max_step = active[is_improving], max_step[is_improving]
        counts, next_counts = counts[..., is_improving], next_counts[..., is_improving]

    return MMResult(final_counts, np.array(history), ~np.isin(np.arange(n_runs), active))


def _extrapolate_counts(
    start: np.ndarray, first: np.ndarray, second: np.ndarray, max_step: np.ndarray
) -> np.ndarray:
    """Take a SQUAREM step from three consecutive iterates."""
    # Extrapolate square roots, because a count clipped to zero would remain zero under MM.
    start, first, second = np.sqrt(start), np.sqrt(first), np.sqrt(second)
    difference = first - start
    curvature = second - first - difference
    squared_curvature = np.maximum((curvature**2).sum(axis=(0, 1)), MIN_PROBABILITY)
    step = np.sqrt((difference**2).sum(axis=(0, 1)) / squared_curvature).clip(1.0, max_step)
    return (start + 2 * step * difference + step**2 * curvature) ** 2
