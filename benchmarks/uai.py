"""`auto` on every UAI model, against the published solutions.

python benchmarks/uai.py [NAME ...]
"""

import sys

import numpy as np
from common import need_data, table

import pgmlang
from pgmlang.formats import files, uai_results


def marginal_cells(model, given, sizes, solution):
    beliefs, mar, pr = model.infer(given=given), solution("MAR"), solution("PR")
    ours = beliefs["x"][np.arange(sizes.max()) < sizes[:, None]]
    status = beliefs.method + ("" if beliefs.converged else ", not converged")
    mar_error = f"{np.abs(ours - uai_results.read_marginals(mar, sizes)).max():.0e}" if mar else ""
    return status, beliefs.seconds, mar_error, f"{abs(beliefs.log_z - uai_results.read_log_z(pr)):.0e}" if pr else ""


def best_cells(model, given, sizes, solution):
    try:
        best, stored = model.map(given=given), solution("MAP")
    except pgmlang.Error:
        return "none found", "", ""
    gain = best.score - model.score({"x": uai_results.read_assignment(stored, sizes)}) if stored else None
    return best.method, best.seconds, "" if gain is None else f"{round(gain, 2) + 0.0:+}"


def main():
    headings = (
        "model",
        "infer",
        "seconds",
        "largest marginal error",
        "log Z error",
        "map",
        "seconds",
        "score over stored",
    )
    row = table("The method that `auto` chose, and its distance from the published solution", *headings)
    for path in sorted(need_data().glob("uai/*/*.uai*")):
        name = path.name.removesuffix(".gz")
        if not name.endswith(".uai") or (sys.argv[1:] and name[:-4] not in sys.argv[1:]):
            continue

        def solution(kind, base=path.parent / name):
            file = base.with_name(f"{base.name}.{kind}")
            return files.read_text(file) if file.exists() else None

        model = pgmlang.load(path)
        given = model.read_evidence(path.parent / f"{name}.evid")[0] if solution("evid") else None
        subject = model, given, model.ground().variables.sizes, solution
        row(f"{path.parent.name}/{name[:-4]}", *marginal_cells(*subject), *best_cells(*subject))


if __name__ == "__main__":
    main()
