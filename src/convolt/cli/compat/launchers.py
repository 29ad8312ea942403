"""Programs under the old tools' names, which call `convolt compat` in this Python."""

import io
import os
import shlex
import sys
import sysconfig
import zipfile
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from convolt.destinations import replacing
from convolt.errors import InputError

_SIGNATURE = "# Written by `convolt compat --install`."
_MOST_BYTES = 1 << 20  # of a launcher
_WINDOWS_STUBS = {"win32": "t32.exe", "win-amd64": "t64.exe", "win-arm64": "t64-arm.exe"}


def install_launchers(folder: Path, tools: Sequence[str]) -> list[Path]:
    """Nothing but an earlier launcher is replaced."""
    stub = _WINDOWS_STUBS.get(sysconfig.get_platform())
    paths = [folder / (f"{tool}.exe" if stub else tool) for tool in tools]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            if os.path.lexists(path) and not _is_launcher(path):
                raise InputError(f"{path}: it exists, and is not a launcher of Convolt's; rename or remove it first")
    except OSError as error:
        raise InputError(f"{error.filename}: it cannot be used ({error.strerror})") from None
    for tool, path in zip(tools, paths, strict=True):
        with replacing(path) as draft:
            draft.touch(0o777)  # less the umask
            draft.write_bytes(_executable(tool, stub) if stub else _script(tool))
    return paths


def _is_launcher(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < _MOST_BYTES and _SIGNATURE.encode() in path.read_bytes()


def _script(tool: str) -> bytes:
    """With -P, Python imports nothing from the folder that the user happens to be in."""
    call = f'{shlex.quote(sys.executable)} -P -m convolt compat --launcher "$0" {tool} "$@"'
    return os.fsencode(f"#!/bin/sh\n{_SIGNATURE}\nexec {call}\n")


def _executable(tool: str, stub: str) -> bytes:
    """As pip makes them: a stub, the Python that it is to start, and a zip archive for that to run.

    A batch file would not do. Other programs start the tools as NAME.exe, and cmd.exe reads % and & in a file's name.
    """
    script = f"""{_SIGNATURE}
import sys
from convolt.cli import main
sys.argv[1:1] = ["compat", "--launcher", sys.argv[0], {tool!r}]
main()
"""
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("__main__.py", script)
    return (resources.files("distlib") / stub).read_bytes() + f'#!"{sys.executable}"\n'.encode() + archive.getvalue()
