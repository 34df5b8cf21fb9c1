"""A summary of each cluster: its size, and the values and missing rates that distinguish it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mnarpp.data.schema import Column
from mnarpp.plots.plot_data import compute_cluster_missing_rates, group_estimates, select_estimates
from mnarpp.quantities import Role
from mnarpp.reporting.findings import format_percent
from mnarpp.results.base import Result, format_assigned_rows
from mnarpp.results.estimates import Estimate
from mnarpp.results.parametric import ParametricResult
from mnarpp.results.summary import format_estimate, format_level

_MIN_EFFECT_SIZE = 0.3
_MAX_VALUE_EFFECTS, _MAX_MISSINGNESS_EFFECTS = 4, 2


class FeatureEffect(NamedTuple):
    """How one column's values or missing rate differ between a cluster and the others.

    Attributes
    ----------
    size
        In standard deviations of the column, or Cohen's h for proportions.
    label
        For example "Higher age".
    detail
        The two numbers that are compared.
    """

    size: float
    label: str = ""
    detail: str = ""


@dataclass(frozen=True)
class ClusterProfile:
    """A cluster's formatted mixing weight and row count, and its largest effects."""

    weight: str
    assigned_rows: str
    effects: list[FeatureEffect]


def create_cluster_profiles(result: Result, estimates: list[Estimate]) -> list[ClusterProfile]:
    """Return one profile for each cluster, with effects in decreasing order of size."""
    (weights,) = select_estimates(estimates, Role.WEIGHT)
    by_name = group_estimates(estimates, Role.LOCATION, Role.LEVEL_PROBABILITY)
    assigned_rows = format_assigned_rows(result, " rows assigned")
    missing_rates, profiles = compute_cluster_missing_rates(result), []
    columns = result.table.schema.columns
    scales = [_compute_effect_scale(result, j) for j in range(len(columns))]
    for k, weight in enumerate(format_estimate(weights)):
        other_weights = weights.value * (np.arange(len(weights.value)) != k)
        value_effects, missingness_effects = [], []
        for column, scale, rates in zip(columns, scales, missing_rates.T, strict=True):
            effect = _compute_value_effect(column, scale, by_name[column.name], k, other_weights)
            # Downweight a column that is mostly missing, since it describes few of the rows.
            value_effects.append(effect._replace(size=effect.size * np.sqrt(max(1 - rates[k], 0))))
            missingness_effects.append(_compute_missingness_effect(column, rates, k, other_weights))
        effects = _rank_effects(
            _rank_effects(value_effects)[:_MAX_VALUE_EFFECTS]
            + _rank_effects(missingness_effects)[:_MAX_MISSINGNESS_EFFECTS]
        )
        profiles.append(ClusterProfile(weight, assigned_rows[k], effects))
    return profiles


def _compute_effect_scale(result: Result, column_index: int) -> float:
    """Return the column's standard deviation, from its quartiles if it has a long tail."""
    table, column = result.table, result.table.schema.columns[column_index]
    if (
        not isinstance(result, ParametricResult)
        or column.name not in result.structure.transformed_columns
    ):
        return column.scale
    rows = ~table.missing[:, column_index]
    cells, weights = table.values[rows, column_index], table.row_weights[rows]
    quartiles = np.quantile(cells, [0.25, 0.75], weights=weights, method="inverted_cdf")
    return float(np.ptp(quartiles)) / 1.349 or column.scale


def _rank_effects(effects: list[FeatureEffect]) -> list[FeatureEffect]:
    """Return the effects larger than ``_MIN_EFFECT_SIZE``, in decreasing order of size."""
    notable = (effect for effect in effects if effect.size > _MIN_EFFECT_SIZE)
    return sorted(notable, key=lambda effect: -round(effect.size, 9))


def _compute_value_effect(
    column: Column, scale: float, estimates: list[Estimate], cluster: int, other_weights: np.ndarray
) -> FeatureEffect:
    """Compare ``cluster`` with the average of the determined clusters under ``other_weights``.

    ``estimates`` holds the column's location, or the probability of each of its levels.
    """
    undetermined = estimates[0].undetermined
    other_weights = other_weights * ~undetermined
    if undetermined[cluster] or not other_weights.any():
        return FeatureEffect(0)
    if column.levels:
        probabilities = np.array([estimate.value for estimate in estimates])
        values, references = probabilities[:, cluster], np.average(probabilities, 1, other_weights)
        sizes = _compute_cohens_h(values, references)
        index = int(sizes.argmax())
        label = f"{column.name} = {format_level(column.levels[index])}"
        detail = f"{format_percent(values[index])}, against {format_percent(references[index])}"
        return FeatureEffect(sizes[index], label, detail)
    (location,) = estimates
    centres = column.transform.transform_values(location.value)
    pair = np.array([centres[cluster], np.average(centres, weights=other_weights)])
    value, reference = column.transform.untransform_values(pair)
    decimals = max(0, 1 - int(np.floor(np.log10(abs(value - reference) or 1))))
    label = f"{'Higher' if value > reference else 'Lower'} {column.name}"
    detail = f"{location.quantity.name} {value:z,.{decimals}f}, against {reference:z,.{decimals}f}"
    return FeatureEffect(np.ptp(pair) / scale, label, detail)


def _compute_missingness_effect(
    column: Column, rates: np.ndarray, cluster: int, other_weights: np.ndarray
) -> FeatureEffect:
    if not column.incomplete or not other_weights.any():
        return FeatureEffect(0)
    rate, reference = rates[cluster], np.average(rates, weights=other_weights)
    label = f"{column.name} missing {'more' if rate > reference else 'less'} often"
    detail = f"{format_percent(rate)}, against {format_percent(reference)}"
    return FeatureEffect(float(abs(_compute_cohens_h(rate, reference))), label, detail)


def _compute_cohens_h(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    angles = 2 * np.arcsin(np.sqrt(np.clip([first, second], 0, 1)))
    return angles[0] - angles[1]
