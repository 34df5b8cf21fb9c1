"""Prior distributions of parameter blocks, and the block values in which each is conjugate.

The *variable* is what the prior is a density of. Its *block values* are a flat array: the variable
itself, its logarithm, or the factors of a precision matrix.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mnarpp.kernel.coordinates import PriorPseudoCounts


@dataclass(frozen=True, eq=False)
class Prior:
    """A distribution of a variable of this shape, to which its hyperparameters broadcast."""

    shape: tuple[int, ...]

    @property
    def n_values(self) -> int:
        return math.prod(self.shape)

    @property
    def simplex_size(self) -> int:
        """The length of each run of block values whose exponentials sum to 1, or 0."""
        return 0

    def compute_pseudo_counts(self, has_jacobian: bool) -> PriorPseudoCounts:
        """Return the log density, optionally with the log Jacobian of the free coordinates."""
        raise NotImplementedError

    def sample_variable(self, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def convert_to_values(self, variable: Any, xp: Any) -> Any:
        """Return the block values of a variable. ``xp`` is ``numpy`` or ``pytensor.tensor``."""
        return xp.log(variable).ravel()

    def convert_to_variable(self, values: Any, xp: Any = np) -> Any:
        return xp.exp(values).reshape(self.shape)

    def _create_pseudo_counts(self, **terms: Any) -> PriorPseudoCounts:
        arrays = np.zeros((4, *self.shape))
        for array, name in zip(arrays, PriorPseudoCounts._fields, strict=False):
            array[...] = terms.get(name, 0.0)
        counts, rates, centres, precisions = arrays.reshape(4, self.n_values)
        return PriorPseudoCounts(
            counts, rates, centres, precisions, np.empty((2, 0), int), np.empty(0)
        )


@dataclass(frozen=True, eq=False)
class Normal(Prior):
    mu: Any
    sigma: Any

    def compute_pseudo_counts(self, has_jacobian: bool) -> PriorPseudoCounts:
        return self._create_pseudo_counts(centres=self.mu, precisions=1 / np.square(self.sigma))

    def sample_variable(self, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.mu, self.sigma, self.shape)

    def convert_to_values(self, variable: Any, xp: Any) -> Any:
        return variable.ravel()

    def convert_to_variable(self, values: Any, xp: Any = np) -> Any:
        return values.reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Gamma(Prior):
    alpha: Any
    beta: Any

    def compute_pseudo_counts(self, has_jacobian: bool) -> PriorPseudoCounts:
        return self._create_pseudo_counts(counts=self.alpha - 1 + has_jacobian, rates=self.beta)

    def sample_variable(self, rng: np.random.Generator) -> np.ndarray:
        return rng.gamma(self.alpha, 1 / self.beta, self.shape)


@dataclass(frozen=True, eq=False)
class Dirichlet(Prior):
    """Symmetric, along the last axis."""

    concentration: float

    @property
    def simplex_size(self) -> int:
        return self.shape[-1]

    def compute_pseudo_counts(self, has_jacobian: bool) -> PriorPseudoCounts:
        return self._create_pseudo_counts(counts=self.concentration - 1 + has_jacobian)

    def sample_variable(self, rng: np.random.Generator) -> np.ndarray:
        return rng.dirichlet(np.full(self.simplex_size, self.concentration), self.shape[:-1])


@dataclass(frozen=True, eq=False)
class Wishart(Prior):
    """Of (n, d, d) precision matrices Uᵀ diag(p) U, with the scale matrix diag(1 / scatter).

    The block values are log p of every matrix, then the strict lower triangle of every U.
    """

    nu: float
    scatter: np.ndarray

    @property
    def n_values(self) -> int:
        n, d, _ = self.shape
        return n * d * (d + 1) // 2

    def compute_pseudo_counts(self, has_jacobian: bool) -> PriorPseudoCounts:
        n, d, _ = self.shape
        rows, columns = np.tril_indices(d, -1)
        counts, rates, centres, precisions = np.zeros((4, self.n_values))
        # The precision p_j scales itself and the j entries in its row of the matrix.
        counts[: n * d] = np.tile((self.nu - d - 1) / 2 + has_jacobian * (1 + np.arange(d)), n)
        rates[: n * d] = np.tile(self.scatter / 2, n)
        precision_indices = (d * np.arange(n)[:, None] + rows).ravel()
        cross_indices = np.stack([precision_indices, np.arange(n * d, self.n_values)])
        cross_rates = np.tile(self.scatter[columns] / 2, n)
        return PriorPseudoCounts(counts, rates, centres, precisions, cross_indices, cross_rates)

    def sample_variable(self, rng: np.random.Generator) -> np.ndarray:
        """By the Bartlett decomposition."""
        n, d, _ = self.shape
        diagonal, roots = np.arange(d), np.tril(rng.standard_normal(self.shape), -1)
        roots[:, diagonal, diagonal] = np.sqrt(rng.chisquare(self.nu - diagonal, (n, d)))
        roots /= np.sqrt(self.scatter)[:, None]
        return roots @ roots.mT

    def convert_to_values(self, variable: Any, xp: Any) -> Any:
        diagonal, (rows, columns) = np.arange(self.shape[1]), np.tril_indices(self.shape[1], -1)
        # Reversing both axes turns Uᵀ diag(p) U into an ordinary Cholesky factorization.
        upper = xp.linalg.cholesky(variable[:, ::-1, ::-1])[:, ::-1, ::-1]
        pivots = upper[:, diagonal, diagonal]
        factors = upper[:, columns, rows] / pivots[:, rows]
        return xp.concatenate([2 * xp.log(pivots).ravel(), factors.ravel()])

    def convert_to_variable(self, values: Any, xp: Any = np) -> Any:
        n, d, _ = self.shape
        is_lower = np.tri(d, k=-1, dtype=bool)
        indices = np.zeros(self.shape, int)
        indices[:, is_lower] = np.arange(n * d, self.n_values).reshape(n, -1)
        factors = np.eye(d) + is_lower * values[indices]
        return factors.mT @ (xp.exp(values[: n * d]).reshape((n, d, 1)) * factors)
