"""Selection of the number of semiparametric clusters."""

from typing import Any

import numpy as np
import pandas as pd

from mnarpp.messages import Message, Option, create_info
from mnarpp.parallel import WorkerPool
from mnarpp.progress import create_progress_bar
from mnarpp.semiparametric.latent_classes import (
    LatentClassFit,
    compute_binnings,
    fit_latent_classes,
)
from mnarpp.semiparametric.quantiles import bin_columns


def rank_candidates(
    values: np.ndarray,
    n_levels: np.ndarray,
    row_weights: np.ndarray,
    candidates: list[int],
    n_starts: int,
    seed: int,
    executor: Any,
    progress: bool,
) -> pd.DataFrame:
    """Score latent class models of quantile bins, for each candidate number of clusters.

    Binning weakens the evidence for a cluster while the BIC penalizes every bin, so the BIC misses
    small clusters. The Hannan–Quinn criterion, whose penalty is smaller, is used instead. Binning
    can merge clusters but cannot create them, so the scores returned are those of the binning that
    selects more clusters.
    """
    binnings = compute_binnings(row_weights.sum())[: 1 if n_levels.all() else 2]
    tables = []
    n_fits = len(binnings) * len(candidates)
    with create_progress_bar(n_fits, "Number of clusters", progress) as bar:
        for tail_bins, cuts in enumerate(binnings):
            codes, n_codes = bin_columns(values, n_levels, row_weights, cuts)
            context = (codes, n_codes, row_weights, n_starts, seed)
            with WorkerPool(context, executor) as workers:
                fits = workers.map(_fit_candidate, candidates, bar)
            table = pd.DataFrame(fits, pd.Index(candidates, name="n_clusters"))
            delta_hqc = table["hqc"] - table["hqc"].min()
            tables.append(
                table.assign(delta_hqc=delta_hqc, n_bins=len(cuts) + 1, tail_bins=bool(tail_bins))
            )
    return max(tables, key=lambda table: table["hqc"].idxmin())


def _fit_candidate(context: tuple, n_clusters: int) -> LatentClassFit:
    codes, n_levels, row_weights, n_starts, seed = context
    rng = np.random.default_rng([seed, n_clusters])
    return fit_latent_classes(codes, n_levels, row_weights, n_clusters, n_starts, rng)


def check_cluster_count(evidence: pd.DataFrame) -> list[Message]:
    """Note when the evidence does not determine the number of clusters."""
    chosen, notes = int(evidence["hqc"].idxmin()), []
    if chosen == evidence.index[-1]:
        text = (
            t"The largest candidate number of clusters, {chosen}, was chosen, so more may fit "
            t"better. Widen the range, and check that no columns are related within clusters: "
            t"such a relation is explained with extra clusters."
        )
        notes.append(create_info(text, "range_boundary"))
    differences = evidence["delta_hqc"].drop(chosen)
    if (difference := float(differences.min())) < 6:
        runner_up = int(differences.idxmin())
        text = (
            t"The data hardly separate {Option('n_clusters', chosen)} from {runner_up}: their HQCs "
            t"differ by {difference:.1f}. Inspect both."
        )
        notes.append(create_info(text, "small_lead"))
    elif (by_bic := int(evidence["bic"].idxmin())) != chosen:
        text = t"The stricter BIC would choose {Option('n_clusters', by_bic)}. Inspect both."
        notes.append(create_info(text, "criteria_disagree"))
    return notes
