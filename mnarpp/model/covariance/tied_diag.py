"""One variance for each column, shared by the clusters (mclust's EEI; latent profile analysis)."""

import numpy as np

from mnarpp.model.covariance.base import DiagonalStructure, Freedom


class TiedDiagonal(DiagonalStructure):
    freedom = Freedom.COLUMN_SCALE

    def get_indices(self, cluster: np.ndarray, column: np.ndarray) -> np.ndarray:
        return column


STRUCTURE = TiedDiagonal
