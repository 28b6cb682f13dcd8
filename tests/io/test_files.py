import gzip
import tracemalloc

import pytest

from pgmlang.base import limits
from pgmlang.base.errors import Error, TooLarge
from pgmlang.io import files
from pgmlang.io.models import registry as models


@pytest.fixture
def read(tmp_path):
    def read(content, encoding=None):
        (tmp_path / "a.txt").write_bytes(content)
        return files.read_text(tmp_path / "a.txt", encoding).text

    return read


@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("named", [None, "UTF8", "utf-8-sig"])
def test_utf_8_with_or_without_a_mark(read, saved, named):
    assert read("a\r\nŁódź\r".encode(saved), named) == "a\nŁódź\n"


@pytest.mark.parametrize(("encoding", "line"), [("cp1250", 2), ("iso8859-2", 2), ("utf-16", 1), ("utf-16-le", 2)])
def test_another_encoding_is_read_only_when_named(read, encoding, line):
    content = "a\rŁódź\r".encode(encoding)
    with pytest.raises(Error, match=rf"(?s)a.txt:{line}: this is not UTF-8.*-D encoding="):
        read(content)
    assert read(content, encoding) == "a\nŁódź\n"


def test_one_stray_byte_is_refused_at_its_line(read):
    with pytest.raises(Error, match=r"a.txt:3: .*0x92"):
        read("café\r\ncafé\r\n".encode() + b"it\x92s\r\n")


def test_a_named_encoding_that_the_file_contradicts(read):
    with pytest.raises(Error, match="byte-order mark of UTF-8"):
        read("é".encode("utf-8-sig"), "latin-1")


@pytest.mark.parametrize("name", ["klingon", "zlib", "rot13"])
def test_an_unknown_encoding(read, name):
    with pytest.raises(Error, match=f"no text encoding '{name}'"):
        read(b"a", name)


@pytest.mark.parametrize("name", ["m.pgm.gz", "m.gz", "m.uai.gz"])
def test_a_gzip_past_its_limit_is_not_held_in_memory(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "FILE_BYTES", 2**27)
    (tmp_path / name).write_bytes(gzip.compress(b" " * 2**20) * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge, match="128 MB" if "uai" in name else "16 MB"):
            models.read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def test_a_large_gzip_within_its_limit_is_read_whole(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"ab" * 2**19) * 40 + gzip.compress(b"end"))
    assert files.read_bytes(tmp_path / "a.gz", lambda start: 41 * 2**20) == b"ab" * 40 * 2**19 + b"end"
