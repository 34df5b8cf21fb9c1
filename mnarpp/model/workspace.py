"""Allocating working memory and statistics."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from mnarpp.kernel.arrays import bind_assign
from mnarpp.kernel.program import Step, Steps
from mnarpp.kernel.records import N_LINK_STATISTICS, Blocks, KernelConfig, Statistics, Workspace
from mnarpp.kernel.shapes import N_TRANSFORM_STATISTICS
from mnarpp.model.declarations import BlockState


def allocate_aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector load spans two."""
    size = math.prod(shape)
    memory = np.zeros(size + 8)
    first = -memory.__array_interface__["data"][0] % 64 // 8
    return memory[first : first + size].reshape(shape)


def allocate_aligned_views(shapes: list[tuple[int, ...]]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return one zeroed buffer, and views of it that each start on a cache line."""
    sizes = [math.prod(shape) for shape in shapes]
    starts = list(accumulate(((size + 7) // 8 * 8 for size in sizes), initial=0))
    buffer = allocate_aligned((starts[-1],))
    views = zip(starts, sizes, shapes, strict=False)
    return buffer, [buffer[start : start + size].reshape(shape) for start, size, shape in views]


def allocate_workspace(
    config: KernelConfig, k: int, blocks: Blocks, n_entries: int, n_transformed: int
) -> tuple[Workspace, Statistics, np.ndarray]:
    """Return the last three arguments of ``run_e_step``, for K components and E entries."""
    _, d, width = blocks.values.shape
    n_columns, (_, m, _, s) = len(config.mask_modes), blocks.sizes.max(axis=0)
    n_correlated, has_slopes = d * config.is_correlated, blocks.signs.size > 0
    statistics_buffer, statistics = allocate_aligned_views(
        [
            (k,),
            (k, d),
            (k, d),
            (k, d, n_correlated or 1),
            (k, n_columns, N_LINK_STATISTICS),
            (k, n_columns),
            (k,),
            (n_entries,),
            (n_transformed, N_TRANSFORM_STATISTICS),
            (1,),
        ]
    )
    _, arrays = allocate_aligned_views(
        [
            (k, width),
            (10, width),
            (k, n_columns, 2, N_LINK_STATISTICS + 1),
            (k, d, 2),
            (n_entries,),
            (k, d),
            (k,),
            (config.n_clusters, n_correlated, n_correlated),
            (config.n_clusters, n_correlated, width),
            (n_correlated, width),
            (k, width * config.is_correlated),
            (config.n_clusters, m * (m + 1) // 2, width),
            (m, width),
            (k, s, width),
            (k, s * (s + 1) // 2, width),
            (6, s, width),
            (k, s, 4, width),
            (k * has_slopes, d, 5, width),
            (d * has_slopes, width),
        ]
    )
    return Workspace(*arrays), Statistics(*statistics), statistics_buffer


def bind_concatenation(
    blocks: Sequence[BlockState], fields: Sequence[str], bind_update: Callable[..., Step]
) -> Steps:
    """Yield one M-step of several blocks: ``bind_update(*fields, updated)``, concatenated."""
    ends = np.cumsum([len(block.updated) for block in blocks])
    joint = np.empty((len(fields) + 1, ends[-1]))
    by_block = list(zip(blocks, np.split(joint, ends[:-1], axis=1), strict=True))
    for block, rows in by_block:
        for field, row in zip((*fields, "updated"), rows, strict=True):
            yield from bind_assign(row, getattr(block, field))
    yield bind_update(*joint)
    for block, rows in by_block:
        yield from bind_assign(block.updated, rows[-1])
