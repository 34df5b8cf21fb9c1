"""Fitting many candidates to one table, with warm starts from neighbouring candidates."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mnarpp.inference.structure.trials import compute_choice_penalty
from mnarpp.messages import Message, create_info
from mnarpp.model.covariance import get_covariance_structure
from mnarpp.model_selection.candidates import (
    AnyTask,
    FinishingTask,
    Outcome,
    SearchContext,
    Task,
    fit_candidate,
)
from mnarpp.model_selection.cluster_count import Score, rank_fits
from mnarpp.parallel import WorkerCrashError, WorkerPool
from mnarpp.results.fit import Fit, PointEstimate
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import is_auto

MAX_ROUNDS = 20
#: A smaller gain in the objective does not replace a candidate's fit.
_MIN_GAIN = 1e-4
#: What a fit keeps when a warm start only refines its optimum.
_OPTIMUM_RECORD = ("n_starts_at_best", "rivals", "notes")


class SearchOptions(NamedTuple):
    n_starts: int
    criterion: str
    #: Whether the structure is left to the data.
    is_automatic: bool
    #: Whether a candidate that cannot win keeps a provisional fit, and whether it may have none.
    drops_candidates: bool
    skips_candidates: bool


def _contains_model(outer: Mixture, inner: Mixture) -> bool:
    outer_freedom, inner_freedom = (
        get_covariance_structure(s.covariance).freedom for s in (outer, inner)
    )
    return (
        outer.n_clusters >= inner.n_clusters
        and inner_freedom in outer_freedom
        and outer.resolved_mechanism.contains_mechanism(inner.resolved_mechanism)
    )


class GridSearch:
    """The best fit so far of each candidate. Every candidate gets all the random starts."""

    def __init__(
        self, context: SearchContext, workers: WorkerPool, options: SearchOptions, bar: Any
    ) -> None:
        self.table, self.selector, self.workers = context.table, context.selector, workers
        self.options, self.n_starts, self.bar = options, options.n_starts, bar
        #: A fit that gains less than this is no new optimum for its neighbours.
        self.min_gain = _MIN_GAIN
        self.specs: list[Mixture] = []
        self.fits: dict[Mixture, Fit] = {}
        self.scores: dict[Mixture, Score] = {}
        self.problems: dict[Mixture, Message] = {}
        #: The candidates that were added with a converged fit, in a search of provisional ones.
        self.exact_specs: set[Mixture] = set()
        #: Why each dropped candidate has no fit, or only a provisional one.
        self.drop_reasons: dict[Mixture, str] = {}

    def add_candidates(self, specs: list[Mixture]) -> None:
        """Fit ``specs``, which are sorted by their number of clusters."""
        self.specs += specs
        problem = create_info("interrupted before it was fitted", "interrupted")
        self.problems |= dict.fromkeys(specs, problem)
        self.fit_candidates(specs)

    def add_fit(self, fit: Fit) -> None:
        """Add or replace the candidate ``fit.spec``."""
        self.specs += [fit.spec] * (fit.spec not in self.specs)
        self.fits[fit.spec], self.scores[fit.spec] = fit, Score.from_fit(fit)
        self.problems.pop(fit.spec, None)
        self.drop_reasons.pop(fit.spec, None)

    def fit_candidates(self, specs: list[Mixture]) -> None:
        self.share_optima(
            self.run_tasks({spec: Task(spec, self.n_starts) for spec in specs}), self.specs
        )

    def finish_candidates(self) -> None:
        if is_auto(self.specs[0].resolved_structure.borrowing):
            self.finish_fits(self.rank_candidates())

    def finish_fits(self, specs: list[Mixture]) -> None:
        self.run_tasks(
            {s: FinishingTask(s, self.fits[s].detach_table(), s in self.exact_specs) for s in specs}
        )

    def share_optima(self, improved: set[Mixture], specs: list[Mixture]) -> None:
        """Fit each of ``specs`` from those neighbours that have improved, until none does."""
        for _ in range(MAX_ROUNDS):
            tasks = {
                spec: self.create_refit_task(spec, 0, starts)
                for spec in specs[::-1]
                if spec in self.fits and (starts := self.select_warm_starts(spec, improved))
            }
            if not (improved := self.run_tasks(tasks)):
                return

    def rank_candidates(self) -> list[Mixture]:
        """Return the fitted candidates, best first."""
        scores = {spec: self.scores[spec] for spec in self.specs if spec in self.fits}
        return rank_fits(scores, self.options.criterion, self.options.is_automatic)

    def create_refit_task(self, spec: Mixture, n_starts: int, starts: Iterable[Fit] = ()) -> Task:
        fit = self.fits[spec]
        neighbours = [f.detach_table() for f in (fit, *starts)]
        return Task(replace(spec, structure=fit.structure), n_starts, neighbours)

    def run_tasks(
        self, tasks: Mapping[Mixture, AnyTask], rivals: Mapping[Mixture, Task] | None = None
    ) -> set[Mixture]:
        """Return the candidates that improved. ``rivals`` are second tasks for candidates.

        Those run at the same time, but are applied last, so that their timing is irrelevant.
        """
        items = [*(rivals or {}).items(), *tasks.items()]
        self.bar.total += len(items)
        improved, deferred = set(), []
        for index, outcome in self.workers.iterate_results(fit_candidate, [t for _, t in items]):
            if index < len(items) - len(tasks):
                deferred.append((*items[index], outcome))
            elif self._apply_outcome(*items[index], outcome):
                improved.add(items[index][0])
            self.bar.update()
        return improved | {item[0] for item in deferred if self._apply_outcome(*item)}

    def _apply_outcome(
        self, spec: Mixture, task: AnyTask, outcome: Outcome | Message | WorkerCrashError
    ) -> bool:
        """Return whether the candidate has a new optimum."""
        if isinstance(outcome, WorkerCrashError):
            outcome = create_info(str(outcome), "worker_killed")
        if isinstance(outcome, Message):
            if spec not in self.fits:
                self.problems[spec] = outcome
            return False
        if isinstance(task, Task):
            return self._update_best_fit(spec, *outcome)
        self._add_estimate(spec, *outcome)
        return False

    def _add_estimate(
        self, spec: Mixture, estimate: PointEstimate, responsibilities: np.ndarray
    ) -> None:
        fit = replace(estimate, spec=spec).attach_table(self.table)
        # This fills the cached property, so that the pass over the rows stays in the worker.
        vars(fit)["responsibilities"] = responsibilities
        self.add_fit(fit)

    def _update_best_fit(
        self, spec: Mixture, estimate: PointEstimate, responsibilities: np.ndarray
    ) -> bool:
        is_new_optimum = True
        if current := self.fits.get(spec):
            gain = estimate.history[-1] - current.history[-1]
            if estimate.structure != current.structure:
                fit = estimate.attach_table(self.table)
                gain = self._compute_penalized_bic(current) - self._compute_penalized_bic(fit)
            is_better, is_new_optimum = gain > _MIN_GAIN, gain > self.min_gain
            if bool(current.collapsed) != bool(estimate.collapsed):
                # A warm start that is still collapsing has not reached an optimum of this model.
                is_better = is_new_optimum = bool(current.collapsed) and estimate.converged
            # More starts that reach the same optimum give it a fuller record.
            if not (is_better or (abs(gain) <= _MIN_GAIN and estimate.n_starts > current.n_starts)):
                return False
            if estimate.structure == current.structure:
                records = np.vstack([current.start_records, estimate.start_records])
                estimate = replace(estimate, start_records=records)
            if not is_new_optimum and estimate.n_starts_at_best < current.n_starts_at_best:
                kept = {name: getattr(current, name) for name in _OPTIMUM_RECORD}
                estimate = replace(estimate, **kept)
            estimate = replace(estimate, n_starts=current.n_starts + estimate.n_starts)
        self._add_estimate(spec, estimate, responsibilities)
        return is_new_optimum

    def _compute_penalized_bic(self, fit: Fit) -> float:
        edge_penalty = self.selector.choice_penalty if self.selector else 0.0
        return (
            fit.bic
            + compute_choice_penalty(fit.space)
            + edge_penalty * len(fit.structure.mask_edges)
        )

    def find_better_nested_fits(self, spec: Mixture, others: Iterable[Fit]) -> list[Fit]:
        """Return those that are nested in this candidate and yet have a higher likelihood."""
        current = self.fits[spec]
        return [
            f
            for f in others
            if (current.collapsed or f.log_likelihood > current.log_likelihood + 1e-6)
            and _contains_model(spec, f.spec)
            and current.structure.contains_structure(f.structure)
        ]

    def select_warm_starts(self, spec: Mixture, improved: set[Mixture]) -> list[Fit]:
        """Return new optima: the best of equal ``n_clusters``, and better ones of nested models."""
        others = [
            self.fits[s]
            for s in self.specs
            if s != spec and s in improved and not self.fits[s].collapsed
        ]
        others.sort(key=lambda fit: -fit.log_likelihood)
        nested = self.find_better_nested_fits(spec, others)
        # Dropping or retying slopes shifts the means, so a start needs the same slopes or none.
        similar = [
            f
            for f in others
            if f.spec.n_clusters == spec.n_clusters
            and f.spec.resolved_mechanism.slope in (None, spec.resolved_mechanism.slope)
        ]
        similar.sort(key=lambda fit: (fit.spec.covariance != spec.covariance, fit.bic))
        return list(dict.fromkeys(nested[:2] + similar[:2]))
