"""The GPU version of `energy.descent`: a SPEN's inference for a whole batch, in one launch."""

from __future__ import annotations

from pgmlang.kernels.cuda.arrays import contiguous, empty
from pgmlang.kernels.cuda.launch import BLOCK, module, real
from pgmlang.kernels.energy.descent import GROW, SHRINK, Job


def run(job: Job) -> None:
    (examples, labels), dtype = job.slopes.shape, job.position.dtype
    arrays = {name: contiguous(getattr(job, name), dtype) for name in ("matrix", "bias", "mix", "slopes", "position")}
    steps_taken = empty(examples, "int64")
    module("label_energy", REAL=real(dtype)).run(
        "descend",
        BLOCK * examples,
        **{**job._asdict(), **arrays, "steps_taken": steps_taken},
        examples=examples,
        labels=labels,
        measurements=len(job.matrix),
        shrink=SHRINK,
        grow=GROW,
        scratch=empty((examples, 4, labels), dtype),
        pushes=empty(job.bias.shape, dtype),
    )
    job.position[...], job.steps_taken[...] = arrays["position"], steps_taken
