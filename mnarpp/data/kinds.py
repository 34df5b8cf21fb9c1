"""The column kinds that users can declare."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mnarpp.data.transforms import IDENTITY, LOG, Transform
from mnarpp.validation import validate_choice

type Kinds = Mapping[Any, str] | str | None

#: A column with at most this many distinct numbers can hold codes.
MAX_NUMERIC_LEVELS = 10


@dataclass(frozen=True)
class Kind:
    """How a column is encoded and modelled.

    Attributes
    ----------
    family
        The name of a module in ``mnarpp.model.families``.
    description
        The distribution within a cluster, in the report's plain language.
    transform
        Applied to the values when they are encoded.
    is_count
        Whether the values are non-negative integers.
    is_categorical
        Whether the cells themselves are levels.
    is_ordered
        Whether the model uses the order of those levels.
    is_censored
        Whether a cell can be a limit, such as ``<5``.
    log_kind
        The kind that replaces this one if the logarithms of the values are closer to normal.
    """

    family: str
    description: str
    transform: Transform = IDENTITY
    is_count: bool = False
    is_categorical: bool = False
    is_ordered: bool = False
    is_censored: bool = False
    log_kind: str | None = None


_LIMITS = ", where some values are only known to lie beyond a limit"
#: The kernel orders columns by family, in this order. The Gaussian family comes first.
KINDS = {
    "continuous": Kind("gaussian", "a normal distribution"),
    "lognormal": Kind(
        "gaussian", "a normal distribution on the log scale, for skewed positive values", LOG
    ),
    "censored": Kind(
        "gaussian",
        f"a normal distribution{_LIMITS}",
        is_censored=True,
        log_kind="censored_lognormal",
    ),
    "censored_normal": Kind("gaussian", f"a normal distribution{_LIMITS}", is_censored=True),
    "censored_lognormal": Kind(
        "gaussian", f"a normal distribution on the log scale{_LIMITS}", LOG, is_censored=True
    ),
    "categorical": Kind("categorical", "a share for each level", is_categorical=True),
    "binned": Kind("categorical", "a share for each range of values"),
    "ordinal": Kind(
        "ordinal",
        "a typical position and a spread along ordered levels (ordered probit)",
        is_categorical=True,
        is_ordered=True,
    ),
    "count": Kind("count", "a count whose variance equals its mean", is_count=True),
    "poisson": Kind("count", "a count whose variance equals its mean", is_count=True),
    "negative_binomial": Kind("count", "a count whose variance may exceed its mean", is_count=True),
}


def validate_kinds(kinds: Kinds) -> None:
    """Reject an unknown kind."""
    for kind in kinds.values() if isinstance(kinds, Mapping) else [] if kinds is None else [kinds]:
        validate_choice("kind", kind, KINDS)


def resolve_declared_kinds(kinds: Kinds, names: Iterable[Hashable]) -> dict[Hashable, str]:
    """Return the declared kinds by column. A single kind applies to all of ``names``."""
    if isinstance(kinds, Mapping):
        return dict(kinds)
    return dict.fromkeys(names, kinds) if kinds else {}
