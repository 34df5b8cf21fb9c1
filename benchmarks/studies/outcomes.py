"""Bias and coverage of outcome estimates, also where outcomes depend on the clustered columns."""

from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import special

import mnarpp as mp
from benchmarks.studies.runner import create_rng

REPLICATES = 200
N_ROWS, EFFECT = 1000, 0.7
SPEC = mp.Mixture(2, "MNARz", covariance="diag", structure="basic")


def simulate_cohort(n, rng):
    """Return a table of two overlapping clusters, their labels, and several outcomes."""
    labels = (rng.random(n) < 0.35).astype(int)
    values = rng.normal(1.3 * labels[:, None], size=(n, 4))
    noise, uniform = rng.normal(size=n), rng.random(n)
    outcomes = {
        "cluster alone": labels + noise,
        "cluster and a column": labels + values[:, 0] + noise,
        "exponential of a column": np.exp(values[:, 0] / 2) + noise / 3,
        "binary, cluster alone": uniform < 0.15 + 0.4 * labels,
        "binary, sum of the columns": uniform < special.expit(0.7 * values.sum(axis=1) - 1.5),
    }
    values[rng.random(values.shape) < 0.1 + 0.15 * labels[:, None]] = np.nan
    return pd.DataFrame(values), labels, pd.DataFrame(outcomes)


def estimate_means(replicate):
    table, _, outcomes = simulate_cohort(N_ROWS, create_rng("outcomes", replicate))
    fit = mp.fit(SPEC, table, n_starts=4, seed=replicate, progress=False)
    rows = mp.outcomes(fit, outcomes, probability=0.9).query("level != False")
    weights = mp.compute_bch_weights(fit)
    rows["bch"] = (outcomes.T.astype(float) @ weights / weights.sum()).to_numpy().ravel()
    return rows.drop(columns="level")


def estimate_effects(replicate):
    rng = create_rng("outcome regression", replicate)
    table, labels, _ = simulate_cohort(N_ROWS, rng)
    fit = mp.fit(SPEC, table, n_starts=4, seed=replicate, progress=False)
    age = rng.normal(0.5 * labels)
    linear, censoring = EFFECT * labels + 0.5 * age, rng.exponential(2, N_ROWS)
    times = rng.weibull(1.5, N_ROWS) * np.exp(-linear / 1.5)
    arguments = {
        "linear": (rng.normal(linear), None),
        "logistic": (rng.random(N_ROWS) < special.expit(linear - 1), None),
        "proportional hazards": (np.minimum(times, censoring), times < censoring),
    }
    covariate = pd.Series(age).mask(rng.random(N_ROWS) < 0.2)
    rows = []
    for name, (outcome, event) in arguments.items():
        with suppress(mp.InputError):
            own = mp.regress_outcome(fit, outcome, covariate, event=event, probability=0.9)
            rows.append(own.pairwise.assign(model=name))
    return pd.concat(rows)


def compare_with_stepmix(separation, replicate):
    """Use the design of Bakk and Kuha (2018), as StepMix's paper does."""
    from stepmix import StepMix
    from stepmix.datasets import data_bakk_response

    items, outcome, _ = data_bakk_response(1000, separation, random_state=replicate)
    options = {
        "n_steps": 3,
        "correction": "BCH",
        "n_init": 5,
        "max_iter": 5000,
        "verbose": 0,
        "progress_bar": 0,
    }
    peer = StepMix(3, measurement="binary", structural="gaussian_unit", random_state=0, **options)
    expected = np.sort(peer.fit(items, outcome).get_parameters()["structural"]["means"].ravel())
    spec = mp.Mixture(3, kinds="categorical", structure="basic")
    fit = mp.fit(spec, items, method="ml", seed=0, progress=False)
    weights = mp.compute_bch_weights(fit)
    differences = np.abs(np.sort(outcome.ravel() @ weights / weights.sum()) - expected)
    gain = fit.log_likelihood - peer.score(items) * len(items)
    optimum = "the same" if abs(gain) < 0.001 else "higher" if gain > 0 else "lower"
    return [{"separation": separation, "optimum": optimum, "difference": differences.max()}]


def run_study(run, replicates=REPLICATES):
    tasks = [(replicate,) for replicate in range(replicates)]
    _, labels, outcomes = simulate_cohort(2_000_000, create_rng("truth"))
    truth = outcomes.groupby(labels).mean().unstack().rename_axis(["column", "cluster"])
    records = run(estimate_means, tasks).join(truth.rename("truth"), ["column", "cluster"])
    means = records.groupby(["cluster", "column"])[["truth", "estimate", "bch", "by_label"]].mean()
    differences = means.loc[1] - means.loc[0]
    table = 100 * (differences.drop(columns="truth").div(differences["truth"], axis=0) - 1)
    records["coverage %"] = 100 * records["truth"].between(records["lower"], records["upper"])
    records["test rejects %"] = 100 * (records["independence_p_value"] < 0.05)
    table = table.join(records.groupby("column")[["coverage %", "test rejects %"]].mean())
    yield "Bias of the difference between clusters, in % of it", table.round(1)

    records = run(estimate_effects, tasks)
    records["coverage %"] = 100 * ((records["lower"] < EFFECT) & (records["upper"] > EFFECT))
    table = records.groupby("model")[["estimate", "coverage %"]].mean()
    table["no estimate %"] = 100 * (1 - records["model"].value_counts() / replicates)
    yield f"Regressions with a true cluster effect of {EFFECT}", table.round(2)

    tasks = [(s, r) for s in (0.7, 0.8, 0.9) for r in range(max(replicates // 20, 1))]
    differences = run(compare_with_stepmix, tasks).groupby(["separation", "optimum"])["difference"]
    yield "BCH means against StepMix's", differences.agg(["count", "max"]).round(5)
