"""A survey's strata and sampling units, and the sampling variance of sums over rows."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from mnarpp.data.encoding import factorize_cells
from mnarpp.data.table import EncodedTable, convert_to_frame, resolve_row_values
from mnarpp.exceptions import InputError
from mnarpp.messages import Message, Option, create_info
from mnarpp.validation import compute_interval_quantiles

_CHUNK_ROWS = 20_000


class SamplingDesign(NamedTuple):
    #: As ``EncodedTable.sampling_units``.
    units: np.ndarray | None = None
    #: The columns that hold the design, which are not clustered on.
    columns: tuple[Hashable, ...] = ()


def resolve_sampling_design(data: Any, sample_weight: Any, strata: Any, psu: Any) -> SamplingDesign:
    """Encode the options. A unit's label needs to be unique only within its stratum."""
    options = {name: x for name, x in [("strata", strata), ("psu", psu)] if x is not None}
    if not options:
        return SamplingDesign()
    if sample_weight is not None:
        raise InputError(
            t"{Option('strata')} and {Option('psu')} go with {Option('survey_weight')} or with no "
            t"weights, not with {Option('sample_weight')}.",
            "conflicting_weights",
        )
    frame, columns = convert_to_frame(data), []
    codes = {"strata": np.zeros(len(frame), np.int64), "psu": np.arange(len(frame))}
    for name, value in options.items():
        cells = resolve_row_values(name, value, frame)
        codes[name] = factorize_cells(cells)[0]
        if n_missing := int((codes[name] < 0).sum()):
            raise InputError(t"{Option(name)} is missing in {n_missing:,} rows.", "invalid_design")
        columns += [
            label for label, column in frame.items() if _is_source(column, cells, codes[name])
        ]
    units = np.unique(codes["strata"] * len(frame) + codes["psu"], return_inverse=True)[1]
    if units.max() == codes["strata"].max():
        raise InputError(
            t"Every stratum has one sampling unit, so no variance can be estimated. Check "
            t"{Option('strata')} and {Option('psu')}.",
            "invalid_design",
        )
    return SamplingDesign(np.column_stack([codes["strata"], units]), tuple(columns))


def _is_source(column: pd.Series, cells: pd.Series, codes: np.ndarray) -> bool:
    """Return whether ``column`` has the option's partition, and its name or its values."""
    if not np.array_equal(factorize_cells(column)[0], codes):
        return False
    return column.name == cells.name or column.astype(str).equals(cells.astype(str))


def check_sampling_design(table: EncodedTable) -> list[Message]:
    """Note strata that have a single sampling unit."""
    if table.sampling_units is None:
        return []
    if not (n_strata := int((np.bincount(_list_units(table)[1]) == 1).sum())):
        return []
    text = (
        t"Strata with a single sampling unit: {n_strata:,}. Their units are centred on the overall "
        t"mean, which overstates standard errors."
    )
    return [create_info(text, "single_unit_strata")]


def describe_sampling_design(table: EncodedTable) -> str:
    """Return the numbers of sampling units and strata, or "" without a design."""
    if table.sampling_units is None:
        return ""
    strata = _list_units(table)[1]
    return f"{len(strata):,} sampling units" + f" in {strata.max() + 1:,} strata" * bool(
        strata.any()
    )


def _list_units(table: EncodedTable) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's sampling unit, and each unit's stratum."""
    if table.sampling_units is None:
        return np.arange(table.n_rows), np.zeros(table.n_rows, int)
    strata, units = table.sampling_units.T
    _, first_rows, units = np.unique(units, return_index=True, return_inverse=True)
    return units, np.unique(strata[first_rows], return_inverse=True)[1]


def estimate_total_covariance(
    table: EncodedTable, compute_terms: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the covariance matrix of the weighted sum of (row, term) values whose mean is 0.

    ``compute_terms`` gets the indices of some of the rows at a time. Under survey weights, units
    are taken to be sampled with replacement within strata, and the only unit of a stratum is
    centred on the overall mean.
    """
    units, strata = _list_units(table)
    is_survey, sizes = table.weighting == "survey", np.bincount(strata)
    has_mean = is_survey & (sizes > 1)
    factors = sizes / (sizes - has_mean)
    # A survey weight scales one row's term, where a frequency repeats it.
    weights = table.row_weights if is_survey else np.sqrt(table.row_weights)
    order = np.argsort(units, kind="stable")
    starts = np.unique(np.searchsorted(units[order], units[order[::_CHUNK_ROWS]]))
    products = sums = np.zeros(())
    for rows in np.split(order, starts[1:]):
        own_units, first_rows = np.unique(units[rows], return_index=True)
        terms = np.where(weights[rows, None] > 0, compute_terms(rows), 0) * weights[rows, None]
        totals, own_strata = np.add.reduceat(terms, first_rows), strata[own_units]
        products = products + (totals.T * factors[own_strata]) @ totals
        entries = np.ones(len(totals)), (own_strata, np.arange(len(totals)))
        sums = sums + sparse.csr_array(entries, (len(sizes), len(totals))) @ totals
    return products - (sums.T * (has_mean * factors / sizes)) @ sums


def resample_row_weights(table: EncodedTable, rng: np.random.Generator) -> np.ndarray:
    """Return the weights of a bootstrap sample: of the rows' copies, or of units within strata."""
    if table.weighting != "survey":
        return (
            rng.multinomial(round(table.total_weight), table.row_weights / table.total_weight) * 1.0
        )
    units, strata = _list_units(table)
    sizes, order = np.bincount(strata), np.argsort(strata, kind="stable")
    # Drawing one unit fewer gives the design's variance (Rao and Wu, 1988).
    counts = np.maximum(sizes - 1, 1)
    drawn = np.repeat(np.arange(len(sizes)), counts)
    sampled = order[(np.cumsum(sizes) - sizes)[drawn] + rng.integers(sizes[drawn])]
    multiples = np.bincount(sampled, minlength=len(strata)) * (sizes / counts)[strata]
    return table.row_weights * multiples[units]


def count_degrees_of_freedom(table: EncodedTable) -> float:
    """Return the count of weighted sampling units less that of strata, or infinity."""
    if table.sampling_units is None:
        return np.inf
    units, strata = _list_units(table)
    sizes = np.bincount(strata[np.unique(units[table.row_weights > 0])])
    return float(np.maximum(sizes[sizes > 0] - 1, 1).sum())


def compute_interval_multiplier(table: EncodedTable, probability: float) -> float:
    """Return the number of standard errors on each side of an interval."""
    level = compute_interval_quantiles(probability)[1]
    return float(special.stdtrit(count_degrees_of_freedom(table), level))
