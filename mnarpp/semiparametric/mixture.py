"""A fitted kernel mixture: its parameters, and membership probabilities for any rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mnarpp.semiparametric.grid import Grid, apply_kernel
from mnarpp.semiparametric.mm import MIN_PROBABILITY, compute_log_terms, normalize_log_joint


@dataclass(frozen=True, eq=False)
class KernelMixture:
    """A grid and the weighted (slot, cluster) counts on it."""

    grid: Grid
    counts: np.ndarray

    @property
    def cluster_sizes(self) -> np.ndarray:
        return np.maximum(self.counts[-1], MIN_PROBABILITY)

    @property
    def mixing_weights(self) -> np.ndarray:
        return self.cluster_sizes / self.cluster_sizes.sum()

    @property
    def missing_rates(self) -> np.ndarray:
        """(cluster, column): the probability that a cell is missing."""
        return np.minimum(self.counts[self.grid.missing_slots] / self.cluster_sizes, 1.0).T

    @property
    def observed_counts(self) -> np.ndarray:
        """(cluster, column): the total weight of the observed cells."""
        columns = range(len(self.grid.n_levels))
        return np.column_stack([self.counts[self.grid.get_slots(j)].sum(axis=0) for j in columns])

    def compute_distribution(self, column: int) -> np.ndarray:
        """Return a column's (cluster, grid point) densities or (cluster, level) probabilities.

        Both are conditional on the cell being observed.
        """
        counts = self.counts[self.grid.get_slots(column)]
        shares = counts / np.maximum(counts.sum(axis=0), MIN_PROBABILITY**2)
        if self.grid.n_levels[column]:
            return shares.T
        return apply_kernel(shares).T / self.grid.steps[column]

    def compute_quantiles(self, column: int, probabilities: Sequence[float]) -> np.ndarray:
        """Return (cluster, probability) quantiles of a column's observed values, unsmoothed."""
        slots = self.grid.get_slots(column)
        edges = self.grid.point_values[slots] + self.grid.steps[column] / 2
        cumulative = np.cumsum(self.counts[slots], axis=0).T
        return np.array(
            [np.interp(np.multiply(probabilities, c[-1]), c, edges) for c in cumulative]
        )

    def compute_membership(self, values: np.ndarray) -> np.ndarray:
        """Return the (row, cluster) posterior probabilities."""
        log_terms = np.ascontiguousarray(compute_log_terms(self.grid, self.counts).T)
        log_joint = np.tile(log_terms[:, -1:], len(values))
        # True for grid points within about one bandwidth of a fitted value.
        is_supported = np.convolve(self.counts.sum(axis=1), np.ones(5), "same") > 0
        for column in range(values.shape[1]):
            cells = values[:, column]
            slots, shares = self.grid.compute_stencil(column, cells)
            column_terms = np.einsum("kei,ei->ki", log_terms.take(slots, axis=1), shares)
            if not self.grid.n_levels[column]:
                outside = ~is_supported[slots[1]] & ~np.isnan(cells)
                if outside.any():
                    column_terms[:, outside] = self._compute_rank_terms(column, slots[1, outside])
            log_joint += column_terms
        normalize_log_joint(log_joint)
        return log_joint.T

    def _compute_rank_terms(self, column: int, points: np.ndarray) -> np.ndarray:
        """Return the log share of each cluster that lies among the √n values nearest in rank.

        This replaces the density at grid ``points`` far from all fitted values. There the density
        is a kernel's tail, which would assign the row with probability 1 to the cluster of the
        nearest value, regardless of its other columns.
        """
        slots = self.grid.get_slots(column)
        cumulative = np.cumsum(self.counts[slots], axis=0)
        ranks = cumulative.sum(axis=1)
        width = min(np.sqrt(ranks[-1]), ranks[-1])
        start = (ranks[points - slots.start] - width / 2).clip(0, ranks[-1] - width)
        window_counts = np.array(
            [np.interp(start + width, ranks, c) - np.interp(start, ranks, c) for c in cumulative.T]
        )
        # A pseudo-count of one row, split by the mixing weights, keeps every probability positive.
        return np.log((window_counts + self.mixing_weights[:, None]) / self.cluster_sizes[:, None])
