"""Finding copies in other units, and totals and means beside their parts."""

from typing import Any

import numpy as np

from mnarpp.data.redundancy.candidates import MIN_EVIDENCE, Candidates
from mnarpp.data.redundancy.linear_evidence import (
    MAX_EXCEPTION_SHARE,
    LinearEvidence,
    LinearFit,
    measure_precision,
)
from mnarpp.data.redundancy.linear_screening import (
    Ranking,
    combine_observed,
    find_correlated_pairs,
    find_scores,
    rank_sources,
    select_regressors,
)
from mnarpp.data.relations import LinearRelation, Term

#: A source is filled if that leaves an error of at most this many of its standard deviations.
_MAX_FILL_ERROR = 0.25

#: The indices of the sources, and their fit.
type _Formula = tuple[list[int], LinearFit]


def find_linear_relations(candidates: Candidates) -> list[LinearRelation]:
    """Return relations whose sources are not themselves redundant."""
    pool = [j for j in candidates.remaining if candidates.is_numeric[j]]
    if len(pool) < 2 or candidates.counts.sum() <= MIN_EVIDENCE:
        return []
    finder = _LinearFinder(candidates, pool)
    finder.remove_copies()
    ranking = finder.remove_combinations()
    if len(finder.pool) > 2 and np.isnan(candidates.sample[:, finder.pool]).any():
        finder.remove_scores(ranking, is_mean=True)
        # A sum of the observed parts is linear in them if missing values are 0.
        zero_filled = np.nan_to_num(candidates.sample[:, finder.pool])
        finder.remove_scores(rank_sources(zero_filled), is_mean=False)
    return [finder.create_relation(target) for target in sorted(finder.formulas)]


