"""Declarations of a model's free parameters and of the variables that it reports.

A model has three levels:

- *Blocks* are its free parameters, each with a prior. Together they make the unconstrained vector.
- *Parameters* are the standardized arrays that the likelihood reads, with ties expanded. They are
  an affine function of the block values.
- *Variables* are the arrays in the table's units that results report and files store.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mnarpp.model.priors import Prior
from mnarpp.model.support import Support, check_finite

type Arrays = dict[str, np.ndarray]


class DesignMatrix(NamedTuple):
    """A sparse matrix from a block's values (columns) to a flattened parameter (rows)."""

    rows: np.ndarray
    columns: np.ndarray
    factors: np.ndarray

    @classmethod
    def create_selection(cls, rows: np.ndarray, columns: np.ndarray) -> DesignMatrix:
        """Return the matrix that copies values to parameters. The two arguments broadcast."""
        rows, columns = (indices.ravel() for indices in np.broadcast_arrays(rows, columns))
        return cls(rows, columns, np.ones(len(rows)))

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> DesignMatrix:
        rows, columns = np.nonzero(matrix)
        return cls(rows, columns, matrix[rows, columns])

    def transpose(self) -> DesignMatrix:
        return DesignMatrix(self.columns, self.rows, self.factors)

    def scale(self, factors: Any) -> DesignMatrix:
        return DesignMatrix(self.rows, self.columns, self.factors * factors)


@dataclass(frozen=True, eq=False)
class ParameterBlock:
    """A group of free parameters with one prior.

    Attributes
    ----------
    name
        Also the name of the PyMC variable.
    target
        The name of the parameter that equals the block values, or a design matrix for each
        parameter that depends on them.
    dims
        The dimensions of the PyMC variable, if they have labels.
    initial, lower, upper
        Of the free coordinates, to which they broadcast. The bounds apply to point estimates.
    """

    name: str
    prior: Prior
    target: str | Mapping[str, DesignMatrix]
    dims: tuple[str, ...] | None = None
    initial: Any = 0.0
    lower: Any = -np.inf
    upper: Any = np.inf

    @property
    def design_matrices(self) -> Mapping[str, DesignMatrix]:
        if not isinstance(self.target, str):
            return self.target
        indices = np.arange(self.prior.n_values)
        return {self.target: DesignMatrix.create_selection(indices, indices)}


@dataclass(frozen=True, eq=False)
class Variable:
    """An array in the table's units.

    Attributes
    ----------
    dims
        The dimensions that follow ``cluster``.
    support
        A function of ``model.support``.
    is_derived
        Whether it is computed from the others and does not enter the likelihood.
    """

    name: str
    dims: tuple[str, ...] = ()
    support: Support = check_finite
    is_derived: bool = False


class BlockState(NamedTuple):
    """Flat views of one block's share of an M-step's arrays."""

    #: Of the log posterior, in the free coordinates.
    gradient: np.ndarray
    #: The next free coordinates. Initially the current ones, with simplexes already updated.
    updated: np.ndarray
    #: The current block values, and their prior as in ``PriorPseudoCounts``.
    values: np.ndarray
    prior_counts: np.ndarray
    prior_rates: np.ndarray
    prior_precisions: np.ndarray


def compute_safe_log(values: Any, xp: Any) -> Any:
    """Return the log of non-negative values, with a finite result at 0."""
    return xp.log(xp.maximum(values, 1e-300))


def compute_log_sum_exp(x: Any, axis: int, xp: Any) -> Any:
    """SciPy's is slow on small arrays, and takes no tensors."""
    maximum = x.max(axis=axis, keepdims=True)
    return maximum + xp.log(xp.exp(x - maximum).sum(axis=axis, keepdims=True))


def create_zero_sum_basis(n: int) -> np.ndarray:
    """Return (n, n - 1) orthonormal contrasts, under which a normal prior is exchangeable."""
    row, column = np.arange(n)[:, None], np.arange(1, n)
    return ((row < column) - column * (row == column)) / np.sqrt(column * (column + 1))
