"""Summarizing, by cluster, columns that were not clustered on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.analysis.cluster_weights import ClusterWeights, validate_result
from mnarpp.data.censoring import parse_censored_cells
from mnarpp.data.encoding import encode_column
from mnarpp.data.sampling_design import compute_interval_multiplier
from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable, resolve_row_values
from mnarpp.data.type_inference import infer_column_schema
from mnarpp.exceptions import InputError
from mnarpp.quantities import MIN_OBSERVATIONS, Quantity, Role
from mnarpp.results.base import Result
from mnarpp.results.estimates import Estimate, create_estimate_frame


@dataclass(frozen=True, eq=False)
class OutcomeEstimate(Estimate):
    """An estimate with the value by hard label, and the test of independence within clusters."""

    by_label: np.ndarray
    independence_p_value: float


def outcomes(
    result: Result, columns: Any, *, method: str = "adjusted", probability: float = 0.95
) -> pd.DataFrame:
    """Estimate the mean or level shares of an outcome among each latent cluster's members.

    Means by hard label mix in the mislabelled rows. The intervals include the uncertainty of the
    mixture's parameters (except for a semiparametric fit), and follow any survey design.

    Parameters
    ----------
    result
        Any fitted result.
    columns
        A Series or a DataFrame on the fitted table's index, or an array with a value for each
        row. Numbers give means; text, categories and booleans give the share of each level.
    method
        ``"adjusted"`` allows the outcome to depend linearly on the clustered columns within a
        cluster. ``"bch"`` and ``"proportional"`` use :func:`compute_bch_weights`. They are more
        precise if there is no such dependence, and otherwise overstate differences.
    probability
        The coverage probability of the intervals.

    Returns
    -------
    pandas.DataFrame
        Shaped like ``estimates()``, with the ``by_label`` estimate for comparison, the ``estimand``
        in words, and ``independence_p_value``, which is small if there is such a dependence.
    """
    estimates = estimate_outcomes(result, columns, probability, method)
    if not estimates:
        raise InputError("outcomes was given a table without columns.", "empty_outcome")
    n_clusters = result.responsibilities.shape[1]
    extra_columns = {
        "by_label": [estimate.by_label for estimate in estimates],
        "independence_p_value": [np.full(n_clusters, e.independence_p_value) for e in estimates],
        "estimand": [
            np.full(n_clusters, f"{e.quantity.name} in the latent cluster") for e in estimates
        ],
    }
    return create_estimate_frame(estimates, extra_columns)


def estimate_outcomes(
    result: Result, columns: Any, probability: float = 0.95, method: str = "adjusted"
) -> list[OutcomeEstimate]:
    """Return the records behind :func:`outcomes`."""
    validate_result("outcomes", result)
    multiplier = compute_interval_multiplier(result.table, probability)
    return [
        estimate
        for cells in resolve_row_columns("outcome", columns, result.table)
        for estimate in _estimate_outcome(result, cells, method, multiplier)
    ]


def resolve_row_columns(option: str, columns: Any, table: EncodedTable) -> list[pd.Series]:
    """Return each column of a DataFrame, or the one variable, as ``resolve_row_values`` does."""
    if hasattr(columns, "to_pandas") and len(columns.shape) == 2:
        return [
            resolve_row_values(option, columns[name], table.frame).rename(name)
            for name in columns.to_pandas()
        ]
    items = (
        [cells for _, cells in columns.items()] if isinstance(columns, pd.DataFrame) else [columns]
    )
    return [resolve_row_values(option, cells, table.frame) for cells in items]


def encode_variable(cells: pd.Series, table: EncodedTable) -> tuple[Column, np.ndarray]:
    """Return a variable's description, and its numbers or level indices; NaN without weight."""
    has_weight, name = table.row_weights > 0, cells.name
    if any(column.is_censored and column.name == name for column in table.schema.columns):
        cells = pd.Series(parse_censored_cells(cells)[0], cells.index, name=name)
    column = infer_column_schema(
        cells[has_weight], None, table.row_weights[has_weight], covariate=True
    )
    if column is None:
        raise InputError(t"Column {name!r} has no values.", "empty_outcome")
    return column, np.where(has_weight, encode_column(column, cells, has_weight), np.nan)


def reject_clustered_outcome(name: Any, table: EncodedTable) -> None:
    if name in table.schema.names:
        raise InputError(
            t"Column {name!r} was clustered on, so estimates() already describes it.",
            "clustered_outcome",
        )


def _estimate_outcome(
    result: Result, cells: pd.Series, method: str, multiplier: float
) -> list[OutcomeEstimate]:
    reject_clustered_outcome(cells.name, result.table)
    column, encoded = encode_variable(cells, result.table)
    rows = np.flatnonzero(~np.isnan(encoded))
    values = encoded[rows, None]
    if column.levels:
        values = (values == np.arange(len(column.levels))).astype(float)
    weights = ClusterWeights(result, rows, method, values)

    def compute_means(by_row: np.ndarray) -> np.ndarray:
        weighted = by_row.T * weights.row_weights
        totals = weighted.sum(axis=1, keepdims=True)
        return weighted @ values / np.where(totals > 0, totals, np.inf)

    means = compute_means(weights.compute_weights())
    variances = (weights.compute_parameter_deviations(compute_means) ** 2).sum(axis=0)
    for k, size in enumerate(weights.sizes):
        influences = weights.compute_influences(values - means[k], k) / size
        variances[k] += weights.estimate_sampling_covariance(influences).diagonal()
    errors = np.sqrt(variances.clip(0))
    bounds = means + np.multiply.outer([0, -multiplier, multiplier], errors)
    if np.isin(values, (0, 1)).all():
        sizes = result.table.effective_weights[rows] @ weights.membership
        bounds = _widen_to_wilson_interval(bounds.clip(0, 1), sizes, multiplier)
    is_assigned = np.eye(len(means))[weights.membership.argmax(axis=1)]
    by_label = np.where(is_assigned.any(axis=0)[:, None], compute_means(is_assigned), np.nan)
    # The test's features must not be fitted to the outcome.
    p_values = ClusterWeights(result, rows, "adjusted").compute_independence_p_values(values)
    quantities = [
        Quantity(Role.LEVEL_PROBABILITY, "probability", column.name, level)
        for level in column.levels
    ] or [Quantity(Role.LOCATION, "mean", column.name)]
    return [
        OutcomeEstimate(
            quantity=quantity,
            value=bounds[0, :, index],
            lower=bounds[1, :, index],
            upper=bounds[2, :, index],
            undetermined=weights.sizes < MIN_OBSERVATIONS,
            standard_error=errors[:, index],
            boundary=bounds[0, :, index] != means[:, index],
            by_label=by_label[:, index],
            independence_p_value=float(p_values[index]),
        )
        for index, quantity in enumerate(quantities)
    ]


def _widen_to_wilson_interval(
    bounds: np.ndarray, sizes: np.ndarray, multiplier: float
) -> np.ndarray:
    """Return (3, cluster, level) shares and bounds. A rare event's sandwich error is too small."""
    shares, ratios = bounds[0], multiplier**2 / np.maximum(sizes, 1e-9)[:, None]
    centres = (shares + ratios / 2) / (1 + ratios)
    widths = np.sqrt(ratios * (shares * (1 - shares) + ratios / 4)) / (1 + ratios)
    lower, upper = np.minimum(bounds[1], centres - widths), np.maximum(bounds[2], centres + widths)
    return np.clip([shares, lower, upper], 0, 1)
