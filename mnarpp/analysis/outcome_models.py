"""A generalized linear model of an outcome on latent clusters, by signed cluster weights."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mnarpp.analysis.cluster_weights import ClusterWeights
from mnarpp.exceptions import InputError
from mnarpp.messages import Option

#: The baseline hazard is constant between quantiles of the event times.
_MAX_INTERVALS, _MIN_EVENTS_PER_INTERVAL = 12, 10
#: A larger coefficient of standardized terms stands for infinity.
_MAX_COEFFICIENT = 25


class Records(NamedTuple):
    """The observations of a GLM. A time to event has one for each interval at risk."""

    #: The name of a statsmodels family with its canonical link.
    family: str
    rows: np.ndarray
    responses: np.ndarray
    offsets: np.ndarray
    #: (record, term): the intercept, or an indicator of each interval.
    baseline: np.ndarray


def create_records(family: str, responses: np.ndarray) -> Records:
    n_rows = len(responses)
    return Records(family, np.arange(n_rows), responses, np.zeros(n_rows), np.ones((n_rows, 1)))


def create_survival_records(times: np.ndarray, events: np.ndarray) -> Records:
    """Return the Poisson form of a piecewise exponential model (Holford, 1980)."""
    # An event at time 0 needs some exposure.
    times = np.maximum(times, times[times > 0].min() / 2)
    n = int(np.clip(events.sum() // _MIN_EVENTS_PER_INTERVAL, 1, _MAX_INTERVALS))
    cuts = np.quantile(times[events > 0], np.arange(1, n + 1) / n, method="inverted_cdf")
    # Time after the last event carries no information on the hazard ratios.
    ends = np.unique(cuts)
    starts = np.append(0, ends[:-1])
    rows, intervals = np.nonzero(times[:, None] > starts)
    exposures = np.minimum(times[rows], ends[intervals]) - starts[intervals]
    responses = events[rows] * (times[rows] <= ends[intervals])
    # Tied events are spread evenly since the previous time, much as in Efron's approximation.
    distinct, indices = np.unique(times, return_inverse=True)
    n_tied = np.maximum(np.bincount(indices, events), 1)
    exposures -= responses * (np.diff(distinct, prepend=0) * (1 - 1 / n_tied) / 2)[indices[rows]]
    return Records("Poisson", rows, responses, np.log(exposures), np.eye(len(ends))[intervals])


def fit_outcome_model(
    records: Records, covariates: np.ndarray, weights: ClusterWeights, has_mixture_error: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the coefficients and their sandwich covariance, and that due to the mixture.

    The terms are the clusters after the first, the (row, term) ``covariates``, and the baseline.
    """
    # Imported here because it takes a second.
    from statsmodels.genmod import families
    from statsmodels.genmod.generalized_linear_model import GLM

    n_rows, k = weights.membership.shape
    n_records, family = len(records.rows), getattr(families, records.family)()
    centres, scales = covariates.mean(axis=0), covariates.std(axis=0)
    common = np.hstack([((covariates - centres) / scales)[records.rows], records.baseline])
    design = np.hstack([np.eye(k)[:, 1:].repeat(n_records, axis=0), np.tile(common, (k, 1))])

    def expand_weights(by_row: np.ndarray) -> np.ndarray:
        return (by_row.T * weights.row_weights)[:, records.rows].ravel()

    responses, offsets = np.tile(records.responses, k), np.tile(records.offsets, k)
    signed = expand_weights(weights.compute_weights())
    start = np.zeros(design.shape[1])
    rate = records.responses.sum() / np.exp(records.offsets).sum()
    start[-records.baseline.shape[1] :] = family.link(rate)
    # IRLS takes square roots of the weights, so only Newton's method allows negative ones.
    model: Any = GLM(responses, design, family, offsets, freq_weights=signed, hasconst=True)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            coefficients = _maximize_likelihood(model, start)
            inverse = np.linalg.inv(-model.hessian(coefficients, 1.0, observed=False))
        except np.linalg.LinAlgError:
            coefficients = start * np.nan
    if not (np.abs(coefficients[: -records.baseline.shape[1]]) < _MAX_COEFFICIENT).all():
        raise InputError(
            t"The outcome model has no finite estimate. A cluster or a covariate's level has "
            t"almost no events or almost only events, or the clusters overlap too much for "
            t"negative weights. mp.outcomes gives each cluster's share, and "
            t"{Option('method', 'bch')} is more stable but assumes more.",
            "separation",
        )

    # This matrix restores the covariates' units and origins.
    conversion, own = np.eye(len(start)), slice(k - 1, k - 1 + len(scales))
    conversion[own] /= scales[:, None]
    conversion[own.stop :] -= centres @ conversion[own]
    inverse = inverse @ conversion.T
    scores = design * (responses - model.predict(coefficients))[:, None]
    summation = sparse.csr_array(
        (np.ones(n_records), (records.rows, np.arange(n_records))), (n_rows, n_records)
    )
    by_cluster = [summation @ part for part in np.split(scores, k)]
    influences = sum(weights.compute_influences(part, c) for c, part in enumerate(by_cluster))
    covariance = weights.estimate_sampling_covariance(influences @ inverse)
    if not has_mixture_error:
        return conversion @ coefficients, covariance, None
    stacked = np.stack(by_cluster, axis=1) * weights.row_weights[:, None, None]
    deviations = weights.compute_parameter_deviations(lambda w: np.tensordot(w, stacked) @ inverse)
    return conversion @ coefficients, covariance, deviations.T @ deviations


def _maximize_likelihood(model: Any, start: np.ndarray) -> np.ndarray:
    """Take Newton steps of at most 2 in any coefficient. Return NaN without convergence."""
    coefficients = start.copy()
    for _ in range(50):
        hessian, score = (
            model.hessian(coefficients, 1.0, observed=False),
            model.score(coefficients, scale=1.0),
        )
        step = np.linalg.solve(-hessian, score)
        coefficients += step / max(np.abs(step).max() / 2, 1)
        if np.abs(step).max() < 1e-7:
            return coefficients
    return coefficients * np.nan
