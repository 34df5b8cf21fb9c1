"""Selecting, column by column, where missingness depends on the missing value itself."""

import math
from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mnarpp.inference.em.multistart import INITIAL_SLOPE
from mnarpp.inference.em.slope_initialization import get_probit_slopes, replace_slopes
from mnarpp.inference.structure.extrapolation import find_unsupported_slopes
from mnarpp.inference.structure.trials import (
    DECISIVE_GAIN,
    Trial,
    compute_choice_penalty,
    get_sort_key,
)
from mnarpp.messages import Message, create_info
from mnarpp.model.space import ParameterSpace
from mnarpp.parallel import WorkerPool, count_available_cores
from mnarpp.results.imputation import compute_expected_values
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.spec.mechanism import Mechanism
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import Structure

#: A column is tried if its imputed and observed values differ by this many standard errors, or if
#: it has a transform and this share of missing values.
_MIN_Z_SCORE, _MIN_MISSING_SHARE = 2.5, 0.1
_MAX_COLUMNS = 10
#: A first, short run is abandoned if it is this far behind in BIC.
_SHORT_ITERATIONS, _MAX_ITERATIONS, _MAX_DEFICIT = 15, 150, 60.0
#: A smaller change in a column's mean, in its standard deviations, is not reported.
_MIN_MEAN_SHIFT = 0.05


class SlopeSelection(NamedTuple):
    best: Trial
    #: For each column that the data leave undecided, the best model in which it has a slope.
    undecided: dict[Hashable, Trial]

    @property
    def columns(self) -> list[Hashable]:
        """Those that were not rejected."""
        return [*self.best.space.spec.resolved_mechanism.self_masked, *self.undecided]


