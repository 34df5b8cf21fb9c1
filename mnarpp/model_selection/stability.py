"""How well each cluster recurs when the rows are resampled (Hennig, 2007)."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.sampling_design import resample_row_weights
from mnarpp.exceptions import InputError
from mnarpp.inference.alignment import match_labels
from mnarpp.inference.em.estimation import fit_table, start_from_fits
from mnarpp.limits import MAX_DRAWS, MAX_STARTS
from mnarpp.model.likelihood import Likelihood
from mnarpp.parallel import WorkerPool, count_available_cores
from mnarpp.progress import create_progress_bar
from mnarpp.results.fit import Fit
from mnarpp.validation import resolve_seed, validate_integer

_DISSOLVED, _RECOVERED = 0.5, 0.75


def compute_stability(
    result: Any,
    *,
    n_bootstrap: int = 100,
    n_starts: int = 5,
    executor: Any = None,
    seed: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Refit to bootstrap samples, and compare each cluster with the most similar refitted one.

    Parameters
    ----------
    result
        A Fit, or a Posterior, whose mode is refitted. The structure is kept. Under a survey
        design, sampling units are resampled within strata.
    n_bootstrap
        The number of samples.
    n_starts
        The number of random starts for each, which compete with a start at ``result``.
    executor, progress
        As for :func:`search`.
    seed
        By default the result's own.

    Returns
    -------
    pandas.DataFrame
        By cluster: the mean Jaccard index ``jaccard`` among the sampled rows, and the shares of the
        samples in which it is ``recovered`` (above 0.75) and ``dissolved`` (0.5 or less).
    """
    fit = result if isinstance(result, Fit) else getattr(result, "fit", None)
    if not isinstance(fit, Fit):
        raise InputError(
            t"compute_stability takes a Fit, or a Posterior from mp.sample, not "
            t"{type(result).__name__}.",
            "invalid_result",
        )
    n_bootstrap = validate_integer("n_bootstrap", n_bootstrap, maximum=MAX_DRAWS)
    n_starts = validate_integer("n_starts", n_starts, maximum=MAX_STARTS)
    seed = result.seed if seed is None else resolve_seed(seed)
    shared = fit.detach_table(), fit.table, result.labels.to_numpy(), n_starts
    cores = count_available_cores() if Likelihood(fit.space, fit.table).benefits_from_threads else 1
    with (
        WorkerPool(shared, executor, cores) as pool,
        create_progress_bar(n_bootstrap, "Stability", progress) as bar,
    ):
        seeds = np.random.SeedSequence(seed).generate_state(n_bootstrap).tolist()
        indices = pd.DataFrame(pool.map(_compute_jaccard_indices, seeds, bar))
    columns = {
        "jaccard": indices.mean(),
        "recovered": (indices > _RECOVERED).sum() / indices.count(),
        "dissolved": (indices <= _DISSOLVED).sum() / indices.count(),
    }
    return pd.DataFrame(columns).rename_axis("cluster")


def _compute_jaccard_indices(shared: tuple[Any, ...], seed: int) -> np.ndarray:
    """Return each cluster's index in one sample, and NaN if the sample has none of its rows."""
    estimate, table, labels, n_starts = shared
    fit, weights = (
        estimate.attach_table(table),
        resample_row_weights(table, np.random.default_rng(seed)),
    )
    rows = np.flatnonzero(weights)
    sample = replace(table.take_rows(rows), row_weights=weights[rows])
    method = "map" if fit.method == "map" else "ml"
    refit = fit_table(fit.space.spec, sample, method, n_starts, seed, False, start_from_fits(fit))
    shared_rows = match_labels(
        labels[rows],
        refit.responsibilities.argmax(axis=1),
        table.row_weights[rows],
        fit.spec.n_clusters,
    ).contingency
    sizes = shared_rows.sum(axis=1)
    unions = sizes[:, None] + shared_rows.sum(axis=0) - shared_rows
    return np.where(sizes > 0, (shared_rows / np.maximum(unions, 1e-300)).max(axis=1), np.nan)
