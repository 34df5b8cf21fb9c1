"""Proposing linear relations from a (row, column) sample with NaN for missing values."""

from collections.abc import Iterator

import numpy as np

from mnarpp.data.redundancy.candidates import MIN_EVIDENCE
from mnarpp.data.redundancy.linear_evidence import MAX_EXCEPTION_SHARE, find_inliers, regress

#: Low enough for coarse rounding, and for a few typing errors.
_MIN_CORRELATION, _MIN_EXPLAINED_SHARE = 0.9, 0.7
#: The same share, with missing values replaced by means.
_MIN_IMPUTED_SHARE = 0.3
_MAX_SOURCES = 100
#: The columns that are tested between two findings. It bounds the time on a wide table.
_MAX_TARGETS = 40
_SCORE_ROWS, _MIN_SCORE_CORRELATION = 150, 0.98
#: A regressor stays if its squared t statistic exceeds this.
_MIN_F_STATISTIC = 25.0

#: The columns that the others explain best, each with its likeliest sources, both in that order.
type Ranking = dict[int, list[int]]


def _standardize_columns(sample: np.ndarray) -> np.ndarray:
    """Return z-scores, with 0 for missing values."""
    is_observed = ~np.isnan(sample)
    counts = is_observed.sum(axis=0).clip(min=1)
    scores = np.where(is_observed, sample, 0)
    scores -= scores.sum(axis=0) / counts
    scores *= is_observed
    sds = np.sqrt(np.einsum("ij,ij->j", scores, scores) / counts)
    return scores / np.where(sds > 0, sds, 1)


def find_correlated_pairs(sample: np.ndarray) -> np.ndarray:
    """Return (pair, 2) column indices, by decreasing correlation in the rows that have both."""
    scores = _standardize_columns(sample).astype(np.float32)
    is_observed = (~np.isnan(sample)).astype(np.float32)
    counts, sums = is_observed.T @ is_observed, scores.T @ is_observed
    means = sums / counts.clip(min=1)
    squares = ((scores**2).T @ is_observed - sums * means).clip(min=1e-9)
    correlations = np.abs(scores.T @ scores - sums * means.T) / np.sqrt(squares * squares.T)
    is_candidate = np.triu((correlations > _MIN_CORRELATION) & (counts > MIN_EVIDENCE), 1)
    # A copy is looked for only among each column's closest neighbours.
    if len(correlations) > 5:
        is_near = correlations >= np.partition(correlations, -5, axis=1)[:, [-5]] - 1e-5
        is_candidate &= is_near | is_near.T
    order = np.argsort(-correlations[is_candidate].round(4), kind="stable")
    return np.argwhere(is_candidate)[order]


