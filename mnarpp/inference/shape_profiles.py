"""The best of a grid of transforms for one column, given the clusters."""

from typing import NamedTuple

import numpy as np

from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable
from mnarpp.model import johnson
from mnarpp.model.learned_transforms import compute_min_tail

#: Of the skew at which a shifted logarithm is singular at the column's extreme.
_SKEW_SHARES = np.array([0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.95, 1.0])
_TAILS, _SKEWS = (0.15, 0.4, 1.0, 2.5), (0.0, -0.2, 0.2, -0.5, 0.5, -1.2, 1.2)


class ShapeProfile(NamedTuple):
    """A transform of standardized values, and the deviance that it explains."""

    skew: float
    tail: float
    gain: float


def find_best_shape(
    column: Column, cells: np.ndarray, weights: np.ndarray, has_common_variance: bool = False
) -> ShapeProfile:
    """Maximize the likelihood of normal groups, given (cell, group) ``weights`` and no NaN."""
    values, min_tail = (cells - column.centre) / column.scale, compute_min_tail(column)
    extremes = column.centre - np.array([column.minimum, column.maximum])
    skews = np.outer(column.scale / extremes, _SKEW_SHARES).ravel()
    grid = [(skew, 1.1 * min_tail) for skew in skews.tolist()]
    grid += [(skew, tail + min_tail) for tail in _TAILS for skew in _SKEWS]
    sizes, totals = weights.sum(axis=0), weights.sum(axis=1)
    # As the prior does, one pseudo-observation keeps the variance of a small group positive.
    floor = 0.2 * (max(column.spread, column.resolution) / column.scale) ** 2

    def compute_deviance(transformed: np.ndarray) -> float:
        scatter = transformed**2 @ weights - (transformed @ weights) ** 2 / (sizes + 1e-9) + floor
        if has_common_variance:
            return sizes.sum() * np.log(scatter.sum() / (sizes.sum() + len(sizes)))
        return sizes @ np.log(np.maximum(scatter, floor) / (sizes + 1))

    deviances = [
        compute_deviance(johnson.transform_values(values, *shape))
        - 2 * totals @ johnson.compute_log_jacobian(values, *shape)
        for shape in grid
    ]
    best = int(np.argmin(np.round(deviances, 6)))
    return ShapeProfile(*grid[best], compute_deviance(values) - deviances[best])


def compute_shape_profiles(
    table: EncodedTable,
    indices: np.ndarray,
    responsibilities: np.ndarray,
    has_common_variance: bool,
) -> np.ndarray:
    """Return the (3, Gaussian column) skews, tails and gains; 0 except at ``indices``."""
    schema, weights = table.schema, responsibilities * table.row_weights[:, None]
    profiles = np.zeros((3, len(schema.continuous)))
    for index, j in zip(indices, schema.continuous[indices], strict=True):
        if (rows := ~table.missing[:, j] & (table.row_weights > 0)).any():
            profiles[:, index] = find_best_shape(
                schema.columns[j], table.values[rows, j], weights[rows], has_common_variance
            )
    return profiles
