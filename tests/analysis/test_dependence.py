"""Residual dependence between columns within clusters."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mnarpp as mp
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")


def test_single_cluster_dependence_matches_standard_statistics():
    table = simulate_clinic(800)[0][["age", "pressure", "stage", "smoker"]].dropna()
    pairs = mp.dependence(
        mp.fit(mp.Mixture(1, covariance="diag", structure="basic"), table, seed=0)
    ).set_index(["column", "other"])
    chi_square = stats.chi2_contingency(pd.crosstab(table["stage"], table["smoker"]))
    between_variance_ratio = (
        table.groupby("stage")["age"].transform("mean").var() / table["age"].var()
    )
    assert np.log(pairs.loc[("stage", "smoker"), "p_value"]) == pytest.approx(
        np.log(chi_square.pvalue)
    )
    assert pairs.loc[("age", "pressure"), "strength"] == pytest.approx(
        table["age"].corr(table["pressure"]), abs=0.005
    )
    null_ratio = 2 / len(table)
    assert pairs.loc[("age", "stage"), "strength"] == pytest.approx(
        (between_variance_ratio - null_ratio) ** 0.5
    )


def test_only_unmodelled_dependence_is_flagged():
    table, sick = simulate_clinic(1500)
    table["old"] = table["age"] - 15 * sick + np.random.default_rng(1).normal(0, 12, 1500) > 50
    for covariance, expected in [
        ("diag", {("age", "pressure"), ("age", "old")}),
        ("full", {("age", "old")}),
    ]:
        pairs = mp.dependence(
            mp.fit(
                mp.Mixture(2, covariance=covariance, kinds=CLINIC_KINDS, structure="basic"),
                table,
                seed=0,
            )
        )
        flagged = set(
            pairs.loc[pairs["flagged"], ["column", "other"]].itertuples(index=False, name=None)
        )
        assert flagged - {("pressure", "old")} == expected


def test_column_beside_its_own_bands_is_flagged_when_clusters_follow_them():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(50, 10, (400, 2)), columns=["age", "other"])
    table["group"] = np.where(table["age"] > 50, "old", "young")
    fit = mp.fit(mp.Mixture(2, structure="basic"), table, seed=0)
    assert pd.crosstab(fit.labels, table["group"]).max().sum() > 390
    flagged = mp.dependence(fit).query("flagged")
    assert flagged[["column", "other"]].to_numpy().tolist() == [["age", "group"]]

    table["age"] += 100 * (table["group"] == "old")
    assert not mp.dependence(mp.fit(fit.spec, table, seed=0))["flagged"].any()


@pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
@pytest.mark.parametrize("design", ["survey_weight", "psu"])
def test_p_values_allow_for_a_survey_design(design):
    rng, units = np.random.default_rng(0), np.arange(900) % 30
    values = rng.normal(size=(900, 20)) + (design == "psu") * rng.normal(size=(30, 20))[units]
    option = {design: units if design == "psu" else rng.lognormal(size=900)}
    fit = mp.fit(mp.Mixture(1, covariance="diag", structure="basic"), values, seed=0, **option)
    pairs = mp.dependence(fit)
    assert 0.04 < (pairs["p_value"] < 0.1).mean() < 0.18
    assert not pairs["flagged"].any()
