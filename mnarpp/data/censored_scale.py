"""Choosing between the normal and the lognormal distribution for a censored column."""

import math

import numpy as np

_EM_ITERATIONS = 100
#: A normal whose mean is fewer standard deviations above 0 has over 1% of negative values.
_MIN_STANDARDIZED_MEAN = 2.33


def prefers_log_scale(numbers: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> bool:
    """Return whether a positive column fits one lognormal better than one normal.

    The normal also loses if it has negative values, which limits hide from the likelihood.
    ``numbers`` are values, or limits where ``signs`` is not 0.
    """
    if numbers.min() <= 0:
        return False
    logs = np.log(numbers)
    log_jacobian = -(weights * (signs == 0)) @ logs
    normal, mean, sd = _fit_censored_normal(numbers, signs, weights)
    lognormal = _fit_censored_normal(logs, signs, weights)[0] + log_jacobian
    return bool(lognormal > normal or mean < _MIN_STANDARDIZED_MEAN * sd)


def _fit_censored_normal(
    numbers: np.ndarray, signs: np.ndarray, weights: np.ndarray
) -> tuple[float, float, float]:
    """Return the log-likelihood up to a constant, the mean and the sd, by EM."""
    from scipy.special import log_ndtr

    unit, is_exact = np.ptp(numbers), signs == 0
    scaled, total = (numbers - numbers.min()) / unit, weights.sum()
    count = weights[is_exact].sum()
    mean = centre = weights[is_exact] @ scaled[is_exact] / count
    scatter = weights[is_exact] @ (scaled[is_exact] - centre) ** 2
    limits, signs, weights = scaled[~is_exact], signs[~is_exact], weights[~is_exact]
    sd = 1.0
    for _ in range(_EM_ITERATIONS):
        z = signs * (mean - limits) / sd
        ratios = np.exp(-z * z / 2 - log_ndtr(z)) / math.sqrt(2 * math.pi)
        means, variances = mean + signs * sd * ratios, sd**2 * (1 - ratios * (ratios + z))
        mean = (count * centre + weights @ means) / total
        exact_scatter = scatter + count * (centre - mean) ** 2
        sd = math.sqrt((exact_scatter + weights @ (variances + (means - mean) ** 2)) / total)
    log_densities = -exact_scatter / (2 * sd**2) - count * math.log(sd * unit)
    log_likelihood = log_densities + weights @ log_ndtr(signs * (mean - limits) / sd)
    return log_likelihood, numbers.min() + mean * unit, sd * unit
