"""The fastest forms found of the same models in plain PyMC. Each starts at the true parameters."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import ndtr


def _compute_diagonal_log_density(values, observed, means, sds):
    """Linear in y, y² and the mask, so all rows take one matrix product."""
    precisions = sds**-2
    coefficients = pt.concatenate(
        [means * precisions, -precisions / 2, -(means**2) * precisions / 2 - pt.log(sds)], axis=1
    )
    return np.hstack([values, values**2, observed]) @ coefficients.T


def _compute_full_log_density(values, observed, means, k, d):
    """One factorization for each pattern and cluster, with identity blocks for missing values."""
    sd_prior = pm.LogNormal.dist(shape=d)
    cholesky_factors = pt.stack(
        [
            pm.LKJCholeskyCov(f"root{i}", n=d, eta=2, sd_dist=sd_prior, store_in_trace=False)[0]
            for i in range(k)
        ]
    )
    patterns, pattern_indices = np.unique(observed, axis=0, return_inverse=True)
    both_observed = np.einsum("pa,pb->pab", patterns, patterns)[:, None]
    factors = pt.linalg.cholesky(
        pt.where(both_observed, cholesky_factors @ cholesky_factors.mT, np.eye(d))
    )
    whiteners = pt.linalg.solve_triangular(factors, np.eye(d), lower=True, b_ndim=2)
    deviations = observed[:, None] * (values[:, None] - means)
    distances = ((whiteners[pattern_indices] * deviations[:, :, None]).sum(-1) ** 2).sum(-1)
    return -distances / 2 - pt.log(pt.diagonal(factors, axis1=2, axis2=3)).sum(-1)[pattern_indices]


def build_pymc_model(scenario, mechanism, covariance, k):
    truth, observed = scenario.truth, ~np.isnan(scenario.values)
    values, d = np.where(observed, scenario.values, 0), observed.shape[1]
    with pm.Model() as model:
        weights = pm.Dirichlet(
            "weights", np.full(k, 4), initval=truth["weights"][:k] / truth["weights"][:k].sum()
        )
        means = pm.Normal("means", 0, 3, shape=(k, d), initval=truth["means"][:k])
        if covariance == "full":
            terms = _compute_full_log_density(values, observed, means, k, d)
        else:
            sds = pm.LogNormal("sds", shape=(k, d))
            terms = _compute_diagonal_log_density(values, observed, means, sds)

        missing_counts = (~observed).sum(axis=1, keepdims=True)
        if mechanism == "MNARz":
            rates = pm.Beta("rates", 1, 1, shape=k, initval=ndtr(truth["intercepts"][:k, 0]))
            terms += missing_counts * pt.log(rates) + (d - missing_counts) * pt.log1p(-rates)
        elif mechanism == "MCAR":
            pm.Binomial(
                "missing_counts",
                len(observed),
                pm.Beta("rates", 1, 1, shape=d),
                observed=(~observed).sum(axis=0),
            )
        else:
            alpha = pm.Normal("intercepts", 0, 1.5, shape=(k, d), initval=truth["intercepts"])
            beta = pm.Normal("slopes", 0, 2, shape=d, initval=truth["slopes"][0])
            normal = pm.Normal.dist()
            terms += (observed[:, None] * pm.logcdf(normal, -alpha - beta * values[:, None])).sum(
                -1
            )
            terms += (1.0 - observed) @ pm.logcdf(
                normal, (alpha + beta * means) / pt.sqrt(1 + (beta * sds) ** 2)
            ).T
        pm.Potential("rows", pt.logsumexp(terms + pt.log(weights), axis=1).sum())
    return model
