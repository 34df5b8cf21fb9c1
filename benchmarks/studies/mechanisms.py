"""ARI of each method and of the Bayes rule, on tables simulated from every mechanism."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd

import mnarpp as mp
from benchmarks.studies import baselines
from benchmarks.studies.designs import Design, calibrate_design
from benchmarks.studies.runner import create_rng
from benchmarks.studies.scores import mean_scores, score_labelings

REPLICATES = 20
SIZES = (100, 500)
MECHANISMS = (
    *("MCAR-uniform", "MCAR", "MNARz", "MNARz+j", "MNARzj", "MNARy", "self-masking"),
    *("MNARyz", "MNARyk", "MNARyzj", "MNARykz", "MNARykzj"),
)
BAYES_ERROR, MISSING_RATE = 0.1, 0.3

_CLUSTER = np.array([[-1.0], [0.0], [1.0]])
_COLUMN = np.array([-1.0, 0.6, -0.2, 1.0, -0.6, 0.2])
_INTERACTION = np.array([np.roll(_COLUMN, k) for k in range(3)])
INTERCEPTS = {
    "shared": 0.0,
    "column": 0.5 * _COLUMN,
    "cluster": 0.6 * _CLUSTER,
    "cluster+column": 0.6 * _CLUSTER + 0.5 * _COLUMN,
    "cluster*column": 0.7 * _INTERACTION,
}
SLOPES = {None: 0.0, "column": _COLUMN[::-1], "cluster*column": _COLUMN[::-1] + 0.4 * _INTERACTION}


@cache
def create_design(mechanism):
    """Three clusters in six columns; each cluster is shifted in two of them."""
    resolved, zeros = mp.Mixture(3, mechanism).resolved_mechanism, np.zeros((3, 6))
    design = Design(
        weights=np.array([0.5, 0.25, 0.25]),
        means=np.tile(np.eye(3), 2),
        intercepts=zeros + INTERCEPTS[resolved.intercept],
        slopes=zeros + SLOPES[resolved.slope],
    )
    return calibrate_design(design, BAYES_ERROR, MISSING_RATE)


def simulate_table(mechanism, n_rows, seed):
    return create_design(mechanism).simulate_table(
        n_rows, create_rng("mechanisms", mechanism, n_rows, seed)
    )


def ours(mechanism, n_rows, seed):
    values, true_labels = simulate_table(mechanism, n_rows, seed)

    @cache
    def fit_labels(name):
        spec = mp.Mixture(3, name, covariance="diag", structure="basic")
        return mp.fit(spec, values, n_starts=baselines.N_STARTS, seed=seed, progress=False).labels

    labelings = {
        "Bayes rule": create_design(mechanism).predict_bayes_labels(values),
        "true mechanism": fit_labels(mechanism),
        "MNARz": fit_labels("MNARz"),
        "MCAR": fit_labels("MCAR"),
    }
    return score_labelings(labelings, true_labels, mechanism=mechanism, n=n_rows)


def score_baselines(mechanism, n_rows, seed):
    values, true_labels = simulate_table(mechanism, n_rows, seed)
    labelings = {
        "StepMix": baselines.fit_stepmix(values, 3, seed),
        "impute, then cluster": baselines.fit_imputed_mixture(values, 3, seed),
    }
    return score_labelings(labelings, true_labels, mechanism=mechanism, n=n_rows)


def run_study(run, replicates=REPLICATES):
    for n_rows in SIZES:
        tasks = list(product(MECHANISMS, [n_rows], range(replicates)))
        records = pd.concat([run(ours, tasks), run(score_baselines, tasks)])
        yield f"Mean ARI at n = {n_rows}", mean_scores(records, ["mechanism"])
