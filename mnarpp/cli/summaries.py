"""The summaries that ``mnarpp analyze`` prints."""

from dataclasses import replace

import pandas as pd

from mnarpp.analysis.outcomes import estimate_outcomes
from mnarpp.cli.flags import render_message
from mnarpp.results.base import Result
from mnarpp.results.comparison import Comparison
from mnarpp.results.summary import Summary, format_estimate_table, sort_notes

_MAX_RANKING_ROWS = 5


def format_summary(summary: Summary) -> str:
    """Return a summary as text, with the options in its notes spelled as flags."""
    notes = tuple(map(render_message, sort_notes(summary.notes)))
    return f"{replace(summary, notes=notes)!r}\n"


def format_ranking(comparison: Comparison) -> str:
    """Return the first rows of a ranking as text."""
    summary = comparison.summary(_MAX_RANKING_ROWS)
    [table] = summary.tables.values()
    if "problem" in table:
        problems = [render_message(comparison.problems.get(name, "")) for name in table.index]
        table = table.assign(problem=problems)
    return format_summary(replace(summary, tables={f"The best {len(table)}": table}))


def format_outcomes(result: Result, outcomes: pd.DataFrame) -> str:
    """Return the estimates of each outcome by cluster as text."""
    facts = (
        "These were not clustered on. The estimates describe each latent cluster's members.",
        "Brackets hold 95% intervals.",
    )
    table = format_estimate_table(estimate_outcomes(result, outcomes))
    return format_summary(Summary("Outcomes", facts, {"By cluster": table}, ()))
