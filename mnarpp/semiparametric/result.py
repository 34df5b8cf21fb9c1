"""The result of a semiparametric fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mnarpp.data.schema import Schema
from mnarpp.data.table import EncodedTable
from mnarpp.quantities import QUARTILES, WEIGHT, Quantity, Role
from mnarpp.results.base import Result
from mnarpp.results.estimates import Estimate, compute_percentile_interval
from mnarpp.semiparametric.grid import Grid
from mnarpp.semiparametric.mixture import KernelMixture
from mnarpp.validation import compute_interval_quantiles

if TYPE_CHECKING:
    import xarray as xr

_DENSITY_COLUMNS = ["column", "cluster", "value", "density", "lower", "upper", "undetermined"]


def count_levels(schema: Schema) -> np.ndarray:
    """Return each column's number of levels, or 0 if it has a kernel density."""
    return np.array([len(column.levels) for column in schema.columns])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SemiparametricFit(Result):
    """Clusters of any shape, as :func:`fit_semiparametric` returns them.

    It has no ``impute``: the model does not specify the distribution of the missing values.

    Attributes
    ----------
    smoothed_log_likelihood
        The objective, for the observed values and the missingness mask, in the table's units. It is
        comparable across starts, but not across bandwidths or numbers of clusters, nor with a
        likelihood.
    converged
        Whether the best start converged.
    n_starts, n_starts_at_best
        How many starts were run, and how many of them reached this solution.
    history
        The objective after each cycle of the final MM run.
    evidence
        If several numbers of clusters were given, their scores on binned columns; otherwise None.
        The one with the lowest ``hqc`` (Hannan–Quinn criterion) is selected.
    arrays
        The grid (``bandwidths``, ``spans``, ``span_columns``) and the weighted counts on it, for
        the fit (``counts``: slot, cluster) and the bootstrap (``replicates``: one more axis first).
    """

    arrays: Mapping[str, np.ndarray]
    smoothed_log_likelihood: float
    converged: bool
    n_starts: int
    n_starts_at_best: int
    history: np.ndarray
    evidence: pd.DataFrame | None = None

    @cached_property
    def _mixture(self) -> KernelMixture:
        arrays, n_levels = self.arrays, count_levels(self.table.schema)
        grid = Grid(arrays["bandwidths"], n_levels, arrays["spans"], arrays["span_columns"])
        return KernelMixture(grid, arrays["counts"])

    @property
    def _mixtures(self) -> list[KernelMixture]:
        """The fit, then its bootstrap replicates."""
        grid = self._mixture.grid
        return [self._mixture, *(KernelMixture(grid, c) for c in self.arrays["replicates"])]

    def compute_responsibilities(self, table: EncodedTable) -> np.ndarray:
        return self._mixture.compute_membership(table.values)

    @property
    def n_clusters(self) -> int:
        return self.arrays["counts"].shape[1]

    @property
    def n_bootstrap(self) -> int:
        return len(self.arrays["replicates"])

    @property
    def params(self) -> xr.Dataset:
        """``weights``, ``missing_rates`` and, among observed cells, ``level_probabilities``."""
        import xarray as xr

        mixture, schema = self._mixture, self.table.schema
        levels = [mixture.compute_distribution(j) for j in schema.categorical]
        level_probabilities = np.hstack([np.empty((self.n_clusters, 0)), *levels])
        missing_rates = mixture.missing_rates[:, schema.incomplete]
        variables = {
            "weights": (("cluster",), mixture.mixing_weights),
            "level_probabilities": (("cluster", "level"), level_probabilities),
            "missing_rates": (("cluster", "incomplete"), missing_rates),
        }
        coords = {
            "cluster": np.arange(self.n_clusters),
            "level": schema.level_labels,
            "incomplete": schema.get_labels(schema.incomplete),
        }
        return xr.Dataset(variables, coords)

    @property
    def bandwidths(self) -> pd.Series:
        """The kernel's standard deviation for each numeric column (of the log, if lognormal).

        It can be passed back as ``bandwidth=``.
        """
        continuous = self._mixture.grid.continuous
        bandwidths = pd.Series(self.arrays["bandwidths"], self._column_names, name="bandwidth")
        return bandwidths.iloc[continuous]

    @property
    def _column_names(self) -> pd.Index:
        return pd.Index(self.table.schema.names, tupleize_cols=False)

    @property
    def densities(self) -> pd.DataFrame:
        """Each cluster's density of each numeric column: :meth:`density_bands` at 95%."""
        return self.density_bands()

    def density_bands(self, probability: float = 0.95) -> pd.DataFrame:
        """The densities of the observed values, in the table's units, as a tidy table.

        Returns
        -------
        DataFrame
            One row for each ``column``, ``cluster`` and ``value``, with the ``density``, its
            pointwise bootstrap interval (``lower``, ``upper``; NaN without a bootstrap) and
            whether it is ``undetermined``. Ranges far from any data are omitted.
        """
        quantiles = compute_interval_quantiles(probability)
        grid, mixtures = self._mixture.grid, self._mixtures
        undetermined = self.undetermined.to_numpy()
        parts = []
        for j in grid.continuous:
            points = grid.point_values[grid.get_slots(j)]
            densities = np.array([m.compute_distribution(j) for m in mixtures])
            bounds = compute_percentile_interval(densities[1:], quantiles)
            transform = self.table.schema.columns[j].transform
            inverse_jacobian = np.exp(-transform.compute_log_jacobian(points))
            curves = np.concatenate([densities[:1], bounds]) / inverse_jacobian
            values = transform.untransform_values(points)
            clusters = np.arange(self.n_clusters).repeat(len(values))
            fields = (
                self._column_names[np.full(len(clusters), j)],
                clusters,
                np.tile(values, self.n_clusters),
                *curves.reshape(3, -1),
                undetermined[clusters, j],
            )
            parts.append(pd.DataFrame(dict(zip(_DENSITY_COLUMNS, fields, strict=True))))
        return pd.concat(parts or [pd.DataFrame(columns=_DENSITY_COLUMNS)], ignore_index=True)

    def compute_estimates(self, probability: float | None = 0.95) -> list[Estimate]:
        rows = (
            (quantity, values[0], values[1:]) for quantity, values in self._iterate_quantities()
        )
        return self.create_estimates(rows, probability)

    def compute_quartiles(self, column_index: int) -> np.ndarray:
        return self._compute_quantiles(column_index, [self._mixture], [0.25, 0.75])[0].T

    def _compute_quantiles(
        self, column_index: int, mixtures: list[KernelMixture], probabilities: list[float]
    ) -> np.ndarray:
        """Return (mixture, cluster, probability) quantiles of observed values, in their units."""
        table = self.table
        values = np.array([m.compute_quantiles(column_index, probabilities) for m in mixtures])
        values = _round_to_observed(table.values[table.row_weights > 0, column_index], values)
        return table.schema.columns[column_index].transform.untransform_values(values)

    def _iterate_quantities(self) -> Iterator[tuple[Quantity, np.ndarray]]:
        """Yield each quantity with its (mixture, cluster) values: the fit, then the replicates."""
        schema, mixtures = self.table.schema, self._mixtures
        yield WEIGHT, np.array([m.mixing_weights for m in mixtures])
        for j, column in enumerate(schema.columns):
            if column.levels:
                quantities = [
                    Quantity(Role.LEVEL_PROBABILITY, "probability", column.name, level)
                    for level in column.levels
                ]
                values = np.array([m.compute_distribution(j) for m in mixtures])
            else:
                quantities = [
                    Quantity(Role.LOCATION if p == 0.5 else Role.SPREAD, name, column.name)
                    for name, p in QUARTILES.items()
                ]
                values = self._compute_quantiles(j, mixtures, list(QUARTILES.values()))
            yield from zip(quantities, np.moveaxis(values, -1, 0), strict=True)
        rates = np.array([m.missing_rates for m in mixtures])
        for j in schema.incomplete:
            yield Quantity(Role.MISSING_RATE, "missing rate", schema.columns[j].name), rates[..., j]

    def format_headline(self) -> tuple[str, list[str]]:
        facts = [
            f"Smoothed log-likelihood {self.smoothed_log_likelihood:,.2f}, "
            f"{'converged' if self.converged else 'NOT converged'}; "
            f"{self.n_starts_at_best} of {self.n_starts} starts reached this solution."
        ]
        if self.evidence is not None:
            differences = self.evidence["delta_hqc"].drop(self.n_clusters)
            facts.append(
                "The number of clusters has the best Hannan–Quinn criterion on binned columns; "
                f"the next best, {differences.idxmin()}, is higher by {differences.min():,.1f}. "
                "See evidence."
            )
        if self.n_bootstrap:
            facts.append(f"Intervals come from {self.n_bootstrap:,} bootstrap resamples.")
        facts.append("Profiles and densities describe the observed values, not the missing ones.")
        plural = "s" * (self.n_clusters > 1)
        return f"Semiparametric fit: {self.n_clusters} cluster{plural}", facts

    def tabulate_columns(self) -> pd.DataFrame:
        bandwidths = [f"{h:.3g}" if np.isfinite(h) else "" for h in self.arrays["bandwidths"]]
        table = super().tabulate_columns()
        if any(bandwidths):
            table.insert(2, "bandwidth", bandwidths)
        return table


def _round_to_observed(cells: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the observed value nearest each target, to remove binning error on rounded data."""
    observed = np.unique(cells[~np.isnan(cells)])
    return observed[np.searchsorted((observed[1:] + observed[:-1]) / 2, targets)]
