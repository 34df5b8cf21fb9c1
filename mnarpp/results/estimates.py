"""Estimates by cluster, as records and as the tidy table that users get."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mnarpp.quantities import Quantity


@dataclass(frozen=True, eq=False)
class Estimate:
    """One quantity in every cluster. Arrays are (cluster,); what is unknown is NaN."""

    quantity: Quantity
    value: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    undetermined: np.ndarray
    standard_error: np.ndarray
    #: Whether a point estimate is at the edge of its range.
    boundary: np.ndarray

    @classmethod
    def from_bounds(cls, quantity: Quantity, bounds: np.ndarray) -> Estimate:
        """Return an estimate without marks from the (3, cluster) value, lower and upper bound."""
        unmarked = np.zeros(bounds.shape[1], bool)
        return cls(quantity, bounds[0], bounds[1], bounds[2], unmarked, unmarked * np.nan, unmarked)

    @property
    def has_interval(self) -> bool:
        return bool(np.isfinite(self.lower).any())


def tabulate_estimates(estimates: Sequence[Estimate]) -> pd.DataFrame:
    """Return the table of ``estimates()``."""
    return create_estimate_frame(estimates, {"boundary": [e.boundary for e in estimates]})


def create_estimate_frame(
    estimates: Sequence[Estimate], extra_columns: Mapping[str, Sequence[np.ndarray]] | None = None
) -> pd.DataFrame:
    """Return one row for each estimate and cluster. Extra columns have an array per estimate."""
    n_clusters = len(estimates[0].value)
    labels = {
        heading: pd.Series([getattr(e.quantity, field) for e in estimates], dtype=object)
        .repeat(n_clusters)
        .reset_index(drop=True)
        for heading, field in [("quantity", "name"), ("column", "column"), ("level", "level")]
    }
    arrays = {
        "cluster": [np.arange(n_clusters)] * len(estimates),
        "estimate": [estimate.value for estimate in estimates],
        "lower": [estimate.lower for estimate in estimates],
        "upper": [estimate.upper for estimate in estimates],
        "undetermined": [estimate.undetermined for estimate in estimates],
        "se": [estimate.standard_error for estimate in estimates],
        **(extra_columns or {}),
    }
    return pd.DataFrame(labels | {name: np.concatenate(parts) for name, parts in arrays.items()})


def compute_percentile_interval(samples: np.ndarray, quantiles: tuple[float, float]) -> np.ndarray:
    """Return the (2, ...) bounds over the first axis of ``samples``; NaN if that axis is empty."""
    if not len(samples):
        return np.full((2, *samples.shape[1:]), np.nan)
    return np.quantile(samples, quantiles, axis=0)
