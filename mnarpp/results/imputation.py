"""The mixture's own expected and sampled missing values, given the observed cells and the mask."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.model.families.base import Family, MissingCells, RowValues
from mnarpp.model.generation import sample_categorical, sample_missing_values
from mnarpp.model.likelihood import Likelihood
from mnarpp.results.decoding import untransform_values
from mnarpp.results.parameter_draws import ParameterDraws


def compute_expected_values(draws: ParameterDraws, table: EncodedTable) -> np.ndarray:
    """Return (row, column) imputations: a mean in the table's units, or a level's index.

    Observed cells are NaN.
    """
    return select_imputations(table, compute_column_expectations(draws, table))


def compute_column_expectations(draws: ParameterDraws, table: EncodedTable) -> list[np.ndarray]:
    """Return the means or (cell, level) probabilities of each column's NaN cells."""
    cells = {family: family.find_missing_cells(table) for family in draws.space.families}
    shapes: list[tuple[int, ...]] = []

    def compute_expectations(
        likelihood: Likelihood, parameters: np.ndarray, log_offsets: np.ndarray | None
    ) -> np.ndarray:
        rows = likelihood.compute_rows(parameters, log_offsets, has_cell_moments=True)
        by_column = collect_expectations(likelihood, cells, rows)
        parts = [by_column[j] for j in sorted(by_column)]
        shapes[:] = [part.shape for part in parts]
        return np.concatenate(parts, axis=None)

    means = draws.compute_mean(table, compute_expectations)
    parts = np.split(means, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def collect_expectations(
    likelihood: Likelihood, cells: Mapping[Family, MissingCells], rows: RowValues
) -> dict[int, np.ndarray]:
    """Return the expectations of these families' columns at the last pass, by column index."""
    by_column: dict[int, np.ndarray] = {}
    for family, own in cells.items():
        parts = _split_expectations(
            family, own, family.compute_expectations(likelihood.state, own, rows)
        )
        by_column.update(zip(family.indices.tolist(), parts, strict=True))
    # A family takes its columns as independent, which those with direct effects are not.
    if (effects := likelihood.space.direct_effects) and likelihood.expansion:
        arguments = likelihood.state.parameters, likelihood.expansion, rows.copy_responsibilities
        for j in {*effects.parents, *effects.categorical_children}:
            if by_column[j].size:
                by_column[j] = effects.compute_missing_probabilities(*arguments, j)
    return by_column


def _split_expectations(
    family: Family, cells: MissingCells, expectations: np.ndarray
) -> list[np.ndarray]:
    if not family.columns[0].levels:
        return [expectations[own] for own in cells.by_column]
    widths = [len(column.levels) for column in family.columns]
    ends = np.cumsum([len(own) for own in cells.by_column] * np.array(widths))
    parts = zip(np.split(expectations, ends[:-1]), widths, strict=True)
    return [part.reshape(-1, width) for part, width in parts]


def select_imputations(table: EncodedTable, expectations: list[np.ndarray]) -> np.ndarray:
    """Return a mean or the most probable level for each NaN cell, and NaN for the others."""
    imputed = np.full(table.values.shape, np.nan)
    for j, (column, own) in enumerate(zip(table.schema.columns, expectations, strict=True)):
        if column.levels:
            own = own @ column.bin_means if column.is_binned else own.argmax(axis=1)
        imputed[table.missing[:, j], j] = own
    return imputed


def sample_completions(
    draws: ParameterDraws, table: EncodedTable, n: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield ``n`` complete (row, column) arrays in the table's units, from evenly spaced draws."""
    for encoded in sample_encoded_completions(draws, table, n, rng):
        yield untransform_values(table.schema.columns, encoded, rng)


def sample_encoded_completions(
    draws: ParameterDraws, table: EncodedTable, n: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """As :func:`sample_completions`, on the model scale."""
    indices = (np.arange(n) * len(draws) + rng.integers(len(draws))) // n
    distinct, repeats = np.unique(indices, return_counts=True)
    likelihood = Likelihood(draws.space, table)
    for draw, n_repeats in zip(distinct, repeats, strict=True):
        parameters = draws.get_parameters(draw)
        rows = likelihood.compute_rows(*draws.get_arguments(draw, table))
        for _ in range(n_repeats):
            labels = sample_categorical(rng, rows.component_responsibilities)
            yield sample_missing_values(draws.space, parameters, table, labels, rng)
