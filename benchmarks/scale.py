"""Growth with size, large loads, and whole commands. Each measurement has a process of its own.

python benchmarks/scale.py [growth] [loads] [commands]
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import fastest, need_data, table, timed

import pgmlang


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def measure(prepare, *arguments):
    """Seconds of the quicker of two calls, the memory that they add to the process, and their user time."""
    run = prepare(*arguments)
    before, start = peak_megabytes(), os.times().user
    return fastest(lambda: run() and None, rounds=2)[0], round(peak_megabytes() - before), os.times().user - start


def apart(prepare, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, prepare, *arguments).result()


def ground_ising(side):
    return lambda: pgmlang.load("ising", {"N": side}).ground()


def infer_ising(side):
    pgmlang.load("ising", {"N": 100}).infer(iterations=100)
    return lambda: pgmlang.load("ising", {"N": side}).infer(iterations=100, tol=0)


def infer_chain(steps):
    model, rolls = pgmlang.load("casino"), np.random.default_rng(0).integers(1, 7, steps)
    model.infer({"roll": rolls[:50_000]})
    return lambda: model.infer({"roll": rolls})


def noisy_picture(side):
    random = np.random.default_rng(0)
    blobs = np.kron(random.random((side // 50 + 1,) * 2) < 0.5, np.ones((50, 50), bool))[:side, :side]
    return blobs ^ (random.random(blobs.shape) < 0.1)


def cut_picture(side):
    model, noisy = pgmlang.load("denoise"), noisy_picture(side)
    model.map({"noisy": noisy[:200, :200]})
    return lambda: model.map({"noisy": noisy})


def many_labels(side):
    model = pgmlang.compile("""
        input image[H, W] : real
        var d[H, W] : 0..255
        factor own    = -abs(d[p] / 255 - image[p]) for p in cells(H, W)
        factor smooth = -exp(-abs(image[p] - image[q])) * min(abs(d[p] - d[q]), 4) for p, q in grid(H, W)
    """)
    image = np.random.default_rng(0).random((side, side))
    model.map({"image": image[:30, :30]}, method="bp")
    return lambda: model.map({"image": image}, method="bp", iterations=10)


def read_uai(path):
    return lambda: pgmlang.load(path).ground()


def growth():
    row = table(
        "Growth at ten times the size", "job", "seconds", "at 10x", "ratio", "of user time", "MB", "at 10x", "ratio"
    )
    for name, prepare, size, larger in (
        ("ground a 1000x1000 Ising model", ground_ising, 1000, 3163),
        ("the same, with `auto` and 100 sweeps", infer_ising, 1000, 3163),
        ("exact marginals of a chain of 10^6", infer_chain, 10**6, 10**7),
        ("`denoise` on a megapixel, by one cut", cut_picture, 1000, 3163),
    ):
        small, large = np.array([apart(prepare, size), apart(prepare, larger)])
        seconds, memory, user = (large / small).tolist()
        row(name, small[0], large[0], seconds, user, round(small[1]), round(large[1]), memory)


def loads():
    row = table("Large loads", "job", "seconds", "MB")
    row("1000x1000, 256 labels, contrast weights: MAP with 10 sweeps", *apart(many_labels, 1000)[:2])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "grid.uai"
        subprocess.run([sys.executable, "-m", "pgmlang", "convert", "ising", path, "--set", "N=470"], check=True)
        row(f"read a {path.stat().st_size / 1e6:.0f} MB UAI file", *apart(read_uai, path)[:2])


def commands():
    from PIL import Image

    def command(*arguments, **variables):
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
        return lambda: subprocess.run(arguments, check=True, capture_output=True, env=environment)

    row = table("Whole commands", "command", "seconds", "the first time", "note")
    program, data = Path(sys.executable).with_name("pgmlang"), need_data()
    numpy, asia = fastest(command(sys.executable, "-c", "import numpy"), command(program, "infer", "asia"), rounds=20)
    row("`infer asia`", asia, "", f"{asia / numpy:.1f}x `import numpy`")

    def both_times(*arguments):
        with tempfile.TemporaryDirectory() as cache:
            run = command(program, *arguments, NUMBA_CACHE_DIR=cache)
            first = timed(run)[0]
            return fastest(run, rounds=3)[0], first

    pair = data / "segmentation" / "tsukuba"
    inputs = ["--input", f"left={pair / 'scene1.row3.col3.ppm'}", "--input", f"right={pair / 'scene1.row3.col4.ppm'}"]
    with tempfile.TemporaryDirectory() as folder:
        picture = Path(folder) / "picture.png"
        times = both_times("map", "stereo", *inputs, "-o", picture)
        truth, found = (np.asarray(Image.open(path)) for path in (pair / "truedisp.row3.col3.pgm", picture))
        wrong = np.mean(np.abs(found / 17 - truth / 16)[truth > 0] > 1)
        row("`map stereo` on Tsukuba", *times, f"{wrong:.2%} of known pixels off by more than 1")
        Image.fromarray(noisy_picture(1000)).save(picture)
        row("`map denoise`", *both_times("map", "denoise", "--input", f"noisy={picture}"), "a megapixel")
    row("`infer link.bif.gz`", *both_times("infer", data / "bif" / "link.bif.gz"), "724 variables, exact")
    row("`map queens --set N=30`", *both_times("map", "queens", "--set", "N=30"), "")
    row("`map sudoku`", *both_times("map", "sudoku"), "")


if __name__ == "__main__":
    for part in (growth, loads, commands):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
