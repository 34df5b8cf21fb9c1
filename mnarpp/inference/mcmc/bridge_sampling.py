"""The integral of an unnormalized density, from its draws (Meng and Wong, 1996)."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, special

from mnarpp.results.convergence import compute_mean_ess

_MAX_EVALUATED_DRAWS = 2000
_MAX_ITERATIONS = 200


def estimate_log_integral(
    draws: np.ndarray,
    compute_log_densities: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Return the log integral and its standard error, from consecutive (draw, coordinate) values.

    The proposal is a normal distribution that is fitted to other draws than those it is compared
    with, since using the same ones biases the estimate (Overstall and Forster, 2010).
    """
    is_fitted = np.arange(len(draws)) * 16 // len(draws) % 2 == 0
    mean, factor = _fit_normal(draws[is_fitted])
    draws = draws[~is_fitted]
    draws = draws[:: -(-len(draws) // _MAX_EVALUATED_DRAWS)]
    proposals = mean + rng.normal(size=draws.shape) @ factor.T
    log_normalizer = np.log(np.sqrt(2 * np.pi) * factor.diagonal()).sum()

    def compute_log_ratios(points: np.ndarray) -> np.ndarray:
        whitened = linalg.solve_triangular(factor, (points - mean).T, lower=True)
        ratios = compute_log_densities(points) + (whitened**2).sum(axis=0) / 2 + log_normalizer
        return np.where(np.isfinite(ratios), ratios, -np.inf)

    at_draws, at_proposals = compute_log_ratios(draws), compute_log_ratios(proposals)
    estimate = float(np.median(at_draws))
    for _ in range(_MAX_ITERATIONS):
        numerators = special.expit(at_proposals - estimate) + 1e-100
        denominators = special.expit(estimate - at_draws) + 1e-100
        estimate += (step := float(np.log(numerators.mean() / denominators.mean())))
        if abs(step) < 1e-6:
            break
    # The relative variance of the ratio of two means (Frühwirth-Schnatter, 2004).
    size = min(len(draws), compute_mean_ess(denominators[None, None])[0])
    variance = numerators.var() / numerators.mean() ** 2 / len(proposals)
    return estimate, float(np.sqrt(variance + denominators.var() / denominators.mean() ** 2 / size))


def _fit_normal(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean, and the Cholesky factor of a covariance with shrunken correlations.

    The shrinkage is the share of their sum of squares that is noise (Schäfer and Strimmer, 2005).
    """
    mean, sds, identity = draws.mean(axis=0), draws.std(axis=0) + 1e-12, np.eye(draws.shape[1])
    standardized = (draws - mean) / sds
    correlations = standardized.T @ standardized / len(draws) * (1 - identity)
    # Halves of the draws differ by the noise alone, including that from autocorrelation.
    first, second = (half.T @ half / len(half) for half in np.array_split(standardized, 2))
    noise = (((first - second) * (1 - identity)) ** 2).sum() / 4
    retained = np.clip(1 - noise / ((correlations**2).sum() + 1e-300), 0, 0.99)
    return mean, sds[:, None] * np.linalg.cholesky(identity + retained * correlations)
