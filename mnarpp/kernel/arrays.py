"""The array operations that connect the other kernel functions in a program."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mnarpp.kernel.jit import jit_cached, jit_cached_nogil
from mnarpp.kernel.program import Steps

_N_AXES = 3


class _View(NamedTuple):
    """Any view of an array, as one type for numba."""

    memory: np.ndarray
    strides: tuple[int, ...]


def _create_view(array: np.ndarray) -> _View:
    steps = [stride // 8 * (n > 1) for stride, n in zip(array.strides, array.shape, strict=True)]
    extent = 1 + sum(step * (n - 1) for step, n in zip(steps, array.shape, strict=True))
    is_flat = array.flags.c_contiguous
    memory = array.ravel() if is_flat else np.lib.stride_tricks.as_strided(array, (extent,), (8,))
    return _View(memory, (0,) * (_N_AXES - array.ndim) + tuple(steps))


@jit_cached
def _write_products(shape: Any, is_added: bool, out: _View, x: _View, y: _View) -> None:
    for a in range(shape[0]):
        for b in range(shape[1]):
            target = out.memory[a * out.strides[0] + b * out.strides[1] :]
            first = x.memory[a * x.strides[0] + b * x.strides[1] :]
            second = y.memory[a * y.strides[0] + b * y.strides[1] :]
            # Unsigned indices need no check for a negative value, so the loops vectorize.
            p, q, r = np.uint64(out.strides[2]), np.uint64(x.strides[2]), np.uint64(y.strides[2])
            if p == 0:
                total = target[0] if is_added else 0.0
                for i in range(np.uint64(shape[2])):
                    total += first[i * q] * second[i * r]
                target[0] = total
            elif r == 0:
                factor = second[0]
                for i in range(np.uint64(shape[2])):
                    target[i * p] = first[i * q] * factor + (target[i * p] if is_added else 0.0)
            else:
                for i in range(np.uint64(shape[2])):
                    previous = target[i * p] if is_added else 0.0
                    target[i * p] = first[i * q] * second[i * r] + previous


def _bind_products(out: np.ndarray, x: Any, y: Any, is_added: bool) -> Steps:
    # A converted copy of an array would not see later changes.
    arrays = [np.asarray(a, float, copy=None if np.isscalar(a) else False) for a in (out, x, y)]
    if 0 not in (shape := np.broadcast(*arrays).shape):
        shape = (1,) * (_N_AXES - len(shape)) + shape
        yield partial(_write_products, shape, is_added, *map(_create_view, arrays))


def bind_assign(out: np.ndarray, x: Any, y: Any = 1.0) -> Steps:
    """Yield ``out[...] = x * y``, for numbers or float arrays of up to three axes.

    If ``out`` has length 1 along the last axis, that axis is summed.
    """
    return _bind_products(out, x, y, False)


def bind_add(out: np.ndarray, x: Any, y: Any = 1.0) -> Steps:
    """Yield ``out += x * y``. Axes that ``out`` lacks, or has with length 1, are summed."""
    return _bind_products(out, x, y, True)


@jit_cached
def _add_sparse_products(n: int, out: _View, x: _View, matrix: tuple[np.ndarray, ...]) -> None:
    rows, columns, factors = matrix
    p, q = np.uint64(out.strides[2]), np.uint64(x.strides[2])
    for k in range(n):
        target, source = out.memory[k * out.strides[1] :], x.memory[k * x.strides[1] :]
        for entry in range(len(rows)):
            value = source[q * np.uint64(columns[entry])]
            target[p * np.uint64(rows[entry])] += factors[entry] * value


def bind_add_sparse(out: np.ndarray, matrix: Sequence[np.ndarray], x: np.ndarray) -> Steps:
    """Yield ``out += x @ matrix.T``, given the rows, the columns and the values of its entries.

    A leading axis broadcasts as in ``bind_add``.
    """
    if len(matrix[0]) and out.size and x.size:
        entries = tuple(map(np.ascontiguousarray, matrix, (np.int64, np.int64, float), strict=True))
        n = max(math.prod(array.shape[:-1]) for array in (out, x))
        yield partial(_add_sparse_products, n, _create_view(out), _create_view(x), entries)


def bind_assign_sparse(out: np.ndarray, matrix: Sequence[np.ndarray], x: np.ndarray) -> Steps:
    """Yield ``out[...] = x @ matrix.T``."""
    yield from bind_assign(out, 0.0)
    yield from bind_add_sparse(out, matrix, x)


@jit_cached_nogil
def normalize_groups(
    starts: np.ndarray, logs: np.ndarray, log_totals: np.ndarray, shares: np.ndarray
) -> None:
    """Write the log-sum-exp and the softmax of each ``logs[starts[g] : starts[g + 1]]``."""
    for group in range(len(starts) - 1):
        first, last = starts[group], starts[group + 1]
        maximum, total = logs[first], 0.0
        for i in range(first + 1, last):
            maximum = max(maximum, logs[i])
        for i in range(first, last):
            shares[i] = 1.0 if logs[i] == maximum else math.exp(logs[i] - maximum)
            total += shares[i]
        for i in range(first, last):
            shares[i] /= total
        log_totals[group] = maximum if total == 1.0 else maximum + math.log(total)


@jit_cached
def scatter_values(
    targets: np.ndarray, sources: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    """``out[targets] = x[sources]``."""
    for i in range(len(targets)):
        out[targets[i]] = x[sources[i]]
