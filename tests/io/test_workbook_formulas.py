"""Workbook formulas, with and without calculated results."""

import io
import zipfile

import pytest
import xlsxwriter
from openpyxl.worksheet.formula import ArrayFormula

from mnarpp.exceptions import InputError
from tests.support.table_files import assert_values, create_workbook


def create_formula_workbook(results=(0, 0), is_array=False, mode="auto"):
    """Write with XlsxWriter, whose default result is 0."""
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True}) as workbook:
        workbook.set_calc_mode(mode)
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["before", "change"])
        sheet.write_column(1, 0, [5, 7])
        if is_array:
            sheet.write_array_formula("B2:B3", "{=A2:A3-5}")
        else:
            for row, result in enumerate(results, 1):
                sheet.write_formula(row, 1, f"=A{row + 1}-5", None, result)
    return buffer.getvalue()


def replace_xml(content, old, new):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(buffer := io.BytesIO(), "w") as target,
    ):
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return buffer.getvalue()


@pytest.mark.parametrize("options", [{}, {"is_array": True}, {"mode": "manual"}])
def test_placeholder_results_are_rejected(read_content, options):
    with pytest.raises(InputError, match=r"B2 .* formula with a placeholder"):
        read_content(create_formula_workbook(**options), "table.xlsx")


def test_array_formula_without_result_is_rejected(read_content):
    content = create_workbook([["a", "b"], [1, ArrayFormula("B2:B3", "=A2:A3*2")], [2]])
    with pytest.raises(InputError, match=r"B2 .* no stored result"):
        read_content(content, "table.xlsx")


def test_results_supplied_by_writer_are_read(read_content):
    assert_values(read_content(create_formula_workbook([0, 2]), "table.xlsx")["change"], [0, 2])


def test_calculated_zeros_and_empty_strings_are_read(read_content):
    content = replace_xml(create_formula_workbook(), b' fullCalcOnLoad="1"', b"")
    assert_values(read_content(content, "table.xlsx")["change"], [0, 0])
    content = replace_xml(content, b'"B3"><f>A3-5</f><v>0</v>', b'"B3" t="str"><f>""</f><v></v>')
    assert_values(read_content(content, "table.xlsx")["change"], [0, None])
