"""Priors of single columns, against conjugate results, quadrature and fixed slopes."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import mnarpp as mp
from mnarpp.model.column_priors import compute_intercept_prior
from mnarpp.model.links import LINKS
from mnarpp.model.log_posterior import LogPosterior
from tests.support.model_point import MIXED_KINDS, ModelPoint, create_mixed_table
from tests.support.scenarios import simulate_seldom_shown

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")

SELF_MASKED = mp.Mechanism("column", self_masked=["income"])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    income = rng.normal(400, 20, 300)
    return pd.DataFrame(
        {
            "income": np.where(rng.random(300) < special.ndtr((income - 410) / 20), np.nan, income),
            "age": np.where(rng.random(300) < 0.1, np.nan, rng.normal(50, 10, 300)),
            "visits": rng.poisson(12, 300),
            "sex": rng.choice(np.array(["f", "m", None]), 300),
        }
    )


def fit_one_cluster(table, mechanism="MCAR", link="probit", method="map", **priors):
    spec = mp.Mixture(
        1, mechanism, link=link, covariance="diag", kinds={"visits": "poisson"},
        priors=mp.Priors(**priors), structure="basic",
    )  # fmt: skip
    return mp.fit(spec, table, method=method, seed=0)


def test_means_are_the_conjugate_modes(table):
    params = fit_one_cluster(table, means={"age": (40, 0.5), "visits": (9, 0.3)}).params
    ages, variance = table["age"].dropna(), params["covariances"].to_numpy()[0, 1, 1]
    expected = (ages.sum() / variance + 40 / 0.25) / (len(ages) / variance + 1 / 0.25)
    assert params["means"].sel(continuous="age").item() == pytest.approx(expected, rel=1e-5)
    expected = (table["visits"].sum() + 900 - 1) / (300 + 100)
    assert params["count_rates"].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(("mean", "sd"), [(0.2, 0.05), (0.5, 0.4), (0.01, 0.03), (0.9, 1e-6)])
def test_rate_prior_has_the_given_moments(link, mean, sd):
    centre, scale = compute_intercept_prior(LINKS[link], mean, sd)

    def compute_rate(z):
        return LINKS[link].compute_probability(centre + scale * z)

    assert stats.norm.expect(compute_rate) == pytest.approx(mean, rel=1e-6)
    assert stats.norm.expect(lambda z: ((compute_rate(z) - mean) / sd) ** 2) == pytest.approx(1)


def test_missing_rate_is_the_binomial_mode(table):
    rates = fit_one_cluster(table, missing_rates={"age": (0.3, 0.02)}).params["missing_rates"]
    prior = stats.norm(*compute_intercept_prior(LINKS["probit"], 0.3, 0.02))
    n_missing = table["age"].isna().sum()
    mode = optimize.minimize_scalar(
        lambda a: -prior.logpdf(a) - stats.binom.logpmf(n_missing, 300, special.ndtr(a)), (-1, 0)
    ).x
    assert rates.sel(incomplete="age").item() == pytest.approx(special.ndtr(mode), rel=1e-4)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    "mechanism", ["MNARy", "MNARyzj", "MNARykzj", mp.Mechanism(self_masked=["marker", "days"])]
)
def test_slope_density_is_normal_in_the_units_of_params(link, mechanism):
    given = {"marker": (0.7, 0.3), "days": (-0.05, 0.02)}
    spec = mp.Mixture(2, mechanism, link=link, kinds=MIXED_KINDS, priors=mp.Priors(slopes=given))
    point = ModelPoint(spec, create_mixed_table())
    objective = LogPosterior(point.space, point.table, "map").create_prior_objective()
    rows, columns, _ = point.space.missingness.design.matrix
    first = point.space.layout.coordinates.slices["mechanism"].start
    n_checked = 0
    for index in first + np.unique(columns[rows % 2 == 1]):
        vectors = np.array([point.x, point.x + np.eye(len(point.x))[index]])
        slopes = point.space.compute_variables(vectors, point.table)["slopes"]
        k, j = np.argwhere(slopes[0] != slopes[1])[0]
        if (name := point.space.coords["incomplete"][j]) in given:
            actual = [objective.evaluate_density(x, x.copy()) for x in vectors]
            expected = stats.norm(*given[name]).logpdf(slopes[:, k, j])
            assert np.diff(actual) == pytest.approx(np.diff(expected))
            n_checked += 1
    assert n_checked == (4 if mechanism == "MNARykzj" else 2)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("slope", [-0.03, 0.1])
def test_slope_prior_tends_to_a_fixed_slope(table, link, slope):
    actual = fit_one_cluster(table, SELF_MASKED, link, slopes={"income": (slope, 1e-7)})
    fixed = mp.Mechanism("column", {"income": slope * table["income"].std(ddof=0)})
    for name, expected in fit_one_cluster(table, fixed, link).arrays.items():
        np.testing.assert_allclose(actual.arrays[name], expected, rtol=1e-3, atol=1e-9)


def test_self_masked_slope_does_not_depend_on_the_origin(table):
    expected = fit_one_cluster(table[["income", "visits"]], "self-masking").arrays["slopes"]
    for origin in (0, 400):
        shifted = table[["income", "visits"]] - [origin, 0]
        actual = fit_one_cluster(shifted, SELF_MASKED).arrays["slopes"]
        np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_rate_prior_with_a_slope_applies_at_the_observed_mean(table):
    priors = {"slopes": {"income": (0.05, 0.02)}, "missing_rates": {"income": (0.2, 1e-5)}}
    fit = fit_one_cluster(table, SELF_MASKED, **priors)
    own = fit.params.sel(incomplete="income")
    predictor = own["intercepts"] + own["slopes"] * table["income"].mean()
    assert special.ndtr(predictor.item()) == pytest.approx(0.2, abs=1e-5)
    assert fit.describe_shapes() == (
        "Priors (mean ± sd): slope of 'income' 0.05 ± 0.02; missing rate of 'income' at its "
        "observed mean 0.2 ± 1e-05.",
    )


@pytest.mark.slow
def test_posterior_of_a_slope_matches_quadrature(table):
    # Tight priors on the mean and the intercept leave the slope and the precision to integrate.
    priors = mp.Priors(
        means={"income": (398, 1e-3)},
        slopes={"income": (0.02, 0.01)},
        missing_rates={"income": (0.25, 1e-5)},
    )
    spec = mp.Mixture(1, "self-masking", covariance="diag", priors=priors, structure="basic")
    posterior = mp.sample(spec, table[["income"]], chains=2, draws=1500, seed=0)
    observed, draws = table["income"].dropna().to_numpy(), posterior.arrays["slopes"]
    slopes, precisions = np.meshgrid(np.linspace(0, 0.1, 101), np.linspace(1e-3, 5e-3, 81))
    intercepts = special.ndtri(0.25) - slopes * observed.mean()
    prior_variance = 0.2 * posterior.table.schema.columns[0].spread ** 2
    log_density = stats.norm.logpdf(slopes, 0.02, 0.01)
    log_density += stats.gamma.logpdf(precisions, 1.5, scale=2 / prior_variance)
    cells = observed[:, None, None]
    log_density += stats.norm.logpdf(cells, 398, precisions**-0.5).sum(axis=0)
    log_density += special.log_ndtr(-intercepts - slopes * cells).sum(axis=0)
    thresholds = (intercepts + slopes * 398) / np.sqrt(1 + slopes**2 / precisions)
    log_density += (len(table) - len(observed)) * special.log_ndtr(thresholds)
    weights = special.softmax(log_density)
    mean = (weights * slopes).sum()
    sd = np.sqrt((weights * (slopes - mean) ** 2).sum())
    assert draws.mean() == pytest.approx(mean, abs=0.12 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.1)


def test_automatic_structure_leaves_out_conflicting_extensions():
    rng = np.random.default_rng(0)
    sex, x = rng.integers(2, size=600), rng.normal(size=600)
    data = pd.DataFrame(
        {
            "skewed": rng.lognormal(0, 0.8, 600),
            "height": rng.normal(sex, 1),
            "sex": np.array(["f", "m"])[sex],
            "x": x,
            "test": np.where(rng.random(600) < special.ndtr(x), np.nan, rng.normal(size=600)),
        }
    )
    default = mp.fit(mp.Mixture(1), data, seed=0).structure
    assert all([default.transforms, default.direct_effects, default.missing_predictors])
    priors = mp.Priors(
        means={"skewed": (1, 1), "height": (0, 1)}, missing_rates={"test": (0.5, 0.1)}
    )
    structure = mp.fit(mp.Mixture(1, priors=priors), data, seed=0).structure
    assert not any([structure.transforms, structure.direct_effects, structure.missing_predictors])


def test_borrowing_does_not_override_a_mean_prior():
    data = simulate_seldom_shown(0)
    fit = mp.fit(spec := mp.Mixture(2, "MNARzj", covariance="diag"), data, n_starts=4, seed=0)
    name = fit.structure.borrowing[0]
    spec = replace(spec, priors=mp.Priors(means={name: (data[name].mean(), 1)}))
    assert name not in mp.fit(spec, data, n_starts=4, seed=0).structure.borrowing_columns


def test_every_candidate_of_a_search_uses_the_priors(table):
    priors = mp.Priors(slopes={"income": (0.04, 1e-5)}, missing_rates={"age": (0.1, 0.05)})
    comparison = mp.search(table, [1, 2], covariances="diag", priors=priors, n_starts=2, seed=0)
    assert len(comparison.results) == 4
    for fit in comparison.results.values():
        np.testing.assert_allclose(fit.params["slopes"].sel(incomplete="income"), 0.04, 1e-3)
        assert "does not use" not in " ".join(fit.describe_shapes())
    notes = {note.code: note for note in comparison.notes}
    assert notes["inapplicable_prior"].fields["mechanisms"] == ("MCAR-uniform", "MNARz")
    assert "slopes_selected" not in notes
    with pytest.raises(mp.InputError, match="share their intercepts"):
        mp.search(table, 2, mechanisms="MNARz", priors=priors)


def test_maximum_likelihood_says_that_it_uses_no_prior(table):
    fit = fit_one_cluster(table, method="ml", means={"age": (40, 0.5)})
    assert "does not use: mean of 'age' 40 ± 0.5" in " ".join(fit.summary().facts)


def test_priors_survive_pickling_and_saving_with_any_column_names(table, tmp_path):
    priors = mp.Priors(means={("a", 1): np.array([50, 10])}, slopes={0: (0.05, 0.02)})
    spec = mp.Mixture(1, mp.Mechanism(self_masked=[0]), priors=priors, structure="basic")
    assert {spec: 1}[pickle.loads(pickle.dumps(spec))] == 1
    assert spec != replace(spec, priors=mp.Priors())
    names = pd.Index([0, ("a", 1), 2.5, "sex"], tupleize_cols=False)
    mp.fit(spec, table.set_axis(names, axis=1), seed=0).save(tmp_path / "fit.nc")
    assert mp.load(tmp_path / "fit.nc").spec == spec


@pytest.mark.parametrize(
    ("options", "priors", "message"),
    [
        ({}, {"means": [1, 2]}, "must map columns"),
        ({}, {"means": {"age": 50}}, "a finite mean and a positive sd"),
        ({}, {"means": {"age": (50, 0)}}, "a finite mean and a positive sd"),
        ({}, {"means": {"age": ("50", 1)}}, "a finite mean and a positive sd"),
        ({}, {"means": {"aeg": (50, 1)}}, "does not have"),
        ({}, {"means": {"sex": (0, 1)}}, "kind 'categorical'"),
        ({}, {"means": {"age": (1e6, 1)}}, "Check its units"),
        ({"kinds": {"visits": "poisson"}}, {"means": {"visits": (2, 2)}}, "sd below its mean"),
        ({"kinds": {"age": "lognormal"}}, {"means": {"age": (-1, 2)}}, "positive mean"),
        ({}, {"missing_rates": {"age": (20, 5)}}, "between 0 and 1"),
        ({}, {"missing_rates": {"age": (0.2, 0.5)}}, "above the limit of 0.36"),
        ({}, {"missing_rates": {"visits": (0.2, 0.1)}}, "no missing values"),
        ({"mechanism": "MNARz"}, {"missing_rates": {"age": (0.2, 0.1)}}, "share their intercepts"),
        ({}, {"slopes": {"age": (0, 1)}}, r"no slope under MNARz\+j.*self_masked=\['age'\]"),
        ({"mechanism": SELF_MASKED}, {"slopes": {"age": (0, 1)}}, "no slope"),
        ({"mechanism": "MNARy"}, {"slopes": {"sex": (0, 1)}}, "kind 'categorical'"),
        ({"mechanism": "MNARy", "ignorable": "age"}, {"slopes": {"age": (0, 1)}}, "ignorable"),
        ({"mechanism": mp.Mechanism(slope="shared")}, {"slopes": {"age": (0, 1)}}, "ties"),
        ({"mechanism": mp.Mechanism(slope={"age": 1})}, {"slopes": {"age": (0, 1)}}, "fixes"),
        ({"structure": mp.Structure(transforms=["age"])}, {"means": {"age": (9, 1)}}, "transforms"),
    ],
)
def test_invalid_prior_is_rejected_with_its_cause(table, options, priors, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit(mp.Mixture(1, **options, priors=mp.Priors(**priors)), table, seed=0)
