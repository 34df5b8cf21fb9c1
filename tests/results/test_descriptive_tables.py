"""Table 1 and the classification table, against pandas."""

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")

TABLE = simulate_clinic(200)[0]
SPEC = mp.Mixture(2, kinds=CLINIC_KINDS, covariates="age", structure="basic")
OPTIONS = {"n_starts": 4, "seed": 0}


@pytest.mark.parametrize("is_weighted", [False, True])
def test_tables_describe_the_observed_values_by_label(is_weighted):
    counts = np.arange(len(TABLE)) % 3 if is_weighted else np.ones(len(TABLE), int)
    fit = mp.fit(SPEC, TABLE, sample_weight=counts if is_weighted else None, **OPTIONS)
    rows = TABLE.index.repeat(counts)
    labels = fit.labels[rows].to_numpy()
    groups, actual = TABLE.loc[rows].groupby(labels), fit.tabulate_clusters()
    for name in ("age", "marker", "visits"):
        own = actual[actual["column"] == name]
        expected = groups[name].describe()[["count", "50%", "25%", "75%"]]
        np.testing.assert_allclose(
            own[["n", "median", "lower_quartile", "upper_quartile"]], expected
        )
        np.testing.assert_allclose(own["missing_share"], 1 - expected["count"] / groups.size())
    shares = actual.query("column == 'stage'").set_index(["cluster", "level"])["share"]
    assert shares.to_dict() == pytest.approx(groups["stage"].value_counts(normalize=True).to_dict())
    expected = fit.membership.loc[rows].groupby(labels).mean()
    np.testing.assert_allclose(fit.tabulate_classification(), expected)


def test_survey_weights_apply_to_shares_and_quartiles_but_not_counts():
    weights = np.where(TABLE["age"] > 55, 4.0, 1.0)
    fit = mp.fit(SPEC, TABLE, survey_weight=weights, **OPTIONS)
    is_first, actual = (fit.labels == 0).to_numpy(), fit.tabulate_clusters().query("cluster == 0")
    age = actual.query("column == 'age'").iloc[0]
    assert age["n"] == is_first.sum()
    below = np.average(TABLE["age"][is_first] < age["median"], weights=weights[is_first])
    assert below == pytest.approx(0.5, abs=0.02)
    expected = np.average(TABLE["marker"][is_first].isna(), weights=weights[is_first])
    assert actual.query("column == 'marker'")["missing_share"].item() == pytest.approx(expected)


def test_formatted_table_has_a_column_for_all_rows():
    table = pd.DataFrame(
        {"x": [1, 2, 4, 21, 22, np.nan], "y": [1, 2, 3, 31, 33, 32], "z": list("aabbbb")}
    )
    fit = mp.fit_semiparametric(table, 2, kinds={"x": "continuous", "y": "continuous"}, seed=0)
    assert fit.tabulate_clusters(formatted=True)["all"].to_dict() == {
        "rows, n (%)": "6 (100.0%)",
        "x, median [quartiles]": "4 [2, 21]",
        "x, missing": "1 (16.7%)",
        "y, median [quartiles]": "17 [2.25, 31.75]",
        "z = a": "2 (33.3%)",
        "z = b": "4 (66.7%)",
    }
