import numpy as np
import pytest
from scipy import special

import mnarpp as mp
from mnarpp.data.table import prepare_new_rows
from mnarpp.kernel.gaussian import integrate_link
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.priors import Dirichlet, Wishart
from mnarpp.results.imputation import compute_expected_values
from mnarpp.spec.mechanism import PRESETS
from mnarpp.spec.mixture import COVARIANCES
from tests.support import oracle
from tests.support.model_point import MIXED_KINDS, ModelPoint, create_mixed_table
from tests.support.scenarios import simulate_hospital, simulate_self_masked

PRESETS_WITHOUT_SLOPES = [name for name, mechanism in PRESETS.items() if not mechanism.slope]
PRESETS_WITH_SLOPES = [name for name in PRESETS if name not in PRESETS_WITHOUT_SLOPES]
LINKS = ["probit", "logit"]


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize(
    ("mechanism", "link"), list(zip(PRESETS_WITHOUT_SLOPES, LINKS * 3, strict=False))
)
def test_likelihood_without_slopes_matches_oracle(mechanism, link, covariance):
    spec = mp.Mixture(
        3, mechanism, link=link, covariance=covariance, kinds=MIXED_KINDS, ignorable="stage"
    )
    assert ModelPoint(spec, create_mixed_table()).compute_errors().max() < 1e-8


def test_likelihood_matches_oracle_across_blocks_and_patterns():
    values = simulate_hospital(1300, d=12).complete
    values[np.random.default_rng(0).random(values.shape) < np.linspace(0, 0.4, 12)] = np.nan
    assert ModelPoint(mp.Mixture(2, "MNARzj"), values, 0.2).compute_errors().max() < 1e-8


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("mechanism", PRESETS_WITH_SLOPES)
def test_likelihood_with_slopes_matches_quadrature_without_correlation(mechanism, link):
    spec = mp.Mixture(
        2, mechanism, link=link, covariance="diag", kinds=MIXED_KINDS, ignorable="marker"
    )
    assert ModelPoint(spec, create_mixed_table(40)).compute_errors().max() < 1e-6


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("correlation", [0.5, 0.9])
def test_likelihood_with_slopes_and_correlation_approximates_quadrature(correlation, link):
    scenario = simulate_self_masked(120, correlation)
    values = scenario.values[np.isnan(scenario.values).sum(axis=1) <= 4]
    point = ModelPoint(mp.Mixture(3, "MNARyzj", link=link), values)
    point.arrays = scenario.truth
    errors, missing_counts = point.compute_errors(), np.isnan(values).sum(axis=1)
    assert errors[missing_counts <= 1].max() < 1e-6
    assert errors[missing_counts > 1].mean() < 2e-3


@pytest.mark.parametrize("link", LINKS)
def test_link_integral_matches_quadrature_in_the_tails(link):
    means, sds = np.meshgrid(np.linspace(-40, 40, 17), [1e-3, 0.5, 2, 6, 12, 30])
    pairs = zip(means.ravel(), sds.ravel(), strict=True)
    expected = np.array([oracle.integrate_missing_cell(0, 1, mean, sd, link) for mean, sd in pairs])
    out = np.empty((5, len(expected)))
    integrate_link(means.ravel(), sds.ravel() ** 2, link == "logit", out)
    assert out[0] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("covariance", ["full", "diag"])
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("intercept", [-40, 40])
def test_extreme_intercepts_give_finite_and_accurate_likelihood(intercept, link, covariance):
    spec = mp.Mixture(2, "MNARykzj", link=link, covariance=covariance, kinds=MIXED_KINDS)
    point = ModelPoint(spec, create_mixed_table(25))
    point.arrays["intercepts"] += intercept
    gradient = np.empty(point.space.size)
    x = point.space.compute_vector(point.arrays)
    assert np.isfinite(LogPosterior(point.space, point.table, "map").evaluate_density(x, gradient))
    assert np.isfinite(gradient).all()
    is_exact = point.table.missing[:, point.table.schema.continuous].sum(axis=1) <= 1
    assert point.compute_errors(point.table.take_rows(np.flatnonzero(is_exact))).max() < 1e-6


@pytest.mark.parametrize("mechanism", ["MNARz", "MNARyzj"])
@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_new_missing_value_in_a_complete_column_is_marginalized(mechanism, covariance):
    data = create_mixed_table(40)
    point = ModelPoint(mp.Mixture(2, mechanism, covariance=covariance, kinds=MIXED_KINDS), data)
    new_rows = data[data[["age", "pressure", "marker"]].isna().sum(axis=1) <= 1].assign(
        height=np.nan
    )
    assert point.compute_errors(prepare_new_rows(new_rows, point.table)).max() < 1e-6


