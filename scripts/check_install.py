"""Installs Convolt as a user would, and upscales a picture with no compiler, no GPU driver and no network.

python scripts/check_install.py [wheel] [git]

Each goes into an empty environment outside the checkout. `git` takes the last commit.
"""

import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
MOST_BYTES = 2_000_000

#: Runs in the new environment.
UPSCALE = """
import sys
from importlib.metadata import entry_points

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit("it has used the network")

sys.addaudithook(refuse)
import convolt
from PIL import Image

assert convolt.__file__.startswith(sys.prefix), convolt.__file__
assert convolt.find_device("auto").id == "cpu"
sys.argv = ["convolt", "upscale", small := sys.argv[1], "-o", "large.png"]
try:
    entry_points(group="console_scripts")["convolt"].load()()
except SystemExit as exit:
    assert not exit.code, exit.code

import numpy as np

small, large = (Image.open(path).convert("RGB") for path in (small, "large.png"))
assert large.size == (2 * small.width, 2 * small.height)
assert np.abs(np.asarray(large.reduce(2), float) - np.asarray(small)).mean() < 8, "the result is another picture"
"""


def build_wheel(folder: Path) -> str:
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")
    assert wheel.name.endswith("-py3-none-any.whl"), "it is not pure Python"
    assert wheel.stat().st_size < MOST_BYTES, "it is too large"
    assert "convolt/py.typed" in zipfile.ZipFile(wheel).namelist()
    print(f"{wheel.name} has {wheel.stat().st_size:,} bytes")
    return str(wheel)


def install_and_upscale(source: str, folder: Path) -> None:
    venv.create(folder / "environment")
    programs = folder / "environment" / ("Scripts" if os.name == "nt" else "bin")
    python = programs / ("python.exe" if os.name == "nt" else "python")
    # With PYTHONPATH, pip might take the checkout for an installed copy. pyvips has no wheel, but needs no compiler.
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    outside |= dict.fromkeys(("CC", "CXX"), "no-compiler")
    subprocess.run([*PIP, "--python", python, "install", "--no-compile", source], check=True, cwd=folder, env=outside)

    bare = {name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ}
    bare |= dict.fromkeys(("HOME", "USERPROFILE", "CONVOLT_CACHE"), str(folder))
    bare |= dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "OCL_ICD_VENDORS"), str(folder / "none"))
    bare |= {"PATH": str(programs), "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([python, "-c", UPSCALE, ROOT / "examples" / "sample.png"], check=True, cwd=folder, env=bare)


def main(kinds: list[str]) -> None:
    sources = {"wheel": build_wheel, "git": lambda folder: f"git+{ROOT.as_uri()}"}
    for kind in kinds or sources:
        with tempfile.TemporaryDirectory() as folder:
            install_and_upscale(sources[kind](Path(folder)), Path(folder))
        print(f"{kind}: it installs, and upscales a picture")


if __name__ == "__main__":
    main(sys.argv[1:])
