"""The parametric bootstrap likelihood-ratio test of the number of clusters (McLachlan, 1987)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.censoring import ABOVE, BELOW
from mnarpp.data.table import EncodedTable, create_screened_table
from mnarpp.exceptions import InputError, emit_warnings
from mnarpp.inference.em.count_families import select_count_families
from mnarpp.inference.em.estimation import fit_table
from mnarpp.inference.em.iteration import EMResult, run_em
from mnarpp.inference.em.multistart import MAX_ITERATIONS, MultiStart
from mnarpp.inference.em.optimizer import Optimizer
from mnarpp.inference.structure.automatic import fit_with_structure, prepare_screened_table
from mnarpp.limits import MAX_DRAWS, MAX_STARTS, validate_table_size
from mnarpp.messages import Option
from mnarpp.model.generation import sample_rows
from mnarpp.model.likelihood import Likelihood
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.space import ParameterSpace
from mnarpp.model_selection.candidates import split_largest_cluster
from mnarpp.parallel import WorkerPool, count_available_cores
from mnarpp.progress import create_progress_bar
from mnarpp.results.fit import Fit, PointEstimate
from mnarpp.spec.mixture import Mixture, validate_cluster_counts, validate_spec
from mnarpp.validation import resolve_seed, validate_integer

#: Every replicate gets this many starts for the larger model.
_N_FIRST_STARTS = 4
#: Further starts can only raise a p-value, so they are skipped once it is above this.
_MAX_REFINED_P_VALUE = 0.2
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class _Hypotheses:
    """The fit with fewer clusters, from which tables are simulated, and the larger model."""

    table: EncodedTable
    null: PointEstimate
    alternative_spec: Mixture


def run_bootstrap_lrt(
    spec: Mixture | Fit,
    table: Any = None,
    n_clusters: Iterable[int] | None = None,
    *,
    n_bootstrap: int = 199,
    n_starts: int = 20,
    sample_weight: Any = None,
    executor: Any = None,
    seed: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Test each number of clusters against the next, by maximum likelihood on simulated tables.

    Parameters
    ----------
    spec, table
        A specification and a table, or a Fit alone, whose structure is then kept. An automatic
        structure is selected with the smaller number of each pair, and used for both.
    n_clusters
        At least two numbers. By default the specification's own, one fewer and one more.
    n_bootstrap
        The number of tables that are simulated, values and mask, for each pair.
    n_starts
        The number of random starts for the table, and for the replicates that can decide the test.
    sample_weight, executor, seed, progress
        As for :func:`search`.

    Returns
    -------
    pandas.DataFrame
        For each pair: ``null_clusters`` and ``alternative_clusters``, their log-likelihoods, the
        ``added_parameters``, the ``statistic`` 2 Δ log L, and its ``p_value``, which is at least
        1 / (``n_bootstrap`` + 1). The last two are NaN, with a warning, if a fit collapses.
    """
    n_bootstrap = validate_integer("n_bootstrap", n_bootstrap, maximum=MAX_DRAWS)
    n_starts, seed = validate_integer("n_starts", n_starts, maximum=MAX_STARTS), resolve_seed(seed)
    fit = spec if isinstance(spec, Fit) else None
    spec = spec.space.spec if isinstance(spec, Fit) else spec
    validate_spec(spec)
    k = spec.n_clusters
    counts = validate_cluster_counts(
        range(max(k - 1, 1), k + 2) if n_clusters is None else n_clusters
    )
    if len(counts) < 2:
        raise InputError(
            t"{Option('n_clusters')} needs at least two numbers to compare.", "too_few_results"
        )
    specs = [replace(spec, n_clusters=count) for count in counts]
    encoded = _prepare_table(specs, fit, table, sample_weight, seed)

    rows, null = [], None
    with create_progress_bar(0, "Bootstrap", progress) as bar:
        for smaller, larger in pairwise(specs):
            if null is None or smaller.resolved_structure.is_automatic:
                null = fit_with_structure(smaller, encoded, "ml", n_starts, seed)
            larger = replace(larger, structure=null.structure)
            alternative = _fit_alternative(null, larger, n_starts)
            emit_warnings([*null.notes, *alternative.notes])
            statistic = max(2 * (alternative.log_likelihood - null.log_likelihood), 0.0)
            n_added = alternative.n_parameters - null.n_parameters
            # A collapsed likelihood is arbitrary, and the fit has warned of it.
            if null.collapsed or alternative.collapsed:
                statistic = p_value = np.nan
            else:
                hypotheses = _Hypotheses(_expand_frequencies(encoded), null.detach_table(), larger)
                is_heavy = Likelihood(alternative.space, hypotheses.table).benefits_from_threads
                cores = count_available_cores() if is_heavy else 1
                seeds = np.random.SeedSequence([seed, smaller.n_clusters]).generate_state(
                    n_bootstrap
                )
                with WorkerPool(hypotheses, executor, cores) as pool:
                    p_value = _estimate_p_value(pool, statistic, n_added, seeds, n_starts, bar)
            rows.append(
                {
                    "null_clusters": smaller.n_clusters,
                    "alternative_clusters": larger.n_clusters,
                    "null_log_likelihood": null.log_likelihood,
                    "alternative_log_likelihood": alternative.log_likelihood,
                    "added_parameters": n_added,
                    "statistic": statistic,
                    "p_value": p_value,
                }
            )
            null = alternative
    return pd.DataFrame(rows)


