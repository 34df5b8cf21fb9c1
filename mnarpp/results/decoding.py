"""Writing imputed values into a user's frame, in its own dtypes."""

import numpy as np
import pandas as pd

from mnarpp.data.cell_writing import write_levels, write_numbers
from mnarpp.data.censoring import Censoring, parse_censored_cells
from mnarpp.data.encoding import factorize_cells
from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable


def untransform_values(
    columns: tuple[Column, ...], values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Invert transforms, and replace each bin by one of its percentiles, in place."""
    for j, column in enumerate(columns):
        values[:, j] = untransform_column(column, values[:, j], rng)
    return values


def untransform_column(column: Column, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As :func:`untransform_values`, for the cells of one column."""
    if not column.is_binned:
        return column.transform.untransform_values(cells)
    percentiles = np.array(column.bin_values)
    return percentiles[cells.astype(int), rng.integers(percentiles.shape[1], size=len(cells))]


def fill_missing_cells(
    table: EncodedTable, rows: np.ndarray, imputed: np.ndarray, is_sampled: bool
) -> pd.DataFrame:
    """Return the user's frame with missing and censored ``rows`` filled from ``imputed``."""
    frame = table.frame.copy()
    column_indices = {name: index for index, name in enumerate(frame.columns)}
    for j, column in enumerate(table.schema.columns):
        missing, cells = table.mask[rows, j], frame.iloc[:, column_indices[column.name]]
        if column.is_categorical and not (table.row_weights.all() or column.missing_codes):
            # A level that occurs only in zero-weight rows is encoded as missing; do not impute it.
            missing &= factorize_cells(cells)[0][rows] < 0
        values = imputed[:, j]
        if table.get_censoring(j):
            # The limits are parsed again, because a transform and its inverse round them.
            numbers, signs = parse_censored_cells(cells)
            cells, missing = pd.Series(numbers, cells.index), missing | (signs[rows] != 0)
            values = Censoring(np.where(signs, numbers, np.nan)[rows], signs[rows]).clip_values(
                values
            )
        if missing.any():
            if column.is_categorical:
                cells = write_levels(cells, rows[missing], values[missing], column.levels)
            else:
                cells = write_numbers(cells, rows[missing], values[missing], is_sampled)
            frame.isetitem(column_indices[column.name], cells)
    return frame


def decode_levels(column: Column, values: np.ndarray) -> np.ndarray:
    """Map a categorical column's codes to its levels. Other columns' values are unchanged."""
    if not column.is_categorical:
        return values
    return pd.Series(column.levels, dtype=object).to_numpy()[values.astype(int)]
