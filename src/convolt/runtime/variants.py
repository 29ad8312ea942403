"""The programs of one model.

Most models have one, which takes its open sizes at launch. Where a graph needs to know a size, or what a small input
holds, a program is specialised for each such call. That is also the way out when an input breaks what the general
program assumed, as when an open size turns out to be 1 and broadcasts.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from convolt import forks
from convolt.backends.device import Device
from convolt.compiler.program import Precision, Program
from convolt.errors import InputError, ModelError
from convolt.formats.network import Network, UndecidedError
from convolt.graph.build import constant, placeholder
from convolt.graph.core import Graph, Tensor, bind_sizes, describe, open_size
from convolt.recent import Recent
from convolt.runtime.array import DeviceArray
from convolt.runtime.engine import Engine
from convolt.runtime.source import ModelSource, Target
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Shape, symbols

_KEPT = 8  # engines, each of which has its own copy of the weights


@dataclass(frozen=True)
class Declaration:
    name: str
    shape: Shape | None
    dtype: DType | None


@dataclass(frozen=True)
class Outcome:
    """Of compiling for some input shapes: a program, or else the `settings` whose values would decide the graph."""

    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]
    precision: Precision
    takes_other_shapes: bool
    program: Program | None
    settings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    """What a user has asked of a network. None in `shapes` leaves a size open."""

    source: ModelSource
    device: Device
    shapes: Mapping[str, Sequence[int | None]]
    outputs: Sequence[str]
    sums: DType | None

    def compile(
        self, precision: Precision | None, shapes: Mapping[str, Sequence[int | None]], values: Mapping[str, Array] = {}
    ) -> Outcome:
        """For `shapes` in the place of the declared ones, and with the inputs in `values` as constants."""
        known = {name: (x.shape, x.tobytes()) for name, x in values.items()}
        key = f"model {shapes} {known} {self.outputs} {Target(self.device, self.sums).key} {precision}"
        return self.source.derive(key, lambda network: self._compile(network, precision, shapes, values))

    def _compile(
        self,
        network: Network,
        precision: Precision | None,
        shapes: Mapping[str, Sequence[int | None]],
        values: Mapping[str, Array],
    ) -> Outcome:
        inputs, precision = (
            _placeholders(network, shapes),
            precision or ("fp16" if network.has_half_weights else "fp32"),
        )
        try:
            outputs = network.apply(inputs | {name: constant(x) for name, x in values.items()}, self.outputs)
        except UndecidedError as undecided:
            declared = _declare({name: network.declared(name) for name in undecided.outputs})
            settings = tuple(name for name, x in inputs.items() if x in undecided.inputs)
            return Outcome(_declare(inputs), declared, precision, network.takes_other_shapes, None, settings)
        graph = Graph({name: x for name, x in inputs.items() if name not in values}, outputs)
        program = Target(self.device, self.sums).compile(graph, precision)
        return Outcome(_declare(inputs), _declare(outputs), precision, network.takes_other_shapes, program)


class Variants:
    def __init__(self, request: Request, precision: Precision | None) -> None:
        self._request = request
        self.general = request.compile(precision, request.shapes)
        self._settings = set(self.general.settings)
        self._engines: Recent[Hashable, Engine | Outcome] = Recent(_KEPT)
        self._calls: Recent[Hashable, Engine] = Recent(_KEPT)
        self._precision, self._lock = self.general.precision, forks.lock()
        self._engines[repr(request.shapes), ()] = self._load(self.general)

    def engine(self, arrays: Mapping[str, DeviceArray | Array], precision: Precision) -> Engine:
        """The one for a call with these inputs. It takes only those that its program names."""
        with self._lock:
            if precision != self._precision:
                self._precision, self._engines, self._calls = precision, Recent(_KEPT), Recent(_KEPT)
            key = tuple([x.shape for x in arrays.values()])
            if self._settings or not (engine := self._calls.get(key)):
                engine = self._calls[key] = self._choose(arrays)
            return engine

    def _choose(self, arrays: Mapping[str, DeviceArray | Array]) -> Engine:
        shapes, request = {name: x.shape for name, x in arrays.items()}, self._request
        generals = [request.shapes]
        if self.general.takes_other_shapes and not request.shapes:
            if all(0 not in shape for shape in shapes.values()):  # an open size is never zero
                generals.append({name: _opened(shape) for name, shape in shapes.items()})
        else:
            bind_sizes({x.name: x.shape or () for x in self.general.inputs}, shapes, (), may_be_empty=True)
        for general in generals:
            with contextlib.suppress(InputError, ModelError):  # specialising either mends it, or fails and says why
                if isinstance(engine := self._obtain(general, {}), Engine):
                    program = engine.program
                    bind_sizes({port.name: port.shape for port in program.inputs}, shapes, program.requirements)
                    return engine
        try:
            return self._specialise(shapes, arrays)
        except ModelError as error:
            given = ", ".join(f'"{name}" of shape {describe(shape)}' for name, shape in shapes.items())
            raise InputError(f"the model cannot take input {given}: {error}") from None

    def _specialise(self, shapes: Mapping[str, tuple[int, ...]], arrays: Mapping[str, DeviceArray | Array]) -> Engine:
        while True:
            found = self._obtain(shapes, {name: np.array(x) for name, x in arrays.items() if name in self._settings})
            if isinstance(found, Engine):
                return found
            if self._settings.issuperset(found.settings):
                raise ModelError("its graph depends on values that it computes from too large a constant")
            self._settings.update(found.settings)

    def _obtain(self, shapes: Mapping[str, Sequence[int | None]], values: Mapping[str, Array]) -> Engine | Outcome:
        key = repr(shapes), tuple((name, x.tobytes()) for name, x in values.items())
        if not (found := self._engines.get(key)):
            found = self._engines[key] = self._load(self._request.compile(self._precision, shapes, values))
        return found

    def _load(self, outcome: Outcome) -> Engine | Outcome:
        return Engine(outcome.program, self._request.device) if outcome.program else outcome


def _opened(shape: Sequence[int]) -> tuple[int | None, ...]:
    """With the batch and the picture's size open."""
    return tuple(size if axis == 1 or (axis and len(shape) < 4) else None for axis, size in enumerate(shape))


def _placeholders(network: Network, shapes: Mapping[str, Sequence[int | None]]) -> dict[str, Tensor]:
    inputs = dict(network.inputs)
    numbers = itertools.count(len(symbols(*(size for x in inputs.values() for size in x.shape))))
    for name, shape in shapes.items():
        if name not in inputs:
            raise InputError(f'input_shapes names "{name}", but the model\'s inputs are {list(inputs)}')
        inputs[name] = placeholder([open_size(next(numbers)) if n is None else n for n in shape], inputs[name].dtype)
    return inputs


def _declare(tensors: Mapping[str, Tensor | None]) -> tuple[Declaration, ...]:
    return tuple(Declaration(name, x.shape if x else None, x.dtype if x else None) for name, x in tensors.items())
