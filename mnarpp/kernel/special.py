"""Special functions without branches or library calls, so that loops over them vectorize."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from mnarpp.kernel.jit import jit_inline

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_SQRT_2PI = math.sqrt(2 * math.pi)
_LOG_2 = math.log(2)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _create_polynomial(coefficients: Any) -> Any:
    """Horner's rule written out in full: a loop here would stop the loop around it vectorizing."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, *rest = (context.get_constant(types.float64, float(c)) for c in coefficients[::-1])
        for constant in rest:
            product = builder.fmul(total, arguments[0], flags=["contract"])
            total = builder.fadd(product, constant, flags=["contract"])
        return total

    return intrinsic(lambda context, x: (types.float64(types.float64), generate_code))


def _compute_scaled_tail(t: float) -> float:
    """Return Φ(-x) exp(x²/2) / s, where s = (t + 1) / 2 = 1 / (1 + x/5): smooth on [-1, 1]."""
    s = (t + 1) / 2
    x = 5 / s - 5
    if x < 10:
        return 0.5 * math.erfc(x / math.sqrt(2)) * math.exp(x * x / 2) / s
    fraction = x
    for depth in range(60, 0, -1):
        fraction = x + depth / fraction
    return 1 / (_SQRT_2PI * fraction * s)


_exp_series = _create_polynomial([1 / math.factorial(power) for power in range(13)])
_atanh_series = _create_polynomial([2 / power for power in range(1, 21, 2)])
_tail_series = _create_polynomial(
    Chebyshev.interpolate(np.vectorize(_compute_scaled_tail), 20).convert(kind=Polynomial).coef
)


def _create_bitcast(source: Any, target: Any) -> Any:
    def resolve_signature(context: Any, value: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate_code

    return intrinsic(resolve_signature)


_view_as_bits = _create_bitcast(types.float64, types.int64)
_view_as_float = _create_bitcast(types.int64, types.float64)


@jit_inline
def compute_exp(x: float) -> float:
    """For x below 700. It gives 0 below -500, since denormal products are very slow."""
    bounded = x if x > -500.0 else -500.0
    power = np.floor(bounded * (1 / _LOG_2) + 0.5)
    two_to_power = _view_as_float((np.int64(np.int32(power)) + 1023) << 52)
    result = _exp_series(bounded - power * _LOG_2) * two_to_power
    return result if x > -500.0 else (0.0 if x == x else x)


@jit_inline
def compute_log(x: float) -> float:
    """For positive, finite x; anything else gives NaN."""
    power = (_view_as_bits(x) - _SQRT_HALF_BITS) >> 52
    mantissa = _view_as_float(_view_as_bits(x) - (power << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    result = np.int32(power) * _LOG_2 + ratio * _atanh_series(ratio * ratio)
    return result if (x > 0.0) & (x < np.inf) else np.nan


@jit_inline
def compute_scaled_normal_tail(x: float) -> float:
    """Return Φ(-x) exp(x²/2) for x ≥ 0."""
    s = 5.0 / (5.0 + x)
    return s * _tail_series(2.0 * s - 1.0)


@jit_inline
def compute_log_probit(x: float) -> tuple[float, float, float]:
    """Return log Φ(x), its derivative, and minus its second derivative."""
    tail = compute_scaled_normal_tail(abs(x))
    density = compute_exp(-0.5 * x * x)
    scaled = tail if x < 0.0 else 1.0 - density * tail
    slope = (1.0 if x < 0.0 else density) / (_SQRT_2PI * scaled)
    curvature = slope * (slope + x) if x > -1e4 else 1.0
    return compute_log(scaled) - (0.5 * x * x if x < 0.0 else 0.0), slope, curvature


@jit_inline
def compute_log_logistic(x: float) -> tuple[float, float, float]:
    """Return log σ(x), its derivative, and minus its second derivative."""
    small = compute_exp(-abs(x))
    larger = 1.0 / (1.0 + small)
    slope = larger if x < 0.0 else small * larger
    return (x if x < 0.0 else 0.0) + compute_log(larger), slope, small * larger * larger


@jit_inline
def compute_log_link(x: float, is_logistic: bool) -> tuple[float, float, float]:
    return compute_log_logistic(x) if is_logistic else compute_log_probit(x)


@jit_inline
def compute_digamma(x: float) -> float:
    total = 0.0
    while x < 12.0:
        total -= 1.0 / x
        x += 1.0
    z = 1.0 / (x * x)
    series = z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z * (1 / 240 - z / 132))))
    return total + math.log(x) - 0.5 / x - series


def _approximate_logistic_by_probits() -> tuple[np.ndarray, np.ndarray]:
    """Return variances and weights of a normal mixture for the logistic, widest first.

    The logistic is a normal whose scale is twice a Kolmogorov variable (Andrews and Mallows,
    1974). The trapezoid rule in the log of the scale converges geometrically.
    """
    variances = np.geomspace(8.5, 0.5, 20) ** 2
    terms = np.arange(1, 60)[:, None]
    weights = variances * ((-1.0) ** terms * terms**2 * np.exp(-(terms**2) * variances / 2)).sum(0)
    return variances, weights / weights.sum()


_VARIANCES, _WEIGHTS = _approximate_logistic_by_probits()


@jit_inline
def average_link(
    n: int, mean: np.ndarray, variance: np.ndarray, is_logistic: bool, out: Any
) -> None:
    """Write log E ρ(η), η ~ N(mean, variance), and two derivatives in the mean to rows of out."""
    value, first, second = out[0], out[1], out[2]
    if not is_logistic:
        for i in range(n):
            shrink = 1.0 / math.sqrt(1.0 + variance[i])
            value[i], slope, curvature = compute_log_probit(mean[i] * shrink)
            first[i], second[i] = slope * shrink, -curvature * shrink * shrink
        return

    # σ(η) = exp(η) σ(-η) reflects the far left tail, where no mixture of probits is accurate.
    centre, shift = out[3], out[4]
    for i in range(n):
        a = mean[i] if mean[i] > -0.5 * variance[i] else -mean[i] - variance[i]
        centre[i] = a
        shift[i] = 0.5 * a * a / (variance[i] + _VARIANCES[0]) if a < 0.0 else 0.0
        value[i] = first[i] = second[i] = 0.0
    for node in range(len(_WEIGHTS)):
        weight, noise = _WEIGHTS[node], _VARIANCES[node]
        for i in range(n):
            shrink = 1.0 / math.sqrt(noise + variance[i])
            z = centre[i] * shrink
            density = weight * compute_exp(shift[i] - 0.5 * z * z)
            tail = density * compute_scaled_normal_tail(abs(z))
            value[i] += tail if z < 0.0 else weight - tail
            first[i] += density * shrink
            second[i] -= density * shrink * shrink * z
    for i in range(n):
        inverse = 1.0 / (_SQRT_2PI * value[i])
        slope, direct = first[i] * inverse, mean[i] > -0.5 * variance[i]
        second[i] = second[i] * inverse - slope * slope
        first[i] = slope if direct else 1.0 - slope
        value[i] = (
            compute_log(value[i]) - shift[i] + (0.0 if direct else mean[i] + 0.5 * variance[i])
        )
