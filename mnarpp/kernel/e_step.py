"""The one pass over the rows that serves EM, gradients, memberships, criteria and imputation."""

import math

import numpy as np

from mnarpp.kernel.block import (
    add_discrete,
    add_independent,
    apply_row_weights,
    compute_residuals,
    evaluate_link,
    find_equal_link_cluster,
    normalize_joint,
    scale_component,
    sum_correlated,
    sum_discrete,
    sum_independent,
    sum_known_links,
)
from mnarpp.kernel.censored import add_censored, sum_censored
from mnarpp.kernel.conditional_gaussian import (
    add_site_shifts,
    compute_cell_moments,
    compute_conditional_covariances,
    fill_conditional_means,
    sum_missing_covariances,
)
from mnarpp.kernel.jit import cast_to_int, jit_cached_nogil
from mnarpp.kernel.linalg import (
    add_product,
    add_scaled,
    combine_rows,
    compute_dot,
    compute_precision_matrix,
    fill_vector,
)
from mnarpp.kernel.mask_terms import (
    add_mask_to_lookup,
    count_observed_codes,
    sum_mask_terms,
    tabulate_independent_missing,
    tabulate_intercept_terms,
)
from mnarpp.kernel.offset_terms import (
    MISSING_FIRST,
    MISSING_SECOND,
    add_independent_missing,
    add_row_statistics,
    sum_independent_missing,
)
from mnarpp.kernel.records import (
    SIGN,
    WITH_SLOPE,
    Blocks,
    KernelConfig,
    KernelParameters,
    LookupLayout,
    MaskOffsets,
    RowArrays,
    Statistics,
    Workspace,
)
from mnarpp.kernel.sites import (
    MEAN,
    VARIANCE,
    merge_scale,
    run_expectation_propagation,
    sum_missing_links,
)


