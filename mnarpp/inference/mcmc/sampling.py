"""The posterior of the built-in model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from mnarpp.data.sampling_design import check_sampling_design
from mnarpp.data.screening import check_screened_cells
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError, emit_warnings
from mnarpp.inference import fit_checks
from mnarpp.inference.alignment import compute_label_permutations
from mnarpp.inference.em.estimation import fit_table, start_from_fits
from mnarpp.inference.mcmc.design_adjustment import validate_survey_design
from mnarpp.inference.mcmc.driver import sample_target
from mnarpp.inference.mcmc.mixture_target import MixtureTarget
from mnarpp.inference.mcmc.mode_weights import MODE_NOTE_CODE, MODE_PROBLEM_CODES
from mnarpp.inference.mcmc.options import SamplerOptions
from mnarpp.inference.mcmc.prior_terms import compute_prior_terms
from mnarpp.inference.mcmc.rival_search import check_lost_rivals, find_start_vectors
from mnarpp.inference.structure.automatic import fit_with_structure
from mnarpp.messages import Message, Option
from mnarpp.model.declarations import Arrays
from mnarpp.model.space import ROW_MIXING_WEIGHTS, ParameterSpace, permute_clusters
from mnarpp.results import table_checks
from mnarpp.results.diagnostics import compute_diagnostics, rename_sample_stats
from mnarpp.results.fit import Fit
from mnarpp.results.missing_rates import compute_missing_rates
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.results.posterior import Posterior
from mnarpp.results.sample_stats import (
    LOG_PRIOR_PREFIX,
    MODE,
    RETAINED_DRAWS,
    select_retained_draws,
    take_retained_draws,
)

MISSING_MODES = ("marginalize", "nodes")
#: The notes of a fit that hold for its posterior too.
_MODE_NOTE_CODES = ("collapsed", "too_few_rows", "undecided_slope")


def sample_mixture(
    space: ParameterSpace,
    table: EncodedTable,
    given_fit: Fit | None,
    missing: str,
    options: SamplerOptions,
) -> Posterior:
    """Find the posterior's modes by EM, and sample around them."""
    validate_missing_mode(missing, table)
    validate_survey_design(table, space.size)
    n_nodes = int(table.missing[:, table.schema.continuous].sum()) * (missing == "nodes")
    options.validate_posterior_size(space, n_nodes)
    seed = options.seed
    mode = find_posterior_mode(space, table, given_fit, options.n_starts, seed, options.progress)
    options.validate_posterior_size(space := mode.space, n_nodes)
    with np.errstate(all="ignore"):
        starts = find_start_vectors(mode, seed)
        target = MixtureTarget(space, table, starts[0], n_nodes > 0)
        x, nodes, stats, notes = sample_target(target, starts, options)
        arrays = space.compute_variables(x, table)
        log_prior = compute_prior_terms(space, table, starts[0], x)

    extras = xr.Dataset()
    if n_nodes:
        extras["missing_values"] = label_nodes(space, table, space.constrain_vector(x), nodes)
    notes += check_lost_rivals(mode, starts)
    notes += table_checks.check_identifiability(space.n_clusters, space.schema)
    notes += [note for note in mode.notes if note.code in _MODE_NOTE_CODES]
    if space.has_free_slopes:
        retained = take_retained_draws(x, stats)
        mechanism_sds = retained[..., space.layout.coordinates.slices["mechanism"]].std(axis=(0, 1))
        notes += fit_checks.check_slope_uncertainty(space, mechanism_sds)
    return create_aligned_posterior(
        space, table, arrays, extras, stats, mode, seed, notes, log_prior
    )


def validate_missing_mode(missing: str, table: EncodedTable) -> None:
    """Reject nodes for censored cells, because a node has no bounds, and for weighted rows."""
    if missing == "nodes" and table.weighting:
        raise InputError(
            t"{Option('missing', 'nodes')} cannot be used with row weights or a survey design, "
            t"because the copies of a row would share their missing values. Use "
            t"{Option('missing', 'marginalize')}, and impute(n) for draws of the cells.",
            "weighted_nodes",
        )
    if missing == "nodes" and table.censoring:
        columns = table.schema.get_names(np.flatnonzero(table.censoring.signs.any(axis=0)))
        raise InputError(
            t"{Option('missing', 'nodes')} cannot sample the censored cells of {columns:list}. "
            t"Use {Option('missing', 'marginalize')}, and impute(n) for draws of the cells.",
            "censored_nodes",
        )


