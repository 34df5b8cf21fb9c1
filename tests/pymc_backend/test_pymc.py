import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr

import mnarpp as mp
from tests.support import oracle
from tests.support.assertions import assert_same_posterior
from tests.support.model_point import MIXED_KINDS, ModelPoint, create_mixed_table
from tests.support.redundant_tables import simulate_clean_table
from tests.support.scenarios import simulate_hospital

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
SPECS = [
    mp.Mixture(2, "MNARz+j", kinds=MIXED_KINDS, ignorable="stage"),
    mp.Mixture(
        3, "MNARykz", covariance="tied", link="logit", kinds=MIXED_KINDS, covariates="height"
    ),
    mp.Mixture(2, "self-masking", covariance="diag", kinds=MIXED_KINDS),
]


@pytest.mark.slow
@pytest.mark.parametrize("spec", SPECS, ids=mp.Mixture.describe)
def test_find_map_initialized_at_the_fit_matches_the_fit(spec):
    fit = mp.fit(spec, create_mixed_table(120), n_starts=4, seed=0)
    with mp.build_model(fit):
        map_estimate = pm.find_MAP(
            jitter=False, return_inferencedata=True, progressbar=False
        ).posterior
    for name in ("weights", "means", "covariances", "level_probabilities", "count_rates", "slopes"):
        assert map_estimate[name].values[0, 0] == pytest.approx(
            fit.arrays[name], rel=5e-3, abs=2e-3
        ), name


@pytest.mark.parametrize("missing", ["marginalize", "nodes"])
def test_prior_predictive_draws_values_and_masks(missing):
    model = mp.build_model(SPECS[2], create_mixed_table(40), missing=missing)
    prior = pm.sample_prior_predictive(30, model=model, random_seed=0)
    draws = prior.prior_predictive["table"]
    missing_mask = draws.sel(part="missing")
    assert draws.dims == ("chain", "draw", "row", "column", "part")
    assert 0.3 < missing_mask.sel(column="age").mean() < 0.7
    assert not missing_mask.sel(column="height").any()
    assert set(np.unique(draws.sel(part="value", column="stage"))) == {0, 1, 2}
    assert ("missing_values" in prior.prior) == (missing == "nodes")


@pytest.mark.slow
@pytest.mark.long
def test_pm_sample_matches_mp_sample():
    values = simulate_hospital(150, d=3, n_clusters=2).values
    spec = mp.Mixture(2, "MNARz", covariance="diag")
    with mp.build_model(spec, values) as model:
        trace = pm.sample(
            600, chains=2, random_seed=0, progressbar=False, compile_kwargs={"jitter_rvs": set()}
        )
    with model, pytensor.config.change_flags(mode="FAST_COMPILE"):
        pm.compute_log_likelihood(trace, progressbar=False)
        draws = pm.sample_posterior_predictive(trace, random_seed=0, progressbar=False)
    pymc_posterior, native_posterior = (
        mp.posterior_from(model, trace),
        mp.sample(spec, values, seed=0),
    )
    assert_same_posterior(
        pymc_posterior.idata,
        native_posterior.idata,
        ["weights", "means", "covariances", "missing_rates"],
    )
    assert trace.log_likelihood["table"].values == pytest.approx(
        pymc_posterior.idata.log_likelihood["table"].values
    )
    predictive_means = draws.posterior_predictive["table"].mean(("chain", "draw", "row"))
    assert predictive_means.sel(part="missing").mean() == pytest.approx(
        np.isnan(values).mean(), abs=0.01
    )
    assert predictive_means.sel(part="value").values == pytest.approx(
        np.nan_to_num(values).mean(axis=0), abs=0.1
    )


@pytest.mark.slow
@pytest.mark.long
def test_custom_model_with_site_weights_gives_an_aligned_posterior():
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=120)
    labels = (rng.random(120) < np.array([0.15, 0.6])[site]).astype(int)
    values = rng.normal(3 * labels[:, None], size=(120, 2))
    values[rng.random(values.shape) < 0.15] = np.nan
    spec = mp.Mixture(2, "MCAR", covariance="diag")
    with pm.Model(coords=mp.model_coords(spec, values) | {"site": [0, 1]}) as model:
        shares = pm.Dirichlet("shares", np.ones(2), dims=("site", "cluster"))
        # The smaller cluster comes first, so that alignment has to permute the labels.
        centres = pm.Normal("centres", [3, 0], 1, dims="cluster")
        mp.observe(
            "y",
            spec,
            values,
            weights=shares[site],
            means=centres[:, None],
            covariances=np.eye(2),
            intercepts=-1,
        )
        trace = pm.sample(
            100, tune=100, chains=2, cores=1, nuts_sampler="pymc", random_seed=0, progressbar=False
        )
    result = mp.posterior_from(model, trace)
    draws = result.idata.posterior
    assert draws["centres"].mean(("chain", "draw")).values == pytest.approx([0, 3], abs=0.3)
    site_weights = draws["shares"].mean(("chain", "draw")).sel(cluster=1).values
    assert site_weights == pytest.approx([labels[site == s].mean() for s in (0, 1)], abs=0.06)
    assert (result.labels == labels).mean() > 0.9
    single_draw = draws.to_dataset().isel(chain=1, draw=3)
    expected = oracle.compute_row_log_likelihood(
        single_draw, result.kinds, values, weights=single_draw["shares"].values[site]
    )
    assert result.idata.log_likelihood["table"].values[1, 3] == pytest.approx(expected)


