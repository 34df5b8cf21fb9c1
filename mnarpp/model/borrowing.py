"""An empirical Bayes prior, by which a cluster that seldom shows a column borrows from the others.

It multiplies the blocks' priors. docs/model.md defines it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.kernel.coordinates import PriorPseudoCounts
from mnarpp.kernel.program import Steps
from mnarpp.model.component import EvaluationState
from mnarpp.model.covariance.base import Freedom
from mnarpp.model.declarations import Arrays
from mnarpp.model.families.count import Count
from mnarpp.model.families.gaussian import Gaussian
from mnarpp.model.space import ParameterSpace

#: A cluster's observed cells are made up to this share of those at the other rows' observed rate,
_MIN_RELATIVE_RATE = 1 / 3
#: or to this many, so that the prior's influence vanishes in a large table.
_MAX_PSEUDO_ROWS = 50
_TIE_FACTOR = 1e4
#: One M-step leaves at least this share of the variance in any direction.
_MIN_SCATTER_RATIO = 0.5


class Shortfalls(NamedTuple):
    """(cluster, column) arrays, which are 0 in columns that are neither continuous nor counts."""

    #: The number of pseudo-observations.
    rows: np.ndarray
    #: Their share of the pseudo-observations and observed cells together.
    shares: np.ndarray
    #: The weight of each cluster as a source, which sums to 1 in every column.
    source_weights: np.ndarray


def compute_shortfalls(table: EncodedTable, responsibilities: np.ndarray) -> Shortfalls:
    """Return by how much each cluster's observed cells fall short."""
    weighted = responsibilities.T * table.row_weights
    sizes, observed = weighted.sum(axis=1)[:, None], weighted @ ~table.mask
    other_rates = (observed.sum(axis=0) - observed) / np.maximum(sizes.sum() - sizes, 1e-9)
    targets = np.clip(_MIN_RELATIVE_RATE * other_rates * sizes, 1e-9, _MAX_PSEUDO_ROWS)
    rows = np.where(targets - observed >= 1, targets - observed, 0)
    rows[:, table.schema.categorical] = 0
    sources = observed * (rows == 0) + 1e-12
    return Shortfalls(rows, rows / targets, sources / sources.sum(axis=0))


class _Regressions(NamedTuple):
    """Pseudo-observations of columns given the other continuous columns, one entry for each."""

    clusters: np.ndarray
    columns: np.ndarray
    rows: np.ndarray
    #: (entry, d, d): their second moments about the mean.
    moments: np.ndarray


@dataclass(frozen=True, eq=False)
class BorrowedPrior:
    """Terms on the means, count rates and intercepts, and on the continuous columns' dispersion."""

    space: ParameterSpace
    #: Of the block values.
    pseudo_counts: PriorPseudoCounts
    regressions: _Regressions | None

    def update_pseudo_counts(self, prior: PriorPseudoCounts) -> None:
        """Multiply the prior of the block values by this one, in place."""
        counts, rates, centres, precisions, *_ = self.pseudo_counts
        prior.counts[:] += counts
        prior.rates[:] += rates
        prior.precisions[:] += precisions
        prior.centres[:] += (centres - prior.centres) * precisions / (prior.precisions + 1e-300)

    def compute_block_density(self, name: str, values: Any, xp: Any) -> Any:
        """Return what ``update_pseudo_counts`` adds for one block."""
        span = self.space.layout.values.slices[name]
        counts, rates, centres, precisions = (array[span] for array in self.pseudo_counts[:4])
        if rates.any():
            return (counts * values - rates * xp.exp(values)).sum()
        return -(precisions * (values - centres) ** 2).sum() / 2 if precisions.any() else 0.0

    def compute_regression_density(self, parameters: Mapping[str, Any], xp: Any) -> Any:
        """Return the log-likelihood of the regressions' pseudo-observations."""
        if self.regressions is None:
            return 0.0
        return self._evaluate_regressions(self.regressions, parameters, xp)[0]

    def bind_statistics(self, state: EvaluationState, total: np.ndarray) -> Steps:
        """Yield the steps that add the regressions to the statistics, the score and ``total``."""
        if self.regressions and self.space.gaussian:
            yield partial(self._add_statistics, self.regressions, state, total)
            yield from self.space.gaussian.bind_score(state)

    # A trial step of EM can overflow, and is then rejected.
    @np.errstate(all="ignore")
    def _add_statistics(
        self, regressions: _Regressions, state: EvaluationState, total: np.ndarray
    ) -> None:
        clusters, columns, rows, moments = regressions
        density, ratios, squares, precisions = self._evaluate_regressions(
            regressions, state.parameters, np
        )
        second = state.statistics.second_moments
        if self.space.is_correlated:
            # The pseudo-observations' moments, less their expectation given the other columns.
            products = rows[:, None] * np.matvec(moments, ratios)
            second[clusters, columns] += products
            second[clusters, :, columns] += products
            second[clusters, columns, columns] -= rows * (squares + 1 / precisions)
        else:
            state.statistics.moment_counts[clusters, columns] += rows
            second[clusters, columns, 0] += rows * squares
        total += density

    def damp_statistics(self, state: EvaluationState) -> None:
        """Keep the M-step's scatter matrices positive definite, after ``bind_statistics``.

        Rows that have the current covariance leave the score as it is, and shorten the step.
        """
        if self.regressions is None or not (self.space.is_correlated and self.space.gaussian):
            return
        counts, second = state.statistics.moment_counts, state.statistics.second_moments
        covariances = self.space.gaussian.compute_covariances(state.parameters, np)
        for k in np.unique(self.regressions.clusters):
            lowest = np.linalg.eigvals(np.linalg.solve(covariances[k], second[k])).real.min()
            n_rows = max(_MIN_SCATTER_RATIO * counts[k, 0] - lowest, 0) / (1 - _MIN_SCATTER_RATIO)
            counts[k] += n_rows
            second[k] += n_rows * covariances[k]

    def _evaluate_regressions(
        self, regressions: _Regressions, parameters: Mapping[str, Any], xp: Any
    ) -> tuple[Any, Any, Any, Any]:
        """Return the density, and the residuals' coefficients, mean squares and precisions."""
        clusters, columns, rows, moments = regressions
        entries, pivots = np.arange(len(rows)), xp.exp(parameters["log_precisions"][clusters])
        if self.space.is_correlated:
            factors = parameters["precision_factors"][clusters]
            weighted = (factors[entries, :, columns] * pivots)[:, :, None]
            matrix_rows = (weighted * factors).sum(axis=1)
        else:
            matrix_rows = pivots * np.eye(moments.shape[-1])[columns]
        precisions = matrix_rows[entries, columns]
        ratios = matrix_rows / precisions[:, None]
        squares = (ratios[:, :, None] * moments * ratios[:, None]).sum(axis=(1, 2))
        density = (rows * (xp.log(precisions) - precisions * squares)).sum() / 2
        return density, ratios, squares, precisions


