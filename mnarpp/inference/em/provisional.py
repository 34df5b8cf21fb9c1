"""Fits that are precise enough to compare models, and completing those that are kept."""

from dataclasses import replace

import numpy as np

from mnarpp.inference.em.effort import ProvisionalStarts, WarmStarts, create_no_starts
from mnarpp.inference.em.estimation import fit_table, start_from_fits
from mnarpp.results.fit import Fit
from mnarpp.spec.mixture import Mixture

#: The notes on how the solution was found, which a refit from it cannot produce.
_SEARCH_NOTES = ("single_best_start", "undecided_slope")


def refit_provisionally(
    source: Fit,
    spec: Mixture,
    n_starts: int,
    warm_starts: WarmStarts = create_no_starts,
    progress: bool = False,
) -> Fit:
    """Fit ``spec`` with the table, method and seed of ``source``."""
    starts = ProvisionalStarts(warm_starts)
    return fit_table(spec, source.table, source.method, n_starts, source.seed, progress, starts)


def finish_fit(fit: Fit) -> Fit:
    """Continue a provisional fit to convergence."""
    starts = start_from_fits(fit)
    refit = fit_table(fit.space.spec, fit.table, fit.method, 0, fit.seed, False, starts)
    records = fit.start_records.copy()
    records[np.nanargmin(np.abs(records[:, 0] - fit.log_likelihood))] = refit.start_records[0]
    history = np.append(fit.history[fit.history < refit.history[0]], refit.history)
    return replace(copy_search_record(refit, fit), start_records=records, history=history)


def copy_search_record(refit: Fit, source: Fit) -> Fit:
    """Return ``refit``, which started from ``source``, with the record of how that was found."""
    return replace(
        refit,
        spec=source.spec,
        notes=(*refit.notes, *(note for note in source.notes if note.code in _SEARCH_NOTES)),
        n_starts=source.n_starts,
        n_starts_at_best=source.n_starts_at_best,
        start_records=source.start_records,
        history=source.history,
        rivals=source.rivals,
    )
