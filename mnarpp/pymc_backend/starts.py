"""Starts for any PyMC model, from the modes of the built-in model of the same table.

A start is the vector whose parameters are nearest to a mode's, under the model's own priors. That
needs no pass over the rows, and no knowledge of how the model is written.
"""

from functools import partial
from itertools import combinations

import numpy as np

from mnarpp.exceptions import InputError
from mnarpp.inference.mcmc.mixture_target import estimate_node_moments
from mnarpp.messages import Message, create_warning
from mnarpp.model.declarations import Arrays
from mnarpp.model.space import permute_clusters
from mnarpp.pymc_backend.graph_target import ArgumentDensity, GraphTarget

#: Another order of the clusters is taken if it raises the log density by this much.
_MIN_GAIN = 0.1
#: Another order matters if it is this close in log density, and its parameters this far away.
_MAX_DEFICIT, _MIN_DISTANCE = 3.0, 2.0
_MAX_OTHER_ORDERS = 3


def find_starts(
    target: GraphTarget, modes: list[Arrays], rng: np.random.Generator
) -> tuple[list[np.ndarray], list[Message]]:
    """Return local maxima, best first, from the modes' variables and the model's initial point.

    It also sets the target's ``scales``, ``nodes`` and ``slope_coordinates``.
    """
    initial, gradient = target.graph.initial, np.empty(target.size)
    if not np.isfinite(target.evaluate_density(initial, gradient) + gradient.sum()):
        raise InputError(
            "The model's log density or its gradient is not finite at its initial point. Check "
            "that each parameter lies in its support there, and that the order of the clusters "
            "meets any constraint; model.debug() shows the terms.",
            "invalid_model",
        )
    distance = _create_distance(target, modes[0])
    if target.graph.n_nodes:
        parameters = target.space.standardize_variables(modes[0])
        flat = target.space.layout.parameters.pack_arrays(parameters)
        target.nodes = estimate_node_moments(target.space, target.table, flat, None, rng)[0]
    nearest = target.maximize_with(distance, _rescale_target(target, distance, initial))[0]
    nearest = _rescale_target(target, distance, nearest * target.scales)
    target.slope_coordinates = _find_slope_coordinates(target, nearest)
    matches = [_match_mode(target, mode, nearest) for mode in modes]
    orders = [matches[0], *_list_other_orders(target, matches[0])]
    maxima = [target.maximize(x) for x in (*orders, *matches[1:], initial / target.scales)]
    values = np.array([target.evaluate_density(x, gradient) for x in maxima])
    starts = [maxima[index] for index in np.argsort(-values, kind="stable")]
    notes = []
    if (values[: len(orders)] > np.nanmax(values) - _MAX_DEFICIT).sum() > 1:
        text = (
            t"The model tells the clusters apart, but another assignment of its clusters to the "
            t"same groups of rows fits almost as well, with other parameters. The posterior "
            t"covers only the best assignment. Make the priors exchangeable, or more distinct."
        )
        notes.append(create_warning(text, "omitted_modes"))
    return starts, notes


def _create_distance(target: GraphTarget, variables: Arrays) -> ArgumentDensity:
    """Return a quadratic in the arguments, with about the curvature of the likelihood."""
    space, table = target.space, target.table
    centres = space.layout.parameters.pack_arrays(space.standardize_variables(variables))
    curvatures = np.full(len(centres), table.total_weight)
    if target.has_offsets:
        # Row offsets hold the log weights, and the parameter is a constant.
        centres = np.append(centres, np.repeat(np.log(variables["weights"]), table.n_rows))
        curvatures = np.append(curvatures, np.tile(table.row_weights, space.n_clusters))
    return partial(_evaluate_quadratic, centres, curvatures)


def _evaluate_quadratic(
    centres: np.ndarray, curvatures: np.ndarray, arguments: np.ndarray
) -> tuple[float, np.ndarray]:
    score = curvatures * (centres - arguments)
    return -float(score @ (centres - arguments)) / 2, score


def _rescale_target(target: GraphTarget, distance: ArgumentDensity, x: np.ndarray) -> np.ndarray:
    """Give the user's variables the curvature of standardized ones, and return ``x`` rescaled."""
    target.scales, scales = np.ones(target.size), np.ones(target.size)
    gradient, shifted = np.empty((2, target.size))
    target.evaluate_with(distance, x, gradient)
    for index in np.setdiff1d(np.arange(target.size), target.block_indices):
        moved = x.copy()
        moved[index] += (step := 1e-6 * (abs(x[index]) + 1e-3))
        target.evaluate_with(distance, moved, shifted)
        if 0 < (curvature := abs(gradient[index] - shifted[index]) / step) < np.inf:
            scales[index] = np.sqrt(target.table.total_weight / curvature)
    target.scales = scales
    return x / scales


def _swap_clusters(variables: Arrays, first: int, second: int) -> Arrays:
    order = np.arange(len(variables["weights"]))
    order[[first, second]] = second, first
    return permute_clusters(variables, order)


def _list_other_orders(target: GraphTarget, x: np.ndarray) -> list[np.ndarray]:
    """Return vectors with two clusters swapped, where the model cannot simply swap parameters."""
    space, (flat, log_offsets) = target.space, target.compute_arguments(x)
    variables = space.unstandardize_parameters(space.layout.parameters.unpack_arrays(flat), np)
    if log_offsets is not None:
        variables["weights"] = np.exp(log_offsets).mean(axis=1)
    own_distance = _create_distance(target, variables)(
        target.graph.compute_arguments(x * target.scales)
    )[0]
    others = []
    for pair in combinations(range(space.n_clusters), 2):
        distance = _create_distance(target, _swap_clusters(variables, *pair))
        other, value = target.maximize_with(distance, x)
        arguments = target.graph.compute_arguments(other * target.scales)
        if distance(arguments)[0] < own_distance - _MIN_DISTANCE:
            others.append((value, other))
    return [other for _, other in sorted(others, key=lambda own: -own[0])[:_MAX_OTHER_ORDERS]]


def _match_mode(target: GraphTarget, variables: Arrays, x: np.ndarray) -> np.ndarray:
    """Return the nearest vector. Priors can tell clusters apart, so pairs of them are swapped."""
    k = target.space.n_clusters
    best, value = target.maximize_with(_create_distance(target, variables), x)
    pairs, n_unimproved = list(combinations(range(k), 2)), 0
    for first, second in pairs * k:
        swapped = _swap_clusters(variables, first, second)
        other, other_value = target.maximize_with(_create_distance(target, swapped), best)
        n_unimproved += 1
        if other_value > value + _MIN_GAIN:
            best, value, variables, n_unimproved = other, other_value, swapped, 1
        if n_unimproved == len(pairs):
            break
    return best


def _find_slope_coordinates(target: GraphTarget, x: np.ndarray) -> np.ndarray:
    """Return the coordinates that the slopes depend on, unless they outnumber the slopes."""
    if not target.space.has_slopes:
        return np.empty(0, int)
    score = np.zeros_like(target.graph.compute_arguments(x * target.scales))
    without = target.graph.evaluate_rest(x * target.scales, target.nodes, score)[1].copy()
    slopes = target.space.layout.parameters.unpack_arrays(score)["mechanism_coefficients"][..., 1]
    slopes[:] = 1 + np.arange(slopes.size).reshape(slopes.shape)
    changes = target.graph.evaluate_rest(x * target.scales, target.nodes, score)[1] - without
    indices = np.flatnonzero(np.abs(changes * target.scales) > 1e-6)
    return indices[: len(indices) * (len(indices) <= slopes.size)]
