"""A PyMC model from the declared parameter blocks."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import ancestors

from mnarpp.model.borrowing import BorrowedPrior
from mnarpp.model.layout import ParameterLayout
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.missingness import Missingness
from mnarpp.pymc_backend.conversions import Conversion
from mnarpp.pymc_backend.distribution import add_table, get_model_coords
from mnarpp.pymc_backend.observed_table import ObservedTable
from mnarpp.pymc_backend.priors import add_block

BORROWED_PRIOR = "borrowed_prior"


def create_mixture_model(observed: ObservedTable, start: np.ndarray, has_nodes: bool) -> pm.Model:
    """Return the model whose log density is ``LogPosterior``'s, initialized at ``start``."""
    space, table, layout = observed.space, observed.table, observed.space.layout
    with pm.Model(coords=get_model_coords(space, table)) as model:
        values = _add_blocks(layout, start)
        parameters = _tie_parameters(layout, values)
        if space.structure.borrowing and (
            borrowed := LogPosterior(space, table, "map", mode=start).borrowed_prior
        ):
            _add_borrowed_prior(borrowed, values, parameters)
        variables = space.unstandardize_parameters(parameters, pt)
        log_weights = space.mixing.compute_log_weights(parameters, table, pt)
        if space.schema.terms:
            variables["weights"] = pt.exp(log_weights) @ (table.row_weights / table.total_weight)
        variables |= space.compute_marginals(parameters, pt)

        def add_variable(name: str, value: Any) -> Any:
            value = pt.specify_shape(value, space.get_shape(name))
            used = set(ancestors([value]))
            sources = {k: own for k, own in parameters.items() if own in used}
            value = Conversion(name, *sources)(value, *sources.values())
            if model.name_for(name) in model.named_vars:
                return value
            return pm.Deterministic(name, value, dims=space.get_dims(name))

        last = ["intercepts"] * space.has_slopes
        inputs = {k: add_variable(k, value) for k, value in variables.items() if k not in last}
        if last:
            shifts = _absorb_slope_change(space.missingness, inputs["slopes"] - variables["slopes"])
            inputs["intercepts"] = add_variable("intercepts", variables["intercepts"] + shifts)
        add_table("table", observed, [inputs[name] for name in observed.names], has_nodes)
    return model


def _add_blocks(layout: ParameterLayout, start: np.ndarray) -> dict[str, Any]:
    """Add a variable for each block, and return the tensors of their block values."""
    start_values = layout.values.unpack_arrays(layout.constrain_coordinates(start)[0])
    # A block without free coordinates has the value 0, or no value at all.
    return {
        block.name: add_block(block, start_values[block.name])
        if layout.coordinates.shapes[block.name][0]
        else pt.zeros(block.prior.n_values)
        for block in layout.blocks
    }


def _tie_parameters(layout: ParameterLayout, values: dict[str, Any]) -> dict[str, Any]:
    """Return the tensors of the parameters, each of which depends only on its own blocks."""
    offsets = layout.parameters.unpack_arrays(layout.mapping.offset)
    flat = {name: pt.as_tensor(offset.ravel()) for name, offset in offsets.items()}
    for block in layout.blocks:
        own = values[block.name]
        for name, (rows, columns, factors) in block.design_matrices.items():
            flat[name] = (
                own if name == block.target else flat[name][rows].inc(factors * own[columns])
            )
    return {name: own.reshape(offsets[name].shape) for name, own in flat.items()}


def _absorb_slope_change(missingness: Missingness, change: Any) -> Any:
    """Return what the intercepts gain when pm.do changes the slopes, and otherwise 0.

    Their prior is on the link at the columns' centres, which this keeps as far as their ties allow.
    """
    rows, columns, factors = missingness.design.matrix
    is_intercept = ~np.isin(columns, columns[rows % 2 == 1])
    columns, factors = columns[is_intercept], factors[is_intercept]
    clusters, own = np.divmod(rows[is_intercept] // 2, len(missingness.context.mask_modes))
    positions = np.zeros(len(missingness.context.mask_modes), int)
    positions[missingness.kernel_indices] = range(len(missingness.centres))
    cells, norms = (clusters, positions[own]), np.bincount(columns, factors**2)
    products = pt.zeros(len(norms))[columns].inc(factors * (change * missingness.centres)[cells])
    return pt.zeros_like(change)[cells].inc(-factors / norms[columns] * products[columns])


def _add_borrowed_prior(
    borrowed: BorrowedPrior, values: dict[str, Any], parameters: dict[str, Any]
) -> None:
    density = sum(borrowed.compute_block_density(name, own, pt) for name, own in values.items())
    density += borrowed.compute_regression_density(parameters, pt)
    pm.Potential(BORROWED_PRIOR, pt.as_tensor(density))
