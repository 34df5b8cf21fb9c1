"""``read_table`` on delimited text, workbooks and Parquet files."""

import datetime
import io
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from mnarpp import limits
from mnarpp.exceptions import InputError, MnarppWarning
from mnarpp.io.reading.file import read_table
from tests.support.table_files import CLEAN_CSV, EXPECTED_TABLE, assert_values, create_workbook

nan = np.nan


def format_cells(template, separator=","):
    rows = (map(template.format, line.split(",")) for line in CLEAN_CSV.splitlines())
    return "\n".join(separator.join(row) for row in rows)


EQUIVALENT_FILES = {
    "clean": CLEAN_CSV,
    "byte-order mark": "\ufeff" + format_cells('"{}"'),
    "windows": CLEAN_CSV.replace("\n", "\r\n"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN_CSV.replace(",", "\t").replace(".", ","),
    "spaces": format_cells(" {}\u00a0"),
    "spaces before quotes": format_cells('"{}"', ", "),
    "blank lines": "\n" + CLEAN_CSV.replace("\n", "\n\n  \n"),
    "separators below": CLEAN_CSV + ",,,\n,,,\n",
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separators in rows": CLEAN_CSV.replace("\n", ",\n").replace("site,", "site"),
    "trailing separator in names": CLEAN_CSV.replace("site", "site,"),
    "empty first column": "," + CLEAN_CSV.replace("\n", "\n,")[:-1],
    "title": "Liver study\n\n" + CLEAN_CSV,
    "padded title": "Liver study,,,\nExported,2020,,\n,,,\n" + CLEAN_CSV,
    "title with commas": "Liver, kidney, heart\n" + CLEAN_CSV.replace(",", ";"),
    "comments": "# from the registry, by hand, in May\n" + CLEAN_CSV,
    "group names": "Labs,,Other,\n" + CLEAN_CSV,
    "sep line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "decomposed accent": CLEAN_CSV.replace("ã", unicodedata.normalize("NFD", "ã"), 1),
    "full-width digits": CLEAN_CSV.replace("3.5", "３．５"),
    "nonprinting characters": CLEAN_CSV.replace("Bern", "Bern\0\u200b", 1),
    "other spellings of numbers": CLEAN_CSV.replace("-0.25", "−2.5E-1").replace("61", "+61.0"),
}


@pytest.mark.parametrize("case", EQUIVALENT_FILES)
def test_equivalent_files_give_equal_tables(read_content, case):
    assert_frame_equal(read_content(EQUIVALENT_FILES[case]), EXPECTED_TABLE)


REJECTED_FILES = {
    "empty": ("", "empty"),
    "names only": ("a,b\n", "no rows"),
    "duplicate names": (CLEAN_CSV.replace("pain", "age "), "duplicate column names: 'age'"),
    "no names": (CLEAN_CSV.partition("\n")[2], "Line 1 .* looks like data"),
    "unnamed column": (CLEAN_CSV.replace("pain", ""), "Column 3 has values but no name"),
    "too few names": (CLEAN_CSV.replace("age,", ""), "Line 2 .* 4 cell.* 3 column"),
    "short row": (CLEAN_CSV + "\n50,3.1\n", "Line 7 .* 2 cell"),
    "long row": (CLEAN_CSV.replace("3.5", "3,5"), "Line 2 .* 5 cell"),
    "unclosed quote": (CLEAN_CSV.replace("Bern", '"Bern'), "Line 3 opens a quot"),
    "unclosed quote at the end": (CLEAN_CSV + '50,1,None,"Be', "Line 6 opens a quot"),
    "ditto marks": (CLEAN_CSV.replace("Bern", '"'), "Line 3 opens a quot"),
    "units": (CLEAN_CSV.replace("site\n", "site\nyears,g/dl,,\n"), "Line 2 .* units"),
    "repeated header": (CLEAN_CSV + CLEAN_CSV, "Line 6 repeats the column names"),
    "total": (CLEAN_CSV + "Total,7.25,,\n", "Line 6 .* summary"),
    "unlabelled total": (CLEAN_CSV + "236,7.25,,\n", "Line 6 .* sum of the rows"),
    "note": ("site,a\nBern,1\nOslo,2\nSource: registry,\n", "Line 4 .* note"),
    "spaces as separator": ("a b\n1 2\n3 4\n", "separator option"),
    "two separators": ("a, kg;b\n1,5;2\n", "separator option"),
    "comma of thousands": ('a,b\n1,5\n2,"1,234"\n', "Line 3 has '1,234' in column 'b'.*decimal"),
    "point of thousands": ("a;b\n1;5\n2;1.234\n", "Line 3 has '1.234' in column 'b'.*decimal"),
    "thousands by another column": ("a;b\n1,5;5\n2;1.020\n", "'1.020' in column 'b'"),
    "both marks": ("a;b\n1;2.5\n2;3,5\n", "'3,5' in column 'b'"),
    "multiple-choice answers": ('a,b\n1,"1,2"\n2,3\n', "'1,2' in column 'b'"),
    "formula error": (
        CLEAN_CSV.replace("3.5", "#DIV/0!"),
        "Line 2 .*'#DIV/0!' in column 'albumin'",
    ),
    "formula error in text column": (CLEAN_CSV.replace("Severe", "#WERT!"), "Line 3 .*na option"),
    "genotypes": ("a,gene\n1,AA\n2,Aa\n3,aa\n", "'gene'.*letter_case"),
    "two genes": ("a,gene\n1,AaBbCc\n2,aabbcc\n", "'gene'.*letter_case"),
}


@pytest.mark.parametrize("case", REJECTED_FILES)
def test_ambiguous_file_is_rejected_with_cause(read_content, case):
    content, message = REJECTED_FILES[case]
    with pytest.raises(InputError, match=message):
        read_content(content)


@pytest.mark.parametrize("marker", ["", " ", '""', "NA", "N/A", "n/a", "NaN", "?", ".", "#N/A"])
def test_markers_are_missing_in_numeric_and_text_columns(read_content, marker):
    table = read_content(f"id,x,word\n1,2.5,None\n2,{marker},{marker}\n")
    assert_values(table["x"], [2.5, None])
    assert_values(table["word"], ["None", None])


def test_numeric_column_markers_are_levels_in_text_columns(read_content):
    table = read_content("x,ion,gene\n1,Na,null\nnull,K,null\n")
    assert_values(table["x"], [1, None])
    assert table[["ion", "gene"]].notna().all(axis=None)


@pytest.mark.parametrize("text", ["<5", "None", "-", "10²", "0x10", "5%", "(1.5)"])
def test_mixed_numbers_and_text_stay_text(read_content, text):
    assert_values(read_content(f"a,x\n1,{text}\n2,7.0\n3,\n4,8\n")["x"], [text, "7.0", None, "8"])


def test_missing_codes_match_by_value_globally_or_by_column(read_content):
    content = "a;b;c\n-999,0;-999;-999\n9,5;9;Refused\n1;99;yes\n"
    table = read_content(content, na=["-999", "refused"])
    assert_values(table["a"], [None, 9.5, 1])
    assert_values(table["b"], [None, 9, 99])
    assert_values(table["c"], [None, None, "yes"])
    table = read_content(content, na={"b": [9, 99], "a": 9.5})
    assert_values(table["a"], [-999, None, 1])
    assert_values(table["b"], [-999, None, None])


def test_text_missing_code_keeps_column_numeric(read_content):
    assert_values(read_content("a,x\nND,ND\n2,7.5\n3,8\n", na="ND")["x"], [None, 7.5, 8])


def test_index_is_not_parsed(read_content):
    table = read_content("x,id\n1,007\n2,7\n3,NA\n4,-9\n5,ab\n6,AB\n", index="id", na=-9)
    assert list(table.index) == ["007", "7", "NA", "-9", "ab", "AB"]
    assert (table.index.name, list(table)) == ("id", ["x"])


def test_large_integers_keep_all_digits(read_content):
    assert read_content("n,x\n12345678901234567891,1\n")["n"][0] == "12345678901234567891"


def test_row_names_become_index(read_content):
    named = EXPECTED_TABLE.set_axis(["a", "b", "c", "d"])
    assert_frame_equal(read_content(named.to_csv()), named)


def test_entirely_missing_row_is_kept(read_content):
    table = read_content("id,a,b\nP 1,1,y\nP 2,NA,?\nP 3,2,n\nP 4,,\n", index="id")
    assert list(table.isna().all(axis=1)) == [False, True, False, True]
    assert len(read_content("a,b\n1,y\nNA,\n")) == 2


def test_skipping_interior_empty_row_warns(read_content):
    with pytest.warns(MnarppWarning, match="1 line.* 3. .*write NA"):
        assert_frame_equal(read_content(CLEAN_CSV.replace("47", ",,,\n47")), EXPECTED_TABLE)


def test_single_column_file_is_parsed(read_content):
    assert_values(read_content("x\n1.5\n\nNA\n2\n")["x"], [1.5, None, 2])
    assert_values(read_content("x\n1,5\n2\n", separator=";")["x"], [1.5, 2])


def test_quoted_cells_may_contain_separators_and_line_breaks(read_content):
    table = read_content('a,b\n1,"x, ""y"""\n2,"two\nlines"\n3,5" tall\n')
    assert list(table["b"]) == ['x, "y"', "two lines", '5" tall']


@pytest.mark.parametrize(
    ("content", "decimal", "expected"),
    [
        ("a;x\n1;1.234\n", ",", [1234]),
        ("a;x\n1;1.234\n", ".", [1.234]),
        ('a,x\n1,"1,234"\n', ".", [1234]),
        ('a,x\n1,"1,234"\n', ",", [1.234]),
        ('a,x\n1,"1,2"\n', ".", ["1,2"]),
        ("a;x\n1,5;2.5\n", ",", [2.5]),
        ("a;x\n1,5;1,234\n", None, [1.234]),
        ("a;x\n1.5;1.234\n", None, [1.234]),
        ("a;x\n1;1.234,5\n2;1\u202f000\n", None, [1234.5, 1000]),
        ('a,x\n1,"1,234.5"\n', None, [1234.5]),
    ],
)
def test_decimal_marks_and_thousands_separators_are_parsed(
    read_content, content, decimal, expected
):
    assert list(read_content(content, decimal=decimal)["x"]) == expected


def test_levels_use_most_frequent_spelling(read_content):
    content = "sex,smokes\nmale,Y\nMale,n\nMale,Y\nMALE.,y\n"
    with pytest.warns(MnarppWarning, match="letter_case"):
        table = read_content(content)
    assert table.to_dict("list") == {"sex": ["Male"] * 4, "smokes": ["Y", "n", "Y", "Y"]}
    assert read_content(content, letter_case="keep")["sex"].nunique() == 3
    with pytest.warns(MnarppWarning):
        assert list(read_content("a,b\n1,A\n2,a\n3,a\n", letter_case="merge")["b"]) == ["a"] * 3


def test_boolean_and_date_types_are_inferred(read_content):
    table = read_content("a,b,day\nTRUE,true,2020-01-31\nFALSE,,\n")
    assert_values(table["a"], [True, False])
    assert_values(table["b"], [True, None])
    assert_values(table["day"], [pd.Timestamp("2020-01-31"), None])


def test_header_option_selects_line(read_content):
    assert_frame_equal(read_content("a,b,c,d\n\n" + CLEAN_CSV, header=3), EXPECTED_TABLE)
    assert list(read_content("2019,2020\n1,2\n", header=1)) == ["2019", "2020"]
    assert read_content("1,2\n3,4\n", header=False).to_dict("list") == {
        "column_1": [1, 3],
        "column_2": [2, 4],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"header": 0}, "counting from 1"),
        ({"header": 40}, "blank"),
        ({"index": "Age"}, "'Age'.*'age'"),
        ({"na": {"weight": 0}}, "'weight'"),
        ({"na": [None]}, "numbers and text"),
        ({"decimal": ";"}, "Valid choices"),
        ({"separator": ";;"}, "Valid choices"),
        ({"encoding": "hex"}, "Unknown encoding"),
        ({"skip_rows": -1}, "at least 0"),
        ({"value_labels": "no"}, "True or False"),
        ({"name": "table.sav", "skip_rows": 1}, "does not apply"),
        ({"sheet": "a"}, "does not apply"),
        ({"name": "table.pdf"}, "not known from its extension"),
        ({"name": "table.xlsx"}, "not a workbook"),
        ({"name": "table.parquet"}, "not a Parquet file"),
    ],
)
def test_invalid_option_is_rejected(read_content, options, message):
    with pytest.raises(InputError, match=message):
        read_content(CLEAN_CSV, **options)


