"""Giving each cluster the same label in two partitions, or in every draw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.results.parameter_draws import ParameterDraws

_ROWS_PER_CLUSTER = 48


class LabelMatch(NamedTuple):
    """The agreement of two partitions of the same rows."""

    contingency: np.ndarray  # (cluster, cluster): the weight of the rows in each pair
    order: np.ndarray  # the second partition's cluster for each of the first's
    moved_share: float  # of the rows that the best relabelling leaves in another cluster


def match_labels(
    first: np.ndarray, second: np.ndarray, row_weights: np.ndarray, k: int
) -> LabelMatch:
    contingency = np.bincount(first * k + second, row_weights, k * k).reshape(k, k)
    order = solve_assignment(contingency)
    moved_share = 1 - contingency[np.arange(k), order].sum() / contingency.sum()
    return LabelMatch(contingency, order, float(moved_share))


def solve_assignment(agreement: np.ndarray) -> np.ndarray:
    """Return the column for each row that maximizes the total agreement."""
    # Imported here because most point fits never need it.
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(agreement, maximize=True)[1]


def select_representative_rows(memberships: np.ndarray, n_per_cluster: int) -> np.ndarray:
    """Return rows that represent every column of (row, cluster) weights equally."""
    quantiles = (np.arange(n_per_cluster) + 0.5) / n_per_cluster
    cumulative = np.cumsum(memberships, axis=0).T
    return np.unique([np.searchsorted(own, quantiles * own[-1]) for own in cumulative])


def compute_label_permutations(
    draws: ParameterDraws, table: EncodedTable, references: Sequence[np.ndarray], modes: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the (draw, cluster) order of each draw's clusters, and the share that switched.

    Each draw is matched to the reference memberships of its mode, as in Stephens (2000) but by
    least squares, and each reference to the first. Matching all draws to the first would split a
    mode whose clusters agree equally with two labellings.
    """
    orders, n_unswitched = np.zeros((len(draws), draws.space.n_clusters), int), 0
    row_weights = table.row_weights[:, None]
    for mode, reference in enumerate(references):
        indices = np.flatnonzero(modes == mode)
        if mode:
            reference = reference[:, solve_assignment((references[0] * row_weights).T @ reference)]
        rows = select_representative_rows(reference * row_weights, _ROWS_PER_CLUSTER)
        if len(target := reference[rows].T) > 1:
            by_draw = draws.iterate_responsibilities(table.take_rows(rows), indices)
            orders[indices] = [solve_assignment(target @ own) for own in by_draw]
        n_unswitched += int(np.unique(orders[indices], axis=0, return_counts=True)[1].max())
    return orders, float(1 - n_unswitched / len(draws))
