"""A covariance matrix for each cluster (mclust's VVV)."""

import numpy as np

from mnarpp.model.covariance.base import CorrelatedStructure, Freedom


class Full(CorrelatedStructure):
    freedom = (
        Freedom.CLUSTER_VOLUME | Freedom.CLUSTER_SHAPE | Freedom.COLUMN_SCALE | Freedom.CORRELATION
    )

    def get_indices(self, cluster: np.ndarray) -> np.ndarray:
        return cluster


STRUCTURE = Full
