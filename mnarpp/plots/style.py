"""The style that all plots share, and figures that are independent of pyplot."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from mnarpp.data.schema import Column
from mnarpp.data.transforms import Transform

FIGURE_WIDTH = 8.6
DARK_GREY, GREY, LIGHT_GREY, PALE_GREY = "#22272e", "#8a929c", "#c3c9d1", "#e6e9ed"
ACCENT = "#882255"
#: Maps a fraction, such as a missing rate, from light at 0 to dark at 1.
COLORMAP = LinearSegmentedColormap.from_list("fraction", ["#f4f5f7", "#2b3440"])
#: Okabe and Ito's palette. Tol's indigo and olive replace black (missing values) and yellow.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#999933"]
#: 9 markers and 8 colours give 72 distinct combinations.
_MARKERS = "osD^vPX<>"
_RC_PARAMS = {
    "text.parse_math": False,
    "font.size": 9,
    "text.color": DARK_GREY,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.edgecolor": GREY,
    "axes.labelcolor": DARK_GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": PALE_GREY,
    "legend.frameon": False,
    "legend.handletextpad": 0.6,
    "lines.markersize": 5,
    "svg.fonttype": "none",
    "svg.hashsalt": "mnarpp",
}


class Plot(Figure):
    """A figure that Jupyter displays even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@contextmanager
def apply_style() -> Iterator[None]:
    """Temporarily replace the user's rcParams with the package's. Also usable as a decorator."""
    with matplotlib.style.context(["default", _RC_PARAMS]):
        yield


@apply_style()
def render_svg(figure: Figure) -> bytes:
    """Freeze the layout and return SVG with text elements, which the viewer's fonts render."""
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does")
        # With a layout engine set, savefig would draw the figure twice.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()


def create_figure(height: float, width: float = FIGURE_WIDTH) -> Figure:
    """Return an empty figure with constrained layout. Sizes are in inches."""
    return Plot((width, height), layout="constrained")


def create_panels(
    titles: Sequence[Any], panel_height: float, max_per_row: int = 4, footer_height: float = 0
) -> tuple[Figure, list[Axes]]:
    """Return a figure with one subplot for each title, and space for a legend.

    With a ``footer_height``, a last subplot of that height spans the figure.
    """
    n_columns = min(max_per_row, len(titles))
    n_rows = math.ceil(len(titles) / n_columns)
    heights = [panel_height] * n_rows + [footer_height] * bool(footer_height)
    figure = create_figure(sum(heights) + 0.7, FIGURE_WIDTH if n_columns > 1 else 6)
    grid = figure.add_gridspec(len(heights), n_columns, hspace=0.06, height_ratios=heights)
    axes = [figure.add_subplot(grid[divmod(index, n_columns)]) for index in range(len(titles))]
    for ax, title in zip(axes, titles, strict=True):
        # An explicit y disables automatic title placement, which measures every artist.
        ax.set_title(format_label(title, 80 // max(n_columns, 2)), y=1)
        ax.tick_params(labelsize=8, color=GREY)
        ax.locator_params(nbins=4)
    if footer_height:
        axes.append(figure.add_subplot(grid[-1, :]))
    return figure, axes


def count_panels_per_row(columns: Iterable[Column]) -> int:
    """Return 4, or 3 if a level's tick label needs a wider panel."""
    return 3 if any(len(str(level)) > 10 for column in columns for level in column.levels) else 4


def format_label(name: Any, max_length: int = 32) -> str:
    """Return ``name`` on one line, elided in the middle because names differ at either end."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if len(text) <= max_length:
        return text
    suffix_length = max_length // 3
    return f"{text[: max_length - suffix_length - 1]}…{text[-suffix_length:]}"


def get_cluster_colour(cluster: int) -> str:
    return _COLOURS[cluster % len(_COLOURS)]


def get_cluster_style(cluster: int) -> dict[str, Any]:
    """Return a cluster's ``color`` and ``marker`` as Matplotlib keyword arguments."""
    return {"color": get_cluster_colour(cluster), "marker": _MARKERS[cluster % len(_MARKERS)]}


def create_legend_handle(label: str, **properties: Any) -> Line2D:
    """Return a proxy artist with the given Line2D properties."""
    properties = {"linestyle": "none", "color": DARK_GREY, **properties}
    return Line2D([], [], label=label, **properties)


def create_cluster_handles(n_clusters: int) -> list[Any]:
    return [create_legend_handle(f"Cluster {k}", **get_cluster_style(k)) for k in range(n_clusters)]


def add_legend(figure: Figure, handles: Sequence[Any], handle_length: float = 2) -> None:
    """Add a legend above the axes, in the fewest rows that fit. ``handle_length`` is in em."""
    label_length = max(len(handle.get_label()) for handle in handles)
    entry_width = 0.2 + 0.125 * handle_length + 0.075 * label_length
    n_rows = math.ceil(len(handles) / max(1, int(figure.get_figwidth() / entry_width)))
    figure.set_figheight(figure.get_figheight() + 0.2 * (n_rows - 1))
    figure.legend(
        handles=handles,
        loc="outside upper left",
        ncols=math.ceil(len(handles) / n_rows),
        columnspacing=1.2,
        handlelength=handle_length,
    )


def set_row_labels(ax: Axes, names: Sequence[Any], max_length: int = 32) -> None:
    """Label the y ticks 0, 1, ... with ``names``, from top to bottom."""
    ax.set_yticks(range(len(names)), [format_label(name, max_length) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def set_percent_ticks(axis: Any, n_ticks: int = 5) -> None:
    axis.set_major_locator(MaxNLocator(n_ticks, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda fraction, _: f"{100 * fraction:z.3g}%")


def set_value_scale(ax: Axes, transform: Transform) -> None:
    """Give the x axis the scale of ``transform``, with a few plain ticks. Call it after drawing."""
    if transform.axis_scale == ax.get_xscale():
        return
    ax.set_xscale(transform.axis_scale)
    # The default formatters of nonlinear scales emit mathtext, which is disabled.
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(NullLocator())
    if not isinstance(ax.xaxis.get_major_locator(), LogLocator):
        return
    decades = np.ptp(np.log10(ax.get_xlim()))
    if decades < 0.8:
        ax.xaxis.set_major_locator(MaxNLocator(3))
    else:
        steps = (1, 2, 5) if decades < 1.4 else (1, 3) if decades < 2.3 else (1,)
        ax.xaxis.set_major_locator(LogLocator(subs=steps, numticks=5))


def compute_dodge_offset(index: int, count: int) -> float:
    """Return the offset of one of ``count`` markers that share a row of unit height."""
    return (index - (count - 1) / 2) * min(0.26, 0.8 / count)
