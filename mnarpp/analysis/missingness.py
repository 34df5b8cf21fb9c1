"""What a fitted model says about the mask: blocks, observed predictors, and the clusters."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from mnarpp.data.sampling_design import compute_interval_multiplier
from mnarpp.data.schema import deduplicate_labels
from mnarpp.exceptions import InputError
from mnarpp.inference.em.estimation import fit_table, start_from_fits
from mnarpp.messages import format_list
from mnarpp.model.declarations import Arrays
from mnarpp.model.predictor_effects import EFFECTS as PREDICTOR_EFFECTS
from mnarpp.quantities import Quantity, Role
from mnarpp.results.estimates import Estimate
from mnarpp.results.fit import Fit
from mnarpp.results.parametric import ParametricResult
from mnarpp.results.summary import ReprMixin, Summary, format_estimate
from mnarpp.spec.mechanism import EFFECTS
from mnarpp.validation import compute_interval_quantiles

_MIN_BLOCK_CORRELATION = 0.5
_N_STARTS = 8
_BOUNDS = ["effect", "lower", "upper"]
_WITHOUT_CLUSTER = {"cluster": "shared", "cluster+column": "column", "cluster*column": "column"}
PREDICTOR_TITLE = "Predictors of missingness: effects on the link scale"
CLUSTER_TITLE = "Cluster effects on missingness, on the link scale, against the average cluster"


@dataclass(frozen=True, eq=False, repr=False)
class MissingnessExplanation(ReprMixin):
    """The model of the mask, from what is observed to what only the clusters explain.

    Attributes
    ----------
    blocks
        Groups of columns that are missing together, in that one predicts another and their
        indicators correlate above 0.5.
    predictors
        For each ``column``, ``predictor`` and ``term``: the ``effect`` on the link scale, per unit
        if numeric, with ``lower`` and ``upper`` bounds.
    cluster_effects
        Likewise for each ``column`` and ``cluster``, given the predictors, and relative to the
        weighted mean over clusters. Empty if the mechanism has no cluster effect.
    bic_change
        BIC minus that of the same model without cluster effects, so negative favours them. NaN
        without cluster effects, or for a custom PyMC model.
    probability
        Of the intervals: a posterior's quantiles, or from a point fit's standard errors. They are
        conditional on the selected predictors, and a point fit's are NaN with over 1,500
        parameters.
    """

    blocks: list[tuple[Any, ...]]
    predictors: pd.DataFrame
    cluster_effects: pd.DataFrame
    bic_change: float
    probability: float

    def create_brief_summary(self) -> Summary:
        return Summary("Missingness", self.format_sentences(), self.format_tables(), ())

    def format_sentences(self) -> tuple[str, ...]:
        """Return one sentence each on the blocks, the other predictors and the clusters."""
        sentences = []
        if self.blocks:
            blocks = "; ".join(format_list(block, 8) for block in self.blocks)
            sentences.append(f"Missing together: {blocks}.")
        if len(self.predictors):
            terms = format_list(dict.fromkeys(self.predictors["predictor"]), 8)
            sentences.append(f"Observed predictors of missingness: {terms}.")
        if np.isfinite(change := self.bic_change):
            subject = "Beyond those, cluster effects" if sentences else "Cluster effects"
            verdict = "so the data support them" if change < 0 else "so the data do not need them"
            sentences.append(
                f"{subject} on missingness {'lower' if change < 0 else 'raise'} BIC by "
                f"{abs(change):,.1f}, {verdict}."
            )
        return tuple(sentences)

    def format_tables(self) -> dict[str, pd.DataFrame]:
        """Return the effects as text tables, by title."""
        tables, frame = {}, self.predictors
        heading = (
            "effect"
            + f" [{self.probability * 100:g}% interval]" * frame["lower"].notna().any().item()
        )
        if len(frame):
            labels = [
                f"{c} ~ {term}" for c, term in zip(frame["column"], frame["term"], strict=True)
            ]
            cells = [_format_effects(row[None])[0] for row in frame[_BOUNDS].to_numpy()]
            tables[PREDICTOR_TITLE] = pd.DataFrame({heading: cells}, deduplicate_labels(labels))
        if len(frame := self.cluster_effects):
            n_clusters = frame["cluster"].nunique()
            rows = list(map(_format_effects, frame[_BOUNDS].to_numpy().reshape(-1, n_clusters, 3)))
            labels = deduplicate_labels(list(map(str, frame["column"].iloc[::n_clusters])))
            if len(rows) > 1 and len(list(groupby(rows))) == 1:
                rows, labels = rows[:1], ["each column"]
            tables[CLUSTER_TITLE] = pd.DataFrame(rows, labels).add_prefix("cluster ")
        return tables


def explain_missingness(
    result: ParametricResult, probability: float = 0.95
) -> MissingnessExplanation:
    """Report which columns are missing together, what predicts that, and what the clusters add.

    Parameters
    ----------
    result
        A Fit or a Posterior.
    probability
        Of the intervals.
    """
    if not isinstance(result, ParametricResult):
        type_name = type(result).__name__
        raise InputError(
            t"explain_missingness takes a Fit or a Posterior, not {type_name}.", "invalid_result"
        )
    space, schema, k = result.space, result.table.schema, result.spec.n_clusters
    quantiles, effects = compute_interval_quantiles(probability), space.missingness.effects
    has_cluster_effects = k > 1 and "cluster" in EFFECTS[result.spec.resolved_mechanism.intercept]
    indices = [
        index
        for index, name in enumerate(schema.get_names(schema.incomplete))
        if has_cluster_effects
        and name not in (*result.spec.ignorable, *result.spec.resolved_mechanism.self_masked)
    ]
    terms = effects.terms if effects else []
    bounds = _estimate_effects(result, indices, quantiles) if terms or indices else np.empty((0, 3))
    # Missing values turn integer codes into floats, whose ".0" is no part of the level.
    labels = [(name, p.column.name, text.removesuffix(".0")) for name, p, text in terms]
    predictors = pd.DataFrame(labels, columns=["column", "predictor", "term"], dtype=object)
    predictors[_BOUNDS] = bounds[: len(terms)]
    names = schema.get_names(schema.incomplete[indices])
    clusters = pd.DataFrame({"column": pd.Series(names, dtype=object).repeat(k).to_numpy()})
    clusters["cluster"], clusters[_BOUNDS] = np.arange(len(clusters)) % k, bounds[len(terms) :]
    fit = result if isinstance(result, Fit) else getattr(result, "fit", None)
    bic_change = fit.bic - _fit_without_cluster_effects(fit).bic if fit and indices else np.nan
    blocks = _find_blocks(result)
    return MissingnessExplanation(blocks, predictors, clusters, bic_change, probability)


def _format_effects(bounds: np.ndarray) -> list[str]:
    quantity = Quantity(Role.PREDICTOR_EFFECT, "effect")
    return format_estimate(Estimate.from_bounds(quantity, bounds.T))


def _estimate_effects(result: ParametricResult, indices: list[int], quantiles: Any) -> np.ndarray:
    """Return (effect, 3) values and bounds: of the predictors, then by column and cluster."""
    space, weights = result.space, result.mean_variables["weights"]

    def compute_effects(parameters: Arrays) -> np.ndarray:
        """Map (sample, ...) parameters linearly to (sample, effect)."""
        kernel_indices = space.missingness.kernel_indices[indices]
        intercepts = parameters["mechanism_coefficients"][:, :, kernel_indices, 0].mT
        parts = [(intercepts - (intercepts @ weights)[..., None]).reshape(len(intercepts), -1)]
        if effects := space.missingness.effects:
            parts.insert(0, parameters[PREDICTOR_EFFECTS] / effects.scales)
        return np.hstack(parts)

    arrays = dict(result.parameter_draws.arrays)
    samples = compute_effects(space.missingness.standardize_variables(arrays, np))
    if not isinstance(result, Fit):
        return np.column_stack([samples.mean(axis=0), *np.quantile(samples, quantiles, axis=0)])
    sds = np.full(samples.shape[1], np.nan)
    if linearization := result.linearize():
        sds = linearization.compute_standard_errors(
            lambda vectors: compute_effects(space.constrain_vector(vectors))
        )
    multiplier = compute_interval_multiplier(result.table, quantiles[1] - quantiles[0])
    return samples.T + np.column_stack([np.zeros(len(sds)), -multiplier * sds, multiplier * sds])


def _fit_without_cluster_effects(fit: Fit) -> Fit:
    mechanism = fit.spec.resolved_mechanism
    reduced = replace(mechanism, intercept=_WITHOUT_CLUSTER[mechanism.intercept])
    return fit_table(
        replace(fit.space.spec, mechanism=reduced),
        fit.table,
        "map" if fit.method == "map" else "ml",
        0 if mechanism.has_slopes else _N_STARTS,
        fit.seed,
        warm_starts=start_from_fits(fit),
    )


def _find_blocks(result: ParametricResult) -> list[tuple[Any, ...]]:
    table, schema = result.table, result.table.schema
    is_linked = np.zeros((len(schema.columns),) * 2, bool)
    for column in result.space.predicted:
        for predictor in (
            p for p in column.predictors if p.column.incomplete and p.column_index is not None
        ):
            pair = column.column_index, predictor.column_index
            covariance = np.cov(
                table.substituted.missing[:, np.array(pair)].T, aweights=table.row_weights, ddof=0
            )
            is_linked[pair] = covariance[0, 1] > _MIN_BLOCK_CORRELATION * np.sqrt(
                covariance.diagonal().prod()
            )
    n_components, labels = connected_components(is_linked, directed=False)
    groups = (np.flatnonzero(labels == label) for label in range(n_components))
    return [tuple(schema.get_names(group)) for group in groups if len(group) > 1]
