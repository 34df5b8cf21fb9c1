"""Validation of scalar options and of lists of column names."""

import secrets
from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any

from mnarpp.exceptions import InputError
from mnarpp.messages import Option


def validate_choice(subject: str, value: Any, choices: Iterable[str]) -> None:
    """Reject a value that is not among ``choices``, and list them."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            t"Unknown {subject} {value!r}. Valid choices: {choices:list:99}.", "invalid_choice"
        )


def validate_integer(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> int:
    """Return the option ``name`` as an int, rejecting other types and values out of range."""
    option = Option(name)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(
            t"{option} must be an integer of at least {minimum}, not {value!r}.", "invalid_integer"
        )
    if maximum is not None and int(value) > maximum:
        raise InputError(
            t"{option} is {value:,}, above the limit of {maximum:,}.", "limit_exceeded"
        )
    return int(value)


def resolve_seed(seed: Any) -> int:
    """Return the seed as an int. None generates a new one, which results store."""
    return secrets.randbits(32) if seed is None else validate_integer("seed", seed, 0, 2**63 - 1)


def validate_fraction(name: str, value: Any) -> float:
    """Return the option ``name`` as a float in the open unit interval."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        option = Option(name)
        raise InputError(
            t"{option} must lie between 0 and 1, as 0.95 does, not {value!r}.", "invalid_fraction"
        )
    return float(value)


def compute_interval_quantiles(probability: Any) -> tuple[float, float]:
    """Return the quantile levels that bound an equal-tailed interval."""
    probability = validate_fraction("probability", probability)
    return (1 - probability) / 2, (1 + probability) / 2


def validate_column_names(name: str, names: Iterable[Any], available: Sequence[Hashable]) -> None:
    """Reject an option ``name`` that lists a column which the table does not have."""
    known = set(available)

    def is_known(column: Any) -> bool:
        try:
            return column in known
        except TypeError:
            return False

    if unknown := [column for column in names if not is_known(column)]:
        option = Option(name)
        raise InputError(
            t"{option} names {unknown:list}, which the table does not have. "
            t"Its columns are {available:list:30}.",
            "unknown_column",
        )


def convert_to_tuple(items: Any) -> tuple[Any, ...]:
    """Return one item or several as a tuple without duplicates."""
    if items is None:
        return ()
    is_collection = isinstance(items, Iterable) and not isinstance(items, str)
    try:
        return tuple(dict.fromkeys(items if is_collection else [items]))
    except TypeError:
        raise InputError(
            t"Expected one item or a flat list of them, not {items!r}.", "nested_list"
        ) from None
