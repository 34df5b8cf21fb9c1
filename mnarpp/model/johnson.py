"""Johnson's S_U transform of standardized values, as ``kernel.shapes`` defines it, and its moments.

With κ² = s² + w², the inverse is u = sinh(κ z) / κ + s (cosh(κ z) - 1) / κ². ``xp`` is ``numpy`` or
``pytensor.tensor``.
"""

from typing import Any, NamedTuple

import numpy as np

from mnarpp.kernel.shapes import transform_vector

#: With s = 0, this w makes the inverse and the moments those of the identity.
IDENTITY_TAIL = 1e-30
#: Keeps the products of four exponentials finite.
_MAX_EXPONENT = 100.0


class Shapes(NamedTuple):
    """The parameters s and w."""

    skews: Any
    tails: Any

    @property
    def rates(self) -> Any:
        """κ."""
        return (self.skews**2 + self.tails**2) ** 0.5


def transform_values(values: np.ndarray, skew: float, tail: float) -> np.ndarray:
    out = np.empty(values.shape)
    transform_vector(np.array(values, float).ravel(), float(skew), float(tail), out.reshape(-1))
    return out


def compute_log_jacobian(values: np.ndarray, skew: Any, tail: Any) -> np.ndarray:
    return -0.5 * np.log((1 + skew * values) ** 2 + (tail * values) ** 2)


def invert_transform(transformed: Any, shapes: Shapes, xp: Any) -> Any:
    return compute_mean(transformed, 0.0, shapes, xp)


def compute_mean(means: Any, variances: Any, shapes: Shapes, xp: Any) -> Any:
    """Return the mean of the inverse of normal variables."""
    rates = shapes.rates
    angles = _clip_exponent(rates * means, xp)
    growth = xp.expm1(_clip_exponent(rates**2 * variances / 2, xp))
    even_part = growth * xp.cosh(angles) + 2 * xp.sinh(angles / 2) ** 2
    return (1 + growth) * xp.sinh(angles) / rates + shapes.skews * even_part / rates**2


def compute_moments(
    means: Any, weights: Any, covariances: Any, shapes: Shapes, xp: Any
) -> tuple[Any, Any]:
    """Return the mean and the covariance matrix of the inverse of a mixture of normal vectors.

    They have (..., component, d) ``means``, (..., component) ``weights`` and one covariance matrix.
    """
    diagonal, own = xp.arange(means.shape[-1]), Shapes(*(a[..., None, :] for a in shapes))
    rates, variances = own.rates, covariances[..., diagonal, diagonal][..., None, :]
    angles = _clip_exponent(rates * means, xp)
    growth = xp.exp(_clip_exponent(rates**2 * variances / 2, xp))
    # The expected first and second derivative of the inverse.
    first = growth * (xp.cosh(angles) + own.skews / rates * xp.sinh(angles))
    second = growth * (rates * xp.sinh(angles) + own.skews * xp.cosh(angles))
    by_component = compute_mean(means, variances, own, xp)
    mean = (weights[..., None] * by_component).sum(axis=-2)

    def average_products(vectors: Any) -> Any:
        return (weights[..., None] * vectors).mT @ vectors

    products = rates.mT * rates
    exponents = _clip_exponent(products * covariances, xp)
    result = average_products(first) * xp.sinh(exponents) / products
    result += average_products(second) * 2 * (xp.sinh(exponents / 2) / products) ** 2
    return mean, result + average_products(by_component - mean[..., None, :])


def _clip_exponent(exponent: Any, xp: Any) -> Any:
    return xp.clip(exponent, -_MAX_EXPONENT, _MAX_EXPONENT)
