"""A PyMC model's posterior as a target of NUTS."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pymc as pm
from pytensor.graph import ancestors
from scipy import optimize

from mnarpp.inference.mcmc.mixture_target import estimate_node_moments
from mnarpp.inference.mcmc.target import JointDensity
from mnarpp.model.likelihood import Likelihood
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.pymc_backend.compiled_graph import CompiledGraph
from mnarpp.pymc_backend.observed_table import ObservedTable
from mnarpp.pymc_backend.priors import find_block_variables
from mnarpp.results.laplace import (
    MAX_DENSE_PARAMETERS,
    MIN_CURVATURE,
    LaplaceApproximation,
    compute_hessian,
)

_MAX_ITERATIONS = 300

#: From the likelihood's arguments to a value and its gradient.
type ArgumentDensity = Callable[[np.ndarray], tuple[float, np.ndarray]]


class GraphTarget:
    """Implements ``Target``. Its vector times ``scales`` is that of the graph.

    Terms of the user's that depend on nodes are evaluated at ``nodes``. That approximates the
    marginal posterior, which is all that the preconditioner needs.
    """

    def __init__(self, model: pm.Model, observed: ObservedTable, table_variable: Any) -> None:
        self.space, self.table = space, table = observed.space, observed.table
        blocks = find_block_variables(model, space.layout)
        self.graph = graph = CompiledGraph(model, table_variable, blocks)
        self.size, self.scales = graph.layout.size, np.ones(graph.layout.size)
        self.nodes, self.slope_coordinates = np.zeros(graph.n_nodes), np.empty(0, int)
        self.has_offsets, self._likelihood = observed.has_row_weights, Likelihood(space, table)
        # A term that the user added can depend on any sign.
        self.unsigned_coordinates = np.empty(0, int)
        self.benefits_from_threads = self._likelihood.benefits_from_threads
        # The kernel evaluates the priors of build_model's blocks, which saves compiling them.
        self.block_indices = _index_variables(graph.layout.slices, blocks)
        self.has_central_mode = len(self.block_indices) == self.size
        self._space_indices = _index_variables(space.layout.coordinates.slices, blocks)
        self._prior = LogPosterior(space, table, "nuts").create_prior_objective()
        # A hierarchy's joint density is unbounded as a scale tends to 0, so no maximum moves those.
        variables = [rv for rv in model.free_RVs if rv.name in graph.layout.slices]
        parents = set(ancestors(own for rv in variables for own in rv.owner.inputs))
        scales = [rv for rv in variables if rv in parents and model.rvs_to_transforms[rv]]
        self._held_indices = _index_variables(graph.layout.slices, scales)
        self._hessian: np.ndarray | None = None

    def copy_for_thread(self) -> Self:
        other = copy.copy(self)
        other._likelihood = self._likelihood.copy_for_thread()
        other._prior = self._prior.copy_for_thread()
        return other

    def compute_arguments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return self._split_arguments(self.graph.compute_arguments(self.scales * x))

    def _split_arguments(self, arguments: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        size, k = self.space.layout.parameters.size, self.space.n_clusters
        return arguments[:size], arguments[size:].reshape(k, -1) if self.has_offsets else None

    def _evaluate_likelihood(self, arguments: np.ndarray) -> tuple[float, np.ndarray]:
        likelihood = self._likelihood
        value = likelihood.evaluate_density(*self._split_arguments(arguments), self.has_offsets)
        if self.has_offsets:
            return value, np.append(likelihood.score, likelihood.offset_score)
        return value, likelihood.score

    def evaluate_density(self, x: np.ndarray, gradient: np.ndarray) -> float:
        likelihood, size = self._likelihood, self.size
        if likelihood.has_nodes:
            self.nodes = x[size:]
            likelihood.set_nodes(self.nodes)
        value = self.evaluate_with(self._evaluate_likelihood, x[:size], gradient[:size])
        if likelihood.has_nodes:
            gradient[size:] = likelihood.node_score + self._node_gradient
        return value

    def evaluate_with(
        self, likelihood: ArgumentDensity, x: np.ndarray, gradient: np.ndarray
    ) -> float:
        """Do ``evaluate_density``, with any function in place of the table's likelihood."""
        x = self.scales * x
        value, score = likelihood(self.graph.compute_arguments(x))
        rest, gradient[:], self._node_gradient = self.graph.evaluate_rest(x, self.nodes, score)
        if len(self.block_indices):
            vector = self.space.layout.initial.copy()
            vector[self._space_indices] = x[self.block_indices]
            value += self._prior.evaluate_density(vector, vector)
            gradient[self.block_indices] += vector[self._space_indices]
        gradient *= self.scales
        return value + float(rest)

    def maximize(self, x: np.ndarray, fixed_indices: np.ndarray | None = None) -> np.ndarray:
        if self._hessian is None and self.size <= MAX_DENSE_PARAMETERS:
            self._hessian = compute_hessian(self, x)
        return self.maximize_with(self._evaluate_likelihood, x, fixed_indices, self._hessian)[0]

    def maximize_with(
        self,
        likelihood: ArgumentDensity,
        x: np.ndarray,
        fixed_indices: np.ndarray | None = None,
        hessian: np.ndarray | None = None,
    ) -> tuple[np.ndarray, float]:
        """Return a local maximum and its value, by L-BFGS in coordinates that whiten a Hessian."""
        fixed = np.append(self._held_indices, [] if fixed_indices is None else fixed_indices)
        free, gradient = np.setdiff1d(np.arange(self.size), fixed), np.empty(self.size)
        root: Any = self.table.total_weight**-0.5
        if hessian is not None:
            root = LaplaceApproximation.from_hessian(hessian[free][:, free], MIN_CURVATURE).root

        def move_vector(step: np.ndarray) -> np.ndarray:
            moved = x.copy()
            moved[free] += np.dot(root, step)
            return moved

        def evaluate_loss(step: np.ndarray) -> tuple[float, np.ndarray]:
            value = self.evaluate_with(likelihood, move_vector(step), gradient)
            if not np.isfinite(value + gradient.sum()):
                return start_loss + 1e3 * (1 + step @ step), 2e3 * step
            return -value, -np.dot(root, gradient[free])

        start_loss = -self.evaluate_with(likelihood, x, gradient)
        if not (len(free) and np.isfinite(start_loss)):
            return x, -start_loss
        options = {"maxiter": _MAX_ITERATIONS, "maxcor": 30, "gtol": 1e-3, "ftol": 1e-11}
        result = optimize.minimize(
            evaluate_loss, np.zeros(len(free)), jac=True, method="L-BFGS-B", options=options
        )
        return move_vector(result.x), -float(result.fun)

    def create_joint_density(self, x: np.ndarray, rng: np.random.Generator) -> JointDensity | None:
        if not self.graph.n_nodes:
            return None
        joint = self.copy_for_thread()
        joint._likelihood = Likelihood(self.space, self.table, has_nodes=True)
        moments = estimate_node_moments(self.space, self.table, *self.compute_arguments(x), rng)
        return JointDensity(joint, *moments)


def _index_variables(slices: dict[str, slice], variables: list[Any]) -> np.ndarray:
    spans = (slices[variable.name] for variable in variables)
    return np.array([index for span in spans for index in range(span.start, span.stop)], int)
