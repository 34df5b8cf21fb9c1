"""Inference of the decimal mark, and parsing of numeric columns."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mnarpp.exceptions import InputError
from mnarpp.io.reading.cells import Cells, has_only_matches, has_substring, replace_with_null
from mnarpp.io.reading.grid import Grid
from mnarpp.io.reading.missing_codes import NUMERIC_COLUMN_MARKERS, MissingCodes
from mnarpp.messages import Option

#: float64 represents every integer up to this one.
MAX_EXACT_INTEGER = 2**53
#: By decimal mark.
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}


def _create_number_pattern(mark: str) -> str:
    thousands = _THOUSANDS_SEPARATORS[mark]
    grouped = rf"[1-9]\d{{0,2}}(([{thousands}]\d{{3}})+|( \d{{3}})+|('\d{{3}})+)"
    digits = rf"(\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+"
    return rf"[-+]?(({digits})([eE][-+]?\d+)?|(?i:inf|infinity))"


_NUMBER_PATTERNS = {mark: _create_number_pattern(mark) for mark in ".,"}
ANY_NUMBER_PATTERN = "|".join(_NUMBER_PATTERNS.values())


def normalize_numeric_text(cells: Cells) -> pa.Array:
    """Return the values as a numeric column reads them: ASCII digits, and more null markers."""
    values = replace_with_null(cells.values, NUMERIC_COLUMN_MARKERS)
    if not pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        # NFKC normalization would also convert 10² to 102.
        for old, new in zip("−’０１２３４５６７８９．，－＋", "-'0123456789.,-+", strict=True):
            values = pc.replace_substring(values, old, new)
    return values


def infer_decimal_mark(columns: Mapping[str, Cells], grid: Grid) -> str:
    """Return the file's decimal mark. Reject a number, such as 1,234, that remains ambiguous."""
    candidates = {name: normalize_numeric_text(cells) for name, cells in columns.items()}

    def find_numeric_columns(mark: str) -> dict[str, pa.Array]:
        return {
            name: values
            for name, values in candidates.items()
            if has_substring(values, mark) and has_only_matches(values, ANY_NUMBER_PATTERN)
        }

    comma_columns = find_numeric_columns(",")
    if not comma_columns and grid.separator != ";":
        return "."
    marked_columns = comma_columns | find_numeric_columns(".")
    valid_marks = {
        name: {mark for mark in ".," if has_only_matches(values, _NUMBER_PATTERNS[mark])}
        for name, values in marked_columns.items()
    }
    required_marks = {mark for marks in valid_marks.values() if len(marks) == 1 for mark in marks}
    # In a comma-separated file, or as text in a workbook, "1,2" may be a multiple-choice answer.
    decimal = "," if required_marks == {","} and grid.separator not in (",", None) else "."
    thousands = _THOUSANDS_SEPARATORS[decimal]
    # Another column can show that a mark is the decimal mark, but not that it separates thousands.
    ambiguous_columns = [
        name
        for name, marks in valid_marks.items()
        if marks != {decimal}
        and (
            decimal not in marks & required_marks or has_substring(marked_columns[name], thousands)
        )
    ]
    if not ambiguous_columns:
        return decimal
    column = ambiguous_columns[0]
    values = marked_columns[column]
    ambiguous_mark = thousands if has_substring(values, thousands) else decimal
    row = int(columns[column].expand_mask(pc.match_substring(values, ambiguous_mark)).argmax())
    location, value = grid.format_location(row), columns[column][row]
    raise InputError(
        t"{location} has {value!r} in column {column!r}, and the file does not determine its "
        t"decimal mark. Set the {Option('decimal')} option to ',' if commas mark decimals, or to "
        t"'.' if points do and commas separate thousands or the items of a list.",
        "ambiguous_decimal_mark",
    )


def parse_numeric_column(cells: Cells, decimal: str, codes: MissingCodes) -> np.ndarray | None:
    """Return a column's numbers, or None if it is text. Complete integer columns are int64."""
    values = normalize_numeric_text(cells)
    if values.null_count == len(values) > cells.values.null_count:
        return None
    # 2.5 is unambiguous, whatever the decimal mark of the other columns.
    for mark in dict.fromkeys([decimal, "."]):
        if has_only_matches(values, _NUMBER_PATTERNS[mark]):
            break
    else:
        return None
    numbers = _parse_floats(values, mark)
    numbers = np.where(np.isin(numbers, codes.numbers), np.nan, numbers)
    if (np.abs(numbers) >= MAX_EXACT_INTEGER).any() and has_only_matches(values, r"\d+"):
        return None  # Long identifiers would lose their last digits.
    return convert_to_integers(numbers[cells.indices])


def convert_to_integers(numbers: np.ndarray) -> np.ndarray:
    """Return ``numbers`` as int64 if all are exact integers, and otherwise unchanged."""
    is_integer = (numbers == np.round(numbers)) & (np.abs(numbers) < MAX_EXACT_INTEGER)
    return numbers.astype(np.int64) if is_integer.all() else numbers


def _parse_floats(values: pa.Array, mark: str) -> np.ndarray:
    replacements = {_THOUSANDS_SEPARATORS[mark]: "", " ": "", "'": ""}
    if mark == ",":
        replacements[","] = "."
    # Searching the data buffer skips the replacements that no value needs.
    buffer = values.buffers()[2].to_pybytes()
    for old, new in replacements.items():
        if old.encode() in buffer:
            values = pc.replace_substring(values, old, new)
    return values.cast(pa.float64()).to_numpy(False)
