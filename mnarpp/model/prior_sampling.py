"""Sampling parameters from the blocks' priors."""

import numpy as np

from mnarpp.model.declarations import Arrays
from mnarpp.model.space import ParameterSpace


def sample_prior_parameters(space: ParameterSpace, rng: np.random.Generator) -> Arrays:
    """Return one draw. The prior of borrowing is estimated from the data, and is left out."""
    values = {
        block.name: block.prior.convert_to_values(block.prior.sample_variable(rng), np)
        for block in space.layout.blocks
    }
    return space.constrain_vector(space.layout.unconstrain_values(values, is_bounded=False))
