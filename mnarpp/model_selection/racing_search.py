"""Which candidates of a search can still win, and finishing only those."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from mnarpp.inference.em.effort import compute_provisional_tolerance, is_large_table
from mnarpp.model_selection.grid_search import MAX_ROUNDS, GridSearch
from mnarpp.results.fit import Fit
from mnarpp.spec.mixture import Mixture

#: A candidate is a contender if its criterion is this close to the best, plus so many times the
#: gain at which provisional fits stop.
_MIN_MARGIN, _MARGIN_TOLERANCES = 100.0, 50


class RacingSearch(GridSearch):
    """Candidates have provisional fits, and only contenders get further work.

    On a small table, a contender by BIC counts too, since readers compare both criteria.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        tolerance = compute_provisional_tolerance(self.table)
        self.is_large, self.min_gain = is_large_table(self.table), 10 * tolerance
        self.margin = _MIN_MARGIN + _MARGIN_TOLERANCES * tolerance
        if not self.options.drops_candidates:
            self.margin = math.inf
        self.skip_reasons: dict[Mixture, str] = {}
        self._finished: dict[Mixture, Fit] = {}

    def compute_criterion(self, spec: Mixture, criterion: str | None = None) -> float:
        criterion = criterion or self.options.criterion
        return self.scores[spec].compute_criterion(criterion, self.options.is_automatic)

    def compute_deficits(self, criterion: str | None = None) -> dict[Mixture, float]:
        """Return how far each uncollapsed fit is behind the best, in the order of the ranking."""
        ranked = [spec for spec in self.rank_candidates() if not self.scores[spec].collapsed]
        values = {spec: self.compute_criterion(spec, criterion) for spec in ranked}
        if criterion in (None, self.options.criterion):
            return {spec: value - values[ranked[0]] for spec, value in values.items()}
        best = min(values.values(), default=0.0)
        return {spec: value - best for spec, value in values.items()}

    def find_contenders(self, allowance: float = 0.0) -> list[Mixture]:
        """Return those that could win after gaining ``allowance``, best first."""
        deficits, ranked = self.compute_deficits(), self.rank_candidates()
        others = deficits if self.is_large else self.compute_deficits("bic")
        near = [s for s in deficits if min(deficits[s], others[s]) < self.margin + allowance]
        return near if deficits else ranked

    def can_chain_win(self, chain: Sequence[Mixture], max_clusters: int) -> bool:
        """Return whether more clusters, up to ``max_clusters``, may make up the deficit.

        ``chain`` holds fitted candidates that differ only in their increasing numbers of clusters.
        Each further cluster is assumed to gain the most that the last two did, in ICL or in BIC.
        """
        deficits = self.compute_deficits()
        if len(chain) < 2 or not all(spec in deficits for spec in chain[-3:]):
            return True
        gains = (
            (self.compute_criterion(smaller, name) - self.compute_criterion(larger, name))
            / (larger.n_clusters - smaller.n_clusters)
            for smaller, larger in pairwise(chain[-3:])
            for name in ("icl", "bic")
        )
        # After a single step, only a further deficit of 1 for each row is conclusive.
        margin = self.margin + self.table.total_weight * (len(chain) == 2)
        return deficits[chain[-1]] - max(0, *gains) * (max_clusters - chain[-1].n_clusters) < margin

    def skip_candidate(self, spec: Mixture, reason: str) -> None:
        self.problems.pop(spec, None)
        self.skip_reasons[spec], self.drop_reasons[spec] = reason, f"not fitted: {reason}"

    def finish_candidates(self) -> None:
        """Finish the contenders, of which there are more if borrowing sets the best one back."""
        for _ in range(MAX_ROUNDS):
            has_changed = self._restore_nesting()
            specs = [s for s in self.find_contenders() if not self._is_finished(s)]
            self.finish_fits(specs)
            self._finished |= {spec: self.fits[spec] for spec in specs}
            if not (specs or has_changed):
                break
        for spec in self.compute_deficits():
            if not self._is_finished(spec):
                self.drop_reasons[spec] = "stopped early: too far behind the best"

    def _is_finished(self, spec: Mixture) -> bool:
        return self._finished.get(spec) is self.fits[spec]

    def _restore_nesting(self) -> bool:
        """Refit each maximum likelihood fit that is below a nested one. Return whether any was."""
        fits = (self.fits[spec] for spec in self.rank_candidates())
        others = [fit for fit in fits if fit.method == "ml" and not fit.collapsed]
        others.sort(key=lambda fit: -fit.log_likelihood)
        tasks, before = {}, self.fits.copy()
        for spec in (fit.spec for fit in others):
            if nested := self.find_better_nested_fits(spec, others):
                task = self.create_refit_task(spec, 0, nested[:1])
                tasks[spec] = task._replace(neighbours=task.neighbours[1:])
        self.run_tasks(tasks)
        return any(self.fits[spec] is not before[spec] for spec in tasks)
