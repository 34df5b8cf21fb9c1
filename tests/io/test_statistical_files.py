"""SPSS, Stata and SAS files."""

import datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

from mnarpp import limits
from mnarpp.exceptions import InputError, MnarppWarning
from mnarpp.io.reading.file import read_table
from tests.support.table_files import CLEAN_CSV, EXPECTED_TABLE, assert_values

WRITERS = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport}
AGREEMENT = {1: "Disagree", 2: "Neutral", 3: "Agree"}
END_POINTS = {1: "Never", 7: "Always"}


@pytest.fixture
def write_file(tmp_path):
    def write_columns(columns, extension="sav", **metadata):
        path = tmp_path / f"table.{extension}"
        WRITERS[extension](pd.DataFrame(columns), path, **metadata)
        return path

    return write_columns


@pytest.fixture
def read_labelled(write_file):
    def read_column(values, labels, measure="scale", **options):
        metadata = {"variable_value_labels": {"x": labels}, "variable_measure": {"x": measure}}
        return read_table(write_file({"x": list(values)}, **metadata), **options)["x"]

    return read_column


@pytest.mark.parametrize("extension", WRITERS)
def test_file_equals_csv_and_has_variable_labels(write_file, extension):
    assert read_table(write_file(EXPECTED_TABLE, extension)).attrs == {}
    labels = {"age": "Age in  years", "site": "site"}
    table = read_table(write_file(EXPECTED_TABLE, extension, column_labels=labels))
    assert_frame_equal(table, EXPECTED_TABLE)
    assert table.attrs == {"column_labels": {"age": "Age in years"}}


def test_spss_declared_codes_and_ranges_are_missing(write_file):
    path = write_file(
        {"x": [1, 3, 97, 99, -1], "word": ["a", "Z", "b", "", "a"]},
        variable_value_labels={"x": AGREEMENT | {97: "Away", 99: "Ill"}},
        missing_ranges={"x": [{"lo": 97, "hi": 99}, -1], "word": ["Z"]},
        variable_measure={"x": "ordinal"},
    )
    table = read_table(path)
    assert_values(table["x"], ["Disagree", "Agree", None, None, None])
    assert_values(table["word"], ["a", None, "b", None, "a"])


def test_stata_extended_codes_are_missing(write_file):
    path = write_file(
        {"x": pd.Series([1.5, "a", 3.5, "z"], dtype=object)},
        "dta",
        missing_user_values={"x": ["a", "z"]},
        variable_value_labels={"x": {"a": "Refused"}},
    )
    assert_values(read_table(path)["x"], [1.5, None, 3.5, None])


def test_single_precision_values_equal_their_decimals(tmp_path):
    stored = pd.DataFrame({"x": np.float32([20.1, -99.9, 2**30, np.nan])})
    stored.to_stata(tmp_path / "table.dta", write_index=False)
    assert_values(read_table(tmp_path / "table.dta", na=-99.9)["x"], [20.1, None, 2**30, None])


def test_index_and_dates_keep_their_types(write_file):
    day = datetime.date(2020, 1, 31)
    path = write_file({"number": [7.0, 9.0], "text": ["007", "NA"], "day": [day, day]})
    assert list(map(str, read_table(path, index="number", na=9).index)) == ["7", "9"]
    table = read_table(path, index="text")
    assert (list(table.index), table["day"].dtype.kind) == (["007", "NA"], "M")


@pytest.mark.parametrize("measure", ["nominal", "ordinal", "scale"])
def test_levels_follow_codes_and_are_ordered_by_measure(read_labelled, measure):
    column = read_labelled([3, 1, 2, np.nan], AGREEMENT, measure)
    assert_values(column, ["Agree", "Disagree", "Neutral", None])
    assert list(column.cat.categories) == ["Disagree", "Neutral", "Agree"]
    assert column.cat.ordered == (measure == "ordinal")


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        ([1, 2, 3, 4], AGREEMENT, ["Disagree", "Neutral", "Agree", "4"]),
        ([1, 2, 3], {1: "Other", 2: "Other", 3: "Own"}, ["Other (1)", "Other (2)", "Own"]),
        ([1, 2, 3], {1: "Yes", 2: "No", 3: "N/A"}, ["Yes", "No", None]),
        ([1, 2, 9], {1: "Yes", 2: "No", 9: "Refused"}, ["Yes", "No", "Refused"]),
        (["m", "M", "x"], {"m": "minor", "M": "Major"}, ["minor", "Major", "x"]),
        (range(1, 8), END_POINTS, [1, 2, 3, 4, 5, 6, 7]),
        (range(1, 6), {1: "Low", 3: "Middle", 5: "High"}, [1, 2, 3, 4, 5]),
        (range(1, 6), {1: "Low", 2: "2", 3: ".", 4: "4", 5: "High"}, [1, 2, 3, 4, 5]),
        ([30, 41, 52], {999: "Refused"}, [30, 41, 52]),
    ],
)
def test_labels_are_applied_without_warning(read_labelled, values, labels, expected):
    assert_values(read_labelled(values, labels), expected)


