"""Rows between the column names and the data: a Qualtrics export's, or those of ``skip_rows``."""

import re

from mnarpp.io.reading.cells import normalize_strings
from mnarpp.io.reading.header import Record, is_blank

_IMPORT_ID = re.compile(r"""\s*\{\s*["']ImportId["']""")


def find_subheader(
    names: list[str], records: list[Record], skip_rows: int | None
) -> tuple[int, dict[str, str]]:
    """Return how many of the ``records`` below the names to skip, and the column labels in them.

    Qualtrics writes a row of question wording and, except in a workbook, a row of import IDs.
    """
    rows = [(count, cells) for count, (_, cells) in enumerate(records, 1) if not is_blank(cells)]
    skip_count, labels = 0, {}
    for position, (count, cells) in enumerate(rows[:2]):
        has_import_ids = 2 * sum(bool(_IMPORT_ID.match(cell)) for cell in cells) > len(cells)
        if has_import_ids or (position == 0 and _is_wording_row(names, cells)):
            skip_count = count
            if position == 1 or not has_import_ids:
                labels = dict(zip(names, normalize_strings(rows[0][1]), strict=False))
            if has_import_ids:
                break
    if skip_rows is None:
        return skip_count, labels
    return skip_rows, labels if skip_rows else {}


def _is_wording_row(names: list[str], cells: list[str]) -> bool:
    """Return whether Qualtrics's two timestamp columns have text without digits in this row."""
    row = dict(zip(names, cells, strict=False))
    return all(
        re.fullmatch(r"\D{5,}", row.get(name, "")) for name in ("StartDate", "EndDate")
    ) and (row["StartDate"] != row["EndDate"] and "ResponseId" in row)
