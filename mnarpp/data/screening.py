"""The screened cells of a table: their list, their notes, and their term of the likelihood."""

import numpy as np
import pandas as pd

from mnarpp.data.column_notes import check_converted_columns
from mnarpp.data.encoding import convert_to_numbers
from mnarpp.data.table import EncodedTable
from mnarpp.messages import Message, Option, create_warning

MISSING_CODE, OUTLYING = "missing-value code", "far from the column's other values"


def compute_screening_terms(table: EncodedTable) -> np.ndarray:
    """Return each row's log density of its outlying cells, and log probability of having no more.

    An outlying cell at a distance x beyond a bound has the density scale / (scale + x)², shared
    between the finite bounds. The term is the same in all clusters, so it changes no estimate. It
    keeps likelihoods comparable with those of models that screen other cells.
    """
    terms = np.zeros(table.n_rows)
    for j, column in enumerate(table.schema.columns):
        if column.bounds and table.outlying_values is not None:
            cells, (lower, upper) = table.outlying_values[:, j], column.bounds
            distances = np.maximum(lower - cells, cells - upper).clip(min=0)
            share = column.outlier_share / np.isfinite(column.bounds).sum()
            own = np.log(share * column.scale) - 2 * np.log(column.scale + distances)
            terms += np.nan_to_num(own) + np.log1p(-column.outlier_share) * ~table.missing[:, j]
    return terms


def tabulate_outliers(table: EncodedTable) -> pd.DataFrame:
    """Return the row label, column, value and reason of each screened cell."""
    records = []
    for j, column in enumerate(table.schema.columns):
        if column.is_screened:
            numbers = convert_to_numbers(table.frame[column.name])
            is_code = np.isin(numbers, column.missing_codes)
            rows = np.flatnonzero(is_code | (table.missing[:, j] & ~table.mask[:, j]))
            records += [
                (label, column.name, numbers[row], MISSING_CODE if is_code[row] else OUTLYING)
                for label, row in zip(table.frame.index[rows], rows, strict=True)
            ]
    frame = pd.DataFrame(records, columns=["row", "column", "value", "reason"], dtype=object)
    return frame.astype({"value": float, "reason": "str"})


def check_screened_cells(table: EncodedTable) -> list[Message]:
    """Name the columns that were converted, or have missing-value codes or outlying cells."""
    notes, remedy = (
        check_converted_columns(table.schema),
        t"See result.outliers. To keep a column's values, declare it in {Option('kinds')}.",
    )
    coded = [column for column in table.schema.columns if column.missing_codes]
    if columns := [column.name for column in coded]:
        codes = sorted(
            {int(c) if c.is_integer() else c for col in coded for c in col.missing_codes}
        )
        text = t"Taken as codes for a missing value: {codes:list}, in {columns:list}. "
        notes.append(create_warning(text + remedy, "missing_codes"))
    if columns := [column.name for column in table.schema.columns if column.bounds]:
        n_cells = round(table.row_counts @ (table.substituted.missing & ~table.mask).sum(axis=1))
        text = (
            t"Left out of the fit as far from the other values: {n_cells:,} "
            t"cell{'s' * (n_cells != 1)} of {columns:list}. "
        )
        notes.append(create_warning(text + remedy, "outlying_cells"))
    return notes
