"""Conversion of a grid of text to a DataFrame with types and missing values."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mnarpp.io.reading.cells import normalize_strings
from mnarpp.io.reading.censored_columns import format_censored_column, strip_operators
from mnarpp.io.reading.grid import Grid
from mnarpp.io.reading.missing_codes import mask_missing_text, resolve_missing_codes
from mnarpp.io.reading.numeric_columns import infer_decimal_mark, parse_numeric_column
from mnarpp.io.reading.row_checks import reject_non_data_rows, reject_sum_row
from mnarpp.io.reading.text_columns import parse_text_column, reject_spreadsheet_errors
from mnarpp.validation import validate_column_names


def convert_to_frame(
    grid: Grid, na: Any, index: str | None, decimal: str | None, letter_case: str | None
) -> pd.DataFrame:
    """Identify each column's missing values and type. The options are those of ``read_table``."""
    columns = dict(grid.columns)
    codes = resolve_missing_codes(na, list(columns))
    labels = pd.RangeIndex(len(grid.line_numbers))
    if index is not None:
        validate_column_names("index", [index], list(columns))
        labels = pd.Index(columns.pop(index).decode_text(), name=index)
    elif grid.row_name_column is not None:
        labels = pd.Index(columns.pop(grid.row_name_column).decode_text())
    columns = {name: mask_missing_text(cells, codes[name]) for name, cells in columns.items()}
    stripped = {name: strip_operators(cells) for name, cells in columns.items()}
    reject_non_data_rows(grid, stripped.values())
    decimal = decimal or infer_decimal_mark(stripped, grid)
    typed_columns = {}
    for name, cells in columns.items():
        numbers = parse_numeric_column(stripped[name], decimal, codes[name])
        if numbers is None:
            reject_spreadsheet_errors(name, cells, grid)
            typed_columns[name] = parse_text_column(name, cells, codes[name], letter_case)
        elif stripped[name] is not cells:
            typed_columns[name] = format_censored_column(cells, stripped[name], numbers, decimal)
        else:
            typed_columns[name] = numbers
    frame = pd.DataFrame(typed_columns, index=labels, copy=False)
    reject_sum_row(frame, grid)
    set_column_labels(frame, grid.column_labels)
    return frame


def set_column_labels(frame: pd.DataFrame, labels: Mapping[str, str | None]) -> None:
    """Set ``frame.attrs["column_labels"]``, if any label says more than its column's name."""
    texts = normalize_strings(labels.get(name) or "" for name in frame)
    pairs = zip(frame, texts, strict=True)
    if column_labels := {name: text for name, text in pairs if text not in ("", name)}:
        frame.attrs["column_labels"] = column_labels
