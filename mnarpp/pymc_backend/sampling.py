"""The posterior of a PyMC model that observes a table."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from mnarpp.inference.mcmc.driver import sample_target
from mnarpp.inference.mcmc.options import SamplerOptions
from mnarpp.inference.mcmc.rival_search import find_start_vectors
from mnarpp.inference.mcmc.sampling import (
    find_posterior_mode,
    sample_mixture,
)
from mnarpp.model.declarations import Arrays
from mnarpp.model.space import ParameterSpace
from mnarpp.pymc_backend.conversions import is_conversion
from mnarpp.pymc_backend.distribution import NODE_VALUES, NODES, find_nodes, find_observed_table
from mnarpp.pymc_backend.factory import BORROWED_PRIOR
from mnarpp.pymc_backend.graph_target import GraphTarget
from mnarpp.pymc_backend.observed_table import ObservedTable
from mnarpp.pymc_backend.priors import find_block_variables
from mnarpp.pymc_backend.starts import find_starts
from mnarpp.pymc_backend.traces import create_posterior, evaluate_draws
from mnarpp.results import table_checks
from mnarpp.results.posterior import Posterior


def sample_model(model: pm.Model, options: SamplerOptions) -> Posterior:
    """Sample a model from ``build_model`` or with ``observe`` in it."""
    observed, table_variable = find_observed_table(model)
    space, table = observed.space, observed.table
    if _is_unchanged(model, observed, table_variable):
        missing = "nodes" if NODES in model.named_vars else "marginalize"
        return sample_mixture(space, table, observed.mode, missing, options)
    target = GraphTarget(model, observed, table_variable)
    options.validate_posterior_size(space, target.graph.n_nodes + max(target.size - space.size, 0))
    with np.errstate(all="ignore"):
        modes = _find_built_in_modes(observed, options)
        starts, start_notes = find_starts(target, modes, np.random.default_rng(options.seed))
        x, nodes, stats, notes = sample_target(target, starts, options)

    by_name = target.graph.layout.unpack_arrays(x * target.scales)
    by_name |= {rv.name: nodes for rv in find_nodes(model)}
    kept = [v for v in model.deterministics if not is_conversion(v, v.name)]
    variables = [*model.free_RVs, *kept]
    results = evaluate_draws(
        [model.rvs_to_values[rv] for rv in model.free_RVs],
        model.replace_rvs_by_values(variables),
        [by_name[rv.name] for rv in model.free_RVs],
        x.shape[:2],
    )
    pairs = zip(variables, results, strict=True)
    draws = xr.Dataset({v.name: _label_draws(model, v.name, array) for v, array in pairs})
    notes += start_notes + table_checks.check_identifiability(space.n_clusters, space.schema)
    return create_posterior(model, draws, stats, options.seed, notes)


def _is_unchanged(model: pm.Model, observed: ObservedTable, table_variable: Any) -> bool:
    """Whether the model is as ``build_model`` made it, so that its density needs no graph."""
    space = observed.space
    if observed.find_replaced_names(table_variable.owner.inputs[1:]):
        return False
    blocks = [name for name, (size,) in space.layout.coordinates.shapes.items() if size]
    built_in = {*blocks, *space.variables, NODES, NODE_VALUES, BORROWED_PRIOR, table_variable.name}
    return (
        model.named_vars.keys() <= built_in
        and len(find_block_variables(model, space.layout)) == len(blocks)
        and len(model.potentials) == bool(space.structure.borrowing)
        and not model.data_vars
        and model.observed_RVs == [table_variable]
    )


def _find_built_in_modes(observed: ObservedTable, options: SamplerOptions) -> list[Arrays]:
    """Return the variables at the modes of the built-in model with the same structure."""
    space, table, seed = observed.space, observed.table, options.seed
    space = ParameterSpace(replace(space.spec, structure=space.structure), space.schema)
    mode = find_posterior_mode(
        space, table, observed.mode, options.n_starts, seed, options.progress
    )
    return [mode.space.compute_variables(x, table) for x in find_start_vectors(mode, seed)]


def _label_draws(model: pm.Model, name: str, array: np.ndarray) -> xr.DataArray:
    """Return a variable's (chain, draw, ...) array with its dimensions, as PyMC names them."""
    declared = model.named_vars_to_dims.get(name) or [None] * (array.ndim - 2)
    dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared)]
    coords = {dim: list(labels) for dim in dims if (labels := model.coords.get(dim)) is not None}
    return xr.DataArray(array, coords, ("chain", "draw", *dims))
