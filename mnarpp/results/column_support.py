"""The values that a numeric column's imputations may take."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from mnarpp.data.censoring import parse_censored_cells
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.messages import Option
from mnarpp.validation import validate_column_names

type Bounds = Mapping[Any, tuple[float | None, float | None]] | None

_BOUNDS = Option("bounds")


class ColumnSupport(NamedTuple):
    """In the table's units."""

    #: The declared bounds.
    lower: float
    upper: float
    #: What replaces a value at or below 0 if the column is non-negative, otherwise None.
    minimum: float | None
    is_whole: bool

    def project_values(self, values: np.ndarray, is_sampled: bool) -> np.ndarray:
        """Move values into the support. Only draws are rounded."""
        lower, upper = self.lower, self.upper
        if is_sampled and self.is_whole:
            values, lower, upper = np.rint(values), np.ceil(lower), np.floor(upper)
        if self.minimum is not None:
            # Not 0, so that a column whose observed values are positive keeps a logarithm.
            values = np.where(values <= 0, self.minimum, values)
        return np.clip(values, lower, upper)


def resolve_supports(table: EncodedTable, bounds: Bounds) -> dict[int, ColumnSupport]:
    """Return the support of each numeric column of a fitted table, by its index."""
    if not isinstance(bounds := {} if bounds is None else bounds, Mapping):
        raise InputError(
            t"{_BOUNDS} must map column names to (lower, upper), not {bounds!r}.", "invalid_bounds"
        )
    validate_column_names("bounds", bounds, table.frame.columns.tolist())
    numeric = {c.name: j for j, c in enumerate(table.schema.columns) if not c.is_categorical}
    if others := [name for name in bounds if name not in numeric]:
        raise InputError(
            t"{_BOUNDS} names {others:list}, but only numeric columns that are clustered on can "
            t"have bounds. Remove them, or declare their {Option('kinds')}.",
            "invalid_bounds",
        )
    supports = {}
    for name, j in numeric.items():
        lower, upper = _parse_interval(name, bounds.get(name, (None, None)))
        numbers, signs = parse_censored_cells(table.frame[name])
        observed = numbers[(~table.missing[:, j] | (signs != 0)) & (table.row_weights > 0)]
        is_whole, minimum = not (observed % 1).any(), float(observed.min())
        if signs.any():
            # Rounding could cross a limit, and the values can be below the smallest limit.
            is_whole, minimum = False, minimum / 2 if minimum > 0 else -math.inf
        if is_whole and np.ceil(lower) > np.floor(upper):
            raise InputError(
                t"{_BOUNDS} of {name!r} contain no whole number, but its observed values are all "
                t"whole. Widen ({lower}, {upper}).",
                "invalid_bounds",
            )
        is_nonnegative = minimum >= 0 and not -math.inf < lower < 0
        supports[j] = ColumnSupport(lower, upper, minimum if is_nonnegative else None, is_whole)
    return supports


def _parse_interval(name: Any, interval: Any) -> tuple[float, float]:
    match list(interval) if isinstance(interval, np.ndarray) and interval.ndim else interval:
        case [Real() | None as first, Real() | None as second]:
            lower = -math.inf if first is None else float(first)
            upper = math.inf if second is None else float(second)
            if lower < upper:
                return lower, upper
    raise InputError(
        t"{_BOUNDS} of {name!r} must be (lower, upper) with lower < upper, and None for no bound, "
        t"not {interval!r}.",
        "invalid_bounds",
    )
