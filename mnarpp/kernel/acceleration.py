"""Quasi-Newton acceleration of EM: method QN2 of Jamshidian and Jennrich (1997).

EM's step stands for a first inverse Hessian times the gradient, and stored pairs are BFGS
corrections to it. A state has three rows: a vector, its gradient, and its EM update.
"""

from typing import NamedTuple

import numpy as np

from mnarpp.kernel.jit import jit_inline
from mnarpp.kernel.linalg import add_scaled, compute_dot, fill_vector

#: No coordinate moves further than this beyond EM's step. A probability moved close to zero
#: would have a vanishing gradient and could not recover.
_MAX_CORRECTION = 2.0


class QuasiNewtonHistory(NamedTuple):
    """The BFGS pairs, and the box that vectors must stay in."""

    steps: np.ndarray
    images: np.ndarray
    curvatures: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@jit_inline
def _add_corrections(
    n_pairs: int, history: QuasiNewtonHistory, vector: np.ndarray, out: np.ndarray
) -> None:
    n = len(out)
    for pair in range(n_pairs):
        step, image, curvature = history.steps[pair], history.images[pair], history.curvatures[pair]
        step_product, image_product = compute_dot(n, step, vector), compute_dot(n, image, vector)
        add_scaled(n, out, curvature[1] * step_product - curvature[0] * image_product, step)
        add_scaled(n, out, -curvature[0] * step_product, image)


@jit_inline
def propose_step(
    n_pairs: int,
    step_multiple: float,
    history: QuasiNewtonHistory,
    last: np.ndarray,
    state: np.ndarray,
) -> tuple[int, float, float]:
    """Add the pair from ``last`` to ``state``, and overwrite last's vector with a proposal.

    With ``n_pairs`` below zero, no pair is added and the proposal is EM's. Returns the number of
    pairs, the multiple of EM's step, and the gain that the gradient predicts.
    """
    n, out = state.shape[1], last[0]
    for i in range(n):
        state[2, i] = min(max(state[2, i], history.lower[i]), history.upper[i])
    if n_pairs >= 0:
        n_pairs %= len(history.steps)
        step, image, change = history.steps[n_pairs], history.images[n_pairs], last[1]
        for i in range(n):
            step[i] = state[0, i] - last[0, i]
            change[i] -= state[1, i]
            image[i] = last[2, i] - state[2, i] + step[i]
        curvature_product = compute_dot(n, step, change)
        if curvature_product > 0.0:
            _add_corrections(n_pairs, history, change, image)
            history.curvatures[n_pairs, 0] = 1.0 / curvature_product
            history.curvatures[n_pairs, 1] = (
                1.0 + compute_dot(n, image, change) / curvature_product
            ) / curvature_product
            n_pairs, step_multiple = n_pairs + 1, 1.0
        else:
            # Without positive curvature, as near a saddle point, lengthen the step instead.
            step_multiple *= 2.0
    fill_vector(n, out, 0.0)
    _add_corrections(n_pairs, history, state[1], out)

    max_correction = _MAX_CORRECTION
    for i in range(n):
        out[i] = step_multiple * out[i] + (step_multiple - 1.0) * (state[2, i] - state[0, i])
        max_correction = max(max_correction, abs(out[i]))
    gain = 0.0
    for i in range(n):
        proposal = state[2, i] + out[i] * (_MAX_CORRECTION / max_correction)
        out[i] = min(max(proposal, history.lower[i]), history.upper[i])
        gain += state[1, i] * (out[i] - state[0, i])
    return max(n_pairs, 0), step_multiple, gain
