"""Inference of a whole table's schema."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from mnarpp.data.column_errors import create_empty_covariate_error
from mnarpp.data.schema import Column, Schema
from mnarpp.data.type_inference import infer_column_schema
from mnarpp.data.units import infer_unit, strip_unit
from mnarpp.exceptions import InputError
from mnarpp.parallel import map_columns


def infer_schema(
    frame: pd.DataFrame,
    declared: Mapping[Hashable, str],
    covariates: Sequence[Hashable],
    row_weights: np.ndarray,
) -> tuple[Schema, dict[Hashable, InputError]]:
    """Return the schema of the usable columns, and the error of each other column."""
    has_weight = row_weights > 0
    rows, weights = frame if has_weight.all() else frame[has_weight], row_weights[has_weight]

    def infer_column(item: tuple[Hashable, pd.Series]) -> tuple[Column | None, str] | InputError:
        name, cells = item
        try:
            if unit := infer_unit(cells, declared.get(name)):
                cells = strip_unit(cells, unit)
            column = infer_column_schema(cells, declared.get(name), weights, name in covariates)
            if name in covariates and column is None:
                raise create_empty_covariate_error(name)
        except InputError as error:
            return error
        return column, unit

    names, inferred, units, errors = frame.columns.tolist(), {}, {}, {}
    items = zip(names, (cells for _, cells in rows.items()), strict=True)
    for name, outcome in zip(names, map_columns(infer_column, items, len(rows)), strict=True):
        if isinstance(outcome, InputError):
            errors[name] = outcome
        else:
            inferred[name], units[name] = outcome
    covariate_columns = tuple(column for name in covariates if (column := inferred.pop(name, None)))
    return Schema(
        tuple(column for column in inferred.values() if column),
        covariate_columns,
        tuple(name for name, column in inferred.items() if not column),
        units=tuple((name, unit) for name, unit in units.items() if unit),
    ), errors
