"""How much work a fit gets while it is only being compared with other models."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.model.space import ParameterSpace

#: From this many cells, provisional fits race their starts and stop at a larger gain.
_LARGE_TABLE_CELLS = 20_000
#: The gain in the objective at which a provisional run stops: on a small table, and for each cell
#: of a large one, up to a maximum.
_SMALL_TOLERANCE, _CELL_TOLERANCE, _MAX_TOLERANCE = 0.01, 1e-5, 2.0

#: Returns vectors of a space, such as nested fits, that the result must not fall below.
type WarmStarts = Callable[[ParameterSpace], list[np.ndarray]]


def create_no_starts(space: ParameterSpace) -> list[np.ndarray]:
    return []


@dataclass(frozen=True)
class ProvisionalStarts:
    """Warm starts that request a provisional fit, which ``finish_fit`` can complete."""

    create_starts: WarmStarts = create_no_starts
    #: Returns vectors whose first two clusters are equal. They are separated, and then compete
    #: with the random starts, which take their shapes.
    create_splits: WarmStarts = create_no_starts
    #: Whether the best solution is perturbed if the starts disagree.
    perturbs: bool = True

    def __call__(self, space: ParameterSpace) -> list[np.ndarray]:
        return self.create_starts(space)


def is_large_table(table: EncodedTable) -> bool:
    return table.values.size >= _LARGE_TABLE_CELLS


def compute_provisional_tolerance(table: EncodedTable) -> float:
    if not is_large_table(table):
        return _SMALL_TOLERANCE
    return min(_CELL_TOLERANCE * table.values.size, _MAX_TOLERANCE)
