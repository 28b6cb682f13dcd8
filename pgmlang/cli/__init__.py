"""The `pgmlang` command."""

from __future__ import annotations

import errno
import gc
import logging
import os
import sys
from collections.abc import Sequence

from pgmlang.base.errors import Error
from pgmlang.cli.commands import app

_OUTPUT_FAILURES = (errno.EPIPE, errno.EBADF, errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # closed or full


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0, with 2 for a faulty command line, with 128 plus a signal's number, or with 1 for a failure."""
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")  # a name may have letters that the terminal lacks
    log, notes = logging.getLogger("pgmlang"), logging.StreamHandler()
    notes.addFilter(lambda record: not hasattr(record, "unconverged"))  # the commands say it, with advice on flags
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="pgmlang")
    except Error as failure:
        sys.exit(_fail(str(failure)))
    except MemoryError:
        sys.exit(_fail("out of memory\n   hint: make the model smaller, or refuse early with -O memory=SIZE"))
    except OSError as failure:
        if failure.filename is not None or failure.errno not in _OUTPUT_FAILURES:
            sys.exit(_fail(f"the system refused: {failure}"))
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_fail(f"cannot write the output: {failure.strerror}"))
    finally:
        log.removeHandler(notes)
        gc.freeze()  # otherwise the interpreter searches all of numba for garbage as it exits


def _fail(message: str) -> int:
    print(message, file=sys.stderr)
    return 1
