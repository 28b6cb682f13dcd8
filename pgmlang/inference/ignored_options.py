"""Refuses an option that a method has, but would ignore in this job."""

from __future__ import annotations

from collections.abc import Mapping

from pgmlang.base.errors import Error


def _why_ignored(job: str, method: str, name: str, given: Mapping[str, object]) -> str | None:
    if method == "auto" and job in ("top", "over") and name != "seconds":
        return "this question is always answered exactly"
    if method == "auto" and job == "sample" and name != "seconds":
        return "it is an option of 'bp', which draws no samples"
    if method == "gibbs" and job == "infer" and name == "thin":
        return "it spaces out the draws of 'sample', and marginals use every sweep"
    if name == "nesterov" and given[name] and not given.get("momentum"):
        return "it is a kind of momentum, and 'momentum' is 0"
    return None


def refuse_idle(job: str, method: str, given: Mapping[str, object]) -> None:
    """Raises an error that says why, if `method` would ignore one of the `given` options in `job`."""
    for name in given:
        if cause := _why_ignored(job, method, name, given):
            raise Error(f"'{method}' would ignore the option '{name}': {cause}", hint="leave it out")
