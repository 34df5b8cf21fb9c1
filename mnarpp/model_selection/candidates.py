"""Fitting one candidate of a search, in a worker."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.inference.em.effort import ProvisionalStarts
from mnarpp.inference.em.estimation import fit_table, start_from_fits
from mnarpp.inference.em.provisional import finish_fit
from mnarpp.inference.structure.automatic import fit_with_structure
from mnarpp.inference.structure.borrowing_selection import select_borrowing
from mnarpp.inference.structure.extension_search import has_open_extensions, revise_extensions
from mnarpp.inference.structure.predictor_search import PredictorSearch
from mnarpp.inference.structure.predictor_selection import PredictorSelector
from mnarpp.inference.structure.trials import create_selection_table
from mnarpp.messages import Message, create_info
from mnarpp.model.declarations import Arrays
from mnarpp.model.space import ParameterSpace, permute_clusters
from mnarpp.results.fit import Fit, PointEstimate
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import Structure

#: Only this many of a parent's clusters, the largest, are split.
_MAX_SPLITS = 6


@dataclass(frozen=True)
class SearchContext:
    """The inputs that all tasks share. ``selector`` is None if it found no predictor."""

    table: EncodedTable
    method: str
    seed: int
    selector: PredictorSelector | None
    #: Whether fits are provisional until a ``FinishingTask``.
    is_provisional: bool


class Task(NamedTuple):
    """A fit from random starts and from neighbours. A structure left to the data is selected."""

    spec: Mixture
    n_starts: int
    neighbours: Sequence[PointEstimate] = ()
    #: If given, the extensions that this leaves to the data are selected again after the fit.
    requested: Structure | None = None
    #: A fit whose extensions are tried first.
    donor: PointEstimate | None = None
    #: A fit with fewer clusters. The starts include its splits, and the best is not perturbed.
    parent: PointEstimate | None = None


class FinishingTask(NamedTuple):
    """Continues a fit to convergence, and selects its borrowing if ``spec`` allows."""

    spec: Mixture
    estimate: PointEstimate
    is_exact: bool


type AnyTask = Task | FinishingTask
#: A fit without its table, to avoid transferring it, and its (row, cluster) responsibilities.
type Outcome = tuple[PointEstimate, np.ndarray]


def fit_candidate(context: SearchContext, task: AnyTask) -> Outcome | Message:
    """Return the task's fit, or the reason for failure."""
    try:
        if isinstance(task, Task):
            fit = _run_task(context, task)
        else:
            fit = task.estimate.attach_table(context.table)
            fit = finish_fit(fit) if context.is_provisional and not task.is_exact else fit
            fit = select_borrowing(fit, task.spec.resolved_structure)
        return fit.detach_table(), fit.responsibilities
    except InputError as error:
        return error.message
    except (ArithmeticError, MemoryError, np.linalg.LinAlgError) as error:
        return create_info(str(error) or type(error).__name__, "numerical_failure")


def _run_task(context: SearchContext, task: Task) -> Fit:
    spec, table, structure = task.spec, context.table, task.spec.resolved_structure
    arguments = table, context.method, task.n_starts, context.seed, False
    if structure.is_automatic or task.requested:
        sample = create_selection_table(table, context.seed)
        if context.is_provisional and table.n_rows > 2 * sample.n_rows:
            # The selection's intermediate fits need only the rows that its trials use.
            fit = _run_task(replace(context, table=sample), task)
            starts = ProvisionalStarts(start_from_fits(fit))
            return fit_table(fit.space.spec, table, context.method, 0, context.seed, False, starts)
    if structure.is_automatic:
        if structure.selects_predictors and context.selector is None:
            structure = structure.replace_edges(())
        # The search selects the borrowing last, when it has each candidate's optimum.
        spec = replace(spec, structure=replace(structure, borrowing=structure.borrowing_columns))
        return fit_with_structure(spec, *arguments, context.selector, context.is_provisional)

    def create_warm_starts(space: ParameterSpace) -> list[np.ndarray]:
        return [_transfer_estimate(other, space, [0])[0] for other in task.neighbours]

    def create_splits(space: ParameterSpace) -> list[np.ndarray]:
        if not task.parent:
            return []
        clusters = range(min(task.parent.spec.n_clusters, _MAX_SPLITS))
        return _transfer_estimate(task.parent, space, clusters)

    starts = ProvisionalStarts(create_warm_starts, create_splits, perturbs=not task.parent)
    fit = fit_table(spec, *arguments, starts if context.is_provisional else create_warm_starts)
    if (requested := task.requested) is None:
        return fit
    if requested.selects_predictors and context.selector:
        fit = PredictorSearch(fit, context.selector, False).revise_predictors(fit)
    if not has_open_extensions(requested, table.schema):
        return fit
    donor = task.donor.attach_table(table) if task.donor else None
    return revise_extensions(fit, requested, task.n_starts, donor=donor)


def _transfer_estimate(
    estimate: PointEstimate, space: ParameterSpace, clusters: Iterable[int]
) -> list[np.ndarray]:
    """Return a vector of ``space`` for each of ``clusters``, which is copied as often as needed."""
    source, indices = space, np.arange(estimate.spec.n_clusters)
    if estimate.structure != space.structure:
        source = ParameterSpace(replace(space.spec, structure=estimate.structure), space.schema)
    rotations = (permute_clusters(estimate.arrays, np.roll(indices, -k)) for k in clusters)
    return [
        space.compute_vector(split_largest_cluster(arrays, space.n_clusters), source)
        for arrays in rotations
    ]


def split_largest_cluster(arrays: Arrays, n_clusters: int) -> Arrays:
    """Return the same mixture with ``n_clusters``, by splitting its largest cluster equally."""
    n_copies = n_clusters - len(arrays["weights"]) + 1
    source = np.maximum(np.arange(n_clusters) - n_copies + 1, 0)
    split = {name: array[source] for name, array in arrays.items()}
    split["weights"][:n_copies] /= n_copies
    if "coefficients" in split:
        split["coefficients"][:n_copies, 0] -= np.log(n_copies)
    return split
