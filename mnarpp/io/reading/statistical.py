"""Reading SPSS, Stata and SAS files."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat

from mnarpp import limits
from mnarpp.exceptions import InputError
from mnarpp.io.reading.cells import Cells, normalize_strings
from mnarpp.io.reading.frame import set_column_labels
from mnarpp.io.reading.missing_codes import resolve_missing_codes
from mnarpp.io.reading.numeric_columns import convert_to_integers
from mnarpp.io.reading.source import Source
from mnarpp.io.reading.typed_columns import normalize_typed_column
from mnarpp.io.reading.value_labels import (
    ValueLabels,
    convert_to_levels,
    find_missing_codes,
    find_off_scale_codes,
    has_levels,
    normalize_labels,
    warn_about_off_scale_codes,
)
from mnarpp.messages import Option
from mnarpp.validation import validate_column_names

#: The name and the reader of each format, by extension.
FORMATS: dict[str, tuple[str, Callable[..., Any]]] = {
    ".sav": ("an SPSS", pyreadstat.read_sav),
    ".zsav": ("an SPSS", pyreadstat.read_sav),
    ".dta": ("a Stata", pyreadstat.read_dta),
    ".sas7bdat": ("a SAS", pyreadstat.read_sas7bdat),
    ".xpt": ("a SAS transport", pyreadstat.read_xport),
}
_TRANSPORT_RECORD_BYTES = 80


def read_statistical(
    source: Source,
    na: Any,
    index: str | None,
    encoding: str | None,
    letter_case: str | None,
    use_value_labels: bool,
) -> pd.DataFrame:
    """Read the file with its declared missing values, value labels and variable labels."""
    stored, metadata = _load_file(source, encoding and codecs.lookup(encoding).name)
    codes = resolve_missing_codes(na, list(stored))
    row_labels = stored.index
    if index is not None:
        validate_column_names("index", [index], list(stored))
        row_labels = _create_index(stored.pop(index))
    columns, off_scale_codes = {}, {}
    for name, column in stored.items():
        is_numeric = column.dtype.kind in "if"
        labels = _get_value_labels(metadata, name, is_numeric)
        if metadata.readstat_variable_types[name] == "float" and is_numeric:
            column = pd.Series(_convert_from_float32(column))
        missing_codes = find_missing_codes(labels, codes[name])
        labels = {code: text for code, text in labels.items() if code not in missing_codes}
        if missing_codes:
            column = column.mask(column.isin(missing_codes))
        # Labelled codes that differ in case are distinct by declaration.
        case_rule = "keep" if labels else letter_case
        column = pd.Series(normalize_typed_column(name, column, codes[name], case_rule))
        columns[name] = convert_to_integers(column.to_numpy()) if is_numeric else column.array
        if not labels:
            continue
        values = column.dropna().unique().tolist()
        is_ordered = metadata.variable_measure.get(name) == "ordinal"
        is_categorical = use_value_labels and (not is_numeric or has_levels(values, labels))
        if is_categorical:
            columns[name] = convert_to_levels(column, labels, is_ordered and is_numeric)
        if is_numeric and (is_ordered or not is_categorical):
            off_scale_codes[name] = find_off_scale_codes(values, labels)
    warn_about_off_scale_codes(off_scale_codes)
    frame = pd.DataFrame(columns, index=row_labels, copy=False)
    set_column_labels(frame, metadata.column_names_to_labels)
    return frame


def _load_file(source: Source, encoding: str | None) -> tuple[pd.DataFrame, Any]:
    """Return the stored codes, with declared missing values as NaN, and pyreadstat's metadata."""
    format_name, read = FORMATS[source.extension]
    with source.open_seekable() as stream, _translate_errors(source.name, format_name):
        # The declared missing ranges are reported only with user_missing.
        options = {"user_missing": True} if read is pyreadstat.read_sav else {}
        _, metadata = read(stream, metadataonly=True, encoding=encoding, **options)
        column_count = len(metadata.column_names)
        limits.validate_table_size(metadata.number_rows or 0, column_count)
        # Transport files and some SPSS files do not declare their number of rows.
        row_limit = min(limits.MAX_ROWS, limits.MAX_CELLS // max(column_count, 1)) + 1
        stream.seek(0)
        frame, full_metadata = read(
            stream, encoding=encoding, row_limit=row_limit, dates_as_pandas_datetime=True
        )
    limits.validate_table_size(*frame.shape)
    if frame.empty:
        raise InputError(t"{source.name!r} has no rows.", "no_rows")
    full_metadata.missing_ranges = metadata.missing_ranges
    if source.extension == ".xpt":
        _validate_transport_file(source)
    elif source.extension == ".sas7bdat":
        formats = _load_sas_formats(source, encoding)
        full_metadata.variable_value_labels = {
            name: formats.get(key, {}) for name, key in full_metadata.variable_to_label.items()
        }
    return frame, full_metadata


def _validate_transport_file(source: Source) -> None:
    """Reject what pyreadstat reads without an error: a partial file, or several data sets."""
    data = source.read_bytes()
    if len(data) % _TRANSPORT_RECORD_BYTES:
        raise InputError(
            t"{source.name!r} ends within a record, so it is incomplete. Export it again.",
            "invalid_statistical_file",
        )
    if (member_count := data.count(b"HEADER RECORD*******MEMB")) > 1:
        raise InputError(
            t"{source.name!r} has {member_count} data sets. Export the one to read on its own.",
            "invalid_statistical_file",
        )


def _load_sas_formats(source: Source, encoding: str | None) -> dict[str, ValueLabels]:
    """Return the formats in the catalog beside a SAS data set, which has no labels of its own."""
    for stem in (source.name.partition(".")[0], "formats"):
        if (catalog := source.path.with_name(f"{stem}.sas7bcat")).is_file():
            with catalog.open("rb") as stream, _translate_errors(catalog.name, "a SAS catalog"):
                return pyreadstat.read_sas7bcat(stream, encoding=encoding)[1].value_labels
    return {}


@contextmanager
def _translate_errors(file_name: str, format_name: str) -> Iterator[None]:
    try:
        yield
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        UnicodeError,
        OverflowError,
    ) as error:
        reason = str(error)
        raise InputError(
            t"Cannot read {file_name!r} as {format_name} file ({reason}). Export it again, or set "
            t"the {Option('encoding')} option if its text is the cause.",
            "invalid_statistical_file",
        ) from None


