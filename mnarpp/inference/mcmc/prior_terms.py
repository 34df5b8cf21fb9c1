"""The log prior of the built-in model's draws, by parameter block."""

import numpy as np
import xarray as xr

from mnarpp.data.table import EncodedTable
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.space import ParameterSpace


def compute_prior_terms(
    space: ParameterSpace, table: EncodedTable, mode: np.ndarray, x: np.ndarray
) -> xr.Dataset:
    """Return each block's log prior at (chain, draw) vectors, up to a constant.

    As in PyMC, these are densities of the blocks' variables, without the Jacobian. The prior that
    is borrowed at ``mode`` is a further term.
    """
    layout, vectors, terms = space.layout, x.reshape(-1, space.size), {}
    values = layout.constrain_coordinates(vectors)[0]
    gradient, prior = np.empty(space.size), layout.create_pseudo_counts("map")
    deviations = values - prior.centres
    exponentials = np.exp(values, np.zeros_like(values), where=prior.rates != 0)
    by_value = prior.counts * values - prior.rates * exponentials
    by_value -= prior.precisions * deviations**2 / 2
    scales, factors = prior.cross_indices
    by_value[:, factors] -= prior.cross_rates * exponentials[:, scales] * values[:, factors] ** 2
    for name, span in layout.values.slices.items():
        if layout.coordinates.shapes[name] != (0,):
            terms[name] = by_value[:, span].sum(axis=1)
    if space.structure.borrowing:
        objective = LogPosterior(space, table, "map", mode=mode).create_prior_objective()
        totals = [objective.evaluate_density(vector, gradient) for vector in vectors]
        terms["borrowing"] = totals - by_value.sum(axis=1)
    return xr.Dataset({k: (("chain", "draw"), v.reshape(x.shape[:2])) for k, v in terms.items()})
