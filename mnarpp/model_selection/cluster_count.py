"""The rules by which a search with an automatic structure counts clusters."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mnarpp.inference.structure.trials import DECISIVE_GAIN
from mnarpp.messages import Message, create_info
from mnarpp.quantities import MIN_OBSERVATIONS
from mnarpp.results.fit import Fit


def count_cluster_rows(fit: Fit) -> np.ndarray:
    """Return the expected number of rows in each cluster, rounded."""
    return (fit.table.row_counts @ fit.responsibilities).round()


class Score(NamedTuple):
    """What a search ranks a fit by, computed once."""

    n_clusters: int
    icl: float
    bic: float
    collapsed: bool
    cluster_rows: np.ndarray

    @classmethod
    def from_fit(cls, fit: Fit) -> Score:
        rows = count_cluster_rows(fit)
        return cls(fit.spec.n_clusters, fit.icl, fit.bic, bool(fit.collapsed), rows)

    def compute_criterion(self, criterion: str, is_automatic: bool) -> float:
        """If automatic, each cluster costs ``DECISIVE_GAIN``."""
        return getattr(self, criterion) + DECISIVE_GAIN * self.n_clusters * is_automatic

    def count_tiny_clusters(self) -> int:
        return int((self.cluster_rows < MIN_OBSERVATIONS).sum()) * (self.n_clusters > 1)


def rank_fits[K](fits: Mapping[K, Score], criterion: str, is_automatic: bool) -> list[K]:
    """Return the keys, best first, with collapsed fits last.

    If automatic, a fit with tiny clusters follows those without, unless its other clusters alone
    outnumber those of the best such fit.
    """
    scores = {name: fit.compute_criterion(criterion, is_automatic) for name, fit in fits.items()}
    ranked = sorted(fits, key=lambda name: (fits[name].collapsed, scores[name]))
    n_tiny = {name: is_automatic and fit.count_tiny_clusters() for name, fit in fits.items()}
    plain = [fits[name] for name in ranked if not (n_tiny[name] or fits[name].collapsed)]
    n_plain = plain[0].n_clusters if plain else 0

    def get_tier(name: K) -> tuple[bool, bool]:
        has_no_more = fits[name].n_clusters - n_tiny[name] <= n_plain
        return fits[name].collapsed, n_tiny[name] > 0 and has_no_more

    return sorted(ranked, key=get_tier)


def find_unsupported_clusters(fits: Mapping[Any, Score], criterion: str) -> dict[Any, Message]:
    """Return why each candidate with a better criterion than the selected one is set aside."""
    if not fits:
        return {}
    best, problems = fits[rank_fits(fits, criterion, True)[0]], {}
    for name, fit in fits.items():
        gain, n_clusters = getattr(best, criterion) - getattr(fit, criterion), best.n_clusters
        if fit.collapsed or not gain > 0:
            continue
        if fit.count_tiny_clusters():
            n_rows = int(fit.cluster_rows.min())
            text = t"too few rows: a cluster has only {n_rows}"
            problems[name] = create_info(text, "tiny_cluster")
        else:
            text = (
                t"gains {gain:.1f} over K={n_clusters}, under {DECISIVE_GAIN:g} for each "
                t"further cluster"
            )
            problems[name] = create_info(text, "small_gain")
    return problems