def find_posterior_mode(
    space: ParameterSpace,
    table: EncodedTable,
    given_fit: Fit | None,
    n_starts: int | None,
    seed: int,
    progress: bool,
) -> Fit:
    """Return the given fit if it is a posterior mode, or else one that also starts from it."""
    if given_fit is None:
        return fit_with_structure(space.spec, table, "map", n_starts, seed, progress)
    if given_fit.method == "map":
        return given_fit
    mode = fit_table(space.spec, table, "map", n_starts, seed, progress, start_from_fits(given_fit))
    return replace(mode, spec=given_fit.spec)


def create_aligned_posterior(
    space: ParameterSpace,
    table: EncodedTable,
    arrays: Arrays,
    extras: xr.Dataset,
    stats: xr.Dataset,
    mode: Fit | None,
    seed: int,
    notes: list[Message],
    log_prior: xr.Dataset | None = None,
    checked_extras: Sequence[str] = (),
) -> Posterior:
    """Align the labels of (chain, draw, cluster, ...) arrays, check them and emit any warnings.

    ``log_prior`` has a (chain, draw) variable for each term of the prior. The diagnostics cover
    the arrays and ``checked_extras``.
    """
    shape, draws = arrays["weights"].shape, ParameterDraws.from_chains(space, arrays)
    stats = rename_sample_stats(stats)
    if log_prior is not None:
        stats = stats.assign({LOG_PRIOR_PREFIX + str(k): v.variable for k, v in log_prior.items()})
    modes = stats[MODE].to_numpy() if MODE in stats else np.zeros(shape[:2], int)
    if mode and all(note.code != MODE_NOTE_CODE for note in notes):
        references = [mode.responsibilities]
    else:
        last_draws = (np.flatnonzero(modes == own)[-1:] for own in range(modes.max() + 1))
        references = [draws.take_draws(last).compute_responsibilities(table) for last in last_draws]
    orders, relabelled = compute_label_permutations(draws, table, references, modes.ravel())
    orders = orders.reshape(shape)
    weights = take_retained_draws(np.take_along_axis(arrays["weights"], orders, axis=2), stats)
    orders = orders[..., np.argsort(-weights.mean(axis=(0, 1)), kind="stable")]
    rates = compute_missing_rates(draws, table, np.random.default_rng(seed))
    arrays = arrays | {name: array.reshape(arrays[name].shape) for name, array in rates.items()}
    arrays = permute_clusters(arrays, orders)
    if "cluster" in extras.dims:
        extras = extras.drop_vars("cluster", errors="ignore")
        extras = extras.isel(cluster=xr.DataArray(orders, dims=("chain", "draw", "cluster")))
    checked = {name: array for name, array in arrays.items() if name != ROW_MIXING_WEIGHTS}
    checked |= {
        name: extras[name].transpose("chain", "draw", ...).values for name in checked_extras
    }
    diagnostics = compute_diagnostics(checked, stats, mode.rivals if mode else (), relabelled)
    failures = [note for note in notes if note.code in MODE_PROBLEM_CODES]
    diagnostics = replace(diagnostics, problems=(*diagnostics.problems, *failures))
    notes = [note for note in notes if note.code not in MODE_PROBLEM_CODES]
    notes = [*diagnostics.problems, *check_screened_cells(table), *notes]
    notes += check_sampling_design(table)
    if RETAINED_DRAWS in stats:
        arrays = {name: take_retained_draws(array, stats) for name, array in arrays.items()}
        draws = ParameterDraws.from_chains(space, arrays)
        extras, stats = (select_retained_draws(dataset, stats) for dataset in (extras, stats))
    if space.has_free_slopes:
        notes += fit_checks.check_imputed_range(draws, table)
    observed_counts = (references[0].T * table.row_weights) @ ~table.missing
    notes += table_checks.check_observation_counts(table.schema, observed_counts, True)
    emit_warnings(notes)
    return Posterior(
        spec=mode.spec if mode else space.spec,
        structure=space.structure,
        table=table,
        seed=seed,
        notes=tuple(notes),
        arrays=arrays,
        extras=extras,
        sample_stats=stats,
        diagnostics=diagnostics,
        fit=mode,
    )


def label_nodes(
    space: ParameterSpace, table: EncodedTable, parameters: Arrays, nodes: np.ndarray
) -> xr.DataArray:
    """Return standardized (chain, draw, node) values in the units of the table, with labels."""
    family = space.gaussian
    assert family is not None
    rows, columns, *_ = family.find_missing_cells(table)
    values = family.untransform_cells(parameters, nodes, columns, np)
    coords = {
        "missing_cell": table.get_cell_labels(rows, family.indices[columns]),
        "missing_row": ("missing_cell", rows),
        "missing_column": ("missing_cell", np.array(table.schema.labels)[family.indices[columns]]),
    }
    return xr.DataArray(values, coords, ("chain", "draw", "missing_cell"))
