"""Ends a training at a chosen step, with a checkpoint of the step before.

As a program, it runs the command line, and waits at that step to be killed.
"""

import sys
import time
from contextlib import contextmanager
from unittest import mock

from pgmlang.cli import main
from pgmlang.learning import checkpoints
from pgmlang.learning.optim.monitor import Monitor

DRIVER = [sys.executable, __file__]


class _Stopped(BaseException):
    pass


@contextmanager
def at_step(step, action):
    """Steps are counted through all the stages."""
    original, left = Monitor.step, [step]

    def counted(monitor, *args):
        left[0] -= 1
        if not left[0]:
            action()
        original(monitor, *args)

    with (
        mock.patch.object(Monitor, "step", counted),
        mock.patch.multiple(checkpoints, LEAST_SECONDS=0, TIME_SHARE=1e99),
    ):
        yield


@contextmanager
def stopped_at(step):
    def stop():
        raise _Stopped

    try:
        with at_step(step, stop):
            yield
    except _Stopped:
        return
    raise AssertionError("the training ended before that step")


if __name__ == "__main__":
    with at_step(int(sys.argv[1]), lambda: (print("waiting", flush=True), time.sleep(600))):
        main(sys.argv[2:])
