"""The count family's look-up table, score and M-step, with and without slopes."""

import math
from typing import NamedTuple

import numpy as np

from mnarpp.kernel.coordinates import MAX_NEWTON_STEP, TINY
from mnarpp.kernel.jit import jit_cached, jit_inline
from mnarpp.kernel.linalg import add_scaled, fill_vector
from mnarpp.kernel.link_statistics import add_link_statistics
from mnarpp.kernel.records import N_LINK_STATISTICS
from mnarpp.kernel.special import compute_digamma, compute_log_link

#: The last axis of count statistics. Those of the dispersion are for its log.
WEIGHT, TOTAL, DISPERSION_SCORE, DISPERSION_CURVATURE = range(4)
N_COUNT_STATISTICS = 4


class CountColumns(NamedTuple):
    """The c count columns. They are adjacent in the kernel's order."""

    first_column: int
    is_logistic: bool
    has_slope: np.ndarray  # (c,): False if the column also has predictors, and so a row term
    dispersion_indices: np.ndarray  # (c,): -1 for a Poisson column
    centres: np.ndarray  # (c,)
    scales: np.ndarray  # (c,)


class CountWorkspace(NamedTuple):
    """Working memory, and the statistics that the M-step reads."""

    statistics: np.ndarray  # (K, c, 4)
    missing_statistics: np.ndarray  # (K, c, 4 + 5): count and link statistics of a missing cell
    row_term_statistics: np.ndarray  # (K, c, 4): of the missing cells that a row term evaluates
    probabilities: np.ndarray  # of a missing count's values


@jit_inline
def _compute_log_pmf(y: float, rate: float, dispersion: float) -> float:
    """Return a negative binomial log probability; Poisson if the dispersion is infinite."""
    poisson = y * math.log(rate) - math.lgamma(y + 1.0)
    if dispersion == np.inf:
        return poisson - rate
    if dispersion > 1e9:
        # The exact form would lose all digits to cancellation.
        return poisson - rate + ((y - rate) ** 2 - y) / (2.0 * dispersion)
    rising = math.lgamma(y + dispersion) - math.lgamma(dispersion) - y * math.log(dispersion)
    return poisson + rising - (y + dispersion) * math.log1p(rate / dispersion)


@jit_inline
def _add_count(out: np.ndarray, weight: float, y: float, rate: float, dispersion: float) -> None:
    out[WEIGHT] += weight
    out[TOTAL] += weight * y
    if dispersion > 1e6:
        score = (y - (y - rate) ** 2) / (2.0 * dispersion)
    else:
        score = compute_digamma(y + dispersion) - compute_digamma(dispersion)
        score -= math.log1p(rate / dispersion)
        score = dispersion * (score + (rate - y) / (dispersion + rate))
    out[DISPERSION_SCORE] += weight * score
    out[DISPERSION_CURVATURE] += weight * score * score


@jit_inline
def _get_dispersion(log_dispersions: np.ndarray, k: int, index: int) -> float:
    return math.exp(log_dispersions[k, index]) if index >= 0 else np.inf


@jit_inline
def _fill_missing_distribution(
    rate: float,
    dispersion: float,
    intercept: float,
    slope: float,
    is_logistic: bool,
    out: np.ndarray,
) -> tuple[int, float]:
    log_mass, maximum, n = _compute_log_pmf(0.0, rate, dispersion), -np.inf, 0
    odds = rate / (1.0 + rate / dispersion)
    while True:
        if n == len(out) or not log_mass > -np.inf:
            return 0, np.nan
        out[n] = log_mass + compute_log_link(intercept + slope * n, is_logistic)[0]
        maximum = max(maximum, out[n])
        if not out[n] > maximum - 32.0:
            break
        log_mass += math.log(odds * (1.0 + n / dispersion) / (n + 1.0))
        n += 1
    total = 0.0
    for y in range(n):
        out[y] = math.exp(out[y] - maximum)
        total += out[y]
    for y in range(n):
        out[y] /= total
    return n, maximum + math.log(total)


