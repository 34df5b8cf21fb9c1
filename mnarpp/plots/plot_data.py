"""Argument validation, column selection and the statistics that plots and the report share."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.messages import Option
from mnarpp.quantities import Role
from mnarpp.results.base import Result
from mnarpp.results.comparison import Comparison
from mnarpp.results.estimates import Estimate
from mnarpp.results.parametric import ParametricResult
from mnarpp.validation import convert_to_tuple, validate_column_names

#: The number of columns that a plot shows unless ``columns`` is given.
MAX_COLUMNS = 30
MAX_LEVELS = 8


def resolve_result(argument: Any, function_name: str) -> Result:
    """Return ``argument`` if it is a result, or the best result of a comparison."""
    result = argument.best if isinstance(argument, Comparison) else argument
    if not isinstance(result, Result):
        type_name = type(argument).__name__
        raise InputError(
            t"{function_name} takes a Fit, a Posterior, a SemiparametricFit or a Comparison as "
            t"its first argument, not {type_name}.",
            "invalid_result_type",
        )
    return result


def resolve_parametric_result(argument: Any, function_name: str) -> ParametricResult:
    """Return what :func:`resolve_result` does, but reject a semiparametric fit."""
    result = resolve_result(argument, function_name)
    if not isinstance(result, ParametricResult):
        raise InputError(
            t"{function_name} needs a Fit or a Posterior, since a semiparametric fit cannot sample "
            t"missing values. Use mp.fit, or mp.plots.densities and mp.dependence.",
            "parametric_result_required",
        )
    return result


def select_estimates(estimates: Iterable[Estimate], role: Role) -> list[Estimate]:
    """Return the estimates that have ``role``, in their original order."""
    return [estimate for estimate in estimates if estimate.quantity.role is role]


def group_estimates(estimates: Iterable[Estimate], *roles: Role) -> dict[Hashable, list[Estimate]]:
    """Return the estimates that have one of ``roles``, keyed by column name."""
    groups: dict[Hashable, list[Estimate]] = {}
    for estimate in estimates:
        if estimate.quantity.role in roles:
            groups.setdefault(estimate.quantity.column, []).append(estimate)
    return groups


def select_usable_candidates(comparison: Comparison) -> pd.DataFrame:
    """Return the rows of the ranking that have no problem, best first."""
    return comparison.table.loc[
        [name not in comparison.problems for name in comparison.table.index]
    ]


def compute_missing_rates(table: EncodedTable) -> np.ndarray:
    """Return the (column,) weighted fraction of values that are missing."""
    return table.row_weights @ table.mask / table.total_weight


def compute_cluster_missing_rates(result: Result) -> np.ndarray:
    """Return the (cluster, column) empirical missing rates, weighted by responsibilities.

    The fitted rates of a mechanism with tied parameters can differ greatly from these.
    """
    weights = result.responsibilities.T * result.table.row_weights
    return weights @ result.table.mask / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)


def rank_columns_by_contribution(result: Result) -> list[int]:
    """Return the column indices, by decreasing contribution of their observed values."""
    indices = {name: j for j, name in enumerate(result.table.schema.names)}
    shares = result.contributions().columns["values"]
    return [indices[name] for name in shares.sort_values(ascending=False, kind="stable").index]


def rank_incomplete_columns(table: EncodedTable) -> list[int]:
    """Return the indices of the incomplete columns, by decreasing missing rate."""
    incomplete = table.schema.incomplete
    return incomplete[np.argsort(-compute_missing_rates(table)[incomplete], kind="stable")].tolist()


def select_columns(
    table: EncodedTable, columns: Any, eligible: Iterable[int], description: str
) -> list[int]:
    """Return the indices of ``columns``, or the first ``MAX_COLUMNS`` of ``eligible`` for None.

    ``description`` names the eligible columns in error messages.
    """
    eligible, names = list(eligible), table.schema.names
    if not eligible:
        raise InputError(
            t"This plot shows {description}, and the table has none.", "no_eligible_columns"
        )
    if columns is None:
        return eligible[:MAX_COLUMNS]
    is_tuple_name = isinstance(columns, tuple) and columns in names
    requested = (columns,) if is_tuple_name else convert_to_tuple(columns)
    validate_column_names("columns", requested, names)
    indices = [names.index(name) for name in requested]
    if not indices or not set(indices) <= set(eligible):
        option, choices = Option("columns"), table.schema.get_names(eligible)
        raise InputError(
            t"This plot shows {description}. Valid choices for {option}: {choices:list}.",
            "ineligible_column",
        )
    return indices


def compute_trimmed_range(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a lower and an upper quantile of the observed values, so that outliers are cut."""
    observed = ~np.isnan(values) & (weights > 0)
    values, weights = values[observed], weights[observed]
    tail = np.clip(3 / weights.sum(), 0.005, 0.1)
    return np.quantile(values, [tail, 1 - tail], weights=weights, method="inverted_cdf")
