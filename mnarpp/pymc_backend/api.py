"""The built-in PyMC model, the likelihood for custom models, and results from their traces."""

from dataclasses import replace
from typing import Any

import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from mnarpp.data.table import EncodedTable
from mnarpp.exceptions import InputError
from mnarpp.inference.em.fitting import resolve_spec_and_table
from mnarpp.inference.mcmc.sampling import (
    MISSING_MODES,
    find_posterior_mode,
    validate_missing_mode,
)
from mnarpp.model.predictor_effects import EFFECTS
from mnarpp.model.space import ParameterSpace
from mnarpp.pymc_backend.distribution import add_table, find_observed_table, get_model_coords
from mnarpp.pymc_backend.factory import create_mixture_model
from mnarpp.pymc_backend.observed_table import ObservedTable, list_input_variables
from mnarpp.pymc_backend.traces import create_posterior
from mnarpp.results.fit import Fit
from mnarpp.results.posterior import Posterior
from mnarpp.spec.mixture import Mixture
from mnarpp.spec.structure import is_auto
from mnarpp.validation import resolve_seed, validate_choice


def build_model(
    spec: Mixture | Fit, table: Any = None, *, missing: str = "marginalize", seed: int = 0
) -> pm.Model:
    """Build a PyMC model of a table with missing values, with the cluster labels marginalized.

    Its observed variable ``table`` has dimensions (row, column, part), where the parts are the
    value (0 if missing, a level's code for a categorical cell, the limit of a censored one) and
    whether it is missing. Its initial point is the posterior mode, since from a symmetric one the
    clusters never separate.

    Parameters
    ----------
    spec, table, missing
        As for :func:`sample`.
    seed
        For the EM fit behind the initial point.
    """
    validate_choice("missing", missing, MISSING_MODES)
    space, encoded, given_fit = _resolve_space_and_table(spec, table, seed := resolve_seed(seed))
    validate_missing_mode(missing, encoded)
    start = find_posterior_mode(space, encoded, given_fit, None, seed, progress=False)
    observed = ObservedTable(start.space, encoded, mode=start)
    vector = start.space.compute_vector(start.arrays)
    return create_mixture_model(observed, vector, missing == "nodes")


def model_coords(spec: Mixture | Fit, table: Any = None) -> dict[str, Any]:
    """Return the dimensions that :func:`observe` expects, for ``pm.Model(coords=...)``."""
    space, encoded, _ = _resolve_space_and_table(
        _disable_screening(spec), table, 0, keeps_redundant=True
    )
    return get_model_coords(space, encoded)


def observe(
    name: str,
    spec: Mixture | Fit,
    table: Any = None,
    *,
    missing: str = "marginalize",
    **parameters: Any,
) -> Any:
    """Add the likelihood of a table, values and mask, to the PyMC model being built.

    Parameters
    ----------
    name
        Of the observed variable.
    spec, table, missing
        As for :func:`build_model`. The specification gives the number of clusters, the kinds, the
        link, whether there are correlations and whether there are slopes; its priors and its ties
        are not used.
    **parameters
        Any PyTensor expressions or arrays that broadcast to the shapes of a fit's ``params``, in
        the table's units: ``weights`` and, as the table needs them, ``means``, ``covariances``,
        ``level_probabilities``, ``count_rates``, ``count_dispersions``, ``intercepts`` and
        ``slopes``. ``weights`` may also be (row, cluster). Slopes of categorical and ignorable
        columns are taken as zero, and so are correlations under a diagonal specification.
        Ordinal columns add ``ordinal_locations``, ``ordinal_scales`` and ``ordinal_thresholds``,
        which increase within a column and are the same in all clusters.
        A structure adds its own: ``predictor_effects`` (by default 0), those of transforms and
        tails, and ``direct_effects``. Where ``params`` has ``latent_means``,
        ``latent_covariances`` or ``base_level_probabilities``, give those in place of the derived
        ones. With a Mixture, nothing is selected here.
    """
    validate_choice("missing", missing, MISSING_MODES)
    space, encoded, _ = _resolve_space_and_table(
        _disable_screening(spec), table, 0, keeps_redundant=True
    )
    validate_missing_mode(missing, encoded)
    # The mixing weights are given, so covariates can only predict missingness.
    space = space.drop_mixing_terms()
    variables = _broadcast_variables(space, encoded.n_rows, parameters)
    observed = ObservedTable(space, replace(encoded, schema=space.schema), variables[0].ndim == 2)
    return add_table(name, observed, variables, missing == "nodes")


