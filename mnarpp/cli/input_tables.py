"""Loading the table of an analysis, or the rows of a prediction."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from mnarpp.cli.config import AnalysisConfig
from mnarpp.cli.examples import EXAMPLES
from mnarpp.data.encoding import factorize_cells, parse_numbers
from mnarpp.data.relations import Recoding
from mnarpp.data.schema import Column, Schema
from mnarpp.exceptions import InputError, MnarppWarning
from mnarpp.io.reading.cells import normalize_strings
from mnarpp.io.reading.file import is_statistical_file, read_table
from mnarpp.results.base import Result
from mnarpp.validation import validate_choice, validate_column_names

#: Settings that determine how cells are interpreted. They are saved, and apply to new rows too.
PERSISTED_KEYS = ("na", "na_by_column", "id", "letter_case", "value_labels")
#: Settings that describe the layout of one file.
_LAYOUT_KEYS = ("sheet", "separator", "decimal", "encoding", "header", "skip_rows")


def load_analysis_table(config: AnalysisConfig) -> pd.DataFrame:
    """Return all columns of the configured file or example."""
    settings = config.get_settings(*PERSISTED_KEYS, *_LAYOUT_KEYS)
    if config.file is not None:
        frame = _read_file(config.file, settings)
        # Value labels are in the order of their codes, which a declared ordinal column uses.
        for name, kind in config.kinds.items():
            is_labelled = name in frame and frame[name].dtype == "category"
            if kind == "ordinal" and is_labelled and is_statistical_file(config.file):
                frame[name] = frame[name].cat.as_ordered()
        return frame
    validate_choice("example", config.example, EXAMPLES)
    if settings:
        raise InputError(
            t"{settings:list} would describe a file, and none was given.", "inapplicable_option"
        )
    return _add_row_numbers(EXAMPLES[str(config.example)]())


def read_prediction_table(
    path: str, result: Result, saved_settings: Mapping[str, Any], flags: Mapping[str, Any]
) -> pd.DataFrame:
    """Read rows to classify, with the missing codes and the identifier of the saved analysis."""
    schema = result.table.schema
    columns = (*schema.columns, *schema.covariates, *_list_redundant_columns(schema))
    names = [column.name for column in columns]
    settings = {**saved_settings, **flags}
    settings["na"] = [*saved_settings.get("na", ()), *flags.get("na", ())]
    settings["na_by_column"] = {
        name: codes
        for name, codes in saved_settings.get("na_by_column", {}).items()
        if name in names
    }
    frame = None
    if "id" not in flags and "id" in saved_settings:
        # The identifier column is optional here. The second read raises any other error again.
        with suppress(InputError):
            frame = _read_file(path, settings)
        if frame is None:
            del settings["id"]
    frame = _read_file(path, settings) if frame is None else frame
    new_names = _match_texts(frame.columns, names)
    frame = frame.rename(columns=new_names)
    columns = tuple(column for column in columns if column.name in frame)
    # In a few rows, every value of a numeric column may have a label.
    coded_names = [
        column.name
        for column in columns
        if frame[column.name].dtype == "category"
        and not any(isinstance(level, str) for level in column.levels)
    ]
    if coded_names and is_statistical_file(path):
        codes = _read_file(path, settings | {"value_labels": False}).rename(columns=new_names)
        for name in coded_names:
            frame[name] = codes[name].array
    for column in columns:
        if column.is_categorical:
            frame[column.name] = _restore_text_levels(frame[column.name], column)
    return frame


def _list_redundant_columns(schema: Schema) -> Iterator[Column]:
    """Yield the name and any levels of each redundant column, which can fill its sources."""
    for relation in schema.relations:
        patterns = relation.patterns if isinstance(relation, Recoding) else ()
        for index, name in enumerate(relation.targets):
            levels = tuple(dict.fromkeys(pattern[index] for pattern in patterns))
            yield Column(name, "categorical" if levels else "continuous", levels=levels)


def _match_texts(read: Iterable[Any], fitted: Iterable[Any]) -> dict[Any, Any]:
    """Map the names or levels in a file to the fitted ones that have the same normalized text.

    A table that was fitted in Python may have integers as names, or line breaks in its text.
    """
    read, fitted = list(read), list(fitted)
    exact = set(read) & set(fitted)
    read, fitted = ([item for item in items if item not in exact] for items in (read, fitted))
    read_keys, fitted_keys = (normalize_strings(map(str, items)) for items in (read, fitted))
    fitted_by_key = dict(zip(fitted_keys, fitted, strict=True))
    return {
        item: fitted_by_key[key]
        for item, key in zip(read, read_keys, strict=True)
        if fitted_keys.count(key) == read_keys.count(key) == 1
    }


def _restore_text_levels(cells: pd.Series, column: Column) -> pd.Series:
    """Map numbers and normalized text back to the fitted text levels that they were parsed from.

    If the levels are "1", "2" and "3+", a file that has only the first two is read as numbers.
    """
    text_levels = [level for level in column.levels if isinstance(level, str)]
    numbers = parse_numbers(text_levels).tolist()
    level_by_value = {
        number: level
        for number, level in zip(numbers, text_levels, strict=True)
        if numbers.count(number) == 1 and number not in column.levels
    }
    codes, values = factorize_cells(cells)
    level_by_value |= _match_texts([v for v in values if isinstance(v, str)], text_levels)
    levels = pd.Series([*(level_by_value.get(v, v) for v in values), None], dtype=object)
    return pd.Series(levels.to_numpy()[codes], cells.index, object)


def _read_file(path: str, settings: Mapping[str, Any]) -> pd.DataFrame:
    """Call ``read_table`` with the options that ``settings`` translate to."""
    keys = (*_LAYOUT_KEYS, "letter_case", "value_labels")
    options = {key: settings[key] for key in keys if key in settings}
    if options.get("header") == 0:
        options["header"] = False
    if options.get("separator") in ("tab", r"\t"):
        options["separator"] = "\t"
    options["index"], na = settings.get("id"), settings.get("na", [])
    if na_by_column := settings.get("na_by_column"):
        # Merging global codes with per-column codes requires the column names.
        with warnings.catch_warnings(action="ignore", category=MnarppWarning):
            names = read_table(path, na=na, **options).columns if na else []
        na = dict.fromkeys(names, na) | {k: [*na, *codes] for k, codes in na_by_column.items()}
    try:
        return _add_row_numbers(read_table(path, na=na, **options))
    except InputError as error:
        fields = error.message.fields
        if error.message.code == "unknown_column" and fields["option"] == "na":
            # The unknown name came from na_by_column, so the error must not mention --na.
            validate_column_names("na_by_column", fields["unknown"], fields["available"])
        raise


def _add_row_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace a default index with row numbers that start at 1."""
    if frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame))):
        frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    return frame
