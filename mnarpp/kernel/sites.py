"""Expectation propagation on the s sites of each row: cells that have a slope, or are censored."""

import numpy as np

from mnarpp.kernel.jit import jit_inline
from mnarpp.kernel.linalg import add_product, add_scaled, get_packed_index
from mnarpp.kernel.link_statistics import add_missing_link_statistics
from mnarpp.kernel.offset_terms import add_row_statistics
from mnarpp.kernel.records import LIMIT, LIMIT_SLOPE, SIGN, WITH_SLOPE, Workspace
from mnarpp.kernel.special import average_link, compute_log

#: Along the second axis of a component's cavities.
MEAN, VARIANCE, FIRST, SECOND = range(4)
_MAX_SWEEPS = 40
_SWEEP_TOLERANCE = 1e-10
#: Of a cell's variance after and before its site. Far beyond a limit, it would round to 0 or less.
_MIN_VARIANCE_RATIO = 1e-6


@jit_inline
def _compute_log_site_mass(mean: float, variance: float, shift: float, precision: float) -> float:
    """Return log E exp(shift x - precision x² / 2) for x ~ N(mean, variance)."""
    narrowing = 1.0 + precision * variance
    exponent = shift * mean + 0.5 * (shift * shift * variance - precision * mean * mean)
    return exponent / narrowing - 0.5 * compute_log(narrowing)


@jit_inline
def run_expectation_propagation(
    n: int,
    s: int,
    k: int,
    cluster: int,
    missing_columns: np.ndarray,
    pattern: np.ndarray,
    mask_modes: np.ndarray,
    means: np.ndarray,
    coefficients: np.ndarray,
    is_logistic: bool,
    limits: np.ndarray,
    work: Workspace,
) -> None:
    """Condition the sites of component k on their being missing.

    Writes the changes in their means, and updates their covariances, the log joint densities and
    the expected quadratic forms. Exact for one site and for independent ones. The site of a
    censored cell is the step at its limit.
    """
    offsets, betas, column = work.sites[0], work.sites[1], work.sites[2]
    shifts, precisions, constants = work.sites[3], work.sites[4], work.sites[5]
    mean_changes, covariances = work.site_means[k], work.site_covariances[k]
    residuals, cavities, joint = work.residuals[cluster], work.cavities[k], work.joint[k]
    row_offsets, row_buffers, quadratic = work.block_offsets, work.row_buffers, work.quadratic[k]
    link_mean, link_variance, gain, move, scaled = (
        row_buffers[5],
        row_buffers[6],
        row_buffers[7],
        row_buffers[8],
        row_buffers[9],
    )
    for a in range(s):
        for i in range(n):
            j = missing_columns[a, pattern[i]]
            # A row with fewer sites is padded with other missing cells, whose P(missing) is 1.
            betas[a, i] = beta = coefficients[j, 1] if mask_modes[j] == WITH_SLOPE else 0.0
            at_mean = coefficients[j, 0] + beta * (means[j] + residuals[j, i])
            offsets[a, i] = at_mean + row_offsets[j, i] if mask_modes[j] == WITH_SLOPE else 60.0
            mean_changes[a, i] = shifts[a, i] = precisions[a, i] = 0.0
            if limits.size and limits[SIGN, j, i] != 0.0:
                betas[a, i] = LIMIT_SLOPE * limits[SIGN, j, i]
                offsets[a, i] = betas[a, i] * (means[j] + residuals[j, i] - limits[LIMIT, j, i])

    for _ in range(_MAX_SWEEPS):
        change = 0.0
        for a in range(s):
            variance, cavity = covariances[get_packed_index(a, a)], cavities[a]
            mean_change, slope, shift, precision = (
                mean_changes[a],
                betas[a],
                shifts[a],
                precisions[a],
            )
            for i in range(n):
                widening = 1.0 / (1.0 - precision[i] * variance[i])
                cavity[MEAN, i] = (mean_change[i] - shift[i] * variance[i]) * widening
                cavity[VARIANCE, i] = variance[i] * widening
            for i in range(n):
                link_mean[i] = offsets[a, i] + slope[i] * cavity[MEAN, i]
                link_variance[i] = slope[i] * slope[i] * cavity[VARIANCE, i]
            average_link(n, link_mean, link_variance, is_logistic, row_buffers)
            for i in range(n):
                cavity[FIRST, i], cavity[SECOND, i] = row_buffers[1, i], row_buffers[2, i]
            for i in range(n):
                gradient, curvature_term = (
                    slope[i] * cavity[FIRST, i],
                    slope[i] * slope[i] * cavity[SECOND, i],
                )
                ratio = 1.0 + curvature_term * cavity[VARIANCE, i]
                gain[i] = -curvature_term / max(ratio, _MIN_VARIANCE_RATIO)
                move[i] = gradient + gain[i] * (cavity[MEAN, i] + gradient * cavity[VARIANCE, i])
            for i in range(n):
                mass = _compute_log_site_mass(
                    cavity[MEAN, i], cavity[VARIANCE, i], move[i], gain[i]
                )
                constants[a, i] = row_buffers[0, i] - mass
            for i in range(n):
                more_shift, more_precision = move[i] - shift[i], gain[i] - precision[i]
                shift[i], precision[i] = move[i], gain[i]
                joint[i] += _compute_log_site_mass(
                    mean_change[i], variance[i], more_shift, more_precision
                )
                narrowing = 1.0 / (1.0 + more_precision * variance[i])
                gain[i] = more_precision * narrowing
                move[i] = (more_shift - more_precision * mean_change[i]) * narrowing
                change += variance[i] * (move[i] * move[i] + gain[i] * gain[i] * variance[i])
            for b in range(s):
                entry, saved, mean = covariances[get_packed_index(a, b)], column[b], mean_changes[b]
                for i in range(n):
                    saved[i] = entry[i]
                    mean[i] += move[i] * entry[i]
            for b in range(s):
                for i in range(n):
                    scaled[i] = gain[i] * column[b, i]
                for c in range(b + 1):
                    add_product(n, covariances[get_packed_index(b, c)], -1.0, scaled, column[c])
        if s == 1 or not change > _SWEEP_TOLERANCE * n:
            break

    for a in range(s):
        add_scaled(n, joint, 1.0, constants[a])
        for i in range(n):
            j = missing_columns[a, pattern[i]]
            cavities[a, MEAN, i] += means[j] + residuals[j, i]
        variance, mean_change = covariances[get_packed_index(a, a)], mean_changes[a]
        for i in range(n):
            square = variance[i] + mean_change[i] * mean_change[i]
            quadratic[i] += shifts[a, i] * mean_change[i] - precisions[a, i] * square


