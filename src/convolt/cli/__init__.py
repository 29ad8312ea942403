"""The `convolt` command. What a command needs is imported when it runs, so that `--help` is quick."""

import io
import sys
import warnings

import typer

from convolt.cli import bench, compat, devices, inspect, run, tune, upscale
from convolt.cli.text import printable
from convolt.errors import Error

app = typer.Typer(
    help="Runs trained convolutional networks on any GPU or CPU.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _command in (upscale.upscale, run.run, inspect.inspect, bench.bench, tune.tune, devices.devices):
    app.command()(_command)
app.command(context_settings={"allow_interspersed_args": False})(compat.compat)


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: print(f"convolt: {printable(str(message))}", file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a label that the terminal's encoding lacks
    try:
        # On Windows, Typer expands wildcards. The old tools did not, and the names of their results have brackets.
        app(prog_name="convolt", windows_expand_args=sys.argv[1:2] != ["compat"])
    except Error as error:
        sys.exit(f"convolt: {printable(str(error))}")
