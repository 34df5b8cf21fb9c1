"""The HDF5 filters and chunks of a stored variable. All of them are lossless."""

import zlib
from typing import Any

import numpy as np
import xarray as xr

#: A smaller variable is not compressed. Filters are compared on this many bytes of a larger one.
_SAMPLE_BYTES = 1 << 15
_CHUNK_BYTES = 1 << 20


def select_encoding(variable: xr.Variable) -> dict[str, Any]:
    """Return a checksum, and the better of deflate with and without the byte shuffle.

    Without it, deflate finds repeated numbers, as in symmetric matrices and tied parameters. With
    it, deflate finds the leading bytes that similar numbers share.
    """
    encoding: dict[str, Any] = {"fletcher32": True}
    if variable.nbytes < _SAMPLE_BYTES:
        return encoding
    array = variable.to_numpy()
    sample = np.array(array.flat[: _SAMPLE_BYTES // array.itemsize])
    plain = sample.view(np.uint8).reshape(-1, array.itemsize)
    plain_size, shuffled_size = (len(zlib.compress(a.tobytes(), 1)) for a in (plain, plain.T))
    # A chunk keeps the last axes whole, so that repeated numbers stay within deflate's window.
    chunks, capacity = list(array.shape), _CHUNK_BYTES // array.itemsize
    for axis in reversed(range(array.ndim)):
        n_chunks = -(-array.shape[axis] // max(capacity, 1))
        chunks[axis] = -(-array.shape[axis] // n_chunks)
        capacity //= array.shape[axis]
    filters = {"zlib": True, "complevel": 1, "shuffle": shuffled_size < plain_size}
    return encoding | filters | {"chunksizes": tuple(chunks)}
