"""Input that exceeds a limit is rejected before memory is allocated for it."""

import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import mnarpp as mp
from mnarpp import limits
from mnarpp.semiparametric.grid import MAX_NODES

SPEC = mp.Mixture(2, "MNARz")
SMALL_TABLE = np.random.default_rng(0).normal(size=(60, 3))
WIDE_TABLE = np.random.default_rng(0).normal(size=(20, limits.MAX_CORRELATED_COLUMNS + 1))
CODES = pd.DataFrame({"code": [f"c{i}" for i in range(limits.MAX_LEVELS + 1)] * 11})
COUNTS = pd.DataFrame({"x": SMALL_TABLE[:, 0], "n": [np.nan, 1, limits.MAX_SLOPED_COUNT + 1] * 20})


def create_broadcast_array(n_rows, n_columns):
    """Return a zero-stride array, which allocates no memory until it is copied."""
    return np.broadcast_to(0.0, (n_rows, n_columns))


@cache
def get_small_fit():
    return mp.fit(SPEC, SMALL_TABLE, seed=0)


#: Each call, and the limit that it exceeds.
CALLS = {
    "rows": (lambda: mp.fit(SPEC, create_broadcast_array(limits.MAX_ROWS + 1, 2)), limits.MAX_ROWS),
    "columns": (
        lambda: mp.fit(SPEC, create_broadcast_array(9999, limits.MAX_COLUMNS + 1)),
        limits.MAX_COLUMNS,
    ),
    "cells": (lambda: mp.search(create_broadcast_array(1_000_000, 201)), limits.MAX_CELLS),
    "sampled rows": (lambda: mp.sample(SPEC, create_broadcast_array(10**9, 2)), limits.MAX_ROWS),
    "semiparametric rows": (
        lambda: mp.fit_semiparametric(create_broadcast_array(10**9, 3), 2),
        limits.MAX_ROWS,
    ),
    "new rows": (
        lambda: get_small_fit().predict(create_broadcast_array(10**9, 3)),
        limits.MAX_ROWS,
    ),
    "simulated rows": (lambda: mp.simulate(SPEC, n_rows=10**12), limits.MAX_ROWS),
    "levels": (lambda: mp.fit(SPEC, CODES), limits.MAX_LEVELS),
    "clusters": (lambda: mp.Mixture(limits.MAX_CLUSTERS + 1), limits.MAX_CLUSTERS),
    "searched clusters": (lambda: mp.search(SMALL_TABLE, range(1, 10**12)), limits.MAX_CLUSTERS),
    "semiparametric clusters": (
        lambda: mp.fit_semiparametric(SMALL_TABLE, range(1, 10**12)),
        limits.MAX_CLUSTERS,
    ),
    "correlated columns": (lambda: mp.fit(SPEC, WIDE_TABLE), limits.MAX_CORRELATED_COLUMNS),
    "sloped count": (
        lambda: mp.fit(mp.Mixture(2, "MNARy", kinds={"n": "poisson"}), COUNTS),
        limits.MAX_SLOPED_COUNT,
    ),
    "starts": (
        lambda: mp.fit(SPEC, SMALL_TABLE, n_starts=limits.MAX_STARTS + 1),
        limits.MAX_STARTS,
    ),
    "chains": (
        lambda: mp.sample(SPEC, SMALL_TABLE, chains=limits.MAX_CHAINS + 1),
        limits.MAX_CHAINS,
    ),
    "draws": (lambda: mp.sample(SPEC, SMALL_TABLE, draws=limits.MAX_DRAWS + 1), limits.MAX_DRAWS),
    "tuning": (lambda: mp.sample(SPEC, SMALL_TABLE, tune=limits.MAX_DRAWS + 1), limits.MAX_DRAWS),
    "resamples": (
        lambda: mp.fit_semiparametric(SMALL_TABLE, 2, n_bootstrap=limits.MAX_DRAWS + 1),
        limits.MAX_DRAWS,
    ),
    "posterior": (
        lambda: mp.sample(SPEC, WIDE_TABLE[:, :30], draws=limits.MAX_DRAWS),
        limits.MAX_STORED_NUMBERS,
    ),
    "imputations": (lambda: get_small_fit().impute(10**7), limits.MAX_STORED_NUMBERS),
}


def assert_rejected(call, limit, max_bytes=20e6):
    def assert_input_error():
        with pytest.raises(mp.InputError, match=f"the limit of {limit:,}"):
            call()

    # The first call also imports modules, whose allocations must not be counted.
    assert_input_error()
    tracemalloc.start()
    try:
        assert_input_error()
        assert tracemalloc.get_traced_memory()[1] < max_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", CALLS)
def test_call_exceeding_a_limit_is_rejected(name):
    assert_rejected(*CALLS[name])


def test_oversized_file_is_rejected(tmp_path):
    with open(tmp_path / "large.csv", "wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    assert_rejected(lambda: mp.read_table(file.name), limits.MAX_FILE_BYTES)


def test_csv_exceeding_max_rows_is_rejected_before_parsing(tmp_path):
    path = tmp_path / "long.csv"
    path.write_bytes(b"a,b\n" + b"1,2\n" * (limits.MAX_ROWS + 1))
    # Lines are counted in blocks, so peak memory stays below the file size.
    assert_rejected(lambda: mp.read_table(path), limits.MAX_ROWS, path.stat().st_size)


def test_parquet_exceeding_max_rows_is_rejected_from_metadata(tmp_path):
    path = tmp_path / "long.parquet"
    parquet.write_table(pa.table({"a": pa.nulls(limits.MAX_ROWS + 1, pa.bool_())}), path)
    assert_rejected(lambda: mp.read_table(path), limits.MAX_ROWS)


def test_input_at_a_limit_is_accepted():
    assert mp.Mixture(limits.MAX_CLUSTERS).n_clusters == limits.MAX_CLUSTERS
    fit = mp.fit(mp.Mixture(1), CODES[CODES["code"] != "c0"], seed=0)
    assert fit.params.sizes["level"] == limits.MAX_LEVELS


def test_every_limit_is_documented():
    rows = (Path(__file__).parents[1] / "docs/limits.md").read_text("utf-8").splitlines()
    limit_values = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    for name, value in (limit_values | {"MAX_NODES": MAX_NODES}).items():
        assert any(f"`{name}`" in row and f"| {value:,} |" in row for row in rows), name
