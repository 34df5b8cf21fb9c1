"""Shared by the tests of tables: a fit with few starts, and columns in every dtype family."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mnarpp as mp

IGNORE_MNARPP_WARNINGS = pytest.mark.filterwarnings("ignore::mnarpp.exceptions.MnarppWarning")

ROW_COUNT = 90
GROUP = (np.arange(ROW_COUNT) % 3 == 0).astype(int)
MISSING_MASK = np.arange(ROW_COUNT) % 7 == 3
_rng = np.random.default_rng(0)
#: Separates the groups by 20 standard deviations.
ANCHOR = _rng.normal(size=ROW_COUNT) + 20 * GROUP
#: Multiples of 1/8, which every float and decimal type represents exactly.
MEASUREMENTS = (8 * _rng.normal(5 + 10 * GROUP)).round() / 8
INTEGERS = _rng.poisson(20 + 40 * GROUP)
STRINGS = np.array(["low", "high"])[GROUP]


def fit_quickly(table, n_clusters=2, *, fit=None, **spec):
    options = {"seed": 0, "n_starts": 4, "progress": False, **(fit or {})}
    return mp.fit(mp.Mixture(n_clusters, **spec), table, **options)


def add_anchor_column(cells):
    return pd.DataFrame({"anchor": ANCHOR, "column": cells})


def mask_values(values, dtype=float):
    return pd.Series(values).astype(dtype).mask(MISSING_MASK)


def create_object_series(values, missing_value=None):
    return pd.Series(
        [missing_value if m else v for v, m in zip(values, MISSING_MASK, strict=True)], dtype=object
    )


def create_arrow_series(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


_DECIMALS = [Decimal(f"{x:.3f}") for x in MEASUREMENTS]
_FLOAT_DTYPES = ["float64", "float32", "float16", "Float32", "Float64", "double[pyarrow]"]
FLOAT_COLUMNS = {dtype: mask_values(MEASUREMENTS, dtype) for dtype in _FLOAT_DTYPES} | {
    "object with None": create_object_series(MEASUREMENTS.tolist()),
    "object with NA": create_object_series(MEASUREMENTS, pd.NA),
    "object with blanks": create_object_series(MEASUREMENTS, " "),
    "object of decimals": create_object_series(_DECIMALS),
    "Arrow decimals": create_arrow_series(pa.array(_DECIMALS, mask=MISSING_MASK)),
    "Arrow with NaN": create_arrow_series(pa.array(mask_values(MEASUREMENTS).to_numpy())),
    "sparse": mask_values(MEASUREMENTS).astype("Sparse[float]"),
    "big-endian": pd.Series(mask_values(MEASUREMENTS).to_numpy().astype(">f8")),
}
_INTEGER_DTYPES = [
    "Int8",
    "UInt8",
    "Int64",
    "int64[pyarrow]",
    "uint8[pyarrow]",
    "float64",
    "object",
]
INTEGER_COLUMNS = {dtype: mask_values(INTEGERS, dtype) for dtype in _INTEGER_DTYPES}
_STRING_DTYPES = ["str", "string", "string[python]", "large_string[pyarrow]", "category", "object"]
CATEGORICAL_COLUMNS = (
    {f"text as {dtype}": mask_values(STRINGS, dtype) for dtype in _STRING_DTYPES}
    | {
        f"codes as {dtype}": mask_values(1 + 9 * GROUP, dtype)
        for dtype in [*_INTEGER_DTYPES, "category"]
    }
    | {f"tenths as {dtype}": mask_values(0.1 + 0.2 * GROUP, dtype) for dtype in _FLOAT_DTYPES}
    | {f"flags as {t}": mask_values(GROUP > 0, t) for t in ["boolean", "bool[pyarrow]", "object"]}
    | {
        "ordered": mask_values(
            STRINGS, pd.CategoricalDtype(["low", "unused", "high"], ordered=True)
        ),
        "intervals": pd.cut(mask_values(GROUP), [-1, 0, 1]),
        "Arrow dictionary": create_arrow_series(
            pa.array(STRINGS, mask=MISSING_MASK).dictionary_encode()
        ),
        "sparse codes": mask_values(GROUP).astype(pd.SparseDtype(float, 0)),
        "text with blanks": create_object_series(STRINGS.tolist(), ""),
        "long codes": mask_values(2**62 + GROUP, "Int64"),
    }
)
