"""Missing values and levels of a column whose type the file stores."""

from typing import Any

import pandas as pd
import pyarrow as pa

from mnarpp.io.reading.cells import Cells
from mnarpp.io.reading.missing_codes import MissingCodes, mask_missing_text
from mnarpp.io.reading.text_columns import parse_levels


def normalize_typed_column(
    name: Any, column: pd.Series, codes: MissingCodes, letter_case: str | None
) -> Any:
    """Return the column with markers and ``codes`` missing, and its levels normalized."""
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    value_type = pd.api.types.infer_dtype(column.cat.categories if is_categorical else column)
    if value_type == "string":
        cells = Cells.encode_text(pa.array(column.astype("str").fillna("")))
        levels = parse_levels(name, mask_missing_text(cells, codes), codes, letter_case)
        if not is_categorical:
            return levels
        # Keep the stored order and unused levels; drop the spellings that normalization replaced.
        replaced = set(column[column.astype("str") != levels].dropna())
        retained = [level for level in column.cat.categories if level not in replaced]
        categories = list(dict.fromkeys([*retained, *levels.dropna().unique()]))
        return pd.Categorical(levels, categories, ordered=column.cat.ordered)
    if value_type == "decimal":
        column = column.astype(float)
    elif value_type not in ("integer", "floating"):
        return column
    for code in codes.numbers:
        column = column.mask((column == code).fillna(False))
    return column
