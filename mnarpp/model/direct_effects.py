"""Direct effects: a column's level shifts a mean or log-odds of another, alike in all clusters."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from mnarpp.data.schema import deduplicate_labels
from mnarpp.kernel.arrays import (
    bind_assign_sparse,
)
from mnarpp.kernel.direct_effects import update_direct_effects
from mnarpp.kernel.program import Steps
from mnarpp.model.component import Component, EvaluationState, ModelContext, RowTerm
from mnarpp.model.declarations import (
    Arrays,
    BlockState,
    DesignMatrix,
    ParameterBlock,
    Variable,
    compute_log_sum_exp,
    create_zero_sum_basis,
)
from mnarpp.model.direct_graph import DirectEdge, count_terms
from mnarpp.model.families.base import DiscreteFamily, Family
from mnarpp.model.priors import Normal
from mnarpp.model.row_expansion import RowExpansion
from mnarpp.model.support import check_shared
from mnarpp.quantities import Quantity, Role

DIRECT_EFFECTS = "direct_effects"
PAIR_COORDS = ("parent_column", "child_column")
_BLOCK = "direct_contrasts"
_PRIOR_SD, _MAX_CONTRAST = 3.0, 50.0


class DirectEffects(Component):
    """Each edge has a table of *entries*, by the parent's level and the child's, that sum to 0.

    The parameter holds their orthonormal contrasts. The variable holds differences from the first
    level: of a Gaussian child's latent mean, or of a categorical child's log-odds. ``levels`` are
    (row, parent) indices, in the order of ``parents``.
    """

    slope_confounders = (DIRECT_EFFECTS,)

    def __init__(self, context: ModelContext, families: Sequence[Family]) -> None:
        super().__init__(context)
        self.schema, self.edges = context.schema, context.direct_edges
        schema, columns = self.schema, self.schema.columns
        self.parents = list(dict.fromkeys(edge.parent for edge in self.edges))
        #: Each after its parents.
        self.children = list(dict.fromkeys(edge.child for edge in self.edges))
        self.gaussian_children = [j for j in self.children if not columns[j].levels]
        self.categorical_children = [j for j in self.children if columns[j].levels]
        self.families = {
            int(j): family
            for family in families
            if isinstance(family, DiscreteFamily)
            for j in family.indices
        }
        bases, differences = zip(*map(self._create_matrices, self.edges), strict=True)
        #: (entry, term)
        self.basis, self.to_variable = block_diag(*bases), block_diag(*differences)
        self.to_parameter = block_diag(*map(np.linalg.inv, differences))
        self.entry_starts = dict(
            zip(self.edges, accumulate(map(len, bases), initial=0), strict=False)
        )
        ends = accumulate((count_terms(schema, edge) for edge in self.edges), initial=0)
        self.term_slices = {
            edge: slice(*span) for edge, span in zip(self.edges, pairwise(ends), strict=True)
        }
        #: For each term: its edge, and the text of its parent's and its child's level.
        self.terms = [
            (edge, f"{columns[edge.parent].name}={a}", b)
            for edge in self.edges
            for a, b in product(
                columns[edge.parent].levels[1:],
                [f"={level}" for level in columns[edge.child].levels[1:]] or [""],
            )
        ]
        labels = [f"{columns[edge.child].name}{b} ~ {a}" for edge, a, b in self.terms]
        self.coords = {"direct_effect": deduplicate_labels(labels)}
        prior, bound = Normal((len(labels),), 0.0, _PRIOR_SD), _MAX_CONTRAST
        self.blocks = [ParameterBlock(_BLOCK, prior, DIRECT_EFFECTS, None, 0.0, -bound, bound)]
        self.variables = [Variable(DIRECT_EFFECTS, ("direct_effect",), check_shared)]

    def _create_matrices(self, edge: DirectEdge) -> tuple[np.ndarray, np.ndarray]:
        """Return the maps from an edge's contrasts to its entries and to its variable."""
        parent, child = self.schema.get_columns(edge)
        by_parent = create_zero_sum_basis(len(parent.levels))
        if not child.levels:
            return by_parent, child.scale * (by_parent[1:] - by_parent[0])
        by_child = create_zero_sum_basis(len(child.levels))
        differences = (basis[1:] - basis[0] for basis in (by_parent, by_child))
        return np.kron(by_parent, by_child), np.kron(*differences)

    def standardize_variables(self, variables: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        return {DIRECT_EFFECTS: variables[DIRECT_EFFECTS][..., 0, :] @ self.to_parameter.T}

    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        shared = parameters[DIRECT_EFFECTS] @ self.to_variable.T
        return {DIRECT_EFFECTS: shared[..., None, :] * np.ones((self.n_clusters, 1))}

    def iterate_quantities(self, variables: Arrays) -> Iterator[tuple[Quantity, np.ndarray]]:
        for index, (edge, parent_level, child_level) in enumerate(self.terms):
            name = "log odds ratio" if child_level else "mean shift"
            level = f"{child_level} ~ {parent_level}".lstrip()
            quantity = Quantity(
                Role.DIRECT_EFFECT, name, self.schema.columns[edge.child].name, level
            )
            yield quantity, variables[DIRECT_EFFECTS][..., index]

    def create_pair_coords(self) -> dict[str, tuple[str, list[str]]]:
        """Return coordinates that give each term's columns, so that ``params`` imply them."""
        by_role = zip(*(self.schema.get_names(edge) for edge, *_ in self.terms), strict=True)
        pairs = zip(PAIR_COORDS, by_role, strict=True)
        return {name: ("direct_effect", list(map(str, names))) for name, names in pairs}

    def transfer_effects(self, source: DirectEffects | None, parameters: Arrays) -> np.ndarray:
        """Return the parameter of another structure for the shared edges, and 0 for the rest."""
        effects = np.zeros(len(self.terms))
        for edge, span in source.term_slices.items() if source else ():
            if edge in self.term_slices:
                effects[self.term_slices[edge]] = parameters[DIRECT_EFFECTS][span]
        return effects

    def get_parents(self, children: Sequence[int]) -> list[int]:
        """Return the positions in ``parents`` of the parents of these columns."""
        return sorted({self.parents.index(e.parent) for e in self.edges if e.child in children})

    def enumerate_levels(self, positions: Sequence[int]) -> np.ndarray:
        """Return every combination of these parents' levels, with 0 for the other parents."""
        shape = [
            len(self.schema.columns[j].levels) if position in positions else 1
            for position, j in enumerate(self.parents)
        ]
        return np.indices(shape).reshape(len(shape), -1).T

    def index_entries(self, child: int, levels: np.ndarray) -> np.ndarray:
        """Return the (parent, row, child's level) entries that add up to a child's offsets."""
        width = max(len(self.schema.columns[child].levels), 1)
        starts = [
            self.entry_starts[edge] + width * levels[:, self.parents.index(edge.parent)]
            for edge in self.edges
            if edge.child == child
        ]
        return np.array(starts)[..., None] + np.arange(width)

    def compute_offsets(self, parameters: Mapping[str, Any], child: int, levels: np.ndarray) -> Any:
        """Return the (..., row, child's level) shifts; a Gaussian child has one level."""
        entries = parameters[DIRECT_EFFECTS] @ self.basis.T
        return entries[..., self.index_entries(child, levels)].sum(axis=-3)

    def compute_shifts(self, parameters: Mapping[str, Any], levels: np.ndarray) -> Any:
        """Return the standardized (..., row, Gaussian column) shifts of the latent means."""
        columns = self.schema.continuous
        return sum(
            (
                self.compute_offsets(parameters, j, levels) * (columns == j)
                for j in self.gaussian_children
            ),
            np.zeros((len(levels), len(columns))),
        )

    def compute_log_probabilities(
        self, parameters: Mapping[str, Any], column: int, levels: np.ndarray, xp: Any
    ) -> Any:
        """Return a column's (..., cluster, row or 1, level) distribution given its parents."""
        base = self.families[column].get_log_levels(parameters, column, xp)[..., None, :]
        if column not in self.children:
            return base
        logits = base + self.compute_offsets(parameters, column, levels)[..., None, :, :]
        return logits - compute_log_sum_exp(logits, -1, xp)

    def compute_level_weights(
        self, parameters: Mapping[str, Any], children: Sequence[int], xp: Any
    ) -> tuple[np.ndarray, Any]:
        """Return the levels of these columns' parents, and their (..., cluster, row) weights."""
        positions = ancestors = self.get_parents(children)
        for _ in self.parents:
            ancestors = self.get_parents([*children, *(self.parents[p] for p in ancestors)])
        levels = self.enumerate_levels(ancestors)
        if not ancestors:
            return levels, np.ones(1)
        log_weights = 0
        for j, own in ((self.parents[p], levels[:, p]) for p in ancestors):
            rows = np.arange(len(levels)) * (j in self.children)
            log_weights += self.compute_log_probabilities(parameters, j, levels, xp)[..., rows, own]
        kept = self.enumerate_levels(positions)
        is_match = (levels[:, None, positions] == kept[:, positions]).all(axis=2)
        return kept, xp.exp(log_weights) @ is_match.astype(float)

    def compute_marginal_probabilities(self, parameters: Mapping[str, Any], xp: Any) -> Any:
        """Return the categorical family's level probabilities, averaged over the parents."""
        parts = []
        for j in self.families[self.categorical_children[0]].indices.tolist():
            levels, weights = np.empty(0), np.ones(1)
            if j in self.children:
                levels, weights = self.compute_level_weights(parameters, [j], xp)
            conditional = xp.exp(self.compute_log_probabilities(parameters, j, levels, xp))
            parts.append((weights[..., None] * conditional).sum(axis=-2))
        return xp.concatenate(parts, axis=-1)

    def compute_missing_probabilities(
        self, parameters: Arrays, rows: RowExpansion, joint: np.ndarray, column: int
    ) -> np.ndarray:
        """Return the (missing cell, level) distribution of a parent or a categorical child.

        ``joint`` is as ``RowValues.copy_responsibilities``.
        """
        copies = np.flatnonzero(rows.table.missing[:, column])
        weights = joint[:, copies].reshape(-1, self.n_clusters, len(copies)).sum(axis=0)
        if column in self.parents:
            levels = np.arange(len(self.schema.columns[column].levels))
            conditional = rows.levels[copies, self.parents.index(column), None] == levels
        else:
            conditional = np.exp(
                self.compute_log_probabilities(parameters, column, rows.levels[copies], np)
            )
        firsts = np.flatnonzero(np.diff(rows.sources[copies], prepend=-1))
        return np.add.reduceat((weights[..., None] * conditional).sum(axis=0), firsts)

    def get_row_terms(self, workspace: RowTerm) -> Sequence[RowTerm]:
        """The likelihood creates the workspace, which depends on its blocks."""
        return [workspace]

    def bind_score(self, state: EvaluationState) -> Steps:
        matrix, scores = DesignMatrix.from_dense(self.basis.T), state.workspaces[self].entry_scores
        yield from bind_assign_sparse(state.score[DIRECT_EFFECTS], matrix, scores)

    def bind_m_step(self, state: EvaluationState, blocks: Mapping[str, BlockState]) -> Steps:
        """Take a damped Newton step, from an upper bound on the curvature."""
        block, n_terms = blocks[_BLOCK], len(self.terms)
        yield partial(
            update_direct_effects, self.basis, state.workspaces[self].entry_curvatures,
            block.gradient, block.prior_precisions, np.empty((n_terms + 1, n_terms)), block.updated,
        )  # fmt: skip
