"""Plots of what a model implies about the missing values."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mnarpp.analysis.sensitivity import Sensitivity
from mnarpp.data.schema import Column
from mnarpp.data.subsampling import sample_stratified_rows
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.model.johnson import transform_values
from mnarpp.model.links import LINKS
from mnarpp.plots import style
from mnarpp.plots.plot_data import (
    MAX_COLUMNS,
    MAX_LEVELS,
    compute_trimmed_range,
    group_estimates,
    rank_incomplete_columns,
    resolve_parametric_result,
    select_columns,
)
from mnarpp.quantities import MIN_OBSERVATIONS, Role
from mnarpp.results.parametric import ParametricResult
from mnarpp.results.summary import format_level
from mnarpp.validation import compute_interval_quantiles

_MAX_ROWS, _N_COMPLETIONS, _N_BINS = 20_000, 20, 24
_N_OFFSETS = 100
_JUMP_STYLE: dict[str, Any] = {"color": style.ACCENT, "linestyle": ":", "linewidth": 1}


@style.apply_style()
def missing_probability(result: Any, *, columns: Any = None, probability: float = 0.95) -> Figure:
    """Plot the probability that a value is missing against the value, in each cluster.

    Each curve spans the central 98% of its cluster's distribution, and is dotted if the cluster
    is undetermined in that column. Under a mechanism without slopes the curves are constant. With
    predictors of missingness, a curve is the average over their values in the cluster's rows.

    Parameters
    ----------
    result
        A Fit or a Posterior, or a Comparison for its best result.
    columns
        By default the 30 numeric columns with the highest missing rates.
    probability
        The probability of a posterior's pointwise bands.
    """
    result = resolve_parametric_result(result, "missing_probability")
    quantiles = compute_interval_quantiles(probability)
    table, schema = result.table, result.table.schema
    numeric = [j for j in rank_incomplete_columns(table) if not schema.columns[j].levels]
    indices = select_columns(table, columns, numeric, "numeric columns with missing values")
    undetermined = result.undetermined.to_numpy()
    draws, link = result.parameter_draws.thin_draws(1000).arrays, LINKS[result.spec.link]
    figure, axes = style.create_panels(schema.get_labels(indices), 1.8, 3)
    for ax, j in zip(axes, indices, strict=True):
        transform, incomplete_index = schema.columns[j].transform, schema.incomplete.searchsorted(j)
        intercepts = _compute_row_intercepts(result, draws, j)
        slopes = draws["slopes"][..., [incomplete_index]]
        limits = transform.transform_values(result.compute_quantiles(j, np.array([0.01, 0.99])))
        observed_range = compute_trimmed_range(table.values[:, j], table.row_weights)
        limits[:, undetermined[:, j]] = observed_range[:, None]
        for k, grid in enumerate(np.linspace(limits[0], limits[1], 41).T):
            linear = (
                intercepts[:, k, None]
                + (slopes[:, k] * _transform_grid(result, draws, j, grid))[..., None]
            )
            curves = link.compute_probability(linear).mean(axis=-1)
            values, line = transform.untransform_values(grid), ":" if undetermined[k, j] else "-"
            ax.plot(values, curves.mean(axis=0), line, markevery=[20], **style.get_cluster_style(k))
            if len(curves) > 1:
                band, colour = np.quantile(curves, quantiles, axis=0), style.get_cluster_colour(k)
                ax.fill_between(values, *band, color=colour, alpha=0.18, linewidth=0)
        style.set_percent_ticks(ax.yaxis, 3)
        ax.grid(axis="y")
        style.set_value_scale(ax, transform)
    y_max = min(1, max(0.05, *(1.15 * ax.dataLim.ymax for ax in axes)))
    for ax in axes:
        ax.set_ylim(-0.03 * y_max, 1.03 * y_max)
    figure.supylabel("Probability of being missing", size=9)
    style.add_legend(figure, style.create_cluster_handles(result.spec.n_clusters))
    return figure


def _transform_grid(
    result: ParametricResult, draws: Mapping[str, np.ndarray], column_index: int, grid: np.ndarray
) -> np.ndarray:
    """Return values on the scale on which slopes act, for each draw if its transform is learned."""
    column, transformed = (
        result.table.schema.columns[column_index],
        result.structure.transformed_columns,
    )
    if column.name not in transformed:
        return grid
    index = transformed.index(column.name)
    shapes = (
        draws[name][:, 0, index] * column.scale for name in ("transform_skews", "transform_tails")
    )
    standardized = (grid - column.centre) / column.scale
    by_draw = [transform_values(standardized, *shape) for shape in zip(*shapes, strict=True)]
    return column.centre + column.scale * np.array(by_draw)


def _compute_row_intercepts(
    result: ParametricResult, draws: Mapping[str, np.ndarray], column_index: int
) -> np.ndarray:
    """Return (draw, cluster, quantile) intercepts plus quantiles of the predictors' offsets."""
    table, effects = result.table, result.space.missingness.effects
    index = table.schema.incomplete.searchsorted(column_index)
    intercepts = draws["intercepts"][..., [index]]
    column = next((c for c in result.space.predicted if c.column_index == column_index), None)
    if column is None or effects is None:
        return intercepts
    standardized, shifts = effects.standardize_variables(draws["predictor_effects"])
    offsets = column.compute_offsets(standardized.mean(axis=0), table)
    probabilities = (np.arange(_N_OFFSETS) + 0.5) / _N_OFFSETS
    quantiles = [
        np.quantile(offsets, probabilities, weights=weights, method="inverted_cdf")
        for weights in (result.responsibilities.T + 1e-300) * table.row_weights
    ]
    return intercepts + shifts[..., [index]] + np.array(quantiles)


