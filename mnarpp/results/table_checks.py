"""Checks of a table and of the starts, which every estimator shares."""

import math

import numpy as np

from mnarpp.data.schema import Schema
from mnarpp.data.table import EncodedTable, check_empty_columns
from mnarpp.exceptions import InputError
from mnarpp.messages import Message, Option, Severity, create_info, create_warning
from mnarpp.quantities import MIN_OBSERVATIONS


def validate_row_count(n_clusters: int, table: EncodedTable) -> None:
    """Reject more clusters than there are distinct rows."""
    weighted_rows = np.flatnonzero(table.row_weights)
    for rows in (weighted_rows[: 20 * n_clusters], weighted_rows):
        n_distinct = len(
            {row.tobytes() for row in np.nan_to_num(table.values[rows], nan=np.inf) + 0.0}
        )
        if n_distinct >= n_clusters:
            return
    raise InputError(
        t"{Option('n_clusters')} is {n_clusters} but the table has only {n_distinct} distinct "
        t"row{'s' * (n_distinct != 1)}. Use at most {n_distinct}.",
        "too_few_rows",
    )


def check_identifiability(n_clusters: int, schema: Schema) -> list[Message]:
    """Apply Proposition 3 of Biernacki et al. (2021) to a table that is all categorical."""
    n_columns = sum(len(column.levels) > 1 or column.incomplete for column in schema.columns)
    min_columns = 2 * math.ceil(math.log2(n_clusters)) + 1
    if n_clusters == 1 or n_columns >= min_columns or len(schema.numeric):
        return []
    text = (
        t"With only categorical columns, {n_clusters} clusters are known to be identifiable from "
        t"{min_columns} columns, and this table has {n_columns}. Different parameters may fit "
        t"equally well: add columns or use fewer clusters."
    )
    return [create_warning(text, "not_identifiable")]


def check_observation_counts(
    schema: Schema, observed_counts: np.ndarray, has_prior: bool
) -> list[Message]:
    """Name sparse and empty columns. ``observed_counts`` is (cluster, column)."""
    notes = []
    is_sparse = (observed_counts < MIN_OBSERVATIONS).any(axis=0)
    if columns := schema.get_names(np.flatnonzero(is_sparse)):
        text = (
            t"Some clusters have under {MIN_OBSERVATIONS} effective observations of "
            t"{columns:list}. Their estimates there, marked † in the summary, "
            t"{'are determined by the prior' if has_prior else 'are undetermined'}."
        )
        notes.append(create_info(text, "few_observations"))
    return notes + check_empty_columns(schema, Severity.INFO)


def check_start_agreement(n_starts: int, n_starts_at_best: int) -> list[Message]:
    """Note a solution that only one of several starts reached."""
    if n_starts_at_best > 1 or n_starts <= 1:
        return []
    text = (
        t"Only one start reached this solution, so a better one may exist. "
        t"Increase {Option('n_starts')}."
    )
    return [create_info(text, "single_best_start")]
