"""Parsing of non-numeric columns: booleans, dates, and levels with one spelling each."""

import unicodedata
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mnarpp.exceptions import InputError, emit_warning
from mnarpp.io.reading.cells import (
    Cells,
    create_string_array,
    has_only_matches,
    match_pattern,
    parse_plain_numbers,
)
from mnarpp.io.reading.grid import Grid
from mnarpp.io.reading.missing_codes import MissingCodes
from mnarpp.limits import MAX_LEVELS
from mnarpp.messages import Option

_ISO_DATE_PATTERN = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_SPREADSHEET_ERROR_PATTERN = r"#\p{Lu}[\p{Lu}/0]+[!?]|#NV|#{3,}|Err:\d{3}"
#: Sets of one-letter levels whose letter case has no meaning.
_CASE_INSENSITIVE_LEVELS = ({"y", "n"}, {"m", "f"})


def reject_spreadsheet_errors(column: str, cells: Cells, grid: Grid) -> None:
    """Reject the error value of a formula, which would otherwise be read as a level."""
    is_error = cells.expand_mask(match_pattern(cells.values, _SPREADSHEET_ERROR_PATTERN))
    if is_error.any():
        row = int(is_error.argmax())
        location, value = grid.format_location(row), cells[row]
        raise InputError(
            t"{location} has the spreadsheet error {value!r} in column {column!r}. "
            t"Correct it, or add it to the {Option('na')} option if the value is missing.",
            "spreadsheet_error",
        )


def parse_text_column(
    column: str, cells: Cells, codes: MissingCodes, letter_case: str | None
) -> Any:
    """Return a non-numeric column as booleans, dates or levels."""
    if has_only_matches(cells.values, "(?i:true|false)"):
        booleans = pc.equal(pc.utf8_lower(cells.values), "true").take(cells.indices)
        return pd.array(booleans.to_pandas(), dtype="boolean" if booleans.null_count else "bool")
    if has_only_matches(cells.values, _ISO_DATE_PATTERN):
        with suppress(pa.ArrowInvalid):
            return cells.values.cast(pa.timestamp("us")).take(cells.indices).to_numpy(False)
    return parse_levels(column, cells, codes, letter_case)


def parse_levels(column: str, cells: Cells, codes: MissingCodes, letter_case: str | None) -> Any:
    """Return a column as text, with each level in its most frequent spelling."""
    values = cells.values
    if codes.numbers:
        values = pc.if_else(np.isin(parse_plain_numbers(values), codes.numbers), None, values)
    # A column with far more values than MAX_LEVELS contains identifiers or free text.
    if letter_case != "keep" and len(values) <= 10 * MAX_LEVELS:
        spellings = values.to_pylist()
        counts: Counter[str] = Counter()
        for spelling, count in zip(spellings, np.bincount(cells.indices).tolist(), strict=False):
            if spelling is not None:
                counts[spelling] += count
        canonical = _find_canonical_spellings(column, counts, force_merge=letter_case == "merge")
        values = create_string_array([canonical.get(spelling, spelling) for spelling in spellings])
    return pd.array(values.take(cells.indices), dtype="str")


def _find_canonical_spellings(
    column: str, counts: Counter[str], force_merge: bool
) -> dict[str, str]:
    """Map each less frequent spelling of a level to the most frequent one."""
    levels = defaultdict(list)
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        has_letters = any(map(str.isalpha, spelling))
        key = unicodedata.normalize("NFKC", spelling).casefold().removesuffix(".")
        levels[key if has_letters else spelling].append(spelling)
    force_merge = force_merge or any(set(levels) <= known for known in _CASE_INSENSITIVE_LEVELS)
    canonical: dict[str, str] = {}
    for spellings in levels.values():
        if len(spellings) > 1 and not force_merge and not all(map(_is_natural_language, spellings)):
            raise InputError(
                t"Column {column!r} has the levels {spellings:list}, which may be one level or "
                t"several. Use {Option('letter_case', 'merge')} or "
                t"{Option('letter_case', 'keep')}.",
                "ambiguous_letter_case",
            )
        canonical |= dict.fromkeys(spellings[1:], spellings[0])
    if canonical:
        replacements = ", ".join(f"{old!r} as {new!r}" for old, new in list(canonical.items())[:5])
        if len(canonical) > 5:
            replacements += f" and {len(canonical) - 5} more"
        emit_warning(
            t"In column {column!r}, read {replacements}. "
            t"{Option('letter_case', 'keep')} keeps them distinct.",
            "merged_levels",
        )
    return canonical


def _is_natural_language(spelling: str) -> bool:
    """Distinguish words, whose case has no meaning, from codes such as the genotypes Aa, AaBb."""
    words = "".join(c if c.isalpha() else " " for c in spelling).split()
    is_standard_case = all(w in (w.lower(), w.upper(), w.capitalize()) for w in words)
    return is_standard_case and any(len(set(w.lower())) > 2 or w.lower() == "no" for w in words)
