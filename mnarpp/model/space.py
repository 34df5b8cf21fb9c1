"""The parameter space of one specification on one set of columns."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mnarpp.data.schema import Schema
from mnarpp.data.table import EncodedTable
from mnarpp.model.column_priors import apply_mean_priors, validate_prior_columns
from mnarpp.model.component import Component, ModelContext
from mnarpp.model.declarations import Arrays
from mnarpp.model.direct_effects import DIRECT_EFFECTS, DirectEffects
from mnarpp.model.direct_graph import resolve_direct_edges
from mnarpp.model.families import get_family
from mnarpp.model.families.base import SlopeSupport
from mnarpp.model.families.gaussian import Gaussian
from mnarpp.model.layout import ParameterLayout
from mnarpp.model.learned_transforms import resolve_transformed_columns
from mnarpp.model.links import LINKS
from mnarpp.model.missingness import Missingness, resolve_mask_modes
from mnarpp.model.mixing import CovariateMixing, Mixing
from mnarpp.model.predictor_effects import EFFECTS
from mnarpp.model.predictors import resolve_predictors
from mnarpp.model.support import validate_array
from mnarpp.quantities import Quantity, Role
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.prior_compatibility import remove_conflicting_extensions
from mnarpp.spec.structure import MaskEdge, Structure
from mnarpp.validation import validate_column_names

#: The (cluster, row) mixing weights of a user's own PyMC model, which no component declares.
ROW_MIXING_WEIGHTS = "row_weights"


class ParameterSpace:
    """A model's components, and the conversions between its vector, parameters and variables.

    ``model.declarations`` defines those terms. Conversions take any leading axes, except those
    that return a vector.
    """

    def __init__(self, spec: Mixture, schema: Schema) -> None:
        validate_prior_columns(spec.priors, schema)
        compatible = remove_conflicting_extensions(spec.resolved_structure, spec.priors)
        if compatible is not spec.resolved_structure:
            spec = replace(spec, structure=compatible)
        self.spec, self.schema, self.n_clusters = spec, schema, spec.n_clusters
        self.link, self.mask_modes = LINKS[spec.link], resolve_mask_modes(spec, schema)
        # Here "auto" has no data to choose from, so it has no edges.
        self.predicted = resolve_predictors(spec.resolved_structure.mask_edges, schema)
        self.transformed = resolve_transformed_columns(spec.resolved_structure, schema)
        n_scales = spec.resolved_structure.n_scales if len(schema.continuous) else 1
        #: With heavy tails, each cluster has further components with larger covariances.
        self.n_components = self.n_clusters * n_scales
        self.direct_edges = resolve_direct_edges(spec, schema, self.mask_modes)
        borrowing = spec.resolved_structure.borrowing_columns
        validate_column_names("borrowing", borrowing, [*schema.names, *schema.empty])
        #: Without what has no effect on these columns.
        self.structure = Structure(
            transforms=schema.get_names(schema.continuous[self.transformed]),
            heavy_tails=n_scales > 1,
            extreme_tails=n_scales > 2,
            direct_effects=[edge.get_names(schema) for edge in sorted(self.direct_edges)],
            outliers=[column.name for column in schema.columns if column.is_screened],
            collinear=[column.name for column in schema.columns if column.spread_share < 1],
            borrowing=[c.name for c in schema.columns if c.name in borrowing and c.incomplete],
        ).replace_edges(
            MaskEdge(schema.columns[column.column_index].name, p.column.name, p.uses_value)
            for column in sorted(self.predicted)
            for p in column.predictors
        )
        context = ModelContext(
            spec, schema, self.link, self.mask_modes, self.predicted, self.transformed,
            n_scales, self.direct_edges,
        )  # fmt: skip
        self.mixing = (CovariateMixing if schema.terms else Mixing)(context)
        self.families = [
            get_family(name)(context, indices) for name, indices in schema.family_indices.items()
        ]
        for family in self.families:
            family.blocks = apply_mean_priors(family, spec.priors)
        self.missingness = Missingness(context)
        self.gaussian = next((f for f in self.families if isinstance(f, Gaussian)), None)
        self.transforms = self.gaussian.transforms if self.gaussian else None
        self.heavy_tails = self.gaussian.heavy_tails if self.gaussian else None
        self.direct_effects = DirectEffects(context, self.families) if self.direct_edges else None
        if self.gaussian and self.direct_effects and self.direct_effects.gaussian_children:
            self.gaussian.direct_effects = self.direct_effects
        #: The components that all clusters share, and that random starts leave as they are.
        self.shapes: list[Component] = [
            c for c in (self.transforms, self.heavy_tails, self.direct_effects) if c
        ]
        # The missingness is last, because families add to its statistics.
        self.components = [self.mixing, *self.shapes, *self.families, self.missingness]
        self.is_correlated = self.gaussian is not None and self.gaussian.is_correlated
        self.sloped_families = [
            f for f in self.families if isinstance(f, SlopeSupport) and f.has_slope.any()
        ]
        self.has_slopes = bool(self.sloped_families)
        self.has_free_slopes = self.has_slopes and bool(spec.resolved_mechanism.free_slope)

        parts = self.components
        self.variables = {variable.name: variable for c in parts for variable in c.variables}
        self.coords = {dim: labels for c in parts for dim, labels in c.coords.items()}
        offsets = {name: array for c in parts for name, array in c.create_offsets().items()}
        self.layout = ParameterLayout([block for c in parts for block in c.blocks], offsets)
        #: The number of free parameters.
        self.size = self.layout.coordinates.size

    @cached_property
    def shape_coordinates(self) -> np.ndarray:
        """The indices in the vector of the parameters of ``shapes``."""
        return self.layout.find_coordinates(n for c in self.shapes for n in c.create_offsets())

    def get_dims(self, name: str) -> tuple[str, ...]:
        """Return the dimensions of a variable, ``cluster`` first."""
        return ("cluster", *(("row",) if name == ROW_MIXING_WEIGHTS else self.variables[name].dims))

    def get_shape(self, name: str) -> tuple[int, ...]:
        return (self.n_clusters, *(len(self.coords[dim]) for dim in self.variables[name].dims))

    def constrain_vector(self, x: np.ndarray) -> Arrays:
        """Return the parameters of vectors along the last axis."""
        return self.layout.parameters.unpack_arrays(self.layout.constrain_coordinates(x)[1])

    def unconstrain_parameters(self, parameters: Arrays) -> np.ndarray:
        """Return the vector of some parameters: exact if they satisfy the ties, otherwise close."""
        values = {
            k: v for c in self.components for k, v in c.project_parameters(parameters).items()
        }
        return self.layout.unconstrain_values(values)

    def standardize_variables(self, variables: Mapping[str, Any], xp: Any = np) -> dict[str, Any]:
        """Return the parameters of variables in the table's units."""
        return {
            k: v for c in self.components for k, v in c.standardize_variables(variables, xp).items()
        }

    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        """Return the non-derived variables, with the weights at the covariates' centres."""
        return {
            k: v
            for c in self.components
            for k, v in c.unstandardize_parameters(parameters, xp).items()
        }

    def compute_vector(
        self, variables: Mapping[str, np.ndarray], source: ParameterSpace | None = None
    ) -> np.ndarray:
        """Return the vector of variables. ``source`` is their space, if its structure differs."""
        source = source or self
        return self.transfer_parameters(source.standardize_variables(variables), source)

    def transfer_parameters(
        self, parameters: Arrays, source: ParameterSpace, shapes: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the vector that is closest to the parameters of another structure.

        ``shapes`` are (2, d) skews and tails, which replace those of ``source`` unless 0.
        """
        if self.gaussian and source.gaussian:
            parameters = self.gaussian.transfer_shapes(parameters, source.gaussian, shapes)
        if self.direct_effects:
            own = self.direct_effects.transfer_effects(source.direct_effects, parameters)
            parameters = parameters | {DIRECT_EFFECTS: own}
        if effects := self.missingness.effects:
            own = effects.transfer_effects(source.missingness.effects, parameters.get(EFFECTS))
            parameters = parameters | {EFFECTS: own}
        return self.unconstrain_parameters(parameters)

    def compute_variables(self, x: np.ndarray, table: EncodedTable) -> Arrays:
        """Return all variables of vectors, with ``weights`` averaged over the table's rows.

        The missing rates are those at zero offsets; ``results.missing_rates`` corrects them.
        """
        parameters = self.constrain_vector(x)
        variables = self.unstandardize_parameters(parameters, np)
        variables["weights"] = self.mixing.compute_average_weights(parameters, table)
        return variables | self.compute_derived_variables(parameters)

    def compute_derived_variables(self, parameters: Arrays) -> Arrays:
        rates = self.missingness.compute_rates(parameters, self.sloped_families)
        return self.compute_marginals(parameters, np) | rates

    def compute_marginals(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        """Return the clusters' moments and level probabilities, where those are derived."""
        variables = self.gaussian.compute_derived_variables(parameters, xp) if self.gaussian else {}
        if (effects := self.direct_effects) and effects.categorical_children:
            variables["level_probabilities"] = effects.compute_marginal_probabilities(
                parameters, xp
            )
        return variables

    def drop_mixing_terms(self) -> ParameterSpace:
        """Return the space with common weights, in which covariates only predict missingness."""
        used = {p.column.name for column in self.predicted for p in column.predictors}
        covariates = tuple(column for column in self.schema.covariates if column.name in used)
        schema = replace(self.schema, covariates=covariates, has_mixing_terms=not covariates)
        return ParameterSpace(self.spec, schema)

    def validate_support(self, variables: Mapping[str, np.ndarray], tolerance: float) -> None:
        """Reject variables outside their support. ``tolerance`` applies to sums and symmetry."""
        for name, array in variables.items():
            validate_array(name, array, self.variables[name].support, tolerance)

    def list_quantities(self, variables: Arrays) -> list[tuple[Quantity, np.ndarray]]:
        """Return the rows of the estimates table, by role, with profiles in the columns' order."""
        indices = {name: j for j, name in enumerate(self.schema.names)}

        def get_sort_key(row: tuple[Quantity, np.ndarray]) -> tuple[int, int]:
            role, column = row[0].role, row[0].column
            return (Role.LOCATION.value, indices[column]) if role.is_profile else (role.value, 0)

        rows = (r for c in self.components for r in c.iterate_quantities(variables))
        return sorted(rows, key=get_sort_key)


def permute_clusters(variables: Mapping[str, np.ndarray], order: np.ndarray) -> Arrays:
    """Relabel clusters by a (..., cluster) ``order``. Coefficients stay relative to cluster 0."""
    permuted = {
        name: np.take_along_axis(
            array, order.reshape(order.shape + (1,) * (array.ndim - order.ndim)), order.ndim - 1
        )
        for name, array in variables.items()
    }
    if "coefficients" in permuted:
        permuted["coefficients"] = permuted["coefficients"] - permuted["coefficients"][..., :1, :]
    return permuted
