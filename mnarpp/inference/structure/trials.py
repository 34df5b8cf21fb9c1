"""Short EM runs from a neighbouring model's optimum, by which extensions are compared."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.data.table_cache import get_row_sample
from mnarpp.inference.em.effort import compute_provisional_tolerance, is_large_table
from mnarpp.inference.em.iteration import EMResult, run_em
from mnarpp.model.declarations import Arrays
from mnarpp.model.direct_graph import find_parent_candidates
from mnarpp.model.learned_transforms import find_transformable_columns
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.space import ParameterSpace
from mnarpp.results.fit import Fit
from mnarpp.spec.mixture import Mixture

#: Larger tables are sampled, and then have the power of their sample.
_MAX_ROWS, _MAX_CELLS, _MIN_ROWS = 20_000, 200_000, 2_000
#: Trials stop at the gain of a provisional fit, but never at more than this.
_MAX_TOLERANCE = 1.0
_FIRST_ITERATIONS, _MAX_REMOVAL_ITERATIONS = 3, 20
#: From this many cells, scores alone decide which extensions stay, without a trial for each.
_MIN_SCORED_CELLS = 100_000
#: A difference in BIC that is very strong evidence (Kass and Raftery, 1995).
DECISIVE_GAIN = 10.0


def create_selection_table(table: EncodedTable, seed: int) -> EncodedTable:
    """Return the rows that trials use, with weights that sum to their effective number."""
    n_rows = min(_MAX_ROWS, max(_MAX_CELLS // len(table.schema.columns), _MIN_ROWS))
    size = table.effective_weights.sum()
    if table.n_rows > n_rows:
        table, size = get_row_sample(table, n_rows, seed), min(size, n_rows)
    if size == table.total_weight:
        return table
    return replace(table, row_weights=table.row_weights * (size / table.total_weight))


@dataclass(frozen=True, eq=False)
class Trial:
    """A model near its optimum on a selection table."""

    objective: LogPosterior
    x: np.ndarray
    collapsed: bool
    #: On the standardized scale, which all models of a table share. Infinite after a failure.
    bic: float

    @classmethod
    def from_fit(cls, fit: Fit, table: EncodedTable) -> Trial:
        objective = LogPosterior(fit.space, table, "map" if fit.method == "map" else "ml")
        is_optimal = table is fit.table and not (objective.has_borrowing or is_large_table(table))
        max_iterations = 0 if is_optimal else 50
        return cls.from_start(objective, fit.space.compute_vector(fit.arrays), max_iterations)

    @classmethod
    def from_start(
        cls, objective: LogPosterior, x: np.ndarray, max_iterations: int, max_bic: float = math.inf
    ) -> Trial:
        """Run EM, but only while its gains could bring the BIC below ``max_bic`` in time."""
        if objective.has_borrowing:
            # A cluster that seldom shows a column must not stand in for that column's tail.
            objective.estimate_borrowing(x, is_tied=True)
        tolerance = min(compute_provisional_tolerance(objective.table), _MAX_TOLERANCE)
        penalty = objective.space.size * math.log(objective.table.total_weight)
        if max_bic < math.inf:
            run = _run_em_towards(objective, x, max_iterations, tolerance, (penalty - max_bic) / 2)
        else:
            run = run_em(objective, x, max_iterations, tolerance)
        bic = penalty - 2 * objective.log_likelihood
        return cls(objective, run.x, run.collapsed, bic if math.isfinite(bic) else math.inf)

    @property
    def space(self) -> ParameterSpace:
        return self.objective.space

    @property
    def relies_on_scores(self) -> bool:
        """Whether the table is so large that approximate gains replace the trials of removals."""
        return self.objective.table.values.size >= _MIN_SCORED_CELLS

    @cached_property
    def parameters(self) -> Arrays:
        return self.space.constrain_vector(self.x)

    @cached_property
    def responsibilities(self) -> np.ndarray:
        return self.objective.compute_responsibilities(self.x)

    def create_objective(self, spec: Mixture) -> LogPosterior:
        """Return the objective of another model on the same rows."""
        table = self.objective.table
        return LogPosterior(ParameterSpace(spec, table.schema), table, self.objective.method)

    def refit_model(
        self, spec: Mixture, max_iterations: int, shapes: np.ndarray | None = None
    ) -> Trial:
        """Fit another model from this optimum. ``transfer_parameters`` describes ``shapes``."""
        objective = self.create_objective(spec)
        x = objective.space.transfer_parameters(self.parameters, self.space, shapes)
        return Trial.from_start(objective, x, max_iterations)

    def try_removal(self, spec: Mixture) -> Trial:
        """Return the better of this model and ``spec``, which lacks one of its extensions."""
        objective = self.create_objective(spec)
        x = objective.space.transfer_parameters(self.parameters, self.space)
        max_bic = get_sort_key(self)[1] - compute_choice_penalty(objective.space)
        trial = Trial.from_start(
            objective, x, _MAX_REMOVAL_ITERATIONS, math.inf if self.collapsed else max_bic
        )
        return min(self, trial, key=get_sort_key)

    def create_warm_starts(self, space: ParameterSpace) -> list[np.ndarray]:
        return [space.transfer_parameters(self.parameters, self.space)]


def _run_em_towards(
    objective: LogPosterior, x: np.ndarray, max_iterations: int, tolerance: float, target: float
) -> EMResult:
    """Stop once the remaining iterations, at the last gain, cannot reach a log-likelihood."""
    run = run_em(objective, x, _FIRST_ITERATIONS, tolerance)
    n_remaining, is_final = max_iterations - _FIRST_ITERATIONS, run.converged
    while not is_final and n_remaining > 0 and len(run.history) > 1:
        min_gain = max(tolerance, (target - run.log_likelihood) / n_remaining)
        if run.history[-1] - run.history[-2] < min_gain > tolerance:
            break
        run, is_final = run_em(objective, run.x, n_remaining, min_gain), min_gain == tolerance
        n_remaining -= len(run.history) - 1
    return run


def compute_transform_penalty(space: ParameterSpace) -> float:
    """Return what a transform pays, beyond BIC, for having been chosen among the columns."""
    return 2 * math.log(max(len(find_transformable_columns(space.schema)), 1))


def compute_edge_penalty(space: ParameterSpace) -> float:
    """Return what a direct effect pays, beyond BIC, for having been chosen among the pairs."""
    n_parents, n_gaussian = len(find_parent_candidates(space.schema)), len(space.schema.continuous)
    return 2 * math.log(max(n_parents * ((n_parents - 1) / 2 + n_gaussian), 1))


def compute_choice_penalty(space: ParameterSpace) -> float:
    transforms = compute_transform_penalty(space) * len(space.transformed)
    return transforms + compute_edge_penalty(space) * len(space.direct_edges)


def get_sort_key(trial: Trial, shift: float = 0.0) -> tuple[bool, float]:
    return trial.collapsed, trial.bic + compute_choice_penalty(trial.space) + shift
