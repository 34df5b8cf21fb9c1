"""Upgrading the record of an older file to the current format."""

import h5py

from mnarpp.io.storage.frames import FrameReader, Record
from mnarpp.io.storage.groups import read_dataset
from mnarpp.io.storage.values import write_value
from mnarpp.results.diagnostics import summarize_trajectories

FORMAT_VERSION = 4


def migrate_record(record: Record, version: int, file: h5py.File, frames: FrameReader) -> None:
    """Rewrite the record of a file in format ``version``, in place."""
    if version < 2:
        for table in record["tables"]:
            table["has_mixing_terms"] = True
        _migrate_result_from_format_1(record["result"], file, frames)
    if version < 3:
        unscreened = {"missing_codes": (), "bounds": (), "outlier_share": 0.0, "spread_share": 1.0}
        for column in (c for t in record["tables"] for c in (*t["columns"], *t["covariates"])):
            column |= _write_values(unscreened | {"limits": ()})
        _migrate_result_from_format_2(record["result"])
    if version < 4:
        for table in record["tables"]:
            table |= {"sampling_units": None, "relations": [], "units": [], "column_labels": []}
        _migrate_result_from_format_3(record["result"])


def _list_members(result: Record) -> list[Record]:
    members = result.get("fit"), *(member for _, member in result.get("results", ()))
    return list(filter(None, members))


def _migrate_result_from_format_3(result: Record) -> None:
    """Format 3 has no borrowing, and no record of the starts."""
    if spec := result.get("spec"):
        result["starts"] = None
        for structure in (result["structure"], spec["structure"]):
            if not isinstance(structure, str):
                structure["borrowing"] = write_value(None)
    for member in _list_members(result):
        _migrate_result_from_format_3(member)


def _migrate_result_from_format_2(result: Record) -> None:
    """Format 2 has no shapes, direct effects, screening or self-masked columns."""
    if spec := result.get("spec"):
        normal = {
            "transforms": None,
            "heavy_tails": False,
            "extreme_tails": False,
            "direct_effects": None,
            "outliers": None,
            "collinear": None,
        }
        for structure in (result["structure"], spec["structure"]):
            if not isinstance(structure, str):
                structure |= _write_values(normal)
        if not isinstance(spec["mechanism"], str):
            spec["mechanism"]["self_masked"] = write_value(())
    for member in _list_members(result):
        _migrate_result_from_format_2(member)


def _write_values(values: Record) -> Record:
    return {key: write_value(value) for key, value in values.items()}


def _migrate_result_from_format_1(result: Record, file: h5py.File, frames: FrameReader) -> None:
    """Format 1 stores messages as text, and lacks structures and trajectory diagnostics."""
    if "spec" in result:
        result["structure"], result["spec"]["structure"] = {"missing_predictors": []}, "basic"
        result["spec"]["priors"]["predictor_sd"] = write_value(4.0)
    problems = result.get("diagnostics", {}).get("problems", [])
    result["notes"] = [_create_message_record(text, text in problems) for text in result["notes"]]
    if result["type"] == "Comparison":
        ranking = frames.read_frame(result["ranking"])
        result["problems"] = [
            [write_value(name), _create_message_record(text, False)]
            for name, text in ranking["problem"].items()
            if text
        ]
        for _, member in result["results"]:
            _migrate_result_from_format_1(member, file, frames)
    if result["type"] == "Posterior":
        n_saturated, bfmi = summarize_trajectories(
            read_dataset(result["sample_stats"], file, frames)
        )
        result["diagnostics"] |= {
            "reached_max_treedepth": n_saturated,
            "bfmi": write_value(bfmi),
            "problems": [_create_message_record(text, True) for text in problems],
        }
        if result["fit"]:
            _migrate_result_from_format_1(result["fit"], file, frames)


def _create_message_record(text: str, is_warning: bool) -> Record:
    severity = "warning" if is_warning else "info"
    return {"text": text, "code": "unclassified", "severity": severity, "fields": {}}
