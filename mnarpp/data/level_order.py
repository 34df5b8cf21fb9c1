"""The order of an ordinal column's levels, and the columns that are ordinal unless declared."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.censoring import strip_operators
from mnarpp.data.encoding import parse_numbers
from mnarpp.data.kinds import Kinds
from mnarpp.data.schema import Column, Schema
from mnarpp.exceptions import InputError
from mnarpp.messages import Option

#: The M-step's cost grows with the cube of the number of levels.
MAX_ORDINAL_LEVELS = 101
#: With fewer levels, an ordinal column has as many parameters as a categorical one.
_MIN_SUGGESTED_LEVELS = 4


def create_ordinal_column(column: Column, cells: pd.Series) -> Column:
    """Return a categorical column as an ordinal one, unless it is constant."""
    name, levels = column.name, column.levels
    if (n_levels := len(levels)) == 1:
        return column
    if n_levels > MAX_ORDINAL_LEVELS:
        raise InputError(
            t"Column {name!r} has {n_levels:,} levels, above the limit of {MAX_ORDINAL_LEVELS} for "
            t"an ordinal column. Merge adjacent levels, or declare it 'continuous'.",
            "limit_exceeded",
        )
    if not _has_ordered_dtype(cells):
        if not (sorted_levels := sort_numeric_levels(levels)):
            raise InputError(
                t"Column {name!r} is declared 'ordinal', but its levels {levels:list:5} have no "
                t"order. Recode them as distinct numbers, convert the column to a pandas "
                t"Categorical with ordered=True, or declare "
                t"{Option('kinds', {name: 'categorical'})}.",
                "unordered_levels",
            )
        levels = sorted_levels
    return replace(column, kind="ordinal", levels=levels)


def sort_numeric_levels(levels: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """Sort distinct numbers, and limits such as ``<10``. Return None for any other levels."""
    stripped, signs = strip_operators(list(levels))
    numbers = parse_numbers(stripped)
    by_key = dict(zip(zip(numbers, signs, strict=True), levels, strict=True))
    if np.isnan(numbers).any() or len(by_key) < len(levels):
        return None
    return tuple(by_key[key] for key in sorted(by_key))


def infer_ordinal_columns(schema: Schema, frame: pd.DataFrame, kinds: Kinds) -> Schema:
    """Make undeclared ordered categoricals ordinal, and suggest that kind for rating scales.

    No level changes its index, so the encoded values remain valid.
    """

    def infer_column(column: Column) -> Column:
        is_declared = column.name in kinds if isinstance(kinds, Mapping) else kinds is not None
        if is_declared or not column.is_categorical or len(column.levels) > MAX_ORDINAL_LEVELS:
            return column
        if _has_ordered_dtype(cells := frame[column.name]):
            return create_ordinal_column(column, cells)
        if _has_consecutive_codes(column):
            return replace(column, remark="consecutive codes: if ordered, consider 'ordinal'")
        return column

    return replace(schema, columns=tuple(map(infer_column, schema.columns)))


def drop_level_order(schema: Schema) -> Schema:
    """Return the schema with its ordinal columns as categorical ones."""
    columns = (replace(c, kind="categorical") if c.is_categorical else c for c in schema.columns)
    return replace(schema, columns=tuple(columns))


def _has_ordered_dtype(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype) and bool(cells.dtype.ordered)


def _has_consecutive_codes(column: Column) -> bool:
    levels = column.levels
    return (
        len(levels) >= _MIN_SUGGESTED_LEVELS
        and all(isinstance(level, int | float | Decimal) for level in levels)
        and levels[0] % 1 == 0
        and bool((np.diff(parse_numbers(list(levels))) == 1).all())
    )
