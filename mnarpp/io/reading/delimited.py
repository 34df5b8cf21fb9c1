"""Splitting a delimited text file, such as CSV or TSV, into cells."""

import csv
from collections.abc import Iterator
from itertools import batched, chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from mnarpp import limits
from mnarpp.exceptions import InputError
from mnarpp.io.reading.cells import create_string_array
from mnarpp.io.reading.decoding import decode_text
from mnarpp.io.reading.grid import Grid, create_grid
from mnarpp.io.reading.header import SAMPLE_LINE_COUNT, Record, find_header, is_blank
from mnarpp.io.reading.separators import (
    create_unclosed_quote_error,
    detect_separator,
    iterate_lines,
    remove_padding,
    split_records,
)
from mnarpp.io.reading.source import BLOCK_BYTES, Source
from mnarpp.io.reading.subheader import find_subheader
from mnarpp.messages import Option

_ARROW_BLOCK_BYTES = 1 << 24

#: The text of each column, and the line number of each row.
type Body = tuple[list[pa.ChunkedArray], np.ndarray]


def read_delimited(
    source: Source,
    separator: str | None,
    encoding: str | None,
    header: int | None,
    skip_rows: int | None,
) -> Grid:
    """Read a text table, rejecting rows whose cell count differs from the header's."""
    title_count = (skip_rows or 0) if header is False else (header or 1) - 1
    line_count = _count_lines(source, title_count + 1)
    text = decode_text(source, encoding)
    separator = separator or detect_separator(text, title_count)
    if separator == " ":
        text = remove_padding(text, title_count)
    sample_size = SAMPLE_LINE_COUNT + (header or 0) + (skip_rows or 0)
    sample = list(islice(split_records(iterate_lines(text), separator), sample_size))
    records = [(start, cells) for start, _, cells in sample]
    header_line, names = find_header(records, header, skip_rows)
    limits.validate_table_size(line_count - header_line, len(names))
    records = [record for record in records if record[0] > header_line]
    skip_count, labels = find_subheader(names, records, skip_rows)
    records = records[skip_count:]
    first_line = records[0][0] if records else sample[-1][1] + 1
    text = text[sum(map(len, islice(iterate_lines(text), first_line - 1))) :].rstrip("\n") + "\n"
    names = _align_trailing_separators(names, [cells for _, cells in records])
    body = _parse_with_arrow(text, separator, len(names), first_line)
    body = body or _parse_with_csv_module(text, separator, (header_line, names), first_line)
    return create_grid((header_line, names), *body, separator, labels)


def _count_lines(source: Source, header_line_count: int) -> int:
    """Count the lines in constant memory, stopping as soon as the file exceeds a limit."""
    line_count = 0
    for block in source.iterate_blocks():
        line_count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if line_count - header_line_count > limits.MAX_ROWS:
            raise InputError(
                t"The number of rows in {source.name!r} is above the limit of "
                t"{limits.MAX_ROWS:,}. Fit a sample of the rows, and predict the rest in batches.",
                "limit_exceeded",
            )
        if len(block) == BLOCK_BYTES and b"\n" not in block and b"\r" not in block:
            raise InputError(
                t"{source.name!r} has a line above the limit of {BLOCK_BYTES:,} bytes. Save the "
                t"table with one line for each row.",
                "limit_exceeded",
            )
    return line_count


def _align_trailing_separators(names: list[str], rows: list[list[str]]) -> list[str]:
    """Pad or truncate ``names`` if a separator ends every row but not the header, or vice versa."""
    rows = [cells for cells in rows if not is_blank(cells)]
    if len({len(cells) for cells in rows}) != 1:
        return names
    width = len(rows[0])
    if is_blank(names[width:]) and all(is_blank(cells[len(names) :]) for cells in rows):
        return (names + [""] * width)[:width]
    return names


def _parse_with_arrow(text: str, separator: str, width: int, first_line: int) -> Body | None:
    """Parse on the fast path. Return None unless every line is exactly one complete row."""
    # Arrow reads a quotation mark after a space as text.
    if '"' in text and (
        text.startswith(' "') or any(f'{prefix} "' in text for prefix in (separator, " ", "\n"))
    ):
        return None
    keys = [str(index) for index in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(text.encode()),
            arrow_csv.ReadOptions(column_names=keys, block_size=_ARROW_BLOCK_BYTES),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    # Arrow accepts an unclosed quotation mark in the last cell, which then has the line feed.
    if table.num_rows != text.count("\n") or "\n" in table.columns[-1][-1].as_py():
        return None
    if max(pc.max(pc.utf8_length(own)).as_py() for own in table.columns) > csv.field_size_limit():
        return None
    return table.columns, first_line + np.arange(table.num_rows)


def _parse_with_csv_module(text: str, separator: str, header: Record, first_line: int) -> Body:
    """Parse text that has blank lines or multiline cells, or report its first invalid line."""
    column_chunks: list[list[pa.Array]] = [[] for _ in header[1]]
    line_numbers: list[int] = []
    for batch in batched(_iterate_rows(text, separator, header, first_line), 2_000, strict=False):
        starts, rows = zip(*batch, strict=True)
        line_numbers.extend(starts)
        for chunks, cells in zip(column_chunks, zip(*rows, strict=True), strict=True):
            chunks.append(create_string_array(cells))
    columns = [pa.chunked_array(chunks, pa.large_string()) for chunks in column_chunks]
    return columns, np.array(line_numbers, dtype=int)


def _iterate_rows(text: str, separator: str, header: Record, first_line: int) -> Iterator[Record]:
    """Yield the records that have one cell for each column. Any other record must be blank."""
    header_line, names = header
    lines = list(iterate_lines(text))
    # With the extra line, a record with an unclosed quotation mark on the last line is multiline.
    for line_number, end, cells in split_records(chain(lines, ["\n"]), separator, first_line):
        index = line_number - first_line
        if end > line_number:
            _validate_quotes(lines[index : end - first_line + 1], cells, separator, line_number)
        if len(cells) == len(names) and (len(cells) > 1 or lines[index].strip()):
            yield line_number, cells
        elif not is_blank(cells):
            cell_count, column_count = len(cells), len(names)
            reference = t"line {header_line} names" if header_line else t"the first row has"
            raise InputError(
                t"Line {line_number} ({cells:list:3}) has {cell_count} cell(s), but "
                + reference
                + t" {column_count} column(s). Give it one cell per column, with quotes around "
                t"any cell that contains the separator, or delete it if it is not a row. If the "
                t"layout was detected wrongly, set the {Option('header')} or "
                t"{Option('separator')} option.",
                "wrong_cell_count",
            )


def _validate_quotes(lines: list[str], cells: list[str], separator: str, line_number: int) -> None:
    """Reject an unpaired quotation mark, such as a ditto mark, which joins rows into one cell."""
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        raise create_unclosed_quote_error(line_number) from None
    if any(cell[0] in (separator, "\n") and separator in cell for cell in cells if "\n" in cell):
        raise create_unclosed_quote_error(line_number)
