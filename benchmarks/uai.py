"""`auto` with 10 s on every UAI model, against the published solutions and toulbar2.

python benchmarks/uai.py [infer | map] [NAME ...]
"""

import gzip
import math
import os
import signal
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import need_data, table

import pgmlang
from pgmlang.io import files
from pgmlang.io.models import uai_results

SECONDS = 10


@dataclass
class Case:
    path: Path

    def __post_init__(self):
        self.base = self.path.with_name(self.path.name.removesuffix(".gz"))
        self.name, self.model = f"{self.path.parent.name}/{self.base.stem}", pgmlang.load(self.path)
        self.given = self.model.read_evidence(f"{self.base}.evid")[0] if self.solution("evid") else {}
        self.sizes = self.model.ground().variables.sizes

    def solution(self, kind):
        file = Path(f"{self.base}.{kind}")
        return files.read_text(file) if file.exists() else None


def marginals(cases):
    headings = ("model", "method", "seconds", "mean marginal error", "log Z error")
    row, errors = table(f"infer, with {SECONDS} s, against the published marginals", *headings), []
    for case in (case for case in cases if case.solution("MAR")):
        beliefs = case.model.infer(given=case.given, seconds=SECONDS)
        ours = beliefs["x"][np.arange(case.sizes.max()) < case.sizes[:, None]]
        errors.append(np.abs(ours - uai_results.read_marginals(case.solution("MAR"), case.sizes)).mean())
        log_z = (
            "" if beliefs.log_z is None else f"{abs(beliefs.log_z - uai_results.read_log_z(case.solution('PR'))):.0e}"
        )
        status = beliefs.method + ("" if beliefs.converged else ", not converged")
        row(case.name, status, beliefs.seconds, f"{errors[-1]:.0e}", log_z)
    print(f"\nThe mean error is under 0.01 on {sum(error < 0.01 for error in errors)} of {len(errors)}.")


@contextmanager
def silenced():
    """toulbar2 announces its time limit on stdout, in our table, and leaves its timer on if it ends early."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        os.dup2(kept, 1)
        os.close(kept)


def toulbar2(case):
    """Its best score by our own scoring, whether it finished, and its seconds."""
    import pytoulbar2

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "model.uai")
        copy.write_bytes((gzip.decompress if case.path.suffix == ".gz" else bytes)(case.path.read_bytes()))
        solver = pytoulbar2.CFN(resolution=7, verbose=-1)
        solver.Read(str(copy))
    for name, value in case.given.items():
        solver.Assign(int(name[2:-1]), value)
    start = time.process_time()  # which is what its limit counts
    with silenced():
        found = solver.Solve(timeLimit=SECONDS)
    seconds = time.process_time() - start
    return case.model.score({"x": found[0]}) if found else -math.inf, seconds < 0.99 * SECONDS, seconds


def best(cases):
    headings = ("model", "method", "seconds", "score over stored", "toulbar2: seconds", "score over stored")
    row, gains = table(f"map, with {SECONDS} s, against the stored solutions. * marks a proven optimum", *headings), []
    for case in (case for case in cases if case.solution("MAP")):
        stored = case.model.score({"x": uai_results.read_assignment(case.solution("MAP"), case.sizes)})
        ours, (theirs, finished, seconds) = case.model.map(given=case.given, seconds=SECONDS), toulbar2(case)
        gains.append((ours.score - stored, theirs - stored))
        shown = [
            f"{round(gain, 2) + 0.0:+}{'*' * sure}"
            for gain, sure in zip(gains[-1], (ours.exact, finished), strict=True)
        ]
        row(case.name, ours.method, ours.seconds, shown[0], seconds, shown[1])
    ours, theirs = (np.array(gains).reshape(-1, 2) > -1e-6).sum(axis=0)
    print(f"\nOf {len(gains)} stored scores, pgmlang matches or beats {ours}, and toulbar2 {theirs}.")


def main():
    jobs = {"map": best, "infer": marginals}
    names = set(sys.argv[1:]) - jobs.keys()
    paths = [path for path in sorted(need_data().glob("uai/*/*.uai*")) if path.name.endswith((".uai", ".uai.gz"))]
    for job in [job for job in jobs if job in sys.argv[1:]] or jobs:
        jobs[job](Case(path) for path in paths if not names or path.name.partition(".")[0] in names)


if __name__ == "__main__":
    main()
