"""Finding pairs of columns that have the same categories under different labels."""

from typing import Any

import numpy as np

from mnarpp.data.redundancy.candidates import MIN_EVIDENCE, Candidates
from mnarpp.data.relations import Recoding
from mnarpp.data.type_inference import sum_weights_by_value


def find_recodings(candidates: Candidates) -> list[Recoding]:
    """Return one-to-one maps from a categorical column."""
    columns, kept = candidates.columns, candidates.exempt
    if not any(columns[j].is_categorical for j in candidates.remaining):
        return []

    def rank_column(j: int) -> tuple[Any, ...]:
        """Sort the more informative of two equivalent columns first."""
        column, dtype = columns[j], candidates.table.frame[columns[j].name].dtype
        is_ordered = bool(getattr(dtype, "ordered", False))
        n_levels = len(column.levels) * column.is_categorical
        is_numeric, n_missing = candidates.is_numeric[j], candidates.count_missing(j)
        return j not in kept, -n_levels, not is_ordered, is_numeric, n_missing

    order = sorted(candidates.remaining, key=rank_column)
    # Two rows that are equal in one column of a pair are equal in the other.
    sample = candidates.sample[:, order]
    differences = sample - sample[np.random.default_rng(0).permutation(len(sample))]
    signs = np.where(np.isnan(differences), 0, np.where(differences, -1, 1)).astype(np.float32)
    agreements, overlaps = signs.T @ signs, np.abs(signs).T @ np.abs(signs)
    relations = []
    for first, second in np.argwhere(np.triu((agreements == overlaps) & (overlaps > 0), 1)):
        source, target = order[first], order[second]
        is_open = {source, target} <= set(candidates.remaining) and target not in kept
        if is_open and (relation := _create_recoding(candidates, source, target)):
            relations.append(relation)
            candidates.remaining.remove(target)
    return relations


def _create_recoding(candidates: Candidates, source: int, target: int) -> Recoding | None:
    """Return the map if it is one-to-one, covers the target's values and has enough evidence."""
    rows, table = candidates.find_complete_rows([source, target]), candidates.table
    if not candidates.columns[source].is_categorical:
        return None
    levels = table.values[rows, source].astype(int)
    cells = candidates.values[:, target]
    distinct, totals = sum_weights_by_value(levels, candidates.counts[rows])
    # A level that occurs once confirms nothing.
    if (totals - 1).sum() - (totals.max() - 1) < MIN_EVIDENCE:
        return None
    example_rows = np.zeros(levels.max() + 1, int)
    example_rows[levels] = rows
    n_values = len(np.unique(cells[~np.isnan(cells)]))
    is_function = (cells[example_rows[levels]] == cells[rows]).all()
    if not is_function or not n_values == len(distinct) == len(np.unique(cells[rows])):
        return None
    own, other = table.schema.get_columns([source, target])
    examples = example_rows[distinct]
    values: list[Any] = cells[examples].tolist()
    if other.is_categorical:
        values = [other.levels[int(index)] for index in table.values[examples, target]]
    mapped = tuple(own.levels[index] for index in distinct)
    return Recoding(own.name, mapped, (other.name,), tuple((value,) for value in values))
