"""Heavy tails: a share of every cluster's rows has a multiple of its covariance matrix."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from mnarpp.kernel.arrays import bind_add, bind_assign
from mnarpp.kernel.program import Steps
from mnarpp.kernel.records import KernelParameters, Statistics
from mnarpp.kernel.shapes import add_component_statistics, add_excess_counts, update_variance_ratio
from mnarpp.model.component import Component, EvaluationState, ModelContext
from mnarpp.model.declarations import (
    Arrays,
    BlockState,
    ParameterBlock,
    Variable,
    compute_safe_log,
)
from mnarpp.model.priors import Dirichlet, Normal
from mnarpp.model.support import Conditions, check_positive, check_shared
from mnarpp.quantities import Quantity

LOG_SHARES, LOG_RATIOS = "log_scale_shares", "log_variance_ratios"
#: For each scale after the first: its name, initial share, and the median and log sd of its ratio.
_WIDE_SCALES = (("wide", 0.1, 5.0, 0.7), ("extreme", 0.02, 25.0, 1.0))
_MAX_RATIO = 1e3
_KERNEL_PARAMETERS = (
    "log_weights", "means", "log_precisions", "precision_factors", "mechanism_coefficients",
)  # fmt: skip


class HeavyTails(Component):
    """The log shares of two or three scales, and the log ratios of their variances to the first."""

    slope_confounders = (LOG_SHARES, LOG_RATIOS)

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        n = context.n_scales
        self.names, shares, ratios, sds = zip(*_WIDE_SCALES[: n - 1], strict=True)
        self.initial = {LOG_SHARES: np.log([1 - sum(shares), *shares]), LOG_RATIOS: np.log(ratios)}
        log_odds = self.initial[LOG_SHARES][:-1] - self.initial[LOG_SHARES][-1]
        ratio_prior = Normal((n - 1,), np.log(ratios), np.array(sds))
        self.blocks = [
            ParameterBlock(
                "scale_shares", Dirichlet((n,), 2.0), LOG_SHARES, None, log_odds, -12, 12
            ),
            ParameterBlock(
                LOG_RATIOS, ratio_prior, LOG_RATIOS, None, np.log(ratios), 0.0, math.log(_MAX_RATIO)
            ),
        ]
        self.variables = [
            *(Variable(f"{name}_shares", (), _check_share) for name in self.names),
            *(Variable(f"{name}_variance_ratios", (), _check_ratio) for name in self.names),
        ]

    def transfer_scales(self, parameters: Arrays) -> Arrays:
        """Return these scales' parameters, from those of a model with any number of scales."""
        own = {name: array.copy() for name, array in self.initial.items()}
        for name, array in own.items():
            known = parameters.get(name, array)[: len(array)]
            array[: len(known)] = known
        if len(parameters.get(LOG_RATIOS, ())) == 1 < len(self.names):
            # The new scale splits the widest one.
            own[LOG_RATIOS] = own[LOG_RATIOS][0] + np.log([0.7, 4])
        return own | {LOG_SHARES: special.log_softmax(own[LOG_SHARES])}

    def standardize_variables(self, variables: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        shares, ratios = (
            [variables[f"{name}_{suffix}"][..., :1] for name in self.names]
            for suffix in ("shares", "variance_ratios")
        )
        return {
            LOG_SHARES: compute_safe_log(xp.concatenate([1 - sum(shares), *shares], axis=-1), xp),
            LOG_RATIOS: compute_safe_log(xp.concatenate(ratios, axis=-1), xp),
        }

    def unstandardize_parameters(self, parameters: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        variables, ones = {}, np.ones(self.n_clusters)
        for name, (share, ratio) in zip(
            self.names, self.list_scales(parameters, xp)[1:], strict=True
        ):
            variables[f"{name}_shares"] = share[..., 0] * ones
            variables[f"{name}_variance_ratios"] = ratio[..., 0] * ones
        return variables

    def list_scales(self, parameters: Mapping[str, Any], xp: Any) -> list[tuple[Any, Any]]:
        """Return the (..., 1, 1) share and variance ratio of each scale."""
        shares, ratios = xp.exp(parameters[LOG_SHARES]), xp.exp(parameters[LOG_RATIOS])
        return [
            (shares[..., s, None, None], ratios[..., s - 1, None, None] if s else np.ones((1, 1)))
            for s in range(self.context.n_scales)
        ]

    def iterate_quantities(self, variables: Arrays) -> Iterator[tuple[Quantity, np.ndarray]]:
        yield from ()

    def bind_score(self, state: EvaluationState) -> Steps:
        shares = state.score[LOG_SHARES]
        yield from bind_assign(shares[:1], state.statistics.cluster_sizes)
        for s, wide in enumerate(state.wide_statistics):
            yield from bind_assign(shares[s + 1, None], wide.cluster_sizes)
            yield from bind_add(shares[:1], wide.cluster_sizes, -1.0)
            ratio = state.score[LOG_RATIOS][s, None]
            yield from bind_assign(ratio, wide.quadratic_forms, 0.5)
            yield from bind_add(ratio, wide.moment_counts.ravel(), -0.5)

    def bind_m_step(self, state: EvaluationState, blocks: Mapping[str, BlockState]) -> Steps:
        block = blocks[LOG_RATIOS]
        for s, wide in enumerate(state.wide_statistics):
            arrays = wide.moment_counts, block.gradient, block.prior_precisions, block.updated
            yield partial(update_variance_ratio, s, *arrays)


class ScaleComponents:
    """Converts one thread's arrays between K clusters and the kernel's K components per scale."""

    def __init__(
        self, parameters: Arrays, by_cluster: KernelParameters, statistics: Statistics
    ) -> None:
        self.parameters, n_scales = parameters, len(parameters[LOG_SHARES])
        self.kernel_parameters = by_cluster._replace(**expand_components(parameters))
        names = Statistics._fields[: Statistics._fields.index("histogram")]
        parts = {name: np.split(getattr(statistics, name), n_scales) for name in names}
        #: Views. After folding, the first holds the clusters' totals.
        self.statistics, *self.wide_statistics = (
            statistics._replace(**{name: own[s] for name, own in parts.items()})
            for s in range(n_scales)
        )

    def bind_expansion(self) -> Steps:
        return _bind_components(self.parameters, self.kernel_parameters._asdict())

    def bind_folding(self) -> Steps:
        """Yield the steps that add the wide scales' statistics to the clusters'."""
        for s, wide in enumerate(self.wide_statistics):
            log_ratio = self.parameters[LOG_RATIOS][s, None]
            yield partial(add_component_statistics, self.statistics, wide, log_ratio)


def expand_components(parameters: Arrays) -> Arrays:
    """Return the kernel's parameters for all components."""
    n_scales = len(parameters[LOG_SHARES])
    expanded = {name: np.concatenate([parameters[name]] * n_scales) for name in _KERNEL_PARAMETERS}
    for step in _bind_scales(parameters, expanded):
        step()
    return expanded


def _bind_components(parameters: Arrays, expanded: Arrays) -> Steps:
    for name in _KERNEL_PARAMETERS:
        own = parameters[name].ravel()
        yield from bind_assign(expanded[name].reshape(len(parameters[LOG_SHARES]), own.size), own)
    yield from _bind_scales(parameters, expanded)


def _bind_scales(parameters: Arrays, expanded: Arrays) -> Steps:
    """Yield the steps that apply the shares and the ratios to copies of the clusters."""
    log_shares, log_ratios = parameters[LOG_SHARES][:, None], parameters[LOG_RATIOS][:, None]
    yield from bind_add(expanded["log_weights"].reshape(len(log_shares), -1), log_shares)
    yield from bind_add(expanded["log_precisions"].reshape(len(log_shares), -1)[1:], log_ratios, -1)


def bind_weighted_counts(state: EvaluationState, out: np.ndarray) -> Steps:
    """Yield the steps that write the moment counts, weighted by each scale's relative precision."""
    yield from bind_assign(out, state.statistics.moment_counts)
    for s, wide in enumerate(state.wide_statistics):
        log_ratio = state.parameters[LOG_RATIOS][s, None]
        yield partial(add_excess_counts, wide.moment_counts, log_ratio, out)


def _check_share(array: Any, tolerance: float, xp: Any) -> Conditions:
    yield from check_shared(array, tolerance, xp)
    yield ((array >= 0) & (array <= 1)).all(), "lie between 0 and 1"


def _check_ratio(array: Any, tolerance: float, xp: Any) -> Conditions:
    yield from check_shared(array, tolerance, xp)
    yield from check_positive(array, tolerance, xp)
