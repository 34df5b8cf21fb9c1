"""The default search on simulated clusters that are not normal, beside mclust."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import mnarpp as mp
from benchmarks.studies.mclust import cluster_complete_rows

REPLICATES = 10
N_ROWS, SHIFTS, CORRELATION = 1000, np.array([0.0, 3, 3, 3]), 0.4
N_IMPUTATIONS = 400

#: Each maps the cluster means and correlated standard normal noise to the values.
SCENARIOS = {
    "normal": lambda means, noise, rng: means + noise,
    "skewed noise": lambda means, noise, rng: means + stats.zscore(np.exp(0.6 * noise)),
    "lognormal": lambda means, noise, rng: np.exp(0.6 * (means + noise)),
    "Student t, 3 df": lambda means, noise, rng: (
        1.5 * means + noise * np.sqrt(3 / rng.chisquare(3, (N_ROWS, 1)))
    ),
    "one gamma group": lambda means, noise, rng: stats.gamma(2).ppf(special.ndtr(noise)),
    "1% of cells × 10": lambda means, noise, rng: (
        (10 + means + noise) * np.where(rng.random(noise.shape) < 0.01, 10, 1)
    ),
    "a distant 2%": lambda means, noise, rng: means + noise,
    "high values missing": lambda means, noise, rng: means + noise,
}


def simulate_table(scenario, seed):
    """Return the table, its complete values and its labels."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(N_ROWS) < 0.4).astype(int)
    covariance = CORRELATION + (1 - CORRELATION) * np.eye(4)
    noise, means = (
        rng.multivariate_normal(np.zeros(4), covariance, N_ROWS),
        np.outer(labels, SHIFTS),
    )
    if scenario == "one gamma group":
        labels[:] = 0
    if scenario == "a distant 2%":
        labels[: N_ROWS // 50], means[: N_ROWS // 50] = 2, [12, -10, 0, 14]
    values, rates = SCENARIOS[scenario](means, noise, rng), 0.1
    if scenario == "high values missing":
        rates = special.ndtr(values - 3.2) * [0, 0, 1, 1]
    complete = pd.DataFrame(values).add_prefix("x")
    return complete.mask(rng.random(values.shape) < rates), complete, labels


def run_replicate(scenario, seed):
    table, complete, labels = simulate_table(scenario, seed)
    best = mp.search(table, seed=0, progress=False).best
    peer, structure = cluster_complete_rows(complete), best.structure
    record = {
        "scenario": scenario,
        "true K": best.spec.n_clusters == len(set(labels)),
        "ARI": adjusted_rand_score(labels, best.labels),
        "transforms": bool(structure.transforms),
        "heavy tails": structure.heavy_tails,
        "screened": bool(structure.outliers),
        "predictors": bool(structure.mask_edges),
        "slopes": best.spec.resolved_mechanism.has_slopes,
        "mclust: true K": peer.nunique() == len(set(labels)),
        "mclust: ARI": adjusted_rand_score(labels, peer),
    }
    if scenario == "high values missing":
        mask = table.isna().to_numpy()
        truth = complete.to_numpy()[mask]
        posterior = mp.sample(best, seed=0, progress=False)
        draws = [own.to_numpy()[mask] for own in posterior.impute(N_IMPUTATIONS)]
        lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
        record["bias"] = (best.impute().to_numpy()[mask] - truth).mean()
        record["90% coverage"] = ((lower <= truth) & (truth <= upper)).mean()
    return [record]


def run_study(run, replicates=REPLICATES):
    records = run(run_replicate, product(SCENARIOS, range(replicates)))
    errors = records[["bias", "90% coverage"]].dropna()
    groups = records.drop(columns=errors.columns).groupby("scenario", sort=False)
    table = groups.sum()
    for name in table.filter(like="ARI"):
        table[name] = groups[name].mean().map("{:.2f}".format)
    yield f"Counts out of {replicates} tables, and mean ARI", table
    summary = errors.agg(["mean", "min", "max"]).rename_axis("over the tables")
    yield "Imputations when high values are missing", summary.map("{:.2f}".format)