def test_absent_file_error_names_path(tmp_path):
    with pytest.raises(InputError, match=r"no file at .*absent\.csv"):
        read_table(tmp_path / "absent.csv")


ROWS = [
    list(EXPECTED_TABLE),
    *EXPECTED_TABLE.astype(object).where(EXPECTED_TABLE.notna(), None).to_numpy().tolist(),
]


@pytest.mark.parametrize("decimal", [None, ","])
def test_workbook_title_and_margin_are_skipped(read_content, decimal):
    rows = [[], [None, "Liver study"], [], *([None, *row] for row in ROWS)]
    content = create_workbook(rows, lambda book: book.active.merge_cells("B2:E2"))
    assert_frame_equal(read_content(content, "table.XLSX", decimal=decimal), EXPECTED_TABLE)
    assert_frame_equal(read_content(content, "table.xlsx", header=4), EXPECTED_TABLE)


def test_workbook_cell_types_are_parsed(read_content):
    rows = [
        ["id", "x", "error", "flag", "day"],
        ["007", 1.234, 1, True, datetime.date(2020, 1, 31)],
        [8, "#N/A", "#DIV/0!", False, None],
        [9, " 2.5", -999, None, None],
    ]
    table = read_content(create_workbook(rows), "table.xlsx", index="id", na=[-999, "#DIV/0!"])
    assert list(table.index) == ["007", "8", "9"]
    assert_values(table["x"], [1.234, None, 2.5])
    assert_values(table["error"], [1, None, None])
    assert_values(table["flag"], [True, False, None])
    assert_values(table["day"], [pd.Timestamp("2020-01-31"), None, None])


