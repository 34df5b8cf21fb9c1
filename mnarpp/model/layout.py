"""The layout of the unconstrained vector, of the block values and of the flat parameters."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from mnarpp.kernel.coordinates import CoordinateMap, PriorPseudoCounts, constrain_vector
from mnarpp.model.declarations import Arrays, ParameterBlock


class ArrayLayout:
    """Named arrays that are concatenated along the last axis of a flat one."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = dict(shapes)
        ends = [0, *accumulate(map(math.prod, shapes.values()))]
        self.slices = {
            name: slice(*span) for name, span in zip(shapes, pairwise(ends), strict=True)
        }
        self.size = ends[-1]

    def unpack_arrays(self, flat: np.ndarray) -> Arrays:
        """Return the named arrays, which are views if ``flat`` is a vector."""
        return {
            name: flat[..., span].reshape(flat.shape[:-1] + self.shapes[name])
            for name, span in self.slices.items()
        }

    def pack_arrays(
        self, arrays: Mapping[str, np.ndarray], leading: tuple[int, ...] = ()
    ) -> np.ndarray:
        flat = np.empty((*leading, self.size))
        for name, span in self.slices.items():
            flat[..., span] = arrays[name].reshape(*leading, span.stop - span.start)
        return flat


class ParameterLayout:
    """Maps unconstrained vectors to flat parameters and back, for a list of blocks."""

    def __init__(self, blocks: Sequence[ParameterBlock], offsets: Arrays) -> None:
        self.blocks = blocks
        self.parameters = ArrayLayout({name: array.shape for name, array in offsets.items()})
        self.values = ArrayLayout({block.name: (block.prior.n_values,) for block in blocks})
        is_free = np.ones(self.values.size, bool)
        sizes: dict[str, int] = {}
        simplexes, ties, factors = [np.empty((0, 3), int)], [np.empty((2, 0), int)], [np.empty(0)]
        for block in blocks:
            span, start = self.values.slices[block.name], sum(sizes.values())
            if n := block.prior.simplex_size:
                index = np.arange(block.prior.n_values // n)
                firsts = span.start + n * index
                is_free[firsts + n - 1] = False
                simplexes.append(np.column_stack([firsts, start + (n - 1) * index, 0 * index + n]))
            sizes[block.name] = int(is_free[span].sum())
            for name, matrix in block.design_matrices.items():
                rows = self.parameters.slices[name].start + matrix.rows
                ties.append(np.stack([rows, span.start + matrix.columns]))
                factors.append(matrix.factors)
        self.coordinates = ArrayLayout({name: (size,) for name, size in sizes.items()})
        self.mapping = CoordinateMap(
            value_indices=np.flatnonzero(is_free),
            simplexes=np.concatenate(simplexes),
            tie_indices=np.concatenate(ties, axis=1),
            tie_factors=np.concatenate(factors),
            offset=self.parameters.pack_arrays(offsets),
        )
        #: Over the vector: where every cluster is the whole table, and the box of point estimates.
        self.initial, self.lower, self.upper = np.empty((3, self.coordinates.size))
        for block in blocks:
            span = self.coordinates.slices[block.name]
            self.initial[span], self.lower[span] = block.initial, block.lower
            self.upper[span] = block.upper

    def constrain_coordinates(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the block values and the flat parameters of vectors along the last axis."""
        # Another memory layout would be compiled separately.
        x = np.ascontiguousarray(x)
        values = np.empty((*x.shape[:-1], self.values.size))
        parameters = np.empty((*x.shape[:-1], self.parameters.size))
        for index in np.ndindex(x.shape[:-1]):
            constrain_vector(self.mapping, x[index], values[index], parameters[index])
        return values, parameters

    def unconstrain_values(self, block_values: Arrays, is_bounded: bool = True) -> np.ndarray:
        """Return the vector of these block values, clipped to the bounds if ``is_bounded``."""
        values = self.values.pack_arrays(block_values)
        for block in self.blocks:
            if n := block.prior.simplex_size:
                logs = values[self.values.slices[block.name]].reshape(-1, n)
                logs -= logs[:, -1:].copy()
        x = values[self.mapping.value_indices]
        return np.clip(x, self.lower, self.upper) if is_bounded else x

    def create_pseudo_counts(self, method: str) -> PriorPseudoCounts:
        """Return the prior: none for ``"ml"``, and including the Jacobian for ``"nuts"``."""
        terms = np.zeros((4, self.values.size))
        cross_indices, cross_rates = [np.empty((2, 0), int)], [np.empty(0)]
        for block in self.blocks if method != "ml" else ():
            span = self.values.slices[block.name]
            own = block.prior.compute_pseudo_counts(has_jacobian=method == "nuts")
            terms[:, span] = own[:4]
            cross_indices.append(span.start + own.cross_indices)
            cross_rates.append(own.cross_rates)
        counts, rates, centres, precisions = terms
        crosses = np.concatenate(cross_indices, axis=1), np.concatenate(cross_rates)
        return PriorPseudoCounts(counts, rates, centres, precisions, *crosses)

    def find_coordinates(self, parameter_names: Iterable[str]) -> np.ndarray:
        """Return the indices of the coordinates on which these parameters depend."""
        is_named = np.zeros(self.parameters.size, bool)
        for name in self.parameters.slices.keys() & parameter_names:
            is_named[self.parameters.slices[name]] = True
        targets, sources = self.mapping.tie_indices
        return np.flatnonzero(np.isin(self.mapping.value_indices, sources[is_named[targets]]))
