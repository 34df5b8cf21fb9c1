"""The bootstrap likelihood-ratio test, and the stability of clusters."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mnarpp as mp
from mnarpp.data.sampling_design import resample_row_weights
from mnarpp.model_selection.likelihood_ratio import _simulate_table
from tests.support.scenarios import simulate_cohort

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")

TABLE = simulate_cohort(200, separation=3)[0][list("abcd")]
SPEC = mp.Mixture(2, "MNARz", covariance="diag", structure="basic")
OPTIONS = {"n_bootstrap": 19, "n_starts": 6, "seed": 0, "progress": False}


def test_statistics_are_those_of_maximum_likelihood_fits_on_any_executor():
    tests = mp.run_bootstrap_lrt(SPEC, TABLE, **OPTIONS)
    assert tests[["null_clusters", "alternative_clusters"]].to_numpy().tolist() == [[1, 2], [2, 3]]
    # One cluster with diagonal covariance and one missing rate has a closed form.
    null = np.nansum(stats.norm.logpdf(TABLE, TABLE.mean(), TABLE.std(ddof=0)))
    null += stats.bernoulli.logpmf(TABLE.isna(), TABLE.isna().mean(axis=None)).sum()
    alternative = mp.fit(SPEC, TABLE, method="ml", seed=1).log_likelihood
    first = tests.iloc[0][["statistic", "added_parameters", "p_value"]].tolist()
    assert first == pytest.approx([2 * (alternative - null), 10, 1 / 20])
    with ThreadPoolExecutor(2) as executor:
        again = mp.run_bootstrap_lrt(SPEC, TABLE, executor=executor, **OPTIONS)
    pd.testing.assert_frame_equal(again, tests)


def test_p_values_are_uniform_under_the_null_hypothesis():
    spec, p_values = mp.Mixture(1, "MCAR", structure="basic"), []
    for seed in range(20):
        table = np.random.default_rng(seed).random((150, 4)) < 0.4
        options = OPTIONS | {"n_bootstrap": 9, "n_starts": 4, "seed": seed}
        p_values.append(mp.run_bootstrap_lrt(spec, table, [1, 2], **options)["p_value"].item())
    # Each is uniform on 0.1, ..., 1, so their mean has a standard deviation of 0.064.
    assert np.mean(p_values) == pytest.approx(0.55, abs=0.19)


def test_frequencies_equal_repeated_rows():
    counts = np.arange(len(TABLE)) % 3
    weighted = mp.run_bootstrap_lrt(SPEC, TABLE, [1, 2], sample_weight=counts, **OPTIONS)
    repeated = mp.run_bootstrap_lrt(SPEC, TABLE.loc[TABLE.index.repeat(counts)], [1, 2], **OPTIONS)
    pd.testing.assert_frame_equal(weighted, repeated)


def test_slopes_covariates_and_an_automatic_structure_are_supported():
    table = simulate_cohort(200, separation=3)[0]
    spec = mp.Mixture(2, mp.Mechanism(self_masked=["a"]), covariance="tied", covariates="age")
    tests = mp.run_bootstrap_lrt(spec, table, [1, 2], **OPTIONS | {"n_bootstrap": 4})
    assert tests["p_value"].item() == 1 / 5


def test_replicates_keep_the_detection_limit():
    table = TABLE.assign(a=TABLE["a"].astype(object).mask(TABLE["a"] < 0, "<0"))
    fit = mp.fit(SPEC, table, n_starts=4, seed=0)
    replicate = _simulate_table(fit, np.random.default_rng(0))
    assert np.nanmin(replicate.values[:, 0]) > 0
    assert replicate.censoring.signs.sum() == pytest.approx(fit.table.censoring.signs.sum(), abs=20)


def test_invalid_tests_are_rejected():
    with pytest.raises(mp.InputError, match="at least two"):
        mp.run_bootstrap_lrt(SPEC, TABLE, [2])
    with pytest.raises(mp.InputError, match="not valid under survey"):
        mp.run_bootstrap_lrt(mp.fit(SPEC, TABLE, psu=np.arange(200) % 9, n_starts=2, seed=0))
    with pytest.raises(mp.InputError, match="takes a Fit"):
        mp.compute_stability(SPEC)


def test_true_clusters_are_stable_and_clusters_of_noise_are_not():
    noise = np.random.default_rng(0).normal(size=(200, 4))
    fits = [mp.fit(SPEC, table, n_starts=6, seed=0) for table in (TABLE, noise)]
    real, spurious = (mp.compute_stability(fit, n_bootstrap=20) for fit in fits)
    assert (real["jaccard"] > 0.95).all()
    assert real[["recovered", "dissolved"]].to_numpy().tolist() == [[1, 0]] * 2
    assert spurious["jaccard"].min() < 0.6
    with ThreadPoolExecutor(2) as executor:
        again = mp.compute_stability(fits[1], n_bootstrap=20, executor=executor)
    pd.testing.assert_frame_equal(again, spurious)


def test_whole_units_are_resampled_within_strata():
    units = np.arange(200) % 10
    table = mp.fit(SPEC, TABLE, psu=units, strata=units < 3, n_starts=2, seed=0).table
    weights = pd.Series(resample_row_weights(table, np.random.default_rng(0))).groupby(units)
    assert weights.nunique().eq(1).all()
    assert weights.first().groupby(np.arange(10) < 3).sum().tolist() == pytest.approx([7, 3])
    # The total of one unit has the variance n / (n - 1) (1 - 1 / n) = 1 in a stratum of n units.
    rng = np.random.default_rng(0)
    assert np.var([resample_row_weights(table, rng)[0] for _ in range(2000)]) == pytest.approx(
        1, abs=0.1
    )


def test_collapsed_fit_gives_no_p_value():
    rng = np.random.default_rng(4)
    table = pd.DataFrame({"a": rng.normal(size=200).clip(-1).round(2), "b": rng.normal(size=200)})
    spec = mp.Mixture(1, covariance="diag", kinds="continuous", structure="basic")
    with pytest.warns(mp.MnarppWarning, match="collapsed"):
        tests = mp.run_bootstrap_lrt(spec, table, [1, 2], n_bootstrap=3, seed=0)
    assert tests[["statistic", "p_value"]].isna().all(axis=None)


def test_ranking_has_the_adjusted_criteria():
    row = mp.search(TABLE, [1, 2], mechanisms="MNARz", structure="basic", seed=0).table.iloc[0]
    deviance, n_parameters = -2 * row["log_likelihood"], row["n_parameters"]
    assert row["sabic"] == pytest.approx(deviance + n_parameters * np.log(202 / 24))
    assert row["caic"] == pytest.approx(deviance + n_parameters * (np.log(200) + 1))
