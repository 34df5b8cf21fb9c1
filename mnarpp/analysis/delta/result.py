"""The result of a delta analysis, and its summary."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

import mnarpp
from mnarpp.analysis.delta.design import DeltaAxis
from mnarpp.exceptions import InputError
from mnarpp.messages import Message, Option, format_list
from mnarpp.results.fit import Fit
from mnarpp.results.summary import ReprMixin, Summary

_MAX_LISTED_ROWS = 30


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DeltaAnalysis(ReprMixin):
    """Pooled estimates under shifted imputations, as :func:`run_delta_analysis` returns them.

    Attributes
    ----------
    table
        One row for each grid point and term: ``delta`` (with several keys, ``delta_<arm>`` for
        each), ``term``, and the columns of :func:`pool_estimates`. ``p_value`` tests
        ``null_value``.
    tipping_points
        One row for each term and each value of the other deltas: the last delta's value nearest
        to 0 at which the interval's bound is ``null_value``, or NaN if its range has none.
    arms
        By arm, the reference first: ``n_rows``, ``n_missing``, ``missing_share``, and
        ``shifted_by``, the column of ``table`` that holds its delta.
    fits
        Each arm's imputation model, under missing at random.
    reference
        The reference arm; None without ``by``.
    """

    table: pd.DataFrame
    tipping_points: pd.DataFrame
    arms: pd.DataFrame
    fits: dict[Any, Fit]
    reference: Any
    column: Hashable
    axes: tuple[DeltaAxis, ...]
    null_value: float
    probability: float
    n_imputations: int
    seed: int
    notes: tuple[Message, ...]

    @property
    def tipping_point(self) -> float | None:
        """The tipping point with any other deltas at 0, or None if there is none in range."""
        rows = self._select_main_axis(self.tipping_points)
        if len(rows) > 1:
            terms = rows["term"].tolist()
            raise InputError(
                t"Each of the terms {terms:list} has a tipping point. Read tipping_points, or "
                t"pass one as {Option('term')}.",
                "ambiguous_term",
            )
        delta = float(rows[self.axes[-1].name].iloc[0])
        return None if math.isnan(delta) else delta

    def plot(self) -> Any:
        """Return a Matplotlib figure of the estimates and the tipping points."""
        return mnarpp.plots.tipping_point(self)

    def _select_main_axis(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows in which every delta but the last is 0."""
        return table[(table[[axis.name for axis in self.axes[:-1]]] == 0).all(axis=1)]

    def _describe_shifts(self) -> str:
        if len(self.arms) == 1:
            return "delta is added to every imputed value."
        parts = [f"{a.name} is added to imputed values in {format_list(a.arms)}" for a in self.axes]
        if len(unshifted := self.arms.index[self.arms["shifted_by"].isna()]):
            parts.append(f"those in {format_list(unshifted)} stay missing at random")
        return f"{'; '.join(parts)}. The reference arm is {self.reference!r}."

    def _describe_tipping_points(self) -> list[str]:
        axis, table, sentences = self.axes[-1], self._select_main_axis(self.table), []
        origin = table[table[axis.name] == 0]
        deltas = self._select_main_axis(self.tipping_points)[axis.name]
        others = ", with the other deltas at 0" * (len(self.axes) > 1)
        for term, p_value, delta in zip(origin["term"], origin["p_value"], deltas, strict=True):
            verb = "excludes" if p_value < 1 - self.probability else "includes"
            tipping = (
                f"There is no tipping point for {axis.name} from {axis.deltas[0]:g} to "
                f"{axis.deltas[-1]:g}"
                if math.isnan(delta)
                else f"The tipping point is {axis.name} = {delta:.3g}"
            )
            sentences.append(
                f"At delta 0 the {self.probability * 100:g}% interval of {term!r} {verb} "
                f"{self.null_value:g}. {tipping}{others}."
            )
        return sentences

    def create_brief_summary(self) -> Summary:
        is_long = len(self.table) > _MAX_LISTED_ROWS
        rows = self._select_main_axis(self.table) if is_long else self.table
        names = [axis.name for axis in self.axes]
        numbers = rows[[*names, "estimate", "lower", "upper"]].map("{:z.4g}".format)
        numbers["p_value"] = rows["p_value"].map("{:.2g}".format)
        estimates = numbers.set_axis(rows["term"].map(str))
        tables = {"Pooled estimates": estimates.head(_MAX_LISTED_ROWS)}
        if is_long:
            tables = {"Pooled estimates, in part: see table": tables["Pooled estimates"]}
        facts = (
            self._describe_shifts(),
            *self._describe_tipping_points(),
            f"Delta 0 is missing at random: {self.n_imputations} imputations from an ignorable "
            f"model{', fitted to each arm separately' * (len(self.arms) > 1)}.",
        )
        return Summary(f"Delta analysis of {self.column!r}", facts, tables, self.notes)
