"""The mixing weights: common to all rows, or a multinomial logit in the covariates."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mnarpp.data.schema import deduplicate_labels
from mnarpp.data.table import EncodedTable
from mnarpp.kernel.arrays import (
    bind_add,
    bind_assign,
    normalize_groups,
)
from mnarpp.kernel.coordinates import MAX_NEWTON_STEP
from mnarpp.kernel.program import Steps
from mnarpp.model.component import Component, EvaluationState, ModelContext, RowTerm
from mnarpp.model.declarations import (
    Arrays,
    BlockState,
    DesignMatrix,
    ParameterBlock,
    Variable,
    compute_log_sum_exp,
    compute_safe_log,
    create_zero_sum_basis,
)
from mnarpp.model.priors import Dirichlet, Normal
from mnarpp.model.support import check_probabilities
from mnarpp.quantities import WEIGHT, Quantity, Role


class Mixing(Component):
    """One weight for each cluster."""

    slope_confounders = ("log_weights",)
    block_name = "weights"

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        prior = Dirichlet((self.n_clusters,), context.spec.priors.weight_concentration)
        self.blocks = [ParameterBlock(self.block_name, prior, "log_weights", ("cluster",))]
        self.variables = [Variable("weights", (), check_probabilities)]

    def standardize_variables(self, variables: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        return {"log_weights": compute_safe_log(variables["weights"], xp)}

    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        return {"weights": xp.exp(parameters["log_weights"])}

    def iterate_quantities(self, variables: Arrays) -> Iterator[tuple[Quantity, np.ndarray]]:
        yield WEIGHT, variables["weights"]

    def bind_score(self, state: EvaluationState) -> Steps:
        yield from bind_assign(state.score["log_weights"], state.statistics.cluster_sizes)

    def compute_log_weights(
        self, parameters: Mapping[str, Any], table: EncodedTable, xp: Any
    ) -> Any:
        """Return the (cluster, row) log weights. The last axis is 1 if rows do not differ."""
        return parameters["log_weights"][:, None]

    def compute_average_weights(self, parameters: Arrays, table: EncodedTable) -> np.ndarray:
        """Return the (..., cluster) weights, averaged over the table's rows."""
        return np.exp(parameters["log_weights"])


