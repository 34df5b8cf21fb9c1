"""Imputation fills the missing values and preserves observed values, dtypes and the index."""

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp
from tests.support.tables import (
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
    fit_quickly,
    mask_values,
)

INDEX = pd.Index([f"patient {i % 40}" for i in range(ROW_COUNT)], name="patient")
#: Dtypes that cannot hold an imputed measurement.
WIDENED_DTYPES = {"Arrow decimals": "float64", "big-endian": "float64"}


def impute_column(cells, **spec):
    """Yield the column with expected, then sampled values; assert that no other cell changes."""
    table = add_anchor_column(cells).set_axis(INDEX)
    fit = fit_quickly(table, covariance="diag", **spec)
    observed = np.array(cells.tolist(), object)[~MISSING_MASK].tolist()
    for imputed in (fit.impute(), *fit.impute(1)):
        pd.testing.assert_frame_equal(imputed[["anchor"]], table[["anchor"]], check_exact=True)
        assert imputed["column"][~MISSING_MASK].tolist() == observed
        assert imputed["column"].notna().all()
        yield imputed["column"]


@pytest.mark.parametrize("name", FLOAT_COLUMNS)
def test_measurements_keep_their_dtype(name):
    expected, drawn = impute_column(FLOAT_COLUMNS[name])
    assert expected.dtype == drawn.dtype == WIDENED_DTYPES.get(name, FLOAT_COLUMNS[name].dtype)
    means = mask_values(MEASUREMENTS).groupby(GROUP).transform("mean")
    np.testing.assert_allclose(
        expected[MISSING_MASK].to_numpy(float), means[MISSING_MASK], atol=0.02
    )
    assert 0.4 < np.std(drawn[MISSING_MASK].to_numpy(float) - means[MISSING_MASK]) < 2


@pytest.mark.parametrize("name", CATEGORICAL_COLUMNS)
def test_levels_keep_their_dtype(name):
    cells = CATEGORICAL_COLUMNS[name]
    expected, drawn = impute_column(cells)
    assert expected.dtype == drawn.dtype == cells.dtype
    assert expected.tolist() == [cells.tolist()[1 - k] for k in GROUP]
    assert set(drawn) == set(expected)


@pytest.mark.parametrize("name", INTEGER_COLUMNS)
def test_sampled_counts_keep_their_dtype_and_expected_counts_are_not_rounded(name):
    expected, drawn = impute_column(INTEGER_COLUMNS[name], kinds={"column": "poisson"})
    assert drawn.dtype == INTEGER_COLUMNS[name].dtype
    assert not (drawn.to_numpy(float) % 1).any()
    means = mask_values(INTEGERS).groupby(GROUP).transform("mean")
    np.testing.assert_allclose(
        expected[MISSING_MASK].to_numpy(float), means[MISSING_MASK], rtol=0.003
    )


def test_binned_draws_are_observed_values():
    cells = mask_values(np.maximum(INTEGERS - 20, 0), "Int64")
    _, drawn = impute_column(cells)
    assert drawn.dtype == "Int64"
    assert set(drawn) == set(cells.dropna())


@pytest.mark.parametrize(
    ("narrow", "wide", "kind"),
    [
        ("Int8", "Int64", "poisson"),
        ("int8[pyarrow]", "int64[pyarrow]", "poisson"),
        ("float16", "float64", "continuous"),
    ],
)
def test_a_dtype_too_narrow_for_the_values_is_widened(narrow, wide, kind):
    fit = fit_quickly(add_anchor_column(mask_values(INTEGERS + 100_000)), kinds={"column": kind})
    new = pd.DataFrame({"anchor": [0.0, 0.0], "column": pd.Series([1, None], dtype=narrow)})
    drawn = fit.impute(1, new=new)[0]["column"]
    assert drawn.dtype == wide
    assert drawn.tolist() == [1, pytest.approx(100_020, rel=0.02)]


@pytest.mark.parametrize(
    ("levels", "dtype"),
    [
        (["a", "b"], "float64"),
        (["a", "b"], "Int64"),
        (["a", "b"], "null[pyarrow]"),
        (["a", "b"], pd.CategoricalDtype(["a"])),
        ([False, True], "float64"),
        ([0, 0.5], "Int64"),
        ([1, 300], "Int8"),
        ([1, 2], "str"),
    ],
    ids=str,
)
def test_imputed_levels_keep_their_type_for_any_new_row_dtype(levels, dtype):
    fit = fit_quickly(add_anchor_column(mask_values(np.array(levels)[GROUP], object)))
    new = pd.DataFrame({"anchor": [0.0, 20.0], "column": pd.Series([None, None], dtype=dtype)})
    filled = fit.impute(new=new)["column"].tolist()
    assert filled == levels
    assert isinstance(filled[0], bool) == isinstance(levels[0], bool)


def test_unclustered_columns_are_returned():
    table = add_anchor_column(mask_values(STRINGS, str)).assign(
        empty=np.nan, dose=INTEGERS % 7, w=1 + GROUP
    )
    with pytest.warns(mp.MnarppWarning, match="'empty'"):
        fit = fit_quickly(table, covariates=["dose"], fit={"sample_weight": "w"})
    pd.testing.assert_frame_equal(fit.impute(), table.assign(column=STRINGS))


def test_level_observed_only_in_a_zero_weight_row_is_not_overwritten():
    words = pd.Series(STRINGS).mask(np.arange(ROW_COUNT) == 0, "other")
    fit = fit_quickly(
        add_anchor_column(words.mask(MISSING_MASK)), fit={"sample_weight": np.arange(ROW_COUNT) > 0}
    )
    assert fit.impute()["column"].tolist() == words.tolist()


def test_draws_are_distinct_and_reproducible_from_the_seed():
    fit = fit_quickly(add_anchor_column(mask_values(MEASUREMENTS)))
    first, second = fit.impute(2, seed=1)
    assert (first["column"] != second["column"]).tolist() == MISSING_MASK.tolist()
    pd.testing.assert_frame_equal(fit.impute(2, seed=1)[0], first)
    assert not fit.impute(2, seed=2)[0].equals(first)


def test_lognormal_imputation_is_finite_when_an_improbable_cluster_overflows():
    spec = mp.Mixture(2, "MCAR", kinds={"a": "continuous", "b": "lognormal"})
    covariances = [[[1, 0.9], [0.9, 1]], [[1e4, 0], [0, 1]]]
    truth = {"means": {"a": [0, 500], "b": [0, 1]}, "covariances": covariances}
    fit = mp.fit(spec, mp.simulate(spec, truth, n_rows=400, seed=0).table, seed=0)
    new = pd.DataFrame({"a": [1000.0], "b": [np.nan]})
    wide = fit.params.isel(cluster=int(fit.predict(new).iloc[0]))
    mean, covariance = wide["means"].to_numpy(), wide["covariances"].to_numpy()
    slope = covariance[0, 1] / covariance[0, 0]
    log_mean = (
        mean[1] + slope * (1000 - mean[0]) + (covariance[1, 1] - slope * covariance[0, 1]) / 2
    )
    assert fit.impute(new=new)["b"].iloc[0] == pytest.approx(np.exp(log_mean))
