"""Detection and validation of the line of column names."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mnarpp.exceptions import InputError
from mnarpp.io.reading.cells import create_string_array, normalize_strings, parse_plain_numbers
from mnarpp.io.reading.missing_codes import MARKERS
from mnarpp.messages import Option

#: The layout is inferred from this many lines at the start of a file.
SAMPLE_LINE_COUNT = 200

#: A line number, counting from 1, and the cells of the record that starts on that line.
type Record = tuple[int, list[str]]


def is_blank(cells: Sequence[str]) -> bool:
    """Return whether every cell is empty or whitespace."""
    return not any(map(str.strip, cells))


def find_header(sample: list[Record], header: int | None, skip_rows: int | None) -> Record:
    """Return the line number of the header and its names. The number is 0 if there is none."""
    if header is False:
        sample = sample[skip_rows:] or sample
    sample = [
        (line_number, normalize_strings(cells))
        for line_number, cells in sample
        if not is_blank(cells)
    ]
    if not sample:
        raise InputError("The file is empty. Export the table again.", "empty_file")
    if header is False:
        return 0, [f"column_{index + 1}" for index in range(len(sample[0][1]))]
    if header is not None:
        if header not in dict(sample):
            raise InputError(
                t"{Option('header')} is {header}, but that line is blank. Lines count from 1.",
                "blank_header",
            )
        return header, dict(sample)[header]
    # A title or a note fills few of the table's columns; the header fills most.
    max_filled = max(sum(map(bool, cells)) for _, cells in sample[len(sample) // 2 :])
    modal_length = Counter(len(cells) for _, cells in sample).most_common(1)[0][0]
    for index, (line_number, cells) in enumerate(sample):
        is_comment = cells[0].startswith("#") and len(cells) != modal_length
        only_first_unnamed = len(cells) > 1 and all(cells[1:]) and len(cells) >= max_filled
        if not is_comment and (2 * sum(map(bool, cells)) > max_filled or only_first_unnamed):
            _reject_data_row(line_number, cells, [cells for _, cells in sample[index + 1 :]])
            return line_number, cells
    raise InputError(
        t"No line looks like column names. Give their line with the {Option('header')} option.",
        "header_not_found",
    )


def _reject_data_row(line_number: int, names: list[str], later_rows: list[list[str]]) -> None:
    """Reject a header in which at least half the names are numbers, markers or later values."""
    is_number = ~np.isnan(parse_plain_numbers(create_string_array(names)))
    rows = [cells for cells in later_rows if cells != names and len(cells) == len(names)]
    is_data = [
        is_number[index] or name in MARKERS or any(row[index] == name for row in rows)
        for index, name in enumerate(names)
        if name
    ]
    if 2 * sum(is_data) >= len(is_data):
        raise InputError(
            t"Line {line_number} ({names:list:4}) looks like data, not column names. Set the "
            t"{Option('header')} option to the line of the names ({line_number} if these are the "
            t"names), or use {Option('header', False)} if there are none.",
            "header_looks_like_data",
        )


def validate_unique_names(names: Sequence[str]) -> None:
    """Reject duplicate column names."""
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            t"The file has duplicate column names: {duplicates:list}. Give each column its own "
            t"name, or set the {Option('header')} option if the names are on another line.",
            "duplicate_columns",
        )
