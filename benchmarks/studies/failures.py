"""Model selection and imputation error when every candidate model is misspecified."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import mnarpp as mp
from benchmarks.studies.runner import create_rng

REPLICATES = 10
N_ROWS = 400
N_CLUSTERS = range(1, 4)
SEARCHES = {
    "MCAR": {"mechanisms": "MCAR"},
    "default": {},
    "basic": {"structure": "basic"},
    "all": {"mechanisms": "all"},
}
#: The last two columns are incomplete. Cluster means differ by 0 in column 0 and by 3 elsewhere.
SHIFTS, INCOMPLETE_COLUMNS = np.array([0, 3, 3, 3]), [2, 3]
CORRELATION = 0.4


def sample_mcar_mask(values, rng):
    return rng.random((len(values), 2)) < [0.15, 0.3]


def create_mar_mask_sampler(column):
    return lambda values, rng: (
        rng.random((len(values), 2)) < special.ndtr(stats.zscore(values[:, [column]]) - 1)
    )


def create_mnar_mask_sampler(link):
    return lambda values, rng: (
        rng.random((len(values), 2)) < link(stats.zscore(values[:, INCOMPLETE_COLUMNS]))
    )


def sample_paired_mask(values, rng):
    return np.repeat(rng.random((len(values), 1)) < 0.25, 2, axis=1)


#: Noise distribution and mask sampler. No mask depends directly on the cluster.
#: The keys seed the random number generator, so editing a key changes that scenario's results.
SCENARIOS = {
    "control: random gaps": (stats.norm(), sample_mcar_mask),
    "control: probit of the value": (
        stats.norm(),
        create_mnar_mask_sampler(lambda y: special.ndtr(y - 1)),
    ),
    "wrong link: levels off": (
        stats.norm(),
        create_mnar_mask_sampler(lambda y: 0.05 + 0.5 * (y > 0.3)),
    ),
    "wrong link: both tails": (
        stats.norm(),
        create_mnar_mask_sampler(lambda y: special.ndtr(0.7 * y**2 - 1.5)),
    ),
    "skewed, random gaps": (stats.lognorm(0.6), sample_mcar_mask),
    "driven by a non-separating column": (stats.norm(), create_mar_mask_sampler(0)),
    "driven by a separating column": (stats.norm(), create_mar_mask_sampler(1)),
    "random, but in pairs": (stats.norm(), sample_paired_mask),
}
#: These searches run only on the scenarios that they are meant to show.
RESTRICTED_SEARCHES = {
    "basic": list(SCENARIOS)[-3:],
    "all": ["control: probit of the value", "skewed, random gaps"],
}


def simulate_table(scenario, seed):
    """Return the complete table, its missing-value mask and the cluster labels."""
    rng, (noise, sample_mask) = create_rng("failures", scenario, seed), SCENARIOS[scenario]
    labels = (rng.random(N_ROWS) < 0.4).astype(int)
    normal = rng.multivariate_normal(
        np.zeros(4), CORRELATION + (1 - CORRELATION) * np.eye(4), N_ROWS
    )
    errors = (noise.ppf(special.ndtr(normal)) - noise.mean()) / noise.std()
    complete = np.outer(labels, SHIFTS) + errors
    missing_mask = np.zeros(complete.shape, bool)
    missing_mask[:, INCOMPLETE_COLUMNS] = sample_mask(complete, rng)
    return complete, missing_mask, labels


def run_replicate(scenario, search, seed):
    complete, missing_mask, labels = simulate_table(scenario, seed)
    table = np.where(missing_mask, np.nan, complete)
    best = mp.search(table, N_CLUSTERS, seed=seed, progress=False, **SEARCHES[search]).best
    errors = (best.impute().to_numpy() - complete)[missing_mask]
    mechanism, n_clusters = best.spec.resolved_mechanism, best.spec.n_clusters
    return [
        {
            "scenario": scenario,
            "search": search,
            "chosen": best.spec.describe(),
            "cluster effect %": 100 * (n_clusters > 1 and "cluster" in f"{mechanism}"),
            "slope %": 100 * mechanism.has_slopes,
            "K not 2 %": 100 * (n_clusters != 2),
            "ARI": adjusted_rand_score(labels, best.labels),
            "imputation bias": errors.mean(),
            "imputation RMSE": np.sqrt((errors**2).mean()),
        }
    ]


def run_study(run, replicates=REPLICATES):
    grid = product(SCENARIOS, SEARCHES, range(replicates))
    records = run(
        run_replicate, [row for row in grid if row[0] in RESTRICTED_SEARCHES.get(row[1], SCENARIOS)]
    )
    groups = records.drop(columns="chosen").groupby(["scenario", "search"], sort=False)
    means = groups.mean()
    percentages = means.filter(like="%").map("{:.0f}".format)
    table = pd.concat(
        [percentages, means.drop(columns=percentages.columns).map("{:.2f}".format)], axis=1
    )
    yield "Terms and errors of the selected model", table
