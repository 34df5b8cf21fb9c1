"""The plot of a delta analysis."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mnarpp.analysis.delta.design import DeltaAxis
from mnarpp.analysis.delta.result import DeltaAnalysis
from mnarpp.exceptions import InputError
from mnarpp.plots import style
from mnarpp.plots.plot_data import MAX_COLUMNS
from mnarpp.results.summary import format_level


@style.apply_style()
def tipping_point(analysis: Any) -> Figure:
    """Plot each term's estimate and interval against delta, and mark the tipping point.

    A grid of two deltas shows the contours of the estimate, and the region in which the interval
    excludes the null value. Any further deltas are held at 0.

    Parameters
    ----------
    analysis
        What :func:`mnarpp.run_delta_analysis` returns. Its first 30 terms are shown.
    """
    if not isinstance(analysis, DeltaAnalysis):
        type_name = type(analysis).__name__
        raise InputError(
            t"This plot takes what mp.run_delta_analysis returns, not {type_name}.",
            "invalid_result_type",
        )
    *others, x_axis = analysis.axes
    y_axis = others.pop() if others and len(others[-1].deltas) > 1 else None
    table, tipping_points = (
        frame[(frame[[axis.name for axis in others]] == 0).all(axis=1)]
        for frame in (analysis.table, analysis.tipping_points)
    )
    terms = table["term"].unique()[:MAX_COLUMNS]
    figure, panels = style.create_panels(list(terms), 3.6 if y_axis else 2.9, 2)
    interval = f"{analysis.probability * 100:g}% interval"
    for ax, term in zip(panels, terms, strict=True):
        rows, points = (frame[frame["term"] == term] for frame in (table, tipping_points))
        ax.locator_params(nbins=7)
        ax.set_xlabel(_format_axis_label(analysis, x_axis))
        if y_axis:
            _draw_grid(ax, rows, x_axis, y_axis, analysis.null_value)
            ax.plot(
                points[x_axis.name], points[y_axis.name], "D", color=style.ACCENT, clip_on=False
            )
            ax.set_ylabel(_format_axis_label(analysis, y_axis))
        else:
            _draw_curve(ax, rows, x_axis, points[x_axis.name].iloc[0], analysis.null_value)
        sides = np.sign(rows[["lower", "upper"]] - analysis.null_value)
        if len(sides.drop_duplicates()) == 1:
            ax.set_title("No tipping point in range", loc="right", weight="normal", size=8, y=1)
    band_label = f"{interval} excludes {analysis.null_value:g}" if y_axis else interval
    handles = [
        style.create_legend_handle("Estimate", linestyle="-", linewidth=1),
        Patch(color=style.PALE_GREY, label=band_label),
        style.create_legend_handle("Tipping point", marker="D", color=style.ACCENT),
    ]
    style.add_legend(figure, handles, 1.5)
    return figure


def _format_axis_label(analysis: DeltaAnalysis, axis: DeltaAxis) -> str:
    label = f"Delta added to imputed {style.format_label(analysis.column, 24)}"
    arms = style.format_label(", ".join(map(format_level, axis.arms)), 32)
    return (
        label if len(analysis.arms) == 1 else f"{label}\nin arm{'s' * (len(axis.arms) > 1)} {arms}"
    )


def _draw_curve(
    ax: Axes, rows: pd.DataFrame, axis: DeltaAxis, tipping_delta: float, null_value: float
) -> None:
    ax.fill_between(axis.deltas, rows["lower"], rows["upper"], color=style.PALE_GREY)
    ax.plot(axis.deltas, rows["estimate"], ".-", color=style.DARK_GREY, linewidth=1)
    ax.axhline(null_value, color=style.GREY, linestyle="--", linewidth=1)
    ax.axvline(0, color=style.LIGHT_GREY, linewidth=0.8)
    ax.set_ylabel("Pooled estimate")
    if np.isfinite(tipping_delta):
        point = tipping_delta, null_value
        ax.plot(*point, "D", color=style.ACCENT)
        offset: dict[str, Any] = {"xytext": (0, 7), "textcoords": "offset points"}
        ax.annotate(f"{tipping_delta:.3g}", point, ha="center", color=style.ACCENT, **offset)


def _draw_grid(
    ax: Axes, rows: pd.DataFrame, x_axis: DeltaAxis, y_axis: DeltaAxis, null_value: float
) -> None:
    x, y = x_axis.deltas, y_axis.deltas
    estimate, lower, upper = (
        rows[["estimate", "lower", "upper"]].to_numpy().T.reshape(3, len(y), -1)
    )
    for margin in (lower - null_value, null_value - upper):
        if margin.max() > 0:
            ax.contourf(x, y, margin, [0, 2 * margin.max()], colors=style.PALE_GREY)
        if margin.min() < 0 < margin.max():
            ax.contour(x, y, margin, [0], colors=style.ACCENT, linewidths=1.2)
    contours = ax.contour(x, y, estimate, 6, colors=style.DARK_GREY, linewidths=0.6, linestyles="-")
    ax.clabel(contours, fontsize=8, fmt="%g")
    ax.plot(0, 0, "+", color=style.DARK_GREY, markersize=8, clip_on=False)
