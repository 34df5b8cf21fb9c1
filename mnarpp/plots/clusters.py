"""Plots of each cluster's distributions, and of the columns that separate the clusters."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mnarpp.data.schema import Column
from mnarpp.exceptions import InputError
from mnarpp.plots import style
from mnarpp.plots.plot_data import (
    MAX_COLUMNS,
    MAX_LEVELS,
    compute_trimmed_range,
    group_estimates,
    rank_columns_by_contribution,
    resolve_result,
    select_columns,
)
from mnarpp.quantities import Role
from mnarpp.results.contributions import Contributions
from mnarpp.results.estimates import Estimate
from mnarpp.results.summary import format_level
from mnarpp.semiparametric.result import SemiparametricFit


@style.apply_style()
def profiles(result: Any, *, columns: Any = None, probability: float = 0.95) -> Figure:
    """Plot each cluster's mean, median or level probabilities, with intervals if there are any.

    A pale bar spans the cluster's interquartile range. Undetermined estimates are omitted.

    Parameters
    ----------
    result
        Any result, or a Comparison for its best result.
    columns
        By default the 30 whose values best separate the clusters, in decreasing order.
    probability
        The probability of the intervals.
    """
    result = resolve_result(result, "profiles")
    table, estimates = result.table, result.compute_estimates(probability)
    indices = select_columns(table, columns, rank_columns_by_contribution(result), "columns")
    selected, n_clusters = table.schema.get_columns(indices), result.responsibilities.shape[1]
    by_name = group_estimates(estimates, Role.LOCATION, Role.LEVEL_PROBABILITY)
    n_levels = min(max(len(column.levels) for column in selected), MAX_LEVELS)
    height = 0.65 + min(2.4, max(0.13 * n_clusters, n_levels * (0.12 + 0.035 * n_clusters), 0.5))
    figure, axes = style.create_panels(
        table.schema.get_names(indices), height, style.count_panels_per_row(selected)
    )
    for ax, j, column in zip(axes, indices, selected, strict=True):
        if column.levels:
            _draw_level_panel(ax, by_name[column.name])
        else:
            (location,) = by_name[column.name]
            _draw_numeric_panel(ax, column, location, result.compute_quartiles(j))
        ax.grid(axis="x")

    handles = style.create_cluster_handles(n_clusters)
    if any(estimate.has_interval for estimate in estimates):
        label = f"{100 * probability:g}% interval"
        handles.append(style.create_legend_handle(label, linestyle="-"))
    if not all(column.levels for column in selected):
        handles.append(
            Patch(color=style.GREY, alpha=0.35, linewidth=0, label="Interquartile range")
        )
    style.add_legend(figure, handles)
    return figure


def _draw_estimates(
    ax: Axes, estimates: list[Estimate], y: np.ndarray, cluster: int, marker_size: float
) -> None:
    """Draw one cluster's value and interval of each estimate, at the matching ``y``."""
    values, lower, upper = np.array([(e.value, e.lower, e.upper) for e in estimates]).T[cluster]
    if np.isfinite(lower).any():
        ax.hlines(y, lower, upper, color=style.get_cluster_colour(cluster), linewidth=1.3)
    ax.plot(values, y, linestyle="none", markersize=marker_size, **style.get_cluster_style(cluster))


def _draw_numeric_panel(
    ax: Axes, column: Column, location: Estimate, quartiles: np.ndarray
) -> None:
    """Draw one row for each cluster. ``quartiles`` has shape (2, cluster)."""
    for k, is_undetermined in enumerate(location.undetermined):
        if is_undetermined:
            blended = ax.get_yaxis_transform()
            ax.text(0.04, k, "undetermined", transform=blended, size=7, va="center", style="italic")
            continue
        colour = style.get_cluster_colour(k)
        ax.fill_between(quartiles[:, k], k - 0.28, k + 0.28, color=colour, alpha=0.22, lw=0)
        _draw_estimates(ax, [location], np.array([k]), k, 5)
    style.set_row_labels(ax, range(len(location.value)))
    # Without this label, cluster numbers could be read as the levels of a categorical column.
    ax.set_ylabel("cluster", size=8, labelpad=1)
    scale = f", {column.transform.label} scale" if column.transform.label else ""
    ax.set_xlabel(location.quantity.name + scale, size=8, labelpad=1)
    if location.undetermined.all():
        ax.set_xticks([])
    else:
        style.set_value_scale(ax, column.transform)


