"""Conversion between the relations of redundant columns and their JSON records."""

from typing import Any

from mnarpp.data.relations import LinearRelation, Recoding, Relation, Term
from mnarpp.io.storage.frames import Record
from mnarpp.io.storage.values import read_value, write_value

# The keys of the file, in the order of each class's fields. A key never changes.
_TERM = ("name", "coefficient", "missing_codes", "is_fillable", "decimals", "levels", "minimum")
_LINEAR = (
    "target",
    "terms",
    "intercept",
    "tolerance",
    "missing_codes",
    "is_partial",
    "n_exceptions",
)
_RECODING = ("source", "levels", "targets", "patterns", "missing_pattern", "is_merged")


def write_relation(relation: Relation) -> Record:
    if isinstance(relation, Recoding):
        return {"type": "recoding", **_write_fields(relation, _RECODING)}
    terms = [_write_fields(term, _TERM) for term in relation.terms]
    return {"type": "linear", **_write_fields(relation, _LINEAR), "terms": terms}


def read_relation(record: Record) -> Relation:
    if record["type"] == "recoding":
        return Recoding(*_read_fields(record, _RECODING))
    terms = tuple(Term(*_read_fields(term, _TERM)) for term in record["terms"])
    return LinearRelation(*_read_fields(record | {"terms": []}, _LINEAR))._replace(terms=terms)


def _write_fields(fields: tuple[Any, ...], keys: tuple[str, ...]) -> Record:
    return dict(zip(keys, map(write_value, fields), strict=True))


def _read_fields(record: Record, keys: tuple[str, ...]) -> list[Any]:
    return [read_value(record[key]) for key in keys]
