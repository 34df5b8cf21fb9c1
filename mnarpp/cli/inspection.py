"""The implementation of ``mnarpp inspect``: a table's columns, and a starter analysis."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mnarpp.cli.columns import check_repeated_ids
from mnarpp.cli.config import AnalysisConfig
from mnarpp.cli.console import print_text
from mnarpp.cli.flags import render_message
from mnarpp.cli.input_tables import load_analysis_table
from mnarpp.cli.output_files import validate_output_paths
from mnarpp.cli.toml_syntax import format_toml_value
from mnarpp.data.column_notes import describe_redundant_columns
from mnarpp.data.schema import Schema
from mnarpp.data.schema_inference import infer_schema
from mnarpp.data.screening import check_screened_cells
from mnarpp.data.table import convert_to_frame, encode_table, get_column_labels
from mnarpp.exceptions import InputError
from mnarpp.inference.structure.automatic import screen_columns
from mnarpp.io.atomic import write_atomically
from mnarpp.messages import Message
from mnarpp.spec.mixture import Mixture

_MAX_LABEL_LENGTH = 60
_SUGGESTIONS = """\
# Columns that are summarized by cluster, or that predict the cluster, are not clustered on:
# outcomes = []
# covariates = []

# clusters = "1-6"
# seed = 1

# The inferred kinds. A declared column is not screened, refused or left out as redundant."""


def run_inspection(file: Path, output: Path, force: bool, flags: Mapping[str, Any]) -> None:
    """Print each column's kind, missing values and problems, and write an analysis that runs."""
    source = load_analysis_table(AnalysisConfig(file=str(file), **flags))
    frame, weights = convert_to_frame(source), np.ones(len(source))
    schema, errors = infer_schema(frame, {}, (), weights)
    notes = check_repeated_ids(frame.index)
    if schema.columns:
        table = screen_columns(Mixture(1), encode_table(frame, schema, weights))
        schema, notes = table.schema, notes + check_screened_cells(table)
    print_text(f"{file.name}: {len(frame):,} rows, {frame.shape[1]:,} columns\n")
    print_text(_format_columns(frame, schema, errors, get_column_labels(source)))
    _print_messages("Unusable columns", [error.message for error in errors.values()])
    _print_messages("Notes", notes)
    if not schema.columns:
        raise InputError("No column can be clustered on, so no analysis was written.", "no_columns")

    validate_output_paths([output], force, [file])
    settings = {"title": file.name, "file": _format_file_path(file, output), **flags}
    identifiers = (
        name
        for name, error in errors.items()
        if error.message.code == "identifier_column" and frame[name].nunique() == len(frame)
    )
    if "id" not in settings and (name := next(identifiers, None)) is not None:
        settings["id"] = name
        del errors[name]
    output.parent.mkdir(parents=True, exist_ok=True)
    write_atomically({output: _format_analysis(settings, schema, errors).encode()})
    print_text(f"\nWrote {output}. Edit it, and pass it to mnarpp analyze.")


def _format_columns(
    frame: pd.DataFrame,
    schema: Schema,
    errors: Mapping[Hashable, InputError],
    labels: Mapping[Hashable, str],
) -> str:
    """Return one aligned line for each of the user's columns."""
    descriptions = dict.fromkeys(schema.empty, ("empty", ""))
    for column in schema.columns:
        levels = f"{len(column.levels)} levels" if len(column.levels) > 1 else ""
        screened = "missing-value codes" if column.missing_codes else ""
        outlying = "outlying cells" if column.bounds else ""
        remarks = levels, column.remark, screened, outlying
        descriptions[column.name] = column.kind, "; ".join(filter(None, remarks))
    for name, text in describe_redundant_columns(schema).items():
        descriptions[name] = "redundant", text
    for name, error in errors.items():
        descriptions[name] = "unusable", _describe_error(error)
    rows = [("column", "kind", "missing", "remark", "label" if labels else "")]
    for name, count in frame.isna().sum().items():
        kind, remark = descriptions[name]
        missing = f"{count:,} ({count / len(frame):.1%})" if count else "none"
        label = " ".join(labels.get(name, "").split())
        if len(label) > _MAX_LABEL_LENGTH:
            label = label[: _MAX_LABEL_LENGTH - 3] + "..."
        rows.append((str(name), kind, missing, remark, label))
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _describe_error(error: InputError) -> str:
    return error.message.code.replace("_", " ")


def _print_messages(heading: str, messages: list[Message]) -> None:
    if messages:
        print_text("\n".join([f"\n{heading}", *(f"- {render_message(m)}" for m in messages)]))


def _format_file_path(file: Path, output: Path) -> str:
    """Return the path of ``file`` from the analysis: relative, if it is in the same tree."""
    file, directory = file.expanduser().absolute(), output.absolute().parent
    if not file.is_relative_to(directory):
        return str(file)
    return str(file.relative_to(directory))


def _format_analysis(
    settings: Mapping[str, Any], schema: Schema, errors: Mapping[Hashable, InputError]
) -> str:
    lines = [f"{key} = {format_toml_value(value)}" for key, value in settings.items()]
    lines.append("\n# Columns to leave out.\ndrop = [")
    for name, error in errors.items():
        lines.append(f"    {format_toml_value(name)},  # {_describe_error(error)}")
    lines += ["]\n", _SUGGESTIONS]
    lines += [
        f"# kinds.{format_toml_value(column.name)} = {format_toml_value(column.kind)}"
        for column in schema.columns
        if column.name not in schema.merged
    ]
    return "\n".join([*lines, ""])
