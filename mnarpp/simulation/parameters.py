"""Parsing the parameters that a user gives to the simulator, and filling in defaults."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.exceptions import InputError
from mnarpp.model.declarations import Arrays
from mnarpp.model.direct_effects import PAIR_COORDS
from mnarpp.model.links import LINKS
from mnarpp.model.missingness import find_slope_candidates
from mnarpp.model.predictor_effects import EDGE_COORDS
from mnarpp.model.space import ParameterSpace
from mnarpp.model.support import validate_array
from mnarpp.simulation.columns import create_default_columns, create_simulation_schema, get_families
from mnarpp.simulation.shapes import SHAPE_VARIABLES, TRANSFORM_VARIABLES, resolve_shapes
from mnarpp.spec.mechanism import EFFECTS
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import MaskEdge, is_auto
from mnarpp.validation import validate_choice, validate_column_names

_OTHER_VARIABLES = (
    "weights",
    "covariances",
    "intercepts",
    "slopes",
    "missing_rates",
    "coefficients",
    "predictor_effects",
    "direct_effects",
)
_UNDERLYING_VARIABLES = {
    "latent_means": "means",
    "latent_covariances": "covariances",
    "base_level_probabilities": "level_probabilities",
}
#: Of sums of probabilities, which users often round.
_SUPPORT_TOLERANCE = 1e-3


def parse_simulation_parameters(
    spec: Mixture, params: Mapping[Any, Any], covariates: pd.DataFrame | None
) -> tuple[ParameterSpace, Arrays]:
    """Return the space of the columns that ``params`` describes, and its variables."""
    if not isinstance(params, Mapping):
        raise InputError(
            t"params must be a mapping or a fit's params, not {params!r:.60}.", "invalid_type"
        )
    column_variables = [name for f in get_families().values() for name in f.column_variables]
    edges = _read_coords(params, EDGE_COORDS)
    pairs = _read_coords(params, PAIR_COORDS)
    is_dataset = hasattr(params, "coords")
    params = _convert_dataset(params, spec, column_variables) if is_dataset else dict(params)
    shapes = {name: params.pop(name) for name in SHAPE_VARIABLES if name in params}
    # The underlying parameters define the columns, and replace those that are derived from them.
    params |= {
        name: params.pop(own) for own, name in _UNDERLYING_VARIABLES.items() if own in params
    }
    for name, value in params.items():
        validate_choice("parameter", name, [*column_variables, *_OTHER_VARIABLES])
        for part in value.values() if isinstance(value, Mapping) else [value]:
            _convert_to_array(name, part)
    if "missing_rates" in params:
        params["intercepts"] = _convert_rates_to_intercepts(spec, params)
    if not any(name in params for name in column_variables):
        n_columns = (np.shape(params.get("covariances", 1.0)) or [4])[-1]
        params |= create_default_columns(spec, n_columns)
    schema, by_column = create_simulation_schema(spec, params, covariates)
    spec, schema, shapes = resolve_shapes(spec, schema, shapes)
    names = {str(column.name): column.name for column in schema.columns + schema.covariates}
    if is_auto(spec.resolved_structure.direct_effects):
        named_pairs = [(names.get(a, a), names.get(b, b)) for a, b in pairs]
        spec = replace(spec, structure=replace(spec.resolved_structure, direct_effects=named_pairs))
    if edges and spec.resolved_structure.selects_predictors:
        named = (MaskEdge(names.get(a, a), names.get(b, b), bool(c)) for a, b, c in edges)
        spec = replace(spec, structure=spec.resolved_structure.replace_edges(named))
    space, k = ParameterSpace(spec, schema), spec.n_clusters

    def stack_columns(name: str, columns: Mapping[Any, Any]) -> np.ndarray:
        arrays = [_convert_to_array(name, v, (k, *np.shape(v)[1:])) for v in columns.values()]
        return np.column_stack(arrays or [np.empty((k, 0))])

    given = {
        "weights": params.get("weights", np.arange(2 * k, k, -1) / (k * (3 * k + 1) / 2)),
        "covariances": params.get("covariances", np.eye(len(schema.continuous))),
        "coefficients": params.get("coefficients", 0.0),
        "predictor_effects": _order_effects(space, params, "predictor_effects", "predictor"),
        "direct_effects": _order_effects(space, params, "direct_effects", "direct_effect"),
        **{name: stack_columns(name, columns) for name, columns in by_column.items()},
    }
    given |= shapes | {own: given.get(name) for own, name in _UNDERLYING_VARIABLES.items()}
    mechanism, incomplete = spec.resolved_mechanism, schema.get_names(schema.incomplete)
    for name, tying in [("intercepts", mechanism.intercept), ("slopes", mechanism.free_slope)]:
        value = params.get(name, 0.0)
        if isinstance(value, Mapping | pd.DataFrame):
            validate_column_names(name, list(value), incomplete)
            value = stack_columns(name, {column: value.get(column, 0.0) for column in incomplete})
        is_by_cluster = tying == "cluster" and np.ndim(value) == 1
        given[name] = np.reshape(value, (-1, 1)) if is_by_cluster else value
    arrays = {
        name: _convert_to_array(name, given[name], space.get_shape(name))
        for name, variable in space.variables.items()
        if not variable.is_derived
    }
    space.validate_support(arrays, _SUPPORT_TOLERANCE)
    plain_space = space.drop_mixing_terms()
    if incomplete:
        _fill_default_mechanism(plain_space, arrays, params)
    _validate_ties(plain_space, arrays)
    return space, arrays


def _read_coords(params: Any, names: tuple[str, ...]) -> list[tuple[Any, ...]]:
    """Return the distinct edges that a fit's parameters have, with column names as text."""
    if names[0] not in getattr(params, "coords", ()):
        return []
    by_field = (params[name].to_numpy().tolist() for name in names)
    return list(dict.fromkeys(zip(*by_field, strict=True)))


