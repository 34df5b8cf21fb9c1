"""A search whose structures are selected in a few pilot candidates, and shared with the others."""

import math
from dataclasses import replace
from itertools import groupby
from typing import Any

from mnarpp.inference.structure.extension_search import has_open_extensions
from mnarpp.inference.structure.trials import DECISIVE_GAIN
from mnarpp.model.space import ParameterSpace
from mnarpp.model_selection.candidates import Task
from mnarpp.model_selection.grid_search import MAX_ROUNDS
from mnarpp.model_selection.racing_search import RacingSearch
from mnarpp.results.fit import Fit
from mnarpp.spec.mechanism import EFFECTS, Mechanism
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import MaskEdge, Structure, is_auto

#: Pilots first get this share of the random starts; those that can win then get them all.
_PILOT_START_SHARE = 0.25
_N_LEADERS = 3


def _has_only_cluster_effects(spec: Mixture) -> bool:
    mechanism = spec.resolved_mechanism
    return spec.n_clusters > 1 and mechanism.is_informative and not mechanism.has_slopes


def _count_effects(spec: Mixture) -> int:
    return len(EFFECTS[spec.resolved_mechanism.intercept])


def _get_extensions(structure: Structure) -> tuple[Any, ...]:
    return structure.transforms, structure.n_scales - 1, structure.direct_effects


