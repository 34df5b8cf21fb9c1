"""Numeric columns with cells such as ``<0,5``, which stay text but get plain numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mnarpp.data.censoring import OPERATOR_PATTERN
from mnarpp.io.reading.cells import Cells, has_only_matches, match_pattern
from mnarpp.io.reading.numeric_columns import ANY_NUMBER_PATTERN, normalize_numeric_text

_OPERATOR_BYTES = [character.encode() for character in "<>≤≥⩽⩾"]


def strip_operators(cells: Cells) -> Cells:
    """Return a column of numbers and limits without its operators, and any other column itself."""
    # Searching the data buffer skips the regular expressions for most columns.
    buffer = cells.values.buffers()[2].to_pybytes()
    if not any(operator in buffer for operator in _OPERATOR_BYTES):
        return cells
    values = normalize_numeric_text(cells)
    is_censored = has_only_matches(values, f"(({OPERATOR_PATTERN}) ?)?({ANY_NUMBER_PATTERN})")
    if not (is_censored and pc.any(match_pattern(values, ANY_NUMBER_PATTERN)).as_py()):
        return cells
    stripped = pc.replace_substring_regex(values, f"^({OPERATOR_PATTERN}) ?", "")
    return cells if stripped.equals(values) else replace(cells, values=stripped)


def format_censored_column(cells: Cells, stripped: Cells, numbers: np.ndarray, decimal: str) -> Any:
    """Return each row's operator, if it has one, followed by its number with a decimal point."""
    operators = pc.extract_regex(cells.values, f"^(?P<operator>{OPERATOR_PATTERN}|)")
    by_row = pc.struct_field(operators, "operator").take(cells.indices)
    is_plain = stripped.expand_mask(match_pattern(stripped.values, r"-?\d+(\.\d+)?"))
    text = pc.if_else(
        is_plain & ~np.isnan(numbers) & (decimal == "."),
        stripped.values.take(cells.indices),
        pa.array(numbers, from_pandas=True).cast(pa.large_string()),
    )
    separator = pa.scalar("", pa.large_string())
    return pd.array(pc.binary_join_element_wise(by_row, text, separator), dtype="str")
