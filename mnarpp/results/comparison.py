"""A ranking of models of one table."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

import mnarpp
from mnarpp.exceptions import InputError
from mnarpp.messages import Message, format_list
from mnarpp.results.base import ExportMixin
from mnarpp.results.summary import Summary

#: For each criterion, whether lower is better.
CRITERIA = {"icl": True, "bic": True, "waic": False, "loo": False}
CAVEAT = (
    "This ranks these candidates only; it cannot prove that the data are missing not at random."
)
_MAX_REPR_ROWS = 10
_FORMATS = {
    "n_parameters": "{:.0f}",
    "relative_entropy": "{:.2f}",
    "smallest_share": "{:.1%}",
    "weight": "{:.2f}",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(ExportMixin):
    """Models of one table, best first, as :func:`search` and :func:`compare` return them.

    ``comparison[name]`` is the result in that row of ``table``. A candidate that a search dropped
    without a fit is fitted then, and the table stays as it is.

    Attributes
    ----------
    table
        One row for each candidate. Those that have a ``problem`` come last. In a search's table,
        ``dropped`` says why a candidate that could not win has an approximate fit, or none.
    results
        The results, by the name of their rows.
    criterion
        What the rows are ranked by. ICL, BIC and AIC are better lower; WAIC and LOO, which are
        ELPDs, higher.
    notes
        Possible problems with the ranking.
    """

    table: pd.DataFrame
    results: dict[Any, Any]
    criterion: str
    notes: tuple[Message, ...] = ()
    #: The records behind the column ``problem``, by the name of the row.
    problems: dict[Any, Message] = field(default_factory=dict)

    @property
    def best(self) -> Any:
        """The Fit or Posterior in the first row."""
        name = self.table.index[0]
        if problem := self.problems.get(name):
            raise InputError(
                t"No candidate is usable. The first, {name!r}: {problem}", "no_usable_candidate"
            )
        return self.results[name]

    def __getitem__(self, name: Any) -> Any:
        if name in self.results:
            return self.results[name]
        if name not in self.dropped:
            raise KeyError(
                f"No result is named {name!r}. The names are {format_list(self.results)}."
            )
        if name not in self._later_fits:
            row, other = self.table.loc[name], next(iter(self.results.values()))
            spec = replace(other.spec, **row[["n_clusters", "mechanism", "covariance"]].to_dict())
            options = {"method": other.method, "seed": other.seed}
            self._later_fits[name] = mnarpp.fit(spec, other.table, **options)
        return self._later_fits[name]

    @property
    def dropped(self) -> dict[Any, str]:
        """The candidates that a search dropped because they could not win, with the reasons."""
        reasons = self.table.get("dropped", {})
        return {name: reason for name, reason in reasons.items() if reason}

    @cached_property
    def _later_fits(self) -> dict[Any, Any]:
        return {}

    def summary(self, n_rows: int | None = None) -> Summary:
        """Return the formatted ranking, or its first ``n_rows`` rows."""
        ranking = self.table.iloc[:n_rows].dropna(axis=1, how="all")
        remarks = ("dropped", "problem", "warning")
        empty = [c for c in remarks if c in ranking and not ranking[c].any()]
        omitted = ["n_clusters", "mechanism", "covariance", "aic", "sabic", "caic", *empty]
        ranking = ranking.drop(columns=omitted, errors="ignore")
        for name in ranking.select_dtypes("number"):
            format_number = _FORMATS.get(name, "{:,.1f}").format
            ranking[name] = ranking[name].map(format_number, na_action="ignore").fillna("")
        direction = "lower" if CRITERIA[self.criterion] else "higher"
        criterion = f"{self.criterion.upper()} ({direction} is better)"
        title = f"Comparison of {len(self.table)} models by {criterion}"
        is_complete = len(ranking) == len(self.table)
        heading = "Ranking" if is_complete else f"The best {len(ranking)}; table has them all"
        return Summary(title, (CAVEAT,), {heading: ranking}, self.notes)

    def create_brief_summary(self) -> Summary:
        return self.summary(_MAX_REPR_ROWS)
