"""The kernels compile for a GPU; the checks that stand in for one catch faults; and the stand-in is true to CuPy."""

import inspect
import re
import shutil

import numpy as np
import pytest

from pgmlang.kernels.cuda import arrays, launch, self_check
from tests.kernels.cuda import stand_in

RULES = {"REPEL": 2, "TABLE": 3, "SCALED": 4}
VARIANTS = [
    ("factors", {}),
    ("forest", {}),
    *(("binary", {"MAXIMISE": maximise}) for maximise in (0, 1)),
    *((file, {"REAL": real}) for file in ("sparse", "label_energy", "adam") for real in ("float", "double")),
    *(
        ("pairwise", {"STATES": states, "LANES": lanes, "MAXIMISE": maximise, "REPELS": full, "MIXES": full, **RULES})
        for states, lanes, maximise, full in ((32, 8, 0, 0), (3, 1, 1, 1), (21, 8, 0, 1), (130, 32, 1, 1))
    ),
]


def test_every_source_has_a_variant():
    assert {path.stem for path in launch.SOURCES.glob("*.cu")} == {file for file, _ in VARIANTS}


@pytest.mark.parametrize(("file", "constants"), VARIANTS, ids=lambda own: own if isinstance(own, str) else "")
def test_nvrtc_compiles_it_for_a_gpu(file, constants):
    nvrtc = pytest.importorskip("cupy").cuda.nvrtc
    source = launch.source_of(file, tuple(constants.items()))
    program = nvrtc.createProgram(source, f"{file}.cu", (), ())
    try:
        nvrtc.compileProgram(program, [*launch.OPTIONS, "-ftz=true", "--gpu-architecture=sm_90"])
    finally:
        print(log := nvrtc.getProgramLog(program))
    binary = nvrtc.getCUBIN(program)
    assert not log.strip("\0")
    assert len(names := launch.signatures(source)) == source.count("\nKERNEL ")
    assert all(f".text.{name}\0".encode() in binary for name in names)


def _parameters(function):
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Cython puts the signature into the docstring
        listed = re.search(r"\((.*)\)", function.__doc__.partition("\n")[0])[1]
        return [re.sub(r"=.*", "", own).split()[-1].lstrip("*") for own in listed.split(",") if own.strip(" *")]


def test_the_stand_in_has_nothing_that_cupy_lacks():
    cupy = pytest.importorskip("cupy")
    assert all(isinstance(getattr(cupy, name), cupy.ufunc) for name in stand_in.UFUNCS)
    functions = {name: own for name, own in vars(stand_in).items() if inspect.isfunction(own) and name[0] != "_"}
    pairs = [(own, getattr(cupy, name)) for name, own in (functions | stand_in.reductions).items() if name != "matmul"]
    pairs += [(stand_in.RawModule, cupy.RawModule), (stand_in.RawModule.get_function, cupy.RawModule.get_function)]
    for name, own in vars(stand_in.ndarray).items():
        if name[0] != "_" and inspect.isfunction(own):
            pairs.append((own, getattr(cupy.ndarray, name)))
    for own, real in pairs:
        ours, theirs = inspect.signature(own).parameters, list(_parameters(real))
        in_order = [name for name, parameter in ours.items() if parameter.kind != parameter.KEYWORD_ONLY]
        assert set(ours) <= set(theirs) and in_order == theirs[: len(in_order)], real
    assert all(hasattr(cupy.ndarray, name) for name in dir(stand_in.zeros((1,))) if name[0] != "_")
    assert all(hasattr(cupy.cuda.runtime, name) for name in vars(stand_in.cuda.runtime))
    assert all(hasattr(cupy.cuda.MemoryPool, name) for name in vars(stand_in.get_default_memory_pool()))
    assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)


def test_the_stand_in_keeps_host_and_device_apart():
    own = stand_in.zeros((3,))
    for misuse in (np.asarray, np.exp, lambda x: stand_in.add(x, np.ones(3)), lambda x: x[np.arange(2)]):
        with pytest.raises(TypeError):
            misuse(own)


def test_the_stand_in_refuses_writes_that_would_race():
    own = stand_in.asarray(np.arange(3.0))
    with pytest.raises(AssertionError, match="memcpy"):
        own[1:] = own[:-1]
    with pytest.raises(AssertionError, match="any of the writes may win"):
        own[stand_in.asarray(np.array([0, 0]))] = stand_in.asarray(np.array([1.0, 2.0]))


def test_the_self_check_passes(simulated):
    assert self_check.fault() is None


@pytest.mark.parametrize(
    ("file", "right", "wrong", "symptom"),
    [
        ("binary.cu", "scope[2 * factor + 1]", "scope[2 * factor + 2]", "index 6 is outside an array of 6"),
        ("binary.cu", "scope[2 * factor + 1]", "scope[2 * factor]", "disagrees with the CPU"),
        ("pairwise.cu", "rows[side][group][state]", "rows[side][group][state + 2]", "outside a shared or local array"),
        ("pairwise.cu", "if (MIXES) __syncwarp();\n#pragma", "#pragma", "disagrees with the CPU"),
        ("forest.cu", "cavities[up[node] + state]", "cavities[down[node] + state]", "disagrees with the CPU"),
        ("label_energy.cu", "total = sum_over<WARP>", "if (lane) total = sum_over<WARP>", "do not meet at one barrier"),
    ],
)
def test_a_fault_in_a_kernel_is_caught(simulated, monkeypatch, tmp_path, file, right, wrong, symptom):
    sources = shutil.copytree(launch.SOURCES, tmp_path / "kernels")
    text = (sources / file).read_text()
    assert text.count(right) == 1
    (sources / file).write_text(text.replace(right, wrong))
    monkeypatch.setattr(launch, "SOURCES", sources)
    assert symptom in self_check.fault().cause


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda _: {"scores": arrays.zeros(6, np.float32)}, "must hold float64, not float32"),
        (lambda _: {"scores": arrays.zeros(12)[::2]}, "must be contiguous"),
        (lambda _: {"scores": np.zeros(6)}, "must be an array on the device"),
        (lambda _: {"rows": 2.0}, "must be a number of the type Index"),
        (lambda given: {"log_sums": given["scores"][4:]}, "is written, and overlaps"),
        (lambda _: {"threads": -1}, "a grid needs a count of threads"),
    ],
)
def test_a_launch_is_checked_against_the_signature(launches, change, complaint):
    given = {"rows": 2, "row_at": arrays.upload([0, 3, 6]), "scores": arrays.zeros(6), "log_sums": arrays.empty(2)}
    kernels = launch.module("factors")
    kernels.run("normalise_rows", 2, **given)
    assert np.asarray(given["log_sums"]) == pytest.approx(np.log([3, 3]))
    given |= change(given)
    with pytest.raises(TypeError, match=complaint):
        kernels.run("normalise_rows", given.pop("threads", 2), **given)


def test_a_number_that_does_not_fit_is_refused():
    (count,) = launch.signatures("KERNEL k(int count) {}")["k"]
    assert type(count.checked(5)) is np.int32
    with pytest.raises(OverflowError):
        count.checked(2**31)
