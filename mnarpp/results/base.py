"""The interface that the results of all estimators share."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

import mnarpp
from mnarpp.data.schema import Column
from mnarpp.data.screening import tabulate_outliers
from mnarpp.data.table import EncodedTable, prepare_new_rows
from mnarpp.messages import Message
from mnarpp.quantities import MIN_OBSERVATIONS, Quantity
from mnarpp.results.contributions import Contributions, compute_contributions
from mnarpp.results.descriptive_tables import (
    format_observed_values,
    group_rows,
    tabulate_classification,
    tabulate_observed_values,
)
from mnarpp.results.estimates import Estimate, compute_percentile_interval, tabulate_estimates
from mnarpp.results.summary import ReprMixin, Summary, format_estimate_tables
from mnarpp.validation import compute_interval_quantiles

_MAX_LISTED_CELLS = 10


class ExportMixin(ReprMixin):
    """Adds ``save`` and ``report``. A higher layer implements both, hence the public names."""

    def save(self: Any, path: str | PathLike[str]) -> Path:
        """Write one netCDF file that :func:`load` reads back. It contains the table's cells too."""
        return mnarpp.save(self, path)

    def report(self, path: str | PathLike[str], **options: Any) -> Path:
        """Write one self-contained HTML page. :func:`report` describes the options."""
        return mnarpp.report(self, path, **options)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ExportMixin):
    """A clustering of a table. Clusters are numbered from 0 by decreasing weight.

    Attributes
    ----------
    seed
        Passing it again reproduces the result.
    notes
        Possible problems and their remedies: strings with a ``code``, ``severity`` and ``fields``.
    """

    table: EncodedTable
    seed: int
    notes: tuple[Message, ...] = ()
    #: Of the intervals that ``repr`` shows; None where they would be slow.
    brief_probability: ClassVar[float | None] = 0.95

    @abstractmethod
    def compute_responsibilities(self, table: EncodedTable) -> np.ndarray:
        """Return (row, cluster) probabilities for rows encoded like the fitted ones."""

    @abstractmethod
    def format_headline(self) -> tuple[str, list[str]]:
        """Return a title, and a few lines on goodness of fit and convergence."""

    @abstractmethod
    def compute_estimates(self, probability: float | None = 0.95) -> list[Estimate]:
        """Return the records behind :meth:`estimates`, the weights first.

        With ``probability=None`` they have no intervals, which saves a point fit its Hessian.
        """

    @abstractmethod
    def compute_quartiles(self, column_index: int) -> np.ndarray:
        """Return the (2, cluster) lower and upper quartiles of a numeric column, in its units."""

    def estimates(self, probability: float = 0.95) -> pd.DataFrame:
        """Return the main quantities as a tidy table, one row for each quantity and cluster.

        A posterior gives means, standard deviations and equal-tailed intervals, and a bootstrap
        percentile intervals.
        """
        return tabulate_estimates(self.compute_estimates(probability))

    def create_estimates(
        self, rows: Iterable[tuple[Quantity, np.ndarray, np.ndarray]], probability: float | None
    ) -> list[Estimate]:
        """Summarize rows of a quantity, its (cluster,) value and its (sample, cluster) samples."""
        quantiles = (0, 1) if probability is None else compute_interval_quantiles(probability)
        undetermined = dict(
            zip(self.table.schema.names, self.undetermined.to_numpy().T, strict=True)
        )
        estimates = []
        for quantity, value, samples in rows:
            samples = samples[:0] if probability is None else samples
            lower, upper = compute_percentile_interval(samples, quantiles)
            error = samples.std(axis=0, ddof=1) if len(samples) > 1 else np.full(len(value), np.nan)
            is_profile = quantity.role.is_profile
            unmarked = np.zeros(len(value), bool)
            mask = undetermined[quantity.column] if is_profile else unmarked
            estimates.append(Estimate(quantity, value, lower, upper, mask, error, unmarked))
        return estimates

    @cached_property
    def responsibilities(self) -> np.ndarray:
        return self.compute_responsibilities(self.table)

    @property
    def membership(self) -> pd.DataFrame:
        """Each row's probability of belonging to each cluster, on the table's own index."""
        return _create_membership_frame(self.responsibilities, self.table)

    @property
    def labels(self) -> pd.Series:
        """Each row's most probable cluster, on the table's own index."""
        return _assign_labels(self.membership)

    @property
    def kinds(self) -> dict[Any, str]:
        """The kind that each clustered column was given. It can be passed back as ``kinds=``."""
        schema = self.table.schema
        return {c.name: c.kind for c in schema.columns if c.name not in schema.merged}

    @property
    def redundant(self) -> dict[Any, tuple[Any, ...]]:
        """The clustered columns that determine each column that was left out as redundant."""
        return {name: r.sources for r in self.table.schema.relations for name in r.targets}

    @property
    def outliers(self) -> pd.DataFrame:
        """The ``row``, ``column``, ``value`` and ``reason`` of each cell that was screened out."""
        return tabulate_outliers(self.table)

    def predict_proba(self, new: Any) -> pd.DataFrame:
        """Return new rows' membership probabilities. Columns are matched by name, in any order."""
        table = prepare_new_rows(new, self.table)
        return _create_membership_frame(self.compute_responsibilities(table), table)

    def predict(self, new: Any) -> pd.Series:
        """Return the most probable cluster of each new row."""
        return _assign_labels(self.predict_proba(new))

    def tabulate_clusters(self, *, formatted: bool = False) -> pd.DataFrame:
        """Describe the observed values of the rows assigned to each cluster: a paper's Table 1.

        Each row has a ``column``, its ``level`` if any, and a ``cluster``; the count ``n`` of such
        cells; their ``share`` of the observed cells, or their ``median``, ``lower_quartile`` and
        ``upper_quartile``; and the column's ``n_missing`` and ``missing_share``. Survey weights
        apply to all but the counts, and a censored cell counts at its limit.

        With ``formatted=True`` the cells are text, in a column for each cluster and one for all.
        """
        if formatted:
            return format_observed_values(self.table, self.responsibilities)
        return tabulate_observed_values(self.table, group_rows(self.responsibilities))

    def tabulate_classification(self) -> pd.DataFrame:
        """Return the average membership probabilities (columns) by assigned cluster (rows)."""
        return tabulate_classification(self.table, self.responsibilities)

    def contributions(self) -> Contributions:
        """Return the information on the cluster in each column's values and in its missingness."""
        return self._contributions

    @cached_property
    def _contributions(self) -> Contributions:
        return compute_contributions(self.table, self.responsibilities, self.ignorable_columns)

    @property
    def ignorable_columns(self) -> tuple[Any, ...]:
        return ()

    @property
    def undetermined(self) -> pd.DataFrame:
        """(cluster, column): True where the cluster has under five effective observations.

        Parameters and imputations there depend on the prior or, without one, are arbitrary.
        """
        table, membership = self.table, self.responsibilities
        observed_counts = (membership.T * table.row_weights) @ ~table.missing
        clusters = pd.RangeIndex(membership.shape[1], name="cluster")
        names = pd.Index(table.schema.names, tupleize_cols=False)
        return pd.DataFrame(observed_counts < MIN_OBSERVATIONS, clusters, names)

    def summary(self, probability: float = 0.95, *, full: bool = False) -> Summary:
        """Return the cautions, then the clusters, their missingness and the columns.

        Printed, it fits a screen of 50 lines and names what it leaves out, unless ``full``.
        """
        estimates = self.compute_estimates(probability)
        title, facts = self.format_headline()
        if estimates[0].has_interval:
            facts.append(f"Brackets hold {probability * 100:g}% intervals.")
        tables = format_estimate_tables(estimates)
        tables["Clusters"].loc["rows assigned"] = format_assigned_rows(self, "")
        tables["Columns"] = self.tabulate_columns()
        if len(outliers := self.outliers):
            title_of_cells = (
                f"Screened cells: {min(len(outliers), _MAX_LISTED_CELLS)} of {len(outliers):,}"
            )
            cells = outliers.head(_MAX_LISTED_CELLS).astype("str")
            tables[title_of_cells] = cells.set_index("row")
        notes = self.notes + self._contributions.notes
        return Summary(title, (self.describe_table(), *facts), tables, notes, not full)

    def tabulate_columns(self) -> pd.DataFrame:
        table = self.table
        columns = {
            "kind": [column.kind for column in table.schema.columns],
            "missing": [
                f"{rate:.1%}" for rate in table.row_weights @ table.mask / table.total_weight
            ],
            "remark": list(map(self.get_column_remark, table.schema.columns)),
        }
        return pd.DataFrame({k: v for k, v in columns.items() if any(v)}, table.schema.labels)

    def get_column_remark(self, column: Column) -> str:
        return column.remark

    def describe_table(self) -> str:
        table = self.table
        share = (table.row_weights @ table.mask).mean() / table.total_weight
        weighting = f" ({table.weighting} weights)" if table.weighting else ""
        columns = len(table.schema.columns)
        rows = f"{table.total_weight:,.0f} row{'s' * (round(table.total_weight) != 1)}{weighting}"
        return f"{rows}, {columns} column{'s' * (columns != 1)}, {share:.1%} of cells missing."

    def create_brief_summary(self) -> Summary:
        title, facts = self.format_headline()
        tables = format_estimate_tables(self.compute_estimates(self.brief_probability)[:1])
        lines = (self.describe_table(), *facts, "summary() describes the clusters.")
        return Summary(title, lines, tables, self.notes + self._contributions.notes)


def format_assigned_rows(result: Result, unit: str) -> list[str]:
    """Return each cluster's count of assigned rows and, with survey weights, their share."""
    table, membership = result.table, result.responsibilities
    counts, totals = (
        np.bincount(membership.argmax(axis=1), weights, membership.shape[1])
        for weights in (table.row_counts * (table.row_weights > 0), table.row_weights)
    )
    return [
        f"{count:,.0f}{unit}"
        + f" ({total / table.total_weight:.1%} weighted)" * (table.weighting == "survey")
        for count, total in zip(counts, totals, strict=True)
    ]


def _create_membership_frame(probabilities: np.ndarray, table: EncodedTable) -> pd.DataFrame:
    clusters = pd.RangeIndex(probabilities.shape[1], name="cluster")
    return pd.DataFrame(probabilities, table.frame.index, clusters, copy=True)


def _assign_labels(membership: pd.DataFrame) -> pd.Series:
    return pd.Series(membership.to_numpy().argmax(axis=1), membership.index, name="cluster")