class CovariateMixing(Mixing):
    """``log_weights`` are those at the covariates' centres, and ``effects`` sum to 0 by term."""

    block_name = "weights_at_centre"

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        terms, k = context.schema.terms, self.n_clusters
        self.centres, self.scales = np.array([(term.centre, term.scale) for term in terms]).T
        self.contrasts = create_zero_sum_basis(k)
        matrix = DesignMatrix.from_dense(np.kron(self.contrasts, np.eye(len(terms))))
        prior = Normal((k - 1, len(terms)), 0.0, context.spec.priors.coefficient_sd)
        self.blocks = [*self.blocks, ParameterBlock("effect_contrasts", prior, {"effects": matrix})]
        self.variables = [*self.variables, Variable("coefficients", ("term",))]
        self.coords = {"term": deduplicate_labels(["(intercept)", *(str(t.name) for t in terms)])}

    def create_offsets(self) -> Arrays:
        return super().create_offsets() | {"effects": np.zeros((self.n_clusters, len(self.scales)))}

    def project_parameters(self, parameters: Arrays) -> Arrays:
        contrasts = self.contrasts.T @ parameters["effects"]
        return super().project_parameters(parameters) | {"effect_contrasts": contrasts}

    def standardize_variables(self, variables: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        coefficients = variables["coefficients"]
        log_odds = coefficients @ np.append(1, self.centres)
        return {
            "log_weights": log_odds - compute_log_sum_exp(log_odds, -1, xp),
            "effects": coefficients[..., 1:] * self.scales,
        }

    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        slopes = parameters["effects"] / self.scales
        intercepts = parameters["log_weights"] - slopes @ self.centres
        coefficients = xp.concatenate([intercepts[..., None], slopes], axis=-1)
        return super().unstandardize_parameters(parameters, xp) | {
            "coefficients": coefficients - coefficients[..., :1, :]
        }

    def iterate_quantities(self, variables: Arrays) -> Iterator[tuple[Quantity, np.ndarray]]:
        yield from super().iterate_quantities(variables)
        for index, term in enumerate(self.coords["term"]):
            quantity = Quantity(Role.COEFFICIENT, "coefficient", term)
            yield quantity, variables["coefficients"][..., index]

    def compute_log_weights(
        self, parameters: Mapping[str, Any], table: EncodedTable, xp: Any
    ) -> Any:
        log_odds = parameters["log_weights"][:, None] + parameters["effects"] @ table.regressors.T
        return log_odds - compute_log_sum_exp(log_odds, 0, xp)

    def compute_average_weights(self, parameters: Arrays, table: EncodedTable) -> np.ndarray:
        weights = np.empty(parameters["log_weights"].shape)
        for index in np.ndindex(weights.shape[:-1]):
            own = {name: parameters[name][index] for name in ("log_weights", "effects")}
            by_row = np.exp(self.compute_log_weights(own, table, np))
            weights[index] = by_row @ table.row_weights / table.total_weight
        return weights

    def create_workspace(self, table: EncodedTable) -> _CovariateTerm:
        return _CovariateTerm(self.n_clusters, table)

    def get_row_terms(self, workspace: _CovariateTerm) -> Sequence[RowTerm]:
        return [workspace]

    def bind_score(self, state: EvaluationState) -> Steps:
        score = state.workspaces[self].score
        yield from bind_assign(state.score["log_weights"], score[:, 0])
        yield from bind_assign(state.score["effects"], score[:, 1:])

    def bind_m_step(self, state: EvaluationState, blocks: Mapping[str, BlockState]) -> Steps:
        yield partial(self._take_newton_step, state, blocks)

    def _take_newton_step(self, state: EvaluationState, blocks: Mapping[str, BlockState]) -> None:
        """Take a damped Newton step in both blocks together."""
        weights, contrasts = blocks[self.block_name], blocks["effect_contrasts"]
        k, identity = self.n_clusters, np.eye(1 + len(self.scales))
        curvature = state.workspaces[self].compute_curvature(state.row_weights)
        at_centre = np.exp(weights.values)
        prior_curvature = np.diag(at_centre) - np.outer(at_centre, at_centre)
        curvature[:, 0, :, 0] += weights.prior_counts.sum() * prior_curvature
        basis = np.hstack(
            [np.kron(np.eye(k)[:, :-1], identity[:, :1]), np.kron(self.contrasts, identity[:, 1:])]
        )
        gradient = np.concatenate([weights.gradient, contrasts.gradient])
        damping = np.abs(gradient) / MAX_NEWTON_STEP + 1e-9
        damping[k - 1 :] += contrasts.prior_precisions
        hessian = basis.T @ curvature.reshape(len(basis), -1) @ basis + np.diag(damping)
        step = np.linalg.solve(hessian, gradient)
        weights.updated[:] = weights.values[:-1] - weights.values[-1] + step[: k - 1]
        contrasts.updated[:] += step[k - 1 :]


class _CovariateTerm:
    """The log ratio of each row's weights to those at the covariates' centres."""

    def __init__(self, n_clusters: int, table: EncodedTable) -> None:
        self.design = np.vstack([np.ones(table.n_rows), table.regressors.T])
        #: (cluster, row), with each row's entries adjacent.
        self.log_odds, self.weights = np.empty((2, table.n_rows, n_clusters)).mT
        self.score = np.empty((n_clusters, len(self.design)))

    def bind_log_offsets(self, state: EvaluationState, out: np.ndarray) -> Steps:
        (k, n), log_odds = out.shape, self.log_odds
        effects, log_totals = state.parameters["effects"], np.empty(n)
        yield from bind_assign(log_odds, 0.0)
        yield from bind_add(log_odds[:, None], self.design[1:], effects[..., None])
        yield from bind_add(out, log_odds)
        yield from bind_add(log_odds, state.parameters["log_weights"][:, None])
        flat, weights = log_odds.T.ravel(), self.weights.T.ravel()
        yield partial(normalize_groups, k * np.arange(n + 1), flat, log_totals, weights)
        yield from bind_add(out, log_totals, -1.0)

    def bind_statistics(self, state: EvaluationState, weighted: np.ndarray) -> Steps:
        expected = np.empty_like(weighted)
        yield from bind_assign(expected, self.weights, state.row_weights)
        yield from bind_add(expected, weighted, -1.0)
        yield from bind_assign(self.score[..., None], expected[:, None], -self.design)

    def compute_curvature(self, row_weights: np.ndarray) -> np.ndarray:
        """Return the (cluster, term, cluster, term) information, the intercept first."""
        k, n_terms = len(self.weights), len(self.design)
        scaled = (self.weights[:, None] * self.design).reshape(k * n_terms, -1)
        curvature = -((scaled * row_weights) @ scaled.T).reshape(k, n_terms, k, n_terms)
        # Weights sum to one, so each diagonal block is minus the sum of the others in its row.
        curvature[np.arange(k), :, np.arange(k)] -= curvature.sum(axis=2)
        return curvature
