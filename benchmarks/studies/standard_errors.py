"""Coverage of a point fit's intervals in simple, weighted and clustered samples."""

import numpy as np
import pandas as pd
from scipy import special

import mnarpp as mp
from benchmarks.studies.runner import create_rng

REPLICATES = 200
SAMPLES = ("simple", "weighted", "clustered")
N_ROWS, N_UNITS = 800, 40
#: By cluster.
TRUTH = {
    "weight": (0.65, 0.35),
    "mean": (0.0, 1.8),
    "sd": (1.0, 1.0),
    "probability": (0.3, 0.7),
    "missing rate": (0.1, 0.3),
}


def simulate_sample(sample, rng):
    """Return a table of three numbers and a binary item, and the options that give its design."""
    n = 3 * N_ROWS if sample == "weighted" else N_ROWS
    units, correlation = np.arange(n) % N_UNITS, 0.15 * (sample == "clustered")
    shared, own = rng.normal(size=(N_UNITS, 4))[units], rng.normal(size=(n, 4))
    noise = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    labels = (special.ndtr(noise[:, 3]) < TRUTH["weight"][1]).astype(int)
    table = pd.DataFrame(noise[:, :3] + np.take(TRUTH["mean"], labels)[:, None]).add_prefix("x")
    # A row is sampled more often if it has a high first value, which biases an unweighted fit.
    probabilities = 0.1 + 0.5 * special.expit(2 * table["x0"] - 1.5)
    table["item"] = 1.0 * (rng.random(n) < np.take(TRUTH["probability"], labels))
    table = table.mask(rng.random(table.shape) < np.take(TRUTH["missing rate"], labels)[:, None])
    if sample == "weighted":
        rows = rng.random(n) < probabilities
        return table[rows], {"survey_weight": 1 / probabilities[rows]}
    return table, {"psu": units, "strata": units % 4} if sample == "clustered" else {}


def run_replicate(sample, replicate):
    table, design = simulate_sample(sample, create_rng("errors", sample, replicate))
    spec = mp.Mixture(2, "MNARz", covariance="diag", structure="basic")
    fit = mp.fit(spec, table, n_starts=6, seed=replicate, progress=False, **design)
    rows = fit.estimates(0.9).query("level != 0")
    truth = pd.Series(
        [TRUTH[q][k] for q, k in rows[["quantity", "cluster"]].to_numpy()], rows.index
    )
    covered = 100.0 * truth.between(rows["lower"], rows["upper"])
    return {"sample": sample, "quantity": rows["quantity"], "covered": covered}


def run_study(run, replicates=REPLICATES):
    records = run(run_replicate, [(s, r) for s in SAMPLES for r in range(replicates)])
    table = records.pivot_table("covered", "sample", "quantity", sort=False)
    yield "Coverage of 90% intervals, in %", table.round(1)
