"""Sampling encoded cells: the missing values of a table, or new rows with their mask."""

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.kernel.records import UNMODELLED
from mnarpp.model.declarations import Arrays
from mnarpp.model.direct_effects import DirectEffects
from mnarpp.model.families.gaussian import Gaussian
from mnarpp.model.johnson import transform_values
from mnarpp.model.likelihood import Likelihood
from mnarpp.model.predictor_effects import EFFECTS
from mnarpp.model.space import ParameterSpace


def sample_categorical(rng: np.random.Generator, probabilities: np.ndarray) -> np.ndarray:
    """Return one index for each row of probabilities."""
    cumulative = np.cumsum(probabilities, axis=1)
    return (cumulative < rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(axis=1)


def sample_missing_values(
    space: ParameterSpace,
    parameters: Arrays,
    table: EncodedTable,
    labels: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return encoded values with each NaN sampled, given its row's component and mask."""
    filled, levels = (
        np.array(table.values, order="F"),
        _sample_parents(space, parameters, table, labels, rng),
    )
    if effects := space.direct_effects:
        filled[:, effects.parents] = levels
        for j in effects.categorical_children:
            rows = np.flatnonzero(np.isnan(filled[:, j]))
            filled[rows, j] = _sample_child(effects, parameters, j, levels[rows], labels[rows], rng)
    for family in space.families:
        offsets = space.missingness.compute_offsets(parameters, table, family)
        arguments = parameters, filled[:, family.indices], labels, rng, offsets
        if isinstance(family, Gaussian):
            shifts = effects.compute_shifts(parameters, levels) if effects else None
            censoring = table.get_censoring(family.indices)
            filled[:, family.indices] = family.sample_missing(*arguments, shifts, censoring)
        else:
            filled[:, family.indices] = family.sample_missing(*arguments)
    return filled


def sample_nodes(
    space: ParameterSpace,
    parameters: Arrays,
    table: EncodedTable,
    labels: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a standardized sample of the missing Gaussian cells, in row-major order."""
    if (family := space.gaussian) is None:
        return np.empty(0)
    own, offsets = (
        table.values[:, family.indices],
        space.missingness.compute_offsets(parameters, table, family),
    )
    levels, effects = _sample_parents(space, parameters, table, labels, rng), space.direct_effects
    shifts = effects.compute_shifts(parameters, levels) if effects else None
    censoring = table.get_censoring(family.indices)
    cells = family.sample_standardized(parameters, own, labels, rng, offsets, shifts, censoring)
    return cells[np.isnan(own)]


def _sample_parents(
    space: ParameterSpace,
    parameters: Arrays,
    table: EncodedTable,
    labels: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the (row, parent) levels of direct effects, with the missing ones sampled."""
    parents = space.direct_effects.parents if space.direct_effects else []
    if not table.missing[:, parents].any():
        return table.values[:, parents].astype(int)
    likelihood = Likelihood(space, table)
    joint = likelihood.compute_rows(
        space.layout.parameters.pack_arrays(parameters)
    ).copy_responsibilities
    assert likelihood.expansion
    sources = likelihood.expansion.sources
    copies = likelihood.expansion.sample_copies(
        joint[labels[sources], np.arange(len(sources))], rng
    )
    return likelihood.expansion.levels[copies]


def _sample_child(
    effects: DirectEffects,
    parameters: Arrays,
    column_index: int,
    levels: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    logits = effects.families[column_index].get_log_levels(parameters, column_index, np)
    offsets = effects.compute_offsets(parameters, column_index, levels)
    return sample_categorical(rng, np.exp(logits[labels % effects.n_clusters] + offsets))


def sample_rows(
    space: ParameterSpace,
    parameters: Arrays,
    log_weights: np.ndarray,
    template: EncodedTable,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return complete values, their mask and their clusters.

    The log mixing weights broadcast to (cluster, row). ``template`` gives the number of rows and
    their covariates.
    """
    schema, n_rows = space.schema, template.n_rows
    shape = n_rows, len(schema.columns)
    labels = sample_categorical(
        rng, np.broadcast_to(np.exp(log_weights.T), (n_rows, space.n_clusters))
    )
    values, missing = np.empty(shape, order="F"), np.zeros(shape, bool, order="F")
    for family in space.families:
        if not (space.direct_effects and family is space.gaussian):
            values[:, family.indices] = family.sample_values(parameters, labels, rng)
    if effects := space.direct_effects:
        # Categorical children were sampled without their parents, so they are sampled again.
        for j in effects.categorical_children:
            levels = values[:, effects.parents].astype(int)
            values[:, j] = _sample_child(effects, parameters, j, levels, labels, rng)
        if space.gaussian:
            shifts = effects.compute_shifts(parameters, values[:, effects.parents].astype(int))
            values[:, schema.continuous] = space.gaussian.sample_values(
                parameters, labels, rng, shifts
            )
    unpredicted = schema.kernel_order[
        (space.mask_modes != UNMODELLED) & ~space.missingness.is_predicted
    ]
    predicted = {column.column_index: column for column in space.predicted}
    kernel_indices = np.argsort(schema.kernel_order)
    for j in [*unpredicted, *predicted]:
        intercepts, slopes = parameters["mechanism_coefficients"][:, kernel_indices[j]].T
        if j not in predicted and not slopes.any():
            missing[:, j] = rng.random(n_rows) < space.link.compute_probability(intercepts)[labels]
            continue
        standardized = (values[:, j] - schema.centres[j]) / schema.scales[j]
        if space.transforms and j in schema.continuous[space.transformed]:
            shapes = space.transforms.compute_shapes(parameters, np)
            standardized = transform_values(
                standardized, *(a[0, kernel_indices[j]] for a in shapes)
            )
        linear = intercepts[labels] + slopes[labels] * standardized
        for predictor, start in predicted[j].iterate_predictors() if j in predicted else ():
            if (source := predictor.column_index) is None:
                cells = predictor.get_cells(template)
            else:
                cells = np.where(missing[:, source], np.nan, values[:, source])
            terms, term_values = predictor.encode_terms(cells)
            linear += parameters[EFFECTS][start + terms] * term_values
        missing[:, j] = rng.random(n_rows) < space.link.compute_probability(linear)
    return values, missing, labels
