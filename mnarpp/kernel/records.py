"""The arrays that the E-step reads and writes.

Shapes use K clusters, D columns of which the first d are Gaussian, n rows, blocks of up to B rows,
and E entries of the look-up table. Gaussian values and all slopes are standardized. With heavy
tails, K counts the components of all scales, except in the look-up table and in offsets.
"""

from typing import NamedTuple

import numpy as np

#: The last axis of link statistics: the score of (α, β), then its curvature. Tabulated mask terms
#: also hold their log probability.
ALPHA, BETA, ALPHA_ALPHA, ALPHA_BETA, BETA_BETA, LOG_PROBABILITY = range(6)
N_LINK_STATISTICS = LOG_PROBABILITY
#: How a column's missingness is modelled.
UNMODELLED, INTERCEPT_ONLY, WITH_SLOPE = range(3)
#: The states of a cell.
OBSERVED, MISSING = range(2)
#: The first axis of ``MaskOffsets.terms``. The cross curvature is that with the slope.
GRADIENT, CURVATURE, CROSS_CURVATURE = range(3)
#: Of a censored cell: its standardized limit, and 1 if the value is above that or -1 if below.
LIMIT, SIGN = range(2)
#: A link with this slope stands for the step at a limit. The relative error of a probability is of
#: the order of 1 / (slope · standardized sd)².
LIMIT_SLOPE = 1e6


class KernelConfig(NamedTuple):
    """What the E-step needs to know of the model besides its parameters."""

    mask_modes: np.ndarray  # (D,): UNMODELLED, INTERCEPT_ONLY or WITH_SLOPE
    is_logistic: bool
    is_correlated: bool
    #: Component k belongs to cluster k modulo this.
    n_clusters: int


class KernelParameters(NamedTuple):
    """The parameters, with ties expanded. A cluster's precision matrix is Uᵀ diag(p) U."""

    log_weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    log_precisions: np.ndarray  # (K, d): log p
    precision_factors: np.ndarray  # (K, d, d): U, unit lower triangular; (K, 0, 0) if uncorrelated
    mechanism_coefficients: np.ndarray  # (K, D, 2): intercept and slope
    #: (E,): the log probability of each code of each discrete column in each cluster. The E-step
    #: adds the mask's term for columns without a slope.
    lookup: np.ndarray


class Statistics(NamedTuple):
    """Expected sufficient statistics, summed over rows. Moments are about the current means.

    Under correlation, a cluster's first component has the moments, the observed counts and the link
    statistics of all its scales.
    """

    cluster_sizes: np.ndarray  # (K,)
    moment_counts: np.ndarray  # (K, d): the total weight in each column's moments
    first_moments: np.ndarray  # (K, d)
    second_moments: np.ndarray  # (K, d, d), or (K, d, 1) if uncorrelated
    link_statistics: np.ndarray  # (K, D, 5)
    observed_counts: np.ndarray  # (K, D)
    quadratic_forms: np.ndarray  # (K,): of the residuals in ``moment_counts``, with heavy tails
    histogram: np.ndarray  # (E,): the total weight of each entry of the look-up table
    transform_statistics: np.ndarray  # (transformed columns, 5): see ``kernel.shapes``
    log_likelihood: np.ndarray  # (1,): weighted and standardized


class Blocks(NamedTuple):
    """Rows in blocks, with rows along the last axis so that loops over them vectorize."""

    #: (blocks, 4): rows, missing Gaussian cells in each row, patterns, and the most sites in a row.
    #: Rows and patterns are padded to a multiple of 8. The last three count only under correlation.
    sizes: np.ndarray
    row_indices: np.ndarray  # (blocks, B): the table's row. Padding repeats one, with weight 0
    row_weights: np.ndarray  # (blocks, B)
    values: np.ndarray  # (blocks, d, B), NaN where a cell is integrated out
    signs: np.ndarray  # (blocks, d, B): -1 observed, 1 missing but sampled, 0 integrated out
    missing_columns: np.ndarray  # (blocks, max missing, B): of each pattern, sites first
    patterns: np.ndarray  # (blocks, B)
    codes: np.ndarray  # (blocks, D - d, B): each discrete cell's look-up entry in cluster 0
    #: (blocks, 2, d, B): LIMIT and SIGN, both 0 unless a cell is censored. d is 0 if none is.
    limits: np.ndarray
    #: (blocks, B): the position of the first copy of the same row. B is 0 if no row has copies.
    first_copies: np.ndarray
    copy_shares: np.ndarray  # (blocks, B): 1 / the row's number of copies, and 0 in the padding


class LookupLayout(NamedTuple):
    """How the look-up table is indexed."""

    cluster_strides: np.ndarray  # (D - d,): the distance between a code's entries in two clusters
    #: (E,): each entry's index in a flattened (K, D, 2) array of clusters, columns and states.
    mask_indices: np.ndarray


class RowArrays(NamedTuple):
    """Optional inputs and outputs, in the table's order. An empty array is not used."""

    log_offsets: np.ndarray  # (K, n): added to each log joint density
    log_likelihood: np.ndarray  # (n,)
    responsibilities: np.ndarray  # (K, n)
    cell_indices: np.ndarray  # (blocks, d, B): the index of each missing Gaussian cell, else -1
    #: (2, K, cells): conditional means and variances; of a censored cell, before its truncation.
    cell_moments: np.ndarray
    scored_columns: np.ndarray  # the Gaussian columns for which ``value_scores`` are written
    value_scores: np.ndarray  # (blocks, 2, d, B): the gradient in each value, and its curvature


class MaskOffsets(NamedTuple):
    """What observed predictors add to the linear predictors of the columns with a slope."""

    starts: np.ndarray  # (D,): the code of a column's first row, or -1 if it has no offsets
    offsets: np.ndarray  # (codes,)
    terms: np.ndarray  # (3, K, codes): accumulates weighted derivatives in the offsets


class Workspace(NamedTuple):
    """Working memory for one pass."""

    joint: np.ndarray  # (K, B): log joint densities, then weighted responsibilities
    row_buffers: np.ndarray  # (10, B)
    mask_terms: np.ndarray  # (K, D, 2, 6): of an observed and a missing cell
    missing_moments: np.ndarray  # (K, d, 2): mean residual and variance, if uncorrelated
    lookup: np.ndarray  # (E,): with the mask terms added
    precisions: np.ndarray  # (K, d): p
    ratios: np.ndarray  # (K,): of the covariance matrix to that of the cluster's first component
    precision_matrices: np.ndarray  # (clusters, d, d)
    residuals: np.ndarray  # (clusters, d, B)
    product: np.ndarray  # (d, B)
    quadratic: np.ndarray  # (K, B): each row's expected quadratic form
    covariances: np.ndarray  # (clusters, packed missing × missing, B): by pattern
    missing_buffers: np.ndarray  # (max missing, B)
    site_means: np.ndarray  # (K, max sites, B): the changes from the conditional means
    site_covariances: np.ndarray  # (K, packed sites × sites, B): by row
    sites: np.ndarray  # (6, max sites, B)
    cavities: np.ndarray  # (K, max sites, 4, B)
    link_terms: np.ndarray  # (K, d, 5, B)
    block_offsets: np.ndarray  # (d, B): 0 for a column without predictors
