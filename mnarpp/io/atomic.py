"""Atomic file writes: a failure raises one error and leaves earlier files intact."""

import os
import secrets
import shutil
from collections.abc import Buffer, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mnarpp.exceptions import InputError


def resolve_output_path(path: Any) -> Path:
    """Return the absolute path of a file to write, resolving symlinks. Reject an invalid one."""
    if not isinstance(path, str | os.PathLike):
        type_name = type(path).__name__
        raise InputError(t"Give the name of a file to write, not {type_name}.", "invalid_path")
    target = Path(path).expanduser().resolve()
    directory = target.parent
    if not directory.is_dir():
        raise InputError(
            t"Cannot write {path}: there is no directory {directory}. Create it.",
            "directory_not_found",
        )
    if target.exists() and not target.is_file():
        raise InputError(
            t"Cannot write {path}: it is a directory or a device. Give a file name.", "not_a_file"
        )
    if not os.access(directory, os.W_OK):
        raise InputError(
            t"Cannot write {path}: permission denied. Choose another directory.",
            "permission_denied",
        )
    return target


def write_atomically(contents: Mapping[Path, Buffer]) -> None:
    """Write each content to a temporary file, and rename them once all are on disk.

    Contents are complete in memory, so no library sees a failing write: HDF5 crashes the
    interpreter after one. An existing file keeps its permissions, and a symlink stays a symlink.

    Raises
    ------
    OSError
        With the target as its ``filename``, for example if the disk is full.
    """
    targets = {}
    try:
        for path, content in contents.items():
            target = resolve_output_path(path)
            temporary = target.with_name(f".mnarpp-{secrets.token_hex(8)}")
            with _set_error_filename(path), temporary.open("xb") as file:
                targets[temporary] = target
                if target.exists():
                    shutil.copymode(target, temporary)
                file.write(content)
                file.flush()
                # Without fsync, a power failure could leave the new name on an empty file.
                os.fsync(file.fileno())
        for temporary, target in targets.items():
            with _set_error_filename(target):
                temporary.replace(target)
    finally:
        for temporary in targets:
            temporary.unlink(missing_ok=True)


@contextmanager
def _set_error_filename(path: Path) -> Iterator[None]:
    """Report an OSError against ``path``, not against the temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