def _draw_level_panel(ax: Axes, levels: list[Estimate]) -> None:
    """Draw one row for each of the ``MAX_LEVELS`` most probable levels."""
    order = np.argsort([-level.value.max() for level in levels], kind="stable")
    selected = [levels[index] for index in np.sort(order[:MAX_LEVELS])]
    undetermined = levels[0].undetermined
    n_clusters = len(undetermined)
    for k in np.flatnonzero(~undetermined).tolist():
        y = np.arange(len(selected)) + style.compute_dodge_offset(k, n_clusters)
        _draw_estimates(ax, selected, y, k, 4.5 if n_clusters < 5 else 3.5)
    for row in range(1, len(selected), 2):
        ax.axhspan(row - 0.5, row + 0.5, color=style.PALE_GREY, alpha=0.4, linewidth=0, zorder=0)
    style.set_row_labels(ax, [format_level(level.quantity.level) for level in selected], 18)
    label = "share"
    if len(selected) < len(levels):
        label += f", {len(selected)} of {len(levels)} levels"
    if undetermined.any():
        label += f"\n{undetermined.sum()} undetermined"
    ax.set_xlabel(label, size=8, labelpad=1)
    ax.set_xlim(-0.05, 1.05)
    style.set_percent_ticks(ax.xaxis, 3)


@style.apply_style()
def contributions(result: Any) -> Figure:
    """Plot the share of the cluster entropy that each column's values and missingness explain.

    Parameters
    ----------
    result
        Any result, a Comparison for its best result, or what ``contributions()`` returns. The 30
        columns with the largest contributions are shown.
    """
    ignorable: tuple[Any, ...] = ()
    if not isinstance(result, Contributions):
        fitted = resolve_result(result, "contributions")
        result, ignorable = fitted.contributions(), fitted.ignorable_columns
    shares = result.columns.head(MAX_COLUMNS)
    values, missingness = shares["values"], shares["gaps"]
    figure = style.create_figure(1.1 + 0.21 * max(len(shares), 4))
    ax, y = figure.subplots(), np.arange(len(shares))
    bars = [
        ax.barh(y, values, 0.7, color=style.LIGHT_GREY, label="Its observed values"),
        ax.barh(y, missingness, 0.7, values, color=style.ACCENT, label="Whether it is missing"),
    ]
    labels = [
        style.format_label(name) + " (ignorable)" * (name in ignorable and share > 0.005)
        for name, share in missingness.items()
    ]
    style.set_row_labels(ax, labels, 50)
    style.set_percent_ticks(ax.xaxis)
    ax.set_xlim(0, max(1.05 * shares.sum(axis=1).max(), 0.05))
    ax.set_xlabel(
        "Share of the uncertainty (entropy) about the cluster that the column alone removes"
    )
    ax.grid(axis="x")
    style.add_legend(figure, bars)
    return figure


@style.apply_style()
def densities(result: Any, *, columns: Any = None, probability: float = 0.95) -> Figure:
    """Plot each cluster's density of the observed values, with bands if it was bootstrapped.

    A transformed column, such as a lognormal one, shows the density of the transformed values.
    Undetermined densities are omitted.

    Parameters
    ----------
    result
        A SemiparametricFit.
    columns
        By default the 30 numeric columns whose values best separate the clusters.
    probability
        The probability of the pointwise bands.
    """
    if not isinstance(result, SemiparametricFit):
        type_name = type(result).__name__
        raise InputError(
            t"densities takes a SemiparametricFit, not {type_name}. "
            t"Use mp.fit_semiparametric, or mp.plots.profiles.",
            "invalid_result_type",
        )
    table, bands = result.table, result.density_bands(probability)
    schema = table.schema
    numeric = [j for j in rank_columns_by_contribution(result) if not schema.columns[j].levels]
    indices = select_columns(table, columns, numeric, "numeric columns")
    figure, axes = style.create_panels(
        schema.get_labels(indices), 1.7, 2 if len(indices) == 4 else 3
    )
    curves = dict(iter(bands.groupby(["column", "cluster"], sort=False)))
    for ax, j, column in zip(axes, indices, schema.get_columns(indices), strict=True):
        transform = column.transform
        padding = np.array([-2, 2]) * result.arrays["bandwidths"][j]
        limits = compute_trimmed_range(table.values[:, j], table.row_weights) + padding
        for k in range(result.n_clusters):
            curve = curves[column.name, k]
            curve = curve[
                ~curve["undetermined"]
                & curve["value"].between(*transform.untransform_values(limits))
            ]
            if curve.empty:
                continue
            values = curve["value"].to_numpy()
            jacobian = np.exp(transform.compute_log_jacobian(transform.transform_values(values)))
            density, *band = curve[["density", "lower", "upper"]].to_numpy().T / jacobian
            ax.plot(values, density, markevery=[density.argmax()], **style.get_cluster_style(k))
            if result.n_bootstrap:
                colour = style.get_cluster_colour(k)
                ax.fill_between(values, *band, color=colour, alpha=0.2, linewidth=0)
        ax.set(yticks=[], ylim=(0, None))
        ax.spines["left"].set_visible(False)
        if ax.lines:
            style.set_value_scale(ax, transform)
    figure.supylabel("Density of observed values", size=9)
    style.add_legend(figure, style.create_cluster_handles(result.n_clusters))
    return figure
