"""Residual dependence between columns within clusters (Exploration 1 of Biernacki et al., 2021)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from mnarpp.data.sampling_design import count_degrees_of_freedom
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.results.base import Result
from mnarpp.results.parametric import ParametricResult

_MAX_ROWS = 50_000
#: Between adjacent bands of a column, in its standard deviations.
_MAX_BAND_GAP = 0.25
#: Levels with fewer rows than this in a cluster are excluded, as chi-squared tests require.
_MIN_LEVEL_ROWS = 5
#: Weaker dependence than this is not flagged, regardless of its p-value.
_MIN_FLAGGED_STRENGTH = 0.1


def dependence(result: Result) -> pd.DataFrame:
    """Test each pair of columns that the model treats as independent within clusters.

    Returns
    -------
    pandas.DataFrame
        Strongest first: ``column``, ``other``, ``strength``, ``p_value`` and ``flagged``. Strength
        runs from 0 to 1: the root mean square over clusters of a correlation, a correlation ratio
        or Cramér's V, as the two kinds require, minus its expectation under independence. The
        p-value is from a chi-squared approximation; a pair is flagged if it is below 0.01 after
        Bonferroni correction and the strength is above 0.1. A column whose levels are adjacent
        ranges of another, as age group is of age, has a strength near 1 whatever the clusters.
    """
    if not isinstance(result, Result):
        raise InputError(
            t"dependence takes a fitted result, not {type(result).__name__}.", "invalid_result"
        )
    rows = np.arange(0, result.table.n_rows, 1 + result.table.n_rows // _MAX_ROWS)
    table, n_columns = result.table.take_rows(rows), len(result.table.schema.columns)
    observed = (~table.missing).astype(float)
    statistic, expected, degrees_of_freedom, max_statistic = np.zeros((4, n_columns, n_columns))
    is_survey = table.weighting == "survey"
    for weights in result.responsibilities[rows].T * table.row_weights:
        residuals, offsets, ranks = _compute_residuals(table, weights)
        pair_counts = (observed.T * weights) @ observed
        products = (residuals.T * weights) @ residuals
        has_enough_rows = pair_counts >= 2 * _MIN_LEVEL_ROWS
        factors = has_enough_rows / np.maximum(pair_counts, 1)
        statistic += factors * _sum_blocks(products**2, offsets)
        if is_survey:
            variances = _estimate_product_variances(table, residuals, weights, products)
            expected += factors * _sum_blocks(variances, offsets)
        degrees_of_freedom += has_enough_rows * np.outer(ranks, ranks)
        max_statistic += has_enough_rows * pair_counts * np.minimum.outer(ranks, ranks)

    tested = np.triu(degrees_of_freedom > 0, 1)
    if isinstance(result, ParametricResult) and result.space.is_correlated:
        tested[np.ix_(table.schema.continuous, table.schema.continuous)] = False
    for parent, child in result.space.direct_edges if isinstance(result, ParametricResult) else ():
        tested[parent, child] = tested[child, parent] = False
    # Clusters can follow a column's bands and hide them, and direct effects only approximate them.
    for pair, n_rows, n_levels in _find_banded_pairs(table):
        statistic[pair] = max_statistic[pair] = n_rows
        expected[pair] = 0
        degrees_of_freedom[pair], tested[pair] = n_levels - 1, True
    names = pd.Series(table.schema.names, dtype=object).to_numpy()
    frame = pd.DataFrame(
        dict(
            zip(
                ("column", "other"), (names[indices] for indices in np.nonzero(tested)), strict=True
            )
        ),
        dtype=object,
    )
    statistic, df = statistic[tested], degrees_of_freedom[tested]
    # Under a survey design, this is Rao and Scott's first-order correction.
    expected = np.maximum(expected[tested], df)
    frame["strength"] = np.sqrt(np.clip((statistic - expected) / max_statistic[tested], 0, 1))
    design_df = min(count_degrees_of_freedom(table), 1e9)
    frame["p_value"] = fdtrc(df, df * design_df, statistic / expected)
    frame["flagged"] = (frame["p_value"] * len(frame) < 0.01) & (
        frame["strength"] > _MIN_FLAGGED_STRENGTH
    )
    return frame.sort_values("strength", ascending=False, ignore_index=True)


def _sum_blocks(matrix: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.add.reduceat(np.add.reduceat(matrix, offsets), offsets, axis=1)


def _estimate_product_variances(
    table: EncodedTable, residuals: np.ndarray, weights: np.ndarray, products: np.ndarray
) -> np.ndarray:
    """Return the variance of each of the ``products`` between sampling units, ignoring strata."""
    if table.sampling_units is None:
        return (residuals.T * weights) ** 2 @ residuals**2
    groups = pd.Series(weights).groupby(table.sampling_units[:, 1]).indices.values()
    shares = weights / max(weights.sum(), 1e-300)
    squares = np.zeros(products.shape)
    for rows in groups:
        own = (residuals[rows].T * weights[rows]) @ residuals[rows]
        squares += (own - shares[rows].sum() * products) ** 2
    return squares * len(groups) / max(len(groups) - 1, 1)


def _find_banded_pairs(table: EncodedTable) -> Iterator[tuple[tuple[int, int], float, int]]:
    """Yield the sorted columns, the rows and the levels, where levels are ranges of a number."""
    schema = table.schema
    numbers = pd.DataFrame(table.values[:, schema.numeric])[table.row_weights > 0]
    for j, column in enumerate(schema.columns):
        if len(column.levels) < 2 or numbers.empty:
            continue
        groups = numbers.groupby(table.values[table.row_weights > 0, j])
        lower, upper = (
            np.sort(bounds.to_numpy(), axis=0) for bounds in (groups.min(), groups.max())
        )
        # Separate clusters also have disjoint ranges, but those do not touch.
        gaps = lower[1:] - upper[:-1]
        max_gaps = [
            max(_MAX_BAND_GAP * c.scale, 1.5 * c.resolution)
            for c in schema.get_columns(schema.numeric)
        ]
        for other in schema.numeric[
            ((gaps >= 0) & (gaps <= max_gaps)).all(axis=0) & (len(gaps) > 0)
        ]:
            n_rows = table.row_weights @ ~table.missing[:, [j, other]].any(axis=1)
            yield (min(j, other), max(j, other)), n_rows, len(lower)


def _compute_residuals(
    table: EncodedTable, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a cluster's Pearson residuals (0 if missing), and each column's offset and rank."""
    parts, ranks = [], []
    for j, column in enumerate(table.schema.columns):
        observed, cells = ~table.missing[:, j], np.nan_to_num(table.values[:, j])
        total = max(weights @ observed, 1e-300)
        if column.levels:
            indicators = (cells[:, None] == np.arange(len(column.levels))) & observed[:, None]
            indicators = indicators[:, weights @ indicators >= _MIN_LEVEL_ROWS]
            shares = weights @ indicators / max(weights @ indicators.any(axis=1), 1e-300)
            part = (indicators - shares) / np.sqrt(shares) * indicators.any(axis=1, keepdims=True)
            parts.append(part if part.shape[1] else np.zeros((len(cells), 1)))
            ranks.append(max(part.shape[1] - 1, 0))
        else:
            centred = (cells - weights @ cells / total) / column.scale * observed
            sd = np.sqrt(weights @ centred**2 / total)
            parts.append(centred[:, None] / sd if sd > 1e-9 else np.zeros((len(cells), 1)))
            ranks.append(int(sd > 1e-9))
    return (
        np.hstack(parts),
        np.cumsum([0, *(part.shape[1] for part in parts[:-1])]),
        np.array(ranks),
    )
