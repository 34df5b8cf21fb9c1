"""Approximate posterior draws around a point estimate."""

from dataclasses import replace
from itertools import batched

import numpy as np

from mnarpp.data.subsampling import sample_stratified_rows
from mnarpp.data.table import EncodedTable
from mnarpp.model.declarations import Arrays
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.space import ParameterSpace
from mnarpp.parallel import map_with_resources, raise_if_cancelled
from mnarpp.results.laplace import LaplaceApproximation, compute_hessian, copy_for_threads
from mnarpp.results.parameter_draws import ParameterDraws

#: The Hessian takes one pass for each parameter. With more, the weighted bootstrap is cheaper.
MAX_LAPLACE_PARAMETERS = 600
_MAX_ROWS, _EM_STEPS = 20_000, 12
#: Coordinates are standardized, so no direction is taken to be wider than a column.
_MIN_CURVATURE = 1.0
_MAX_CONTRACTIONS, _CONTRACTION = 20, 0.7


def sample_parameter_draws(
    space: ParameterSpace, arrays: Arrays, table: EncodedTable, n: int, rng: np.random.Generator
) -> ParameterDraws:
    """Return ``n`` sets of variables around the estimate ``arrays``."""
    table = replace(table, row_weights=table.effective_weights)
    is_small = space.size <= MAX_LAPLACE_PARAMETERS
    if is_small and table.n_rows > _MAX_ROWS:
        table = sample_stratified_rows(table, _MAX_ROWS, rng)
    sample_vectors = _sample_laplace if is_small else _sample_weighted_bootstrap
    with np.errstate(all="ignore"):
        vectors = sample_vectors(space, table, space.compute_vector(arrays), n, rng)
    return ParameterDraws(space, space.compute_variables(vectors, table))


def _sample_laplace(
    space: ParameterSpace, table: EncodedTable, mode: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    log_posterior, gradient = LogPosterior(space, table, "map", mode=mode), np.empty(len(mode))
    if not np.isfinite(hessian := compute_hessian(log_posterior, mode)).all():
        return _sample_weighted_bootstrap(space, table, mode, n, rng)
    root = LaplaceApproximation.from_hessian(hessian, _MIN_CURVATURE).root
    peak = log_posterior.evaluate_density(mode, gradient)
    mode_gradient, vectors = gradient.copy(), np.tile(mode, (n, 1))
    for vector, noise in zip(vectors, rng.standard_normal(vectors.shape), strict=True):
        # A posterior that is curved, as with slopes, has almost no mass where a long straight step
        # ends. Such a step is shortened until the density falls by at most three times the
        # quadratic's prediction.
        step, max_decrease = root @ noise, 3 * (noise @ noise / 2) + 3
        for _ in range(_MAX_CONTRACTIONS):
            value = log_posterior.evaluate_density(mode + step, gradient)
            if peak + mode_gradient @ step - value <= max_decrease:
                vector += step
                break
            step *= _CONTRACTION
    return vectors


def _sample_weighted_bootstrap(
    space: ParameterSpace, table: EncodedTable, mode: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Take EM steps from the mode under random row weights (Newton and Raftery, 1994)."""
    copies = copy_for_threads(LogPosterior(space, table, "map", mode=mode))
    # A frequency stands for that many rows, while a survey weight belongs to one.
    counts = np.maximum(table.row_counts, 1e-300)

    def run_em_steps(log_posterior: LogPosterior, row_weights: np.ndarray) -> np.ndarray:
        raise_if_cancelled()
        log_posterior.likelihood.set_row_weights(row_weights)
        vector, (gradient, updated) = mode, np.empty((2, len(mode)))
        for _ in range(_EM_STEPS):
            log_posterior.evaluate_density(vector, gradient)
            log_posterior.compute_m_step(updated)
            if not np.isfinite(updated).all():
                break
            vector = np.clip(updated, space.layout.lower, space.layout.upper)
        return vector

    # Batches bound the memory that the weights take.
    weights = (table.row_weights * rng.gamma(counts) / counts for _ in range(n))
    batches = batched(weights, 4 * len(copies), strict=False)
    return np.vstack([map_with_resources(run_em_steps, copies, batch) for batch in batches])
