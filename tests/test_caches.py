"""The parser's cache and CuPy's are never fatal. That of kernels has `kernels/test_kernel_cache.py`."""

import importlib.util
import os
import subprocess
import sys

import pytest

import pgmlang
from pgmlang.language.syntax import parser


@pytest.mark.parametrize("fault", ["empty", "cut", "zeroed", "a folder", "no folder", "full"])
def test_the_parser_cache(tmp_path, monkeypatch, capsys, fault):
    def probability():
        parser._parser.cache_clear()
        return pgmlang.compile("var a : bool\nprob a = [0.25, 0.75]").infer()["a"][1]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    probability()
    [path] = (tmp_path / "pgmlang").glob("parser*")
    content = path.read_bytes()
    path.unlink()
    if fault == "a folder":
        path.mkdir()
    elif fault == "no folder":
        path.touch()
        monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    elif fault == "full":
        if sys.platform != "linux":
            pytest.skip("needs a limit on the size of files")
        code = "import resource, pgmlang; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); pgmlang.load('asia')"
        done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
        assert (done.returncode, done.stderr, path.stat().st_size) == (0, "", 100)
    else:
        half = content[: len(content) // 2]
        path.write_bytes({"empty": b"", "cut": half, "zeroed": half.ljust(len(content), b"\0")}[fault])
    assert probability() == pytest.approx(0.75) and capsys.readouterr().err == ""


@pytest.mark.skipif(importlib.util.find_spec("cupy") is None, reason="needs CuPy")
@pytest.mark.parametrize("writable", [False, True])
def test_cupy_keeps_its_kernels_in_memory_if_it_must(tmp_path, writable):
    (tmp_path / "file").touch()
    code = """import os
from pgmlang.kernels.cuda import device
device._avoid_unusable_cache()
import cupy
print(os.environ.get("CUPY_CACHE_IN_MEMORY"))"""
    environment = {**os.environ, "CUPY_CACHE_DIR": str(tmp_path / ("folder" if writable else "file") / "cache")}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == ("None" if writable else "1"), done.stderr
