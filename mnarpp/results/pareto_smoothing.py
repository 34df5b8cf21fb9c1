"""Pareto-smoothed leave-one-out densities of many rows at once (Vehtari et al., 2024).

They equal ArviZ's, which takes one row at a time.
"""

import numpy as np
from scipy import special

#: Rows are processed in chunks of this many, which fit in a cache.
_CHUNK_ROWS = 32


def compute_loo_terms(terms: np.ndarray, relative_efficiency: float) -> np.ndarray:
    """Return the (3, row) LOO log density, Pareto k and log density from (draw, row) terms."""
    n_draws = len(terms)
    is_long = n_draws * relative_efficiency > 225
    tail_size = int(3 * np.sqrt(n_draws / relative_efficiency) if is_long else n_draws / 5)
    tail_size = min(max(tail_size, 5), n_draws - 1)
    chunks = np.split(terms, np.arange(_CHUNK_ROWS, terms.shape[1], _CHUNK_ROWS), axis=1)
    return np.hstack([_smooth_rows(np.array(chunk.T, order="C"), tail_size) for chunk in chunks])


@np.errstate(all="ignore")
def _smooth_rows(terms: np.ndarray, tail_size: int) -> np.ndarray:
    # The lowest terms have the largest importance ratios, which are scaled to at most 1.
    terms.partition(tail_size)
    lowest = np.sort(terms[:, :tail_size])[:, ::-1]
    minimum, maximum, cutoff = lowest[:, -1:], terms.max(axis=1), terms[:, [tail_size]]
    ratios = np.exp(minimum - lowest)
    shapes, scales = _fit_generalized_pareto(-ratios * np.expm1(lowest - cutoff))
    log_survivals = np.log1p(-(np.arange(tail_size) + 0.5) / tail_size)
    quantiles = -log_survivals * scales[:, None] * special.exprel(-shapes[:, None] * log_survivals)
    smoothed = np.minimum(np.exp(minimum - cutoff) + quantiles, 1)
    is_smoothed = np.isfinite(shapes)[:, None] & (scales[:, None] > 0)
    log_factors = np.where(is_smoothed, np.log(smoothed) + lowest - minimum, 0)
    body = terms[:, tail_size:]
    total = np.exp(minimum - body).sum(axis=1) + np.where(is_smoothed, smoothed, ratios).sum(axis=1)
    loo = minimum[:, 0] + np.logaddexp(np.log(body.shape[1]), np.logaddexp.reduce(log_factors, 1))
    terms -= maximum[:, None]
    lppd = maximum + np.log(np.exp(terms, out=terms).mean(axis=1))
    # A row that no parameter affects has no tail.
    is_constant = maximum - minimum[:, 0] <= 1e-9
    return np.where(is_constant, [lppd, 0 * lppd, lppd], [loo - np.log(total), shapes, lppd])


def _fit_generalized_pareto(exceedances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return shapes and scales from (row, value) sorted values (Zhang and Stephens, 2009)."""
    n = exceedances.shape[1]
    n_points, quartile = 30 + int(np.sqrt(n)), exceedances[:, [int(n / 4 - 0.5)]]
    grid = (1 - np.sqrt(n_points / (np.arange(n_points) + 0.5))) / (3 * quartile)
    grid += 1 / exceedances[:, -1:]
    factors = 1 - np.einsum("rv,rp->vrp", exceedances, grid, order="C")
    # The logarithm of a product of four factors is faster than four logarithms.
    n_grouped = n - n % 4
    products = factors[:n_grouped].reshape(4, -1, *grid.shape).prod(axis=0)
    shapes = (np.log(products).sum(axis=0) + np.log(factors[n_grouped:]).sum(axis=0)) / n
    profile = n * (np.log(-grid / shapes) - shapes)
    theta = (grid * special.softmax(np.nan_to_num(profile, nan=-np.inf), axis=1)).sum(axis=1)
    shape = np.log1p(-theta[:, None] * exceedances).mean(axis=1)
    regularized = np.where(np.isnan(shape), np.inf, (n * shape + 5) / (n + 10))
    is_tied = quartile[:, 0] <= exceedances[:, 0]
    return np.where(is_tied, np.nan, regularized), -shape / theta
