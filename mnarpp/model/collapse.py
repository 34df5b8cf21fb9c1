"""Detecting Gaussian clusters that have shrunk onto tied values."""

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.data.type_inference import sum_weights_by_value
from mnarpp.model.component import EvaluationState
from mnarpp.model.covariance.base import Freedom
from mnarpp.model.families.gaussian import Gaussian
from mnarpp.model.johnson import transform_values
from mnarpp.quantities import MIN_OBSERVATIONS


def find_collapsed_variances(
    family: Gaussian, table: EncodedTable, state: EvaluationState, has_prior: bool
) -> np.ndarray:
    """Return a (cluster, column) mask of the variances that are at their floor.

    A prior holds a variance above the floor, so its pseudo-observation is removed first.
    """
    structure, parameters = family.covariance, state.parameters
    precisions = np.exp(parameters["log_precisions"])
    if family.is_correlated:
        precisions = np.einsum("kj,kja->ka", precisions, parameters["precision_factors"] ** 2)
    counts = state.statistics.observed_counts[:, family.kernel_slice]
    if Freedom.CLUSTER_VOLUME not in structure.freedom:
        counts = np.broadcast_to(counts.mean(axis=0), counts.shape)
    prior_count = structure.prior_share * has_prior
    prior_scatter = prior_count * structure.prior_variances
    scatter = (counts + prior_count) / precisions - prior_scatter
    has_data = counts > (MIN_OBSERVATIONS * structure.prior_share if has_prior else 0.5)
    is_at_floor = (scatter <= 1.01 * structure.min_variances * counts) & has_data
    # The prior's variance also admits neighbouring values, so check where it outweighs the data.
    for k, j in np.argwhere((scatter < prior_scatter) & has_data):
        cells = table.values[:, family.indices[j]]
        residuals = (cells - family.centres[j]) / family.scales[j]
        if j in family.context.transformed:
            shape = (a[0, j] for a in family.get_shapes(parameters))
            residuals = transform_values(residuals, *shape)
        residuals -= parameters["means"][k, j]
        is_near = np.abs(residuals) < 2 * precisions[k, j] ** -0.5
        totals = sum_weights_by_value(cells[is_near], table.row_weights[is_near])[1]
        is_at_floor[k, j] |= totals.max(initial=0) >= max(0.75 * totals.sum(), MIN_OBSERVATIONS)
    return structure.select_collapsed(is_at_floor)
