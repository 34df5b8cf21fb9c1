"""Contributions of observed values and of the missing-value mask to the partition."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score

import mnarpp as mp
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic, simulate_hospital

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
SPEC = mp.Mixture(2, kinds=CLINIC_KINDS)


def test_missing_pattern_clusters_are_reported_with_their_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 5)), columns=list("abcde"))
    table.loc[:199, ["c", "d", "e"]] = np.nan
    fit = mp.fit(mp.Mixture(2, structure="basic"), table, seed=0)
    contributions = fit.contributions()
    assert contributions.pattern_clusters == (0, 1)
    assert set(contributions.consider_ignorable) == {"c", "d", "e"}
    assert contributions.columns.loc["c"].to_numpy() == pytest.approx([0, 1], abs=0.02)
    assert "ignorable" in repr(fit.summary())


def test_contributions_match_mutual_information_of_values_and_mask():
    table, _ = simulate_clinic(4000)
    fit = mp.fit(SPEC, table, seed=0)
    labels, observed = fit.labels, table["stage"].notna()
    entropy = mutual_info_score(labels, labels)
    expected = [
        observed.mean() * mutual_info_score(labels[observed], table["stage"][observed]),
        mutual_info_score(labels, observed),
    ]
    assert fit.contributions().columns.loc["stage"].to_numpy() == pytest.approx(
        np.array(expected) / entropy, abs=0.015
    )
    assert (
        not mp.fit(mp.Mixture(4), simulate_hospital(1000).values, seed=0)
        .contributions()
        .pattern_clusters
    )
