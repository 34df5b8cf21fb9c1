"""The supports of variables in the table's units.

Each function takes an array or a tensor, the tolerance for sums and symmetry, and the array
namespace. It yields conditions, each with the requirement that it tests.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mnarpp.exceptions import InputError

type Conditions = Iterator[tuple[Any, str]]
type Support = Callable[[Any, float, Any], Conditions]


def check_finite(array: Any, tolerance: float, xp: Any) -> Conditions:
    yield xp.isfinite(array).all(), "be finite"


def check_positive(array: Any, tolerance: float, xp: Any) -> Conditions:
    yield (array > 0).all(), "be positive"


def check_probabilities(
    array: Any, tolerance: float, xp: Any, bounds: Sequence[int] | None = None
) -> Conditions:
    """``bounds`` split the last axis into runs that each sum to 1. By default it is one run."""
    if bounds is None:
        totals = array.sum(axis=-1)
    else:
        totals = array @ np.repeat(np.eye(len(bounds) - 1), np.diff(bounds), axis=0)
    yield (
        (array >= 0).all() & (abs(totals - 1) <= tolerance).all(),
        "be probabilities that sum to 1",
    )


def check_shared(array: Any, tolerance: float, xp: Any) -> Conditions:
    yield from check_finite(array, tolerance, xp)
    yield (
        (abs(array - array[:1]) <= tolerance * abs(array[:1])).all(),
        "be the same in every cluster",
    )


def check_thresholds(array: Any, tolerance: float, xp: Any, inner: np.ndarray) -> Conditions:
    """``inner`` are the indices along the last axis of all but each column's last threshold."""
    yield from check_shared(array, tolerance, xp)
    yield (array[:, inner] < array[:, inner + 1]).all(), "increase within each column"


def check_covariances(array: Any, tolerance: float, xp: Any) -> Conditions:
    yield from check_finite(array, tolerance, xp)
    requirement, variances = "be symmetric and positive definite", array.diagonal(0, 1, 2)
    yield (variances > 0).all(), requirement
    correlations = array / xp.sqrt(variances[:, None]) / xp.sqrt(variances[:, :, None])
    yield (abs(correlations - correlations.mT) <= tolerance).all(), requirement
    # In a graph, the Cholesky factor of any other matrix is NaN, for which the density is 0.
    if xp is np:
        yield np.linalg.eigvalsh(correlations).min() > 0, requirement


def validate_array(
    name: str, array: np.ndarray, support: Support = check_finite, tolerance: float = 0.0
) -> None:
    for holds, requirement in support(array, tolerance, np):
        if not holds:
            raise InputError(t"{name} must {requirement}.", "outside_support")
