"""Row weights that turn a sum over all rows into an estimate of the sum over a latent cluster."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mnarpp.data.sampling_design import estimate_total_covariance
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.model.likelihood import Likelihood
from mnarpp.results.base import Result
from mnarpp.results.fit import Fit
from mnarpp.results.parametric import ParametricResult
from mnarpp.validation import validate_choice

METHODS = ("adjusted", "bch", "proportional")
_MAX_PERTURBATIONS, _STEP = 100, 1e-4
#: The features are reduced to their leading principal components beyond either limit.
_MAX_FEATURES, _MIN_ROWS_PER_FEATURE = 300, 5
_MAX_STANDARD_DEVIATIONS, _KNOTS = 5, (0.25, 0.5, 0.75)
_MAX_PREDICTIONS, _N_NEWTON_STEPS = 10, 8


def compute_bch_weights(result: Result, *, assignment: str = "modal") -> pd.DataFrame:
    """Return the weights of the three-step method of Bolck, Croon and Hagenaars (2004).

    A mean weighted by column k estimates the mean in cluster k, if within clusters the variable
    is unrelated to the clustered columns. Each row sums to 1, and some weights are negative. With
    row weights, multiply by those.

    Parameters
    ----------
    result
        Any fitted result.
    assignment
        ``"modal"`` assigns each row to its most probable cluster, and ``"proportional"`` to each
        by its probability.
    """
    validate_result("compute_bch_weights", result)
    validate_choice("assignment", assignment, ("modal", "proportional"))
    rows, method = np.arange(result.table.n_rows), "bch" if assignment == "modal" else assignment
    return result.membership * 0 + ClusterWeights(result, rows, method).compute_weights()


def validate_result(function_name: str, result: Any) -> None:
    if not isinstance(result, Result):
        type_name = type(result).__name__
        raise InputError(
            t"{function_name} takes a fitted result first, not {type_name}.", "invalid_result"
        )


class ClusterWeights:
    """Weights of some rows, from a linear model of any variable on the cluster and on features.

    The features are the clustered columns for ``"adjusted"``, and otherwise none. Memberships
    stand in for the cluster. They are their own instruments, except under ``"bch"``, where the
    labels are. The estimate of a cluster's mean is the model's prediction at its mean features.
    """

    def __init__(
        self, result: Result, rows: np.ndarray, method: str, outcomes: np.ndarray | None = None
    ) -> None:
        """``outcomes`` are (row, term). Each that has two values adds its logistic prediction."""
        validate_choice("method", method, METHODS)
        self.result, self.rows, self.method = result, rows, method
        self.row_weights, self.membership = (
            result.table.row_weights[rows],
            result.responsibilities[rows],
        )
        n_rows, k = self.membership.shape
        self.sizes = np.maximum(self.row_weights @ self.membership, 1e-300)
        #: (row, feature): centred, and orthonormal under the row weights.
        self.features, self._total_offsets = np.empty((n_rows, 0)), np.empty((k, 0))
        if method == "adjusted" and k > 1:
            self.features, self._total_offsets = self._create_features(outcomes)

    def _create_features(self, outcomes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the features, and what the clusters' totals lack since those are averages.

        A missing cell is at its cluster's mean, so its feature is an average over clusters.
        """
        table, membership = self.result.table.take_rows(self.rows), self.membership
        cells, weighted = _encode_features(table), membership.T * self.row_weights
        is_missing, observed = np.isnan(cells), np.nan_to_num(cells)
        means = weighted @ observed / np.maximum(weighted @ ~is_missing, 1e-300)
        filled = is_missing * (membership @ means)
        offsets = means * (weighted @ is_missing) - weighted @ filled
        limit = min(_MAX_FEATURES, int(table.effective_weights.sum() / _MIN_ROWS_PER_FEATURE))
        features, offsets = self._whiten(observed + filled, offsets, limit)
        root = np.sqrt(self.sizes.sum())
        parts = [(root * features, root * offsets)]
        # Only the rows whose cluster is uncertain contribute to the offsets.
        uncertain = self.row_weights * (1 - (membership**2).sum(axis=1) + 1e-12)
        for own in () if outcomes is None else outcomes.T[:_MAX_PREDICTIONS]:
            if len(np.unique(own)) == 2:
                fitted, slopes = _fit_logistic(parts[0][0], own > own.min(), self.row_weights)
                derivative = np.average(fitted * (1 - fitted), weights=uncertain)
                parts.append((fitted, derivative * parts[0][1] @ slopes))
        features, offsets = map(np.column_stack, zip(*parts, strict=True))
        return self._whiten(features, offsets, features.shape[1])

    def _whiten(
        self, features: np.ndarray, offsets: np.ndarray, limit: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return both arrays in at most ``limit`` of the features' principal components."""
        total = self.row_weights.sum()
        features = features - self.row_weights @ features / total
        variances, directions = np.linalg.eigh((features.T * self.row_weights) @ features)
        kept = np.flatnonzero(variances > 1e-9 * total)[::-1][:limit]
        whitening = directions[:, kept] / np.sqrt(variances[kept])
        return features @ whitening, offsets @ whitening

    def _project(self, membership: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the memberships' (feature, cluster) coefficients, and their (row, cluster) duals.

        A variable's cluster effects are its weighted sums with the duals.
        """
        loadings = (self.features.T * self.row_weights) @ membership
        instruments = membership - self.features @ loadings
        if self.method == "bch":
            instruments = np.eye(membership.shape[1])[self.membership.argmax(axis=1)]
        products = (membership.T * self.row_weights) @ instruments
        return loadings, instruments @ np.linalg.pinv(products, 1e-10)

    def compute_weights(self, membership: np.ndarray | None = None) -> np.ndarray:
        """Return the (row, cluster) weights, for the result's memberships or these."""
        membership = self.membership if membership is None else membership
        loadings, duals = self._project(membership)
        totals = loadings + self._total_offsets.T
        sizes = np.diag(self.row_weights @ membership)
        return self.features @ totals + duals @ (sizes - loadings.T @ totals)

    def compute_influences(self, values: np.ndarray, cluster: int) -> np.ndarray:
        """Return each row's part of the error in a cluster's totals of (row, term) values."""
        loadings, duals = self._project(self.membership)
        effects = (duals.T * self.row_weights) @ values
        trends = self.features @ (
            (self.features.T * self.row_weights) @ values - loadings @ effects
        )
        residuals = values - self.membership @ effects - trends
        n = self.result.table.row_counts[self.rows] @ (self.row_weights > 0)
        own, k = self.membership[:, [cluster]], loadings.shape[1]
        # Each part is corrected for the degrees of freedom that its residuals have lost.
        direct = own * (residuals + effects[cluster] + trends) * np.sqrt(n / max(n - k, 1))
        corrections = (self.compute_weights()[:, [cluster]] - own) * residuals
        return direct + corrections * np.sqrt(n / max(n - sum(loadings.shape), 1))

    def estimate_sampling_covariance(self, influences: np.ndarray) -> np.ndarray:
        """Return the covariance of the weighted sum of these rows' (row, term) influences."""
        terms = np.zeros((self.result.table.n_rows, influences.shape[1]))
        terms[self.rows] = influences
        return estimate_total_covariance(self.result.table, terms.__getitem__)

    def compute_independence_p_values(self, values: np.ndarray) -> np.ndarray:
        """Test, for each (row, term) variable, that the features have no effect within clusters.

        It is a score test with Rao and Scott's correction, which needs no equal variances.
        """
        weighted = self.membership.T * self.row_weights
        projection = np.linalg.pinv(weighted @ self.membership, 1e-10) @ weighted
        features, residuals = (
            x - self.membership @ (projection @ x) for x in (self.features, values)
        )
        variances, directions = np.linalg.eigh((features.T * self.row_weights) @ features)
        features = features @ directions[:, variances > 1e-8] / np.sqrt(variances[variances > 1e-8])
        p_values = np.full(values.shape[1], np.nan)
        for index, own in enumerate(residuals.T):
            scores = features * own[:, None]
            covariance = self.estimate_sampling_covariance(scores)
            if (trace := np.trace(covariance)) > 1e-20 * np.abs(values).max() ** 2:
                scale = (covariance**2).sum() / trace
                statistic = ((self.row_weights @ scores) ** 2).sum()
                p_values[index] = special.chdtrc(trace / scale, statistic / scale)
        return p_values

    def compute_parameter_deviations(
        self, function: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return (n, ...) changes in a function of the weights, due to the mixture's parameters.

        Their outer products sum to its covariance. A semiparametric fit has none.
        """
        result, table = self.result, self.result.table.take_rows(self.rows)
        centre = function(self.compute_weights())
        if isinstance(result, Fit) and (linearization := result.linearize()):
            space, x, root = linearization
            n = min(root.shape[1], _MAX_PERTURBATIONS)
            noise = np.random.default_rng(result.seed).normal(size=(root.shape[1], n))
            vectors = x + _STEP * (root @ np.linalg.qr(noise).Q).T
            likelihood = Likelihood(space, table)
            samples = [
                function(self.compute_weights(likelihood.compute_rows(own).responsibilities))
                for own in space.layout.constrain_coordinates(np.vstack([x, vectors]))[1]
            ]
            return (np.array(samples) - samples[0]) * np.sqrt(root.shape[1] / max(n, 1)) / _STEP
        if isinstance(result, ParametricResult) and len(result.parameter_draws) > 1:
            draws = result.parameter_draws.thin_draws(_MAX_PERTURBATIONS)
            samples = [
                function(self.compute_weights(m)) for m in draws.iterate_responsibilities(table)
            ]
            return (np.array(samples) - np.mean(samples, axis=0)) / np.sqrt(len(samples) - 1)
        return 0 * centre[None]


def _fit_logistic(
    features: np.ndarray, events: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a logistic regression's probabilities and slopes, with a ridge against separation."""
    design = np.column_stack([np.ones(len(events)), features])
    coefficients = np.zeros(design.shape[1])
    for _ in range(_N_NEWTON_STEPS):
        fitted = special.expit(design @ coefficients)
        curvature = (design.T * weights * fitted * (1 - fitted)) @ design + np.eye(
            len(coefficients)
        )
        coefficients += np.linalg.solve(
            curvature, weights * (events - fitted) @ design - coefficients
        )
    return special.expit(design @ coefficients), coefficients[1:]


def _encode_features(table: EncodedTable) -> np.ndarray:
    """Return linear splines, level indicators, the mask and the covariates, with NaN if missing."""
    parts = [table.mask[:, table.schema.incomplete], table.regressors]
    for column, cells in zip(table.schema.columns, table.substituted.values.T, strict=True):
        if column.family == "categorical" and not column.is_binned:
            indicators = cells[:, None] == np.arange(len(column.levels))
            parts.append(np.where(np.isnan(cells)[:, None], np.nan, indicators))
        elif column.levels:
            parts.append(3 * cells[:, None] / len(column.levels))
        else:
            standardized = (cells[:, None] - column.centre) / column.scale
            standardized = standardized.clip(-_MAX_STANDARD_DEVIATIONS, _MAX_STANDARD_DEVIATIONS)
            knots = np.nanquantile(np.append(standardized, 0), _KNOTS)
            parts += [standardized, np.abs(standardized - knots) / 2]
    return np.hstack(parts, dtype=float)
