"""Missingness mechanisms as records: how the intercept and the slope of the link are tied."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from mnarpp.exceptions import InputError
from mnarpp.validation import convert_to_tuple, validate_choice

#: The effects that each tie structure contains. One nests another if it has all of its effects.
EFFECTS = {
    "shared": {"shared"},
    "column": {"shared", "column"},
    "cluster": {"shared", "cluster"},
    "cluster+column": {"shared", "column", "cluster"},
    "cluster*column": {"shared", "column", "cluster", "interaction"},
}


@dataclass(frozen=True)
class Mechanism:
    """A missingness mechanism: in cluster k, column j is missing with probability ρ(α + β y).

    Parameters
    ----------
    intercept
        What α varies by: ``"shared"`` (nothing), ``"column"``, ``"cluster"``,
        ``"cluster+column"`` (a sum of the two) or ``"cluster*column"`` (freely).
    slope
        What β varies by, with the same choices, or None for no slope. A mapping from column to
        number fixes the slopes instead of estimating them. Fixed slopes, and slopes that columns
        share, are per standard deviation of the column's observed values.
    self_masked
        Columns that each have their own intercept and slope, alike in all clusters. ``intercept``
        then applies to the other columns, and ``slope`` must be None.

    Examples
    --------
    >>> Mechanism(intercept="cluster*column", slope="column").name
    'MNARyzj'
    """

    intercept: str = "cluster+column"
    slope: str | Mapping[Any, float] | None = None
    self_masked: Sequence[Hashable] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "self_masked", convert_to_tuple(self.self_masked))
        if self.self_masked and self.slope is not None:
            raise InputError("Give either slope or self_masked, not both.", "invalid_slope")
        validate_choice("intercept", self.intercept, EFFECTS)
        if isinstance(self.slope, Mapping):
            if not all(isinstance(v, Real) and abs(float(v)) < 1e3 for v in self.slope.values()):
                raise InputError(
                    t"Fixed slopes must be numbers below 1000, not {self.slope!r}.", "invalid_slope"
                )
            object.__setattr__(self, "slope", {k: float(v) for k, v in self.slope.items()})
        elif self.slope is not None:
            validate_choice("slope", self.slope, EFFECTS)

    def __hash__(self) -> int:
        return hash((self.intercept, self.free_slope, frozenset(self.fixed_slopes.items())))

    def __repr__(self) -> str:
        columns = f", self_masked={self.self_masked!r}" if self.self_masked else ""
        return f"Mechanism(intercept={self.intercept!r}, slope={self.slope!r}{columns})"

    @property
    def has_slopes(self) -> bool:
        return bool(self.slope or self.self_masked)

    @property
    def free_slope(self) -> str | None:
        """How the estimated slopes are tied, if there are any."""
        if self.self_masked:
            return "column"
        return self.slope if isinstance(self.slope, str) else None

    @property
    def fixed_slopes(self) -> Mapping[Any, float]:
        return self.slope if isinstance(self.slope, Mapping) else {}

    @property
    def is_informative(self) -> bool:
        """Whether missingness depends on the cluster or on the missing value."""
        return self.has_slopes or "cluster" in EFFECTS[self.intercept]

    @property
    def name(self) -> str:
        """The preset's name, or the ``repr`` if no preset matches."""
        if self.self_masked:
            columns = ", ".join(map(str, self.self_masked))
            return f"{Mechanism(self.intercept).name} with self-masking of {columns}"
        return next((name for name, preset in PRESETS.items() if preset == self), repr(self))

    def contains_mechanism(self, other: Mechanism) -> bool:
        """Return whether ``other`` is nested in this mechanism."""
        slopes, other_slopes = (EFFECTS.get(m.free_slope or "", set()) for m in (self, other))
        return (
            EFFECTS[self.intercept] >= EFFECTS[other.intercept]
            and slopes >= other_slopes
            and self.fixed_slopes == other.fixed_slopes
            and self.self_masked == other.self_masked
        )


#: Each preset comes after those nested in it.
PRESETS = {
    "MCAR-uniform": Mechanism("shared"),
    "MCAR": Mechanism("column"),
    "MNARz": Mechanism("cluster"),
    "MNARz+j": Mechanism("cluster+column"),
    "MNARzj": Mechanism("cluster*column"),
    "MNARy": Mechanism("shared", "column"),
    "self-masking": Mechanism("column", "column"),
    "MNARyz": Mechanism("cluster", "column"),
    "MNARyk": Mechanism("shared", "cluster*column"),
    "MNARyzj": Mechanism("cluster*column", "column"),
    "MNARykz": Mechanism("cluster", "cluster*column"),
    "MNARykzj": Mechanism("cluster*column", "cluster*column"),
}


def resolve_mechanism(mechanism: str | Mechanism) -> Mechanism:
    """Return the preset of this name, or the argument if it is already a Mechanism."""
    if isinstance(mechanism, Mechanism):
        return mechanism
    validate_choice("mechanism", mechanism, PRESETS)
    return PRESETS[mechanism]