def _prepare_table(
    specs: list[Mixture], fit: Fit | None, data: Any, sample_weight: Any, seed: int
) -> EncodedTable:
    if fit is None:
        table = prepare_screened_table(specs[0], data, sample_weight)
        return select_count_families(specs, table, seed)
    if data is not None or sample_weight is not None:
        raise InputError(
            "A Fit has its own table and weights. To use others, pass fit.spec with them.",
            "conflicting_table",
        )
    if fit.table.weighting == "survey":
        raise InputError(
            "The bootstrap test simulates independent rows, so it is not valid under survey "
            "weights or a survey design. Use the criteria of mp.search and mp.compute_stability.",
            "survey_bootstrap",
        )
    return fit.table


def _fit_alternative(null: Fit, spec: Mixture, n_starts: int) -> Fit:
    """Return the best fit, which is collapsed if no other improves on the null fit."""
    split = split_largest_cluster(null.arrays, spec.n_clusters)
    arguments = spec, null.table, "ml", n_starts, null.seed, False
    fit = fit_table(*arguments, lambda space: [space.compute_vector(split)])
    if fit.log_likelihood > null.log_likelihood + _TOLERANCE:
        return fit
    return max(fit, fit_table(*arguments), key=lambda own: own.log_likelihood)


def _expand_frequencies(table: EncodedTable) -> EncodedTable:
    if not table.weighting:
        return table
    validate_table_size(round(table.total_weight), len(table.schema.columns))
    rows = np.repeat(np.arange(table.n_rows), table.row_weights.astype(int))
    return replace(table.take_rows(rows), row_weights=np.ones(len(rows)), weighting=None)


def _estimate_p_value(
    pool: WorkerPool, statistic: float, n_added: int, seeds: np.ndarray, n_starts: int, bar: Any
) -> float:
    """Give all starts only to replicates that could reach ``statistic`` and decide the test."""

    def compute_statistics(own_seeds: np.ndarray, n: int | None) -> np.ndarray:
        bar.total += len(own_seeds)
        tasks = [(int(seed), n) for seed in own_seeds]
        return np.array(pool.map(_compute_replicate_statistic, tasks, bar))

    def compute_p_value() -> float:
        return float((1 + (replicated >= statistic - 2 * _TOLERANCE).sum()) / (1 + len(seeds)))

    replicated = compute_statistics(seeds, None)
    # The null distribution has a mean of about twice the number of added parameters, or less.
    is_open = (replicated < statistic) & (replicated + 3 * n_added + 20 > statistic)
    if compute_p_value() <= _MAX_REFINED_P_VALUE:
        replicated[is_open] = np.fmax(
            replicated[is_open], compute_statistics(seeds[is_open], n_starts)
        )
    return compute_p_value()


def _compute_replicate_statistic(hypotheses: _Hypotheses, task: tuple[int, int | None]) -> float:
    """Simulate and fit one table: with this many starts, as for the real table, or with a few."""
    seed, n_starts = task
    null = hypotheses.null.attach_table(hypotheses.table)
    rng, bar = np.random.default_rng(seed), create_progress_bar(0, "", False)
    table = _simulate_table(null, rng)
    start = null.space.compute_vector(null.arrays)
    smaller = run_em(LogPosterior(null.space, table, "ml"), start, MAX_ITERATIONS, _TOLERANCE)
    space = ParameterSpace(hypotheses.alternative_spec, table.schema)
    arrays = null.space.compute_variables(smaller.x, table)
    split = space.compute_vector(split_largest_cluster(arrays, space.n_clusters))
    larger: EMResult
    if n_starts:
        optimizer = Optimizer(space.spec, table, "ml", n_starts, seed, bar)
        larger = optimizer.solve_mechanism(space.spec.resolved_mechanism, lambda _: [split]).runs[0]
    else:
        objective = LogPosterior(space, table, "ml")
        objective.initial[space.shape_coordinates] = split[space.shape_coordinates]
        search = MultiStart(objective, 1.0, rng, bar)
        search.run_short_em(search.create_random_starts(_N_FIRST_STARTS))
        larger = search.best
    return 0.0 if larger.collapsed else max(2 * (larger.value - smaller.value), 0.0)


def _simulate_table(fit: Fit, rng: np.random.Generator) -> EncodedTable:
    """Return as many rows as the fit's table has, with its covariates and detection limits."""
    table, draws = fit.table, fit.parameter_draws
    log_weights = draws.compute_log_weights(0, table)
    values, missing, _ = sample_rows(fit.space, draws.get_parameters(0), log_weights, table, rng)
    values[missing] = np.nan
    signs = np.zeros(values.shape, np.int8)
    for j, column in enumerate(table.schema.columns):
        if column.limits:
            lower, upper = column.limits
            signs[:, j] = BELOW * (values[:, j] < lower) + ABOVE * (values[:, j] > upper)
            values[:, j] = values[:, j].clip(lower, upper)
    return create_screened_table(table.frame, table.schema, values, table.row_weights, None, signs)
