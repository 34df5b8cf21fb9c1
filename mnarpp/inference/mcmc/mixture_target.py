"""The built-in model's posterior as a target of NUTS."""

import copy
from typing import Self

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.inference.em.iteration import run_em
from mnarpp.inference.mcmc.target import Density, JointDensity
from mnarpp.model.generation import sample_categorical, sample_nodes
from mnarpp.model.learned_transforms import SHAPES
from mnarpp.model.likelihood import Likelihood
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.space import ParameterSpace

_N_NODE_SAMPLES = 30


class _MixtureDensity:
    """A ``LogPosterior`` with its log Jacobian. ``mode`` determines any borrowed prior."""

    _is_joint = False

    def __init__(self, space: ParameterSpace, table: EncodedTable, mode: np.ndarray) -> None:
        self.space, self.table, self._mode = space, table, mode
        self._log_posterior = LogPosterior(space, table, "nuts", self._is_joint, mode)

    def copy_for_thread(self) -> Self:
        other = copy.copy(self)
        other._log_posterior = self._log_posterior.copy_for_thread()
        return other


class _NodeDensity(_MixtureDensity):
    _is_joint = True

    def evaluate_density(self, x: np.ndarray, gradient: np.ndarray) -> float:
        likelihood, size = self._log_posterior.likelihood, self.space.size
        likelihood.set_nodes(x[size:])
        value = self._log_posterior.evaluate_density(x[:size], gradient[:size])
        gradient[size:] = likelihood.node_score
        return value


class MixtureTarget(_MixtureDensity):
    """Implements ``Target``, and maximizes by EM."""

    has_central_mode = True

    def __init__(
        self, space: ParameterSpace, table: EncodedTable, mode: np.ndarray, has_nodes: bool = False
    ) -> None:
        super().__init__(space, table, mode)
        self.size, self._has_nodes = space.size, has_nodes
        self.benefits_from_threads = self._log_posterior.likelihood.benefits_from_threads
        self.slope_coordinates = find_slope_coordinates(space)
        # The transforms' tails, which follow their skews.
        shapes = space.layout.find_coordinates([SHAPES])
        self.unsigned_coordinates = shapes[len(space.transformed) :]

    def evaluate_density(self, x: np.ndarray, gradient: np.ndarray) -> float:
        return self._log_posterior.evaluate_density(x, gradient)

    def maximize(self, x: np.ndarray, fixed_indices: np.ndarray | None = None) -> np.ndarray:
        objective = self._log_posterior
        if fixed_indices is not None:
            objective = objective.copy_for_thread()
            objective.fix_coordinates(fixed_indices, x[fixed_indices])
        return run_em(objective, x, 200, 1e-4).x

    def compute_arguments(self, x: np.ndarray) -> tuple[np.ndarray, None]:
        return self.space.layout.constrain_coordinates(x)[1], None

    def create_joint_density(self, x: np.ndarray, rng: np.random.Generator) -> JointDensity | None:
        if not self._has_nodes:
            return None
        moments = estimate_node_moments(self.space, self.table, *self.compute_arguments(x), rng)
        return JointDensity(_NodeDensity(self.space, self.table, self._mode), *moments)

    def create_prior_density(self) -> Density:
        """Return the density without the table's likelihood."""
        return self._log_posterior.create_prior_objective()


def find_slope_coordinates(space: ParameterSpace) -> np.ndarray:
    """Return the indices of the free slopes in the vector of ``space``."""
    if not space.has_free_slopes:
        return np.empty(0, int)
    rows, columns, _ = space.missingness.design.matrix
    return space.layout.coordinates.slices["mechanism"].start + np.unique(columns[rows % 2 == 1])


def estimate_node_moments(
    space: ParameterSpace,
    table: EncodedTable,
    parameters: np.ndarray,
    log_offsets: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations of the standardized nodes, at flat parameters."""
    rows = Likelihood(space, table).compute_rows(parameters, log_offsets)
    named = space.layout.parameters.unpack_arrays(parameters)
    labels = (
        sample_categorical(rng, rows.component_responsibilities) for _ in range(_N_NODE_SAMPLES)
    )
    nodes = np.array([sample_nodes(space, named, table, z, rng) for z in labels])
    return nodes.mean(axis=0), nodes.std(axis=0)
