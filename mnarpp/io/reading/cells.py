"""A file's column as normalized text, and Arrow string operations on it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_NONPRINTING_PATTERN = r"[\x00-\x08\x0e-\x1f\x7f\x{ad}\x{200b}\x{2060}\x{feff}]"
_MATCH_SAMPLE_SIZE = 1_000
_ENCODING_SAMPLE_SIZE = 20_000


def create_string_array(values: Iterable[str]) -> pa.Array:
    """Return a ``large_string`` array, the only Arrow string type that this package uses."""
    return pa.array(values, pa.large_string())


def normalize_text(values: pa.Array) -> pa.Array:
    """Remove nonprinting characters, collapse and trim whitespace, and apply Unicode NFC."""
    is_printable_ascii = pc.all(pc.ascii_is_printable(values)).as_py()
    if not is_printable_ascii or has_substring(values, "  "):
        values = pc.replace_substring_regex(values, _NONPRINTING_PATTERN, "")
        values = pc.replace_substring_regex(values, r"[\s\p{Z}]+", " ")
        values = create_string_array(pd.Series(values, dtype="str").str.normalize("NFC"))
    return pc.utf8_trim_whitespace(values)


def normalize_strings(strings: Iterable[str]) -> list[str]:
    """Apply :func:`normalize_text` to Python strings, such as column names."""
    return normalize_text(create_string_array(list(strings))).to_pylist()


def has_substring(values: pa.Array, substring: str) -> bool:
    """Return whether any value contains ``substring``."""
    return bool(pc.any(pc.match_substring(values, substring)).as_py())


def match_pattern(values: pa.Array, pattern: str) -> pa.Array:
    """Return a mask of the values that match ``pattern`` in full."""
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def has_only_matches(values: pa.Array, pattern: str) -> bool:
    """Return whether every non-null value matches ``pattern`` in full."""
    # Most columns that fail do so in their first values, so those are tested first.
    slices = (values[:_MATCH_SAMPLE_SIZE], values[_MATCH_SAMPLE_SIZE:])
    return all(pc.all(match_pattern(part, pattern), min_count=0).as_py() for part in slices)


def replace_with_null(values: pa.Array, markers: Iterable[str]) -> pa.Array:
    """Replace the values that equal one of ``markers`` with null."""
    return pc.if_else(pc.is_in(values, create_string_array(list(markers))), None, values)


def parse_plain_numbers(values: pa.Array) -> np.ndarray:
    """Parse numbers that have either decimal mark and no digit grouping. Others give NaN."""
    is_number = match_pattern(values, r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
    numbers = pc.replace_substring(pc.if_else(is_number, values, None), ",", ".")
    return pc.replace_substring(numbers, "−", "-").cast(pa.float64()).to_numpy(False)


@dataclass(frozen=True)
class Cells:
    """A dictionary-encoded column, so that a repeated value is processed once.

    Row ``i`` has the value ``values[indices[i]]``.
    """

    values: pa.Array
    indices: np.ndarray

    @classmethod
    def encode_text(cls, raw_values: pa.Array | pa.ChunkedArray) -> Self:
        """Dictionary-encode and normalize the text of each row."""
        raw_values = raw_values.cast(pa.large_string())
        if isinstance(raw_values, pa.ChunkedArray):
            raw_values = raw_values.combine_chunks()
        # Encoding a column of mostly distinct values costs more than it saves.
        if len(raw_values[:_ENCODING_SAMPLE_SIZE].unique()) > _ENCODING_SAMPLE_SIZE // 2:
            return cls(normalize_text(raw_values), np.arange(len(raw_values), dtype=np.int32))
        encoded = raw_values.dictionary_encode()
        return cls(normalize_text(encoded.dictionary), encoded.indices.to_numpy())

    def __getitem__(self, row: int) -> str:
        return self.values[self.indices[row]].as_py()

    def expand_mask(self, value_mask: pa.Array) -> np.ndarray:
        """Convert a mask over ``values`` to a mask over the rows. Null counts as False."""
        return value_mask.fill_null(False).to_numpy(False)[self.indices]

    def match_value(self, value: str) -> np.ndarray:
        """Return a mask of the rows that equal ``value``."""
        return self.expand_mask(pc.equal(self.values, value))

    def decode_text(self) -> Any:
        """Return each row's text as a pandas array, in which only empty cells are missing."""
        return pd.array(replace_with_null(self.values, [""]).take(self.indices), dtype="str")
