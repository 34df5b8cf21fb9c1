"""A partition of the parameter space into the regions of some modes, whatever the labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mnarpp.inference.alignment import select_representative_rows, solve_assignment
from mnarpp.inference.em.slope_initialization import get_probit_slopes
from mnarpp.inference.mcmc.target import Target
from mnarpp.model.likelihood import Likelihood
from mnarpp.parallel import raise_if_cancelled

_N_ROWS = 500
#: A typical posterior standard deviation of a slope, on the probit scale.
_SLOPE_SCALE = 0.25
#: Two vectors are distinct if this share of the rows moves, or if a slope differs by this much.
MIN_MOVED_SHARE, _MIN_SLOPE_DIFFERENCE = 0.02, 0.5


class Features(NamedTuple):
    """What distinguishes modes. Relabelling permutes the first axis."""

    memberships: np.ndarray  # (cluster, row)
    slopes: np.ndarray  # (cluster, column), on the probit scale


class FeatureMap:
    """Computes the features of a target's vectors, on a systematic sample of the rows."""

    def __init__(self, target: Target) -> None:
        table, self.target = target.table, target
        self._rows = select_representative_rows(table.row_weights[:, None], _N_ROWS)
        self._likelihood = Likelihood(target.space, table.take_rows(self._rows))
        weights = np.maximum(table.row_weights[self._rows], table.total_weight / _N_ROWS)
        self._row_shares = weights / weights.sum()
        self._row_scales = 2 * np.sqrt(self._row_shares * table.total_weight)

    def compute_features(self, x: np.ndarray) -> Features:
        space, (parameters, offsets) = self.target.space, self.target.compute_arguments(x)
        offsets = None if offsets is None else offsets[:, self._rows]
        memberships = self._likelihood.compute_rows(parameters, offsets).responsibilities.T
        slopes = get_probit_slopes(space, space.layout.parameters.unpack_arrays(parameters))
        return Features(np.nan_to_num(memberships), np.nan_to_num(slopes))

    def embed_features(self, features: Features) -> np.ndarray:
        """Return (cluster, feature) values whose distances are roughly in standard deviations.

        For the memberships that is the Hellinger distance, scaled to the Fisher information.
        """
        roots = np.sqrt(features.memberships) * self._row_scales
        return np.hstack([roots, features.slopes / _SLOPE_SCALE])

    def measure_difference(self, first: Features, second: Features) -> tuple[float, float]:
        """Return the share of rows that move and the largest change of a slope, once aligned."""
        order = solve_assignment(self.embed_features(first) @ self.embed_features(second).T)
        moved = np.abs(first.memberships - second.memberships[order]).sum(axis=0) / 2
        slope_change = np.abs(first.slopes - second.slopes[order]).max(initial=0)
        return float(moved @ self._row_shares), float(slope_change)

    def are_distinct(self, first: Features, second: Features) -> bool:
        share, slope_change = self.measure_difference(first, second)
        return share > MIN_MOVED_SHARE or slope_change > _MIN_SLOPE_DIFFERENCE

    def select_distinct(self, vectors: Sequence[np.ndarray]) -> list[int]:
        """Return the indices of the vectors that differ from all earlier selected ones."""
        selected: dict[int, Features] = {}
        for index, own in enumerate(map(self.compute_features, vectors)):
            if all(self.are_distinct(other, own) for other in selected.values()):
                selected[index] = own
        return list(selected)


class ModeRegions:
    """Assigns each vector to the mode whose features are nearest under any relabelling."""

    def __init__(self, feature_map: FeatureMap, modes: Sequence[np.ndarray]) -> None:
        self.feature_map = feature_map
        self.features = [feature_map.compute_features(x) for x in modes]
        self._centres = np.array([feature_map.embed_features(own) for own in self.features])

    def classify_vectors(self, vectors: np.ndarray, mode: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each vector's region, and whether its clusters are labelled like ``mode``'s."""
        feature_map, shape = self.feature_map, vectors.shape[:-1]
        regions, is_aligned = np.empty(shape, int), np.empty(shape, bool)
        norms, clusters = (self._centres**2).sum(axis=(1, 2)), np.arange(self._centres.shape[1])
        for index in np.ndindex(shape):
            raise_if_cancelled()
            embedded = feature_map.embed_features(feature_map.compute_features(vectors[index]))
            agreements = self._centres @ embedded.T
            orders = [solve_assignment(own) for own in agreements]
            totals = [own[clusters, o].sum() for own, o in zip(agreements, orders, strict=True)]
            regions[index] = np.argmin(norms - 2 * np.array(totals))
            is_aligned[index] = (orders[mode] == clusters).all()
        return regions, is_aligned
