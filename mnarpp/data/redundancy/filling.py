"""Filling the missing cells of sources from the redundant columns that derive from them."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from mnarpp.data.cell_writing import write_levels, write_numbers
from mnarpp.data.encoding import convert_to_numbers, factorize_cells
from mnarpp.data.relations import LinearRelation, Recoding, Relation, Term
from mnarpp.exceptions import InputError

_MISSING, _UNKNOWN = -1, -2


def fill_sources(
    frame: pd.DataFrame, relations: Sequence[Relation], has_weight: np.ndarray
) -> pd.DataFrame:
    """Return ``frame`` with merged dummies, and with the cells that the relations determine.

    New rows can lack a redundant column. Rows without weight can have contradictory dummies.
    """
    frame = frame.copy()
    if isinstance(frame.columns, pd.MultiIndex):
        frame.columns = frame.columns.to_flat_index()  # A merged column's name is not a tuple.
    for relation in relations:
        if isinstance(relation, Recoding) and relation.is_merged:
            _merge_dummies(frame, relation, has_weight)
    # One relation's filled cell can leave a single unknown in another.
    while sum(_fill_from_relation(frame, relation) for relation in relations):
        pass
    return frame


def read_numbers(frame: pd.DataFrame, name: Hashable, codes: tuple[float, ...]) -> np.ndarray:
    """Return a column's numbers, with NaN for its missing-value codes, or if it is absent."""
    if name not in frame:
        return np.full(len(frame), np.nan)
    numbers = convert_to_numbers(frame[name])
    return np.where(np.isin(numbers, codes), np.nan, numbers)


def read_linear_cells(
    frame: pd.DataFrame, relation: LinearRelation
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row, term) sources, and the target with NaN where it says nothing about them."""
    sources = np.column_stack(
        [read_numbers(frame, t.name, t.missing_codes) for t in relation.terms]
    )
    target = read_numbers(frame, relation.target, relation.missing_codes)
    is_incomplete = np.isnan(sources).any(axis=1)
    if relation.is_partial:
        target[is_incomplete] = np.nan
    elif any(term.missing_codes for term in relation.terms):
        # A target that was computed from a code such as -999 is missing too.
        raw = sum(t.coefficient * read_numbers(frame, t.name, ()) for t in relation.terms)
        is_match = np.isclose(target, relation.intercept + raw, 0.01, relation.tolerance)
        target[is_incomplete & is_match] = np.nan
    return sources, target


def write_term(cells: pd.Series, rows: np.ndarray, values: np.ndarray, term: Term) -> pd.Series:
    """Return a source's cells with ``values`` in ``rows``, as its nearest levels if it has any."""
    if not term.levels:
        return write_numbers(cells, rows, values)
    distances = np.abs(values[:, None] - np.array(term.levels, float))
    return write_levels(cells, rows, distances.argmin(axis=1), term.levels)


def match_levels(frame: pd.DataFrame, relation: Recoding) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's group, and the (group, level) mask of the levels that its targets allow.

    The mask has one more column, for rows that have the missing pattern. Those allow all levels.
    """
    patterns = [*relation.patterns, relation.missing_pattern or [object()] * len(relation.targets)]
    cells, expected = [], []
    for name, own in zip(relation.targets, zip(*patterns, strict=True), strict=True):
        index = {value: position for position, value in enumerate(own)}
        codes, values = factorize_cells(frame.get(name, pd.Series(np.nan, frame.index)))
        cells.append(np.array([*(index.get(v, _UNKNOWN) for v in values), _MISSING])[codes])
        expected.append([index[value] for value in own])
    groups = pd.DataFrame(np.transpose(cells)).groupby(list(range(len(cells)))).ngroup().to_numpy()
    first_rows = np.unique(groups, return_index=True)[1]
    allowed = np.ones((len(first_rows), len(patterns)), bool)
    is_level = np.arange(len(patterns)) < len(relation.levels)
    for own_cells, own_expected in zip(cells, expected, strict=True):
        distinct = own_cells[first_rows, None]
        allowed &= (distinct == own_expected) | ((distinct == _MISSING) & is_level)
    return groups, allowed | allowed[:, -1:]


def _merge_dummies(frame: pd.DataFrame, relation: Recoding, has_weight: np.ndarray) -> None:
    if not all(name in frame for name in relation.targets):
        return  # The rows have the merged column itself, as simulated ones do.
    groups, allowed = match_levels(frame, relation)
    if len(rows := frame.index[~allowed.any(axis=1)[groups] & has_weight]):
        raise InputError(
            t"The dummies {relation.targets:list} match no level of the fitted table in the rows "
            t"{rows:list:5}. Correct those cells, or set them to missing.",
            "unknown_level",
        )
    cells = pd.Categorical.from_codes(np.full(len(frame), -1), pd.Index(relation.levels, object))
    if relation.source in frame:
        del frame[relation.source]
    frame.insert(min(map(frame.columns.get_loc, relation.targets)), relation.source, cells)


def _fill_from_relation(frame: pd.DataFrame, relation: Relation) -> int:
    """Fill sources in place, and return the number of filled cells."""
    if isinstance(relation, LinearRelation):
        return _fill_terms(frame, relation)
    cells = frame[relation.source]
    rows = np.flatnonzero(factorize_cells(cells)[0] < 0)
    if len(rows):
        groups, allowed = match_levels(frame.iloc[rows], relation)
        is_determined = (allowed.sum(axis=1) == 1)[groups]
        rows, indices = rows[is_determined], allowed.argmax(axis=1)[groups[is_determined]]
    if len(rows):
        frame[relation.source] = write_levels(cells, rows, indices, relation.levels)
    return len(rows)


def _fill_terms(frame: pd.DataFrame, relation: LinearRelation) -> int:
    sources, target = read_linear_cells(frame, relation)
    is_missing, n_filled = np.isnan(sources), 0
    coefficients = [term.coefficient for term in relation.terms]
    remainders = target - relation.intercept - np.nan_to_num(sources) @ coefficients
    is_determined = (is_missing.sum(axis=1) == 1) & ~np.isnan(target)
    for term in relation.terms:
        # A missing-value code stays, so that it is reported.
        rows = np.flatnonzero(is_determined & np.isnan(read_numbers(frame, term.name, ())))
        values = remainders[rows] / term.coefficient
        values = values if term.decimals is None else values.round(term.decimals) + 0.0
        is_valid = (values > 0) | (values >= term.minimum) | (term.minimum < 0)
        is_valid &= np.isin(values, np.array(term.levels, float)) | (not term.levels)
        if term.is_fillable and is_valid.any():
            frame[term.name] = write_term(frame[term.name], rows[is_valid], values[is_valid], term)
            n_filled += is_valid.sum()
    return n_filled
