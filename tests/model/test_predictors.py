"""Predictors of missingness, against enumeration, quadrature and finite differences."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarpp as mp
from mnarpp.data.table import prepare_new_rows
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.results.imputation import compute_expected_values, sample_completions
from mnarpp.results.parametric import create_dataset
from tests.support.model_point import ModelPoint
from tests.support.predictor_oracle import (
    STRUCTURES,
    compute_offsets,
    compute_reference_rows,
    create_predictor_spec,
    create_predictor_table,
)
from tests.support.tables import IGNORE_MNARPP_WARNINGS

for_both_links = pytest.mark.parametrize("link", ["probit", "logit"])
for_both_covariances = pytest.mark.parametrize("covariance", ["full", "diag"])
for_all_structures = pytest.mark.parametrize("structure", STRUCTURES)
FIT_OPTIONS = {"seed": 0, "n_starts": 2, "progress": False}


def compute_reference(point, data):
    params = create_dataset(point.arrays, point.space)
    return compute_reference_rows(params, point.kinds, data, point.space.spec.link)


def find_exact_rows(point):
    """Rows with several missing, correlated cells with slopes are approximated by the kernel."""
    missing_counts = point.table.missing[:, point.table.schema.continuous].sum(axis=1)
    return (missing_counts <= 1) | (not (point.space.is_correlated and point.space.has_slopes))


@for_both_links
@for_both_covariances
@pytest.mark.parametrize("mechanism", ["MNARzj", "MNARykzj"])
def test_probabilities_sum_to_one_over_all_patterns(mechanism, covariance, link):
    """Summing over every pattern and its observed values leaves the complete column's density."""
    structure = mp.Structure(
        missing_predictors={"age": ["stage", "height", "dose"], "visits": ["age", "stage"]},
        indicator_only={"smoker": ["visits", "age"]},
    )
    spec = mp.Mixture(
        2, mechanism, link=link, covariance=covariance, kinds={"visits": "poisson"},
        covariates="dose", structure=structure,
    )  # fmt: skip
    data = create_predictor_table()[["age", "height", "visits", "stage", "smoker", "dose"]]
    point, step = ModelPoint(spec, data), 4.0
    point.arrays["coefficients"][:] = 0
    point.arrays["weights"][:] = 0.5
    supports = [np.arange(-80, 200, step), np.arange(36), ["I", "II", "III"], [False, True]]
    grid = pd.DataFrame(
        itertools.product(*([*support, None] for support in supports)),
        columns=["age", "visits", "stage", "smoker"],
    ).assign(height=175.0, dose=33.0)
    densities = np.exp(point.draws.compute_log_likelihood(prepare_new_rows(grid, point.table))[0])
    height_density = stats.norm.pdf(
        175, point.arrays["means"][:, 1], point.arrays["covariances"][:, 1, 1] ** 0.5
    ).mean()
    total = densities @ np.where(grid["age"].isna(), 1, step) / height_density
    assert total == pytest.approx(1, abs=1e-7)


@for_both_links
@for_both_covariances
@for_all_structures
@pytest.mark.parametrize("mechanism", ["MCAR", "MNARzj", "MNARykzj"])
def test_likelihood_and_expected_values_match_oracle(mechanism, structure, covariance, link):
    data = create_predictor_table()
    spec = create_predictor_spec(mechanism, structure, covariance=covariance, link=link)
    point = ModelPoint(spec, data)
    reference, is_exact = compute_reference(point, data), find_exact_rows(point)
    errors = np.abs(point.draws.compute_log_likelihood(point.table)[0] - reference.log_likelihood)
    assert errors[is_exact].max() < (1e-6 if point.space.has_slopes else 1e-8)
    assert is_exact.all() or errors[~is_exact].mean() < 2e-3

    names = ["age", "pressure", "visits", "days"]
    imputed = pd.DataFrame(
        compute_expected_values(point.draws, point.table), columns=point.table.schema.names
    )
    assert imputed[names].isna().equals(data[names].notna())
    errors = ((imputed - reference.means) / reference.variances**0.5)[names].abs().max(axis=1)
    assert errors[is_exact].max() < 1e-6
    assert errors.max() < 5e-3


