"""Marking a tensor as a conversion of others, so that a graph need not convert it back."""

from typing import Any

import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor.rewriting.basic import register_canonicalize, register_specialize


class Conversion(Op):
    """(result, *sources) → result: ``target`` has been computed from the sources ``names``.

    Two opposite conversions cancel, and compilation removes the rest.
    """

    __props__ = ("target", "names")
    view_map = {0: [0]}  # noqa: RUF012

    def __init__(self, target: str, *names: str) -> None:
        self.target, self.names = target, names

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(own) for own in inputs]
        return Apply(self, tensors, [tensors[0].type()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0] = inputs[0]

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[:1]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], *([False] for _ in self.names)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0], *(disconnected_type() for _ in self.names)]


def _find_node(variable: Any, target: str) -> Apply | None:
    node = variable.owner
    # A Deterministic is a view of its expression.
    while node and isinstance(node.op, ViewOp):
        node = node.inputs[0].owner
    return node if node and isinstance(node.op, Conversion) and node.op.target == target else None


def is_conversion(variable: Any, target: str) -> bool:
    return _find_node(variable, target) is not None


def find_sources(variable: Any, target: str) -> dict[str, Any]:
    """Return the tensors that were converted to ``variable``, by name, if it is ``target``."""
    node: Any = _find_node(variable, target)
    return dict(zip(node.op.names, node.inputs[1:], strict=True)) if node else {}


@register_canonicalize
@node_rewriter([Conversion])
def cancel_inverse_conversions(_: Any, node: Apply) -> list[Any] | None:
    if len(node.op.names) != 1:
        return None
    source = find_sources(node.inputs[1], *node.op.names).get(node.op.target)
    return None if source is None else [source]


@register_specialize
@node_rewriter([Conversion])
def remove_conversion(_: Any, node: Apply) -> list[Any]:
    return node.inputs[:1]


@_vectorize_node.register(Conversion)
def _vectorize_conversion(op: Op, node: Apply, result: Any, *sources: Any) -> list[Any]:
    return [result]
