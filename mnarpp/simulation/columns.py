"""The schema of a simulated table, from the parameters that are given by column."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.column_errors import create_empty_covariate_error
from mnarpp.data.kinds import KINDS
from mnarpp.data.schema import Column, Schema
from mnarpp.data.type_inference import infer_column_schema
from mnarpp.exceptions import InputError
from mnarpp.model.families import get_family
from mnarpp.model.families.base import Family
from mnarpp.spec.mixture import Mixture
from mnarpp.validation import validate_column_names

type ByColumn = dict[str, dict[Hashable, Any]]


def get_families() -> dict[str, type[Family]]:
    return {kind.family: get_family(kind.family) for kind in KINDS.values()}


def create_default_columns(spec: Mixture, n_columns: int) -> ByColumn:
    """Return columns of the specification's kinds, each of which sets some cluster apart."""
    named = spec.kinds if isinstance(spec.kinds, Mapping) else {}
    common = spec.kinds if isinstance(spec.kinds, str) else "continuous"
    kinds = {f"x{j}": common for j in range(n_columns)} | dict(named)
    kinds = {name: kind for name, kind in kinds.items() if name not in spec.covariates}
    cluster = np.arange(spec.n_clusters)
    variables: ByColumn = {}
    for j, (name, kind) in enumerate(kinds.items()):
        family = get_family(KINDS[kind].family)
        shifts = (cluster % len(kinds) == j % len(cluster)) * (1 + cluster // len(kinds))
        variables.setdefault(family.column_variables[0], {})[name] = family.create_example_values(
            shifts
        )
    return variables


def create_simulation_schema(
    spec: Mixture, params: Mapping[str, Any], covariates: pd.DataFrame | None
) -> tuple[Schema, ByColumn]:
    """Return the schema, and each column variable's values for the columns that have it."""
    columns, variables = _create_columns(spec, params)
    names = [column.name for column in columns]
    if not names:
        raise InputError(
            "The parameters name no column. Give means, or leave them out.", "invalid_parameters"
        )
    if len({*names, *spec.covariates}) < len(names) + len(spec.covariates):
        raise InputError(
            "A column is named under two kinds of parameter, or is a covariate too. "
            "Give each its own name.",
            "invalid_parameters",
        )
    kinds = spec.kinds if isinstance(spec.kinds, Mapping) else {}
    validate_column_names("kinds", kinds, [*names, *spec.covariates])
    for column in columns:
        if KINDS[kind := kinds.get(column.name, column.kind)].family != column.family:
            raise InputError(
                t"Column {column.name!r} is declared {kind!r}, but its parameters are of another "
                t"kind.",
                "invalid_parameters",
            )
    intercepts = params.get("intercepts")
    incomplete = list(intercepts) if isinstance(intercepts, Mapping | pd.DataFrame) else names
    validate_column_names("intercepts", incomplete, names)
    schema = Schema(
        tuple(replace(column, incomplete=column.name in incomplete) for column in columns),
        tuple(_describe_covariate(name, kinds.get(name), covariates) for name in spec.covariates),
    )
    return schema, variables


def _create_columns(spec: Mixture, params: Mapping[str, Any]) -> tuple[list[Column], ByColumn]:
    columns = []
    variables: ByColumn = {}
    for family_name, family in get_families().items():
        given = {
            name: _split_by_column(name, params.get(name, {}), family.column_prefix)
            for name in family.column_variables
        }
        names = list(given[family.column_variables[0]])
        for variable, values in given.items():
            validate_column_names(variable, values, names)
        own_kinds = [name for name, kind in KINDS.items() if kind.family == family_name]
        for name in names:
            kind = spec.kinds.get(name) if isinstance(spec.kinds, Mapping) else spec.kinds
            own = {variable: values[name] for variable, values in given.items() if name in values}
            column, completed = family.create_simulated_column(
                name, kind if kind in own_kinds else own_kinds[0], own
            )
            columns.append(column)
            for variable, value in completed.items():
                variables.setdefault(variable, {})[name] = value
    return columns, variables


def _split_by_column(name: str, value: Any, prefix: str) -> dict[Any, Any]:
    if isinstance(value, Mapping | pd.DataFrame):
        return dict(value.items())
    has_levels = name == "level_probabilities"
    if has_levels or np.ndim(value) != 2:
        shape = "(cluster, level)" if has_levels else "(cluster,), or be (cluster, column)"
        raise InputError(t"{name} must map each column's name to {shape}.", "invalid_shape")
    return {f"{prefix}{j}": column for j, column in enumerate(np.transpose(value))}


def _describe_covariate(
    name: Hashable, kind: str | None, covariates: pd.DataFrame | None
) -> Column:
    if covariates is None or name not in covariates:
        raise InputError(
            t"The specification has the covariate {name!r}: pass covariates=table.",
            "unknown_column",
        )
    column = infer_column_schema(covariates[name], kind, np.ones(len(covariates)), True)
    if column is None:
        raise create_empty_covariate_error(name)
    return column
