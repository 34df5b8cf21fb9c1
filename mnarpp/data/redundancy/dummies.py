"""Finding one-hot dummies, and the categorical column that they stand for."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import gammaln

from mnarpp.data.redundancy.candidates import MIN_EVIDENCE, Candidates
from mnarpp.data.relations import BASELINE_LEVEL, Recoding
from mnarpp.data.schema import Column, deduplicate_labels

#: Independent items must be this unlikely never to co-occur: all that share a prefix, or each one.
_MAX_NAMED_PROBABILITY, _MAX_UNNAMED_PROBABILITY = 1e-3, 1e-6
_OFF_AND_ON = ((0, 1), ("no", "yes"), ("false", "true"), ("unchecked", "checked"))
_MAX_JOINED_NAMES = 4
_SEPARATORS = "_ .:=-["
#: Where the level starts in race_black, raceBlack and race2.
_LEVEL_START = re.compile(r"(?<=[_ .:=\[-])|(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)")
#: The suffixes that pandas, Polars and R give the dummy of missing values.
_MISSING_LEVELS = ("nan", "<NA>", "null", "NA")


def find_dummies(candidates: Candidates) -> list[Recoding]:
    """Return a relation for each set of mutually exclusive indicators with enough evidence."""
    states = {
        j: own
        for j in candidates.remaining
        if j not in candidates.exempt and (own := _get_states(candidates.columns[j]))
    }
    if len(states) < 2:
        return []
    finder = _DummyFinder(candidates, states)
    return [finder.create_relation(group) for group in finder.iterate_groups()]


def _get_states(column: Column) -> tuple[Any, Any] | None:
    """Return an indicator's levels for off and on, or None for any other column."""
    if column.is_categorical and len(column.levels) == 2:
        for off, on in (column.levels, column.levels[::-1]):
            if tuple(x.lower() if isinstance(x, str) else x for x in (off, on)) in _OFF_AND_ON:
                return off, on
    return None


def _list_prefixes(name: str) -> list[str]:
    return [name[: match.start()] for match in _LEVEL_START.finditer(name) if name[match.start() :]]


