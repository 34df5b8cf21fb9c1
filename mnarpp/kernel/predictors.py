"""Mask terms with observed predictors: linear predictors, link statistics and curvature.

Each predicted column has a range of *codes*, which are its distinct combinations of predictors and
missingness, or simply its rows. The columns without a slope come first, and are evaluated here.
"""

from typing import NamedTuple

import numpy as np

from mnarpp.kernel.block import evaluate_link, sum_discrete
from mnarpp.kernel.jit import jit_cached_nogil
from mnarpp.kernel.linalg import fill_vector
from mnarpp.kernel.records import ALPHA, ALPHA_ALPHA, CROSS_CURVATURE, CURVATURE, GRADIENT
from mnarpp.kernel.special import compute_log_link


class PredictorDesign(NamedTuple):
    """The sparse (code, term) design matrix of P predicted columns."""

    columns: np.ndarray  # (P,): each one's index in the kernel's order
    code_starts: np.ndarray  # (P + 1,)
    term_starts: np.ndarray  # (P + 1,)
    row_codes: np.ndarray  # (columns without a slope, n)
    signs: np.ndarray  # (codes,): 1 missing, -1 observed
    entry_starts: np.ndarray  # (codes + 1,)
    term_indices: np.ndarray  # (entries,)
    term_values: np.ndarray  # (entries,)


@jit_cached_nogil
def evaluate_predictors(
    design: PredictorDesign,
    effects: np.ndarray,
    coefficients: np.ndarray,
    is_logistic: bool,
    offsets: np.ndarray,
    terms: np.ndarray,
    log_probabilities: np.ndarray,
) -> None:
    """Write each code's offset, and each row's (K, n) log probability of the unsloped masks.

    ``terms`` is as in ``MaskOffsets``, but not yet weighted, and zero for columns with a slope.
    """
    for code in range(len(design.signs)):
        total = 0.0
        for entry in range(design.entry_starts[code], design.entry_starts[code + 1]):
            total += design.term_values[entry] * effects[design.term_indices[entry]]
        offsets[code] = total
    n_unsloped = len(design.row_codes)
    for k in range(len(coefficients)):
        values, gradients = terms[CROSS_CURVATURE, k], terms[GRADIENT, k]
        curvatures, out = terms[CURVATURE, k], log_probabilities[k]
        fill_vector(len(out), out, 0.0)
        for p in range(n_unsloped):
            first, last = design.code_starts[p], design.code_starts[p + 1]
            intercept, own = coefficients[k, design.columns[p], 0], values[first:last]
            if k and intercept == coefficients[0, design.columns[p], 0]:
                for index in range(3):
                    source, target = terms[index, 0][first:last], terms[index, k][first:last]
                    for i in range(last - first):
                        target[i] = source[i]
            else:
                own_offsets = offsets[first:last]
                for i in range(last - first):
                    own[i] = intercept + own_offsets[i]
                evaluate_link(
                    last - first, design.signs[first:last], is_logistic, own, gradients[first:last],
                    curvatures[first:last],
                )  # fmt: skip
            codes = design.row_codes[p]
            for i in range(len(out)):
                out[i] += values[codes[i]]
        for index in range(3):
            sloped = terms[index, k][design.code_starts[n_unsloped] :]
            fill_vector(len(sloped), sloped, 0.0)


@jit_cached_nogil
def accumulate_predictors(
    design: PredictorDesign, weights: np.ndarray, terms: np.ndarray, link_statistics: np.ndarray
) -> None:
    """Weight the unsloped columns' terms by (K, n) ``weights``, and add their link statistics."""
    for k in range(len(weights)):
        row_weights, histogram = weights[k], terms[CROSS_CURVATURE, k]
        fill_vector(design.code_starts[len(design.row_codes)], histogram, 0.0)
        sum_discrete(len(row_weights), row_weights, design.row_codes, 0, design.columns, histogram)
        for p in range(len(design.row_codes)):
            first, last = design.code_starts[p], design.code_starts[p + 1]
            gradients, curvatures = terms[GRADIENT, k][first:last], terms[CURVATURE, k][first:last]
            counts, gradient, curvature = histogram[first:last], 0.0, 0.0
            for i in range(last - first):
                gradients[i] *= counts[i]
                curvatures[i] *= counts[i]
                counts[i] = 0.0
                gradient += gradients[i]
                curvature += curvatures[i]
            link_statistics[k, design.columns[p], ALPHA] += gradient
            link_statistics[k, design.columns[p], ALPHA_ALPHA] += curvature


