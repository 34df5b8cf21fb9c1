"""Datasets as netCDF groups that other programs can read.

netCDF cannot store every name and label that xarray can, so a group stores printable ones, and the
JSON record stores the originals.
"""

import re
from collections.abc import Hashable
from typing import Any

import h5py
import numpy as np
import xarray as xr

from mnarpp.io.storage.frames import FrameReader, FrameWriter, Record
from mnarpp.io.storage.values import read_value, write_value
from mnarpp.limits import validate_result_size

_UNPRINTABLE = "\x00-\x1f\ud800-\udfff"


class Group:
    """A group being written. Its Datasets share dimensions that have the same name and size."""

    def __init__(self, path: str, frames: FrameWriter) -> None:
        self.path, self._frames = path, frames
        self.dataset = xr.Dataset()

    def add_dataset(self, dataset: xr.Dataset) -> Record:
        """Add a Dataset, and return the record from which :func:`read_dataset` rebuilds it."""
        dims = {dim: self._find_available_name(dim, size) for dim, size in dataset.sizes.items()}
        indexes = {dim: dataset.indexes[dim] for dim in dims if dim in dataset.indexes}
        for dim, index in indexes.items():
            if dims[dim] not in self.dataset.coords:
                self.dataset.coords[dims[dim]] = _convert_to_storable(index.to_numpy())
        variables = []
        for name, variable in dataset.variables.items():
            if name in dataset.indexes:
                continue
            array, stored_name = variable.to_numpy(), self._find_available_name(name)
            target = self.dataset.coords if name in dataset.coords else self.dataset
            target[stored_name] = [dims[dim] for dim in variable.dims], _convert_to_storable(array)
            record = {
                "name": write_value(name),
                "dims": write_value(variable.dims),
                "coordinate": name in dataset.coords,
            }
            if _has_native_dtype(array):
                record |= {"path": f"{self.path}/{stored_name}", "dtype": array.dtype.str}
            else:
                record |= {"array": self._frames.write_array(array)}
            variables.append(record)
        index_records = [
            [write_value(dim), self._frames.write_index(index)] for dim, index in indexes.items()
        ]
        return {"variables": variables, "indexes": index_records}

    def _find_available_name(self, name: Hashable, size: int | None = None) -> str:
        """Return a valid netCDF name that is unused, or that names a dimension of this ``size``."""
        candidate, sizes = re.sub(f"[/{_UNPRINTABLE}]", "_", str(name)) or "_", self.dataset.sizes
        while (
            sizes[candidate] != size if candidate in sizes else candidate in self.dataset.variables
        ):
            candidate += "_"
        return candidate


def read_dataset(record: Record, file: h5py.File, frames: FrameReader) -> xr.Dataset:
    """Rebuild the Dataset that was passed to :meth:`Group.add_dataset`."""
    dataset = xr.Dataset()
    for dim_record, index_record in record["indexes"]:
        dim, index = read_value(dim_record), frames.read_index(index_record)
        if "levels" in index_record:
            dataset = dataset.assign_coords(xr.Coordinates.from_pandas_multiindex(index, dim))
        else:
            dataset.coords[dim] = dim, index
    for variable in record["variables"]:
        if "array" in variable:
            array = frames.read_array(variable["array"])
        else:
            array = read_numbers(file, variable["path"]).astype(variable["dtype"], copy=False)
        target = dataset.coords if variable["coordinate"] else dataset
        target[read_value(variable["name"])] = read_value(variable["dims"]), array
    return dataset


def read_numbers(file: h5py.File, path: str) -> np.ndarray:
    """Read a numeric variable, validating its size before any allocation."""
    variable = file[path]
    validate_result_size(
        f"The variable {path}", variable.nbytes // 8, "mnarpp did not write this file."
    )
    return np.asarray(variable[()])


def _has_native_dtype(array: np.ndarray) -> bool:
    """Return whether netCDF stores the array's values without conversion to text."""
    return array.dtype.kind in "biu" or array.dtype in (np.float32, np.float64)


def _convert_to_storable(array: np.ndarray) -> Any:
    if _has_native_dtype(array):
        return array
    texts = ("" if value is None else str(value) for value in array.ravel())
    printable = [re.sub(f"[{_UNPRINTABLE}]", "\ufffd", text) for text in texts]
    return np.array(printable, str).reshape(array.shape)
