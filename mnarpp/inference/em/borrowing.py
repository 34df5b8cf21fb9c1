"""Refitting a solution under the prior by which clusters borrow from each other."""

import numpy as np

from mnarpp.inference.em.iteration import EMResult, run_em
from mnarpp.model.log_posterior import LogPosterior

_MAX_ROUNDS, _MAX_ITERATIONS, _TOLERANCE = 8, 1000, 1e-7
#: The prior is estimated again until no coordinate moves further than this.
_MAX_CHANGE = 1e-3


def run_borrowing_em(objective: LogPosterior, x: np.ndarray) -> EMResult:
    """Alternate between estimating the prior, which ``objective`` keeps, and maximizing.

    The borrowing clusters' locations are first tied to the others'. So a row must resemble such a
    cluster in its other columns before its cell can move the cluster's mean.
    """
    objective.estimate_borrowing(x, is_tied=True)
    run = run_em(objective, x, _MAX_ITERATIONS, _TOLERANCE)
    for _ in range(_MAX_ROUNDS):
        objective.estimate_borrowing(x := run.x)
        run = run_em(objective, x, _MAX_ITERATIONS, _TOLERANCE)
        if np.abs(run.x - x).max() < _MAX_CHANGE:
            break
    return run
