"""Numbers that are written with a unit, such as ``70 kg``, ``45%`` or ``$1,200``."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.censoring import OPERATOR_PATTERN
from mnarpp.data.encoding import factorize_cells, parse_numbers
from mnarpp.data.identifiers import reject_text_dates
from mnarpp.data.kinds import KINDS, MAX_NUMERIC_LEVELS
from mnarpp.exceptions import InputError
from mnarpp.messages import Option

_NUMBER = r"(?:\d[\d,]*\.?\d*|\.\d+)"
_QUANTITY = re.compile(
    rf"(?P<sign>(?:{OPERATOR_PATTERN})?\s*[-+]?)(?P<currency>[$£€¥]?)\s*(?P<number>{_NUMBER})\s*"
    r"(?P<unit>(?:[%‰°$£€¥/]?[^\W\d_][^\s\d]*(?:\d\b)?(?: [^\W\d_]+)?|[%‰°$£€¥])?)"
)
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+(\.\d*)?")
#: With more suffixes than this, as in "11 Farming" and "21 Mining", the cells are levels.
_MAX_UNITS = 4
#: Cells that have no certain reading as one number, each with its cause and remedy.
_AMBIGUOUS_FORMS = {
    re.compile(rf"\(\s*[-$£€¥]?{_NUMBER}\s*%?\)"): (
        "numbers in parentheses, which can mean a negative or an uncertain value",
        "Write them as plain numbers",
    ),
    re.compile(rf"{_NUMBER}\s*(/|x|×|±|\+/-|\()\s*{_NUMBER}\)?\s*[^\W\d_]*"): (
        "two numbers in a cell",
        "Split it into two columns",
    ),
}


def infer_unit(cells: pd.Series, declared_kind: str | None) -> str:
    """Return the unit that all cells have, or "" if they are not numbers with units.

    A few distinct values are levels unless a numeric kind is declared. Many that have no certain
    reading are rejected.
    """
    is_text = cells.dtype.kind in "OU" and not isinstance(cells.dtype, pd.CategoricalDtype)
    if not is_text or (declared_kind and KINDS[declared_kind].is_categorical):
        return ""
    name, values = cells.name, factorize_cells(cells)[1]
    if not declared_kind and len(values) <= MAX_NUMERIC_LEVELS:
        return ""
    reject_text_dates(name, values, np.ones(len(values)))
    is_plain = ~np.isnan(parse_numbers(values))
    others = [value for value, plain in zip(values, is_plain, strict=True) if not plain]
    for pattern, (cause, remedy) in _AMBIGUOUS_FORMS.items():
        examples = [v for v in others if isinstance(v, str) and pattern.fullmatch(v.strip())]
        if examples and len(examples) + is_plain.sum() > len(values) / 2:
            raise _create_reading_error(name, cause, examples, remedy)
    quantities = {value: _split_quantity(value) for value in others}
    # One example of each unit.
    units = {own[1]: value for value, own in quantities.items() if own and own[1]}
    n_quantities = sum(bool(own and own[1]) for own in quantities.values())
    if n_quantities <= len(values) / 2 or len(units) > min(_MAX_UNITS, n_quantities / 2):
        return ""
    plain = [values[index] for index in np.flatnonzero(is_plain)]
    if len(units) > 1 or plain:
        cause, examples = "numbers in different units", [*units.values(), *plain[:1]]
        raise _create_reading_error(name, cause, examples, "Convert them to one unit")
    [unit] = units
    if examples := [v for v, own in quantities.items() if not own or own[1] != unit]:
        cause = f"numbers with the unit {unit!r}, and other text"
        raise _create_reading_error(name, cause, examples, "Replace that with missing values")
    if examples := [value for value, own in quantities.items() if own and "," in own[0]]:
        cause = "numbers with a unit and a comma, which can mark decimals or thousands"
        raise _create_reading_error(name, cause, examples, "Write them as plain numbers")
    return unit


def strip_units(frame: pd.DataFrame, units: Iterable[tuple[Hashable, str]]) -> pd.DataFrame:
    """Return ``frame`` with :func:`strip_unit` applied to those of the columns that it has."""
    frame = frame.copy(deep=False)
    for name, unit in units:
        if name in frame:
            frame[name] = strip_unit(frame[name], unit)
    return frame


def strip_unit(cells: pd.Series, unit: str) -> pd.Series:
    """Return cells without ``unit``: as floats, unless limits or other text remain."""
    codes, values = factorize_cells(cells)
    stripped = [own[0] if (own := _split_quantity(v)) and own[1] == unit else v for v in values]
    numbers = parse_numbers(stripped)
    distinct = pd.Series(stripped, dtype=object) if np.isnan(numbers).any() else pd.Series(numbers)
    return distinct.reindex(codes).set_axis(cells.index).rename(cells.name)


def _split_quantity(value: Any) -> tuple[str, str] | None:
    """Return a cell's number as text, and its unit in lower case and in the singular."""
    if not (isinstance(value, str) and (match := _QUANTITY.fullmatch(value.strip()))):
        return None
    number = match["number"]
    if match["currency"] in ("$", "£") and _THOUSANDS.fullmatch(number):
        number = number.replace(",", "")
    unit = re.sub(r"(?<=[a-z]{2})s$", "", match["unit"].lower())
    return match["sign"] + number, match["currency"] + unit


def _create_reading_error(
    name: Hashable, cause: str, examples: list[Any], remedy: str
) -> InputError:
    option = Option("kinds", {name: "categorical"})
    return InputError(
        t"Column {name!r} has {cause}, such as {examples:list:3}. {remedy}, or declare {option}.",
        "ambiguous_numbers",
    )
