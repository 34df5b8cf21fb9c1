"""Multi-start EM on one objective: many short runs, of which the best are continued."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mnarpp.inference.em.initialization import StartGenerator
from mnarpp.inference.em.iteration import EMResult, run_em
from mnarpp.inference.em.slope_initialization import get_probit_slopes, replace_slopes
from mnarpp.kernel.records import WITH_SLOPE
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.parallel import count_available_cores, map_with_resources
from mnarpp.spec.mechanism import EFFECTS

SHORT_ITERATIONS, MEDIUM_ITERATIONS, MAX_ITERATIONS = 20, 100, 3000
#: Objectives closer than this belong to the same optimum.
OPTIMUM_TOLERANCE = 0.02
#: The magnitude of the slopes that starts try, per standard deviation on the probit scale.
INITIAL_SLOPE = 1.5
_MAX_ROUNDS = 4
#: The iterations of each stage of a race, after which half of the runs are stopped.
_RACE_ITERATIONS = (4, 6, 12)

type Start = np.ndarray | EMResult | Callable[[LogPosterior], np.ndarray]


def run_em_batch(
    objective: LogPosterior,
    starts: Sequence[Start],
    max_iterations: int,
    tolerance: float,
    bar: Any,
) -> list[EMResult]:
    """Run EM on all cores, from vectors, functions that make one, or runs to continue."""

    def run_start(own: LogPosterior, start: Start) -> EMResult:
        if isinstance(start, EMResult):
            continued = run_em(own, start.x, max_iterations, tolerance)
            return continued._replace(history=start.history[:-1] + continued.history)
        if isinstance(start, np.ndarray):
            return run_em(own, start, max_iterations, tolerance)
        return run_em(own, start(own), max_iterations, tolerance, n_plain_steps=3)

    bar.total += len(starts)
    cores = count_available_cores() if objective.likelihood.benefits_from_threads else 1
    cores = max(1, min(cores, len(starts)))
    copies = [objective, *(objective.copy_for_thread() for _ in range(cores - 1))]
    return map_with_resources(run_start, copies, starts, bar)


def find_distinct_runs(runs: Sequence[EMResult], tolerance: float) -> list[int]:
    """Return the indices of runs from best to worst, without those that repeat the previous one."""
    indices: list[int] = []
    for index in sorted(range(len(runs)), key=lambda i: runs[i].sort_key):
        run, last = runs[index], runs[indices[-1]] if indices else None
        if (
            last is None
            or run.collapsed != last.collapsed
            or not last.value - run.value < tolerance
        ):
            indices.append(index)
    return indices


class MultiStart:
    """The runs made so far on one objective.

    ``row_scale`` is how many rows each of the objective's represents, which scales tolerances.
    """

    #: The most rounds of perturbations.
    max_rounds = _MAX_ROUNDS

    def __init__(
        self, objective: LogPosterior, row_scale: float, rng: np.random.Generator, bar: Any
    ) -> None:
        self.objective, self.row_scale, self.rng, self.bar = objective, row_scale, rng, bar
        self.tolerance = OPTIMUM_TOLERANCE * row_scale
        #: The gain at which a run stops.
        self.min_gain = 1e-3 * row_scale
        self.runs: list[EMResult] = []

    @property
    def best(self) -> EMResult:
        return min(self.runs, key=lambda run: run.sort_key)

    def get_best_run_indices(self, n: int) -> list[int]:
        return find_distinct_runs(self.runs, self.tolerance)[:n]

    def count_runs_at(self, run: EMResult) -> int:
        return sum(abs(other.value - run.value) < 5 * self.tolerance for other in self.runs)

    def run_short_em(self, starts: Sequence[Start]) -> None:
        """Run each start briefly, the best quarter further, and the best one to convergence."""
        self.runs += self._run_starts(
            starts, SHORT_ITERATIONS * (1 + self.objective.space.has_slopes)
        )
        self._continue_runs(self.get_best_run_indices(max(3, len(starts) // 4)), MEDIUM_ITERATIONS)
        self._continue_best_run()

    def _continue_best_run(self) -> None:
        # The best run may still collapse, and be replaced by one that has not converged.
        while self._continue_runs(self.get_best_run_indices(1), MAX_ITERATIONS):
            pass

    def create_random_starts(self, n_starts: int) -> list[Start]:
        generator = StartGenerator(self.objective, n_starts, self.rng)
        return [partial(generator.create_start, index=index) for index in range(n_starts)]

    def perturb_best_solution(self, n_starts: int) -> None:
        """If the starts disagree, search around the best for as long as that improves it."""
        for _ in range(self.max_rounds if self.objective.space.n_clusters > 1 else 0):
            best = self.best
            if best.sort_key[0]:
                self.run_short_em(self.create_random_starts(n_starts))
                continue
            if 2 * self.count_runs_at(best) >= n_starts:
                return
            create_start = partial(
                StartGenerator(self.objective, n_starts, self.rng).create_perturbed_start,
                responsibilities=self.objective.compute_responsibilities(best.x),
            )
            self.run_short_em([partial(create_start, index=index) for index in range(n_starts)])
            if not self._has_improved_on(best):
                return

    def flip_slopes(self) -> None:
        """Try the other sign for each slope in turn, since each sign has its own optimum."""
        space = self.objective.space
        columns = np.flatnonzero(space.mask_modes == WITH_SLOPE).tolist()
        groups: list[tuple[slice, int]] = [(slice(None), j) for j in columns]
        effects = EFFECTS[space.spec.resolved_mechanism.free_slope or ""]
        if "interaction" in effects and space.n_clusters > 1:
            groups += [(slice(k, k + 1), j) for j in columns for k in range(space.n_clusters)]
        n_unimproved = 0
        for group in groups * _MAX_ROUNDS:
            best, starts = self.best, []
            parameters = space.constrain_vector(best.x)
            slopes = get_probit_slopes(space, parameters)
            current = slopes[group].mean()
            for sign in (-1, 1) if abs(current) < INITIAL_SLOPE / 2 else (-np.sign(current),):
                slopes[group] = sign * INITIAL_SLOPE
                starts.append(
                    space.unconstrain_parameters(replace_slopes(space, parameters, slopes))
                )
            self.runs += self._run_starts(starts, MEDIUM_ITERATIONS)
            n_unimproved = 0 if self._has_improved_on(best) else n_unimproved + 1
            if n_unimproved == len(groups):
                return

    def _has_improved_on(self, run: EMResult) -> bool:
        best = self.best
        return best.sort_key < run.sort_key and abs(best.value - run.value) > self.tolerance

    def _run_starts(self, starts: Sequence[Start], max_iterations: int) -> list[EMResult]:
        return run_em_batch(self.objective, starts, max_iterations, self.min_gain, self.bar)

    def _continue_runs(self, indices: list[int], max_iterations: int) -> bool:
        """Continue those of these runs that are unfinished; return whether any took a step."""
        before = {
            index: run
            for index in indices
            if not (run := self.runs[index]).converged and len(run.history) < MAX_ITERATIONS
        }
        for index, run in zip(
            before, self._run_starts([*before.values()], max_iterations), strict=True
        ):
            self.runs[index] = run
        return any(len(self.runs[i].history) > len(run.history) for i, run in before.items())


class RacingMultiStart(MultiStart):
    """Stops the worse half of the runs after each stage (successive halving)."""

    max_rounds = 2

    def __init__(self, *arguments: Any, min_gain: float) -> None:
        super().__init__(*arguments)
        self.min_gain, self.tolerance = min_gain, max(self.tolerance, min_gain)

    def run_short_em(self, starts: Sequence[Start]) -> None:
        indices = list(range(len(self.runs), len(self.runs) + len(starts)))
        self.runs += self._run_starts(starts, _RACE_ITERATIONS[0])
        for max_iterations in _RACE_ITERATIONS[1:]:
            indices.sort(key=lambda index: self.runs[index].sort_key)
            indices = indices[: -(-len(indices) // 2)]
            self._continue_runs(indices, max_iterations)
        self._continue_best_run()