@for_both_covariances
def test_likelihood_with_offsets_matches_oracle_across_blocks_and_partitions(covariance):
    data = create_predictor_table()
    spec = create_predictor_spec("MNARyzj", covariance=covariance, ignorable=["pressure", "marker"])
    point, rows = ModelPoint(spec, data), np.random.default_rng(0).integers(40, size=42_000)
    objective = LogPosterior(point.space, point.table.take_rows(rows), "ml")
    assert objective.likelihood.is_partitioned
    with objective.likelihood.use_available_cores():
        actual = objective.likelihood.compute_row_log_likelihood(
            point.space.layout.constrain_coordinates(point.x)[1]
        )
        objective.evaluate_density(point.x, gradient := np.empty(len(point.x)))
    assert np.abs(actual - compute_reference(point, data).log_likelihood[rows]).max() < 1e-6
    weighted_table = replace(point.table, row_weights=np.bincount(rows).astype(float))
    LogPosterior(point.space, weighted_table, "ml").evaluate_density(
        point.x, expected := gradient.copy()
    )
    assert gradient == pytest.approx(expected, rel=1e-8, abs=1e-6)


@for_both_links
@for_both_covariances
@for_all_structures
@pytest.mark.parametrize("mechanism", ["MCAR", "MNARz", "MNARykzj"])
def test_gradient_matches_finite_differences(mechanism, structure, covariance, link):
    spec = create_predictor_spec(mechanism, structure, covariance=covariance, link=link)
    point = ModelPoint(spec, create_predictor_table(), 0.2)
    objective = LogPosterior(point.space, point.table, "nuts")
    gradient, unused_gradient = np.empty((2, len(point.x)))
    objective.evaluate_density(point.x, gradient)
    differences = [
        objective.evaluate_density(point.x + step, unused_gradient)
        - objective.evaluate_density(point.x - step, unused_gradient)
        for step in 1e-5 * np.eye(len(point.x))
    ]
    assert gradient == pytest.approx(np.divide(differences, 2e-5), abs=2e-4, rel=1e-5)
    assert point.space.compute_vector(point.arrays) == pytest.approx(point.x, abs=1e-8)


@for_both_links
@for_both_covariances
@for_all_structures
@pytest.mark.parametrize("mechanism", ["MCAR", "MNARzj", "MNARyz", "MNARykzj"])
def test_m_step_increases_the_objective(mechanism, structure, covariance, link):
    spec = create_predictor_spec(mechanism, structure, covariance=covariance, link=link)
    point = ModelPoint(spec, create_predictor_table(150), 0.2)
    objective, x, values = LogPosterior(point.space, point.table, "map"), point.x.copy(), []
    for _ in range(15):
        values.append(objective.evaluate_density(x, x.copy()))
        objective.compute_m_step(x)
    assert np.diff(values).min() > 0


@for_both_links
@for_both_covariances
def test_sampled_imputations_match_quadrature(covariance, link):
    data, names, draw_count = create_predictor_table(), ["age", "pressure", "visits"], 1000
    spec = create_predictor_spec("MNARyzj", covariance=covariance, link=link)
    point = ModelPoint(spec, data, 0.2)
    # Large slopes and effects, so that a sampler that ignores the offsets fails.
    x = point.x.copy()
    x[point.space.layout.coordinates.slices["standardized_effects"]] *= 6
    parameters = point.space.constrain_vector(x)
    slopes = parameters["mechanism_coefficients"][..., 1]
    slopes[:] = point.space.link.width * np.sign(slopes)
    point.arrays |= point.space.unstandardize_parameters(parameters, np)
    reference = compute_reference(point, data)
    rows = np.flatnonzero(data[names].isna().any(axis=1))[:8]
    assert data[names].iloc[rows].isna().any().all()
    repeated_rows = point.table.take_rows(np.repeat(rows, draw_count))
    [samples] = sample_completions(point.draws, repeated_rows, 1, np.random.default_rng(0))
    samples = samples.reshape(len(rows), draw_count, -1)
    for name in names:
        is_missing = data[name].isna().to_numpy()[rows]
        mean, variance = (
            moment[name].to_numpy()[rows[is_missing], None] for moment in reference[1:]
        )
        scores = (
            samples[is_missing, :, point.table.schema.names.index(name)] - mean
        ) / variance**0.5
        for residuals in (scores, scores**2 - 1):
            errors = np.abs(residuals.mean(axis=1))
            assert (errors < 4 * stats.sem(residuals, axis=1)).all(), name


