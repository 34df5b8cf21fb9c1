"""The three scenarios of Du Roy de Chaumaray and Marbac (2020), at a Bayes error of 5%."""

from functools import cache
from itertools import product

import numpy as np
from scipy import special, stats

import mnarpp as mp
from benchmarks.studies import baselines
from benchmarks.studies.designs import Design, calibrate_design
from benchmarks.studies.runner import create_rng
from benchmarks.studies.scores import mean_scores, score_labelings

REPLICATES = 100
N_ROWS = 100
BAYES_ERROR, MISSING_RATE = 0.05, 0.3
#: The effects of the cluster and of the value on the log-odds of being observed.
SCENARIOS = {"MAR": (0, 0), "MNAR-1": (1, 0), "MNAR-2": (0, 1)}
NOISES = {"Gaussian": stats.norm(), "Student": stats.t(3), "skewed": stats.gamma(2, loc=-2)}


@cache
def create_design(noise, scenario):
    by_cluster, by_value = SCENARIOS[scenario]
    signs = np.outer([1.0, -1.0], np.ones(4))
    design = Design(
        weights=np.array([1, 2]) / 3,
        means=signs,
        intercepts=-by_cluster * signs,
        slopes=np.full((2, 4), -by_value),
        noise=NOISES[noise],
        link=special.expit,
    )
    return calibrate_design(design, BAYES_ERROR, MISSING_RATE)


def replicate(noise, scenario, n_rows, seed):
    design = create_design(noise, scenario)
    values, true_labels = design.simulate_table(
        n_rows, create_rng("poster", noise, scenario, n_rows, seed)
    )
    options = {"n_starts": baselines.N_STARTS, "seed": seed, "progress": False}

    def fit_gaussian_labels(mechanism):
        spec = mp.Mixture(2, mechanism, link="logit", covariance="diag", structure="basic")
        return mp.fit(spec, values, **options).labels

    labelings = {
        "Bayes rule": design.predict_bayes_labels(values),
        "semiparametric": mp.fit_semiparametric(values, 2, **options).labels,
        "Gaussian MNARzj": fit_gaussian_labels("MNARzj"),
        "Gaussian MNARyz": fit_gaussian_labels("MNARyz"),
        "k-POD": baselines.fit_k_pod(values, 2, seed),
        "impute, then cluster": mp.fit_semiparametric(
            baselines.impute_values(values), 2, **options
        ).labels,
    }
    return score_labelings(labelings, true_labels, noise=noise, scenario=scenario)


def run_study(run, replicates=REPLICATES):
    records = run(replicate, product(NOISES, SCENARIOS, [N_ROWS], range(replicates)))
    yield f"Mean ARI at n = {N_ROWS}", mean_scores(records, ["noise", "scenario"])
