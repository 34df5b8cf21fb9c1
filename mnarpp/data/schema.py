"""What a fit freezes about each column."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mnarpp.data.kinds import KINDS
from mnarpp.data.relations import Recoding, Relation
from mnarpp.data.transforms import Transform


@dataclass(frozen=True)
class Column:
    """One column's kind and summary statistics, on the scale of its transform."""

    name: Hashable
    kind: str
    incomplete: bool = False
    centre: float = 0.0
    scale: float = 1.0
    #: The scale of the column's densest part, which approximates that of one cluster.
    spread: float = 1.0
    #: The step to which values were recorded.
    resolution: float = 0.0
    minimum: float = 0.0
    median: float = 0.0
    maximum: float = 0.0
    levels: tuple[Any, ...] = ()
    #: Binned columns: the upper edge of each bin but the last, its mean, and its percentiles.
    edges: tuple[float, ...] = ()
    bin_means: tuple[float, ...] = ()
    bin_values: tuple[tuple[float, ...], ...] = ()
    #: Why the kind was chosen, or a better one to consider.
    remark: str = ""
    #: Numbers that stand for a missing value.
    missing_codes: tuple[float, ...] = ()
    #: If the column has outlying cells: the lower and upper bound of the others, and their share.
    bounds: tuple[float, ...] = ()
    outlier_share: float = 0.0
    #: The share of ``spread`` that scales the prior of a covariance matrix; below 1 if collinear.
    spread_share: float = 1.0
    #: If it has censored cells: the median lower and upper limit, infinite on a side without any.
    limits: tuple[float, ...] = ()

    @property
    def is_screened(self) -> bool:
        return bool(self.missing_codes or self.bounds)

    @property
    def family(self) -> str:
        return KINDS[self.kind].family

    @property
    def transform(self) -> Transform:
        return KINDS[self.kind].transform

    @property
    def is_count(self) -> bool:
        return KINDS[self.kind].is_count

    @property
    def is_censored(self) -> bool:
        return KINDS[self.kind].is_censored

    @property
    def is_binned(self) -> bool:
        """Whether the cells are numbers that are encoded as levels."""
        return bool(self.bin_means)

    @property
    def is_categorical(self) -> bool:
        """Whether the cells themselves are levels."""
        return bool(self.levels) and not self.is_binned


@dataclass(frozen=True)
class Schema:
    """The clustered columns in the table's order, the covariates, and the empty columns."""

    columns: tuple[Column, ...]
    covariates: tuple[Column, ...] = ()
    empty: tuple[Hashable, ...] = ()
    #: False if the covariates predict missingness but not the cluster.
    has_mixing_terms: bool = True
    #: How the redundant columns, which are not clustered on, derive from the others.
    relations: tuple[Relation, ...] = ()
    #: Pairs of a column's name and the unit that its cells are written with.
    units: tuple[tuple[Hashable, str], ...] = ()
    #: Pairs of a column's name and its variable label, which describes it to readers.
    column_labels: tuple[tuple[Hashable, str], ...] = ()

    @cached_property
    def redundant(self) -> tuple[Hashable, ...]:
        """The names of the redundant columns."""
        return tuple(name for relation in self.relations for name in relation.targets)

    @cached_property
    def merged(self) -> dict[Hashable, tuple[Hashable, ...]]:
        """The dummies of each clustered column that the user's table does not have."""
        return {
            relation.source: relation.targets
            for relation in self.relations
            if isinstance(relation, Recoding) and relation.is_merged
        }

    @cached_property
    def family_indices(self) -> dict[str, np.ndarray]:
        """The indices of the columns of each family that is present, in the kernel's order."""
        families = np.array([column.family for column in self.columns], str)
        ordered = (kind.family for kind in KINDS.values())
        return {name: np.flatnonzero(families == name) for name in ordered if name in families}

    @cached_property
    def continuous(self) -> np.ndarray:
        """The indices of the Gaussian columns."""
        return self.family_indices.get("gaussian", np.empty(0, int))

    @cached_property
    def categorical(self) -> np.ndarray:
        """The indices of the columns that have levels."""
        return np.flatnonzero([bool(column.levels) for column in self.columns])

    @cached_property
    def numeric(self) -> np.ndarray:
        """The indices of the columns that have no levels, in the kernel's order."""
        return self.kernel_order[~np.isin(self.kernel_order, self.categorical)]

    @cached_property
    def kernel_order(self) -> np.ndarray:
        """The indices of all columns, grouped by family."""
        return np.concatenate(list(self.family_indices.values()))

    @cached_property
    def incomplete(self) -> np.ndarray:
        """The indices of the columns that had missing values."""
        return np.flatnonzero([column.incomplete for column in self.columns])

    @cached_property
    def level_starts(self) -> np.ndarray:
        """The offset of each column of ``categorical`` in ``level_labels``, then the total."""
        return np.cumsum([0, *(len(c.levels) for c in self.get_columns(self.categorical))])

    @cached_property
    def centres(self) -> np.ndarray:
        return np.array([column.centre for column in self.columns])

    @cached_property
    def scales(self) -> np.ndarray:
        return np.array([column.scale for column in self.columns])

    @cached_property
    def terms(self) -> list[Column]:
        """The covariates' regressors: numbers, and indicators of later levels and of absence."""
        terms = []
        for column in self.covariates if self.has_mixing_terms else ():
            indicators = [f"{column.name}={level}" for level in column.levels[1:]]
            indicators += [f"{column.name} missing"] * column.incomplete
            terms += [column] * (not column.levels) + [Column(n, "continuous") for n in indicators]
        return terms

    @property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    @cached_property
    def labels(self) -> list[Any]:
        """The column names as coordinates, which must all have one type."""
        if all(type(name) is int for name in self.names):
            return self.names
        return deduplicate_labels([str(name) for name in self.names])

    @cached_property
    def level_labels(self) -> list[str]:
        """The labels of the levels of all columns that have them."""
        return self.get_level_labels(self.categorical)

    def get_level_labels(self, indices: Iterable[int]) -> list[str]:
        """Return coordinates of ``level``, such as ``stage=II``."""
        columns = self.get_columns(indices)
        return deduplicate_labels([f"{c.name}={level}" for c in columns for level in c.levels])

    def get_columns(self, indices: Iterable[int]) -> list[Column]:
        return [self.columns[j] for j in indices]

    def get_names(self, indices: Iterable[int]) -> list[Hashable]:
        return [self.columns[j].name for j in indices]

    def get_labels(self, indices: Iterable[int]) -> list[Any]:
        return [self.labels[j] for j in indices]


def deduplicate_labels(labels: list[str]) -> list[str]:
    """Append primes to repeated labels, as when the levels 1 and "1" print alike."""
    unique: dict[str, None] = {}
    for label in labels:
        while label in unique:
            label += "'"
        unique[label] = None
    return list(unique)
