"""Intervals of the standard normal distribution, accurate far into its tails."""

import numpy as np
from scipy.special import log_ndtr


def compute_log_interval_probabilities(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return log P(lower < Z < upper). One of the two bounds may be infinite."""
    # Reflect each interval into the lower tail, where log Φ does not round to 0.
    log_inner = log_ndtr(np.minimum(upper, -lower))
    log_outer = log_ndtr(np.minimum(lower, -upper))
    return log_inner + np.log(np.maximum(-np.expm1(log_outer - log_inner), 1e-300))


def compute_log_level_probabilities(cuts: np.ndarray) -> np.ndarray:
    """Return the log probabilities of the intervals into which (..., cut) values split N(0, 1)."""
    edges = np.empty((*cuts.shape[:-1], cuts.shape[-1] + 2))
    edges[..., 0], edges[..., 1:-1], edges[..., -1] = -np.inf, cuts, np.inf
    return compute_log_interval_probabilities(edges[..., :-1], edges[..., 1:])
