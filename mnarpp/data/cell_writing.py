"""Writing values into a column of a user's frame, widening its dtype only if necessary."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.encoding import convert_to_numbers, factorize_cells
from mnarpp.data.type_inference import has_numeric_storage


def write_levels(
    cells: pd.Series, rows: np.ndarray, indices: np.ndarray, levels: tuple[Any, ...]
) -> pd.Series:
    """Return ``cells`` with the levels at ``indices`` in ``rows``."""
    values = pd.Series(levels, dtype=object).to_numpy()[indices.astype(int)]
    return _apply_densely(
        cells, lambda own: _assign_rows(_widen_for_levels(own, levels), rows, values)
    )


def write_numbers(
    cells: pd.Series, rows: np.ndarray, values: np.ndarray, can_be_integer: bool = True
) -> pd.Series:
    """Return ``cells`` with ``values`` in ``rows``. Whole values can keep an integer dtype."""
    is_integer = can_be_integer and not (values % 1).any()

    def write_dense(dense: pd.Series) -> pd.Series:
        dense = _widen_for_numbers(dense, values, is_integer)
        if dense.dtype != object:
            return _assign_rows(dense, rows, values)
        decimal = any(isinstance(cell, Decimal) for cell in dense)
        convert = (lambda x: Decimal(str(x))) if decimal else int if is_integer else float
        return _assign_rows(dense, rows, np.array([convert(value) for value in values], object))

    return _apply_densely(cells, write_dense)


def _apply_densely(cells: pd.Series, function: Callable[[pd.Series], pd.Series]) -> pd.Series:
    if not isinstance(dtype := cells.dtype, pd.SparseDtype):
        return function(cells)
    dense = function(cells.sparse.to_dense())
    return dense.astype(pd.SparseDtype(dense.dtype, dtype.fill_value))


def _assign_rows(cells: pd.Series, rows: np.ndarray, values: np.ndarray) -> pd.Series:
    cells = cells.copy()
    cells.iloc[rows] = pd.Series(values, dtype=values.dtype).astype(cells.dtype).array
    return cells


def _widen_for_levels(cells: pd.Series, levels: tuple[Any, ...]) -> pd.Series:
    """Widen a dtype that cannot represent every level, such as that of an all-NaN new column."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        new = [level for level in dict.fromkeys(levels) if level not in cells.cat.categories]
        return cells.cat.add_categories(pd.Index(new, tupleize_cols=False)) if new else cells
    try:
        with np.errstate(over="ignore"):
            converted = factorize_cells(pd.Series(levels, dtype=object).astype(cells.dtype))[1]
    except TypeError, ValueError, OverflowError, NotImplementedError:
        converted = []
    expected, actual = (
        [(x, isinstance(x, bool)) for x in own] for own in (dict.fromkeys(levels), converted)
    )
    return cells if actual == expected else cells.astype(object)


def _widen_for_numbers(cells: pd.Series, values: np.ndarray, is_integer: bool) -> pd.Series:
    dtype = cells.dtype
    if pd.api.types.is_object_dtype(dtype) and has_numeric_storage(cells):
        return cells
    if dtype.kind not in "iuf":
        return pd.Series(convert_to_numbers(cells), cells.index)
    stored, arrow = getattr(dtype, "numpy_dtype", dtype), isinstance(dtype, pd.ArrowDtype)
    if dtype.kind == "f" or is_integer:
        limits = np.finfo(stored) if dtype.kind == "f" else np.iinfo(stored)
        if float(limits.min) <= values.min() and values.max() <= float(limits.max):
            return cells
    wider = (
        "int64" if is_integer and dtype.kind != "f" and np.abs(values).max() < 2**63 else "float64"
    )
    nullable = wider if isinstance(dtype, np.dtype) else wider.title()
    return cells.astype(f"{wider}[pyarrow]" if arrow else nullable)
