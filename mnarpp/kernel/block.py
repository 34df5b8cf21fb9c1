"""The steps of the E-step on one block of n rows, most of them for one cluster."""

import numpy as np

from mnarpp.kernel.jit import jit_inline
from mnarpp.kernel.linalg import add_dots, fill_vector
from mnarpp.kernel.records import (
    ALPHA,
    ALPHA_ALPHA,
    ALPHA_BETA,
    BETA,
    BETA_BETA,
    LOG_PROBABILITY,
    MISSING,
    OBSERVED,
    KernelParameters,
    Workspace,
)
from mnarpp.kernel.special import (
    LOG_SQRT_2PI,
    compute_exp,
    compute_log,
    compute_log_logistic,
    compute_log_probit,
)


@jit_inline
def add_independent(
    n: int,
    values: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    mask_terms: np.ndarray,
    joint: np.ndarray,
) -> None:
    """Add the log density of uncorrelated continuous cells and of their tabulated mask terms."""
    for j in range(len(means)):
        y, mean, half_precision = values[j], means[j], 0.5 * precisions[j]
        observed_term = (
            mask_terms[j, OBSERVED, LOG_PROBABILITY]
            + 0.5 * compute_log(precisions[j])
            - LOG_SQRT_2PI
        )
        missing_term = mask_terms[j, MISSING, LOG_PROBABILITY]
        for i in range(n):
            residual = y[i] - mean
            joint[i] += (
                observed_term - half_precision * residual * residual
                if y[i] == y[i]
                else missing_term
            )


@jit_inline
def compute_residuals(
    n: int,
    values: np.ndarray,
    means: np.ndarray,
    mask_terms: np.ndarray,
    residuals: np.ndarray,
    joint: np.ndarray,
) -> None:
    """Compute residuals, zero where missing, and add each continuous cell's tabulated mask term."""
    for j in range(len(means)):
        y, mean, out = values[j], means[j], residuals[j]
        observed_term = mask_terms[j, OBSERVED, LOG_PROBABILITY] - LOG_SQRT_2PI
        missing_term = mask_terms[j, MISSING, LOG_PROBABILITY]
        for i in range(n):
            observed, residual = y[i] == y[i], y[i] - mean
            out[i] = residual if observed else 0.0
            joint[i] += observed_term if observed else missing_term


