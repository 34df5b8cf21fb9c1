"""Compilation options, and the disk cache that is invalidated by any edit of this package."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import extending
from numba.core import caching, config, event

_SOURCE_DIRECTORY = Path(__file__).parent

# numba's stubs do not declare all its options.
_njit: Any = numba.njit
#: Defines a function by its LLVM code. Callers omit the first argument, the typing context.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

_OPTIONS: dict[str, Any] = {
    # Callers own all memory, so loops need no reference counting.
    "_nrt": False,
    "error_model": "numpy",
    # Not "nnan" or "ninf": NaN marks a missing value and -inf excludes a cluster.
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}

#: Prevents numba from specializing a callee for a literal argument.
cast_to_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a function by inlining it into its compiled callers.

    Loops over it can then vectorize. numba also keeps no second copy, which would round
    differently from the cached one and make a machine's first result differ from later ones.
    """
    _validate_location(function)
    return _njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def jit_cached[F: Callable[..., Any]](function: F, nogil: bool = False) -> F:
    """Compile a function that Python calls, and cache it on disk if a directory is writable."""
    _validate_location(function)
    # numba tracks only the function's own file, and names the cache after the function.
    function.__qualname__ += "_" + compute_source_hash()
    dispatcher = _njit(nogil=nogil, **_OPTIONS)(function)
    try:
        dispatcher._cache = _OptionalCache(function)
    except RuntimeError:
        _CompilationNotice.has_cache = False
    return dispatcher


def jit_cached_nogil[F: Callable[..., Any]](function: F) -> F:
    """Compile and cache a long-running function that releases the GIL."""
    return jit_cached(function, nogil=True)


@cache
def compute_source_hash() -> str:
    """Hash every source file of this package, and the option that numba's own key omits."""
    digest = hashlib.sha256(b"boundscheck" * bool(config.BOUNDSCHECK))  # type: ignore[attr-defined]
    for path in sorted(_SOURCE_DIRECTORY.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:8]


def _validate_location(function: Callable[..., Any]) -> None:
    if not function.__module__.startswith(f"{__package__}."):
        raise ImportError(
            f"{function.__module__}.{function.__name__} is compiled but lies outside "
            f"{__package__}, so an edit of it would not invalidate the cache."
        )


class _OptionalCache(caching.FunctionCache):
    """A cache whose failure to write, as on a full disk, does not fail the call."""

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            _print_once(_NO_CACHE_NOTICE)


_NO_CACHE_NOTICE = (
    "mnarpp cannot write its compilation cache, so every process compiles again. "
    "Set NUMBA_CACHE_DIR to a writable directory with free space."
)


@cache
def _print_once(notice: str) -> None:
    print(notice, file=sys.stderr)


class _CompilationNotice(event.Listener):
    """Explains why the first fit is slow."""

    has_cache = True

    def on_start(self, started: Any) -> None:
        # Generated functions, such as PyTensor's, have no module.
        if (started.data["dispatcher"].__module__ or "").startswith(f"{__package__}."):
            cached = "mnarpp is compiling, once for this machine..."
            _print_once(cached if self.has_cache else _NO_CACHE_NOTICE)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
