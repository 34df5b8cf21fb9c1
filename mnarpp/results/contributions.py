"""Mutual information between the cluster and each column's values and missingness."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mnarpp.data.table import EncodedTable
from mnarpp.messages import Message, Option, create_info
from mnarpp.results.summary import ReprMixin, Summary

_N_BINS = 8
#: A cluster is a missingness pattern when missingness has over this share of the information on it.
_MIN_PATTERN_SHARE = 0.5
#: Missingness that explains less than this share of the cluster entropy causes no note.
_MIN_INFORMATION = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Contributions(ReprMixin):
    """The share of the uncertainty about a row's cluster that each column removes on its own.

    The measure is mutual information over the entropy of the clusters, from 0 to 1. Dependent
    columns carry redundant information, so the shares can sum to more than 1.

    Attributes
    ----------
    columns
        For each column: ``values`` (of its observed cells) and ``gaps`` (of its missingness).
    clusters
        For each cluster against the rest: those summed over the columns, and ``share_from_gaps``.
    pattern_clusters
        The clusters that differ from the others more by missingness than by observed values.
    consider_ignorable
        The columns whose missingness is more informative than their values, unless ignorable.
    """

    columns: pd.DataFrame
    clusters: pd.DataFrame
    pattern_clusters: tuple[int, ...]
    consider_ignorable: tuple[object, ...]

    @property
    def notes(self) -> tuple[Message, ...]:
        if not (clusters := self.pattern_clusters):
            return ()
        if len(clusters) > 1:
            text = t"Clusters {clusters:list:99} differ from the others"
        else:
            text = t"Cluster {clusters:list} differs from the others"
        text += t" more by which cells are missing than by the observed values."
        if columns := self.consider_ignorable:
            text += (
                t" If {columns:list} are missing by design, as when a site skips a test, list "
                t"those columns as {Option('ignorable')}."
            )
        return (create_info(text, "pattern_clusters"),)

    def create_brief_summary(self) -> Summary:
        tables = {"By column": self.columns, "By cluster": self.clusters}
        fact = (
            "The share of the entropy of a row's cluster that is explained by a column's observed "
            "values ('values') or by its missingness ('gaps'). A cluster's shares are summed over "
            "the columns, so they can exceed 100%."
        )
        return Summary(
            "What separates the clusters",
            (fact,),
            {k: v.map("{:.0%}".format) for k, v in tables.items()},
            self.notes,
        )


def compute_contributions(
    table: EncodedTable, membership: np.ndarray, ignorable: tuple[object, ...]
) -> Contributions:
    """Measure each column's information on the cluster, given (row, cluster) ``membership``."""
    weighted = np.ascontiguousarray((membership * table.row_weights[:, None]).T)
    sizes = weighted.sum(axis=1)
    # The last axis is the source of information: observed values, then the missingness indicator.
    by_column, by_cluster = np.zeros((len(table.schema.columns), 2)), np.zeros((len(sizes), 2))
    for j, column in enumerate(table.schema.columns):
        observed, cells = ~table.mask[:, j], table.substituted.values[:, j]
        if not column.levels:
            cells = np.searchsorted(_compute_bin_edges(cells, table.row_weights), cells)
        codes = np.where(observed, cells + 1, 0).astype(int)
        counts = np.array([np.bincount(codes, row_weights, 2) for row_weights in weighted])
        indicator_counts = np.column_stack([counts[:, 0], counts[:, 1:].sum(axis=1)])
        for source, contingency in enumerate([counts[:, 1:], indicator_counts]):
            by_column[j, source] = _compute_mutual_information(contingency)
            one_vs_rest = np.stack([contingency, contingency.sum(axis=0) - contingency], axis=1)
            by_cluster[:, source] += _compute_mutual_information(one_vs_rest)

    by_column /= np.maximum(_compute_entropy(sizes), 1e-9)
    one_vs_rest_sizes = np.stack([sizes, sizes.sum() - sizes], axis=1)
    by_cluster /= np.maximum(_compute_entropy(one_vs_rest_sizes), 1e-9)[:, None]
    names = pd.Index(table.schema.names, name="column", tupleize_cols=False)
    order = np.argsort(-by_column.sum(axis=1), kind="stable")
    columns = pd.DataFrame(by_column, names, ["values", "gaps"]).iloc[order]
    cluster_index = pd.RangeIndex(len(sizes), name="cluster")
    clusters = pd.DataFrame(by_cluster, cluster_index, ["values", "gaps"])
    clusters["share_from_gaps"] = by_cluster[:, 1] / np.maximum(by_cluster.sum(axis=1), 1e-9)
    is_informative = columns["gaps"] > np.maximum(columns["values"], _MIN_INFORMATION)
    consider_ignorable = tuple(c for c in columns.index[is_informative] if c not in ignorable)
    pattern_clusters = np.flatnonzero(
        (clusters["share_from_gaps"] > _MIN_PATTERN_SHARE) & (clusters["gaps"] > _MIN_INFORMATION)
    )
    return Contributions(columns, clusters, tuple(pattern_clusters.tolist()), consider_ignorable)


def _compute_bin_edges(cells: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Return weighted quantiles of the observed cells, from at most 50,000 of them."""
    rows = np.flatnonzero(~np.isnan(cells) & (row_weights > 0))
    if not len(rows):
        return np.empty(0)
    rows, probabilities = rows[:: 1 + len(rows) // 50_000], np.arange(1, _N_BINS) / _N_BINS
    return np.quantile(cells[rows], probabilities, weights=row_weights[rows], method="inverted_cdf")


def _compute_entropy(counts: np.ndarray) -> np.ndarray:
    """Return the entropy of (..., a) counts times their total."""
    diagonal = counts[..., None] * np.eye(counts.shape[-1])
    return _compute_mutual_information(diagonal, correct_bias=False)


def _compute_mutual_information(counts: np.ndarray, correct_bias: bool = True) -> np.ndarray:
    """Return the mutual information of (..., a, b) contingency tables times their total count.

    ``correct_bias`` subtracts its expectation under independence, half the degrees of freedom.
    """
    counts = np.maximum(counts, 0)
    margins = counts.sum(axis=-1, keepdims=True), counts.sum(axis=-2, keepdims=True)
    row_totals, column_totals = margins
    total = np.maximum(row_totals.sum(axis=-2, keepdims=True), 1e-300)
    expected = row_totals * column_totals / total
    information = (counts * np.log((counts + 1e-300) / (expected + 1e-300))).sum(axis=(-2, -1))
    n_rows, n_columns = ((margin > 0.5).sum(axis=(-2, -1)) for margin in margins)
    degrees_of_freedom = np.maximum(n_rows - 1, 0) * np.maximum(n_columns - 1, 0)
    return np.maximum(information - correct_bias * degrees_of_freedom / 2, 0)
