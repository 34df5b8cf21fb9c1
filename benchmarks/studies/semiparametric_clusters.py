"""How often four rules select the true number of clusters.

Run from the repository root: python -m benchmarks.studies.semiparametric_clusters
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

import mnarpp as mp
from mnarpp.semiparametric.bandwidth import compute_default_bandwidths
from mnarpp.semiparametric.latent_classes import compute_binnings, fit_latent_classes
from mnarpp.semiparametric.multistart import START_TOLERANCE, fit_mixture
from mnarpp.semiparametric.quantiles import bin_columns, compute_column_scales
from tests.support.scenarios import simulate_hospital, simulate_poster, simulate_self_masked

CANDIDATES = range(1, 7)
N_FOLDS = 5


def simulate_distant_cluster(seed):
    scenario = simulate_poster(500, seed=seed)
    scenario.values[:25] += 12
    return scenario


DESIGNS = {
    "normal": (2, partial(simulate_poster, 500, noise="normal")),
    "student": (2, partial(simulate_poster, 500, noise="student")),
    "skewed": (2, partial(simulate_poster, 500, noise="skewed")),
    "distant": (3, simulate_distant_cluster),
    "self-masked": (3, partial(simulate_self_masked, 500)),
    "hospital-500": (4, partial(simulate_hospital, 500, correlation=0.0)),
    "hospital-1000": (4, partial(simulate_hospital, 1000, correlation=0.0)),
}


def select_by_default_rule(values, seed):
    return mp.fit_semiparametric(values, CANDIDATES, seed=seed, progress=False).n_clusters


def select_by_binned_bic(values, seed):
    row_weights, rng = np.ones(len(values)), np.random.default_rng(seed)
    cuts = compute_binnings(len(values))[0]
    codes, n_levels = bin_columns(values, np.zeros(values.shape[1], int), row_weights, cuts)
    bics = [fit_latent_classes(codes, n_levels, row_weights, k, 40, rng).bic for k in CANDIDATES]
    return CANDIDATES[np.argmin(bics)]


def select_by_gaussian_bic(values, seed):
    specs = [
        mp.Mixture(k, mechanism="MNARzj", covariance="diag", structure="basic") for k in CANDIDATES
    ]
    bics = [mp.fit(spec, values, seed=seed, progress=False).bic for spec in specs]
    return CANDIDATES[np.argmin(bics)]


def select_by_held_out_likelihood(values, seed):
    rng = np.random.default_rng(seed)
    folds = rng.permutation(len(values)) % N_FOLDS
    scores = [
        sum(score_fold(values[folds != f], values[folds == f], k, rng) for f in range(N_FOLDS))
        for k in CANDIDATES
    ]
    return CANDIDATES[np.argmax(scores)]


def score_fold(training, held_out, n_clusters, rng):
    """Return the unsmoothed log-likelihood, with one pseudo-row per cluster to keep it finite."""
    n_levels, row_weights = np.zeros(training.shape[1], int), np.ones(len(training))
    bandwidths = compute_default_bandwidths(training, n_levels, row_weights, len(training))
    mixture = fit_mixture(
        training, n_levels, row_weights, bandwidths, n_clusters, 10, rng, START_TOLERANCE
    ).mixture
    scales, observed_counts = (
        compute_column_scales(training, n_levels, row_weights),
        mixture.observed_counts,
    )
    log_joint = np.tile(np.log(mixture.mixing_weights), (len(held_out), 1))
    for j, cells in enumerate(held_out.T):
        points = mixture.grid.point_values[mixture.grid.get_slots(j)]
        density = np.column_stack(
            [np.interp(cells, points, d) for d in mixture.compute_distribution(j)]
        )
        cauchy_density = stats.cauchy.pdf(cells[:, None], np.nanmedian(training[:, j]), scales[j])
        observed = observed_counts[:, j] * density + cauchy_density / 2
        missing = mixture.cluster_sizes - observed_counts[:, j] + 0.5
        counts = np.where(np.isnan(cells[:, None]), missing, observed)
        log_joint += np.log(counts / (mixture.cluster_sizes + 1))
    return special.logsumexp(log_joint, axis=1).sum()


RULES = {
    "default": select_by_default_rule,
    "binned-bic": select_by_binned_bic,
    "held-out": select_by_held_out_likelihood,
    "gaussian-bic": select_by_gaussian_bic,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    options = parser.parse_args()
    warnings.simplefilter("ignore", mp.MnarppWarning)
    rows = {}
    for design in options.designs:
        true_count, simulate = DESIGNS[design]
        for rule in options.rules:
            selected = [
                RULES[rule](simulate(seed=seed).values, seed) for seed in range(options.seeds)
            ]
            rows[design, true_count, rule] = [selected.count(k) for k in CANDIDATES]
    table = pd.DataFrame(rows, CANDIDATES).T.rename_axis(["design", "true K", "rule"])
    print(table.to_string())


if __name__ == "__main__":
    main()
