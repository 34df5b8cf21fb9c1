"""Arranging a table in the kernel's blocks. Only the likelihood sees this layout."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mnarpp.data.table import EncodedTable
from mnarpp.kernel.records import MISSING, OBSERVED, Blocks, LookupLayout
from mnarpp.model.families.base import DiscreteFamily
from mnarpp.model.space import ParameterSpace
from mnarpp.model.workspace import allocate_aligned
from mnarpp.parallel import map_columns

_MAX_BLOCK_ROWS = 512
_PADDING = 8


class FamilyCodes(NamedTuple):
    """A discrete family's range in the flat look-up table, and the meaning of its codes."""

    entries: slice
    starts: np.ndarray
    values: np.ndarray


class BlockedTable(NamedTuple):
    blocks: Blocks
    #: (blocks, B): False in the padding.
    is_row: np.ndarray
    lookup_layout: LookupLayout
    family_codes: dict[DiscreteFamily, FamilyCodes]
    #: (blocks, transformed column, B): the standardized values before their transform.
    raw_values: np.ndarray


def create_blocked_table(
    space: ParameterSpace, table: EncodedTable, has_nodes: bool, sources: np.ndarray | None = None
) -> BlockedTable:
    """Group rows by their pattern of missing Gaussian cells. ``has_nodes`` sets those to 0.

    Adjacent rows with equal ``sources`` are copies of one row, and stay in one block.
    """
    continuous = space.schema.continuous
    is_tracked = space.is_correlated and not has_nodes
    tracked = table.missing[:, continuous if is_tracked else continuous[:0]]
    has_slopes = space.gaussian is not None and (has_nodes or space.gaussian.has_slope.any())
    censoring = None if has_nodes else table.get_censoring(continuous)
    n_missing, keys = _pack_patterns(tracked)
    is_site, n_sites = np.zeros(tracked.shape, bool), np.zeros_like(n_missing)
    if is_tracked and space.gaussian and (has_slopes or censoring):
        is_site = tracked & space.gaussian.has_slope | (
            censoring.signs != 0 if censoring else False
        )
        n_sites, site_keys = _pack_patterns(is_site)
        keys = np.vstack([keys, site_keys, n_sites])
    order = np.lexsort((*keys, n_missing))

    width = min(
        _choose_block_width(tracked.shape[1], int(n_missing.max())), _pad_length(table.n_rows)
    )
    first_ranks = n_copies = np.empty(0, int)
    if sources is not None:
        n_copies = np.bincount(sources)[sources[order]]
        first_ranks = np.arange(table.n_rows) - (order - np.searchsorted(sources, sources[order]))
        width = max(width, _pad_length(int(n_copies.max())))
    firsts, ends = _split_groups(np.bincount(n_missing), width, first_ranks).T
    ranks = firsts[:, None] + np.arange(width)
    is_row, ranks = ranks < ends[:, None], np.minimum(ranks, ends[:, None] - 1)
    row_indices = order[ranks]
    first_copies = copy_shares = np.empty((len(ranks), 0))
    if sources is not None:
        first_copies, copy_shares = first_ranks[ranks] - firsts[:, None], is_row / n_copies[ranks]

    starts_pattern, ordered = np.ones(row_indices.shape, bool), keys.take(row_indices, axis=1)
    starts_pattern[:, 1:] = (ordered[..., 1:] != ordered[..., :-1]).any(axis=0)
    patterns = np.cumsum(starts_pattern, axis=1, dtype=np.uint32) - np.uint32(1)
    n_used = _pad_length(ends - firsts)
    n_patterns = _pad_length(patterns[np.arange(len(n_used)), n_used - 1].astype(np.int64) + 1)
    last_rows = row_indices[:, -1]
    sizes = np.column_stack([n_used, n_missing[last_rows], n_patterns, n_sites[last_rows]])
    missing_columns = np.zeros((len(sizes), n_missing.max(), width), np.uint16)
    for b in np.flatnonzero(sizes[:, 1]):
        first_rows = row_indices[b, starts_pattern[b]]
        priorities = tracked[first_rows].astype(np.int8) + is_site[first_rows]
        columns = np.argsort(-priorities, axis=1, kind="stable")[:, : sizes[b, 1]].T
        missing_columns[b, : len(columns)] = columns[:, -1:]
        missing_columns[b, : len(columns), : columns.shape[1]] = columns

    values = allocate_aligned((len(sizes), len(continuous), width))

    def write_column(index: int) -> None:
        column = space.schema.columns[continuous[index]]
        cells = table.values[:, continuous[index]][row_indices]
        cells -= column.centre
        np.divide(cells, column.scale, out=values[:, index])

    map_columns(write_column, range(len(continuous)), table.n_rows)
    raw_values = np.ascontiguousarray(values[:, space.transformed])
    signs = np.empty((len(sizes), 0, 0), np.int8)
    if has_slopes:
        signs = np.where(np.isnan(values), np.int8(has_nodes), np.int8(-1))
    if has_nodes:
        np.nan_to_num(values, copy=False)
    limits = np.empty((len(sizes), 2, 0, 0))
    if space.gaussian and censoring:
        by_row = space.gaussian.standardize_limits(censoring)
        limits = np.ascontiguousarray(by_row[:, row_indices].transpose(1, 0, 3, 2))

    discrete = [family for family in space.families if isinstance(family, DiscreteFamily)]
    codes, lookup_layout, family_codes = _encode_discrete(discrete, table, row_indices)
    row_weights = np.where(is_row, table.row_weights[row_indices], 0.0)
    blocks = Blocks(
        sizes, row_indices.astype(np.uint32), row_weights, values, signs, missing_columns, patterns,
        codes, limits, first_copies.astype(np.uint32), copy_shares,
    )  # fmt: skip
    return BlockedTable(blocks, is_row, lookup_layout, family_codes, raw_values)