@style.apply_style()
def imputations(result: Any, *, columns: Any = None) -> Figure:
    """Plot the distribution of each column's observed values and that of its imputed values.

    The imputed values are those of ``impute(20)``, on at most 20,000 rows, with the result's seed.
    Undetermined imputations are omitted, and counted under each panel.

    Parameters
    ----------
    result
        A Fit or a Posterior of a table with missing values, or a Comparison for its best result.
    columns
        By default the 30 with the highest missing rates.
    """
    result = resolve_parametric_result(result, "imputations")
    table, rng = result.table, np.random.default_rng(result.seed)
    indices = select_columns(
        table, columns, rank_incomplete_columns(table), "columns with missing values"
    )
    missing = table.mask & (table.row_weights > 0)[:, None]
    undetermined = result.find_undetermined_cells(table, result.responsibilities)
    # Sample rows for each column, since a shared sample could omit a rarely missing column.
    samples = [
        _sample_row_indices(table, mask, _MAX_ROWS // len(indices), rng)
        for mask in (missing[:, indices] & ~undetermined[:, indices]).T
    ]
    rows, cell_columns = np.concatenate(samples), np.repeat(indices, list(map(len, samples)))
    completions: Iterable[np.ndarray] = []
    if len(rows):
        parameters = result.sample_parameter_draws(_N_COMPLETIONS, rng)
        completions = result.create_imputer(columns=indices).sample_completions(
            parameters, table.take_rows(rows), _N_COMPLETIONS, rng
        )
    draws = np.array([cells[np.arange(len(rows)), cell_columns] for cells in completions], ndmin=2)

    selected = table.schema.get_columns(indices)
    figure, axes = style.create_panels(
        table.schema.get_names(indices), 1.6, style.count_panels_per_row(selected)
    )
    for ax, j, column in zip(axes, indices, selected, strict=True):
        cells, imputed = table.substituted.values[:, j], draws[:, cell_columns == j].ravel()
        observed = ~np.isnan(cells)
        if column.limits:
            # Censored cells are drawn at their limits, so imputed values must be too.
            imputed = imputed.clip(*column.transform.untransform_values(np.array(column.limits)))
        if table.row_counts[observed].sum() >= MIN_OBSERVATIONS:
            draw_panel = _draw_level_panel if column.levels else _draw_numeric_panel
            draw_panel(ax, column, cells[observed], table.row_weights[observed], imputed)
        else:
            ax.set(xticks=[], yticks=[])
        label = f"{table.row_counts @ table.mask[:, j]:,.0f} missing"
        if (undetermined[:, j] & missing[:, j]).any():
            label += f",\n{table.row_counts @ undetermined[:, j]:,.0f} undetermined"
        if len(column.levels) > MAX_LEVELS:
            label += f"\n{MAX_LEVELS} of {len(column.levels)} levels"
        ax.set_xlabel(label, size=8, labelpad=1)
    handles = [
        Patch(color=style.LIGHT_GREY, label="Observed"),
        style.create_legend_handle("Imputed", color=style.ACCENT, linestyle="-"),
    ]
    style.add_legend(figure, handles)
    return figure


def _sample_row_indices(
    table: EncodedTable, mask: np.ndarray, max_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the indices of an equally weighted sample of the rows that ``mask`` selects."""
    rows = np.flatnonzero(mask)
    if not len(rows):
        return rows
    subset = table.take_rows(rows)
    count = min(max(round(subset.total_weight), 1), max_count)
    return np.asarray(sample_stratified_rows(subset, count, rng).row_indices)


def _draw_numeric_panel(
    ax: Axes, column: Column, observed: np.ndarray, weights: np.ndarray, imputed: np.ndarray
) -> None:
    """Draw two histograms. ``observed`` is on the model scale, ``imputed`` in the table's units."""
    transform = column.transform
    imputed = transform.transform_values(imputed)
    limits = np.append(
        compute_trimmed_range(observed, weights),
        np.quantile(imputed, [0.02, 0.98]) if len(imputed) else [],
    )
    # A bin width that is a multiple of the resolution avoids aliasing of rounded values.
    # A transform makes the recorded values unevenly spaced, so no width does.
    step = 0 if transform.label else column.resolution
    width = np.ptp(limits) / _N_BINS or column.scale
    width = np.ceil(width / step) * step if step else width
    first_edge = limits[0] - step / 2 - width * np.ceil((limits[0] - limits.min()) / width)
    edges = first_edge + width * np.arange((limits.max() - first_edge) // width + 2)
    observed_shares = np.histogram(observed, edges, weights=weights)[0] / weights.sum()
    ax.stairs(
        observed_shares, transform.untransform_values(edges), fill=True, color=style.LIGHT_GREY
    )
    if len(imputed):
        imputed_shares = np.histogram(imputed, edges)[0] / len(imputed)
        ax.stairs(
            imputed_shares, transform.untransform_values(edges), color=style.ACCENT, linewidth=1.3
        )
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    style.set_value_scale(ax, transform)


def _draw_level_panel(
    ax: Axes, column: Column, observed: np.ndarray, weights: np.ndarray, imputed: np.ndarray
) -> None:
    """Draw level shares. Both arrays hold level codes, but a binned column imputes values."""
    codes = np.searchsorted(column.edges, imputed) if column.is_binned else imputed.astype(int)
    observed_shares = np.bincount(observed.astype(int), weights, len(column.levels)) / weights.sum()
    imputed_shares = np.bincount(codes, minlength=len(column.levels)) / max(len(codes), 1)
    selected = np.sort(np.argsort(-observed_shares - imputed_shares, kind="stable")[:MAX_LEVELS])
    y = np.arange(len(selected))
    ax.barh(y, observed_shares[selected], 0.8, color=style.LIGHT_GREY)
    if len(imputed):
        ax.barh(y, imputed_shares[selected], 0.5, fill=False, edgecolor=style.ACCENT, linewidth=1.3)
    style.set_row_labels(ax, [format_level(column.levels[code]) for code in selected], 18)
    style.set_percent_ticks(ax.xaxis, 3)


@style.apply_style()
def sensitivity(sensitivity: Any, probability: float = 0.95) -> Figure:
    """Plot the reassigned rows, the cluster locations and the column means against fixed slopes.

    Parameters
    ----------
    sensitivity
        What :func:`mnarpp.sensitivity` returns. Its first 29 columns are shown.
    probability
        Of the intervals, which are drawn as bands.
    """
    if not isinstance(sensitivity, Sensitivity):
        type_name = type(sensitivity).__name__
        raise InputError(
            t"This plot takes what mp.sensitivity returns, not {type_name}.", "invalid_result_type"
        )
    slopes, fit = sensitivity.table.index.to_numpy(), sensitivity.fits[0]
    names, n_clusters = sensitivity.column_means.columns[: MAX_COLUMNS - 1], fit.spec.n_clusters
    locations = group_estimates(fit.compute_estimates(None), Role.LOCATION)
    figure, (first_ax, *axes) = style.create_panels(["Rows that change cluster", *names], 2, 3)
    reassigned = sensitivity.table["rows_moved"]
    first_ax.plot(slopes, reassigned, ".-", color=style.ACCENT, clip_on=False)
    first_ax.set_ylim(0, max(0.05, 1.1 * reassigned.max()))
    style.set_percent_ticks(first_ax.yaxis, 4)
    # (slope, column, line, bound), where line 0 is the overall mean and line k + 1 is cluster k.
    bounds = sensitivity.estimates(probability)[["lower", "upper"]].to_numpy()
    bounds = bounds.reshape(len(slopes), -1, n_clusters + 1, 2)
    colours = [style.GREY, *map(style.get_cluster_colour, range(n_clusters))]
    for index, (ax, name) in enumerate(zip(axes, names, strict=True)):
        centres = sensitivity.cluster_means.iloc[:, index].to_numpy().reshape(-1, n_clusters)
        for k in range(n_clusters):
            ax.plot(slopes, centres[:, k], markersize=4, **style.get_cluster_style(k))
        ax.plot(slopes, sensitivity.column_means.iloc[:, index], "--", color=style.DARK_GREY)
        for colour, (lower, upper) in zip(
            colours, bounds[:, index].transpose(1, 2, 0), strict=True
        ):
            ax.fill_between(slopes, lower, upper, color=colour, alpha=0.17, linewidth=0)
        # A transformed column's location is not a mean, so it describes the clusters' lines only.
        statistic = locations[name][0].quantity.name
        ax.set_ylabel(statistic if statistic == "mean" else f"cluster {statistic}", size=8)
    for ax in (first_ax, *axes):
        ax.axvline(0, color=style.PALE_GREY, zorder=0)
        for slope in sensitivity.jumps:
            ax.axvline(slope, **_JUMP_STYLE)
        ax.grid(axis="y")
    figure.supxlabel(
        "Assumed slope per standard deviation (above 0, high values are missing more often)", size=9
    )
    handles = [
        *style.create_cluster_handles(n_clusters),
        style.create_legend_handle("Overall mean", linestyle="--"),
        Patch(color=style.PALE_GREY, label=f"{probability * 100:g}% interval"),
    ]
    if sensitivity.jumps:
        handles.append(style.create_legend_handle("Solution jumps", **_JUMP_STYLE))
    style.add_legend(figure, handles)
    return figure