class PilotSearch(RacingSearch):
    """One pilot for each number of clusters and covariance; the other mechanisms start from it.

    Pilots are fitted from few clusters to many. Each is first screened, from the splits of a
    smaller fit and with its structure, and only selects its own structure if it can then win. A
    candidate with slopes is its own pilot.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._n_first_starts = max(round(self.n_starts * _PILOT_START_SHARE), min(self.n_starts, 5))
        self._pilots: dict[Mixture, Mixture] = {}
        #: The candidates that have had all their random starts.
        self._restarted: set[Mixture] = set()

    def fit_candidates(self, specs: list[Mixture]) -> None:
        self._pilots |= {spec: self._find_pilot(spec) for spec in specs}
        pilots = [spec for spec in specs if self._pilots[spec] == spec]
        for _, level in groupby(pilots, lambda spec: spec.n_clusters):
            self._fit_level(list(level))
        self._assign_unclustered_edges(pilots)
        # On a large table the starts are spent once, when the best mechanism is known.
        self._refine_pilots(pilots, restarts=not self.is_large)
        self._drop_explained_effects(pilots)
        self._fit_followers([spec for spec in specs if spec not in pilots])
        for _ in range(MAX_ROUNDS):
            contenders = self._take_contenders(self._find_mechanism_contenders())
            if not contenders:
                return
            tasks = {spec: self.create_refit_task(spec, self.n_starts) for spec in contenders}
            counts = {spec.n_clusters for spec in contenders}
            improved = self.run_tasks(tasks)
            self.share_optima(
                improved, [s for s in self.find_contenders() if s.n_clusters in counts]
            )

    def _fit_level(self, pilots: list[Mixture]) -> None:
        """Fit the pilots of one number of clusters."""
        tasks = {}
        for spec in pilots:
            if reason := self.options.skips_candidates and self._find_skip_reason(spec):
                self.skip_candidate(spec, reason)
            elif parent := self._find_parent(spec):
                screened = replace(spec, structure=self._inherit_structure(spec, parent))
                tasks[spec] = Task(screened, self._n_first_starts, parent=parent.detach_table())
            else:
                tasks[spec] = self._create_selection_task(spec)
        self.run_tasks(tasks)
        if self.options.is_automatic:
            self._select_structures([spec for spec, task in tasks.items() if task.parent])

    def _select_structures(self, screened: list[Mixture]) -> None:
        """Let those of these pilots that can win select their own structures, in independent fits.

        On a large table, only the leading ones revise the structure that they inherited, and only
        contenders that it may have misled also get an independent fit.
        """
        deficits, contenders = self.compute_deficits(), self.find_contenders()
        # The inherited extensions may all be superfluous.
        costs = {spec: self._compute_extension_cost(spec) for spec in deficits if spec in screened}
        near = [spec for spec, cost in costs.items() if spec in self.find_contenders(cost)]
        independent, revisions = near + [spec for spec in screened if spec not in costs], {}
        if self.is_large and costs:
            near = [spec for spec in near if deficits[spec] < deficits[near[0]] + self.margin]
            independent = [spec for spec in near if costs[spec] and spec in contenders]
            for spec in near:
                requested = self._get_requested_structure(spec)
                revisions[spec] = self.create_refit_task(spec, 0)._replace(requested=requested)
        self.run_tasks(revisions, {spec: self._create_selection_task(spec) for spec in independent})

    def _compute_extension_cost(self, spec: Mixture) -> float:
        """Return what a candidate's selected structure adds to its BIC's penalty."""
        n_extra = self.fits[spec].n_parameters - ParameterSpace(spec, self.table.schema).size
        return n_extra * math.log(self.table.total_weight)

    def _find_skip_reason(self, spec: Mixture) -> str | None:
        n_columns, n_rows = len(self.table.schema.continuous), self.table.total_weight
        if spec.covariance == "full" and 1 < spec.n_clusters > n_rows / (n_columns + 1):
            return "too few rows for each cluster's covariance matrix"
        chain = [
            other
            for other, pilot in self._pilots.items()
            if other == pilot and other.covariance == spec.covariance and other in self.fits
        ]
        if not self.can_chain_win(chain, self.specs[-1].n_clusters):
            return f"K={chain[-1].n_clusters} is too far behind the best"
        return None

    def _find_parent(self, spec: Mixture) -> Fit | None:
        """Return a fit with the next smaller number of clusters, for a pilot without slopes.

        It has the structure of the best such fit, and if possible the pilot's covariance.
        """
        smaller = [
            self.fits[other]
            for other in self.compute_deficits()
            if other.n_clusters < spec.n_clusters and not other.resolved_mechanism.has_slopes
        ]
        if not smaller or spec.resolved_mechanism.has_slopes:
            return None
        best = max(smaller, key=lambda fit: fit.spec.n_clusters)
        key = best.spec.n_clusters, best.structure, spec.covariance
        own = (f for f in smaller if (f.spec.n_clusters, f.structure, f.spec.covariance) == key)
        return next(own, best)

    def _inherit_structure(self, spec: Mixture, parent: Fit) -> Structure:
        if self.selector and _has_only_cluster_effects(spec) > _has_only_cluster_effects(
            parent.spec
        ):
            edges = self.selector.list_edges(self.selector.marginal_graph)
            return parent.structure.replace_edges(edges)
        return parent.structure

    def _create_selection_task(self, spec: Mixture) -> Task:
        structure = self._get_requested_structure(spec)
        return Task(replace(spec, structure=structure), self._n_first_starts)

    def _get_requested_structure(self, spec: Mixture) -> Structure:
        """Return the structure to select. Pilots without cluster effects select no predictors."""
        structure = spec.resolved_structure
        if not self._shares_unclustered_edges(spec):
            return structure
        # Those edges depend on the fits with cluster effects, if there are to be any.
        is_deferred = any(map(_has_only_cluster_effects, self.specs))
        return structure.replace_edges(() if is_deferred else self._select_unclustered_edges())

    def _shares_unclustered_edges(self, spec: Mixture) -> bool:
        has_own = _has_only_cluster_effects(spec) or spec.resolved_mechanism.has_slopes
        return self.selector is not None and not has_own

    def _assign_unclustered_edges(self, pilots: list[Mixture]) -> None:
        specs = [s for s in pilots if s in self.fits and self._shares_unclustered_edges(s)]
        edges, tasks = self._select_unclustered_edges() if specs else [], {}
        for spec in specs:
            if set(edges) != set((structure := self.fits[spec].structure).mask_edges):
                revised = replace(spec, structure=structure.replace_edges(edges))
                tasks[spec] = Task(revised, 0, [self.fits[spec].detach_table()])
        self.run_tasks(tasks)

    def _refine_pilots(self, pilots: list[Mixture], restarts: bool) -> None:
        """Give the leading pilots all their starts, and offer the best one's extensions."""
        pilots, offered = [spec for spec in pilots if spec in self.fits], set()
        improved = set(pilots)
        for _ in range(MAX_ROUNDS if pilots else 0):
            ranked, near = self.rank_candidates(), self.find_contenders()
            # The predictors stay as they are.
            requested = pilots[0].resolved_structure.replace_edges(())
            is_open = has_open_extensions(requested, self.table.schema)
            leading = self._find_leaders(ranked) if restarts else []
            contenders = self._take_contenders([spec for spec in leading if spec in pilots])
            best = self.fits[ranked[0]]
            extensions = _get_extensions(best.structure)
            # A pilot can be far behind only for having missed a contender's partition.
            tasks, near_counts = {}, {spec.n_clusters for spec in near}
            for spec in reversed(pilots):
                is_open_count = spec.n_clusters in near_counts
                starts = self.select_warm_starts(spec, improved) if is_open_count else []
                task = self.create_refit_task(spec, self.n_starts * (spec in contenders), starts)
                is_offered = (
                    is_open
                    and any(extensions)
                    and extensions != _get_extensions(self.fits[spec].structure)
                    and (spec, extensions) not in offered
                    and (spec in near or not self.is_large)
                )
                if spec in contenders:
                    tasks[spec] = task._replace(requested=requested if is_open else None)
                elif is_offered:
                    offered.add((spec, extensions))
                    tasks[spec] = task._replace(requested=requested, donor=best.detach_table())
                elif starts:
                    tasks[spec] = task
            if not tasks:
                return
            improved = self.run_tasks(tasks)

    def _fit_followers(self, followers: list[Mixture]) -> None:
        """Fit the candidates that are not pilots, each from its pilot's optimum.

        If candidates may be skipped, the contenders' mechanisms come first. Another pilot must be a
        contender after the most that a mechanism has gained over one, doubled, or halved if a loss.
        """
        edges = self._select_unclustered_edges()
        gains: dict[Any, float] = {}
        while followers:
            near = {m: self.find_contenders(max(2 * gain, gain / 2)) for m, gain in gains.items()}
            contenders, tasks = self.find_contenders(), {}
            for spec in reversed(followers):
                pilot = self.fits.get(self._pilots[spec])
                is_near = self._pilots[spec] in near.get(spec.mechanism, contenders)
                if self.options.skips_candidates and not is_near:
                    continue
                structure = pilot.structure if pilot else spec.resolved_structure
                if self._shares_unclustered_edges(spec):
                    structure = structure.replace_edges(edges)
                starts = [pilot.detach_table()] if pilot else []
                n_starts = 0 if pilot else self._n_first_starts
                tasks[spec] = Task(replace(spec, structure=structure), n_starts, starts)
            if not tasks:
                break
            self.run_tasks(tasks)
            followers, deficits = [s for s in followers if s not in tasks], self.compute_deficits()
            for spec in (s for s in tasks if s in deficits and self._pilots[s] in deficits):
                gain = deficits[self._pilots[spec]] - deficits[spec]
                gains[spec.mechanism] = max(gain, gains.get(spec.mechanism, gain))
        for spec in followers:
            source = self._pilots[spec]
            reason = f"it cannot win with {source.resolved_mechanism.name}"
            self.skip_candidate(spec, self.skip_reasons.get(source, reason))

    def _drop_explained_effects(self, pilots: list[Mixture]) -> None:
        """Refit without direct effects where one more cluster explains the dependence better.

        ICL charges for overlapping clusters but not for the effects that imitate them.
        """
        usable = [f for s in self.specs if (f := self.fits.get(s)) and not f.collapsed]
        usable.sort(key=lambda fit: fit.bic, reverse=True)
        leaders, tasks = {fit.spec.n_clusters: fit for fit in usable}, {}
        near = self.find_contenders()
        for spec in pilots:
            fit, larger = self.fits.get(spec), leaders.get(spec.n_clusters + 1)
            if (
                fit
                and (spec in near or not self.is_large)
                and fit.structure.direct_pairs
                and is_auto(spec.resolved_structure.direct_effects)
                and larger
                and not larger.structure.direct_pairs
                and larger.bic + DECISIVE_GAIN < leaders.get(spec.n_clusters, fit).bic
            ):
                plain = replace(spec, structure=replace(fit.structure, direct_effects=None))
                n_starts = self.n_starts if spec in near else self._n_first_starts
                tasks[spec] = Task(plain, n_starts, [self.fits.pop(spec).detach_table()])
        self.run_tasks(tasks)

    def _take_contenders(self, specs: list[Mixture]) -> list[Mixture]:
        """Return the contenders that have not had all their starts, and mark them."""
        near, ranked = self.find_contenders(), self.rank_candidates()
        # A screening that missed a cluster can be any distance behind.
        near += [spec for spec in ranked if spec.n_clusters == ranked[0].n_clusters + 1][:1]
        contenders = [s for s in dict.fromkeys(specs) if s in near and s not in self._restarted]
        self._restarted.update(contenders)
        return contenders

    def _find_leaders(self, ranked: list[Mixture]) -> list[Mixture]:
        return ranked[:_N_LEADERS] + self._find_adjacent_leaders(ranked)

    def _find_adjacent_leaders(self, ranked: list[Mixture], centre: int = 0) -> list[Mixture]:
        """Return the first of ``ranked`` at ``centre`` clusters, and at one more and one fewer."""
        leaders = {spec.n_clusters: spec for spec in reversed(ranked)}
        centre = centre or ranked[0].n_clusters
        return [leaders[k] for k in (centre + 1, centre, centre - 1) if k in leaders]

    def _find_mechanism_contenders(self) -> list[Mixture]:
        """Return the best candidate, and leaders whose clusters can differ from their pilots'.

        On a small table, those are the ones without cluster effects, and with the most.
        """
        ranked = self.rank_candidates()
        if ranked and self.is_large:
            # Mechanisms exchange their optima, so one for each size and covariance is enough.
            first = {self._pilots[spec]: spec for spec in reversed(ranked)}
            return self._find_leaders([spec for spec in ranked if spec in first.values()])
        if not ranked or not len(self.table.schema.incomplete):
            return ranked[:1]
        clustered = list(filter(_has_only_cluster_effects, ranked))
        most = max(map(_count_effects, clustered), default=0)
        groups = (
            [spec for spec in ranked if not spec.resolved_mechanism.is_informative],
            [spec for spec in clustered if _count_effects(spec) == most],
        )
        centre = ranked[0].n_clusters
        return [ranked[0], *(s for g in groups for s in self._find_adjacent_leaders(g, centre))]

    def _find_pilot(self, spec: Mixture) -> Mixture:
        """Return the candidate that selects its extensions: the default, or the richest."""
        if spec.resolved_mechanism.has_slopes:
            return spec
        return max(
            (
                s
                for s in self.specs
                if (s.n_clusters, s.covariance) == (spec.n_clusters, spec.covariance)
                and not s.resolved_mechanism.has_slopes
            ),
            key=lambda s: (
                s.resolved_mechanism == Mechanism(),
                _has_only_cluster_effects(s),
                _count_effects(s),
            ),
        )

    def _select_unclustered_edges(self) -> list[MaskEdge]:
        if not self.selector:
            return []
        clustered = (self.fits[s] for s in self.rank_candidates() if _has_only_cluster_effects(s))
        best = min(clustered, key=lambda fit: (bool(fit.collapsed), fit.bic), default=None)
        graph = self.selector.select_without_clusters(best.structure if best else None)
        return self.selector.list_edges(graph)
