"""The transforms and heavy tails that a user gives to the simulator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mnarpp.data.schema import Schema
from mnarpp.exceptions import InputError
from mnarpp.model.learned_transforms import resolve_transformed_columns
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import is_auto
from mnarpp.validation import validate_column_names

#: Each with its default.
TRANSFORM_VARIABLES = {"transform_skews": 0.3, "transform_tails": 0.01, "transform_centres": 0.0}
_TAIL_VARIABLES = {
    "wide_shares": 0.1,
    "wide_variance_ratios": 5.0,
    "extreme_shares": 0.02,
    "extreme_variance_ratios": 25.0,
}
SHAPE_VARIABLES = TRANSFORM_VARIABLES | _TAIL_VARIABLES


def resolve_shapes(
    spec: Mixture, schema: Schema, given: Mapping[str, Any]
) -> tuple[Mixture, Schema, dict[str, Any]]:
    """Return the specification with the given shapes, its schema, and all the shape variables."""
    structure = spec.resolved_structure
    by_column = {name: given.get(name, {}) for name in TRANSFORM_VARIABLES}
    for name, values in by_column.items():
        if not isinstance(values, Mapping):
            raise InputError(t"{name} must map each column's name to a number.", "invalid_shape")
    if is_auto(structure.transforms):
        structure = replace(structure, transforms=[c for own in by_column.values() for c in own])
    for field, prefix in [("extreme_tails", "extreme_"), ("heavy_tails", "wide_")]:
        is_given = any(name.startswith(prefix) for name in given)
        if is_auto(getattr(structure, field)):
            structure = replace(structure, **{field: is_given})  # type: ignore[arg-type]
        if is_given and not getattr(structure, field):
            raise InputError(
                t"{prefix}shares and {prefix}variance_ratios need a structure with {field}.",
                "invalid_parameters",
            )
    names = schema.get_names(schema.continuous[resolve_transformed_columns(structure, schema)])
    variables = {name: given.get(name, default) for name, default in _TAIL_VARIABLES.items()}
    for name, values in by_column.items():
        validate_column_names(name, values, names)
        variables[name] = [np.ravel(values.get(c, TRANSFORM_VARIABLES[name]))[0] for c in names]
    centres = dict(zip(names, variables["transform_centres"], strict=True))
    columns = tuple(replace(c, centre=float(centres.get(c.name, c.centre))) for c in schema.columns)
    return replace(spec, structure=structure), replace(schema, columns=columns), variables
