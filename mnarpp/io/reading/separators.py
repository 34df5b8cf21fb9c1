"""Splitting lines into records, and detection of the separator between cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from mnarpp.exceptions import InputError
from mnarpp.io.reading.header import SAMPLE_LINE_COUNT
from mnarpp.messages import Option

_DETECTED_SEPARATORS = ",;\t|"
#: The placeholder for the separator of a file with one column.
_NO_SEPARATOR = "\x1f"


def iterate_lines(text: str) -> Iterator[str]:
    """Yield each line with its line feed, without copying the rest of ``text``."""
    return (match[0] for match in re.finditer(r".*\n|.+", text))


def split_records(
    lines: Iterable[str], separator: str, first_line: int = 1
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield each record's first line number, last line number and cells."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    start = first_line
    try:
        for cells in reader:
            yield start, first_line + reader.line_num - 1, cells
            start = first_line + reader.line_num
    except csv.Error:
        raise create_unclosed_quote_error(start) from None


def create_unclosed_quote_error(line_number: int) -> InputError:
    """Return the error for a cell that starts on ``line_number`` and does not end."""
    limit = csv.field_size_limit()
    return InputError(
        t'Line {line_number} opens a quotation mark (") that is not closed in its cell, or has a '
        t"cell of over {limit:,} characters. Correct that line.",
        "unclosed_quote",
    )


def detect_separator(text: str, skip_count: int) -> str:
    """Return the separator that splits the most lines into the same number of cells."""
    scores = {}
    for separator in _DETECTED_SEPARATORS:
        lengths = _count_cells(_sample_lines(text, skip_count), separator)
        length_counts = Counter(length for length in lengths if length > 1)
        if length_counts and (lengths[0] > 1 or 2 * length_counts.total() >= len(lengths)):
            scores[separator] = max(length_counts.values())
    separators = [separator for separator, score in scores.items() if score == max(scores.values())]
    if len(separators) == 1:
        return separators[0]
    if not separators:
        sample = list(islice(_sample_lines(text, skip_count), SAMPLE_LINE_COUNT))
        if 2 * sum("  " in line.strip() for line in sample) > len(sample):
            return " "
        lengths = _count_cells(map(_collapse_spaces, sample), " ")
        if min(lengths, default=1) == 1:
            return _NO_SEPARATOR
        if len(set(lengths)) > 1 and len(set(_count_cells(sample, " "))) > 1:
            return _NO_SEPARATOR
    hint = t"option." if separators else t"option, to ',' if the file has one column."
    separators = separators or [" "]
    raise InputError(
        t"The cells may be separated by {separators:list}. Set the {Option('separator')} " + hint,
        "ambiguous_separator",
    )


def remove_padding(text: str, skip_count: int) -> str:
    """Replace each run of spaces with one separator, unless two spaces enclose an empty cell.

    They do if single spaces split more lines into the same number of cells than runs do, or as
    many lines whose cells are not aligned.
    """
    sample = list(islice(_sample_lines(text, skip_count), SAMPLE_LINE_COUNT))
    collapsed = list(map(_collapse_spaces, sample))
    run_score, single_score = (
        max(Counter(_count_cells(lines, " ")).values(), default=0) for lines in (collapsed, sample)
    )
    if collapsed == sample or run_score < single_score + (not _is_aligned(sample)):
        return text
    return "".join(map(_collapse_spaces, iterate_lines(text)))


def _is_aligned(lines: list[str]) -> bool:
    """Return whether all lines have their cells' starts, ends or preceding spaces in common."""
    matches = [list(re.finditer(r"( *)(\S+)", line)) for line in lines]
    measures = (lambda m: m.start(2)), (lambda m: m.end(2)), (lambda m: m[1])
    return any(len({tuple(map(get, own)) for own in matches}) == 1 for get in measures)


def _collapse_spaces(line: str) -> str:
    return " ".join(filter(None, line.rstrip("\n").split(" "))) + "\n"


def _sample_lines(text: str, skip_count: int) -> Iterator[str]:
    return (line for line in islice(iterate_lines(text), skip_count, None) if line.strip())


def _count_cells(lines: Iterable[str], separator: str) -> list[int]:
    """Return the number of cells in each of the first records."""
    try:
        records = islice(split_records(lines, separator), SAMPLE_LINE_COUNT)
        return [len(cells) for _, _, cells in records]
    except InputError:
        return []  # With a wrong separator a line is one cell, which may exceed the size limit.