SIMULATED_STRUCTURE = mp.Structure(
    missing_predictors={"a": ["c", "dose", "stage"], "b": ["a", "site"], "visits": ["c"]},
    indicator_only={"visits": ["b"]},
)
SIMULATED_EFFECTS = {
    "a ~ c": 0.4,
    "a ~ dose": -0.05,
    "a ~ stage=II": 0.6,
    "a ~ stage missing": -0.5,
    "b ~ a": 0.1,
    "b ~ a missing": 1.5,
    "b ~ site=B": -0.7,
    "visits ~ c": -0.1,
    "visits ~ b missing": 1.0,
}


def simulate_predictor_table(mechanism, link, row_count):
    rng = np.random.default_rng(0)
    covariates = pd.DataFrame(
        {"dose": rng.normal(30, 8, row_count), "site": rng.choice(["A", "B"], row_count)}
    )
    spec = mp.Mixture(
        2, mechanism, link=link, kinds={"visits": "poisson"}, covariates=["dose", "site"],
        structure=SIMULATED_STRUCTURE,
    )  # fmt: skip
    params = {
        "means": {"a": [4, 9], "b": [0, 4], "c": [3, 8]},
        "covariances": 0.4 * np.eye(3) + 0.6,
        "count_rates": {"visits": [2, 6]},
        "level_probabilities": {"stage": pd.DataFrame({"I": [0.7, 0.3], "II": [0.3, 0.7]})},
        "intercepts": {"a": [-0.7, -2], "b": [-1, -2], "visits": [-0.8, -0.5], "stage": [-1, -0.5]},
        "predictor_effects": SIMULATED_EFFECTS,
    }
    if spec.resolved_mechanism.slope:
        params["slopes"] = {"a": -0.1, "b": 0.3, "visits": 0.1}
    return spec, mp.simulate(spec, params, covariates=covariates, seed=0)


@for_both_links
def test_simulated_mask_has_the_reference_probabilities(link):
    spec, simulation = simulate_predictor_table("MNARyzj", link, 40_000)
    table, params, labels = simulation.table, simulation.params, simulation.labels.to_numpy()
    offsets = compute_offsets(params, spec.kinds, table)
    assert params["predictor_effects"][1].to_series().to_dict() == SIMULATED_EFFECTS
    for name in ("a", "b", "visits"):
        own = params.sel(incomplete=name)
        linear = own["intercepts"].values[labels] + offsets[name]
        linear += own["slopes"].values[labels] * simulation.complete[name]
        expected = (special.ndtr if link == "probit" else special.expit)(linear)
        cells = pd.DataFrame(
            {"residual": table[name].isna() - expected, "variance": expected * (1 - expected)}
        )
        sums = cells.groupby(pd.qcut(expected, 5, labels=False)).sum()
        assert (sums["residual"].abs() < 4 * sums["variance"] ** 0.5).all(), name


@IGNORE_MNARPP_WARNINGS
@for_both_links
@pytest.mark.parametrize("mechanism", ["MNARzj", pytest.param("MNARyzj", marks=pytest.mark.slow)])
def test_fit_recovers_simulated_effects(mechanism, link):
    """The standard errors are from a finite-difference Hessian, by the delta method."""
    spec, simulation = simulate_predictor_table(mechanism, link, 3000)
    fit = mp.fit(spec, simulation.table, **FIT_OPTIONS)
    space, x = fit.space, fit.space.compute_vector(fit.arrays)
    objective, gradients = LogPosterior(space, fit.table, "map"), np.empty((len(x) + 1, len(x)))
    points = x + 1e-6 * np.eye(len(x) + 1, len(x))
    for point, gradient in zip(points, gradients, strict=True):
        objective.evaluate_density(point, gradient)
    effects = space.compute_variables(points, fit.table)["predictor_effects"][:, 0]
    hessian, jacobian = ((array[:-1] - array[-1]) / 1e-6 for array in (gradients, effects))
    standard_errors = np.sqrt(np.diag(jacobian.T @ np.linalg.solve(-hessian, jacobian)))
    estimates = fit.params["predictor_effects"][0].to_series()
    expected = pd.Series(SIMULATED_EFFECTS)[estimates.index]
    assert len(estimates) == len(SIMULATED_EFFECTS)
    assert ((estimates - expected).abs() < 4 * standard_errors).all()
    assert (standard_errors < expected.abs() / 2).all()


