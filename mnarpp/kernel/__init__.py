"""numba functions on arrays. This package imports nothing else from mnarpp."""
