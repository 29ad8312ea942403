"""Writes docs/operators.md from the readers' tables.

python scripts/document_operators.py
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import onnx

from convolt.formats.ncnn.layers import LAYERS
from convolt.formats.onnx.functions import is_function
from convolt.formats.onnx.operators import OPERATORS as ONNX
from convolt.formats.torch.operators import OPERATORS as TORCH

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
OPENING = """\
# Operators

What each reader supports. Anything else is refused at load, in one message that names every such node. Where an
attribute is listed, it may have only those values. `python scripts/document_operators.py` writes this page from the
readers' tables.
"""
#: Releases of `onnx` agree on the opsets up to this one, so the page does not depend on which is installed.
SETTLED_OPSET = 25


class Entry(Protocol):
    """The docstring of its function states its limits."""

    @property
    def function(self) -> Callable[..., Any]: ...

    @property
    def choices(self) -> Mapping[str, tuple[Any, ...]]: ...


@dataclass(frozen=True)
class Reader:
    title: str
    introduction: str
    table: Mapping[str, Entry]


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def onnx_domain(domain: str) -> dict[str, Entry]:
    return {name: entry for (own, name), entry in ONNX.items() if own == domain}


def onnx_functions() -> str:
    names = {each.name for each in onnx.defs.get_all_schemas() if onnx.defs.has(each.name, SETTLED_OPSET)}
    return listed(
        name
        for name in sorted(names - onnx_domain("").keys())
        if is_function(onnx.defs.get_schema(name, SETTLED_OPSET))
        and name not in ("Bernoulli", "SequenceMap")  # never run
    )


READERS = [
    Reader(
        "ONNX",
        "[Running models](models.md#onnx) has the types and the limits that all operators share. Besides those below, "
        "an operator that ONNX or the model defines as a function runs if all that it is made of does. Up to opset "
        f"{SETTLED_OPSET}, ONNX's are {onnx_functions()}.",
        onnx_domain(""),
    ),
    Reader("ONNX: com.microsoft", "What ONNX Runtime's quantiser writes.", onnx_domain("com.microsoft")),
    Reader("ncnn", "By their types in a `.param` file. See [ncnn models](ncnn.md).", LAYERS),
    Reader("PyTorch", "By their names in `torch.ops.aten`. See [PyTorch modules](torch.md).", TORCH),
]


def limits(entry: Entry) -> str:
    choices = [f"`{name}`: {', '.join(map(str, values))}." for name, values in entry.choices.items()]
    sentences = [*(inspect.getdoc(entry.function) or "").split(), *choices]
    return " ".join(sentences).replace("|", r"\|")


def section(reader: Reader) -> Iterator[str]:
    """Operators that have the same limits share a row."""
    rows: dict[str, list[str]] = {"": []}
    for name in sorted(reader.table, key=str.lower):
        rows.setdefault(limits(reader.table[name]), []).append(name)
    yield from (f"## {reader.title}", "", reader.introduction, "", "| Operators | Limits and notes |", "|---|---|")
    yield from (f"| {listed(names)} | {text} |" for text, names in rows.items() if names)
    yield ""


def page() -> str:
    return "\n".join([OPENING, *(line for reader in READERS for line in section(reader))])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
