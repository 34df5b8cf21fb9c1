"""The automatic choice of transforms and heavy tails."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import mnarpp as mp
from tests.support.shape_scenarios import simulate_shapes


@pytest.fixture(scope="module")
def skewed():
    table, _, labels = simulate_shapes("skewed")
    return table, labels, mp.fit(mp.Mixture(2), table, seed=0)


def test_normal_clusters_resolve_to_the_basic_model():
    table = simulate_shapes("normal")[0]
    fit, basic = (mp.fit(mp.Mixture(2, structure=s), table, seed=0) for s in ("auto", "basic"))
    assert fit.structure == basic.structure
    assert fit.log_likelihood == basic.log_likelihood


def test_skewed_columns_are_transformed(skewed):
    table, labels, fit = skewed
    assert fit.structure.transforms == tuple("abcd")
    assert not fit.structure.heavy_tails
    assert adjusted_rand_score(labels, fit.labels) > 0.88
    assert fit.n_parameters == mp.fit(mp.Mixture(2, structure="basic"), table).n_parameters + 8


def test_heavy_tails_are_selected_and_estimated():
    table, _, labels = simulate_shapes("heavy tails", 2000)
    fit = mp.fit(mp.Mixture(2), table, seed=0)
    assert fit.structure.heavy_tails
    assert fit.structure.transforms is None
    assert fit.params["wide_shares"][0] == pytest.approx(0.15, abs=0.03)
    assert fit.params["wide_variance_ratios"][0] == pytest.approx(9, abs=1.5)
    assert adjusted_rand_score(labels, fit.labels) > 0.9


def test_structure_can_be_passed_back(skewed):
    table, _, fit = skewed
    again = mp.fit(replace(fit.spec, structure=fit.structure), table, seed=1)
    assert again.structure == fit.structure
    assert again.log_likelihood == pytest.approx(fit.log_likelihood, abs=0.01)


def test_units_origin_and_sign_leave_the_partition_alone(skewed):
    table, _, fit = skewed
    other = mp.fit(fit.spec, table * [1e3, -1, 1e-4, 7] + [5e4, 0, -1, 30], seed=0)
    assert other.structure == fit.structure
    np.testing.assert_allclose(other.membership, fit.membership, atol=1e-3)


def test_frequency_weights_equal_repeated_rows(skewed):
    table = skewed[0][:200]
    counts = 1 + np.arange(len(table)) % 3
    weighted = mp.fit(mp.Mixture(2), table, sample_weight=counts, seed=0)
    repeated = mp.fit(mp.Mixture(2), table.loc[table.index.repeat(counts)], seed=0)
    assert weighted.structure == repeated.structure
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood, abs=0.01)


def test_summary_has_quartiles_and_estimates_keep_the_moments(skewed):
    fit = skewed[2]
    summary = fit.summary()
    assert "learned transform of 'a', 'b', 'c', 'd'" in " ".join(summary.facts)
    expected = ["b: lower quartile", "b: median", "b: upper quartile"]
    assert summary.tables["Profiles"].filter(like="b:", axis=0).index.tolist() == expected
    means = fit.estimates().query("quantity == 'mean' and column == 'b'")["estimate"]
    np.testing.assert_allclose(means, fit.params["means"].sel(continuous="b"))
    np.testing.assert_allclose(means, np.exp([0.18, 1.98]), rtol=0.1)


def test_compare_ranks_transforms_and_lognormal_kinds(skewed):
    table, _, fit = skewed
    specs = {
        "raw": mp.Mixture(2, structure="basic"),
        "lognormal": mp.Mixture(2, kinds="lognormal"),
    }
    fits = {name: mp.fit(spec, table, seed=0) for name, spec in specs.items()}
    ranking = mp.compare(fits | {"learned": fit}, criterion="bic").table
    assert ranking.index.tolist() == ["lognormal", "learned", "raw"]
    # The learned transforms contain the logarithm.
    assert 0 < fit.log_likelihood - fits["lognormal"].log_likelihood < 15


@pytest.mark.parametrize("method", ["ml", "sem"])
def test_other_methods_select_the_same_shapes(skewed, method):
    table, _, fit = skewed
    other = mp.fit(mp.Mixture(2, "MCAR"), table, method=method, n_starts=4, seed=0)
    assert other.structure == fit.structure
    assert adjusted_rand_score(fit.labels, other.labels) > 0.97


def test_ties_at_zero_are_not_magnified():
    counts = np.floor(np.random.default_rng(0).lognormal(1, 1.2, 1000))
    fit = mp.fit(mp.Mixture(1), pd.DataFrame({"days": counts}), method="ml", seed=0)
    assert fit.structure.transforms == ("days",)
    # A density of integers cannot much exceed the probabilities of the saturated model.
    frequencies = np.unique(counts, return_counts=True)[1]
    assert fit.log_likelihood < frequencies @ np.log(frequencies / len(counts))


def test_prior_does_not_inflate_collinear_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(0, 10, (100, 1)) + rng.normal(0, 0.2, (100, 3)))
    expected = np.linalg.eigvalsh(np.cov(table.T, ddof=0))[0]
    auto, basic = (
        np.linalg.eigvalsh(mp.fit(mp.Mixture(1, structure=s), table).params["covariances"][0])[0]
        for s in ("auto", "basic")
    )
    assert auto == pytest.approx(expected, rel=0.05)
    assert basic > 2 * expected
