"""Kinds, dtypes, table types and column names."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import mnarpp as mp
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic
from tests.support.tables import (
    ANCHOR,
    CATEGORICAL_COLUMNS,
    FLOAT_COLUMNS,
    GROUP,
    INTEGER_COLUMNS,
    INTEGERS,
    MEASUREMENTS,
    MISSING_MASK,
    ROW_COUNT,
    STRINGS,
    add_anchor_column,
    create_arrow_series,
    fit_quickly,
    mask_values,
)

ML = {"method": "ml"}


def compute_group_means(values):
    return [values[~MISSING_MASK & (k == GROUP)].mean() for k in (0, 1)]


@pytest.mark.parametrize(
    ("cells", "values"),
    [pytest.param(cells, MEASUREMENTS, id=name) for name, cells in FLOAT_COLUMNS.items()]
    + [
        pytest.param(cells, INTEGERS, id=f"integer {name}")
        for name, cells in INTEGER_COLUMNS.items()
    ],
)
def test_numeric_dtypes_give_the_group_means(cells, values):
    fit = fit_quickly(add_anchor_column(cells), covariance="diag", fit=ML)
    assert fit.kinds["column"] == "continuous"
    np.testing.assert_array_equal(fit.labels, GROUP)
    means = fit.params["means"].sel(continuous="column")
    np.testing.assert_allclose(means, compute_group_means(values), rtol=1e-4)


@pytest.mark.parametrize("name", CATEGORICAL_COLUMNS)
def test_categorical_dtypes_give_the_same_likelihood(name):
    fit, baseline = (
        fit_quickly(add_anchor_column(CATEGORICAL_COLUMNS[key]), fit=ML)
        for key in (name, "text as str")
    )
    is_ordered = name in ("ordered", "intervals")
    assert fit.kinds["column"] == ("ordinal" if is_ordered else "categorical")
    assert len(fit.table.schema.level_labels) == 2
    assert fit.log_likelihood == pytest.approx(baseline.log_likelihood, abs=1e-4)


def test_arrow_string_views_are_text():
    cells = create_arrow_series(
        pa.array(mask_values(STRINGS, object), pa.string_view(), from_pandas=True)
    )
    assert fit_quickly(add_anchor_column(cells)).impute()["column"].tolist() == STRINGS.tolist()


def test_categories_keep_their_order_and_other_levels_are_sorted():
    table = add_anchor_column(CATEGORICAL_COLUMNS["ordered"]).assign(
        code=10 - 8 * GROUP, word=STRINGS
    )
    expected = ["column=low", "column=high", "code=2", "code=10", "word=high", "word=low"]
    assert fit_quickly(table, structure="basic").params["level"].values.tolist() == expected


def test_fractional_code_is_one_level_in_float32_and_float64():
    double, single = (add_anchor_column(np.array([0.1, 0.7], t)[GROUP]) for t in ("f8", "f4"))
    for fitted, new in [(double, single), (single, double), (single, single.astype(float))]:
        fit = fit_quickly(fitted)
        assert fit.params["level"].values.tolist() == ["column=0.1", "column=0.7"]
        np.testing.assert_array_equal(fit.predict(new.assign(anchor=np.nan)), GROUP)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.arange(ROW_COUNT) % 10, "categorical"),
        (np.arange(ROW_COUNT) % 11, "continuous"),
        (np.sqrt(np.arange(ROW_COUNT) % 4), "categorical"),
        (np.r_[1, 5, 6, 9, 9, np.full(ROW_COUNT - 5, np.nan)], "continuous"),
        (np.r_[np.sqrt(np.arange(15) % 5), np.full(ROW_COUNT - 15, np.nan)], "continuous"),
        (GROUP > 0, "categorical"),
        (pd.Categorical(np.arange(ROW_COUNT) % 15), "categorical"),
        ((np.arange(ROW_COUNT) % 3).astype(str), "categorical"),
        (INTEGERS, "continuous"),
        (np.maximum(MEASUREMENTS, 5.5), "binned"),
        (np.minimum(MEASUREMENTS, 6), "binned"),
        (np.where(np.abs(MEASUREMENTS - 5.5) < 0.7, 5.5, MEASUREMENTS), "continuous"),
    ],
)
def test_kinds_are_inferred_by_the_documented_rules(values, kind):
    assert fit_quickly(add_anchor_column(values), 1).kinds["column"] == kind


def test_point_mass_has_its_own_level():
    values = np.maximum(MEASUREMENTS - 5.5, 0)
    shares = fit_quickly(add_anchor_column(values), 1, fit=ML).params["level_probabilities"]
    assert shares.sel(level="column=0").item() == pytest.approx((values == 0).mean())


def test_declared_kinds_match_scipy_likelihoods():
    table = pd.DataFrame(
        {"size": MEASUREMENTS, "visits": INTEGERS, "code": np.arange(ROW_COUNT) % 3}
    )
    kinds = {"size": "lognormal", "visits": "poisson", "code": "continuous"}
    logs, code = np.log(MEASUREMENTS), table["code"]
    expected = (
        stats.lognorm(logs.std(), scale=np.exp(logs.mean())).logpdf(MEASUREMENTS).sum()
        + stats.poisson(INTEGERS.mean()).logpmf(INTEGERS).sum()
        + stats.norm(code.mean(), code.std(ddof=0)).logpdf(code).sum()
    )
    fit = fit_quickly(table, 1, kinds=kinds, covariance="diag", fit=ML)
    assert fit.kinds == kinds
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-6)


def test_a_count_is_poisson_unless_overdispersed_within_clusters():
    rng = np.random.default_rng(0)
    table = add_anchor_column(INTEGERS).assign(dispersed=rng.negative_binomial(2, 0.1, ROW_COUNT))
    fit = fit_quickly(table, kinds={"column": "count", "dispersed": "count"})
    assert (fit.kinds["column"], fit.kinds["dispersed"]) == ("count", "negative_binomial")
    assert "overdispersed" in repr(fit.summary())


def test_fitted_kinds_reproduce_the_fit():
    table = simulate_clinic()[0].assign(days=lambda t: np.maximum(t["age"] - 55, 0) ** 2, one=1)
    first = fit_quickly(table, kinds=CLINIC_KINDS, covariance="diag")
    refit = fit_quickly(table, kinds=first.kinds, covariance="diag")
    assert refit.log_likelihood == first.log_likelihood


def test_kinds_and_levels_are_frozen_at_the_fit():
    table = simulate_clinic()[0]
    fit = fit_quickly(table, kinds=CLINIC_KINDS)
    same_level = table.index[table["stage"] == "III"][:2].repeat(20)
    pd.testing.assert_frame_equal(
        fit.predict_proba(table.loc[same_level]), fit.membership.loc[same_level]
    )


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas]
)
def test_polars_and_arrow_tables_equal_pandas(convert):
    table = simulate_clinic(150)[0].astype({"stage": "category", "visits": "Int64"})
    fit, baseline = (fit_quickly(t, kinds=CLINIC_KINDS) for t in (convert(table), table))
    assert fit.kinds == baseline.kinds
    assert fit.log_likelihood == pytest.approx(baseline.log_likelihood)
    pd.testing.assert_frame_equal(baseline.predict_proba(convert(table)), baseline.membership)


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda x: x.astype(object),
        lambda x: np.ma.array(np.nan_to_num(x, nan=-99), mask=np.isnan(x)),
    ],
)
def test_arrays_equal_frames(convert):
    table = add_anchor_column(mask_values(MEASUREMENTS))
    array, baseline = convert(table.to_numpy()), fit_quickly(table)
    fit = fit_quickly(array)
    assert fit.kinds == {0: "continuous", 1: "continuous"}
    assert fit.log_likelihood == pytest.approx(baseline.log_likelihood)
    pd.testing.assert_frame_equal(baseline.predict_proba(array), baseline.membership)


@pytest.mark.parametrize(
    "names",
    [
        [3, 0, 2, 1],
        [1, "1", 2.5, ("a", 1)],
        [None, "", "cluster", "weight"],
        [np.nan, 0.5, 1.5, 2.5],
        ["a", np.nan, True, b"b"],
        pd.date_range("2020", periods=4),
        pd.MultiIndex.from_product([["lab", "ward"], [1, 2]]),
        pd.CategoricalIndex(list("abcd"), name="variable"),
    ],
    ids=lambda names: str(list(names)),
)
def test_arbitrary_column_names_are_supported(names):
    baseline = pd.DataFrame(
        {
            "a": mask_values(ANCHOR),
            "b": mask_values(INTEGERS),
            "c": mask_values(STRINGS, str),
            "d": MEASUREMENTS,
        }
    )
    table = baseline.set_axis(
        names if isinstance(names, pd.Index) else pd.Index(names, object), axis=1
    )
    options = [
        {"kinds": {n[1]: "poisson"}, "ignorable": [n[0]], "covariates": [n[3]]}
        for n in (names, "abcd")
    ]
    fit, expected = fit_quickly(table, **options[0]), fit_quickly(baseline, **options[1])
    # Names break the tie between two equivalent predictors, whose fits round differently.
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-14)
    assert fit.params.sizes == expected.params.sizes
    assert fit.summary().tables["Profiles"].shape == (5, 2)
    assert len(fit.contributions().columns) == 3
    pd.testing.assert_frame_equal(fit.predict_proba(table.iloc[:, ::-1]), expected.membership)
    pd.testing.assert_frame_equal(fit.impute(), expected.impute().set_axis(table.columns, axis=1))
    pd.testing.assert_index_equal(mp.simulate(fit, seed=0).table.columns, table.columns)


def test_input_frame_is_neither_mutated_nor_aliased():
    table = simulate_clinic(150)[0].astype({"stage": "category"})
    original = table.copy()
    fit = fit_quickly(table, kinds=CLINIC_KINDS)
    imputed = fit.impute()
    for returned in (fit.impute(new=table), fit.impute(1)[0], fit.membership):
        returned.iloc[:, 0] = -1.0
    mp.simulate(fit, seed=0).params["means"].values[:] = 0
    fit.params["means"].values[:] = 0
    pd.testing.assert_frame_equal(table, original)
    table.iloc[:, 0] = 0.0
    pd.testing.assert_frame_equal(fit.impute(), imputed)
    assert fit.params["means"].values.all()


def test_input_array_is_neither_mutated_nor_aliased():
    array = add_anchor_column(mask_values(MEASUREMENTS)).to_numpy(copy=True)
    original = array.copy()
    fit = fit_quickly(array, kinds={1: "lognormal"})
    np.testing.assert_array_equal(array, original)
    array[:] = 0
    np.testing.assert_array_equal(fit.impute()[0], ANCHOR)
