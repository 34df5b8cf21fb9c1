"""The graph of direct effects: which columns can be parents and children, and their order."""

import math
from collections.abc import Hashable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from mnarpp.data.schema import Schema
from mnarpp.exceptions import InputError
from mnarpp.kernel.records import WITH_SLOPE
from mnarpp.limits import MAX_DIRECT_TERMS, MAX_PARENT_COMBINATIONS
from mnarpp.spec.mechanism import EFFECTS
from mnarpp.spec.mixture import Mixture
from mnarpp.validation import validate_column_names


class DirectEdge(NamedTuple):
    """Two columns, by their indices in the table."""

    parent: int
    child: int

    def get_names(self, schema: Schema) -> tuple[Hashable, Hashable]:
        return schema.columns[self.parent].name, schema.columns[self.child].name


def find_parent_candidates(schema: Schema) -> list[int]:
    return [j for j, column in enumerate(schema.columns) if len(column.levels) > 1]


def find_child_candidates(spec: Mixture, schema: Schema, mask_modes: np.ndarray) -> list[int]:
    """Return the categorical columns, and the uncensored Gaussian ones with no slope by cluster."""
    has_cluster_slopes = "cluster" in EFFECTS.get(spec.resolved_mechanism.free_slope or "", ())
    is_excluded = has_cluster_slopes & (mask_modes[: len(schema.continuous)] == WITH_SLOPE)
    is_excluded |= np.array([c.is_censored for c in schema.get_columns(schema.continuous)], bool)
    categorical = schema.family_indices.get("categorical", ())
    with_levels = [j for j in categorical if len(schema.columns[j].levels) > 1]
    return sorted(map(int, [*schema.continuous[~is_excluded], *with_levels]))


def count_terms(schema: Schema, edge: DirectEdge) -> int:
    parent, child = schema.get_columns(edge)
    return (len(parent.levels) - 1) * max(len(child.levels) - 1, 1)


def count_parent_combinations(schema: Schema, edges: Sequence[DirectEdge]) -> int:
    return math.prod(len(schema.columns[j].levels) for j in {edge.parent for edge in edges})


def resolve_direct_edges(spec: Mixture, schema: Schema, mask_modes: np.ndarray) -> list[DirectEdge]:
    """Validate the direct effects, and return them with each child after its parents."""
    pairs: Sequence[tuple[Hashable, Hashable]] = spec.resolved_structure.direct_pairs
    if not pairs:
        return []
    named = list(dict.fromkeys(name for pair in pairs for name in pair))
    validate_column_names("direct_effects", named, [*schema.names, *schema.empty])
    indices = {name: j for j, name in enumerate(schema.names)}
    edges = [DirectEdge(indices[a], indices[b]) for a, b in pairs if {a, b} <= indices.keys()]
    parents, children = (
        find_parent_candidates(schema),
        find_child_candidates(spec, schema, mask_modes),
    )
    for edge in edges:
        if edge.parent not in parents or edge.child not in children:
            parent, child = schema.get_names(edge)
            raise InputError(
                t"{parent!r} cannot have a direct effect on {child!r}. The first column needs two "
                t"or more levels. The second must be categorical, binned, continuous or lognormal, "
                t"and must not have a slope that varies by cluster.",
                "invalid_structure",
            )
    graph = {
        c: sorted(p for p, other in edges if other == c) for c in sorted({c for _, c in edges})
    }
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = schema.get_names(error.args[1][:-1])
        raise InputError(
            t"direct_effects has a cycle through {cycle:list}. Remove one of those effects.",
            "invalid_structure",
        ) from None
    for subject, size, limit in [
        (
            "combinations of the parents' levels",
            count_parent_combinations(schema, edges),
            MAX_PARENT_COMBINATIONS,
        ),
        ("parameters", sum(count_terms(schema, edge) for edge in edges), MAX_DIRECT_TERMS),
    ]:
        if size > limit:
            raise InputError(
                t"direct_effects has {size:,} {subject}, above the limit of {limit:,}. Use fewer "
                t"effects, or merge levels.",
                "limit_exceeded",
            )
    return [DirectEdge(parent, child) for child in order for parent in graph.get(child, ())]
