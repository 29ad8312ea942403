import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support import write_waifu2x

PRELUDE = """
import gc, os, signal, sys, threading, time
import numpy as np
import convolt
path, device = sys.argv[1:3]
x = np.random.default_rng(0).random((1, 3, 20, 20), "f4")
"""


@pytest.fixture(scope="session")
def path(tmp_path_factory):
    return write_waifu2x(tmp_path_factory.mktemp("stress") / "scale2.0x_model.json")


@pytest.fixture
def start(path, monkeypatch):
    """Starts a script in a process of its own, which knows a model's `path`, an input `x` and the `device`."""
    processes = []
    monkeypatch.delenv("VK_INSTANCE_LAYERS", raising=False)  # the layer prints, and its threads spoil a child's exit

    def start(script, device="cpu", model=path):
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen([*command, model, device], text=True, cwd=Path(__file__).parents[2], **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def run(start):
    """Gives the lines that a script prints. It must end well, and without a word of complaint."""

    def run(*arguments, **options):
        process = start(*arguments, **options)
        output, errors = process.communicate(timeout=300)
        assert (process.returncode, errors) == (0, "")
        return output.splitlines()

    return run
