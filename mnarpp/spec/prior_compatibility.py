"""Which mechanisms and extensions are compatible with the priors of single columns.

A user's specification is validated. The nested models and trials that a fit derives from it are
not: they drop the priors of parameters that they lack, and the extensions that conflict.
"""

from collections.abc import Hashable
from dataclasses import replace
from string.templatelib import Template
from typing import TYPE_CHECKING

from mnarpp.exceptions import InputError
from mnarpp.messages import Option
from mnarpp.spec.mechanism import EFFECTS
from mnarpp.spec.priors import Priors
from mnarpp.spec.structure import Structure

if TYPE_CHECKING:
    from mnarpp.spec.mixture import Mixture


def find_prior_obstacle(spec: Mixture, field: str, name: Hashable) -> Template | None:
    """Return why the mechanism has no free parameter for ``priors.<field>[name]``, or None."""
    mechanism = spec.resolved_mechanism
    if field == "missing_rates":
        has_own_intercept = "column" in EFFECTS[mechanism.intercept]
        if not (has_own_intercept or name in (*spec.ignorable, *mechanism.self_masked)):
            return (
                t"all columns share their intercepts under {mechanism.name}. Use a mechanism with "
                t"an intercept for each column, such as 'MCAR', 'MNARz+j' or 'MNARzj'"
            )
    if field != "slopes":
        return None
    if name in spec.ignorable:
        return t"it is listed as {Option('ignorable')}, and so has no slope"
    if name in mechanism.fixed_slopes:
        return t"the mechanism fixes its slope"
    if not mechanism.free_slope or name not in (mechanism.self_masked or [name]):
        columns = [*dict.fromkeys([*mechanism.self_masked, *spec.priors.slopes])]
        return (
            t"it has no slope under {mechanism.name}. Use a mechanism that estimates one, such as "
            t"mp.Mechanism(self_masked={columns!r})"
        )
    if mechanism.free_slope not in ("column", "cluster*column"):
        return (
            t"slope={mechanism.free_slope!r} ties its slope to those of other columns. Use "
            t"slope='column' or 'cluster*column'"
        )
    return None


def remove_conflicting_extensions(structure: Structure, priors: Priors) -> Structure:
    """Return a structure without the named extensions that would change what a prior means."""
    conflicts = _list_conflicts(structure, priors)

    def keep_compatible(field: str, items: tuple) -> list:
        return [item for item in items if (field, item) not in conflicts]

    for field in {field for field, _ in conflicts}:
        if field == "missing_predictors":
            structure = structure.replace_edges(keep_compatible(field, structure.mask_edges))
        else:
            kept: dict = {field: keep_compatible(field, getattr(structure, field))}
            structure = replace(structure, **kept)
    return structure


def _list_conflicts(
    structure: Structure, priors: Priors
) -> dict[tuple[str, Hashable], tuple[str, Hashable]]:
    """Map each conflicting (field of the structure, item) to the prior's (field, column)."""
    extensions: dict[str, list[tuple[Hashable, Hashable]]] = {
        "transforms": [(name, name) for name in structure.transformed_columns],
        "direct_effects": [(pair, pair[1]) for pair in structure.direct_pairs],
        "missing_predictors": [(edge, edge.column) for edge in structure.mask_edges],
        "borrowing": [(name, name) for name in structure.borrowing_columns],
    }
    incompatible = {
        "means": ("transforms", "direct_effects", "borrowing"),
        "slopes": ("transforms",),
        "missing_rates": ("missing_predictors", "borrowing"),
    }
    return {
        (extension, item): (field, name)
        for field, names in incompatible.items()
        for extension in names
        for item, name in extensions[extension]
        if name in getattr(priors, field)
    }


def validate_column_priors(spec: Mixture) -> None:
    """Reject a column's prior that the mechanism or a named extension would keep from applying."""
    for field, name, _ in spec.priors.iterate_column_priors():
        if obstacle := find_prior_obstacle(spec, field, name):
            text = t"priors.{field} names {name!r}, but " + obstacle + t"."
            raise InputError(text, "inapplicable_prior")
    conflicts = _list_conflicts(spec.resolved_structure, spec.priors)
    for (extension, _), (field, name) in conflicts.items():
        raise InputError(
            t"priors.{field} names {name!r}, and so does structure.{extension}, which would change "
            t"what that prior means. Remove the column from one of them.",
            "inapplicable_prior",
        )
