"""``mp.sample`` of PyMC models. These compile their graphs, so most are long."""

from concurrent.futures import ProcessPoolExecutor

import arviz as az
import numpy as np
import pymc as pm
import pytest

import mnarpp as mp
from tests.support.assertions import assert_same, assert_same_posterior
from tests.support.scenarios import simulate_hospital, simulate_self_masked
from tests.support.shape_scenarios import simulate_shapes

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
SPEC = mp.Mixture(2, "MNARz", covariance="diag", structure="basic")
VALUES = simulate_hospital(150, d=3, n_clusters=2).values


@pytest.fixture(scope="module")
def fit():
    return mp.fit(SPEC, VALUES, seed=0)


def test_unchanged_model_gives_the_draws_of_its_fit(fit):
    options = {"draws": 50, "chains": 2, "seed": 0}
    assert_same(mp.sample(mp.build_model(fit), **options).arrays, mp.sample(fit, **options).arrays)


@pytest.mark.long
@pytest.mark.parametrize(
    ("spec", "table", "missing"),
    [
        (mp.Mixture(2, "MNARzj", structure="basic"), VALUES, "marginalize"),
        (SPEC, VALUES, "nodes"),
        (
            mp.Mixture(2, "MNARyzj", covariance="diag", structure="basic"),
            simulate_self_masked().values,
            "marginalize",
        ),
        (
            mp.Mixture(2, "MNARz", covariance="diag", structure=mp.Structure(transforms=["b"])),
            simulate_shapes("skewed", 200)[0][["a", "b", "c"]],
            "marginalize",
        ),
    ],
    ids=["full", "nodes", "slopes", "transform"],
)
def test_posterior_of_the_graph_matches_the_built_in_one(spec, table, missing):
    fit = mp.fit(spec, table, seed=0)
    with mp.build_model(fit, missing=missing) as model:
        # An addition makes the sampler use the graph.
        pm.Deterministic("odds", model["weights"] / (1 - model["weights"]), dims="cluster")
    actual, expected = mp.sample(model, seed=0).idata, mp.sample(fit, seed=1).idata
    assert_same_posterior(actual, expected, ["weights", "means", "covariances", "slopes"])
    weights = actual.posterior["weights"].values
    assert actual.posterior["odds"].values == pytest.approx(weights / (1 - weights))
    assert ("missing_values" in actual.posterior) == (missing == "nodes")


@pytest.mark.long
def test_potential_and_intervention_match_quadrature(fit):
    """All is fixed but the weights, whose posterior is then an integral over one variable."""
    fixed = {name: fit.arrays[name] for name in ("means", "covariances", "intercepts")}
    with pm.do(mp.build_model(fit), fixed, prune_vars=True) as model:
        pm.Potential("expert", 30 * pm.math.log(model["weights"][0]))
    posterior, grid = mp.sample(model, seed=0), np.linspace(0.005, 0.995, 500)
    ratios = fit.membership.to_numpy() / fit.arrays["weights"]
    logs = np.log(ratios @ [grid, 1 - grid]).sum(axis=0) + 33 * np.log(grid) + 3 * np.log1p(-grid)
    expected = np.average(grid, weights=np.exp(logs - logs.max()))
    error = float(az.mcse(posterior.idata, var_names="weights")["weights"][0])
    assert float(posterior.params["weights"][0]) == pytest.approx(expected, abs=4 * error)
    assert set(posterior.idata.log_prior) == {"weights", "expert"}


@pytest.mark.long
def test_own_model_needs_no_start_and_no_standardization(tmp_path):
    """The priors tell the clusters apart, the hierarchy is centred, and the units are extreme."""
    rng, units = np.random.default_rng(0), np.array([1e4, 1e-3])
    site, log_odds = np.arange(600) % 8, np.linspace(-2, 0.5, 8)
    labels = rng.random(600) < 1 / (1 + np.exp(-log_odds[site]))
    values = rng.normal(10 + 3 * labels[:, None], size=(600, 2)) * units
    values[rng.random(values.shape) < 0.15] = np.nan
    with pm.Model(coords=mp.model_coords(SPEC, values) | {"site": range(8)}) as model:
        effects = pm.Normal(
            "effects", pm.Normal("typical"), pm.HalfNormal("spread", 2), dims="site"
        )
        share = pm.math.sigmoid(effects)[site]
        dims = "cluster", "continuous"
        centres = pm.Normal("centres", np.outer([13, 10], units), 0.5 * units, dims=dims)
        mp.observe(
            "y", SPEC, values, weights=pm.math.stack([share, 1 - share], axis=1), means=centres,
            covariances=np.diag(units**2) * pm.LogNormal("variance"), intercepts=-1,
        )  # fmt: skip
    posterior = mp.sample(model, seed=0)
    assert posterior.diagnostics.r_hat < 1.02
    draws = posterior.idata.posterior.mean(("chain", "draw"))
    assert draws["centres"].values / units == pytest.approx(np.outer([10, 13], [1, 1]), abs=0.25)
    assert np.corrcoef(draws["effects"], log_odds)[0, 1] > 0.85
    assert (posterior.labels == labels).mean() > 0.93
    mp.save(posterior, tmp_path / "posterior.nc")
    assert_same(mp.load(tmp_path / "posterior.nc").extras, posterior.extras)


