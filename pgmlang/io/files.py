"""Reading and writing bytes and text the same way for every format."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import re
import unicodedata
import zlib
from collections.abc import Callable
from pathlib import Path

from pgmlang.base import limits
from pgmlang.base.errors import Error, Source, TooLarge

DATA_ENCODING = '-D encoding={0} (in Python, encoding="{0}")'
MODEL_ENCODING = '--encoding {0} (in Python, encoding="{0}")'

_ZERO = "a zero byte"
_CHUNK = 2**22
_UNCHECKED = 8 * _CHUNK  # bytes that are kept before the size of the whole file is checked
_DEFLATE_RATIO = 1032  # the most that gzip can compress
_BINARY: dict[bytes | tuple[bytes, ...], str] = {
    b"PK\3\4": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "an old Excel or Word file",
    (b"X\n\0\0", b"RDX2\n", b"RDX3\n"): "an R data file",
    (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"): "a Python pickle",
    b"PAR1\x15": "a Parquet file",
    b"ARROW1\0": "an Arrow or Feather file",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"MATLAB 5.0 MAT": "a MATLAB file",
    b"SQLite format 3\0": "an SQLite database",
    b"%PDF-": "a PDF document",
    (b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "an archive that is not gzip",
}
_IMAGE = re.compile(
    rb"P[1-6]\s+(#[^\n]*\n\s*)*\d+\s+\d+|\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|BM....\0\0\0\0|RIFF....WEBP", re.S
)


def extension(path: Path) -> str:
    """Return the file's extension in lower case, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem(path: Path) -> str:
    """Return the file's name without its `extension`."""
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def is_image(data: bytes) -> bool:
    return bool(_IMAGE.match(data))


def binary_kind(data: bytes) -> str | None:
    """Return what kind of file starts with these bytes, if it is a common one that is not text."""
    return next((kind for start, kind in _BINARY.items() if data.startswith(start)), None)


def read_bytes(path: Path, limit: Callable[[bytes], int] = lambda start: limits.FILE_BYTES) -> bytes:
    """Return the file's content, unzipped if it is gzipped. `limit` gives its greatest size, from its first bytes."""
    try:
        with path.open("rb") as file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            stream = gzip.GzipFile(fileobj=file) if zipped else file
            content, chunk = io.BytesIO(), stream.read(_CHUNK)
            most = limit(chunk)
            while content.write(chunk):
                if content.tell() > most:
                    raise _too_large(path, most)
                if content.tell() == _UNCHECKED and file.seekable():
                    _check_size(path, zipped, most)
                chunk = stream.read(_CHUNK)
            return content.getvalue()
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Error("the gzip file is damaged or cut short", str(path), "download or compress it again") from None
    except (OSError, ValueError) as failure:
        raise Error(f"cannot read the file: {reason(failure)}", str(path)) from None


def read_model_text(path: Path) -> bytes:
    """Return the bytes of a file that should hold a model's text."""
    if is_image(data := read_bytes(path, lambda start: limits.MODEL_BYTES)):
        raise Error("this is an image, not a model (.pgm is also Netpbm's extension for grey pictures)", str(path))
    return data


def _check_size(path: Path, zipped: bool, most: int) -> None:
    """Refuse a file that holds more than `most` bytes or than memory does, without keeping any of them."""
    size = path.stat().st_size
    if zipped and size * _DEFLATE_RATIO > most:
        with path.open("rb") as file:
            file.seek(-4, os.SEEK_END)
            if most < int.from_bytes(file.read(), "little") <= size * _DEFLATE_RATIO:
                raise _too_large(
                    path, most, "the gzip file's last bytes say so; if it should be smaller, it is cut short"
                )
        with gzip.open(path) as stream:  # the stated size is modulo 4 GiB, and that of the last member alone
            size = 0
            while size <= most and (chunk := stream.read(_CHUNK)):
                size += len(chunk)
    if size > most:
        raise _too_large(path, most)
    limits.Budget().require(2.0 * size, "reading this file", str(path), "split it, or free some memory")


