"""Learned transforms and heavy tails: the steps before and after the E-step.

A transform maps a standardized value u to z = ∫₀ᵘ dv / R(v), where R² = (1 + s v)² + (w v)². That
is Johnson's S_U, asinh((u - a) / b), scaled to have value 0 and slope 1 at u = 0. With heavy tails,
the E-step has a component for each scale and cluster: the clusters, then wider copies of them.
"""

import math
from typing import NamedTuple

import numpy as np

from mnarpp.kernel.jit import jit_cached, jit_cached_nogil, jit_inline
from mnarpp.kernel.linalg import compute_dot, fill_vector
from mnarpp.kernel.records import Blocks, RowArrays, Statistics
from mnarpp.kernel.special import compute_log

#: The last axis of ``Statistics.transform_statistics``: the score of (s, w), then its curvature.
SKEW, TAIL, SKEW_SKEW, SKEW_TAIL, TAIL_TAIL = range(5)
N_TRANSFORM_STATISTICS = 5
#: The Jacobians of this many columns share one logarithm. Their product cannot overflow.
_N_FACTORS = 4


class TransformedColumns(NamedTuple):
    """The t columns that have a transform."""

    indices: np.ndarray  # (t,): among the Gaussian columns
    #: (t,): w² is the sum of the squares of this and of its parameter.
    min_tails: np.ndarray
    shapes: np.ndarray  # (2, t): the parameters, s and ±√(w² - min_tails²)


@jit_inline
def _transform_value(u: float, s: float, w: float) -> float:
    q = s * s + w * w
    kappa, linear = math.sqrt(q), q * u + s
    root = math.sqrt(linear * linear + w * w)
    # Each sum of terms with opposite signs is replaced by a quotient, to avoid cancellation.
    numerator = root + linear if linear > 0.0 else w * w / (root - linear)
    factor = 1.0 / (kappa + s) if s > 0.0 else (kappa - s) / (w * w)
    return compute_log(numerator * factor) * (1.0 / kappa)


@jit_cached
def transform_vector(values: np.ndarray, s: float, w: float, out: np.ndarray) -> None:
    for i in range(len(values)):
        out[i] = _transform_value(values[i], s, w)


@jit_cached_nogil
def transform_blocks(columns: TransformedColumns, blocks: Blocks, raw: np.ndarray) -> None:
    """Write the observed cells of ``blocks.values``, from the (blocks, t, B) ``raw`` ones."""
    for c in range(len(columns.indices)):
        s, w = columns.shapes[0, c], math.hypot(columns.min_tails[c], columns.shapes[1, c])
        for b in range(len(blocks.sizes)):
            u, out = raw[b, c], blocks.values[b, columns.indices[c]]
            for i in range(blocks.sizes[b, 0]):
                value, previous = _transform_value(u[i], s, w), out[i]
                out[i] = value if u[i] == u[i] else previous


