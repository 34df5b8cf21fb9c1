"""Reference model with predictors of missingness, computed from ``params`` in the table's units.

P(column j is missing) = ρ(α_kj + β_kj y_j + offset_j). The offset is linear in the predictors'
missingness indicators and in their values, which are taken as 0 where missing.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

import mnarpp as mp
from tests.support import oracle
from tests.support.model_point import MIXED_KINDS, create_mixed_table

#: Each kind of column is predicted and each kind of predictor occurs. The order of the
#: factorization differs from that of the columns. "days" has no predictors.
STRUCTURES = {
    "indicators": mp.Structure(
        indicator_only={
            "age": ["stage", "visits"],
            "pressure": ["age"],
            "visits": ["marker"],
            "stage": ["smoker", "days"],
        }
    ),
    "values": mp.Structure(
        missing_predictors={
            "age": ["height", "stage", "dose"],
            "pressure": ["age", "marker", "site"],
            "visits": ["days", "pressure", "site"],
            "stage": ["marker", "dose"],
            "smoker": ["stage", "site"],
        },
        indicator_only={"smoker": ["visits"]},
    ),
}


def create_predictor_table(row_count=40):
    """Return a mixed table with the additional complete columns "dose" and "site"."""
    rng = np.random.default_rng(3)
    return create_mixed_table(row_count).assign(
        dose=rng.normal(30, 4, row_count), site=rng.choice(["A", "B", "C"], row_count)
    )


def create_predictor_spec(mechanism, structure="values", **options):
    options = {"kinds": MIXED_KINDS, "covariates": ["dose", "site"], **options}
    return mp.Mixture(2, mechanism, structure=STRUCTURES[structure], **options)


class ReferenceRows(NamedTuple):
    log_likelihood: np.ndarray
    #: (row, column): the moments of missing numeric cells, in logs for a lognormal column.
    means: pd.DataFrame
    variances: pd.DataFrame


def compute_offsets(params, kinds, table):
    """Return the (row, column) offsets, with the terms parsed from the labels of ``params``."""
    terms = {}
    for name, cells in table.items():
        terms[f"{name} missing"] = cells.isna().to_numpy(float)
        if kinds.get(name) == "lognormal":
            terms[f"log {name}"] = np.log(cells).fillna(0).to_numpy()
        elif cells.dtype.kind in "fi":
            terms[name] = cells.fillna(0).to_numpy()
        else:
            for level in cells.dropna().unique():
                terms[f"{name}={level}"] = cells.isin([level]).to_numpy(float)
    offsets = pd.DataFrame(0.0, table.index, table.columns)
    for label, effect in params["predictor_effects"].sel(cluster=0).to_series().items():
        name, term = label.split(" ~ ")
        offsets[name] += effect * terms[term]
    return offsets


def compute_log_weights(params, table):
    """Return the (row, cluster) log mixing weights."""
    if "coefficients" not in params:
        return np.tile(np.log(params["weights"].values), (len(table), 1))
    design = pd.get_dummies(table, prefix_sep="=").astype(float)
    design = design[params["term"].values[1:]].to_numpy()
    coefficients = params["coefficients"].values
    return special.log_softmax(coefficients[:, 0] + design @ coefficients[:, 1:].T, axis=1)


def compute_reference_rows(params, kinds, table, link):
    offsets = compute_offsets(params, kinds, table)
    by_cluster = [
        _compute_cluster_rows(params.sel(cluster=k), kinds, table, offsets, link)
        for k in params["cluster"].values
    ]
    log_joint, first, second = map(np.array, zip(*by_cluster, strict=True))
    log_joint += compute_log_weights(params, table).T
    responsibilities = special.softmax(log_joint, axis=0)[..., None]
    means, squares = (
        pd.DataFrame((responsibilities * moment).sum(axis=0), table.index, list(kinds))
        for moment in (first, second)
    )
    return ReferenceRows(special.logsumexp(log_joint, axis=0), means, squares - means**2)


def _compute_cluster_rows(cluster, kinds, table, offsets, link):
    """Return log p(observed values, mask | cluster), and two raw moments of the missing cells."""
    names = list(kinds)
    alphas, betas = (
        cluster[variable].to_series().reindex(names, fill_value=default).to_numpy()
        for variable, default in [("intercepts", -np.inf), ("slopes", 0.0)]
    )
    alphas, missing = alphas + offsets[names].to_numpy(), table[names].isna().to_numpy()
    total, values = np.zeros(len(table)), np.zeros(missing.shape)
    first, second = np.full((2, *missing.shape), np.nan)
    gaussian = [j for j, name in enumerate(names) if kinds[name] in ("continuous", "lognormal")]
    for j, (name, kind) in enumerate(kinds.items()):
        absent, observed = missing[:, j], ~missing[:, j]
        if kind == "categorical":
            labels = [f"{name}={level}" for level in table[name][observed]]
            total[observed] += np.log(cluster["level_probabilities"].sel(level=labels).values)
            total[absent] += oracle.compute_log_link(alphas[absent, j], link)
            continue
        values[:, j] = table[name].to_numpy(float)
        if kind == "lognormal":
            values[:, j] = np.log(values[:, j])
            total[observed] -= values[observed, j]
        elif kind != "continuous":
            distribution, support = oracle.get_count_distribution(cluster, name), np.arange(1000)
            total[observed] += distribution.logpmf(values[observed, j])
            terms = distribution.logpmf(support) + oracle.compute_log_link(
                alphas[absent, j, None] + betas[j] * support, link
            )
            total[absent] += special.logsumexp(terms, axis=1)
            pmf = special.softmax(terms, axis=1)
            first[absent, j], second[absent, j] = pmf @ support, pmf @ support**2
    total += np.where(missing, 0, oracle.compute_log_link(-alphas - betas * values, link)).sum(1)

    mean, covariance = cluster["means"].values, cluster["covariances"].values
    is_diagonal = not np.triu(covariance, 1).any()
    for i, y in enumerate(values[:, gaussian]):
        observed, columns = ~np.isnan(y), np.array(gaussian)[np.isnan(y)]
        total[i] += stats.multivariate_normal.logpdf(
            y[observed], mean[observed], covariance[observed][:, observed]
        )
        if observed.all():
            continue
        centre, spread = oracle.condition_gaussian(mean, covariance, y)
        indices = np.arange(len(columns))
        for group in indices[:, None] if is_diagonal else [indices]:
            own = columns[group]
            points, terms = oracle.create_quadrature_grid(
                alphas[i, own], betas[own], centre[group], spread[group][:, group], link
            )
            total[i] += np.logaddexp.reduce(terms)
            weights = special.softmax(terms)
            first[i, own], second[i, own] = weights @ points, weights @ points**2
    return total, first, second
