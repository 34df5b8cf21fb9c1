"""The extensions of the basic model, which the data can choose."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mnarpp.exceptions import InputError
from mnarpp.messages import Option
from mnarpp.validation import convert_to_tuple

type Predictors = Mapping[Any, Sequence[Hashable]]
type Columns = Sequence[Hashable] | str | None

AUTO = "auto"


class MaskEdge(NamedTuple):
    """One predictor of one column's missingness."""

    column: Hashable
    predictor: Hashable
    #: False if only the predictor's missingness indicator enters.
    uses_value: bool


@dataclass(frozen=True, kw_only=True)
class Structure:
    """Extensions of the basic mixture. A result's ``structure`` can be passed back to a fit.

    Parameters
    ----------
    missing_predictors
        For each column, the other columns or covariates that predict whether it is missing. A
        predictor enters by its value and, if it is incomplete, by its missingness indicator. There
        must be no cycle. ``"auto"`` selects predictors by BIC, and None uses none.
    indicator_only
        For each column, the predictors that enter by their missingness indicator alone, as in a
        panel of tests that is skipped as a whole. They need not be repeated above.
    transforms
        The continuous columns whose clusters are normal only after a transform, which is
        estimated with them. ``"auto"`` selects columns by BIC, and None uses none.
    heavy_tails
        Whether each cluster has a share of rows with a larger covariance. ``"auto"`` decides by
        BIC.
    extreme_tails
        Likewise, whether heavy tails have a third, still larger covariance.
    direct_effects
        Pairs of a column with levels and another column, whose mean or log-odds it shifts alike in
        all clusters. There must be no cycle. ``"auto"`` selects pairs by BIC, and None uses none.
    outliers
        The columns that are screened for outlying cells and missing-value codes. ``"auto"`` screens
        those whose kind is not declared, and None screens none.
    collinear
        The columns whose prior variance is reduced because the others nearly determine them.
        ``"auto"`` finds them, and None has none.
    borrowing
        The continuous and count columns in which a cluster that seldom shows the column takes its
        prior from the other clusters. ``"auto"`` finds them, and None has none.

    Examples
    --------
    >>> Structure(indicator_only={"chol": ["trig"]}).missing_predictors
    {'chol': ('trig',)}
    """

    missing_predictors: Predictors | str | None = "auto"
    indicator_only: Predictors | None = None
    transforms: Columns = AUTO
    heavy_tails: bool | str | None = AUTO
    extreme_tails: bool | str | None = AUTO
    direct_effects: Sequence[tuple[Hashable, Hashable]] | str | None = AUTO
    outliers: Columns = AUTO
    collinear: Columns = AUTO
    borrowing: Columns = AUTO

    def __post_init__(self) -> None:
        for name in ("transforms", "outliers", "collinear", "borrowing"):
            object.__setattr__(self, name, _parse_columns(name, getattr(self, name)))
        object.__setattr__(self, "direct_effects", _parse_pairs(self.direct_effects))
        for name in ("heavy_tails", "extreme_tails"):
            object.__setattr__(self, name, _parse_switch(name, getattr(self, name)))
        if self.extreme_tails is True and self.heavy_tails is False:
            raise InputError("extreme_tails=True needs heavy tails.", "invalid_structure")
        if self.extreme_tails is True or self.heavy_tails is False:
            object.__setattr__(self, "heavy_tails", self.extreme_tails is True)
            object.__setattr__(self, "extreme_tails", self.heavy_tails)
        indicators = _parse_predictors("indicator_only", self.indicator_only)
        if self.selects_predictors and not indicators:
            object.__setattr__(self, "indicator_only", None)
            return
        given = None if self.selects_predictors else self.missing_predictors
        predictors = _parse_predictors("missing_predictors", given)
        for column, names in indicators.items():
            predictors[column] = convert_to_tuple([*predictors.get(column, ()), *names])
        object.__setattr__(self, "missing_predictors", predictors or None)
        object.__setattr__(self, "indicator_only", indicators or None)

    def __hash__(self) -> int:
        return hash((frozenset(self.mask_edges), self.transforms, self.heavy_tails))

    def replace_edges(self, edges: Iterable[MaskEdge]) -> Structure:
        """Return a copy with these predictors of missingness."""
        predictors: dict[Hashable, list[Hashable]] = {}
        indicators: dict[Hashable, list[Hashable]] = {}
        for column, predictor, uses_value in edges:
            predictors.setdefault(column, []).append(predictor)
            if not uses_value:
                indicators.setdefault(column, []).append(predictor)
        return replace(self, missing_predictors=predictors, indicator_only=indicators)

    def contains_structure(self, other: Structure) -> bool:
        """Return whether this has all the extensions of ``other``."""
        return (
            set(self.mask_edges) >= set(other.mask_edges)
            and set(self.transformed_columns) >= set(other.transformed_columns)
            and set(self.direct_pairs) >= set(other.direct_pairs)
            and self.n_scales >= other.n_scales
        )

    @property
    def selects_predictors(self) -> bool:
        return is_auto(self.missing_predictors)

    @property
    def selects_shapes(self) -> bool:
        return any(map(is_auto, (self.transforms, self.heavy_tails, self.extreme_tails)))

    @property
    def is_automatic(self) -> bool:
        """Whether anything is left for fits to choose."""
        return self.selects_predictors or self.selects_shapes or is_auto(self.direct_effects)

    @property
    def transformed_columns(self) -> tuple[Hashable, ...]:
        return self.transforms if isinstance(self.transforms, tuple) else ()

    @property
    def borrowing_columns(self) -> tuple[Hashable, ...]:
        return self.borrowing if isinstance(self.borrowing, tuple) else ()

    @property
    def direct_pairs(self) -> tuple[tuple[Hashable, Hashable], ...]:
        return self.direct_effects if isinstance(self.direct_effects, tuple) else ()

    @property
    def n_scales(self) -> int:
        """The number of normal components of each cluster."""
        return 1 + (self.heavy_tails is True) + (self.extreme_tails is True)

    def replace_scales(self, n_scales: int) -> Structure:
        return replace(self, heavy_tails=n_scales > 1, extreme_tails=n_scales > 2)

    @property
    def mask_edges(self) -> tuple[MaskEdge, ...]:
        if not isinstance(self.missing_predictors, Mapping):
            return ()
        indicators = self.indicator_only or {}
        return tuple(
            MaskEdge(column, predictor, predictor not in indicators.get(column, ()))
            for column, predictors in self.missing_predictors.items()
            for predictor in predictors
        )


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO


