"""Finding the redundant columns of a table, and removing them."""

from collections.abc import Collection, Hashable
from dataclasses import replace

from mnarpp.data.kinds import Kinds, resolve_declared_kinds
from mnarpp.data.redundancy.candidates import Candidates
from mnarpp.data.redundancy.dummies import find_dummies
from mnarpp.data.redundancy.filling import fill_sources
from mnarpp.data.redundancy.linear import find_linear_relations
from mnarpp.data.redundancy.recodings import find_recodings
from mnarpp.data.relations import Relation
from mnarpp.data.table import EncodedTable, encode_table
from mnarpp.data.type_inference import infer_column_schema


def find_relations(
    table: EncodedTable, kinds: Kinds, named: Collection[Hashable] = ()
) -> tuple[Relation, ...]:
    """Return the relations of a table. No column that is declared or ``named`` is a target."""
    names = table.schema.names
    exempt = {*resolve_declared_kinds(kinds, names), *named}
    if exempt >= set(names):
        return ()
    candidates = Candidates(table, exempt)
    relations: list[Relation] = [*find_dummies(candidates)]
    candidates.exempt |= _find_source_indices(relations, names)
    relations += find_linear_relations(candidates)
    candidates.exempt |= _find_source_indices(relations, names)
    return (*relations, *find_recodings(candidates))


def _find_source_indices(relations: list[Relation], names: list[Hashable]) -> set[int]:
    sources = {name for relation in relations for name in relation.sources}
    return {j for j, name in enumerate(names) if name in sources}


def remove_targets(
    table: EncodedTable, relations: tuple[Relation, ...], kinds: Kinds
) -> EncodedTable:
    """Return the table without the relations' targets, and with their sources filled."""
    if not relations:
        return table
    has_weight = table.row_weights > 0
    frame = fill_sources(table.frame, relations, has_weight)
    schema = replace(table.schema, relations=relations)
    declared = resolve_declared_kinds(kinds, schema.names)
    declared |= dict.fromkeys(schema.merged, "categorical")
    columns = {c.name: c for c in schema.columns if c.name not in schema.redundant}
    for name in {name for relation in relations for name in relation.sources}:
        cells, weights = frame[name][has_weight], table.row_weights[has_weight]
        if column := infer_column_schema(cells, declared.get(name), weights):
            columns[name] = column
    schema = replace(schema, columns=tuple(columns[name] for name in frame if name in columns))
    return encode_table(table.input_frame, schema, table.row_weights, table.weighting)
