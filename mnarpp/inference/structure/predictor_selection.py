"""Selecting the predictors of missingness by BIC: forward without clusters, then backward with."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse

from mnarpp.data.subsampling import sample_stratified_rows
from mnarpp.data.table import EncodedTable
from mnarpp.inference.structure.mask_regression import MaskRegression, fit_mask_regression
from mnarpp.model.predictors import Predictor
from mnarpp.parallel import raise_if_cancelled
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import MaskEdge, Structure

MAX_PREDICTORS = 10
#: Larger tables are sampled, and then have the power of their sample.
_MAX_ROWS, _MAX_CELLS, _MIN_ROWS = 50_000, 2_000_000, 2_000
#: A candidate gets an exact fit if its score statistic is this share of its penalty.
_MIN_SCORE_SHARE = 0.6
_N_EXACT_FITS = 2
#: A removal gets an exact fit if its Wald statistic is under this multiple of the penalty saved.
_MAX_WALD_RATIO = 2.0
#: Smaller memberships are dropped from the regressions, which skip weights of 0.
_MIN_MEMBERSHIP = 1e-4

#: The predictors of each column that has any, by the column's index.
type Graph = Mapping[int, tuple[Predictor, ...]]


class PredictorSelector:
    """Selects for any specification with this link, priors and ignorable columns."""

    def __init__(self, spec: Mixture, table: EncodedTable, seed: int) -> None:
        schema, self.spec = table.schema, spec
        n_rows = min(_MAX_ROWS, max(_MAX_CELLS // len(schema.columns), _MIN_ROWS))
        self.log_size = math.log(table.total_weight)
        scale = table.effective_weights.sum() / table.total_weight
        if table.n_rows > n_rows:
            scale = min(scale, n_rows / table.total_weight)
            table = sample_stratified_rows(table, n_rows, np.random.default_rng(seed))
        self.table, self.row_weights = table, scale * table.row_weights
        self.missing_counts = table.row_weights @ table.substituted.missing
        self.targets = [j for j in schema.incomplete.tolist() if not self._is_ignorable(j)]
        candidates = [Predictor(column, None, True) for column in schema.covariates]
        for j, column in enumerate(schema.columns):
            if not (column.incomplete and self._is_ignorable(j)):
                candidates += [Predictor(column, j, True), Predictor(column, j, False)]
        # Sorting by name makes ties independent of the order of the columns.
        candidates.sort(key=lambda predictor: str(predictor.column.name))
        self.candidates = [p for p in candidates if p.n_terms > p.column.incomplete * p.uses_value]
        #: What a predictor pays, beyond BIC, for having been chosen among the candidates.
        self.choice_penalty = 2 * math.log(max(len(self.candidates), 1))
        fits, deviance_gain = self._select_forward()
        #: The predictors without clusters, and by how much they lower the penalized BIC.
        self.marginal_graph: Graph = {
            j: fit.predictors for j, fit in fits.items() if fit.predictors
        }
        penalty = sum(map(self._compute_penalty, self.marginal_graph.values()))
        self.marginal_gain = deviance_gain / scale - penalty

    def _is_ignorable(self, column_index: int) -> bool:
        return self.table.schema.columns[column_index].name in self.spec.ignorable

    def list_edges(self, graph: Graph) -> list[MaskEdge]:
        return [
            MaskEdge(self.table.schema.columns[j].name, p.column.name, p.uses_value)
            for j in sorted(graph)
            for p in graph[j]
        ]

    def _compute_penalty(self, predictors: Sequence[Predictor]) -> float:
        return sum(p.n_terms * self.log_size + self.choice_penalty for p in predictors)

    def _compute_criterion(self, regression: MaskRegression) -> float:
        return regression.deviance + self._compute_penalty(regression.predictors)

    def _select_forward(self) -> tuple[dict[int, MaskRegression], float]:
        """Return regressions without clusters, and the deviance that their predictors explain.

        The predictor with the largest gain enters first, unless it closes a cycle.
        """
        if not self.targets or not self.candidates:
            return {}, 0.0
        weights, screen = (
            self.row_weights[:, None].copy(),
            _ScoreScreen(self.candidates, self.table),
        )
        penalties = np.array([self._compute_penalty([p]) for p in self.candidates])
        n_columns, names = len(self.table.schema.columns), self.table.schema.names
        # Covariates share one further node, which nothing predicts.
        sources = np.array(
            [n_columns if p.column_index is None else p.column_index for p in self.candidates]
        )
        uses_value = np.array([p.uses_value for p in self.candidates])
        # Two indicators predict each other equally well. Pointing to the column that is missing
        # more often gives monotone dropout its own order.
        order = sorted(
            range(n_columns), key=lambda j: (round(self.missing_counts[j], 6), str(names[j]))
        )
        ranks = np.append(np.argsort(order), 0)
        reaches = np.eye(n_columns + 1, dtype=bool)

        def propose_addition(j: int, current: MaskRegression) -> tuple[float, MaskRegression]:
            raise_if_cancelled()
            scores = screen.compute_scores(current.row_terms)
            is_allowed = ~reaches[j, sources] & (uses_value | (ranks[sources] < ranks[j]))
            is_allowed &= (scores > _MIN_SCORE_SHARE * penalties) & (
                len(current.predictors) < MAX_PREDICTORS
            )
            indices = np.flatnonzero(is_allowed)
            best, ranked = (
                current,
                indices[np.argsort((penalties - scores)[indices].round(6), kind="stable")],
            )
            for index in ranked[:_N_EXACT_FITS]:
                added = self.candidates[index]
                others = [p for p in current.predictors if p.column.name != added.column.name]
                trial = fit_mask_regression(
                    self.spec, self.table, j, [*others, added], weights, current
                )
                if self._compute_criterion(trial) < self._compute_criterion(best) - 1e-6:
                    best = trial
            return round(self._compute_criterion(current) - self._compute_criterion(best), 6), best

        fits, proposals = {}, {}
        for j in sorted(self.targets, key=ranks.__getitem__):
            fits[j] = fit_mask_regression(self.spec, self.table, j, [], weights)
            proposals[j] = propose_addition(j, fits[j])
        null_deviance = sum(fit.deviance for fit in fits.values())
        while (proposal := proposals[j := max(proposals, key=lambda j: proposals[j][0])])[0] > 0:
            source = proposal[1].predictors[-1].column_index
            if source is None or not reaches[j, source]:
                fits[j] = proposal[1]
                if source is not None:
                    reaches[reaches[:, source]] |= reaches[j]
            proposals[j] = propose_addition(j, fits[j])
        return fits, null_deviance - sum(fit.deviance for fit in fits.values())

    def select_without_clusters(self, clustered: Structure | None = None) -> Graph:
        """Return the predictors for a model without cluster effects.

        ``clustered`` is the structure of a model with them. A numeric column whose value it does
        not need is a proxy for the cluster, and is left out: with such proxies one Gaussian can
        imitate overlapping clusters that differ in their missingness.
        """
        graph, names = dict(self.marginal_graph), self.table.schema.names
        if clustered is not None:
            edges = set(clustered.mask_edges)
            for j, predictors in self.marginal_graph.items():
                reduced = (
                    p._replace(uses_value=(names[j], p.column.name, True) in edges)
                    if p.is_numeric and p.column_index is not None
                    else p
                    for p in predictors
                )
                graph[j] = tuple(p for p in reduced if p.n_terms)
        return self.prune_graph(graph, np.ones((self.table.n_rows, 1)))

    def prune_graph(self, graph: Graph, responsibilities: np.ndarray) -> Graph:
        """Drop what the clusters explain, given the (row, cluster) memberships of ``table``."""
        weights = np.where(responsibilities < _MIN_MEMBERSHIP, 0.0, responsibilities)
        weights = np.ascontiguousarray(weights * self.row_weights[:, None])
        return {
            j: kept for j, own in graph.items() if (kept := self._prune_column(j, own, weights))
        }

    def _prune_column(
        self, j: int, predictors: tuple[Predictor, ...], weights: np.ndarray
    ) -> tuple[Predictor, ...]:
        empty = fit_mask_regression(self.spec, self.table, j, [], weights)
        current = fit_mask_regression(self.spec, self.table, j, predictors, weights, empty)
        # No subset gains more than the whole set, or pays less than one term.
        while empty.deviance - current.deviance > self.log_size + self.choice_penalty:
            raise_if_cancelled()
            penalty = self._compute_penalty(current.predictors)
            trials = (
                fit_mask_regression(self.spec, self.table, j, reduced, weights, current)
                for reduced in _iterate_reductions(current.predictors)
                if current.compute_wald_statistic(reduced)
                < _MAX_WALD_RATIO * (penalty - self._compute_penalty(reduced))
            )
            best = min(trials, key=self._compute_criterion, default=current)
            if not self._compute_criterion(best) < self._compute_criterion(current):
                is_useful = self._compute_criterion(current) < empty.deviance
                return current.predictors if is_useful else ()
            current = best
        return ()


def _iterate_reductions(predictors: tuple[Predictor, ...]) -> Iterator[tuple[Predictor, ...]]:
    """Yield the predictors without one of them, or with only the indicator of one."""
    for index, predictor in enumerate(predictors):
        before, after = predictors[:index], predictors[index + 1 :]
        yield *before, *after
        if predictor.uses_value and predictor.column.incomplete:
            yield *before, predictor._replace(uses_value=False), *after


class _ScoreScreen:
    """Approximate score statistics of all candidates, from one sparse (term, row) matrix."""

    def __init__(self, candidates: Sequence[Predictor], table: EncodedTable) -> None:
        parts, rows = [], np.arange(table.n_rows)
        self.starts = np.cumsum([0, *(predictor.n_terms for predictor in candidates)])
        for predictor, start in zip(candidates, self.starts, strict=False):
            indices, values = predictor.encode_terms(predictor.get_cells(table))
            is_entry = values != 0
            parts.append((values[is_entry], start + indices[is_entry], rows[is_entry]))
        values, terms, rows = map(np.concatenate, zip(*parts, strict=True))
        self.terms = sparse.csr_array((values, (terms, rows)), (self.starts[-1], table.n_rows))
        self.squares = self.terms**2

    def compute_scores(self, row_terms: np.ndarray) -> np.ndarray:
        """Sum over each candidate's terms, adjusting for the intercept but not for other terms."""
        gradients, curvatures = row_terms
        means = self.terms @ curvatures / curvatures.sum()
        variances = self.squares @ curvatures - means**2 * curvatures.sum()
        scores = (self.terms @ gradients - means * gradients.sum()) ** 2 / (variances + 0.1)
        return np.add.reduceat(scores, self.starts[:-1])
