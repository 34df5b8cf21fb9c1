"""Fixtures for the tests of ``read_table``."""

import pytest

from mnarpp.io.reading.file import read_table


@pytest.fixture
def read_content(tmp_path):
    def write_and_read_file(content, name="table.csv", **options):
        file = tmp_path / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(file, **options)

    return write_and_read_file
