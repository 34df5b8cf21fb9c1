"""Validation and encoding of a user's table, which is copied and never modified."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.data.censoring import Censoring, parse_censored_cells
from mnarpp.data.column_errors import combine_column_errors
from mnarpp.data.encoding import encode_column
from mnarpp.data.kinds import Kinds, resolve_declared_kinds, validate_kinds
from mnarpp.data.redundancy.filling import fill_sources
from mnarpp.data.row_weights import RowWeights, create_row_weights, select_weight_option
from mnarpp.data.schema import Schema
from mnarpp.data.schema_inference import infer_schema
from mnarpp.data.units import strip_units
from mnarpp.exceptions import InputError, emit_warnings
from mnarpp.limits import validate_table_size
from mnarpp.messages import Message, Option, Severity, create_message
from mnarpp.parallel import map_columns
from mnarpp.validation import validate_column_names


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """A table with frozen kinds and levels."""

    #: The user's cells, index and dtypes; without units, and with the sources of relations filled.
    frame: pd.DataFrame
    schema: Schema
    #: (row, column): values on the model scale or level indices, with NaN where missing.
    values: np.ndarray
    #: (row,): each row's weight in the likelihood.
    row_weights: np.ndarray
    #: "frequency", "survey", or None when every weight is 1.
    weighting: str | None = None
    #: The indices of these rows in the fitted table; None for new rows.
    row_indices: np.ndarray | slice | None = field(default_factory=lambda: slice(None))
    #: (row, column): the outlying cells, which are NaN in ``values``; None if there are none.
    outlying_values: np.ndarray | None = None
    #: (row, column): the censored cells, which are NaN in ``values``; None if there are none.
    censoring: Censoring | None = None
    #: (row, 2): the codes of each row's stratum and primary sampling unit; None without a design.
    sampling_units: np.ndarray | None = None
    #: The cells as the user gave them, if ``frame`` differs.
    original: pd.DataFrame | None = None

    @property
    def input_frame(self) -> pd.DataFrame:
        return self.frame if self.original is None else self.original

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @cached_property
    def total_weight(self) -> float:
        """The sample size n of the information criteria."""
        return float(self.row_weights.sum())

    @cached_property
    def row_counts(self) -> np.ndarray:
        """(row,): each row's frequency, which is 1 under survey weights."""
        return np.ones(self.n_rows) if self.weighting == "survey" else self.row_weights

    @cached_property
    def effective_weights(self) -> np.ndarray:
        """(row,): the weights, with survey weights rescaled to Kish's effective sample size."""
        weights = self.row_weights
        return weights * (weights.sum() / (weights @ weights) if self.weighting == "survey" else 1)

    @cached_property
    def missing(self) -> np.ndarray:
        """(row, column): the cells whose value is integrated out."""
        return np.isnan(self.values)

    @cached_property
    def mask(self) -> np.ndarray:
        """(row, column): the missing cells, without the outlying and the censored ones."""
        recorded = self.recorded_values
        return self.missing if recorded is self.values else np.isnan(recorded)

    @property
    def recorded_values(self) -> np.ndarray:
        """``values`` with the outlying cells, and with the limits of the censored ones."""
        values, outlying = self.substituted.values, self.outlying_values
        return values if outlying is None else np.fmax(values, outlying)

    @property
    def substituted(self) -> EncodedTable:
        """The table with each censored cell at its limit, for uses other than the likelihood."""
        return self if self.censoring is None else self._substituted

    @cached_property
    def _substituted(self) -> EncodedTable:
        limits = self.censoring.limits if self.censoring else np.nan
        return replace(self, values=np.fmax(self.values, limits), censoring=None)

    def get_censoring(self, columns: Any) -> Censoring | None:
        """Return the limits of one or several columns, or None if none of their cells has one."""
        own = self.censoring and self.censoring.select_cells((slice(None), columns))
        return own if own and own.signs.any() else None

    @cached_property
    def covariate_values(self) -> dict[Hashable, np.ndarray]:
        """Each covariate's encoded cells, by name."""
        has_weight, columns = self.row_weights > 0, self.schema.covariates
        values = {c.name: encode_column(c, self.frame[c.name], has_weight) for c in columns}
        for column in columns:
            if not column.incomplete and np.isnan(values[column.name][has_weight]).any():
                raise InputError(
                    t"Covariate {column.name!r} has missing values, but had none in the fitted "
                    t"table, so the model has no term for them. Fill or drop those rows.",
                    "incomplete_covariate",
                )
        return values

    @cached_property
    def regressors(self) -> np.ndarray:
        """(row, term): the covariates, standardized if numeric and as indicators if categorical."""
        parts = [np.empty((self.n_rows, 0))]
        for column in self.schema.covariates if self.schema.terms else ():
            cells = self.covariate_values[column.name][:, None]
            levels = np.arange(1, len(column.levels))
            numbers = np.nan_to_num((cells - column.centre) / column.scale)
            parts.append(cells == levels if column.levels else numbers)
            parts += [np.isnan(cells)] * column.incomplete
        return np.hstack(parts)

    def get_cell_labels(self, rows: np.ndarray, columns: np.ndarray) -> list[str]:
        """Return labels such as "17, age", with row positions if the index is not unique."""
        index = self.frame.index
        names = index[rows] if index.is_unique else rows
        return [f"{row}, {self.schema.labels[j]}" for row, j in zip(names, columns, strict=True)]

    def take_rows(self, rows: np.ndarray) -> EncodedTable:
        """Select rows by position, keeping the schema."""
        indices = self.row_indices
        if indices is not None:
            indices = rows if isinstance(indices, slice) else indices[rows]
        parts = self.frame.iloc[rows], self.schema, self.values[rows], self.row_weights[rows]
        outlying = None if self.outlying_values is None else self.outlying_values[rows]
        censoring = self.censoring and self.censoring.select_cells(rows)
        units = None if self.sampling_units is None else self.sampling_units[rows]
        original = None if self.original is None else self.original.iloc[rows]
        return EncodedTable(*parts, self.weighting, indices, outlying, censoring, units, original)


