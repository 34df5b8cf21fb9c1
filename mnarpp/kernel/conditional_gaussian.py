"""Conditional moments of correlated missing cells, for a block with m of them in every row.

The first s of them are *sites*, on which expectation propagation acts in each row. Given the sites,
the other cells have one distribution for each pattern. So a packed (m, m) array of ``covariances``
has three parts: the sites' covariance, the regression of the others on the sites, and the others'
residual covariance. Patterns or rows lie along the last axis, so each step is one vector operation.
"""

import numpy as np

from mnarpp.kernel.jit import jit_inline
from mnarpp.kernel.linalg import add_product, fill_vector, get_packed_index
from mnarpp.kernel.special import compute_log


@jit_inline
def compute_conditional_covariances(
    n: int,
    m: int,
    s: int,
    missing_columns: np.ndarray,
    precision_matrix: np.ndarray,
    covariances: np.ndarray,
    column: np.ndarray,
    row_buffers: np.ndarray,
) -> None:
    """Sweep out the three parts for n patterns; the first buffer gets half the log determinant."""
    half_log_det, pivot = row_buffers[0], row_buffers[1]
    for a in range(m):
        for b in range(a + 1):
            out, left, right = (
                covariances[get_packed_index(a, b)],
                missing_columns[a],
                missing_columns[b],
            )
            for i in range(n):
                out[i] = -precision_matrix[left[i], right[i]]
    fill_vector(n, half_log_det, 0.0)
    for p in range(m - 1, -1, -1):
        diagonal = covariances[get_packed_index(p, p)]
        for i in range(n):
            pivot[i] = diagonal[i] = -1.0 / diagonal[i]
            half_log_det[i] += 0.5 * compute_log(pivot[i])
        for a in range(m if p >= s else s):
            if a == p:
                continue
            edge, saved = covariances[get_packed_index(a, p)], column[a]
            for i in range(n):
                saved[i] = edge[i]
                edge[i] *= pivot[i]
            for b in range(a + 1):
                if b != p:
                    add_product(n, covariances[get_packed_index(a, b)], 1.0, edge, column[b])


@jit_inline
def _add_pattern_product(
    n: int, out: np.ndarray, factor: float, entry: np.ndarray, pattern: np.ndarray, x: np.ndarray
) -> None:
    for i in range(n):
        out[i] += factor * entry[pattern[i]] * x[i]


@jit_inline
def fill_conditional_means(
    n: int,
    m: int,
    s: int,
    missing_columns: np.ndarray,
    pattern: np.ndarray,
    covariances: np.ndarray,
    product: np.ndarray,
    residuals: np.ndarray,
    work: np.ndarray,
) -> None:
    """Set missing residuals to their conditional means, given product = precision @ residuals."""
    for a in range(m):
        out, columns = work[a], missing_columns[a]
        for i in range(n):
            out[i] = product[columns[pattern[i]], i]
    for a in range(m):
        for b in range(s, m if a < s else s):
            entry = covariances[get_packed_index(a, b)]
            _add_pattern_product(n, work[a], 1.0, entry, pattern, work[b])
    for a in range(m):
        mean, columns = product[a], missing_columns[a]
        fill_vector(n, mean, 0.0)
        for b in range(s if a < s else m):
            factor, x = (1.0, product[b]) if b < s <= a else (-1.0, work[b])
            _add_pattern_product(n, mean, factor, covariances[get_packed_index(a, b)], pattern, x)
        for i in range(n):
            residuals[columns[pattern[i]], i] = mean[i]


@jit_inline
def add_site_shifts(
    n: int,
    m: int,
    s: int,
    missing_columns: np.ndarray,
    pattern: np.ndarray,
    covariances: np.ndarray,
    site_means: np.ndarray,
    residuals: np.ndarray,
    buffer: np.ndarray,
) -> None:
    """Add the changes in the sites' means to the residuals, and their effects on the others."""
    for a in range(m):
        shift, columns = site_means[a] if a < s else buffer, missing_columns[a]
        fill_vector(n, buffer, 0.0)
        for b in range(0 if a < s else s):
            entry = covariances[get_packed_index(a, b)]
            _add_pattern_product(n, buffer, 1.0, entry, pattern, site_means[b])
        for i in range(n):
            residuals[columns[pattern[i]], i] += shift[i]


@jit_inline
def compute_cell_moments(
    i: int,
    a: int,
    s: int,
    pattern_index: int,
    ratio: float,
    covariances: np.ndarray,
    site_means: np.ndarray,
    site_covariances: np.ndarray,
) -> tuple[float, float]:
    """Return how the sites shift missing cell a of row i, and its variance at a scale's ratio."""
    if a < s:
        return site_means[a, i], site_covariances[get_packed_index(a, a), i]
    shift, variance = 0.0, ratio * covariances[get_packed_index(a, a), pattern_index]
    for b in range(s):
        slope = covariances[get_packed_index(a, b), pattern_index]
        shift += slope * site_means[b, i]
        for c in range(s):
            other = covariances[get_packed_index(a, c), pattern_index]
            variance += slope * other * site_covariances[get_packed_index(b, c), i]
    return shift, variance


@jit_inline
def _sum_by_pattern(
    n: int, n_patterns: int, pattern: np.ndarray, terms: np.ndarray, totals: np.ndarray
) -> None:
    fill_vector(n_patterns, totals, 0.0)
    running = 0.0
    for i in range(n):
        # Rows of one pattern are adjacent, so the sum stays in a register.
        running = terms[i] + (running if pattern[i] == pattern[max(i - 1, 0)] else 0.0)
        totals[pattern[i]] = running


@jit_inline
def sum_missing_covariances(
    n: int,
    m: int,
    s: int,
    n_patterns: int,
    weights: np.ndarray,
    missing_columns: np.ndarray,
    pattern: np.ndarray,
    site_scatter: np.ndarray,
    covariances: np.ndarray,
    work: np.ndarray,
    totals: np.ndarray,
    second: np.ndarray,
) -> None:
    """Add the weighted covariances to the lower triangle of ``second``, overwriting them.

    ``site_scatter`` has each row's weighted covariance of the sites.
    """
    _sum_by_pattern(n, n_patterns, pattern, weights, totals)
    for index in range(s * (s + 1) // 2):
        _sum_by_pattern(n, n_patterns, pattern, site_scatter[index], covariances[index])
    for a in range(m):
        for b in range(a + 1):
            entry = covariances[get_packed_index(a, b)]
            if b >= s:
                for i in range(n_patterns):
                    entry[i] *= totals[i]
                for c in range(s):
                    slope = covariances[get_packed_index(b, c)]
                    add_product(n_patterns, entry, 1.0, work[c], slope)
            elif a >= s:
                entry = work[b]
                fill_vector(n_patterns, entry, 0.0)
                for c in range(s):
                    slope = covariances[get_packed_index(a, c)]
                    add_product(n_patterns, entry, 1.0, slope, covariances[get_packed_index(b, c)])
            left, right = missing_columns[a], missing_columns[b]
            for i in range(n_patterns):
                second[max(left[i], right[i]), min(left[i], right[i])] += entry[i]
