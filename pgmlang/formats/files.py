"""Reading and writing bytes and text the same way for every format."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import re
import unicodedata
import zlib
from pathlib import Path

from pgmlang import limits
from pgmlang.errors import Error, Source, TooLarge

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_IMAGE = re.compile(
    rb"P[1-6]\s+(#[^\n]*\n\s*)*\d+\s+\d+|\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|BM....\0\0\0\0|RIFF....WEBP", re.S
)


def extension(path: Path) -> str:
    """In lower case, and looking through `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem(path: Path) -> str:
    """The name without its `extension`."""
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def is_image(data: bytes) -> bool:
    return bool(_IMAGE.match(data))


def read_bytes(path: Path, most: int = limits.FILE_BYTES) -> bytes:
    """The file's content, unzipped if it is gzipped."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            content = io.BytesIO()
            while chunk := stream.read(2**22):
                if content.write(chunk) and content.tell() > most:
                    raise TooLarge(f"the file holds more than {limits.show_bytes(most)}, the limit", str(path))
            return content.getvalue()
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Error("the gzip file is damaged or cut short", str(path), "download or compress it again") from None
    except (OSError, ValueError) as failure:
        raise Error(f"cannot read the file: {reason(failure)}", str(path)) from None


def reason(failure: Exception) -> str:
    """Why the system refused, in words that can end a message."""
    return (getattr(failure, "strerror", None) or str(failure)).lower()


def decode(data: bytes, path: Path, fallback: str = "cp1252") -> Source:
    """Text with LF line ends and composed accents. Without a byte-order mark it is UTF-8, or else `fallback`."""
    encoding = next((name for mark, name in _BOMS if data.startswith(mark)), None)
    if encoding is None and b"\0" in data:
        encoding = "utf-16-le" if data[1:4:2] == b"\0\0" else "utf-16-be" if data[0:3:2] == b"\0\0" else None
    for attempt in [encoding] if encoding else ["utf-8-sig", fallback, "latin-1"]:
        try:
            text = data.decode(attempt)
        except (UnicodeError, LookupError):
            continue
        if "\0" not in text:
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
            return Source(str(path), unicodedata.normalize("NFC", text.lstrip("\ufeff").removesuffix("\x1a")))
    kind = "a zip archive or a workbook" if data.startswith(b"PK") else "not text"
    raise Error(f"this file is {kind}", str(path), "save it as plain text in UTF-8")


def read_text(path: Path) -> Source:
    return decode(read_bytes(path), path)


def check_folder(path: Path) -> None:
    """For use before the work whose result is to be written."""
    if not path.parent.is_dir():
        raise Error(f"cannot write the file: there is no folder '{path.parent}'", str(path))
    if not os.access(path.parent, os.W_OK):
        raise Error("cannot write the file: permission denied", str(path))


def write(path: Path, content: bytes | str) -> None:
    """Replaces the file in one step, so that a failure leaves the old one whole. `.gz` is compressed."""
    data = content.encode() if isinstance(content, str) else content
    data = gzip.compress(data, 6, mtime=0) if path.suffix.lower() == ".gz" else data
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        try:
            with temporary.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if target.is_file():
                temporary.chmod(target.stat().st_mode)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as failure:
        raise Error(f"cannot write the file: {reason(failure)}", str(path)) from None