@jit_inline
def _evaluate_missing_count(
    rate: float,
    dispersion: float,
    intercept: float,
    slope: float,
    centre: float,
    scale: float,
    is_logistic: bool,
    probabilities: np.ndarray,
    out: np.ndarray,
) -> float:
    """Return log P(missing), and write a missing cell's expected count and link statistics."""
    n, log_probability = _fill_missing_distribution(
        rate, dispersion, intercept, slope, is_logistic, probabilities
    )
    fill_vector(len(out), out, 0.0)
    for y in range(n):
        _, gradient, curvature = compute_log_link(intercept + slope * y, is_logistic)
        _add_count(out, probabilities[y], float(y), rate, dispersion)
        z = (y - centre) / scale
        add_link_statistics(out[N_COUNT_STATISTICS:], probabilities[y], gradient, curvature, z)
    return log_probability


@jit_cached
def compute_missing_distribution(
    rate: float,
    dispersion: float,
    intercept: float,
    slope: float,
    is_logistic: bool,
    out: np.ndarray,
) -> tuple[int, float]:
    """Write P(y | missing) for y = 0, 1, ...; return the number of terms and log P(missing).

    The linear predictor is ``intercept + slope * y``. If ``out`` is too short, the result is NaN.
    """
    return _fill_missing_distribution(rate, dispersion, intercept, slope, is_logistic, out)


@jit_cached
def tabulate_counts(
    columns: CountColumns,
    starts: np.ndarray,
    values: np.ndarray,
    log_rates: np.ndarray,
    log_dispersions: np.ndarray,
    coefficients: np.ndarray,
    work: CountWorkspace,
    out: np.ndarray,
) -> None:
    """Write each code's log probability, which includes the mask's if the column has a slope."""
    for k in range(len(log_rates)):
        for c in range(log_rates.shape[1]):
            rate, centre, scale = math.exp(log_rates[k, c]), columns.centres[c], columns.scales[c]
            dispersion = _get_dispersion(log_dispersions, k, columns.dispersion_indices[c])
            slope = coefficients[k, columns.first_column + c, 1] / scale
            intercept = coefficients[k, columns.first_column + c, 0] - slope * centre
            for code in range(starts[c], starts[c + 1]):
                out[k, code] = _compute_log_pmf(values[code], rate, dispersion)
                if columns.has_slope[c]:
                    predictor = intercept + slope * values[code]
                    out[k, code] += compute_log_link(-predictor, columns.is_logistic)[0]
            if not columns.has_slope[c]:
                continue
            out[k, len(values) + c] = _evaluate_missing_count(
                rate, dispersion, intercept, slope, centre, scale, columns.is_logistic,
                work.probabilities, work.missing_statistics[k, c],
            )  # fmt: skip


