"""From the draws of a model's free variables to a Posterior."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.replace import vectorize_graph

from mnarpp.inference.mcmc.sampling import create_aligned_posterior, label_nodes
from mnarpp.messages import Message
from mnarpp.model.declarations import Arrays
from mnarpp.model.space import ROW_MIXING_WEIGHTS
from mnarpp.pymc_backend.distribution import NODE_VALUES, find_nodes, find_observed_table
from mnarpp.pymc_backend.observed_table import ObservedTable
from mnarpp.pymc_backend.priors import find_block_variables
from mnarpp.results.posterior import Posterior

#: Intermediate results can have an entry for each row, so draws are evaluated in chunks.
_CHUNK_DRAWS = 200


def evaluate_draws(
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    draws: Sequence[np.ndarray],
    shape: tuple[int, ...],
) -> list[np.ndarray]:
    """Return the outputs at (chain, draw, ...) inputs, by vectorized NumPy and no compilation."""
    batched = [pt.tensor(dtype=own.dtype, shape=(None, *own.type.shape)) for own in inputs]
    vectorized: Any = vectorize_graph(list(outputs), dict(zip(inputs, batched, strict=True)))
    function = pytensor.function(batched, vectorized, mode="FAST_COMPILE", on_unused_input="ignore")
    n_draws, pairs = shape[0] * shape[1], zip(draws, inputs, strict=True)
    flat = [a.reshape(n_draws, *a.shape[2:]).astype(own.dtype, copy=False) for a, own in pairs]
    results: list[np.ndarray] = []
    for first in range(0, n_draws, _CHUNK_DRAWS):
        span = slice(first, first + _CHUNK_DRAWS)
        parts = function(*(own[span] for own in flat))
        results = results or [
            np.empty((n_draws, *part.shape[part.ndim - own.ndim :]), part.dtype)
            for part, own in zip(parts, outputs, strict=True)
        ]
        for result, part in zip(results, parts, strict=True):
            result[span] = part
    return [result.reshape(*shape, *result.shape[1:]) for result in results]


def _complete_variables(observed: ObservedTable, variables: Sequence[np.ndarray]) -> Arrays:
    """Return all of a Posterior's arrays, from draws of the variables of ``observed.names``."""
    space, arrays = observed.space, observed.name_variables(variables)
    if space.schema.terms:
        parameters = space.mixing.standardize_variables(arrays, np)
        arrays["weights"] = space.mixing.compute_average_weights(parameters, observed.table)
    elif observed.has_row_weights:
        by_row = arrays[ROW_MIXING_WEIGHTS] = arrays["weights"].mT
        arrays["weights"] = by_row @ observed.table.row_weights / observed.table.total_weight
    return arrays | space.compute_derived_variables(space.standardize_variables(arrays))


def create_posterior(
    model: pm.Model, draws: xr.Dataset, stats: xr.Dataset, seed: int, notes: list[Message]
) -> Posterior:
    """Return the Posterior of ``draws``, which has all free variables and any others to keep.

    One that has the name of a parameter, but other values, gets the prefix ``model_``.
    """
    observed, table_variable = find_observed_table(model)
    space, table = observed.space, observed.table
    values = {rv: rv.type() for rv in model.free_RVs}
    all_values = values | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    nodes = find_nodes(model)
    parameters = [rv for rv in model.free_RVs if rv not in nodes]
    densities = conditional_logp(all_values)
    given = [*table_variable.owner.inputs[1:], *model.potentials]
    given = replace_rvs_by_values(given, rvs_to_values=all_values)
    n_variables = len(observed.names)
    terms = [*given[n_variables:], *(densities[values[rv]] for rv in parameters)]
    results = evaluate_draws(
        list(values.values()),
        [*given[:n_variables], *(term.sum() for term in terms)],
        [draws[rv.name].to_numpy() for rv in values],
        (draws.sizes["chain"], draws.sizes["draw"]),
    )
    arrays = _complete_variables(observed, [own.astype(float) for own in results[:n_variables]])
    by_term = zip([*model.potentials, *parameters], results[n_variables:], strict=True)
    log_prior = xr.Dataset({term.name: (("chain", "draw"), own) for term, own in by_term})
    # The arrays say the same as the blocks, in the table's units and with aligned labels.
    omitted = [rv.name for rv in (*find_block_variables(model, space.layout), *nodes)]
    names = {
        name: f"model_{name}" if name in arrays else name
        for name, own in draws.items()
        if name not in omitted and not (name in arrays and _is_same_array(own, arrays[name]))
    }
    extras = draws[list(names)].drop_attrs().rename_vars(names)
    checked = [str(names[rv.name]) for rv in parameters if rv.name in names]
    for rv in nodes:
        standardized = space.standardize_variables(arrays)
        extras[NODE_VALUES] = label_nodes(space, table, standardized, draws[rv.name].to_numpy())
    return create_aligned_posterior(
        space, table, arrays, extras, stats, None, seed, notes, log_prior, checked
    )


def _is_same_array(draws: xr.DataArray, array: np.ndarray) -> bool:
    return draws.shape == array.shape and np.allclose(draws, array, 1e-5, 0)
