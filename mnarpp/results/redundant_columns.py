"""Imputing redundant columns consistently with their sources."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from mnarpp.data.cell_writing import write_levels, write_numbers
from mnarpp.data.encoding import factorize_cells
from mnarpp.data.redundancy.filling import match_levels, read_linear_cells, read_numbers, write_term
from mnarpp.data.relations import LinearRelation, Recoding
from mnarpp.data.table import EncodedTable
from mnarpp.results.completion import Imputer


def complete_redundant_columns(
    table: EncodedTable, imputer: Imputer, rng: np.random.Generator | None, frame: pd.DataFrame
) -> pd.DataFrame:
    """Return the user's columns, given ``frame`` with the clustered ones imputed. It is modified.

    Imputed sources move to agree with an observed target, and then the other targets are computed.
    ``rng`` is None for expected values.
    """
    if not (relations := table.schema.relations):
        return frame
    completion = _Completion(table, frame, imputer, rng)
    # A subscale's total constrains its items before the total of all items does.
    for relation in sorted(relations, key=lambda relation: len(relation.sources)):
        if isinstance(relation, LinearRelation):
            completion.constrain_terms(relation)
        else:
            completion.constrain_levels(relation)
    for relation in relations:
        if isinstance(relation, LinearRelation):
            completion.compute_target(relation)
        else:
            completion.recode_targets(relation)
    return completion.frame[list(table.input_frame)].set_axis(table.input_frame.columns, axis=1)


class _Completion:
    """Modifies ``frame``, one relation at a time."""

    def __init__(
        self,
        table: EncodedTable,
        frame: pd.DataFrame,
        imputer: Imputer,
        rng: np.random.Generator | None,
    ) -> None:
        self.table, self.frame, self.imputer, self.rng = table, frame, imputer, rng
        self.indices = {name: j for j, name in enumerate(table.schema.names)}
        #: (row, column): the imputed cells that no relation has constrained yet.
        self.is_free = table.mask.copy()

    def constrain_levels(self, relation: Recoding) -> None:
        """Replace levels that the observed dummies exclude, in proportion to the levels' shares."""
        j, fitted = self.indices[relation.source], self.imputer.fitted
        column, rows = self.table.schema.columns[j], np.flatnonzero(self.is_free[:, j])
        if len(relation.targets) == 1 or not len(rows):
            return
        groups, allowed = match_levels(self.table.frame.iloc[rows], relation)
        allowed = allowed[groups, :-1]
        current = self._find_level_indices(relation)[rows]
        is_excluded = ~allowed[np.arange(len(rows)), current] & allowed.any(axis=1)
        if is_excluded.any():
            shares = [
                fitted.row_weights @ (fitted.values[:, j] == column.levels.index(level))
                for level in relation.levels
            ]
            scores = allowed[is_excluded] * shares
            if self.rng:
                scores = scores / self.rng.exponential(size=scores.shape)
            self.frame[column.name] = write_levels(
                self.frame[column.name], rows[is_excluded], scores.argmax(axis=1), relation.levels
            )

    def _find_level_indices(self, relation: Recoding) -> np.ndarray:
        """Return each row's index in ``relation.levels``, or -1 for a level that it lacks."""
        codes, values = factorize_cells(self.frame[relation.source])
        index = {level: position for position, level in enumerate(relation.levels)}
        return np.array([*(index.get(value, -1) for value in values), -1])[codes]

    def recode_targets(self, relation: Recoding) -> None:
        groups, allowed = match_levels(self.table.frame, relation)
        is_stale = allowed[groups, -1] & self.table.mask[:, self.indices[relation.source]]
        indices = self._find_level_indices(relation)
        for name, values in zip(
            relation.targets, zip(*relation.patterns, strict=True), strict=True
        ):
            if name in self.frame:
                is_missing = factorize_cells(self.frame[name])[0] < 0
                if len(rows := np.flatnonzero((is_missing | is_stale) & (indices >= 0))):
                    self.frame[name] = write_levels(self.frame[name], rows, indices[rows], values)

    def constrain_terms(self, relation: LinearRelation) -> None:
        """Share the difference from an observed target between its imputed sources.

        Shares are proportional to the variances, as when independent normals are conditioned on
        their sum. Each source in turn moves within its support, so far that the rest can follow.
        """
        indices = [self.indices[name] for name in relation.sources]
        target = read_linear_cells(self.table.frame, relation)[1]
        rows = np.flatnonzero(~np.isnan(target) & self.is_free[:, indices].any(axis=1))
        if not len(rows):
            return
        is_free = self.is_free[np.ix_(rows, indices)]
        self.is_free[np.ix_(rows, indices)] = False
        coefficients = np.array([term.coefficient for term in relation.terms])
        values = np.column_stack([read_numbers(self.frame, n, ())[rows] for n in relation.sources])
        residuals = target[rows] - relation.intercept - values @ coefficients
        residuals -= residuals.clip(-relation.tolerance, relation.tolerance)
        variances = coefficients**2 * [self._compute_variance(t.name) for t in relation.terms]
        limits = np.sort(coefficients[:, None] * [self._get_limits(j) for j in indices], axis=1)
        for position in np.argsort(-variances):
            own, coefficient = is_free[:, position].copy(), coefficients[position]
            if not own.any():
                continue
            share = variances[position] / (is_free[own] @ variances)
            is_free[:, position] = False
            # The range of the change that the remaining sources can absorb.
            lower, upper = (
                np.where(is_free[own], limit - values[own] * coefficients, 0).sum(axis=1)
                for limit in limits.T
            )
            change = np.clip(share * residuals[own], residuals[own] - upper, residuals[own] - lower)
            moved = self._project_values(
                indices[position], values[own, position] + change / coefficient
            )
            residuals[own] -= coefficient * (moved - values[own, position])
            term = relation.terms[position]
            self.frame[term.name] = write_term(self.frame[term.name], rows[own], moved, term)

    def _compute_variance(self, name: Hashable) -> float:
        fitted = self.imputer.fitted
        is_observed = ~fitted.missing[:, self.indices[name]]
        numbers = read_numbers(fitted.frame, name, ())[is_observed]
        return float(np.cov(numbers, aweights=fitted.row_weights[is_observed], ddof=0))

    def _get_limits(self, j: int) -> tuple[float, float]:
        if (support := self.imputer.supports.get(j)) is None:
            levels = self.table.schema.columns[j].levels
            return float(min(levels)), float(max(levels))
        lower = -np.inf if support.minimum is None else support.minimum
        return max(support.lower, lower), support.upper

    def _project_values(self, j: int, values: np.ndarray) -> np.ndarray:
        if (support := self.imputer.supports.get(j)) is None:
            levels = np.array(self.table.schema.columns[j].levels, float)
            return levels[np.abs(values[:, None] - levels).argmin(axis=1)]
        return support.project_values(values, self.rng is not None)

    def compute_target(self, relation: LinearRelation) -> None:
        name = relation.target
        rows = np.flatnonzero(np.isnan(read_linear_cells(self.table.frame, relation)[1]))
        if name not in self.frame or not len(rows):
            return
        terms = (t.coefficient * read_numbers(self.frame, t.name, ())[rows] for t in relation.terms)
        values = relation.intercept + np.sum(list(terms), axis=0)
        observed = read_numbers(self.imputer.fitted.frame, name, relation.missing_codes)
        if not (observed % 1 > 0).any():
            # A draw is rounded if the observed cells were. Otherwise only floating-point error is.
            max_change = 2 * relation.tolerance * bool(self.rng) + 1e-9
            values = np.where(
                np.abs(values - np.rint(values)) <= max_change, np.rint(values), values
            )
        self.frame[name] = write_numbers(self.frame[name], rows, values)
