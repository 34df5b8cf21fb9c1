"""The design matrix from a mechanism's free parameters to its intercepts and slopes."""

from typing import NamedTuple

import numpy as np

from mnarpp.kernel.records import UNMODELLED, WITH_SLOPE
from mnarpp.model.column_priors import compute_intercept_prior, standardize_slope_prior
from mnarpp.model.component import ModelContext
from mnarpp.model.declarations import DesignMatrix, create_zero_sum_basis
from mnarpp.spec.prior_compatibility import find_prior_obstacle


class MechanismDesignMatrix(NamedTuple):
    """The flattened (K, D, 2) coefficients are ``offset`` plus ``matrix`` times free parameters.

    The offset has the fixed slopes and the centres of the columns' priors, so that the prior of
    every free parameter is centred on 0.
    """

    matrix: DesignMatrix
    offset: np.ndarray
    #: Of each free parameter.
    prior_sds: np.ndarray

    def solve_least_squares(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the free parameters, fitting slopes first. Each tying has orthogonal columns."""
        rows, columns, factors = self.matrix
        solution, residuals = np.zeros(len(self.prior_sds)), coefficients.ravel() - self.offset
        is_slope = np.isin(columns, columns[rows % 2 == 1])
        for selected in (rows % 2 == 1, ~is_slope):
            own_columns, own_factors = columns[selected], factors[selected]
            norms = np.bincount(own_columns, own_factors**2, len(solution))
            products = np.bincount(
                own_columns, own_factors * residuals[rows[selected]], len(solution)
            )
            step = products / np.fmax(norms, 1e-300)
            residuals = residuals - np.bincount(rows, factors * step[columns], len(residuals))
            solution += step
        return solution


class _Basis(NamedTuple):
    """The design matrix of some tyings, whose rows are the flattened (K, D) cells."""

    matrix: DesignMatrix
    #: The column of each free parameter, or -1 if columns share it.
    owners: np.ndarray

    @property
    def size(self) -> int:
        return len(self.owners)

    def append_basis(self, other: _Basis) -> _Basis:
        shifted = other.matrix._replace(columns=self.size + other.matrix.columns)
        matrix = DesignMatrix(*map(np.append, self.matrix, shifted, strict=True))
        return _Basis(matrix, np.append(self.owners, other.owners))


def create_mechanism_design(context: ModelContext) -> MechanismDesignMatrix:
    spec, schema, link, modes, *_ = context
    mechanism, priors, n_columns = spec.resolved_mechanism, spec.priors, len(modes)
    names = schema.get_names(schema.kernel_order)
    is_unclustered = np.array([name in (*spec.ignorable, *mechanism.self_masked) for name in names])
    is_modelled, has_slope = modes != UNMODELLED, modes == WITH_SLOPE
    tied, unclustered, slopes = (
        _create_basis(tying, spec.n_clusters, np.flatnonzero(columns), n_columns)
        for tying, columns in [
            (mechanism.intercept, is_modelled & ~is_unclustered),
            ("column", is_modelled & is_unclustered),
            (mechanism.free_slope, has_slope),
        ]
    )
    intercepts = tied.append_basis(unclustered)
    # Each part is a matrix, its coefficient (0 intercept, 1 slope) and its first free parameter.
    parts = [(intercepts.matrix, 0, 0), (slopes.matrix, 1, intercepts.size)]
    offset = np.zeros((spec.n_clusters, n_columns, 2))
    offset[..., 1] = [mechanism.fixed_slopes.get(name, 0.0) for name in names]

    slope_sds = np.full(slopes.size, link.width * priors.slope_sd)
    for name, moments in priors.slopes.items():
        if not find_prior_obstacle(spec, "slopes", name):
            j = names.index(name)
            prior = standardize_slope_prior(schema.columns[schema.kernel_order[j]], *moments)
            offset[:, j, 1], slope_sds[slopes.owners == j] = prior
    if has_slope.any():
        origins = np.tile((schema.centres / schema.scales)[schema.kernel_order], spec.n_clusters)
        shifts, constants = _compute_origin_shifts(
            origins, intercepts, slopes, offset[..., 1].ravel()
        )
        offset[..., 0] = constants.reshape(-1, n_columns)
        parts.append((shifts, 0, intercepts.size))
    matrix = DesignMatrix(
        np.concatenate([2 * part.rows + coefficient for part, coefficient, _ in parts]),
        np.concatenate([first + part.columns for part, _, first in parts]),
        np.concatenate([part.factors for part, _, _ in parts]),
    )

    # A steep slope needs a large intercept to give the same missing rate.
    centres = offset[0, :, 1]
    steepness = np.append(centres, np.hypot(centres[slopes.owners], slope_sds))
    has_tied_slope = (has_slope & ~is_unclustered).any()
    is_widened = np.where(intercepts.owners < 0, has_tied_slope, has_slope[intercepts.owners])
    intercept_sds = priors.intercept_sd * np.hypot(link.width, is_widened * abs(steepness).max())
    for name, moments in priors.missing_rates.items():
        if not find_prior_obstacle(spec, "missing_rates", name):
            j = names.index(name)
            centre, intercept_sds[intercepts.owners == j] = compute_intercept_prior(link, *moments)
            offset[:, j, 0] += centre
    return MechanismDesignMatrix(matrix, offset.ravel(), np.append(intercept_sds, slope_sds))


def _create_basis(
    tying: str | None, n_clusters: int, columns: np.ndarray, n_columns: int
) -> _Basis:
    k, j = (axis.ravel() for axis in np.indices((n_clusters, len(columns))))
    if tying is None or not len(columns):
        return _Basis(DesignMatrix(k[:0], k[:0], np.empty(0)), k[:0])
    rows, factors = k * n_columns + columns[j], np.ones(len(k))
    free = {"shared": 0 * k, "cluster": k, "cluster*column": k * len(columns) + j}.get(tying, j)
    if tying == "cluster+column":
        contrasts = create_zero_sum_basis(n_clusters)[k]
        entries, contrast = np.nonzero(contrasts)
        rows = np.append(rows, rows[entries])
        free = np.append(free, len(columns) + contrast)
        factors = np.append(factors, contrasts[entries, contrast])
    owners = np.full(free.max() + 1, -1)
    if "column" in tying:
        owners[free[: len(j)]] = columns[j]
    return _Basis(DesignMatrix(rows, free, factors), owners)


def _compute_origin_shifts(
    origins: np.ndarray, intercepts: _Basis, slopes: _Basis, fixed_slopes: np.ndarray
) -> tuple[DesignMatrix, np.ndarray]:
    """Return what free and fixed slopes add to the standardized intercepts.

    They add to them because α + β y is defined for y in the table's units. The part that the free
    intercepts can absorb is left to those. That is the same model, and makes it invariant to a
    column's origin whenever the tying allows.
    """
    from scipy import sparse

    design, slope_design = (
        sparse.csr_array((factors, (rows, columns)), shape=(len(origins), len(owners)))
        for (rows, columns, factors), owners in (intercepts, slopes)
    )
    shifts = sparse.diags_array(origins) @ sparse.hstack(
        [slope_design, sparse.csr_array(fixed_slopes[:, None])]
    )
    # Every tying has orthogonal columns, so the projection needs no solve.
    absorbed = design @ (sparse.diags_array(1 / (design**2).sum(axis=0)) @ (design.T @ shifts))
    remainder = (shifts - absorbed).tocsc()
    remainder.data[np.abs(remainder.data) < 1e-12 * np.abs(origins).max()] = 0
    remainder.eliminate_zeros()
    entries = remainder[:, :-1].tocoo()
    matrix = DesignMatrix(entries.row.astype(int), entries.col.astype(int), entries.data)
    return matrix, remainder[:, [-1]].toarray()[:, 0]
