"""Weighted quantiles, quantile bins, and a scale that is robust to outliers."""

import numpy as np

#: In median absolute deviations, which is 6.7 standard deviations for a Gaussian column.
OUTLIER_THRESHOLD = 10.0


def compute_weighted_quantiles(
    cells: np.ndarray, row_weights: np.ndarray, probabilities: np.ndarray | float
) -> np.ndarray:
    """Return quantiles without interpolation, treating a weight of w as w copies."""
    if row_weights.min() == row_weights.max():
        return np.quantile(cells, probabilities, method="inverted_cdf")
    return np.quantile(cells, probabilities, weights=row_weights, method="inverted_cdf")


def compute_robust_scale(cells: np.ndarray, row_weights: np.ndarray) -> float:
    """Return the standard deviation of the observed cells, excluding outliers."""
    observed = ~np.isnan(cells)
    cells, row_weights = cells[observed], row_weights[observed]
    centred = cells - compute_weighted_quantiles(cells, row_weights, 0.5)
    # Exclude ties at the median, or the MAD of a column that is mostly zeros would be zero.
    is_nonzero = centred != 0
    if not is_nonzero.any():
        return 1.0
    mad = compute_weighted_quantiles(np.abs(centred[is_nonzero]), row_weights[is_nonzero], 0.5)
    is_inlier = np.abs(centred) <= OUTLIER_THRESHOLD * mad
    scaled, row_weights = centred[is_inlier] / mad, row_weights[is_inlier]
    total = row_weights.sum()
    sum_of_squares = row_weights @ (scaled - row_weights @ scaled / total) ** 2
    return float(mad * np.sqrt(sum_of_squares / max(total - 1, total / 2))) or float(mad)


def compute_column_scales(
    values: np.ndarray, n_levels: np.ndarray, row_weights: np.ndarray
) -> np.ndarray:
    """Return the robust scale of each column, or NaN for a categorical column."""
    scales = np.full(len(n_levels), np.nan)
    for column in np.flatnonzero(n_levels == 0):
        scales[column] = compute_robust_scale(values[:, column], row_weights)
    return scales


def bin_columns(
    values: np.ndarray, n_levels: np.ndarray, row_weights: np.ndarray, cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bin continuous columns at the quantile levels ``cuts``; return the codes and ``n_levels``."""
    codes, n_levels = values.copy(order="F"), n_levels.copy()
    for column in np.flatnonzero(n_levels == 0):
        observed = ~np.isnan(values[:, column])
        distinct, inverse = np.unique(values[observed, column], return_inverse=True)
        mass = np.bincount(inverse, row_weights[observed], len(distinct))
        # Mid-ranks keep ties in one bin, and give a large point mass a bin of its own.
        bins = np.searchsorted(cuts, (np.cumsum(mass) - mass / 2) / mass.sum(), side="right")
        used_bins, bins = np.unique(bins, return_inverse=True)
        codes[observed, column], n_levels[column] = bins[inverse], len(used_bins)
    return codes, n_levels
