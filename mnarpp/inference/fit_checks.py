"""Checks of a parametric fit or posterior. Each returns the notes that apply."""

from collections.abc import Hashable, Sequence
from string.templatelib import Template

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.kernel.records import WITH_SLOPE
from mnarpp.messages import Message, create_info, create_warning
from mnarpp.model.covariance.base import Freedom
from mnarpp.model.direct_effects import DIRECT_EFFECTS
from mnarpp.model.learned_transforms import SHAPES
from mnarpp.model.log_posterior import LogPosterior
from mnarpp.model.predictor_effects import EFFECTS
from mnarpp.model.space import ParameterSpace
from mnarpp.results.imputation import compute_expected_values
from mnarpp.results.laplace import LaplaceApproximation, compute_hessian
from mnarpp.results.parameter_draws import ParameterDraws

#: A slope whose standard deviation exceeds this share of its prior's is weakly identified.
_MAX_PRIOR_SHARE = 0.6
#: If a Hessian would pass over more cells, it is limited to the columns that have slopes.
_MAX_HESSIAN_CELLS = 20_000_000


def _describe_row_shortage(log_posterior: LogPosterior) -> Template | None:
    """Return the cause of the last evaluation's collapse, if it is that the rows are too few."""
    space, n_rows = log_posterior.space, round(log_posterior.table.total_weight)
    assert space.gaussian is not None
    n_columns = len(space.gaussian.columns)
    if space.is_correlated and n_rows < (n_required := n_columns + space.n_clusters):
        return t"the table has {n_rows}, and the covariance matrix needs {n_required}"
    sizes = log_posterior.likelihood.state.statistics.cluster_sizes
    n_rows = round(sizes[log_posterior.find_collapsed_variances().any(axis=1)].max())
    has_own_matrix = (
        space.is_correlated and Freedom.CLUSTER_SHAPE in space.gaussian.covariance.freedom
    )
    if n_rows < (n_required := 1 + (n_columns if has_own_matrix else 1)):
        return t"a cluster has {n_rows}, and its covariance needs {n_required}"
    return None


def check_collapse(log_posterior: LogPosterior, columns: Sequence[Hashable]) -> list[Message]:
    """Name the columns that collapsed at the last evaluation, or say that the rows are too few."""
    if columns and (shortage := _describe_row_shortage(log_posterior)):
        reason = create_info(t"too few rows: " + shortage, "too_few_rows")
        text = t"The fit has {reason}. Use fewer clusters or columns, or a simpler covariance."
        return [create_warning(text, "too_few_rows")]
    text = (
        t"In every start a cluster collapsed onto tied values of {columns:list}, or onto an exact "
        t"relation between columns, so the likelihood is inflated. Declare such a column 'binned' "
        t"or 'categorical', drop a redundant one, or use fewer clusters."
    )
    return [create_warning(text, "collapsed")] if columns else []


def check_convergence(converged: bool) -> list[Message]:
    text = "EM did not converge: the likelihood is very flat. Try a simpler model."
    return [] if converged else [create_warning(text, "not_converged")]


def approximate_mechanism_sds(log_posterior: LogPosterior, x: np.ndarray) -> np.ndarray:
    """Return the posterior standard deviation of each free parameter of the mechanism."""
    space, layout = log_posterior.space, log_posterior.space.layout
    # The other parameters hardly interact with slopes, and can be very many.
    indices = layout.find_coordinates(
        name for c in space.components for name in c.slope_confounders
    )
    if len(indices) * log_posterior.table.values.size > _MAX_HESSIAN_CELLS:
        indices = np.setdiff1d(indices, _find_unsloped_coordinates(space))
    hessian = compute_hessian(log_posterior, x, indices)
    if log_posterior.method == "ml":
        precisions = layout.create_pseudo_counts("map").precisions[layout.mapping.value_indices]
        hessian += np.diag(precisions[indices])
    sds = np.zeros(space.size)
    sds[indices] = LaplaceApproximation.from_hessian(hessian, 1e-6).standard_deviations
    return sds[layout.coordinates.slices["mechanism"]]


def _find_unsloped_coordinates(space: ParameterSpace) -> np.ndarray:
    """Return the coordinates that serve only the values or the masks of columns without a slope."""
    layout, is_unsloped = space.layout, space.mask_modes != WITH_SLOPE
    is_other = np.zeros(layout.parameters.size, bool)
    arrays, is_gaussian_other = (
        layout.parameters.unpack_arrays(is_other),
        is_unsloped[: len(space.schema.continuous)],
    )
    masks = {
        "mechanism_coefficients": is_unsloped[:, None],
        "means": is_gaussian_other,
        "log_precisions": is_gaussian_other,
        SHAPES: is_gaussian_other[space.transformed],
        DIRECT_EFFECTS: True,
    }
    for name in masks.keys() & arrays.keys():
        arrays[name][...] = masks[name]
    kernel_indices = np.argsort(space.schema.kernel_order)
    for column in space.predicted:
        arrays[EFFECTS][column.terms] = is_unsloped[kernel_indices[column.column_index]]
    targets, sources = layout.mapping.tie_indices
    return np.flatnonzero(~np.isin(layout.mapping.value_indices, sources[~is_other[targets]]))


def check_slope_uncertainty(space: ParameterSpace, mechanism_sds: np.ndarray) -> list[Message]:
    """Name the slopes that are nearly as uncertain as under their default prior."""
    (rows, free, _), _, prior_sds = space.missingness.design
    weak = rows[(rows % 2 == 1) & (mechanism_sds > _MAX_PRIOR_SHARE * prior_sds)[free]]
    order = space.schema.kernel_order
    names = space.schema.get_names(np.unique(order[weak // 2 % len(order)]))
    columns = [name for name in names if name not in space.spec.priors.slopes]
    text = (
        t"The slope of {columns:list} is weakly identified: it is determined by its prior, or "
        t"without one by chance. Use mp.sensitivity to see what depends on it, or a mechanism "
        t"without slopes."
    )
    return [create_warning(text, "weak_slope")] if columns else []


def check_imputed_range(draws: ParameterDraws, table: EncodedTable) -> list[Message]:
    """Name the columns whose slopes impute values well outside the observed range."""
    sloped, columns = table.schema.incomplete[draws.space.missingness.has_slope], []
    rows = np.flatnonzero(table.missing[:, sloped].any(axis=1))
    if not len(rows):
        return []
    sample = table.take_rows(rows[:: 1 + len(rows) // 5000])
    filled = compute_expected_values(draws.thin_draws(50), sample)
    for j, column in zip(sloped, table.schema.get_columns(sloped), strict=True):
        values = filled[~np.isnan(filled[:, j]), j]
        bounds = np.array([column.minimum - column.scale, column.maximum + column.scale])
        low, high = column.transform.untransform_values(bounds)
        if column.transform.untransform_values(column.minimum) >= 0:
            low = max(low, 0)
        if len(values) and ((values < low) | (values > high)).mean() > 0.1:
            columns.append(column.name)
    text = (
        t"The slopes impute values of {columns:list} far outside the observed range. A slope can "
        t"mimic skewness: compare with a mechanism without slopes."
    )
    return [create_warning(text, "imputed_out_of_range")] if columns else []
