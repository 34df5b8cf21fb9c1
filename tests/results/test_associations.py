"""Imputations keep the main effects that the mixture omits, with their uncertainty."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import mnarpp as mp
from mnarpp.results import parameter_uncertainty
from mnarpp.results.associations import correction
from mnarpp.results.associations.predictions import (
    Prediction,
    predict_missing_cells,
    predict_observed_cells,
)
from mnarpp.results.associations.responses import GaussianResponse
from mnarpp.results.associations.ridge import MIN_EXPLAINED_SHARE, fit_ridge
from mnarpp.results.imputation import compute_expected_values
from tests.support.tables import fit_quickly

#: For each kind: the outcome given a linear predictor, and the regression that estimates it.
OUTCOMES = {
    "continuous": (lambda eta, rng: rng.normal(eta), sm.OLS),
    "lognormal": (lambda eta, rng: np.exp(rng.normal(eta)), lambda y, x: sm.OLS(np.log(y), x)),
    "categorical": (lambda eta, rng: rng.binomial(1, special.expit(eta)), sm.Logit),
    "count": (lambda eta, rng: rng.poisson(np.exp(1 + eta / 2)), sm.Poisson),
    "binned": (lambda eta, rng: np.maximum(rng.normal(eta), 0), sm.OLS),
}


def simulate_trial(kind="continuous", n_rows=1000, effect=-0.7):
    rng = np.random.default_rng(0)
    arm, baseline = rng.integers(2, size=n_rows), rng.normal(size=n_rows)
    outcome = OUTCOMES[kind][0](0.6 * baseline + effect * arm, rng)
    outcome = np.where(rng.random(n_rows) < 0.4, np.nan, outcome)
    return pd.DataFrame({"arm": arm, "baseline": baseline, "outcome": outcome})


def fit_regression(table, kind="continuous"):
    model = OUTCOMES[kind][1](table["outcome"], sm.add_constant(table[["arm", "baseline"]]))
    return model.fit() if isinstance(model, sm.OLS) else model.fit(disp=False)


def fit_basic(table, n_clusters=1, **options):
    return fit_quickly(table, n_clusters, structure="basic", **options)


@pytest.mark.parametrize("kind", OUTCOMES)
def test_pooled_regression_matches_complete_case_analysis(kind):
    # Only the outcome is missing, at random, so the complete cases hold all the information.
    table = simulate_trial(kind)
    imputed = fit_basic(table, kinds={"outcome": kind}).impute(60)
    pooled = mp.pool_estimates([fit_regression(own, kind) for own in imputed])
    expected = fit_regression(table.dropna(), kind)
    assert ((pooled["estimate"] - expected.params).abs() < 0.5 * expected.bse).all()
    assert pooled["standard_error"].to_numpy() == pytest.approx(expected.bse.to_numpy(), rel=0.15)


@pytest.mark.slow
def test_posterior_imputations_keep_the_effect():
    table = simulate_trial()
    posterior = mp.sample(fit_basic(table), seed=0, progress=False)
    pooled = mp.pool_estimates([fit_regression(own) for own in posterior.impute(60)])
    expected = fit_regression(table.dropna())
    for estimates in (pooled["estimate"], fit_regression(posterior.impute()).params):
        assert ((estimates - expected.params).abs() < 0.5 * expected.bse).all()
    assert pooled["standard_error"].to_numpy() == pytest.approx(expected.bse.to_numpy(), rel=0.15)


@pytest.mark.parametrize("kind", ["continuous", "categorical"])
@pytest.mark.parametrize("is_arm_incomplete", [False, True])
def test_direct_effect_is_counted_once(kind, is_arm_incomplete):
    table = simulate_trial(kind)
    if is_arm_incomplete:
        table["arm"] = table["arm"].mask(table.index % 5 == 0)
    expected = fit_regression(table.dropna(), kind)
    structure = mp.Structure(direct_effects=[("arm", "outcome")], transforms=None, heavy_tails=None)
    imputed = fit_quickly(table, 1, structure=structure).impute(60)
    pooled = mp.pool_estimates([fit_regression(own, kind) for own in imputed]).loc["arm"]
    assert abs(pooled["estimate"] - expected.params["arm"]) < 0.5 * expected.bse["arm"]
    assert pooled["standard_error"] == pytest.approx(expected.bse["arm"], rel=0.15)


def test_weak_effect_is_kept():
    table = simulate_trial(effect=-0.1)
    expected = fit_regression(table.dropna()).params["arm"]
    assert fit_regression(fit_basic(table).impute()).params["arm"] == pytest.approx(expected, 0.05)


@pytest.mark.parametrize("covariates", [[], ["arm"]])
def test_expected_values_of_new_rows_match_least_squares(covariates):
    table = simulate_trial()
    new = pd.DataFrame({"arm": [0, 1], "baseline": [0.5, -1.0], "outcome": np.nan})
    expected = fit_regression(table.dropna()).predict(sm.add_constant(new[["arm", "baseline"]]))
    for fitted in (table, table.dropna()):
        imputed = fit_basic(fitted, covariates=covariates).impute(new=new)["outcome"]
        assert imputed.to_numpy() == pytest.approx(expected.to_numpy(), abs=0.02)


def test_frequency_weights_equal_repeated_rows():
    table, weights = simulate_trial(n_rows=200), np.arange(200) % 3
    weighted = fit_basic(table, fit={"sample_weight": weights}).impute()
    repeated = fit_basic(table.loc[table.index.repeat(weights)]).impute(new=table)
    pd.testing.assert_frame_equal(weighted, repeated, atol=1e-3)


def test_level_frequencies_match_multinomial_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    levels = (np.outer(x, [0, 1, -1]) + rng.gumbel(size=(2000, 3))).argmax(axis=1)
    fit = fit_basic(pd.DataFrame({"x": x, "level": levels}))
    new = pd.DataFrame({"x": np.full(1000, 1.5), "level": np.nan})
    drawn = pd.concat(fit.impute(20, new=new))["level"].astype(int)
    expected = sm.MNLogit(levels, sm.add_constant(x)).fit(disp=False).predict([[1, 1.5]])[0]
    assert np.bincount(drawn) / len(drawn) == pytest.approx(expected, abs=0.02)
    assert fit.impute(new=new[:1])["level"].item() == 1


@pytest.mark.parametrize("order", [["group", "value"], ["value", "group"]])
def test_jointly_missing_cells_are_associated(order):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=3000)
    complete = pd.DataFrame({"group": group, "value": rng.normal(group)})[order]
    is_missing = np.arange(3000) < 1000
    table = complete.mask(np.column_stack([is_missing] * 2))
    drawn = pd.concat(own[is_missing] for own in fit_basic(table).impute(10))
    by_group, expected = (own.groupby("group")["value"] for own in (drawn, table))
    assert by_group.mean().to_numpy() == pytest.approx(expected.mean().to_numpy(), abs=0.06)
    assert by_group.std().to_numpy() == pytest.approx(expected.std().to_numpy(), abs=0.06)


def test_effect_is_recovered_from_a_sample_selected_by_a_slope():
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=8000)
    outcome = rng.normal(0.6 * arm)
    is_missing = 1.5 * (outcome - 0.3) + rng.normal(size=8000) > 0
    table = pd.DataFrame({"arm": arm, "outcome": np.where(is_missing, np.nan, outcome)})
    mechanism = mp.Mechanism("column", {"outcome": 1.5 * table["outcome"].std()})
    fit = fit_basic(table, mechanism=mechanism)
    expected = pd.Series(outcome)[is_missing].groupby(arm[is_missing]).mean().to_numpy()
    for imputed in (fit.impute(), pd.concat(fit.impute(10))):
        means = imputed[np.resize(is_missing, len(imputed))].groupby("arm")["outcome"].mean()
        assert means.to_numpy() == pytest.approx(expected, abs=0.06)


def test_count_with_a_slope_is_not_tilted_twice():
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=8000)
    counts = rng.poisson(np.exp(2 + 0.3 * arm))
    is_missing = 0.4 * (counts - 9) + rng.normal(size=8000) > 0
    table = pd.DataFrame({"arm": arm, "count": np.where(is_missing, np.nan, counts)})
    mechanism = mp.Mechanism("column", {"count": 0.4 * table["count"].std()})
    fit = fit_basic(table, mechanism=mechanism, kinds={"count": "negative_binomial"})
    means = fit.impute()[is_missing].groupby("arm")["count"].mean().to_numpy()
    expected = pd.Series(counts)[is_missing].groupby(arm[is_missing]).mean().to_numpy()
    assert means == pytest.approx(expected, rel=0.04)


def test_observed_cells_are_predicted_given_that_they_are_observed():
    table = simulate_trial(n_rows=200)[["outcome"]]
    fit = fit_basic(table, mechanism=mp.Mechanism("column", {"outcome": 1.0}))
    parameters = fit.parameter_draws.get_parameters(0)
    [[[intercept, slope]]] = parameters["mechanism_coefficients"]
    normal = stats.norm(
        parameters["means"].item(), np.exp(-parameters["log_precisions"].item() / 2)
    )
    grid = np.linspace(-10, 10, 2001)
    weights = normal.pdf(grid) * special.ndtr(-intercept - slope * grid)
    mean = np.average(grid, weights=weights)
    variance = np.average((grid - mean) ** 2, weights=weights)
    [prediction] = predict_observed_cells(fit.parameter_draws, fit.table, [0])
    assert prediction.means == pytest.approx(mean)
    assert prediction.variances == pytest.approx(variance)
    assert prediction.gains == pytest.approx(variance / normal.var())


@pytest.mark.parametrize("predictors", [None, {"b": ["a"]}, {"a": ["b"]}], ids=str)
def test_hiding_a_column_keeps_the_information_in_the_mask(predictors):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    values = pd.DataFrame(rng.normal(3.0 * labels, size=(3, 400)).T, columns=[*"abc"])
    table = values.mask(rng.random((400, 3)) < np.outer(0.1 + 0.5 * labels, [1, 1, 0]))
    structure = mp.Structure(
        missing_predictors=predictors, transforms=None, heavy_tails=None, outliers=None
    )
    fit = fit_quickly(table, mechanism="MNARzj", covariance="diag", structure=structure)
    # By Bayes' rule, dividing the memberships by the cell's density removes only its value.
    means = fit.params["means"].sel(continuous="a").to_numpy()
    sds = np.sqrt(fit.params["covariances"].sel(continuous="a", continuous_bis="a").to_numpy())
    is_observed = table["a"].notna().to_numpy()
    shares = (fit.membership.to_numpy() / stats.norm(means, sds).pdf(table[["a"]]))[is_observed]
    prediction = predict_observed_cells(fit.parameter_draws, fit.table, [0])[0]
    column = fit.table.schema.columns[0]
    actual = column.centre + column.scale * prediction.means[is_observed]
    assert actual == pytest.approx(shares @ means / shares.sum(axis=1))


@pytest.mark.parametrize("max_passes", [64, 2])
def test_correction_is_small_where_the_mixture_is_true(max_passes, monkeypatch):
    monkeypatch.setattr(correction, "MAX_PASSES", max_passes)
    spec = mp.Mixture(2, "MNARz", covariance="diag", structure="basic")
    fit = mp.fit(spec, mp.simulate(spec, n_rows=2000, seed=0).table, n_starts=4, seed=0)
    changes = fit.impute().to_numpy() - compute_expected_values(fit.parameter_draws, fit.table)
    for j, prediction in enumerate(predict_missing_cells(fit.parameter_draws, fit.table)):
        standardized = changes[prediction.rows, j] / fit.table.schema.scales[j]
        assert np.mean(standardized**2 / prediction.variances) < MIN_EXPLAINED_SHARE / 4


def test_ridge_posterior_matches_closed_form():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(60, 3)) @ np.tri(3)
    terms, cells = terms - terms.mean(axis=0), rng.normal(size=60)
    prediction = Prediction(np.arange(60), np.zeros(60), np.ones(60), np.ones(60), np.zeros(60))
    posterior = fit_ridge(terms, GaussianResponse(cells, prediction, np.ones(60)), 0.5, False)
    precision = terms.T @ terms + 0.5 / MIN_EXPLAINED_SHARE * np.eye(3)
    assert posterior.coefficients[:, 0] == pytest.approx(
        np.linalg.solve(precision, terms.T @ cells)
    )
    expected = np.linalg.inv(precision)
    expected[0, 0] -= 1 / precision[0, 0]
    draws = posterior.sample_coefficients(50_000, 1, rng)[..., 0]
    assert np.cov(draws.T) == pytest.approx(posterior.dispersion * expected, abs=1e-3)


@pytest.mark.parametrize("max_parameters", [600, 0], ids=["Laplace", "weighted bootstrap"])
def test_point_fit_draws_include_parameter_uncertainty(max_parameters, monkeypatch):
    monkeypatch.setattr(parameter_uncertainty, "MAX_LAPLACE_PARAMETERS", max_parameters)
    values = np.random.default_rng(0).normal(size=(200, 1))
    values[60:] = np.nan
    means = [table[0].iloc[60:].mean() for table in fit_basic(values).impute(300)]
    expected = np.nanstd(values, ddof=1) * np.hypot(60**-0.5, 140**-0.5)
    assert np.std(means) == pytest.approx(expected, rel=0.15)


def test_learned_transform_is_not_extrapolated_exponentially():
    rng = np.random.default_rng(0)
    days = np.exp(rng.uniform(0, 6, 2000))
    table = pd.DataFrame({"days": np.where(np.arange(2000) < 1000, days, np.nan)})
    fit = fit_quickly(table, 1, structure=mp.Structure(transforms=["days"], heavy_tails=None))
    drawn, expected = pd.concat(own[1000:] for own in fit.impute(50))["days"], fit.impute()["days"]
    assert drawn.max() < 10 * days.max()
    assert drawn.mean() == pytest.approx(expected.iloc[-1], rel=0.05)