def test_single_column_sheet_is_skipped(read_content):
    content = create_workbook(ROWS, lambda book: book.create_sheet("Notes", 0).append(["From May"]))
    assert_frame_equal(read_content(content, "table.xlsx"), EXPECTED_TABLE)


def test_sheet_option_selects_among_sheets(read_content):
    content = create_workbook(ROWS, lambda book: book.create_sheet("Codes").append(["=1+1", "a"]))
    assert_frame_equal(read_content(content, "table.xlsx", sheet="Sheet"), EXPECTED_TABLE)
    with pytest.raises(InputError, match="'Sheet', 'Codes'"):
        read_content(content, "table.xlsx", sheet="Data")


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda book: book.create_sheet("Codes").append(["a", "b"]), "sheet option"),
        (lambda book: book.active.merge_cells("D3:D4"), "Row 3 has merged cells"),
        (lambda book: book.active.cell(3, 2, "=A3/10"), "B3 .* no stored result"),
        (lambda book: book.active.cell(3, 2, "#REF!"), "Row 3 has the spreadsheet error"),
        (lambda book: book.active.cell(1, 2, "age"), "duplicate column names"),
        (lambda book: book.active.cell(1_000_000, 16_000, "x"), "above the limit"),
    ],
)
def test_ambiguous_workbook_is_rejected(read_content, modify, message):
    with pytest.raises(InputError, match=message):
        read_content(create_workbook(ROWS, modify), "table.xlsx")