@jit_inline
def merge_scale(
    n: int, s: int, k: int, wide: int, ratio: float, precise: np.ndarray, work: Workspace
) -> None:
    """Merge component ``wide`` into k: its weights, and its sites' means and weighted covariances.

    Moments have the weights ``precise``, to which a scale adds its own divided by its ``ratio``.
    """
    weights, share, factor = work.joint[wide], work.row_buffers[0], work.row_buffers[1]
    add_scaled(n, work.joint[k], 1.0, weights)
    for i in range(n):
        total = precise[i] + weights[i] / ratio
        share[i] = weights[i] / ratio / total if total != 0.0 else 0.0
        factor[i], precise[i] = precise[i] * share[i], total
    for a in range(s):
        difference = work.site_means[wide, a]
        add_scaled(n, difference, -1.0, work.site_means[k, a])
        add_product(n, work.site_means[k, a], 1.0, share, difference)
        for b in range(a + 1):
            index, other = get_packed_index(a, b), work.site_means[wide, b]
            scatter = work.site_covariances[k, index]
            add_product(n, scatter, 1.0 / ratio, weights, work.site_covariances[wide, index])
            for i in range(n):
                scatter[i] += factor[i] * difference[i] * other[i]


@jit_inline
def sum_missing_links(
    n: int,
    s: int,
    weights: np.ndarray,
    missing_columns: np.ndarray,
    pattern: np.ndarray,
    mask_modes: np.ndarray,
    coefficients: np.ndarray,
    cavities: np.ndarray,
    k: int,
    rows: np.ndarray,
    offset_starts: np.ndarray,
    row_statistics: np.ndarray,
    out: np.ndarray,
) -> None:
    for a in range(s):
        c = cavities[a]
        for i in range(n):
            j, weight = missing_columns[a, pattern[i]], weights[i]
            if mask_modes[j] != WITH_SLOPE:
                continue
            curvature, inflection = add_missing_link_statistics(
                out[j], weight, coefficients[j, 1], c[MEAN, i], c[VARIANCE, i], c[FIRST, i],
                c[SECOND, i],
            )  # fmt: skip
            if offset_starts[j] >= 0:
                code, gradient = offset_starts[j] + rows[i], weight * c[FIRST, i]
                add_row_statistics(
                    row_statistics, k, code, gradient, weight * curvature, inflection
                )
