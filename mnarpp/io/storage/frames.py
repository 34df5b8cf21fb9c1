"""Arrays, indexes and DataFrames as JSON records with offsets into one byte buffer."""

import hashlib
import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mnarpp.exceptions import InputError
from mnarpp.io.storage.values import read_value, write_value

type Record = dict[str, Any]

_NULLABLE = (pd.arrays.BooleanArray, pd.arrays.IntegerArray, pd.arrays.FloatingArray)


class FrameWriter:
    """Appends to the buffer. Blocks are deduplicated, so equal frames get equal records."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._blocks: dict[bytes, list[int]] = {}

    def write_frame(self, frame: pd.DataFrame) -> Record:
        return {
            "index": self.write_index(frame.index),
            "columns": self.write_index(frame.columns),
            "cells": [self._write_cells(cells) for _, cells in frame.items()],
        }

    def write_index(self, index: pd.Index) -> Record:
        names = {"names": write_value(tuple(index.names))}
        if isinstance(index, pd.RangeIndex):
            return names | {"range": [index.start, index.stop, index.step]}
        if isinstance(index, pd.MultiIndex):
            return names | {
                "levels": [self.write_index(level) for level in index.levels],
                "codes": [self.write_array(codes) for codes in index.codes],
            }
        record = names | {"labels": self._write_cells(index)}
        if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
            # A frequency with custom holidays cannot be restored from its string.
            has_alias = not isinstance(index.freq, pd.offsets.CustomBusinessDay)
            record |= {"freq": index.freqstr} if has_alias and "<" not in index.freqstr else {}
        return record

    def write_array(self, array: np.ndarray) -> Record:
        shape = {"shape": list(array.shape)}
        if array.dtype != object:
            # Preserve the memory order, because it affects the rounding of sums.
            order: Any = "F" if np.isfortran(array) else "C"
            layout = {"type": "numpy", "dtype": array.dtype.str, "order": order}
            return shape | layout | self._write_block(array.tobytes(order))
        # Deduplicate by identity, because 1, 1.0 and True are equal but must keep their types.
        cells = array.ravel()
        identities = np.fromiter(map(id, cells), np.uint64, len(cells))
        _, first_indices, codes = np.unique(identities, return_index=True, return_inverse=True)
        distinct = cells[first_indices]
        texts = pa.array([json.dumps(write_value(v)) for v in distinct], pa.large_string())
        return shape | {"type": "object"} | self._write_arrow(texts.take(codes))

    def _write_cells(self, cells: pd.Series | pd.Index) -> Record:
        dtype, array = cells.dtype, cells.array
        if isinstance(dtype, np.dtype):
            return self.write_array(cells.to_numpy())
        if isinstance(dtype, pd.CategoricalDtype):
            return {
                "type": "categorical",
                "codes": self.write_array(array.codes),
                "categories": self.write_index(dtype.categories),
                "ordered": bool(dtype.ordered),
            }
        if isinstance(dtype, pd.IntervalDtype):
            bounds = [self._write_cells(array.left), self._write_cells(array.right)]
            return {"type": "interval", "ends": bounds, "closed": array.closed}
        if isinstance(dtype, pd.PeriodDtype):
            return {
                "type": "period",
                "ordinals": self.write_array(array.asi8),
                "freq": array.freqstr,
            }
        if isinstance(dtype, pd.SparseDtype):
            dense = self.write_array(array.to_dense())
            return {"type": "sparse", "dense": dense, "fill": write_value(dtype.fill_value)}
        record: Record
        if isinstance(dtype, pd.StringDtype):
            record = {"type": "text", "storage": dtype.storage, "gap": write_value(dtype.na_value)}
        elif isinstance(array, _NULLABLE):
            record = {"type": "nullable", "dtype": dtype.name}
        elif isinstance(dtype, pd.DatetimeTZDtype):
            record = {"type": "zoned"}
        elif isinstance(dtype, pd.ArrowDtype):
            record = {"type": "arrow"}
        else:
            raise InputError(
                t"Cannot save {cells.name!r}: its dtype, {dtype}, is not built into pandas. "
                t"Convert it to numbers or text and fit again.",
                "unsupported_dtype",
            )
        return record | self._write_arrow(pa.array(cells))

    def _write_arrow(self, array: pa.Array | pa.ChunkedArray) -> Record:
        table, sink = pa.table({"cells": array}).combine_chunks(), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        return self._write_block(sink.getvalue().to_pybytes())

    def _write_block(self, content: bytes) -> Record:
        digest = hashlib.sha256(content).digest()
        if digest not in self._blocks:
            self._blocks[digest] = [len(self.data), len(self.data) + len(content)]
            self.data += content
        return {"bytes": self._blocks[digest]}


class FrameReader:
    """Decodes the records of a :class:`FrameWriter`, given its buffer."""

    def __init__(self, data: np.ndarray) -> None:
        self.data = data

    def read_frame(self, record: Record) -> pd.DataFrame:
        arrays = map(self._read_cells, record["cells"])
        # An explicit dtype stops pandas from converting objects to text or dates.
        columns = {j: pd.Series(array, dtype=array.dtype) for j, array in enumerate(arrays)}
        frame = pd.DataFrame(columns, copy=False)
        frame.index, frame.columns = (
            self.read_index(record["index"]),
            self.read_index(record["columns"]),
        )
        return frame

    def read_index(self, record: Record) -> pd.Index:
        names = read_value(record["names"])
        if "range" in record:
            return pd.RangeIndex(*record["range"], name=names[0])
        if "levels" in record:
            levels, codes = (
                map(self.read_index, record["levels"]),
                map(self.read_array, record["codes"]),
            )
            return pd.MultiIndex(list(levels), list(codes), names=names)
        labels = self._read_cells(record["labels"])
        index = pd.Index(labels, labels.dtype, name=names[0], tupleize_cols=False)
        if "freq" in record:
            index.freq = record["freq"]
        return index

    def read_array(self, record: Record) -> np.ndarray:
        if record["type"] == "numpy":
            flat = np.frombuffer(self._read_block(record), record["dtype"]).copy()
            return flat.reshape(record["shape"], order=record["order"])
        texts = self._read_arrow(record).combine_chunks().dictionary_encode()
        distinct = (read_value(json.loads(text)) for text in texts.dictionary.to_pylist())
        return np.fromiter(distinct, object)[texts.indices.to_numpy()].reshape(record["shape"])

    def _read_cells(self, record: Record) -> Any:
        match record["type"]:
            case "numpy" | "object":
                return self.read_array(record)
            case "categorical":
                codes, categories = (
                    self.read_array(record["codes"]),
                    self.read_index(record["categories"]),
                )
                return pd.Categorical.from_codes(codes, categories, record["ordered"])
            case "interval":
                left, right = map(self._read_cells, record["ends"])
                return pd.arrays.IntervalArray.from_arrays(left, right, record["closed"])
            case "period":
                ordinals = self.read_array(record["ordinals"])
                return pd.arrays.PeriodArray(ordinals, pd.PeriodDtype(record["freq"]))
            case "sparse":
                dense, fill = self.read_array(record["dense"]), read_value(record["fill"])
                return pd.arrays.SparseArray(dense, dtype=pd.SparseDtype(dense.dtype, fill))
            case "text":
                string_dtype = pd.StringDtype(record["storage"], read_value(record["gap"]))
                return string_dtype.__from_arrow__(self._read_arrow(record))
            case "nullable":
                nullable_dtype = pd.api.types.pandas_dtype(record["dtype"])
                return nullable_dtype.__from_arrow__(self._read_arrow(record))
            case "zoned":
                return self._read_arrow(record).to_pandas().array
            case "arrow":
                return pd.arrays.ArrowExtensionArray(self._read_arrow(record))
        raise ValueError(f"unknown type of cells {record['type']!r}")

    def _read_arrow(self, record: Record) -> pa.ChunkedArray:
        cells = pa.ipc.open_stream(self._read_block(record).tobytes()).read_all()["cells"]
        cells.validate(full=True)
        return cells

    def _read_block(self, record: Record) -> np.ndarray:
        start, stop = record["bytes"]
        return self.data[start:stop]
