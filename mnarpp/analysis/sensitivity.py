"""Sensitivity of the results to the assumed slopes."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

import mnarpp
from mnarpp.analysis.column_means import compute_column_mean_errors, compute_column_means
from mnarpp.analysis.continuation import follow_solution
from mnarpp.data.sampling_design import compute_interval_multiplier
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError, emit_warnings
from mnarpp.inference.alignment import match_labels
from mnarpp.inference.em.fitting import resolve_spec_and_table
from mnarpp.inference.fit_checks import check_imputed_range
from mnarpp.inference.structure.automatic import fit_with_structure
from mnarpp.limits import MAX_STARTS
from mnarpp.messages import Message, Option, create_info, create_warning
from mnarpp.model.missingness import find_slope_candidates, resolve_mask_modes
from mnarpp.parallel import WorkerPool
from mnarpp.progress import create_progress_bar
from mnarpp.quantities import Role
from mnarpp.results.estimates import Estimate
from mnarpp.results.fit import Fit, PointEstimate
from mnarpp.results.summary import ReprMixin, Summary
from mnarpp.spec.mechanism import Mechanism
from mnarpp.spec.mixture import Mixture
from mnarpp.validation import convert_to_tuple, resolve_seed, validate_integer

#: An intercept that columns share would make the result depend on each column's origin.
_INTERCEPT_WITH_COLUMN_EFFECT = {"shared": "column", "cluster": "cluster+column"}


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(ReprMixin):
    """One solution followed along a grid of fixed slopes, and compared with that at slope 0.

    Attributes
    ----------
    table
        By slope: ``log_likelihood``, the adjusted Rand index ``ari`` with the partition at slope
        0, and the share of ``rows_moved`` to another cluster.
    column_means
        By slope: each column's mean over all rows, with missing values at their expectation.
    cluster_means
        By slope and cluster: each column's mean, or its median if it has a transform. Clusters
        keep their labels at slope 0.
    fits
        The fit at each slope, with those labels.
    jumps
        The slopes at which the solution ceases to exist, and the path continues from another.
    notes
        On jumps, on fits that failed, and on imputations far outside the observed range.
    """

    table: pd.DataFrame
    column_means: pd.DataFrame
    cluster_means: pd.DataFrame
    fits: dict[float, Fit]
    jumps: tuple[float, ...] = ()
    notes: tuple[Message, ...] = ()

    def estimates(self, probability: float = 0.95) -> pd.DataFrame:
        """Return the column means and the cluster means with intervals, as a tidy table.

        Its columns are ``slope``, ``column``, ``cluster`` (missing for the mean over all rows),
        ``estimate``, ``se``, ``lower`` and ``upper``. Intervals take the slope as known.
        """
        multiplier = compute_interval_multiplier(self.fits[0].table, probability)
        rows: list[tuple[Any, ...]] = []
        for (slope, fit), means, errors in zip(
            self.fits.items(), self.column_means.to_numpy(), self._column_errors, strict=True
        ):
            locations = _find_locations(fit, probability)
            for name, mean, error in zip(self.column_means, means, errors, strict=True):
                own, margin = locations[name], multiplier * error
                rows.append((slope, name, None, mean, error, mean - margin, mean + margin))
                clusters = zip(own.value, own.standard_error, own.lower, own.upper, strict=True)
                rows += [(slope, name, k, *values) for k, values in enumerate(clusters)]
        columns = ["slope", "column", "cluster", "estimate", "se", "lower", "upper"]
        return pd.DataFrame(rows, columns=columns).astype({"cluster": "Int64"})

    @cached_property
    def _column_errors(self) -> list[np.ndarray]:
        names = self.column_means.columns.tolist()
        return [compute_column_mean_errors(fit, names) for fit in self.fits.values()]

    def plot(self, probability: float = 0.95) -> Any:
        """Return a Matplotlib figure of the partition, and of the means with their intervals."""
        return mnarpp.plots.sensitivity(self, probability)

    def create_brief_summary(self) -> Summary:
        formats = {"log_likelihood": "{:,.1f}", "ari": "{:.3f}", "rows_moved": "{:.1%}"}
        partition = pd.DataFrame(
            {name: self.table[name].map(template.format) for name, template in formats.items()}
        )
        tables = {
            "Partition, by slope": partition,
            "Column means, by slope": self.column_means.map("{:.4g}".format),
        }
        facts = (
            "Slopes are per standard deviation. Above 0, high values are missing more often.",
            "estimates() gives intervals.",
        )
        return Summary("Sensitivity to assumed slopes", facts, tables, self.notes)


def sensitivity(
    spec: Mixture | Fit,
    table: Any = None,
    *,
    slopes: Iterable[float] = (-2, -1, -0.5, 0, 0.5, 1, 2),
    columns: Any = None,
    n_starts: int = 10,
    executor: Any = None,
    seed: int | None = None,
    progress: bool = True,
) -> Sensitivity:
    """Refit with the slopes fixed at each value of a grid, since the data cannot verify them.

    The solution at slope 0 is followed outward in small steps, so the clusters stay comparable.

    Parameters
    ----------
    spec, table
        A specification and a table, or a Fit alone. Its own slopes are replaced, and each column
        gets its own intercept. All slopes use the Fit's structure, or that selected at slope 0.
    slopes
        The change in the link's argument for one standard deviation of the column's observed
        values. 0 is always included.
    columns
        The columns that get the slope, simultaneously; by default every continuous and count
        column that has missing values and is not ignorable.
    n_starts
        The number of random starts at slope 0. A Fit that has that mechanism is used as it is.
    executor, seed, progress
        As for :func:`search`.
    """
    n_starts, seed = validate_integer("n_starts", n_starts, maximum=MAX_STARTS), resolve_seed(seed)
    given = spec if isinstance(spec, Fit) else None
    method = "ml" if given and given.method != "map" else "map"
    spec, encoded = resolve_spec_and_table(spec, table, seed)
    names = convert_to_tuple(columns) or [
        encoded.schema.names[j] for j in find_slope_candidates(spec, encoded.schema)
    ]
    if not names:
        raise InputError(
            "No continuous or count column has informative missingness, so there is no slope "
            "to vary.",
            "no_slope_columns",
        )
    intercept = spec.resolved_mechanism.intercept
    intercept = _INTERCEPT_WITH_COLUMN_EFFECT.get(intercept, intercept)
    mechanisms = {
        slope: Mechanism(intercept, dict.fromkeys(names, slope))
        for slope in (0, *convert_to_tuple(slopes))
    }
    resolve_mask_modes(replace(spec, mechanism=mechanisms[0]), encoded.schema)
    grid, unsloped = sorted(map(float, mechanisms)), Mechanism(intercept)
    sides = [slope for slope in reversed(grid) if slope < 0], [slope for slope in grid if slope > 0]
    with (
        WorkerPool(encoded, executor) as workers,
        create_progress_bar(len(sides) + len(grid), "Sensitivity", progress) as bar,
    ):
        if given and given.method == method and spec.resolved_mechanism == unsloped:
            origin = given
        else:
            unsloped_spec = replace(spec, mechanism=unsloped)
            origin = fit_with_structure(unsloped_spec, encoded, method, n_starts, seed)
        spec = replace(spec, mechanism=mechanisms[0], structure=origin.structure)
        start = replace(origin.detach_table(), spec=spec)
        (below, lower_jumps), (above, upper_jumps) = workers.map(
            _follow_side, [(start, side) for side in sides], bar
        )
        path = [*reversed(below), start, *above]
        column_means = workers.map(_compute_means, [(own, names) for own in path], bar)
    fits = {slope: own.attach_table(encoded) for slope, own in zip(grid, path, strict=True)}

    index, k = pd.Index(grid, name="slope"), spec.n_clusters
    reference, rows, cluster_means = fits[0].labels.to_numpy(), [], {}
    for slope, fit in fits.items():
        match = match_labels(reference, fit.labels.to_numpy(), encoded.row_weights, k)
        rows.append(
            (fit.log_likelihood, _compute_adjusted_rand_index(match.contingency), match.moved_share)
        )
        locations = _find_locations(fit, None)
        cluster_means[slope] = pd.DataFrame({name: locations[name].value for name in names})
    jumps = tuple(sorted(lower_jumps + upper_jumps))
    notes = tuple(_check_path(fits, jumps))
    emit_warnings(notes)
    return Sensitivity(
        pd.DataFrame(rows, index, ["log_likelihood", "ari", "rows_moved"]),
        pd.DataFrame([dict(zip(names, means, strict=True)) for means in column_means], index),
        pd.concat(cluster_means, names=["slope", "cluster"]),
        fits,
        jumps,
        notes,
    )


def _check_path(fits: dict[float, Fit], jumps: tuple[float, ...]) -> Iterator[Message]:
    if slopes := [round(slope, 2) for slope in jumps]:
        yield create_info(
            t"The solution jumps to another local optimum near the slopes {slopes:list}, so "
            t"changes across those are partly changes of the clusters. A model with fewer "
            t"{Option('n_clusters')} or a simpler {Option('covariance')} has fewer optima.",
            "solution_jump",
        )
    if slopes := [slope for slope, fit in fits.items() if fit.collapsed or not fit.converged]:
        yield create_warning(
            t"The fits at the slopes {slopes:list} collapsed or did not converge. Use fewer "
            t"{Option('n_clusters')} or smaller {Option('slopes')}.",
            "not_converged",
        )
    by_column: dict[Hashable, list[float]] = {}
    for slope, fit in fits.items():
        for note in check_imputed_range(fit.parameter_draws, fit.table) if slope else ():
            for column in note.fields["columns"]:
                by_column.setdefault(column, []).append(slope)
    for column, slopes in by_column.items():
        text = (
            t"The slopes {slopes:list} impute values of {column!r} far outside the observed range, "
            t"or below 0 where no observed value is."
        )
        yield create_info(text + t" They may be implausible.", "imputed_out_of_range")


def _follow_side(
    table: EncodedTable, task: tuple[PointEstimate, list[float]]
) -> tuple[list[PointEstimate], list[float]]:
    start, slopes = task
    fits, jumps = follow_solution(start.attach_table(table), slopes)
    return [fit.detach_table() for fit in fits], jumps


def _compute_means(
    table: EncodedTable, task: tuple[PointEstimate, Sequence[Hashable]]
) -> np.ndarray:
    estimate, names = task
    return compute_column_means(estimate.attach_table(table), names)


def _find_locations(fit: Fit, probability: float | None) -> dict[Hashable, Estimate]:
    estimates = fit.compute_estimates(probability)
    return {e.quantity.column: e for e in estimates if e.quantity.role is Role.LOCATION}


def _compute_adjusted_rand_index(contingency: np.ndarray) -> float:
    """Return the ARI of a contingency table of two partitions (Hubert and Arabie, 1985)."""
    joint_pairs, row_pairs, column_pairs, total_pairs = (
        (n * (n - 1)).sum()
        for n in (contingency, contingency.sum(1), contingency.sum(0), contingency.sum())
    )
    expected_pairs = row_pairs * column_pairs / max(total_pairs, 1e-300)
    max_excess = (row_pairs + column_pairs) / 2 - expected_pairs
    return (
        float((joint_pairs - expected_pairs) / max_excess)
        if max_excess > 1e-9 * total_pairs
        else 1.0
    )
