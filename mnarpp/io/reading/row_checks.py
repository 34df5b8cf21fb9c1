"""Rejection of rows that are not data: units, totals, footnotes and repeated headers."""

import re
from collections.abc import Iterable
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mnarpp.exceptions import InputError
from mnarpp.io.reading.cells import Cells, has_only_matches, match_pattern
from mnarpp.io.reading.grid import Grid
from mnarpp.io.reading.header import SAMPLE_LINE_COUNT
from mnarpp.io.reading.numeric_columns import ANY_NUMBER_PATTERN
from mnarpp.messages import Option

_SUMMARY_LABEL = re.compile(r"((grand |sub-?)?totals?|sum|mean|average|median):?", re.IGNORECASE)
_FOOTNOTE_PATTERN = r"[#*].*|[^:]+: .*"
#: Survey tools write up to two more header rows below the column names.
_MAX_SUBHEADER_ROWS = 2
_MAX_FOOTER_ROWS = 5


def reject_non_data_rows(grid: Grid, masked_columns: Iterable[Cells]) -> None:
    """Reject a row that would be read as data, or would make numeric columns text.

    In ``masked_columns``, unlike in ``grid.columns``, missing values are null.
    """
    _reject_repeated_header(grid)
    _reject_subheader(grid, masked_columns)
    row_count = len(grid.line_numbers)
    for row in range(max(row_count - _MAX_FOOTER_ROWS, 1), row_count):
        _reject_footer(grid, row)


def reject_sum_row(frame: pd.DataFrame, grid: Grid) -> None:
    """Reject a last row that is the sum of the others, whatever its label."""
    is_sum = []
    for _, column in frame.select_dtypes("number").items():
        values = column.to_numpy(dtype=float)
        if np.isfinite(values[-1]):
            preceding = values[:-1][np.isfinite(values[:-1])]
            if np.count_nonzero(preceding) >= 3:
                is_sum.append(abs(values[-1] - preceding.sum()) <= 1e-6 * abs(values[-1]) != 0)
    if sum(is_sum) >= 2 and 2 * sum(is_sum) > len(is_sum):
        _raise_row_error(grid, -1, "is the sum of the rows above it", "sum_row")


def _raise_row_error(grid: Grid, row: int, reason: str, code: str) -> NoReturn:
    location = grid.format_location(row)
    values = [cells[row] for cells in grid.columns.values() if cells[row]]
    raise InputError(
        t"{location} ({values:list:4}) {reason}. Delete it, or move it to the middle of the "
        t"table if it is a row of data.",
        code,
    )


def _reject_repeated_header(grid: Grid) -> None:
    is_header = np.ones(len(grid.line_numbers), dtype=bool)
    for name, cells in grid.columns.items():
        if name != grid.row_name_column and is_header.any():
            is_header &= cells.match_value(name)
    if is_header.any():
        location = grid.format_location(int(is_header.argmax()))
        raise InputError(t"{location} repeats the column names. Delete it.", "repeated_header")


def _reject_subheader(grid: Grid, masked_columns: Iterable[Cells]) -> None:
    """Reject a first row of units or labels: it has text, and no number, in numeric columns."""
    is_text = []
    for cells in masked_columns:
        sample = cells.values.take(cells.indices[:SAMPLE_LINE_COUNT])
        body = sample[_MAX_SUBHEADER_ROWS:].drop_null()
        if len(body) and sample[0].is_valid and has_only_matches(body, ANY_NUMBER_PATTERN):
            is_text.append(not has_only_matches(sample[:1], ANY_NUMBER_PATTERN))
    # A single non-numeric value, such as <5, is reported when the table is fitted.
    if len(is_text) >= 2 and all(is_text):
        location = grid.format_location(0)
        values = [cells[0] for cells in grid.columns.values() if cells[0]]
        raise InputError(
            t"{location} ({values:list:4}) looks like units or a second header row. Set the "
            t"{Option('skip_rows')} option to the number of such rows below the names, or move "
            t"it to the middle of the table if it is a row of data.",
            "subheader_row",
        )


def _reject_footer(grid: Grid, row: int) -> None:
    first, *others = [cells for cells in grid.columns.values() if cells[row]]
    label = first[row]
    if _SUMMARY_LABEL.fullmatch(label) and first.match_value(label).sum() == 1:
        has_only_numbers = all(
            has_only_matches(cells.values.take([cells.indices[row]]), ANY_NUMBER_PATTERN)
            for cells in others
        )
        if has_only_numbers or "total" in label.lower():
            _raise_row_error(grid, row, "looks like a summary of the rows above it", "summary_row")
    if not others and len(grid.columns) > 1 and _is_footnote(first, row):
        _raise_row_error(grid, row, "looks like a note below the table", "footnote_row")


def _is_footnote(cells: Cells, row: int) -> bool:
    """Distinguish a footnote from the identifier or level of a row that has no other value."""
    body = cells.values.take(cells.indices[: max(len(cells.indices) - _MAX_FOOTER_ROWS, 1)])
    text = cells[row]
    if " " not in text or pc.any(pc.equal(body, text)).as_py():
        return False
    if (
        re.fullmatch(_FOOTNOTE_PATTERN, text)
        and not pc.any(match_pattern(body, _FOOTNOTE_PATTERN)).as_py()
    ):
        return True
    return text.count(" ") > pc.max(pc.count_substring(body, " ")).as_py() + 1