@jit_cached_nogil
def compute_effect_score(design: PredictorDesign, terms: np.ndarray, out: np.ndarray) -> None:
    fill_vector(len(out), out, 0.0)
    for code in range(len(design.signs)):
        gradient = 0.0
        for k in range(terms.shape[1]):
            gradient += terms[GRADIENT, k, code]
        for entry in range(design.entry_starts[code], design.entry_starts[code + 1]):
            out[design.term_indices[entry]] += gradient * design.term_values[entry]


@jit_cached_nogil
def compute_effect_curvature(design: PredictorDesign, terms: np.ndarray, out: np.ndarray) -> None:
    """Write the (term, K, 2) curvature with the intercepts and slopes, then the terms' own.

    The latter is half of one square matrix for each column.
    """
    n_clusters = terms.shape[1]
    fill_vector(len(out), out, 0.0)
    matrix_start = 2 * n_clusters * design.term_starts[-1]
    for p in range(len(design.columns)):
        first_term, size = design.term_starts[p], design.term_starts[p + 1] - design.term_starts[p]
        for code in range(design.code_starts[p], design.code_starts[p + 1]):
            first, last = design.entry_starts[code], design.entry_starts[code + 1]
            for entry in range(first, last):
                term, value = np.int64(design.term_indices[entry]), design.term_values[entry]
                total = 0.0
                for k in range(n_clusters):
                    total += terms[CURVATURE, k, code]
                    out[2 * (term * n_clusters + k)] += value * terms[CURVATURE, k, code]
                    out[2 * (term * n_clusters + k) + 1] += value * terms[CROSS_CURVATURE, k, code]
                row_start = matrix_start + (term - first_term) * size - first_term
                for other in range(first, last):
                    product = 0.5 * total * value * design.term_values[other]
                    out[row_start + design.term_indices[other]] += product
        matrix_start += size * size


@jit_cached_nogil
def evaluate_mask_regression(
    term_indices: np.ndarray,
    term_values: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray,
    is_logistic: bool,
    row_terms: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
) -> float:
    """Return the log-likelihood of one mask's regression with an intercept for each group.

    The design is (n, predictors), ``weights`` are (n, groups), and the intercepts are the first
    coefficients. It adds to ``gradient`` and to the lower triangle of the negated ``hessian``, and
    writes each row's weighted gradient and curvature to the (2, n) ``row_terms``.
    """
    log_likelihood, n_predictors = 0.0, term_indices.shape[1]
    for i in range(len(signs)):
        offset = row_gradient = row_curvature = 0.0
        for a in range(n_predictors):
            offset += term_values[i, a] * coefficients[term_indices[i, a]]
        for k in range(weights.shape[1]):
            weight = weights[i, k]
            if weight == 0.0:
                continue
            value, slope, curvature = compute_log_link(
                signs[i] * (coefficients[k] + offset), is_logistic
            )
            log_likelihood += weight * value
            gradient[k] += weight * signs[i] * slope
            hessian[k, k] += weight * curvature
            row_gradient += weight * signs[i] * slope
            row_curvature += weight * curvature
            for a in range(n_predictors):
                hessian[term_indices[i, a], k] += weight * curvature * term_values[i, a]
        for a in range(n_predictors):
            gradient[term_indices[i, a]] += row_gradient * term_values[i, a]
            for b in range(a + 1):
                product = row_curvature * term_values[i, a] * term_values[i, b]
                hessian[term_indices[i, a], term_indices[i, b]] += product
        row_terms[0, i], row_terms[1, i] = row_gradient, row_curvature
    return log_likelihood
