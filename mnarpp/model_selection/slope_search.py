"""Adding candidates with slopes to a finished search."""

import math
from collections.abc import Hashable
from dataclasses import replace

from mnarpp.inference.em.estimation import fit_table
from mnarpp.inference.structure.extension_search import select_extensions
from mnarpp.inference.structure.extrapolation import find_unsupported_slopes
from mnarpp.inference.structure.slope_selection import (
    SlopeSelection,
    SlopeSelector,
    check_undecided_slope,
)
from mnarpp.inference.structure.trials import Trial, create_selection_table
from mnarpp.messages import Message
from mnarpp.model_selection.grid_search import GridSearch
from mnarpp.results.fit import Fit
from mnarpp.spec.mixture import Mixture

#: On a large table, a smaller model with slopes is not fitted if its trial is this far behind.
_MAX_DEFICIT = 200.0


def add_sloped_candidates(search: GridSearch) -> list[Message]:
    """Try slopes in the best candidate, and return notes on the columns that remain undecided.

    If it gains a slope, so may the best with one cluster fewer, which the slope may replace.
    """
    ranked = search.rank_candidates()
    if not ranked or (best := search.fits[ranked[0]]).collapsed:
        return []
    table = create_selection_table(search.table, best.seed)
    selector = SlopeSelector(search.selector.choice_penalty if search.selector else 0.0)
    smaller = [spec for spec in ranked if spec.n_clusters == best.spec.n_clusters - 1]
    selections: dict[Mixture, SlopeSelection] = {}
    columns: list[Hashable] = []
    max_bic = math.inf
    for spec in [ranked[0], *smaller[:1]]:
        fit = search.fits[spec]
        selection = selector.select_slopes(base := Trial.from_fit(fit, table), columns)
        while selection.best is not base and selection.best.bic < max_bic:
            sloped = _fit_selection(selection.best, fit)
            # A steep slope converges slowly, so its trial can be far from this optimum.
            final = Trial.from_fit(sloped, table)
            if not (unsupported := find_unsupported_slopes(final)):
                break
            selector.refused |= dict.fromkeys(unsupported, final)
            selection = selector.select_slopes(base, selection.columns)
        else:
            selections[spec] = SlopeSelection(base, selection.undecided)
            break
        # If the criterion does not follow BIC, these columns are undecided too.
        names = sloped.spec.resolved_mechanism.self_masked
        selections[spec] = SlopeSelection(base, dict.fromkeys(names, selection.best))
        spec = replace(spec, mechanism=sloped.spec.mechanism)
        search.add_fit(replace(sloped, spec=spec))
        search.exact_specs.add(spec)
        selections[spec] = selection
        if base.relies_on_scores:
            columns = selection.columns
            entropy = (sloped.icl - sloped.bic) * table.total_weight / fit.table.total_weight
            max_bic = selection.best.bic + entropy + _MAX_DEFICIT

    winner = search.rank_candidates()[0]
    trial, undecided = selections.get(winner, (base, {}))
    notes = [n for name, t in undecided.items() for n in check_undecided_slope(name, trial, t)]
    if notes:
        search.add_fit(replace(search.fits[winner], notes=(*search.fits[winner].notes, *notes)))
    return notes


def _fit_selection(trial: Trial, source: Fit) -> Fit:
    """Revise the extensions that ``source`` leaves to the data, and fit the whole table."""
    revised = select_extensions(trial, source.spec.resolved_structure)
    arguments = source.table, source.method, 0, source.seed, False
    return fit_table(revised.space.spec, *arguments, revised.create_warm_starts)
