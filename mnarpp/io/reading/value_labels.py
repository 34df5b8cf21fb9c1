"""Interpretation of the value labels of an SPSS, Stata or SAS column."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.exceptions import emit_warning
from mnarpp.io.reading.cells import create_string_array, normalize_strings, parse_plain_numbers
from mnarpp.io.reading.missing_codes import MARKERS, MissingCodes
from mnarpp.messages import Option

#: A column's labels by code. Codes are numbers, or strings in a text column.
type ValueLabels = dict[Any, str]

_MAX_LISTED_COLUMNS = 12
#: Labels of nonresponse. A match leads to a warning, and never makes a value missing.
_NONRESPONSE = re.compile(
    r"refus|declin|missing|unknown|n.?t know|no (answer|response)|inapplicable|prefer not|skipped"
    r"|not (applicable|answered|asked|ascertained|stated|recorded)|\b(dk|iap)\b",
    re.IGNORECASE,
)


def normalize_labels(labels: ValueLabels) -> ValueLabels:
    """Normalize each label's text, and drop placeholders: nothing, a full stop or the code."""
    texts = normalize_strings(labels.values())
    return {
        code: text
        for code, text in zip(labels, texts, strict=True)
        if text not in ("", ".", _format_code(code))
    }


def find_missing_codes(labels: ValueLabels, codes: MissingCodes) -> list[Any]:
    """Return the labelled codes that the user's ``codes`` or a marker make missing."""
    # A numeric code in na refers to the stored code, and not to a label that is a number.
    is_number = ~np.isnan(parse_plain_numbers(create_string_array(list(labels.values()))))
    return [
        code
        for (code, text), is_numeric in zip(labels.items(), is_number, strict=True)
        if text in MARKERS
        or code in codes.numbers
        or (text.lower() in codes.strings and not is_numeric)
    ]


def has_levels(values: Collection[Any], labels: ValueLabels) -> bool:
    """Return whether over two thirds of a column's codes are labelled, nonresponse aside.

    Labelled codes count even if they do not occur, so a subset of the rows also has levels.
    """
    labelled_count = sum(not _NONRESPONSE.search(text) for text in labels.values())
    return labelled_count > 2 * sum(value not in labels for value in values)


def convert_to_levels(column: pd.Series, labels: ValueLabels, is_ordered: bool) -> pd.Categorical:
    """Replace codes with labels, in the order of the codes. Distinct codes stay distinct."""
    indices, codes = pd.factorize(column, sort=True)
    label_counts = Counter([*labels.values(), *(_format_code(c) for c in codes if c not in labels)])
    levels = []
    for code in codes:
        level = labels.get(code, _format_code(code))
        is_shared = code in labels and label_counts[level] > 1
        levels.append(f"{level} ({_format_code(code)})" if is_shared else level)
    return pd.Categorical.from_codes(indices, pd.Index(levels, dtype="str"), ordered=is_ordered)


def find_off_scale_codes(values: Collection[float], labels: ValueLabels) -> ValueLabels:
    """Return the labelled codes among ``values`` that may not be points of the column's scale.

    The scale is the longest evenly spaced run of codes if they are labelled, and otherwise spans
    two labelled end points, such as 1 and 7 around unlabelled values from 2 to 6.
    """
    unlabelled = [value for value in values if value not in labels]
    scale: Collection[float] = ()
    if has_levels(values, labels):
        codes = np.array(sorted({*labels, *unlabelled}))
        steps = np.diff(codes).round(9)
        step = Counter(np.sort(steps)).most_common(1)[0][0] if len(steps) else 0
        scale = max(np.split(codes, np.flatnonzero(steps != step) + 1), key=len).tolist()
    elif unlabelled and {low := min(unlabelled) - 1, high := max(unlabelled) + 1} <= set(labels):
        scale = [code for code in labels if low <= code <= high]
    return {
        code: labels[code]
        for code in sorted(value for value in values if value in labels)
        if code not in scale or _NONRESPONSE.search(labels[code])
    }


def warn_about_off_scale_codes(labels_by_column: Mapping[str, ValueLabels]) -> None:
    """Emit one warning for the labelled codes that were read as numbers or as ordered levels."""
    columns = [column for column, labels in labels_by_column.items() if labels]
    if not columns:
        return
    codes = "; ".join(
        f"{column!r} has "
        + ", ".join(f"{_format_code(c)} ({text!r})" for c, text in labels_by_column[column].items())
        for column in columns[:_MAX_LISTED_COLUMNS]
    )
    if len(columns) > _MAX_LISTED_COLUMNS:
        codes += f"; and so on in {len(columns) - _MAX_LISTED_COLUMNS} more columns"
    texts = list(dict.fromkeys(t for labels in labels_by_column.values() for t in labels.values()))
    option = Option("na", list(filter(_NONRESPONSE.search, texts)) or texts[:1])
    emit_warning(
        t"Labelled codes that the file does not declare missing were read as values on their "
        t"column's scale: {codes}. Declare any that are missing values, as in {option}.",
        "labelled_codes",
    )


def _format_code(code: Any) -> str:
    return code if isinstance(code, str) else f"{code:.15g}"
