"""Finding missing-value codes and outlying cells, once for each table and before any fit."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mnarpp.data.encoding import convert_to_numbers, mask_cells
from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable, encode_table
from mnarpp.data.type_inference import (
    create_numeric_column,
    infer_column_schema,
    sum_weights_by_value,
)
from mnarpp.exceptions import InputError
from mnarpp.inference.shape_profiles import find_best_shape
from mnarpp.model import johnson
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import is_auto
from mnarpp.validation import validate_column_names

#: An empty interval is wide from this many standard deviations, raw and transformed.
_MIN_GAP = 4.0
#: The same for a repeated code of nines, on the raw scale.
_MIN_CODE_GAP = 2.0
_CODE_PATTERN = re.compile(r"-9|-?9{2,}(\.9+)?")
#: Fewer values show too little of their distribution.
_MIN_VALUES = 20
#: Values beyond a wide interval are a cluster if there are this many and they are compact, or ...
_MIN_COMPACT_ROWS, _MAX_COMPACT_SPREAD = 5, 2.5
#: ... if there are this many and most are this many standard deviations out in another column.
_MIN_JOINT_ROWS, _MIN_JOINT_DISTANCE = 3, 2.5
_MAX_PROFILE_VALUES = 5000

#: The robust centre and standard deviation of each numeric column, by its index.
type _Moments = Mapping[int, tuple[float, float]]


class _Distribution(NamedTuple):
    """Sorted distinct values with their total weights."""

    values: np.ndarray
    totals: np.ndarray

    @classmethod
    def from_cells(cls, cells: np.ndarray, row_weights: np.ndarray) -> _Distribution:
        rows = ~np.isnan(cells) & (row_weights > 0)
        return cls(*sum_weights_by_value(cells[rows], row_weights[rows]))

    def select_values(self, selection: np.ndarray | slice) -> _Distribution:
        return _Distribution(self.values[selection], self.totals[selection])

    def compute_quantiles(self, probabilities: np.ndarray | list[float]) -> np.ndarray:
        cumulative = np.cumsum(self.totals)
        return self.values[np.searchsorted(cumulative, np.multiply(probabilities, cumulative[-1]))]

    def compute_robust_moments(self) -> tuple[float, float]:
        """Return the median, and the sd of the normal with the same first and last deciles."""
        lower, median, upper = self.compute_quantiles([0.1, 0.5, 0.9])
        return median, (upper - lower) / 2.563


def screen_table(spec: Mixture, table: EncodedTable) -> EncodedTable:
    """Return the table with codes as missing values, and with outlying cells integrated out."""
    names = _find_screened_names(spec, table)
    columns = [
        _remove_missing_codes(spec, table, c) if c.name in names else c
        for c in table.schema.columns
    ]
    table = _replace_columns(table, columns)
    if not names:
        return table
    moments = {
        j: _Distribution.from_cells(
            table.values[:, j], table.row_counts * (table.row_weights > 0)
        ).compute_robust_moments()
        for j in table.schema.numeric.tolist()
    }
    return _replace_columns(
        table,
        [
            _remove_outlying_cells(table, j, moments)
            if c.name in names and c.kind == "continuous"
            else c
            for j, c in enumerate(table.schema.columns)
        ],
    )


def _find_screened_names(spec: Mixture, table: EncodedTable) -> set[Hashable]:
    requested, schema = spec.resolved_structure.outliers, table.schema
    numeric = {
        column.name
        for column in schema.columns
        if not (column.is_categorical or column.is_censored)
    }
    if is_auto(requested):
        declared = spec.kinds if isinstance(spec.kinds, Mapping) else numeric if spec.kinds else ()
        return numeric - set(declared)
    validate_column_names("outliers", requested or (), [*schema.names, *schema.empty])
    return numeric & set(requested or ())


def _replace_columns(table: EncodedTable, columns: list[Column]) -> EncodedTable:
    if tuple(columns) == table.schema.columns:
        return table
    schema = replace(table.schema, columns=tuple(columns))
    return encode_table(table.input_frame, schema, table.row_weights, table.weighting)


def _remove_missing_codes(spec: Mixture, table: EncodedTable, column: Column) -> Column:
    """Return the column as inferred without its codes."""
    cells, has_weight = table.frame[column.name], table.row_weights > 0
    numbers = convert_to_numbers(cells)
    if not any(map(_is_nines, (np.nanmin(numbers[has_weight]), np.nanmax(numbers[has_weight])))):
        return column
    if not (
        codes := _find_missing_codes(
            _Distribution.from_cells(numbers, table.row_counts * has_weight)
        )
    ):
        return column
    kind = spec.kinds.get(column.name) if isinstance(spec.kinds, Mapping) else spec.kinds
    masked = mask_cells(cells, np.isin(numbers, codes))[has_weight]
    cleaned = infer_column_schema(masked, kind, table.row_weights[has_weight])
    return replace(cleaned, missing_codes=codes) if cleaned else column


def _is_nines(value: float) -> bool:
    return bool(_CODE_PATTERN.fullmatch(f"{value:.7g}" if value % 1 else f"{value:.0f}"))


def _find_missing_codes(distribution: _Distribution) -> tuple[float, ...]:
    """Return the repeated nines at either end that lie far from the rest, or alone below 0."""
    values, totals = distribution
    start, stop = 0, len(values)
    while start < stop and _is_nines(values[start]) and values[start] < 0:
        start += 1
    while start < stop and _is_nines(values[stop - 1]) and values[stop - 1] > 0:
        stop -= 1
    rest = distribution.select_values(slice(start, stop))
    if len(rest.values) < 2:
        return ()
    min_gap = _MIN_CODE_GAP * np.sqrt(np.cov(rest.values, aweights=rest.totals, ddof=0))
    is_code = (values < rest.values[0] - min_gap) | (values > rest.values[-1] + min_gap)
    is_code[:start] |= rest.values[0] >= 0
    return tuple(values[is_code & (totals >= 2)].tolist())


def _remove_outlying_cells(table: EncodedTable, j: int, moments: _Moments) -> Column:
    """Return the column with bounds, and with the statistics of the values between them."""
    column, counts = table.schema.columns[j], table.row_counts * (table.row_weights > 0)
    median, sd = moments[j]
    if max(column.maximum - median, median - column.minimum) <= _MIN_GAP * sd:
        return column
    distribution = _Distribution.from_cells(table.values[:, j], counts)
    values = distribution.values
    gaps = np.flatnonzero(np.diff(values) > _MIN_GAP * sd)
    if not len(gaps) or not sd or distribution.totals.sum() < _MIN_VALUES:
        return column
    below, above = gaps[values[gaps] < median], gaps[values[gaps] >= median]
    span = slice(below.max(initial=-1) + 1, above.min(initial=len(values)) + 1)
    try:
        transformed = _transform_by_bulk(column, distribution, span)
    except InputError:
        return column
    is_wide, bounds = np.diff(transformed) > _MIN_GAP, [-np.inf, np.inf]
    for side, sign, own in ((0, -1, below[::-1]), (1, 1, above)):
        for gap in own[is_wide[own]]:
            inner = values[gap + 1 - side]
            rows = np.flatnonzero((sign * table.values[:, j] > sign * inner) & (counts > 0))
            if not _is_cluster(table.values[rows], counts[rows], j, moments):
                bounds[side] = float(inner + sign * _MIN_GAP * sd)
                break
    if np.isinf(bounds).all():
        return column
    weighted = _Distribution.from_cells(table.values[:, j], table.row_weights)
    kept = weighted.select_values((bounds[0] <= weighted.values) & (weighted.values <= bounds[1]))
    return replace(
        create_numeric_column(column.name, column.kind, *kept),
        incomplete=column.incomplete,
        missing_codes=column.missing_codes,
        bounds=tuple(bounds),
        outlier_share=float(1 - kept.totals.sum() / weighted.totals.sum()),
    )


def _transform_by_bulk(column: Column, distribution: _Distribution, span: slice) -> np.ndarray:
    """Return all values on the best transform of those in ``span``, divided by their sd."""
    bulk = distribution.select_values(span)
    column, n = create_numeric_column(column.name, column.kind, *bulk), bulk.totals.sum()
    sample = bulk
    if len(bulk.values) > _MAX_PROFILE_VALUES:
        quantiles = bulk.compute_quantiles(np.linspace(0, 1, _MAX_PROFILE_VALUES))
        sample = _Distribution(quantiles, np.full(len(quantiles), n / len(quantiles)))
    skew, tail, gain = find_best_shape(column, sample.values, sample.totals[:, None])
    values = (distribution.values - column.centre) / column.scale
    if gain > np.log(n):
        values = johnson.transform_values(values, skew, tail)
    return values / np.sqrt(np.cov(values[span], aweights=bulk.totals, ddof=0))


def _is_cluster(values: np.ndarray, counts: np.ndarray, j: int, moments: _Moments) -> bool:
    """Return whether rows that are extreme in column j stay, given their values and counts."""
    if counts.sum() < _MIN_JOINT_ROWS:
        return False
    others = [other for other, (_, sd) in moments.items() if other != j and sd]
    medians, sds = np.reshape([moments[other] for other in others], (-1, 2)).T
    scores = (values[:, others] - medians) / sds
    n_extreme = np.maximum(
        counts @ (scores > _MIN_JOINT_DISTANCE), counts @ (scores < -_MIN_JOINT_DISTANCE)
    )
    if (n_extreme >= np.maximum(_MIN_JOINT_ROWS, counts @ ~np.isnan(scores) / 2)).any():
        return True
    group = _Distribution.from_cells(values[:, j], counts)
    is_one_value = 2 * group.totals.max() > counts.sum()
    is_compact = group.compute_robust_moments()[1] < _MAX_COMPACT_SPREAD * moments[j][1]
    return counts.sum() >= _MIN_COMPACT_ROWS and is_compact and not is_one_value
