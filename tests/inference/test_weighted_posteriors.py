from dataclasses import replace

import arviz as az
import numpy as np
import pytest
import xarray as xr

import mnarpp as mp
from tests.support.assertions import assert_same_posterior
from tests.support.scenarios import simulate_hospital

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
SPEC = mp.Mixture(2, "MNARz", covariance="diag", structure="basic")
OPTIONS = {"draws": 400, "chains": 2, "seed": 0}
VALUES = simulate_hospital(150, d=4, n_clusters=2, correlation=0).values
COUNTS = np.random.default_rng(0).integers(0, 5, len(VALUES))


def test_frequencies_give_the_posterior_and_criteria_of_repeated_rows(tmp_path):
    weighted = mp.sample(SPEC, VALUES, sample_weight=COUNTS, **OPTIONS)
    repeated = mp.sample(SPEC, VALUES.repeat(COUNTS, axis=0), **OPTIONS)
    assert_same_posterior(weighted.idata, repeated.idata, ["weights", "means", "intercepts"])
    # With the same draws, everything that is derived from them is equal.
    repeated = replace(repeated, arrays=weighted.arrays)
    weighted.save(tmp_path / "posterior.nc")
    weighted = mp.load(tmp_path / "posterior.nc")
    for name in ("waic", "loo"):
        actual, expected = getattr(weighted, name)(), getattr(repeated, name)()
        assert (actual.elpd, actual.se, actual.p) == pytest.approx(
            (expected.elpd, expected.se, expected.p)
        )
        assert actual.elpd_i.values == pytest.approx(expected.elpd_i.values)
    assert weighted.idata["observed_data"].equals(repeated.idata["observed_data"])
    assert az.loo(weighted.idata).elpd == pytest.approx(repeated.loo().elpd)
    assert weighted.responsibilities.repeat(COUNTS, 0) == pytest.approx(repeated.responsibilities)


def simulate_survey(seed, n_units=60):
    """Return rows in units of 15 that share effects and a cluster, their units, and weights."""
    rng = np.random.default_rng(seed)
    units = np.repeat(np.arange(n_units), 15)
    labels = rng.random(len(units)) < rng.beta(3, 2, n_units)[units]
    values = 4.0 * labels[:, None] + 0.8 * rng.normal(size=(len(units), 2))
    values += 0.6 * rng.normal(size=(n_units, 2))[units]
    values[rng.random(values.shape) < np.where(labels, 0.1, 0.3)[:, None]] = np.nan
    return values, units, rng.uniform(1, 4, len(units))


def test_survey_posterior_matches_the_sandwich_standard_errors():
    values, units, weights = simulate_survey(0)
    fit = mp.fit(SPEC, values, survey_weight=weights, psu=units, n_starts=4, seed=0)
    result = mp.sample(fit, **OPTIONS)
    expected = np.array([estimate.standard_error for estimate in fit.compute_estimates()])
    quantities = result.space.list_quantities(result.parameter_draws.arrays)
    actual = [draws.std(axis=0) for _, draws in quantities]
    assert np.array(actual) == pytest.approx(expected, rel=0.15)
    # Without the design the weights' standard error is much smaller.
    assert actual[0][0] > 1.8 * np.sqrt(0.24 / len(values))
    assert "pseudo_posterior" in [note.code for note in result.notes]
    assert "log_likelihood" not in result.idata
    waic = result.waic()
    assert waic.n_data_points == 60
    assert waic.elpd == pytest.approx(fit.log_likelihood - waic.p, abs=0.15 * waic.p)
    assert waic.p > 1.5 * fit.n_parameters


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"sample_weight": COUNTS, "missing": "nodes"}, "weighted_nodes"),
        ({"psu": np.arange(150) % 20, "missing": "nodes"}, "weighted_nodes"),
        ({"psu": np.arange(150) % 3}, "weighted_posterior"),
        ({"sample_weight": COUNTS, "survey_weight": COUNTS}, "conflicting_weights"),
    ],
)
def test_invalid_weighted_posteriors_are_rejected(options, code):
    with pytest.raises(mp.InputError) as error:
        mp.sample(SPEC, VALUES, **options)
    assert error.value.message.code == code


def test_weights_for_a_fit_are_rejected():
    with pytest.raises(mp.InputError, match="A Fit has its own"):
        mp.sample(mp.fit(SPEC, VALUES, n_starts=1, seed=0), sample_weight=COUNTS)


def test_saved_log_likelihood_repeats_rows_by_their_frequencies(tmp_path):
    spec = mp.Mixture(1, "MCAR", covariance="diag", structure="basic")
    values, weights = np.random.default_rng(0).normal(size=(30, 2)), 1 + np.arange(30) % 3
    posterior = mp.sample(spec, values, sample_weight=weights, draws=10, chains=1, seed=0)
    stored = xr.load_datatree(posterior.save(tmp_path / "posterior.nc"))["log_likelihood"]
    assert stored["table"].shape == (1, 10, weights.sum())
