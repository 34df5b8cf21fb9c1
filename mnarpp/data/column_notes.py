"""Notes on the columns that were not clustered on as they were given."""

from collections.abc import Hashable
from string.templatelib import Template

import numpy as np

from mnarpp.data.relations import BASELINE_LEVEL, LinearRelation, Recoding, Relation
from mnarpp.data.schema import Schema
from mnarpp.messages import Message, Option, Severity, create_info, create_message

_MAX_DESCRIBED = 12


def check_converted_columns(schema: Schema) -> list[Message]:
    """Name the redundant columns, and those that were read without their unit."""
    notes = []
    if relations := schema.relations:
        text = t"Left out as redundant. "
        for relation in relations[:_MAX_DESCRIBED]:
            text += t"{relation.targets:list}: " + _describe_relation(relation) + t". "
        if rest := [name for relation in relations[_MAX_DESCRIBED:] for name in relation.targets]:
            text += t"Also {rest:list}. "
        if any(BASELINE_LEVEL in r.levels for r in relations if isinstance(r, Recoding)):
            text += (
                t"Rows with none of a set's dummies have the level {BASELINE_LEVEL!r}; if their "
                t"category is unknown, set their dummies to missing. "
            )
        text += (
            t"Redundant columns fill what they can of their sources, and are imputed from them. "
            t"To cluster on "
            t"one, declare it and its sources in {Option('kinds')}."
        )
        message = create_message(text, "redundant_columns", Severity.WARNING)
        message.fields = {"columns": schema.redundant}
        notes.append(message)
    if columns := [name for name, _ in schema.units]:
        units = dict.fromkeys(unit for _, unit in schema.units)
        text = t"Read as numbers, without the units {units:list}: {columns:list}."
        notes.append(create_info(text, "units_removed"))
    return notes


def describe_redundant_columns(schema: Schema) -> dict[Hashable, str]:
    """Return what each redundant column is, by name."""
    return {
        name: str(create_info(_describe_relation(relation), "redundant_columns"))
        for relation in schema.relations
        for name in relation.targets
    }


def _describe_relation(relation: Relation) -> Template:
    """Return what a relation's targets are, as a noun phrase."""
    sources = relation.sources
    if isinstance(relation, LinearRelation):
        text = _describe_formula(relation)
        if relation.is_partial:
            text += t", computed without the missing values"
        if n_rows := relation.n_exceptions:
            text += t", except in {n_rows:,} row{'s' * (n_rows != 1)}"
        return text
    if len(relation.targets) == 1:
        return t"the categories of {sources:list}"
    return (
        t"dummies, merged into {sources:list}"
        if relation.is_merged
        else t"dummies of {sources:list}"
    )


def _describe_formula(relation: LinearRelation) -> Template:
    sources, coefficients = relation.sources, np.array([t.coefficient for t in relation.terms])
    is_sum = not relation.intercept and np.allclose(coefficients, 1)
    if len(sources) == 1:
        return t"a copy of {sources:list}" + (t"" if is_sum else t" in other units")
    is_mean = not relation.intercept and np.allclose(coefficients, 1 / len(sources))
    noun = "the total" if is_sum else "the mean" if is_mean else "a linear combination"
    return t"{noun} of {sources:list}"
