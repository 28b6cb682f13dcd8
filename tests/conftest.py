import logging
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from pgmlang.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Which test is the first to compile a kernel is a matter of chance.
logging.getLogger("pgmlang").addFilter(lambda record: not record.getMessage().startswith("compiling kernels"))

_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_make_parametrize_id(val, argname):
    """Parallel workers must collect the same names, and bytes need not be the same twice: gzip's hold the time."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture
def data():
    """The folder of public data sets, which is not part of the repository."""
    if not _DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return _DATA


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty folder. Returns the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code, *capsys.readouterr())

    return run
