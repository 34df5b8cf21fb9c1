"""From an encoded table to a point estimate with its checks."""

import numpy as np

from mnarpp.data.sampling_design import check_sampling_design
from mnarpp.data.screening import check_screened_cells
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.inference import fit_checks
from mnarpp.inference.alignment import match_labels
from mnarpp.inference.em.borrowing import run_borrowing_em
from mnarpp.inference.em.optimizer import Optimizer, Solution, WarmStarts
from mnarpp.inference.em.stochastic import run_stochastic_em
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.space import permute_clusters
from mnarpp.progress import create_progress_bar
from mnarpp.results import table_checks
from mnarpp.results.fit import Fit
from mnarpp.results.missing_rates import compute_missing_rates
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.spec.mixture import Mixture

#: Other optima are recorded if their objective is this close to the best.
_MAX_RIVAL_DISTANCE = 10


def fit_table(
    spec: Mixture,
    table: EncodedTable,
    method: str,
    n_starts: int | None,
    seed: int,
    progress: bool = False,
    warm_starts: WarmStarts | None = None,
) -> Fit:
    """Fit an encoded table, without emitting its notes as warnings."""
    table_checks.validate_row_count(spec.n_clusters, table)
    with create_progress_bar(0, "EM", progress) as bar:
        optimizer = Optimizer(spec, table, "map" if method == "map" else "ml", n_starts, seed, bar)
        solution = optimizer.solve_mechanism(spec.resolved_mechanism, warm_starts)
        objective, best = solution.objective, solution.runs[0]
        if not np.isfinite(best.value):
            raise InputError(
                "No start gave a finite likelihood. Check the table for extreme values, or use "
                "fewer clusters or a simpler mechanism.",
                "no_finite_likelihood",
            )
        if method == "sem":
            best = run_stochastic_em(objective, best.x, np.random.default_rng(seed), bar)
        elif objective.has_borrowing:
            objective = LogPosterior(objective.space, table, "map")
            best = run_borrowing_em(objective, best.x)

    space, likelihood, schema = objective.space, objective.likelihood, table.schema
    with likelihood.use_available_cores():
        objective.evaluate_density(best.x, np.empty(space.size))
    log_jacobian = float(table.row_weights @ likelihood.log_jacobians)
    log_likelihood = objective.log_likelihood + log_jacobian
    collapsed = tuple(schema.get_names(objective.find_collapsed_columns()))
    observed_counts = likelihood.state.statistics.observed_counts[
        :, np.argsort(schema.kernel_order)
    ]
    arrays = space.compute_variables(best.x, table)
    arrays = permute_clusters(arrays, np.argsort(-arrays["weights"], kind="stable"))
    rates = compute_missing_rates(ParameterDraws.from_point(space, arrays), table)
    arrays |= {name: by_draw[0] for name, by_draw in rates.items()}

    notes = check_screened_cells(table) + check_sampling_design(table)
    notes += table_checks.check_identifiability(spec.n_clusters, schema)
    notes += fit_checks.check_collapse(objective, collapsed)
    notes += fit_checks.check_convergence(best.converged)
    if space.has_free_slopes:
        mechanism_sds = fit_checks.approximate_mechanism_sds(objective, best.x)
        notes += fit_checks.check_slope_uncertainty(space, mechanism_sds)
        notes += fit_checks.check_imputed_range(ParameterDraws.from_point(space, arrays), table)
    notes += table_checks.check_observation_counts(schema, observed_counts, method == "map")
    if spec.n_clusters > 1:
        notes += table_checks.check_start_agreement(optimizer.n_starts, solution.n_starts_at_best)
    return Fit(
        spec=spec,
        structure=space.structure,
        table=table,
        seed=seed,
        notes=tuple(notes),
        arrays=arrays,
        method=method,
        log_likelihood=log_likelihood,
        converged=best.converged,
        collapsed=collapsed,
        n_starts=len(solution.start_records),
        start_records=solution.start_records + np.array([log_jacobian, 0]),
        n_starts_at_best=solution.n_starts_at_best,
        history=np.array(solution.runs[0].history),
        rivals=_find_rival_modes(solution),
    )


def start_from_fits(*fits: Fit) -> WarmStarts:
    """Return warm starts at fits of the same table with as many clusters."""
    return lambda space: [space.compute_vector(fit.arrays, fit.space) for fit in fits]


def _find_rival_modes(solution: Solution) -> tuple[tuple[float, float], ...]:
    objective, (best, *others) = solution.objective, solution.runs
    others = [r for r in others if not r.collapsed and best.value - r.value < _MAX_RIVAL_DISTANCE]
    if not others:
        return ()
    reference, *partitions = (
        objective.compute_responsibilities(run.x).argmax(axis=1) for run in (best, *others)
    )
    row_weights, n_clusters = objective.table.row_weights, objective.space.n_clusters
    return tuple(
        (
            best.value - run.value,
            match_labels(reference, labels, row_weights, n_clusters).moved_share,
        )
        for run, labels in zip(others, partitions, strict=True)
    )