def test_observe_rejects_a_missing_parameter_or_wrong_shape():
    values, spec = simulate_hospital(50, d=3).values, mp.Mixture(2)
    parameters = {"weights": [0.5, 0.5], "means": np.zeros((2, 3)), "covariances": np.eye(3)}
    with pm.Model(), pytest.raises(mp.InputError, match="'intercepts', but"):
        mp.observe("y", spec, values, **parameters)
    with pm.Model(), pytest.raises(mp.InputError, match=r"means has shape \(3, 2\)"):
        mp.observe("y", spec, values, **parameters | {"means": np.zeros((3, 2)), "intercepts": 0})


def test_graph_variables_are_in_original_units():
    fit = mp.fit(SPECS[1], create_mixed_table(60), n_starts=1, seed=0)
    model, names = mp.build_model(fit), [name for name in fit.arrays if name != "missing_rates"]
    compute_variables = model.compile_fn(
        model.replace_rvs_by_values([model[name] for name in names]), inputs=model.value_vars
    )
    for name, value in zip(names, compute_variables(model.initial_point()), strict=True):
        assert value == pytest.approx(fit.arrays[name]), name


def test_custom_model_keeps_a_redundant_column():
    table = simulate_clean_table()[["a", "b"]].assign(copy=lambda own: own["a"])
    assert list(mp.model_coords(mp.Mixture(2), table)["continuous"]) == ["a", "b", "copy"]


def sample_prior_trace(model):
    prior = pm.sample_prior_predictive(20, model=model, random_seed=0)["prior"].to_dataset()
    return xr.DataTree.from_dict({"posterior": prior})


@pytest.mark.parametrize("intervene", [False, True])
def test_posterior_from_cloned_model_matches_trace(intervene):
    values, spec = simulate_hospital(60, d=2, n_clusters=2).values, mp.Mixture(2, "MCAR")
    with pm.Model(coords=mp.model_coords(spec, values)) as model:
        means = pm.Normal("centres", [[2, 0], [0, 2]], 0.1) + pm.Normal("shift", 0, 5)
        parameters = {"weights": [0.6, 0.4], "covariances": np.eye(2), "intercepts": -1}
        mp.observe("y", spec, values, means=means, **parameters)
    clone = pm.do(model, {"shift": 0.25}) if intervene else model.copy()
    trace = sample_prior_trace(clone)
    shifts = 0.25 if intervene else trace["posterior"]["shift"].values[..., None, None]
    expected = trace["posterior"]["centres"].values + shifts
    actual = mp.posterior_from(clone, trace).idata["posterior"]["means"].values
    assert np.sort(actual, axis=2) == pytest.approx(np.sort(expected, axis=2))


def test_posterior_from_rejects_replaced_observations():
    model = mp.build_model(mp.Mixture(2), simulate_hospital(60, d=2).values)
    modified_model = pm.observe(model, {"table": 2 * model.rvs_to_values[model["table"]].eval()})
    with pytest.raises(mp.InputError, match="were replaced"):
        mp.posterior_from(modified_model, sample_prior_trace(model))


@pytest.mark.parametrize("missing", ["marginalize", "nodes"])
@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_observe_logp_is_negative_infinity_outside_the_support(covariance, missing):
    spec, table = (
        mp.Mixture(2, "MNARyz", covariance=covariance, kinds=MIXED_KINDS),
        create_mixed_table(30),
    )
    valid = ModelPoint(spec, table).arrays
    del valid["missing_rates"]
    with pm.Model() as model:
        parameters = {name: pm.Flat(name, shape=array.shape) for name, array in valid.items()}
        mp.observe("y", spec, table, missing=missing, **parameters)
    compute_logp, point = model.compile_logp(), model.initial_point() | valid
    assert np.isfinite(compute_logp(point))
    invalid = [
        ("weights", np.array([5.0, 5.0])),
        ("weights", np.array([1.5, -0.5])),
        ("level_probabilities", 2 * valid["level_probabilities"]),
        ("level_probabilities", np.array([[1.2, -0.1, -0.1, 0.5, 0.5]] * 2)),
        ("covariances", valid["covariances"] * np.array([1, -1])[:, None, None]),
        ("count_rates", valid["count_rates"] * [[1], [-1]]),
        ("count_dispersions", valid["count_dispersions"] * [[1], [-1]]),
        ("means", valid["means"] * [[1], [np.inf]]),
    ]
    if covariance == "full":
        invalid.append(("covariances", valid["covariances"] + np.triu(np.ones(4), 1)))
    for name, value in invalid:
        assert compute_logp(point | {name: value}) == -np.inf, name
