"""Text summaries of results, for a terminal or a notebook."""

import math
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

from mnarpp.data.schema import deduplicate_labels
from mnarpp.quantities import Quantity, Role
from mnarpp.results.estimates import Estimate

#: The title of the table that shows each role. Other roles go under "Profiles".
_TITLES = {
    Role.WEIGHT: "Clusters",
    Role.MISSING_RATE: "Missing rates",
    Role.SLOPE: "Slopes of the link, per unit of the missing value",
    Role.DIRECT_EFFECT: "Direct effects against the first level: mean shifts and log odds ratios",
    Role.COEFFICIENT: "Covariates: log-odds against cluster 0",
}
_SCREEN_LINES, _WIDTH, _ELLIPSIS = 50, 100, " ..."
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True, repr=False)
class Summary:
    """The return value of ``summary()``: text in a terminal, and HTML in a notebook."""

    title: str
    facts: tuple[str, ...]
    #: Cells are formatted strings; ``estimates()`` has the numbers.
    tables: dict[str, pd.DataFrame]
    notes: tuple[str, ...]
    #: Whether the text is shortened to a screen, and the HTML has its later tables collapsed.
    is_abridged: bool = False

    def __repr__(self) -> str:
        notes = [_wrap_text(note, "- ") for note in sort_notes(self.notes)]
        facts = list(map(_wrap_text, self.facts))
        if self.is_abridged:
            notes, facts = _shorten_paragraphs(notes, 16), _shorten_paragraphs(facts, 13)
        parts = [self.title, "\n".join(["Cautions", *notes]) if notes else "", "\n".join(facts)]
        text = "\n\n".join(filter(None, parts)) if notes else "\n".join(filter(None, parts))
        omitted = ["the ends of some sentences"] * any(p.endswith(_ELLIPSIS) for p in notes + facts)
        for title, table in self.tables.items():
            n_rows = len(table)
            if self.is_abridged:
                # The closing paragraph takes up to three lines, and a blank one.
                n_lines = _SCREEN_LINES - text.count("\n") - 7
                # A long table leaves a part of the lines to those that follow.
                n_rows = _count_fitting_rows(table, max(n_lines * 3 // 4, min(n_lines, 8)))
            if n_rows:
                text += f"\n\n{title}\n{_format_table(table.head(n_rows))}"
            if n_rows < len(table):
                name = re.split("[:,]", title)[0].lower()
                omitted.append(f"the rest of the {name}" if n_rows else name)
        if omitted:
            closing = f"summary(full=True) and the report also have: {'; '.join(omitted)}."
            text += "\n\n" + textwrap.fill(closing, _WIDTH, max_lines=3, placeholder=_ELLIPSIS)
        # A name or a level must not send control characters to the terminal.
        return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)

    def _repr_html_(self) -> str:
        parts = [f"<strong>{escape(self.title)}</strong>"]
        if self.notes:
            notes = "".join(f"<li>{escape(note)}</li>" for note in sort_notes(self.notes))
            parts.append(f"<p><strong>Cautions</strong></p><ul>{notes}</ul>")
        parts += [f"<div>{escape(fact)}</div>" for fact in self.facts]
        for index, (title, table) in enumerate(self.tables.items()):
            with pd.option_context("display.max_colwidth", None):
                html = table.rename_axis(index=None, columns=None).to_html(border=0)
            heading = f"<strong>{escape(title)}</strong>"
            if self.is_abridged and index > 1:
                parts.append(f"<details><summary>{heading}</summary>{html}</details>")
            else:
                parts.append(f"<p>{heading}</p>{html}")
        # These classes stop MathJax from typesetting text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def sort_notes(notes: Iterable[str]) -> list[str]:
    """Return the warnings first, and otherwise the same order."""
    return sorted(notes, key=lambda note: getattr(note, "severity", None) != "warning")


def _wrap_text(text: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(
        text, _WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False
    )


def _shorten_paragraphs(paragraphs: list[str], n_lines: int) -> list[str]:
    """Cut paragraphs to their first line, from the last one on, until they fit."""
    paragraphs = list(paragraphs)
    for index in reversed(range(len(paragraphs))):
        first, *rest = paragraphs[index].split("\n")
        if rest and "\n".join(paragraphs).count("\n") >= n_lines:
            paragraphs[index] = first + _ELLIPSIS
    return paragraphs


def _format_table(table: pd.DataFrame) -> str:
    text = table.rename_axis(index=None, columns=None).to_string(line_width=120)
    return textwrap.indent(text, "  ")


def _count_fitting_rows(table: pd.DataFrame, n_lines: int) -> int:
    """Return how many leading rows fit in these lines; a wide table takes several for each."""
    counts = range(min(len(table), n_lines), min(len(table), 2) - 1, -1)
    return next((n for n in counts if _format_table(table.head(n)).count("\n") < n_lines), 0)


class ReprMixin(ABC):
    """Implements the text and HTML representations with a brief :class:`Summary`."""

    @abstractmethod
    def create_brief_summary(self) -> Summary: ...

    def __repr__(self) -> str:
        return repr(self.create_brief_summary())

    def _repr_html_(self) -> str:
        return self.create_brief_summary()._repr_html_()


def format_level(level: object) -> str:
    """Return a level as text, without the ".0" that NaN gives to a column of integer codes."""
    return str(level + 0.0).removesuffix(".0") if isinstance(level, float) else str(level)


def format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_estimate_tables(estimates: Iterable[Estimate]) -> dict[str, pd.DataFrame]:
    """Return the estimates as text tables, by title."""
    sections: dict[str, list[Estimate]] = {}
    for estimate in estimates:
        # The explanation of missingness has the table of the predictors' effects.
        if estimate.quantity.role not in (Role.PREDICTOR_EFFECT, Role.MOMENT):
            sections.setdefault(_TITLES.get(estimate.quantity.role, "Profiles"), []).append(
                estimate
            )
    tables = {title: format_estimate_table(section) for title, section in sections.items()}
    if (title := _TITLES[Role.DIRECT_EFFECT]) in tables:
        tables[title] = format_shared_table(sections[title])
    return tables


def format_shared_table(estimates: Sequence[Estimate]) -> pd.DataFrame:
    """Return a text table of estimates that are equal in all clusters."""
    return format_estimate_table(estimates).iloc[:, :1].set_axis(["effect"], axis=1)


def format_estimate_table(estimates: Sequence[Estimate]) -> pd.DataFrame:
    """Return a text table with one row for each estimate and one column for each cluster."""
    labels = deduplicate_labels([_format_label(estimate.quantity) for estimate in estimates])
    return pd.DataFrame(list(map(format_estimate, estimates)), labels).add_prefix("cluster ")


def _format_label(quantity: Quantity) -> str:
    if quantity.role is Role.WEIGHT:
        return quantity.name
    if quantity.role is Role.DIRECT_EFFECT:
        return f"{quantity.column}{' ' * quantity.level.startswith('~')}{quantity.level}"
    if quantity.role is Role.LEVEL_PROBABILITY:
        return f"{quantity.column} = {format_level(quantity.level)}"
    return f"{quantity.column}" + f": {quantity.name}" * quantity.role.is_profile


def format_estimate(estimate: Estimate) -> list[str]:
    """Return each cluster's value and interval, with enough digits to distinguish them."""
    values = [value for value in estimate.value.tolist() if math.isfinite(value)] or [0.0]
    magnitude = max(map(abs, values)) or 1.0
    bounds = zip(estimate.lower.tolist(), estimate.upper.tolist(), strict=True)
    differences = [max(values) - min(values), *(upper - lower for lower, upper in bounds)]
    resolution = min((x for x in differences if x > 0), default=magnitude)
    resolution = max(resolution, min(magnitude / 1e3, 1), magnitude / 1e11)
    decimals = -math.floor(math.log10(max(min(magnitude / 100, resolution / 10), 1e-300)))
    digits = max(3, decimals + 1 + math.floor(math.log10(magnitude)))

    def format_number(value: float) -> str:
        if estimate.quantity.role.is_probability:
            return f"{value:.1%}"
        if 1e-4 < magnitude < 1e9 and abs(value) < 1e9:
            return f"{value:z,.{max(0, decimals)}f}"
        return f"{value:z.{digits - 1}e}" if value else "0"

    rows = zip(estimate.value, estimate.lower, estimate.upper, estimate.undetermined, strict=True)
    return [
        format_number(value)
        + (f" [{format_number(lower)}, {format_number(upper)}]" if math.isfinite(lower) else "")
        + ("†" if undetermined else "")
        for value, lower, upper, undetermined in rows
    ]
