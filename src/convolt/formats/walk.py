"""Runs a reader's nodes in order to build a graph, and reports all that is wrong with them at once."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from convolt.errors import ModelError
from convolt.formats.network import UndecidedError
from convolt.graph.core import Tensor, in_order
from convolt.graph.sizes import DataNeededError
from convolt.scalar.index import OpenSizeError, Shape, bounds

#: The elements of an input that counts as giving shapes, axes or scales, and not as data.
_MOST_IN_A_SETTING = 64

#: Gives a tensor that no node makes, by name: an input or a weight. None if there is no such thing.
Given: TypeAlias = Callable[[str], Tensor | None]


@dataclass(frozen=True)
class Node:
    """The name "" stands for an input that is left out, or an output that nobody wants."""

    kind: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    run: Callable[[list[Tensor | None]], Sequence[Tensor]]
    objections: Sequence[str] = ()  # what is plainly unsupported about it, whatever its inputs are

    def __str__(self) -> str:
        return f'{self.kind} "{self.name}"'


def walk(
    nodes: Sequence[Node], given: Given, outputs: Sequence[str], may_cut: bool = True, is_batched: bool = False
) -> dict[str, Tensor]:
    """The tensors called `outputs`. Only the nodes that they depend on are looked at.

    `is_batched` says that every input has a batch axis, even one that gives sizes.
    """
    state = _Walk(given, is_batched)
    for node in _needed(nodes, outputs):
        state.visit(node)
    if state.problems:
        raise ModelError(state.report(may_cut))
    if state.undecided:
        raise UndecidedError(f"{state.undecided[0]} needs to know its input's size or values", state.settings, outputs)
    return {name: state.find(name) for name in outputs}


def in_working_order(nodes: Sequence[Node]) -> list[Node]:
    """Each after those that make its inputs, and otherwise as given. Converters to fp16 append their casts."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.outputs if name}
    order, seen = list[Node](), set[int]()
    stack = [(number, False) for number in reversed(range(len(nodes)))]
    while stack:
        number, is_ready = stack.pop()
        if is_ready:
            order.append(nodes[number])
        elif number not in seen:
            seen.add(number)
            stack += [(number, True), *((makers[name], False) for name in nodes[number].inputs if name in makers)]
    return order


def _needed(nodes: Sequence[Node], outputs: Iterable[str]) -> list[Node]:
    names, kept = set(outputs), []
    for node in reversed(nodes):
        if names.intersection(node.outputs):
            names.update(filter(None, node.inputs))
            kept.append(node)
    return kept[::-1]


class _Walk:
    def __init__(self, given: Given, is_batched: bool) -> None:
        self._given, self._is_batched = given, is_batched
        self._tensors: dict[str, Tensor] = {}
        self._missing: set[str] = set()  # the outputs of nodes that could not be run
        self._stranded: list[str] = []  # the sound inputs of such nodes
        self.problems: dict[str, list[Node]] = {}  # by cause
        self.undecided: list[Node] = []
        self.settings: set[Tensor] = set()

    def find(self, name: str) -> Tensor:
        if name not in self._tensors:
            if (tensor := self._given(name)) is None:
                raise ModelError(f'there is no tensor "{name}"')
            self._tensors[name] = tensor
        return self._tensors[name]

    def visit(self, node: Node) -> None:
        causes = list(node.objections)
        if not causes and self._missing.isdisjoint(node.inputs):
            try:
                if self._run(node):
                    return
            except ModelError as error:
                causes = [str(error)]
        if causes:
            self.problems.setdefault(" and ".join(causes), []).append(node)
        self._stranded += [name for name in node.inputs if name in self._tensors]
        self._missing.update(filter(None, node.outputs))

    def report(self, may_cut: bool) -> str:
        causes = "; ".join(f"{', '.join(map(str, nodes))}: {cause}" for cause, nodes in self.problems.items())
        stranded = {name: self._tensors[name] for name in self._stranded if self._tensors[name].op}
        earlier = set(in_order(each for tensor in stranded.values() for each in tensor.inputs))
        cut = [name for name, tensor in stranded.items() if tensor not in earlier]
        return causes + f". To run what comes before, load it with outputs={cut}" * (may_cut and bool(cut))

    def _run(self, node: Node) -> bool:
        """Whether it could be decided."""
        try:
            results = node.run([self.find(name) if name else None for name in node.inputs])
        except (UndecidedError, DataNeededError, OpenSizeError) as error:
            inputs = () if isinstance(error, OpenSizeError) else error.inputs
            if not all(_is_setting(x.shape[self._is_batched :]) for x in inputs):
                raise ModelError("its result's size would depend on the data, which is not supported") from None
            self.settings.update(inputs)
            self.undecided.append(node)
            return False
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            raise ModelError(f"its inputs and attributes do not fit together ({error})") from error
        if any(node.outputs[len(results) :]):
            raise ModelError(f"only its first {len(results)} outputs are supported")
        self._tensors |= zip(node.outputs, results, strict=False)
        return True


def _is_setting(shape: Shape) -> bool:
    return len(shape) <= 1 and math.prod(bounds(size)[0] for size in shape) <= _MOST_IN_A_SETTING
