"""The entry point of the semiparametric estimator."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from mnarpp.data.column_notes import check_converted_columns
from mnarpp.data.kinds import Kinds
from mnarpp.data.level_order import drop_level_order
from mnarpp.data.redundancy.removal import find_relations, remove_targets
from mnarpp.data.table import EncodedTable, prepare_table
from mnarpp.exceptions import emit_warnings
from mnarpp.limits import MAX_DRAWS, MAX_STARTS
from mnarpp.messages import Message, Option, create_info, create_warning
from mnarpp.progress import create_progress_bar
from mnarpp.results.table_checks import (
    check_identifiability,
    check_observation_counts,
    check_start_agreement,
    validate_row_count,
)
from mnarpp.semiparametric.bandwidth import compute_default_bandwidths, select_bandwidth
from mnarpp.semiparametric.bootstrap import run_bootstrap
from mnarpp.semiparametric.cluster_count import check_cluster_count, rank_candidates
from mnarpp.semiparametric.multistart import Solution, fit_mixture
from mnarpp.semiparametric.options import (
    parse_bandwidths,
    reject_censored_columns,
    validate_identifiability,
)
from mnarpp.semiparametric.result import SemiparametricFit, count_levels
from mnarpp.spec.mixture import validate_cluster_counts
from mnarpp.validation import resolve_seed, validate_integer


def fit_semiparametric(
    table: Any,
    n_clusters: int | Iterable[int],
    *,
    bandwidth: float | Mapping[Any, float] | pd.Series | Literal["cv"] | None = None,
    kinds: Kinds = None,
    n_starts: int = 40,
    n_bootstrap: int = 0,
    sample_weight: Any = None,
    survey_weight: Any = None,
    seed: int | None = None,
    executor: Any = None,
    progress: bool = True,
) -> SemiparametricFit:
    """Cluster a table with missing values, assuming no parametric family and no mechanism.

    The model of Du Roy de Chaumaray and Marbac (2020): within a cluster, columns are independent,
    and each has its own missing rate and its own distribution of observed values. It is fitted by
    the MM algorithm on the smoothed likelihood.

    Parameters
    ----------
    table
        A pandas, Polars or Arrow table, or a 2-D array, with at least three columns.
    n_clusters
        A number, or several to choose from by the Hannan–Quinn criterion on binned columns.
    bandwidth
        The standard deviation of the Gaussian kernel, in a column's units (of the log, if it is
        lognormal). By default sd · n^(-1/5), with outliers excluded from the sd. A number sets
        all columns, a mapping sets some, and ``"cv"`` chooses each by held-out likelihood.
    kinds
        As in :class:`Mixture`. Categorical, ordinal and binned columns get unconstrained level
        probabilities; all others get kernel densities.
    n_starts
        The number of random starts.
    n_bootstrap
        The number of resamples for intervals; 200 is typical, and 0 gives no intervals.
    sample_weight
        Integer frequencies: a column's name or one number for each row. w means w copies.
    survey_weight
        Sampling weights, given likewise. The bandwidth and the criteria use their effective n.
    seed
        The same seed gives the same result on any executor.
    executor
        A ``concurrent.futures.Executor`` or Dask client for the candidates and the resamples.
        By default they run on local threads.
    progress
        Whether to show a progress bar once the call has taken a second.

    Examples
    --------
    >>> import numpy as np
    >>> import mnarpp as mp
    >>> rng = np.random.default_rng(0)
    >>> table = rng.lognormal(size=(400, 4)) + 3 * (rng.random((400, 1)) < 0.3)
    >>> table[rng.random(table.shape) < 0.2] = np.nan
    >>> mp.fit_semiparametric(table, n_clusters=range(1, 5), seed=0).n_clusters
    2
    """
    candidates, seed = validate_cluster_counts(n_clusters), resolve_seed(seed)
    n_starts = validate_integer("n_starts", n_starts, maximum=MAX_STARTS)
    n_bootstrap = validate_integer("n_bootstrap", n_bootstrap, 0, MAX_DRAWS)
    prepared = prepare_table(table, kinds, (), sample_weight, survey_weight)
    prepared = remove_targets(prepared, find_relations(prepared, kinds), kinds)
    schema = drop_level_order(prepared.schema)
    prepared = replace(prepared, schema=schema)
    reject_censored_columns(schema)
    validate_identifiability(schema)
    validate_row_count(candidates[-1], prepared)
    explicit_bandwidths = parse_bandwidths(bandwidth, schema)

    weighted = (
        prepared if prepared.row_weights.all() else prepared.take_rows(prepared.row_weights > 0)
    )
    values, row_weights, n_levels = weighted.values, weighted.row_weights, count_levels(schema)
    has_frequencies = prepared.weighting != "survey"
    effective_weights = weighted.effective_weights

    chosen, evidence = candidates[0], None
    if len(candidates) > 1:
        evidence = rank_candidates(
            values, n_levels, effective_weights, candidates, n_starts, seed, executor, progress
        )
        chosen = int(evidence["hqc"].idxmin())

    def fit_with_bandwidths(bandwidths: np.ndarray) -> Solution:
        rng = np.random.default_rng(seed)
        with create_progress_bar(n_starts + 1, "MM", progress) as bar:
            return fit_mixture(
                values,
                n_levels,
                row_weights,
                bandwidths,
                chosen,
                n_starts,
                rng,
                report_progress=bar.update,
            )

    defaults = compute_default_bandwidths(values, n_levels, row_weights, effective_weights.sum())
    bandwidths = np.where(np.isnan(explicit_bandwidths), defaults, explicit_bandwidths)
    best = fit_with_bandwidths(bandwidths)
    if isinstance(bandwidth, str):
        membership = best.mixture.compute_membership(values)
        continuous = best.mixture.grid.continuous
        with create_progress_bar(len(continuous), "Bandwidths", progress) as bar:
            for j in continuous:
                bandwidths[j] = select_bandwidth(values[:, j], row_weights, membership, defaults[j])
                bar.update()
        best = fit_with_bandwidths(bandwidths)

    replicates, n_unconverged = run_bootstrap(
        best.mixture, values, row_weights, has_frequencies, n_bootstrap, seed, executor, progress
    )
    log_jacobian = _compute_log_jacobian(weighted)
    result = SemiparametricFit(
        table=prepared,
        seed=seed,
        arrays={
            "bandwidths": bandwidths,
            "spans": best.mixture.grid.spans,
            "span_columns": best.mixture.grid.span_columns,
            "counts": best.mixture.counts,
            "replicates": replicates,
        },
        smoothed_log_likelihood=best.objective + log_jacobian,
        converged=best.converged,
        n_starts=n_starts,
        n_starts_at_best=best.n_starts_at_best,
        history=best.history + log_jacobian,
        evidence=evidence,
    )
    notes = _check_fit(result, best.mixture.observed_counts, n_unconverged)
    emit_warnings(notes)
    return replace(result, notes=tuple(notes))


def _compute_log_jacobian(table: EncodedTable) -> float:
    """Return the term that converts a log-likelihood from the model scale to the table's units."""
    by_row = np.zeros(table.n_rows)
    for column, cells in zip(table.schema.columns, table.values.T, strict=True):
        by_row += np.where(np.isnan(cells), 0.0, column.transform.compute_log_jacobian(cells))
    return float(table.row_weights @ by_row)


def _check_fit(
    result: SemiparametricFit, observed_counts: np.ndarray, n_unconverged: int
) -> list[Message]:
    """Return the result's notes, warnings first."""
    schema, n_bootstrap = result.table.schema, result.n_bootstrap
    notes = check_converted_columns(schema) + check_identifiability(result.n_clusters, schema)
    if not result.converged:
        text = "MM did not converge: the objective is very flat. Try fewer clusters."
        notes.append(create_warning(text, "not_converged"))
    if n_unconverged:
        notes.append(
            create_warning(
                t"{n_unconverged} of {n_bootstrap} resamples did not converge, so the intervals "
                t"may be too narrow. Try fewer clusters.",
                "bootstrap_not_converged",
            )
        )
    notes += [] if result.evidence is None else check_cluster_count(result.evidence)
    notes += check_start_agreement(result.n_starts, result.n_starts_at_best)
    if 0 < n_bootstrap < 100:
        notes.append(
            create_info(
                t"Intervals from under 100 resamples tend to be too narrow. "
                t"Increase {Option('n_bootstrap')}.",
                "few_resamples",
            )
        )
    return notes + check_observation_counts(schema, observed_counts, has_prior=False)
