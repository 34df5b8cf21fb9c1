"""The loop of accelerated EM, on an objective that is given as programs."""

import math
from typing import NamedTuple

import numpy as np

from mnarpp.kernel.acceleration import QuasiNewtonHistory, propose_step
from mnarpp.kernel.jit import cast_to_int, jit_cached_nogil, jit_inline
from mnarpp.kernel.program import run_code

#: The entries of ``EMState.counters``.
N_VALUES, N_PAIRS, STATUS = range(3)
RUNNING, CONVERGED, FAILED = range(3)
_MAX_BACKTRACKING_STEPS = 12


class CompiledObjective(NamedTuple):
    """The code of two programs, and the arrays that they read and write."""

    #: From ``rows[0]`` to the gradient ``rows[1]`` and to ``value[0]``.
    density_code: np.ndarray
    #: From the last evaluation to the updated vector ``rows[2]``.
    m_step_code: np.ndarray
    rows: np.ndarray
    value: np.ndarray


class EMState(NamedTuple):
    """What a run keeps between calls. The objective was last evaluated at its current vector."""

    #: (3, size) each: a vector, its gradient and its EM update.
    current: np.ndarray
    last: np.ndarray
    #: The objective at the start and after each iteration.
    values: np.ndarray
    counters: np.ndarray
    step_multiple: np.ndarray  # (1,)


@jit_inline
def _copy_vector(out: np.ndarray, x: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = x[i]


@jit_cached_nogil
def iterate_em(
    objective: CompiledObjective,
    pairs: QuasiNewtonHistory,
    state: EMState,
    max_values: int,
    n_plain_steps: int,
    tolerance: float,
) -> None:
    """Iterate until there are ``max_values``, or the last and the predicted gain are small."""
    current, last, values, counters = state.current, state.last, state.values, state.counters
    density, x = cast_to_int(objective.density_code.ctypes.data), objective.rows[0]
    while counters[STATUS] == RUNNING and counters[N_VALUES] < max_values:
        n = counters[N_VALUES]
        run_code(cast_to_int(objective.m_step_code.ctypes.data))
        _copy_vector(current[2], objective.rows[2])
        n_pairs, step_multiple, predicted_gain = propose_step(
            counters[N_PAIRS] if n > n_plain_steps else -1, state.step_multiple[0], pairs, last,
            current,
        )  # fmt: skip
        last_gain = values[n - 1] - values[n - 2] if n > 1 else math.inf
        # At an exactly stationary point, rounding can give the predicted gain either sign.
        if last_gain < tolerance and -1e-6 * tolerance <= predicted_gain < tolerance:
            counters[STATUS] = CONVERGED
            return

        _copy_vector(x, last[0])
        is_accelerated = n_pairs > 0 or step_multiple > 1
        for attempt in range(_MAX_BACKTRACKING_STEPS):
            if is_accelerated and (attempt == 3 or predicted_gain <= 0):
                _copy_vector(x, current[2])
                n_pairs, step_multiple, is_accelerated = 0, 1.0, False
            elif attempt:
                for i in range(len(x)):
                    x[i] += 0.65 * (current[0, i] - x[i])
                step_multiple = 1.0
            run_code(density)
            if objective.value[0] >= values[n - 1]:
                break
        else:
            # Backtracking found no increase; treat as converged.
            counters[STATUS] = CONVERGED if math.isfinite(objective.value[0]) else FAILED
            _copy_vector(x, current[0])
            run_code(density)
            return
        for row in range(3):
            _copy_vector(last[row], current[row])
            _copy_vector(current[row], objective.rows[row])
        values[n], state.step_multiple[0] = objective.value[0], step_multiple
        counters[N_VALUES], counters[N_PAIRS] = n + 1, n_pairs
        counters[STATUS] = RUNNING if math.isfinite(values[n]) else FAILED
