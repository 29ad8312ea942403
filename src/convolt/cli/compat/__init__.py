"""`convolt compat`: the command lines of older upscalers. Their short flags conflict, so each has its own parser."""

import importlib
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from convolt.cli.text import printable
from convolt.errors import InputError

#: The module whose `command` stands in for each.
TOOLS = {"waifu2x-converter-cpp": "converter", "waifu2x-ncnn-vulkan": "waifu2x", "realesrgan-ncnn-vulkan": "realesrgan"}


def compat(
    tool: Annotated[str | None, Argument(metavar="TOOL", help=", ".join(TOOLS) + ".")] = None,
    arguments: Annotated[list[str] | None, Argument(metavar="ARGS...", help="The tool's own; -h lists them.")] = None,
    install: Annotated[
        Path | None, Option(metavar="DIR", help="Write launchers under the old names, or only under TOOL's.")
    ] = None,
    launcher: Annotated[Path | None, Option(hidden=True, help="The one that calls; models may be beside it.")] = None,
) -> None:
    """Take the command line of an older upscaler."""
    if tool not in TOOLS and (tool or not install):
        raise InputError(f"compat takes --install DIR, or one of {', '.join(TOOLS)}" + f', not "{tool}"' * bool(tool))
    if install:
        from convolt.cli.compat.launchers import install_launchers

        if arguments:
            raise InputError(f'--install takes a folder and at most one tool, but "{arguments[0]}" follows')
        for path in install_launchers(install, [tool] if tool else list(TOOLS)):
            print(printable(str(path)))
    elif tool:
        front = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
        command = importlib.import_module(f"{__name__}.{TOOLS[tool]}").command
        front.command(context_settings={"help_option_names": ["-h", "--help"]})(command)
        front(arguments or [], prog_name=tool, obj=[Path(), *([launcher.resolve().parent] if launcher else [])])
