"""The likelihood, gradient and imputations of censored cells, against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import mnarpp as mp
from mnarpp.data.table import prepare_new_rows
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.results.imputation import compute_expected_values, sample_completions
from tests.support.censored_scenarios import MEANS, SDS, create_censored_table
from tests.support.gradients import assert_gradient_matches_differences
from tests.support.model_point import ModelPoint

TABLE = create_censored_table(60)[0]
HEAVY_TAILS = mp.Structure(heavy_tails=True)


def create_point(mechanism="MNARzj", **options):
    return ModelPoint(mp.Mixture(2, mechanism, **options), TABLE, perturbation_sd=0.3)


def encode_row(point, marker, level, age):
    row = pd.DataFrame({"marker": [marker], "level": [level], "age": [age]})
    return prepare_new_rows(row, point.table)


def compute_joint_density(point, cells):
    """Return the density of (..., 3) log marker, level and age, and of their being observed."""
    arrays, total = point.arrays, 0
    prefix = "latent_" * ("wide_shares" in arrays)
    scales = [(1, 1)]
    if prefix:
        share, ratio = arrays["wide_shares"][0], arrays["wide_variance_ratios"][0]
        scales = [(1 - share, 1), (share, ratio)]
    for k, weight in enumerate(arrays["weights"]):
        mean, covariance = arrays[f"{prefix}means"][k], arrays[f"{prefix}covariances"][k]
        observed = np.prod(1 - arrays["missing_rates"][k])
        for share, ratio in scales:
            density = stats.multivariate_normal.pdf(cells, mean, ratio * covariance)
            total = total + weight * observed * share * density
    return total


def integrate_marker(point, lower, upper, function=np.ones_like):
    """Integrate over the log marker, at a level of 1 and an age of 60."""
    grid = np.linspace(max(lower, -40), min(upper, 45), 8001)
    density = compute_joint_density(point, np.stack(np.broadcast_arrays(grid, 1, 60), axis=-1))
    return integrate.simpson(function(grid) * density, x=grid)


@pytest.mark.parametrize(
    "options",
    [
        {"covariance": "full"},
        {"covariance": "diag"},
        {"link": "logit"},
        {"structure": HEAVY_TAILS},
        {"structure": HEAVY_TAILS, "covariance": "diag"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("cell", "interval"), [("<2", (-np.inf, np.log(2))), (">=40", (np.log(40), np.inf))]
)
def test_likelihood_and_imputed_mean_match_quadrature(options, cell, interval):
    point = create_point(**options)
    row, expected = encode_row(point, cell, 1, 60), integrate_marker(point, *interval)
    assert np.exp(point.draws.compute_log_likelihood(row)) == pytest.approx(expected, 1e-7, 0)
    expected_mean = integrate_marker(point, *interval, np.exp) / expected
    assert compute_expected_values(point.draws, row)[0, 0] == pytest.approx(expected_mean, 1e-5)


@pytest.mark.parametrize(("covariance", "tolerance"), [("diag", 1e-6), ("full", 5e-3)])
def test_two_censored_cells_match_quadrature(covariance, tolerance):
    """Expectation propagation is exact for independent cells, and approximate otherwise."""
    point = create_point(covariance=covariance)
    markers, levels = np.linspace(-15, np.log(2), 601), np.linspace(3, 20, 601)
    cells = np.stack(np.broadcast_arrays(markers[:, None], levels, 60), axis=-1)
    density = integrate.simpson(compute_joint_density(point, cells), x=markers, axis=0)
    expected, row = integrate.simpson(density, x=levels), encode_row(point, "<2", ">3", 60)
    assert np.exp(point.draws.compute_log_likelihood(row)) == pytest.approx(expected, tolerance, 0)
    expected_mean = integrate.simpson(levels * density, x=levels) / expected
    actual_mean = compute_expected_values(point.draws, row)[0, 1]
    assert actual_mean == pytest.approx(expected_mean, tolerance)


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_both_sides_of_limit_sum_to_observed_rate(covariance):
    point = create_point("MCAR", covariance=covariance)
    below, above, missing = (
        np.exp(point.draws.compute_log_likelihood(encode_row(point, cell, np.nan, 60)).item())
        for cell in ("<5", ">5", np.nan)
    )
    rate = point.arrays["missing_rates"][0, 0]
    assert (below + above) / (1 - rate) == pytest.approx(missing / rate)


@pytest.mark.parametrize("link", ["probit", "logit"])
@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_likelihood_is_finite_far_beyond_limit(covariance, link):
    point = create_point(covariance=covariance, link=link)
    logs = [
        point.draws.compute_log_likelihood(encode_row(point, "<2", f">{limit}", 60)).item()
        for limit in (10, 100, 1e4)
    ]
    assert np.isfinite(logs).all()
    assert logs == sorted(logs, reverse=True)


@pytest.mark.parametrize("covariance", ["full", "diag"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mechanism": "MNARyz", "link": "logit"},
        {"structure": mp.Structure(transforms=["age"], heavy_tails=True)},
        {"structure": mp.Structure(missing_predictors={"marker": ["age"], "level": ["marker"]})},
    ],
    ids=["plain", "slope", "shapes", "predictors"],
)
def test_gradient_matches_finite_differences(covariance, options):
    point = create_point(covariance=covariance, **options)
    objective = LogPosterior(point.space, point.table, "ml")
    assert_gradient_matches_differences(objective, point.x, tolerance=1e-4)


@pytest.mark.parametrize("covariance", ["full", "diag"])
@pytest.mark.parametrize("limit", [2, 0.02])
def test_draws_follow_truncated_distribution(covariance, limit):
    point = create_point(covariance=covariance)
    rows = encode_row(point, f"<{limit}", 1, 60).take_rows(np.zeros(2000, int))
    [completion] = sample_completions(point.draws, rows, 1, np.random.default_rng(0))
    draws, probabilities = np.log(completion[:, 0]), [0.1, 0.5, 0.9]
    assert draws.max() < np.log(limit)
    masses = [integrate_marker(point, -np.inf, x) for x in np.quantile(draws, probabilities)]
    total = integrate_marker(point, -np.inf, np.log(limit))
    assert np.divide(masses, total) == pytest.approx(probabilities, abs=0.04)


def test_one_cluster_matches_scipy_censored_fit():
    table, complete, _ = create_censored_table(missing_rate=0)
    levels = complete["level"]
    expected = stats.norm.fit(stats.CensoredData.right_censored(levels.clip(upper=3), levels > 3))
    fit = mp.fit(mp.Mixture(1, structure="basic"), table[["level"]], method="ml", seed=0)
    actual = fit.params["means"].item(), fit.params["covariances"].item() ** 0.5
    assert actual == pytest.approx(expected, abs=1e-3)


def test_fit_recovers_uncensored_moments():
    fit = mp.fit(mp.Mixture(2), create_censored_table(2000)[0], n_starts=4, seed=0)
    covariances = fit.params["covariances"].to_numpy()
    sds = np.sqrt(np.linalg.diagonal(covariances))
    assert fit.params["means"].to_numpy() / SDS == pytest.approx(MEANS / SDS, abs=0.15)
    assert sds / SDS == pytest.approx(1, abs=0.1)
    assert covariances[:, 0, 1] / sds[:, 0] / sds[:, 1] == pytest.approx(0.5, abs=0.1)