def _broadcast_variables(space: ParameterSpace, n_rows: int, given: dict[str, Any]) -> list[Any]:
    """Return the tensors of ``list_input_variables``, of which the first is the weights."""
    required = list_input_variables(space)
    if {EFFECTS, *given} != {EFFECTS, *required} or not set(given) <= set(required):
        mechanism = space.spec.resolved_mechanism.name
        raise InputError(
            t"With these columns and {mechanism}, the parameters are {required:list}, but "
            t"{given:list} were given.",
            "invalid_parameters",
        )
    variables = []
    for name in required:
        tensor, expected = pt.as_tensor(given.get(name, 0.0)).astype(float), space.get_shape(name)
        shape = tensor.type.shape
        if name == "weights" and len(shape) == 2 and shape[0] != 1:
            expected = n_rows, *expected
        elif name == "weights" and len(shape) == 2:
            tensor, shape = tensor[0], shape[1:]
        sizes = zip(shape[::-1], expected[::-1], strict=False)
        if len(shape) > len(expected) or any(size not in (None, 1, n) for size, n in sizes):
            raise InputError(
                t"{name} has shape {shape}, which does not broadcast to {expected}.",
                "invalid_shape",
            )
        variables.append(tensor if shape == expected else pt.broadcast_to(tensor, expected))
    return variables


def _resolve_space_and_table(
    spec: Mixture | Fit, table: Any, seed: int, keeps_redundant: bool = False
) -> tuple[ParameterSpace, EncodedTable, Fit | None]:
    """Return the space, the encoded table and any fit, from a Mixture and a table or a Fit."""
    mixture, encoded = resolve_spec_and_table(spec, table, seed, keeps_redundant)
    if encoded.weighting == "survey":
        raise InputError(
            "A PyMC model takes no survey weights or design, because pm.sample would overstate "
            "the certainty. Pass the Fit to mp.sample, which adjusts for the design.",
            "weighted_posterior",
        )
    return ParameterSpace(mixture, encoded.schema), encoded, spec if isinstance(spec, Fit) else None


def _disable_screening(spec: Mixture | Fit) -> Mixture | Fit:
    """A custom model gets the table as it is, unless its structure names columns to screen."""
    if isinstance(spec, Mixture) and is_auto(spec.resolved_structure.outliers):
        return replace(spec, structure=replace(spec.resolved_structure, outliers=None))
    return spec


def posterior_from(model: pm.Model, trace: xr.DataTree, *, seed: int = 0) -> Posterior:
    """Convert the trace of a model from :func:`observe` or :func:`build_model` to a Posterior.

    Labels are aligned, also in any of the trace's variables that have a ``cluster`` dimension.
    Weights that vary by row are used for the table's own rows, and their average for new ones.
    """
    find_observed_table(model)
    draws = trace["posterior"].to_dataset()
    if names := [rv.name for rv in model.free_RVs if rv.name not in draws]:
        raise InputError(
            t"The trace lacks the model's variables {names:list}. Sample with all of them.",
            "incomplete_trace",
        )
    stats = (
        trace["sample_stats"].to_dataset().drop_attrs() if "sample_stats" in trace else xr.Dataset()
    )
    return create_posterior(model, draws, stats, resolve_seed(seed), [])