@IGNORE_MNARPP_WARNINGS
@pytest.mark.parametrize(
    ("has_integer_names", "mechanism"), [(False, "MCAR"), (False, "MNARz"), (True, "MNARzj")]
)
def test_simulation_from_a_fit_keeps_the_chosen_predictors(has_integer_names, mechanism):
    table = simulate_predictor_table("MNARzj", "probit", 1000)[1].table
    names = {name: j if has_integer_names else name for j, name in enumerate(table)}
    table = table.set_axis(range(len(names)), axis=1) if has_integer_names else table
    covariates = [names["dose"], names["site"]]
    spec = mp.Mixture(2, mechanism, kinds={names["visits"]: "poisson"}, covariates=covariates)
    fit = mp.fit(spec, table, **FIT_OPTIONS)
    assert set(covariates) <= {edge.predictor for edge in fit.structure.mask_edges}
    for simulation in (
        mp.simulate(fit, n_rows=20_000, seed=0),
        mp.simulate(fit.spec, fit.params, covariates=table, n_rows=20_000, seed=0),
        mp.simulate(
            replace(spec, structure=fit.structure), fit.params, covariates=table, n_rows=20_000,
            seed=0,
        ),
    ):  # fmt: skip
        for name in ("predictor_effects", "intercepts"):
            actual, expected = (p[name].to_pandas() for p in (simulation.params, fit.params))
            pd.testing.assert_frame_equal(actual, expected, check_like=True)
        actual, expected = (
            frame[names["b"]].isna().groupby([frame[names["a"]].isna(), frame[names["site"]]])
            for frame in (simulation.table, table)
        )
        assert ((actual.mean() - expected.mean()).abs() < 4 * expected.sem()).all()


@IGNORE_MNARPP_WARNINGS
def test_simulation_from_params_restores_names_that_are_labelled_as_text():
    """With names of mixed types, the coordinates of ``params`` are strings."""
    table = create_predictor_table(100)[["age", "height", "visits", "site"]]
    table = table.rename(columns={"age": 0, "visits": 1, "site": 2})
    structure = mp.Structure(missing_predictors={0: [1, 2, "height"]})
    fit = mp.fit(mp.Mixture(2, kinds={1: "poisson"}, structure=structure), table, **FIT_OPTIONS)
    simulation = mp.simulate(fit.spec, fit.params, seed=0)
    assert set(simulation.table) == set(table)
    assert simulation.params["predictor_effects"].equals(fit.params["predictor_effects"])


@pytest.mark.parametrize(
    ("predictors", "message"),
    [
        ({"age": ["visits"], "visits": ["stage"], "stage": ["age"]}, "cycle through"),
        ({"age": ["weight"]}, "missing_predictors.*'weight'"),
        ({"weight": ["age"]}, "missing_predictors.*'weight'"),
        ({"age": ["height", "age"]}, "'age' cannot predict its own missingness"),
    ],
)
@pytest.mark.parametrize("field", ["missing_predictors", "indicator_only"])
def test_invalid_predictors_are_rejected(field, predictors, message):
    table = create_predictor_table()
    with pytest.raises(mp.InputError, match=message):
        mp.fit(mp.Mixture(2, structure=mp.Structure(**{field: predictors})), table, **FIT_OPTIONS)


def test_simulate_rejects_invalid_effects():
    spec = mp.Mixture(2, structure=mp.Structure(indicator_only={"x1": ["x0"]}))
    with pytest.raises(mp.InputError, match="x1 ~ x0 missing"):
        mp.simulate(spec, {"predictor_effects": {"x1 ~ x2": 1.0}})
    with pytest.raises(mp.InputError, match="the same in every cluster"):
        mp.simulate(spec, {"predictor_effects": {"x1 ~ x0 missing": [1.0, 2.0]}})
    with pytest.raises(mp.InputError, match="need a structure"):
        mp.simulate(mp.Mixture(2), {"predictor_effects": {"x1 ~ x0 missing": 1.0}})