@jit_inline
def scale_component(
    n: int,
    m: int,
    s: int,
    k: int,
    cluster: int,
    pattern: np.ndarray,
    parameters: KernelParameters,
    work: Workspace,
) -> None:
    """Write the terms of component k, whose covariance matrix is a multiple of its cluster's.

    The first row of ``work.product`` holds the cluster's quadratic forms, and its row of
    ``work.joint`` its log densities without them. Each row has m missing cells and s sites.
    """
    d, ratio = work.residuals.shape[1], work.ratios[k]
    shift = parameters.log_weights[k] - parameters.log_weights[cluster]
    shift -= 0.5 * (d - m) * compute_log(ratio)
    source, target = work.joint[cluster], work.joint[k]
    # A separate loop, because one that may write to its input does not vectorize.
    for i in range(n if k != cluster else 0):
        target[i] = source[i]
    observed, expected = work.product[0], work.quadratic[k]
    for i in range(n):
        quadratic = observed[i] * (1.0 / ratio)
        target[i] += shift - 0.5 * quadratic
        expected[i] = quadratic + m
    for index in range(s * (s + 1) // 2):
        source, target = work.covariances[cluster, index], work.site_covariances[k, index]
        for i in range(n):
            target[i] = ratio * source[pattern[i]]


@jit_inline
def find_equal_link_cluster(coefficients: np.ndarray, k: int, j: int) -> int:
    """Return 0 if cluster 0 has cluster k's coefficients for column j, and otherwise k."""
    return (
        0
        if coefficients[k, j, 0] == coefficients[0, j, 0]
        and coefficients[k, j, 1] == coefficients[0, j, 1]
        else k
    )


@jit_inline
def evaluate_link(
    n: int,
    signs: np.ndarray,
    is_logistic: bool,
    value: np.ndarray,
    slope: np.ndarray,
    curvature: np.ndarray,
) -> None:
    """Replace linear predictors in ``value`` by the mask's log probability; write its derivatives.

    All three are 0 where the sign is.
    """
    if is_logistic:
        for i in range(n):
            value[i], slope[i], curvature[i] = compute_log_logistic(signs[i] * value[i])
    else:
        for i in range(n):
            value[i], slope[i], curvature[i] = compute_log_probit(signs[i] * value[i])
    for i in range(n):
        known = signs[i] != 0
        a, b, c = value[i], signs[i] * slope[i], curvature[i]
        value[i], slope[i], curvature[i] = (a, b, c) if known else (0.0, 0.0, 0.0)


@jit_inline
def add_discrete(
    n: int, codes: np.ndarray, k: int, strides: np.ndarray, lookup: np.ndarray, joint: np.ndarray
) -> None:
    for q in range(len(codes)):
        column, log_probabilities = codes[q], lookup[k * strides[q] :]
        for i in range(n):
            joint[i] += log_probabilities[column[i]]


@jit_inline
def normalize_joint(
    n: int,
    joint: np.ndarray,
    weights: np.ndarray,
    first_copies: np.ndarray,
    copy_shares: np.ndarray,
    row_buffers: np.ndarray,
) -> float:
    """Turn log joint densities into responsibilities; return the weighted log-likelihood.

    The third buffer gets each row's log-likelihood. The responsibilities of a row's copies average,
    rather than sum, to 1, because the copies share its weight.
    """
    maximum, total, row_terms = row_buffers[0], row_buffers[1], row_buffers[2]
    n_copies = n if first_copies.size else 0
    fill_vector(n, maximum, -np.inf)
    fill_vector(n, total, 0.0)
    for k in range(len(joint)):
        row = joint[k]
        for i in range(n):
            maximum[i] = row[i] if row[i] > maximum[i] else maximum[i]
    for i in range(n_copies):
        maximum[first_copies[i]] = max(maximum[first_copies[i]], maximum[i])
    for i in range(n_copies):
        maximum[i] = maximum[first_copies[i]]
    for k in range(len(joint)):
        row = joint[k]
        for i in range(n):
            row[i] = compute_exp(row[i] - maximum[i])
            total[i] += row[i]
    for i in range(n_copies):
        if first_copies[i] != i and copy_shares[i] > 0.0:
            total[first_copies[i]] += total[i]
    for i in range(n_copies):
        total[i] = total[first_copies[i]]
    log_likelihood = 0.0
    for i in range(n):
        row_terms[i] = maximum[i] + compute_log(total[i])
        log_likelihood += weights[i] * row_terms[i]
        total[i] = 1.0 / total[i]
    for i in range(n_copies):
        total[i] /= copy_shares[first_copies[i]]
    for k in range(len(joint)):
        row = joint[k]
        for i in range(n):
            row[i] *= total[i]
    return log_likelihood


@jit_inline
def apply_row_weights(n: int, responsibilities: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for i in range(n):
        responsibilities[i] *= weights[i]
        total += responsibilities[i]
    return total


@jit_inline
def sum_independent(
    n: int,
    weights: np.ndarray,
    values: np.ndarray,
    means: np.ndarray,
    observed_counts: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> None:
    for j in range(len(means)):
        y, mean = values[j], means[j]
        total = linear = square = 0.0
        for i in range(n):
            weight, residual = weights[i], y[i] - mean
            weight, residual = (weight, residual) if y[i] == y[i] else (0.0, 0.0)
            total += weight
            linear += weight * residual
            square += weight * residual * residual
        observed_counts[j] += total
        first[j] += linear
        second[j, 0] += square


@jit_inline
def sum_correlated(
    n: int,
    weights: np.ndarray,
    precise: np.ndarray,
    values: np.ndarray,
    residuals: np.ndarray,
    weighted: np.ndarray,
    observed_counts: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> None:
    """Count the observed cells with ``weights``, and sum the moments with ``precise``."""
    for j in range(len(first)):
        y, residual = values[j], residuals[j]
        total = linear = 0.0
        for i in range(n):
            weight = weights[i]
            weighted[i] = precise[i] * residual[i]
            linear += weighted[i]
            total += weight if y[i] == y[i] else 0.0
        observed_counts[j] += total
        first[j] += linear
        add_dots(n, second[j], weighted, residuals, j + 1)


@jit_inline
def sum_known_links(
    n: int, weights: np.ndarray, values: np.ndarray, terms: np.ndarray, out: np.ndarray
) -> None:
    slope, curvature = terms[1], terms[2]
    a = b = aa = ab = bb = 0.0
    for i in range(n):
        y = values[i] if values[i] == values[i] else 0.0
        gradient, curvature_term = weights[i] * slope[i], weights[i] * curvature[i]
        a += gradient
        b += gradient * y
        aa += curvature_term
        ab += curvature_term * y
        bb += curvature_term * y * y
    out[ALPHA] += a
    out[BETA] += b
    out[ALPHA_ALPHA] += aa
    out[ALPHA_BETA] += ab
    out[BETA_BETA] += bb


@jit_inline
def sum_discrete(
    n: int,
    weights: np.ndarray,
    codes: np.ndarray,
    k: int,
    strides: np.ndarray,
    histogram: np.ndarray,
) -> None:
    # Two columns at a time, because a repeated addition to one entry waits for the previous one.
    for q in range(0, len(codes) - 1, 2):
        left, right = codes[q], codes[q + 1]
        left_histogram, right_histogram = (
            histogram[k * strides[q] :],
            histogram[k * strides[q + 1] :],
        )
        for i in range(n):
            weight = weights[i]
            left_histogram[left[i]] += weight
            right_histogram[right[i]] += weight
    if len(codes) % 2:
        last, last_histogram = codes[len(codes) - 1], histogram[k * strides[len(codes) - 1] :]
        for i in range(n):
            last_histogram[last[i]] += weights[i]
