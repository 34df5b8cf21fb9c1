"""Stochastic EM with one Gibbs sweep for each iteration (Biernacki et al., 2021)."""

from typing import Any

import numpy as np

from mnarpp.inference.em.iteration import EMResult
from mnarpp.model.generation import sample_categorical, sample_nodes
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.parallel import raise_if_cancelled

BURN_IN, AVERAGED_ITERATIONS = 100, 400


def run_stochastic_em(
    marginal: LogPosterior, start: np.ndarray, rng: np.random.Generator, bar: Any
) -> EMResult:
    """Sample the missing Gaussian cells, then the clusters, then maximize; return the mean iterate.

    Missing levels and counts stay summed out, which costs nothing and adds no noise. Transforms
    and tails stay at ``start``, because their Newton steps are stable only with backtracking.
    """
    space, table = marginal.space, marginal.table
    complete = LogPosterior(space, table, "ml", has_nodes=True)
    log_indicators = np.where(np.eye(space.n_clusters, dtype=bool), 0.0, -np.inf)
    x, gradient, total = start.copy(), np.empty(space.size), np.zeros(space.size)
    labels = sample_categorical(rng, marginal.compute_rows(x).component_responsibilities)
    bar.total += BURN_IN + AVERAGED_ITERATIONS
    for iteration in range(BURN_IN + AVERAGED_ITERATIONS):
        raise_if_cancelled()
        nodes = sample_nodes(space, space.constrain_vector(x), table, labels, rng)
        complete.likelihood.set_nodes(nodes)
        labels = sample_categorical(rng, complete.compute_rows(x).component_responsibilities)
        complete.evaluate_density(x, gradient, log_indicators[:, labels % space.n_clusters])
        complete.compute_m_step(updated := np.empty_like(x))
        updated = np.clip(updated, space.layout.lower, space.layout.upper)
        updated[space.shape_coordinates] = start[space.shape_coordinates]
        # Without a prior, a cluster that empties or collapses by chance would never recover.
        complete.evaluate_density(updated, gradient, log_indicators[:, labels % space.n_clusters])
        sizes = complete.likelihood.state.statistics.cluster_sizes
        if sizes.min() > 0 and not len(complete.find_collapsed_columns()):
            x = updated
        total += x * (iteration >= BURN_IN)
        bar.update()
    x = total / AVERAGED_ITERATIONS
    value = marginal.evaluate_density(x, gradient)
    collapsed = bool(len(marginal.find_collapsed_columns()))
    return EMResult(x, [value], bool(np.isfinite(value)), collapsed, marginal.log_likelihood)
