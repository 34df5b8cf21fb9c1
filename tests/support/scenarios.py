"""Tables with known parameters, simulated independently of ``mp.simulate``."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special


class Scenario(NamedTuple):
    values: np.ndarray
    complete: np.ndarray
    labels: np.ndarray
    truth: dict


def simulate_gaussian(
    n, weights, separation, correlation, intercepts, slopes, seed, link=special.ndtr
):
    """Column j is shifted in cluster j mod K; correlations decay with the distance of columns."""
    rng = np.random.default_rng(seed)
    n_clusters, d = intercepts.shape
    means = np.zeros((n_clusters, d))
    means[np.arange(d) % n_clusters, np.arange(d)] = separation
    covariance = np.array([[correlation ** abs(a - b) for a in range(d)] for b in range(d)], float)
    labels = rng.choice(n_clusters, size=n, p=weights)
    complete = rng.multivariate_normal(np.zeros(d), covariance, size=n) + means[labels]
    missing_mask = rng.random(complete.shape) < link(intercepts[labels] + slopes[labels] * complete)
    truth = {
        "weights": weights,
        "means": means,
        "covariances": np.stack([covariance] * n_clusters),
        "intercepts": intercepts,
        "slopes": slopes,
    }
    return Scenario(np.where(missing_mask, np.nan, complete), complete, labels, truth)


def simulate_hospital(n=5146, d=7, n_clusters=4, correlation=0.5, seed=0):
    """MNARz at the size of the study of Biernacki et al. (2021); 1% to 20% missing by cluster."""
    relative_sizes = np.linspace(n_clusters + 1, 2, n_clusters)
    intercepts = np.outer(special.ndtri(np.geomspace(0.01, 0.2, n_clusters)), np.ones(d))
    slopes = np.zeros((n_clusters, d))
    return simulate_gaussian(
        n, relative_sizes / relative_sizes.sum(), 2.0, correlation, intercepts, slopes, seed
    )


def simulate_self_masked(n=500, correlation=0.0, seed=0, link=special.ndtr):
    """MNARyzj with the parameters of Sportisse et al. (2023, accompanying note, table 4)."""
    intercept_tenths = [[-14, -14, -12, -11, -10, -9], [-6, 4, 4, 3, 1, 1], [-8, -8, 8, -8, -8, 8]]
    slopes = np.array([[-3, 0.3, -3, -3, -2, 1]] * 3)
    weights = np.array([2, 1, 1]) / 4
    return simulate_gaussian(
        n, weights, 2.15, correlation, np.array(intercept_tenths) / 10, slopes, seed, link
    )


def simulate_poster(
    n=1000, by_cluster=1.0, by_value=0.0, noise="normal", seed=0, delta=1.0, gamma=1.0
):
    """The two-cluster design of Du Roy de Chaumaray and Marbac (2020)."""
    rng = np.random.default_rng(seed)
    labels = np.where(rng.random(n) < 2 / 3, 1, 0)
    sign = np.where(labels == 0, 1, -1)[:, None]
    shape = (n, 4)
    noises = {
        "normal": rng.normal(size=shape),
        "student": rng.standard_t(3, size=shape),
        "skewed": rng.lognormal(size=shape),
    }
    complete = delta * sign + noises[noise]
    observed_probability = special.expit(gamma + by_cluster * sign + by_value * complete)
    return Scenario(
        np.where(rng.random(shape) < 1 - observed_probability, np.nan, complete),
        complete,
        labels,
        {},
    )


def simulate_clinic(n=400, seed=0):
    """Return a mixed table of two clusters with cluster-dependent missing rates, and its labels."""
    rng = np.random.default_rng(seed)
    sick = rng.random(n) < 0.35
    frailty = rng.normal(size=n)
    table = pd.DataFrame(
        {
            "age": 50 + 15 * sick + 5 * frailty + 5 * rng.normal(size=n),
            "pressure": 120 + 25 * sick + 6 * frailty + 8 * rng.normal(size=n),
            "marker": np.exp(1.2 * sick + 0.4 * rng.normal(size=n)),
            "visits": rng.poisson(np.where(sick, 6, 2)).astype(float),
            "stage": np.array(["I", "II", "III"])[rng.binomial(2, np.where(sick, 0.75, 0.25))],
            "smoker": pd.array(rng.random(n) < np.where(sick, 0.6, 0.2), dtype="boolean"),
        }
    )
    missing_mask = rng.random(table.shape) < np.where(sick, 0.3, 0.08)[:, None]
    missing_mask[:, 0] = False
    return table.mask(missing_mask), sick.astype(int)


CLINIC_KINDS = {"marker": "lognormal", "visits": "poisson"}

#: The log-odds of cluster 1: intercept, age, and sex being "m".
COVARIATE_EFFECTS = np.array([-3.6, 0.05, 0.6])


def simulate_cohort(n, seed=0, separation=1.3):
    """Return a table whose covariates age and sex predict the cluster, labels and an outcome."""
    rng = np.random.default_rng(seed)
    age, male = rng.normal(50, 15, n), rng.random(n) < 0.5
    labels = (rng.random(n) < special.expit(COVARIATE_EFFECTS @ [np.ones(n), age, male])).astype(
        int
    )
    values = rng.normal(separation * labels[:, None], size=(n, 4))
    values[rng.random(values.shape) < np.array([0.1, 0.3])[labels, None]] = np.nan
    table = pd.DataFrame(values, columns=list("abcd")).assign(age=age, sex=np.where(male, "m", "f"))
    return table, labels, pd.Series(rng.normal(10 + 3 * labels), name="outcome")


def simulate_seldom_shown(seed, n=900, shift=0.0, rate=0.0, n_strays=0):
    """Return two clusters, the smaller of which shows column d at this rate and with this shift.

    The larger one has ``n_strays`` outlying cells there.
    """
    rng = np.random.default_rng(seed)
    labels = rng.random(n) < 0.25
    values = rng.normal(labels[:, None] * [1.5, 1.5, 1.5, shift])
    values[np.flatnonzero(~labels)[:n_strays], 3] = rng.normal(4.5, 0.6, n_strays)
    values[labels & (rng.random(n) >= rate), 3] = np.nan
    return pd.DataFrame(values, columns=list("abcd"))
