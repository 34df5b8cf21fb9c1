"""Draws from the priors have the declared distributions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mnarpp as mp
from mnarpp.model.priors import Wishart
from mnarpp.spec.mixture import COVARIANCES
from tests.support.model_point import MIXED_KINDS, create_mixed_table

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")


def test_draws_have_the_moments_of_the_column_priors():
    given = {
        ("means", "age"): (55, 8),
        ("means", "marker"): (3, 1),
        ("count_rates", "visits"): (4, 1),
        ("slopes", "marker"): (0.5, 0.2),
        ("missing_rates", "age"): (0.2, 0.05),
    }
    priors = mp.Priors(
        means={"age": (55, 8), "marker": (3, 1), "visits": (4, 1)},
        slopes={"marker": (0.5, 0.2)},
        missing_rates={"age": (0.2, 0.05)},
    )
    mechanism = mp.Mechanism("cluster*column", self_masked=["marker"])
    spec = mp.Mixture(3, mechanism, link="logit", kinds=MIXED_KINDS, priors=priors)
    replicates = mp.sample_prior_predictive(
        spec, create_mixed_table(), n_replicates=150, n_rows=5, seed=0
    )
    for (name, column), (mean, sd) in given.items():
        arrays = [replicate.params[name] for replicate in replicates]
        draws = np.array([array.loc[:, column] for array in arrays])
        draws = np.exp(draws) if (name, column) == ("means", "marker") else draws
        assert draws.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(150))
        assert draws.std() == pytest.approx(sd, rel=0.2)


def test_wishart_draws_have_the_known_moments():
    scatter = np.array([0.5, 2.0, 4.0])
    draws = Wishart((20_000, 3, 3), 5, scatter).sample_variable(np.random.default_rng(0))
    expected = stats.wishart(5, np.diag(1 / scatter))
    assert (abs(draws.mean(axis=0) - expected.mean()) < 4 * np.sqrt(expected.var() / 20_000)).all()
    np.testing.assert_allclose(draws.var(axis=0), expected.var(), rtol=0.08)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_replicates_have_the_columns_of_the_table(covariance):
    table = create_mixed_table()
    table["stage"] = pd.Categorical(table["stage"], ordered=True)
    structure = mp.Structure(
        transforms=["age"], heavy_tails=True, direct_effects=[("smoker", "pressure")]
    )
    spec = mp.Mixture(2, covariance=covariance, kinds=MIXED_KINDS, covariates=["height"])
    spec = replace(spec, structure=structure)
    first, second = (mp.sample_prior_predictive(spec, table, n_replicates=3, seed=1) for _ in "ab")
    pd.testing.assert_frame_equal(first[2].table, second[2].table)
    assert list(first[0].table) == list(table)
    assert first[0].complete.drop(columns="height").notna().all(axis=None)
    assert not first[0].params.equals(first[1].params)


def test_result_supplies_its_own_table():
    posterior = mp.load(Path(__file__).parents[1] / "fixtures" / "posterior-v1.nc")
    [replicate] = mp.sample_prior_predictive(posterior, n_replicates=1)
    assert replicate.table.shape == posterior.table.frame.shape
    with pytest.raises(mp.InputError, match="has its own table"):
        mp.sample_prior_predictive(posterior, replicate.table)