def _order_effects(space: ParameterSpace, params: Mapping[str, Any], name: str, dim: str) -> Any:
    terms, effects = space.coords.get(dim, []), params.get(name, {})
    if terms and not isinstance(effects, Mapping):
        return effects
    if not terms and (not isinstance(effects, Mapping) or effects):
        raise InputError(
            t"{name} need a structure that names their columns, as in "
            t"mp.Mixture(2, structure=fit.structure).",
            "invalid_parameters",
        )
    for term in effects:
        validate_choice(name, term, terms)
    by_term = [_convert_to_array(term, effects.get(term, 0), (space.n_clusters,)) for term in terms]
    return np.transpose(by_term)


def _convert_rates_to_intercepts(spec: Mixture, params: Mapping[str, Any]) -> Any:
    if "intercepts" in params or spec.resolved_mechanism.has_slopes:
        raise InputError(
            "missing_rates can only replace the intercepts of a mechanism without slopes. "
            "Give intercepts alone.",
            "invalid_parameters",
        )

    def invert_link(rates: Any) -> np.ndarray:
        rates = _convert_to_array("missing_rates", rates)
        if ((rates < 0) | (rates > 1)).any():
            raise InputError("missing_rates must lie between 0 and 1.", "outside_support")
        return LINKS[spec.link].compute_predictor(np.clip(rates, 1e-15, 1 - 1e-15))

    rates = params["missing_rates"]
    is_by_name = isinstance(rates, Mapping | pd.DataFrame)
    return {c: invert_link(v) for c, v in rates.items()} if is_by_name else invert_link(rates)


def _convert_dataset(dataset: Any, spec: Mixture, column_variables: list[str]) -> dict[str, Any]:
    """Return a fit's parameters, with columns by name."""
    params = {name: dataset[name].to_numpy() for name in dataset.data_vars}
    by_name = {*column_variables, *TRANSFORM_VARIABLES, "latent_means", "intercepts", "slopes"}
    for name in params.keys() & {*by_name, "predictor_effects", "direct_effects"}:
        params[name] = dataset[name].to_pandas().to_dict("series")
    params.setdefault("intercepts", {})
    params.pop("missing_rates", None)
    if "level_probabilities" in params:
        has_base = params.pop("base_level_probabilities", None) is not None
        shares = dataset["base_" * has_base + "level_probabilities"].to_pandas()
        # The sign that separates a column from its level is not that of "age>=65".
        shares.columns = shares.columns.str.split(
            r"(?<![<>!=])=(?!=)", n=1, expand=True, regex=True
        )
        # Level labels are text, while a table made from an array has integer names.
        names = {str(name): name for name in params["intercepts"]}
        params["level_probabilities"] = {
            names.get(c, c): shares[c] for c in shares.columns.unique(0)
        }
    if "ordinal_thresholds" in params:
        params["ordinal_thresholds"] = _split_thresholds(dataset)
    # Labels are text unless every name is an int, while the specification has the original names.
    names = {str(name): name for name in _list_column_names(spec)}
    for name in params.keys() & by_name:
        params[name] = {names.get(label, label): value for label, value in params[name].items()}
    return params