def index_missing_cells(blocked: BlockedTable, is_missing: np.ndarray) -> np.ndarray:
    """Return ``RowArrays.cell_indices``, numbering a (row, d) mask in row-major order."""
    indices = np.where(
        is_missing, np.cumsum(is_missing, dtype=np.int32).reshape(is_missing.shape) - 1, -1
    )
    in_blocks = indices[blocked.blocks.row_indices]
    in_blocks[~blocked.is_row] = -1
    return np.ascontiguousarray(in_blocks.mT)


def _pack_patterns(is_missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's count, and its pattern as (byte, row) bits. ``packbits`` is slower."""
    counts = np.zeros(len(is_missing), np.int16)
    keys = np.zeros((-(-is_missing.shape[1] // 8), len(is_missing)), np.uint8)
    for j, bits in enumerate(is_missing.view(np.uint8).T):
        counts += bits
        keys[j // 8] |= bits * np.uint8(128 >> j % 8)
    return counts, keys


def _split_groups(sizes: np.ndarray, width: int, first_ranks: np.ndarray) -> np.ndarray:
    """Return each block's range of sorted rows. Any ``first_ranks`` are where a block can start."""
    spans, first = [], 0
    for group_end in np.cumsum(sizes).tolist():
        while first < group_end:
            end = min(first + width, group_end)
            end = int(first_ranks[end]) if end < len(first_ranks) else end
            spans.append((first, first := end))
    return np.array(spans)


def _pad_length[N: (int, np.ndarray)](n: N) -> N:
    return (n + _PADDING - 1) // _PADDING * _PADDING


def _choose_block_width(n_correlated: int, max_missing: int) -> int:
    """Use narrower blocks where the residuals or the missing cells' covariances exceed a cache."""
    capacity = min(100_000 / (1 + max_missing**2 / 2), max(256, 5000 / (1 + n_correlated)))
    return int(np.clip(2 ** math.floor(math.log2(capacity)), 32, _MAX_BLOCK_ROWS))


def _encode_discrete(
    families: Sequence[DiscreteFamily], table: EncodedTable, row_indices: np.ndarray
) -> tuple[np.ndarray, LookupLayout, dict[DiscreteFamily, FamilyCodes]]:
    """Give each family a (cluster, code) range of the look-up table, and each cell its entry."""
    n_discrete, n_columns = sum(len(f.columns) for f in families), len(table.schema.columns)
    codes = np.empty((len(row_indices), n_discrete, row_indices.shape[1]), np.uint32)
    strides: list[int] = []
    mask_indices, family_codes, first_entry = [np.empty(0, int)], {}, 0
    for family in families:
        supports = [family.get_support(c, table.values[:, j]) for c, j in enumerate(family.indices)]
        starts = np.cumsum([0, *map(len, supports)])
        n_codes = int(starts[-1]) + len(supports)
        for c, j in enumerate(family.indices):
            observed_codes = starts[c] + np.searchsorted(supports[c], table.values[:, j])
            own = np.where(table.missing[:, j], starts[-1] + c, observed_codes)
            codes[:, len(strides)] = first_entry + own[row_indices]
            strides.append(n_codes)
        columns = np.arange(n_columns)[family.kernel_slice]
        states = np.append(
            2 * np.repeat(columns, np.diff(starts)) + OBSERVED, 2 * columns + MISSING
        )
        mask_indices.append(
            (2 * n_columns * np.arange(family.n_clusters)[:, None] + states).ravel()
        )
        entries = slice(first_entry, first_entry := first_entry + family.n_clusters * n_codes)
        family_codes[family] = FamilyCodes(entries, starts, np.concatenate(supports))
    return codes, LookupLayout(np.array(strides, int), np.concatenate(mask_indices)), family_codes
