import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from convolt.cli.compat import TOOLS
from tests.cli.compat.files import PIXELS, make, names, ncnn_model, read
from tests.upscaling.networks import difference, doubled

AWKWARD = """it's "$(x)" `y` %z% & [é]"""


def check_launcher(folder, *command):
    """From a folder that has no models, and a module that must not be imported."""
    ncnn_model(folder / "models-cunet/noise0_scale2.0x_model", 7, 2)
    make(f"{AWKWARD}.png")
    Path("typer.py").write_text("raise SystemExit(9)")
    done = subprocess.run([*command, "-i", f"{AWKWARD}.png", "-o", f"{AWKWARD} 2.png", "-v"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"") and done.stdout.endswith(b" 2.png done\n")
    assert difference(read(f"{AWKWARD} 2.png"), doubled(PIXELS) + 7) == 0
    assert subprocess.run([*command, "-i", "gone.png", "-o", "b.png"], capture_output=True).returncode == 1


def test_a_script_keeps_awkward_names_and_finds_the_models_beside_it(compat, tmp_path, monkeypatch):
    (tmp_path / f"env {AWKWARD}").symlink_to(sys.prefix)
    monkeypatch.setattr(
        sys, "executable", str(tmp_path / f"env {AWKWARD}" / Path(sys.executable).relative_to(sys.prefix))
    )
    assert compat("--install", "first") == 0 and names("first") == sorted(TOOLS)
    folder = Path("first").rename(AWKWARD)
    Path("link").symlink_to(folder / "waifu2x-ncnn-vulkan")
    check_launcher(folder, "./link")


def test_for_windows_it_is_a_program_with_a_script_inside(compat, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sysconfig, "get_platform", lambda: "win-amd64")
        assert compat("--install bin") == compat("--install bin") == 0
    assert names("bin") == sorted(f"{tool}.exe" for tool in TOOLS)
    data = (launcher := Path("bin/waifu2x-ncnn-vulkan.exe")).read_bytes()
    assert data.startswith(b"MZ") and f'#!"{sys.executable}"\nPK'.encode() in data
    check_launcher(Path("bin"), sys.executable, launcher)  # as the stub does


def test_only_a_launcher_is_replaced(compat):
    assert compat("--install bin waifu2x-ncnn-vulkan") == compat("--install bin waifu2x-ncnn-vulkan") == 0
    (old := Path("bin/realesrgan-ncnn-vulkan")).write_bytes(b"\x7fELF")
    assert "is not a launcher of Convolt's" in compat("--install bin")
    assert old.read_bytes() == b"\x7fELF" and len(names("bin")) == 2 and os.access("bin/waifu2x-ncnn-vulkan", os.X_OK)
    assert "it cannot be used" in compat(f"--install {old}")


@pytest.mark.parametrize("line", ["", "waifu2x -i a.png", "--install bin waifu2x"])
def test_the_known_tools_are_named(compat, line):
    assert ", ".join(TOOLS) in compat(line) and not names()
