"""The Gaussian family's score and M-step, from the expected sufficient statistics."""

import math

import numpy as np

from mnarpp.kernel.coordinates import TINY
from mnarpp.kernel.jit import jit_cached
from mnarpp.kernel.linalg import (
    add_scaled,
    compute_dot,
    compute_precision_matrix,
    factor_cholesky,
    fill_vector,
    solve_lower,
    solve_upper,
)
from mnarpp.kernel.special import average_link


@jit_cached
def compute_gaussian_score(
    log_precisions: np.ndarray,
    factors: np.ndarray,
    counts: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    mean_score: np.ndarray,
    precision_score: np.ndarray,
    factor_score: np.ndarray,
) -> None:
    """Write the gradient in the means, log p and the strict lower triangle of U.

    By Fisher's identity it is the complete-data score at the expected statistics.
    """
    n_clusters, d = log_precisions.shape
    for k in range(n_clusters):
        fill_vector(d, mean_score[k], 0.0)
        for j in range(d):
            precision = math.exp(log_precisions[k, j])
            if factors.size:
                u, scatter = factors[k, j], 0.0
                add_scaled(j + 1, mean_score[k], precision * compute_dot(j + 1, u, first[k]), u)
                for other in range(j + 1):
                    product = compute_dot(j + 1, u, second[k, other])
                    factor_score[k, j, other] = -precision * product if other < j else 0.0
                    scatter += u[other] * product
            else:
                mean_score[k, j], scatter = precision * first[k, j], second[k, j, 0]
            precision_score[k, j] = 0.5 * (counts[k, j] - precision * scatter)


@jit_cached
def update_means(
    log_precisions: np.ndarray,
    factors: np.ndarray,
    counts: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    gradient: np.ndarray,
    prior_precisions: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the means' step, given the covariances, to ``out``, and recentre ``second`` on it.

    Only the lower triangle of ``second`` is updated. ``work`` is (d + 2, d) under correlation.
    """
    n_clusters, d = log_precisions.shape
    shift, precisions, matrix = work[0], work[1], work[2:]
    for k in range(n_clusters):
        for j in range(d):
            precisions[j], shift[j] = math.exp(log_precisions[k, j]), gradient[k * d + j]
        if factors.size:
            compute_precision_matrix(precisions, factors[k], matrix)
            for j in range(d):
                for other in range(j + 1):
                    matrix[j, other] *= counts[k, 0] + TINY
                matrix[j, j] += prior_precisions[k * d + j]
            factor_cholesky(d, matrix)
            solve_lower(d, matrix, shift)
            solve_upper(d, matrix, shift)
        for j in range(d):
            n = counts[k, j]
            if factors.size:
                for other in range(j + 1):
                    second[k, j, other] += (n * shift[j] - first[k, j]) * shift[other]
                    second[k, j, other] -= shift[j] * first[k, other]
                second[k, j, j] += TINY / precisions[j]
            else:
                shift[j] /= (n + TINY) * precisions[j] + prior_precisions[k * d + j]
                squares = second[k, j, 0] + (n * shift[j] - 2.0 * first[k, j]) * shift[j]
                second[k, j, 0] = max(squares, 0.0) + TINY / precisions[j]
            out[k * d + j] += shift[j]


@jit_cached
def update_diagonal_precisions(
    indices: np.ndarray,
    ratios: np.ndarray,
    counts: np.ndarray,
    scatter: np.ndarray,
    prior_counts: np.ndarray,
    prior_rates: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the log precisions v, where cluster k has exp(v[indices[k, j]]) · ratios[j]."""
    totals = work[0]
    for v in range(len(out)):
        out[v], totals[v] = 2.0 * prior_counts[v], 2.0 * prior_rates[v]
    for k in range(len(indices)):
        for j in range(len(ratios)):
            out[indices[k, j]] += counts[k, j] + TINY
            totals[indices[k, j]] += ratios[j] * scatter[k, j, 0]
    for v in range(len(out)):
        out[v] = math.log(out[v] / totals[v])


@jit_cached
def update_precision_matrices(
    indices: np.ndarray,
    multipliers: np.ndarray,
    counts: np.ndarray,
    scatter: np.ndarray,
    prior_counts: np.ndarray,
    prior_rates: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the matrices Λ, where cluster k has multipliers[k] · Λ[indices[k]].

    ``out`` holds log p of every matrix, then the strict lower triangle of every U.
    """
    d = counts.shape[1]
    n_matrices, row, matrix = len(out) // (d * (d + 1) // 2), work[0], work[2:]
    factor_index = n_matrices * d
    for index in range(n_matrices):
        for j in range(d):
            fill_vector(j, matrix[j], 0.0)
            matrix[j, j] = 2.0 * prior_rates[index * d + j]
            out[index * d + j] = 2.0 * prior_counts[index * d + j]
        for k in range(len(indices)):
            for j in range(d if indices[k] == index else 0):
                add_scaled(j + 1, matrix[j], multipliers[k], scatter[k, j])
                out[index * d + j] += counts[k, j] + TINY
        # Row j of the inverse Cholesky factor regresses column j on those before it.
        factor_cholesky(d, matrix)
        for j in range(d):
            fill_vector(j, row, 0.0)
            row[j] = matrix[j, j]
            out[index * d + j] = math.log(out[index * d + j] / (row[j] * row[j]))
            solve_upper(j + 1, matrix, row)
            for other in range(j):
                out[factor_index] = row[other]
                factor_index += 1


@jit_cached
def integrate_link(
    mean: np.ndarray, variance: np.ndarray, is_logistic: bool, out: np.ndarray
) -> None:
    """Write log E ρ(η), η ~ N(mean, variance), to the first row of the (5, n) ``out``."""
    average_link(len(mean), mean, variance, is_logistic, out)
