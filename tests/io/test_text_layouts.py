"""Space-padded files, rows below the column names, and the two parsers of delimited text."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from mnarpp.exceptions import InputError
from mnarpp.io.reading.file import read_table
from tests.support.table_files import CLEAN_CSV, EXPECTED_TABLE, assert_values, create_workbook


@pytest.mark.parametrize("separator", [None, " "])
def test_mplus_output_is_split_on_runs_of_spaces(read_content, separator):
    values = np.random.default_rng(0).normal(0, 100, (300, 12)).round(3)
    values[::7, 3] = np.nan
    text = "".join("".join(f"{x:10.3f}" for x in row) + " \r\n" for row in values)
    table = read_content(text.replace("nan", "  *"), "saved.dat", header=False, separator=separator)
    np.testing.assert_array_equal(table.to_numpy(), values)


def test_padded_table_may_have_names_and_quoted_text(read_content):
    content = 'age albumin pain site\n61   3.5 None   "São Paulo"\n 7    NA Severe Bern\n'
    assert list(read_content(content)["site"]) == ["São Paulo", "Bern"]


@pytest.mark.parametrize("header", [True, False])
def test_single_spaces_may_enclose_empty_cells(read_content, header):
    content = EXPECTED_TABLE.to_csv(sep=" ", index=False, header=header)
    table = read_content(content, separator=" ", header=None if header else False)
    assert_frame_equal(table.set_axis(list(EXPECTED_TABLE), axis=1), EXPECTED_TABLE)


def test_one_empty_cell_in_every_row_is_not_padding(read_content):
    table = read_content("1  3\n 5 6\n7 8 \n", separator=" ", header=False)
    assert table.isna().to_numpy().argmax(axis=1).tolist() == [1, 0, 2]
    assert table.shape == (3, 3)


@pytest.mark.parametrize("blank_line", ["", "\n"])
def test_overlong_cell_is_rejected_on_both_paths(read_content, blank_line):
    with pytest.raises(InputError, match="131,072"):
        read_content("a,b\n" + "1,x\n" * 500 + f"{blank_line}2,{'y' * 140_000}\n")


def test_padded_line_with_blank_field_is_rejected(read_content):
    with pytest.raises(InputError, match=r"Line 3 .* 2 cell"):
        read_content("   a   b   c\n   1  20   3\n   4       6\n  70  80   9\n")


def format_csv(rows):
    csv.writer(buffer := io.StringIO()).writerows(rows)
    return buffer.getvalue()


NAMES = ["StartDate", "EndDate", "ResponseId", "Finished", "Q1"]
WORDING = ["Start Date", "End Date", "Response ID", "Finished", "How old\nare you; in years?"]
IMPORT_IDS = [f'{{"ImportId":"{name}"}}' for name in NAMES]
ANSWERS = [["2021-03-14 10:00:00", "2021-03-14 10:05:00", f"R_{n}", 1, 20 + n] for n in range(4)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("survey.csv", format_csv([NAMES, WORDING, IMPORT_IDS, *ANSWERS])),
        ("survey.xlsx", create_workbook([NAMES, WORDING, IMPORT_IDS, *ANSWERS])),
        ("survey.xlsx", create_workbook([NAMES, WORDING, *ANSWERS])),
    ],
    ids=["text", "workbook", "workbook without import IDs"],
)
def test_qualtrics_wording_becomes_column_labels(read_content, name, content):
    table = read_content(content, name, index="ResponseId")
    expected = read_content(format_csv([NAMES, *ANSWERS]), index="ResponseId")
    assert_frame_equal(table, expected)
    assert expected.attrs == {}
    assert table.attrs["column_labels"] == {
        "StartDate": "Start Date",
        "EndDate": "End Date",
        "Q1": "How old are you; in years?",
    }


def test_qualtrics_wording_may_span_many_lines(read_content):
    rows = [["Q1", "Q2"], ["Consent; read this.\n" * 300, "Agree?"], IMPORT_IDS[:2], ["yes", "no"]]
    assert read_content(format_csv(rows)).to_dict("list") == {"Q1": ["yes"], "Q2": ["no"]}


def test_import_ids_are_not_labels(read_content):
    table = read_content(format_csv([NAMES, IMPORT_IDS, *ANSWERS]))
    assert (len(table), table.attrs) == (4, {})


def test_skip_rows_skips_rows_below_names(read_content):
    content = "Study\n" + CLEAN_CSV.replace("site\n", 'site\nyears,g/dl,,\n"two\nlines"\n')
    assert_frame_equal(read_content(content, skip_rows=2), EXPECTED_TABLE)
    with pytest.raises(InputError, match=r"Line 10 .* 2 cell"):
        read_content(content + "1,2\n", skip_rows=2)
    with pytest.raises(InputError, match="no rows"):
        read_content(content, skip_rows=500)
    workbook = create_workbook([[], ["a", "b"], ["kg", "cm"], [1, 2], [3, 4], [5, 6]])
    assert list(read_content(workbook, "table.xlsx", skip_rows=1)["a"]) == [1, 3, 5]
    with pytest.raises(InputError, match="skip_rows option"):
        read_content(workbook, "table.xlsx")


def test_skip_rows_without_names_skips_first_lines(read_content):
    table = read_content("A title\n1,2\n3,4\n", header=False, skip_rows=1)
    assert table.to_numpy().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("body", [' "a",1\n"b",2\n', '"a",1\n "b",2\n'])
def test_space_before_first_quoted_cell_is_ignored(read_content, body):
    assert_values(read_content("level,x\n" + body)["level"], ["a", "b"])


CELLS = st.lists(st.sampled_from([" ", "\t", '"', '"a"', '"a,b"', '""', "a", "1"]), max_size=3)


@pytest.mark.filterwarnings("ignore::mnarpp.exceptions.MnarppWarning")
@settings(max_examples=50, deadline=None, derandomize=True)
@example([(['a"'], ['"'])])
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=3))
def test_cells_do_not_depend_on_parser(tmp_path_factory, rows):
    file = tmp_path_factory.getbasetemp() / "cells.csv"
    body = "".join(",".join(map("".join, row)) + "\n" for row in rows)
    results = []
    # A blank line between rows selects the csv module.
    for prefix in ("x,y\nu,v\n", "x,y\nu,v\n\n"):
        file.write_text(prefix + body)
        try:
            results.append(read_table(file, separator=",", header=1))
        except InputError as error:
            results.append(pd.DataFrame([error.message.code]))
    assert_frame_equal(*results)
