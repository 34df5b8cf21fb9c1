"""The mixture's conditional distribution of cells, given the other observed cells of their row."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.kernel.program import Program
from mnarpp.model.families.base import RowValues
from mnarpp.model.likelihood import Likelihood
from mnarpp.model.predictor_effects import EFFECTS
from mnarpp.model.predictor_term import PredictorTerm
from mnarpp.model.space import ParameterSpace
from mnarpp.results.imputation import collect_expectations
from mnarpp.results.parameter_draws import ParameterDraws

_MIN_VARIANCE = 1e-12


class Prediction(NamedTuple):
    """Of some cells of one column. Gaussian moments are standardized, on the normal scale."""

    rows: np.ndarray
    #: (cell,) means, or (cell, level) probabilities.
    means: np.ndarray
    #: (cell,) for a Gaussian column: the variance, over all components.
    variances: np.ndarray
    #: (cell,) for a Gaussian column: the derivative of the mean in a shift of the clusters' means.
    #: It is below 1 with a slope, since a selected sample moves less than its population.
    gains: np.ndarray
    #: (cell,) for a numeric column: the part of the mean that is due to slopes.
    tilts: np.ndarray

    def take_cells(self, cells: np.ndarray) -> Prediction:
        return Prediction(*(array[cells] for array in self))


def get_sloped_columns(space: ParameterSpace) -> list[int]:
    """Return the indices in the table of the columns whose value enters their missingness."""
    return [int(j) for family in space.families for j in family.indices[family.has_slope]]


def predict_missing_cells(point: ParameterDraws, table: EncodedTable) -> list[Prediction]:
    """Return each column's prediction of its NaN cells, given that they are missing."""
    return _predict_cells(Likelihood(point.space, table), *point.get_arguments(0, table))


def predict_observed_cells(
    point: ParameterDraws, table: EncodedTable, columns: list[int]
) -> list[Prediction]:
    """Hide ``columns``, and predict their observed cells given that they are observed.

    The other columns' predictions are of their NaN cells, and do not use the hidden values.
    """
    space = point.space
    values = table.values.copy(order="F")
    outlying = table.outlying_values
    outlying = np.full_like(values, np.nan) if outlying is None else outlying.copy()
    # As outlying cells, the hidden ones are integrated out but remain observed in the mask.
    outlying[:, columns], values[:, columns] = table.recorded_values[:, columns], np.nan
    hidden = replace(table, values=values, outlying_values=outlying)

    flat, log_offsets = point.get_arguments(0, table)
    parameters = space.layout.parameters.unpack_arrays(flat := flat.copy())
    # A slope treats every NaN as missing. The link is symmetric, so negating its argument turns
    # P(missing | y) into P(observed | y).
    for j in set(columns).intersection(get_sloped_columns(space)):
        parameters["mechanism_coefficients"][:, np.argsort(space.schema.kernel_order)[j]] *= -1
        for column in space.predicted:
            if column.column_index == j:
                parameters[EFFECTS][column.terms] *= -1

    likelihood = Likelihood(space, hidden)
    if any(p.column_index in columns for column in space.predicted for p in column.predictors):
        # The other columns' missingness keeps its predictors as they were before hiding.
        state = replace(likelihood.state, parameters=parameters)
        before, after = np.zeros((2, space.n_clusters, table.n_rows))
        for own, out in ((table, before), (hidden, after)):
            Program(PredictorTerm(space.missingness.context, own).bind_log_offsets(state, out))()
        log_offsets = before - after + (0 if log_offsets is None else log_offsets)
    return _predict_cells(likelihood, flat, log_offsets)


def _predict_cells(
    likelihood: Likelihood, parameters: np.ndarray, log_offsets: np.ndarray | None
) -> list[Prediction]:
    space, predictions = likelihood.space, {}
    cells = {family: family.find_missing_cells(likelihood.table) for family in space.families}
    rows = untilted = likelihood.compute_rows(parameters, log_offsets, has_cell_moments=True)
    discrete_cells = {family: own for family, own in cells.items() if family is not space.gaussian}
    discrete = untilted_discrete = collect_expectations(likelihood, discrete_cells, rows)
    if space.has_slopes:
        unsloped = parameters.copy()
        space.layout.parameters.unpack_arrays(unsloped)["mechanism_coefficients"][..., 1] = 0
        moments = likelihood.compute_rows(unsloped, log_offsets, True).cell_moments
        untilted = rows._replace(cell_moments=moments)
        untilted_discrete = collect_expectations(likelihood, discrete_cells, untilted)
    for family, (cell_rows, _, by_column, _) in cells.items():
        if family is space.gaussian:
            arrays = cell_rows, *_compute_marginal_moments(rows, untilted, cell_rows)
            for j, own in zip(family.indices, by_column, strict=True):
                predictions[j] = Prediction(*(array[own] for array in arrays))
            continue
        for j, own in zip(family.indices, by_column, strict=True):
            means, ones = discrete[j], np.ones(len(own))
            tilts = means - untilted_discrete[j] if means.ndim == 1 else 0 * ones
            predictions[j] = Prediction(cell_rows[own], means, ones, ones, tilts)
    return [predictions[j] for j in sorted(predictions)]


def _compute_marginal_moments(
    rows: RowValues, untilted: RowValues, cell_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the Gaussian cells' means, variances, gains and tilts."""
    shares, (means, variances) = rows.component_responsibilities.T[:, cell_rows], rows.cell_moments
    mean = (shares * means).sum(axis=0)
    variance = (shares * (variances + (means - mean) ** 2)).sum(axis=0)
    gains = (shares * variances / untilted.cell_moments[1]).sum(axis=0)
    tilts = (shares * (means - untilted.cell_moments[0])).sum(axis=0)
    return mean, np.maximum(variance, _MIN_VARIANCE), gains, tilts
