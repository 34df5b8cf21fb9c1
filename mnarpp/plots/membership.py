"""Plots of membership probabilities and of the separation between clusters."""

from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from mnarpp.data.subsampling import sample_stratified_rows
from mnarpp.data.table import EncodedTable
from mnarpp.plots import style
from mnarpp.plots.plot_data import MAX_COLUMNS, resolve_result
from mnarpp.results.base import Result
from mnarpp.results.descriptive_tables import tabulate_classification

_MAX_ROWS, _MAX_POINTS = 20_000, 3_000
_GRID_SIZE = 80
#: With fewer rows, a cluster's contours would reveal individual rows.
_MIN_CONTOUR_ROWS = 10
_MAX_INDICATORS = 20
#: The size of a cluster's number label, as fractions of the axes' width and height.
_LABEL_SIZE = (0.035, 0.06)


@style.apply_style()
def uncertainty(result: Any) -> Figure:
    """Plot the rows' largest membership probabilities, and their means by assigned cluster.

    Parameters
    ----------
    result
        Any result, or a Comparison for its best result.
    """
    result = resolve_result(result, "uncertainty")
    membership, table = result.responsibilities, result.table
    labels, n_clusters = membership.argmax(axis=1), membership.shape[1]
    figure = style.create_figure(3.1 + 0.1 * min(n_clusters, 10))
    left, right = figure.subplots(1, 2, width_ratios=[3, 2 + (n_clusters > 5)])

    edges = np.arange(min(20 // n_clusters, 10), 21) / 20
    largest, bottom = np.clip(membership.max(axis=1), edges[0], 1), np.zeros(len(edges) - 1)
    for k in range(n_clusters):
        counts, _ = np.histogram(largest[labels == k], edges, weights=table.row_counts[labels == k])
        colour = style.get_cluster_colour(k)
        left.bar(
            edges[:-1], counts, 0.05, bottom, align="edge", color=colour, edgecolor="white", lw=0.5
        )
        bottom = bottom + counts
    left.set(
        xlabel="Probability of the row's most probable cluster",
        ylabel="Rows",
        ylim=(0, 1.05 * bottom.max()),
    )
    style.set_percent_ticks(left.xaxis)
    left.grid(axis="y")

    means = np.nan_to_num(tabulate_classification(table, membership).to_numpy())
    right.imshow(means, style.COLORMAP, vmin=0, vmax=1, aspect="auto", interpolation="none")
    if n_clusters <= 10:
        right.set(xticks=range(n_clusters), yticks=range(n_clusters))
        for (row, k), mean in np.ndenumerate(means):
            colour = "white" if mean > 0.58 else "black"
            text = f"{mean:.0%}" if means[row].any() else "–"
            right.text(k, row, text, ha="center", va="center", size=8, color=colour)
    right.set(xlabel="Mean probability of cluster", ylabel="Rows assigned to cluster")
    right.spines[:].set_visible(False)
    right.tick_params(length=0)
    style.add_legend(figure, style.create_cluster_handles(n_clusters))
    return figure


@style.apply_style()
def projection(result: Any, *, points: bool = True) -> Figure:
    """Plot the rows on the two directions of largest between-cluster scatter.

    The directions combine the standardized values, level indicators and non-ignorable missingness
    indicators of the 30 columns with the largest contributions. With fewer than three clusters,
    principal components supply the remaining directions. Contours enclose about 50% and 80% of
    each cluster's rows.

    Parameters
    ----------
    result
        Any result, or a Comparison for its best result.
    points
        Whether to draw individual rows too, at most 3,000 of them.
    """
    result = resolve_result(result, "projection")
    rng = np.random.default_rng(result.seed)
    sample = sample_stratified_rows(
        result.table, min(round(result.table.total_weight), _MAX_ROWS), rng
    )
    membership = result.responsibilities[sample.row_indices]
    labels, n_clusters = membership.argmax(axis=1), membership.shape[1]
    features, names = _create_features(result, sample)
    centres = membership.T @ features / np.sqrt(np.maximum(membership.sum(axis=0), 1e-9))[:, None]
    # The downweighted total scatter only orders the null space of the between-cluster scatter.
    directions = np.linalg.eigh(centres.T @ centres + 1e-4 * features.T @ features)[1][:, :-3:-1]
    directions *= np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])
    scores = features @ directions

    figure = style.create_figure(4.8)
    ax = figure.subplots()
    limits = np.quantile(scores, [0.005, 0.995], axis=0)
    limits += np.array([[-1], [1]]) * (0.15 * np.ptp(limits, axis=0) + 0.1)
    point_rows = rng.permutation(len(scores))[:_MAX_POINTS]
    for k in range(n_clusters):
        if points:
            x, y = scores[point_rows[labels[point_rows] == k]].T
            ax.scatter(x, y, 10, alpha=0.45, linewidths=0, **style.get_cluster_style(k))
        if (labels == k).sum() >= _MIN_CONTOUR_ROWS:
            _draw_contours(ax, scores[labels == k], limits, k)
    if not points:
        ax.set(xlim=limits[:, 0], ylim=limits[:, 1])
    for axis, loadings in zip((ax.xaxis, ax.yaxis), np.abs(directions.T), strict=True):
        order = np.argsort(-loadings, kind="stable")
        leading = dict.fromkeys(names[i] for i in order if loadings[i] > 0.01 and names[i])
        text = "Mainly " + ", ".join(list(leading)[:3]) if leading else ""
        axis.set_label_text(fill(text, 60 if axis is ax.yaxis else 120))
        axis.set_ticks([])
    style.add_legend(figure, style.create_cluster_handles(n_clusters))
    return figure