def convert_to_frame(data: Any) -> pd.DataFrame:
    """Copy a pandas, Polars or Arrow table, or a 2-D array, into a DataFrame."""
    shape = getattr(data, "shape", ())
    if isinstance(data, list | tuple):
        widths = [pd.api.types.is_list_like(row) and len(row) for row in data]
        shape = (len(data), widths[0]) if len(set(widths)) == 1 and widths[0] else (len(data),)
    if len(shape) != 2 or hasattr(data, "toarray"):
        type_name = type(data).__name__
        raise InputError(
            t"The table must be a DataFrame or a dense 2-D array, not {type_name} of shape "
            t"{shape}. Read a file with mp.read_table(path); select one column as table[[name]] "
            t"and one row as table.iloc[[i]].",
            "invalid_table",
        )
    validate_table_size(*shape)
    needs_conversion = not isinstance(data, pd.DataFrame) and hasattr(data, "to_pandas")
    frame = pd.DataFrame(data.to_pandas() if needs_conversion else data, copy=True)
    for j, dtype in enumerate(frame.dtypes):
        # pandas stores these two dtypes, but can neither index nor factorize them.
        if isinstance(dtype, np.dtype) and not dtype.isnative:
            frame.isetitem(j, frame.iloc[:, j].astype(dtype.newbyteorder()))
        elif dtype.name == "string_view[pyarrow]":
            frame.isetitem(j, pd.array(frame.iloc[:, j].tolist(), "str"))
    if 0 in frame.shape:
        raise InputError(t"The table is empty: it has shape {frame.shape}.", "empty_table")
    if frame.columns.has_duplicates:
        duplicates = frame.columns[frame.columns.duplicated()].unique()
        raise InputError(
            t"Duplicate column names: {duplicates:list}. Rename or drop the duplicates.",
            "duplicate_columns",
        )
    return frame


def prepare_table(
    data: Any,
    kinds: Kinds = None,
    covariates: Sequence[Hashable] = (),
    sample_weight: Any = None,
    survey_weight: Any = None,
    excluded: Sequence[Hashable] = (),
) -> EncodedTable:
    """Validate a table to be fitted, infer its schema and encode it.

    The columns ``excluded`` are treated like those of the weights.
    """
    frame = convert_to_frame(data)
    names = frame.columns.tolist()
    validate_kinds(kinds)
    validate_column_names("covariates", covariates, names)
    explicit_names = list(kinds) if isinstance(kinds, Mapping) else []
    validate_column_names("kinds", explicit_names, names)
    declared = resolve_declared_kinds(kinds, (name for name in names if name not in covariates))
    row_weights, weighting, weight_columns = _resolve_row_weights(
        frame, sample_weight, survey_weight
    )
    unused = {*weight_columns, *excluded} - {*covariates, *explicit_names}
    modelled = frame.iloc[:, [name not in unused for name in names]]
    schema, errors = infer_schema(modelled, declared, covariates, row_weights)
    if errors:
        raise combine_column_errors(errors)
    if not schema.columns:
        raise InputError("The table has no column with values to cluster on.", "no_columns")
    schema = replace(schema, column_labels=tuple(get_column_labels(data).items()))
    emit_warnings(check_empty_columns(schema, Severity.WARNING))
    return encode_table(frame, schema, row_weights, weighting)


def get_column_labels(data: Any) -> dict[Hashable, str]:
    """Return the variable labels that ``read_table`` left in a DataFrame's ``attrs``."""
    labels = data.attrs.get("column_labels") if isinstance(data, pd.DataFrame) else None
    if not isinstance(labels, Mapping):
        return {}
    return {name: str(labels[name]) for name in data.columns.tolist() if labels.get(name)}


