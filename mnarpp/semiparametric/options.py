"""Validation of the semiparametric estimator's table and bandwidths."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.schema import Schema
from mnarpp.exceptions import InputError
from mnarpp.messages import Option
from mnarpp.validation import validate_column_names

_BANDWIDTH = Option("bandwidth")


def validate_identifiability(schema: Schema) -> None:
    """Require three non-constant columns (Du Roy de Chaumaray and Marbac 2020, Lemma 1)."""
    columns = [c.name for c in schema.columns if len(c.levels) != 1 or c.incomplete]
    if (n_columns := len(columns)) < 3:
        raise InputError(
            t"A semiparametric mixture needs at least three columns that vary, and this table has "
            t"{n_columns}{': ' * bool(columns)}{columns:list}. With fewer, nonparametric clusters "
            t"are not identifiable. Add columns, or fit a parametric mixture with mp.fit.",
            "too_few_columns",
        )


def reject_censored_columns(schema: Schema) -> None:
    if columns := [column.name for column in schema.columns if column.is_censored]:
        raise InputError(
            t"Columns {columns:list} are censored, and a kernel density cannot use a limit. "
            t"Replace cells such as '<5' with numbers, or fit a parametric mixture with mp.fit.",
            "censored_not_supported",
        )


def parse_bandwidths(bandwidth: Any, schema: Schema) -> np.ndarray:
    """Return the bandwidth that the option sets for each column, or NaN where it sets none."""
    bandwidths = np.full(len(schema.columns), np.nan)
    if bandwidth is None or (isinstance(bandwidth, str) and bandwidth == "cv"):
        return bandwidths
    if not isinstance(bandwidth, Mapping | pd.Series):
        bandwidths[schema.numeric] = _validate_bandwidth(bandwidth)
        return bandwidths
    by_name = dict(bandwidth.items())
    validate_column_names(_BANDWIDTH.name, list(by_name), schema.names)
    for j, column in enumerate(schema.columns):
        if column.name not in by_name:
            continue
        if column.levels:
            option = Option("kinds", {column.name: "continuous"})
            raise InputError(
                t"{_BANDWIDTH} names {column.name!r}, which is {column.kind} and has no kernel. "
                t"Omit it, or declare {option}.",
                "bandwidth_without_kernel",
            )
        bandwidths[j] = _validate_bandwidth(by_name[column.name])
    return bandwidths


def _validate_bandwidth(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 1e-200 < float(value) < 1e200:
        raise InputError(
            t"{_BANDWIDTH} must be None, 'cv', a positive number, or a mapping from columns to "
            t"positive numbers, not {value!r}.",
            "invalid_bandwidth",
        )
    return float(value)
