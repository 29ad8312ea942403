"""Tables for the terminal."""

from rich.console import Console
from rich.table import Table

from convolt.backends.discovery import devices, find_device


def print_devices() -> None:
    table, chosen = Table("device", "name", "kind", "memory", "features", "driver", box=None), find_device("auto")
    for info in devices():
        name = f"{info.id} (auto)" if info == chosen else info.id
        table.add_row(
            name, info.name, info.kind, f"{info.memory / 2**30:.1f} GiB", ", ".join(info.features), info.driver
        )
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:  # one line for each device, for scripts
        console.width = 1000
    console.print(table)
