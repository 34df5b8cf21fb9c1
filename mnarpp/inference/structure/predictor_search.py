"""Fitting a specification whose predictors of missingness are left to the data."""

from dataclasses import replace

from mnarpp.inference.em.effort import ProvisionalStarts
from mnarpp.inference.em.estimation import fit_table, start_from_fits
from mnarpp.inference.em.provisional import refit_provisionally
from mnarpp.inference.structure.predictor_selection import Graph, PredictorSelector
from mnarpp.results.fit import Fit

_N_MCAR_STARTS = 8
_MAX_PRUNING_ROUNDS = 4


class PredictorSearch:
    """Alternates between fitting a mixture and pruning its predictors, from a fit without any."""

    def __init__(self, basic: Fit, selector: PredictorSelector, progress: bool) -> None:
        self.basic, self.selector, self.progress = basic, selector, progress
        spec = basic.spec
        mechanism = spec.resolved_mechanism
        #: Whether the mask and the values are separate factors of the likelihood.
        self.is_separable = not mechanism.is_informative or not (
            spec.n_clusters > 1 or mechanism.has_slopes
        )

    def find_best_fit(self) -> Fit:
        """Select by warm starts alone. The result is the basic fit itself if nothing gains."""
        graph, basic = self.selector.marginal_graph, self.basic
        if self.is_separable:
            fit = self._fit_graph(self.selector.select_without_clusters(), basic)
            return _copy_start_record(fit, basic)
        # The basic model's clusters can imitate the predictors, which MCAR's cannot.
        mcar_spec = replace(basic.spec, mechanism="MCAR")
        starts = ProvisionalStarts()
        mcar = fit_table(mcar_spec, basic.table, "map", _N_MCAR_STARTS, basic.seed, False, starts)
        options = [basic]
        for start in (basic, mcar):
            if pruned := self._prune_graph(graph, start):
                options.append(self._refine_graph(pruned, self._fit_graph(pruned, start)))
            elif self._get_sort_key(basic) < self._get_sort_key(mcar, -self.selector.marginal_gain):
                # The clusters leave no dependence, and explain the mask better than predictors.
                break
        best = min(options, key=self._get_sort_key)
        is_better = self._get_sort_key(best) < self._get_sort_key(basic, -0.1)
        return best if best.structure.mask_edges or is_better else basic

    def restart_fit(self, fit: Fit, n_starts: int) -> Fit:
        """Add random starts with the fit's predictors, if those can change the clusters."""
        if self.is_separable:
            return fit
        starts = start_from_fits(fit)
        return refit_provisionally(fit, fit.space.spec, n_starts, starts, self.progress)

    def revise_predictors(self, fit: Fit) -> Fit:
        """Select again, for a fit whose clusters may have changed."""
        if self.is_separable:
            return fit
        graph = self._prune_graph(self.selector.marginal_graph, fit)
        if set(self.selector.list_edges(graph)) == set(fit.structure.mask_edges):
            return fit
        revised = self._refine_graph(graph, self._fit_graph(graph, fit))
        return min(fit, _copy_start_record(revised, fit), key=self._get_sort_key)

    def _fit_graph(self, graph: Graph, start: Fit) -> Fit:
        """Fit these predictors from ``start``, whose shapes are kept."""
        structure = start.structure.replace_edges(self.selector.list_edges(graph))
        spec = replace(self.basic.spec, structure=structure)
        return refit_provisionally(self.basic, spec, 0, start_from_fits(start), self.progress)

    def _get_sort_key(self, fit: Fit, shift: float = 0.0) -> tuple[bool, float]:
        penalty = self.selector.choice_penalty * len(fit.structure.mask_edges)
        return bool(fit.collapsed), fit.bic + penalty + shift

    def _prune_graph(self, graph: Graph, fit: Fit) -> Graph:
        return self.selector.prune_graph(graph, fit.compute_responsibilities(self.selector.table))

    def _refine_graph(self, graph: Graph, fit: Fit) -> Fit:
        for _ in range(_MAX_PRUNING_ROUNDS):
            if (pruned := self._prune_graph(graph, fit)) == graph:
                break
            graph, fit = pruned, self._fit_graph(pruned, fit)
        return self._prune_against_slopes(graph, fit) if fit.space.has_slopes else fit

    def _prune_against_slopes(self, graph: Graph, fit: Fit) -> Fit:
        """Drop the predictors of a column whose slope explains as much, as when they correlate."""
        for j in list(graph):
            reduced = {other: own for other, own in graph.items() if other != j}
            trial = self._fit_graph(reduced, fit)
            if self._get_sort_key(trial) < self._get_sort_key(fit):
                graph, fit = reduced, trial
        return fit


def _copy_start_record(fit: Fit, source: Fit) -> Fit:
    """Return a warm-started fit with the record of the random starts behind it."""
    fit = replace(fit, n_starts=source.n_starts, n_starts_at_best=source.n_starts_at_best)
    return replace(fit, notes=source.notes, rivals=source.rivals)
