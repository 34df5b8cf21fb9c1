"""Choosing the candidates of a search, and ranking them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from mnarpp.data.screening import check_screened_cells
from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError, emit_warnings
from mnarpp.inference.em.count_families import select_count_families
from mnarpp.inference.em.effort import is_large_table
from mnarpp.inference.structure.automatic import prepare_screened_table
from mnarpp.inference.structure.predictor_selection import PredictorSelector
from mnarpp.limits import MAX_STARTS
from mnarpp.messages import Message, Option, create_info, create_warning
from mnarpp.model.column_priors import validate_prior_columns
from mnarpp.model.space import ParameterSpace
from mnarpp.model_selection.candidates import SearchContext
from mnarpp.model_selection.cluster_count import (
    count_cluster_rows,
    find_unsupported_clusters,
)
from mnarpp.model_selection.grid_search import GridSearch, SearchOptions
from mnarpp.model_selection.pilot_search import PilotSearch
from mnarpp.model_selection.prior_candidates import adapt_candidates
from mnarpp.model_selection.ranking import (
    create_ranking_frame,
    format_model_name,
    rank_models,
)
from mnarpp.model_selection.slope_search import add_sloped_candidates
from mnarpp.parallel import WorkerPool, count_available_cores
from mnarpp.progress import create_progress_bar
from mnarpp.quantities import MIN_OBSERVATIONS
from mnarpp.results.comparison import Comparison
from mnarpp.results.fit import Fit
from mnarpp.spec.mechanism import PRESETS, Mechanism
from mnarpp.spec.mixture import COVARIANCES, Mixture, validate_cluster_counts
from mnarpp.spec.structure import STRUCTURES, Structure, resolve_structure
from mnarpp.validation import (
    convert_to_tuple,
    resolve_seed,
    validate_choice,
    validate_column_names,
    validate_integer,
)

#: Slopes on every column can mimic skewness, so the default tries them column by column instead.
DEFAULT_MECHANISMS = tuple(name for name, record in PRESETS.items() if not record.slope)
DEFAULT_CLUSTER_COUNTS = range(1, 7)
DEFAULT_COVARIANCES = ("full", "tied", "diag")
#: The default range grows up to this, for as long as its largest count is the best.
_MAX_DEFAULT_CLUSTERS = 15


def search(
    table: Any,
    n_clusters: int | Iterable[int] | None = None,
    *,
    mechanisms: str | Mechanism | Iterable[str | Mechanism] | None = None,
    covariances: str | Iterable[str] | None = None,
    criterion: str = "icl",
    method: str = "map",
    structure: str | Structure = "auto",
    safeguards: bool = True,
    n_starts: int = 20,
    drop_candidates: bool = True,
    sample_weight: Any = None,
    survey_weight: Any = None,
    strata: Any = None,
    psu: Any = None,
    executor: Any = None,
    seed: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Comparison:
    """Fit every combination of cluster count, mechanism and covariance, and rank them.

    Candidates are fitted from few clusters to many, and Ctrl-C keeps those that are fitted. Those
    that are the same model on this table are fitted once. Each also starts from its neighbours'
    optima, so by maximum likelihood none scores below one nested in it. A candidate that fails or
    collapses is a row with its reason in ``problem``, and one that cannot win in ``dropped``.

    Parameters
    ----------
    table
        As for :func:`fit`.
    n_clusters, mechanisms, covariances
        One or several of each. ``"all"`` stands for every preset, or every covariance. By default
        there are 1 to 6 clusters, and more while the best has the most; the presets without
        slopes, after which an automatic structure tries a slope in one column at a time; and full,
        tied and diagonal covariance.
    criterion
        ``"icl"``, which favours well-separated clusters, or ``"bic"``.
    method
        ``"map"`` or ``"ml"``.
    structure
        As for :class:`Mixture`. With ``"auto"``, similar candidates share a structure, and only
        those that can win get all the random starts. Each further cluster must then have five
        rows, and improve the criterion by 10.
    safeguards
        False is the same as ``structure="basic"``.
    drop_candidates
        Whether a candidate that is far behind the best keeps an approximate fit. On a table of
        20,000 cells or more, the default grid may leave it without criteria; ``comparison[name]``
        then fits it. False fits every candidate to convergence.
    executor
        Any ``concurrent.futures.Executor`` or a Dask ``Client``; by default, threads on all
        cores. The result does not depend on it.
    n_starts, sample_weight, survey_weight, strata, psu, seed, progress
        As for :func:`fit`.
    **options
        For :class:`Mixture`: ``link``, ``kinds``, ``ignorable``, ``covariates``, ``priors``.

    Examples
    --------
    >>> import mnarpp as mp
    >>> table = mp.simulate(mp.Mixture(2, "MNARz"), n_rows=500, seed=1).table
    >>> mp.search(table, n_clusters=range(1, 4), seed=0).best.spec.n_clusters
    2
    """
    validate_choice("criterion", criterion, ("icl", "bic"))
    validate_choice("method", method, ("map", "ml"))
    for option in options:
        validate_choice("option", option, ("link", "kinds", "ignorable", "covariates", "priors"))
    n_starts, seed = validate_integer("n_starts", n_starts, maximum=MAX_STARTS), resolve_seed(seed)
    counts = validate_cluster_counts(DEFAULT_CLUSTER_COUNTS if n_clusters is None else n_clusters)
    if not safeguards and resolve_structure(structure) not in STRUCTURES.values():
        raise InputError(
            t"{Option('safeguards', False)} means {Option('structure', 'basic')}, so it cannot be "
            t"combined with another structure.",
            "invalid_structure",
        )
    options["structure"] = structure if safeguards else "basic"
    grid = product(
        counts,
        _expand_choices(DEFAULT_MECHANISMS if mechanisms is None else mechanisms, PRESETS),
        _expand_choices(DEFAULT_COVARIANCES if covariances is None else covariances, COVARIANCES),
    )
    specs = [
        Mixture(k, mechanism, covariance=covariance, **options) for k, mechanism, covariance in grid
    ]
    if not specs:
        raise InputError(
            t"There is nothing to search: {Option('mechanisms')} or {Option('covariances')} "
            t"is empty.",
            "empty_search",
        )
    specs, prior_notes = adapt_candidates(specs)
    base = specs[0]
    encoded = prepare_screened_table(base, table, sample_weight, survey_weight, strata, psu)
    validate_prior_columns(base.priors, encoded.schema)
    validate_column_names(
        "ignorable", base.ignorable, [*encoded.schema.names, *encoded.schema.empty]
    )
    trials = [
        replace(specs[0], n_clusters=k, mechanism="MNARz+j")
        for k in counts
        if k == counts[0] or 20 * k < encoded.n_rows
    ]
    encoded = select_count_families(trials, encoded, seed)

    selects_predictors, notes = (
        base.resolved_structure.selects_predictors,
        check_screened_cells(encoded) + prior_notes,
    )
    selector = PredictorSelector(base, encoded, seed) if selects_predictors else None
    selector = selector if selector and selector.marginal_graph else None
    is_automatic = base.resolved_structure.is_automatic
    is_economical = drop_candidates and is_large_table(encoded)
    is_default_grid = n_clusters is None and mechanisms is None and covariances is None
    search_options = SearchOptions(
        n_starts, criterion, is_automatic, drop_candidates, is_economical and is_default_grid
    )
    search_type = PilotSearch if is_automatic or is_economical else GridSearch
    context = SearchContext(encoded, method, seed, selector, search_type is PilotSearch)
    # A stage often has one task for each covariance, and three share two cores best all at once.
    n_threads = 3 if (cores := count_available_cores()) == 2 else cores
    with (
        WorkerPool(context, executor, n_threads) as workers,
        create_progress_bar(0, "Search", progress) as bar,
    ):
        grid_search = search_type(context, workers, search_options, bar)
        try:
            grid_search.add_candidates(_deduplicate_models(specs, encoded))
            if n_clusters is None:
                counts = _extend_range(grid_search, [s for s in specs if s.n_clusters == 1], counts)
            if mechanisms is None and is_automatic and not base.priors.slopes:
                notes += add_sloped_candidates(grid_search)
            grid_search.finish_candidates()
        except KeyboardInterrupt:
            if not grid_search.fits:
                raise
            n_fitted, n_candidates = len(grid_search.fits), len(grid_search.specs)
            text = (
                t"Interrupted with {n_fitted} of {n_candidates} candidates fitted; this ranks "
                t"those, whose fits may be approximate."
            )
            notes.append(create_warning(text, "interrupted"))
    emit_warnings(notes)

    named = {format_model_name(spec): spec for spec in grid_search.specs}
    fitted = {name: spec for name, spec in named.items() if spec in grid_search.fits}
    fits = {name: grid_search.fits[spec] for name, spec in fitted.items()}
    failures = {format_model_name(spec): problem for spec, problem in grid_search.problems.items()}
    if is_automatic:
        scores = {name: grid_search.scores[spec] for name, spec in fitted.items()}
        failures |= find_unsupported_clusters(scores, criterion)
    frame, problems = create_ranking_frame(named, fits, failures)
    frame["dropped"] = [grid_search.drop_reasons.get(spec, "") for spec in named.values()]
    fits |= {name: _mark_dropped(fit) for name, fit in fits.items() if frame.loc[name, "dropped"]}
    comparison = rank_models(frame, fits, criterion, notes, problems)
    return replace(comparison, notes=(*comparison.notes, *_check_ranking(comparison, counts)))


def _mark_dropped(fit: Fit) -> Fit:
    text = (
        t"The search stopped fitting this candidate, which could not win. To report it, fit it "
        t"with mp.fit, or search with {Option('drop_candidates', False)}."
    )
    return replace(fit, notes=(*fit.notes, create_warning(text, "dropped_candidate")))


def _extend_range(search: GridSearch, specs: list[Mixture], counts: list[int]) -> list[int]:
    """Add ``specs`` with more clusters while the best has the most, and return all the counts."""
    limit = min(_MAX_DEFAULT_CLUSTERS, int(search.table.row_counts.sum()) // MIN_OBSERVATIONS)
    while (ranked := search.rank_candidates()) and ranked[0].n_clusters == counts[-1] < limit:
        added = range(counts[-1] + 1, min(counts[-1] + 2, limit) + 1)
        larger = [replace(spec, n_clusters=k) for k in added for spec in specs]
        search.add_candidates(_deduplicate_models(larger, search.table))
        counts = [*counts, *added]
    return counts


def _expand_choices(value: Any, choices: Iterable[str]) -> tuple[Any, ...]:
    return tuple(choices) if isinstance(value, str) and value == "all" else convert_to_tuple(value)


def _deduplicate_models(specs: Sequence[Mixture], table: EncodedTable) -> list[Mixture]:
    """Keep the first of candidates that are equivalent on this table, as with one cluster."""
    signatures: dict[Mixture, Any] = {}
    for spec in specs:
        try:
            space = ParameterSpace(spec, table.schema)
            freedom = space.gaussian and space.gaussian.covariance.effective_freedom
            signature: Any = (spec.n_clusters, space.size, freedom)
        except InputError:
            signature = format_model_name(spec)
        equivalent = (
            other.resolved_mechanism
            for other, other_signature in signatures.items()
            if other_signature == signature
        )
        has_mechanism = len(table.schema.incomplete) > 0
        if not any(
            m.contains_mechanism(spec.resolved_mechanism)
            or spec.resolved_mechanism.contains_mechanism(m)
            or not has_mechanism
            for m in equivalent
        ):
            signatures[spec] = signature
    return list(signatures)


def _check_ranking(comparison: Comparison, counts: list[int]) -> list[Message]:
    if problem := comparison.problems.get(comparison.table.index[0]):
        return [create_info(t"No candidate is usable: {problem}", "no_usable_candidate")]
    notes, n_clusters = [], comparison.best.spec.n_clusters
    if len(counts) > 1 and n_clusters != 1 and n_clusters in (counts[0], counts[-1]):
        text = (
            t"The best number of clusters, {n_clusters}, is at the edge of the range: try "
            t"{'more' if n_clusters == counts[-1] else 'fewer'}."
        )
        notes.append(create_info(text, "range_boundary"))
    if (
        n_clusters > 1
        and (n_rows := int(count_cluster_rows(comparison.best).min())) < MIN_OBSERVATIONS
    ):
        text = t"The best model has a cluster of only {n_rows} rows. They may be outliers."
        notes.append(create_info(text, "tiny_cluster"))
    spec = comparison.best.spec
    self_masked = spec.resolved_mechanism.self_masked
    if columns := [name for name in self_masked if name not in spec.priors.slopes]:
        text = (
            t"In {columns:list}, a slope explains the missing values clearly better than clusters, "
            t"predictors or a transform. That still relies on the model. See mp.sensitivity."
        )
        notes.append(create_info(text, "slopes_selected"))
    elif spec.resolved_mechanism.free_slope and not self_masked:
        text = t"The best model has slopes, which can also mimic skewness. See mp.sensitivity."
        notes.append(create_info(text, "slopes_selected"))
    small_gains = [name for name, p in comparison.problems.items() if p.code == "small_gain"]
    if small_gains:
        model, problem = small_gains[0], comparison.problems[small_gains[0]]
        text = t"More clusters are possible: {model!r} {problem}."
        notes.append(create_info(text, "small_gain"))
    if models := [name for name in comparison.problems if name not in small_gains]:
        text = t"Not ranked, for the reasons in the column 'problem': {models:list:4}."
        notes.append(create_info(text, "unranked_candidates"))
    return notes
