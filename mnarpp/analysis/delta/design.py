"""The arms of a trial, and the grid of deltas by which each is shifted."""

import math
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mnarpp.data.encoding import factorize_cells
from mnarpp.data.table import resolve_row_values
from mnarpp.exceptions import InputError
from mnarpp.messages import Message, Option, create_warning
from mnarpp.results.summary import format_level
from mnarpp.validation import convert_to_tuple

_BY, _DELTAS, _REFERENCE = Option("by"), Option("deltas"), Option("reference")
_CONTROL_LABEL = re.compile(
    r"\b(placebo|control|ctrl|sham|vehicle|untreated|usual|tau|standard)\b", re.IGNORECASE
)
_MAX_GRID_POINTS = 10_000


@dataclass(frozen=True, eq=False)
class Arms:
    """A partition of the rows. Without ``by`` there is one arm, whose label is None."""

    #: Each row's label, under the name that the estimator sees; None without ``by``.
    cells: pd.Series | None
    #: The reference arm's is first.
    labels: list[Any]
    #: (row,): the index in ``labels``.
    codes: np.ndarray
    notes: tuple[Message, ...] = ()


class DeltaAxis(NamedTuple):
    """One dimension of the grid: arms that are shifted by the same delta."""

    #: Its column in the tables.
    name: str
    arms: tuple[Any, ...]
    #: Increasing, and including 0.
    deltas: tuple[float, ...]


def resolve_arms(frame: pd.DataFrame, by: Any, reference: Any) -> Arms:
    """Validate ``by`` and ``reference``, and return the arms."""
    if by is None:
        if reference is not None:
            raise InputError(t"{_REFERENCE} names an arm, so it needs {_BY}.", "invalid_arms")
        return Arms(None, [None], np.zeros(len(frame), int))
    cells = resolve_row_values("by", by, frame)
    codes, labels = factorize_cells(cells)
    if n_missing := int((codes < 0).sum()):
        raise InputError(
            t"{_BY} is missing in {n_missing:,} rows. Drop those rows before fitting.",
            "invalid_arms",
        )
    if len(labels) < 2:
        raise InputError(
            t"{_BY} has the single value {labels:list}. Omit it for a table with one arm.",
            "invalid_arms",
        )
    is_text = any(isinstance(label, str) for label in labels)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        ordered = sorted(labels, key=cells.cat.categories.get_loc)
    else:
        ordered = sorted(labels, key=str if is_text else None)
    notes = []
    if reference is None:
        controls = [a for a in ordered if _CONTROL_LABEL.search(str(a).replace("_", " "))]
        reference = controls[0] if len(controls) == 1 else ordered[0]
        if is_text and len(controls) != 1 and ordered == sorted(ordered, key=str):
            text = (
                t"The reference arm is {reference!r}, the first in alphabetical order. Pass "
                t"{_REFERENCE} to name the control arm."
            )
            notes.append(create_warning(text, "assumed_reference"))
    _validate_arm_labels(_REFERENCE, [reference], ordered)
    ordered.insert(0, ordered.pop(ordered.index(reference)))
    indices = np.array([ordered.index(label) for label in labels])
    return Arms(cells, ordered, indices[codes], tuple(notes))


def resolve_delta_axes(deltas: Any, arms: Arms) -> list[DeltaAxis]:
    """Return the grid's axes. The last is the one along which tipping points are searched."""
    if not isinstance(deltas, Mapping):
        deltas = {tuple(arms.labels[1:] or arms.labels): deltas}
    elif arms.cells is None:
        raise InputError(t"{_DELTAS} maps arms to deltas, so it needs {_BY}.", "invalid_deltas")
    axes = []
    for key, values in deltas.items():
        labels = key if isinstance(key, tuple) and key not in arms.labels else (key,)
        name = "delta" if len(deltas) == 1 else "_".join(["delta", *map(format_level, labels)])
        axes.append(DeltaAxis(name, labels, _parse_deltas(values)))
    shifted = [label for axis in axes for label in axis.arms]
    _validate_arm_labels(_DELTAS, shifted, arms.labels)
    if not (axes and all(axis.arms for axis in axes)) or len(set(shifted)) < len(shifted):
        raise InputError(
            t"The keys of {_DELTAS} must name at least one arm, and none twice.", "invalid_deltas"
        )
    if (n_points := math.prod(len(axis.deltas) for axis in axes)) > _MAX_GRID_POINTS:
        raise InputError(
            t"{_DELTAS} has {n_points:,} grid points, above the limit of {_MAX_GRID_POINTS:,}. "
            t"The tipping point is interpolated, so a coarse grid suffices.",
            "limit_exceeded",
        )
    return sorted(axes, key=lambda axis: (len(axis.deltas), arms.labels[0] not in axis.arms))


def _parse_deltas(deltas: Any) -> tuple[float, ...]:
    values = convert_to_tuple(deltas.tolist() if isinstance(deltas, np.ndarray) else deltas)
    if not values or not all(map(is_finite_number, values)):
        raise InputError(
            t"{_DELTAS} must be finite numbers, or map arms to them, not {deltas!r}.",
            "invalid_deltas",
        )
    return tuple(sorted({0.0, *map(float, values)}))


def is_finite_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _validate_arm_labels(option: Option, requested: list[Any], labels: list[Any]) -> None:
    if unknown := [a for a in requested if not isinstance(a, Hashable) or a not in set(labels)]:
        raise InputError(
            t"{option} names {unknown:list}, but the arms are {labels:list}.", "unknown_arm"
        )
