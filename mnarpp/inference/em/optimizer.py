"""Finding a specification's best optimum: which starts to try, and on how many of the rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mnarpp.data.subsampling import sample_stratified_rows
from mnarpp.data.table import EncodedTable
from mnarpp.data.table_cache import get_row_sample
from mnarpp.inference.em.effort import (
    ProvisionalStarts,
    WarmStarts,
    compute_provisional_tolerance,
    is_large_table,
)
from mnarpp.inference.em.initialization import create_outlying_start, create_split_start
from mnarpp.inference.em.iteration import EMResult
from mnarpp.inference.em.multistart import (
    INITIAL_SLOPE,
    MAX_ITERATIONS,
    OPTIMUM_TOLERANCE,
    MultiStart,
    RacingMultiStart,
    Start,
    find_distinct_runs,
    run_em_batch,
)
from mnarpp.inference.em.slope_initialization import get_probit_slopes, replace_slopes
from mnarpp.inference.shape_profiles import compute_shape_profiles
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.space import ParameterSpace
from mnarpp.spec.mechanism import PRESETS, Mechanism
from mnarpp.spec.mixture import Mixture

DEFAULT_N_STARTS = 40
#: On a table with over twice this many rows, the starts run on a sample of this many.
_SAMPLE_ROWS = 5_000
#: Races run on a quarter of the rows, up to this many cells, but on at least this many rows.
_MAX_RACE_CELLS, _MIN_RACE_ROWS = 30_000, 1_000


@dataclass(frozen=True)
class Solution:
    """The optima that were found on a table, best first."""

    objective: LogPosterior
    runs: list[EMResult]
    n_starts_at_best: int
    #: (start, 2): the standardized log-likelihood at which each ended, and whether it converged.
    start_records: np.ndarray


class Optimizer:
    """Optimizes one specification on one table by ``"map"`` or ``"ml"``, with any mechanism.

    With ``n_starts=None`` by maximum likelihood, and always with slopes, each preset nested in a
    mechanism is fitted first, exactly as it would be alone, so that the richer one cannot fit
    worse. With ``n_starts=0``, only the warm starts are run. :class:`ProvisionalStarts` as warm
    starts make the fit cheaper and less precise.
    """

    def __init__(
        self,
        spec: Mixture,
        table: EncodedTable,
        method: str,
        n_starts: int | None,
        seed: int,
        bar: Any,
    ) -> None:
        self.spec, self.table, self.method, self.seed, self.bar = spec, table, method, seed, bar
        self.n_starts = DEFAULT_N_STARTS if n_starts is None else n_starts
        has_slope = spec.resolved_mechanism.has_slopes
        self._fits_all_nested = method == "ml" and (n_starts is None or has_slope)
        self._solutions: dict[Mechanism, Solution] = {}
        #: The shape coordinates of all random starts.
        self._shapes: np.ndarray | None = None
        self._provisional: ProvisionalStarts | None = None

    def solve_mechanism(
        self, mechanism: Mechanism, warm_starts: WarmStarts | None = None
    ) -> Solution:
        self._fits_all_nested &= warm_starts is None
        if isinstance(warm_starts, ProvisionalStarts):
            # On a small table, a thorough search costs far more than its last iterations.
            is_thorough = warm_starts.perturbs and self.n_starts and not is_large_table(self.table)
            self._provisional = None if is_thorough else warm_starts
        if mechanism not in self._solutions:
            space = ParameterSpace(replace(self.spec, mechanism=mechanism), self.table.schema)
            self._solutions[mechanism] = self._solve_space(space, warm_starts)
        return self._solutions[mechanism]

    def _solve_space(self, space: ParameterSpace, warm_starts: WarmStarts | None) -> Solution:
        objective = LogPosterior(space, self.table, self.method)
        nested = warm_starts(space) if warm_starts else []
        candidates: list[tuple[Start, int]] = []
        dropped: list[EMResult] = []
        if self.n_starts:
            splits = (
                warm_starts.create_splits(space)
                if isinstance(warm_starts, ProvisionalStarts)
                else []
            )
            if self._shapes is None:
                known = nested or splits or [_create_marginal_start(space, self.table, self.seed)]
                self._shapes = known[0][space.shape_coordinates]
            nested += self._create_nested_starts(space)
            candidates, dropped = self._find_candidates(objective, splits)
        starts, multiplicities = zip(*candidates, *((x, 1) for x in nested), strict=True)
        tolerance = 1e-7 * max(1, self.table.total_weight / 1e3)
        if self._provisional:
            tolerance = compute_provisional_tolerance(self.table)
        runs = run_em_batch(objective, starts, MAX_ITERATIONS, tolerance, self.bar)
        # A nested fit that collapses under EM remains a candidate at its starting point.
        collapsed = [
            x for x, run in zip(nested, runs[len(candidates) :], strict=True) if run.collapsed
        ]
        runs += run_em_batch(objective, collapsed, 0, 0, self.bar)

        max_distance = max(OPTIMUM_TOLERANCE, 5 * tolerance * bool(self._provisional))
        order = find_distinct_runs(runs, max_distance)
        counts = [
            n * (abs(run.value - runs[order[0]].value) < max_distance)
            for n, run in zip(multiplicities, runs, strict=False)
        ]
        n_at_best = max(counts[: len(candidates)], default=0) + sum(counts[len(candidates) :])
        records = [(run.log_likelihood, run.converged) for run in runs[: len(starts)] + dropped]
        return Solution(objective, [runs[i] for i in order], max(n_at_best, 1), np.array(records))

    def _create_multistart(self, objective: LogPosterior) -> MultiStart:
        """Return an empty search, on a sample of the rows if that saves enough."""
        space, table, rng = objective.space, self.table, np.random.default_rng(self.seed)
        if self._provisional and is_large_table(table) and not space.has_slopes:
            n_rows = min(table.n_rows // 4, _MAX_RACE_CELLS // table.values.shape[1])
            # Doubling keeps the number of cached samples small.
            n_rows = max(n_rows, _MIN_RACE_ROWS)
            while n_rows < space.size:
                n_rows *= 2
            if table.n_rows > 2 * n_rows:
                objective = LogPosterior(
                    space, get_row_sample(table, n_rows, self.seed), self.method
                )
            arguments = objective, table.n_rows / objective.table.n_rows, rng, self.bar
            return RacingMultiStart(*arguments, min_gain=compute_provisional_tolerance(table))
        n_rows = max(_SAMPLE_ROWS * (4 if space.has_slopes else 1), 10 * space.size)
        if table.n_rows > 2 * n_rows:
            objective = LogPosterior(space, sample_stratified_rows(table, n_rows, rng), self.method)
        return MultiStart(objective, table.n_rows / objective.table.n_rows, rng, self.bar)

    def _find_candidates(
        self, objective: LogPosterior, splits: list[np.ndarray]
    ) -> tuple[list[tuple[Start, int]], list[EMResult]]:
        """Return the optima to finish, each with the starts that reached it, and the other runs."""
        search = self._create_multistart(objective)
        space, sample = objective.space, search.objective
        sample.initial[space.shape_coordinates] = self._shapes
        n_starts = (
            -(-self.n_starts // (4 if space.has_slopes else 1)) if space.n_clusters > 1 else 1
        )
        starts = search.create_random_starts(n_starts) + self._create_slope_starts(space)
        starts += [partial(create_split_start, x=x) for x in splits]
        starts += [partial(create_outlying_start, x=x) for x in splits[:1]]
        search.run_short_em(starts)
        if not self._provisional or self._provisional.perturbs:
            search.perturb_best_solution(n_starts)
        if space.has_free_slopes:
            search.flip_slopes()

        # Sampling error can reverse the order of optima, but only of those that are close.
        min_value = search.best.value - (10 if sample is objective else 15 * search.row_scale)
        indices = search.get_best_run_indices(
            1 + self._provisional.perturbs if self._provisional else 3
        )
        indices = [i for i in indices if not search.runs[i].value < min_value]
        candidates: list[tuple[Start, int]] = [
            (run if sample is objective else run.x, search.count_runs_at(run))
            for run in (search.runs[index] for index in indices)
        ]
        dropped = [run for index, run in enumerate(search.runs) if index not in indices]
        if sample is not objective:
            # A sample's log-likelihoods are shifted to agree with the table's at its best run.
            with objective.likelihood.use_available_cores():
                objective.evaluate_density(search.best.x, np.empty(space.size))
            shift = objective.log_likelihood - search.best.log_likelihood
            dropped = [
                run._replace(log_likelihood=run.log_likelihood + shift, converged=False)
                for run in dropped
            ]
        return candidates, dropped

    def _create_nested_starts(self, space: ParameterSpace) -> list[np.ndarray]:
        """Return the best fits of the nested mechanisms, or of this one with slopes of 0."""
        if not len(space.schema.incomplete):
            return []
        mechanism = space.spec.resolved_mechanism
        presets = PRESETS.values() if self._fits_all_nested else ()
        nested = [m for m in presets if m != mechanism and mechanism.contains_mechanism(m)]
        nested += [Mechanism(mechanism.intercept)] * bool(mechanism.free_slope)
        solutions = map(self.solve_mechanism, dict.fromkeys(nested))
        best_two = sorted(solutions, key=lambda solution: solution.runs[0].sort_key)[:2]
        return [_transfer_solution(solution, solution.runs[0], space) for solution in best_two]

    def _create_slope_starts(self, space: ParameterSpace) -> list[Start]:
        """Return optima without slopes, given all positive, all negative or the fixed slopes."""
        if not space.has_slopes:
            return []
        mechanism = space.spec.resolved_mechanism
        fixed = get_probit_slopes(space, space.missingness.create_offsets())
        initial = (
            [fixed + INITIAL_SLOPE, fixed - INITIAL_SLOPE] if mechanism.free_slope else [fixed]
        )
        tyings = dict.fromkeys([mechanism.intercept, "cluster*column"])
        return [
            _transfer_solution(solution, run, space, slopes)
            for solution in [self.solve_mechanism(Mechanism(tying)) for tying in tyings]
            for run in solution.runs[:2]
            for slopes in initial
        ]


def _create_marginal_start(space: ParameterSpace, table: EncodedTable, seed: int) -> np.ndarray:
    """Return the initial vector, with the transforms that suit a single cluster."""
    if not space.transforms:
        return space.layout.initial
    if table.n_rows > _SAMPLE_ROWS:
        table = get_row_sample(table, _SAMPLE_ROWS, seed)
    profiles = compute_shape_profiles(table, space.transformed, np.ones((table.n_rows, 1)), True)
    shapes = space.transforms.create_parameters(*profiles[:2, space.transformed])
    return space.unconstrain_parameters(space.constrain_vector(space.layout.initial) | shapes)


def _transfer_solution(
    solution: Solution, run: EMResult, space: ParameterSpace, slopes: np.ndarray | None = None
) -> np.ndarray:
    """Return a run's optimum as a vector of another mechanism's space, optionally with slopes."""
    parameters = solution.objective.space.constrain_vector(run.x)
    if slopes is not None:
        parameters = replace_slopes(space, parameters, slopes)
    return space.unconstrain_parameters(parameters)
