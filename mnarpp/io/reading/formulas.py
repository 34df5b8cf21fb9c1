"""Detection of formulas that were never calculated, in the XML of an ``.xlsx`` sheet."""

import io
import re
from string import digits
from xml.etree import ElementTree

from mnarpp.exceptions import InputError

_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >/]")


def reject_unevaluated_formulas(sheet: str, xml: bytes, workbook: ElementTree.Element) -> None:
    """Reject a formula with no result, or a column of formulas whose results are placeholders.

    Libraries that cannot calculate store no result, or store 0 and ask for a calculation on load.
    A spreadsheet program removes that request when it saves the workbook.
    """
    if not _FORMULA_TAG.search(xml):
        return
    is_calculation_pending = any(
        element.get("fullCalcOnLoad") in ("1", "true")
        or element.get("calcOnSave") in ("0", "false")
        for element in workbook.iterfind("{*}calcPr")
    )
    first_zero_cells: dict[str, str] = {}
    calculated_columns = set()
    for _, row in ElementTree.iterparse(io.BytesIO(xml)):
        if not row.tag.endswith("}row"):
            continue
        namespace = row.tag.removesuffix("row")
        for element in row:
            if element.find(f"{namespace}f") is None:
                continue
            cell, result = element.get("r", "?"), element.findtext(f"{namespace}v")
            cell_type = element.get("t")
            # The empty string is a result, as in =IF(A2="", "", A2).
            if not result and cell_type != "inlineStr" and (result is None or cell_type != "str"):
                raise _create_formula_error(sheet, cell, "no stored result")
            if result in ("0", "0.0", ""):
                first_zero_cells.setdefault(cell.rstrip(digits), cell)
            else:
                calculated_columns.add(cell.rstrip(digits))
        row.clear()
    for column, cell in first_zero_cells.items():
        if is_calculation_pending and column not in calculated_columns:
            raise _create_formula_error(sheet, cell, "a placeholder as its stored result")


def _create_formula_error(sheet: str, cell: str, reason: str) -> InputError:
    return InputError(
        t"Cell {cell} of sheet {sheet!r} is a formula with {reason}. Open the workbook in a "
        t"spreadsheet program, recalculate all formulas, and save it with automatic calculation "
        t"or as CSV.",
        "unevaluated_formula",
    )
