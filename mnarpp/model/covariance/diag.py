"""A variance for each cluster and column (mclust's VVI)."""

import numpy as np

from mnarpp.model.covariance.base import DiagonalStructure, Freedom


class Diagonal(DiagonalStructure):
    freedom = Freedom.CLUSTER_VOLUME | Freedom.CLUSTER_SHAPE | Freedom.COLUMN_SCALE

    def get_indices(self, cluster: np.ndarray, column: np.ndarray) -> np.ndarray:
        return cluster * self.n_columns + column


STRUCTURE = Diagonal
