"""The parameters of the transforms that are estimated with the clusters."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from mnarpp.data.schema import Column, Schema
from mnarpp.exceptions import InputError
from mnarpp.kernel.arrays import (
    bind_assign,
)
from mnarpp.kernel.program import Steps
from mnarpp.kernel.shapes import TransformedColumns, update_transforms
from mnarpp.messages import format_list
from mnarpp.model import johnson
from mnarpp.model.component import Component, EvaluationState, ModelContext
from mnarpp.model.declarations import Arrays, BlockState, ParameterBlock, Variable
from mnarpp.model.priors import Normal
from mnarpp.model.support import Conditions, check_shared
from mnarpp.quantities import Quantity
from mnarpp.spec.structure import Structure
from mnarpp.validation import validate_column_names

SHAPES = "transform_shapes"
_BLOCK = "standardized_shapes"
_SKEW_SD, _TAIL_SD = 3.0, 1.5
#: Below this, the transform's derivatives lose precision.
_MIN_TAIL = 1e-3


class LearnedTransforms(Component):
    """One transform for each of some Gaussian columns, shared by the clusters.

    The parameter is as in ``TransformedColumns``. The variables are s and w per unit of the
    column, and the column's centre, at which the transform has the value and the slope of the
    identity.
    """

    slope_confounders = (SHAPES,)

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        schema, self.indices = context.schema, context.transformed
        in_table, t = schema.continuous[self.indices], len(self.indices)
        self.centres, self.scales = schema.centres[in_table], schema.scales[in_table]
        self.min_tails = np.array(list(map(compute_min_tail, schema.get_columns(in_table))))
        prior = Normal((2, t), 0.0, np.array([[_SKEW_SD], [_TAIL_SD]]))
        self.blocks = [ParameterBlock(_BLOCK, prior, SHAPES, None, np.repeat([0, 0.2], t))]
        self.variables = [
            Variable("transform_skews", ("transformed",), check_shared),
            Variable("transform_tails", ("transformed",), self._check_tails),
            Variable("transform_centres", ("transformed",), is_derived=True),
        ]
        self.coords = {"transformed": schema.get_labels(in_table)}
        #: (t, d): copies each transform to its column.
        self.selection = np.eye(len(schema.continuous))[self.indices]

    def _check_tails(self, array: Any, tolerance: float, xp: Any) -> Conditions:
        yield from check_shared(array, tolerance, xp)
        bounds = self.min_tails / self.scales
        yield (
            (array >= bounds * (1 - tolerance)).all(),
            f"be at least {format_list(bounds.tolist())}",
        )

    def standardize_variables(self, variables: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        skews, tails = (
            variables[name][..., 0, :] * self.scales
            for name in ("transform_skews", "transform_tails")
        )
        excess = xp.sqrt(xp.maximum(tails**2 - self.min_tails**2, 1e-100))
        return {SHAPES: xp.stack([skews, excess], axis=-2)}

    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        skews, tails = self._split_parameter(parameters, xp)
        factors = np.ones((self.n_clusters, 1)) / self.scales
        return {"transform_skews": skews * factors, "transform_tails": tails * factors}

    def _split_parameter(self, parameters: Mapping[str, Any], xp: Any) -> tuple[Any, Any]:
        """Return s and w as (..., 1, t)."""
        shapes = parameters[SHAPES]
        return shapes[..., :1, :], xp.sqrt(self.min_tails**2 + shapes[..., 1:, :] ** 2)

    def compute_shapes(self, parameters: Mapping[str, Any], xp: Any) -> johnson.Shapes:
        """Return the (..., 1, d) transforms of all Gaussian columns."""
        skews, tails = self._split_parameter(parameters, xp)
        return johnson.Shapes(
            skews @ self.selection, tails @ self.selection + johnson.IDENTITY_TAIL
        )

    def create_parameters(self, skews: np.ndarray, tails: np.ndarray) -> Arrays:
        """Return the parameter that is close to these s and w. It avoids 0, where EM would stay."""
        excess = np.maximum(tails**2 - self.min_tails**2, self.min_tails**2 / 100)
        return {SHAPES: np.stack([skews, np.sqrt(excess)])}

    def bind_parameters(self, parameters: Arrays) -> TransformedColumns:
        return TransformedColumns(self.indices, self.min_tails, parameters[SHAPES])

    def transform_cells(self, parameters: Arrays, cells: np.ndarray) -> np.ndarray:
        """Return standardized (..., d) cells with these columns transformed."""
        (skews,), (tails,) = self._split_parameter(parameters, np)
        transformed = cells.copy()
        for j, skew, tail in zip(self.indices, skews, tails, strict=True):
            transformed[..., j] = johnson.transform_values(cells[..., j], skew, tail)
        return transformed

    def iterate_quantities(self, variables: Arrays) -> Iterator[tuple[Quantity, np.ndarray]]:
        yield from ()

    def bind_score(self, state: EvaluationState) -> Steps:
        yield from bind_assign(state.score[SHAPES], state.statistics.transform_statistics[:, :2].T)

    def bind_m_step(self, state: EvaluationState, blocks: Mapping[str, BlockState]) -> Steps:
        block, statistics = blocks[_BLOCK], state.statistics.transform_statistics
        yield partial(
            update_transforms, statistics, block.gradient, block.prior_precisions, block.updated
        )


def compute_min_tail(column: Column) -> float:
    """Return the smallest w, which stops a transform from magnifying ties at a column's extreme.

    A transform is nearly linear within w / s² of its steepest point. When that point is the
    nearer extreme, this bound makes the distance one recording step.
    """
    if not column.resolution:
        return 0.0
    distance = min(column.centre - column.minimum, column.maximum - column.centre)
    return max(_MIN_TAIL, column.resolution * column.scale / max(distance, column.resolution) ** 2)


def find_transformable_columns(schema: Schema) -> np.ndarray:
    """Return the indices, among the Gaussian columns, of those with no transform or limits."""
    columns = schema.get_columns(schema.continuous)
    return np.flatnonzero([not (c.transform.label or c.is_censored) for c in columns])


def resolve_transformed_columns(structure: Structure, schema: Schema) -> np.ndarray:
    """Return the indices, among the Gaussian columns, of those that the structure transforms."""
    requested = structure.transformed_columns
    validate_column_names("transforms", requested, [*schema.names, *schema.empty])
    indices = find_transformable_columns(schema)
    names = schema.get_names(schema.continuous[indices])
    if columns := [name for name in requested if name not in (*names, *schema.empty)]:
        raise InputError(
            t"{columns:list} cannot have a learned transform: only columns of kind 'continuous' "
            t"can.",
            "invalid_structure",
        )
    return indices[np.array([name in requested for name in names], bool)]
