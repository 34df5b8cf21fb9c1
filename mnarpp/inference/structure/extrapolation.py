"""Finding the slopes that extrapolate from a distribution which the observed values contradict.

A steep slope cuts off part of a cluster's distribution, so it can imitate a skewed, bounded or
bimodal column. It then improves BIC, and puts the missing values where none is observed.
"""

from collections.abc import Hashable

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.inference.structure.trials import Trial
from mnarpp.model.generation import sample_rows
from mnarpp.results.parameter_draws import ParameterDraws

#: A slope extrapolates if this share of the missing values is beyond these observed quantiles.
_MAX_OUTSIDE_SHARE, _OBSERVED_RANGE = 1 / 3, (0.01, 0.99)
#: The 1% critical value of Kolmogorov and Smirnov's statistic.
_MAX_DISTANCE = 1.63
_MAX_Z_SCORE = 3.0
_N_SIMULATED_ROWS = 20_000


def find_unsupported_slopes(trial: Trial) -> list[Hashable]:
    """Return the self-masked columns that extrapolate from a model which the table contradicts."""
    space, table, names = trial.space, trial.objective.table, []
    ranks = (np.arange(_N_SIMULATED_ROWS) + 0.5) / _N_SIMULATED_ROWS * table.total_weight
    template = table.take_rows(np.searchsorted(table.row_weights.cumsum(), ranks))
    draws = ParameterDraws.from_point(space, space.compute_variables(trial.x, table))
    parameters, log_weights = draws.get_parameters(0), draws.compute_log_weights(0, template)
    simulated, is_missing, _ = sample_rows(
        space, parameters, log_weights, template, np.random.default_rng(0)
    )
    for name in space.spec.resolved_mechanism.self_masked:
        j = table.schema.names.index(name)
        is_observed = ~table.missing[:, j]
        observed = table.values[is_observed, j], table.row_weights[is_observed]
        low, high = np.quantile(
            observed[0], _OBSERVED_RANGE, weights=observed[1], method="inverted_cdf"
        )
        is_outside = (simulated[:, j] < low) | (simulated[:, j] > high)
        if is_outside[is_missing[:, j]].sum() <= _MAX_OUTSIDE_SHARE * is_missing[:, j].sum():
            continue
        # Midpoints, at which rounding does not change a distribution function.
        distinct = np.unique(observed[0])
        edges, rows = (distinct[1:] + distinct[:-1]) / 2, ~is_missing[:, j]
        actual = _compute_distribution(edges, *observed)
        expected = _compute_distribution(edges, simulated[rows, j], np.ones(rows.sum()))
        standard_error = np.sqrt(1 / observed[1].sum() + 1 / max(rows.sum(), 1))
        is_misfit = not np.abs(actual - expected).max() <= _MAX_DISTANCE * standard_error
        if is_misfit or _lacks_implied_shift(table, j, np.where(is_missing, np.nan, simulated)):
            names.append(name)
    return names


def _lacks_implied_shift(table: EncodedTable, j: int, simulated: np.ndarray) -> bool:
    """Whether the rows that lack column j differ much less in another than the model implies."""
    for other in table.schema.continuous[table.schema.continuous != j]:
        actual, variance = _compare_ranks(table.values[:, [j, other]], table.row_weights)
        implied, own_variance = _compare_ranks(simulated[:, [j, other]], np.ones(len(simulated)))
        shortfall = (implied - actual) * np.sign(implied)
        if shortfall > max(abs(implied) / 2, _MAX_Z_SCORE * np.sqrt(variance + own_variance)):
            return True
    return False


def _compare_ranks(pairs: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return by how much NaN in the first column raises the second's rank, and the variance."""
    is_known = ~np.isnan(pairs[:, 1])
    (first, second), weights = pairs[is_known].T, weights[is_known]
    groups = weights * [np.isnan(first), ~np.isnan(first)]
    if not (sizes := groups.sum(axis=1)).all():
        return 0.0, np.inf
    means = groups @ _compute_distribution(second, second, weights) / sizes
    return means[0] - means[1], (1 / sizes).sum() / 12


def _compute_distribution(edges: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted share of ``values`` below each of ``edges``."""
    order = np.argsort(values)
    totals = np.append(0, weights[order].cumsum())
    return totals[np.searchsorted(values[order], edges)] / max(totals[-1], 1e-300)
