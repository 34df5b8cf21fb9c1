"""Multi-start MM: all starts run to a loose tolerance, and the best few run to convergence."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mnarpp.semiparametric.grid import Grid
from mnarpp.semiparametric.mixture import KernelMixture
from mnarpp.semiparametric.mm import run_m_step, run_mm
from mnarpp.semiparametric.quantiles import compute_column_scales

#: The increase of the objective per row at which starts are ranked.
START_TOLERANCE = 1e-5
#: The increase of the objective per row at which the best starts have converged.
FINAL_TOLERANCE = 1e-9
#: The number of best starts that run to the final tolerance.
N_FINAL_RUNS = 3
#: Starts whose objectives per row differ by less than this count as the same solution.
SAME_SOLUTION_TOLERANCE = 2e-4
#: A table with more rows runs its starts on a subsample of this size.
MAX_START_ROWS = 10_000
#: The limits of a batch: the number of runs, and the number of elements in each array.
MAX_BATCH_RUNS, MAX_BATCH_ELEMENTS = 32, 2_000_000


class Solution(NamedTuple):
    """The best run, with its clusters in order of decreasing mixing weight."""

    mixture: KernelMixture
    history: np.ndarray
    converged: bool
    n_starts_at_best: int

    @property
    def objective(self) -> float:
        return float(self.history[-1])


def split_into_batches(n_runs: int, design: sparse.csr_array, n_clusters: int) -> list[range]:
    """Split run indices into batches that are small enough to vectorize."""
    size = int(np.clip(MAX_BATCH_ELEMENTS // (max(design.shape) * n_clusters), 1, MAX_BATCH_RUNS))
    return [range(start, min(start + size, n_runs)) for start in range(0, n_runs, size)]


def smooth_membership(membership: np.ndarray) -> np.ndarray:
    """Mix with the uniform distribution (weight 0.1), because MM cannot change a zero count."""
    return 0.9 * membership + 0.1 / membership.shape[1]


def fit_mixture(
    values: np.ndarray,
    n_levels: np.ndarray,
    row_weights: np.ndarray,
    bandwidths: np.ndarray,
    n_clusters: int,
    n_starts: int,
    rng: np.random.Generator,
    tolerance: float = FINAL_TOLERANCE,
    report_progress: Callable[[int], object] = lambda n_starts: None,
) -> Solution:
    """Maximize the smoothed likelihood. ``row_weights`` must be positive.

    ``report_progress`` is called after each batch with its number of starts.
    """
    grid = Grid.from_values(values, n_levels, bandwidths)
    design = grid.create_design(values)
    batch_weights = row_weights[:, None]

    if len(values) > MAX_START_ROWS:
        rows = _sample_rows(values, rng)
        pilot = fit_mixture(
            values[rows],
            n_levels,
            row_weights[rows],
            bandwidths * (len(values) / len(rows)) ** 0.2,
            n_clusters,
            n_starts,
            rng,
            START_TOLERANCE,
            report_progress,
        )
        n_at_best = pilot.n_starts_at_best
        membership = smooth_membership(pilot.mixture.compute_membership(values))
        counts = run_m_step(design, batch_weights, membership[..., None])
    else:
        scales = compute_column_scales(values, n_levels, row_weights)
        objectives_per_row = np.empty(0)
        counts, best_objectives = np.empty((grid.n_slots, n_clusters, 0)), np.empty(0)
        for batch in split_into_batches(n_starts, design, n_clusters):
            membership = _initialize_membership(
                values, scales, row_weights, n_clusters, len(batch), rng
            )
            initial_counts = run_m_step(design, batch_weights, membership)
            runs = run_mm(grid, design, batch_weights, initial_counts, START_TOLERANCE)
            objectives_per_row = np.r_[objectives_per_row, runs.objective / row_weights.sum()]
            counts = np.dstack([counts, runs.counts])
            best_objectives = np.r_[best_objectives, runs.objective]
            best_indices = np.argsort(-best_objectives, kind="stable")[:N_FINAL_RUNS]
            counts, best_objectives = counts[..., best_indices], best_objectives[best_indices]
            report_progress(len(batch))
        threshold = objectives_per_row.max() - SAME_SOLUTION_TOLERANCE
        n_at_best = int((objectives_per_row > threshold).sum())

    final = run_mm(grid, design, batch_weights, counts, tolerance)
    best = final.objective.argmax()
    counts = final.counts[..., best]
    mixture = KernelMixture(grid, counts[:, np.argsort(-counts[-1], kind="stable")])
    return Solution(mixture, final.history[:, best], bool(final.converged[best]), n_at_best)


def _sample_rows(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return random row indices that include at least one observed value of each column."""
    required = np.unique(np.isnan(values).argmin(axis=0))
    others = rng.permutation(np.delete(np.arange(len(values)), required))
    return np.sort(np.r_[required, others[: MAX_START_ROWS - len(required)]])


def _initialize_membership(
    values: np.ndarray,
    scales: np.ndarray,
    row_weights: np.ndarray,
    n_clusters: int,
    n_runs: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Assign each row to the nearest of ``n_clusters`` centres, sampled as in k-means++."""
    distances = np.empty((n_clusters, n_runs, len(values)))
    sampling_weights = np.tile(row_weights, (n_runs, 1))
    for cluster in range(n_clusters):
        cumulative = np.cumsum(sampling_weights, axis=1)
        centres = (cumulative < rng.random((n_runs, 1)) * cumulative[:, -1:]).sum(axis=1)
        distances[cluster] = sum(_iterate_column_distances(values, scales, centres))
        sampling_weights = row_weights * distances[: cluster + 1].min(axis=0)
    is_nearest = distances == distances.min(axis=0)
    return smooth_membership((is_nearest / is_nearest.sum(axis=0)).transpose(2, 0, 1))


def _iterate_column_distances(
    values: np.ndarray, scales: np.ndarray, centres: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield each column's (run, row) squared distances from the rows indexed by ``centres``."""
    for cells, scale in zip(values.T, scales, strict=True):
        differences = np.abs(cells - cells[centres, None])
        if np.isnan(scale):
            distances = 2.0 * (differences > 0)
        else:
            # Without the cap, every start would select outliers as its centres.
            distances = (np.minimum(differences, 4 * scale) / scale) ** 2
        missing = np.isnan(cells)
        yield np.where(np.isnan(differences), 2.0 * (missing != missing[centres, None]), distances)
