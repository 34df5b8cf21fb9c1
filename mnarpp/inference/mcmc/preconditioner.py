"""Coordinates in which the posterior is close to a standard normal, for NUTS to sample."""

from dataclasses import dataclass, field, replace

import numpy as np

from mnarpp.inference.mcmc.profile_paths import compute_profile_paths
from mnarpp.inference.mcmc.quantile_maps import (
    AxisMaps,
    PositionDensity,
    create_axis_maps,
    find_scores,
)
from mnarpp.inference.mcmc.sign_weights import SignWeights
from mnarpp.inference.mcmc.skewed_directions import find_skewed_basis
from mnarpp.inference.mcmc.slope_transport import SlopeTransport, create_slope_transport
from mnarpp.inference.mcmc.target import Density, Target, is_expensive
from mnarpp.kernel.records import WITH_SLOPE
from mnarpp.kernel.shear import ProfilePaths, apply_shear, pull_back_gradient
from mnarpp.model.borrowing import compute_shortfalls
from mnarpp.model.likelihood import Likelihood
from mnarpp.results.laplace import (
    MAX_DENSE_PARAMETERS,
    MIN_CURVATURE,
    LaplaceApproximation,
    compute_hessian,
)


@dataclass(frozen=True)
class Preconditioner:
    """Maps a position z to ``shear(transport(origin + matrix @ axis_maps(z)))``, then any nodes.

    The sampled density includes the Jacobians that vary: those of the axis maps and the transport.
    """

    density: Density
    origin: np.ndarray
    #: None leaves the scales to the sampler's own adaptation.
    matrix: np.ndarray | None
    paths: ProfilePaths | None = None
    sign_weights: SignWeights | None = None
    transport: SlopeTransport | None = None
    axis_maps: AxisMaps | None = None
    node_centres: np.ndarray = field(default_factory=lambda: np.empty(0))
    node_scales: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def size(self) -> int:
        return len(self.origin) + len(self.node_centres)

    def compute_vectors(self, positions: np.ndarray) -> np.ndarray:
        """Return the parameter vectors of positions along the last axis."""
        z = positions[..., : len(self.origin)].reshape(-1, len(self.origin)).copy()
        if self.axis_maps:
            for vector in z:
                self.axis_maps.transform_vector(vector)
        x = self.origin + (z if self.matrix is None else z @ self.matrix.T)
        if self.paths:
            for vector in x:
                if self.transport:
                    self.transport.transform_vector(vector)
                apply_shear(self.paths, vector)
        return x.reshape(*positions.shape[:-1], -1)

    def locate_vector(self, x: np.ndarray) -> np.ndarray:
        """Return a position without nodes near ``x``; with a transport, on the slopes' ridge."""
        unsheared = x.copy()
        if self.transport:
            unsheared[:], slopes = self.origin, self.transport.slope_indices
            unsheared[slopes] = find_scores(self.transport.pieces, x[slopes])
        elif self.paths:
            apply_shear(self.paths, unsheared)
            unsheared = 2 * x - unsheared
        z = unsheared - self.origin
        z = z if self.matrix is None else np.linalg.solve(self.matrix, z)
        if maps := self.axis_maps:
            z[maps.indices] = find_scores(maps.pieces, z[maps.indices])
        return z

    def drop_nodes(self, target: Target) -> Preconditioner:
        """Return the same coordinates for the density with the missing values integrated out."""
        return replace(self, density=target, node_centres=np.empty(0), node_scales=np.empty(0))

    def compute_nodes(self, positions: np.ndarray) -> np.ndarray:
        """Return the standardized missing cells of positions along the last axis."""
        return self.node_centres + self.node_scales * positions[..., len(self.origin) :]

    def create_density(self) -> PositionDensity:
        """Return one thread's function from a position to the log density and its gradient."""
        density, size = self.density.copy_for_thread(), len(self.origin)
        joint, joint_gradient = np.empty((2, self.size))
        x, gradient, has_nodes = joint[:size], joint_gradient[:size], self.size > size
        origin, matrix, transport, paths = self.origin, self.matrix, self.transport, self.paths
        axis_maps, sign_weights = self.axis_maps, self.sign_weights

        def evaluate_density(position: np.ndarray) -> tuple[float, np.ndarray]:
            z, value = position[:size], 0.0
            if axis_maps:
                value, pull_back_maps = axis_maps.transform_vector(z := z.copy())
            np.add(origin, z if matrix is None else matrix.dot(z), out=x)
            if transport:
                log_jacobian, pull_back_transport = transport.transform_vector(x)
                value += log_jacobian
            if paths:
                apply_shear(paths, x)
            if has_nodes:
                joint[size:] = self.compute_nodes(position)
            value += density.evaluate_density(joint, joint_gradient)
            if sign_weights:
                value += sign_weights.add_log_weights(x, gradient)
            if paths:
                pull_back_gradient(paths, x, gradient)
            if transport:
                pull_back_transport(gradient)
            result = gradient.copy() if matrix is None else gradient.dot(matrix)
            if axis_maps:
                pull_back_maps(result)
            if has_nodes:
                result = np.concatenate([result, self.node_scales * joint_gradient[size:]])
            return value, result

        return evaluate_density

    def sample_gradient_errors(self, rng: np.random.Generator) -> np.ndarray:
        """Return (position, coordinate) differences of the gradient from a standard normal's."""
        density, size = self.create_density(), len(self.origin)
        positions = rng.normal(size=(20, self.size))
        return np.array([density(position)[1] + position for position in positions])[:, :size]

    def map_skewed_directions(self, errors: np.ndarray, cores: int) -> Preconditioner:
        """Return a copy in which each direction that causes ``errors`` is an axis with a map."""
        assert self.matrix is not None
        basis, indices = find_skewed_basis(self.create_density(), errors)
        if not len(indices):
            return self
        rotated = replace(self, matrix=self.matrix @ basis)
        densities = [rotated.create_density() for _ in range(cores)]
        return replace(rotated, axis_maps=create_axis_maps(densities, self.size, indices))

    def sample_initial_position(self, seed: int) -> np.ndarray:
        """Return a point about as far from the mode as a typical draw, so that chains differ."""
        scale = 0.05 if self.matrix is None else 0.7
        return np.random.default_rng(seed).normal(0, scale, self.size)

    def refine_matrix(self, positions: np.ndarray) -> Preconditioner:
        """Return a copy with the matrix that best whitens both some draws and their gradients.

        That is the geometric mean of the draws' covariance and the inverse of the gradients',
        the rule that nutpie itself applies to each coordinate.
        """
        assert self.matrix is not None
        assert self.axis_maps is None
        size, density = len(self.origin), self.create_density()
        gradients = np.array([density(position)[1] for position in positions])
        # The ridge keeps the current scale in directions that the draws cannot estimate.
        ridge = np.eye(size) * size / (4 * len(positions))
        draw_covariance, gradient_covariance = (
            np.atleast_2d(np.cov(a[:, :size].T)) + ridge for a in (positions, gradients)
        )
        root, inverse_root = (compute_matrix_power(gradient_covariance, p) for p in (0.5, -0.5))
        mean = (
            inverse_root @ compute_matrix_power(root @ draw_covariance @ root, 0.5) @ inverse_root
        )
        shift = self.matrix @ positions[:, :size].mean(axis=0)
        matrix = self.matrix @ compute_matrix_power(mean, 0.5)
        return replace(self, origin=self.origin + shift, matrix=matrix)