@jit_cached_nogil
def sum_transform_terms(
    columns: TransformedColumns,
    blocks: Blocks,
    raw: np.ndarray,
    rows: RowArrays,
    buffers: np.ndarray,
    stats: Statistics,
) -> None:
    """Add the log Jacobian to the log-likelihoods, and write the transforms' statistics.

    The curvature is Gauss-Newton's, and only scales a step.
    """
    out, n_columns = stats.transform_statistics, len(columns.indices)
    for b in range(len(blocks.sizes)):
        n, products, terms = blocks.sizes[b, 0], buffers[0], buffers[1]
        fill_vector(n, terms, 0.0)
        for first in range(0, n_columns, _N_FACTORS):
            fill_vector(n, products, 1.0)
            for c in range(first, min(first + _N_FACTORS, n_columns)):
                cells, s = raw[b, c], columns.shapes[0, c]
                w_squared = columns.min_tails[c] ** 2 + columns.shapes[1, c] ** 2
                for i in range(n):
                    u = cells[i] if cells[i] == cells[i] else 0.0
                    products[i] *= (1.0 + s * u) ** 2 + w_squared * u * u
            for i in range(n):
                terms[i] -= 0.5 * compute_log(products[i])
        stats.log_likelihood[0] += compute_dot(n, blocks.row_weights[b], terms)
        for i in range(n if rows.log_likelihood.size else 0):
            # Padding repeats a row.
            if i == 0 or blocks.row_indices[b, i] != blocks.row_indices[b, i - 1]:
                rows.log_likelihood[blocks.row_indices[b, i]] += terms[i]
    for c in range(n_columns if rows.value_scores.size else 0):
        j, s = columns.indices[c], columns.shapes[0, c]
        w = math.hypot(columns.min_tails[c], columns.shapes[1, c])
        inverse_q, inverse_w = 1.0 / (s * s + w * w), 1.0 / w
        by_s = by_w = by_ss = by_sw = by_ww = 0.0
        for b in range(len(blocks.sizes)):
            n, cells, weights = blocks.sizes[b, 0], raw[b, c], blocks.row_weights[b]
            values = blocks.values[b, j]
            scores, precisions = rows.value_scores[b, 0, j], rows.value_scores[b, 1, j]
            for i in range(n):
                # At u = 0 every derivative is 0, which removes a missing cell.
                u, z, score = cells[i], values[i], scores[i]
                u, z, score = (u, z, score) if u == u else (0.0, 0.0, 0.0)
                inverse_square = 1.0 / ((1.0 + s * u) ** 2 + (w * u) ** 2)
                inverse = math.sqrt(inverse_square)
                z_s = ((2.0 * s * u + 1.0) * inverse - 1.0 - z * s) * inverse_q
                z_w = ((((w * w - s * s) * u - s) * inverse + s) * inverse_w - z * w) * inverse_q
                log_s, log_w = -(1.0 + s * u) * u * inverse_square, -w * u * u * inverse_square
                by_s += score * z_s + weights[i] * log_s
                by_w += score * z_w + weights[i] * log_w
                by_ss += precisions[i] * z_s * z_s + weights[i] * log_s * log_s
                by_sw += precisions[i] * z_s * z_w + weights[i] * log_s * log_w
                by_ww += precisions[i] * z_w * z_w + weights[i] * log_w * log_w
        factor = columns.shapes[1, c] / w
        out[c, SKEW], out[c, TAIL], out[c, SKEW_SKEW] = by_s, factor * by_w, by_ss
        # The likelihood is a function of w², so near 0 its curvature is that of the second term.
        out[c, SKEW_TAIL], out[c, TAIL_TAIL] = factor * by_sw, factor**2 * by_ww + 2 * abs(by_w) / w


@jit_cached
def update_transforms(
    statistics: np.ndarray, gradient: np.ndarray, prior_precisions: np.ndarray, out: np.ndarray
) -> None:
    """Add a Newton step of at most about 1 to the flat (2, t) parameters in ``out``."""
    t = len(statistics)
    for c in range(t):
        by_s, by_w, cross = gradient[c], gradient[t + c], statistics[c, SKEW_TAIL]
        by_ss = statistics[c, SKEW_SKEW] + prior_precisions[c] + abs(by_s) + 1e-9
        by_ww = statistics[c, TAIL_TAIL] + prior_precisions[t + c] + abs(by_w) + 1e-9
        determinant = by_ss * by_ww - cross * cross
        out[c] += (by_ww * by_s - cross * by_w) / determinant
        out[t + c] += (by_ss * by_w - cross * by_s) / determinant


@jit_inline
def _add_array(out: np.ndarray, factor: float, array: np.ndarray) -> None:
    target, source = out.flat, array.flat
    for i in range(array.size):
        target[i] += factor * source[i]


@jit_cached
def add_component_statistics(total: Statistics, wide: Statistics, log_ratio: np.ndarray) -> None:
    """Add a wide scale's statistics to the clusters', with its moments weighted by precision."""
    relative_precision = math.exp(-max(log_ratio[0], -700.0))
    _add_array(total.cluster_sizes, 1.0, wide.cluster_sizes)
    _add_array(total.moment_counts, 1.0, wide.moment_counts)
    _add_array(total.observed_counts, 1.0, wide.observed_counts)
    _add_array(total.link_statistics, 1.0, wide.link_statistics)
    _add_array(total.first_moments, relative_precision, wide.first_moments)
    _add_array(total.second_moments, relative_precision, wide.second_moments)


@jit_cached
def add_excess_counts(counts: np.ndarray, log_ratio: np.ndarray, out: np.ndarray) -> None:
    """Weight a wide scale's share ``counts`` of the counts in ``out`` by its relative precision."""
    _add_array(out, math.expm1(-log_ratio[0]), counts)


@jit_cached
def update_variance_ratio(
    s: int, counts: np.ndarray, gradient: np.ndarray, prior_precisions: np.ndarray, out: np.ndarray
) -> None:
    """Add a Newton step of at most 1 to the log ratio ``out[s]``, given its scale's ``counts``."""
    curvature = prior_precisions[s]
    for count in counts.flat:
        curvature += count / 2
    out[s] += gradient[s] / (curvature + abs(gradient[s]) + 1e-9)