def _get_value_labels(metadata: Any, name: str, is_numeric: bool) -> ValueLabels:
    """Return a column's labels, except those of declared and extended missing codes."""
    ranges = metadata.missing_ranges.get(name, ())
    labels = {
        code: text
        for code, text in metadata.variable_value_labels.get(name, {}).items()
        if isinstance(code, str) != is_numeric
        and not pd.isna(code)
        and not any(bounds["lo"] <= code <= bounds["hi"] for bounds in ranges)
    }
    if not is_numeric:
        labels = dict(zip(normalize_strings(labels), labels.values(), strict=True))
    return normalize_labels(labels)


def _create_index(column: pd.Series) -> pd.Index:
    if column.dtype.kind == "f":
        return pd.Index(convert_to_integers(column.to_numpy()), name=column.name)
    if column.dtype == "str":
        return pd.Index(
            Cells.encode_text(pa.array(column.fillna(""))).decode_text(), name=column.name
        )
    return pd.Index(column)


def _convert_from_float32(column: pd.Series) -> np.ndarray:
    """Return the decimals that single-precision values stand for: 20.1, not 20.100000381."""
    values = column.to_numpy(float)
    decimals = pa.array(values.astype(np.float32)).cast(pa.string()).cast(pa.float64()).to_numpy()
    return np.where(values == np.round(values), values, decimals)
