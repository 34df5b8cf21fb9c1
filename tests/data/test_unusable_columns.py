"""Identifiers, dates, numbers with units, and the error that lists them."""

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp
from mnarpp.data.table import prepare_new_rows, prepare_table

ROWS = np.arange(300)
RNG = np.random.default_rng(0)
DATES = pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(60, size=300), "D")
AMOUNTS = RNG.normal(70, 8, 300).round()


def prepare_column(cells, name="column", **options):
    return prepare_table(pd.DataFrame({"x": AMOUNTS, name: cells}), **options)


def format_cells(template, values=AMOUNTS):
    return [template.format(value) for value in values]


UNUSABLE = {
    "by site": (1001 + 1000 * (ROWS // 60) + ROWS % 60, "identifier"),
    "with gaps": (RNG.choice(800, 300, replace=False), "identifier"),
    "repeated": (ROWS // 3, "identifier"),
    "repeated text": (format_cells("P{:03}", ROWS // 3), "identifier"),
    "telephone": (RNG.integers(2 * 10**9, 10**10, 300), "identifier"),
    "PatientID": (RNG.integers(10**5, 10**6, 300), "identifier"),
    "year first": (DATES.strftime("%Y%m%d").astype(int), "dates"),
    "day first": (DATES.strftime("%d%m%Y").astype(int), "dates"),
    "short year": (DATES.strftime("%m/%d/%y"), "dates"),
    "Stata": (DATES.strftime("%d%b%Y"), "dates"),
    "month name": (DATES.strftime("%B %d, %Y").where(ROWS > 5, "unknown"), "dates"),
    "quarter": ([f"{2010 + row % 7} Q{1 + row % 4}" for row in ROWS], "dates"),
    "mixed units": (np.where(ROWS % 3, format_cells("{:g} kg"), format_cells("{:g} lb")), "units"),
    "some units": (np.where(ROWS % 9, format_cells("{:g} kg"), format_cells("{:g}")), "units"),
    "unit and text": (np.where(ROWS % 9, format_cells("{:g} kg"), "refused"), "'refused'"),
    "comma": (format_cells("{:g},500 g"), "comma"),
    "parentheses": (np.where(ROWS % 2, format_cells("({})"), format_cells("{}")), "parentheses"),
    "pressure": (format_cells("120/{:g}"), "two numbers"),
    "one label": (pd.Categorical(["Refused", *AMOUNTS[1:]]), "'Refused'"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_unusable_column_is_refused_unless_declared(name):
    cells, cause = UNUSABLE[name]
    with pytest.raises(mp.InputError, match=f"'{name}'.*{cause}"):
        prepare_column(cells, name)
    assert prepare_column(cells, name, kinds={name: "categorical"}).schema.names == ["x", name]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (RNG.integers(18, 81, 300), "continuous"),
        (RNG.integers(1990, 2020, 300), "continuous"),
        (RNG.lognormal(17, 2, 300).round(), "continuous"),
        (RNG.normal(4_500_000, 400_000, 300).round(), "continuous"),
        (format_cells("{} mg", RNG.choice([5, 10, 20], 300)), "categorical"),
        (format_cells("site {}", ROWS % 15), "categorical"),
        ([f"{5 * k}-{5 * k + 4}" for k in ROWS % 15], "categorical"),
        ([f"{k} {'abcdefghijklmno'[k]}sector" for k in ROWS % 15], "categorical"),
    ],
)
def test_similar_feature_is_kept(cells, kind):
    assert prepare_column(cells).schema.columns[1].kind == kind


def test_table_of_frequencies_can_have_every_age_equally_often():
    table = prepare_column(ROWS // 3, sample_weight=RNG.integers(1, 9, 300))
    assert table.schema.columns[1].kind == "continuous"


@pytest.mark.parametrize("template", ["{:g} kg", "{:g}%", "${:,.2f}", "{:g}°C", "{:g} kg/m2"])
def test_numbers_with_one_unit_are_numbers(template):
    numbers = pd.Series(20 * AMOUNTS).mask(ROWS % 7 == 0)
    table = prepare_column(numbers.map(template.format, na_action="ignore"))
    np.testing.assert_array_equal(table.values[:, 1], numbers)
    new = pd.DataFrame({"x": 1.0, "column": [template.format(3), 4, None]})
    np.testing.assert_array_equal(prepare_new_rows(new, table).values[:, 1], [3, 4, np.nan])
    with pytest.raises(mp.InputError, match="'3 lb'"):
        prepare_new_rows(new.assign(column="3 lb"), table)


def test_limit_with_a_unit_is_censored():
    table = prepare_column(np.where(AMOUNTS < 60, "<60 mg/L", format_cells("{:g} mg/L")))
    np.testing.assert_array_equal(table.censoring.signs[:, 1] < 0, AMOUNTS < 60)


def test_numbers_with_units_are_saved_as_given_and_imputed_as_numbers(tmp_path):
    table = pd.DataFrame({"x": ROWS % 2, "mass": [None, *format_cells("{:g} kg")[1:]]})
    fit = mp.fit(mp.Mixture(1, structure="basic"), table, seed=0, progress=False)
    saved = mp.load(fit.save(tmp_path / "fit.nc"))
    assert [note.code for note in saved.notes] == ["units_removed"]
    pd.testing.assert_frame_equal(saved.table.input_frame, table)
    np.testing.assert_array_equal(saved.impute()["mass"][1:], AMOUNTS[1:])


def test_one_error_lists_every_column_with_the_expression_that_drops_them():
    table = pd.DataFrame({"x": AMOUNTS} | {name: cells for name, (cells, _) in UNUSABLE.items()})
    with pytest.raises(mp.InputError) as error:
        prepare_table(table)
    message = error.value.message
    assert (message.code, message.fields) == ("unusable_columns", {"columns": tuple(UNUSABLE)})
    assert all(f"Column {name!r}" in message for name in UNUSABLE)
    assert list(eval(message.rpartition(", use ")[2], {"table": table})) == ["x"]
