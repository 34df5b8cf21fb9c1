"""Columns that are jointly normal on the scale of their transforms."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from mnarpp.data.censoring import Censoring
from mnarpp.data.table import EncodedTable
from mnarpp.data.transforms import Transform
from mnarpp.kernel.gaussian import compute_gaussian_score, integrate_link, update_means
from mnarpp.kernel.program import Steps
from mnarpp.kernel.records import KernelConfig
from mnarpp.kernel.sampling import sample_missing_cells
from mnarpp.model import johnson
from mnarpp.model.component import EvaluationState, ModelContext
from mnarpp.model.covariance import create_covariance_structure
from mnarpp.model.declarations import Arrays, BlockState, ParameterBlock, Variable, compute_safe_log
from mnarpp.model.direct_effects import DirectEffects
from mnarpp.model.families.base import MissingCells, RowValues, SlopeSupport
from mnarpp.model.heavy_tails import (
    HeavyTails,
    bind_weighted_counts,
    expand_components,
)
from mnarpp.model.latent_mixture import LatentMixture
from mnarpp.model.learned_transforms import LearnedTransforms
from mnarpp.model.priors import Normal
from mnarpp.model.support import check_covariances
from mnarpp.quantities import QUARTILES, Quantity, Role


class Gaussian(SlopeSupport):
    """The kernel evaluates this family itself, because its missing values are integrated jointly.

    The parameters are standardized ``means``, and ``log_precisions`` and ``precision_factors`` as
    in ``KernelParameters``.
    """

    column_variables = ("means",)
    column_prefix = "x"
    slope_confounders = ("means", "log_precisions")
    #: The space sets it if one of these columns has a parent.
    direct_effects: DirectEffects | None = None

    def __init__(self, context: ModelContext, indices: np.ndarray) -> None:
        super().__init__(context, indices)
        self.covariance = create_covariance_structure(context.spec, self.columns)
        self.is_correlated = self.covariance.is_correlated
        prior = Normal((self.n_clusters, len(indices)), 0.0, context.spec.priors.mean_sd)
        means = ParameterBlock("standardized_means", prior, "means", ("cluster", "continuous"))
        self.blocks = [means, *self.covariance.blocks]
        self.transforms = LearnedTransforms(context) if len(context.transformed) else None
        self.heavy_tails = HeavyTails(context) if context.n_scales > 1 else None
        #: Whether the clusters are not normal, so that their moments are derived variables.
        has_parents = any(edge.child in indices for edge in context.direct_edges)
        self.has_shapes = bool(self.transforms or self.heavy_tails or has_parents)
        prefix = "latent_" * self.has_shapes
        self.means_name, self.covariances_name = f"{prefix}means", f"{prefix}covariances"
        matrix_dims = "continuous", "continuous_bis"
        self.variables = [
            Variable(self.means_name, ("continuous",)),
            Variable(self.covariances_name, matrix_dims, check_covariances),
        ]
        if self.has_shapes:
            self.variables += [
                Variable("means", ("continuous",), is_derived=True),
                Variable("covariances", matrix_dims, is_derived=True),
            ]
        self.coords = {"continuous": self.labels, "continuous_bis": self.labels}
        #: For each transform that is present, a mask of its columns.
        self.transform_masks: dict[Transform, np.ndarray] = {
            transform: np.array([column.transform is transform for column in self.columns])
            for transform in dict.fromkeys(column.transform for column in self.columns)
        }

    def create_offsets(self) -> Arrays:
        return super().create_offsets() | self.covariance.create_offsets()

    def project_parameters(self, parameters: Arrays) -> Arrays:
        return super().project_parameters(parameters) | self.covariance.project_parameters(
            parameters
        )

    def standardize_variables(self, variables: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        covariances = variables[self.covariances_name] / np.outer(self.scales, self.scales)
        diagonal = np.arange(len(self.scales))
        if self.is_correlated:
            lower = xp.linalg.cholesky(covariances)
            pivots = lower[..., diagonal, diagonal]
            log_precisions = -2 * xp.log(pivots)
            factors = xp.linalg.inv(lower / pivots[..., None, :]) * np.tri(len(diagonal))
        else:
            log_precisions = -compute_safe_log(covariances[..., diagonal, diagonal], xp)
            factors = covariances[..., :0, :0]
        means = (variables[self.means_name] - self.centres) / self.scales
        return {"means": means, "log_precisions": log_precisions, "precision_factors": factors}

    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        covariances = self.compute_covariances(parameters, xp)
        return {
            self.means_name: self.centres + self.scales * parameters["means"],
            self.covariances_name: covariances * np.outer(self.scales, self.scales),
        }

    def compute_derived_variables(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        """Return the clusters' moments, if those are not their parameters."""
        if not self.has_shapes:
            return {}
        means, covariances = self._create_mixture(parameters, self.indices, xp).compute_moments(xp)
        variables = {
            "means": self.centres + self.scales * means,
            "covariances": covariances * np.outer(self.scales, self.scales),
        }
        if self.transforms:
            zeros = xp.zeros_like(parameters["means"])[..., self.transforms.indices]
            variables["transform_centres"] = zeros + self.transforms.centres
        return variables

    def _create_mixture(
        self, parameters: Mapping[str, Any], indices: np.ndarray, xp: Any
    ) -> LatentMixture:
        """Return the distribution of the table's columns ``indices``; that of others is wrong."""
        means, weights = parameters["means"][..., None, :], np.ones(1)
        if effects := self.direct_effects:
            levels, weights = effects.compute_level_weights(parameters, indices.tolist(), xp)
            means = means + effects.compute_shifts(parameters, levels)[..., None, :, :]
        covariances, scales = (
            self.compute_covariances(parameters, xp),
            self._list_scales(parameters, xp),
        )
        return LatentMixture(means, weights, covariances, scales, self.get_shapes(parameters, xp))

    def get_shapes(self, parameters: Mapping[str, Any], xp: Any = np) -> johnson.Shapes:
        """Return the transforms of all columns, which broadcast to (..., cluster, column)."""
        if self.transforms:
            return self.transforms.compute_shapes(parameters, xp)
        return johnson.Shapes(*np.outer([0, johnson.IDENTITY_TAIL], np.ones(len(self.scales))))

    def _list_scales(self, parameters: Mapping[str, Any], xp: Any = np) -> list[tuple[Any, Any]]:
        """Return the share and variance ratio of a cluster's components, as (..., 1, 1)."""
        tails = self.heavy_tails
        return tails.list_scales(parameters, xp) if tails else [(np.ones((1, 1)),) * 2]

    def transfer_shapes(
        self, parameters: Arrays, source: Gaussian, shapes: np.ndarray | None
    ) -> Arrays:
        """As ``ParameterSpace.transfer_parameters``. Clusters keep their central intervals."""
        if self.heavy_tails:
            parameters = parameters | self.heavy_tails.transfer_scales(parameters)
        if shapes is None and np.array_equal(self.context.transformed, source.context.transformed):
            return parameters
        before = source.get_shapes(parameters)
        if self.transforms:
            merged = np.reshape(before, (2, -1))
            merged = merged if shapes is None else np.where(shapes[1] > 0, shapes, merged)
            own = merged[:, self.context.transformed]
            parameters = parameters | self.transforms.create_parameters(*own)
        means, variances = source.compute_moments(parameters)
        ends = means + np.multiply.outer([-0.5, 0.5], np.sqrt(variances))
        lower, upper = self.transform_standardized(
            parameters, johnson.invert_transform(ends, before, np)
        )
        ratios = np.clip((upper - lower) ** 2 / variances, 1e-4, 1e4)
        return parameters | source.match_moments(parameters, (lower + upper) / 2, ratios)

    def transform_standardized(self, parameters: Arrays, cells: np.ndarray) -> np.ndarray:
        """Return standardized (..., column) cells on the scale on which clusters are normal."""
        return self.transforms.transform_cells(parameters, cells) if self.transforms else cells

    def standardize_limits(self, censoring: Censoring) -> np.ndarray:
        """Return the kernel's (2, row, column) limits and signs."""
        limits = np.nan_to_num((censoring.limits - self.centres) / self.scales)
        return np.ascontiguousarray([limits, censoring.signs])

    def _restore_units(self, parameters: Arrays, latent: np.ndarray) -> np.ndarray:
        """Return standardized (..., column) cells of the normal scale on the model scale."""
        if self.transforms:
            own, latent = self.transforms.indices, latent.copy()
            shapes = johnson.Shapes(*(a[..., own] for a in self.get_shapes(parameters)))
            latent[..., own] = johnson.invert_transform(latent[..., own], shapes, np)
        return self.centres + self.scales * latent

    def compute_covariances(self, parameters: Mapping[str, Any], xp: Any) -> Any:
        roots = self._compute_roots(parameters, xp)
        return roots @ roots.mT if self.is_correlated else roots**2

    def _compute_roots(self, parameters: Mapping[str, Any], xp: Any) -> Any:
        """Return the lower Cholesky factors of the standardized covariance matrices."""
        unit = np.eye(len(self.scales))
        if self.is_correlated:
            unit = xp.linalg.inv(parameters["precision_factors"])
        return unit * xp.exp(-parameters["log_precisions"] / 2)[..., None, :]

    def untransform_cells(
        self, parameters: Mapping[str, Any], standardized: Any, columns: np.ndarray, xp: Any
    ) -> Any:
        """Return standardized (..., cell) values in the table's units, given their columns."""
        if self.transforms:
            shapes = johnson.Shapes(*(a[..., 0, columns] for a in self.get_shapes(parameters, xp)))
            standardized = johnson.invert_transform(standardized, shapes, xp)
        values = self.centres[columns] + self.scales[columns] * standardized
        groups = {t: np.flatnonzero(mask[columns]) for t, mask in self.transform_masks.items()}
        parts = [
            transform.untransform_values(values[..., cells]) for transform, cells in groups.items()
        ]
        return xp.concatenate(parts, axis=-1)[..., np.argsort(np.concatenate([*groups.values()]))]

    def iterate_quantities(self, variables: Arrays) -> Iterator[tuple[Quantity, np.ndarray]]:
        for j, column in enumerate(self.columns):
            label = column.transform.label
            if is_transformed := j in self.context.transformed:
                quartiles = self.compute_quantiles(variables, j, np.array([*QUARTILES.values()]))
                for name, values in zip(QUARTILES, quartiles, strict=True):
                    role = Role.LOCATION if name == "median" else Role.SPREAD
                    yield Quantity(role, name, column.name), values
            roles = [Role.MOMENT] * 2 if is_transformed else [Role.LOCATION, Role.SPREAD]
            location = column.transform.untransform_values(variables["means"][..., j])
            yield Quantity(roles[0], "median" if label else "mean", column.name), location
            sd = np.sqrt(variables["covariances"][..., j, j])
            yield Quantity(roles[1], f"sd of {label}" if label else "sd", column.name), sd

    def compute_quantiles(
        self, variables: Arrays, column: int, probabilities: np.ndarray
    ) -> np.ndarray:
        families = self.direct_effects.families.values() if self.direct_effects else ()
        components = [self, self.transforms, self.heavy_tails, self.direct_effects, *set(families)]
        parameters = {
            name: array
            for component in filter(None, components)
            for name, array in component.standardize_variables(variables, np).items()
        }
        mixture = self._create_mixture(parameters, self.indices[[column]], np)
        quantiles = mixture.compute_quantiles(column, probabilities.ravel())
        values = self.centres[column] + self.scales[column] * quantiles
        return self.columns[column].transform.untransform_values(values)

    def create_workspace(self, table: EncodedTable) -> np.ndarray:
        d = len(self.scales)
        return np.empty(
            (2 + d * self.is_correlated, d * (1 if self.is_correlated else self.n_clusters))
        )

    def bind_score(self, state: EvaluationState) -> Steps:
        parameters, statistics, score = state.parameters, state.statistics, state.score
        yield partial(
            compute_gaussian_score,
            parameters["log_precisions"], parameters["precision_factors"], statistics.moment_counts,
            statistics.first_moments, statistics.second_moments, score["means"],
            score["log_precisions"], score["precision_factors"],
        )  # fmt: skip

    def bind_m_step(self, state: EvaluationState, blocks: Mapping[str, BlockState]) -> Steps:
        """Update the means given the covariances, then the reverse (ECM).

        It overwrites the second moments.
        """
        parameters, statistics, work = state.parameters, state.statistics, state.workspaces[self]
        means, counts = blocks["standardized_means"], statistics.moment_counts
        weighted_counts = np.empty_like(counts)
        yield from bind_weighted_counts(state, weighted_counts)
        yield partial(
            update_means,
            parameters["log_precisions"], parameters["precision_factors"], weighted_counts,
            statistics.first_moments, statistics.second_moments, means.gradient,
            means.prior_precisions, work, means.updated,
        )  # fmt: skip
        yield from self.covariance.bind_m_step(
            parameters, counts, statistics.second_moments, blocks, work
        )

    def sample_values(
        self, parameters: Arrays, labels: np.ndarray, rng: np.random.Generator, shifts: Any = 0.0
    ) -> np.ndarray:
        """``shifts`` are what direct effects add to the standardized latent means."""
        values = rng.standard_normal((len(labels), len(self.scales)))
        if self.heavy_tails:
            shares, ratios = np.reshape(self._list_scales(parameters), (-1, 2)).T
            values *= rng.choice(np.sqrt(ratios), (len(labels), 1), p=shares / shares.sum())
        for k, root in enumerate(self._compute_roots(parameters, np)):
            values[labels == k] = parameters["means"][k] + values[labels == k] @ root.T
        return self._restore_units(parameters, values + shifts)

    def sample_standardized(
        self,
        parameters: Arrays,
        values: np.ndarray,
        labels: np.ndarray,
        rng: np.random.Generator,
        offsets: np.ndarray | None,
        shifts: np.ndarray | None = None,
        censoring: Censoring | None = None,
    ) -> np.ndarray:
        """As :meth:`sample_missing`, with a standardized result."""
        cells = self.transform_standardized(parameters, (values - self.centres) / self.scales)
        if shifts is not None:
            link_shifts = parameters["mechanism_coefficients"][0, self.kernel_slice, 1] * shifts
            cells, offsets = cells - shifts, link_shifts + (0 if offsets is None else offsets)
        cells, d = np.ascontiguousarray(cells), len(self.scales)
        if self.heavy_tails:
            parameters = expand_components(parameters)
        width = d if self.is_correlated else 1
        modes, is_logistic = self.context.mask_modes, self.context.link.is_logistic
        config = KernelConfig(modes, is_logistic, self.is_correlated, self.n_clusters)
        sample_missing_cells(
            config,
            parameters["means"], np.exp(parameters["log_precisions"]),
            parameters["precision_factors"], parameters["mechanism_coefficients"],
            np.empty((0, 0)) if offsets is None else offsets,
            self.standardize_limits(censoring) if censoring else np.empty((0, 0, 0)),
            np.empty((d, 2)), labels,
            int(rng.integers(2**32)), np.empty((len(parameters["means"]) + 1, width, width)),
            np.empty((4, d)), np.empty(d, np.int64), cells,
        )  # fmt: skip
        return cells if shifts is None else cells + shifts

    def sample_missing(
        self,
        parameters: Arrays,
        values: np.ndarray,
        labels: np.ndarray,
        rng: np.random.Generator,
        offsets: np.ndarray | None = None,
        shifts: np.ndarray | None = None,
        censoring: Censoring | None = None,
    ) -> np.ndarray:
        if not (is_missing := np.isnan(values)).any():
            return values
        sampled = self.sample_standardized(
            parameters, values, labels, rng, offsets, shifts, censoring
        )
        filled = np.where(is_missing, self._restore_units(parameters, sampled), values)
        return censoring.clip_values(filled) if censoring else filled

    def compute_expectations(
        self, state: EvaluationState, cells: MissingCells, rows: RowValues
    ) -> np.ndarray:
        scales, means = self.scales[cells.columns], rows.cell_moments[0]
        if self.transforms:
            shapes = (a[0, cells.columns] for a in self.get_shapes(state.parameters))
            means = johnson.compute_mean(means, rows.cell_moments[1], johnson.Shapes(*shapes), np)
        means = self.centres[cells.columns] + scales * means
        is_censored = cells.censoring.signs != 0 if cells.censoring else np.False_
        for transform, mask in self.transform_masks.items():
            if cells.censoring and (own := mask[cells.columns] & is_censored).any():
                sds = scales[own] * np.sqrt(rows.cell_moments[1][:, own])
                limits = cells.censoring.select_cells(own)
                means[:, own] = transform.compute_truncated_mean(means[:, own], sds, *limits)
            own = mask[cells.columns] & ~is_censored
            variances = scales[own] ** 2 * rows.cell_moments[1][:, own]
            means[:, own] = transform.compute_inverse_mean(means[:, own], variances)
        return np.einsum("kc,kc->c", means, rows.component_responsibilities.T[:, cells.rows])

    def compute_moments(self, parameters: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return parameters["means"], (self._compute_roots(parameters, np) ** 2).sum(axis=-1)

    def match_moments(
        self, parameters: Arrays, means: np.ndarray, variance_ratios: np.ndarray
    ) -> Arrays:
        factors, ratios = parameters["precision_factors"], np.sqrt(variance_ratios)
        if self.is_correlated:
            factors = factors * ratios[:, :, None] / ratios[:, None]
        log_precisions = parameters["log_precisions"] - np.log(variance_ratios)
        return {"means": means, "log_precisions": log_precisions, "precision_factors": factors}

    def compute_missing_rates(self, parameters: Arrays) -> np.ndarray:
        mixture = self._create_mixture(parameters, self.indices[self.has_slope], np)
        pairs = parameters["mechanism_coefficients"][..., None, self.kernel_slice, :]
        predictors = pairs[..., 0] + pairs[..., 1] * mixture.means
        variances = pairs[..., 1] ** 2 * np.linalg.diagonal(mixture.covariances)[..., None, :]
        rates, out = np.zeros(parameters["means"].shape), np.empty((5, predictors.size))
        for share, ratio in mixture.scales:
            scaled = (variances * ratio[..., None] + np.zeros_like(predictors)).ravel()
            integrate_link(predictors.ravel(), scaled, self.context.link.is_logistic, out)
            rates += share * np.vecmat(mixture.weights, np.exp(out[0]).reshape(predictors.shape))
        return rates

    @classmethod
    def create_example_values(cls, shifts: np.ndarray) -> np.ndarray:
        return 3.0 * shifts


FAMILY = Gaussian
