"""Reference likelihood: a direct, unoptimized implementation independent of the kernel."""

import itertools

import numpy as np
import pandas as pd
from scipy import integrate, special, stats


def compute_log_link(eta, link):
    return special.log_ndtr(eta) if link == "probit" else special.log_expit(eta)


def integrate_missing_cell(alpha, beta, mean, sd, link):
    """log ∫ N(y; mean, sd²) ρ(α + βy) dy, by adaptive quadrature around the integrand's peak."""

    def log_integrand(z):
        return -(z**2) / 2 + compute_log_link(alpha + beta * (mean + sd * z), link)

    grid = np.linspace(-60, 60, 4801)
    peak = grid[log_integrand(grid).argmax()]
    log_peak = log_integrand(peak)
    transition = (
        np.clip(-(alpha + beta * mean) / (beta * sd), peak - 11, peak + 11) if beta else peak
    )
    area, _ = integrate.quad(
        lambda z: np.exp(log_integrand(z) - log_peak),
        peak - 12,
        peak + 12,
        points=[peak, transition],
        epsabs=0,
        epsrel=1e-10,
        limit=200,
    )
    return log_peak + np.log(area / np.sqrt(2 * np.pi))


def create_quadrature_grid(alphas, betas, mean, covariance, link):
    """Return Gauss–Hermite points for missing values, and log(weight × missing probability)."""
    nodes, weights = special.roots_hermitenorm({1: 200, 2: 80, 3: 36}.get(len(mean), 18))
    indices = np.stack(np.meshgrid(*[np.arange(len(nodes))] * len(mean)), -1).reshape(-1, len(mean))
    points = mean + nodes[indices] @ np.linalg.cholesky(covariance).T
    log_weights = np.log(weights / weights.sum())[indices].sum(axis=1)
    return points, log_weights + compute_log_link(alphas + betas * points, link).sum(axis=1)


def condition_gaussian(mean, covariance, y):
    """Return the mean and covariance of the missing entries of y given the observed ones."""
    missing = np.isnan(y)
    gain = covariance[missing][:, ~missing] @ np.linalg.inv(covariance[~missing][:, ~missing])
    return (
        mean[missing] + gain @ (y - mean)[~missing],
        covariance[missing][:, missing] - gain @ covariance[~missing][:, missing],
    )


def get_count_distribution(cluster, name):
    rate = float(cluster["count_rates"].sel(count=name))
    if "overdispersed" not in cluster.coords or name not in cluster["overdispersed"]:
        return stats.poisson(rate)
    size = float(cluster["count_dispersions"].sel(overdispersed=name))
    return stats.nbinom(size, size / (size + rate))


def compute_log_joint(params, kinds, table, link):
    """Return log p(observed values, mask | cluster), with shape (row, cluster)."""
    table = pd.DataFrame(table)
    return np.column_stack(
        [
            _compute_cluster_terms(params.sel(cluster=k), kinds, table, link)
            for k in params["cluster"].values
        ]
    )


def compute_row_log_likelihood(params, kinds, table, link="probit", weights=None):
    weights = params["weights"].values if weights is None else weights
    return special.logsumexp(
        compute_log_joint(params, kinds, table, link) + np.log(weights), axis=1
    )


def _compute_cluster_terms(cluster, kinds, table, link):
    link_coefficients = {}
    if "intercepts" in cluster:
        pairs = zip(cluster["intercepts"].values, cluster["slopes"].values, strict=True)
        link_coefficients = dict(zip(cluster["incomplete"].values.tolist(), pairs, strict=True))
    total, continuous_values = np.zeros(len(table)), {}
    for name, kind in kinds.items():
        observed = table[name].notna().to_numpy()
        alpha, beta = link_coefficients.get(name, (np.inf, 0.0))
        y = np.zeros(len(table))
        if kind == "categorical":
            labels = [f"{name}={level}" for level in table[name][observed]]
            total[observed] += np.log(cluster["level_probabilities"].sel(level=labels).values)
            total[~observed] += compute_log_link(alpha, link)
        elif kind in ("continuous", "lognormal"):
            y = table[name].to_numpy(float)
            continuous_values[name] = y = np.log(y) if kind == "lognormal" else y
            total[observed] -= y[observed] * (kind == "lognormal")
        else:
            y, distribution, support = (
                table[name].to_numpy(float),
                get_count_distribution(cluster, name),
                np.arange(3000),
            )
            total[observed] += distribution.logpmf(y[observed])
            total[~observed] += special.logsumexp(
                distribution.logpmf(support) + compute_log_link(alpha + beta * support, link)
            )
        if name in link_coefficients:
            total[observed] += compute_log_link(-alpha - beta * y[observed], link)
    if continuous_values:
        alphas, betas = np.array(
            [link_coefficients.get(name, (np.inf, 0.0)) for name in continuous_values]
        ).T
        mean, covariance = cluster["means"].values, cluster["covariances"].values
        rows = np.column_stack(list(continuous_values.values()))
        total += [_compute_gaussian_term(y, mean, covariance, alphas, betas, link) for y in rows]
    return total


def _compute_gaussian_term(y, mean, covariance, alphas, betas, link):
    observed, total = ~np.isnan(y), 0.0
    sds = np.sqrt(np.diag(covariance))
    if observed.any():
        correlation = (covariance / np.outer(sds, sds))[observed][:, observed]
        total = stats.multivariate_normal.logpdf(((y - mean) / sds)[observed], cov=correlation)
        total -= np.log(sds[observed]).sum()
    conditional_mean, conditional_covariance = condition_gaussian(mean, covariance, y)
    alphas, betas = alphas[~observed], betas[~observed]
    total += compute_log_link(alphas[betas == 0], link).sum()
    indices = np.flatnonzero(betas)
    if any(conditional_covariance[a, b] for a, b in itertools.combinations(indices, 2)):
        _, terms = create_quadrature_grid(
            alphas[indices],
            betas[indices],
            conditional_mean[indices],
            conditional_covariance[indices][:, indices],
            link,
        )
        return total + special.logsumexp(terms)
    log_integrals = (
        integrate_missing_cell(
            alphas[a], betas[a], conditional_mean[a], conditional_covariance[a, a] ** 0.5, link
        )
        for a in indices
    )
    return total + sum(log_integrals)
