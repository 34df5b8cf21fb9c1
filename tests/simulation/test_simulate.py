"""Simulated tables follow the parameters that they were given."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mnarpp as mp
from mnarpp.spec.mechanism import PRESETS
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic

N_ROWS = 40_000


def assert_mean(values, expected):
    """Assert that the mean of values is within 4 standard errors of expected."""
    values = np.asarray(values, float)
    assert abs(values.mean() - expected) <= 4 * values.std() / np.sqrt(len(values))


def test_column_moments_match_parameters_for_every_kind():
    parameters = {
        "weights": [0.7, 0.3],
        "means": {"x": [10, 20], "dose": [0, 1]},
        "covariances": [[4, 0.6], [0.6, 0.25]],
        "level_probabilities": {"sex": pd.DataFrame([[0.2, 0.8], [0.6, 0.4]], columns=["f", "m"])},
        "count_rates": {"falls": [1, 5], "visits": [3, 9]},
        "count_dispersions": {"visits": [2, 2]},
        "missing_rates": [0.1, 0.4],
    }
    simulation = mp.simulate(
        mp.Mixture(2, "MNARz", kinds={"dose": "lognormal"}), parameters, n_rows=N_ROWS, seed=0
    )
    assert_mean(simulation.labels, 0.3)
    pd.testing.assert_frame_equal(
        simulation.table, simulation.complete.mask(simulation.table.isna())
    )
    for k, rows in simulation.complete.groupby(simulation.labels):
        x, dose = rows["x"] - parameters["means"]["x"][k], np.log(rows["dose"]) - k
        falls, visits = (parameters["count_rates"][name][k] for name in ("falls", "visits"))
        for values, expected in [
            (x, 0),
            (x**2, 4),
            (x * dose, 0.6),
            (rows["sex"] == "f", [0.2, 0.6][k]),
            ((rows["falls"] - falls) ** 2, falls),
            ((rows["visits"] - visits) ** 2, visits + visits**2 / 2),
            (simulation.table.loc[rows.index].isna().stack(), parameters["missing_rates"][k]),
        ]:
            assert_mean(values, expected)


@pytest.mark.parametrize(("link", "cdf"), [("probit", stats.norm.cdf), ("logit", special.expit)])
@pytest.mark.parametrize("mechanism", PRESETS)
def test_missing_probability_follows_the_link(mechanism, link, cdf):
    simulation = mp.simulate(mp.Mixture(2, mechanism, link=link), n_rows=N_ROWS, seed=0)
    params, values = (
        simulation.params.isel(cluster=simulation.labels.to_numpy()),
        simulation.complete.to_numpy(),
    )
    missing_probability = cdf(
        params["intercepts"].to_numpy() + params["slopes"].to_numpy() * values
    )
    missing = simulation.table.isna().to_numpy()
    assert_mean((missing - missing_probability).ravel(), 0)
    assert_mean(((missing - missing_probability) * values).ravel(), 0)
    assert_mean((missing - params["missing_rates"].to_numpy()).ravel(), 0)


def test_covariates_determine_cluster_log_odds():
    ages = pd.DataFrame({"age": np.random.default_rng(0).normal(50, 10, N_ROWS)})
    parameters = {"coefficients": [[0, 0], [-5, 0.1]]}
    simulation = mp.simulate(mp.Mixture(2, covariates=["age"]), parameters, covariates=ages, seed=0)
    residuals = simulation.labels - special.expit(-5 + 0.1 * simulation.table["age"])
    assert_mean(residuals, 0)
    assert_mean(residuals * (ages["age"] - 50), 0)


def test_simulation_from_fit_matches_schema_and_is_reproducible():
    table = simulate_clinic(300)[0]
    fit = mp.fit(mp.Mixture(2, "MNARz", kinds=CLINIC_KINDS), table, n_starts=4, seed=0)
    first, repeated, other = (
        mp.simulate(fit, n_rows=N_ROWS, seed=seed).table for seed in (1, 1, 2)
    )
    assert first.equals(repeated)
    assert not first.equals(other)
    assert list(first) == list(table)
    assert first["age"].notna().all()
    assert set(first["stage"].dropna()) == {"I", "II", "III"}
    assert_mean(first["age"], float(fit.params["weights"] @ fit.params["means"][:, 0]))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"mean": [[0], [1]]}, "Unknown parameter"),
        ({"weights": [0.5, 0.6]}, "sum to 1"),
        ({"means": {"x": [0, 1, 2]}}, "of shape"),
        ({"covariances": [[1, 2], [2, 1]]}, "positive definite"),
        ({"slopes": 1.0}, "Tie them"),
        ({"missing_rates": [0.1, 1.2]}, "between 0 and 1"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    with pytest.raises(mp.InputError, match=message):
        mp.simulate(mp.Mixture(2, "MNARz"), parameters)
