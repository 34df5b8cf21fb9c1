"""Records of how redundant columns, the targets, derive from clustered ones, the sources."""

from collections.abc import Hashable
from typing import Any, NamedTuple

#: The level of merged dummies in the rows where all are off.
BASELINE_LEVEL = "(none)"


class Term(NamedTuple):
    """One source of a linear relation."""

    name: Hashable
    coefficient: float
    missing_codes: tuple[float, ...]
    #: Whether the target is precise enough to fill this source.
    is_fillable: bool
    #: A filled value is rounded to this many decimals, unless None.
    decimals: int | None
    #: A filled value must be one of these, unless there are none.
    levels: tuple[Any, ...]
    #: The smallest observed value. If it is not negative, no value is filled below it and 0.
    minimum: float


class LinearRelation(NamedTuple):
    """target = intercept + the sum of coefficient × source, to within ``tolerance``."""

    target: Hashable
    terms: tuple[Term, ...]
    intercept: float
    tolerance: float
    #: The target's.
    missing_codes: tuple[float, ...]
    #: Whether the target was computed from the observed sources alone where some are missing.
    is_partial: bool
    #: The number of fitted rows that contradict the relation.
    n_exceptions: int

    @property
    def targets(self) -> tuple[Hashable, ...]:
        return (self.target,)

    @property
    def sources(self) -> tuple[Hashable, ...]:
        return tuple(term.name for term in self.terms)


class Recoding(NamedTuple):
    """Each level of the source has one value in each target, as a code or as dummies."""

    source: Hashable
    levels: tuple[Any, ...]
    targets: tuple[Hashable, ...]
    #: (level, target): the targets' values.
    patterns: tuple[tuple[Any, ...], ...]
    #: The targets' values that stand for a missing source; empty if there are none.
    missing_pattern: tuple[Any, ...] = ()
    #: Whether the source is not in the user's table, but is merged from the targets.
    is_merged: bool = False

    @property
    def sources(self) -> tuple[Hashable, ...]:
        return (self.source,)


type Relation = LinearRelation | Recoding
