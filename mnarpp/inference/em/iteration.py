"""Accelerated EM from one starting vector."""

import math
import time
from typing import NamedTuple

import numpy as np

from mnarpp.kernel import em
from mnarpp.kernel.acceleration import QuasiNewtonHistory
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.parallel import raise_if_cancelled

_MAX_PAIRS = 60
#: Compiled code returns about this often, so that Ctrl-C is noticed. No result depends on it.
_CHUNK_SECONDS = 0.05


class EMResult(NamedTuple):
    """The end point of one run."""

    x: np.ndarray
    #: The objective after each iteration. It never decreases.
    history: list[float]
    converged: bool
    collapsed: bool
    #: Standardized, and without the prior.
    log_likelihood: float

    @property
    def value(self) -> float:
        return self.history[-1]

    @property
    def sort_key(self) -> tuple[bool, float]:
        """Orders the best run first, and a collapsed one after all others."""
        return (self.collapsed, -self.value) if math.isfinite(self.value) else (True, math.inf)


def run_em(
    objective: LogPosterior,
    x: np.ndarray,
    max_iterations: int,
    tolerance: float,
    n_plain_steps: int = 1,
) -> EMResult:
    """Iterate until the last and the predicted gain are below ``tolerance``.

    The first ``n_plain_steps`` are not accelerated.
    """
    size, layout = objective.space.size, objective.space.layout
    steps, images = np.empty((2, _MAX_PAIRS, size))
    pairs = QuasiNewtonHistory(steps, images, np.empty((_MAX_PAIRS, 2)), layout.lower, layout.upper)
    (current, last), values = np.empty((2, 3, size)), np.empty(max_iterations + 1)
    compiled, current[0], start_time = objective.compile_programs(), x, time.perf_counter()
    with objective.likelihood.use_available_cores():
        values[0] = objective.evaluate_density(current[0], current[1])
    chunk_length = 1 + int(_CHUNK_SECONDS / (time.perf_counter() - start_time + 1e-6))
    counters = np.array([1, -1, em.RUNNING if math.isfinite(values[0]) else em.FAILED])
    state = em.EMState(current, last, values, counters, np.ones(1))
    while counters[em.STATUS] == em.RUNNING and counters[em.N_VALUES] < len(values):
        raise_if_cancelled()
        max_values = min(int(counters[em.N_VALUES]) + chunk_length, len(values))
        with objective.likelihood.use_available_cores():
            em.iterate_em(compiled, pairs, state, max_values, n_plain_steps, float(tolerance))
    return EMResult(
        current[0].copy(),
        values[: counters[em.N_VALUES]].tolist(),
        bool(counters[em.STATUS] == em.CONVERGED),
        len(objective.find_collapsed_columns()) > 0,
        objective.log_likelihood,
    )
