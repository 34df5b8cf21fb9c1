"""ArviZ's observed and predictive groups: a variable for each column, and one for the mask."""

import numpy as np
import xarray as xr

from mnarpp.data.schema import Schema, deduplicate_labels
from mnarpp.data.table import EncodedTable
from mnarpp.limits import validate_result_size
from mnarpp.model.generation import sample_rows
from mnarpp.results.parameter_draws import ParameterDraws

MASK_VARIABLE = "is_missing"
_RESERVED_NAMES = ("chain", "draw", "sample", "row", "column", MASK_VARIABLE)


def expand_weighted_rows(table: EncodedTable) -> np.ndarray:
    """Return row indices that repeat frequencies, or resample systematically by survey weights."""
    n_rows = round(table.total_weight)
    validate_result_size("The repeated rows", n_rows, "Use a sample of the frequencies.")
    return np.searchsorted(np.cumsum(table.row_weights), np.arange(n_rows) + 0.5)


def create_observed_data(table: EncodedTable) -> xr.Dataset:
    """Return the ``observed_data`` group. Censored cells are at their limits."""
    rows = expand_weighted_rows(table)
    return _create_cell_dataset(table.schema, table.recorded_values[rows], ())


def sample_predictive_group(
    draws: ParameterDraws, table: EncodedTable, n_chains: int, rng: np.random.Generator
) -> xr.Dataset:
    """Return a replicate of the table for each draw, with NaN where its own mask is set."""
    template = table.take_rows(expand_weighted_rows(table))
    validate_result_size("The replicates", len(draws) * template.values.size, "Request fewer.")
    cells = np.empty((len(draws), *template.values.shape))
    for draw, own in enumerate(cells):
        log_weights = draws.compute_log_weights(draw, template)
        parameters = draws.get_parameters(draw)
        values, missing, _ = sample_rows(draws.space, parameters, log_weights, template, rng)
        own[:] = np.where(missing, np.nan, values)
    cells = cells.reshape(n_chains, -1, *cells.shape[1:])
    return _create_cell_dataset(table.schema, cells, ("chain", "draw"))


def _create_cell_dataset(
    schema: Schema, cells: np.ndarray, leading_dims: tuple[str, ...]
) -> xr.Dataset:
    """Label (..., row, column) encoded cells, with numbers in their units and levels as indices."""
    labels = [str(name).replace("/", "_") or "_" for name in schema.names]
    names = deduplicate_labels([*_RESERVED_NAMES, *labels])[len(_RESERVED_NAMES) :]
    dims, variables = (*leading_dims, "row"), {}
    for j, (name, column) in enumerate(zip(names, schema.columns, strict=True)):
        attributes = {"levels": list(map(str, column.levels))} if column.levels else {}
        values = column.transform.untransform_values(cells[..., j])
        variables[name] = xr.Variable(dims, values, attributes)
    coords = {dim: np.arange(size) for dim, size in zip(dims, cells.shape, strict=False)}
    if len(incomplete := schema.incomplete):
        mask = np.isnan(cells[..., incomplete]).astype(np.int8)
        variables[MASK_VARIABLE] = xr.Variable((*dims, "column"), mask)
        coords["column"] = np.array(names)[incomplete]
    return xr.Dataset(variables, coords)
