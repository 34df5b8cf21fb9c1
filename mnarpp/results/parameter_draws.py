"""Evaluating the likelihood over draws of the variables."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.model.declarations import Arrays, compute_safe_log
from mnarpp.model.likelihood import Likelihood
from mnarpp.model.space import ROW_MIXING_WEIGHTS, ParameterSpace
from mnarpp.parallel import WorkerPool, raise_if_cancelled

#: Sums over draws are split into this many chunks, on any number of cores.
_N_CHUNKS = 4

type DrawFunction = Callable[[Likelihood, np.ndarray, np.ndarray | None], np.ndarray]


class ParameterDraws:
    """Variables with one leading axis: a posterior's draws, or a point fit as a single draw."""

    def __init__(self, space: ParameterSpace, arrays: Mapping[str, np.ndarray]) -> None:
        self.space, self.arrays = space, arrays

    @classmethod
    def from_point(cls, space: ParameterSpace, arrays: Arrays) -> ParameterDraws:
        return cls(space, {name: array[None] for name, array in arrays.items()})

    @classmethod
    def from_chains(cls, space: ParameterSpace, arrays: Arrays) -> ParameterDraws:
        return cls(space, {name: a.reshape(-1, *a.shape[2:]) for name, a in arrays.items()})

    def __len__(self) -> int:
        return len(self.arrays["weights"])

    def thin_draws(self, n: int) -> ParameterDraws:
        """Return at most ``n`` evenly spaced draws."""
        return self if n >= len(self) else self.take_draws(np.arange(n) * len(self) // n)

    def take_draws(self, indices: np.ndarray) -> ParameterDraws:
        return ParameterDraws(self.space, {k: array[indices] for k, array in self.arrays.items()})

    @cached_property
    def _flat_parameters(self) -> np.ndarray:
        parameters = self.space.standardize_variables(self.arrays)
        return self.space.layout.parameters.pack_arrays(parameters, (len(self),))

    def get_parameters(self, draw: int) -> Arrays:
        return self.space.layout.parameters.unpack_arrays(self._flat_parameters[draw])

    def get_arguments(self, draw: int, table: EncodedTable) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a draw's flat parameters and log offsets, as ``Likelihood`` takes them."""
        log_offsets = None
        if ROW_MIXING_WEIGHTS in self.arrays and table.row_indices is not None:
            by_row = self.arrays[ROW_MIXING_WEIGHTS][draw][:, table.row_indices]
            average = self.arrays["weights"][draw][:, None]
            log_offsets = compute_safe_log(by_row, np) - compute_safe_log(average, np)
        return self._flat_parameters[draw], log_offsets

    def compute_log_weights(self, draw: int, table: EncodedTable) -> np.ndarray:
        """Return a draw's log mixing weights, which broadcast to (cluster, row)."""
        log_weights = self.space.mixing.compute_log_weights(self.get_parameters(draw), table, np)
        log_offsets = self.get_arguments(draw, table)[1]
        return log_weights if log_offsets is None else log_weights + log_offsets

    def iterate_responsibilities(
        self, table: EncodedTable, draws: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """Yield the (row, cluster) probabilities of these draws, or of all."""
        likelihood = Likelihood(self.space, table)
        for draw in range(len(self)) if draws is None else draws:
            yield likelihood.compute_rows(*self.get_arguments(draw, table)).responsibilities

    def compute_mean(self, table: EncodedTable, function: DrawFunction) -> np.ndarray:
        """Return the mean over the draws of ``function(likelihood, parameters, log_offsets)``."""

        def sum_chunk(likelihood: Likelihood, chunk: np.ndarray) -> np.ndarray:
            terms = (
                function(likelihood, *self.get_arguments(d, table))
                for d in iterate_cancellably(chunk)
            )
            return sum(terms, np.zeros(()))

        return sum(self.map_chunks(table, sum_chunk), np.zeros(())) / len(self)

    def compute_responsibilities(self, table: EncodedTable) -> np.ndarray:
        """Return the (row, cluster) probabilities, averaged over the draws."""
        return self.compute_mean(
            table, lambda likelihood, *draw: likelihood.compute_rows(*draw).responsibilities
        )

    def compute_log_likelihood(self, table: EncodedTable) -> np.ndarray:
        """Return the (draw, row) log-likelihood of each row's values and mask."""
        terms = np.empty((len(self), table.n_rows))

        def fill_chunk(likelihood: Likelihood, chunk: np.ndarray) -> None:
            for draw in iterate_cancellably(chunk):
                terms[draw] = likelihood.compute_row_log_likelihood(
                    *self.get_arguments(draw, table)
                )

        self.map_chunks(table, fill_chunk)
        return terms

    def map_chunks[T](
        self, table: EncodedTable, function: Callable[[Likelihood, np.ndarray], T]
    ) -> list[T]:
        """Call ``function(likelihood, draw_indices)`` for chunks of the draws, on all cores."""
        # The cached property is computed here, so that threads do not each compute it.
        likelihood, n_draws = Likelihood(self.space, table), len(self._flat_parameters)
        chunks = np.array_split(np.arange(n_draws), min(_N_CHUNKS, n_draws))
        if len(chunks) == 1 or not likelihood.benefits_from_threads:
            return [function(likelihood, chunk) for chunk in chunks]
        with WorkerPool(likelihood) as pool:
            return pool.map(lambda shared, chunk: function(shared.copy_for_thread(), chunk), chunks)


def iterate_cancellably(draws: np.ndarray) -> Iterator[int]:
    for draw in draws:
        raise_if_cancelled()
        yield draw
