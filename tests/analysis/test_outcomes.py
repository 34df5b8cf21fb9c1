"""Outcome means and proportions by cluster."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import mnarpp as mp
from tests.support.scenarios import simulate_cohort

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")


@pytest.mark.slow
@pytest.mark.parametrize(("method", "max_bias"), [("proportional", 0.06), ("adjusted", 0.1)])
def test_outcome_intervals_have_nominal_coverage_while_hard_labels_are_biased(method, max_bias):
    rows = []
    for seed in range(100):
        table, _, outcome = simulate_cohort(600, seed)
        spec = mp.Mixture(2, "MNARz", covariance="diag", structure="basic")
        fit = mp.fit(spec, table[list("abcd")], n_starts=4, seed=0)
        rows.append(mp.outcomes(fit, outcome, method=method, probability=0.9))
    rows = pd.concat(rows).assign(truth=[10, 13] * 100)
    assert 0.85 <= rows["truth"].between(rows["lower"], rows["upper"]).mean() <= 0.96
    bias = (
        rows[["estimate", "by_label"]]
        .sub(rows["truth"], axis=0)
        .groupby(rows["cluster"])
        .mean()
        .abs()
    )
    assert bias["estimate"].max() < max_bias
    assert bias["by_label"].min() > 0.15


def test_outcomes_match_group_means_and_proportions_for_separated_clusters():
    table, labels, outcome = simulate_cohort(400, separation=30)
    has_observed_value = table[list("abcd")].notna().any(axis=1)
    table, labels, outcome = (
        table[has_observed_value],
        labels[has_observed_value],
        outcome[has_observed_value].mask(lambda x: x.index % 7 == 0),
    )
    fit = mp.fit(mp.Mixture(2), table[list("abcd")], seed=0)
    estimates = mp.outcomes(fit, table[["sex"]].assign(outcome=outcome))
    assert estimates.query("column == 'outcome'")["estimate"].to_numpy() == pytest.approx(
        outcome.groupby(labels).mean(), abs=1e-4
    )
    assert estimates.query("column == 'outcome'")["se"].to_numpy() == pytest.approx(
        outcome.groupby(labels).sem(), rel=0.02
    )
    assert estimates.query("level == 'm'")["estimate"].to_numpy() == pytest.approx(
        (table["sex"] == "m").groupby(labels).mean(), abs=1e-4
    )
    with pytest.raises(mp.InputError, match="'a' was clustered on"):
        mp.outcomes(fit, table["a"])


def test_outcomes_that_depend_on_a_clustered_column_are_not_overstated():
    rng, n = np.random.default_rng(0), 30_000
    labels = rng.random(n) < 0.35
    values = rng.normal(1.3 * labels[:, None], size=(n, 4))
    outcomes = pd.DataFrame(
        {
            "independent": rng.normal(labels),
            "linear": rng.normal(values[:, 0]),
            "square": rng.normal(values[:, 1] ** 2),
            "event": rng.random(n) < special.expit(values[:, :3].sum(axis=1) - 2),
        }
    )
    values[rng.random(values.shape) < 0.15] = np.nan
    fit = mp.fit(mp.Mixture(2, "MCAR", covariance="diag", structure="basic"), values, seed=0)
    expected = outcomes.groupby(labels).mean().diff().iloc[1].to_numpy(float)
    adjusted, bch = (
        mp.outcomes(fit, outcomes, method=method).query("level != False")
        for method in ("adjusted", "bch")
    )
    assert adjusted["estimate"].diff()[1::2].to_numpy() == pytest.approx(expected, rel=0.06)
    assert (bch["estimate"].diff()[1::2].to_numpy()[1:] > 1.2 * expected[1:]).all()
    assert (adjusted["independence_p_value"][::2] < 0.001).tolist() == [False, True, True, True]


def test_cluster_without_events_has_at_least_the_wilson_interval():
    table, labels, _ = simulate_cohort(300, separation=30)
    has_values = table[list("abcd")].notna().any(axis=1)
    table, labels = table.loc[has_values, list("abcd")], labels[has_values]
    fit = mp.fit(mp.Mixture(2, structure="basic"), table, n_starts=4, seed=0)
    died = (labels == 0) & (np.arange(len(labels)) % 9 == 0)
    expected = stats.binomtest(0, labels.sum()).proportion_ci(method="wilson")
    for outcome in (died, 1.0 * died, pl.DataFrame({"died": died})):
        row = mp.outcomes(fit, outcome).iloc[-1]
        assert [row["lower"], row["upper"]] == pytest.approx(expected, abs=1e-6)
