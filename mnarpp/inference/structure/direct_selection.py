"""Selecting direct effects by BIC, from the dependence that is left within clusters."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

import numpy as np

from mnarpp.inference.structure.trials import Trial, compute_edge_penalty, get_sort_key
from mnarpp.limits import MAX_DIRECT_TERMS, MAX_PARENT_COMBINATIONS
from mnarpp.model.direct_graph import (
    DirectEdge,
    count_parent_combinations,
    count_terms,
    find_child_candidates,
    find_parent_candidates,
)
from mnarpp.model.row_expansion import count_row_copies
from mnarpp.spec.mixture import Mixture

#: Columns with more levels are neither parents nor children.
_MAX_LEVELS = 12
_MAX_PARENTS = 3
#: Effects may connect this many columns with levels. A larger group would imitate latent classes.
_MAX_GROUP_SIZE = 3
#: Summing over missing parents may multiply the rows by this much.
_MAX_EXPANSION = 2
#: In units of an edge's penalty: the approximate gain from which it is tried, and from which it is
#: kept without a trial of its removal.
_MIN_PROPOSAL_GAIN, _MIN_CERTAIN_GAIN = 0.8, 3.0
_MAX_ROUNDS, _MAX_ITERATIONS = 3, 100
#: A column restates a cluster if their indicators correlate by this much.
_MIN_RESTATING_CORRELATION = 0.85


def select_direct_effects(current: Trial) -> Trial:
    """Return a better model with the same clusters, or ``current``."""
    best, tested = current, set()
    for index in range(_MAX_ROUNDS):
        present = best.space.direct_edges
        moments = _ResidualMoments(best, best.responsibilities)
        proposed = moments.extend_graph(present)
        if best.relies_on_scores:
            # An edge that is present needs less, so that a borderline one does not alternate.
            proposed = [
                edge
                for edge in proposed
                if moments.compute_gain(edge, proposed)
                > (_MIN_PROPOSAL_GAIN if edge in present else 1)
            ]
        if index and {*proposed} <= {*present}:
            break
        trial = best
        if {*proposed} != {*present}:
            trial = best.refit_model(_replace_edges(best, proposed), _MAX_ITERATIONS)
        gains = {edge: moments.compute_gain(edge, proposed) for edge in proposed}
        for edge in sorted(proposed, key=lambda edge: round(gains[edge], 6)):
            is_doubtful = gains[edge] < _MIN_CERTAIN_GAIN and not best.relies_on_scores
            if (is_doubtful and edge not in tested) or trial.collapsed:
                tested.add(edge)
                kept = [other for other in trial.space.direct_edges if other != edge]
                trial = trial.try_removal(_replace_edges(trial, kept))
        if trial.space.structure == best.space.structure or not get_sort_key(trial) < get_sort_key(
            best
        ):
            break
        best = trial
        tested &= {*best.space.direct_edges}
    return best


def propose_hidden_effects(current: Trial) -> list[tuple[Hashable, Hashable]]:
    """Return the effects that one cluster would need, of the columns that restate a cluster.

    Such a cluster may stand in for those effects, and it hides them from the residuals.
    """
    table, weights = current.objective.table, current.objective.table.row_weights
    parents = []
    for j in _list_columns(current, find_parent_candidates(table.schema)):
        rows = ~table.missing[:, j]
        indicators = table.values[rows, j, None] == np.arange(len(table.schema.columns[j].levels))
        both = np.hstack([indicators, current.responsibilities[rows]])
        covariance = np.cov(both.T, aweights=weights[rows] + 1e-300, ddof=0)
        sds, n = np.sqrt(covariance.diagonal() + 1e-12), indicators.shape[1]
        if (covariance / np.outer(sds, sds))[:n, n:].max() > _MIN_RESTATING_CORRELATION:
            parents.append(j)
    if not parents:
        return []
    present = current.space.direct_edges
    edges = _ResidualMoments(current, np.ones((table.n_rows, 1))).extend_graph(present, parents)
    return [edge.get_names(table.schema) for edge in edges if edge not in present]


def _replace_edges(source: Trial, edges: Sequence[DirectEdge]) -> Mixture:
    space = source.space
    pairs = [edge.get_names(space.schema) for edge in edges]
    return replace(space.spec, structure=replace(space.structure, direct_effects=pairs))


def _list_columns(trial: Trial, indices: Collection[int]) -> list[int]:
    """Return those with few levels: the complete first, so that they become the parents."""
    table, columns = trial.objective.table, trial.space.schema.columns
    counts = (table.row_weights @ table.missing).round(6)
    kept = (j for j in indices if len(columns[j].levels) <= _MAX_LEVELS)
    return sorted(kept, key=lambda j: (counts[j], str(columns[j].name)))


class _ResidualMoments:
    """The pooled covariance, within clusters, of the latent values and the levels' indicators."""

    def __init__(self, trial: Trial, responsibilities: np.ndarray) -> None:
        space, table = trial.space, trial.objective.table
        self.schema, self.table = space.schema, table
        self.parents = _list_columns(trial, find_parent_candidates(space.schema))
        self.children = _list_columns(
            trial, find_child_candidates(space.spec, space.schema, space.mask_modes)
        )
        self.choice_penalty = compute_edge_penalty(space)
        values = table.values.copy()
        if family := space.gaussian:
            standardized = (values[:, family.indices] - family.centres) / family.scales
            values[:, family.indices] = family.transform_standardized(
                trial.parameters, standardized
            )
        indices = sorted({*self.parents, *self.children})
        parts = [
            values[:, [j]] == np.arange(1, len(levels))
            if (levels := self.schema.columns[j].levels)
            else values[:, [j]]
            for j in indices
        ]
        owners = np.repeat(indices, [part.shape[1] for part in parts])
        self.features = {j: np.flatnonzero(owners == j) for j in indices}
        observed = ~table.missing[:, owners]
        features = np.nan_to_num(np.hstack(parts, dtype=float))
        scatter = np.zeros((len(owners),) * 2)
        for weights in responsibilities.T * table.row_weights:
            residuals = (features - weights @ features / (weights @ observed + 1e-12)) * observed
            scatter += (residuals.T * weights) @ residuals
        self.pair_counts = (observed.T * table.row_weights) @ observed
        self.covariance = scatter / (self.pair_counts + 1e-12) + 1e-6 * np.eye(len(owners))

    def _compute_penalty(self, edge: DirectEdge) -> float:
        return (
            count_terms(self.schema, edge) * math.log(self.table.total_weight) + self.choice_penalty
        )

    def compute_gain(self, edge: DirectEdge, edges: Sequence[DirectEdge]) -> float:
        """Return a linear model's deviance, given the child's other parents, over the penalty."""
        if not {*edge} <= self.features.keys():
            return math.inf
        parent, child = self.features[edge.parent], self.features[edge.child]
        others = [
            self.features.get(p, parent[:0])
            for p, c in edges
            if c == edge.child and p != edge.parent
        ]
        given, own = np.concatenate([[], *others]).astype(int), np.append(parent, child)
        cross, matrix = self.covariance[np.ix_(given, own)], self.covariance[np.ix_(own, own)]
        matrix = matrix - cross.T @ np.linalg.solve(self.covariance[np.ix_(given, given)], cross)
        n = len(parent)
        regressions = (
            np.linalg.solve(matrix[:n, :n], matrix[:n, n:]),
            np.linalg.solve(matrix[n:, n:], matrix[n:, :n]),
        )
        # The sum of the squared canonical correlations is the score statistic for each row.
        statistic = self.pair_counts[parent[0], child[0]] * np.trace(
            regressions[0] @ regressions[1]
        )
        return float(statistic) / self._compute_penalty(edge)

    def extend_graph(
        self, edges: Sequence[DirectEdge], parents: Collection[int] | None = None
    ) -> list[DirectEdge]:
        """Add the edge with the largest gain, for as long as one promises enough."""
        edges, gains = list(edges), {}
        for edge in self._screen_pairs(parents):
            if edge not in edges:
                gains[edge] = self.compute_gain(edge, edges)
        while gains := {e: gain for e, gain in gains.items() if gain > _MIN_PROPOSAL_GAIN}:
            edge = max(gains, key=lambda e: round((gains[e] - 1) * self._compute_penalty(e), 6))
            del gains[edge]
            if self._is_feasible(edges, edge):
                edges.append(edge)
                gains |= {e: self.compute_gain(e, edges) for e in gains if e.child == edge.child}
        return edges

    def _screen_pairs(self, parents: Collection[int] | None) -> list[DirectEdge]:
        """Return the pairs whose statistic, without other parents, is half of a proposal's."""
        whitening = np.zeros_like(self.covariance)
        for own in self.features.values():
            block = np.ix_(own, own)
            whitening[block] = np.linalg.inv(np.linalg.cholesky(self.covariance[block]))
        starts = [own[0] for own in self.features.values()]
        terms = self.pair_counts * (whitening @ self.covariance @ whitening.T) ** 2
        statistics = np.add.reduceat(np.add.reduceat(terms, starts), starts, axis=1)
        positions = {j: position for position, j in enumerate(self.features)}
        minimum = _MIN_PROPOSAL_GAIN / 2 * (math.log(self.table.total_weight) + self.choice_penalty)
        return [
            DirectEdge(parent, child)
            for parent in self.parents
            if parents is None or parent in parents
            for child in self.children
            if parent != child and statistics[positions[parent], positions[child]] > minimum
        ]

    def _is_feasible(self, edges: list[DirectEdge], edge: DirectEdge) -> bool:
        """Return whether the graph stays acyclic, sparse and cheap to sum over."""
        descendants = {edge.child}
        while further := {child for parent, child in edges if parent in descendants} - descendants:
            descendants |= further
        extended, group = [*edges, edge], {edge.parent}
        links = [{*other} for other in extended if self.schema.columns[other.child].levels]
        while further := {j for link in links if link & group for j in link} - group:
            group |= further
        parents, counts = list({parent for parent, _ in extended}), self.table.row_counts
        return (
            edge.parent not in descendants
            and len(group) <= _MAX_GROUP_SIZE
            and sum(child == edge.child for _, child in extended) <= _MAX_PARENTS
            and count_parent_combinations(self.schema, extended) <= MAX_PARENT_COMBINATIONS
            and sum(count_terms(self.schema, other) for other in extended) <= MAX_DIRECT_TERMS
            and counts @ count_row_copies(self.table, parents) <= _MAX_EXPANSION * counts.sum()
        )
