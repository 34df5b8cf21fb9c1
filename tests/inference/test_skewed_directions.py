"""Sampling posteriors that are far from normal along a few directions."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarpp as mp
from mnarpp.inference.mcmc import target
from mnarpp.inference.mcmc.mixture_target import MixtureTarget
from mnarpp.inference.mcmc.sign_weights import SignWeights
from mnarpp.inference.mcmc.skewed_directions import find_skewed_basis
from tests.support.model_point import ModelPoint
from tests.support.shape_scenarios import simulate_shapes


def find_basis(directions):
    """Return the basis of a standard normal with a wall across each direction."""

    def evaluate_density(z):
        excess = np.maximum(directions @ z - 0.5, 0)
        return -z @ z / 2 - 2 * excess @ excess, -z - 4 * excess @ directions

    positions = np.random.default_rng(0).normal(size=(20, directions.shape[1]))
    errors = np.array([evaluate_density(z)[1] + z for z in positions])
    return find_skewed_basis(evaluate_density, errors)


def test_each_wall_depends_on_one_coordinate():
    directions = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 0.5, -2, 1, 0]])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    basis, indices = find_basis(directions)
    is_used = np.abs(directions @ basis) > 0.02
    assert is_used.sum(axis=1).tolist() == [1, 1]
    assert set(is_used.argmax(axis=1)) == set(indices)
    assert np.linalg.cond(basis) < 2


def test_normal_density_keeps_its_axes():
    basis, indices = find_basis(np.empty((0, 4)))
    assert np.array_equal(basis, np.eye(4))
    assert not len(indices)


@pytest.mark.parametrize("min_expensive_size", [0, np.inf])
def test_rare_missingness_and_rare_level_match_exact_posteriors(monkeypatch, min_expensive_size):
    monkeypatch.setattr(target, "_MIN_EXPENSIVE_SIZE", min_expensive_size)
    counts = np.array([200, 150, 49, 1])
    table = pd.DataFrame({"level": [*np.repeat(list("abcd"), counts), None]})
    posterior = mp.sample(mp.Mixture(1, "MCAR", structure="basic"), table, draws=1500, seed=0)
    assert posterior.diagnostics.ok
    grid = np.linspace(-8, 0, 4001)
    density = stats.norm(0, 2).pdf(grid) * special.ndtr(grid) * special.ndtr(-grid) ** counts.sum()
    concentrations = counts + 1 + 1 / len(counts)
    draws = posterior.idata.posterior
    ranks = [
        np.interp(draws["intercepts"].to_numpy(), grid, density.cumsum() / density.sum()),
        stats.beta(concentrations[3], concentrations[:3].sum()).cdf(
            draws["level_probabilities"][..., 3]
        ),
    ]
    for own in ranks:
        assert np.quantile(own, [0.05, 0.5, 0.95]) == pytest.approx([0.05, 0.5, 0.95], abs=0.03)


@pytest.mark.parametrize("mode", [0.0, 0.3, -2.0])
def test_sign_weights_keep_the_distribution_of_the_magnitude(mode):
    weights = SignWeights.from_mode(np.array([1]), np.array([5, mode]), np.array([1, 0.2]))

    def evaluate_weight(value):
        gradient = np.zeros(2)
        return weights.add_log_weights(np.array([5, value]), gradient), gradient[1]

    for value in (0.0, 0.1, 1.5):
        assert np.exp(evaluate_weight(value)[0]) + np.exp(evaluate_weight(-value)[0]) == (
            pytest.approx(1)
        )
        difference = (evaluate_weight(value + 1e-6)[0] - evaluate_weight(value - 1e-6)[0]) / 2e-6
        assert evaluate_weight(value)[1] == pytest.approx(difference, abs=1e-6)
    assert np.exp(evaluate_weight(-mode)[0]) <= (1e-4 if mode == -2 else 0.5)


def test_only_tails_are_unsigned_and_only_sloped_intercepts_are_widened():
    table = simulate_shapes("skewed", 100)[0]
    structure = mp.Structure(missing_predictors=None, transforms=["a", "c"], heavy_tails=True)
    mechanism = mp.Mechanism("cluster*column", self_masked=["b"])
    point = ModelPoint(mp.Mixture(2, mechanism, structure=structure), table)
    own, gradient = MixtureTarget(point.space, point.table, point.x), np.empty(len(point.x))
    mirrored = point.x.copy()
    mirrored[own.unsigned_coordinates] *= -1
    assert len(own.unsigned_coordinates) == 2
    expected = own.evaluate_density(point.x, gradient)
    assert own.evaluate_density(mirrored, gradient) == pytest.approx(expected)
    # Three columns in two clusters, then the intercept and the slope of "b".
    assert point.space.missingness.design.prior_sds == pytest.approx([2] * 6 + [2 * 17**0.5, 4])
