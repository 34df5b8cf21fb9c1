"""A column's mean over all rows, with missing values at their expectation."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from mnarpp.data.encoding import convert_to_numbers
from mnarpp.data.sampling_design import estimate_total_covariance
from mnarpp.data.subsampling import sample_stratified_rows
from mnarpp.data.table import EncodedTable
from mnarpp.model.families.base import Family, MissingCells, RowValues
from mnarpp.model.likelihood import Likelihood
from mnarpp.parallel import raise_if_cancelled
from mnarpp.results.associations.normal_scale import create_normal_scales
from mnarpp.results.fit import Fit
from mnarpp.results.imputation import collect_expectations
from mnarpp.results.parameter_draws import ParameterDraws

#: Derivatives are averages over rows, which a sample of this size determines.
_MAX_ROWS = 10_000


def compute_column_means(fit: Fit, names: Sequence[Hashable]) -> np.ndarray:
    """Return the (column,) means."""
    return fit.table.row_weights @ _complete_columns(fit, fit.table, names) / fit.table.total_weight


def compute_column_mean_errors(fit: Fit, names: Sequence[Hashable]) -> np.ndarray:
    """Return the (column,) standard errors, or NaN if the fit has no covariance matrix Σ.

    A mean of completed values e varies with the rows and, by its gradient g, with the parameters.
    With c the covariance of e and a row's score, its variance is Var(e) / n + gᵀΣg + 2gᵀΣc, which
    is (Var(e) / n - cᵀΣc) + (g + c)ᵀΣ(g + c). The first term cannot be negative.
    """
    if (linearization := fit.linearize()) is None:
        return np.full(len(names), np.nan)
    table = sample = fit.table
    deviations = _complete_columns(fit, table, names)
    deviations -= (means := table.row_weights @ deviations / table.total_weight)
    row_variances = estimate_total_covariance(table, deviations.__getitem__).diagonal()
    if table.n_rows > _MAX_ROWS:
        sample = sample_stratified_rows(table, _MAX_ROWS, np.random.default_rng(0))
        deviations = _complete_columns(fit, sample, names) - means
    shares, space = sample.row_weights / sample.total_weight, fit.space
    indices = [table.schema.names.index(name) for name in names]
    # An outlying cell has an expectation too, but keeps its value.
    cell_shares = [(shares * sample.mask[:, j])[sample.missing[:, j]] for j in indices]
    likelihood = Likelihood(space, sample)
    cells = {family: family.find_missing_cells(sample) for family in space.families}

    def evaluate_terms(vectors: np.ndarray) -> np.ndarray:
        """Return (vector, 2, column) values whose gradients are c and g + c."""
        draws = ParameterDraws(space, space.compute_variables(vectors, sample))
        terms = np.empty((len(vectors), 2, len(names)))
        for draw, own in enumerate(terms):
            raise_if_cancelled()
            rows = likelihood.compute_rows(*draws.get_arguments(draw, sample), True)
            expectations = collect_expectations(likelihood, cells, rows)
            point = draws.take_draws(np.array([draw]))
            expectations |= _compute_tangent_expectations(point, sample, cells, rows, indices)
            own[:] = np.where(shares > 0, shares * rows.log_likelihood, 0) @ deviations
            own[1] += [w @ expectations[j] for w, j in zip(cell_shares, indices, strict=True)]
        return terms

    explained, propagated = linearization.compute_standard_errors(evaluate_terms) ** 2
    return np.sqrt((row_variances / table.total_weight**2 - explained).clip(0) + propagated)


def _compute_tangent_expectations(
    point: ParameterDraws,
    table: EncodedTable,
    cells: Mapping[Family, MissingCells],
    rows: RowValues,
    indices: Sequence[int],
) -> dict[int, np.ndarray]:
    """Return those of the columns whose inverse transform ``impute`` continues on its tangent."""
    if not (point.space.transforms and (family := point.space.gaussian)):
        return {}
    scales, expectations = create_normal_scales(point, table), {}
    for j, own in zip(family.indices.tolist(), cells[family].by_column, strict=True):
        if j in indices and scales[j].limits:
            means = scales[j].compute_restored_mean(*rows.cell_moments[:, :, own])
            shares = rows.component_responsibilities[cells[family].rows[own]].T
            expectations[j] = (shares * means).sum(axis=0)
    return expectations


def _complete_columns(fit: Fit, table: EncodedTable, names: Sequence[Hashable]) -> np.ndarray:
    imputed = fit.impute_expected_values(table)
    return np.column_stack([convert_to_numbers(imputed[name]) for name in names])
