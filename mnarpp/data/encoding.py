"""Encoding cells as numbers: values on the model scale, or level indices."""

from collections.abc import Hashable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.kinds import KINDS
from mnarpp.data.schema import Column
from mnarpp.exceptions import InputError
from mnarpp.messages import Option


def factorize_cells(cells: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each cell's index among the distinct values, and those values.

    The index of a missing value is -1. Blank text is missing.
    """
    try:
        codes, uniques = pd.factorize(cells)
    except TypeError, NotImplementedError:
        raise InputError(
            t"Column {cells.name!r} holds lists or other nested values. "
            t"Split them into several columns, or drop it.",
            "nested_values",
        ) from None
    values = [v.item() if isinstance(v, np.generic) else v for v in uniques.tolist()]
    storage_dtype = getattr(cells.dtype, "numpy_dtype", cells.dtype)
    if storage_dtype in (np.float16, np.float32):
        # Use the shortest decimal representation, so that the level is 0.1, not 0.10000000149.
        values = [float(str(value)) for value in np.array(values, storage_dtype)]
    observed = [not pd.isna(v) and not (isinstance(v, str) and not v.strip()) for v in values]
    renumbered = np.append(np.where(observed, np.cumsum(observed) - 1, -1), -1).astype(np.int64)
    return renumbered[codes], [value for value, keep in zip(values, observed, strict=True) if keep]


def parse_numbers(values: list[Any]) -> np.ndarray:
    """Convert distinct values to floats, with NaN for those that are not numbers."""
    # pandas would drop an imaginary part, read a time as its ticks and overflow on a large integer.
    sanitized = [
        min(max(value, -1e300), 1e300) if isinstance(value, int) else value
        for value in (v if isinstance(v, int | float | Decimal | str) else None for v in values)
    ]
    return pd.to_numeric(pd.Series(sanitized, dtype=object), errors="coerce").to_numpy(float)


def convert_to_numbers(cells: pd.Series) -> np.ndarray:
    """Convert a column to finite floats, with NaN for missing values."""
    if cells.dtype.kind in "biuf":
        numbers = cells.to_numpy(float, na_value=np.nan)
    else:
        codes, values = factorize_cells(cells)
        parsed = parse_numbers(values)
        if np.isnan(parsed).any():
            examples = [value for value, x in zip(values, parsed, strict=True) if np.isnan(x)]
            option = Option("kinds", {cells.name: "categorical"})
            raise InputError(
                t"Column {cells.name!r} should hold numbers but has other values, such as "
                t"{examples:list:3}. Replace those with numbers or missing values, or declare "
                t"{option} when fitting.",
                "non_numeric_values",
            )
        numbers = np.append(parsed, np.nan)[codes]
    if (np.abs(numbers) > 1e100).any():
        raise InputError(
            t"Column {cells.name!r} has infinite values, or values beyond 1e100. "
            t"Replace them with missing values (NaN) or with finite numbers.",
            "infinite_values",
        )
    return numbers


def transform_values(name: Hashable, kind: str, numbers: np.ndarray) -> np.ndarray:
    """Validate numbers against the support of their kind, and apply its transform."""
    transform = KINDS[kind].transform
    if KINDS[kind].is_count and len(invalid := numbers[(numbers < 0) | (numbers % 1 > 0)]):
        examples = np.unique(invalid)
        raise InputError(
            t"Column {name!r} is a count but has negative or fractional values such as "
            t"{examples:list:3}. Correct them, or declare it 'continuous'.",
            "outside_support",
        )
    if len(examples := np.unique(numbers[transform.find_invalid(numbers)])):
        raise InputError(
            t"Column {name!r} is {kind}, which requires {transform.domain}, but has "
            t"{examples:list:3}. Shift it, or declare it 'continuous' or 'binned'.",
            "outside_support",
        )
    return transform.transform_values(numbers)


def mask_cells(cells: pd.Series, is_masked: np.ndarray) -> pd.Series:
    """Return a numeric column as floats, with NaN in the masked cells."""
    return pd.Series(np.where(is_masked, np.nan, convert_to_numbers(cells)), name=cells.name)


def encode_column(
    column: Column, cells: pd.Series, has_weight: np.ndarray | None = None
) -> np.ndarray:
    """Encode cells as values on the model scale or as level indices, with NaN where missing.

    An unknown level is an error, except in rows where the mask ``has_weight`` is False.
    """
    if column.missing_codes:
        cells = mask_cells(cells, np.isin(convert_to_numbers(cells), column.missing_codes))
    if not column.is_categorical:
        numbers = transform_values(column.name, column.kind, convert_to_numbers(cells))
        if column.is_binned:
            return np.where(np.isnan(numbers), np.nan, np.searchsorted(column.edges, numbers))
        return numbers
    codes, values = factorize_cells(cells)
    exact = {level: index for index, level in enumerate(column.levels)}
    rounded = {_round_to_float32(level): index for level, index in exact.items()}
    indices = [exact.get(value, rounded.get(_round_to_float32(value), np.nan)) for value in values]
    encoded = np.array([*indices, np.nan])[codes]
    is_unknown = np.isnan(encoded) & (codes >= 0)
    if has_weight is not None:
        is_unknown &= has_weight
    if unknown_levels := [values[code] for code in np.unique(codes[is_unknown])]:
        raise InputError(
            t"Column {column.name!r} has levels that are not in the fitted table: "
            t"{unknown_levels:list:5}. Its levels are {column.levels:list}. Recode the new ones, "
            t"set them to missing, or fit again.",
            "unknown_level",
        )
    return encoded


def _round_to_float32(level: Any) -> Any:
    """Round a fractional code, such as 0.1, so that it is one level in float32 and float64."""
    is_fractional = isinstance(level, float) and 1e-30 < abs(level) < 1e4 and level % 1
    return float(np.float32(level)) if is_fractional else level