@jit_cached_nogil
def run_e_step(
    config: KernelConfig,
    blocks: Blocks,
    lookup_layout: LookupLayout,
    parameters: KernelParameters,
    mask_offsets: MaskOffsets,
    rows: RowArrays,
    work: Workspace,
    stats: Statistics,
    statistics_buffer: np.ndarray,
) -> None:
    """Write the statistics, with the weighted log-likelihood of the values and the mask.

    ``statistics_buffer`` is the memory of ``stats``. If it is empty, only the rows'
    log-likelihoods and responsibilities are written. The steps are all called from here,
    because numba compiles a function again for every level of calls above it.
    """
    modes, is_logistic, is_correlated = config.mask_modes, config.is_logistic, config.is_correlated
    means, precisions, factors = parameters.means, work.precisions, parameters.precision_factors
    coefficients, strides = parameters.mechanism_coefficients, lookup_layout.cluster_strides
    buffers, joint, mask_terms = work.row_buffers, work.joint, work.mask_terms
    starts, row_statistics, offsets = mask_offsets.starts, mask_offsets.terms, work.block_offsets
    n_components, d = means.shape
    has_scales = n_components > config.n_clusters
    # Under correlation, a wide scale's terms follow from those of its cluster.
    n_evaluated = config.n_clusters if is_correlated else n_components

    fill_vector(len(statistics_buffer), statistics_buffer, 0.0)
    tabulate_intercept_terms(modes, coefficients, is_logistic, mask_terms)
    add_mask_to_lookup(parameters.lookup, lookup_layout.mask_indices, mask_terms, work.lookup)
    for k in range(n_components):
        for j in range(d):
            precisions[k, j] = math.exp(parameters.log_precisions[k, j])
        if is_correlated:
            work.ratios[k] = precisions[k % n_evaluated, 0] / precisions[k, 0]
        if is_correlated and k < n_evaluated:
            compute_precision_matrix(precisions[k], factors[k], work.precision_matrices[k])
    if not is_correlated:
        tabulate_independent_missing(
            modes, starts, means, precisions, coefficients, is_logistic, buffers, mask_terms,
            work.missing_moments,
        )  # fmt: skip

    log_likelihood = 0.0
    for b in range(len(blocks.sizes)):
        sizes = blocks.sizes[b]
        n, m, n_patterns, s = sizes[0], sizes[1], sizes[2], sizes[3]
        values, missing, patterns = blocks.values[b], blocks.missing_columns[b], blocks.patterns[b]
        row_indices, limits = blocks.row_indices[b], blocks.limits[b]
        for j in range(d):
            for i in range(n if starts[j] >= 0 else 0):
                offsets[j, i] = mask_offsets.offsets[starts[j] + row_indices[i]]

        for k in range(n_evaluated):
            row, cluster = joint[k], k % config.n_clusters
            fill_vector(n, row, parameters.log_weights[k])
            for i in range(n if rows.log_offsets.size else 0):
                row[i] += rows.log_offsets[cluster, row_indices[i]]
            add_discrete(n, blocks.codes[b], cluster, strides, work.lookup, row)
            for j in range(d):
                if modes[j] != WITH_SLOPE:
                    continue
                source, y = find_equal_link_cluster(coefficients, k, j), values[j]
                terms, alpha, beta = (
                    work.link_terms[source, j],
                    coefficients[k, j, 0],
                    coefficients[k, j, 1],
                )
                if source == k:
                    predictors, own_offsets = terms[0], offsets[j]
                    for i in range(n):
                        predictors[i] = alpha + beta * y[i] + own_offsets[i]
                    evaluate_link(
                        n, blocks.signs[b, j], is_logistic, predictors, terms[1], terms[2]
                    )
                add_scaled(n, row, 1.0, terms[0])
                if starts[j] >= 0 and not is_correlated:
                    add_independent_missing(
                        n, y, offsets[j], coefficients[k, j], means[k, j], 1.0 / precisions[k, j],
                        is_logistic, buffers, work.link_terms[k, j], row,
                    )  # fmt: skip
            if not is_correlated:
                add_independent(n, values, means[k], precisions[k], mask_terms[k], row)
                add_censored(n, limits, means[k], precisions[k], row)
                continue

            residuals, covariances = work.residuals[k], work.covariances[k]
            compute_residuals(n, values, means[k], mask_terms[k], residuals, row)
            if m:
                matrix = work.precision_matrices[k]
                compute_conditional_covariances(
                    n_patterns, m, s, missing, matrix, covariances, work.missing_buffers, buffers
                )
                for i in range(n):
                    row[i] += buffers[0, patterns[i]]
                for j in range(d):
                    combine_rows(n, work.product[j], matrix[j], residuals, d)
                fill_conditional_means(
                    n, m, s, missing, patterns, covariances, work.product, residuals,
                    work.missing_buffers,
                )  # fmt: skip
            # At the conditional means, the full quadratic form is that of the observed cells.
            quadratic, constant = work.product[0], 0.0
            fill_vector(n, quadratic, 0.0)
            for j in range(d):
                combine_rows(n, buffers[0], factors[k, j], residuals, j + 1)
                add_product(n, quadratic, precisions[k, j], buffers[0], buffers[0])
                constant += 0.5 * parameters.log_precisions[k, j]
            for i in range(n):
                row[i] += constant
            # The cluster's first component is last, because the others read its arrays.
            for c in range(n_components - n_evaluated + k, -1, -n_evaluated):
                scale_component(n, m, s, c, k, patterns, parameters, work)
                if s:
                    run_expectation_propagation(
                        n, s, c, k, missing, patterns, modes, means[k], coefficients[k],
                        is_logistic, limits, work,
                    )  # fmt: skip

        log_likelihood += normalize_joint(
            n, joint, blocks.row_weights[b], blocks.first_copies[b], blocks.copy_shares[b], buffers
        )
        for i in range(n if rows.log_likelihood.size else 0):
            rows.log_likelihood[row_indices[i]] = buffers[2, i]

        for k in range(n_components):
            weights, cluster = joint[k], k % config.n_clusters
            for i in range(n if rows.responsibilities.size else 0):
                rows.responsibilities[k, row_indices[i]] = weights[i]
            if not statistics_buffer.size:
                continue
            stats.cluster_sizes[k] += apply_row_weights(n, weights, blocks.row_weights[b])
            if is_correlated and has_scales:
                stats.quadratic_forms[k] += compute_dot(n, weights, work.quadratic[k])
            sum_missing_links(
                n, s, weights, missing, patterns, modes, coefficients[k], work.cavities[k], cluster,
                row_indices, starts, row_statistics, stats.link_statistics[cluster],
            )  # fmt: skip
            for i in range(n if rows.cell_moments.size else 0):
                for a in range(m if is_correlated else d):
                    if is_correlated:
                        j = cast_to_int(missing[a, patterns[i]])
                        shift, variance = compute_cell_moments(
                            i, a, s, patterns[i], work.ratios[k], work.covariances[cluster],
                            work.site_means[k], work.site_covariances[k],
                        )  # fmt: skip
                        shift += work.residuals[cluster, j, i]
                        if limits.size and limits[SIGN, j, i] != 0.0:
                            shift = work.cavities[k, a, MEAN, i] - means[k, j]
                            variance = work.cavities[k, a, VARIANCE, i]
                    else:
                        j, moments = a, work.missing_moments[k, a]
                        shift, variance = moments[0], moments[1]
                        if starts[j] >= 0:
                            scale = coefficients[k, j, 1] * variance
                            shift = scale * work.link_terms[k, j, MISSING_FIRST, i]
                            variance += scale * scale * work.link_terms[k, j, MISSING_SECOND, i]
                    cell = rows.cell_indices[b, j, i]
                    if cell >= 0:
                        rows.cell_moments[0, k, cell] = means[k, j] + shift
                        rows.cell_moments[1, k, cell] = variance

        for k in range(n_evaluated if statistics_buffer.size else 0):
            weights, cluster = joint[k], k % config.n_clusters
            observed, first = stats.observed_counts[k], stats.first_moments[k]
            second, link_statistics = stats.second_moments[k], stats.link_statistics[k]
            residuals = work.residuals[cluster]
            # The weights times each scale's relative precision.
            precise = buffers[2] if is_correlated else weights
            if is_correlated:
                covariances, scatter = work.covariances[k], work.site_covariances[k]
                for i in range(n):
                    precise[i] = weights[i]
                for index in range(s * (s + 1) // 2):
                    for i in range(n):
                        scatter[index, i] *= precise[i]
                for wide in range(k + n_evaluated, n_components, n_evaluated):
                    merge_scale(n, s, k, wide, work.ratios[wide], precise, work)
                if s:
                    add_site_shifts(
                        n, m, s, missing, patterns, covariances, work.site_means[k], residuals,
                        buffers[0],
                    )  # fmt: skip
                sum_correlated(
                    n, weights, precise, values, residuals, buffers[0], observed, first, second
                )
                if m:
                    sum_missing_covariances(
                        n, m, s, n_patterns, weights, missing, patterns, scatter, covariances,
                        work.missing_buffers, buffers[0], second,
                    )  # fmt: skip
            else:
                sum_independent(n, weights, values, means[k], observed, first, second)
                counts = stats.moment_counts[k]
                sum_censored(n, weights, limits, means[k], precisions[k], counts, first, second)
            sum_discrete(n, weights, blocks.codes[b], cluster, strides, stats.histogram)
            for j in range(d):
                if modes[j] != WITH_SLOPE:
                    continue
                terms, y = (
                    work.link_terms[find_equal_link_cluster(coefficients, k, j), j],
                    values[j],
                )
                sum_known_links(n, weights, y, terms, link_statistics[j])
                for i in range(n if starts[j] >= 0 else 0):
                    if y[i] == y[i]:
                        add_row_statistics(
                            row_statistics, cluster, starts[j] + row_indices[i],
                            weights[i] * terms[1, i], weights[i] * terms[2, i], y[i],
                        )  # fmt: skip
                if starts[j] >= 0 and not is_correlated:
                    first_moment, second_moment = sum_independent_missing(
                        n, weights, y, coefficients[k, j, 1], means[k, j], 1.0 / precisions[k, j],
                        work.link_terms[k, j], cluster, starts[j], row_indices, row_statistics,
                        link_statistics[j],
                    )  # fmt: skip
                    first[j] += first_moment
                    second[j, 0] += second_moment
            for index in range(len(rows.scored_columns)):
                j = rows.scored_columns[index]
                scores, curvatures = rows.value_scores[b, 0, j], rows.value_scores[b, 1, j]
                if k == 0:
                    fill_vector(n, scores, 0.0)
                    fill_vector(n, curvatures, 0.0)
                precision = work.precision_matrices[k, j, j] if is_correlated else precisions[k, j]
                add_scaled(n, curvatures, precision, precise)
                if is_correlated:
                    combine_rows(n, buffers[0], work.precision_matrices[k, j], residuals, d)
                else:
                    for i in range(n):
                        buffers[0, i] = precisions[k, j] * (values[j, i] - means[k, j])
                add_product(n, scores, -1.0, precise, buffers[0])
                if modes[j] == WITH_SLOPE:
                    terms = work.link_terms[find_equal_link_cluster(coefficients, k, j), j]
                    add_product(n, scores, coefficients[k, j, 1], weights, terms[1])

    if not statistics_buffer.size:
        return
    count_observed_codes(stats.histogram, lookup_layout.mask_indices, stats.observed_counts)
    sum_mask_terms(config, mask_terms, work.missing_moments, stats)
    for k in range(n_components if has_scales and not is_correlated else 0):
        for j in range(d):
            stats.quadratic_forms[k] += precisions[k, j] * stats.second_moments[k, j, 0]
    stats.log_likelihood[0] = log_likelihood
