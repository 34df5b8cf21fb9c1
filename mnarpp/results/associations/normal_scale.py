"""Conversions between a column's encoded values and the scale on which its clusters are normal."""

from typing import NamedTuple

import numpy as np
from scipy import special

from mnarpp.data.table import EncodedTable
from mnarpp.model import johnson
from mnarpp.results.associations.predictions import get_sloped_columns
from mnarpp.results.parameter_draws import ParameterDraws

_NODES, _NODE_WEIGHTS = special.roots_hermitenorm(48)


class NormalScale(NamedTuple):
    """By default the identity, which serves the columns that are not Gaussian."""

    centre: float = 0.0
    scale: float = 1.0
    #: The learned transform, if there is one.
    shapes: johnson.Shapes | None = None
    #: The observed range on the normal scale, beyond which the transform's inverse continues along
    #: its tangent. The inverse grows exponentially, and no data determine it there.
    limits: tuple[float, float] | None = None

    def transform_cells(self, cells: np.ndarray) -> np.ndarray:
        cells = (cells - self.centre) / self.scale
        return cells if self.shapes is None else johnson.transform_values(cells, *self.shapes)

    def restore_cells(self, cells: np.ndarray) -> np.ndarray:
        if self.shapes is not None:
            inside = cells if self.limits is None else np.clip(cells, *self.limits)
            restored = johnson.invert_transform(inside, self.shapes, np)
            derivatives = np.exp(-johnson.compute_log_jacobian(restored, *self.shapes))
            cells = restored + derivatives * (cells - inside)
        return self.centre + self.scale * cells

    def compute_restored_mean(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Return the mean of :meth:`restore_cells` of normal variables, by quadrature."""
        sds, weights = np.sqrt(variances), _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
        nodes = zip(_NODES, weights, strict=True)
        terms = (weight * self.restore_cells(means + node * sds) for node, weight in nodes)
        return sum(terms, np.zeros(means.shape))


def create_normal_scales(point: ParameterDraws, fitted: EncodedTable) -> list[NormalScale]:
    """Return each column's scale under one set of parameters."""
    space, schema = point.space, fitted.schema
    scales = [NormalScale()] * len(schema.columns)
    if space.gaussian is None:
        return scales
    shapes, sloped = space.gaussian.get_shapes(point.get_parameters(0)), get_sloped_columns(space)
    for index, j in enumerate(schema.continuous):
        scale = NormalScale(schema.centres[j], schema.scales[j])
        if index in space.transformed:
            scale = scale._replace(shapes=johnson.Shapes(*(array[0, index] for array in shapes)))
            # An estimated slope is evidence that missing values lie beyond the observed ones.
            has_free_slope = j in sloped and space.has_free_slopes
            if not (has_free_slope or schema.columns[j].transform.label):
                cells = scale.transform_cells(fitted.values[~fitted.missing[:, j], j])
                scale = scale._replace(limits=(cells.min(), cells.max()))
        scales[j] = scale
    return scales
