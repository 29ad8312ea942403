"""Text for the terminal. Files and models choose parts of it, and must not break a line or drive the terminal."""

import unicodedata
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Spaces of all kinds stay, and so do the joiners that Persian and emoji are spelt with."""
    return "".join(
        c if c.isprintable() or unicodedata.category(c) == "Zs" or c in "\u200c\u200d" else repr(c)[1:-1] for c in text
    )


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" stands over numbers, which are aligned to the right."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = (
        Column(each.removeprefix(">"), justify="right" if each.startswith(">") else "left", overflow="fold")
        for each in headings
    )
    table = Table(*columns, box=None, pad_edge=False, show_header=any(headings))
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:  # one line for each row, for scripts
        console.width = 100_000
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def shape_text(shape: Sequence[int | None] | None) -> str:
    """As `--shape` takes it, with "?" for an open size."""
    return "?" if shape is None else "x".join("?" if size is None else str(size) for size in shape) or "scalar"


def quantity(amount: float, unit: str) -> str:
    """To three digits, as in "1.23 GFLOP"."""
    amount = float(f"{amount:.3g}")
    power = sum(amount >= 1000**n for n in range(1, 5))
    return f"{amount / 1000**power:.3g} {['', 'k', 'M', 'G', 'T'][power]}{unit}"