def test_parquet_keeps_types_and_masks_missing_codes(read_content):
    stored = pd.DataFrame(
        {
            "id": ["007", "NA", "9"],
            "x": np.array([1.5, -99.9, nan], dtype="float32"),
            "n": pd.array([None, -999, 2], dtype="Int64"),
            "code": ["01", "?", " 02"],
            "grade": pd.Categorical(["low", "NA", "high"], ["low", "mid", "high", "NA"], True),
            "group": pd.Categorical([1, -999, 2]),
            "flag": [True, False, True],
        }
    )
    table = read_content(stored.to_parquet(), "table.parquet", index="id", na=[-99.9, -999, 0])
    assert list(table.index) == ["007", "NA", "9"]
    assert_values(table["x"], [1.5, None, None])
    assert_values(table["n"], [None, None, 2])
    assert_values(table["code"], ["01", None, "02"])
    assert_values(table["grade"], ["low", None, "high"])
    assert_values(table["group"], [1, None, 2])
    assert_values(table["flag"], [True, False, True])
    assert list(table["grade"].cat.categories) == ["low", "mid", "high"]
    assert_frame_equal(read_content(EXPECTED_TABLE.to_parquet(), "table.parquet"), EXPECTED_TABLE)


def test_parquet_with_duplicate_names_is_rejected(read_content):
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), buffer := io.BytesIO())
    with pytest.raises(InputError, match="duplicate column names"):
        read_content(buffer.getvalue(), "table.parquet")


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS", "MAX_FILE_BYTES"])
def test_oversized_file_is_rejected(read_content, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    files = {
        "t.csv": CLEAN_CSV,
        "t.xlsx": create_workbook(ROWS),
        "t.parquet": EXPECTED_TABLE.to_parquet(),
    }
    for name, content in files.items():
        with pytest.raises(InputError, match="above the limit of 3"):
            read_content(content, name)


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ",")])
@pytest.mark.parametrize("blank_line", ["", "\n"])
def test_long_table_round_trips_exactly(read_content, separator, decimal, blank_line):
    rng = np.random.default_rng(0)
    row_count = 25_000
    table = pd.DataFrame(
        {
            "x": rng.normal(size=row_count) * 10.0 ** rng.integers(-9, 10, row_count),
            "count": rng.poisson(3, row_count),
            "level": rng.choice(["None", "a, b", "c; d"], row_count),
        }
    ).mask(rng.random((row_count, 3)) < [0.2, 0, 0.2])
    content = table.to_csv(index=False, sep=separator, decimal=decimal)
    assert_frame_equal(
        read_content(content.replace("\n", "\n" + blank_line, 2)), table, check_exact=True
    )


FRAGMENTS = [*',,,;\t\n\n\n" .-?\0é', "\r", "a", "B", "b", "1", "234", "NA", "1e", "inf", "Total"]


@pytest.mark.filterwarnings("ignore::mnarpp.exceptions.MnarppWarning")
@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.sampled_from(["", "x,y\n", "x;y\n1;2\n"]), st.lists(st.sampled_from(FRAGMENTS), max_size=25)
)
def test_arbitrary_text_gives_table_or_input_error(tmp_path_factory, prefix, fragments):
    file = tmp_path_factory.getbasetemp() / "any.csv"
    file.write_bytes((prefix + "".join(fragments)).encode())
    try:
        table = read_table(file)
    except InputError:
        return
    assert len(table) > 0
    assert table.columns.is_unique
