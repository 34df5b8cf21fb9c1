"""``read_table``: validation of its options, and dispatch on the file's format."""

import codecs
import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from mnarpp.exceptions import InputError
from mnarpp.io.reading.delimited import read_delimited
from mnarpp.io.reading.excel import read_excel
from mnarpp.io.reading.frame import convert_to_frame
from mnarpp.io.reading.parquet import read_parquet
from mnarpp.io.reading.source import Source, create_source
from mnarpp.io.reading.statistical import FORMATS, read_statistical
from mnarpp.limits import MAX_ROWS
from mnarpp.messages import Option
from mnarpp.validation import validate_choice, validate_integer

_TEXT_EXTENSIONS = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
_EXCEL_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET_EXTENSIONS = (".parquet", ".pq")
_EXTENSIONS = (*_TEXT_EXTENSIONS, *_EXCEL_EXTENSIONS, *_PARQUET_EXTENSIONS, *FORMATS)

type Codes = str | float | Iterable[str | float]


def read_table(
    path: str | os.PathLike[str],
    *,
    na: Codes | Mapping[str, Codes] = (),
    index: str | None = None,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    skip_rows: int | None = None,
    letter_case: str | None = None,
    value_labels: bool = True,
) -> pd.DataFrame:
    """Read a text, Excel, Parquet, SPSS, Stata or SAS file, and reject one that is ambiguous.

    Empty cells, ``NA``, ``N/A``, ``NaN``, ``?``, ``.``, ``#N/A``, ``NULL`` and ``<NA>`` are
    missing. ``None`` is a value. A column that mixes numbers with text such as ``<5`` stays text.

    Parameters
    ----------
    path : str or path
        A local file. Its extension determines the format. It may be compressed as ``.gz``,
        ``.bz2``, ``.xz`` or ``.zip``.
    na : number, str, list of them, or dict of those by column
        Additional codes for a missing value, such as ``-999`` or ``{"age": [998, 999]}``.
        Text also matches a value label, such as ``"Refused"``.
    index : str, optional
        A column of identifiers. It becomes the index as written, so ``007`` stays ``007``.
    sheet : str, optional
        The name of the sheet, for a workbook in which several contain data.
    separator : str, optional
        The character between cells. By default a comma, semicolon, tab or pipe is detected,
        or padding with spaces.
    decimal : {".", ","}, optional
        The decimal mark, for a file in which it is ambiguous.
    encoding : str, optional
        The encoding of the text, such as ``"cp1250"``. By default UTF-8, UTF-16 and Windows-1252
        are detected, and an SPSS, Stata or SAS file declares its own.
    header : int or False, optional
        The line number of the column names, counting from 1, or False if there are none.
        By default it is the first line below any title.
    skip_rows : int, optional
        The number of rows below the column names that are not data, such as units. By default
        only the additional header rows of a Qualtrics export are skipped.
    letter_case : {"merge", "keep"}, optional
        Whether levels that differ only in case are one level. By default words such as
        ``Male`` and ``male`` are merged, and codes such as ``Aa`` and ``aa`` need this option.
    value_labels : bool
        Whether the labelled codes of an SPSS, Stata or SAS file become levels, or stay codes.

    Returns
    -------
    pandas.DataFrame
        If the file has variable labels or question wording, ``attrs["column_labels"]`` maps
        column names to them.

    Raises
    ------
    InputError
        If the file is unreadable, too large or ambiguous. The message names a remedy.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     file = pathlib.Path(directory, "patients.csv")
    ...     _ = file.write_text("id;albumin\\n007;3,5\\n008;-999\\n")
    ...     read_table(file, na=-999, index="id")["albumin"].to_dict()
    {'007': 3.5, '008': nan}
    """
    if not isinstance(path, str | os.PathLike):
        type_name = type(path).__name__
        raise InputError(t"read_table needs the path of a file, not a {type_name}.", "invalid_path")
    file = Path(os.path.expanduser(path))
    _validate_options(separator, decimal, encoding, header, letter_case)
    if skip_rows is not None:
        skip_rows = validate_integer("skip_rows", skip_rows, 0, MAX_ROWS)
    if not isinstance(value_labels, bool):
        raise InputError(
            t"value_labels must be True or False, not {value_labels!r}.", "invalid_choice"
        )
    try:
        if not file.is_file():
            path = str(file)
            raise InputError(t"There is no file at {path!r}.", "file_not_found")
        source = create_source(file, _EXTENSIONS)
        extension = source.extension
        if extension in _PARQUET_EXTENSIONS or extension in FORMATS:
            _reject_options(
                source,
                sheet=sheet,
                separator=separator,
                decimal=decimal,
                header=header,
                skip_rows=skip_rows,
            )
            if extension in FORMATS:
                return read_statistical(source, na, index, encoding, letter_case, value_labels)
            return read_parquet(source, na, index, letter_case)
        if extension in _EXCEL_EXTENSIONS:
            _reject_options(source, separator=separator)
            grid = read_excel(source, sheet, header, skip_rows, decimal)
        elif extension in _TEXT_EXTENSIONS or separator:
            _reject_options(source, sheet=sheet)
            grid = read_delimited(source, separator, encoding, header, skip_rows)
        else:
            extensions = " ".join(_EXTENSIONS)
            raise InputError(
                t"The format of {file.name!r} is not known from its extension. Save it as one of "
                t"{extensions}, or set the {Option('separator')} option if it is delimited text.",
                "unknown_format",
            )
    except OSError as error:
        reason = error.strerror or str(error)
        raise InputError(t"Cannot read {file.name!r}: {reason}.", "unreadable_file") from None
    return convert_to_frame(grid, na, index, decimal, letter_case)


def is_statistical_file(path: str) -> bool:
    """Return whether a readable file is in an SPSS, Stata or SAS format."""
    return create_source(Path(path).expanduser(), _EXTENSIONS).extension in FORMATS


def _validate_options(
    separator: Any, decimal: Any, encoding: Any, header: Any, letter_case: Any
) -> None:
    if separator is not None:
        validate_choice("separator", separator, ",;\t|: ^~")
    if decimal is not None:
        validate_choice("decimal", decimal, ".,")
    if letter_case is not None:
        validate_choice("letter_case", letter_case, ["merge", "keep"])
    is_line_number = isinstance(header, Integral) and header is not True and int(header) >= 1
    if header is not None and header is not False and not is_line_number:
        raise InputError(
            t"{Option('header')} must be the line number of the column names, counting from 1, "
            t"not {header!r}. Use {Option('header', False)} if there are none.",
            "invalid_integer",
        )
    try:
        # Encoding a string rejects codecs that are not text encodings, such as "hex".
        "".encode(codecs.lookup("utf-8" if encoding is None else encoding).name)
    except LookupError, TypeError:
        raise InputError(
            t"Unknown encoding {encoding!r}. Common ones are 'utf-8', 'cp1252' and 'utf-16'.",
            "unknown_encoding",
        ) from None


def _reject_options(source: Source, **options: Any) -> None:
    """Reject any of ``options`` that is set, because the format of ``source`` would ignore it."""
    for name, value in options.items():
        if value is not None:
            option = Option(name)
            raise InputError(
                t"The {option} option does not apply to {source.name!r}. Remove it.",
                "inapplicable_option",
            )
