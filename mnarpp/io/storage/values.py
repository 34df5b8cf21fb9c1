"""Type-preserving JSON serialization of names, levels and other scalar values.

Only the types listed here are instantiated from a file. docs/saved-results.md gives the format.
"""

import datetime as dt
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from mnarpp.exceptions import InputError


def write_value(value: Any) -> Any:
    """Encode a value as plain JSON, or as ``{tag: content}`` where JSON has no such type."""
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, tuple):
        return [write_value(item) for item in value]
    for tag, (value_type, write, _) in _TAGS.items():
        if isinstance(value, value_type):
            return {tag: write(value)}
    type_name = type(value).__name__
    raise InputError(
        t"Cannot save {value!r}: a file holds plain values such as text, numbers and dates, not "
        t"{type_name} objects. Convert such names, labels or cells to text, and fit again.",
        "unsupported_type",
    )


def read_value(stored: Any) -> Any:
    """Decode the output of :func:`write_value`."""
    if isinstance(stored, list):
        return tuple(map(read_value, stored))
    if not isinstance(stored, dict):
        return stored
    [(tag, content)] = stored.items()
    return _TAGS[tag][2](content)


def _write_datetime(value: dt.datetime) -> list[Any]:
    """Return the ISO text, which fixes the instant, and the time zone, which has the DST rules."""
    return [value.isoformat(), getattr(value.tzinfo, "key", None)]


def _convert_to_timezone(value: dt.datetime, timezone: str | None) -> Any:
    return value.astimezone(ZoneInfo(timezone)) if timezone else value


def _write_items(items: Any) -> list[Any]:
    return write_value(tuple(items))


#: Each tag's type, encoder and decoder. Subclasses precede their base classes.
_TAGS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "NA": (type(pd.NA), lambda _: None, lambda _: pd.NA),
    "NaT": (type(pd.NaT), lambda _: None, lambda _: pd.NaT),
    "numpy_str": (np.str_, str, np.str_),
    "numpy": (
        np.generic,
        lambda v: [v.dtype.str, v.tobytes().hex()],
        lambda c: np.frombuffer(bytes.fromhex(c[1]), c[0])[0],
    ),
    # Subclasses, such as the members of a StrEnum, are decoded as their base type.
    "str": (str, str.__str__, str),
    "int": (int, int, int),
    "float": (float, float.__repr__, float),
    "complex": (complex, repr, complex),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, lambda v: [v.numerator, v.denominator], lambda c: Fraction(*c)),
    "uuid": (UUID, str, UUID),
    "timestamp": (
        pd.Timestamp,
        lambda v: [*_write_datetime(v), v.unit],
        lambda c: _convert_to_timezone(pd.Timestamp(c[0]), c[1]).as_unit(c[2]),
    ),
    "datetime": (
        dt.datetime,
        _write_datetime,
        lambda c: _convert_to_timezone(dt.datetime.fromisoformat(c[0]), c[1]),
    ),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "duration": (
        pd.Timedelta,
        lambda v: [int(v.asm8.astype(np.int64)), v.unit],
        lambda c: pd.Timedelta(np.timedelta64(c[0], c[1])),
    ),
    "timedelta": (
        dt.timedelta,
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda c: dt.timedelta(*c),
    ),
    "period": (
        pd.Period,
        lambda v: [v.ordinal, v.freqstr],
        lambda c: pd.Period(ordinal=c[0], freq=c[1]),
    ),
    "interval": (
        pd.Interval,
        lambda v: _write_items((v.left, v.right, v.closed)),
        lambda c: pd.Interval(*read_value(c)),
    ),
    "list": (list, _write_items, lambda c: list(read_value(c))),
    "frozenset": (frozenset, _write_items, lambda c: frozenset(read_value(c))),
    "mapping": (Mapping, lambda v: _write_items(v.items()), lambda c: dict(read_value(c))),
}
