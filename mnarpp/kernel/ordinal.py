"""The ordered probit likelihood of ordinal columns, its score and its M-step.

P(level ≤ l | cluster k) = Φ((threshold_l - location_k) / scale_k). A column's thresholds are
given by their midrange and the logs of their spacings, so every vector is in increasing order.
"""

import math
from typing import NamedTuple

import numpy as np

from mnarpp.kernel.coordinates import MAX_NEWTON_STEP
from mnarpp.kernel.jit import jit_cached, jit_inline
from mnarpp.kernel.linalg import (
    add_scaled,
    compute_dot,
    factor_cholesky,
    fill_vector,
    solve_lower,
    solve_upper,
)
from mnarpp.kernel.special import LOG_SQRT_2PI, compute_log_probit

_MAX_ITERATIONS = 8
_MAX_STEP_HALVINGS = 10
#: After a shorter step, another iteration gains less than the next E-step does.
_MIN_REPEATED_STEP = 0.3
#: Relative to the diagonal of the information matrix, and absolute for an empty cluster.
_RIDGE = 1e-9
#: A larger ratio arises only from rounding, in an interval whose probability is negligible.
_MAX_LOG_RATIO = 60.0
#: The rows of working memory. BELOW and ABOVE are the density at each cut, over the probability
#: of the level on that side.
_LOGS, _CUTS, _BELOW, _ABOVE, _X, _TRIAL, _STEP, _SCORE, N_ORDINAL_ROWS = range(9)


class ProbitParameters(NamedTuple):
    """The parameters of all ordinal columns, or the gradient in them."""

    midranges: np.ndarray  # (column,)
    log_spacings: np.ndarray  # (level - 2) for each column in turn
    locations: np.ndarray  # (cluster, column)
    log_scales: np.ndarray  # (cluster, column)


class ProbitCoordinates(NamedTuple):
    """A column's coordinates are its midrange, its log spacings, and the zero-sum contrasts of its
    locations and then of its log scales. With two levels the scales are not identified, and are 1.
    """

    starts: np.ndarray  # (column + 1,): the range of each column in ``indices``
    indices: np.ndarray  # in the concatenation of the family's blocks
    bounds: np.ndarray  # (2, coordinate)
    basis: np.ndarray  # (cluster, cluster - 1)


@jit_inline
def _evaluate_levels(
    n: int, midrange: float, log_spacings: np.ndarray, location: float, log_scale: float,
    work: np.ndarray,
) -> None:  # fmt: skip
    """Write the first four rows of ``work``, for n levels in one cluster."""
    cuts, logs, threshold = work[_CUTS], work[_LOGS], midrange
    for level in range(n - 2):
        threshold -= math.exp(log_spacings[level]) / 2
    for level in range(n - 1):
        cuts[level] = (threshold - location) * math.exp(-log_scale)
        threshold += math.exp(log_spacings[level]) if level < n - 2 else 0.0
    for level in range(n):
        lower = cuts[level - 1] if level else -math.inf
        upper = cuts[level] if level < n - 1 else math.inf
        # Reflect the interval into the lower tail, where log Φ does not round to 0.
        logs[level] = compute_log_probit(min(upper, -lower))[0]
        if 0 < level < n - 1:
            log_ratio = compute_log_probit(min(lower, -upper))[0] - logs[level]
            logs[level] += math.log(max(-math.expm1(log_ratio), 1e-300))
    for level in range(n - 1):
        log_density = -0.5 * cuts[level] ** 2 - LOG_SQRT_2PI
        work[_BELOW, level] = math.exp(min(log_density - logs[level], _MAX_LOG_RATIO))
        work[_ABOVE, level] = math.exp(min(log_density - logs[level + 1], _MAX_LOG_RATIO))


@jit_inline
def _add_cut_gradient(
    n: int, cut: int, factor: float, log_spacings: np.ndarray, out: np.ndarray
) -> None:
    """Add ``factor`` times a threshold's derivatives in the log spacings to ``out``."""
    for s in range(n - 2):
        out[s] += factor * (0.5 if s < cut else -0.5) * math.exp(log_spacings[s])


@jit_cached
def tabulate_levels(
    starts: np.ndarray, parameters: ProbitParameters, work: np.ndarray, out: np.ndarray
) -> None:
    """Write the (cluster, level) log probabilities, where ``starts`` has each column's levels."""
    for c in range(len(starts) - 1):
        n, spacings = starts[c + 1] - starts[c], parameters.log_spacings[starts[c] - 2 * c :]
        for k in range(len(out)):
            location, log_scale = parameters.locations[k, c], parameters.log_scales[k, c]
            _evaluate_levels(n, parameters.midranges[c], spacings, location, log_scale, work)
            for level in range(n):
                out[k, starts[c] + level] = work[_LOGS, level]