def check_empty_columns(schema: Schema, severity: Severity) -> list[Message]:
    """Name the columns that have no observed value."""
    text = t"Left out because every cell is missing: {schema.empty:list}."
    return [create_message(text, "empty_columns", severity)] if schema.empty else []


def encode_table(
    frame: pd.DataFrame, schema: Schema, row_weights: np.ndarray, weighting: str | None = None
) -> EncodedTable:
    """Encode a user's frame that has all the columns of a schema."""
    original = frame if schema.units or schema.relations else None
    if original is not None:
        frame = fill_sources(strip_units(frame, schema.units), schema.relations, row_weights > 0)
    values = np.empty((len(frame), len(schema.columns)), order="F")
    signs = np.zeros(values.shape, np.int8, order="F")
    by_column, has_weight = [frame[column.name] for column in schema.columns], row_weights > 0

    def write_column(j: int) -> None:
        column, cells = schema.columns[j], by_column[j]
        if column.is_censored:
            numbers, signs[:, j] = parse_censored_cells(cells)
            cells = pd.Series(numbers, name=cells.name)
        values[:, j] = encode_column(column, cells, has_weight)

    map_columns(write_column, range(len(by_column)), len(frame))
    table = create_screened_table(frame, schema, values, row_weights, weighting, signs)
    return replace(table, original=original)


def create_screened_table(
    frame: pd.DataFrame,
    schema: Schema,
    values: np.ndarray,
    row_weights: np.ndarray,
    weighting: str | None = None,
    signs: np.ndarray | None = None,
) -> EncodedTable:
    """Return a table of encoded values, from which cells beyond a column's bounds are moved.

    So are the limits of censored cells, which have nonzero ``signs`` as in ``Censoring``.
    """
    outlying = censoring = None
    if signs is not None and signs.any():
        censoring = Censoring(np.where(signs, values, np.nan), signs)
        values[signs != 0] = np.nan
    for j, column in enumerate(schema.columns):
        if column.bounds:
            outlying = np.full_like(values, np.nan) if outlying is None else outlying
            rows = (values[:, j] < column.bounds[0]) | (values[:, j] > column.bounds[1])
            outlying[rows, j], values[rows, j] = values[rows, j], np.nan
    return EncodedTable(
        frame, schema, values, row_weights, weighting, slice(None), outlying, censoring
    )


def prepare_new_rows(data: Any, fitted: EncodedTable) -> EncodedTable:
    """Encode new rows with the kinds and levels of a fitted table; other columns are ignored."""
    frame = convert_to_frame(data)
    if not hasattr(data, "columns"):
        n_columns, n_expected = frame.shape[1], fitted.input_frame.shape[1]
        if n_columns != n_expected:
            raise InputError(
                t"The new rows have {n_columns} columns but the fitted table had {n_expected}. "
                t"Pass a DataFrame to match columns by name.",
                "shape_mismatch",
            )
        frame.columns = fitted.input_frame.columns
    required = [column.name for column in fitted.schema.columns + fitted.schema.covariates]
    for name, dummies in fitted.schema.merged.items():
        if name not in frame.columns:
            required = [*(other for other in required if other != name), *dummies]
    if absent := [name for name in required if name not in frame.columns]:
        raise InputError(
            t"The new rows lack the columns {absent:list}. Add them; if they were not measured, "
            t"fill them with NaN, which counts as a missing value.",
            "absent_columns",
        )
    return replace(encode_table(frame, fitted.schema, np.ones(len(frame))), row_indices=None)


def resolve_row_values(name: str, value: Any, frame: pd.DataFrame) -> pd.Series:
    """Return the option ``name`` with one value for each row.

    ``value`` is a column's name, a Series on the same index, or an array.
    """
    if not pd.api.types.is_list_like(value) or (isinstance(value, tuple) and value in frame):
        validate_column_names(name, [value], frame.columns.tolist())
        return frame[value]
    option, n_rows = Option(name), len(frame)
    shape = value.shape if hasattr(value, "shape") else np.array(value, object).shape
    if shape != (n_rows,):
        raise InputError(
            t"{option} has shape {shape}, but the table has {n_rows:,} rows.", "shape_mismatch"
        )
    if not isinstance(value, pd.Series):
        cells = value if isinstance(value, list) else np.asanyarray(value)
        return pd.Series(cells, frame.index, name=getattr(value, "name", None) or name)
    if not value.index.equals(frame.index):
        raise InputError(
            t"{option} has a different index from the table. Reindex it, or pass "
            t"{option}.to_numpy() if the rows are already in the same order.",
            "index_mismatch",
        )
    return value if value.name is not None else value.rename(name)


def _resolve_row_weights(frame: pd.DataFrame, sample_weight: Any, survey_weight: Any) -> RowWeights:
    if (option := select_weight_option(sample_weight, survey_weight)) is None:
        return RowWeights(np.ones(len(frame)))
    name, value = option
    return create_row_weights(name, resolve_row_values(name, value, frame), frame)
