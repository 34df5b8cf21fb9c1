"""Plots of the missingness pattern and of the missing rates."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.transforms import offset_copy

from mnarpp.plots import style
from mnarpp.plots.plot_data import (
    group_estimates,
    rank_incomplete_columns,
    resolve_result,
    select_columns,
)
from mnarpp.quantities import Role
from mnarpp.validation import validate_integer

_MAX_BANDS = 700
#: With more clusters, the heatmap's cells are too narrow for text.
_MAX_ANNOTATED_CLUSTERS = 14


@style.apply_style()
def missing_pattern(result: Any, *, columns: Any = None, rows_per_band: int = 1) -> Figure:
    """Plot the missingness mask, with rows sorted by cluster and then by missingness pattern.

    Parameters
    ----------
    result
        Any result, or a Comparison for its best result.
    columns
        By default the 30 with the highest missing rates, or the first 30 of a complete table.
    rows_per_band
        The minimum number of rows pooled in each vertical band, which is shaded by its missing
        rate. There are at most about 700 bands, whatever this value.
    """
    result = resolve_result(result, "missing_pattern")
    table, n_clusters = result.table, result.responsibilities.shape[1]
    incomplete = rank_incomplete_columns(table) if columns is None else []
    eligible = incomplete or range(len(table.schema.columns))
    indices = select_columns(table, columns, eligible, "columns")
    row_count = table.row_counts.sum()
    band_width = max(validate_integer("rows_per_band", rows_per_band), row_count / _MAX_BANDS)
    labels, missing = result.responsibilities.argmax(axis=1), table.mask[:, indices]
    order = np.lexsort(np.packbits(missing, axis=1).T[::-1])
    colours = [style.get_cluster_colour(k) for k in range(n_clusters)]

    figure = style.create_figure(1.2 + 0.21 * max(len(indices), 4))
    ax, start = figure.subplots(), 0.0
    for k, colour in enumerate(colours):
        rows = order[(labels[order] == k) & (table.row_counts[order] > 0)]
        if not len(rows):
            continue
        rates = _compute_band_rates(missing[rows], table.row_counts[rows], band_width)
        end = start + table.row_counts[rows].sum()
        extent = (start, end, len(indices) - 0.5, -0.5)
        ax.imshow(rates, style.COLORMAP, vmin=0, vmax=1, extent=extent, interpolation="none")
        ax.fill_between([start, end], -1.3, -0.65, color=colour, linewidth=0)
        ax.axvline(start, color=colour, linewidth=1)
        if end - start > row_count / 50:
            ax.text((start + end) / 2, -1.4, str(k), ha="center", va="bottom", weight="bold")
        start = end
    ax.hlines(np.arange(len(indices) - 1) + 0.5, 0, row_count, color="white", linewidth=1)
    style.set_row_labels(ax, table.schema.get_labels(indices))
    ax.set(aspect="auto", xlim=(0, row_count), ylim=(len(indices) - 0.5, -1.3))
    ax.set_xlabel("Rows, sorted by cluster and then by their pattern of missing values")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.spines[:].set_visible(False)
    handles = [Patch(color=colour, label=f"Cluster {k}") for k, colour in enumerate(colours)]
    style.add_legend(figure, [*handles, Patch(color=style.COLORMAP(1.0), label="Missing")])
    return figure


def _compute_band_rates(missing: np.ndarray, weights: np.ndarray, band_width: float) -> np.ndarray:
    """Return (column, band) missing rates in bands of consecutive rows with equal total weight."""
    cumulative = np.append(0, np.cumsum(weights))
    edges = np.linspace(0, cumulative[-1], max(1, int(cumulative[-1] / band_width)) + 1)
    totals = [np.interp(edges, cumulative, np.append(0, np.cumsum(weights * m))) for m in missing.T]
    return np.diff(totals) / edges[1]


@style.apply_style()
def missing_rates(result: Any, *, columns: Any = None, probability: float = 0.95) -> Figure:
    """Plot the estimated missing rate of each cluster and column, with intervals if there are any.

    Parameters
    ----------
    result
        Any result of a table with missing values, or a Comparison for its best result.
    columns
        By default the 30 with the highest missing rates.
    probability
        The probability of the intervals.
    """
    result = resolve_result(result, "missing_rates")
    table = result.table
    by_name = group_estimates(result.compute_estimates(probability), Role.MISSING_RATE)
    indices = select_columns(
        table, columns, rank_incomplete_columns(table), "columns with missing values"
    )
    names = table.schema.get_names(indices)
    estimates = [by_name[name][0] for name in names]
    rates = np.array([estimate.value for estimate in estimates])
    n_clusters, max_rate = rates.shape[1], max(rates.max(), 0.05)
    has_intervals = any(estimate.has_interval for estimate in estimates) and n_clusters <= 8
    has_two_lines = has_intervals and n_clusters > 4

    height = 0.8 + (0.36 if has_two_lines else 0.25) * max(len(names), 2)
    figure = style.create_figure(height, min(style.FIGURE_WIDTH, 3.6 + 1.7 * n_clusters))
    ax = figure.subplots()
    mesh = ax.pcolormesh(
        np.arange(n_clusters + 1) - 0.5,
        np.arange(len(names) + 1) - 0.5,
        rates,
        cmap=style.COLORMAP,
        vmin=0,
        vmax=max_rate,
        edgecolor="white",
    )
    decimals = int(max_rate < 0.2)
    for row, k in np.ndindex(rates.shape if n_clusters <= _MAX_ANNOTATED_CLUSTERS else (0, 0)):
        percent = 100 * rates[row, k]
        text = f"{percent:.{decimals}f}%"
        if not decimals and not 0.5 < percent < 99.5:
            text = "<1%" if percent < 50 else ">99%"
        if has_intervals:
            lower, upper = 100 * estimates[row].lower[k], 100 * estimates[row].upper[k]
            text += "\n" if has_two_lines else "  "
            text += f"[{lower:.{decimals}f}, {upper:.{decimals}f}]"
        colour = "white" if percent > 58 * max_rate else "black"
        ax.text(k, row, text, ha="center", va="center", size=8, color=colour, in_layout=False)
    ignorable = result.ignorable_columns
    labels = [style.format_label(name) + " (ignorable)" * (name in ignorable) for name in names]
    style.set_row_labels(ax, labels, 44)
    ax.set_xticks(
        range(n_clusters), [f"{'Cluster ' * (n_clusters < 7)}{k}" for k in range(n_clusters)]
    )
    ax.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=9)
    ax.tick_params(axis="x", pad=10)
    header_style: dict[str, Any] = {
        "lw": 3.5,
        "clip_on": False,
        "solid_capstyle": "butt",
        "transform": offset_copy(ax.get_xaxis_transform(), figure, y=4, units="points"),
    }
    for k in range(n_clusters):
        ax.plot([k - 0.47, k + 0.47], [1, 1], color=style.get_cluster_colour(k), **header_style)
    ax.spines[:].set_visible(False)
    suffix = f", with {100 * probability:g}% intervals" if has_intervals else ""
    ax.set_xlabel(f"Probability of a missing value{suffix}")
    if n_clusters > _MAX_ANNOTATED_CLUSTERS:
        style.set_percent_ticks(figure.colorbar(mesh).ax.yaxis)
    return figure
