"""A parameter block as a PyMC variable, whose unconstrained values are the vector's coordinates."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import multivariate, transforms
from pymc.distributions.distribution import _support_point
from pytensor.tensor.random import basic

from mnarpp.model.declarations import ParameterBlock
from mnarpp.model.layout import ParameterLayout
from mnarpp.model.priors import Dirichlet, Gamma, Normal, Prior, Wishart
from mnarpp.pymc_backend.conversions import Conversion

_VARIABLE, _VALUES = "block variable", "block values"


class BlockOp:
    """Adds a start to one of PyMC's distributions, and changes nothing else.

    With ``initval`` instead, PyMC would reject the model in compute_log_likelihood, do and observe.
    """

    block: ParameterBlock
    start: np.ndarray
    transform: Any


@_support_point.register(BlockOp)
def _get_start(op: BlockOp, *_: Any) -> Any:
    return pt.as_tensor(op.start)


class NormalRV(BlockOp, basic.NormalRV): ...


class GammaRV(BlockOp, basic.GammaRV): ...


class DirichletRV(BlockOp, basic.DirichletRV): ...


class WishartRV(BlockOp, multivariate.WishartRV): ...


class BlockTransform(transforms.Transform):
    """From a block's variable to its free coordinates."""

    def __init__(self, block: ParameterBlock) -> None:
        self.block = block

    def compute_values(self, coordinates: Any) -> Any:
        return coordinates

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self.block.prior.convert_to_values(value, pt)

    def backward(self, value: Any, *inputs: Any) -> Any:
        values = pt.specify_shape(self.compute_values(value), self.block.prior.n_values)
        variable = self.block.prior.convert_to_variable(values, pt)
        return Conversion(_VARIABLE, _VALUES)(variable, values)


class LogRatioTransform(BlockTransform):
    """The logarithms of probabilities, relative to the last one."""

    name, ndim_supp = "logratio", 1

    def compute_values(self, coordinates: Any) -> Any:
        logits = pt.concatenate([coordinates, pt.zeros((*self.block.prior.shape[:-1], 1))], axis=-1)
        return pt.special.log_softmax(logits, axis=-1).ravel()

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.log(value[..., :-1] / value[..., -1:])

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self.compute_values(value).reshape(self.block.prior.shape).sum(axis=-1)


class FactorTransform(BlockTransform):
    """The block values of precision matrices, as ``Wishart`` defines them."""

    name, ndim_supp = "factors", 2

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        n, d, _ = self.block.prior.shape
        return (value[: n * d].reshape((n, d)) * np.arange(1.0, d + 1)).sum(axis=-1)


def _create_variable(block: ParameterBlock) -> tuple[Any, Any]:
    """Return an unnamed random variable, and its transform."""
    prior: Prior = block.prior
    match prior:
        case Normal():
            op: Any = NormalRV()
            stock, transform = pm.Normal.dist(prior.mu, prior.sigma, shape=prior.shape), None
        case Gamma():
            op, transform = GammaRV(), transforms.log
            stock = pm.Gamma.dist(prior.alpha, prior.beta, shape=prior.shape)
        case Dirichlet():
            op, transform = DirichletRV(), LogRatioTransform(block)
            concentrations = np.full(prior.simplex_size, prior.concentration)
            stock = pm.Dirichlet.dist(concentrations, shape=prior.shape)
        case Wishart():
            root = np.diag(prior.scatter**-0.5)
            return WishartRV.rv_op(prior.nu, root, size=prior.shape[:1]), FactorTransform(block)
        case _:
            raise TypeError(f"{type(prior).__name__} has no PyMC distribution.")
    return op.make_node(*stock.owner.inputs).default_output(), transform


def add_block(block: ParameterBlock, start_values: np.ndarray) -> Any:
    """Add a block's variable to the current model, and return the tensor of its block values."""
    variable, transform = _create_variable(block)
    op = variable.owner.op
    op.block, op.transform = block, transform
    op.start = block.prior.convert_to_variable(start_values)
    model = pm.modelcontext(None)
    variable = model.register_rv(variable, block.name, dims=block.dims, default_transform=transform)
    values = pt.specify_shape(block.prior.convert_to_values(variable, pt), block.prior.n_values)
    return Conversion(_VALUES, _VARIABLE)(values, variable)


def find_block_variables(model: pm.Model, layout: ParameterLayout) -> list[Any]:
    """Return the model's free variables that are still blocks of a layout, in its coordinates."""
    return [
        rv
        for rv in model.free_RVs
        if isinstance(op := rv.owner.op, BlockOp)
        and op.block in layout.blocks
        and rv.name == op.block.name
        and model.rvs_to_transforms[rv] is op.transform
    ]
