"""Recognizing identifiers and dates, which describe a record and not its subject."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np

from mnarpp.exceptions import InputError
from mnarpp.messages import Option

#: The minimum number of distinct values of an identifier.
_MIN_DISTINCT = 10
#: The z-score from which integers are too evenly spread to be measurements.
_MIN_EVENNESS = 4.5
#: The log probability below which a range of integers has no unused value by design.
_MAX_LOG_PROBABILITY = -9.0
#: So many distinct numbers that all have one length, of at least these digits, are not amounts.
_MIN_SERIAL_NUMBERS, _MIN_SERIAL_DIGITS = 30, 9
#: Text of one format is a repeated identifier from this many levels, with so few rows in each.
_MIN_TEXT_IDENTIFIERS, _MAX_MEAN_REPEATS = 30, 10
_IDENTIFIER_NAME = re.compile(
    r"(.* )?((pat|patient|u?subj|subject|case|resp|person|record|hh|p)?id|identifier|mrn|seqn)"
    r"|id .*|subject|patient|participant|respondent"
    r"|(patient|subject|participant|respondent|record|case|hospital|serial) (number|no|nr|num)"
)
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY, _YEAR = r"[0-3]?\d(st|nd|rd|th)?", r"(\d\d|\d{4})"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|[0-3]?\d[-/.][0-3]?\d[-/.]{_YEAR}"
    rf"|{_DAY}[-/. ]*{_MONTH}[-/, ]*{_YEAR}|([a-z]+, )?{_MONTH}[-/ ]*{_DAY}[-/, ]+{_YEAR}"
    rf"|\d{{4}}[-/ ]?{_MONTH}[-/ ]?{_DAY})([ T:]\d.*)?",
    re.IGNORECASE,
)
#: A few of these are levels, such as the waves of a survey.
_MONTH_OR_TIME = re.compile(
    rf"(19|20)\d\d[-/m][01]?\d|[01]?\d[-/](19|20)\d\d|{_MONTH}[-/ ]*{_YEAR}"
    r"|\d{4}[- ]?[qw]\d\d?|q[1-4][-/ ]?\d{4}|[0-2]?\d:[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?",
    re.IGNORECASE,
)
#: For YYYYMMDD, DDMMYYYY, MMDDYYYY and YYYYMM: the power of 10 of the year, month and day.
_DATE_LAYOUTS = ((4, 2, 0), (0, 4, 6), (0, 6, 4), (2, 0, 0))


def reject_text_dates(name: Hashable, values: list[Any], counts: np.ndarray) -> None:
    """Reject distinct ``values`` if most cells, by their ``counts``, are dates or times."""
    for pattern in (_DATE, _MONTH_OR_TIME)[: 1 + (len(values) > _MIN_DISTINCT)]:
        is_date = [isinstance(v, str) and bool(pattern.fullmatch(v.strip())) for v in values]
        if counts @ is_date > counts.sum() / 2:
            raise create_date_error(name)


def reject_text_identifiers(name: Hashable, values: list[Any], n_cells: int) -> None:
    """Reject distinct ``values`` that are nearly unique, or are serial numbers with a prefix."""
    if n_cells >= _MIN_DISTINCT and len(values) > 0.9 * n_cells:
        raise create_identifier_error(name, "nearly all its values are distinct", "categorical")
    is_text = all(isinstance(value, str) for value in values)
    if is_text and len(values) >= max(_MIN_TEXT_IDENTIFIERS, n_cells / _MAX_MEAN_REPEATS):
        formats = {re.sub(r"\d+", "0", str(value)) for value in values}
        if len(formats) <= (len(values) / 2 if _has_identifier_name(name) else 1):
            reason = f"it has {len(values):,} serial codes, which repeat"
            raise create_identifier_error(name, reason, "categorical")


def reject_numeric_identifiers(name: Hashable, numbers: np.ndarray, is_weighted: bool) -> None:
    """Reject a column's observed ``numbers`` if they are identifiers or dates."""
    if numbers[0] % 1:
        return
    values, counts = np.unique(numbers, return_counts=True)
    if len(values) < _MIN_DISTINCT or (values % 1).any():
        return
    if any(counts @ _find_dates(values, *layout) > 0.9 * len(numbers) for layout in _DATE_LAYOUTS):
        raise create_date_error(name, "continuous")
    if reason := _explain_identifier(name, values, counts, is_weighted):
        raise create_identifier_error(name, reason, "continuous")


def _find_dates(values: np.ndarray, *powers: int) -> np.ndarray:
    year, month, day = (values // 10**power for power in powers)
    year, month, day = year % 10**4, month % 100, day % 100
    is_valid = (year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12)
    n_digits = 6 if powers[1] == powers[2] else 8
    return is_valid & (day >= 1) & (day <= 31) & (values > 0) & (values < 10**n_digits)


def _explain_identifier(
    name: Hashable, values: np.ndarray, counts: np.ndarray, is_weighted: bool
) -> str:
    """Return why sorted distinct integers with these counts are identifiers, or ""."""
    is_adjacent, n_cells = np.diff(values) == 1, counts.sum()
    if is_adjacent.all() and n_cells == len(values):
        return "it holds consecutive unique integers"
    if values[0] < 0:
        return ""
    if _has_identifier_name(name):
        return "it holds integers and is named like one"
    # Independent draws from a smooth distribution are equal as often as they differ by 1.
    n_tied, n_adjacent = counts @ (counts - 1), counts[1:] * counts[:-1] @ is_adjacent
    is_even = n_adjacent - n_tied > _MIN_EVENNESS * np.sqrt(n_adjacent + 2 * n_tied)
    # They also leave values unused; least often if the distribution is uniform.
    log_probability = len(values) * np.log1p(-np.exp(-n_cells / len(values)))
    is_gapless = is_adjacent.all() and log_probability < _MAX_LOG_PROBABILITY
    # A table of frequencies has one row for each combination, so its values repeat evenly.
    if (is_even or is_gapless) and not (is_weighted and n_tied):
        return "its integers run in sequence" + ", and repeat" * bool(n_tied)
    n_digits = len(f"{values[-1]:.0f}")
    has_one_length = n_digits >= _MIN_SERIAL_DIGITS and len(f"{values[0]:.0f}") == n_digits
    if has_one_length and len(values) >= _MIN_SERIAL_NUMBERS and (values % 10 > 0).mean() > 0.5:
        return f"all its values have {n_digits} digits, as telephone numbers and timestamps do"
    return ""


def _has_identifier_name(name: Hashable) -> bool:
    return bool(_IDENTIFIER_NAME.fullmatch(_WORD_BOUNDARY.sub(" ", str(name)).strip().lower()))


def create_date_error(name: Hashable, kind: str = "categorical") -> InputError:
    option = Option("kinds", {name: kind})
    return InputError(
        t"Column {name!r} holds dates or times. Convert it to a number, such as days since the "
        t"start, drop it, or declare {option}.",
        "temporal_values",
    )


def create_identifier_error(name: Hashable, reason: str, kind: str) -> InputError:
    option = Option("kinds", {name: kind})
    return InputError(
        t"Column {name!r} looks like an identifier: {reason}. Drop it, make it the "
        t"{Option('index')}, or declare {option} to cluster on it.",
        "identifier_column",
    )
