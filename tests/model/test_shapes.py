"""Transforms and heavy tails, against SciPy's Johnson S_U, quadrature and simulation."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, special, stats

import mnarpp as mp
from mnarpp.data.table import prepare_new_rows
from mnarpp.model.generation import sample_rows
from mnarpp.model.likelihood import Likelihood
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.results.imputation import compute_expected_values, sample_completions
from mnarpp.results.parametric import create_dataset
from tests.support import oracle
from tests.support.gradients import assert_gradient_matches_differences
from tests.support.model_point import MIXED_KINDS, ModelPoint, create_mixed_table
from tests.support.shape_scenarios import simulate_shapes

STRUCTURES = {
    "transforms": {"transforms": ["age", "height"], "heavy_tails": False},
    "tails": {"transforms": None, "heavy_tails": True},
    "both": {"transforms": ["age", "height"], "extreme_tails": True},
}


def create_point(table, mechanism="MNARzj", covariance="full", kinds=None, link="probit", **fields):
    structure = mp.Structure(**({"missing_predictors": None} | fields))
    spec = mp.Mixture(
        2, mechanism, covariance=covariance, kinds=kinds, link=link, structure=structure
    )
    return ModelPoint(spec, table)


def get_johnson_parameters(params, name):
    """Return a, b and the affine map from asinh((y - a) / b) to the latent scale."""
    own = params.sel(cluster=0, transformed=name)
    s, w, centre = (float(own[f"transform_{key}"]) for key in ("skews", "tails", "centres"))
    rate = np.hypot(s, w)
    return centre - s / rate**2, w / rate**2, centre - np.arcsinh(s / w) / rate, 1 / rate


def compute_reference_log_likelihood(point):
    """Transform the table by asinh, and sum the normal oracle over the scales."""
    params, table = create_dataset(point.arrays, point.space), point.table.frame.copy()
    log_jacobian = np.zeros(len(table))
    for name in point.space.structure.transformed_columns:
        a, b, offset, factor = get_johnson_parameters(params, name)
        log_jacobian += np.nan_to_num(np.log(factor / np.hypot(table[name] - a, b)))
        table[name] = offset + factor * np.arcsinh((table[name] - a) / b)
    scales = [
        (float(params[f"{name}_shares"][0]), float(params[f"{name}_variance_ratios"][0]))
        for name in ("wide", "extreme")
        if f"{name}_shares" in params
    ]
    scales.append((1 - sum(share for share, _ in scales), 1.0))
    terms = [
        np.log(share)
        + oracle.compute_row_log_likelihood(
            params.assign(
                means=params["latent_means"], covariances=ratio * params["latent_covariances"]
            ),
            point.kinds,
            table,
            point.space.spec.link,
        )
        for share, ratio in scales
    ]
    return special.logsumexp(terms, axis=0) + log_jacobian


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(
    ("mechanism", "covariance", "link"),
    [
        ("MNARzj", "full", "probit"),
        ("MNARz", "diag", "logit"),
        ("MNARyzj", "diag", "logit"),
        (mp.Mechanism("cluster", self_masked=["age"]), "tied", "probit"),
    ],
)
def test_likelihood_matches_quadrature(structure, mechanism, covariance, link):
    table = create_mixed_table(30)
    point = create_point(table, mechanism, covariance, MIXED_KINDS, link, **STRUCTURES[structure])
    actual = point.draws.compute_log_likelihood(point.table)[0]
    np.testing.assert_allclose(actual, compute_reference_log_likelihood(point), atol=1e-7)


@pytest.mark.parametrize("has_nodes", [False, True])
@pytest.mark.parametrize("covariance", ["full", "diag", "proportional"])
@pytest.mark.parametrize("mechanism", ["MNARz+j", "MNARyzj"])
def test_gradient_matches_finite_differences(mechanism, covariance, has_nodes):
    fields = STRUCTURES["both"] | {"missing_predictors": {"age": ["height"]}}
    point = create_point(create_mixed_table(), mechanism, covariance, MIXED_KINDS, **fields)
    objective = LogPosterior(point.space, point.table, "nuts", has_nodes)
    assert_gradient_matches_differences(objective, point.x, tolerance=1e-4, step_size=1e-6)


def test_single_cluster_is_johnson_su():
    table = simulate_shapes("one skewed group", missing_rate=0)[0][["a"]]
    spec = mp.Mixture(1, structure=mp.Structure(transforms=["a"], heavy_tails=False))
    fit = mp.fit(spec, table, method="ml", seed=0)
    a, b, offset, factor = get_johnson_parameters(fit.params, "a")
    mean, sd = fit.params["latent_means"].item(), fit.params["latent_covariances"].item() ** 0.5
    expected = stats.johnsonsu((offset - mean) / sd, factor / sd, a, b)
    assert fit.log_likelihood == pytest.approx(expected.logpdf(table["a"]).sum())
    assert fit.params["means"].item() == pytest.approx(expected.mean())
    assert fit.params["covariances"].item() == pytest.approx(expected.var())
    assert fit.compute_quartiles(0).ravel() == pytest.approx(expected.ppf([0.25, 0.75]))
    lognormal = stats.lognorm(*stats.lognorm.fit(table["a"], floc=0))
    assert fit.log_likelihood > lognormal.logpdf(table["a"]).sum() - 0.01


@pytest.mark.parametrize("mechanism", ["MNARz", "MNARyz"])
@pytest.mark.parametrize("has_tails", [False, True])
def test_density_of_value_and_mask_integrates_to_one(mechanism, has_tails):
    table = simulate_shapes("skewed", 100)[0][["b"]]
    point = create_point(table, mechanism, transforms=["b"], heavy_tails=has_tails)
    grid = np.linspace(-25, 25, 20_001)
    rows = prepare_new_rows(pd.DataFrame({"b": [np.nan, *np.sinh(grid)]}), point.table)
    missing, *observed = np.exp(point.draws.compute_log_likelihood(rows)[0])
    assert missing + integrate.simpson(observed * np.cosh(grid), x=grid) == pytest.approx(1)


def test_moments_quartiles_and_missing_rates_match_simulation():
    table = simulate_shapes("skewed")[0]
    structure = mp.Structure(missing_predictors=None, transforms=["b", "c"], heavy_tails=True)
    spec = mp.Mixture(2, mp.Mechanism(self_masked=["b"]), structure=structure)
    params = {
        "latent_means": {"a": [0, 1], "b": [5, 8], "c": [-1, 1]},
        "latent_covariances": 0.5 + 0.5 * np.eye(3),
        "transform_skews": {"b": 0.2, "c": -0.15},
        "transform_tails": {"b": 0.01, "c": 0.2},
        "transform_centres": {"b": 6.0},
        "wide_shares": 0.2,
        "wide_variance_ratios": 3.0,
        "extreme_shares": 0.03,
        "extreme_variance_ratios": 6.0,
    }
    simulation = mp.simulate(spec, params, n_rows=400_000, seed=0)
    for k, rows in simulation.complete.groupby(simulation.labels):
        expected = simulation.params.sel(cluster=k)
        np.testing.assert_allclose(rows.mean(), expected["means"], atol=0.02)
        np.testing.assert_allclose(rows.cov(), expected["covariances"], rtol=0.04)
        rates = simulation.table.loc[rows.index].isna().mean()
        np.testing.assert_allclose(rates, expected["missing_rates"], atol=0.004)

    fit = mp.fit(mp.Mixture(2, structure=structure), table, seed=0)
    simulation = mp.simulate(fit, n_rows=400_000, seed=0)
    quartiles = simulation.complete["b"].groupby(simulation.labels).quantile([0.25, 0.75])
    np.testing.assert_allclose(fit.compute_quartiles(1).T.ravel(), quartiles, rtol=0.01)
    xr.testing.assert_allclose(mp.simulate(fit.spec, fit.params, seed=0).params, fit.params)


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_imputations_match_simulated_missing_values(covariance):
    table = simulate_shapes("skewed", 200)[0][["a", "b"]]
    point = create_point(table, "MNARyzj", covariance, transforms=["b"], extreme_tails=True)
    point.arrays["transform_skews"][:] = point.arrays["transform_tails"][:] = 0.04
    rng, draws = np.random.default_rng(0), point.draws
    template = point.table.take_rows(np.zeros(200_000, int))
    log_weights = draws.compute_log_weights(0, template)
    values, mask, _ = sample_rows(point.space, draws.get_parameters(0), log_weights, template, rng)
    rows = prepare_new_rows(pd.DataFrame(values, columns=["a", "b"]).mask(mask), point.table)
    truth = values[mask[:, 1], 1]
    tolerance = 4 * truth.std() / np.sqrt(len(truth))
    expected = compute_expected_values(draws, rows)[mask[:, 1], 1]
    assert expected.mean() == pytest.approx(truth.mean(), abs=tolerance)
    [sampled] = sample_completions(draws, rows, 1, rng)
    assert stats.ks_2samp(sampled[mask[:, 1], 1], truth).pvalue > 1e-3


def test_transform_of_another_kind_is_rejected():
    spec = mp.Mixture(2, kinds={"a": "lognormal"}, structure=mp.Structure(transforms=["a"]))
    with pytest.raises(mp.InputError, match="'a' cannot have a learned transform"):
        mp.fit(spec, simulate_shapes("skewed", 50)[0])


def create_partly_sloped_point(self_masked):
    """Return a point whose rows have sites and other missing cells, all strongly correlated."""
    table = simulate_shapes("skewed", 120, missing_rate=0.45)[0]
    mechanism = mp.Mechanism("cluster*column", self_masked=self_masked)
    point = create_point(table, mechanism, transforms=None, extreme_tails=True)
    slopes = point.arrays["slopes"]
    slopes[:] = np.where(slopes == 0, 0, 1.5 / table.std().to_numpy())
    point.arrays["intercepts"][:] = -slopes * table.mean().to_numpy()
    point.arrays["latent_covariances"][:] = 0.3 * np.diag(table.var()) + 0.7 * np.outer(
        table.std(), table.std()
    )
    return point


@pytest.mark.parametrize("self_masked", [["c"], ["b", "d"]])
def test_gradient_with_some_slopes_matches_finite_differences(self_masked):
    point = create_partly_sloped_point(self_masked)
    objective, x = (
        LogPosterior(point.space, point.table, "nuts"),
        point.space.compute_vector(point.arrays),
    )
    assert_gradient_matches_differences(objective, x, tolerance=1e-4, step_size=1e-6)


def test_slope_shifts_the_moments_of_correlated_missing_cells():
    point, rng = create_partly_sloped_point(["c"]), np.random.default_rng(0)
    draws, template = point.draws, point.table.take_rows(np.zeros(400_000, int))
    log_weights = draws.compute_log_weights(0, template)
    values, mask, _ = sample_rows(point.space, draws.get_parameters(0), log_weights, template, rng)
    rows = prepare_new_rows(pd.DataFrame(values, columns=list("abcd")).mask(mask), point.table)
    computed = Likelihood(point.space, rows).compute_rows(*draws.get_arguments(0, rows), True)
    row_indices, columns = np.nonzero(mask)
    weights, (means, variances) = (
        computed.component_responsibilities[row_indices].T,
        computed.cell_moments,
    )
    standardized = ((values - point.space.schema.centres) / point.space.schema.scales)[mask]
    selected = mask[row_indices, 2] & (columns != 2)
    for actual, moment in [(standardized, means), (standardized**2, variances + means**2)]:
        errors = (actual - (weights * moment).sum(axis=0))[selected]
        assert abs(errors.mean()) < 5 * stats.sem(errors)