def _too_large(path: Path, most: int, hint: str | None = None) -> TooLarge:
    size = f"{most // 2**30} GB" if most >= 2**30 else f"{most / 2**20:.0f} MB"
    hint = "pass large tables as inputs" if most == limits.MODEL_BYTES else hint
    return TooLarge(f"the file holds more than {size}, the limit", str(path), hint)


def reason(failure: Exception) -> str:
    """Return the operating system's reason for a failure, in lower case, to end a message."""
    return (getattr(failure, "strerror", None) or str(failure)).lower()


def decode(data: bytes, path: Path, encoding: str | None = None, option: str = DATA_ENCODING) -> Source:
    """Return the text with LF line ends and composed accents. It is UTF-8 unless `encoding` names another.

    `option` is how the user names an encoding for this kind of file; a refusal quotes it.
    """
    codec = codec_name(encoding or "utf-8")
    if codec != "utf-8" and data.startswith(codecs.BOM_UTF8):
        cause = f"the file is to be read as {encoding}, but it starts with the byte-order mark of UTF-8"
        raise Error(cause, f"{path}:1", f"pass {option.format('utf-8')}")
    try:
        text = data.decode(codec)
    except UnicodeError as failure:
        start = getattr(failure, "start", 0)
        before = data[:start].decode(codec, "replace")
        raise _not_text(data, path, before, f"the byte 0x{data[start]:02X}", encoding, option) from None
    if "\0" in text:
        raise _not_text(data, path, text.partition("\0")[0], _ZERO, encoding, option)
    return Source(str(path), unicodedata.normalize("NFC", _with_lf(text).lstrip("\ufeff").removesuffix("\x1a")))


def codec_name(encoding: object) -> str:
    """Return Python's name for a text encoding, and refuses anything else."""
    try:
        "a".encode(str(encoding))
    except (LookupError, ValueError):
        hint = "common ones are utf-8, utf-16, latin-1, cp1252 and cp1250"
        raise Error(f"there is no text encoding '{encoding}'", hint=hint) from None
    return codecs.lookup(str(encoding)).name.removesuffix("-sig")


def xml_encoding(data: bytes) -> str | None:
    """Return the encoding that an XML file declares. By XML's rules a byte-order mark is such a declaration."""
    if data.startswith((codecs.BOM_UTF16_LE + b"<\0", codecs.BOM_UTF16_BE + b"\0<")):
        return "utf-16"
    match = re.match(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([-\w]+)""", data)
    return match[1].decode() if match else None


def _with_lf(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _not_text(data: bytes, path: Path, before: str, fault: str, encoding: str | None, option: str) -> Error:
    """Return the refusal of a file that cannot be decoded past the text `before`."""
    if kind := binary_kind(data):
        return Error(f"this file is {kind}, not text", str(path), "save it as plain text in UTF-8")
    line = _with_lf(before).count("\n") + 1
    wide = b"\0" in data[:4] or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    hint = f"save the file as UTF-8, or name its encoding, as in {option.format('utf-16' if wide else 'cp1252')}"
    if fault == _ZERO and not wide:
        return Error(f"this is not text: the line has {fault}", f"{path}:{line}", "remove it, or save the file again")
    return Error(f"this is not {encoding or 'UTF-8'} text: the line has {fault}", f"{path}:{line}", hint)


def read_text(path: Path, encoding: str | None = None, option: str = DATA_ENCODING) -> Source:
    """Return the text of a file, which may be gzipped. See `decode`."""
    return decode(read_bytes(path), path, encoding, option)


def check_folder(path: Path) -> None:
    """Refuse a path whose folder is missing or read-only. Call it before the work that will be written."""
    if not path.parent.is_dir():
        raise Error(f"cannot write the file: there is no folder '{path.parent}'", str(path))
    if not os.access(path.parent, os.W_OK):
        raise Error("cannot write the file: permission denied", str(path))


def write(path: Path, content: bytes | str) -> None:
    """Replace the file in one step, so that a failure leaves the old one whole. `.gz` is compressed."""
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