def estimate_borrowed_prior(
    space: ParameterSpace,
    parameters: Arrays,
    table: EncodedTable,
    responsibilities: np.ndarray,
    is_tied: bool,
) -> BorrowedPrior:
    """Return the prior of the structure's ``borrowing`` columns, given a fit.

    With ``is_tied``, the borrowing clusters can hardly differ from the sources in those columns.
    """
    rows, shares, sources = compute_shortfalls(table, responsibilities)
    is_listed = np.array([name in space.structure.borrowing_columns for name in table.schema.names])
    rows, shares = rows * is_listed, shares * is_listed
    if is_tied:
        rows = np.maximum(
            rows, (rows > 0) * 0.9 * ((responsibilities.T * table.row_weights) @ table.mask)
        )
    terms = np.zeros((4, space.layout.values.size))
    counts, rates, centres, precisions = (space.layout.values.unpack_arrays(a) for a in terms)
    regressions = None
    for family in space.families:
        own = shares[:, family.indices], sources[:, family.indices]
        if isinstance(family, Gaussian):
            centre, precision = _estimate_location_prior(parameters["means"], *own)
            centres["standardized_means"][:] = centre.ravel()
            precisions["standardized_means"][:] = precision.ravel()
            regressions = _create_regressions(family, parameters, rows[:, family.indices], own[1])
        elif isinstance(family, Count):
            centre, precision = _estimate_location_prior(parameters["log_rates"], *own)
            counts["count_rates"][:] = precision.ravel()
            rates["count_rates"][:] = (precision * np.exp(-centre)).ravel()
    terms[[0, 1, 3]] *= _TIE_FACTOR if is_tied else 1
    if space.has_slopes:
        indices, centre, precision = _estimate_intercept_prior(space, parameters, shares)
        centres["mechanism"][indices], precisions["mechanism"][indices] = centre, precision
    pseudo_counts = PriorPseudoCounts._make([*terms, np.empty((2, 0), int), np.empty(0)])
    return BorrowedPrior(space, pseudo_counts, regressions)


def _estimate_intercept_prior(
    space: ParameterSpace, parameters: Arrays, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices, centres and precisions of the untied intercepts that have a slope.

    Their missing rates are then about uniform. The block's own prior allows for any slope, so most
    of its mass would be where the cluster never shows the column.
    """
    slopes = parameters["mechanism_coefficients"][..., 1]
    centres, precisions = np.zeros((2, *slopes.shape))
    for family in space.sloped_families:
        own, (means, variances) = slopes[:, family.kernel_slice], family.compute_moments(parameters)
        centres[:, family.kernel_slice] = -own * means
        precisions[:, family.kernel_slice] = (
            family.has_slope
            * shares[:, family.indices]
            / (space.link.width**2 + own**2 * variances)
        )
    rows, columns, _ = space.missingness.design.matrix
    is_untied = (np.bincount(columns)[columns] == 1) & (rows % 2 == 0)
    cells = rows[is_untied] // 2
    return columns[is_untied], centres.ravel()[cells], precisions.ravel()[cells]


def _estimate_location_prior(
    locations: np.ndarray, shares: np.ndarray, sources: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and the precision of each (cluster, column) location.

    The variance is the cluster's mean squared distance from the centres in the columns that it
    shows, with one more column at distance 1, plus the variance among the sources.
    """
    centres, is_shown = (sources * locations).sum(axis=0), shares == 0
    squares = (locations - centres) ** 2
    by_cluster = (1 + (squares * is_shown).sum(axis=1)) / (1 + is_shown.sum(axis=1))
    variances = by_cluster[:, None] + (sources * squares).sum(axis=0)
    return np.broadcast_to(centres, locations.shape), shares / variances


def _create_regressions(
    family: Gaussian, parameters: Arrays, rows: np.ndarray, sources: np.ndarray
) -> _Regressions | None:
    clusters, columns = np.nonzero(rows)
    if not len(clusters) or Freedom.CLUSTER_SHAPE not in family.covariance.freedom:
        return None
    moments = np.tensordot(sources.T[columns], family.compute_covariances(parameters, np), 1)
    return _Regressions(clusters, columns, rows[clusters, columns], moments)
