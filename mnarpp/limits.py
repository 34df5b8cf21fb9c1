"""Sizes above which input is rejected before memory is allocated. docs/limits.md explains them."""

from string.templatelib import Template

from mnarpp.exceptions import InputError

MAX_ROWS = 20_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000
MAX_FILE_BYTES = 2_000_000_000
MAX_LEVELS = 1_000
MAX_CLUSTERS = 100
MAX_CORRELATED_COLUMNS = 300
MAX_SLOPED_COUNT = 5_000
MAX_PARENT_COMBINATIONS = 256
MAX_DIRECT_TERMS = 1_000
MAX_STARTS = 10_000
MAX_CHAINS = 64
MAX_DRAWS = 100_000
MAX_STORED_NUMBERS = 500_000_000


def validate_table_size(n_rows: int, n_columns: int) -> None:
    """Reject a table that is too large to hold."""
    for unit, size, limit in [
        ("rows", n_rows, MAX_ROWS),
        ("columns", n_columns, MAX_COLUMNS),
        ("cells", n_rows * n_columns, MAX_CELLS),
    ]:
        if size > limit:
            raise InputError(
                t"The table has {size:,} {unit}, above the limit of {limit:,}. "
                t"Fit a sample of the rows or fewer columns, and predict the rest in batches.",
                "limit_exceeded",
            )


def validate_file_size(name: str, n_bytes: int) -> None:
    """Reject a file that is too large to read."""
    if n_bytes > MAX_FILE_BYTES:
        raise InputError(
            t"{name} takes {n_bytes:,} bytes, above the limit of {MAX_FILE_BYTES:,}. "
            t"Save a file with fewer rows or columns.",
            "limit_exceeded",
        )


def validate_result_size(subject: str, n_numbers: int, hint: Template | str) -> None:
    """Reject a result that would be too large to hold."""
    if n_numbers > MAX_STORED_NUMBERS:
        raise InputError(
            t"{subject} would hold {n_numbers:,} numbers, above the limit of "
            t"{MAX_STORED_NUMBERS:,}. " + (Template(hint) if isinstance(hint, str) else hint),
            "limit_exceeded",
        )