def is_nearly_normal(errors: np.ndarray) -> bool:
    """Whether the RMS of ``sample_gradient_errors`` is at most 1 in every coordinate."""
    return bool(((errors**2).mean(axis=0) <= 1).all())


def compute_matrix_power(matrix: np.ndarray, power: float) -> np.ndarray:
    values, directions = np.linalg.eigh(matrix)
    return (directions * np.maximum(np.abs(values), 1e-12) ** power) @ directions.T


def compute_shear_jacobian(paths: ProfilePaths | None, x: np.ndarray) -> np.ndarray:
    jacobian = np.eye(len(x))
    if paths:
        for row in jacobian:
            pull_back_gradient(paths, x, row)
    return jacobian


def _whiten_target(
    target: Target, mode: np.ndarray, rng: np.random.Generator, cores: int, is_linear: bool
) -> Preconditioner:
    """Whiten and shear, and add the costlier nonlinear maps only if that is not enough."""
    copies = [target.copy_for_thread() for _ in range(cores)]
    hessian, paths = compute_hessian(target, mode, copies=copies), None
    laplace, signs = LaplaceApproximation.from_hessian(hessian, MIN_CURVATURE), None
    sds = laplace.standard_deviations
    if len(target.unsigned_coordinates):
        signs = SignWeights.from_mode(target.unsigned_coordinates, mode, sds)
    if len(target.slope_coordinates):
        paths = compute_profile_paths(target, mode, sds, cores)
        jacobian = compute_shear_jacobian(paths, mode)
        hessian = jacobian.T @ hessian @ jacobian
        laplace = LaplaceApproximation.from_hessian(hessian, MIN_CURVATURE)
    result = Preconditioner(target, mode, laplace.root, paths, signs)
    if is_linear or is_nearly_normal(errors := result.sample_gradient_errors(rng)):
        return result
    # Many rows usually make the slopes nearly normal, so that the transport is not needed.
    if is_mapped := not paths or is_expensive(target.space, target.table):
        result = result.map_skewed_directions(errors, cores)
    if not paths or (is_mapped and _has_small_errors(result, rng)):
        return result
    transport, hessian = create_slope_transport(target, mode, paths, hessian, cores)
    origin, root = mode.copy(), LaplaceApproximation.from_hessian(hessian, MIN_CURVATURE).root
    origin[target.slope_coordinates] = 0
    result = Preconditioner(target, origin, root, paths, signs, transport)
    return result.map_skewed_directions(result.sample_gradient_errors(rng), cores)


