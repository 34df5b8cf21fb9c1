"""The ordered probit likelihood, its gradient and its identification."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mnarpp as mp
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.normal_intervals import compute_log_interval_probabilities
from mnarpp.model.space import permute_clusters
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.results.parametric import create_dataset
from tests.support.gradients import assert_gradient_matches_differences
from tests.support.model_point import ModelPoint
from tests.support.ordinal_scenarios import (
    LIKERT_THRESHOLDS,
    ORDINAL_KINDS,
    create_likert_table,
    create_ordinal_table,
)

KINDS = ORDINAL_KINDS | {"pain": "ordinal"}


def create_point(n_clusters):
    return ModelPoint(mp.Mixture(n_clusters, "MNARzj", kinds=KINDS), create_ordinal_table(80)[0])


def create_enumerated_table(*n_levels):
    """Return every combination of levels and missing values."""
    return pd.DataFrame(itertools.product(*([*range(n), np.nan] for n in n_levels)))


@pytest.mark.parametrize("n_clusters", [1, 2, 4])
def test_likelihood_matches_scipy(n_clusters):
    point = create_point(n_clusters)
    params, frame = create_dataset(point.arrays, point.space), point.table.frame
    joint = np.tile(params["weights"], (len(frame), 1))
    for column in point.table.schema.columns:
        name = column.name
        if name in KINDS:
            labels = [f"{name}<={level}" for level in column.levels[:-1]]
            edges = [-np.inf, *params["ordinal_thresholds"][0].sel(threshold=labels).values, np.inf]
            own = params.sel(ordinal=name)
            latent = stats.norm(own["ordinal_locations"], own["ordinal_scales"])
            by_level = np.diff(latent.cdf(np.array(edges)[:, None]), axis=0)
        elif column.levels:
            by_level = params["level_probabilities"].to_numpy().T
        rates = params["missing_rates"].sel(incomplete=name).to_numpy()
        for i, cell in enumerate(frame[name]):
            if pd.isna(cell):
                joint[i] *= rates
            elif column.levels:
                joint[i] *= (1 - rates) * by_level[column.levels.index(cell)]
            else:
                sds = np.sqrt(params["covariances"].to_numpy().ravel())
                joint[i] *= (1 - rates) * stats.norm.pdf(cell, params["means"][:, 0], sds)
    actual = point.draws.compute_log_likelihood(point.table)[0]
    assert actual == pytest.approx(np.log(joint.sum(axis=1)), abs=1e-8)


def test_probabilities_of_all_rows_sum_to_one():
    point = ModelPoint(mp.Mixture(3, kinds="ordinal"), create_enumerated_table(2, 3, 5))
    assert np.exp(point.draws.compute_log_likelihood(point.table)).sum() == pytest.approx(1)


@pytest.mark.parametrize(("lower", "upper"), [(40, 41), (-41, -40), (40, np.inf), (-1e-6, 1e-6)])
def test_interval_probability_is_accurate_in_tails(lower, upper):
    midpoint = (lower + min(upper, lower + 1)) / 2
    expected = stats.norm.logpdf(midpoint) - stats.truncnorm.logpdf(midpoint, lower, upper)
    assert compute_log_interval_probabilities(lower, upper) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("method", ["ml", "nuts"])
@pytest.mark.parametrize("n_clusters", [1, 3])
def test_gradient_matches_finite_differences(n_clusters, method):
    point = create_point(n_clusters)
    objective = LogPosterior(point.space, point.table, method)
    assert_gradient_matches_differences(objective, point.x, tolerance=1e-5)


@pytest.mark.parametrize("method", ["ml", "map"])
def test_m_step_increases_objective(method):
    table = create_ordinal_table(80)[0][list(KINDS)].dropna()
    point = ModelPoint(mp.Mixture(3, kinds="ordinal"), table, perturbation_sd=1.5)
    objective, x, values = LogPosterior(point.space, point.table, method), point.x.copy(), []
    for _ in range(20):
        values.append(objective.evaluate_density(x, np.empty_like(x)))
        objective.compute_m_step(x)
    assert (np.diff(values) > 0).all()


@pytest.mark.parametrize("n_levels", [2, 3, 4, 6])
@pytest.mark.parametrize("n_clusters", [1, 2, 3])
def test_parameter_count_is_rank_of_level_probabilities(n_clusters, n_levels):
    table = pd.DataFrame({"item": np.arange(12) % n_levels})
    point = ModelPoint(mp.Mixture(n_clusters, kinds="ordinal"), table)

    def compute_probabilities(x):
        rows = point.space.list_quantities(point.space.compute_variables(x, point.table))
        return np.concatenate([values for _, values in rows])

    steps = 1e-5 * np.eye(point.space.size)
    jacobian = [
        compute_probabilities(point.x + h) - compute_probabilities(point.x - h) for h in steps
    ]
    assert np.linalg.matrix_rank(np.divide(jacobian, 2e-5), 1e-6) == point.space.size
    n_cluster_parameters = min(n_levels - 1, 2) * (n_clusters - 1)
    assert point.space.size == (n_clusters - 1) + (n_levels - 1) + n_cluster_parameters


def test_ordinal_parent_keeps_density_and_gradient():
    structure = mp.Structure(direct_effects=[(1, 2), (0, 2)])
    spec = mp.Mixture(2, kinds={0: "ordinal", 1: "ordinal"}, structure=structure)
    point = ModelPoint(spec, create_enumerated_table(2, 4, 2))
    probabilities = np.exp(point.draws.compute_log_likelihood(point.table))
    assert probabilities.sum() == pytest.approx(1)
    objective = LogPosterior(point.space, point.table, "ml")
    assert_gradient_matches_differences(objective, point.x, tolerance=1e-5)
    family, parameters = point.space.families[-1], point.space.constrain_vector(point.x)
    by_level = [values for _, values in family.iterate_quantities(point.arrays)]
    actual = np.exp(family.get_log_levels(parameters, 1, np)).T
    assert actual == pytest.approx(np.array(by_level[2:]))


def test_posterior_density_is_invariant_to_cluster_order():
    point = create_point(3)
    objective, gradient = LogPosterior(point.space, point.table, "nuts"), np.empty_like(point.x)
    permuted = point.space.compute_vector(permute_clusters(point.arrays, np.array([2, 0, 1])))
    expected = objective.evaluate_density(point.x, gradient)
    assert objective.evaluate_density(permuted, gradient) == pytest.approx(expected, abs=1e-8)


def test_projection_keeps_likelihood_of_unnormalized_variables():
    point, rng = create_point(3), np.random.default_rng(0)
    shape = point.arrays["ordinal_scales"].shape
    arrays = point.arrays | {
        "ordinal_locations": rng.normal(1, 1, shape),
        "ordinal_scales": rng.uniform(1, 3, shape),
    }
    projected = point.space.compute_variables(point.space.compute_vector(arrays), point.table)
    expected, actual = (
        ParameterDraws.from_point(point.space, own).compute_log_likelihood(point.table)
        for own in (arrays, projected)
    )
    assert actual == pytest.approx(expected)
    assert projected["ordinal_locations"].sum(axis=0) == pytest.approx(0)


@pytest.mark.parametrize(("n_clusters", "names"), [(1, list(KINDS)), (2, ["relapse", "stage"])])
def test_saturated_model_equals_categorical(n_clusters, names):
    table = create_ordinal_table()[0][["age", *names]]
    ordinal, categorical = (
        mp.fit(
            mp.Mixture(n_clusters, kinds=dict.fromkeys(names, kind), structure="basic"),
            table, method="ml", n_starts=4, seed=0,
        )
        for kind in ("ordinal", "categorical")
    )  # fmt: skip
    assert ordinal.bic == pytest.approx(categorical.bic, abs=1e-4)


def test_fit_recovers_two_classes_from_likert_items():
    table, labels, locations, scales = create_likert_table()
    fit = mp.fit(mp.Mixture(2, "MCAR", kinds="ordinal"), table, n_starts=4, seed=0)
    assert fit.n_parameters == 1 + 25 * (4 + 2) + 25
    assert np.mean(fit.labels == labels) > 0.95
    # Each bound is four standard errors or more.
    assert fit.params["ordinal_locations"].to_numpy() == pytest.approx(locations, abs=0.2)
    assert fit.params["ordinal_scales"].mean("ordinal").to_numpy() == pytest.approx(scales, 0.04)
    thresholds = fit.params["ordinal_thresholds"][0].to_numpy().reshape(25, 4)
    assert thresholds.mean(axis=0) == pytest.approx(LIKERT_THRESHOLDS, abs=0.06)