class SlopeSelector:
    """A column's slope replaces its cluster effects and its numeric predictors of missingness.

    ``edge_penalty`` is what a predictor pays for having been chosen.
    """

    def __init__(self, edge_penalty: float) -> None:
        self.edge_penalty = edge_penalty
        #: The columns whose slopes leave any slope unsupported, each with that model.
        self.refused: dict[Hashable, Trial] = {}

    def select_slopes(self, base: Trial, columns: Collection[Hashable] = ()) -> SlopeSelection:
        """Add each supported slope that lowers BIC decisively, in ``columns`` if given."""
        best, signs, cores = base, _find_candidates(base), count_available_cores()
        pending = [
            name for name in signs if name in (columns or signs) and name not in self.refused
        ]
        undecided: dict[Hashable, Trial] = {}

        def try_column(_: None, name: Hashable) -> Trial:
            return self._add_slope(best, name, signs[name])

        with WorkerPool(None, cores=cores) as pool:
            while pending:
                # The trials after an accepted one are discarded, so the cores change no result.
                for trial in pool.map(try_column, pending[:cores]):
                    name = pending.pop(0)
                    gain = self._compute_criterion(best) - self._compute_criterion(trial)
                    if gain > DECISIVE_GAIN and find_unsupported_slopes(trial):
                        self.refused[name] = trial
                    elif gain > DECISIVE_GAIN:
                        best, pending, undecided = trial, [*pending, *undecided], {}
                        break
                    elif gain > -DECISIVE_GAIN:
                        undecided[name] = trial
        best = best if best is base else self._simplify_intercepts(best)
        return SlopeSelection(best, undecided | self.refused)

    def _compute_criterion(self, trial: Trial) -> float:
        is_collapsed, bic = get_sort_key(trial)
        n_edges = len(trial.space.structure.mask_edges)
        return math.inf if is_collapsed else bic + self.edge_penalty * n_edges

    def _compute_max_bic(self, space: ParameterSpace, max_criterion: float) -> float:
        n_edges = len(space.structure.mask_edges)
        return max_criterion - compute_choice_penalty(space) - self.edge_penalty * n_edges

    def _simplify_model(self, trial: Trial, spec: Mixture) -> Trial:
        """Return the fit of ``spec`` from ``trial`` if it is as good, and otherwise ``trial``."""
        objective, max_criterion = (
            trial.create_objective(spec),
            self._compute_criterion(trial) + 0.1,
        )
        x = objective.space.transfer_parameters(trial.parameters, trial.space)
        max_bic = self._compute_max_bic(objective.space, max_criterion)
        other = Trial.from_start(objective, x, _MAX_ITERATIONS // 5, max_bic)
        if self._compute_criterion(other) < max_criterion + _MAX_DEFICIT:
            other = Trial.from_start(objective, other.x, _MAX_ITERATIONS)
        return other if self._compute_criterion(other) < max_criterion else trial

    def _add_slope(self, current: Trial, name: Hashable, sign: float) -> Trial:
        """Return the best model with this slope: beside the column's transform, or in its place."""
        space, structure = current.space, current.space.structure
        schema, mechanism = space.schema, space.spec.resolved_mechanism
        continuous = schema.get_names(schema.continuous)
        structure = structure.replace_edges(
            edge._replace(uses_value=False)
            if edge.column == name and edge.predictor in continuous
            else edge
            for edge in structure.mask_edges
        )
        names = [other for other in continuous if other in (*mechanism.self_masked, name)]
        spec = replace(space.spec, mechanism=replace(mechanism, self_masked=names))
        slopes = get_probit_slopes(space, current.parameters)
        slopes[:, continuous.index(name)] = sign * INITIAL_SLOPE
        max_criterion = self._compute_criterion(current) + _MAX_DEFICIT

        def run_trial(structure: Structure) -> Trial:
            objective = current.create_objective(replace(spec, structure=structure))
            parameters = replace_slopes(objective.space, current.parameters, slopes)
            x = objective.space.transfer_parameters(parameters, space)
            max_bic = self._compute_max_bic(objective.space, max_criterion)
            trial = Trial.from_start(objective, x, _SHORT_ITERATIONS, max_bic)
            if self._compute_criterion(trial) > max_criterion:
                return trial
            trial = Trial.from_start(objective, trial.x, _MAX_ITERATIONS)
            edges = [edge for edge in trial.space.structure.mask_edges if edge.column != name]
            if len(edges) == len(trial.space.structure.mask_edges):
                return trial
            unpredicted = replace(spec, structure=structure.replace_edges(edges))
            return self._simplify_model(trial, unpredicted)

        others = [other for other in structure.transformed_columns if other != name]
        beside = run_trial(structure)
        # The model without the transform is nested in that one.
        is_hopeless = self._compute_criterion(beside) > max_criterion + _MAX_DEFICIT
        if name not in structure.transformed_columns or (is_hopeless and beside.relies_on_scores):
            return beside
        instead = run_trial(replace(structure, transforms=others))
        return min(beside, instead, key=self._compute_criterion)

    def _simplify_intercepts(self, trial: Trial) -> Trial:
        """Drop the other columns' cluster effects, if those served only the columns with slopes."""
        spec = trial.space.spec
        mechanism = Mechanism("column", self_masked=spec.resolved_mechanism.self_masked)
        return self._simplify_model(trial, replace(spec, mechanism=mechanism))


def _find_candidates(trial: Trial) -> dict[Hashable, float]:
    """Return the columns to try, most promising first, each with the sign of its slope."""
    space, table = trial.space, trial.objective.table
    if (family := space.gaussian) is None:
        return {}
    flat = space.layout.constrain_coordinates(trial.x)[1]
    rows, cells = (
        trial.objective.likelihood.compute_rows(flat, None, True),
        family.find_missing_cells(table),
    )
    standardized = (table.values[:, family.indices] - family.centres) / family.scales
    values = family.transform_standardized(trial.parameters, standardized)
    values[cells[:2]] = (rows.cell_moments[0] * rows.component_responsibilities[cells.rows].T).sum(
        0
    )
    skews, scores = np.ravel(family.get_shapes(trial.parameters).skews), {}
    for j, column in enumerate(family.columns):
        is_missing = table.mask[:, family.indices[j]]
        groups = table.row_weights * [is_missing, ~is_missing]
        is_excluded = column.is_censored or column.name in space.spec.ignorable
        # A slope would change what the prior of a missing rate means.
        is_excluded |= column.name in space.spec.priors.missing_rates
        if is_excluded or not (sizes := groups.sum(axis=1)).all():
            continue
        sd = np.sqrt(np.cov(values[:, j], aweights=groups[1], ddof=0))
        z = np.subtract(*(groups @ values[:, j] / sizes)) / (sd * np.sqrt((1 / sizes).sum()))
        if abs(z) > _MIN_Z_SCORE:
            scores[column.name] = z
        elif skews[j] and sizes[0] > _MIN_MISSING_SHARE * table.total_weight:
            # Missing high values shorten the upper tail.
            scores[column.name] = -np.tanh(skews[j])
    ranked = sorted(scores, key=lambda name: -round(abs(scores[name]), 6))[:_MAX_COLUMNS]
    return {name: float(np.sign(scores[name])) for name in ranked}


def check_undecided_slope(name: Hashable, without: Trial, sloped: Trial) -> list[Message]:
    """Give the column's mean under two models that the data cannot tell apart."""
    table = without.objective.table
    j = table.schema.names.index(name)
    observed = table.schema.columns[j].transform.untransform_values(table.values[:, j])
    means = []
    for trial in (without, sloped):
        draws = ParameterDraws.from_point(
            trial.space, trial.space.compute_variables(trial.x, table)
        )
        filled = np.fmax(observed, compute_expected_values(draws, table)[:, j])
        means.append(float(np.average(filled, weights=table.row_weights)))
    (mean, mean_with_slope), difference = means, abs(means[1] - means[0])
    sd = np.sqrt(
        np.cov(np.nan_to_num(observed), aweights=table.row_weights * ~table.missing[:, j], ddof=0)
    )
    if not difference > _MIN_MEAN_SHIFT * sd:
        return []
    spec, column = f"z,.{max(0, 1 - math.floor(math.log10(difference)))}f", name
    text = (
        t"The data cannot tell whether {column!r} is missing because of its own value. Its mean "
        t"over all rows is {mean:{spec}} if not, as this model has it, and "
        t"{mean_with_slope:{spec}} if so. See mp.sensitivity."
    )
    return [create_info(text, "undecided_slope")]
