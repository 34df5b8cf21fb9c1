"""A cell's contribution to the score and curvature of its mechanism coefficients."""

import math

import numpy as np

from mnarpp.kernel.jit import jit_inline
from mnarpp.kernel.records import (
    ALPHA,
    ALPHA_ALPHA,
    ALPHA_BETA,
    BETA,
    BETA_BETA,
)


@jit_inline
def add_link_statistics(
    out: np.ndarray, weight: float, slope: float, curvature: float, y: float
) -> None:
    """Add the link statistics of a cell whose value is known."""
    out[ALPHA] += weight * slope
    out[BETA] += weight * slope * y
    out[ALPHA_ALPHA] += weight * curvature
    out[ALPHA_BETA] += weight * curvature * y
    out[BETA_BETA] += weight * curvature * y * y


@jit_inline
def add_missing_link_statistics(
    out: np.ndarray,
    weight: float,
    beta: float,
    mean: float,
    variance: float,
    first: float,
    second: float,
) -> tuple[float, float]:
    """Add the link statistics of a missing N(mean, variance) cell, from those of average_link.

    The score is exact. The curvature only scales a step: it is evaluated at the link's inflection.
    Returns the curvature and that point.
    """
    inflation = 1.0 + beta * beta * variance
    ratio = (first * first + second) / first if first > 1e-300 else 0.0
    inflection = mean + beta * variance * ratio
    curvature = -second * math.sqrt(inflation)
    add_link_statistics(out, weight, first, curvature, inflection)
    out[BETA_BETA] += weight * curvature * variance / inflation
    return curvature, inflection
