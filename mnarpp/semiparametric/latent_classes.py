"""Evidence on the number of clusters, from latent class models of binned columns.

Binning preserves the clusters and the conditional independence of the columns. The result is a
latent class model under MNARzj, which has a likelihood and a parameter count. It is also the
semiparametric model with no continuous column, so the same algorithm fits it.
"""

from typing import NamedTuple

import numpy as np

from mnarpp.semiparametric.multistart import fit_mixture

#: The increase in log-likelihood per row at convergence, far below the penalty for one cluster.
TOLERANCE = 1e-7


class LatentClassFit(NamedTuple):
    """``hqc`` is the criterion of Hannan and Quinn (1979). For it and ``bic``, lower is better."""

    log_likelihood: float
    n_parameters: int
    bic: float
    hqc: float


def compute_binnings(n_rows: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantile levels of equal-frequency bins, without and with tail bins of √n rows.

    Equal-frequency bins cannot resolve a small cluster at any distance. Tail bins can, but they
    increase the penalty for every cluster and so miss weakly separated central ones. The latent
    class model is correctly specified under both.
    """
    n_bins, tail_probability = max(3, round(n_rows**0.2)), n_rows**-0.5
    cuts = np.arange(1, n_bins) / n_bins
    return cuts, np.sort(np.r_[tail_probability, cuts, 1 - tail_probability])


def fit_latent_classes(
    codes: np.ndarray,
    n_levels: np.ndarray,
    row_weights: np.ndarray,
    n_clusters: int,
    n_starts: int,
    rng: np.random.Generator,
) -> LatentClassFit:
    """Fit latent classes to categorical columns, with "missing" as one more level."""
    bandwidths = np.full(len(n_levels), np.nan)
    best = fit_mixture(
        codes, n_levels, row_weights, bandwidths, n_clusters, n_starts, rng, TOLERANCE
    )
    n_used_levels = np.count_nonzero(best.mixture.counts[:-1].sum(axis=1))
    n_parameters = int(n_clusters * (n_used_levels - len(n_levels) + 1) - 1)
    log_n = np.log(row_weights.sum())
    # The HQC penalty is at least 3: below 88 rows, 2 log log n would select too many clusters.
    penalties = np.array([log_n, 2 * np.log(max(log_n, np.exp(1.5)))])
    bic, hqc = (-2 * best.objective + n_parameters * penalties).tolist()
    return LatentClassFit(best.objective, n_parameters, bic, hqc)
