"""The model of the mask: which columns it covers, and their intercepts and slopes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mnarpp.data.schema import Schema
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.kernel.arrays import (
    bind_assign,
)
from mnarpp.kernel.mechanism import update_mechanism
from mnarpp.kernel.program import Steps
from mnarpp.kernel.records import INTERCEPT_ONLY, UNMODELLED, WITH_SLOPE, MaskOffsets
from mnarpp.messages import format_list
from mnarpp.model.component import Component, EvaluationState, ModelContext, RowTerm
from mnarpp.model.declarations import Arrays, BlockState, DesignMatrix, ParameterBlock, Variable
from mnarpp.model.families import get_family
from mnarpp.model.families.base import Family, SlopeSupport
from mnarpp.model.mechanism_design import create_mechanism_design
from mnarpp.model.outlier_term import create_outlier_terms
from mnarpp.model.predictor_effects import EFFECTS, PredictorEffects
from mnarpp.model.predictor_term import PredictorTerm
from mnarpp.model.priors import Normal
from mnarpp.model.workspace import bind_concatenation
from mnarpp.quantities import Quantity, Role
from mnarpp.spec.mixture import Mixture
from mnarpp.validation import validate_column_names

#: The bound on a free coefficient, which stands for infinity.
_MAX_COEFFICIENT = 1e3
_NO_CURVATURE = np.empty((2, 0), int), np.empty(0)


class _Workspace(NamedTuple):
    buffers: np.ndarray
    predictor_term: PredictorTerm | None
    mask_offsets: MaskOffsets
    outlier_terms: Sequence[RowTerm]


class Missingness(Component):
    """The parameter ``mechanism_coefficients`` is (cluster, column, 2), in the kernel's order."""

    slope_confounders = ("mechanism_coefficients", EFFECTS)

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        schema, self.design = context.schema, create_mechanism_design(context)
        self.centres = schema.centres[schema.incomplete]
        self.scales = schema.scales[schema.incomplete]
        #: The kernel's index of each incomplete column.
        self.kernel_indices = np.argsort(schema.kernel_order)[schema.incomplete]
        self.has_slope = context.mask_modes[self.kernel_indices] == WITH_SLOPE
        if len(schema.incomplete):
            prior = Normal(self.design.prior_sds.shape, 0.0, self.design.prior_sds)
            target = {"mechanism_coefficients": self.design.matrix}
            bounds = -_MAX_COEFFICIENT, _MAX_COEFFICIENT
            self.blocks = [ParameterBlock("mechanism", prior, target, None, 0.0, *bounds)]
            self.variables = [
                Variable("intercepts", ("incomplete",)),
                Variable("slopes", ("incomplete",)),
                Variable("missing_rates", ("incomplete",), is_derived=True),
            ]
            self.coords = {"incomplete": schema.get_labels(schema.incomplete)}
        predicted = [column.column_index for column in context.predicted]
        #: In the kernel's order.
        self.is_predicted = np.isin(schema.kernel_order, predicted)
        self.effects = PredictorEffects(context) if predicted else None
        if self.effects:
            self.blocks = [*self.blocks, self.effects.block]
            self.variables = [*self.variables, self.effects.variable]
            self.coords["predictor"] = self.effects.labels
            # The matrix of the joint Newton step, in which the effects follow the mechanism.
            terms = np.arange(len(self.effects.labels))
            identity = DesignMatrix.create_selection(
                len(self.design.offset) + terms, len(self.design.prior_sds) + terms
            )
            self.joint_matrix = DesignMatrix(
                *map(np.append, self.design.matrix, identity, strict=True)
            )

    def create_offsets(self) -> Arrays:
        coefficients = self.design.offset.reshape(self.n_clusters, -1, 2)
        return super().create_offsets() | {"mechanism_coefficients": coefficients}

    def project_parameters(self, parameters: Arrays) -> Arrays:
        free = self.design.solve_least_squares(parameters["mechanism_coefficients"])
        return super().project_parameters(parameters) | {"mechanism": free}

    def standardize_variables(self, variables: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        n_columns = len(self.context.mask_modes)
        if not self.variables:
            zeros = xp.zeros_like(variables["weights"])[..., None, None]
            return {"mechanism_coefficients": zeros + np.zeros((n_columns, 2))}
        intercepts, slopes, parameters = variables["intercepts"], variables["slopes"], {}
        if self.effects:
            parameters[EFFECTS], shifts = self.effects.standardize_variables(variables[EFFECTS])
            intercepts = intercepts + shifts
        pairs = [intercepts + slopes * self.centres, slopes * self.scales]
        # A complete column selects any pair, which is multiplied by 0.
        sources, is_incomplete = np.zeros(n_columns, int), np.zeros((n_columns, 1))
        sources[self.kernel_indices], is_incomplete[self.kernel_indices] = (
            range(len(self.scales)),
            1,
        )
        return parameters | {
            "mechanism_coefficients": xp.stack(pairs, axis=-1)[..., sources, :] * is_incomplete
        }

    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        if not self.variables:
            return {}
        pairs = parameters["mechanism_coefficients"][..., self.kernel_indices, :]
        slopes = pairs[..., 1] / self.scales
        variables = {"intercepts": pairs[..., 0] - slopes * self.centres, "slopes": slopes}
        if self.effects:
            variables[EFFECTS], shifts = self.effects.unstandardize_parameters(parameters[EFFECTS])
            variables["intercepts"] = variables["intercepts"] - shifts
        return variables

    def compute_rates(self, parameters: Arrays, sloped_families: Sequence[SlopeSupport]) -> Arrays:
        """Return ``missing_rates``: P(missing) by cluster, averaged over the column's values."""
        intercepts = parameters["mechanism_coefficients"][..., 0]
        rates = self.context.link.compute_probability(intercepts)
        for family in sloped_families:
            rates[..., family.kernel_slice] = family.compute_missing_rates(parameters)
        return {"missing_rates": rates[..., self.kernel_indices]} if self.variables else {}

    def iterate_quantities(self, variables: Arrays) -> Iterator[tuple[Quantity, np.ndarray]]:
        schema = self.context.schema
        for index, name in enumerate(schema.get_names(schema.incomplete)):
            rates, slopes = variables["missing_rates"][..., index], variables["slopes"][..., index]
            yield Quantity(Role.MISSING_RATE, "missing rate", name), rates
            if slopes.any():
                yield Quantity(Role.SLOPE, "slope", name), slopes
        if self.effects:
            yield from self.effects.iterate_quantities(variables[EFFECTS])

    def compute_offsets(
        self, parameters: Arrays, table: EncodedTable, family: Family
    ) -> np.ndarray | None:
        """Return a family's (row, column) offsets, or None if none of its slopes has any."""
        if not (family.has_slope & self.is_predicted[family.kernel_slice]).any():
            return None
        offsets = np.zeros((table.n_rows, len(family.indices)))
        for column in self.context.predicted:
            if column.column_index in family.indices:
                index = np.searchsorted(family.indices, column.column_index)
                offsets[:, index] = column.compute_offsets(parameters[EFFECTS], table)
        return offsets

    def create_workspace(self, table: EncodedTable) -> _Workspace:
        n_effects = len(self.effects.labels) if self.effects else 0
        buffers = np.empty(
            (7, n_effects + max(len(self.design.offset), len(self.design.prior_sds)))
        )
        is_tabulated = (self.context.mask_modes == INTERCEPT_ONLY) & ~self.is_predicted
        outlier_terms = create_outlier_terms(self.context, table, is_tabulated)
        term = PredictorTerm(self.context, table) if self.effects else None
        starts, n_codes = np.full(len(self.is_predicted), -1), 0
        if term:
            starts, n_codes = term.mask_offsets.starts, len(term.mask_offsets.offsets)
        # A direct effect on a column with a slope enters its link as an offset too.
        children = [edge.child for edge in self.context.direct_edges]
        is_child = np.isin(self.context.schema.kernel_order, children)
        for column in np.flatnonzero(
            is_child & (self.context.mask_modes == WITH_SLOPE) & (starts < 0)
        ):
            starts[column], n_codes = n_codes, n_codes + table.n_rows
        offsets = MaskOffsets(starts, np.empty(n_codes), np.empty((3, self.n_clusters, n_codes)))
        if term:
            term.mask_offsets = offsets
        return _Workspace(buffers, term, offsets, outlier_terms)

    def get_row_terms(self, workspace: _Workspace) -> Sequence[RowTerm]:
        return [*filter(None, [workspace.predictor_term]), *workspace.outlier_terms]

    def bind_score(self, state: EvaluationState) -> Steps:
        by_link = state.statistics.link_statistics[:, :, :2]
        yield from bind_assign(state.score["mechanism_coefficients"], by_link)
        if self.effects:
            yield from state.workspaces[self].predictor_term.bind_score(state.score[EFFECTS])

    def bind_m_step(self, state: EvaluationState, blocks: Mapping[str, BlockState]) -> Steps:
        if not self.blocks:
            return
        block, (buffers, term, *_) = blocks["mechanism"], state.workspaces[self]
        statistics = state.statistics.link_statistics
        if self.effects is None:
            yield partial(
                update_mechanism,
                *self.design.matrix, statistics, *_NO_CURVATURE, block.gradient,
                block.prior_precisions, buffers, block.updated,
            )  # fmt: skip
            return
        update = partial(
            update_mechanism, *self.joint_matrix, statistics, term.curvature_indices, term.curvature
        )
        yield from term.bind_curvature()
        yield from bind_concatenation(
            [block, blocks[self.effects.block.name]],
            ("gradient", "prior_precisions"),
            lambda gradient, precisions, out: partial(update, gradient, precisions, buffers, out),
        )


def find_slope_candidates(spec: Mixture, schema: Schema) -> list[int]:
    """Return the incomplete columns that are not ignorable and whose family supports a slope."""
    return [
        j
        for j, column in enumerate(schema.columns)
        if column.incomplete
        and issubclass(get_family(column.family), SlopeSupport)
        and column.name not in spec.ignorable
        and not column.is_censored
    ]


def resolve_mask_modes(spec: Mixture, schema: Schema) -> np.ndarray:
    """Validate the mechanism against the columns, and return their modes in the kernel's order."""
    validate_column_names("ignorable", spec.ignorable, [*schema.names, *schema.empty])
    modes = np.array([INTERCEPT_ONLY if c.incomplete else UNMODELLED for c in schema.columns])
    modes[_find_sloped_columns(spec, schema)] = WITH_SLOPE
    return modes[schema.kernel_order]


def _find_sloped_columns(spec: Mixture, schema: Schema) -> list[int]:
    mechanism = spec.resolved_mechanism
    if not mechanism.has_slopes:
        return []
    candidates = find_slope_candidates(spec, schema)
    named = [*mechanism.fixed_slopes, *mechanism.self_masked]
    validate_column_names("self_masked" if mechanism.self_masked else "slope", named, schema.names)
    names = schema.get_names(candidates)
    if columns := [name for name in named if name not in names]:
        raise InputError(
            t"{columns:list} cannot have a slope: only continuous and count columns that have "
            t"missing values and are not ignorable can. Here those are: "
            t"{format_list(names) or 'none'}.",
            "slope_not_supported",
        )
    informative = [c for c in schema.columns if c.incomplete and c.name not in spec.ignorable]
    if not candidates and (columns := [c.name for c in informative if c.is_censored]):
        raise InputError(
            t"{mechanism.name} needs a column with a slope, and the censored columns "
            t"{columns:list} cannot have one. Use 'MNARz+j' or 'MNARzj'.",
            "slope_not_supported",
        )
    if not candidates and informative:
        raise InputError(
            t"{mechanism.name} is not identifiable when only categorical columns have informative "
            t"missing values: a rare level and a level that is often missing are "
            t"indistinguishable (Biernacki et al. 2021, Proposition 3). Use 'MNARz+j' or 'MNARzj'.",
            "not_identifiable",
        )
    sloped = mechanism.self_masked or [
        name for name, slope in mechanism.fixed_slopes.items() if slope
    ]
    return [j for j in candidates if not named or schema.columns[j].name in sloped]
