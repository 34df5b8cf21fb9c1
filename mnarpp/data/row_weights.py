"""Frequency and survey weights: validation, rescaling, and detection of their source column."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mnarpp.data.encoding import convert_to_numbers
from mnarpp.exceptions import InputError
from mnarpp.messages import Option

_SAMPLE_WEIGHT, _SURVEY_WEIGHT = Option("sample_weight"), Option("survey_weight")


class RowWeights(NamedTuple):
    """The weight of each row of a table."""

    values: np.ndarray
    #: "frequency", "survey", or None when every weight is 1.
    weighting: str | None = None
    #: The columns that hold the weights, which are not clustered on.
    columns: tuple[Hashable, ...] = ()


def select_weight_option(sample_weight: Any, survey_weight: Any) -> tuple[str, Any] | None:
    """Return the name and value of the option that is set, or None if neither is."""
    if survey_weight is None:
        return None if sample_weight is None else (_SAMPLE_WEIGHT.name, sample_weight)
    if sample_weight is not None:
        raise InputError(
            t"Give {_SAMPLE_WEIGHT} or {_SURVEY_WEIGHT}, not both.", "conflicting_weights"
        )
    return _SURVEY_WEIGHT.name, survey_weight


def create_row_weights(name: str, cells: pd.Series, frame: pd.DataFrame) -> RowWeights:
    """Validate ``cells``, the values of the option ``name``, as weights of the rows of ``frame``.

    Survey weights are rescaled to sum to the number of rows with a positive weight.
    """
    option, weights = Option(name), convert_to_numbers(cells).copy()
    if not (weights >= 0).all() or not weights.any():
        raise InputError(
            t"{option} must have no missing values, no negative values, and not be all zero.",
            "invalid_weights",
        )
    columns = tuple(
        label for label, column in frame.items() if _is_weight_column(column, cells, weights)
    )
    if option == _SURVEY_WEIGHT:
        return RowWeights(weights * (np.count_nonzero(weights) / weights.sum()), "survey", columns)
    if (weights % 1 > 0).any():
        raise InputError(
            t"{option} takes integer frequencies, where w means w copies of the row. "
            t"For fractional weights use {_SURVEY_WEIGHT}.",
            "fractional_frequencies",
        )
    return RowWeights(weights, "frequency", columns)


def _is_weight_column(column: pd.Series, cells: pd.Series, weights: np.ndarray) -> bool:
    """Return whether ``column`` is the source of the weights, or is proportional to them."""
    if column.name == cells.name and column.equals(cells):
        return True
    if column.dtype.kind not in "iuf" or np.ptp(weights[weights > 0]) == 0:
        return False
    numbers, max_index = convert_to_numbers(column), weights.argmax()
    rescaled = weights * (numbers[max_index] / weights[max_index])
    return bool(numbers[max_index] > 0 and np.allclose(numbers, rescaled, rtol=1e-6, atol=0))
