"""The CUDA back end beside the CPU, a JAX belief propagation and a PyTorch SPEN. The data is made up.

python benchmarks/gpu.py [bp] [camel] [spen] [tiny]

`tiny` only shows that the script runs. A peer that is not installed is left out; each row says where its peer ran.
"""

import importlib.util
import sys
from functools import partial

import numpy as np
from bp import ising, potts
from common import fastest, table, timed

import pgmlang
from pgmlang.base.limits import Budget
from pgmlang.graph.flat import joining
from pgmlang.inference.query import Query
from pgmlang.inference.variational.gpu_messages import gpu_messages
from pgmlang.kernels import devices
from pgmlang.kernels.cuda import arrays
from pgmlang.kernels.cuda.device import device

SKIP_CHAIN = """
    input word[T] : text
    var tag[T] : 0..8
    features f[t] = {1, word[t], word[t - 1], word[t + 1]}
    param emit[f, 9], step[9, 9], link[9, 9]
    factor emission   = (f[t] @ emit)[tag[t]] for t in T
    factor transition = step[tag[s], tag[t]] for s, t in chain(T)
    factor same       = link[tag[s], tag[t]] for s, t in skip(word)
"""


def each_extra(run, few, many):
    """Seconds for one more of what `run(count)` repeats."""
    run(few)
    short, long = fastest(partial(run, few), partial(run, many), rounds=2)
    return (long - short) / (many - few)


def copy_bandwidth(count):
    """Bytes read and written in a second."""
    source, target = arrays.upload(np.random.default_rng(0).random(count)), arrays.empty(count)

    def copy(times):
        for _ in range(times):
            target[...] = source
        device().cupy.cuda.runtime.deviceSynchronize()

    return 2 * source.nbytes / each_extra(copy, 5, 55)


def bytes_per_sweep(case):
    """Each array of the two kernels, counted once for each kernel that reads it or writes it."""
    (variables, states), factors = case.unary.shape, len(case.edges)
    row, rule = (4, 4) if states == 2 else (16 * -(-states // 4), 9)
    return 2 * factors * (3 * row + 8) + variables * (3 * row + 4) + factors * rule


def bp(tiny):
    headings = "GPU, ms", "share of a copy's bandwidth", "JAX, ms", "speed-up", "CPU, s in all", "GPU, s in all"
    row = table(f"A sweep of sum-product on the {device().name}", "model", *headings, "from CPU", "from JAX")
    bandwidth, sweeps = copy_bandwidth(2**10 if tiny else 2**26), 100
    for make in (partial(ising, 6 if tiny else 2000), partial(potts, *((16, 4) if tiny else (32, 1000)))):
        case = make()
        model = pgmlang.compile(case.source)
        query = Query(model.ground(case.inputs))
        groups = joining(query.graph)
        messages = gpu_messages(query.flat, query.links, groups, False, "parallel", "single", Budget(), backend="cuda")
        ours = each_extra(partial(messages.sweep, 0, damping=0.5, tol=0.0), 10, 110)
        del messages, query, groups
        infer = partial(model.infer, case.inputs, method="bp", precision="single", iterations=sweeps, tol=0)
        cpu, gpu = infer(backend="cpu"), infer(backend="cuda")
        (name,) = gpu
        theirs = speed_up = apart = ""
        if importlib.util.find_spec("jax"):
            from gpu_peer import runner

            peer, place = runner(case)
            seconds = each_extra(peer, 10, 60)
            theirs, speed_up = f"{1e3 * seconds:.3g} ({place})", f"{seconds / ours:.1f}x"
            apart = np.abs(np.asarray(peer(sweeps)).ravel() - gpu[name].ravel()).max()
        share = f"{bytes_per_sweep(case) / ours / bandwidth:.0%}"
        from_cpu = np.abs(cpu[name] - gpu[name]).max()
        row(case.name, 1e3 * ours, share, theirs, speed_up, cpu.seconds, gpu.seconds, from_cpu, apart)
    print("\nThe CPU damps probabilities, and the GPU and JAX their logs. They agree where BP has converged.")


def camel(tiny):
    random, (count, length) = np.random.default_rng(0), (4, 12) if tiny else (8000, 25)
    words = random.zipf(1.2, (count, length)) % 50_000
    data = {"word": words.astype(str), "tag": (words + (random.random(words.shape) < 0.2)) % 9}
    model = pgmlang.compile(SKIP_CHAIN)
    row = table(f"CAMEL on {words.size:,} tokens", "back end", "ms an evaluation", "objective", "s to predict chains")
    for backend in ("cpu", "cuda"):
        fit = partial(model.fit, data, method="camel", l2=1.0, backend=backend)
        chain = pgmlang.compile(SKIP_CHAIN.partition("    factor same")[0]).fit(data, iterations=3, backend=backend)
        first, short, long = (fit(iterations=steps).history[-1] for steps in (2, 2, 5 if tiny else 22))
        each = (long["seconds"] - short["seconds"]) / (long["evaluations"] - first["evaluations"])
        (predicting,) = fastest(partial(chain.predict, data, backend=backend), rounds=2)
        row(backend, 1e3 * each, f"{long['objective']:.6g}", predicting)


def spen(tiny):
    random, (count, features, labels) = np.random.default_rng(0), (2, 40, 20) if tiny else (12920, 500, 983)
    data = {"x": 1.0 * (random.random((count, features)) < 0.037), "y": random.random((count, labels)) < 0.02}
    model = pgmlang.load("spen_paper", {"D": features, "L": labels, **({"HIDDEN": 8} if tiny else {})})
    model = model.with_params({"c2": random.normal(0, 0.1, model.params["c2"].shape)})
    row = table(f"An epoch of SSVM on {count:,} examples with {labels} labels", "run", "seconds", "PyTorch's over it")
    seconds, theirs = {}, None
    for backend in ("cpu", "cuda"):
        fit = partial(model.fit, data, method="ssvm", rate=1e-4, batch=64, backend=backend)
        seconds[f"pgmlang, {backend}"] = each_extra(lambda epochs, fit=fit: fit(epochs=epochs), 1, 2 if tiny else 4)
    if importlib.util.find_spec("torch"):
        import torch
        from spen_peer import Peer

        place = "cuda" if torch.cuda.is_available() else "cpu"
        with torch.device(place):
            peer, (x, y) = Peer(model.params), (torch.tensor(data[name], dtype=torch.float32) for name in "xy")

            def epochs(count):
                for _ in range(count):
                    peer.epoch(x, y)
                return peer.weights["c2"].sum().item()  # which waits for the device

            theirs = seconds[f"PyTorch, {place}"] = each_extra(epochs, 1, 4)
    for name, own in seconds.items():
        row(name, own, f"{theirs / own:.1f}x" if theirs else "")
    cpu, gpu = (model.predict({"x": data["x"][:500]}, marginals=True, tol=0, backend=own) for own in ("cpu", "cuda"))
    apart = max(np.abs(a["y"] - b["y"]).max() for a, b in zip(cpu, gpu, strict=True))
    print(f"\nlargest difference from the CPU's predictions: {apart:.0e}")


def main(words):
    parts = {"bp": bp, "camel": camel, "spen": spen}
    seconds, failure = timed(devices.obstacle)
    if failure:
        sys.exit(str(failure))
    print(f"opening the {device().name} and checking it took {seconds:.1f} s")
    for name in [word for word in words if word != "tiny"] or parts:
        parts[name]("tiny" in words)


if __name__ == "__main__":
    main(sys.argv[1:])