class _DummyFinder:
    """Groups are lists of column indices."""

    def __init__(self, candidates: Candidates, states: dict[int, tuple[Any, Any]]) -> None:
        self.candidates, self.states = candidates, states
        self.taken_names = set(candidates.table.frame.columns)
        columns, values = candidates.columns, candidates.table.values
        self.is_on = {j: values[:, j] == columns[j].levels.index(states[j][1]) for j in states}
        matrix = np.array(list(self.is_on.values()), np.float32)
        self.exclusive = {
            j: set(np.compress(row == 0, list(states)).tolist())
            for j, row in zip(states, matrix @ matrix.T, strict=True)
        }

    def iterate_groups(self) -> Iterator[list[int]]:
        """Yield all indicators that share a prefix, and then sets of any names."""
        candidates, by_prefix = self.candidates, defaultdict(list)
        for j in self.states:
            for prefix in _list_prefixes(str(candidates.columns[j].name)):
                by_prefix[prefix].append(j)
        for prefix in sorted(by_prefix, key=len):
            group = by_prefix[prefix]
            is_open = len(group) > 1 and set(group) <= set(candidates.remaining)
            if (
                is_open
                and all(set(group) - {j} <= self.exclusive[j] for j in group)
                and self._compute_log_probabilities(group).sum() < np.log(_MAX_NAMED_PROBABILITY)
            ):
                yield group
        order = sorted(self.states, key=lambda j: -(candidates.counts @ self.is_on[j]))
        for seed in order:
            group, allowed = [], {seed, *self.exclusive[seed]} & set(candidates.remaining)
            for j in (seed, *order) if seed in allowed and len(allowed) > 2 else ():
                if j in allowed:
                    group.append(j)
                    allowed &= self.exclusive[j]
            if len(group := self._select_evident_members(group)) > 2:
                yield sorted(group)

    def _compute_log_probabilities(self, group: list[int]) -> np.ndarray:
        """Return the log probability that each column avoids the earlier ones, if independent."""
        rows = self.candidates.find_complete_rows(group)
        counts = self.candidates.counts[rows]
        sizes, n = np.array([counts @ self.is_on[j][rows] for j in group]), counts.sum()
        unused = n - np.cumsum(sizes) + sizes
        numerators = gammaln(unused + 1) - gammaln(unused - sizes + 1)
        return numerators - gammaln(n + 1) + gammaln(n - sizes + 1)

    def _select_evident_members(self, group: list[int]) -> list[int]:
        """Return the columns of a set, given by decreasing size, that are not there by chance."""
        if len(group) < 3:
            return []
        rows, missing = self.candidates.find_complete_rows(group), self.candidates.table.missing
        if self._is_exhaustive(group):
            counts = self.candidates.counts[rows]
            return group if counts @ ~self.is_on[group[0]][rows] >= MIN_EVIDENCE else []
        # Items of a skip pattern are missing in different rows.
        if (missing[:, group] != missing[:, group[:1]]).any():
            return []
        return [
            j
            for j in group
            if self._compute_log_probabilities([*(k for k in group if k != j), j])[-1]
            < np.log(_MAX_UNNAMED_PROBABILITY)
        ]

    def _is_exhaustive(self, group: list[int]) -> bool:
        is_any_on = np.any([self.is_on[j] for j in group], axis=0)
        return bool(is_any_on[self.candidates.find_complete_rows(group)].all())

    def create_relation(self, group: list[int]) -> Recoding:
        """Relate the dummies to the column that they were made from, or else to a merged one."""
        candidates = self.candidates
        candidates.remaining = [j for j in candidates.remaining if j not in group]
        targets = tuple(candidates.columns[j].name for j in group)
        # The last pattern has every dummy off.
        patterns = [tuple(self.states[j][j == on] for j in group) for on in (*group, None)]
        active = np.select([self.is_on[j] for j in group], range(len(group)), len(group))
        for j in candidates.remaining:
            if relation := self._relate_to_column(j, group, active, patterns):
                return relation
        name, levels = self._create_names([str(target) for target in targets])
        by_level = dict(zip(deduplicate_labels([*levels, BASELINE_LEVEL]), patterns, strict=True))
        missing_pattern: tuple[Any, ...] = ()
        if self._is_exhaustive(group):
            missing_pattern = by_level.popitem()[1]
        if label := next((level for level in levels if level in _MISSING_LEVELS), None):
            missing_pattern = by_level.pop(label)
        levels, patterns = list(by_level), list(by_level.values())
        return Recoding(name, tuple(levels), targets, tuple(patterns), missing_pattern, True)

    def _relate_to_column(
        self, source: int, group: list[int], active: np.ndarray, patterns: list[tuple[Any, ...]]
    ) -> Recoding | None:
        """Return the relation if each level of ``source`` has one ``active`` pattern."""
        candidates, column = self.candidates, self.candidates.columns[source]
        if not column.is_categorical or len(column.levels) < len(group) - 1:
            return None
        rows = candidates.find_complete_rows([source, *group])
        levels = candidates.table.values[rows, source].astype(int)
        by_level = np.full(len(column.levels), -1)
        by_level[levels] = active[rows]
        n_confirming = len(rows) and candidates.counts[rows].sum() - len(column.levels)
        if n_confirming < MIN_EVIDENCE or (by_level[levels] != active[rows]).any():
            return None
        if len(set(by_level) - {-1}) < 2:
            return None
        rows = candidates.find_complete_rows(group)
        unanswered = np.unique(active[rows[candidates.table.missing[rows, source]]])
        # Dummies that were made from a missing value are all off, or have their own column.
        is_marker = len(unanswered) == 1 and (
            unanswered[0] == len(group) or unanswered[0] not in by_level
        )
        indices = np.flatnonzero(by_level >= 0)
        return Recoding(
            column.name,
            tuple(column.levels[index] for index in indices),
            tuple(candidates.columns[j].name for j in group),
            tuple(patterns[index] for index in by_level[indices]),
            patterns[unanswered[0]] if is_marker else (),
        )

    def _create_names(self, names: list[str]) -> tuple[str, list[str]]:
        """Return an unused name for the merged column, and the level of each dummy."""
        prefixes = set.intersection(*(set(_list_prefixes(name)) for name in names))
        length = max(map(len, prefixes), default=0)
        listed = "|".join(
            [*sorted(names)[:_MAX_JOINED_NAMES], *["..."] * (len(names) > _MAX_JOINED_NAMES)]
        )
        name = names[0][:length].rstrip(_SEPARATORS) or listed
        while name in self.taken_names:
            name += "'"
        self.taken_names.add(name)
        return name, [own[length:] for own in names]
