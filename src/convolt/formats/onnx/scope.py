"""The nodes of an ONNX graph, or of a function's body, as nodes to walk."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any

import onnx
from onnx import helper

from convolt.errors import ModelError
from convolt.formats.onnx.functions import Definition, Functions, find_definition
from convolt.formats.onnx.operators import OPERATORS
from convolt.formats.onnx.tensors import TensorReader
from convolt.formats.walk import Given, Node, in_working_order, walk
from convolt.graph.build import cast
from convolt.graph.core import Tensor
from convolt.graph.sizes import require_constant
from convolt.scalar.dtypes import DType

_DEEPEST = 16  # functions within functions
_MEASURING = ("Shape", "Size", "EyeLike")


class Scope:
    """In the graph, all floats are fp32. The scope remembers which tensors the model holds to be narrower."""

    def __init__(
        self,
        opsets: Iterable[onnx.OperatorSetIdProto],
        tensors: TensorReader,
        functions: Functions,
        depth: int = 0,
    ) -> None:
        self._opsets = {_domain(each.domain): each.version for each in opsets}
        self._tensors, self._functions, self._depth = tensors, functions, depth
        self.types: dict[str, DType] = {}
        #: The tensors whose sizes have been read. The outputs may depend on them in no other way.
        self.measured: list[Tensor] = []

    def run(self, nodes: Iterable[onnx.NodeProto], given: Given, outputs: Sequence[str]) -> dict[str, Tensor]:
        def widened(name: str) -> Tensor | None:
            return (x := given(name)) and self._widen(name, x)

        return walk(in_working_order([self._node(node) for node in nodes]), widened, outputs, may_cut=not self._depth)

    def _node(self, node: onnx.NodeProto) -> Node:
        domain, version = _domain(node.domain), self._opsets.get(_domain(node.domain), 0)
        inputs = [*node.input, *_captured(node)]
        if node.op_type == "If" and self._depth:  # functions branch on what they are given, which folds
            objections, run = [], partial(self._branch, node)
        elif operator := OPERATORS.get((domain, node.op_type)):
            objections = operator.objections({each.name: _plain(each) for each in node.attribute})
            run = partial(self._call, node)
        else:
            definition = find_definition(node, domain, version, self._functions)
            objections = definition.objections(node) if definition else ["the operator is not supported"]
            run = partial(self._expand, node, definition)
        return Node(node.op_type, node.name or "".join(node.output[:1]), inputs, list(node.output), run, objections)

    def _call(self, node: onnx.NodeProto, inputs: list[Tensor | None]) -> list[Tensor]:
        self._check(node)
        operator = OPERATORS[_domain(node.domain), node.op_type]
        attributes = {a.name: self._tensors.read(a.t) if a.type == a.TENSOR else _plain(a) for a in node.attribute}
        results = operator(inputs, attributes, opset=self._opsets.get("", 0), outputs=len(node.output))
        if node.op_type in _MEASURING:
            self.measured += filter(None, inputs)
        floats = (self.types[name] for name in node.input if name and self.types[name].is_float)
        held = DType.F32 if operator.sets_type else next(floats, DType.F32)
        return [self._widen(name, y, held) for name, y in zip(node.output, results, strict=False)]

    def _expand(self, node: onnx.NodeProto, definition: Definition | None, inputs: list[Tensor | None]) -> list[Tensor]:
        assert definition
        if self._depth >= _DEEPEST:
            raise ModelError(f"functions are nested more than {_DEEPEST} deep")
        self._check(node)
        body = definition.body(
            node, [(self.types[name], x.shape) if x else None for name, x in zip(node.input, inputs, strict=True)]
        )
        outer = [helper.make_opsetid(*each) for each in self._opsets.items()]
        scope = Scope([*outer, *body.opset_import], self._tensors, self._functions, self._depth + 1)
        given = {inner: x for inner, x in zip(body.input, inputs, strict=False) if x}
        scope.types = {inner: self.types[name] for inner, name in zip(body.input, node.input, strict=False) if name}
        names = {name: inner for name, inner in zip(node.output, body.output, strict=False) if name}
        results = scope.run(body.node, given.get, list(names.values()))
        self.types |= {name: scope.types[inner] for name, inner in names.items()}
        self.measured += scope.measured
        return [results[names[name] if name else next(iter(results))] for name in node.output]

    def _branch(self, node: onnx.NodeProto, inputs: list[Tensor | None]) -> list[Tensor]:
        assert inputs[0]
        chosen = "then_branch" if require_constant(inputs[0]).item() else "else_branch"
        graph = next(each.g for each in node.attribute if each.name == chosen)
        given, outputs = dict(zip(_captured(node), inputs[1:], strict=True)), [each.name for each in graph.output]
        given |= {each.name: self._tensors.read(each) for each in graph.initializer}
        results = self.run(graph.node, given.get, outputs)
        self.types |= {name: self.types[inner] for name, inner in zip(node.output, outputs, strict=True)}
        return [results[name] for name in outputs]

    def _widen(self, name: str, x: Tensor, held: DType | None = None) -> Tensor:
        """`held` is what the model takes a tensor of fp32 for."""
        self.types[name] = x.dtype if x.dtype is not DType.F32 else held or self.types.get(name, DType.F32)
        return cast(x, DType.F32) if x.dtype.is_float else x

    def _check(self, node: onnx.NodeProto) -> None:
        """Hold the node to its schema: the number of its inputs, and the types of its attributes."""
        try:
            if node.op_type != "Constant" and not self._depth:  # it would look for external data in the wrong folder
                onnx.checker.check_node(node, _context(tuple(self._opsets.items())))
        except onnx.checker.ValidationError as error:
            raise ModelError(f"it is malformed ({str(error).splitlines()[0]})") from None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _plain(attribute: onnx.AttributeProto) -> Any:
    if attribute.ref_attr_name or not attribute.type:
        raise ModelError(f'an attribute "{attribute.name}" has no value')
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _captured(node: onnx.NodeProto) -> list[str]:
    """The tensors from outside that a node's branches read."""
    nodes = [inner for each in node.attribute for inner in each.g.node]
    read = {name for inner in nodes for name in (*inner.input, *_captured(inner))}
    made = {name for inner in nodes for name in inner.output}
    own = {x.name for each in node.attribute for x in (*each.g.input, *each.g.initializer)}
    return sorted(read - made - own - {""})


@cache
def _context(opsets: tuple[tuple[str, int], ...]) -> Any:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(opsets, **{"ai.onnx": dict(opsets).get("", 0)})
    return context
