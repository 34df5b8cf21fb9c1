"""The labels of the quantities that results report for each cluster."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

#: With fewer effective observations than this, a cluster's estimates of a column are undetermined.
MIN_OBSERVATIONS = 5
QUARTILES = {"lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75}


class Role(Enum):
    """What a quantity measures. Tables list the roles in this order."""

    WEIGHT = auto()
    #: The mean or the median of a numeric column. Each such column has exactly one.
    LOCATION = auto()
    #: A standard deviation, dispersion or quartile of a numeric column.
    SPREAD = auto()
    #: The mean or the standard deviation of a column that is summarized by its quartiles.
    MOMENT = auto()
    LEVEL_PROBABILITY = auto()
    MISSING_RATE = auto()
    SLOPE = auto()
    #: Of an observed predictor on the missingness of ``column``. Its ``level`` names the term.
    PREDICTOR_EFFECT = auto()
    #: Of a parent's level on ``column``. Its ``level`` names the term.
    DIRECT_EFFECT = auto()
    COEFFICIENT = auto()

    @property
    def is_probability(self) -> bool:
        return self in (Role.WEIGHT, Role.LEVEL_PROBABILITY, Role.MISSING_RATE)

    @property
    def is_profile(self) -> bool:
        """Whether it describes a column's values, and so depends on their being observed."""
        return self in (Role.LOCATION, Role.SPREAD, Role.MOMENT, Role.LEVEL_PROBABILITY)


@dataclass(frozen=True)
class Quantity:
    """Identifies one row of a summary table. ``name`` is its ``quantity`` in ``estimates()``."""

    role: Role
    name: str
    column: Hashable = None
    level: Any = None


WEIGHT = Quantity(Role.WEIGHT, "weight")