def _split_thresholds(dataset: Any) -> dict[Any, np.ndarray]:
    """Return each ordinal column's thresholds, whose labels are like ``pain<=mild``."""
    thresholds = dataset["ordinal_thresholds"].to_pandas()
    # The longest name comes first, because one can be a prefix of another.
    names = sorted(dataset["ordinal"].to_numpy().tolist(), key=lambda name: -len(str(name)))
    by_column = {}
    for name in names:
        is_own = thresholds.columns.str.startswith(f"{name}<=")
        by_column[name] = thresholds.loc[:, is_own].to_numpy()
        thresholds = thresholds.loc[:, ~is_own]
    return by_column


def _list_column_names(spec: Mixture) -> list[Hashable]:
    """Return the columns that the specification refers to by name."""
    edges = spec.resolved_structure.mask_edges
    return [
        *(spec.kinds if isinstance(spec.kinds, Mapping) else ()),
        *spec.ignorable,
        *spec.resolved_mechanism.fixed_slopes,
        *spec.resolved_mechanism.self_masked,
        *(name for _, name, _ in spec.priors.iterate_column_priors()),
        *spec.resolved_structure.transformed_columns,
        *(name for edge in edges for name in (edge.column, edge.predictor)),
    ]


def _convert_to_array(name: str, value: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    try:
        array = np.ma.asarray(value, float).filled(np.nan)
        array = array if shape is None else np.broadcast_to(array, shape).copy()
    except TypeError, ValueError:
        expected = (
            "in a regular array" if shape is None else f"of shape {shape}, or broadcast to it"
        )
        raise InputError(t"{name} must be numbers {expected}.", "invalid_shape") from None
    validate_array(name, array)
    return array


def _apply_ties(space: ParameterSpace, arrays: Arrays) -> Arrays:
    """Return the nearest variables that satisfy the specification's ties."""
    return space.unstandardize_parameters(space.constrain_vector(space.compute_vector(arrays)), np)


def _fill_default_mechanism(
    space: ParameterSpace, arrays: Arrays, given: Mapping[str, Any]
) -> None:
    cluster, column = np.indices(arrays["intercepts"].shape)
    if "slopes" not in given:
        signs = np.where(column % 2, -1.0, 1.0)
        arrays["slopes"] = space.link.width * signs * (0.6 + 0.3 * (cluster % 2))
        arrays["slopes"] = _apply_ties(space, arrays)["slopes"]
    if "intercepts" not in given:
        means = np.zeros((space.n_clusters, len(space.schema.columns)))
        for family in space.sloped_families:
            standardized = family.compute_moments(family.standardize_variables(arrays, np))[0]
            means[:, family.indices] = family.centres + family.scales * standardized
        predictors = -1.5 + cluster / max(space.n_clusters - 1, 1)
        predictors += 0.2 * (column % 3 - 1) * (1 + cluster % 2)
        slope_terms = arrays["slopes"] * means[:, space.schema.incomplete]
        arrays["intercepts"] = space.link.width * predictors - slope_terms
        arrays["intercepts"] = _apply_ties(space, arrays)["intercepts"]


def _validate_ties(space: ParameterSpace, arrays: Arrays) -> None:
    """Reject values that the specification ties differently."""
    spec, schema, mechanism = space.spec, space.schema, space.spec.resolved_mechanism
    nearest = _apply_ties(space, arrays)
    # Slopes per standard deviation depend on a table that does not exist yet.
    is_per_sd = mechanism.slope and "column" not in EFFECTS.get(mechanism.free_slope or "", ())
    if is_per_sd and len(schema.incomplete):
        is_candidate = np.isin(schema.incomplete, find_slope_candidates(spec, schema))
        nearest |= {"slopes": arrays["slopes"] * is_candidate, "intercepts": arrays["intercepts"]}
    # So does the intercept at a numeric predictor's centre, which is what a mechanism ties.
    if any(p.is_numeric for column in space.predicted for p in column.predictors):
        nearest["intercepts"] = arrays["intercepts"]
    for name in ("covariances", "latent_covariances", "slopes", "intercepts"):
        if name in arrays and not np.allclose(
            nearest[name], arrays[name], 1e-5, 1e-6 * np.abs(arrays[name]).max() + 1e-300
        ):
            raise InputError(
                t"These {name} are not those of a model with {spec.describe()}. Tie them as it "
                t"does, with no slope on a categorical or ignorable column, or use a richer one.",
                "ties_violated",
            )