def rank_sources(sample: np.ndarray) -> Ranking:
    """Rank by absolute partial correlation, with missing values replaced by means."""
    scores, (n_rows, n_columns) = _standardize_columns(sample), sample.shape
    ridge = 1e-3 if n_rows > 1.2 * n_columns else 0.1
    covariance = scores.T @ scores / n_rows + ridge * np.eye(n_columns)
    precision = np.linalg.inv(covariance)
    diagonal = precision.diagonal()
    unexplained = 1 / (diagonal * covariance.diagonal()) / max(1 - n_columns / n_rows, 0.2)
    is_missing = np.isnan(sample).astype(np.float32)
    explained = (1 - unexplained) / (1 - is_missing.mean(axis=0)).clip(min=0.01)
    order = np.argsort(unexplained.round(9), kind="stable")
    # A total that is missing wherever a part is shows its parts by that alone.
    is_required = ((1 - is_missing).T @ is_missing == 0) & is_missing.any(axis=0)
    correlations = np.abs(precision) / np.sqrt(np.outer(diagonal, diagonal))
    is_candidate = (explained > _MIN_IMPUTED_SHARE) | (is_required.sum(axis=1) > 2)
    correlations += is_required
    # A total of a few parts has strong sources, whereas a common factor gives many weak ones.
    strengths = np.sort(correlations, axis=1)[:, -4:].sum(axis=1) * is_candidate
    is_best = strengths >= np.sort(strengths)[-_MAX_TARGETS:][0]
    is_best[order[: _MAX_TARGETS // 4]] = True
    is_candidate &= is_best
    np.fill_diagonal(correlations, -1)
    return {
        target: np.argsort(-correlations[target], kind="stable")[:-1][:_MAX_SOURCES].tolist()
        for target in order[is_candidate[order]].tolist()
    }


def combine_observed(cells: np.ndarray, is_mean: bool) -> np.ndarray:
    """Return each row's sum or mean of the observed cells among the first 1, 2, ... columns."""
    sums = np.nancumsum(cells, axis=1)
    counts = np.cumsum(~np.isnan(cells), axis=1)
    return sums / np.where(counts, counts, np.nan) if is_mean else sums


def find_scores(
    sample: np.ndarray, ranking: Ranking, is_mean: bool
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a column and its parts, if it is nearly proportional to their observed sum or mean.

    Unlike a regression, this needs no rows in which all the parts are observed.
    """
    rows = sample[:: max(1, len(sample) // _SCORE_ROWS)]
    for target, sources in ranking.items():
        ranked = np.array(sources)
        own = rows[~np.isnan(rows[:, target])]
        scores = _standardize_columns(combine_observed(own[:, ranked], is_mean))
        similarities = _standardize_columns(own[:, [target]])[:, 0] @ scores / max(len(own), 1)
        if (last := similarities.argmax()) and similarities[last] > _MIN_SCORE_CORRELATION:
            yield target, ranked[: last + 1]


def select_regressors(
    sample: np.ndarray, target: int, ranked: list[int], steps: np.ndarray
) -> tuple[list[int], np.ndarray]:
    """Return the fewest of the ``ranked`` columns that leave only rounding error, and their slopes.

    The first regression takes as many of them as leave enough complete rows. If its residuals are
    larger than the rounding to ``steps``, the result is empty.
    """
    is_complete = np.logical_and.accumulate(~np.isnan(sample[:, [target, *ranked]]), axis=1)
    required = 1.5 * np.arange(len(ranked) + 1) + MIN_EVIDENCE
    n_regressors = (is_complete.sum(axis=0) >= required).sum() - 1
    nothing: tuple[list[int], np.ndarray] = [], np.empty(0)
    if n_regressors < 2:
        return nothing
    sources = ranked[:n_regressors]
    # Evenly spaced rows, because a few for each regressor are enough.
    rows = np.flatnonzero(is_complete[:, n_regressors])
    rows = rows[:: max(1, len(rows) // (3 * n_regressors + 200))]
    x, y = sample[np.ix_(rows, sources)], sample[rows, target]
    ones, dof = np.ones(len(y)), len(y) - n_regressors - 1
    residuals = regress(x, y, ones)[1]
    if residuals @ residuals / dof >= (1 - _MIN_EXPLAINED_SHARE) * y.var():
        return nothing
    inliers = find_inliers(x, y, ones, int(4 * MAX_EXCEPTION_SHARE * dof))
    x, y, ones = x[inliers], y[inliers], ones[inliers]
    slopes, residuals = regress(x, y, ones)
    variance = residuals @ residuals / (len(y) - n_regressors - 1)
    if variance > (steps[target] ** 2 + slopes**2 @ steps[sources] ** 2) / 4:
        return nothing
    kept = _eliminate_regressors(x, y, max(variance, 1e-9 * y.var()))
    return [sources[index] for index in kept], regress(x[:, kept], y, ones)[0]


def _eliminate_regressors(x: np.ndarray, y: np.ndarray, variance: float) -> list[int]:
    """Return the indices that backward elimination keeps, given the residual variance."""
    scores, kept = _standardize_columns(x), list(range(x.shape[1]))
    gram, products = (
        scores.T @ scores + 1e-10 * len(y) * np.eye(len(kept)),
        scores.T @ (y - y.mean()),
    )
    while kept:
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        losses = (inverse @ products[kept]) ** 2 / inverse.diagonal()
        if losses.min() > _MIN_F_STATISTIC * variance:
            break
        del kept[losses.argmin()]
    return kept
