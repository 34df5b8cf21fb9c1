"""The PyTensor Op of the likelihood, which the numba backend calls without the interpreter."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.scalar import Second
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import Elemwise

from mnarpp.data.table import EncodedTable
from mnarpp.kernel.arrays import bind_add, bind_assign
from mnarpp.kernel.jit import compute_source_hash
from mnarpp.kernel.program import Program, Steps
from mnarpp.kernel.shared_programs import Instance, SharedProgram, run_shared
from mnarpp.model.likelihood import Likelihood
from mnarpp.model.space import ParameterSpace

#: Of the central differences that give second derivatives. The arguments are standardized.
_DIFFERENCE_STEP = 1e-5


class RowLogLikelihood(Op):
    """(key, arguments, row weights) → the rows' terms, and the gradient of their weighted sum.

    The arguments are the flat parameters, then any (cluster, row) log offsets, then any nodes.
    A row's term is its log-likelihood times its frequency in the table.
    """

    __props__ = ("program",)
    gufunc_signature = "(k),(p),(n)->(n),(p)"

    def __init__(
        self, space: ParameterSpace, table: EncodedTable, has_offsets: bool, has_nodes: bool
    ) -> None:
        self.program = SharedProgram(
            partial(_create_instance, space, table, has_offsets, has_nodes)
        )
        # As a constant, the key would be compiled in, and no other process could use the cache.
        self.key, self.n_rows = pytensor.shared(np.array([self.program.key])), table.n_rows
        # nutpie keeps only the shared variables of a graph that it has compiled.
        self.key.tag.program = self.program

    def __str__(self) -> str:
        return type(self).__name__

    def compute_terms(self, arguments: Any) -> Any:
        """Return the tensor of the rows' terms."""
        return self.make_node(self.key, arguments, pt.ones(self.n_rows)).outputs[0]

    def make_node(self, *inputs: Any) -> Apply:
        key, arguments, row_weights = map(pt.as_tensor, inputs)
        outputs = [pt.dvector(shape=(self.n_rows,)), pt.dvector(shape=arguments.type.shape)]
        return Apply(self, [key, arguments.astype(float), row_weights.astype(float)], outputs)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [shapes[2], shapes[1]]

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0], output_storage[1][0] = _evaluate_rows(*inputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False, False], [True, True], [False, True]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        key, arguments, row_weights = inputs
        by_rows, by_gradient = (
            None if isinstance(own.type, DisconnectedType) else own for own in cotangents
        )
        parts, by_weights = [], disconnected_type()
        if by_rows is not None:
            # For a sum over the rows, this node merges with that of the value: one pass.
            factor, weights = _split_uniform_factor(by_rows, self.n_rows)
            parts.append(factor * self.make_node(key, arguments, weights).outputs[1])
        if by_gradient is not None:
            step = _DIFFERENCE_STEP / pt.maximum(abs(by_gradient).max(), 1e-100)
            above: Any
            above, below = (
                self.make_node(key, arguments + sign * step * by_gradient, row_weights).outputs
                for sign in (1, -1)
            )
            by_weights, product = ((a - b) / (2 * step) for a, b in zip(above, below, strict=True))
            parts.append(product)
        return [disconnected_type(), pt.add(*parts), by_weights]


def _split_uniform_factor(weights: Any, n_rows: int) -> tuple[Any, Any]:
    """Return two factors of ``weights``, the second of which is all ones if they are broadcast."""
    node, value = weights.owner, weights
    if node and isinstance(node.op, Alloc):
        value = node.inputs[0]
    elif node and isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Second):
        value = node.inputs[1]
    return (value, pt.ones(n_rows)) if all(value.type.broadcastable) else (1.0, weights)


def _evaluate_rows(
    key: np.ndarray, arguments: np.ndarray, row_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    inputs = np.concatenate((row_weights, arguments))
    outputs, n_rows = np.empty(len(inputs)), len(row_weights)
    run_shared(key[0], inputs, outputs)
    for i in range(n_rows):
        if outputs[i] != outputs[i]:
            outputs[i] = -np.inf
    return outputs[:n_rows], outputs[n_rows:]


@register_funcify_and_cache_key(RowLogLikelihood)
def _compile_rows(op: RowLogLikelihood, **_: Any) -> tuple[Any, str]:
    digest = hashlib.sha256(Path(__file__).read_bytes() + compute_source_hash().encode())
    return numba_njit(_evaluate_rows), digest.hexdigest()


def _create_instance(
    space: ParameterSpace, table: EncodedTable, has_offsets: bool, has_nodes: bool
) -> Instance:
    likelihood = Likelihood(space, table, has_nodes)
    pairs = [(likelihood.parameters, likelihood.score)]
    if has_offsets:
        pairs.append((likelihood.log_offsets.ravel(), likelihood.offset_score.ravel()))
    pairs.append((likelihood.nodes, likelihood.node_score))
    ends = table.n_rows + np.cumsum([0, *(len(argument) for argument, _ in pairs)])
    inputs, outputs = buffers = np.zeros((2, ends[-1]))
    (row_weights, terms), *by_argument = np.split(buffers, ends[:-1], axis=1)
    frequencies = table.row_weights.astype(float)

    def bind_steps() -> Steps:
        for (argument, _), (given, _) in zip(pairs, by_argument, strict=True):
            yield from bind_assign(argument, given)
        yield from bind_assign(likelihood.row_weights, row_weights, frequencies)
        yield from likelihood.bind_row_weights()
        yield from likelihood.bind_nodes() if has_nodes else ()
        yield from likelihood.bind_density(has_offsets, has_rows=True)
        yield from bind_assign(terms, likelihood.row_log_likelihood, frequencies)
        yield from bind_add(terms, likelihood.log_jacobians * frequencies)
        for (_, score), (_, out) in zip(pairs, by_argument, strict=True):
            yield from bind_assign(out, score)

    return Instance(Program(bind_steps()), inputs, outputs)