class _LinearFinder:
    """Moves columns from ``pool`` to ``formulas``."""

    def __init__(self, candidates: Candidates, pool: list[int]) -> None:
        self.candidates, self.pool = candidates, pool
        self.formulas: dict[int, _Formula] = {}
        self.steps = np.zeros(len(candidates.columns))
        self.steps[pool] = [
            measure_precision(np.append(candidates.sample[:, j], 0)).step for j in pool
        ]

    def remove_copies(self) -> None:
        pairs = np.array(self.pool)[find_correlated_pairs(self.candidates.sample[:, self.pool])]
        for pair in pairs.tolist():
            if set(pair) <= set(self.pool) and len(self.candidates.find_complete_rows(pair)):
                source, target = sorted(pair, key=lambda j: self._rank_copy(j, pair))
                if target not in self.candidates.exempt:
                    self._remove_if_determined(target, [source])

    def _rank_copy(self, j: int, pair: list[int]) -> tuple[Any, ...]:
        """Sort the original first: a copy loses distinct values, or has spurious decimals."""
        candidates = self.candidates
        values = np.unique(candidates.values[candidates.find_complete_rows(pair), j])
        n_steps = float(f"{np.ptp(values) / (self.steps[j] or 1):.3g}")
        return j not in candidates.exempt, -len(values), n_steps, candidates.count_missing(j)

    def remove_combinations(self) -> Ranking:
        """Regress each column on those that are most related to it, until none is determined.

        Return the ranking of the remaining pool.
        """
        sample, tested = self.candidates.sample, set()
        while len(pool := list(self.pool)) > 2:
            ranking = rank_sources(sample[:, pool])
            for position in (index for index in ranking if pool[index] not in tested):
                j, others = pool[position], [pool[index] for index in ranking[position]]
                sources, slopes = select_regressors(sample, j, others, self.steps)
                if len(sources) > 1:
                    group = [j, *sources]
                    target = self._select_target(group, np.append(-1, slopes))
                    if self._remove_if_determined(target, sorted(set(group) - {target})):
                        break
                tested.add(j)
            else:
                return ranking
        return {}

    def remove_scores(self, ranking: Ranking, is_mean: bool) -> None:
        """Find sums or means of the observed parts, where too few rows have all the parts."""
        candidates, pool = self.candidates, np.array(self.pool)
        for position, parts in find_scores(candidates.sample[:, pool], ranking, is_mean):
            target, sources = int(pool[position]), sorted(pool[parts].tolist())
            if not {target, *sources} <= set(self.pool):
                continue
            cells = candidates.values[:, target]
            score = combine_observed(candidates.values[:, sources], is_mean)[:, -1:]
            rows = np.flatnonzero(~np.isnan(cells + score[:, 0]))
            if fit := self._confirm_relation(target, rows, score[rows], np.zeros(1)):
                slopes = fit.coefficients.repeat(len(sources)) / (len(sources) if is_mean else 1)
                self._remove_target(target, (sources, fit._replace(coefficients=slopes)))

    def _select_target(self, group: list[int], coefficients: np.ndarray) -> int:
        """Return the derived column of a relation in which ``coefficients`` sum the group to 0."""
        candidates, signs = self.candidates, np.sign(coefficients)
        values = candidates.values[candidates.find_complete_rows(group)][:, group]
        is_signed = (values < 0).any(axis=0)
        # A change score is the only one with negative values, and a total is on its own side.
        is_difference = is_signed & (is_signed.sum() == 1) & (len(group) == 3)
        is_total = signs * signs.sum() == 2 - len(group)
        sizes = np.abs(coefficients) * values.std(axis=0)
        return group[np.lexsort((sizes, is_total, is_difference))[-1]]

    def _remove_if_determined(self, target: int, sources: list[int]) -> bool:
        rows = self.candidates.find_complete_rows([target, *sources])
        terms = self.candidates.values[np.ix_(rows, sources)]
        if fit := self._confirm_relation(target, rows, terms, self.steps[sources]):
            self._remove_target(target, (sources, fit))
        return fit is not None

    def _confirm_relation(
        self, target: int, rows: np.ndarray, terms: np.ndarray, steps: np.ndarray
    ) -> LinearFit | None:
        cells, counts = self.candidates.values[:, target], self.candidates.counts[rows]
        precision = measure_precision(cells)
        return LinearEvidence(cells[rows], terms, counts, precision, steps).confirm_relation()

    def _remove_target(self, target: int, formula: _Formula) -> None:
        self.pool.remove(target)
        if target not in self.candidates.exempt:
            self.candidates.remaining.remove(target)
            self.formulas[target] = formula

    def _expand_formula(self, target: int) -> tuple[np.ndarray, float, float]:
        """Return the (column,) coefficients, intercept and tolerance, in terms of kept columns."""
        coefficients = np.zeros(len(self.steps))
        if target not in self.formulas:
            coefficients[target] = 1
            return coefficients, 0.0, 0.0
        sources, (slopes, intercept, tolerance, _) = self.formulas[target]
        for source, slope in zip(sources, slopes, strict=True):
            own, own_intercept, own_tolerance = self._expand_formula(source)
            coefficients += slope * own
            intercept += slope * own_intercept
            tolerance += abs(slope) * own_tolerance
        return coefficients, float(intercept), float(tolerance)

    def create_relation(self, target: int) -> LinearRelation:
        coefficients, intercept, tolerance = self._expand_formula(target)
        values, column = self.candidates.values, self.candidates.columns[target]
        sources = np.flatnonzero(coefficients)
        sizes = np.abs(coefficients[sources]) * np.nanstd(values[:, sources], axis=0)
        sources = sources[sizes > 1e-6 * sizes.max()]  # Terms can cancel in a substitution.
        is_partial = _is_partial(
            values[:, target] - intercept,
            values[:, sources],
            coefficients[sources],
            2 * tolerance + 0.51 * measure_precision(values[:, target]).step,
        )
        terms = tuple(self._create_term(j, float(coefficients[j]), tolerance) for j in sources)
        n_exceptions = self.formulas[target][1].n_exceptions
        return LinearRelation(
            column.name, terms, intercept, tolerance, column.missing_codes, is_partial, n_exceptions
        )

    def _create_term(self, j: int, coefficient: float, tolerance: float) -> Term:
        column, cells = self.candidates.columns[j], self.candidates.values[:, j]
        return Term(
            column.name,
            coefficient,
            column.missing_codes,
            bool(tolerance <= _MAX_FILL_ERROR * abs(coefficient) * np.nanstd(cells)),
            measure_precision(cells).decimals,
            column.levels if column.is_categorical else (),
            float(np.nanmin(cells)),
        )


def _is_partial(
    target: np.ndarray, sources: np.ndarray, coefficients: np.ndarray, tolerance: float
) -> bool:
    """Return whether missing sources counted as 0, or as the mean of the observed ones."""
    is_missing = np.isnan(sources)
    rows = is_missing.any(axis=1) & ~np.isnan(target)
    sums = np.nan_to_num(sources[rows]) @ coefficients
    with np.errstate(divide="ignore", invalid="ignore"):
        prorated = sums * coefficients.sum() / (~is_missing[rows] @ coefficients)
    return bool(rows.any()) and any(
        np.isclose(target[rows], own, 0, tolerance).mean() >= 1 - 4 * MAX_EXCEPTION_SHARE
        for own in (sums, prorated)
    )
