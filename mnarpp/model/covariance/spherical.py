"""One variance for each cluster, in the table's own units (mclust's VII)."""

import numpy as np

from mnarpp.model.covariance.base import DiagonalStructure, Freedom


class Spherical(DiagonalStructure):
    freedom = Freedom.CLUSTER_VOLUME

    def get_indices(self, cluster: np.ndarray, column: np.ndarray) -> np.ndarray:
        return cluster

    def compute_log_ratios(self) -> np.ndarray:
        log_scales = np.log(self.scales)
        return 2 * (log_scales - log_scales.mean())

    def select_collapsed(self, is_at_floor: np.ndarray) -> np.ndarray:
        return is_at_floor & is_at_floor.all(axis=1, keepdims=True)


STRUCTURE = Spherical
