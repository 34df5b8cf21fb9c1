"""What the NUTS driver needs of a posterior, whether it is the built-in one or a PyMC graph."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.model.space import ParameterSpace

#: Of cells times components.
_MIN_EXPENSIVE_SIZE = 500_000


def is_expensive(space: ParameterSpace, table: EncodedTable) -> bool:
    """Whether a gradient takes milliseconds, so that sampling takes minutes."""
    return table.values.size * space.n_components > _MIN_EXPENSIVE_SIZE


class Density(Protocol):
    """A log density of an unconstrained vector. One thread uses it at a time.

    To run on a process pool or on Dask, it must be picklable.
    """

    def evaluate_density(self, x: np.ndarray, gradient: np.ndarray) -> float:
        """Return the value at ``x``, up to a constant, and write its ``gradient``."""

    def copy_for_thread(self) -> Self:
        """Return the same density with its own working memory."""


class JointDensity(NamedTuple):
    """The density of a target's vector followed by nodes, with their approximate moments."""

    density: Density
    node_centres: np.ndarray
    node_scales: np.ndarray


class Target(Density, Protocol):
    """A posterior with the missing values integrated out, including the log Jacobian."""

    #: The likelihood's space and table. The vector need not be that of ``space``.
    space: ParameterSpace
    table: EncodedTable
    size: int
    #: The indices of the slopes, along whose profile paths the preconditioner shears.
    slope_coordinates: np.ndarray
    #: The indices of the coordinates whose signs do not affect the density or the variables.
    unsigned_coordinates: np.ndarray
    #: Whether concurrent evaluations are faster than consecutive ones.
    benefits_from_threads: bool
    #: Whether the mode lies among the typical draws, which that of a hierarchy need not.
    has_central_mode: bool

    def maximize(self, x: np.ndarray, fixed_indices: np.ndarray | None = None) -> np.ndarray:
        """Return the local maximum next to ``x``, with ``x[fixed_indices]`` held constant."""

    def compute_arguments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the flat parameters and any (cluster, row) log offsets, for ``Likelihood``."""

    def create_joint_density(self, x: np.ndarray, rng: np.random.Generator) -> JointDensity | None:
        """Return the density to sample around the mode ``x``, or None if there are no nodes."""