def _create_features(result: Result, sample: EncodedTable) -> tuple[np.ndarray, list[str]]:
    """Return a centred (row, feature) matrix with 0 for missing values, and the feature names."""
    schema, ignorable, sample = sample.schema, result.ignorable_columns, sample.substituted
    # The constant feature gives a one-column table a second direction.
    blocks, names = [np.zeros((sample.n_rows, 1))], [""]
    for name in result.contributions().columns.index[:MAX_COLUMNS]:
        j = schema.names.index(name)
        column, values, missing = schema.columns[j], sample.values[:, [j]], sample.missing[:, [j]]
        observed = ~missing
        if column.levels:
            counts = np.bincount(values[observed].astype(int), minlength=len(column.levels))
            block = values == np.argsort(-counts, kind="stable")[:_MAX_INDICATORS]
        else:
            # Clip at 4 standard deviations so that an outlier does not set the axis range.
            block = np.clip((np.nan_to_num(values) - column.centre) / column.scale, -4, 4)
        blocks.append(observed * (block - (block * observed).sum(axis=0) / max(observed.sum(), 1)))
        names += [style.format_label(name)] * block.shape[1]
        if column.incomplete and name not in ignorable:
            blocks.append(np.sqrt(2) * (missing - missing.mean()))
            names.append(f"{style.format_label(name)} (missingness)")
    return np.hstack(blocks), names


def _draw_contours(ax: Axes, scores: np.ndarray, limits: np.ndarray, cluster: int) -> None:
    """Draw density contours of (row, 2) ``scores`` within (2, 2) ``limits``, and label the mode."""
    counts, edges = np.histogramdd(scores, _GRID_SIZE, limits.T.tolist())
    if not counts.any():
        return
    origin, span = limits[0], np.ptp(limits, axis=0)
    bandwidths = scores.std(axis=0) * len(scores) ** (-1 / 6) / span * _GRID_SIZE
    density = gaussian_filter(counts, np.clip(1.2 * bandwidths, 1.5, _GRID_SIZE), mode="constant")
    grid_x, grid_y = ((edge[1:] + edge[:-1]) / 2 for edge in edges)
    colour = style.get_cluster_colour(cluster)
    for level in 0.999 * np.quantile(density, [0.2, 0.5], weights=counts, method="inverted_cdf"):
        ax.contourf(grid_x, grid_y, density.T, [level, np.inf], colors=colour, alpha=0.12)
        ax.contour(grid_x, grid_y, density.T, [level], colors=colour, linewidths=1)
    x_index, y_index = np.unravel_index(density.argmax(), density.shape)
    position = (np.array([grid_x[x_index], grid_y[y_index]]) - origin) / span
    occupied = [(text.get_position() - origin) / span for text in ax.texts]
    # The labels of clusters that coincide in this projection would overlap.
    while any((np.abs(position - other) < _LABEL_SIZE).all() for other in occupied):
        position[0] += _LABEL_SIZE[0] / 4
    x, y = origin + position * span
    box = {"boxstyle": "circle", "facecolor": "white", "edgecolor": colour, "linewidth": 1.5}
    ax.text(x, y, str(cluster), ha="center", va="center", weight="bold", bbox=box)
