"""The strengths of the default priors, and the priors of single columns."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from numbers import Real
from typing import Any

from mnarpp.exceptions import InputError

type ColumnPriors = Mapping[Any, tuple[float, float]]

#: The fields that map columns to a mean and a standard deviation.
COLUMN_FIELDS = ("means", "slopes", "missing_rates")
#: Of a rate's largest possible standard deviation, at which it is either 0 or 1.
_MAX_RATE_SD_SHARE = 0.9


@dataclass(frozen=True)
class Priors:
    """Weak, proper priors that do not depend on a column's units, and priors for single columns.

    Parameters
    ----------
    weight_concentration
        Of the Dirichlet prior on the weights; above 1.
    mean_sd
        Of each cluster mean around the column's mean, in the column's standard deviations. An
        ordinal column's locations, and the midrange of its thresholds, have half of this.
    variance_share
        The prior estimate of a cluster's variance, with the weight of one row, as a share of the
        squared spread of the column's densest part (a Wishart prior on the precision).
    level_rows
        Pseudo-observations per cluster, spread evenly over a categorical column's levels. An
        ordinal column has them once, in a gamma prior on the spacings of its thresholds.
    rate_rows
        A count rate has a gamma prior, of shape 1 plus this, whose mode is the column's mean.
    dispersion_sd
        Of the log of a negative binomial dispersion, around log 5.
    intercept_sd, slope_sd
        Of the mechanism's parameters on the probit scale, with slopes per standard deviation.
        Both are 1.7 times wider under the logit link, and the intercept's widens with the slopes'.
    coefficient_sd
        Of a covariate's effect on the log-odds of a cluster, per standard deviation.
    predictor_sd
        Of a missingness predictor's effect on the probit scale, per standard deviation if numeric.
    means
        Maps continuous, lognormal and count columns to the (mean, sd) of each cluster's mean, in
        the column's units. For a lognormal column it is the cluster's median.
    slopes
        Maps columns to the (mean, sd) of a normal prior on their slopes, in the units of
        ``params["slopes"]``: the link's argument per unit of the column, or of its logarithm.
    missing_rates
        Maps columns to the (mean, sd) of their probability of being missing. With a slope it is
        that of a value at the observed mean. With cluster effects that the columns share, it is
        that at the clusters' average effect.

    Examples
    --------
    >>> Priors(means={"age": [50, 10]}).means
    {'age': (50.0, 10.0)}
    """

    weight_concentration: float = 4.0
    mean_sd: float = 5.0
    variance_share: float = 0.2
    level_rows: float = 1.0
    rate_rows: float = 0.2
    dispersion_sd: float = 2.0
    intercept_sd: float = 2.0
    slope_sd: float = 4.0
    coefficient_sd: float = 2.5
    predictor_sd: float = 4.0
    _: KW_ONLY
    means: ColumnPriors = field(default_factory=dict, hash=False)
    slopes: ColumnPriors = field(default_factory=dict, hash=False)
    missing_rates: ColumnPriors = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in COLUMN_FIELDS:
            object.__setattr__(self, name, _parse_column_priors(name, getattr(self, name)))
        for name, value in self.strengths.items():
            lower_bound = 1 if name == "weight_concentration" else 0
            if not isinstance(value, Real) or not lower_bound < float(value) < math.inf:
                raise InputError(
                    t"Priors.{name} must be a number above {lower_bound}, not {value!r}.",
                    "invalid_prior",
                )
            object.__setattr__(self, name, float(value))

    @property
    def strengths(self) -> dict[str, float]:
        """The fields that apply to all columns."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in COLUMN_FIELDS}

    def iterate_column_priors(self) -> Iterator[tuple[str, Hashable, tuple[float, float]]]:
        """Yield the field, the column and the (mean, sd) of each prior of a single column."""
        for name in COLUMN_FIELDS:
            for column, moments in getattr(self, name).items():
                yield name, column, moments


def _parse_column_priors(name: str, given: Any) -> ColumnPriors:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(
            t"Priors.{name} must map columns to (mean, sd), as in {{'age': (0.2, 0.05)}}, not "
            t"{given!r}.",
            "invalid_prior",
        )
    return {column: _parse_moments(name, column, pair) for column, pair in given.items()}


def _parse_moments(name: str, column: Hashable, pair: Any) -> tuple[float, float]:
    is_sequence = isinstance(pair, tuple | list) or getattr(pair, "ndim", 0) == 1
    numbers = [float(v) if isinstance(v, Real) else math.nan for v in pair] if is_sequence else []
    if len(numbers) != 2 or not all(map(math.isfinite, numbers)) or numbers[1] <= 0:
        raise InputError(
            t"Priors.{name}[{column!r}] must be a finite mean and a positive sd, as in "
            t"(0.2, 0.05), not {pair!r}.",
            "invalid_prior",
        )
    mean, sd = numbers
    if name == "missing_rates":
        if not 0 < mean < 1:
            raise InputError(
                t"Priors.{name}[{column!r}] must have a mean between 0 and 1, not {mean:g}.",
                "invalid_prior",
            )
        if sd > (max_sd := _MAX_RATE_SD_SHARE * math.sqrt(mean * (1 - mean))):
            raise InputError(
                t"Priors.{name}[{column!r}] has the sd {sd:g}, above the limit of {max_sd:.3g} for "
                t"a rate whose mean is {mean:g}.",
                "invalid_prior",
            )
    return mean, sd
