"""Cells such as ``<5``, which give a limit in place of a value."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mnarpp.data.encoding import convert_to_numbers, factorize_cells, parse_numbers

#: The column is continuous, so a strict and a weak inequality have the same probability.
OPERATOR_PATTERN = r"[<>]=?|[≤≥⩽⩾]"
OPERATOR = re.compile(rf"\s*({OPERATOR_PATTERN})\s*(.*)", re.DOTALL)
BELOW, ABOVE = -1, 1


class Censoring(NamedTuple):
    """The limits of an array of cells."""

    #: On the model scale, and NaN where a cell is not censored.
    limits: np.ndarray
    #: BELOW or ABOVE, for the side of the limit on which the value lies; 0 if not censored.
    signs: np.ndarray

    def select_cells(self, index: Any) -> Censoring:
        return Censoring(self.limits[index], self.signs[index])

    def clip_values(self, values: np.ndarray) -> np.ndarray:
        """Move each value that is on the wrong side of its limit to the nearest valid float."""
        is_outside = self.signs * (values - self.limits) <= 0
        nearest = np.nextafter(self.limits, np.copysign(np.inf, self.signs))
        return np.where(is_outside, nearest, values)


def strip_operators(values: list[Any]) -> tuple[list[Any], np.ndarray]:
    """Return distinct values without an operator that precedes a number, and the sign of each."""
    matches = {
        index: match
        for index, value in enumerate(values)
        if isinstance(value, str) and (match := OPERATOR.match(value))
    }
    stripped, signs = list(values), np.zeros(len(values), np.int8)
    limits = parse_numbers([match[2] for match in matches.values()])
    for (index, match), limit in zip(matches.items(), limits, strict=True):
        if not np.isnan(limit):
            stripped[index], signs[index] = match[2], BELOW if match[1][0] in "<≤⩽" else ABOVE
    return stripped, signs


def parse_censored_cells(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's number, which is its limit if it is censored, and its sign."""
    if cells.dtype.kind in "biuf":
        return convert_to_numbers(cells), np.zeros(len(cells), np.int8)
    codes, values = factorize_cells(cells)
    stripped, signs = strip_operators(values)
    numbers = convert_to_numbers(pd.Series(stripped, dtype=object, name=cells.name))
    return np.append(numbers, np.nan)[codes], np.append(signs, np.int8(0))[codes]


def censor_cells(numbers: pd.Series, lower: float, upper: float) -> pd.Series:
    """Replace the numbers beyond these limits, which can be infinite, by text such as ``<5``."""
    cells = numbers.astype(object).mask(numbers < lower, f"<{lower:.12g}")
    return cells.mask(numbers > upper, f">{upper:.12g}")