def _has_small_errors(preconditioner: Preconditioner, rng: np.random.Generator) -> bool:
    """As ``is_nearly_normal``, but by the upper quartiles, which ignore a few extreme positions."""
    errors = np.abs(preconditioner.sample_gradient_errors(rng))
    return bool((np.quantile(errors, 0.75, axis=0) <= 1).all())


def _has_plateau(target: Target, responsibilities: np.ndarray) -> bool:
    """Whether a cluster seldom shows a column with a slope, and does not borrow there.

    Much of the mass then lies where it never shows the column. Maps that are fitted at the mode do
    not describe that region, and slow the sampler's moves to it.
    """
    space = target.space
    is_short = compute_shortfalls(target.table, responsibilities).rows.any(axis=0)
    sloped = space.schema.kernel_order[space.mask_modes == WITH_SLOPE]
    names = space.schema.get_names(sloped[is_short[sloped]])
    return any(name not in space.structure.borrowing_columns for name in names)


def create_preconditioner(
    target: Target, x: np.ndarray, rng: np.random.Generator, cores: int
) -> Preconditioner:
    """Whiten by the Laplace approximation at the mode next to ``x``."""
    # The Jacobian moves the mode a little. If it changes the partition, x is the safer centre.
    mode, likelihood = target.maximize(x), Likelihood(target.space, target.table)
    before, after = (
        likelihood.compute_rows(*target.compute_arguments(v)).responsibilities for v in (x, mode)
    )
    mode = mode if (before.argmax(axis=1) == after.argmax(axis=1)).mean() > 0.8 else x
    result = Preconditioner(target, mode, None)
    if target.size <= MAX_DENSE_PARAMETERS:
        # A survey's adjustment needs coordinates in which the Hessian is the identity.
        is_linear = target.table.weighting == "survey" or _has_plateau(target, before)
        # Without maps, a pilot run can move the origin.
        is_linear |= not target.has_central_mode
        result = _whiten_target(target, mode, rng, cores, is_linear)
    joint = target.create_joint_density(mode, rng)
    return replace(result, **joint._asdict()) if joint else result
