"""Graph cuts beside PyMaxflow and gco, and the gap that `trws` leaves.

python benchmarks/cuts.py [binary] [expansion] [trws]

Both sides start from arrays of scores, and are timed for building their network, solving it and reading the labels.
"""

import sys

import numpy as np
from common import fastest, need_data, table, timed
from PIL import Image
from scipy.ndimage import gaussian_filter

import pgmlang
from pgmlang.inference import registry
from pgmlang.inference.query import Query

SIDE = 1000
GCO_UNIT = 1000  # gco takes whole numbers


def engine(graph, method, **options):
    """A call of the engine on a grounded graph. Nothing is kept from one call to the next."""
    parsed = registry.parse_options("map", method, options)
    return lambda: registry.run("map", method, Query(graph), parsed)[0]


def pictures():
    """Blobs under two kinds of noise, and a photograph, whose broad grey areas make long paths."""
    random = np.random.default_rng(0)
    blobs = gaussian_filter(random.normal(size=(SIDE, SIDE)), 12) > 0
    yield "blobs, 10% flipped", (blobs ^ (random.random(blobs.shape) < 0.1)).astype(float), 1.0
    yield "blobs, Gaussian noise", np.clip(0.3 + 0.4 * blobs + random.normal(0, 0.3, blobs.shape), 0, 1), 1.0
    photo = Image.open(need_data() / "segmentation" / "tsukuba" / "scene1.row3.col3.ppm").convert("L")
    yield "photograph", np.asarray(photo.resize((SIDE, SIDE), Image.BICUBIC)) / 255, 4.0


def binary():
    import maxflow

    row = table(
        f"`denoise` on {SIDE}x{SIDE}, seconds",
        *("picture", "PyMaxflow", "pgmlang", "speed-up", "with grounding and scoring", "difference in score"),
    )
    for name, noisy, smoothness in pictures():
        model = pgmlang.load("denoise", {"smoothness": smoothness})
        graph, black, white = model.ground({"noisy": noisy}), 2 * noisy, 2 * (1 - noisy)

        def peer(black=black, white=white, smoothness=smoothness):
            network = maxflow.Graph[float](black.size, 2 * black.size)
            nodes = network.add_grid_nodes(black.shape)
            network.add_grid_edges(nodes, smoothness, np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0]]), symmetric=True)
            network.add_grid_tedges(nodes, white, black)
            network.maxflow()
            return network.get_grid_segments(nodes)

        ours = engine(graph, "graphcut")
        difference = graph.score(ours().states[0]) - graph.score(peer().ravel().astype(int))
        times = fastest(peer, ours, lambda m=model, x=noisy: m.map({"noisy": x}, method="graphcut"), rounds=3)
        row(name, *times[:2], f"{times[0] / times[1]:.1f}x", times[2], difference)


def tsukuba():
    folder = need_data() / "segmentation" / "tsukuba"
    views = {"left": "scene1.row3.col3.ppm", "right": "scene1.row3.col4.ppm"}
    inputs = {name: np.asarray(Image.open(folder / file).convert("L")) / 255 for name, file in views.items()}
    return pgmlang.load("stereo").ground(inputs), inputs["left"].shape


def expansion():
    import gco

    graph, shape = tsukuba()
    unary = np.round(-GCO_UNIT * Query(graph).flat.unary).astype(np.int32).reshape(*shape, -1)
    pairs = np.round(-GCO_UNIT * next(group for group in graph.groups if group.arity == 2).tables[0]).astype(np.int32)
    ours = engine(graph, "graphcut", moves="expansion")
    runs = {
        "gco": lambda: gco.cut_grid_graph_simple(unary, pairs, n_iter=-1, connect=4),
        "pgmlang": lambda: ours().states[0],
    }
    energies = [-graph.score(run()) for run in runs.values()]
    times = fastest(*runs.values(), rounds=3)
    row = table("Expansion moves on Tsukuba, until none gains", "solver", "seconds", "speed-up", "energy", "over gco's")
    for name, seconds, energy in zip(runs, times, energies, strict=True):
        row(name, seconds, f"{times[0] / seconds:.1f}x", f"{energy:.1f}", f"{energy / energies[0] - 1:+.3%}")


def trws():
    graph, _ = tsukuba()
    engine(graph, "trws", iterations=1)()
    row = table("`trws` on Tsukuba", "sweeps", "seconds", "energy", "its lower bound", "gap")
    for sweeps in (10, 20, 50, 200):
        seconds, answer = timed(engine(graph, "trws", iterations=sweeps))
        score = graph.score(answer.states[0])
        row(answer.iterations, seconds, f"{-score:.1f}", f"{-answer.bound:.1f}", f"{1 - answer.bound / score:.3%}")


if __name__ == "__main__":
    for part in (binary, expansion, trws):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
