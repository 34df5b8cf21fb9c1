"""Reading a Parquet file, whose columns already have types."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mnarpp.exceptions import InputError
from mnarpp.io.reading.header import validate_unique_names
from mnarpp.io.reading.missing_codes import resolve_missing_codes
from mnarpp.io.reading.source import Source
from mnarpp.io.reading.typed_columns import normalize_typed_column
from mnarpp.limits import validate_table_size
from mnarpp.validation import validate_column_names


def read_parquet(
    source: Source, na: Any, index: str | None, letter_case: str | None
) -> pd.DataFrame:
    """Read the file with its stored types, converting markers and codes to missing values."""
    try:
        with source.open_seekable() as stream, pq.ParquetFile(stream) as reader:
            validate_table_size(reader.metadata.num_rows, len(reader.schema_arrow))
            validate_unique_names(reader.schema_arrow.names)
            frame = reader.read().to_pandas()
    except pa.ArrowException as error:
        reason = str(error)
        raise InputError(
            t"{source.name!r} is corrupt or is not a Parquet file: {reason}", "invalid_parquet"
        ) from None
    if not len(frame):
        raise InputError(t"{source.name!r} has no rows.", "no_rows")
    if index is not None and index not in frame.index.names:
        validate_column_names("index", [index], list(frame.columns))
        frame = frame.set_index(index)
    for name, codes in resolve_missing_codes(na, list(frame.columns)).items():
        frame[name] = normalize_typed_column(name, frame[name], codes, letter_case)
    return frame
