"""The slots that cells are binned into, so that an iteration never evaluates a kernel.

A slot is an index along the first axis of ``counts``. Slots are ordered as follows: the grid points
of every continuous column; then, for each column, its levels and one slot for "missing"; last, one
slot that every row contributes to. The weighted counts by slot and cluster determine all the
parameters of the model.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, sparse

from mnarpp.exceptions import InputError
from mnarpp.messages import Option

POINTS_PER_BANDWIDTH = 3
#: In grid steps. The kernel is truncated at 5.3 bandwidths, which discards 1e-7 of its mass.
KERNEL_RADIUS = 16
#: Grid points added at each end of a span, for the kernel of a new value just outside it.
PADDING = KERNEL_RADIUS + 6
#: The maximum number of grid points over all columns.
MAX_NODES = 5_000_000
_BLOCK_ROWS = 16_384

# Binning with a quadratic spline adds exactly step**2 / 4 to each value's variance, at any
# position. Subtracting that from the kernel's variance cancels the second-order error.
KERNEL = np.exp(
    -0.5 * np.arange(-KERNEL_RADIUS, KERNEL_RADIUS + 1) ** 2 / (POINTS_PER_BANDWIDTH**2 - 0.25)
)
KERNEL /= KERNEL.sum()


def apply_kernel(array: np.ndarray) -> np.ndarray:
    """Convolve with the Gaussian kernel along the first axis, which indexes grid points."""
    return ndimage.correlate1d(array, KERNEL, axis=0, mode="constant")


@dataclass(frozen=True, eq=False)
class Grid:
    """Evenly spaced points over the spans that contain data, so that an outlier adds few points.

    Attributes
    ----------
    bandwidths : (column,) array, NaN for a categorical column
    n_levels : (column,) array, 0 for a continuous column
    spans : (span, 2) array of minimum and maximum values, sorted by column and value
    span_columns : (span,) array of the column that each span belongs to
    """

    bandwidths: np.ndarray
    n_levels: np.ndarray
    spans: np.ndarray
    span_columns: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, n_levels: np.ndarray, bandwidths: np.ndarray) -> Grid:
        """Create the grid that covers the observed values."""
        spans, columns = [np.empty((0, 2))], [np.empty(0, int)]
        for column in np.flatnonzero(n_levels == 0):
            observed = np.sort(values[~np.isnan(values[:, column]), column])
            is_break = np.diff(observed) > 2 * PADDING * bandwidths[column] / POINTS_PER_BANDWIDTH
            bounds = observed[np.r_[True, is_break]], observed[np.r_[is_break, True]]
            spans.append(np.column_stack(bounds))
            columns.append(np.full(len(spans[-1]), column))
        grid = cls(bandwidths, n_levels, np.concatenate(spans), np.concatenate(columns))
        if grid.n_points > MAX_NODES:
            raise InputError(
                t"The bandwidths are so narrow for the range of the values that the densities "
                t"need {grid.n_points:,} grid points, above the limit of {MAX_NODES:,}. Give a "
                t"wider {Option('bandwidth')}, or take the logarithm of heavy-tailed columns.",
                "limit_exceeded",
            )
        return grid

    @property
    def continuous(self) -> np.ndarray:
        """The indices of the columns that have a kernel density."""
        return np.flatnonzero(self.n_levels == 0)

    @property
    def steps(self) -> np.ndarray:
        """(column,): the distance between adjacent grid points."""
        return self.bandwidths / POINTS_PER_BANDWIDTH

    @cached_property
    def span_starts(self) -> np.ndarray:
        """The index of each span's first grid point, followed by the number of grid points."""
        lengths = np.ceil((self.spans[:, 1] - self.spans[:, 0]) / self.steps[self.span_columns])
        return np.r_[0, np.cumsum(lengths.astype(np.int64) + 2 * PADDING + 1)]

    @property
    def n_points(self) -> int:
        return int(self.span_starts[-1])

    @cached_property
    def missing_slots(self) -> np.ndarray:
        return self.n_points + np.cumsum(self.n_levels + 1) - 1

    @property
    def n_slots(self) -> int:
        return int(self.missing_slots[-1]) + 2

    @cached_property
    def point_columns(self) -> np.ndarray:
        return np.repeat(self.span_columns, np.diff(self.span_starts))

    @cached_property
    def point_log_steps(self) -> np.ndarray:
        return np.log(self.steps[self.point_columns])

    @cached_property
    def point_values(self) -> np.ndarray:
        span = np.repeat(np.arange(len(self.spans)), np.diff(self.span_starts))
        offsets = np.arange(self.n_points) - self.span_starts[span] - PADDING
        return self.spans[span, 0] + offsets * self.steps[self.point_columns]

    def get_slots(self, column: int) -> slice:
        """Return the slots of a column's grid points or levels."""
        if self.n_levels[column]:
            missing_slot = self.missing_slots[column]
            return slice(missing_slot - self.n_levels[column], missing_slot)
        return slice(*self.span_starts[np.searchsorted(self.span_columns, [column, column + 1])])

    def compute_stencil(self, column: int, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slots that each cell is binned into, and their shares, both (entry, row)."""
        missing = np.isnan(cells)
        if self.n_levels[column]:
            codes = np.where(missing, self.n_levels[column], cells).astype(np.int64)
            return codes[None] + self.get_slots(column).start, np.ones((1, len(cells)))

        start, stop = np.searchsorted(self.span_columns, [column, column + 1])
        lower, upper = self.spans[start:stop].T
        cells = np.where(missing, lower[0], cells)
        span = np.searchsorted(lower[1:] / 2 + upper[:-1] / 2, cells)
        with np.errstate(over="ignore"):
            position = (cells - lower[span]) / self.steps[column]
        # A new value far from every span is clipped to the end of the nearest span's padding.
        max_position = np.diff(self.span_starts[start : stop + 1])[span] - PADDING - 2
        position = position.clip(1 - PADDING, max_position)
        nearest = np.rint(position)
        offset = position - nearest
        centre = nearest.astype(np.int64) + self.span_starts[start + span] + PADDING
        slots = np.where(missing, self.missing_slots[column], centre + np.arange(-1, 2)[:, None])
        shares = np.stack([(0.5 - offset) ** 2 / 2, 0.75 - offset**2, (0.5 + offset) ** 2 / 2])
        return slots, shares

    def create_design(self, values: np.ndarray) -> sparse.csr_array:
        """Return the (row, slot) design matrix of each row's share in each slot."""
        stops = np.cumsum(np.where(self.n_levels == 0, 3, 1))
        n_rows, n_entries = len(values), int(stops[-1]) + 1
        slots = np.full((n_rows, n_entries), self.n_slots - 1, np.int32)
        shares = np.ones((n_rows, n_entries))
        # Fill blocks of rows, because strided writes to the whole array cause cache misses.
        for start in range(0, n_rows, _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            for column, stop in enumerate(stops):
                column_slots, column_shares = self.compute_stencil(column, values[rows, column])
                entries = slice(stop - len(column_slots), stop)
                slots[rows, entries], shares[rows, entries] = column_slots.T, column_shares.T
        row_pointers = np.arange(n_rows + 1, dtype=np.int32) * n_entries
        return sparse.csr_array(
            (shares.ravel(), slots.ravel(), row_pointers), shape=(n_rows, self.n_slots)
        )
