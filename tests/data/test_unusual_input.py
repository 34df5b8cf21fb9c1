"""Valid edge cases: degenerate rows and columns, extreme units and duplicate indexes."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mnarpp as mp
from mnarpp.spec.mixture import COVARIANCES
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic
from tests.support.tables import (
    ANCHOR,
    GROUP,
    IGNORE_MNARPP_WARNINGS,
    INTEGERS,
    MEASUREMENTS,
    MISSING_MASK,
    ROW_COUNT,
    STRINGS,
    add_anchor_column,
    fit_quickly,
    mask_values,
)

ML = {"method": "ml"}
WITH_AND_WITHOUT_SLOPES = pytest.mark.parametrize("mechanism", ["MNARz+j", "self-masking"])


@pytest.mark.parametrize("mechanism", ["MCAR", "MNARzj", "MNARykzj"])
def test_complete_table_has_no_mechanism_parameters(mechanism):
    table = add_anchor_column(MEASUREMENTS)
    fit = fit_quickly(table, mechanism=mechanism, fit=ML)
    expected = sum(
        stats.multivariate_normal(rows.mean(), rows.cov(ddof=0)).logpdf(rows).sum()
        + len(rows) * np.log(len(rows) / ROW_COUNT)
        for _, rows in table.groupby(GROUP)
    )
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-6)
    assert fit.n_parameters == 1 + 2 * 5
    assert "intercepts" not in fit.params
    pd.testing.assert_frame_equal(fit.impute(), table)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_table_without_complete_rows_is_fitted(covariance):
    table = add_anchor_column(MEASUREMENTS)
    table = table.mask(np.arange(ROW_COUNT)[:, None] % 2 == [0, 1])
    fit = fit_quickly(table, covariance=covariance, mechanism="MCAR")
    np.testing.assert_array_equal(fit.labels, GROUP)
    np.testing.assert_allclose(fit.params["means"], table.groupby(GROUP).mean(), atol=0.01)


def test_all_missing_row_is_classified_by_missing_rates():
    table = simulate_clinic(200)[0]
    table.iloc[0] = None
    fit = fit_quickly(table, kinds=CLINIC_KINDS)
    joint = fit.params["weights"] * fit.params["missing_rates"].prod("incomplete")
    np.testing.assert_allclose(fit.membership.iloc[0], joint / joint.sum())
    assert fit.impute().notna().all(axis=None)


@pytest.mark.parametrize("kind", [None, "continuous", "lognormal", "count", "binned"])
def test_constant_column_does_not_change_bic(kind):
    table = add_anchor_column(mask_values(MEASUREMENTS))
    fit = fit_quickly(table.assign(constant=7.0), kinds={"constant": kind} if kind else None)
    baseline = fit_quickly(table)
    assert fit.bic == pytest.approx(baseline.bic, abs=1e-3)
    assert fit.summary().tables["Columns"].loc["constant", "remark"] == "constant"


def test_missingness_of_a_constant_column_is_modelled():
    fit = fit_quickly(
        add_anchor_column(mask_values(np.full(ROW_COUNT, 2.5))), mechanism="MNARzj", fit=ML
    )
    rates = [MISSING_MASK[k == GROUP].mean() for k in (0, 1)]
    np.testing.assert_allclose(fit.params["missing_rates"].squeeze(), rates, atol=1e-4)
    assert (fit.impute()["column"] == 2.5).all()


def test_one_cluster_matches_the_closed_form_likelihood():
    cells = mask_values(MEASUREMENTS)
    fit = fit_quickly(cells.to_frame(), 1, fit=ML, structure="basic")
    expected = stats.norm(cells.mean(), cells.std(ddof=0)).logpdf(cells.dropna()).sum()
    expected += stats.bernoulli(MISSING_MASK.mean()).logpmf(MISSING_MASK).sum()
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-5)
    assert fit.icl == fit.bic
    assert (fit.membership == 1).all(axis=None)
    assert fit.notes == fit.summary().notes == ()


@IGNORE_MNARPP_WARNINGS
@WITH_AND_WITHOUT_SLOPES
@pytest.mark.parametrize(("scale", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e9), (1e-60, 0)])
def test_fit_is_equivariant_under_extreme_units(mechanism, scale, shift):
    table = simulate_clinic(150)[0][["age", "pressure", "stage"]]
    baseline = fit_quickly(table, mechanism=mechanism)
    fit = fit_quickly(table.assign(pressure=table["pressure"] * scale + shift), mechanism=mechanism)
    np.testing.assert_allclose(fit.membership, baseline.membership, atol=1e-3)
    jacobian = table["pressure"].count() * np.log(scale)
    assert fit.log_likelihood + jacobian == pytest.approx(baseline.log_likelihood, abs=0.01)
    imputed = (fit.impute()["pressure"] - shift) / scale
    np.testing.assert_allclose(imputed, baseline.impute()["pressure"], atol=0.05)


@pytest.mark.parametrize("codes", [(1, 10), (0, 0.5), (-1, 1e9)])
def test_category_code_values_do_not_affect_the_fit(codes):
    fit = fit_quickly(add_anchor_column(mask_values(np.array(codes)[GROUP])))
    assert fit.bic == pytest.approx(
        fit_quickly(add_anchor_column(mask_values(STRINGS, str))).bic, abs=1e-3
    )
    np.testing.assert_array_equal(fit.impute()["column"], np.array(codes)[GROUP])


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7] * ROW_COUNT),
        pd.MultiIndex.from_arrays([STRINGS, GROUP]),
        pd.Index(mask_values(GROUP)),
    ],
)
def test_a_duplicated_index_is_kept(index):
    table = add_anchor_column(mask_values(MEASUREMENTS))
    fit, baseline = fit_quickly(table.set_axis(index)), fit_quickly(table)
    pd.testing.assert_series_equal(fit.labels, baseline.labels.set_axis(index))
    pd.testing.assert_frame_equal(fit.impute(), baseline.impute().set_axis(index))


def test_500_binary_columns_do_not_underflow():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(1.0 * (rng.random((ROW_COUNT, 500)) < 0.35 + 0.3 * GROUP[:, None]))
    fit = fit_quickly(table.mask(rng.random(table.shape) < 0.1))
    np.testing.assert_array_equal(fit.labels, GROUP)
    assert np.isfinite(fit.icl)
    assert len(fit.summary().tables["Profiles"]) == 1000


@pytest.mark.parametrize("method", ["map", "ml", "sem"])
@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (MEASUREMENTS, "continuous"),
        (INTEGERS, "poisson"),
        (np.arange(ROW_COUNT) % 2, "categorical"),
    ],
)
def test_missing_rates_can_be_exactly_zero_and_one(method, values, kind):
    table = add_anchor_column(np.where(GROUP, np.nan, values))
    fit = fit_quickly(table, mechanism="MNARzj", kinds={"column": kind}, fit={"method": method})
    np.testing.assert_array_equal(fit.labels, GROUP)
    rates = fit.params["missing_rates"].squeeze()
    np.testing.assert_allclose(rates, [0, 1], atol=0.02 if method == "map" else 1e-3)
    assert fit.undetermined["column"].tolist() == [False, True]
    with pytest.warns(mp.MnarppWarning, match="30 imputed cells of 'column'"):
        assert np.isfinite(fit.impute()).all(axis=None)
    conflicting_rows = pd.DataFrame({"anchor": [0.0, 20.0], "column": [np.nan, values[1]]})
    np.testing.assert_allclose(fit.predict_proba(conflicting_rows).sum(axis=1), 1)


@IGNORE_MNARPP_WARNINGS
@WITH_AND_WITHOUT_SLOPES
def test_single_row_with_reordered_columns_matches_fitted_membership(mechanism):
    table = simulate_clinic(150)[0]
    fit = fit_quickly(table, kinds=CLINIC_KINDS, mechanism=mechanism)
    for row in range(5):
        new = table.iloc[[row], ::-1].assign(note="unrelated")
        pd.testing.assert_frame_equal(fit.predict_proba(new), fit.membership.iloc[[row]])


def test_new_missing_value_in_a_complete_column_is_marginalized():
    fit = fit_quickly(simulate_clinic(150)[0][["age", "pressure"]].dropna())
    p = fit.params.sel(continuous="pressure", continuous_bis="pressure")
    joint = p["weights"] * stats.norm(p["means"], np.sqrt(p["covariances"])).pdf(135)
    new = pd.DataFrame([{"age": None, "pressure": 135}])
    np.testing.assert_allclose(fit.predict_proba(new).iloc[0], joint / joint.sum())


@pytest.mark.parametrize("missing_value", [np.nan, None, pd.NaT, ""])
def test_all_missing_column_is_dropped_with_a_warning(missing_value):
    table = add_anchor_column(mask_values(MEASUREMENTS))
    with pytest.warns(mp.MnarppWarning, match="every cell is missing: 'empty'") as caught:
        fit = fit_quickly(table.assign(empty=missing_value))
    assert "mnarpp" not in caught[0].filename.split("/")[-3:-1]
    assert fit.bic == fit_quickly(table).bic
    assert "'empty'" in fit.notes[0]
    np.testing.assert_array_equal(fit.predict(table), GROUP)


@pytest.mark.parametrize(("n_clusters", "min_columns"), [(2, 3), (3, 5), (4, 5), (5, 7)])
def test_too_few_categorical_columns_give_a_warning(n_clusters, min_columns):
    table = pd.DataFrame(np.random.default_rng(0).integers(3, size=(ROW_COUNT, min_columns)))
    assert "identifiable" not in str(fit_quickly(table, n_clusters).notes)
    with pytest.warns(mp.MnarppWarning, match=f"identifiable from {min_columns} columns"):
        fit_quickly(table.iloc[:, 1:], n_clusters)


@pytest.mark.parametrize("n_clusters", [1, 2])
@pytest.mark.long
def test_posterior_supports_mixed_edge_cases(n_clusters):
    table = pd.DataFrame(
        {
            0: ANCHOR * 1e9,
            "0": mask_values(MEASUREMENTS * 1e-9, "Float64"),
            ("code", 1): mask_values(0.5 * GROUP, "float32"),
            2.5: mask_values(STRINGS, "category"),
            "constant": 1,
            "empty": None,
        }
    ).set_axis([7] * ROW_COUNT)
    table.iloc[3, :4] = None
    options = {"draws": 100, "tune": 100, "chains": 2, "n_starts": 4, "progress": False}
    with pytest.warns(mp.MnarppWarning) as caught:
        posterior = mp.sample(mp.Mixture(n_clusters), table, seed=0, **options)
    assert "every cell is missing: 'empty'" in str(caught[0].message)
    assert (posterior.labels.to_numpy() == GROUP * (n_clusters - 1))[4:].all()
    means = table.iloc[:, :2].groupby(GROUP * (n_clusters - 1)).mean().to_numpy(float)
    assert (np.abs(posterior.params["means"] - means) < [0.5e9, 0.5e-9]).all()
    assert "95% intervals" in repr(posterior.summary())
    np.testing.assert_allclose(
        posterior.predict_proba(table.iloc[[3], ::-1]), posterior.membership.iloc[[3]]
    )
    for imputed in (posterior.impute(), *posterior.impute(2)):
        assert imputed.iloc[:, :5].notna().all(axis=None)
        pd.testing.assert_frame_equal(
            imputed.mask(table.isna().to_numpy()).iloc[:, :5], table.iloc[:, :5]
        )
