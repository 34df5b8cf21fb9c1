"""Invalid input raises an InputError that names the cause and a remedy."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import mnarpp as mp
from mnarpp.messages import Option
from tests.support.tables import (
    GROUP,
    IGNORE_MNARPP_WARNINGS,
    INTEGERS,
    MEASUREMENTS,
    ROW_COUNT,
    STRINGS,
    add_anchor_column,
    create_arrow_series,
    fit_quickly,
    mask_values,
)

TABLE = add_anchor_column(mask_values(MEASUREMENTS)).assign(word=STRINGS, visits=INTEGERS)
DAYS = pd.Series(pd.date_range("2020-01-01", periods=ROW_COUNT // 3).repeat(3))
NAMES = [f"patient {i}" for i in range(ROW_COUNT)]


def replace_first_cell(values, cell):
    return pd.Series([cell, *values[1:]])


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (replace_first_cell(MEASUREMENTS, np.inf), None, "infinite.*Replace"),
        (replace_first_cell(GROUP, -np.inf), None, "infinite.*Replace"),
        (replace_first_cell(GROUP, np.inf), "categorical", "infinite.*Replace"),
        (replace_first_cell(MEASUREMENTS, np.inf).astype("double[pyarrow]"), None, "infinite"),
        (replace_first_cell(MEASUREMENTS, np.inf).astype(object), None, "infinite"),
        (pd.Series([10**400, *INTEGERS[1:]], dtype=object), None, "beyond 1e100"),
        (MEASUREMENTS * 1e-200, None, "too close together.*Rescale"),
        (DAYS, None, "dates.*Convert it to a number"),
        (DAYS, "continuous", "dates"),
        (DAYS.dt.tz_localize("UTC"), None, "dates"),
        (DAYS.dt.date, None, "dates"),
        (DAYS.dt.to_period("D"), None, "dates"),
        (DAYS - DAYS[0], None, "dates or times"),
        (DAYS.astype("date32[pyarrow]"), None, "dates"),
        (DAYS.astype(str), None, "dates"),
        (DAYS.dt.strftime("%d/%m/%Y %H:%M"), None, "dates"),
        ([datetime.time(k) for k in GROUP], None, "dates or times"),
        (NAMES, None, "identifier.*Drop it.*kinds="),
        (pd.Categorical(NAMES), None, "identifier"),
        ([*NAMES[:-2], *NAMES[:2]], None, "identifier"),
        (np.random.default_rng(0).permutation(ROW_COUNT) + 1001, None, "identifier.*consecutive"),
        (np.arange(ROW_COUNT, dtype=float), None, "identifier"),
        (2**62 + 3 * np.arange(ROW_COUNT), None, "identifier"),
        (replace_first_cell(MEASUREMENTS, "5%"), None, "'5%'.*Replace"),
        (replace_first_cell(MEASUREMENTS, "<LOD").astype(str), None, "'<LOD'.*Replace"),
        (replace_first_cell(GROUP, "?"), None, r"'\?'.*Replace"),
        (replace_first_cell(MEASUREMENTS, "<5"), "continuous", "'<5'"),
        (MEASUREMENTS.astype(str), None, "numbers stored as text.*kinds="),
        (STRINGS, "count", "should hold numbers"),
        (replace_first_cell(INTEGERS, -1), "count", "negative or fractional.*-1.*'continuous'"),
        (replace_first_cell(INTEGERS, 2.5), "poisson", "negative or fractional.*2.5"),
        (np.full(ROW_COUNT, 0.5), "negative_binomial", "negative or fractional"),
        (replace_first_cell(MEASUREMENTS, 0), "lognormal", "requires positive values.*Shift"),
        (MEASUREMENTS + 1j, None, "complex"),
        ([[k] for k in GROUP], None, "nested"),
        (create_arrow_series(pa.array([{"a": k} for k in GROUP])), None, "nested"),
    ],
)
def test_invalid_column_error_names_the_column(cells, kind, message):
    with pytest.raises(mp.InputError, match=f"(?s)(?=.*'column').*{message}"):
        fit_quickly(add_anchor_column(cells), kinds={"column": kind} if kind else None)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (NAMES, "categorical"),
        (np.arange(ROW_COUNT), "continuous"),
        (np.arange(ROW_COUNT), "poisson"),
        (DAYS, "categorical"),
        (DAYS.astype(str), "categorical"),
        (replace_first_cell(GROUP, "<5"), "categorical"),
        (MEASUREMENTS.astype(str), "continuous"),
    ],
)
def test_declared_kind_overrides_rejection(cells, kind):
    fit = fit_quickly(
        add_anchor_column(mask_values(cells, pd.Series(cells).dtype)), kinds={"column": kind}
    )
    assert fit.kinds["column"] == kind
    assert fit.impute().notna().all(axis=None)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.set_axis(["a", "b", "a", "c"], axis=1), "Duplicate column names: 'a'. Rename"),
        (TABLE.iloc[:0], "empty"),
        (TABLE[[]], "empty"),
        (TABLE[["column"]] * np.nan, "no column with values"),
        (TABLE.iloc[[0, 1, 0, 1] * 9], "only 2 distinct rows. Use at most 2"),
        (TABLE.iloc[:1], "only 1 distinct row"),
        (TABLE["anchor"], "not Series"),
        ("patients.csv", "mp.read_table"),
        (None, "not NoneType"),
        ([], "not list"),
        ([[1, 2], [3]], "not list"),
        (np.zeros((3, 3, 3)), "2-D"),
        (sparse.eye_array(5), "dense"),
        (pl.LazyFrame({"a": [1.0]}), "not LazyFrame"),
        (np.broadcast_to(0.0, (10**9, 2)), "above the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_table_is_rejected(table, message):
    with pytest.raises(mp.InputError, match=message):
        fit_quickly(table, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mechanism": "mnarz"}, "'mnarz'.*'MCAR'.*'MNARz'.*'MNARykzj'"),
        ({"link": "logistic"}, "'probit', 'logit'"),
        ({"covariance": "diagonal"}, "'full', 'tied', 'diag', 'spherical'"),
        ({"kinds": "gaussian"}, "'continuous'.*'count'"),
        ({"kinds": {"visits": "counts"}}, "'continuous'.*'count'"),
        ({"kinds": ["continuous"]}, "Valid choices"),
        ({"kinds": {"vists": "count"}}, "'vists'.*'visits'"),
        ({"ignorable": "colum"}, "'colum'.*'column'"),
        ({"ignorable": [["column"]]}, "flat list"),
        ({"covariates": ["wrd"]}, "'wrd'.*'word'"),
        ({"covariates": ["word"], "ignorable": ["word"]}, "'word'"),
        ({"priors": {"mean_sd": 1}}, "mp.Priors"),
        ({"n_clusters": 0}, "at least 1"),
        ({"n_clusters": 2.5}, "an integer"),
        ({"n_clusters": True}, "an integer"),
        ({"n_clusters": range(3)}, "an integer"),
        ({"fit": {"method": "em"}}, "'map', 'ml', 'sem'"),
        ({"fit": {"n_starts": 0}}, "n_starts"),
        ({"fit": {"seed": -1}}, "seed"),
    ],
    ids=str,
)
def test_invalid_option_error_lists_valid_values(options, message):
    with pytest.raises(mp.InputError, match=message):
        fit_quickly(TABLE, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mp.Mechanism("clusters"), "'shared', 'column'"),
        (lambda: mp.Mechanism(slope="each"), "'shared', 'column'"),
        (lambda: mp.Mechanism(slope={"a": np.nan}), "must be numbers"),
        (lambda: mp.Priors(mean_sd=0), "mean_sd.*above 0"),
        (lambda: mp.Priors(weight_concentration=1), "above 1"),
        (lambda: mp.fit(TABLE, mp.Mixture(2)), "first argument"),
        (lambda: mp.sample(mp.Mixture(2), TABLE, missing="node"), "'marginalize', 'nodes'"),
        (lambda: mp.sample(mp.Mixture(2), TABLE.assign(day=DAYS)), "'day' holds dates"),
        (lambda: fit_quickly(TABLE).summary(95), "between 0 and 1"),
        (lambda: fit_quickly(TABLE).impute(0), "n must be"),
        (
            lambda: fit_quickly(add_anchor_column(mask_values(STRINGS, str)), mechanism="MNARy"),
            "not identifiable",
        ),
    ],
)
def test_other_entry_points_validate_their_arguments(call, message):
    with pytest.raises(mp.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (
            TABLE.assign(word="medium"),
            "'word'.*not in the fitted table: 'medium'.*'high', 'low'.*Recode",
        ),
        (TABLE.drop(columns="word"), "lack the columns 'word'.*NaN"),
        (TABLE.assign(column=np.inf), "'column' has infinite"),
        (TABLE.assign(column="<5"), "'column'.*'<5'"),
        (TABLE.assign(column=DAYS), "'column' should hold numbers"),
        (TABLE.assign(column=DAYS - DAYS[0]), "'column' should hold numbers"),
        (TABLE.assign(column=1j), "'column' should hold numbers"),
        (TABLE.assign(visits=-1), "'visits'.*negative"),
        (TABLE.iloc[0], r"table.iloc\[\[i\]\]"),
        (np.zeros((2, 3)), "3 columns but the fitted table had 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@IGNORE_MNARPP_WARNINGS
def test_invalid_new_rows_are_rejected(new, message):
    fit = fit_quickly(TABLE, kinds={"visits": "poisson"})
    for method in (fit.predict, lambda rows: fit.impute(new=rows)):
        with pytest.raises(mp.InputError, match=message):
            method(new)


@pytest.mark.parametrize(
    ("cells", "code", "options"),
    [
        (NAMES, "identifier_column", [Option("index"), Option("kinds", {"index": "categorical"})]),
        (DAYS, "temporal_values", [Option("kinds", {"index": "categorical"})]),
        (MEASUREMENTS.astype(str), "numbers_as_text", [Option("kinds", {"index": "continuous"})]),
    ],
)
def test_column_error_separates_options_from_the_column_name(cells, code, options):
    with pytest.raises(mp.InputError) as error:
        fit_quickly(TABLE.assign(index=cells))
    message = error.value.message
    assert (message.code, message.fields["name"]) == (code, "index")
    assert [part for part in message.parts if isinstance(part, Option)] == options
