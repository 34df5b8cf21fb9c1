"""PyMC models with predictors of missingness."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import mnarpp as mp
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.pymc_backend.observed_table import ObservedTable
from mnarpp.results.parametric import create_dataset
from tests.support.assertions import assert_same
from tests.support.model_point import ModelPoint
from tests.support.predictor_oracle import (
    compute_reference_rows,
    create_predictor_spec,
    create_predictor_table,
)

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
SLOPED_SPEC = create_predictor_spec("MNARyzj", covariance="diag", link="logit")


@pytest.mark.parametrize("link", ["probit", "logit"])
@pytest.mark.parametrize("covariance", ["full", "diag"])
@pytest.mark.parametrize("mechanism", ["MNARzj", "MNARyzj"])
def test_density_with_nodes_matches_oracle_and_finite_differences(mechanism, covariance, link):
    """The joint density is that of the filled rows, with P(missing) in place of P(observed)."""
    data = create_predictor_table()
    point = ModelPoint(create_predictor_spec(mechanism, covariance=covariance, link=link), data)
    objective, schema = LogPosterior(point.space, point.table, "ml", True), point.table.schema
    missing, rng = point.table.missing[:, schema.continuous], np.random.default_rng(0)
    nodes, size = rng.normal(size=missing.sum()), len(point.x)

    def evaluate_density(vector, gradient):
        objective.likelihood.set_nodes(vector[size:])
        value = objective.evaluate_density(vector[:size], gradient[:size])
        gradient[size:] = objective.likelihood.node_score
        return value

    vector = np.append(point.x, nodes)
    gradient, unused_gradient = np.empty((2, len(vector)))
    evaluate_density(vector, gradient)
    differences = [
        evaluate_density(vector + step, unused_gradient)
        - evaluate_density(vector - step, unused_gradient)
        for step in 1e-5 * np.eye(len(vector))
    ]
    assert gradient == pytest.approx(np.divide(differences, 2e-5), abs=2e-4, rel=1e-5)

    # Integrating the node of a row with one missing Gaussian cell gives the marginal likelihood.
    rows, grid = np.flatnonzero(missing.sum(axis=1) == 1), np.linspace(-15, 15, 301)
    repeated_rows = point.table.take_rows(np.repeat(rows, len(grid)))
    likelihood = LogPosterior(point.space, repeated_rows, "ml", True).likelihood
    likelihood.set_nodes(np.tile(grid, len(rows)))
    joint = likelihood.compute_row_log_likelihood(
        point.space.layout.constrain_coordinates(point.x)[1]
    )
    marginal = np.log(np.trapezoid(np.exp(joint.reshape(len(rows), -1)), grid))
    params = create_dataset(point.arrays, point.space)
    expected = compute_reference_rows(params, point.kinds, data, link).log_likelihood[rows]
    assert marginal == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("has_effects", [False, True])
def test_observe_matches_oracle(has_effects):
    data = create_predictor_table()
    point = ModelPoint(SLOPED_SPEC, data)
    params = create_dataset(point.arrays, point.space).drop_vars(["coefficients", "missing_rates"])
    params["predictor_effects"] *= has_effects
    given = {name: array.values for name, array in params.items()}
    effects = given.pop("predictor_effects")[0]
    with pm.Model(coords=mp.model_coords(SLOPED_SPEC, data)) as model:
        if has_effects:
            given["predictor_effects"] = pm.Flat("effects", dims="predictor")
        observed = mp.observe("y", SLOPED_SPEC, data, **given)

    def compute_expected(step):
        shifted = params.assign(predictor_effects=params["predictor_effects"] + step)
        return compute_reference_rows(shifted, point.kinds, data, "logit").log_likelihood

    start = {"effects": effects} if has_effects else {}
    [actual] = model.compile_logp([observed], sum=False)(start)
    assert actual == pytest.approx(compute_expected(0), abs=1e-6)
    if has_effects:
        step = 1e-7 * np.random.default_rng(0).normal(size=len(effects))
        difference = (compute_expected(step) - compute_expected(-step)).sum() / 2
        assert model.compile_dlogp()(start) @ step == pytest.approx(difference, rel=1e-5)


def assert_posterior_matches_oracle(posterior, data, path):
    """Check one draw's log-likelihood, before and after a round trip through ``path``."""
    mp.save(posterior, path)
    loaded = mp.load(path)
    assert loaded.structure == posterior.structure == posterior.space.structure
    assert "dose" in loaded.structure.missing_predictors["age"]
    assert_same(dict(loaded.parameter_draws.arrays), dict(posterior.parameter_draws.arrays))
    draw = posterior.idata.posterior.to_dataset().isel(chain=0, draw=3)
    expected = compute_reference_rows(draw, posterior.kinds, data, posterior.spec.link)
    for result in (posterior, loaded):
        actual = result.idata.log_likelihood["table"].values[0, 3]
        assert actual == pytest.approx(expected.log_likelihood, abs=1e-6)
    assert_same(loaded.impute(new=data[:5]), posterior.impute(new=data[:5]))


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["marginalize", "nodes"])
def test_posterior_from_build_model_survives_storage(missing, tmp_path):
    data = create_predictor_table()
    fit = mp.fit(SLOPED_SPEC, data, n_starts=1, seed=0, progress=False)
    model, rng = mp.build_model(fit, missing=missing), np.random.default_rng(0)
    compute_values = model.compile_fn(
        model.replace_rvs_by_values([*model.free_RVs, model["coefficients"]][::-1]),
        inputs=model.value_vars,
    )
    start = model.initial_point()
    draws = [
        compute_values({name: x + rng.normal(0, 0.02, x.shape) for name, x in start.items()})[::-1]
        for _ in range(8)
    ]
    names = [*(rv.name for rv in model.free_RVs), "coefficients"]
    variables = {
        name: (("chain", "draw", *(f"{name}_{a}" for a in range(own[0].ndim))), np.array([own]))
        for name, own in zip(names, zip(*draws, strict=True), strict=True)
    }
    trace = xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})
    posterior = mp.posterior_from(model, trace)
    assert "coefficients" in posterior.idata.posterior
    assert_posterior_matches_oracle(posterior, data, tmp_path / "posterior.mnarpp")