@pytest.mark.parametrize(
    ("values", "labels", "code"),
    [
        ([30, 41, 52, 999], {999: "Verweigert"}, 999),
        (range(1, 9), END_POINTS | {8: "Weiß nicht"}, 8),
    ],
)
def test_undeclared_code_in_numeric_column_warns(read_labelled, values, labels, code):
    label = labels[code]
    with pytest.warns(MnarppWarning, match=rf"'x' has {code} \('{label}'\)\. .*na=\['{label}'\]"):
        assert list(read_labelled(values, labels)) == list(values)
    for na in (code, label, {"x": label.lower()}):
        assert_values(read_labelled(values, labels, na=na), [*values[:-1], None])


@pytest.mark.parametrize(("code", "label"), [(9, "Verweigert"), (4, "Don't know")])
def test_undeclared_code_in_ordinal_column_warns(read_labelled, code, label):
    arguments = ([1, 2, 3, code], AGREEMENT | {code: label}, "ordinal")
    with pytest.warns(MnarppWarning, match=rf"'x' has {code} \(.{label}.\)\. "):
        read_labelled(*arguments)
    assert list(read_labelled(*arguments, na=code).cat.categories) == list(AGREEMENT.values())


def test_nonresponse_label_is_not_an_end_point(read_labelled):
    with pytest.warns(MnarppWarning, match=r"'x' has 6 \('Refused'\)\. "):
        read_labelled(range(7), {0: "None", 6: "Refused"})


def test_numeric_missing_code_does_not_match_label(read_labelled):
    assert_values(read_labelled([1, 2, 3], {1: "0", 2: "1", 3: "2"}, na=1), [None, "1", "2"])


def test_value_labels_can_be_ignored(read_labelled):
    assert list(read_labelled([3, 1, 2], AGREEMENT, value_labels=False)) == [3, 1, 2]


@pytest.mark.parametrize("extension", WRITERS)
@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS", "MAX_FILE_BYTES"])
def test_oversized_file_is_rejected(write_file, monkeypatch, extension, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match="above the limit of 3"):
        read_table(write_file(EXPECTED_TABLE, extension))


@pytest.mark.parametrize("extension", [*WRITERS, "sas7bdat"])
def test_file_of_another_format_is_rejected(read_content, extension):
    with pytest.raises(InputError, match=rf"Cannot read 'table.{extension}' as an? S"):
        read_content(CLEAN_CSV * 20, f"table.{extension}")


@pytest.mark.parametrize("extension", WRITERS)
def test_truncated_file_is_rejected(write_file, extension):
    path = write_file({"x": np.arange(500) / 7, "y": np.arange(500) / 3}, extension)
    path.write_bytes(path.read_bytes()[:-1001])
    with pytest.raises(InputError, match="Export it again"):
        read_table(path)


def test_transport_file_with_two_data_sets_is_rejected(write_file):
    path = write_file({"x": [1.5, 2.5], "y": [3, 4]}, "xpt")
    # The library header takes three records of 80 bytes.
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    with pytest.raises(InputError, match="2 data sets"):
        read_table(path)


def test_encoding_applies_to_transport_file(write_file):
    path = write_file({"site": ["Z?rich", "Bern"], "x": [1, 2]}, "xpt")
    path.write_bytes(path.read_bytes().replace(b"Z?rich", "Zürich".encode("cp1252")))
    with pytest.raises(InputError, match="encoding option"):
        read_table(path)
    assert list(read_table(path, encoding="latin-1")["site"]) == ["Zürich", "Bern"]
