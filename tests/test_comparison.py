import json

import numpy as np
import pytest

import pgmlang
from pgmlang.inference import registry


def by_method(rows):
    return {row["method"]: row for row in rows}


def test_every_engine_is_measured_against_enumeration(cli):
    command = "compare ising --set N=3 --set h=-0.1 --given s[0,0]=1 -O damping=0.2 --seed 1 --json"
    status, out, _ = cli(*command.split())
    found, model, given = json.loads(out), pgmlang.load("ising", {"N": 3, "h": -0.1}), {"s[0,0]": 1}
    assert status == 0
    for job in ("infer", "map"):
        listed = [row["method"] for row in (*found[job], *(own for own in found["refused"] if own["job"] == job))]
        assert sorted([*listed, "auto"]) == sorted(name for name, own in registry.ENGINES.items() if job in own.jobs)
    truth, rows = model.infer(given=given, method="enumerate"), by_method(found["infer"])
    for method in ("bp", "trw", "meanfield"):
        own, row = model.infer(given=given, method=method, damping=0.2), rows[method]
        assert (row["exact"], row["converged"], row["iterations"]) == (False, True, own.iterations)
        assert row["error"] == pytest.approx(np.abs(own["s"] - truth["s"]).max())
        assert (row["log_z"], row["log_z_error"]) == pytest.approx((own.log_z, own.log_z - truth.log_z))
    assert rows["meanfield"]["log_z_error"] < 0 < rows["trw"]["log_z_error"] and rows["gradient"]["log_z"] is None
    best, rows = model.map(given=given, method="enumerate").score, by_method(found["map"])
    stuck = model.map(given=given, method="gradient").score
    assert rows["exact"]["bound"] == pytest.approx(best) and rows["gradient"]["error"] == pytest.approx(best - stuck)
    assert all(row["score"] + row["error"] == pytest.approx(best) and row["seconds"] > 0 for row in rows.values())


def test_an_engine_is_stopped_at_the_limit_and_the_next_still_runs():
    model = pgmlang.compile("var y[25] : bool\nenergy e = (sum(y) - 3) ** 2\ninfer gradient(steps=2, tol=0)")
    found = model.compare(methods=["bp", "gradient"], seconds=1)
    reasons = by_method(found.refused)
    assert reasons["enumerate"]["reason"] == "it was stopped after 1 s"
    assert "'e' is an energy" in reasons["bp"]["reason"]
    assert [(row["method"], row["iterations"], row["error"]) for row in found.infer] == [("gradient", 2, None)]
    assert "NOT converged" in repr(found) and "no answer is exact" in repr(found)
    assert "&#x27;e&#x27; is an energy" in found._repr_html_()


def test_an_engine_with_a_clock_gives_what_it_has():
    found = pgmlang.load("ising", {"N": 3}).compare(methods="bp", seconds=0.2, iterations=10**9, tol=0)
    assert 1 <= by_method(found.infer)["bp"]["iterations"] < 10**9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--given lung=yes --given either=no", "the evidence is impossible"),
        ("--method pb,exact", "'compare' has no method 'pb'"),
        ("--method bp -O rate=1", "none of these methods has the option 'rate'"),
        ("-O damping=2", "'damping' must be"),
        ("-O seconds=0", "'seconds' must be a positive number"),
    ],
)
def test_refusals(cli, arguments, message):
    status, out, err = cli("compare", "asia", *arguments.split())
    assert (status, out) == (1, "") and message in err
