"""Text encodings."""

import pytest
from pandas.testing import assert_frame_equal

from mnarpp.exceptions import InputError, MnarppWarning
from tests.support.table_files import CLEAN_CSV, EXPECTED_TABLE

WORDS = ["Zürich", "µg/l", "€5", "don’t", "Ærø", "très élevé"]
ROW_COUNTS = [1, 30_000]


def create_text(word, row_count):
    """Return a table whose only non-ASCII text is in its last cell."""
    return "x,site\r\n" + "1.5,Bern\r\n" * row_count + f"2.5,{word}\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_unicode_is_detected(read_content, encoding, row_count):
    for word in [*WORDS[:3], "Oslo", "Łódź", "東京"]:
        table = read_content(create_text(word, row_count).encode(encoding))
        assert (list(table), table["site"].iloc[-1]) == (["x", "site"], word)


@pytest.mark.parametrize("word", WORDS)
@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_windows_1252_is_detected_with_warning(read_content, word, row_count):
    with pytest.warns(MnarppWarning, match="as Windows-1252"):
        table = read_content(create_text(word, row_count).encode("cp1252"))
    assert table["site"].iloc[-1] == word


def test_other_code_page_warns_unless_declared(read_content):
    content = create_text("Plzeň", 1).encode("cp1250")
    with pytest.warns(MnarppWarning, match="characters 'ò'.*encoding option"):
        read_content(content)
    assert read_content(content, encoding="cp1250")["site"].iloc[-1] == "Plzeň"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_declared_encoding_is_used_without_fallback(read_content, encoding):
    content = CLEAN_CSV.encode(encoding)
    assert_frame_equal(read_content(content, encoding=encoding), EXPECTED_TABLE)
    with pytest.raises(InputError, match="not utf-8 text"):
        read_content(content, encoding="utf-8")


def test_binary_file_is_rejected(read_content):
    with pytest.raises(InputError, match="not a text file"):
        read_content(EXPECTED_TABLE.to_parquet())
