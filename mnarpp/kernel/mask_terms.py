"""Mask terms that do not depend on the row: tabulated before the pass, and summed after it."""

import numpy as np

from mnarpp.kernel.jit import cast_to_int, jit_cached, jit_inline
from mnarpp.kernel.linalg import fill_vector
from mnarpp.kernel.link_statistics import add_link_statistics, add_missing_link_statistics
from mnarpp.kernel.records import (
    INTERCEPT_ONLY,
    LOG_PROBABILITY,
    MISSING,
    N_LINK_STATISTICS,
    OBSERVED,
    WITH_SLOPE,
    KernelConfig,
    Statistics,
)
from mnarpp.kernel.special import average_link, compute_log_link


@jit_inline
def tabulate_intercept_terms(
    mask_modes: np.ndarray, coefficients: np.ndarray, is_logistic: bool, mask_terms: np.ndarray
) -> None:
    """Without a slope, a cell's mask term depends only on whether it is missing."""
    for k in range(len(coefficients)):
        for j in range(len(mask_modes)):
            for state in range(2):
                out = mask_terms[k, j, state]
                for index in range(len(out)):
                    out[index] = 0.0
                if mask_modes[j] == INTERCEPT_ONLY:
                    sign = 1.0 if state == MISSING else -1.0
                    out[LOG_PROBABILITY], gradient, curvature = compute_log_link(
                        sign * coefficients[k, j, 0], is_logistic
                    )
                    add_link_statistics(out, 1.0, sign * gradient, curvature, 0.0)


@jit_inline
def tabulate_independent_missing(
    mask_modes: np.ndarray,
    offset_starts: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    coefficients: np.ndarray,
    is_logistic: bool,
    buffers: np.ndarray,
    mask_terms: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Without correlation, a missing Gaussian cell has one distribution in each cluster."""
    n_clusters, d = means.shape
    for k in range(n_clusters):
        for j in range(d):
            moments[k, j, 0], moments[k, j, 1] = 0.0, 1.0 / precisions[k, j]
            if mask_modes[j] != WITH_SLOPE or offset_starts[j] >= 0:
                continue
            beta, mean, variance = coefficients[k, j, 1], means[k, j], moments[k, j, 1]
            buffers[5, 0] = coefficients[k, j, 0] + beta * mean
            buffers[6, 0] = beta * beta * variance
            average_link(cast_to_int(1), buffers[5], buffers[6], is_logistic, buffers)
            out = mask_terms[k, j, MISSING]
            out[LOG_PROBABILITY], first, second = buffers[0, 0], buffers[1, 0], buffers[2, 0]
            add_missing_link_statistics(out, 1.0, beta, mean, variance, first, second)
            moments[k, j, 0] = beta * variance * first
            moments[k, j, 1] = variance * (1.0 + buffers[6, 0] * second)


@jit_inline
def add_mask_to_lookup(
    lookup: np.ndarray, mask_indices: np.ndarray, mask_terms: np.ndarray, out: np.ndarray
) -> None:
    flat, width = mask_terms.flat, mask_terms.shape[3]
    for entry in range(len(lookup)):
        out[entry] = lookup[entry] + flat[mask_indices[entry] * width + LOG_PROBABILITY]


@jit_inline
def count_observed_codes(
    histogram: np.ndarray, mask_indices: np.ndarray, observed_counts: np.ndarray
) -> None:
    flat = observed_counts.flat
    for entry in range(len(histogram)):
        if mask_indices[entry] & 1 == OBSERVED:
            flat[mask_indices[entry] >> 1] += histogram[entry]


@jit_inline
def sum_mask_terms(
    config: KernelConfig, mask_terms: np.ndarray, moments: np.ndarray, stats: Statistics
) -> None:
    """Add each tabulated term, weighted by the count of observed or missing cells."""
    mask_modes, is_correlated = config.mask_modes, config.is_correlated
    n_components, d = stats.first_moments.shape
    n_separate = 0 if is_correlated else d
    for k in range(n_components):
        # Discrete and correlated cells are counted in the first component of their cluster.
        cluster_size = 0.0
        for other in range(k, n_components, config.n_clusters):
            cluster_size += stats.cluster_sizes[other]
        fill_vector(d - n_separate, stats.moment_counts[k], stats.cluster_sizes[k])
        for j in range(len(mask_modes) if k < config.n_clusters else n_separate):
            observed = stats.observed_counts[k, j]
            missing = (stats.cluster_sizes[k] if j < n_separate else cluster_size) - observed
            # The difference of two equal sums is rounding error.
            missing = missing if abs(missing) > 1e-13 * abs(observed) else 0.0
            for index in range(N_LINK_STATISTICS):
                stats.link_statistics[k, j, index] += (
                    observed * mask_terms[k, j, OBSERVED, index]
                    + missing * mask_terms[k, j, MISSING, index]
                )
            if j >= d:
                continue
            if is_correlated:
                for other in range(j):
                    stats.second_moments[k, other, j] = stats.second_moments[k, j, other]
                continue
            # Uninformative missing cells are omitted, which lengthens EM's steps.
            stats.moment_counts[k, j] += observed
            if mask_modes[j] == WITH_SLOPE:
                stats.moment_counts[k, j] += missing
                stats.first_moments[k, j] += missing * moments[k, j, 0]
                stats.second_moments[k, j, 0] += missing * (
                    moments[k, j, 0] ** 2 + moments[k, j, 1]
                )


@jit_cached
def tabulate_log_odds(coefficients: np.ndarray, is_logistic: bool, out: np.ndarray) -> None:
    """Write each intercept's log odds of missing, and its derivative, to the (2, K, D) ``out``."""
    for k in range(coefficients.shape[0]):
        for j in range(coefficients.shape[1]):
            missing = compute_log_link(coefficients[k, j, 0], is_logistic)
            observed = compute_log_link(-coefficients[k, j, 0], is_logistic)
            out[0, k, j], out[1, k, j] = missing[0] - observed[0], missing[1] + observed[1]
