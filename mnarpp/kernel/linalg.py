"""Small dense algebra, and the vector operations that block loops are made of."""

import math

import numpy as np

from mnarpp.kernel.jit import jit_inline


@jit_inline
def fill_vector(n: int, out: np.ndarray, value: float) -> None:
    for i in range(n):
        out[i] = value


@jit_inline
def add_scaled(n: int, out: np.ndarray, factor: float, x: np.ndarray) -> None:
    for i in range(n):
        out[i] += factor * x[i]


@jit_inline
def add_product(n: int, out: np.ndarray, factor: float, x: np.ndarray, y: np.ndarray) -> None:
    for i in range(n):
        out[i] += factor * x[i] * y[i]


@jit_inline
def compute_dot(n: int, x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for i in range(n):
        total += x[i] * y[i]
    return total


@jit_inline
def combine_rows(
    n: int, out: np.ndarray, factors: np.ndarray, rows: np.ndarray, n_rows: int
) -> None:
    """out = factors @ rows, over the first n_rows rows; four at a time, to reduce stores."""
    fill_vector(n, out, 0.0)
    for j in range(0, n_rows - 3, 4):
        a, b, c, d = factors[j], factors[j + 1], factors[j + 2], factors[j + 3]
        w, x, y, z = rows[j], rows[j + 1], rows[j + 2], rows[j + 3]
        for i in range(n):
            out[i] += a * w[i] + b * x[i] + c * y[i] + d * z[i]
    for j in range(n_rows - n_rows % 4, n_rows):
        add_scaled(n, out, factors[j], rows[j])


@jit_inline
def add_dots(n: int, out: np.ndarray, x: np.ndarray, rows: np.ndarray, n_rows: int) -> None:
    """out += rows @ x, over the first n_rows rows; four at a time, to reduce loads."""
    for j in range(0, n_rows - 3, 4):
        a = b = c = d = 0.0
        s, t, u, v = rows[j], rows[j + 1], rows[j + 2], rows[j + 3]
        for i in range(n):
            a += x[i] * s[i]
            b += x[i] * t[i]
            c += x[i] * u[i]
            d += x[i] * v[i]
        out[j] += a
        out[j + 1] += b
        out[j + 2] += c
        out[j + 3] += d
    for j in range(n_rows - n_rows % 4, n_rows):
        out[j] += compute_dot(n, x, rows[j])


@jit_inline
def get_packed_index(a: int, b: int) -> int:
    """Return the index of entry (a, b) of a symmetric matrix stored as its lower triangle."""
    return a * (a + 1) // 2 + b if a >= b else b * (b + 1) // 2 + a


@jit_inline
def compute_precision_matrix(
    precisions: np.ndarray, precision_factors: np.ndarray, out: np.ndarray
) -> None:
    """Write Uᵀ diag(p) U to ``out``."""
    d = len(precisions)
    for a in range(d):
        fill_vector(d, out[a], 0.0)
        for j in range(a, d):
            add_scaled(j + 1, out[a], precisions[j] * precision_factors[j, a], precision_factors[j])


@jit_inline
def factor_cholesky(n: int, matrix: np.ndarray) -> None:
    """Factor the lower triangle in place. A pivot lost to rounding is kept slightly positive."""
    for a in range(n):
        for b in range(a):
            matrix[a, b] = (matrix[a, b] - compute_dot(b, matrix[a], matrix[b])) / matrix[b, b]
        pivot = matrix[a, a] - compute_dot(a, matrix[a], matrix[a])
        matrix[a, a] = math.sqrt(max(pivot, 1e-13 * matrix[a, a], 1e-300))


@jit_inline
def solve_lower(n: int, lower: np.ndarray, x: np.ndarray) -> None:
    """Replace x by L⁻¹ x."""
    for a in range(n):
        x[a] = (x[a] - compute_dot(a, lower[a], x)) / lower[a, a]


@jit_inline
def solve_upper(n: int, lower: np.ndarray, x: np.ndarray) -> None:
    """Replace x by L⁻ᵀ x."""
    for a in range(n - 1, -1, -1):
        x[a] /= lower[a, a]
        add_scaled(a, x, -x[a], lower[a])
