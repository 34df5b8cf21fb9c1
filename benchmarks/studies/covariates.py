"""Bias and coverage of a covariate effect, against its estimate from hard labels."""

import numpy as np
import pandas as pd
from scipy import special
from sklearn.linear_model import LogisticRegression

import mnarpp as mp
from benchmarks.studies.calibration import SAMPLER
from benchmarks.studies.runner import create_rng

REPLICATES = 200
N_ROWS = 600
EFFECT = 0.8


def simulate_cohort(seed):
    """Return a table of two overlapping clusters under MNARz, and a covariate."""
    rng = create_rng("covariates", seed)
    age = rng.normal(size=N_ROWS)
    labels = (rng.random(N_ROWS) < special.expit(EFFECT * age - 0.8)).astype(int)
    values = rng.normal(1.3 * labels[:, None], size=(N_ROWS, 4))
    values[rng.random(values.shape) < np.array([0.1, 0.3])[labels, None]] = np.nan
    return pd.DataFrame(values).add_prefix("x"), age


def run_replicate(seed):
    table, age = simulate_cohort(seed)
    options = {"seed": seed, "progress": False}
    spec = mp.Mixture(2, "MNARz", covariance="diag", covariates="age", structure="basic")
    posterior = mp.sample(spec, table.assign(age=age), **SAMPLER, **options)
    effect = posterior.estimates(0.9).query("column == 'age' and cluster == 1").iloc[0]
    fit = mp.fit(mp.Mixture(2, "MNARz", covariance="diag", structure="basic"), table, **options)
    by_label = LogisticRegression().fit(age[:, None], fit.labels).coef_.item()
    records = [{**effect, "what": "effect of the covariate", "truth": EFFECT, "by_label": by_label}]
    return pd.DataFrame(records)[["what", "truth", "estimate", "lower", "upper", "by_label"]]


def run_study(run, replicates=REPLICATES):
    records = run(run_replicate, [(seed,) for seed in range(replicates)])
    records["coverage %"] = 100 * records["truth"].between(records["lower"], records["upper"])
    means = records.groupby("what")[["truth", "estimate", "by_label", "coverage %"]].mean()
    yield "Mean estimates, and coverage of 90% intervals", means.round(2)
