"""The plot of what the priors predict."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable
from mnarpp.model.generation import sample_rows
from mnarpp.model.prior_sampling import sample_prior_parameters
from mnarpp.model.space import ParameterSpace
from mnarpp.plots import style
from mnarpp.plots.plot_data import MAX_LEVELS, compute_missing_rates, select_columns
from mnarpp.results.comparison import Comparison
from mnarpp.results.summary import format_level
from mnarpp.simulation.prior_predictive import resolve_prior_model
from mnarpp.simulation.simulate import create_template
from mnarpp.validation import compute_interval_quantiles, resolve_seed

_N_REPLICATES, _N_CURVES, _MAX_ROWS = 400, 40, 1000
#: An axis extends beyond the table by at most this many standard deviations, or this logarithm.
_MAX_DISTANCE, _MAX_LOG = 15, 50
_COLOUR = style.get_cluster_colour(5)
#: The probabilities at which a distribution function is drawn.
_PROBABILITIES = np.linspace(0.005, 0.995, 100)


@style.apply_style()
def prior_predictive(
    spec: Any,
    table: Any = None,
    *,
    columns: Any = None,
    probability: float = 0.9,
    seed: int | None = 0,
) -> Figure:
    """Plot the table's observed values and missing rates against replicates from the priors.

    A numeric column shows the distribution functions of 40 replicates. Level shares and missing
    rates show intervals over 400 replicates, each of which has at most 1,000 rows.

    Parameters
    ----------
    spec, table
        As for :func:`mnarpp.sample_prior_predictive`, or a Comparison for its best result.
    columns
        By default the first 30, starting with those that have a prior of their own.
    probability
        Of the thin intervals. The thick ones are interquartile ranges.
    seed
        The same seed gives the same figure.
    """
    quantiles = np.array([compute_interval_quantiles(probability), (0.25, 0.75)])
    seed = resolve_seed(seed)
    space, table = resolve_prior_model(
        spec.best if isinstance(spec, Comparison) else spec, table, seed
    )
    schema, named = space.schema, {name for _, name, _ in space.spec.priors.iterate_column_priors()}
    ranked = sorted(range(len(schema.columns)), key=lambda j: schema.names[j] not in named)
    indices = select_columns(table, columns, ranked, "clustered columns")
    replicates = _sample_observed_values(space, table, indices, np.random.default_rng(seed))

    shown = schema.get_columns(indices)
    incomplete = [index for index, column in enumerate(shown) if column.incomplete]
    figure, axes = style.create_panels(
        schema.get_labels(indices),
        1.7,
        style.count_panels_per_row(shown),
        footer_height=0.7 + 0.19 * len(incomplete) if incomplete else 0,
    )
    recorded = table.recorded_values
    for ax, j, column, cells in zip(axes, indices, shown, replicates, strict=False):
        is_observed = ~table.mask[:, j] & (table.row_weights > 0)
        observed = recorded[is_observed, j], table.row_weights[is_observed]
        if column.levels:
            _draw_level_shares(ax, column, *observed, cells, quantiles)
        else:
            _draw_distributions(ax, column, *observed, cells)
    if incomplete:
        own = np.take(indices, incomplete)
        rates = np.isnan(replicates[incomplete]).mean(axis=2).T
        _draw_shares(axes[-1], compute_missing_rates(table)[own], rates, quantiles)
        style.set_row_labels(axes[-1], schema.get_labels(own), 16)
        axes[-1].set_title("Missing rates")
    handles = [
        style.create_legend_handle("The table", marker="o", markersize=4, linestyle="-"),
        style.create_legend_handle(
            f"The priors (50% and {100 * probability:.3g}% intervals)", linestyle="-", color=_COLOUR
        ),
    ]
    style.add_legend(figure, handles)
    return figure


# A wide prior can overflow the inverse of a transform.
@np.errstate(over="ignore")
def _sample_observed_values(
    space: ParameterSpace, table: EncodedTable, indices: list[int], rng: np.random.Generator
) -> np.ndarray:
    """Return (column, replicate, row) values on the model scale, with NaN where missing."""
    n_rows = min(round(table.total_weight), _MAX_ROWS)
    template = create_template(space.schema, table.frame, table.row_weights, n_rows, rng)
    replicates = np.empty((len(indices), _N_REPLICATES, n_rows))
    for cells in replicates.swapaxes(0, 1):
        parameters = sample_prior_parameters(space, rng)
        log_weights = space.mixing.compute_log_weights(parameters, template, np)
        values, missing, _ = sample_rows(space, parameters, log_weights, template, rng)
        cells[:] = np.where(missing, np.nan, values)[:, indices].T
    return replicates


def _draw_distributions(
    ax: Axes, column: Column, values: np.ndarray, weights: np.ndarray, replicates: np.ndarray
) -> None:
    """Draw distribution functions. Censored cells are at their limits."""
    reach = min(_MAX_DISTANCE * column.scale, _MAX_LOG if column.transform.label else np.inf)
    # Clipped values lie outside the axis, and stay finite under the inverse of a logarithm.
    replicates = replicates.clip(column.minimum - 2 * reach, column.maximum + 2 * reach)
    if column.limits:
        replicates = replicates.clip(column.limits[0], column.limits[1])
    observed = np.quantile(values, _PROBABILITIES, weights=weights, method="inverted_cdf")
    curves = [
        np.quantile(cells[~np.isnan(cells)], _PROBABILITIES, method="inverted_cdf")
        for cells in replicates[~np.isnan(replicates).all(axis=1)][:_N_CURVES]
    ]
    to_units = column.transform.untransform_values
    segments = [np.column_stack([to_units(curve), _PROBABILITIES]) for curve in curves]
    ax.add_collection(LineCollection(segments, colors=_COLOUR, linewidths=0.7, alpha=0.6))
    ax.plot(to_units(observed), _PROBABILITIES, color=style.DARK_GREY, linewidth=1.6)
    # The axis covers the table, and the central 90% of the replicated values.
    central = np.quantile(curves or observed, [0.05, 0.95])
    ends = [*observed[[0, -1]], *central.clip(column.minimum - reach, column.maximum + reach)]
    margin = 0.05 * (np.ptp(ends) or column.scale)
    ax.set(xlim=to_units(np.array([min(ends) - margin, max(ends) + margin])), ylim=(0, 1))
    ax.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"])
    style.set_value_scale(ax, column.transform)


def _draw_level_shares(
    ax: Axes,
    column: Column,
    codes: np.ndarray,
    weights: np.ndarray,
    replicates: np.ndarray,
    quantiles: np.ndarray,
) -> None:
    shares = np.bincount(codes.astype(int), weights, len(column.levels)) / weights.sum()
    levels = np.sort(np.argsort(-shares, kind="stable")[:MAX_LEVELS])
    counts, sizes = (replicates[..., None] == levels).sum(1), (~np.isnan(replicates)).sum(1)
    _draw_shares(ax, shares[levels], counts[sizes > 0] / sizes[sizes > 0, None], quantiles, 2)
    style.set_row_labels(ax, [format_level(column.levels[level]) for level in levels], 14)


def _draw_shares(
    ax: Axes, observed: np.ndarray, replicates: np.ndarray, quantiles: np.ndarray, n_ticks: int = 5
) -> None:
    """Draw a row for each share: its value, and two intervals of the (replicate, share) array."""
    rows = np.arange(len(observed))
    for bounds, width in zip(quantiles, (1.2, 4), strict=True):
        if len(replicates):
            lower, upper = np.quantile(replicates, bounds, axis=0)
            ax.hlines(rows, lower, upper, colors=_COLOUR, linewidth=width)
    ax.plot(observed, rows, "o", color=style.DARK_GREY, markersize=4)
    ax.set_xlim(-0.03, 1.03)
    style.set_percent_ticks(ax.xaxis, n_ticks + 1)