@pytest.mark.long
def test_outcome_of_missing_values_is_regressed_without_attenuation():
    rng = np.random.default_rng(0)
    x = rng.normal(3 * (rng.random(300) < 0.4))
    y, is_missing = 2 * x + rng.normal(0, 0.5, 300), rng.random(300) < 0.3
    table = np.column_stack([np.where(is_missing, np.nan, x), rng.normal(size=300)])
    with mp.build_model(SPEC, table, missing="nodes") as model:
        filled = pm.math.as_tensor(np.nan_to_num(table[:, 0]))[is_missing].set(
            model["missing_values"]
        )
        pm.Normal("y", pm.Normal("effect", 0, 5) * filled, 0.5, observed=y)
    draws = mp.sample(model, draws=500, seed=0).idata.posterior.mean(("chain", "draw"))
    assert float(draws["effect"]) == pytest.approx(2, abs=0.06)
    assert np.std(draws["missing_values"] - x[is_missing]) < 0.35


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_invalid_models_are_rejected(fit):
    with mp.build_model(fit) as model:
        pm.Bernoulli("coin", 0.5)
    with pytest.raises(mp.InputError, match="discrete variables 'coin'"):
        mp.sample(model)
    with pytest.raises(mp.InputError, match="observe, not 0"):
        mp.sample(pm.Model())
    with pytest.raises(mp.InputError, match="slopes was replaced, but it is derived"):
        mp.sample(pm.do(mp.build_model(fit), {"slopes": np.ones((2, 3))}))
    model = mp.build_model(fit, missing="nodes")
    with pytest.raises(mp.InputError, match="missing_values was replaced"):
        mp.sample(pm.do(model, {"missing_values": np.zeros(np.isnan(VALUES).sum())}))
    with pytest.raises(mp.InputError, match="not finite at its initial point"):
        mp.sample(pm.do(mp.build_model(fit), {"weights": np.array([0.9, 0.9])}))
    with pytest.raises(mp.InputError, match="no survey weights"):
        mp.build_model(mp.fit(SPEC, VALUES, survey_weight=np.arange(1, 151), seed=0))


def test_replaced_slopes_keep_the_prior_of_the_missing_rates():
    values, slope = VALUES + 100, 0.7
    free = mp.fit(mp.Mixture(2, "MNARyzj", covariance="diag", structure="basic"), values, seed=0)
    model = pm.do(mp.build_model(free), {"slopes": np.full((2, 3), slope)})
    [intercepts] = pm.draw([model["intercepts"]], 500, random_seed=0)
    at_centres = intercepts + slope * np.nanmean(values, axis=0)
    expected = free.space.missingness.design.prior_sds[0]
    assert at_centres.std(axis=0) == pytest.approx(expected, rel=0.15)
    assert abs(at_centres.mean(axis=0)).max() < 0.2 * expected


@pytest.mark.slow
def test_named_model_keeps_a_variable_with_a_reserved_name():
    with pm.Model() as model:
        slopes = pm.Normal("slopes", 2, 0.01, dtype="float32")
        with pm.Model("inner"):
            means = pm.Normal("centres", 1, 2, shape=(2, 3))
            fixed = {"weights": [0.5, 0.5], "covariances": np.eye(3), "intercepts": -1}
            mp.observe("y", SPEC, VALUES[:40], missing="nodes", means=means * slopes, **fixed)
    draws = mp.sample(model, draws=10, tune=10, chains=1, n_starts=2, seed=0).idata.posterior
    assert float(draws["model_slopes"].mean()) == pytest.approx(2, abs=0.05)
    assert not draws["slopes"].any()
    assert "missing_values" in draws


@pytest.mark.parametrize(("weights", "n_notes"), [([0.35, 0.65], 1), ([0.5, 0.5], 0)])
def test_rival_assignment_of_unequal_clusters_is_reported(weights, n_notes):
    values = np.random.default_rng(0).normal(6 * (np.arange(200) % 2))[:, None]
    with pm.Model() as model:
        means = pm.Normal("centres", 3, 5, shape=(2, 1))
        mp.observe("y", SPEC, values, weights=weights, means=means, covariances=np.eye(1))
    notes = mp.sample(model, draws=10, tune=10, chains=1, seed=0).notes
    assert sum(note.code == "omitted_modes" for note in notes) == n_notes


@pytest.mark.long
def test_process_pool_gives_the_same_draws(fit):
    model, options = pm.do(mp.build_model(fit), {"weights": fit.arrays["weights"]}), {"seed": 0}
    with ProcessPoolExecutor(1) as pool:
        actual = mp.sample(model, draws=20, chains=2, executor=pool, **options)
    assert_same(actual.arrays, mp.sample(model, draws=20, chains=2, **options).arrays)
