"""One covariance matrix for all clusters (mclust's EEE)."""

import numpy as np

from mnarpp.model.covariance.base import CorrelatedStructure, Freedom


class Tied(CorrelatedStructure):
    freedom = Freedom.COLUMN_SCALE | Freedom.CORRELATION

    def get_indices(self, cluster: np.ndarray) -> np.ndarray:
        return np.zeros_like(cluster)


STRUCTURE = Tied
