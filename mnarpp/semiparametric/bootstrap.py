"""The bootstrap of a semiparametric fit."""

from typing import Any

import numpy as np

from mnarpp.limits import validate_result_size
from mnarpp.messages import Option
from mnarpp.parallel import WorkerPool
from mnarpp.progress import create_progress_bar
from mnarpp.semiparametric.mixture import KernelMixture
from mnarpp.semiparametric.multistart import split_into_batches
from mnarpp.semiparametric.resampling import fit_resamples


def run_bootstrap(
    mixture: KernelMixture,
    values: np.ndarray,
    row_weights: np.ndarray,
    has_frequencies: bool,
    n_bootstrap: int,
    seed: int,
    executor: Any,
    progress: bool,
) -> tuple[np.ndarray, int]:
    """Return aligned (replicate, slot, cluster) counts, and how many did not converge."""
    if not n_bootstrap:
        return np.empty((0, *mixture.counts.shape)), 0
    hint = t"Lower {Option('n_bootstrap')} or increase {Option('bandwidth')}."
    validate_result_size("The bootstrap", n_bootstrap * mixture.counts.size, hint)
    design, membership = mixture.grid.create_design(values), mixture.compute_membership(values)
    context = (mixture.grid, design, membership, row_weights, has_frequencies)
    seeds = np.random.SeedSequence(seed).spawn(n_bootstrap)
    batches = split_into_batches(n_bootstrap, design, len(mixture.cluster_sizes))
    tasks = [seeds[batch.start : batch.stop] for batch in batches]
    with (
        create_progress_bar(len(tasks), "Bootstrap", progress) as bar,
        WorkerPool(context, executor) as workers,
    ):
        counts, converged = zip(*workers.map(_fit_batch, tasks, bar), strict=True)
    return np.concatenate(counts), int((~np.concatenate(converged)).sum())


def _fit_batch(context: tuple, seeds: list[np.random.SeedSequence]) -> tuple[list, np.ndarray]:
    grid, design, membership, row_weights, has_frequencies = context
    return fit_resamples(grid, design, membership, row_weights, has_frequencies, seeds)