@jit_cached
def compute_probit_score(
    starts: np.ndarray,
    parameters: ProbitParameters,
    histogram: np.ndarray,
    work: np.ndarray,
    score: ProbitParameters,
) -> None:
    """Write the gradient of Σ histogram · log probabilities."""
    fill_vector(len(score.log_spacings), score.log_spacings, 0.0)
    for c in range(len(starts) - 1):
        n, first = starts[c + 1] - starts[c], starts[c] - 2 * c
        spacings, score.midranges[c] = parameters.log_spacings[first:], 0.0
        for k in range(len(histogram)):
            location, log_scale = parameters.locations[k, c], parameters.log_scales[k, c]
            _evaluate_levels(n, parameters.midranges[c], spacings, location, log_scale, work)
            counts, total, by_scale = histogram[k, starts[c] :], 0.0, 0.0
            for cut in range(n - 1):
                by_cut = counts[cut] * work[_BELOW, cut] - counts[cut + 1] * work[_ABOVE, cut]
                scaled = by_cut * math.exp(-log_scale)
                total, by_scale = total + scaled, by_scale - by_cut * work[_CUTS, cut]
                _add_cut_gradient(n, cut, scaled, spacings, score.log_spacings[first:])
            score.midranges[c] += total
            score.locations[k, c], score.log_scales[k, c] = -total, by_scale


@jit_cached
def update_probit(
    starts: np.ndarray,
    coordinates: ProbitCoordinates,
    histogram: np.ndarray,
    work: np.ndarray,
    information: np.ndarray,
    prior_counts: np.ndarray,
    prior_rates: np.ndarray,
    prior_precisions: np.ndarray,
    out: np.ndarray,
) -> None:
    """Improve the coordinates in ``out`` by Fisher scoring.

    Each column halves its own step until its log-likelihood plus log prior does not fall.
    """
    x, trial, step, basis = work[_X], work[_TRIAL], work[_STEP], coordinates.basis
    for c in range(len(starts) - 1):
        indices = coordinates.indices[coordinates.starts[c] : coordinates.starts[c + 1]]
        n, size, m = starts[c + 1] - starts[c], len(indices), basis.shape[1]
        n_scales = size - (n - 1) - m
        for i in range(size):
            x[i] = trial[i] = out[indices[i]]
        min_value, n_iterations, n_halvings = -math.inf, 0, 0
        while True:
            # The value at the trial point, its gradient in ``step``, and its information.
            value = length = 0.0
            for i in range(size):
                j = indices[i]
                rate_term = prior_rates[j] * math.exp(trial[i]) if prior_rates[j] else 0.0
                value += (prior_counts[j] - prior_precisions[j] * trial[i] / 2) * trial[i]
                value -= rate_term
                step[i] = prior_counts[j] - rate_term - prior_precisions[j] * trial[i]
                fill_vector(i, information[i], 0.0)
                information[i, i] = rate_term + prior_precisions[j] + _RIDGE
                length = max(length, abs(trial[i] - x[i]))
            for k in range(len(histogram)):
                log_scale = compute_dot(n_scales, basis[k], trial[n - 1 + m :])
                location = compute_dot(m, basis[k], trial[n - 1 :])
                _evaluate_levels(n, trial[0], trial[1:], location, log_scale, work)
                counts, total, score = histogram[k, starts[c] :], 0.0, work[_SCORE]
                for level in range(n):
                    total += counts[level]
                for level in range(n):
                    value += counts[level] * work[_LOGS, level]
                    fill_vector(size, score, 0.0)
                    for cut in range(max(level - 1, 0), min(level + 1, n - 1)):
                        ratio = work[_BELOW, cut] if cut == level else -work[_ABOVE, cut]
                        scaled = ratio * math.exp(-log_scale)
                        score[0] += scaled
                        _add_cut_gradient(n, cut, scaled, trial[1:], score[1:])
                        add_scaled(m, score[n - 1 :], -scaled, basis[k])
                        factor = -ratio * work[_CUTS, cut]
                        add_scaled(n_scales, score[n - 1 + m :], factor, basis[k])
                    add_scaled(size, step, counts[level], score)
                    expected = total * math.exp(work[_LOGS, level])
                    for i in range(size):
                        add_scaled(i + 1, information[i], expected * score[i], score)

            if not value >= min_value:
                n_halvings += 1
                if n_halvings > _MAX_STEP_HALVINGS:
                    break
                for i in range(size):
                    trial[i] = (trial[i] + x[i]) / 2
                continue
            for i in range(size):
                x[i] = out[indices[i]] = trial[i]
                information[i, i] *= 1 + _RIDGE
            if n_iterations == _MAX_ITERATIONS or (n_iterations and length < _MIN_REPEATED_STEP):
                break
            min_value, n_iterations, n_halvings = value - 1e-12 * abs(value), n_iterations + 1, 0
            factor_cholesky(size, information)
            solve_lower(size, information, step)
            solve_upper(size, information, step)
            length = MAX_NEWTON_STEP
            for i in range(size):
                length = max(length, abs(step[i]))
            for i in range(size):
                moved = x[i] + step[i] * MAX_NEWTON_STEP / length
                lower, upper = coordinates.bounds[0, indices[i]], coordinates.bounds[1, indices[i]]
                trial[i] = min(max(moved, lower), upper)
