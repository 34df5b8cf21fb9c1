"""The named text columns of a delimited file or a sheet, before types are inferred."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mnarpp.exceptions import InputError, emit_warning
from mnarpp.io.reading.cells import Cells
from mnarpp.io.reading.header import Record, validate_unique_names
from mnarpp.messages import Option


@dataclass(frozen=True)
class Grid:
    """A file's columns as text.

    Attributes
    ----------
    line_numbers
        The line on which each row starts, counting from 1.
    separator
        None for a workbook.
    row_name_column
        The key in ``columns`` of an unnamed first column, as R and pandas write, if there is one.
    column_labels
        The question wording of a survey export, by column.
    """

    columns: dict[str, Cells]
    line_numbers: np.ndarray
    separator: str | None
    row_name_column: str | None
    column_labels: dict[str, str]

    def format_location(self, row: int) -> str:
        """Return a row's location in the file, capitalized to start a message."""
        return f"{'Line' if self.separator else 'Row'} {self.line_numbers[row]}"


def create_grid(
    header: Record,
    raw_columns: Sequence[pa.Array | pa.ChunkedArray],
    line_numbers: np.ndarray,
    separator: str | None,
    column_labels: dict[str, str],
) -> Grid:
    """Name the columns, dropping blank rows and columns that have no name and no value."""
    header_line, names = header
    validate_unique_names([name for name in names if name])
    columns: dict[str, Cells] = {}
    row_name_column = None
    is_filled = np.zeros(len(line_numbers), dtype=bool)
    for column_number, (name, values) in enumerate(zip(names, raw_columns, strict=True), 1):
        cells = Cells.encode_text(values)
        has_value = ~cells.match_value("")
        is_filled |= has_value
        if not name and not has_value.any():
            continue
        if not name:
            labels = cells.values.take(cells.indices[has_value])
            if columns or len(labels.unique()) < len(labels) or "row_name" in names:
                raise InputError(
                    t"Column {column_number} has values but no name on line {header_line}. Name "
                    t"it, or set the {Option('header')} option if the names are on another line.",
                    "unnamed_column",
                )
            name = row_name_column = "row_name"
        columns[name] = cells
    if not is_filled.any():
        raise InputError("The file has column names but no rows below them.", "no_rows")
    if not is_filled.all():
        _warn_about_empty_rows(line_numbers, is_filled)
        columns = {name: Cells(c.values, c.indices[is_filled]) for name, c in columns.items()}
    return Grid(columns, line_numbers[is_filled], separator, row_name_column, column_labels)


def _warn_about_empty_rows(line_numbers: np.ndarray, is_filled: np.ndarray) -> None:
    """Warn about empty rows before the last filled one: they may be entirely missing rows."""
    empty_lines = line_numbers[~is_filled & (line_numbers < line_numbers[is_filled][-1])]
    if line_count := len(empty_lines):
        emit_warning(
            t"Skipped {line_count:,} line(s) of empty cells: {empty_lines:list:5}. If such a "
            t"line is a row whose values are all missing, write NA in one of its cells.",
            "empty_lines",
        )
