"""Selection of the modelled columns and the outcomes."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.cli.config import AnalysisConfig, parse_structure, split_on_commas
from mnarpp.data.encoding import convert_to_numbers
from mnarpp.data.kinds import KINDS
from mnarpp.data.type_inference import infer_column_schema
from mnarpp.exceptions import InputError
from mnarpp.messages import Message, create_warning
from mnarpp.spec.structure import resolve_structure
from mnarpp.validation import validate_column_names

_COLUMN_LIST_KEYS = ("columns", "drop", "ignorable", "covariates", "outcomes", "regress", "adjust")


def split_column_lists(config: AnalysisConfig, frame: pd.DataFrame) -> AnalysisConfig:
    """Interpret ``--drop a,b`` as two columns, unless one column is named ``a,b``."""
    column_lists: dict[str, Any] = {
        key: [
            name
            for item in getattr(config, key)
            for name in ([item] if item in frame else split_on_commas([item]))
        ]
        for key in _COLUMN_LIST_KEYS
    }
    return replace(config, **column_lists)


def select_columns(
    config: AnalysisConfig, frame: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the columns that are passed to the model, and the outcomes if there are any."""
    names = frame.columns.tolist()
    for key in (*_COLUMN_LIST_KEYS, "kinds"):
        validate_column_names(key, list(getattr(config, key)), names)
    weight_columns = config.design_columns
    for key, name in (weight_columns | config.get_settings("delta", "arm")).items():
        validate_column_names(key, [name], names)
    validate_column_names("event", [*config.events, *config.events.values()], names)
    unclustered = {*config.outcomes, *config.regressed_columns, *config.events.values()}
    required = {*config.covariates, *weight_columns.values()}
    if columns := [name for name in names if name in required and name in unclustered]:
        raise InputError(
            t"An outcome cannot also be a covariate or weight: {columns:list}.",
            "conflicting_column_roles",
        )
    # A regression's covariates and a trial's arm are clustered on only if they are listed.
    listed = set(config.columns) or set(names) - {*config.adjust, config.arm}
    selected = (listed - {*config.drop, *unclustered}) | required
    edges = resolve_structure(parse_structure(config.structure)).mask_edges
    validate_column_names(
        "structure",
        list(dict.fromkeys(name for edge in edges for name in (edge.column, edge.predictor))),
        [name for name in names if name in selected and name not in weight_columns.values()],
    )
    outcomes = {
        name: _convert_outcome(frame[name], config.kinds.get(name)) for name in config.outcomes
    }
    for column, cells in outcomes.items():
        if infer_column_schema(cells, None, np.ones(len(cells)), covariate=True) is None:
            raise InputError(t"Outcome {column!r} has no values.", "empty_outcome")
    if config.delta is not None:
        validate_column_names("delta", [config.delta], [n for n in names if n in selected])
    modelled = frame[[name for name in names if name in selected]]
    return modelled, pd.DataFrame(outcomes) if outcomes else None


def check_repeated_ids(index: pd.Index) -> list[Message]:
    """Warn if several rows have one identifier."""
    ids = index.dropna()
    if ids.is_unique:
        return []
    n_rows, n_ids = len(ids), ids.nunique()
    text = (
        t"The identifier {index.name!r} repeats: {n_rows:,} rows have {n_ids:,} distinct values. "
        t"Rows of one subject are not independent, but the model takes them to be, so intervals "
        t"are too narrow and the criteria can select too many clusters. Keep one row for each "
        t"subject, or put its repeated measurements side by side."
    )
    return [create_warning(text, "repeated_ids")]


def _convert_outcome(cells: pd.Series, kind: str | None) -> pd.Series:
    """Give an outcome the dtype from which its declared ``kind`` is inferred."""
    if kind is None:
        return cells
    if KINDS[kind].is_categorical:
        return cells.astype("category")
    return pd.Series(convert_to_numbers(cells), cells.index, name=cells.name)
