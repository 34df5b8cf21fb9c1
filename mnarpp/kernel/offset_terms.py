"""The steps of the E-step for a Gaussian column whose link has a slope and a per-row offset.

They act on one block and one cluster. ``rows`` are the block's indices into ``MaskOffsets``.
"""

import numpy as np

from mnarpp.kernel.jit import jit_inline
from mnarpp.kernel.link_statistics import add_missing_link_statistics
from mnarpp.kernel.records import CROSS_CURVATURE, CURVATURE, GRADIENT
from mnarpp.kernel.special import average_link

#: Rows of a column's link terms: the two derivatives of log P(missing) in the linear predictor.
MISSING_FIRST, MISSING_SECOND = 3, 4


@jit_inline
def add_row_statistics(
    terms: np.ndarray, k: int, code: int, gradient: float, curvature: float, y: float
) -> None:
    terms[GRADIENT, k, code] += gradient
    terms[CURVATURE, k, code] += curvature
    terms[CROSS_CURVATURE, k, code] += curvature * y


@jit_inline
def add_independent_missing(
    n: int,
    y: np.ndarray,
    offsets: np.ndarray,
    coefficients: np.ndarray,
    mean: float,
    variance: float,
    is_logistic: bool,
    buffers: np.ndarray,
    link_terms: np.ndarray,
    joint: np.ndarray,
) -> None:
    """Add log P(missing) of uncorrelated missing cells, and keep its derivatives."""
    beta = coefficients[1]
    for i in range(n):
        buffers[5, i] = coefficients[0] + beta * mean + offsets[i]
        buffers[6, i] = beta * beta * variance
    average_link(n, buffers[5], buffers[6], is_logistic, buffers)
    for i in range(n):
        joint[i] += 0.0 if y[i] == y[i] else buffers[0, i]
        link_terms[MISSING_FIRST, i], link_terms[MISSING_SECOND, i] = buffers[1, i], buffers[2, i]


@jit_inline
def sum_independent_missing(
    n: int,
    weights: np.ndarray,
    y: np.ndarray,
    beta: float,
    mean: float,
    variance: float,
    link_terms: np.ndarray,
    k: int,
    start: int,
    rows: np.ndarray,
    row_statistics: np.ndarray,
    link_statistics: np.ndarray,
) -> tuple[float, float]:
    """Add those cells' link statistics; return what the tilt adds to their two moments."""
    first_moment = second_moment = 0.0
    for i in range(n):
        if y[i] == y[i]:
            continue
        weight, first, second = (
            weights[i],
            link_terms[MISSING_FIRST, i],
            link_terms[MISSING_SECOND, i],
        )
        curvature, inflection = add_missing_link_statistics(
            link_statistics, weight, beta, mean, variance, first, second
        )
        add_row_statistics(
            row_statistics, k, start + rows[i], weight * first, weight * curvature, inflection
        )
        first_moment += weight * beta * variance * first
        second_moment += weight * (beta * variance) ** 2 * (first * first + second)
    return first_moment, second_moment
