"""Saving a result as one netCDF file, and loading it. docs/saved-results.md gives the format."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

import mnarpp
from mnarpp.exceptions import InputError
from mnarpp.io.atomic import resolve_output_path, write_atomically
from mnarpp.io.storage.compression import select_encoding
from mnarpp.io.storage.frames import FrameReader, Record
from mnarpp.io.storage.groups import read_numbers
from mnarpp.io.storage.migrations import FORMAT_VERSION, migrate_record
from mnarpp.io.storage.records import RecordReader, RecordWriter, SavableResult
from mnarpp.io.storage.values import read_value, write_value


def save(result: SavableResult, path: str | os.PathLike[str]) -> Path:
    """Write a result as one netCDF file, which contains the table's cells and index too.

    An existing file is replaced atomically. ArviZ can read a posterior's file.

    Parameters
    ----------
    result
        A Fit, Posterior, SemiparametricFit or Comparison.
    path
        The output path; ``.nc`` is the usual extension.

    Returns
    -------
    pathlib.Path
        The path, for :func:`load`.

    Examples
    --------
    >>> import tempfile
    >>> import mnarpp as mp
    >>> spec = mp.Mixture(2, "MNARz")
    >>> fit = mp.fit(spec, mp.simulate(spec, n_rows=100, seed=1).table, seed=0)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     mp.load(mp.save(fit, f"{directory}/fit.nc")).labels.equals(fit.labels)
    True
    """
    if not isinstance(result, SavableResult.__value__):
        raise InputError(
            t"save takes a Fit, Posterior, SemiparametricFit or Comparison first, "
            t"not {type(result).__name__}.",
            "invalid_result",
        )
    write_atomically({resolve_output_path(path): serialize_result(result, {})})
    return Path(path).expanduser()


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that :func:`save` wrote. It runs no code from the file, and leaves it closed.

    Parameters
    ----------
    path
        The input path.

    Returns
    -------
    Fit, Posterior, SemiparametricFit or Comparison
        The saved result.

    Raises
    ------
    InputError
        If the file is missing, corrupt, not written by mnarpp, or in a newer format.
    """
    with _open_result_file(path) as (file, version, record):
        frames = FrameReader(read_numbers(file, "/mnarpp/data"))
        migrate_record(record, version, file, frames)
        return RecordReader(record, file, frames).read_result(record["result"])


def serialize_result(result: SavableResult, reading: Mapping[str, Any]) -> memoryview:
    """Return the file's bytes. ``reading`` holds the command line's options for the table."""
    writer = RecordWriter()
    record = {
        "result": writer.write_result(result),
        **writer.records,
        "reading": write_value(reading),
    }
    text = json.dumps(record, allow_nan=False).encode()
    buffers = {"record": memoryview(text), "data": memoryview(writer.frames.data)}
    groups = {group.path: group.dataset for group in writer.groups}
    encoding: dict[str, Any] = {
        group_path: {
            name: select_encoding(array)
            for name, array in group.variables.items()
            if array.dtype.kind in "biuf" and array.ndim and array.size
        }
        for group_path, group in groups.items()
    }
    groups["/mnarpp"] = xr.Dataset(
        {
            name: (f"{name}_byte", np.frombuffer(content, np.uint8))
            for name, content in buffers.items()
        }
    )
    encoding["/mnarpp"] = {
        name: {"zlib": True, "complevel": 1, "fletcher32": True} for name in buffers
    }
    groups["/"] = xr.Dataset(
        attrs={"mnarpp_format": FORMAT_VERSION, "mnarpp_version": mnarpp.__version__}
    )
    return xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf", encoding=encoding)


def load_reading_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the ``reading`` argument that was passed to :func:`serialize_result`."""
    with _open_result_file(path) as (_, _, record):
        return dict(read_value(record["reading"]))


@contextmanager
def _open_result_file(path: Any) -> Iterator[tuple[h5py.File, int, Record]]:
    """Yield the file, its format version and its record. Errors in the block mean corruption."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            t"load needs the path of a file, not a {type(path).__name__}.", "invalid_path"
        )
    source, path = Path(path).expanduser(), os.fspath(path)
    if not source.is_file():
        raise InputError(t"There is no file at {path!r}.", "file_not_found")
    if not os.access(source, os.R_OK):
        raise InputError(t"Cannot read {path!r}: permission denied.", "permission_denied")
    version = 0
    try:
        if h5py.is_hdf5(source):
            with h5py.File(source, "r") as file:
                version = np.asarray(file.attrs.get("mnarpp_format", 0)).item()
                if 1 <= version <= FORMAT_VERSION:
                    yield file, version, json.loads(read_numbers(file, "/mnarpp/record").tobytes())
                    return
    except MemoryError, ImportError:
        raise
    except Exception as error:
        raise InputError(
            t"{path!r} is damaged or truncated. Copy or save it again. "
            t"({type(error).__name__}: {error!s})",
            "corrupt_file",
        ) from error
    if version > FORMAT_VERSION:
        raise InputError(
            t"{path!r} is in format {version}, and this mnarpp reads formats up to "
            t"{FORMAT_VERSION}. Upgrade mnarpp to open it.",
            "unsupported_format_version",
        )
    raise InputError(
        t"{path!r} is not a result saved by mnarpp. Pass a file that mp.save or mnarpp wrote.",
        "not_a_result_file",
    )
