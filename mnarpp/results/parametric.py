"""The base class of point fits and posteriors: both are parameter sets of one mixture."""

import math
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

import mnarpp
from mnarpp.data.schema import Column
from mnarpp.data.table import EncodedTable, prepare_new_rows
from mnarpp.exceptions import emit_warning
from mnarpp.limits import validate_result_size
from mnarpp.messages import format_list
from mnarpp.model.declarations import Arrays
from mnarpp.model.space import ParameterSpace
from mnarpp.quantities import Quantity
from mnarpp.results.base import Result
from mnarpp.results.column_support import Bounds, resolve_supports
from mnarpp.results.completion import Imputer
from mnarpp.results.decoding import fill_missing_cells
from mnarpp.results.estimates import Estimate
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.results.redundant_columns import complete_redundant_columns
from mnarpp.results.summary import Summary
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.prior_compatibility import find_prior_obstacle
from mnarpp.spec.structure import Structure
from mnarpp.validation import resolve_seed, validate_integer

if TYPE_CHECKING:
    import xarray as xr

#: Averages over a posterior use this many draws, which leaves an error of about 1% at most.
MAX_AVERAGED_DRAWS = 1000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ParametricResult(Result):
    """A result whose model can also impute and simulate.

    Attributes
    ----------
    spec
        The model as it was specified.
    structure
        The structure that was fitted, with nothing left to ``"auto"``.
    """

    spec: Mixture
    structure: Structure

    @property
    @abstractmethod
    def parameter_draws(self) -> ParameterDraws: ...

    @cached_property
    def space(self) -> ParameterSpace:
        return ParameterSpace(replace(self.spec, structure=self.structure), self.table.schema)

    @property
    def n_parameters(self) -> int:
        """The number of free parameters, the mechanism's included."""
        return self.space.size

    def compute_responsibilities(self, table: EncodedTable) -> np.ndarray:
        return self.parameter_draws.thin_draws(MAX_AVERAGED_DRAWS).compute_responsibilities(table)

    @property
    def ignorable_columns(self) -> tuple[Any, ...]:
        return tuple(self.spec.ignorable)

    @property
    def undetermined_cells(self) -> pd.DataFrame:
        """(row, column): True for missing values whose imputation is mostly undetermined."""
        mask = self.find_undetermined_cells(self.table, self.responsibilities)
        return pd.DataFrame(mask, self.table.frame.index, self.undetermined.columns)

    def find_undetermined_cells(self, table: EncodedTable, membership: np.ndarray) -> np.ndarray:
        return table.mask & (membership @ self.undetermined.to_numpy() > 0.5)

    def compute_estimates(self, probability: float | None = 0.95) -> list[Estimate]:
        rows = (
            (quantity, draws.mean(axis=0), draws if len(draws) > 1 else draws[:0])
            for quantity, draws in self._quantity_draws
        )
        return self.create_estimates(rows, probability)

    @cached_property
    def _quantity_draws(self) -> list[tuple[Quantity, np.ndarray]]:
        return self.space.list_quantities(dict(self.parameter_draws.arrays))

    @cached_property
    def predictive_checks(self) -> Any:
        """Those of :func:`check`, which the summary and the report share."""
        return mnarpp.check(self)

    def summary(self, probability: float = 0.95, *, full: bool = False) -> Summary:
        summary = super().summary(probability, full=full)
        explanation = mnarpp.explain_missingness(self, probability)
        items, index = list(summary.tables.items()), list(summary.tables).index("Columns")
        tables = dict([*items[:index], *explanation.format_tables().items(), *items[index:]])
        facts = summary.facts + self.describe_shapes() + explanation.format_sentences()
        return replace(
            summary, facts=facts, tables=tables, notes=self.predictive_checks.notes + summary.notes
        )

    def describe_shapes(self) -> tuple[str, ...]:
        """Return a sentence each on any transforms, tails, direct effects, borrowing and priors."""
        sentences, variables = [], self.mean_variables
        if columns := self.structure.transformed_columns:
            sentences.append(
                f"Clusters are normal after a learned transform of {format_list(columns)}, which "
                f"{'is' if len(columns) == 1 else 'are'} summarized by quartiles."
            )
        if self.structure.heavy_tails:
            share, ratio = variables["wide_shares"][0], variables["wide_variance_ratios"][0]
            sentences.append(
                f"Heavy tails: {share:.1%} of each cluster's rows have {math.sqrt(ratio):.1f} "
                f"times the standard deviations of its core."
            )
        if self.structure.extreme_tails:
            share, ratio = variables["extreme_shares"][0], variables["extreme_variance_ratios"][0]
            sentences.append(f"A further {share:.1%} have {math.sqrt(ratio):.1f} times.")
        if pairs := self.structure.direct_pairs:
            effects = ", ".join(f"{parent!r} on {child!r}" for parent, child in pairs[:8])
            rest = f" and {len(pairs) - 8} more" * (len(pairs) > 8)
            sentences.append(f"Direct effects within clusters: {effects}{rest}.")
        if columns := self.structure.borrowing_columns:
            sentences.append(
                f"A cluster that seldom shows {format_list(columns)} takes its prior there from "
                f"the other clusters."
            )
        return (*sentences, *self._describe_column_priors())

    def _describe_column_priors(self) -> list[str]:
        """Return a sentence on the priors of single columns, and one on any that were not used."""
        # A posterior has no method. One from a PyMC model has no fit, and may have other priors.
        if getattr(self, "fit", self) is None:
            return []
        uses_priors = getattr(self, "method", "map") == "map"
        schema, mechanism = self.table.schema, self.spec.resolved_mechanism
        sloped = schema.get_names(schema.incomplete[self.space.missingness.has_slope])
        used: list[str] = []
        unused: list[str] = []
        for field, name, (mean, sd) in self.spec.priors.iterate_column_priors():
            scale = schema.columns[schema.names.index(name)].transform.label
            subject = f"{'median' if scale else 'mean'} of {name!r}"
            if field == "slopes":
                subject = f"slope of {name!r}" + f" per unit of its {scale}" * bool(scale)
            elif field == "missing_rates":
                is_clustered = name not in (*self.spec.ignorable, *mechanism.self_masked)
                is_average = is_clustered and mechanism.intercept == "cluster+column"
                subject = f"missing rate of {name!r}" + " at its observed mean" * (name in sloped)
                subject += " in an average cluster" * (is_average and self.spec.n_clusters > 1)
            is_used = uses_priors and not find_prior_obstacle(self.spec, field, name)
            (used if is_used else unused).append(f"{subject} {mean:g} ± {sd:g}")
        groups = {"Priors (mean ± sd)": used, "Priors that this fit does not use": unused}
        return [f"{title}: {'; '.join(items)}." for title, items in groups.items() if items]

    def get_column_remark(self, column: Column) -> str:
        return (
            "learned transform"
            if column.name in self.structure.transformed_columns
            else column.remark
        )

    @cached_property
    def mean_variables(self) -> Arrays:
        # The order of summation follows the memory layout, which saving and loading can change.
        arrays = self.parameter_draws.arrays
        return {name: np.ascontiguousarray(array).mean(axis=0) for name, array in arrays.items()}

    def compute_quartiles(self, column_index: int) -> np.ndarray:
        return self.compute_quantiles(column_index, np.array([0.25, 0.75]))

    def compute_quantiles(self, column_index: int, probabilities: np.ndarray) -> np.ndarray:
        """Return the (probability, cluster) quantiles of a numeric column, in its units."""
        [family] = [family for family in self.space.families if column_index in family.indices]
        column = int(np.searchsorted(family.indices, column_index))
        return family.compute_quantiles(self.mean_variables, column, probabilities[:, None])

    @overload
    def impute(
        self, n: None = None, *, new: Any = None, bounds: Bounds = None, seed: int | None = None
    ) -> pd.DataFrame: ...
    @overload
    def impute(
        self, n: int, *, new: Any = None, bounds: Bounds = None, seed: int | None = None
    ) -> list[pd.DataFrame]: ...
    def impute(
        self,
        n: int | None = None,
        *,
        new: Any = None,
        bounds: Bounds = None,
        seed: int | None = None,
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """Impute the missing values, conditional on the observed values and the mask.

        The model is the mixture, plus a main effect of every other column and covariate under a
        shrinkage prior. A column with no negative observed value gets none.

        Parameters
        ----------
        n
            None gives one table with expected values and the most probable levels. An integer
            gives a list of that many sampled tables, for multiple imputation. These include the
            uncertainty of the parameters, and are whole numbers where all observed values are.
        new
            Rows to impute instead of the fitted table.
        bounds
            Maps numeric columns to (lower, upper), with None for no bound. Imputed values beyond
            a bound are moved to it.
        seed
            For the draws; by default the result's own.
        """
        table = self.table if new is None else prepare_new_rows(new, self.table)
        imputer = self.create_imputer(bounds)
        if n is not None:
            n = validate_integer("n", n)
            validate_result_size(f"{n:,} tables", n * table.frame.size, "Request fewer per call.")
        rng = np.random.default_rng(self.seed if seed is None else resolve_seed(seed))
        complete = partial(complete_redundant_columns, table, imputer, None if n is None else rng)
        rows = np.flatnonzero(table.missing.any(axis=1))
        if not len(rows):
            frames = [complete(table.frame.copy()) for _ in range(n or 1)]
            return frames[0] if n is None else frames
        incomplete = table.take_rows(rows)
        if self.undetermined.any(axis=None):
            self._warn_undetermined_cells(
                self.find_undetermined_cells(incomplete, self.compute_responsibilities(incomplete))
            )
        if n is None:
            return complete(self.impute_expected_values(table, imputer))
        draws = self.sample_parameter_draws(n, rng)
        return [
            complete(fill_missing_cells(table, rows, imputed, True))
            for imputed in imputer.sample_completions(draws, incomplete, n, rng)
        ]

    def create_imputer(
        self, bounds: Bounds = None, columns: Collection[int] | None = None
    ) -> Imputer:
        point = ParameterDraws.from_point(self.space, self.mean_variables)
        return Imputer(point, self.table, resolve_supports(self.table, bounds), columns)

    def sample_parameter_draws(self, n: int, rng: np.random.Generator) -> ParameterDraws:
        """Return parameters for ``n`` imputations, which take evenly spaced ones."""
        return self.parameter_draws

    def impute_expected_values(
        self, table: EncodedTable, imputer: Imputer | None = None
    ) -> pd.DataFrame:
        rows = np.flatnonzero(table.missing.any(axis=1))
        imputed = (imputer or self.create_imputer()).compute_expected_values(
            self.parameter_draws.thin_draws(MAX_AVERAGED_DRAWS), table.take_rows(rows)
        )
        return fill_missing_cells(table, rows, imputed, False)

    def _warn_undetermined_cells(self, mask: np.ndarray) -> None:
        if mask.any():
            n_cells = int(mask.sum())
            columns = self.table.schema.get_names(np.flatnonzero(mask.any(axis=0)))
            emit_warning(
                t"{n_cells:,} imputed cells of {columns:list} are in clusters where that column is "
                t"almost never observed, so the data do not determine them. "
                t"See undetermined_cells.",
                "undetermined_imputations",
            )


def create_dataset(
    arrays: Arrays, space: ParameterSpace, leading_dims: tuple[str, ...] = ()
) -> xr.Dataset:
    """Return variables with their dimensions and labels."""
    import xarray as xr

    variables = {
        name: ((*leading_dims, *space.get_dims(name)), array) for name, array in arrays.items()
    }
    sizes = zip((*leading_dims, "cluster"), arrays["weights"].shape, strict=True)
    coords: dict[str, Any] = {dim: np.arange(size) for dim, size in sizes}
    used = {dim for dims, _ in variables.values() for dim in dims}
    if effects := space.missingness.effects:
        coords |= effects.create_edge_coords()
    if space.direct_effects:
        coords |= space.direct_effects.create_pair_coords()
    return xr.Dataset(variables, coords | {k: v for k, v in space.coords.items() if k in used})
