"""Tables of the observed values and of the classification, by assigned cluster."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.censoring import parse_censored_cells
from mnarpp.data.schema import Column, deduplicate_labels
from mnarpp.data.table import EncodedTable
from mnarpp.results.summary import format_level

_STATISTICS = [
    "n",
    "share",
    "median",
    "lower_quartile",
    "upper_quartile",
    "n_missing",
    "missing_share",
]


def tabulate_classification(table: EncodedTable, responsibilities: np.ndarray) -> pd.DataFrame:
    """Return the mean membership probabilities of the rows assigned to each cluster."""
    k = responsibilities.shape[1]
    weighted = np.eye(k)[responsibilities.argmax(axis=1)].T * table.row_weights
    totals = weighted.sum(axis=1, keepdims=True)
    means = weighted @ responsibilities / np.where(totals > 0, totals, np.nan)
    return pd.DataFrame(means, pd.RangeIndex(k, name="assigned"), pd.RangeIndex(k, name="cluster"))


def group_rows(responsibilities: np.ndarray) -> dict[int, np.ndarray]:
    """Return each cluster's mask of the rows that are assigned to it."""
    labels = responsibilities.argmax(axis=1)
    return {k: labels == k for k in range(responsibilities.shape[1])}


def tabulate_observed_values(table: EncodedTable, groups: dict[Any, np.ndarray]) -> pd.DataFrame:
    """Return one row for each column, level and group, given each group's mask of the rows."""
    records = []
    for column, cells in _iterate_cells(table):
        by_group = [
            _describe_cells(column, cells, table, mask & (table.row_weights > 0))
            for mask in groups.values()
        ]
        for level, *rows in zip(
            column.levels if column.is_categorical else [None], *by_group, strict=True
        ):
            records += [(column.name, level, g, *row) for g, row in zip(groups, rows, strict=True)]
    frame = pd.DataFrame(
        records, columns=["column", "level", "cluster", *_STATISTICS], dtype=object
    )
    frame["cluster"] = frame["cluster"].infer_objects()
    return frame.astype(
        {name: int if name in ("n", "n_missing") else float for name in _STATISTICS}
    )


def _iterate_cells(table: EncodedTable) -> Iterator[tuple[Column, np.ndarray]]:
    """Yield level indices, or the recorded numbers in the table's units, with NaN where missing."""
    encoded = [*table.recorded_values.T, *table.covariate_values.values()]
    for column, cells in zip(table.schema.columns + table.schema.covariates, encoded, strict=True):
        if not column.is_categorical:
            numbers = parse_censored_cells(table.frame[column.name])[0]
            cells = np.where(np.isnan(cells), np.nan, numbers)
        yield column, cells


def _describe_cells(
    column: Column, cells: np.ndarray, table: EncodedTable, in_group: np.ndarray
) -> list[tuple[float, ...]]:
    observed, absent = in_group & ~np.isnan(cells), in_group & np.isnan(cells)
    values, weights, counts = (
        cells[observed],
        table.row_weights[observed],
        table.row_counts[observed],
    )
    total = table.row_weights[in_group].sum() or np.nan
    missing = table.row_counts[absent].sum(), table.row_weights[absent].sum() / total
    if column.is_categorical:
        by_level, shares = (
            np.bincount(values.astype(int), w, len(column.levels)) for w in (counts, weights)
        )
        shares = shares / (weights.sum() or np.nan)
        return [
            (n, s, np.nan, np.nan, np.nan, *missing) for n, s in zip(by_level, shares, strict=True)
        ]
    quantiles = np.full(3, np.nan)
    if len(values):
        # This interpolates as NumPy does for repeated rows, with weights that sum to their number.
        order = np.argsort(values)
        cumulative = np.cumsum(weights[order]) * (counts.sum() / weights.sum())
        ranks = np.array([0.5, 0.25, 0.75]) * (counts.sum() - 1)
        below, above = (
            values[order][np.searchsorted(cumulative[:-1], rank + 0.5)]
            for rank in (np.floor(ranks), np.ceil(ranks))
        )
        quantiles = below + (above - below) * (ranks % 1)
    return [(counts.sum(), np.nan, *quantiles, *missing)]


def format_observed_values(
    table: EncodedTable, responsibilities: np.ndarray, min_cells: int = 1
) -> pd.DataFrame:
    """Return the same as text, with a column for each cluster and for all rows.

    The quartiles of fewer than ``min_cells`` are replaced by "†".
    """
    groups = {f"cluster {k}": mask for k, mask in group_rows(responsibilities).items()}
    groups["all"] = np.ones(table.n_rows, bool)
    frame, n_groups = tabulate_observed_values(table, groups), len(groups)
    weights = table.row_weights
    sizes = [
        f"{table.row_counts @ (mask & (weights > 0)):,.0f} ({weights @ mask / weights.sum():.1%})"
        for mask in groups.values()
    ]
    rows = [("rows, n (%)", sizes)]
    blocks = [frame.iloc[start : start + n_groups] for start in range(0, len(frame), n_groups)]
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        name, level = block["column"].iloc[0], block["level"].iloc[0]
        if level is None:
            numbers = block[["median", "lower_quartile", "upper_quartile"]].map(_format_number)
            cells = [
                "{} [{}, {}]".format(*row) if n >= min_cells else "†" * bool(n)
                for n, row in zip(block["n"], numbers.to_numpy(), strict=True)
            ]
            rows.append((f"{name}, median [quartiles]", cells))
        else:
            rows.append(
                (f"{name} = {format_level(level)}", _format_counts(block["n"], block["share"]))
            )
        if block["n_missing"].any() and (following is None or following["column"].iloc[0] != name):
            rows.append(
                (f"{name}, missing", _format_counts(block["n_missing"], block["missing_share"]))
            )
    labels = deduplicate_labels([label for label, _ in rows])
    return pd.DataFrame([cells for _, cells in rows], labels, list(groups))


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _format_counts(counts: pd.Series, shares: pd.Series) -> list[str]:
    return [
        f"{n:,} ({share:.1%})" if np.isfinite(share) else ""
        for n, share in zip(counts, shares, strict=True)
    ]
