"""The table as a PyMC distribution over rows, and its missing values as another."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph import Apply, Constant, Op, ancestors
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.model.space import ParameterSpace
from mnarpp.pymc_backend.conversions import is_conversion
from mnarpp.pymc_backend.observed_table import PARTS, ObservedTable

NODES, NODE_VALUES = "missing_standardized", "missing_values"


def get_model_coords(space: ParameterSpace, table: EncodedTable) -> dict[str, Any]:
    """Return the labels of every dimension that the model's variables use."""
    ranges = {"cluster": np.arange(space.n_clusters), "row": np.arange(table.n_rows)}
    return ranges | {"column": space.schema.labels, "part": PARTS} | space.coords


class _Sample(Op):
    """(seed, *variables) → one draw, by a method of ``ObservedTable``."""

    __props__ = ("method", "shape")

    def __init__(self, method: Callable[..., np.ndarray], shape: tuple[int, ...]) -> None:
        self.method, self.shape = method, shape

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.tensor(dtype="float64", shape=self.shape)])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        draw = self.method(np.random.default_rng(int(inputs[0])), inputs[1:])
        output_storage[0][0] = np.ascontiguousarray(draw)


@numba_funcify.register(_Sample)
def _create_python_callback(op: Op, node: Apply, **options: Any) -> Any:
    # PyTensor warns that this is slow, but a draw takes much longer than the call.
    with warnings.catch_warnings(action="ignore"):
        return generate_fallback_impl(op, node, **options)


class _TableOp(SymbolicRandomVariable):
    """A distribution whose parameters are the variables of ``observed.names``."""

    observed: ObservedTable

    @classmethod
    def create_variable(
        cls, observed: ObservedTable, variables: Sequence[Any], sample: _Sample, core_dims: str
    ) -> Any:
        rng, inputs = pt.random.shared_rng(seed=None), [variable.type() for variable in variables]
        own_rng = rng.type()
        next_rng, seed = pt.random.uniform(0, 2.0**52, rng=own_rng, return_next_rng=True)
        dims = (",".join(f"a{i}x{j}" for j in range(v.ndim)) for i, v in enumerate(variables))
        op = cls(
            inputs=[own_rng, *inputs],
            outputs=[next_rng, sample(seed, *inputs)],
            extended_signature=f"[rng],({'),('.join(dims)})->[rng],({core_dims})",
        )
        op.observed = observed
        return op(rng, *variables)


class MixtureTableRV(_TableOp):
    """Each row's values and mask, with its cluster summed out."""

    name = "mixtureTable"
    _print_name = ("MixtureTable", "\\operatorname{MixtureTable}")


class MissingValuesRV(_TableOp):
    """The standardized missing Gaussian cells, given all that is observed.

    With the table's marginal likelihood that makes the joint density, and the table's own row
    terms remain those that WAIC and LOO need.
    """

    name = "missingValues"
    _print_name = ("MissingValues", "\\operatorname{MissingValues}")


@_logprob.register(MixtureTableRV)
def _compute_table_logp(op: MixtureTableRV, values: Any, _: Any, *variables: Any, **__: Any) -> Any:
    [cells] = values
    if not isinstance(cells, Constant):
        raise InputError(
            "The density of a mixture's table needs constant cells. To evaluate other cells, "
            "pass them as an array, or build the model again from the new table.",
            "invalid_model",
        )
    arguments, log_indicator = op.observed.create_arguments(variables)
    return (
        op.observed.replace_cells(cells.data).marginal_op.compute_terms(arguments) + log_indicator
    )


@_logprob.register(MissingValuesRV)
def _compute_node_logp(op: MissingValuesRV, values: Any, _: Any, *variables: Any, **__: Any) -> Any:
    arguments = op.observed.create_arguments(variables)[0]
    joint = op.observed.joint_op.compute_terms(pt.concatenate([arguments, *values])).sum()
    marginal = op.observed.marginal_op.compute_terms(arguments).sum()
    return pt.switch(pt.isinf(marginal), -np.inf, joint - marginal)


@_support_point.register(MissingValuesRV)
def _get_node_start(op: MissingValuesRV, variable: Any, *_: Any) -> Any:
    return pt.zeros(variable.type.shape)


def add_table(name: str, observed: ObservedTable, variables: Sequence[Any], has_nodes: bool) -> Any:
    """Add the table to the current model as an observed variable, and any nodes."""
    model, space, table = pm.modelcontext(None), observed.space, observed.table
    coords = get_model_coords(space, table)
    model.add_coords({dim: labels for dim, labels in coords.items() if dim not in model.coords})
    sample = _Sample(observed.sample_table, observed.cells.shape)
    variable = MixtureTableRV.create_variable(observed, variables, sample, "column,part")
    variable = model.register_rv(
        variable, name, observed=observed.cells, dims=("row", "column", "part")
    )
    if has_nodes and (family := space.gaussian):
        rows, columns, *_ = family.find_missing_cells(table)
        if len(rows):
            model.add_coord("missing_cell", table.get_cell_labels(rows, family.indices[columns]))
            sample = _Sample(observed.sample_nodes, rows.shape)
            nodes = MissingValuesRV.create_variable(observed, variables, sample, "cell")
            nodes = model.register_rv(nodes, NODES, dims="missing_cell")
            named, transforms = observed.name_variables(variables, pt), family.transforms
            shapes = transforms.standardize_variables(named, pt) if transforms else {}
            values = family.untransform_cells(shapes, nodes, columns, pt)
            pm.Deterministic(NODE_VALUES, values, dims="missing_cell")
    return variable


def find_observed_table(model: pm.Model) -> tuple[ObservedTable, Any]:
    """Return a model's table, and its random variable, whose parameters are ``inputs[1:]``."""
    tables = [rv for rv in model.observed_RVs if isinstance(rv.owner.op, MixtureTableRV)]
    if (n_tables := len(tables)) != 1:
        raise InputError(
            t"The model must have one table added by mp.observe, not {n_tables}.", "invalid_model"
        )
    [variable] = tables
    observed, cells = variable.owner.op.observed, model.rvs_to_values[variable]
    if not observed.has_cells(cells.eval(mode="FAST_COMPILE")):
        raise InputError(
            t"The observed values of {variable.name!r} were replaced after the model was built. "
            t"Build the model again from the new table.",
            "invalid_model",
        )
    derived = observed.space.variables.keys() - observed.names if observed.mode else set()
    for name in sorted(derived & model.named_vars.keys()):
        if model[name] not in model.free_RVs and not is_conversion(model[name], name):
            raise InputError(
                t"{name} was replaced, but it is derived and does not enter the likelihood. "
                t"Replace one of {observed.names:list} instead.",
                "invalid_model",
            )
    nodes, values = find_nodes(model), model.named_vars.get(NODE_VALUES)
    if nodes and values is not None and nodes[0] not in ancestors([values]):
        raise InputError(
            t"{NODE_VALUES} was replaced, but it is derived and does not enter the likelihood. "
            t"Write known values into the table instead.",
            "invalid_model",
        )
    return observed, variable


def find_nodes(model: pm.Model) -> list[Any]:
    """Return the free variable of the standardized missing values, if there is one."""
    return [rv for rv in model.free_RVs if isinstance(rv.owner.op, MissingValuesRV)]
