"""The bytes of a file, which may be compressed or the only table in a ZIP archive."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from mnarpp import limits
from mnarpp.exceptions import InputError

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
BLOCK_BYTES = 1 << 22
#: zipfile raises RuntimeError for a password or an unsupported compression method.
_DECOMPRESSION_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    UnicodeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


@dataclass(frozen=True)
class Source:
    """A table's file.

    Attributes
    ----------
    extension
        The lower-case extension of the uncompressed file, which determines the format.
    decompress
        Opens the uncompressed bytes. None if the file is not compressed.
    """

    path: Path
    extension: str
    decompress: Callable[[], AbstractContextManager[IO[bytes]]] | None = None

    @property
    def name(self) -> str:
        return self.path.name

    def iterate_blocks(self) -> Iterator[bytes]:
        """Yield the uncompressed content, rejecting it as soon as it exceeds ``MAX_FILE_BYTES``."""
        byte_count = 0
        with self._open_stream() as stream:
            while block := stream.read(BLOCK_BYTES):
                byte_count += len(block)
                limits.validate_file_size(f"{self.name}, partly uncompressed,", byte_count)
                yield block

    def read_bytes(self) -> bytes:
        """Return the uncompressed content, once :meth:`iterate_blocks` has validated its size."""
        with self._open_stream() as stream:
            return stream.read()

    def open_seekable(self) -> IO[bytes]:
        """Open the uncompressed content for random access."""
        if self.decompress is None:
            return self.path.open("rb")
        # gzip, bzip2 and xz streams declare no reliable size, so a first pass measures it.
        deque(self.iterate_blocks(), maxlen=0)
        return io.BytesIO(self.read_bytes())

    @contextmanager
    def _open_stream(self) -> Iterator[IO[bytes]]:
        if self.decompress is None:
            with self.path.open("rb") as stream:
                yield stream
        else:
            with _translate_errors(self.path), self.decompress() as stream:
                yield stream


def create_source(path: Path, table_extensions: Collection[str]) -> Source:
    """Resolve a file's compression. In an archive, a table has one of ``table_extensions``."""
    limits.validate_file_size(path.name, path.stat().st_size)
    extension = path.suffix.lower()
    if extension == ".zip":
        member = _select_member(path, table_extensions)
        limits.validate_file_size(f"{path.name}, uncompressed,", member.file_size)
        name, decompress = member.filename, partial(_open_member, path, member)
    elif extension in _DECOMPRESSORS:
        name, decompress = path.stem, partial(_DECOMPRESSORS[extension], path)
    else:
        return Source(path, extension)
    return Source(path, PurePosixPath(name).suffix.lower() or ".txt", decompress)


def _select_member(path: Path, table_extensions: Collection[str]) -> zipfile.ZipInfo:
    with _translate_errors(path), zipfile.ZipFile(path) as archive:
        # macOS adds a hidden file of metadata, with the same extension, for each member.
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
    tables = [m for m in members if PurePosixPath(m.filename).suffix.lower() in table_extensions]
    candidates = tables or members
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise InputError(t"The archive {path.name!r} is empty.", "empty_file")
    names = [member.filename for member in candidates]
    raise InputError(
        t"The archive {path.name!r} has several files that may be the table: {names:list}. "
        t"Extract the one to read.",
        "ambiguous_archive",
    )


@contextmanager
def _open_member(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(member.filename) as stream:
        yield stream


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except _DECOMPRESSION_ERRORS as error:
        reason = str(error)
        raise InputError(
            t"Cannot decompress {path.name!r} ({reason}). Copy it again if it is incomplete, or "
            t"extract the table with another program.",
            "invalid_archive",
        ) from None
