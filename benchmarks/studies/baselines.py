"""Baseline clustering methods for incomplete tables. Each ``fit_*`` returns row labels."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import IterativeImputer
from sklearn.mixture import GaussianMixture

N_STARTS = 10


def fit_k_pod(values, n_clusters, seed):
    """k-means on the observed cells alone, after Chi, Chi and Baraniuk (2016).

    Each iteration imputes missing values from the assigned centres and runs one k-means step,
    which cannot increase the squared error over the observed cells.
    """
    rng, missing_mask = np.random.default_rng(seed), np.isnan(values)

    def run_start():
        completed = np.where(missing_mask, np.nanmean(values, axis=0), values)
        centres, error = rng.choice(completed, n_clusters, replace=False), np.inf
        while True:
            labels = ((completed[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
            for k in np.unique(labels):
                centres[k] = completed[labels == k].mean(axis=0)
            completed = np.where(missing_mask, centres[labels], values)
            previous, error = error, ((completed - centres[labels]) ** 2).sum()
            if error >= previous * (1 - 1e-6):
                return error, labels

    return min((run_start() for _ in range(N_STARTS)), key=lambda run: run[0])[1]


def impute_values(values):
    """Impute by chained regressions, with scikit-learn's defaults."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return IterativeImputer().fit_transform(values)


def fit_imputed_mixture(values, n_clusters, seed):
    mixture = GaussianMixture(
        n_clusters, covariance_type="diag", n_init=N_STARTS, random_state=seed
    )
    return mixture.fit_predict(impute_values(values))


def fit_stepmix(values, n_clusters, seed):
    """Fit a diagonal Gaussian mixture that treats the missingness mechanism as ignorable."""
    from stepmix import StepMix

    model = StepMix(
        n_clusters,
        measurement="gaussian_diag_nan",
        n_init=N_STARTS,
        abs_tol=1e-5,
        random_state=seed,
        progress_bar=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(values).predict(values)
