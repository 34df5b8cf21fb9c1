"""The regression of one column's missingness on predictors, given soft cluster memberships."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.kernel.predictors import evaluate_mask_regression
from mnarpp.model.links import LINKS
from mnarpp.model.predictors import PredictedColumn, Predictor
from mnarpp.spec.mixture import Mixture

_MAX_ITERATIONS = 40
#: Of the predicted gain in the objective, which is compared with penalties above 1.
_TOLERANCE = 0.02


class MaskRegression(NamedTuple):
    """A fitted regression."""

    predictors: tuple[Predictor, ...]
    #: -2 log L at the posterior mode.
    deviance: float
    intercepts: np.ndarray
    effects: dict[Predictor, np.ndarray]
    #: (2, row): the gradient and the curvature in each row's linear predictor.
    row_terms: np.ndarray
    #: Of the effects, in the order of the predictors and their terms.
    covariance: np.ndarray

    def compute_wald_statistic(self, kept: Sequence[Predictor]) -> float:
        """Return the statistic of the terms that ``kept`` lacks, or has only the indicator of."""
        n_kept = {p.column.name: p.n_terms for p in kept}
        is_removed = np.concatenate(
            [np.arange(p.n_terms)[::-1] >= n_kept.get(p.column.name, 0) for p in self.predictors]
        )
        effects = np.concatenate([*self.effects.values()])[is_removed]
        return float(effects @ np.linalg.solve(self.covariance[is_removed][:, is_removed], effects))


def fit_mask_regression(
    spec: Mixture,
    table: EncodedTable,
    column_index: int,
    predictors: Sequence[Predictor],
    weights: np.ndarray,
    start: MaskRegression | None = None,
) -> MaskRegression:
    """Fit by Newton's method, with an intercept for each group of the (row, group) ``weights``."""
    link, n_groups = LINKS[spec.link], weights.shape[1]
    size = n_groups + sum(predictor.n_terms for predictor in predictors)
    column = PredictedColumn(column_index, predictors, slice(n_groups, size))
    is_missing, row_terms = table.mask[:, column_index], np.empty((2, table.n_rows))
    design = *column.encode_design(table), np.where(is_missing, 1.0, -1.0), weights
    spans = {p: slice(first, first + p.n_terms) for p, first in column.iterate_predictors()}
    precision, x = (link.width * spec.priors.predictor_sd) ** -2, np.zeros(size)
    if start is None:
        x[:n_groups] = link.compute_predictor((is_missing @ weights + 0.5) / (weights.sum(0) + 1))
    else:
        x[:n_groups] = start.intercepts
        for predictor in spans.keys() & start.effects.keys():
            x[spans[predictor]] = start.effects[predictor]

    best, step, deviance = -np.inf, np.zeros(size), np.inf
    covariance = np.eye(size) / precision
    for _ in range(_MAX_ITERATIONS):
        gradient, hessian = -precision * (x + step), precision * np.eye(size)
        log_likelihood = evaluate_mask_regression(
            *design, x + step, link.is_logistic, row_terms, gradient, hessian
        )
        value = log_likelihood - precision / 2 * (x + step) @ (x + step)
        if not value >= best:
            step /= 2
            continue
        x, best, deviance = x + step, value, -2 * log_likelihood
        covariance = np.linalg.inv(hessian + np.tril(hessian, -1).T)
        step = covariance @ gradient
        if gradient @ step < _TOLERANCE:
            break
    effects = {predictor: x[span] for predictor, span in spans.items()}
    covariance = covariance[n_groups:, n_groups:]
    return MaskRegression(tuple(predictors), deviance, x[:n_groups], effects, row_terms, covariance)
