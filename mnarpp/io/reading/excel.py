"""Reading the cells of one sheet of a workbook."""

import re
import zipfile
import zlib
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from mnarpp.exceptions import InputError
from mnarpp.io.reading.cells import create_string_array
from mnarpp.io.reading.formulas import reject_unevaluated_formulas
from mnarpp.io.reading.grid import Grid, create_grid
from mnarpp.io.reading.header import SAMPLE_LINE_COUNT, find_header
from mnarpp.io.reading.numeric_columns import MAX_EXACT_INTEGER
from mnarpp.io.reading.source import Source
from mnarpp.io.reading.subheader import find_subheader
from mnarpp.limits import MAX_CELLS, validate_file_size, validate_table_size
from mnarpp.messages import Option
from mnarpp.validation import validate_choice

_DIMENSION = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_PARSE_ERRORS = (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError)


def read_excel(
    source: Source,
    sheet: str | None,
    header: int | None,
    skip_rows: int | None,
    decimal: str | None,
) -> Grid:
    """Read a sheet as the text that a CSV export at full precision would contain."""
    try:
        with source.open_seekable() as stream:
            if zipfile.is_zipfile(stream):
                with zipfile.ZipFile(stream) as archive:
                    uncompressed_size = sum(member.file_size for member in archive.infolist())
                validate_file_size(f"{source.name}, uncompressed,", uncompressed_size)
            stream.seek(0)
            with CalamineWorkbook.from_filelike(stream) as workbook:
                worksheet = _select_sheet(source, stream, workbook, sheet)
    except _PARSE_ERRORS as error:
        reason = str(error)
        raise InputError(
            t"{source.name!r} is corrupt, has a password or is not a workbook ({reason}). "
            t"Save it again as .xlsx or .csv.",
            "invalid_workbook",
        ) from None
    validate_table_size(worksheet.height, worksheet.width)
    decimal = decimal or "."
    values = worksheet.to_python(preserve_errors=True)
    rows = [[_format_cell(value, decimal) for value in row] for row in values]
    first_row, first_column = worksheet.start or (0, 0)
    sample = list(
        enumerate(rows[: SAMPLE_LINE_COUNT + (header or 0) + (skip_rows or 0)], first_row + 1)
    )
    header_line, names = find_header(sample, header, skip_rows)
    records = [record for record in sample if record[0] > header_line]
    skip_count, labels = find_subheader(names, records, skip_rows)
    start = max(header_line, first_row) + skip_count
    body = rows[start - first_row :]
    for (row, column), _ in [] if source.extension == ".ods" else worksheet.merged_cell_ranges:
        cells = body[row - start] if 0 <= row - start < len(body) else []
        if column >= first_column and any(cells[column - first_column :][:1]):
            row_number = row + 1
            raise InputError(
                t"Row {row_number} has merged cells, of which all but the first would be read as "
                t"missing values. Unmerge them and fill in each cell.",
                "merged_cells",
            )
    columns = [create_string_array([cells[index] for cells in body]) for index in range(len(names))]
    line_numbers = start + 1 + np.arange(len(body))
    return create_grid((header_line, names), columns, line_numbers, None, labels)


def _select_sheet(
    source: Source, stream: IO[bytes], workbook: CalamineWorkbook, sheet: str | None
) -> CalamineSheet:
    """Load the sheet named ``sheet``, or by default the only visible sheet that has a table."""

    def load_sheet(name: str) -> CalamineSheet:
        if source.extension in (".xlsx", ".xlsm"):
            _validate_sheet_xml(stream, name)
        return workbook.get_sheet_by_name(name, load_merged_cells=source.extension != ".ods")

    if sheet is not None:
        validate_choice("sheet", sheet, workbook.sheet_names)
        return load_sheet(sheet)
    visible_names = [
        metadata.name
        for metadata in workbook.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible
    ]
    candidates = [worksheet for worksheet in map(load_sheet, visible_names) if worksheet.height]
    if not candidates:
        raise InputError(t"{source.name!r} has no visible sheet with data.", "empty_file")
    # If there is a wider sheet, a sheet with one column is assumed to contain notes.
    candidates = [worksheet for worksheet in candidates if worksheet.width > 1] or candidates
    if len(candidates) > 1:
        sheets = [worksheet.name for worksheet in candidates]
        raise InputError(
            t"{source.name!r} has data in the sheets {sheets:list}. "
            t"Choose one with the {Option('sheet')} option.",
            "ambiguous_sheet",
        )
    return candidates[0]


def _validate_sheet_xml(file: IO[bytes], sheet: str) -> None:
    """Reject what calamine does not report: an oversized range, or an unevaluated formula."""
    with zipfile.ZipFile(file) as archive:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        elements = workbook.iterfind(".//{*}sheet")
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        attributes = {element.get("name"): element.attrib for element in elements}[sheet]
        relationship_id = {key.rpartition("}")[2]: value for key, value in attributes.items()}["id"]
        target = {r.get("Id"): r.attrib["Target"] for r in relationships}[relationship_id]
        with archive.open(target[1:] if target.startswith("/") else f"xl/{target}") as stream:
            xml = stream.read(4096)
            if dimension := _DIMENSION.search(xml):
                letters, digits = dimension.groups()
                width = sum((c - ord("@")) * 26**power for power, c in enumerate(letters[::-1]))
                if width * int(digits) > MAX_CELLS:
                    cell = (letters + digits).decode()
                    raise InputError(
                        t"Sheet {sheet!r} extends to cell {cell}, above the limit of "
                        t"{MAX_CELLS:,} cells. Copy the table to a new workbook.",
                        "limit_exceeded",
                    )
            xml += stream.read()
    reject_unevaluated_formulas(sheet, xml, workbook)


def _format_cell(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        is_integer = value.is_integer() and abs(value) < MAX_EXACT_INTEGER
        return str(int(value)) if is_integer else repr(value).replace(".", decimal)
    return value.value if isinstance(value, CellError) else str(value)
