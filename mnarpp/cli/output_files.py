"""Validation of output paths, and the CSV format of memberships."""

import csv
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from mnarpp.exceptions import InputError

# A spreadsheet evaluates text with one of these prefixes, unless it is a plain negative number.
_FORMULA_PREFIX = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[-=+@＝＋－＠]|[\t\r\n'])")


def validate_output_paths(paths: list[Path], force: bool, input_paths: Iterable[Any]) -> None:
    """Reject paths that are unwritable, are inputs, or exist when ``force`` is False."""
    directory = next(parent for parent in paths[0].absolute().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(
            t"{directory} is not a writable directory. Choose another --out.", "unwritable_output"
        )
    existing_paths = [str(path) for path in paths if path.exists()]
    for path in existing_paths:
        if any(os.path.exists(other) and os.path.samefile(path, other) for other in input_paths):
            raise InputError(
                t"{path} is an input and would be replaced. Choose another --out.",
                "output_is_input",
            )
        if not os.path.isfile(path) or not os.access(path, os.W_OK):
            raise InputError(
                t"{path} is not a writable file. Choose another --out.", "unwritable_output"
            )
    if existing_paths and not force:
        raise InputError(
            t"Output already exists: {existing_paths:list}. Choose another --out, or add --force "
            t"to replace it.",
            "output_exists",
        )


def format_memberships(membership: pd.DataFrame) -> str:
    """Return each row's identifier, most probable cluster and probabilities as CSV."""
    table = membership.round(6).rename(columns="probability_{}".format).reset_index(drop=True)
    table.insert(0, "cluster", membership.to_numpy().argmax(axis=1))
    for level, name in enumerate(membership.index.names):
        labels = membership.index.get_level_values(level)
        heading = _escape_formula("id" if name is None else name)
        while heading in table:
            heading += "_"
        table.insert(
            level, heading, labels if labels.dtype.kind in "iuf" else labels.map(_escape_formula)
        )
    return table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def encode_csv(text: str) -> bytes:
    """Encode as UTF-8 with a byte-order mark, which Excel needs to detect the encoding."""
    return text.encode("utf-8-sig")


def _escape_formula(label: Any) -> str:
    text = "" if label is pd.NA or label is None or label != label else str(label)
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text
