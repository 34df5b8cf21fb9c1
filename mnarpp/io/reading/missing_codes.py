"""The built-in markers and the user's codes for a missing value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mnarpp.exceptions import InputError
from mnarpp.io.reading.cells import (
    Cells,
    create_string_array,
    normalize_text,
    parse_plain_numbers,
    replace_with_null,
)
from mnarpp.messages import Option
from mnarpp.validation import validate_column_names

MARKERS = ("", "NA", "na", "N/A", "N/a", "n/a", "NaN", "nan", "?", ".", "#N/A", "NULL", "<NA>")
#: Missing in numeric columns only. In text these can be levels: sodium, a name, a genotype.
#: Mplus and Minitab write the asterisk.
NUMERIC_COLUMN_MARKERS = ("Na", "Nan", "NAN", "-nan", "null", "Null", "#n/a", "n.a.", "N.A.", "*")


@dataclass(frozen=True)
class MissingCodes:
    """The user's codes for one column.

    Attributes
    ----------
    strings
        Every code, in lower case.
    numbers
        The numeric codes. These match by value, so -999 also matches -999.0.
    """

    strings: tuple[str, ...]
    numbers: tuple[float, ...]


def resolve_missing_codes(na: Any, names: list[Any]) -> dict[Any, MissingCodes]:
    """Return the codes of each column, given the ``na`` argument of ``read_table``."""
    if not isinstance(na, Mapping):
        return dict.fromkeys(names, _parse_codes(na))
    validate_column_names("na", list(na), names)
    return {name: _parse_codes(na.get(name, ())) for name in names}


def _parse_codes(value: Any) -> MissingCodes:
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    codes = list(value) if is_collection else [value]
    if not all(isinstance(code, str | Real) for code in codes):
        raise InputError(
            t"{Option('na')} takes numbers and text, such as [-999, 'refused'], not {value!r}.",
            "invalid_missing_code",
        )
    strings = pc.utf8_lower(normalize_text(create_string_array(list(map(str, codes)))))
    numbers = parse_plain_numbers(strings)
    return MissingCodes(tuple(strings.to_pylist()), tuple(numbers[~np.isnan(numbers)].tolist()))


def mask_missing_text(cells: Cells, codes: MissingCodes) -> Cells:
    """Replace ``MARKERS`` and, ignoring letter case, ``codes.strings`` with null."""
    values = replace_with_null(cells.values, MARKERS)
    if codes.strings:
        is_code = pc.is_in(pc.utf8_lower(values), create_string_array(codes.strings))
        values = pc.if_else(is_code, None, values)
    return Cells(values, cells.indices)
