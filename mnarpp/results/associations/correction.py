"""Regress each column on all others, around the mixture's prediction, and shift its imputations.

A missing regressor takes its expected value, both in the regression and for the imputed cells, so
no iteration is needed. Draws then visit the columns in turn, and each also responds to how far the
earlier draws in its row lie from their means.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.model.likelihood import Likelihood
from mnarpp.parallel import raise_if_cancelled
from mnarpp.results.associations.design import Design, create_encoder
from mnarpp.results.associations.normal_scale import create_normal_scales
from mnarpp.results.associations.predictions import (
    Prediction,
    predict_missing_cells,
    predict_observed_cells,
)
from mnarpp.results.associations.responses import (
    CountResponse,
    GaussianResponse,
    LevelResponse,
    Response,
)
from mnarpp.results.associations.ridge import RidgePosterior, fit_ridge
from mnarpp.results.parameter_draws import ParameterDraws

#: With more incomplete columns than this, several are hidden in each pass over the table, and
#: those are not regressors of each other.
MAX_PASSES = 64
_MIN_OBSERVED_WEIGHT = 3


class Regression(NamedTuple):
    """The fitted regression of one column, with the terms of its cells that are to be imputed."""

    column: int
    response: Response
    posterior: RidgePosterior
    #: The mixture's prediction of those cells, and their (cell, term) centred terms.
    prediction: Prediction
    terms: np.ndarray
    #: Each term's index in the design, with -1 for the intercept.
    term_indices: np.ndarray
    #: The number of leading terms that the mixture has too.
    n_fitted: int
    #: (cell, 1): added to the predictors.
    offsets: np.ndarray

    @property
    def predictors(self) -> np.ndarray:
        return self.terms @ self.posterior.coefficients + self.offsets


class Correction:
    """The regressions on a ``fitted`` table, for the missing cells of ``table``.

    ``point`` is one set of parameters, from which the residuals and the normal scale are taken.
    ``columns`` are the indices of the columns to correct; by default all.
    """

    def __init__(
        self,
        point: ParameterDraws,
        fitted: EncodedTable,
        table: EncodedTable,
        columns: Collection[int] | None = None,
    ) -> None:
        self._targets = range(len(fitted.schema.columns)) if columns is None else columns
        if not fitted.row_weights.all():
            fitted = fitted.take_rows(np.flatnonzero(fitted.row_weights))
        self.point, self.space, self.fitted, self.table = point, point.space, fitted, table
        self._weights, schema = fitted.effective_weights, fitted.schema
        self._scales = create_normal_scales(point, fitted)
        self._cells = self._list_cells(fitted)
        pairs = zip(schema.columns + schema.covariates, self._cells, strict=True)
        encoders = [create_encoder(column, cells, self._weights) for column, cells in pairs]
        self._design = Design(encoders, self._cells)

    def correct_expectations(self, expectations: list[np.ndarray]) -> None:
        """Update each column's (cell,) means in the table's units, or its level probabilities."""
        gaussian: list[tuple[int, np.ndarray, np.ndarray, np.ndarray]] = []
        for regression in self._iterate_regressions():
            j, response, predictors = regression.column, regression.response, regression.predictors
            if isinstance(response, LevelResponse):
                expectations[j] = response.shift_probabilities(expectations[j], predictors)
            elif isinstance(response, CountResponse):
                expectations[j] = expectations[j] * response.compute_ratios(predictors)
            elif isinstance(response, GaussianResponse):
                shifts = response.compute_shifts(regression.prediction, predictors)
                ratio = self._compute_variance_ratios(regression, response, [])
                gaussian.append((j, regression.prediction.means, shifts, ratio))
        limited = [j for j, scale in enumerate(self._scales) if scale.limits]
        if not ((gaussian or limited) and (family := self.space.gaussian)):
            return
        # The changes are computed at ``point``, and added to the means over all parameter draws.
        likelihood = Likelihood(self.space, self.table)
        cells = family.find_missing_cells(self.table)
        rows = likelihood.compute_rows(*self.point.get_arguments(0, self.table), True)
        before = family.compute_expectations(likelihood.state, cells, rows)
        by_column = dict(zip(family.indices.tolist(), cells.by_column, strict=True))
        for j, centres, shifts, ratio in gaussian:
            (means, variances), own = rows.cell_moments, by_column[j]
            means[:, own] = centres + shifts + np.sqrt(ratio) * (means[:, own] - centres)
            variances[:, own] *= ratio
        changes = family.compute_expectations(likelihood.state, cells, rows) - before
        for j, own in by_column.items():
            if j in limited:
                restored = self._scales[j].compute_restored_mean(*rows.cell_moments[:, :, own])
                shares = rows.component_responsibilities[cells.rows[own]].T
                changes[own] = (shares * restored).sum(axis=0) - before[own]
            expectations[j] = expectations[j] + changes[own]

    def correct_draws(self, draws: list[np.ndarray], rng: np.random.Generator) -> None:
        """Update each column's encoded (draw, cell) values."""
        #: Of the columns visited: the cells' rows, (draw, cell) values and expected terms.
        visited: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        regressed = self._find_regressed_columns()
        for j, prediction in enumerate(predict_missing_cells(self.point, self.table)):
            if j not in regressed and len(prediction.rows):
                expected = self._design.encoders[j].encode_means(prediction.means)
                own = self._scales[j].transform_cells(draws[j])
                visited[j] = prediction.rows, own, expected
                if self._scales[j].limits:
                    draws[j] = self._scales[j].restore_cells(own)
        for regression in self._iterate_regressions():
            j, response, prediction = regression.column, regression.response, regression.prediction
            posterior, own = regression.posterior, self._scales[j].transform_cells(draws[j])
            coefficients = posterior.sample_coefficients(len(own), regression.n_fitted, rng)
            deviations = self._compute_deviations(regression, coefficients, visited)
            predictors, means = regression.terms @ coefficients + deviations, prediction.means
            predictors += regression.offsets
            if isinstance(response, GaussianResponse):
                ratio = self._compute_variance_ratios(regression, response, list(visited))
                shifts = response.compute_shifts(prediction, predictors)
                own = means + shifts + np.sqrt(ratio) * (own - means)
                means = means + response.compute_shifts(prediction, regression.predictors)
            elif isinstance(response, CountResponse):
                own = response.shift_draws(own, prediction, predictors, rng)
                means = means * response.compute_ratios(regression.predictors)
            elif isinstance(response, LevelResponse):
                own = response.shift_draws(own, prediction, predictors, rng)
                means = response.shift_probabilities(means, regression.predictors)
            visited[j] = prediction.rows, own, self._design.encoders[j].encode_means(means)
            draws[j] = self._scales[j].restore_cells(own)

    @cached_property
    def _unexplained_variances(self) -> np.ndarray:
        predictions = predict_missing_cells(self.point, self.fitted)
        return self._design.compute_unexplained_variances(
            predictions, self.fitted.missing, self._weights
        )

    def _compute_variance_ratios(
        self, regression: Regression, response: GaussianResponse, visited: list[int]
    ) -> np.ndarray:
        """Return the (cell,) factors by which the terms reduce the mixture's variance.

        The dispersion includes the effects of regressors that were missing in the observed rows.
        Those are replaced by the effects of each cell's own missing regressors, except the
        ``visited`` ones, whose draws supply that variance.
        """
        indices, posterior = regression.term_indices, regression.posterior
        by_term = posterior.coefficients[:, 0] ** 2 * self._unexplained_variances[indices]
        n_columns = len(self._scales)
        shares = np.bincount(self._design.term_columns[indices], by_term, n_columns)[:n_columns]
        included = self.fitted.missing[response.prediction.rows] @ shares
        shares[visited] = 0
        own = self.table.missing[regression.prediction.rows] @ shares
        variances = posterior.dispersion - np.average(included, weights=response.weights)
        variances = max(variances, posterior.dispersion / 10) + own
        return np.minimum(variances / response.null_dispersion, 1)

    def _compute_deviations(
        self,
        regression: Regression,
        coefficients: np.ndarray,
        visited: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]],
    ) -> np.ndarray:
        """Return the (draw, cell, output) effect of the visited cells' distance from the mean."""
        design, rows = self._design, regression.prediction.rows
        n_draws, _, n_outputs = coefficients.shape
        # The last term receives the intercept.
        by_term = np.zeros((n_draws, len(design.term_columns) + 1, n_outputs))
        by_term[:, regression.term_indices] = coefficients
        cell_indices = np.full(self.table.n_rows, -1)
        cell_indices[rows] = np.arange(len(rows))
        deviations = np.zeros((n_draws, len(rows), n_outputs))
        for k, (other_rows, values, expected) in visited.items():
            if len(shared := np.flatnonzero(cell_indices[other_rows] >= 0)):
                terms = design.encoders[k].encode_cells(values[:, shared]) - expected[shared]
                cells = cell_indices[other_rows[shared]]
                deviations[:, cells] += terms @ by_term[:, design.get_terms(k)]
        return deviations

    def _find_fitted_terms(self, column: int) -> np.ndarray:
        """Return a mask of the terms whose effect on ``column`` is a parameter of the mixture."""
        space, continuous = self.space, self.space.schema.continuous
        related = continuous.tolist() if space.is_correlated and column in continuous else []
        for edge in space.direct_effects.edges if space.direct_effects else ():
            related.extend(edge if column in edge else ())
        return np.isin(self._design.term_columns, related)

    def _find_regressed_columns(self) -> list[int]:
        """Return the columns that have cells to impute, and a term that the mixture lacks."""
        observed_weights = self._weights @ ~self.fitted.missing
        return [
            j
            for j in np.flatnonzero(self.table.missing.any(axis=0)).tolist()
            if j in self._targets
            # The uncensored cells are a selected sample, and a shift could cross a limit.
            and not self.fitted.schema.columns[j].is_censored
            and observed_weights[j] >= _MIN_OBSERVED_WEIGHT
            and not (self._find_fitted_terms(j) | (self._design.term_columns == j)).all()
        ]

    def _iterate_regressions(self) -> Iterator[Regression]:
        if not (columns := self._find_regressed_columns()):
            return
        predictions = predict_missing_cells(self.point, self.table)
        design = Design(self._design.encoders, self._list_cells(self.table))
        imputed_terms = design.fill_terms(predictions)
        for first in range(min(len(columns), MAX_PASSES)):
            hidden = columns[first::MAX_PASSES]
            held_out = predict_observed_cells(self.point, self.fitted, hidden)
            all_terms = self._design.fill_terms(held_out)
            is_regressor = ~np.isin(design.term_columns, hidden)
            for j in hidden:
                raise_if_cancelled()
                is_fitted = self._find_fitted_terms(j)
                fitted = np.flatnonzero(is_regressor & is_fitted)
                indices = np.append(fitted, np.flatnonzero(is_regressor & ~is_fitted))
                rows = np.flatnonzero(~self.fitted.missing[:, j])
                response = self._create_response(j, held_out[j].take_cells(rows))
                terms = all_terms[rows][:, indices]
                centres = np.average(terms, axis=0, weights=response.centring_weights)
                terms -= centres
                lacking = (terms[:, len(fitted) :] ** 2).sum(axis=1)
                total_variance = max(float(np.average(lacking, weights=response.weights)), 1.0)
                own_terms = imputed_terms[predictions[j].rows][:, indices] - centres
                if response.has_intercept:
                    terms, own_terms = (np.insert(a, 0, 1.0, axis=1) for a in (terms, own_terms))
                    indices = np.append(-1, indices)
                posterior = fit_ridge(terms, response, total_variance, response.has_intercept)
                n_fitted = len(fitted) + response.has_intercept
                offsets = response.compute_tilt_offsets(
                    predictions[j], terms @ posterior.coefficients
                )
                yield Regression(
                    j, response, posterior, predictions[j], own_terms, indices, n_fitted, offsets
                )

    def _create_response(self, column: int, prediction: Prediction) -> Response:
        arguments = self._cells[column][prediction.rows], prediction, self._weights[prediction.rows]
        if (scores := self._design.encoders[column].level_terms) is not None:
            return LevelResponse(*arguments, scores)
        is_gaussian = column in self.space.schema.continuous
        return (GaussianResponse if is_gaussian else CountResponse)(*arguments)

    def _list_cells(self, table: EncodedTable) -> list[np.ndarray]:
        """Return the cells of each column and covariate, with Gaussian ones on the normal scale."""
        cells = [
            s.transform_cells(own) for s, own in zip(self._scales, table.values.T, strict=True)
        ]
        return cells + list(table.covariate_values.values())