@jit_cached
def evaluate_count_rows(
    columns: CountColumns,
    c: int,
    cells: np.ndarray,
    offsets: np.ndarray,
    log_rates: np.ndarray,
    log_dispersions: np.ndarray,
    coefficients: np.ndarray,
    probabilities: np.ndarray,
    log_probabilities: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Write the (K, n) log probability of column c's mask, given a slope and per-row offsets.

    ``statistics`` is (K, n, 4 + 5): a missing cell's count statistics, and the link statistics.
    """
    centre, scale = columns.centres[c], columns.scales[c]
    for k in range(len(log_rates)):
        rate = math.exp(log_rates[k, c])
        dispersion = _get_dispersion(log_dispersions, k, columns.dispersion_indices[c])
        slope = coefficients[k, columns.first_column + c, 1] / scale
        for i in range(len(cells)):
            intercept = coefficients[k, columns.first_column + c, 0] - slope * centre + offsets[i]
            out = statistics[k, i]
            if cells[i] != cells[i]:
                log_probabilities[k, i] = _evaluate_missing_count(
                    rate, dispersion, intercept, slope, centre, scale, columns.is_logistic,
                    probabilities, out,
                )  # fmt: skip
                continue
            predictor, z = intercept + slope * cells[i], (cells[i] - centre) / scale
            log_probabilities[k, i], gradient, curvature = compute_log_link(
                -predictor, columns.is_logistic
            )
            fill_vector(len(out), out, 0.0)
            add_link_statistics(out[N_COUNT_STATISTICS:], 1.0, -gradient, curvature, z)


@jit_cached
def compute_count_score(
    columns: CountColumns,
    starts: np.ndarray,
    values: np.ndarray,
    log_rates: np.ndarray,
    log_dispersions: np.ndarray,
    coefficients: np.ndarray,
    histogram: np.ndarray,
    work: CountWorkspace,
    link_statistics: np.ndarray,
    rate_score: np.ndarray,
    dispersion_score: np.ndarray,
) -> None:
    """Write the gradient in the log rates and dispersions, and add the slopes' link statistics."""
    for k in range(len(log_rates)):
        for c in range(log_rates.shape[1]):
            j, index = columns.first_column + c, columns.dispersion_indices[c]
            rate, dispersion = math.exp(log_rates[k, c]), _get_dispersion(log_dispersions, k, index)
            statistics, link = work.statistics[k, c], link_statistics[k, j]
            fill_vector(len(statistics), statistics, 0.0)
            add_scaled(len(statistics), statistics, 1.0, work.row_term_statistics[k, c])
            for code in range(starts[c], starts[c + 1]):
                _add_count(statistics, histogram[k, code], values[code], rate, dispersion)
                if columns.has_slope[c]:
                    z = (values[code] - columns.centres[c]) / columns.scales[c]
                    predictor = coefficients[k, j, 0] + coefficients[k, j, 1] * z
                    _, gradient, curvature = compute_log_link(-predictor, columns.is_logistic)
                    add_link_statistics(link, histogram[k, code], -gradient, curvature, z)
            if columns.has_slope[c]:
                weight, missing = histogram[k, len(values) + c], work.missing_statistics[k, c]
                add_scaled(len(statistics), statistics, weight, missing)
                add_scaled(N_LINK_STATISTICS, link, weight, missing[N_COUNT_STATISTICS:])
            damping = 1.0 / (1.0 + rate / dispersion)
            statistics[TOTAL] *= damping
            statistics[WEIGHT] *= damping
            rate_score[k, c] = statistics[TOTAL] - statistics[WEIGHT] * rate
            if index >= 0:
                dispersion_score[k, index] = statistics[DISPERSION_SCORE]


@jit_cached
def update_counts(
    dispersion_indices: np.ndarray,
    statistics: np.ndarray,
    prior_counts: np.ndarray,
    prior_rates: np.ndarray,
    dispersion_gradient: np.ndarray,
    dispersion_precisions: np.ndarray,
    log_rates: np.ndarray,
    log_dispersions: np.ndarray,
) -> None:
    """Write the flat ``log_rates``, and add a damped scoring step to ``log_dispersions``."""
    n_clusters, n_columns, _ = statistics.shape
    for k in range(n_clusters):
        for c in range(n_columns):
            own, v = statistics[k, c], k * n_columns + c
            total, weight = own[TOTAL] + prior_counts[v], own[WEIGHT] + prior_rates[v]
            log_rates[v] = math.log((total + TINY) / (weight + TINY))
            if dispersion_indices[c] >= 0:
                v = k * (len(log_dispersions) // n_clusters) + dispersion_indices[c]
                gradient = dispersion_gradient[v]
                damping = dispersion_precisions[v] + abs(gradient) / MAX_NEWTON_STEP + TINY
                log_dispersions[v] += gradient / (own[DISPERSION_CURVATURE] + damping)