def _parse_switch(name: str, value: Any) -> bool | str:
    if is_auto(value):
        return value
    if not (value is None or isinstance(value, bool | np.bool_)):
        raise InputError(
            t"{name} must be True, False, None or 'auto', not {value!r}.", "invalid_structure"
        )
    return bool(value)


def _parse_columns(name: str, value: Any) -> Columns:
    if value is None or is_auto(value):
        return value
    if isinstance(value, bool | Mapping):
        raise InputError(
            t"{name} must be a list of columns, None or 'auto', not {value!r}.", "invalid_structure"
        )
    return convert_to_tuple(value) or None


def _parse_pairs(value: Any) -> Any:
    if value is None or is_auto(value):
        return value
    pairs = list(value) if isinstance(value, Collection) else [value]
    if not all(isinstance(p, list | tuple) and len(p) == 2 and p[0] != p[1] for p in pairs):
        raise InputError(
            t"direct_effects must be pairs of different columns, as in [('sex', 'height')], not "
            t"{value!r}.",
            "invalid_structure",
        )
    return convert_to_tuple(map(tuple, pairs)) or None


def _parse_predictors(name: str, value: Any) -> dict[Any, tuple[Hashable, ...]]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InputError(
            t"{name} must map each column to a list of predictors, as in "
            t"{{'chol': ['trig', 'age']}}, not {value!r}.",
            "invalid_structure",
        )
    predictors = {column: convert_to_tuple(names) for column, names in value.items()}
    for column, names in predictors.items():
        if column in names:
            raise InputError(
                t"Column {column!r} cannot predict its own missingness. For that, use a mechanism "
                t"with a slope, such as 'self-masking'.",
                "invalid_structure",
            )
    return {column: names for column, names in predictors.items() if names}


BASIC = Structure(
    missing_predictors=None,
    transforms=None,
    heavy_tails=False,
    direct_effects=None,
    outliers=None,
    collinear=None,
    borrowing=None,
)
STRUCTURES = {"auto": Structure(), "basic": BASIC}


def resolve_structure(structure: Any) -> Structure:
    """Return the record behind ``"auto"`` or ``"basic"``."""
    if isinstance(structure, Structure):
        return structure
    if not isinstance(structure, str) or structure not in STRUCTURES:
        raise InputError(
            t"{Option('structure')} must be 'auto', 'basic' or an mp.Structure, not {structure!r}.",
            "invalid_structure",
        )
    return STRUCTURES[structure]
