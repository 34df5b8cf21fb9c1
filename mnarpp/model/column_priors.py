"""The priors of single columns, converted from the table's units to those of the blocks."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from mnarpp.data.schema import Column, Schema
from mnarpp.data.transforms import IDENTITY, LOG
from mnarpp.exceptions import InputError
from mnarpp.model.declarations import ParameterBlock
from mnarpp.model.families import get_family
from mnarpp.model.families.base import Family, SlopeSupport
from mnarpp.model.links import Link
from mnarpp.model.priors import Gamma, Normal
from mnarpp.spec.priors import Priors
from mnarpp.validation import validate_column_names

#: Standardized standard deviations are clipped to this range, so that precisions stay finite.
_MIN_SD, _MAX_SD = 1e-8, 1e8
#: The bound on a standardized centre, as on a fixed slope.
_MAX_CENTRE = 1e3
_MEAN_BLOCKS = {"gaussian": "standardized_means", "count": "count_rates"}


def validate_prior_columns(priors: Priors, schema: Schema) -> None:
    """Reject a prior on a parameter that its column has under no mechanism."""
    for field, name, _ in priors.iterate_column_priors():
        validate_column_names(f"priors.{field}", [name], schema.names)
        column = schema.columns[schema.names.index(name)]
        if field == "means":
            is_supported = column.family in _MEAN_BLOCKS and column.transform in (IDENTITY, LOG)
        else:
            can_have_slope = issubclass(get_family(column.family), SlopeSupport)
            is_supported = field != "slopes" or (can_have_slope and not column.is_censored)
        if not is_supported:
            raise InputError(
                t"priors.{field} names {name!r}, whose kind {column.kind!r} has no such parameter. "
                t"Declare it 'continuous', 'lognormal' or 'count'.",
                "inapplicable_prior",
            )
        if field != "means" and not column.incomplete:
            raise InputError(
                t"priors.{field} names {name!r}, which has no missing values.", "inapplicable_prior"
            )


def apply_mean_priors(family: Family, priors: Priors) -> Sequence[ParameterBlock]:
    """Return a family's blocks, with the hyperparameters of ``priors.means`` in those columns."""
    given = {j: c for j, c in enumerate(family.columns) if c.name in priors.means}
    if not given:
        return family.blocks

    def update_block(block: ParameterBlock) -> ParameterBlock:
        prior = block.prior
        assert isinstance(prior, Normal | Gamma)
        is_normal = isinstance(prior, Normal)
        convert = _standardize_mean_prior if is_normal else _compute_gamma_parameters
        names = ("mu", "sigma") if is_normal else ("alpha", "beta")
        arrays = np.array([np.broadcast_to(getattr(prior, n), len(family.columns)) for n in names])
        for j, column in given.items():
            arrays[:, j] = convert(column, *priors.means[column.name])
        return replace(block, prior=replace(prior, **dict(zip(names, arrays, strict=True))))

    name = _MEAN_BLOCKS[family.columns[0].family]
    return [update_block(block) if block.name == name else block for block in family.blocks]


def _standardize_mean_prior(column: Column, mean: float, sd: float) -> tuple[float, float]:
    """A lognormal column's median gets the lognormal distribution with these moments."""
    if column.transform is LOG:
        if not mean > 0:
            raise InputError(
                t"priors.means[{column.name!r}] must have a positive mean, not {mean:g}. It is the "
                t"median of a lognormal column, in the column's units.",
                "invalid_prior",
            )
        variance = math.log1p(min(sd / mean, _MAX_SD) ** 2)
        mean, sd = math.log(mean) - variance / 2, math.sqrt(variance)
    centre = (mean - column.centre) / column.scale
    return _bound_prior("means", column.name, centre, sd / column.scale)


def _compute_gamma_parameters(column: Column, mean: float, sd: float) -> tuple[float, float]:
    if not sd < mean:
        raise InputError(
            t"priors.means[{column.name!r}] must have an sd below its mean, not {(mean, sd)}. "
            t"Otherwise the gamma prior of a count's mean has no mode above 0.",
            "invalid_prior",
        )
    shape = min(mean / sd, _MAX_SD**0.5) ** 2
    return shape, shape / mean


def standardize_slope_prior(column: Column, mean: float, sd: float) -> tuple[float, float]:
    """Return the normal prior of a slope per standard deviation of the column."""
    return _bound_prior("slopes", column.name, mean * column.scale, sd * column.scale)


def _bound_prior(field: str, name: Hashable, centre: float, sd: float) -> tuple[float, float]:
    if not abs(centre) < _MAX_CENTRE:
        raise InputError(
            t"The mean of priors.{field}[{name!r}] is {centre:.3g} on the scale of the column's "
            t"standard deviation, beyond the limit of {_MAX_CENTRE:,.0f}. Check its units.",
            "invalid_prior",
        )
    return centre, min(max(sd, _MIN_SD), _MAX_SD)


@lru_cache(maxsize=4096)
def compute_intercept_prior(link: Link, mean: float, sd: float) -> tuple[float, float]:
    """Return the normal prior of α under which the rate ρ(α) has this mean and this sd."""
    from scipy.optimize import brentq

    nodes = np.linspace(-10, 10, 4001)
    weights = np.exp(-(nodes**2) / 2)
    weights /= weights.sum()

    def compute_rates(centre: float, scale: float) -> np.ndarray:
        return link.compute_probability(centre + scale * nodes)

    def solve_centre(scale: float) -> float:
        bound = 1e3 + 10 * scale
        return brentq(lambda centre: weights @ compute_rates(centre, scale) - mean, -bound, bound)

    def compute_sd_error(log_scale: float) -> float:
        scale = math.exp(log_scale)
        return math.sqrt(weights @ (compute_rates(solve_centre(scale), scale) - mean) ** 2) - sd

    log_scale = math.log(_MIN_SD)
    if compute_sd_error(log_scale) < 0:
        log_scale = brentq(compute_sd_error, log_scale, math.log(_MAX_SD))
    return solve_centre(math.exp(log_scale)), math.exp(log_scale)
