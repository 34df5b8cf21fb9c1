"""A model's graph around the table's likelihood, compiled for ``mp.sample``.

The kernel runs between two compiled functions and not inside one, so that it releases the GIL.
"""

import threading
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import ancestors, graph_replace, rewrite_graph

from mnarpp.exceptions import InputError
from mnarpp.model.layout import ArrayLayout
from mnarpp.pymc_backend.distribution import find_nodes
from mnarpp.pymc_backend.ops import RowLogLikelihood

#: A PyTensor function has one set of buffers. It holds the GIL anyway.
_call_lock = threading.Lock()


class CompiledGraph:
    """Functions of a vector of the unconstrained free variables, without the nodes.

    ``omitted`` are free variables whose priors the caller evaluates.
    """

    def __init__(self, model: pm.Model, table_variable: Any, omitted: list[Any]) -> None:
        if names := [value.name for value in model.discrete_value_vars]:
            raise InputError(
                t"NUTS cannot sample the discrete variables {names:list}. Sum them out, or use "
                t"pm.sample and mp.posterior_from.",
                "invalid_model",
            )
        nodes = find_nodes(model)
        variables = [rv for rv in model.free_RVs if rv not in nodes]
        if not variables:
            raise InputError("The model has no free parameter to sample.", "invalid_model")
        point = model.initial_point(0)
        initial = {rv.name: point[model.rvs_to_values[rv].name] for rv in variables}
        #: By the name of the random variable.
        self.layout = ArrayLayout({name: array.shape for name, array in initial.items()})
        self.initial = self.layout.pack_arrays(initial)
        self.n_nodes = sum(rv.type.shape[0] for rv in nodes)

        x, node_values = pt.dvector(shape=(self.layout.size,)), pt.dvector(shape=(self.n_nodes,))
        replacements = {model.rvs_to_values[rv]: node_values for rv in nodes}
        for rv in variables:
            value = model.rvs_to_values[rv]
            own = x[self.layout.slices[rv.name]].reshape(self.layout.shapes[rv.name])
            replacements[value] = value.type.filter_variable(own.astype(value.dtype))
        others = [rv for rv in model.basic_RVs if rv not in (table_variable, *nodes, *omitted)]
        terms: Any = model.logp([table_variable, *others, *model.potentials], sum=False)
        terms = graph_replace(terms, replacements, strict=False)
        [rows] = {
            own
            for own in ancestors(terms[:1])
            if own.owner and isinstance(own.owner.op, RowLogLikelihood)
        }
        # What remains of the table's term is 0, or -inf outside the support.
        without_rows: Any = graph_replace(terms[0], [(rows, pt.zeros(rows.type.shape))])
        terms[0] = without_rows[0]
        rewritten: Any = rewrite_graph(
            [rows.owner.inputs[1], pt.add(*(term.sum() for term in terms))],
            include=("canonicalize", "stabilize"),
        )
        arguments, rest = rewritten
        score = arguments.type()
        gradients: Any = pytensor.grad(
            rest + (score * arguments).sum(), [x, node_values], disconnected_inputs="ignore"
        )
        options = {"on_unused_input": "ignore", "trust_input": True}
        self._forward = pm.compile([x], arguments, **options)
        self._backward = pm.compile([x, node_values, score], [rest, *gradients], **options)

    def __getstate__(self) -> bytes:
        # The standard pickle, which process pools use, rejects PyTensor's functions.
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def compute_arguments(self, x: np.ndarray) -> np.ndarray:
        """Return the flat parameters, followed by any log offsets."""
        with _call_lock:
            return self._forward(np.ascontiguousarray(x))

    def evaluate_rest(
        self, x: np.ndarray, nodes: np.ndarray, score: np.ndarray
    ) -> list[np.ndarray]:
        """Return the other terms of the log density, and the gradients in ``x`` and ``nodes``.

        The first gradient includes that of the likelihood, given its ``score`` in the arguments.
        """
        with _call_lock:
            return self._backward(np.ascontiguousarray(x), np.ascontiguousarray(nodes), score)
