"""Conversion of a text file's bytes to text."""

import io

import chardet

from mnarpp.exceptions import InputError, emit_warning
from mnarpp.io.reading.source import Source
from mnarpp.messages import Option

#: A table has too little text to tell one single-byte code page from another.
_DETECTED_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def decode_text(source: Source, encoding: str | None) -> str:
    """Return the file's text, with line feeds as line endings and no byte-order mark."""
    data = source.read_bytes()
    codec = encoding or _detect_encoding(data)
    try:
        text = io.TextIOWrapper(io.BytesIO(data), codec).read().removeprefix("\ufeff")
        # Binary data, and UTF-16 read as UTF-8, can decode without an error.
        if "\0" in text[: text.find("\n")].rstrip("\0"):
            raise UnicodeError
    except UnicodeError:
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise InputError(
            t"{source.name!r} is not {expected} text. Set the {Option('encoding')} option to its "
            t"encoding, or correct its extension if it is not a text file.",
            "wrong_encoding",
        ) from None
    if encoding is None and codec == "cp1252" and not text.isascii():
        characters = [c for c in bytes(range(128, 256)).decode(codec, "ignore") if c in text]
        emit_warning(
            t"Read {source.name!r} as Windows-1252, which gives the characters {characters:list}. "
            t"If they are wrong, set the {Option('encoding')} option; "
            t"{Option('encoding', 'cp1252')} confirms them.",
            "assumed_encoding",
        )
    return text


def _detect_encoding(data: bytes) -> str:
    # The whole file is examined, because its only accent may be in the last row.
    result = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_DETECTED_ENCODINGS, compat_names=False
    )
    return result["encoding"] or "utf-8"
