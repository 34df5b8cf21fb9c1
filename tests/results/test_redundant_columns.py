"""Fits, predictions and imputations of tables with redundant columns."""

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp
from mnarpp.spec.structure import BASIC
from tests.support.redundant_tables import (
    DERIVED_COLUMNS,
    ITEMS,
    PARTS,
    create_dummies,
    simulate_clean_table,
)

# A Structure selects nothing here, and unlike the name "basic" it removes redundant columns.
SPEC = mp.Mixture(2, "MCAR", covariance="diag", structure=BASIC)
OPTIONS = {"n_starts": 2, "seed": 0, "progress": False}
CLEAN, COMPLETE = simulate_clean_table(missing_rate=0.2), simulate_clean_table(missing_rate=0)
pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")


def add_columns(table, source, kinds):
    return table.assign(**{kind: DERIVED_COLUMNS[kind](source) for kind in kinds})


def simulate_redundant_table(seed):
    """Return totals that were computed before values went missing, a copy and dummies."""
    clean, complete = (simulate_clean_table(missing_rate=rate, seed=seed) for rate in (0.2, 0))
    table = add_columns(clean, complete, ["total", "item total"])
    table = add_columns(table, clean, ["other units"]).drop(columns="site")
    table = table.join(create_dummies(complete["site"]))
    return table.mask((np.random.default_rng(seed).random(table.shape) < 0.2) & (np.arange(14) > 6))


@pytest.fixture(scope="module")
def fit():
    return mp.fit(SPEC, simulate_redundant_table(0), **OPTIONS)


def assert_consistent(imputed, table):
    assert list(imputed) == list(table)
    assert imputed.notna().all(axis=None)
    pd.testing.assert_frame_equal(imputed.where(table.notna()), table)
    for kind in ("total", "item total", "other units"):
        np.testing.assert_allclose(imputed[kind], DERIVED_COLUMNS[kind](imputed))
    assert imputed[ITEMS].isin(range(1, 6)).all(axis=None)
    assert imputed.filter(like="site_").sum(axis=1).eq(1).all()


@pytest.mark.parametrize("is_new", [False, True])
def test_means_and_draws_satisfy_the_relations(fit, is_new):
    table = simulate_redundant_table(int(is_new))
    new = table if is_new else None
    for imputed in (fit.impute(new=new), *fit.impute(2, new=new)):
        assert_consistent(imputed, table)


def test_total_improves_the_imputation_of_several_missing_parts(fit):
    table = simulate_redundant_table(0)
    rows = table[PARTS].isna().sum(axis=1).eq(2) & table["total"].notna()
    imputed = fit.impute(), fit.impute(new=table.drop(columns="total"))
    informed, uninformed = (
        ((x[PARTS] - COMPLETE[PARTS])[rows] ** 2).sum(axis=None) for x in imputed
    )
    assert informed < uninformed


def test_saved_result_keeps_the_relations(fit, tmp_path):
    saved, new = mp.load(fit.save(tmp_path / "fit.nc")), simulate_redundant_table(1)
    assert saved.table.schema == fit.table.schema
    assert saved.redundant["total"] == ("a", "b", "c")
    pd.testing.assert_frame_equal(saved.impute(), fit.impute())
    pd.testing.assert_frame_equal(saved.predict_proba(new), fit.predict_proba(new))


def test_kinds_can_be_passed_back_and_simulated_rows_predicted(fit):
    spec = mp.Mixture(2, "MCAR", covariance="diag", structure=fit.structure, kinds=fit.kinds)
    again = mp.fit(spec, simulate_redundant_table(0), **OPTIONS)
    assert again.log_likelihood == fit.log_likelihood
    simulated = mp.simulate(fit, seed=0)
    assert (fit.predict(simulated.table) == simulated.labels).mean() > 0.9


def test_new_rows_need_valid_dummies(fit):
    table = simulate_redundant_table(1)
    with pytest.raises(mp.InputError, match="lack the columns 'site_west'"):
        fit.predict(table.drop(columns="site_west"))
    with pytest.raises(mp.InputError, match="match no level"):
        fit.predict(table.assign(site_east=1, site_west=1))


def test_fit_equals_that_of_the_clean_table():
    kinds = ["total of observed", "mean of observed", "code"]
    dummies = pd.get_dummies(CLEAN["site"], drop_first=True)
    with pytest.warns(mp.MnarppWarning, match="computed without the missing values"):
        actual = mp.fit(SPEC, add_columns(CLEAN, CLEAN, kinds).join(dummies), **OPTIONS)
    expected = mp.fit(SPEC, CLEAN, **OPTIONS)
    pd.testing.assert_frame_equal(actual.membership, expected.membership)
    # Columns that ignored the missing values are computed again.
    imputed = actual.impute()
    pd.testing.assert_frame_equal(imputed[list(CLEAN)], expected.impute())
    for kind in kinds:
        np.testing.assert_allclose(imputed[kind], DERIVED_COLUMNS[kind](imputed))
    pd.testing.assert_frame_equal(
        imputed[list(dummies)], pd.get_dummies(imputed["site"], drop_first=True)
    )


def test_copy_is_imputed_when_its_source_is_complete():
    table = add_columns(COMPLETE[PARTS], CLEAN, ["fahrenheit"])
    [drawn] = mp.fit(SPEC, table, **OPTIONS).impute(1)
    assert drawn["fahrenheit"].mod(1).eq(0).all()
    np.testing.assert_allclose(drawn["fahrenheit"], 32 + 1.8 * drawn["a"], atol=0.6)


def test_semiparametric_fit_equals_that_of_the_clean_table():
    table = add_columns(CLEAN, CLEAN, ["total", "code"])
    actual, expected = (mp.fit_semiparametric(own, 2, **OPTIONS) for own in (table, CLEAN))
    pd.testing.assert_frame_equal(actual.predict_proba(table), expected.membership)
    assert actual.notes[0].fields["columns"] == ("total", "code")


def test_estimator_takes_an_array_with_redundant_columns():
    array = simulate_redundant_table(0).to_numpy()
    estimator = mp.MixtureEstimator(2, "MCAR", structure=BASIC, n_starts=2, random_state=0)
    np.testing.assert_array_equal(estimator.fit(array).predict(array), estimator.labels_)
    assert sorted(estimator.result_.redundant) == list(range(7, 14))


def test_saved_result_reports_labels_and_redundant_columns_as_text(tmp_path, monkeypatch):
    monkeypatch.setattr("mnarpp.reporting.page._render_figures", lambda *_: {})
    table = add_columns(CLEAN[PARTS], CLEAN, ["total"])
    table.attrs["column_labels"] = {"a": "<script>Grip</script>", "total": "Sum & score", "z": "-"}
    saved = mp.load(mp.fit(SPEC, table, **OPTIONS).save(tmp_path / "fit.nc"))
    page = saved.report(tmp_path / "report.html").read_text()
    assert "a</th><td>&lt;script&gt;Grip&lt;/script&gt;</td><td>continuous" in page
    assert "total</th><td>Sum &amp; score</td><td>redundant" in page
    assert "<script>" not in page
