"""Analyses that the caller has run, as sections of the report or of the printed output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mnarpp.analysis.delta.result import DeltaAnalysis
from mnarpp.analysis.outcome_regression import OutcomeRegression
from mnarpp.exceptions import InputError
from mnarpp.messages import Option
from mnarpp.results.summary import Summary, format_p_value

#: Below this mean Jaccard index a cluster is not to be trusted (Hennig, 2008).
_MIN_JACCARD = 0.6
_LRT_COLUMNS = {"null_clusters", "alternative_clusters", "added_parameters", "statistic", "p_value"}


@dataclass(frozen=True)
class Analyses:
    """The like-named options of :func:`report`."""

    regressions: Sequence[OutcomeRegression] = ()
    lrt: pd.DataFrame | None = None
    stability: pd.DataFrame | None = None
    delta: DeltaAnalysis | None = None

    def __post_init__(self) -> None:
        def has_columns(frame: Any, names: set[str]) -> bool:
            return frame is None or (isinstance(frame, pd.DataFrame) and names <= set(frame))

        checks = {
            "regressions": (
                "regress_outcome",
                all(isinstance(r, OutcomeRegression) for r in self.regressions),
            ),
            "lrt": ("run_bootstrap_lrt", has_columns(self.lrt, _LRT_COLUMNS)),
            "stability": (
                "compute_stability",
                has_columns(self.stability, {"jaccard", "recovered", "dissolved"}),
            ),
            "delta": ("run_delta_analysis", isinstance(self.delta, DeltaAnalysis | None)),
        }
        for name, (function, is_valid) in checks.items():
            if not is_valid:
                raise InputError(
                    t"{Option(name)} takes what mp.{function} returns.", "invalid_analysis"
                )

    def list_cautions(self) -> list[str]:
        if self.stability is None:
            return []
        return [
            f"Cluster {cluster} often dissolves when the rows are resampled: its Jaccard index is "
            f"{index:.2f}."
            for cluster, index in self.stability["jaccard"].items()
            if index < _MIN_JACCARD
        ]

    def summarize_evidence(self) -> list[Summary]:
        """Return the bootstrap test and the stability as text."""
        summaries = []
        if (tests := self.lrt) is not None:
            pairs = zip(tests["null_clusters"], tests["alternative_clusters"], strict=True)
            cells = {
                "added parameters": tests["added_parameters"].tolist(),
                "statistic": tests["statistic"].map("{:,.2f}".format).tolist(),
                "p": tests["p_value"].map(format_p_value).tolist(),
            }
            table = pd.DataFrame(cells, [f"{a} against {b}" for a, b in pairs])
            fact = (
                "A small p says that the larger number of clusters fits better than chance would "
                "allow. Any misfit of the smaller model can cause that."
            )
            summaries.append(
                Summary("Bootstrap likelihood-ratio test", (fact,), {"Clusters": table}, ())
            )
        if (stability := self.stability) is not None:
            table = stability[["recovered", "dissolved"]].map("{:.0%}".format)
            table.insert(0, "mean Jaccard index", stability["jaccard"].map("{:.2f}".format))
            fact = (
                "The Jaccard index measures a cluster's overlap with its match in a fit to "
                "resampled rows. A cluster is recovered above 0.75, and dissolved at 0.5 or less."
            )
            tables = {"By cluster": table.rename(index="cluster {}".format).rename_axis(None)}
            summaries.append(Summary("Stability", (fact,), tables, ()))
        return summaries

    def summarize_regressions(self) -> list[Summary]:
        return [regression.create_brief_summary() for regression in self.regressions]

    def summarize_delta(self) -> list[Summary]:
        return [self.delta.create_brief_summary()] if self.delta else []
