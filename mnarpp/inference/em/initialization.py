"""Varied starting points, made from the rows alone or from a smaller model.

Rows are sampled in an order that depends only on their content, so the starts are invariant to the
order of rows and columns and to the columns' units.
"""

import numpy as np
from scipy import linalg, special

from mnarpp.data.subsampling import select_rows_by_quantile
from mnarpp.data.table_cache import get_feature_matrix
from mnarpp.model.generation import sample_categorical
from mnarpp.model.log_posterior import LogPosterior

_MIN_POOL_SIZE = 256
#: Cycled over the starts: the mask's weight in the distance, and the softmax's inverse temperature.
_MASK_WEIGHTS = (0.0, 0.5, 0.0, 2.0, 0.15)
_INVERSE_TEMPERATURES = (12.0, 4.0)
#: The rows that a perturbation moves, as a share of an average cluster.
_MOVED_SHARES = (0.3, 0.5, 0.6, 0.2)
#: Every row keeps this log ratio in every cluster, so that no cluster starts on a single row.
_MIN_LOG_RATIO = -7
#: A split's log odds for each standard deviation along its direction.
_SPLIT_SHARPNESS = 4.0
#: The share of the rows, and their smallest number, that start a cluster of poorly fitted rows.
_OUTLYING_SHARE, _MIN_OUTLYING_ROWS = 0.005, 5


class StartGenerator:
    """Soft assignments of the rows to centres: k-means++ rows, random rows, or means of a few."""

    def __init__(self, objective: LogPosterior, n_starts: int, rng: np.random.Generator) -> None:
        table, n_clusters = objective.table, objective.space.n_clusters
        features, mask_start = get_feature_matrix(table)
        pool_size = max(_MIN_POOL_SIZE, 8 * n_clusters)
        pool = features[select_rows_by_quantile(table, rng.random(pool_size))]
        self._features = features.T
        start = np.arange(n_starts)
        metrics = np.ones((n_starts, features.shape[1]))
        metrics[:, mask_start:] = np.take(_MASK_WEIGHTS, start, mode="wrap")[:, None]

        norms = metrics @ (pool**2).T
        nearest = np.ones_like(norms)
        centres = np.empty((n_starts, n_clusters, features.shape[1]))
        for k in range(n_clusters):
            chances = np.where(start[:, None] % 3 == 0, nearest, nearest > 1e-9) + 1e-12
            centres[:, k] = pool[sample_categorical(rng, chances)]
            weighted = metrics * centres[:, k]
            centre_norms = (weighted * centres[:, k]).sum(axis=1, keepdims=True)
            distances = norms - 2 * weighted @ pool.T + centre_norms
            nearest = np.maximum(np.minimum(nearest, distances) if k else distances, 0)
        averaged_rows = rng.integers(len(pool), size=(*centres[2::3].shape[:2], 4))
        centres[2::3] = pool[averaged_rows].mean(axis=2)

        scales = np.take(_INVERSE_TEMPERATURES, start, mode="wrap")
        scales = scales / np.maximum(norms.mean(axis=1), 1e-9)
        self._directions = (scales[:, None] * metrics)[:, None] * centres
        self._offsets = 0.5 * (self._directions * centres).sum(axis=2, keepdims=True)

    def create_start(self, objective: LogPosterior, index: int) -> np.ndarray:
        """Return the M-step from one start's assignment."""
        logits = self._directions[index] @ self._features - self._offsets[index]
        return _maximize_assignment(objective, logits)

    def create_perturbed_start(
        self, objective: LogPosterior, index: int, responsibilities: np.ndarray
    ) -> np.ndarray:
        """Return a start near a solution: similar rows move to one cluster, which may be emptied.

        Optima often differ only in where one small group goes, or in which cluster is split.
        """
        n_clusters = responsibilities.shape[1]
        variant, cluster = divmod(index, n_clusters)
        similarity = self._directions[index, cluster] @ self._features
        order = np.argsort(-similarity)
        cumulative = np.cumsum(objective.table.row_weights[order])
        share = _MOVED_SHARES[variant % len(_MOVED_SHARES)] / n_clusters
        threshold = similarity[order[np.searchsorted(cumulative, share * cumulative[-1])]]
        logits = np.log(responsibilities.T + 1e-300)
        if variant % 2:
            logits[cluster] = -1e3
        logits[cluster, similarity >= threshold - 1e-9] = 10
        return _maximize_assignment(objective, logits)


def create_split_start(objective: LogPosterior, x: np.ndarray) -> np.ndarray:
    """Separate the equal first two clusters of ``x``, along the axis where they are too wide.

    That axis has the largest variance relative to the pooled one within all clusters.
    """
    features, mask_start = get_feature_matrix(objective.table)
    features = features[:, :mask_start]
    weights = objective.compute_responsibilities(x).T * objective.table.row_weights + 1e-300
    means = weights @ features / weights.sum(axis=1, keepdims=True)
    pooled = (features.T * weights.sum(axis=0)) @ features - (means.T * weights.sum(axis=1)) @ means
    pooled += 0.1 * objective.table.total_weight * np.eye(mask_start)
    residuals, last = features - means[0], [mask_start - 1] * 2
    scatter = (residuals.T * weights[0]) @ residuals
    scores = residuals @ linalg.eigh(scatter, pooled, subset_by_index=last)[1][:, 0]
    scores *= _SPLIT_SHARPNESS / np.sqrt(np.average(scores**2, weights=weights[0]) + 1e-300)
    log_offsets = np.zeros(weights.shape)
    log_offsets[:2] = np.log(2) + special.log_expit([scores, -scores])
    return _compute_m_step(objective, x, log_offsets)


def create_outlying_start(objective: LogPosterior, x: np.ndarray) -> np.ndarray:
    """Give the first of the two equal clusters of ``x`` the neighbours of the worst row."""
    (features, _), row_weights = get_feature_matrix(objective.table), objective.table.row_weights
    responsibilities = objective.compute_responsibilities(x)
    weights = responsibilities.T * row_weights + 1e-300
    means = weights @ features / weights.sum(axis=1, keepdims=True)
    distances = ((features - responsibilities @ means) ** 2).sum(axis=1)
    distances = ((features - features[np.argmax(distances * (row_weights > 0))]) ** 2).sum(axis=1)
    share = max(_OUTLYING_SHARE, _MIN_OUTLYING_ROWS / objective.table.total_weight)
    radius = np.quantile(distances, min(share, 0.5), weights=row_weights, method="inverted_cdf")
    logits = np.log(responsibilities.T + 1e-300)
    logits[1] += np.log(2)
    logits[0] = np.where(distances <= radius + 1e-9, 30, -30)
    return _compute_m_step(objective, objective.initial, logits)


def _maximize_assignment(objective: LogPosterior, logits: np.ndarray) -> np.ndarray:
    """Return the M-step from (cluster, row) logits, which it overwrites."""
    np.maximum(logits, logits.max(axis=0) + _MIN_LOG_RATIO, out=logits)
    return _compute_m_step(objective, objective.initial, logits)


def _compute_m_step(objective: LogPosterior, x: np.ndarray, log_offsets: np.ndarray) -> np.ndarray:
    """Return the M-step from ``x`` with these (cluster, row) offsets, with the shapes of ``x``."""
    layout, (gradient, updated) = objective.space.layout, np.empty((2, objective.space.size))
    objective.evaluate_density(x, gradient, log_offsets)
    objective.compute_m_step(updated)
    updated[objective.space.shape_coordinates] = x[objective.space.shape_coordinates]
    return np.clip(updated, layout.lower, layout.upper)
