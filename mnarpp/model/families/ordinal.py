"""Columns with ordered levels: shared thresholds, and a location and a scale for each cluster."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import erfc

from mnarpp.data.schema import Column, deduplicate_labels
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.kernel import ordinal as kernel
from mnarpp.kernel.program import Steps
from mnarpp.model.component import EvaluationState, ModelContext
from mnarpp.model.declarations import (
    Arrays,
    BlockState,
    DesignMatrix,
    ParameterBlock,
    Variable,
    compute_safe_log,
    create_zero_sum_basis,
)
from mnarpp.model.families.base import DiscreteFamily, MissingCells, RowValues
from mnarpp.model.normal_intervals import compute_log_level_probabilities
from mnarpp.model.priors import Gamma, Normal
from mnarpp.model.support import check_positive, check_thresholds
from mnarpp.model.workspace import bind_concatenation
from mnarpp.quantities import Quantity, Role

_MIDRANGES, _LOG_SPACINGS = "threshold_midranges", "log_threshold_spacings"
_LOCATIONS, _LOG_SCALES = "ordinal_locations", "log_ordinal_scales"
#: The initial spacing of thresholds, and its prior mode, is this divided by the number of levels.
_TYPICAL_RANGE = 3.0
_LOG_SCALE_SD = 0.7
#: The bounds of point estimates, which stand for infinity.
_MAX_LOCATION, _MAX_LOG_SCALE, _MIN_LOG_SPACING, _MAX_LOG_SPACING = 1e3, 8.0, -25.0, 7.0
_EXAMPLE_THRESHOLDS = (-0.5, 0.5, 1.5, 2.5)


def _select_parameters(arrays: Arrays) -> kernel.ProbitParameters:
    names = _MIDRANGES, _LOG_SPACINGS, _LOCATIONS, _LOG_SCALES
    return kernel.ProbitParameters(*(arrays[name] for name in names))


class Ordinal(DiscreteFamily):
    """An ordered probit model of each column, as in ``kernel.ordinal``.

    A column's locations, and its log scales, sum to 0 over the clusters. That fixes the origin and
    the unit of its latent variable without singling out a cluster.
    """

    column_variables = ("ordinal_locations", "ordinal_scales", "ordinal_thresholds")
    column_prefix = "q"

    def __init__(self, context: ModelContext, indices: np.ndarray) -> None:
        super().__init__(context, indices)
        self.n_levels = np.array([len(column.levels) for column in self.columns])
        self.has_scales = self.n_levels > 2
        self.basis = create_zero_sum_basis(self.n_clusters)
        self.spacing_columns = np.repeat(np.arange(len(indices)), self.n_levels - 2)
        self.threshold_starts = np.cumsum([0, *(self.n_levels - 1)])
        self.threshold_slices = [slice(*span) for span in pairwise(self.threshold_starts)]
        #: The thresholds that have a spacing above them.
        self.inner_thresholds = np.arange(len(self.spacing_columns)) + self.spacing_columns
        self.blocks = self._create_blocks()
        self.coordinates = self._index_coordinates()
        columns = np.repeat(np.arange(len(indices)), self.n_levels - 1)
        is_above = np.arange(len(columns)) > self.inner_thresholds[:, None]
        #: The column of each threshold, and its (spacing, threshold) derivatives.
        self.threshold_columns = columns
        self.spacing_effects = (is_above - 0.5) * (self.spacing_columns[:, None] == columns)

        support = partial(check_thresholds, inner=self.inner_thresholds)
        self.variables = [
            Variable("ordinal_thresholds", ("threshold",), support),
            Variable("ordinal_locations", ("ordinal",)),
            Variable("ordinal_scales", ("ordinal",), check_positive),
        ]
        labels = [f"{c.name}<={level}" for c in self.columns for level in c.levels[:-1]]
        self.coords = {"ordinal": self.labels, "threshold": deduplicate_labels(labels)}

    def _create_blocks(self) -> list[ParameterBlock]:
        priors, n_columns = self.context.spec.priors, len(self.columns)
        # The latent unit is a cluster's sd, and a probit saturates within a few of those.
        location_sd, n_levels = priors.mean_sd / 2, self.n_levels[self.spacing_columns]
        spacing_prior = Gamma(
            n_levels.shape, 1 + priors.level_rows / n_levels, priors.level_rows / _TYPICAL_RANGE
        )

        def create_contrast_block(
            name: str, target: str, columns: np.ndarray, sd: float, bound: float
        ) -> ParameterBlock:
            shape = len(columns), self.n_clusters - 1
            cluster, column, contrast = np.indices((self.n_clusters, *shape)).reshape(3, -1)
            matrix = DesignMatrix(
                cluster * n_columns + columns[column],
                column * shape[1] + contrast,
                self.basis[cluster, contrast],
            )
            prior = Normal(shape, 0.0, sd)
            return ParameterBlock(name, prior, {target: matrix}, lower=-bound, upper=bound)

        return [
            ParameterBlock(
                _MIDRANGES, Normal((n_columns,), 0.0, location_sd), _MIDRANGES, ("ordinal",),
                lower=-_MAX_LOCATION, upper=_MAX_LOCATION,
            ),
            ParameterBlock(
                "threshold_spacings", spacing_prior, _LOG_SPACINGS, None,
                np.log(_TYPICAL_RANGE / n_levels), _MIN_LOG_SPACING, _MAX_LOG_SPACING,
            ),
            create_contrast_block(
                "location_contrasts", _LOCATIONS, np.arange(n_columns), location_sd, _MAX_LOCATION
            ),
            create_contrast_block(
                "log_scale_contrasts", _LOG_SCALES, np.flatnonzero(self.has_scales), _LOG_SCALE_SD,
                _MAX_LOG_SCALE,
            ),
        ]  # fmt: skip

    def _index_coordinates(self) -> kernel.ProbitCoordinates:
        columns, n_contrasts = np.arange(len(self.columns)), self.n_clusters - 1
        contrasts = (np.repeat(own, n_contrasts) for own in (columns, columns[self.has_scales]))
        owners = np.concatenate([columns, self.spacing_columns, *contrasts])
        sizes = [block.prior.n_values for block in self.blocks]
        bounds = np.repeat([(block.lower, block.upper) for block in self.blocks], sizes, 0)
        starts = np.cumsum([0, *np.bincount(owners)])
        return kernel.ProbitCoordinates(
            starts, np.argsort(owners, kind="stable"), bounds.T.copy(), self.basis
        )

    def create_offsets(self) -> Arrays:
        shape = self.n_clusters, len(self.columns)
        return super().create_offsets() | {n: np.zeros(shape) for n in (_LOCATIONS, _LOG_SCALES)}

    def project_parameters(self, parameters: Arrays) -> Arrays:
        """Change each latent variable's origin and unit, which changes no probability."""
        midranges, locations = parameters[_MIDRANGES], parameters[_LOCATIONS]
        log_scales = parameters[_LOG_SCALES] * self.has_scales
        absorbed = np.exp(log_scales - parameters[_LOG_SCALES])
        locations = midranges + (locations - midranges) * absorbed
        log_units = log_scales.mean(axis=0)
        values = [
            (midranges - locations.mean(axis=0)) / np.exp(log_units),
            parameters[_LOG_SPACINGS] - log_units[self.spacing_columns],
            (locations / np.exp(log_units)).T @ self.basis,
            log_scales.T[self.has_scales] @ self.basis,
        ]
        return {block.name: own for block, own in zip(self.blocks, values, strict=True)}

    def standardize_variables(self, variables: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        thresholds, inner = variables["ordinal_thresholds"][..., 0, :], self.inner_thresholds
        first, last = self.threshold_starts[:-1], self.threshold_starts[1:] - 1
        spacings = thresholds[..., inner + 1] - thresholds[..., inner]
        return {
            _MIDRANGES: (thresholds[..., first] + thresholds[..., last]) / 2,
            _LOG_SPACINGS: compute_safe_log(spacings, xp),
            _LOCATIONS: variables["ordinal_locations"],
            _LOG_SCALES: compute_safe_log(variables["ordinal_scales"], xp),
        }

    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        thresholds = self._compute_thresholds(parameters, xp)
        return {
            "ordinal_thresholds": thresholds[..., None, :] + np.zeros((self.n_clusters, 1)),
            "ordinal_locations": parameters[_LOCATIONS],
            "ordinal_scales": xp.exp(parameters[_LOG_SCALES]),
        }

    def _compute_probabilities(self, variables: Arrays, column: int) -> np.ndarray:
        """Return a column's (..., cluster, level) probabilities."""
        thresholds = variables["ordinal_thresholds"][..., self.threshold_slices[column]]
        locations = variables["ordinal_locations"][..., column, None]
        cuts = (thresholds - locations) / variables["ordinal_scales"][..., column, None]
        return np.exp(compute_log_level_probabilities(cuts))

    def iterate_quantities(self, variables: Arrays) -> Iterator[tuple[Quantity, np.ndarray]]:
        for c, column in enumerate(self.columns):
            probabilities = self._compute_probabilities(variables, c)
            for index, level in enumerate(column.levels):
                quantity = Quantity(Role.LEVEL_PROBABILITY, "probability", column.name, level)
                yield quantity, probabilities[..., index]

    def get_level_slice(self, column_index: int) -> slice:
        column = int(np.searchsorted(self.indices, column_index))
        start = int(self.threshold_starts[column]) + column
        return slice(start, start + int(self.n_levels[column]))

    def get_log_levels(self, parameters: Mapping[str, Any], column_index: int, xp: Any) -> Any:
        column = int(np.searchsorted(self.indices, column_index))
        span = self.threshold_slices[column]
        thresholds = self._compute_thresholds(parameters, xp)[..., None, span]
        inverse_scales = xp.exp(-parameters[_LOG_SCALES][..., column, None])
        cuts = (thresholds - parameters[_LOCATIONS][..., column, None]) * inverse_scales
        cumulative = (erfc if xp is np else xp.erfc)(-cuts / np.sqrt(2)) / 2
        differences = cumulative[..., 1:] - cumulative[..., :-1]
        parts = [cumulative[..., :1], differences, 1 - cumulative[..., -1:]]
        return compute_safe_log(xp.concatenate(parts, axis=-1), xp)

    def _compute_thresholds(self, parameters: Mapping[str, Any], xp: Any) -> Any:
        midranges = parameters[_MIDRANGES][..., self.threshold_columns]
        if not len(self.spacing_columns):
            return midranges
        return midranges + xp.exp(parameters[_LOG_SPACINGS]) @ self.spacing_effects

    def get_support(self, column: int, cells: np.ndarray) -> np.ndarray:
        return np.arange(self.n_levels[column], dtype=float)

    def create_workspace(self, table: EncodedTable) -> tuple[np.ndarray, np.ndarray]:
        """Return rows of working memory, and a matrix for the M-step."""
        size = int(np.diff(self.coordinates.starts).max()) + 1
        return np.empty((kernel.N_ORDINAL_ROWS, size)), np.empty((size, size))

    def bind_tabulation(self, state: EvaluationState) -> Steps:
        table, (work, _) = state.lookup_tables[self], state.workspaces[self]
        parameters = _select_parameters(state.parameters)
        yield partial(
            kernel.tabulate_levels, table.starts, parameters, work, table.log_probabilities
        )

    def bind_score(self, state: EvaluationState) -> Steps:
        table, (work, _) = state.lookup_tables[self], state.workspaces[self]
        parameters, score = map(_select_parameters, (state.parameters, state.score))
        yield partial(
            kernel.compute_probit_score, table.starts, parameters, table.histogram, work, score
        )

    def bind_m_step(self, state: EvaluationState, blocks: Mapping[str, BlockState]) -> Steps:
        table = state.lookup_tables[self]
        fixed: Any = table.starts, self.coordinates, table.histogram, *state.workspaces[self]
        yield from bind_concatenation(
            [blocks[block.name] for block in self.blocks],
            ("prior_counts", "prior_rates", "prior_precisions"),
            lambda *arrays: partial(kernel.update_probit, *fixed, *arrays),
        )

    def sample_column(
        self,
        parameters: Arrays,
        column: int,
        labels: np.ndarray,
        rng: np.random.Generator,
        is_missing: bool,
    ) -> np.ndarray:
        thresholds = self._compute_thresholds(parameters, np)[self.threshold_slices[column]]
        scales = np.exp(parameters[_LOG_SCALES][labels, column])
        latent = rng.normal(parameters[_LOCATIONS][labels, column], scales)
        return np.searchsorted(thresholds, latent)

    def compute_expectations(
        self, state: EvaluationState, cells: MissingCells, rows: RowValues
    ) -> np.ndarray:
        """Return the level probabilities of each column's cells in turn."""
        table = state.lookup_tables[self]
        by_column = np.split(np.exp(table.observed_log_probabilities), table.starts[1:-1], axis=1)
        parts = [
            rows.responsibilities[cells.rows[own]] @ probabilities
            for own, probabilities in zip(cells.by_column, by_column, strict=True)
        ]
        return np.concatenate(parts, axis=None)

    @classmethod
    def create_example_values(cls, shifts: np.ndarray) -> np.ndarray:
        return 2.0 * shifts

    @classmethod
    def create_simulated_column(
        cls, name: Hashable, kind: str, given: Mapping[str, Any]
    ) -> tuple[Column, Mapping[str, Any]]:
        thresholds = np.atleast_2d(given.get("ordinal_thresholds", _EXAMPLE_THRESHOLDS))
        if thresholds.ndim != 2 or not thresholds.size:
            raise InputError(
                t"ordinal_thresholds of {name!r} must be a list of one or more numbers.",
                "invalid_shape",
            )
        column = Column(name, kind, levels=tuple(range(thresholds.shape[1] + 1)))
        return column, {"ordinal_scales": 1.0, **given, "ordinal_thresholds": thresholds}


FAMILY = Ordinal
