"""Makes the table and the plot of docs/performance.md from results.md. `all.py` calls it when it ends."""

import re
from pathlib import Path
from typing import NamedTuple

from pgmlang.io import files

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
SECTION = re.compile(r"^<!-- ([\w ]+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)


class Cells(NamedTuple):
    """A column of one of a benchmark's tables, in the rows that match a pattern. Both count from 0."""

    command: str
    column: int
    rows: str = ""
    table: int = 0

    def read(self, results):
        """Return the first number in each cell, as it is written."""
        (section,) = (match[0] for match in SECTION.finditer(results) if match[1] == self.command)
        lines = re.findall(r"(?m)(?:^\|.*\n)+", section)[self.table].splitlines()[2:]
        cells = [line.split("|")[1 + self.column] for line in lines if re.search(self.rows, line)]
        return [re.search(r"\d[\d.]*(e[+-]\d+)?", cell)[0] for cell in cells]


# The job, the peer, and the cells that say how many times as fast pgmlang is.
SPEEDS = [
    ("a sweep of BP on Ising and Potts grids", "PGMax", Cells("bp sweeps", 4, "Ising|Potts")),
    ("a sweep with a table for each edge, or on an RBM", "PGMax", Cells("bp sweeps", 4, "table|RBM")),
    ("exact marginals of 17 Bayesian networks", "pyAgrum or pgmpy", Cells("exact", 4)),
    ("the same with new evidence each time, on 10", "pyAgrum", Cells("queries repeated", 3)),
    ("the first query of a fresh process, on 13", "pyAgrum", Cells("queries fresh", 3, "^(?!.*mean)")),
    ("training a chain CRF on four corpora", "CRFsuite", Cells("crf corpora", 4, r"pgmlang \|")),
    ("tagging a file", "CRFsuite", Cells("crf peer", 3, table=1)),
    ("a chain as a PyTorch layer: loss and gradients", "pytorch-crf", Cells("layer", 4, "loss")),
    ("decoding by that layer", "pytorch-crf", Cells("layer", 4, "decoding")),
    ("mean field on a dense CRF", "pydensecrf2", Cells("dense peer", 3)),
    ("a graph cut of a megapixel", "PyMaxflow", Cells("cuts", 3)),
    ("expansion moves for stereo", "gco", Cells("cuts", 2, "pgmlang", table=1)),
    ("the energy network `spen_paper`", "PyTorch", Cells("spen speed", 5)),
    ("fitting an HMM to 20,000 steps or more", "hmmlearn", Cells("em hmm", 4, r"^\| (\d\d+,|1,000,)")),
    ("fitting one to 200 or 2,000 steps", "hmmlearn", Cells("em hmm", 4, r"^\| (200|2,000) ")),
    ("EM for the tables of `alarm`, with 20% gaps", "pyAgrum", Cells("em alarm", 3, "20%")),
    ("counting them from 200 whole rows", "pyAgrum", Cells("em alarm", 3, "none")),
    ("classifying rows, with gaps and without", "pyAgrum", Cells("em rows", 3)),
]
# The job, and a sentence with a place for each of the cells.
OTHERS = [
    ("BP on grids far larger than the cache", "{}% of the memory's bandwidth", Cells("bp bandwidth", 5)),
    (
        "one more line in a Potts grid",
        "a count takes {} times the plain model's time, and a weight of 80 {}",
        Cells("changes grid", 8),
        Cells("changes grid", 6),
    ),
    (
        "a count over a whole chain",
        "fitting takes {} times the plain chain's time for {} times the arithmetic",
        Cells("changes wide", 2, "at least|at most|whole"),
        Cells("changes wide", 1, "at least|at most|whole"),
    ),
    (
        "ten times the size of a grid, a chain or a cut",
        "{} times as long; {} without the system's time, which goes to clearing new memory",
        *(Cells("scale growth", column) for column in (3, 4)),
    ),
    (
        "tagging one sentence",
        "{} ms, against python-crfsuite's {}; the first of each length takes {} ms",
        *(Cells("small", column, rows, 1) for column, rows in ((3, "others"), (2, "others"), (3, "each length"))),
    ),
    (
        "the first command after an install",
        "{} s, and from then on {} s",
        *(Cells("scale commands", column, "^(?!.*asia)") for column in (2, 1)),
    ),
    ("`gbp` on spin glasses", "{} times less error than `bp`", Cells("regions marginals", 4)),
    (
        "CAMEL with regions",
        "weights at least {} times as close to the exact ones as with Bethe's entropy",
        Cells("regions weights", 4),
    ),
    (
        "`segmentation` on Corel",
        "{}% of the pixels; {} with no edges, and {} with Bethe's entropy",
        *(Cells("camel corel", 1, rows) for rows in ("default", "no edges", "Bethe")),
    ),
    (
        "`segmentation` on Sowerby",
        "{}% of the pixels; {} with no edges",
        *(Cells("camel sowerby", 1, rows) for rows in ("default", "no edges")),
    ),
    ("CAMEL beside the double loop", "{} times as fast", Cells("camel speed", 6, "double loop")),
    (
        "names in Dutch news",
        "F1 {} with `ner_chain`, {} with `ner_segments`, and {} with `ner_skip`",
        *(Cells("segments tagger", 5, rows) for rows in ("chain", "segments")),
        Cells("camel ner", 2, "Bethe"),
    ),
    (
        "100,000 steps with segments of up to 100",
        "{} s and {} MB",
        *(Cells("segments growth", column, "100,000") for column in (2, 3)),
    ),
    ("`parser` on ParTUT", "{}% of the heads", Cells("parser", 1, "on test")),
    (
        "`spen` on Bibtex",
        "F1 {}; {} with no energy, and {} with an energy on the number of labels",
        *(Cells("spen energies", column, "Bibtex") for column in (4, 2, 3)),
    ),
    (
        "`spen` on Delicious",
        "F1 {}; {} with no energy",
        *(Cells("spen energies", column, "Delicious") for column in (4, 2)),
    ),
    (
        "`spen` with half of Bibtex's labels unlisted",
        "F1 {} with `listed`, and {} without",
        *(Cells("spen positives", 1, rows) for rows in ("listed", "false")),
    ),
    (
        "`blockmax` on 1,500 examples",
        "F1 {}, against a published {}",
        *(Cells("spen blocks", column, "blockmax") for column in (2, 1)),
    ),
    (
        "`horses` at 128×128",
        "IoU {}; {} with no energy",
        *(Cells("spen horses", 1, rows) for rows in (r"horses \|", "no energy")),
    ),
    (
        "`dense_crf` on masks of horses",
        "IoU from {} to {}, and to {} once fitted",
        *(Cells("dense horses", 1, rows) for rows in ("network", "as it is", "fit")),
    ),
    ("its lattice against all pairs", "a mean total variation of {}", Cells("dense error", 1)),
    (
        "`discover` on five networks",
        "a distance of {} in {} s; hill climbing has {} in {} s, and MIIC {}",
        *(Cells("discovery speed", column, "total") for column in (1, 2, 3, 4)),
        Cells("discovery accuracy", 6, "total"),
    ),
    (
        "training on two workers",
        "{} s, against {} s on one",
        *(Cells("cluster", 2, rf"^\| 10 \| {workers} ") for workers in (2, 1)),
    ),
    ("the language server", "{} ms in the median, and {} at worst", Cells("editor", 1), Cells("editor", 2)),
]


def span(numbers):
    low, high = min(numbers, key=float), max(numbers, key=float)
    return low if low == high else f"{low} to {high}"


def _rounded(numbers):
    """Two digits are all that a ratio of times has."""
    return [f"{float(f'{float(number):.2g}'):g}" for number in numbers]


def table(results):
    rows = [
        (job, f"{span(_rounded(cells.read(results)))} times as fast as {peer}", [cells]) for job, peer, cells in SPEEDS
    ]
    rows += [(job, text.format(*(span(own.read(results)) for own in cells)), cells) for job, text, *cells in OTHERS]
    lines = ["| job | pgmlang | benchmark |", "| --- | --- | --- |"]
    for job, figure, cells in rows:
        lines.append(f"| {job} | {figure} | {', '.join(dict.fromkeys(f'`{own.command}`' for own in cells))} |")
    return "\n".join(lines)


def plot(results, path):
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pgmlang"}):
        axes = Figure(figsize=(9.5, 5.6), layout="constrained").add_subplot(xscale="log")
        for place, (_, _, cells) in enumerate(SPEEDS):
            ratios = list(map(float, cells.read(results)))
            axes.plot(ratios, [place] * len(ratios), "o", color="#0072b2", alpha=0.7)
        axes.axvline(1, color="black", linewidth=1)
        axes.set_yticks(range(len(SPEEDS)), [f"{job.replace('`', '')} ({peer})" for job, peer, _ in SPEEDS])
        axes.set(xlabel="times as fast as the peer; a dot for each case", ylim=(len(SPEEDS) - 0.5, -0.5))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(color="#e5e5e5")
        axes.figure.savefig(path, metadata={"Date": None})


def write(results):
    text = SECTION.sub(lambda _: f"<!-- summary -->\n\n{table(results)}\n\n<!-- end -->", PAGE.read_text("utf-8"))
    files.write(PAGE, text)
    plot(results, PAGE.with_name("images") / "speed.svg")
