"""Predictive checks of the observed values and of the missingness mask."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from mnarpp.analysis.dependence import dependence
from mnarpp.data.censoring import ABOVE, BELOW
from mnarpp.data.subsampling import sample_stratified_rows
from mnarpp.data.table import EncodedTable
from mnarpp.data.transforms import IDENTITY
from mnarpp.exceptions import InputError
from mnarpp.messages import Message, Option, create_info
from mnarpp.model.generation import sample_rows
from mnarpp.results.parametric import ParametricResult
from mnarpp.results.summary import ReprMixin, Summary
from mnarpp.validation import resolve_seed, validate_integer

_MAX_ROWS = 20_000
#: Pairs are checked among this many columns, those with the highest missing rates.
_MAX_PAIRED_COLUMNS = 40
MASK_CHECKS = ("missing rate", "gaps per row", "missing together")


@dataclass(frozen=True, eq=False, repr=False)
class Checks(ReprMixin):
    """Statistics of the table, compared with those of replicates sampled from the model.

    Attributes
    ----------
    table
        One row for each statistic: its ``check``, ``column`` and ``detail`` (another column, a
        level or a number of missing values), the ``observed`` value, the ``expected`` one with a
        95% interval, the standardized difference ``z``, and whether that is ``flagged`` as
        significant after Bonferroni correction.
    dependence
        The output of :func:`dependence`.
    """

    table: pd.DataFrame
    dependence: pd.DataFrame

    @property
    def notes(self) -> tuple[Message, ...]:
        """One note for each type of misfit."""
        flagged, texts = self._flagged, {}
        rates, rows, pairs = (flagged[flagged["check"] == check] for check in MASK_CHECKS)
        if columns := rates["column"].tolist():
            texts["missing_rate_misfit"] = (
                t"The model does not reproduce the missing rate of {columns:list:6}: use a "
                t"mechanism with an intercept for each column."
            )
        if len(pairs):
            column, other = pairs.iloc[0][["column", "detail"]]
            texts["joint_missingness_misfit"] = (
                t"Columns are missing together more or less often than the model allows, in "
                t"{_format_pair_count(len(pairs))} and most of all {column!r} and {other!r}. If "
                t"they are measured together, list them as {Option('ignorable')}."
            )
        elif len(rows):
            texts["missing_count_misfit"] = (
                t"The model does not reproduce the number of missing values per row."
            )
        if columns := flagged.loc[~flagged["check"].isin(MASK_CHECKS), "column"].unique().tolist():
            texts["shape_misfit"] = (
                t"The model does not reproduce the shape of {columns:list:6}: try another kind, "
                t"or more clusters."
            )
        if len(dependent := self.dependence[self.dependence["flagged"]]):
            column, other, strength = dependent.iloc[0][["column", "other", "strength"]]
            texts["local_dependence"] = (
                t"Columns that the model takes as independent within clusters are related, in "
                t"{_format_pair_count(len(dependent))} and most of all {column!r} and {other!r} "
                t"(strength {strength:.2f}). Extra clusters may be compensating for that."
            )
        return tuple(create_info(text, code) for code, text in texts.items())

    @property
    def _flagged(self) -> pd.DataFrame:
        """The flagged statistics, by decreasing absolute ``z``."""
        flagged = self.table[self.table["flagged"]].drop(columns="flagged")
        return flagged.sort_values("z", key=abs, ascending=False, kind="stable")

    def create_brief_summary(self) -> Summary:
        largest = self._flagged.head(10)
        largest = largest.map(
            lambda x: f"{x:.3g}" if isinstance(x, float) else "" if x is None else x
        )
        tables = {"Furthest from the model": largest.set_index("check")} if len(largest) else {}
        facts = [f"Flagged: {len(self._flagged)} of {len(self.table)} statistics."]
        if len(self.dependence):
            dependent, tested = (
                self.dependence["flagged"].sum(),
                _format_pair_count(len(self.dependence)),
            )
            facts.append(f"Related within clusters: {dependent} of {tested} of columns.")
        return Summary("Predictive checks", tuple(facts), tables, self.notes)


def _format_pair_count(n: int) -> str:
    return f"{n} pair{'s' * (n != 1)}"


def _find_innermost_limits(table: EncodedTable) -> tuple[Any, Any]:
    """Return the (column,) bounds between which no cell of the table is censored."""
    if table.censoring is None:
        return -np.inf, np.inf
    limits, signs = table.censoring
    return (
        limits.max(axis=0, where=signs == BELOW, initial=-np.inf),
        limits.min(axis=0, where=signs == ABOVE, initial=np.inf),
    )


def check(result: ParametricResult, *, n_replicates: int = 200, seed: int | None = None) -> Checks:
    """Compare the table with replicates from a Posterior, or from a Fit's point estimate.

    The mask is checked by each column's missing rate, the number of missing values per row and the
    pairs of jointly missing columns (the last two exclude ignorable columns); the observed values
    by their level shares, or their mean, standard deviation and 5%, 50% and 95% quantiles. A table
    of over 20,000 rows is checked on a sample of that size. In the table and the replicates alike,
    a censored column's values are clipped to its innermost limits.
    """
    if not isinstance(result, ParametricResult):
        raise InputError(
            "Predictive checks need a Fit or a Posterior. mp.dependence takes any result.",
            "invalid_result",
        )
    n_replicates = validate_integer("n_replicates", n_replicates, 20, 100_000)
    rng = np.random.default_rng(result.seed if seed is None else resolve_seed(seed))
    table, draws = result.table, result.parameter_draws.thin_draws(n_replicates)
    if table.weighting or table.n_rows > _MAX_ROWS:
        table = sample_stratified_rows(table, min(round(table.total_weight), _MAX_ROWS), rng)
    limits, table = _find_innermost_limits(table), table.substituted
    statistics = _Statistics(table, result.ignorable_columns)
    observed, replicated = statistics.compute_values(table.values.clip(*limits), table.missing), []
    for replicate in range(n_replicates):
        draw = replicate % len(draws)
        parameters, log_weights = draws.get_parameters(draw), draws.compute_log_weights(draw, table)
        values, missing, _ = sample_rows(draws.space, parameters, log_weights, table, rng)
        replicated.append(statistics.compute_values(values.clip(*limits), missing))

    frame = pd.DataFrame(statistics.labels, columns=["check", "column", "detail"], dtype=object)
    replicates = pd.DataFrame(replicated)
    # Square roots make rare counts nearly normal, with a standard deviation of at least a half.
    is_share = frame["check"].isin([*MASK_CHECKS, "level share"]).to_numpy()
    stacked = np.vstack([observed, replicates])
    stacked[:, is_share] = np.arcsin(np.sqrt(stacked[:, is_share])) * np.sqrt(table.n_rows)
    stabilized = pd.DataFrame(stacked[1:])
    z = np.nan_to_num(
        (stacked[0] - stabilized.mean())
        / np.maximum(stabilized.std(), np.where(is_share, 0.5, statistics.resolution))
    )
    for name, numbers in [
        ("observed", observed),
        ("expected", replicates.median()),
        ("lower", replicates.quantile(0.025)),
        ("upper", replicates.quantile(0.975)),
    ]:
        frame[name] = [
            t.untransform_values(x) for t, x in zip(statistics.transforms, numbers, strict=True)
        ]
    frame["z"], frame["flagged"] = z, 2 * ndtr(-np.abs(z)) * len(z) < 0.01
    return Checks(frame, dependence(result))


class _Statistics:
    """Computes a fixed list of statistics on any table with the same schema."""

    def __init__(self, table: EncodedTable, ignorable: tuple[Any, ...]) -> None:
        schema, names, rates = table.schema, table.schema.names, table.missing.mean(axis=0)
        self.schema = schema
        # Joint missingness of ignorable columns is not checked, since no cluster depends on it.
        self.informative = np.array(
            [j for j in schema.incomplete if names[j] not in ignorable], int
        )
        self.paired = np.sort(
            self.informative[np.argsort(-rates[self.informative])[:_MAX_PAIRED_COLUMNS]]
        )
        self.pairs = np.triu_indices(len(self.paired), 1)
        n_missing = table.missing[:, self.informative].sum(axis=1)
        self.max_missing = int(np.quantile(n_missing, 0.99)) + 1 if len(self.informative) else -1
        self.labels: list[tuple[str, Any, Any]] = [
            ("missing rate", names[j], None) for j in schema.incomplete
        ]
        self.labels += [
            ("gaps per row", None, f"{n}{'+' * (n == self.max_missing)}")
            for n in range(self.max_missing + 1)
        ]
        self.labels += [
            ("missing together", names[self.paired[a]], names[self.paired[b]])
            for a, b in zip(*self.pairs, strict=True)
        ]
        #: For each statistic: the transform to invert for display, and the minimum sd in ``z``.
        self.transforms, self.resolution = [IDENTITY] * len(self.labels), [0.0] * len(self.labels)
        for column in schema.columns:
            suffix = f" of {label}" if (label := column.transform.label) else ""
            if column.levels:
                added = [("level share", level, IDENTITY, 0.0) for level in column.levels]
            else:
                added = [
                    (f"{name}{suffix}", None, IDENTITY, 1e-9 * column.scale)
                    for name in ("mean", "sd")
                ]
                added += [
                    (f"{point}% point", None, column.transform, column.resolution / 2)
                    for point in (5, 50, 95)
                ]
            for name, detail, transform, resolution in added:
                self.labels.append((name, column.name, detail))
                self.transforms.append(transform)
                self.resolution.append(resolution)

    def compute_values(self, values: np.ndarray, missing: np.ndarray) -> np.ndarray:
        n_rows, paired = len(values), missing[:, self.paired].astype(np.float32)
        parts = [missing[:, self.schema.incomplete].mean(axis=0)]
        if self.max_missing >= 0:
            n_missing = np.minimum(missing[:, self.informative].sum(axis=1), self.max_missing)
            parts.append(np.bincount(n_missing, minlength=self.max_missing + 1) / n_rows)
        parts.append((paired.T @ paired)[self.pairs].astype(float) / n_rows)
        for j, column in enumerate(self.schema.columns):
            cells = values[~missing[:, j], j]
            if column.levels:
                parts.append(
                    np.bincount(cells.astype(int), minlength=len(column.levels))
                    / max(len(cells), 1)
                )
            elif len(cells):
                points = np.sort(cells)[(np.array([0.05, 0.5, 0.95]) * len(cells)).astype(int)]
                parts.append(np.array([cells.mean(), cells.std(), *points]))
            else:
                parts.append(np.full(5, np.nan))
        return np.concatenate(parts)
