import subprocess
import sys

from typer.testing import CliRunner

import convolt
from convolt.cli import app


def run(*arguments, cwd=None):
    return subprocess.run([sys.executable, "-m", "convolt", *arguments], capture_output=True, text=True, cwd=cwd)


def test_devices_are_listed_one_to_a_line():
    lines = CliRunner().invoke(app, ["devices"]).stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines] == [info.id for info in convolt.devices()]
    assert sum("(auto)" in line for line in lines) == 1


def test_help_imports_nothing_heavy():
    script = (
        "import sys, convolt.cli; print(sorted({'numpy', 'llvmlite', 'vulkan', 'onnx', 'pyvips'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
    assert "upscale" in run("--help").stdout
