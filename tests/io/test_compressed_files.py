"""Compressed files and ZIP archives."""

import bz2
import gzip
import io
import lzma
import tracemalloc
import zipfile

import pytest
from pandas.testing import assert_frame_equal

from mnarpp import limits
from mnarpp.exceptions import InputError
from tests.support.table_files import CLEAN_CSV, EXPECTED_TABLE


def create_archive(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


COMPRESSORS = {
    "table.csv.gz": gzip.compress,
    "table.CSV.BZ2": bz2.compress,
    "table.xz": lambda content: lzma.compress(content, preset=0),
    "table.zip": lambda content: create_archive({"table.csv": content}),
}


@pytest.mark.parametrize("name", COMPRESSORS)
def test_compressed_text_equals_plain_text(read_content, name):
    content = COMPRESSORS[name](CLEAN_CSV.encode("utf-16"))
    assert_frame_equal(read_content(content, name), EXPECTED_TABLE)


@pytest.mark.parametrize("extension", ["dta", "xlsx", "parquet"])
def test_archive_may_contain_any_format(read_content, extension):
    buffer = io.BytesIO()
    if extension == "dta":
        EXPECTED_TABLE.to_stata(buffer, write_index=False, version=118)
    elif extension == "xlsx":
        EXPECTED_TABLE.to_excel(buffer, index=False)
    else:
        EXPECTED_TABLE.to_parquet(buffer)
    members = {
        "study/": "",
        f"study/table.{extension}": buffer.getvalue(),
        f"__MACOSX/study/._table.{extension}": "metadata",
        "study/codebook.pdf": "text",
    }
    assert_frame_equal(read_content(create_archive(members), "study.zip"), EXPECTED_TABLE)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"a.csv": CLEAN_CSV, "b.sav": ""}, r"several files .* 'a\.csv', 'b\.sav'"),
        ({"codebook.pdf": "text"}, "not known from its extension"),
        ({}, "is empty"),
    ],
)
def test_archive_must_contain_one_table(read_content, members, message):
    with pytest.raises(InputError, match=message):
        read_content(create_archive(members), "study.zip")


@pytest.mark.parametrize("name", COMPRESSORS)
def test_truncated_or_uncompressed_file_is_rejected(read_content, name):
    for content in (COMPRESSORS[name](CLEAN_CSV.encode())[:-12], CLEAN_CSV):
        with pytest.raises(InputError, match="Cannot decompress"):
            read_content(content, name)


@pytest.mark.parametrize("name", COMPRESSORS)
@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_CELLS", "MAX_FILE_BYTES"])
def test_limits_apply_to_uncompressed_content(read_content, monkeypatch, name, limit):
    monkeypatch.setattr(limits, limit, 1_000)
    with pytest.raises(InputError, match="above the limit of 1,000"):
        read_content(COMPRESSORS[name](b"a,b\n" + b"1,2\n" * 1_001), name)


@pytest.mark.parametrize(
    ("name", "pattern", "message"),
    [
        ("table.sav.gz", b"0", "above the limit of 50,000,000"),
        ("table.csv.gz", b"0" * 99 + b"\n", "above the limit of 50,000,000"),
        ("table.csv.gz", b"0\n", "number of rows"),
        ("table.csv.gz", b"0", "a line above the limit"),
    ],
    ids=["binary", "bytes", "rows", "line length"],
)
def test_decompression_bomb_is_not_held_in_memory(
    read_content, monkeypatch, name, pattern, message
):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 50_000_000)
    content = gzip.compress(pattern * (10_000_000 // len(pattern))) * 500
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read_content(content, name)
        assert tracemalloc.get_traced_memory()[1] < limits.MAX_FILE_BYTES / 2
    finally:
        tracemalloc.stop()
