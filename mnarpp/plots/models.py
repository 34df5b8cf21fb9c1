"""Plots of model selection criteria and of predictive checks."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mnarpp.analysis.predictive_checks import MASK_CHECKS, Checks, check
from mnarpp.exceptions import InputError
from mnarpp.plots import style
from mnarpp.plots.plot_data import MAX_COLUMNS, resolve_parametric_result, select_usable_candidates
from mnarpp.results.comparison import CRITERIA, Comparison
from mnarpp.semiparametric.result import SemiparametricFit
from mnarpp.spec.mixture import COVARIANCES

#: Tol's muted palette, so that a mechanism's colour is not read as a cluster's.
_COLOURS = ["#332288", "#44AA99", "#CC6677", "#117733", "#AA4499", "#88CCEE", "#882255", "#DDCC77"]
_LINE_STYLES = ["-", "-.", "--", ":", (0, (12, 3))]
#: In em. It shows a full period of the longest dash pattern.
_LINE_HANDLE_LENGTH = 3.5


@style.apply_style()
def criteria(comparison: Any) -> Figure:
    """Plot each model's criterion difference from the best model against the number of clusters.

    The axis is linear up to 10 and logarithmic above, so that small and large differences are both
    legible. WAIC and LOO have error bars of one standard error of the difference. Candidates that
    have a problem are omitted.

    Parameters
    ----------
    comparison
        A Comparison, or a SemiparametricFit that selected among several numbers of clusters.
    """
    if isinstance(comparison, SemiparametricFit) and comparison.evidence is not None:
        figure = style.create_figure(3, 6)
        ax, differences = figure.subplots(), comparison.evidence["delta_hqc"]
        ax.plot(differences.index, differences, "o-", color=_COLOURS[0])
        _configure_difference_axes(ax, "Hannan–Quinn criterion", differences.max())
        return figure
    if not isinstance(comparison, Comparison):
        type_name = type(comparison).__name__
        raise InputError(
            t"criteria takes a Comparison, from mp.search or mp.compare, or a semiparametric fit "
            t"that selected among several numbers of clusters, not this {type_name}.",
            "invalid_result_type",
        )
    prefix = "Pseudo-likelihood " * (comparison.best.table.weighting == "survey")
    table, names = select_usable_candidates(comparison), [comparison.criterion]
    if CRITERIA[comparison.criterion]:
        names.append("bic" if names == ["icl"] else "icl")
    mechanisms, covariances = list(table["mechanism"].unique()), list(COVARIANCES)
    mechanism_styles = {
        name: style.get_cluster_style(index) | {"color": _COLOURS[index % len(_COLOURS)]}
        for index, name in enumerate(mechanisms)
    }
    figure = style.create_figure(3.9)
    for ax, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        scores = table[name] * (1 if CRITERIA[name] else -1)
        rows = table.assign(delta=scores - scores.min()).sort_values("n_clusters", kind="stable")
        for (mechanism, covariance), group in rows.groupby(["mechanism", "covariance"]):
            offset = style.compute_dodge_offset(mechanisms.index(mechanism), len(mechanisms)) / 3
            index, properties = covariances.index(covariance), mechanism_styles[mechanism]
            ax.errorbar(
                group["n_clusters"] + offset,
                group["delta"],
                None if CRITERIA[name] else group["difference_se"],
                markerfacecolor="white" if index else properties["color"],
                markersize=4.5,
                linestyle=_get_line_style(index),
                linewidth=1.1,
                **properties,
            )
        _configure_difference_axes(ax, prefix + name.upper(), rows["delta"].max())
        ax.set_xlim(rows["n_clusters"].min() - 0.4, rows["n_clusters"].max() + 0.4)
    handles = [
        style.create_legend_handle(style.format_label(name, 60), **properties)
        for name, properties in mechanism_styles.items()
    ]
    handles += [
        style.create_legend_handle(name, linestyle=_get_line_style(index), linewidth=1.1)
        for index, name in enumerate(covariances)
        if (table["covariance"] == name).any()
    ]
    style.add_legend(figure, handles, _LINE_HANDLE_LENGTH)
    return figure


def _get_line_style(index: int) -> Any:
    """Return a distinct line style for each index: after the list, a dash and 2, 3, ... dots."""
    if index < len(_LINE_STYLES):
        return _LINE_STYLES[index]
    return 0, (6.4, 1.6) + (1, 1.6) * (index - len(_LINE_STYLES) + 2)


def _configure_difference_axes(ax: Axes, title: str, max_difference: float) -> None:
    ax.set_yscale("symlog", linthresh=10, linscale=0.6)
    ax.set(title=title, xlabel="Number of clusters", ylabel="Difference from the best")
    ax.set_ylim(max(1.5 * max_difference, 12), -2)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(axis="y")


@style.apply_style()
def checks(result: Any) -> Figure:
    """Plot statistics of the missingness mask and of the values against the model's replicates.

    Parameters
    ----------
    result
        A Fit or a Posterior, a Comparison for its best result, or what :func:`mnarpp.check`
        returns. The 30 columns with the largest absolute z-scores are shown.
    """
    if not isinstance(result, Checks):
        result = check(resolve_parametric_result(result, "checks"))
    table = result.table
    values = table[~table["check"].isin(MASK_CHECKS)]
    codes, names = pd.factorize(values["column"])
    order = np.argsort(-values["z"].abs().groupby(codes).max().to_numpy(), kind="stable")
    has_missing = len(values) < len(table)
    height = 0.8 + 0.19 * np.clip(len(names), 4, MAX_COLUMNS)
    figure = style.create_figure(height + 0.4 + 2.4 * has_missing)
    grid = figure.add_gridspec(
        1 + has_missing, 3, height_ratios=[1.9] * has_missing + [height - 0.6], hspace=0.06
    )
    if has_missing:
        rates, counts, pairs = (table[table["check"] == name] for name in MASK_CHECKS)
        ax = figure.add_subplot(grid[0, 0])
        _draw_observed_against_expected(ax, rates, "Missing rates")
        if len(counts):
            _draw_missing_counts(figure.add_subplot(grid[0, 1]), counts)
        if len(pairs):
            ax = figure.add_subplot(grid[0, 2])
            _draw_observed_against_expected(ax, pairs, "Missing in pairs")

    ax, ranks = figure.add_subplot(grid[-1, :]), np.argsort(order)[codes]
    selected = ranks < MAX_COLUMNS
    ax.axvspan(-2, 2, color=style.PALE_GREY, linewidth=0)
    _draw_statistics(ax, values["z"][selected], ranks[selected], values["flagged"][selected])
    style.set_row_labels(ax, [names[code] for code in order[:MAX_COLUMNS]])
    ax.set_xscale("asinh", linear_width=3)
    ax.minorticks_off()
    limit = max(5.5, 1.2 * values["z"].abs().max())
    ticks = np.array([2, 5, 10, 30, *10 ** np.arange(2, np.log10(limit))])
    ax.set_xticks([*-ticks[::-1], 0, *ticks])
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set(xlim=(-limit, limit), title="Observed values: mean, spread, percentiles or level shares")
    ax.set_xlabel("Distance of the table from the model, in standard deviations")
    ax.grid(axis="y")

    handles = [
        style.create_legend_handle("The table", marker="o", markersize=4),
        style.create_legend_handle(
            "The table, flagged", marker="X", color=style.ACCENT, markersize=6
        ),
        style.create_legend_handle(
            "The model's 95% range", linestyle="-", color=style.LIGHT_GREY, linewidth=5
        ),
    ]
    style.add_legend(figure, handles)
    return figure


def _draw_statistics(ax: Axes, x: Any, y: Any, flagged: pd.Series) -> None:
    """Draw a dot for each statistic, or a cross if it is flagged."""
    x, y, mask = np.asarray(x), np.asarray(y), flagged.to_numpy()
    ax.plot(x[~mask], y[~mask], "o", color=style.DARK_GREY, markersize=3, alpha=0.8)
    ax.plot(x[mask], y[mask], "X", color=style.ACCENT, markersize=6, markeredgewidth=0)


def _draw_observed_against_expected(ax: Axes, rows: pd.DataFrame, title: str) -> None:
    ax.vlines(rows["expected"], rows["lower"], rows["upper"], color=style.LIGHT_GREY, linewidth=3)
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.6)
    _draw_statistics(ax, rows["expected"], rows["observed"], rows["flagged"])
    ax.set(title=title, xlabel="In the model", ylabel="In the table")
    # Equal limits keep the identity line on the diagonal.
    limits = np.array([-0.05, 1.08]) * max(rows[["observed", "upper"]].max(axis=None), 0.01)
    ax.set(xlim=limits, ylim=limits)
    for axis in (ax.xaxis, ax.yaxis):
        style.set_percent_ticks(axis, 4)


def _draw_missing_counts(ax: Axes, rows: pd.DataFrame) -> None:
    counts = np.arange(len(rows))
    ax.vlines(counts, rows["lower"], rows["upper"], color=style.LIGHT_GREY, linewidth=5)
    ax.plot(counts, rows["expected"], color=style.GREY, linewidth=0.6)
    _draw_statistics(ax, counts, rows["observed"], rows["flagged"])
    ticks = counts[:: 1 + len(counts) // 7]
    ax.set_xticks(ticks, rows["detail"].iloc[ticks])
    ax.set(
        title="Missing values per row", xlabel="Number of missing values", ylabel="Share of rows"
    )
    style.set_percent_ticks(ax.yaxis, 4)
