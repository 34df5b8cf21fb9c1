"""Pooled treatment effects in simulated randomized trials with 40% of the outcomes missing."""

from itertools import product

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special

import mnarpp as mp
from benchmarks.studies.runner import create_rng

REPLICATES = 200
N_ROWS, N_IMPUTATIONS, MISSING_RATE = 400, 20, 0.4
#: The type of outcome, the effect of the arm on its scale, and the number of clusters fitted.
DESIGNS = [
    *product(["normal"], [-5.0, -1.5], [1, 2]),
    ("binary", -0.8, 1),
    ("count", -0.3, 1),
]


def simulate_trial(outcome, effect, rng):
    """Return a table of the arm, a baseline value and the incomplete outcome."""
    arm, baseline = rng.integers(2, size=N_ROWS), rng.normal(25, 8, N_ROWS)
    if outcome == "normal":
        values = 5 + 0.6 * baseline + effect * arm + rng.normal(0, 7, N_ROWS)
    elif outcome == "binary":
        values = rng.binomial(1, special.expit(0.08 * (baseline - 25) + effect * arm))
    else:
        values = rng.poisson(np.exp(0.5 + 0.03 * baseline + effect * arm))
    values = np.where(rng.random(N_ROWS) < MISSING_RATE, np.nan, values)
    return pd.DataFrame({"arm": arm, "baseline": baseline, "outcome": values})


def fit_regression(outcome, table):
    model = {"normal": sm.OLS, "binary": sm.Logit, "count": sm.Poisson}[outcome]
    options = {} if outcome == "normal" else {"disp": False}
    return model(table["outcome"], sm.add_constant(table[["arm", "baseline"]])).fit(**options)


def run_replicate(outcome, effect, n_clusters, replicate):
    table = simulate_trial(outcome, effect, create_rng(outcome, effect, replicate))
    spec = mp.Mixture(n_clusters, kinds={"outcome": "count"} if outcome == "count" else None)
    imputed = mp.fit(spec, table, seed=replicate, progress=False).impute(N_IMPUTATIONS)
    pooled = mp.pool_estimates([fit_regression(outcome, own) for own in imputed]).loc["arm"]
    # Only the outcome is missing, completely at random, so the complete rows are efficient.
    reference = fit_regression(outcome, table.dropna())
    record = {
        "outcome": outcome,
        "true effect": effect,
        "K": n_clusters,
        "pooled estimate": pooled["estimate"],
        "95% coverage": pooled["lower"] <= effect <= pooled["upper"],
        "standard error": pooled["standard_error"],
        "complete rows: estimate": reference.params["arm"],
        "complete rows: standard error": reference.bse["arm"],
    }
    return [record]


def run_study(run, replicates=REPLICATES):
    tasks = [(*design, replicate) for design, replicate in product(DESIGNS, range(replicates))]
    means = run(run_replicate, tasks).groupby(["outcome", "true effect", "K"], sort=False).mean()
    yield f"Means over {replicates} trials", means.map("{:.3f}".format)