def test_posterior_from_observe_keeps_a_covariate_as_predictor(tmp_path):
    data = create_predictor_table()
    arrays = ModelPoint(SLOPED_SPEC, data).arrays
    given = {k: v for k, v in arrays.items() if k not in ("coefficients", "missing_rates")}
    with pm.Model(coords=mp.model_coords(SLOPED_SPEC, data)) as model:
        effects = pm.Normal("effects", arrays["predictor_effects"][0], 1e-3, dims="predictor")
        mp.observe("y", SLOPED_SPEC, data, **given | {"predictor_effects": effects})
        prior = pm.sample_prior_predictive(8, random_seed=0)
    trace = xr.DataTree.from_dict({"posterior": prior["prior"].to_dataset()})
    posterior = mp.posterior_from(model, trace)
    assert "coefficients" not in posterior.idata.posterior
    assert_posterior_matches_oracle(posterior, data, tmp_path / "posterior.mnarpp")


def test_sampled_nodes_use_the_offsets():
    data = create_predictor_table()
    point = ModelPoint(SLOPED_SPEC, data, 0.8)
    params = create_dataset(point.arrays, point.space).drop_vars("coefficients")
    reference = compute_reference_rows(params, point.kinds, data, "logit")
    row = np.flatnonzero(data["pressure"].isna())[1]
    table = point.table.take_rows(np.full(4000, row))
    observed, schema = ObservedTable(point.space.drop_mixing_terms(), table), table.schema
    variables = [point.arrays[name] for name in observed.names]
    nodes = observed.sample_nodes(np.random.default_rng(0), variables).reshape(4000, -1)
    columns = schema.continuous[table.missing[0, schema.continuous]]
    samples = schema.centres[columns] + schema.scales[columns] * nodes
    means, variances = (moment.loc[row, schema.get_names(columns)] for moment in reference[1:])
    assert (np.abs(samples.mean(axis=0) - means) < 4 * np.sqrt(variances / 4000)).all()
