"""Simulation of tables with known parameters and labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mnarpp.data.censoring import censor_cells
from mnarpp.data.schema import Schema
from mnarpp.data.table import EncodedTable, convert_to_frame
from mnarpp.exceptions import InputError
from mnarpp.limits import validate_table_size
from mnarpp.messages import Option
from mnarpp.model.declarations import Arrays
from mnarpp.model.generation import sample_rows
from mnarpp.model.space import ParameterSpace
from mnarpp.results.decoding import decode_levels, untransform_values
from mnarpp.results.parameter_draws import ParameterDraws
from mnarpp.results.parametric import ParametricResult, create_dataset
from mnarpp.simulation.parameters import parse_simulation_parameters
from mnarpp.spec.mixture import Mixture, validate_spec
from mnarpp.validation import resolve_seed, validate_column_names, validate_integer

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """A simulated table, with its true values, labels and parameters.

    Attributes
    ----------
    table, complete
        The table with missing values, and the same table before masking and censoring.
    labels
        Each row's cluster.
    params
        The parameters, shaped like a fit's.
    """

    table: pd.DataFrame
    complete: pd.DataFrame
    labels: pd.Series
    params: xr.Dataset

    def __repr__(self) -> str:
        (n_rows, n_columns), share = self.table.shape, self.table.isna().mean(axis=None)
        return (
            f"Simulation of {n_rows:,} rows × {n_columns} columns, {share:.1%} of cells missing. "
            "It has table, complete, labels and params."
        )


def simulate(
    spec: Mixture | ParametricResult,
    params: Mapping[Any, Any] | None = None,
    *,
    n_rows: int | None = None,
    covariates: Any = None,
    seed: int | None = None,
) -> Simulation:
    """Sample a table with missing values from a specification and parameters, or from a result.

    Parameters
    ----------
    spec
        A specification. A Fit or a Posterior supplies its own parameters, columns and levels,
        and the median limits of its censored columns.
    params
        A fit's ``params``, or a mapping with any of these keys:

        - ``weights``: (cluster,).
        - ``means``, ``count_rates``, ``count_dispersions``: (cluster, column), or a mapping from
          column name to (cluster,).
        - ``covariances``: (cluster, column, column), or one matrix for all clusters.
        - ``level_probabilities``: a mapping from column name to (cluster, level), as an array or
          a DataFrame whose columns are the levels.
        - ``ordinal_locations``, ``ordinal_scales``: like ``means``. ``ordinal_thresholds``: a
          mapping from column name to increasing numbers. The levels are 0, 1, 2 and so on.
        - ``intercepts``, ``slopes``: anything that broadcasts to (cluster, column), with the
          continuous, categorical, ordinal and count columns in turn. A vector runs along the
          clusters if the mechanism ties it by cluster. A mapping from column name masks only those
          columns.
        - ``missing_rates``: in place of ``intercepts`` and shaped like them, if there is no slope.
        - ``coefficients``: (cluster, term), the intercept first.
        - ``predictor_effects``: for a structure with predictors of missingness, a mapping from
          terms such as ``"chol ~ age"`` or ``"chol ~ trig missing"`` to effects; others are 0.
          The ``missing_rates`` of their columns are then those of the simulated rows.
        - ``transform_skews``, ``transform_tails``, ``transform_centres``: mappings from column
          name to a number. ``wide_shares``, ``wide_variance_ratios``: numbers, for heavy tails.
          With any of these, give ``latent_means`` and ``latent_covariances`` in place of the
          moments, which follow from them.
        - ``direct_effects``: for a structure that has them, a mapping from terms such as
          ``"height ~ sex=m"`` or ``"b=yes ~ a=yes"`` to effects; others are 0. Give
          ``latent_means`` and ``base_level_probabilities`` with them.

        An omitted key gets a default that suits the specification; with no columns given, there
        are four continuous ones (or of the one kind declared), and those that ``kinds`` names.
    n_rows
        By default as many as the covariates or the fitted table have, or else 500.
    covariates
        A table with the specification's covariates; a fitted model has its own.
    seed
        The same seed gives the same table.

    Examples
    --------
    >>> truth = {"means": {"age": [40, 70]}, "covariances": [[25]], "intercepts": [-2, 0]}
    >>> simulate(Mixture(2, "MNARz"), truth, n_rows=100, seed=0).table.shape
    (100, 1)
    """
    rng = np.random.default_rng(resolve_seed(seed))
    covariate_table = None if covariates is None else convert_to_frame(covariates)
    weights, fitted = np.ones(500 if covariate_table is None else len(covariate_table)), None
    if isinstance(spec, ParametricResult):
        if params is not None:
            raise InputError(
                t"A fitted model has its own parameters. To use {Option('params')}, pass its spec.",
                "conflicting_parameters",
            )
        draw, fitted = rng.integers(len(spec.parameter_draws)), spec.table.frame
        space, arrays = (
            spec.space,
            {k: v[draw].copy() for k, v in spec.parameter_draws.arrays.items()},
        )
        if covariate_table is None:
            covariate_table, weights = fitted, spec.table.row_weights
    else:
        validate_spec(spec)
        space, arrays = parse_simulation_parameters(
            spec, {} if params is None else params, covariate_table
        )
    if covariates is not None and not space.schema.covariates:
        raise InputError(
            t"The model has no covariates. Declare them as {Option('covariates')} in mp.Mixture.",
            "unexpected_covariates",
        )
    template = create_template(space.schema, covariate_table, weights, n_rows, rng)
    parameters = ParameterDraws.from_point(space, arrays).get_parameters(0)
    return create_simulation(space, arrays, parameters, template, fitted, rng)


def create_template(
    schema: Schema,
    covariate_table: pd.DataFrame | None,
    weights: np.ndarray,
    n_rows: int | None,
    rng: np.random.Generator,
) -> EncodedTable:
    """Return rows that have only covariates, taken from a table whose rows have ``weights``."""
    n_rows = validate_integer("n_rows", round(weights.sum()) if n_rows is None else n_rows)
    validate_table_size(n_rows, len(schema.columns))
    frame = pd.DataFrame(index=range(n_rows))
    if covariate_table is not None and schema.covariates:
        names = [column.name for column in schema.covariates]
        validate_column_names("covariates", names, covariate_table.columns.tolist())
        rows = _select_covariate_rows(weights, n_rows, rng)
        frame = covariate_table[names].iloc[rows].reset_index(drop=True)
    return EncodedTable(frame, schema, np.empty((n_rows, 0)), np.ones(n_rows))


def create_simulation(
    space: ParameterSpace,
    arrays: Arrays,
    parameters: Arrays,
    template: EncodedTable,
    fitted: pd.DataFrame | None,
    rng: np.random.Generator,
) -> Simulation:
    """Sample the rows of ``template``, with the dtypes and column order of any ``fitted`` frame.

    ``arrays`` are the variables of ``parameters``, and receive the derived ones.
    """
    schema, covariate_rows = space.schema, template.frame
    if schema.terms:
        arrays["weights"] = space.mixing.compute_average_weights(parameters, template)
    arrays |= space.compute_derived_variables(parameters)

    log_weights = space.mixing.compute_log_weights(parameters, template, np)
    values, missing, labels = sample_rows(space, parameters, log_weights, template, rng)
    for column_index, *_ in space.predicted:
        rates = pd.Series(missing[:, column_index]).groupby(labels).mean()
        index = np.searchsorted(schema.incomplete, column_index)
        arrays["missing_rates"][:, index] = rates.reindex(range(space.n_clusters))
    values = untransform_values(schema.columns, values, rng)
    complete = pd.DataFrame(
        {j: decode_levels(c, values[:, j]) for j, c in enumerate(schema.columns)}
    )
    complete = complete.infer_objects()
    if fitted is not None:
        for j, column in enumerate(schema.columns):
            if column.is_categorical:
                dtype = fitted[column.name].dtype
                dense = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
                complete[j] = complete[j].astype(dense)
    table = complete.mask(missing)
    for j, column in enumerate(schema.columns):
        if column.limits:
            # An infinite lower limit is 0 after the inverse of the logarithm, and censors nothing.
            limits = column.transform.untransform_values(np.array(column.limits))
            table[j] = censor_cells(table[j], *limits)
    # With an inferred dtype, pandas would convert a fitted column named None to NaN.
    label_dtype = None if fitted is None else object
    column_index = pd.Index(
        [*schema.names, *covariate_rows.columns], label_dtype, tupleize_cols=False
    )
    table, complete = (
        pd.concat([frame, covariate_rows], axis=1).set_axis(column_index, axis=1)
        for frame in (table, complete)
    )
    if fitted is not None:
        fitted_columns = fitted.columns[fitted.columns.isin(column_index)]
        order = column_index.get_indexer(
            pd.Index(list(fitted_columns), object, tupleize_cols=False)
        )
        table, complete = (
            f.iloc[:, order].set_axis(fitted_columns, axis=1) for f in (table, complete)
        )
    return Simulation(
        table, complete, pd.Series(labels, name="cluster"), create_dataset(arrays, space)
    )


def _select_covariate_rows(
    weights: np.ndarray, n_rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Return row indices: repeated by frequency if those sum to ``n_rows``, else sampled."""
    if weights.sum() == n_rows and not (weights % 1).any():
        return np.repeat(np.arange(len(weights)), weights.astype(int))
    return rng.choice(len(weights), n_rows, p=weights / weights.sum())
