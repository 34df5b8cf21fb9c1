"""A table as PyMC observes it: its cells, and the variables that its distribution takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import explicit_graph_inputs

from mnarpp.data.table import EncodedTable, create_screened_table
from mnarpp.model.declarations import Arrays, compute_safe_log
from mnarpp.model.generation import sample_categorical, sample_nodes, sample_rows
from mnarpp.model.likelihood import Likelihood
from mnarpp.model.space import ParameterSpace
from mnarpp.pymc_backend.conversions import find_sources, is_conversion
from mnarpp.pymc_backend.ops import RowLogLikelihood
from mnarpp.results.fit import Fit

#: The last axis of a table in PyMC. A missing value is stored as 0, since PyMC would impute NaN.
PARTS = ("value", "missing")
#: Of sums of probabilities and of symmetry, as in PyMC's own distributions.
_SUPPORT_TOLERANCE = 1e-5


def list_input_variables(space: ParameterSpace) -> list[str]:
    """Return the names of the variables that determine the likelihood."""
    unused = {"weights": bool(space.schema.terms), "slopes": not space.has_slopes}
    return [n for n, v in space.variables.items() if not (v.is_derived or unused.get(n))]


@dataclass(frozen=True, eq=False)
class ObservedTable:
    """Methods take the arrays or tensors of ``names``, in that order, in the table's units.

    Attributes
    ----------
    has_row_weights
        Whether the mixing weights are (row, cluster).
    mode
        The fit at which ``build_model`` started; None for a model of the user's own.
    """

    space: ParameterSpace
    table: EncodedTable
    has_row_weights: bool = False
    mode: Fit | None = None

    @cached_property
    def names(self) -> list[str]:
        return list_input_variables(self.space)

    @cached_property
    def marginal_op(self) -> RowLogLikelihood:
        return RowLogLikelihood(self.space, self.table, self.has_row_weights, has_nodes=False)

    @cached_property
    def joint_op(self) -> RowLogLikelihood:
        return RowLogLikelihood(self.space, self.table, self.has_row_weights, has_nodes=True)

    @cached_property
    def cells(self) -> np.ndarray:
        return self._convert_to_cells(self.table.recorded_values, self.table.mask)

    def _convert_to_cells(self, values: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Return (row, column, part) cells in the table's units, from encoded values."""
        columns = zip(self.space.schema.columns, values.T, strict=True)
        values = np.column_stack(
            [column.transform.untransform_values(cells) for column, cells in columns]
        )
        return np.stack([np.where(missing, 0.0, values), missing], axis=-1)

    def has_cells(self, cells: np.ndarray) -> bool:
        """Whether these are the table's own cells, which PyMC stores as its ``floatX``."""
        return np.array_equal(cells, self.cells.astype(cells.dtype))

    def replace_cells(self, cells: np.ndarray) -> ObservedTable:
        """Return the table with other cells. A censored one stays so if it keeps its limit."""
        if self.has_cells(cells):
            return self
        table, values = self.table, np.where(cells[..., 1] > 0, np.nan, cells[..., 0])
        columns = zip(table.schema.columns, values.T, strict=True)
        values = np.column_stack([column.transform.transform_values(v) for column, v in columns])
        signs = table.censoring and table.censoring.signs * (cells == self.cells).all(axis=-1)
        other = create_screened_table(
            table.frame, table.schema, values, table.row_weights, table.weighting, signs
        )
        return replace(self, table=other)

    def name_variables(self, variables: Sequence[Any], xp: Any = np) -> dict[str, Any]:
        """Return them by name, with zeros for the slopes and correlations that the model lacks."""
        space, named = self.space, dict(zip(self.names, variables, strict=True))
        if "intercepts" in named:
            slopes = named.get("slopes", xp.zeros_like(named["intercepts"]))
            named["slopes"] = slopes * space.missingness.has_slope
        if space.gaussian and not space.is_correlated:
            name = space.gaussian.covariances_name
            named[name] = named[name] * np.eye(len(space.schema.continuous))
        return named

    def _split_weights(self, named: Mapping[str, Any], xp: Any) -> tuple[dict[str, Any], Any]:
        """Return variables with common mixing weights, and any (cluster, row) log offsets."""
        ones = {"weights": xp.ones(self.space.n_clusters)}
        if self.has_row_weights:
            return {**named, **ones}, compute_safe_log(named["weights"].T, xp)
        return {**ones, **named}, None

    def create_arguments(self, variables: Sequence[Any]) -> tuple[Any, Any]:
        """Return the tensor of the Op's arguments, and 0 inside the support or else -inf.

        The parameters of ``build_model`` are used as they are, unless pm.do replaced a variable.
        """
        space, spans = self.space, self.space.layout.parameters.slices
        names = [name for name, span in spans.items() if span.stop > span.start]
        parameters = {
            name: source
            for pair in zip(variables, self.names, strict=True)
            for name, source in (find_sources(*pair) if self.mode else {}).items()
        }
        named, replaced = self.name_variables(variables, pt), self.find_replaced_names(variables)
        conditions = [
            holds
            for name in self.names
            if name in replaced or not list(explicit_graph_inputs([named[name]]))
            for holds, _ in space.variables[name].support(named[name], _SUPPORT_TOLERANCE, pt)
        ]
        named, log_offsets = self._split_weights(named, pt)
        for component in space.components:
            is_replaced = any(variable.name in replaced for variable in component.variables)
            if is_replaced or (component.create_offsets().keys() & names) - parameters.keys():
                parameters |= component.standardize_variables(named, pt)
        parts = [parameters[name] for name in names] + [log_offsets] * self.has_row_weights
        arguments = pt.concatenate([part.ravel() for part in parts])
        return arguments, pt.switch(pt.all(conditions), 0.0, -np.inf)

    def find_replaced_names(self, variables: Sequence[Any]) -> list[str]:
        """Return the names of the tensors that are not ``build_model``'s own."""
        pairs = zip(self.names, variables, strict=True)
        return [name for name, own in pairs if not (self.mode and is_conversion(own, name))]

    def _standardize_arrays(self, variables: Sequence[np.ndarray]) -> tuple[np.ndarray, Any]:
        """Return the flat parameters and any log offsets of one draw."""
        named = self.name_variables(variables)
        self.space.validate_support(named, _SUPPORT_TOLERANCE)
        named, log_offsets = self._split_weights(named, np)
        parameters = self.space.standardize_variables(named)
        return self.space.layout.parameters.pack_arrays(parameters), log_offsets

    def sample_table(self, rng: np.random.Generator, variables: Sequence[np.ndarray]) -> np.ndarray:
        """Return the cells of a new table."""
        space, (flat, log_weights) = self.space, self._standardize_arrays(variables)
        parameters: Arrays = space.layout.parameters.unpack_arrays(flat)
        if log_weights is None:
            log_weights = space.mixing.compute_log_weights(parameters, self.table, np)
        values, missing, _ = sample_rows(space, parameters, log_weights, self.table, rng)
        with np.errstate(over="ignore"):
            return self._convert_to_cells(values, missing)

    def sample_nodes(self, rng: np.random.Generator, variables: Sequence[np.ndarray]) -> np.ndarray:
        """Return the table's standardized missing Gaussian cells, given all that is observed."""
        space, (flat, log_offsets) = self.space, self._standardize_arrays(variables)
        rows = Likelihood(space, self.table).compute_rows(flat, log_offsets)
        labels = sample_categorical(rng, rows.component_responsibilities)
        parameters = space.layout.parameters.unpack_arrays(flat)
        return sample_nodes(space, parameters, self.table, labels, rng)