@pytest.mark.parametrize("method", ["ml", "nuts"])
@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize(("mechanism", "link"), list(zip(PRESETS, LINKS * 6, strict=True)))
def test_gradient_matches_finite_differences(mechanism, link, covariance, method):
    covariates = ["height"] * (method == "nuts")
    spec = mp.Mixture(
        3, mechanism, link=link, covariance=covariance, kinds=MIXED_KINDS, covariates=covariates
    )
    point = ModelPoint(spec, create_mixed_table(), 0.2)
    objective, gradient, unused_gradient = (
        LogPosterior(point.space, point.table, method),
        *np.empty((2, len(point.x))),
    )
    objective.evaluate_density(point.x, gradient)
    differences = [
        (
            objective.evaluate_density(point.x + step, unused_gradient)
            - objective.evaluate_density(point.x - step, unused_gradient)
        )
        / 2e-5
        for step in 1e-5 * np.eye(len(point.x))
    ]
    assert gradient == pytest.approx(differences, abs=2e-4, rel=1e-5)
    assert point.space.compute_vector(point.arrays) == pytest.approx(point.x, abs=1e-8)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_nuts_density_includes_the_log_jacobian(covariance):
    point = ModelPoint(
        mp.Mixture(2, covariance=covariance, kinds=MIXED_KINDS), create_mixed_table()
    )
    space = point.space

    def compute_free_variables(x):
        """Return the free entries of the variables that the priors are densities of."""
        values, parts = (
            space.layout.values.unpack_arrays(space.layout.constrain_coordinates(x)[0]),
            [],
        )
        for block in space.layout.blocks:
            variable = block.prior.convert_to_variable(values[block.name])
            if isinstance(block.prior, Wishart):
                variable = variable[:, *np.tril_indices(variable.shape[1])]
            parts.append(variable[..., :-1] if isinstance(block.prior, Dirichlet) else variable)
        return np.concatenate(parts, axis=None)

    def compute_jacobian_residual(x):
        steps = 1e-6 * np.eye(len(x))
        _, log_determinant = np.linalg.slogdet(
            [(compute_free_variables(x + s) - compute_free_variables(x - s)) / 2e-6 for s in steps]
        )
        nuts_density, map_density = (
            LogPosterior(space, point.table, m).evaluate_density(x, x.copy())
            for m in ("nuts", "map")
        )
        return nuts_density - map_density - log_determinant

    assert compute_jacobian_residual(point.x) == pytest.approx(
        compute_jacobian_residual(point.x / 3), abs=1e-5
    )


def test_partitioned_likelihood_is_additive_and_independent_of_core_count():
    values = simulate_hospital(45_000, d=3).values
    point = ModelPoint(mp.Mixture(2, "MNARyz"), values)
    objective, gradients = LogPosterior(point.space, point.table, "ml"), np.empty((4, len(point.x)))
    assert objective.likelihood.is_partitioned
    serial_value = objective.evaluate_density(point.x, gradients[0])
    with objective.likelihood.use_available_cores():
        assert objective.evaluate_density(point.x, gradients[1]) == serial_value
    halves = [
        LogPosterior(point.space, point.table.take_rows(rows), "ml")
        for rows in np.arange(45_000).reshape(2, -1)
    ]
    total = sum(
        half.evaluate_density(point.x, g) for half, g in zip(halves, gradients[2:], strict=True)
    )
    assert total == pytest.approx(serial_value, rel=1e-10)
    assert (gradients[0] == gradients[1]).all()
    assert gradients[2] + gradients[3] == pytest.approx(gradients[0], rel=1e-6, abs=1e-3)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("covariance", ["full", "diag"])
@pytest.mark.parametrize("intercept", [0.0, -9.0])
def test_missing_value_moments_match_quadrature(intercept, covariance, link):
    """At intercept=-9 the acceptance rate is so low that slice sampling replaces rejection."""
    values = simulate_hospital(50, d=3, n_clusters=3).values
    values[0] = [0.5, np.nan, np.nan]
    point = ModelPoint(mp.Mixture(1, "self-masking", link=link, covariance=covariance), values)
    sigma = np.array([[1, 0.5, 0.3], [0.5, 2, 0.9], [0.3, 0.9, 1]])
    sigma = sigma if covariance == "full" else np.diag(np.diag(sigma))
    alphas, betas, mean = (
        np.array([0, intercept, 0.5]),
        np.array([0, 1.5, -1.0]),
        np.array([0, 1.0, 2]),
    )
    incomplete_indices = point.table.schema.incomplete
    point.arrays |= {
        "means": mean[None],
        "covariances": sigma[None],
        "intercepts": alphas[None, incomplete_indices],
        "slopes": betas[None, incomplete_indices],
    }
    points, terms = oracle.create_quadrature_grid(
        alphas[1:], betas[1:], *oracle.condition_gaussian(mean, sigma, values[0]), link
    )
    expected = special.softmax(terms) @ points
    expected_covariance = np.cov(points.T, aweights=special.softmax(terms), bias=True)

    repeated_rows = point.table.take_rows(np.zeros(20_000, int))
    assert compute_expected_values(point.draws, repeated_rows.take_rows(np.arange(1)))[
        0, 1:
    ] == pytest.approx(expected, abs=5e-3)
    parameters, labels = point.draws.get_parameters(0), np.zeros(repeated_rows.n_rows, int)
    rng = np.random.default_rng(0)
    samples = point.space.gaussian.sample_missing(parameters, repeated_rows.values, labels, rng)[
        :, 1:
    ]
    assert samples.mean(axis=0) == pytest.approx(expected, abs=0.04)
    assert np.cov(samples.T) == pytest.approx(expected_covariance, abs=0.06)
