"""From the unconstrained vector to the parameters, and from their score back to its gradient.

The vector is scattered into *block values*, simplex segments of those are normalized by
log-softmax, and a sparse affine map gives the parameters. Priors are densities of block values.
"""

import math
from typing import NamedTuple

import numpy as np

from mnarpp.kernel.jit import jit_cached
from mnarpp.kernel.linalg import fill_vector

#: A pseudo-count that keeps an empty cluster or level finite without a prior.
TINY = 1e-11
#: Newton steps are damped to about this length.
MAX_NEWTON_STEP = 2.0


class CoordinateMap(NamedTuple):
    """The map from a vector to the flat parameters."""

    value_indices: np.ndarray  # (size,): each coordinate's block value
    #: (simplexes, 3): the first block value, the first coordinate and the number of values. The
    #: coordinates are log ratios to the last value.
    simplexes: np.ndarray
    tie_indices: np.ndarray  # (2, entries): the parameter and the block value of each entry
    tie_factors: np.ndarray  # (entries,)
    offset: np.ndarray  # (parameters,)


class PriorPseudoCounts(NamedTuple):
    """A log prior of block values v, or all zeros for none.

    It is Σ counts·v - rates·exp(v) - precisions·(v - centres)²/2 - cross_rates·exp(v_a)·v_b²,
    where (a, b) are the columns of ``cross_indices`` and ``rates[a]`` is positive.
    """

    counts: np.ndarray
    rates: np.ndarray
    centres: np.ndarray
    precisions: np.ndarray
    cross_indices: np.ndarray
    cross_rates: np.ndarray


@jit_cached
def constrain_vector(
    mapping: CoordinateMap, x: np.ndarray, values: np.ndarray, parameters: np.ndarray
) -> None:
    """Write the block values and the flat parameters of the vector ``x``."""
    for i in range(len(x)):
        values[mapping.value_indices[i]] = x[i]
    for simplex in range(len(mapping.simplexes)):
        first = mapping.simplexes[simplex, 0]
        last = first + mapping.simplexes[simplex, 2] - 1
        maximum = 0.0
        for v in range(first, last):
            maximum = max(maximum, values[v])
        total = math.exp(-maximum)
        for v in range(first, last):
            total += math.exp(values[v] - maximum)
        values[last] = -maximum - math.log(total)
        for v in range(first, last):
            values[v] += values[last]
    for i in range(len(parameters)):
        parameters[i] = mapping.offset[i]
    targets, sources = mapping.tie_indices[0], mapping.tie_indices[1]
    for entry in range(len(targets)):
        parameters[targets[entry]] += mapping.tie_factors[entry] * values[sources[entry]]


@jit_cached
def compute_log_prior_and_gradient(
    mapping: CoordinateMap,
    prior: PriorPseudoCounts,
    values: np.ndarray,
    score: np.ndarray,
    work: np.ndarray,
    gradient: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add the log prior to ``total[0]``, and write the gradient of the log posterior in the vector.

    ``score`` is the log-likelihood's gradient in the parameters. ``work`` is (2, block values);
    its first row receives the log posterior's gradient in the block values.
    """
    value_score, exponentials = work[0], work[1]
    fill_vector(len(values), value_score, 0.0)
    targets, sources = mapping.tie_indices[0], mapping.tie_indices[1]
    for entry in range(len(targets)):
        value_score[sources[entry]] += mapping.tie_factors[entry] * score[targets[entry]]

    log_prior = 0.0
    for v in range(len(values)):
        exponentials[v] = math.exp(values[v]) if prior.rates[v] else 0.0
        rate_term, deviation = prior.rates[v] * exponentials[v], values[v] - prior.centres[v]
        value_score[v] += prior.counts[v] - rate_term - prior.precisions[v] * deviation
        log_prior += prior.counts[v] * values[v] - rate_term
        log_prior -= 0.5 * prior.precisions[v] * deviation * deviation
    for entry in range(len(prior.cross_rates)):
        a, b = prior.cross_indices[0, entry], prior.cross_indices[1, entry]
        half_slope = prior.cross_rates[entry] * exponentials[a] * values[b]
        value_score[a] -= half_slope * values[b]
        value_score[b] -= 2.0 * half_slope
        log_prior -= half_slope * values[b]

    for i in range(len(gradient)):
        gradient[i] = value_score[mapping.value_indices[i]]
    for simplex in range(len(mapping.simplexes)):
        first, coordinate = mapping.simplexes[simplex, 0], mapping.simplexes[simplex, 1]
        score_sum = 0.0
        for i in range(mapping.simplexes[simplex, 2]):
            score_sum += value_score[first + i]
        for i in range(mapping.simplexes[simplex, 2] - 1):
            gradient[coordinate + i] -= score_sum * math.exp(values[first + i])
    total[0] += log_prior


@jit_cached
def update_simplexes(
    simplexes: np.ndarray, counts: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    """Copy ``x`` to ``out``, with each simplex at the proportions of its block values' counts."""
    for i in range(len(x)):
        out[i] = x[i]
    for simplex in range(len(simplexes)):
        first, coordinate, n = simplexes[simplex, 0], simplexes[simplex, 1], simplexes[simplex, 2]
        for i in range(n - 1):
            ratio = (counts[first + i] + TINY) / (counts[first + n - 1] + TINY)
            out[coordinate + i] = math.log(ratio)
