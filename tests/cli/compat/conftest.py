import sys

import pytest

from convolt.cli import main
from convolt.upscaling import batch, devices


@pytest.fixture
def compat(tmp_path, monkeypatch):
    """Runs `convolt compat` in a folder of its own. Gives 0, or else the error or the status that it ends with."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # which Typer replaces

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["convolt", "compat", *line.split(), *more])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code or 0

    return run


@pytest.fixture
def launches(monkeypatch):
    """The device and the sides of each tile that is computed."""
    seen, run = [], devices.Devices._run

    def running(self, device, routine, inputs):
        seen.append((device, next(iter(inputs.values())).shape[:2]))
        return run(self, device, routine, inputs)

    monkeypatch.setattr(devices.Devices, "_run", running)
    return seen


@pytest.fixture
def pools(monkeypatch):
    """How many files each batch may have in progress."""
    seen, pool = [], batch.ThreadPoolExecutor
    monkeypatch.setattr(batch, "ThreadPoolExecutor", lambda threads, name: seen.append(threads) or pool(threads, name))
    return seen
