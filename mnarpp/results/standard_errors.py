"""Standard errors and intervals of a point fit, by the delta method."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from mnarpp.data.sampling_design import compute_interval_multiplier, estimate_total_covariance
from mnarpp.data.schema import Column
from mnarpp.data.subsampling import sample_stratified_rows
from mnarpp.data.table import EncodedTable
from mnarpp.model.declarations import Arrays
from mnarpp.model.likelihood import Likelihood
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.space import ParameterSpace
from mnarpp.parallel import raise_if_cancelled
from mnarpp.quantities import Quantity, Role
from mnarpp.results.estimates import Estimate
from mnarpp.results.laplace import MAX_DENSE_PARAMETERS, LaplaceApproximation, compute_hessian

INFORMATION_CHOICES = ("observed", "outer_product", "sandwich")
#: The Hessian of a larger table is that of a stratified sample, which is within about 1%.
_MAX_HESSIAN_ROWS = 50_000
#: Less curvature than this is lost in the finite differences, as in an unidentified direction.
_MIN_CURVATURE = 1e-4
_STEP = 1e-6
#: A negative binomial with a larger dispersion is a Poisson distribution.
_MAX_DISPERSION = 1e4


class Linearization(NamedTuple):
    """A point estimate's vector, and a root R of its covariance matrix R Rᵀ."""

    space: ParameterSpace
    x: np.ndarray
    root: np.ndarray

    def compute_standard_errors(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return those of a function that maps (n, size) vectors to (n, ...) values."""
        with np.errstate(all="ignore"):
            values = function(self.x + _STEP * np.eye(len(self.x) + 1, len(self.x), -1))
            jacobian = (values[1:] - values[0]) / _STEP
            return np.linalg.norm(np.tensordot(self.root.T, jacobian, 1), axis=0)


def linearize_fit(
    space: ParameterSpace, arrays: Arrays, table: EncodedTable, method: str, information: str
) -> Linearization | None:
    """Return the estimate's covariance, or None if it is too large or not finite.

    A prior adds its curvature to every kind of information. Coordinates at a bound are fixed.
    """
    if space.size > MAX_DENSE_PARAMETERS:
        return None
    x, layout = space.compute_vector(arrays), space.layout
    free = np.flatnonzero((x > layout.lower + _STEP) & (x < layout.upper - _STEP))
    with np.errstate(all="ignore"):
        objective = LogPosterior(space, _sample_rows(table), method, mode=x)
        if information != "observed":
            products = estimate_score_covariance(
                space,
                table,
                lambda v: (layout.constrain_coordinates(v)[1], None),
                x,
                free,
            )
            products += compute_hessian(objective.create_prior_objective(), x, free)
        is_outer = information == "outer_product"
        hessian = products if is_outer else compute_hessian(objective, x, free)
    if not np.isfinite(hessian).all():
        return None
    root = np.zeros((space.size, len(free)))
    root[free] = inverse_root = LaplaceApproximation.from_hessian(hessian, _MIN_CURVATURE).root
    if information == "sandwich":
        variances, directions = np.linalg.eigh(np.nan_to_num(products))
        root = root @ inverse_root @ (directions * np.sqrt(variances.clip(0)))
    return Linearization(space, x, root)


def _sample_rows(table: EncodedTable) -> EncodedTable:
    if table.n_rows <= _MAX_HESSIAN_ROWS:
        return table
    return sample_stratified_rows(table, _MAX_HESSIAN_ROWS, np.random.default_rng(0))


def estimate_score_covariance(
    space: ParameterSpace,
    table: EncodedTable,
    compute_arguments: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]],
    x: np.ndarray,
    indices: np.ndarray,
) -> np.ndarray:
    """Return the sampling covariance of the log-likelihood's gradient in these coordinates.

    ``compute_arguments`` maps a vector to flat parameters and any (cluster, row) log offsets.
    """
    vectors = np.tile(x, (len(indices) + 1, 1))
    vectors[1 + np.arange(len(indices)), indices] += _STEP

    def compute_row_scores(rows: np.ndarray) -> np.ndarray:
        likelihood = Likelihood(space, table.take_rows(rows))
        terms = np.empty((len(vectors), len(rows)))
        for own, (parameters, offsets) in zip(terms, map(compute_arguments, vectors), strict=True):
            raise_if_cancelled()
            offsets = None if offsets is None else offsets[:, rows]
            own[:] = likelihood.compute_row_log_likelihood(parameters, offsets)
        return (terms[1:] - terms[0]).T / _STEP

    return estimate_total_covariance(table, compute_row_scores)


def compute_quantity_errors(
    linearization: Linearization, table: EncodedTable, responsibilities: np.ndarray
) -> np.ndarray:
    """Return (quantity, cluster) standard errors, in the order of ``list_quantities``."""
    space, sample = linearization.space, _sample_rows(table)
    quantities: list[Quantity] = []
    predicted = [column.column_index for column in space.predicted]
    rate_gradients = _compute_rate_gradients(space, linearization.x, sample, predicted)

    def compute_quantities(vectors: np.ndarray) -> np.ndarray:
        variables = space.compute_variables(vectors, sample)
        for j, gradients in zip(predicted, rate_gradients, strict=True):
            index = np.searchsorted(space.schema.incomplete, j)
            variables["missing_rates"][..., index] = (vectors - linearization.x) @ gradients.T
        quantities[:], values = zip(*space.list_quantities(variables), strict=True)
        return np.stack(values, axis=1)

    errors = linearization.compute_standard_errors(compute_quantities)
    rate_indices = np.flatnonzero([quantity.role is Role.MISSING_RATE for quantity in quantities])
    if table.schema.terms:
        # The weights are averages over the rows' covariates, which are sampled too.
        parameters = space.constrain_vector(linearization.x)
        by_row = np.exp(space.mixing.compute_log_weights(parameters, table, np)).T
        influences = (by_row - np.average(by_row, 0, table.row_weights)) / table.total_weight
        variances = estimate_total_covariance(table, influences.__getitem__).diagonal()
        errors[0] = np.sqrt(errors[0] ** 2 + variances)
    shares = responsibilities / np.maximum(table.row_weights @ responsibilities, 1e-300)
    for j in predicted:
        # Such a rate is a share of the cluster's rows, which has its own sampling error.
        mask = table.mask[:, [j]]
        influences = shares * (mask - table.row_weights @ (shares * mask))
        variances = estimate_total_covariance(table, influences.__getitem__).diagonal()
        index = rate_indices[np.searchsorted(table.schema.incomplete, j)]
        errors[index] = np.sqrt(errors[index] ** 2 + variances)
    return errors


def _compute_rate_gradients(
    space: ParameterSpace, x: np.ndarray, table: EncodedTable, columns: list[int]
) -> np.ndarray:
    """Return the (column, cluster, size) gradients of the shares of rows that are missing.

    A responsibility is the log-likelihood's derivative in a log offset. Exchanging the order of
    the derivatives takes one pass for each share, in place of one for each parameter.
    """
    gradients = np.zeros((len(columns), space.n_clusters, space.size))
    if not columns:
        return gradients
    objective, baseline = LogPosterior(space, table, "ml"), np.empty(space.size)
    weights = (objective.compute_responsibilities(x).T + 1e-300) * table.row_weights
    objective.evaluate_density(x, baseline, np.zeros(weights.shape))
    for index, k in np.ndindex(gradients.shape[:2]):
        mask, offsets = table.mask[:, columns[index]], np.zeros(weights.shape)
        offsets[k] = _STEP * (mask - np.average(mask, weights=weights[k]))
        objective.evaluate_density(x, gradients[index, k], offsets)
        gradients[index, k] = (gradients[index, k] - baseline) / (_STEP * weights[k].sum())
    return gradients


def add_wald_intervals(
    estimates: list[Estimate],
    errors: np.ndarray,
    table: EncodedTable,
    responsibilities: np.ndarray,
    probability: float,
    collapsed: tuple[object, ...],
) -> list[Estimate]:
    """Return the estimates with standard errors, intervals and boundary marks."""
    multiplier = compute_interval_multiplier(table, probability)
    weighted = responsibilities.T * table.effective_weights
    columns = {column.name: column for column in table.schema.columns}
    observed_counts = dict(zip(columns, (weighted @ ~table.missing).T, strict=True))
    results = []
    for estimate, error in zip(estimates, errors, strict=True):
        quantity, value, boundary = estimate.quantity, estimate.value, estimate.boundary
        offsets = np.outer([-multiplier, multiplier], error)
        with np.errstate(all="ignore"):
            if quantity.role.is_probability:
                is_level = quantity.role is Role.LEVEL_PROBABILITY
                counts = observed_counts[quantity.column] if is_level else weighted.sum(axis=1)
                bounds, boundary = _bound_probabilities(value, offsets, error, counts, probability)
            elif _is_positive(quantity, columns.get(quantity.column)):
                bounds = value * np.exp(offsets / value)
                if quantity.name == "dispersion":
                    boundary = value > _MAX_DISPERSION
                elif quantity.name.startswith("sd") and quantity.column in collapsed:
                    boundary = value == value.min()
            else:
                bounds = value + offsets
        results.append(
            replace(
                estimate, lower=bounds[0], upper=bounds[1], standard_error=error, boundary=boundary
            )
        )
    return results


def _is_positive(quantity: Quantity, column: Column | None) -> bool:
    if quantity.name == "dispersion" or quantity.name.startswith("sd"):
        return True
    if column is None or quantity.role is not Role.LOCATION:
        return False
    return column.is_count or bool(column.transform.find_invalid(np.array([-1.0])).any())


def _bound_probabilities(
    values: np.ndarray,
    offsets: np.ndarray,
    errors: np.ndarray,
    counts: np.ndarray,
    probability: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (2, cluster) bounds on the logit scale, and which estimates are on a boundary.

    Those are within three standard errors and one row of 0 or 1, where a normal approximation
    fails. Their interval runs from there to Clopper and Pearson's bound.
    """
    distances = np.minimum(values, 1 - values).clip(0)
    is_constant = (len(values) == 1) & (errors == 0)
    boundary = (3 * errors + 1e-9 >= distances) & (counts * distances < 1) & ~is_constant
    bounds = special.expit(special.logit(values) + offsets / (distances * (1 - distances)))
    exact = special.betaincinv(
        counts * distances + 1, np.maximum(counts * (1 - distances), 1e-9), (1 + probability) / 2
    )
    widths = np.maximum(exact, distances + offsets[1]).clip(max=1)
    one_sided = np.where(values < 0.5, [0 * widths, widths], [1 - widths, 1 + 0 * widths])
    return np.where(boundary, one_sided, np.where(is_constant, values, bounds)), boundary
