"""Conversion between results and the JSON records of a saved file.

The keys here are the file format (docs/saved-results.md). If a class changes, they stay, and the
conversion changes.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from mnarpp.data.kinds import KINDS
from mnarpp.data.schema import Column, Schema
from mnarpp.data.table import EncodedTable, encode_table
from mnarpp.io.storage.frames import FrameReader, FrameWriter, Record
from mnarpp.io.storage.groups import Group, read_dataset
from mnarpp.io.storage.relations import read_relation, write_relation
from mnarpp.io.storage.values import read_value, write_value
from mnarpp.messages import Message, Severity, create_message
from mnarpp.model.declarations import Arrays
from mnarpp.model.space import ROW_MIXING_WEIGHTS, ParameterSpace
from mnarpp.results.comparison import CRITERIA, Comparison
from mnarpp.results.diagnostics import Diagnostics
from mnarpp.results.fit import Fit
from mnarpp.results.parametric import create_dataset
from mnarpp.results.posterior import Posterior
from mnarpp.semiparametric.result import SemiparametricFit
from mnarpp.spec.mechanism import Mechanism
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.priors import Priors
from mnarpp.spec.structure import MaskEdge, Structure
from mnarpp.validation import validate_choice

type SavableResult = Fit | Posterior | SemiparametricFit | Comparison

#: A larger log-likelihood is omitted: it can be recomputed, and would dominate the file size.
MAX_LOG_LIKELIHOOD_TERMS = 5_000_000
#: The terms are for other programs, and compress to a third as multiples of this step.
LOG_LIKELIHOOD_STEP = 2.0**-16

# Each mapping is from a key of the file to an attribute. A key never changes.
_COLUMN = {
    "name": "name",
    "kind": "kind",
    "incomplete": "incomplete",
    "centre": "centre",
    "scale": "scale",
    "spread": "spread",
    "step": "resolution",
    "smallest": "minimum",
    "median": "median",
    "largest": "maximum",
    "levels": "levels",
    "edges": "edges",
    "bin_means": "bin_means",
    "bin_values": "bin_values",
    "remark": "remark",
    "missing_codes": "missing_codes",
    "bounds": "bounds",
    "outlier_share": "outlier_share",
    "spread_share": "spread_share",
    "limits": "limits",
}
_SCHEMA = {"units": "units", "column_labels": "column_labels"}
_MIXTURE = {
    "n_clusters": "n_clusters",
    "link": "link",
    "covariance": "covariance",
    "kinds": "kinds",
    "ignorable": "ignorable",
    "covariates": "covariates",
}
_MECHANISM = {"intercept": "intercept", "slope": "slope", "self_masked": "self_masked"}
_STRUCTURE = {
    "transforms": "transforms",
    "heavy_tails": "heavy_tails",
    "extreme_tails": "extreme_tails",
    "direct_effects": "direct_effects",
    "outliers": "outliers",
    "collinear": "collinear",
    "borrowing": "borrowing",
}
_PRIORS = {
    "weight_concentration": "weight_concentration",
    "mean_sd": "mean_sd",
    "variance_share": "variance_share",
    "level_rows": "level_rows",
    "rate_rows": "rate_rows",
    "dispersion_sd": "dispersion_sd",
    "intercept_sd": "intercept_sd",
    "slope_sd": "slope_sd",
    "coefficient_sd": "coefficient_sd",
    "predictor_sd": "predictor_sd",
}
#: These keys are absent from a record that has no such prior.
_COLUMN_PRIORS = {"means": "means", "slopes": "slopes", "missing_rates": "missing_rates"}
_DIAGNOSTICS = {
    "r_hat": "r_hat",
    "ess_bulk": "ess_bulk",
    "ess_tail": "ess_tail",
    "divergences": "divergences",
    "rival_modes": "rival_modes",
    "relabelled": "relabelled",
    "reached_max_treedepth": "reached_max_treedepth",
    "bfmi": "bfmi",
}
_RESULT = {"seed": "seed"}
_STARTS = {"converged": "converged", "n_starts": "n_starts", "n_starts_at_best": "n_starts_at_best"}
_FIT = _STARTS | {
    "method": "method",
    "log_likelihood": "log_likelihood",
    "collapsed": "collapsed",
    "rivals": "rivals",
}
_SEMIPARAMETRIC = _STARTS | {"smoothed_log_likelihood": "smoothed_log_likelihood"}
_COMPARISON = {"criterion": "criterion"}


class RecordWriter:
    """Converts results to records, and collects their tables, bytes and groups."""

    def __init__(self) -> None:
        self.frames = FrameWriter()
        self.groups: list[Group] = []
        self.records: dict[str, list[Record]] = {"frames": [], "tables": []}
        self._tables: dict[EncodedTable, int] = {}

    def write_result(self, result: SavableResult, path: str = "") -> Record:
        """Return the record of a result, and add any groups that it has under ``path``."""
        record: Record
        if isinstance(result, Comparison):
            members = [
                [write_value(name), self.write_result(member, f"{path}/results/{index}")]
                for index, (name, member) in enumerate(result.results.items())
            ]
            record = {"type": "Comparison", "ranking": self.frames.write_frame(result.table)}
            problems = [[write_value(k), _write_message(v)] for k, v in result.problems.items()]
            record |= {"notes": list(map(_write_message, result.notes)), "problems": problems}
            return record | _write_attributes(result, _COMPARISON) | {"results": members}
        record = {"table": self._write_table(result.table), **_write_attributes(result, _RESULT)}
        record["notes"] = list(map(_write_message, result.notes))
        if isinstance(result, Posterior):
            return record | self._write_posterior(result, path)
        if not path:  # For other programs; mnarpp reads the arrays below.
            self._create_group("/params").add_dataset(result.params)
        record["arrays"] = {name: self.frames.write_array(a) for name, a in result.arrays.items()}
        record["history"] = self.frames.write_array(result.history)
        if isinstance(result, Fit):
            return record | {
                "type": "Fit",
                "starts": self.frames.write_array(result.start_records),
                **_write_model(result),
                **_write_attributes(result, _FIT),
            }
        record["evidence"] = (
            None if result.evidence is None else self.frames.write_frame(result.evidence)
        )
        return record | {"type": "SemiparametricFit", **_write_attributes(result, _SEMIPARAMETRIC)}

    def _write_posterior(self, result: Posterior, path: str) -> Record:
        posterior = self._create_group(f"{path}/posterior")
        draws = create_dataset(result.arrays, result.space, ("chain", "draw"))
        n_terms = len(result.parameter_draws) * result.table.total_weight
        if n_terms <= MAX_LOG_LIKELIHOOD_TERMS and (terms := result.create_log_likelihood_group()):
            rounded = (terms / LOG_LIKELIHOOD_STEP).round() * LOG_LIKELIHOOD_STEP
            self._create_group(f"{path}/log_likelihood").add_dataset(rounded)
        return {
            "type": "Posterior",
            **_write_model(result),
            "draws": posterior.add_dataset(draws),
            "extras": posterior.add_dataset(result.extras),
            "sample_stats": self._create_group(f"{path}/sample_stats").add_dataset(
                result.sample_stats
            ),
            "diagnostics": _write_attributes(result.diagnostics, _DIAGNOSTICS)
            | {"problems": list(map(_write_message, result.diagnostics.problems))},
            "fit": None if result.fit is None else self.write_result(result.fit, f"{path}/fit"),
        }

    def _create_group(self, path: str) -> Group:
        self.groups.append(Group(path, self.frames))
        return self.groups[-1]

    def _write_table(self, table: EncodedTable) -> int:
        if table not in self._tables:
            units = table.sampling_units
            record = {
                "frame": self._register_record(
                    "frames", self.frames.write_frame(table.input_frame)
                ),
                "columns": [_write_attributes(column, _COLUMN) for column in table.schema.columns],
                "covariates": [
                    _write_attributes(column, _COLUMN) for column in table.schema.covariates
                ],
                "has_mixing_terms": table.schema.has_mixing_terms,
                "empty": write_value(table.schema.empty),
                "relations": list(map(write_relation, table.schema.relations)),
                **_write_attributes(table.schema, _SCHEMA),
                "weighting": table.weighting,
                "weights": self.frames.write_array(table.row_weights),
                "sampling_units": None if units is None else self.frames.write_array(units),
            }
            self._tables[table] = self._register_record("tables", record)
        return self._tables[table]

    def _register_record(self, section: str, record: Record) -> int:
        if record not in self.records[section]:
            self.records[section].append(record)
        return self.records[section].index(record)


class RecordReader:
    """Rebuilds results from the records of a :class:`RecordWriter`."""

    def __init__(self, record: Record, file: h5py.File, frames: FrameReader) -> None:
        self._file, self._frames = file, frames
        self._data_frames = [frames.read_frame(frame) for frame in record["frames"]]
        self._tables = [self._read_table(table) for table in record["tables"]]

    def read_result(self, record: Record) -> Any:
        if record["type"] == "Comparison":
            validate_choice("criterion", record["criterion"], CRITERIA)
            return Comparison(
                table=self._frames.read_frame(record["ranking"]),
                results={read_value(name): self.read_result(r) for name, r in record["results"]},
                notes=tuple(map(_read_message, record["notes"])),
                problems={read_value(k): _read_message(v) for k, v in record["problems"]},
                **_read_attributes(record, _COMPARISON),
            )
        fields = {"table": self._tables[record["table"]], **_read_attributes(record, _RESULT)}
        fields["notes"] = tuple(map(_read_message, record["notes"]))
        if record["type"] == "Posterior":
            return self._read_posterior(record, fields)
        fields["arrays"] = {
            name: self._frames.read_array(a) for name, a in record["arrays"].items()
        }
        fields["history"] = self._frames.read_array(record["history"])
        if record["type"] == "Fit":
            starts = record["starts"] and self._frames.read_array(record["starts"])
            fields["start_records"] = np.empty((0, 2)) if starts is None else starts
            fit = Fit(**_read_model(record), **fields, **_read_attributes(record, _FIT))
            _validate_shapes(fit.arrays, fit.space, fit.table, ())
            return fit
        evidence = record["evidence"] and self._frames.read_frame(record["evidence"])
        return SemiparametricFit(
            evidence=evidence, **fields, **_read_attributes(record, _SEMIPARAMETRIC)
        )

    def _read_posterior(self, record: Record, fields: Record) -> Posterior:
        draws, extras, stats = (
            read_dataset(record[key], self._file, self._frames)
            for key in ("draws", "extras", "sample_stats")
        )
        arrays = {str(name): array.to_numpy() for name, array in draws.items()}
        posterior = Posterior(
            **_read_model(record),
            arrays=arrays,
            extras=extras,
            sample_stats=stats,
            diagnostics=Diagnostics(
                problems=tuple(map(_read_message, record["diagnostics"]["problems"])),
                **_read_attributes(record["diagnostics"], _DIAGNOSTICS),
            ),
            fit=record["fit"] and self.read_result(record["fit"]),
            **fields,
        )
        _validate_shapes(arrays, posterior.space, posterior.table, arrays["weights"].shape[:2])
        return posterior

    def _read_table(self, record: Record) -> EncodedTable:
        columns, covariates = (
            tuple(Column(**_read_attributes(column, _COLUMN)) for column in record[key])
            for key in ("columns", "covariates")
        )
        for column in columns + covariates:
            validate_choice("kind", column.kind, KINDS)
        schema = Schema(
            columns,
            covariates,
            read_value(record["empty"]),
            record["has_mixing_terms"],
            tuple(map(read_relation, record["relations"])),
            **_read_attributes(record, _SCHEMA),
        )
        frame, weights = (
            self._data_frames[record["frame"]],
            self._frames.read_array(record["weights"]),
        )
        table = encode_table(frame, schema, weights.reshape(len(frame)), record["weighting"])
        if units := record["sampling_units"]:
            units = self._frames.read_array(units).reshape(len(frame), 2)
        return replace(table, sampling_units=units)


def _write_attributes(source: Any, attributes: Mapping[str, str]) -> Record:
    return {
        key: write_value(_convert_numpy_scalar(getattr(source, name)))
        for key, name in attributes.items()
    }


def _convert_numpy_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.float64 | np.bool_) else value


def _read_attributes(record: Mapping[str, Any], attributes: Mapping[str, str]) -> Record:
    return {name: read_value(record[key]) for key, name in attributes.items()}


def _write_message(message: Message) -> Record:
    return {
        "text": str(message),
        "code": message.code,
        "severity": message.severity.value,
        "fields": {name: write_value(value) for name, value in message.fields.items()},
    }


def _read_message(record: Record) -> Message:
    fields = {name: read_value(value) for name, value in record["fields"].items()}
    return create_message(record["text"], record["code"], Severity(record["severity"]), fields)


def _write_model(result: Fit | Posterior) -> Record:
    return {"spec": _write_spec(result.spec), "structure": _write_structure(result.structure)}


def _read_model(record: Record) -> Record:
    return {"spec": _read_spec(record["spec"]), "structure": _read_structure(record["structure"])}


def _write_structure(structure: str | Structure) -> str | Record:
    if isinstance(structure, str):
        return structure
    edges = [[write_value(field) for field in edge] for edge in structure.mask_edges]
    predictors = "auto" if structure.selects_predictors else edges
    return {"missing_predictors": predictors, **_write_attributes(structure, _STRUCTURE)}


def _read_structure(record: str | Record) -> Any:
    if isinstance(record, str):
        return record
    structure = Structure(**_read_attributes(record, _STRUCTURE))
    if (edges := record["missing_predictors"]) == "auto":
        return structure
    return structure.replace_edges(MaskEdge(*map(read_value, edge)) for edge in edges)


def _write_spec(spec: Mixture) -> Record:
    is_preset = isinstance(spec.mechanism, str)
    present = {key: name for key, name in _COLUMN_PRIORS.items() if getattr(spec.priors, name)}
    return _write_attributes(spec, _MIXTURE) | {
        "mechanism": spec.mechanism if is_preset else _write_attributes(spec.mechanism, _MECHANISM),
        "priors": _write_attributes(spec.priors, _PRIORS | present),
        "structure": _write_structure(spec.structure),
    }


def _read_spec(record: Record) -> Mixture:
    mechanism = record["mechanism"]
    if not isinstance(mechanism, str):
        mechanism = Mechanism(**_read_attributes(mechanism, _MECHANISM))
    present = {key: name for key, name in _COLUMN_PRIORS.items() if key in record["priors"]}
    priors = Priors(**_read_attributes(record["priors"], _PRIORS | present))
    fields = _read_attributes(record, _MIXTURE) | {
        "structure": _read_structure(record["structure"])
    }
    return Mixture(mechanism=mechanism, priors=priors, **fields)


def _validate_shapes(
    arrays: Arrays, space: ParameterSpace, table: EncodedTable, leading_shape: tuple[int, ...]
) -> None:
    """Reject wrong array shapes, because the compiled kernel does no bounds checking."""
    shapes = {name: space.get_shape(name) for name in space.variables}
    if ROW_MIXING_WEIGHTS in arrays:
        shapes[ROW_MIXING_WEIGHTS] = (space.n_clusters, table.n_rows)
    for name in {*arrays, *shapes}:
        if arrays[name].shape != (*leading_shape, *shapes[name]):
            raise ValueError(f"the shape of {name} does not match the model and the table")
