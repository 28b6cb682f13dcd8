import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.build import build_wheel

ROOT = Path(__file__).parents[1]


def test_a_wheel_runs_outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = "import pgmlang.base.resources as r; print(r.GRAMMAR, r.bundled_models()['asia']); import pgmlang.__main__"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site"), "XDG_CACHE_HOME": os.devnull}
    out = subprocess.check_output(
        [sys.executable, "-c", script, "infer", "asia", "--trace", "run.html"], cwd=tmp_path, env=environment, text=True
    )
    assert out.count(str(tmp_path / "site" / "pgmlang" / "_bundled")) == 2
    kernels = Path("pgmlang", "kernels", "cuda", "sources")
    assert sorted(os.listdir(tmp_path / "site" / kernels)) == sorted(os.listdir(ROOT / kernels))
    assert "yes 0.4360" in out  # P(dyspnoea), as published
    assert "graphView" in (tmp_path / "run.html").read_text()
