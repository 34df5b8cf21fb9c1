"""The vectorizable special functions, against SciPy."""

import numba
import numpy as np
import pytest
from scipy import special as reference
from scipy import stats

from mnarpp.kernel import special

MAGNITUDES = np.geomspace(1e-12, 1e3, 301)
SIGNED = np.concatenate([-MAGNITUDES, [0.0], MAGNITUDES, np.linspace(-40, 40, 801)])


def evaluate_compiled(function, points):
    """Evaluate through a numba wrapper: inlined functions are callable only from compiled code."""
    compiled = numba.njit(lambda x: function(x))
    return np.array([compiled(float(x)) for x in points]).T


def test_exp_matches_numpy_and_flushes_tiny_results_to_zero():
    points = np.append(np.linspace(-499.9, 699.9, 2401), SIGNED[np.abs(SIGNED) < 499])
    np.testing.assert_allclose(
        evaluate_compiled(special.compute_exp, points), np.exp(points), rtol=1e-13
    )
    np.testing.assert_array_equal(
        evaluate_compiled(special.compute_exp, [-501, -np.inf, np.nan]), [0, 0, np.nan]
    )


def test_log_matches_numpy_and_is_nan_outside_its_domain():
    points = np.concatenate([np.geomspace(1e-300, 1e300, 2001), 1 + SIGNED[np.abs(SIGNED) < 1]])
    np.testing.assert_allclose(
        evaluate_compiled(special.compute_log, points), np.log(points), rtol=1e-14
    )
    assert np.isnan(evaluate_compiled(special.compute_log, [0, -1, np.inf, np.nan])).all()


def test_scaled_normal_tail_matches_erfcx():
    points = np.append(np.abs(SIGNED), 1e8)
    expected = reference.erfcx(points / np.sqrt(2)) / 2
    np.testing.assert_allclose(
        evaluate_compiled(special.compute_scaled_normal_tail, points), expected, rtol=1e-12
    )


def test_log_probit_and_derivatives_match_scipy():
    value, slope, curvature = evaluate_compiled(special.compute_log_probit, SIGNED)
    expected_slope = np.sqrt(2 / np.pi) / reference.erfcx(-SIGNED / np.sqrt(2))
    np.testing.assert_allclose(value, reference.log_ndtr(SIGNED), rtol=1e-12, atol=1e-15)
    np.testing.assert_allclose(slope, expected_slope, rtol=1e-12, atol=1e-200)
    # The curvature is a difference of numbers near x², so its error grows as x².
    errors = np.abs(curvature - expected_slope * (expected_slope + SIGNED))
    assert (errors <= 1e-12 * (1 + SIGNED**2)).all()


def test_log_logistic_and_derivatives_match_scipy():
    value, slope, curvature = evaluate_compiled(special.compute_log_logistic, SIGNED)
    np.testing.assert_allclose(value, reference.log_expit(SIGNED), rtol=1e-13, atol=1e-15)
    np.testing.assert_allclose(slope, reference.expit(-SIGNED), rtol=1e-13, atol=1e-200)
    np.testing.assert_allclose(curvature, stats.logistic.pdf(SIGNED), rtol=1e-12, atol=1e-200)


def test_digamma_matches_scipy():
    points = np.geomspace(1e-8, 1e9, 501)
    actual = evaluate_compiled(special.compute_digamma, points)
    np.testing.assert_allclose(actual, reference.digamma(points), rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("logit", [False, True])
def test_average_link_and_its_derivatives_match_quadrature(logit):
    means, sds = (x.ravel() for x in np.meshgrid(np.linspace(-12, 12, 13), [0.01, 1, 3, 8]))
    noise = np.linspace(-25, 25, 20_001)[:, None]
    log_link = reference.log_expit if logit else reference.log_ndtr

    def integrate_shifted_link(shift):
        terms = stats.norm.logpdf(noise) + log_link(means + shift + sds * noise)
        return reference.logsumexp(terms, axis=0) + np.log(50 / 20_000)

    below, value, above = map(integrate_shifted_link, (-1e-3, 0, 1e-3))
    expected = [value, (above - below) / 2e-3, (above - 2 * value + below) / 1e-6]
    actual = np.empty((5, len(means)))
    numba.njit(lambda *arguments: special.average_link(*arguments))(
        len(means), means, sds**2, logit, actual
    )
    np.testing.assert_allclose(actual[:3], expected, rtol=0, atol=1e-6)
