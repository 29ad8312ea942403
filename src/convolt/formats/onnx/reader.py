"""Walks an ONNX graph, and calls one function of `operators` for each node."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from convolt.errors import ModelError
from convolt.formats.network import Network, blaming
from convolt.formats.onnx.operators import OPERATORS
from convolt.formats.onnx.tensors import TensorReader, element_type
from convolt.graph.build import constant, placeholder
from convolt.graph.core import Tensor, open_size
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int

_OLDEST_OPSET = 6
_OWN_DOMAINS = ("", "ai.onnx")
_MOST_LISTED = 8  # unsupported nodes in one message


class _Onnx(Network):
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self._graph = model.graph
        self._opset = max((each.version for each in model.opset_import if each.domain in _OWN_DOMAINS), default=0)
        if self._opset < _OLDEST_OPSET:
            raise ModelError(f"opset {self._opset} is too old or missing; export it with {_OLDEST_OPSET} or later")
        self._tensors = TensorReader(folder)
        self.side_files = self._tensors.files
        self._weights = {each.name: self._tensors.read(each) for each in model.graph.initializer}
        self._open_sizes: dict[object, Int] = {}
        self.inputs = {each.name: self._declare(each) for each in model.graph.input if each.name not in self._weights}

    def apply(self, inputs: Mapping[str, Tensor], outputs: Sequence[str] | None = None) -> dict[str, Tensor]:
        outputs = outputs or [each.name for each in self._graph.output]
        nodes = self._nodes_for(outputs)
        if problems := [problem for node in nodes if (problem := _unsupported(node))]:
            more = f" and {len(problems) - _MOST_LISTED} more" if len(problems) > _MOST_LISTED else ""
            raise ModelError(f"it uses what Convolt does not support: {', '.join(problems[:_MOST_LISTED])}{more}")
        values: dict[str, Tensor | Array] = {**self._weights, **inputs}
        for node in nodes:
            with blaming(_describe(node)):
                values[node.output[0]] = self._call(node, values)
        return {name: _as_tensor(_find(values, name)) for name in outputs}

    def _nodes_for(self, outputs: Sequence[str]) -> list[onnx.NodeProto]:
        """The nodes that `outputs` depend on. ONNX lists every node after those that it reads."""
        needed, nodes = set(outputs), []
        for node in reversed(self._graph.node):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
                nodes.append(node)
        return nodes[::-1]

    def _call(self, node: onnx.NodeProto, values: Mapping[str, Tensor | Array]) -> Tensor | Array:
        self._check(node)
        function = OPERATORS[node.op_type]
        signature = inspect.signature(function)
        slots = [each for each in signature.parameters.values() if each.kind is not each.KEYWORD_ONLY]
        try:
            attributes = {each.name: self._attribute(each) for each in node.attribute}
            if "opset" in signature.parameters:
                attributes["opset"] = self._opset
            arguments = [
                _convert(_find(values, name), slots[min(number, len(slots) - 1)]) if name else None
                for number, name in enumerate(node.input)
            ]
            return function(*arguments, **attributes)
        except (
            TypeError,
            ValueError,
            LookupError,
            AttributeError,
            ZeroDivisionError,
        ) as error:  # inputs or attributes of the wrong form
            raise ModelError(f"its inputs and attributes do not fit together ({error})") from error

    def _check(self, node: onnx.NodeProto) -> None:
        """Hold the node to its schema: the number of its inputs, and the types of its attributes."""
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, dict.fromkeys(_OWN_DOMAINS, self._opset)
        try:
            if node.op_type != "Constant":  # the checker would look for its external data in the wrong folder
                onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            raise ModelError(f"it is malformed ({str(error).splitlines()[0]})") from None

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self._tensors.read(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _declare(self, info: onnx.ValueInfoProto) -> Tensor:
        """An axis without a positive size is open. Axes that have the same name get the same size."""
        tensor = info.type.tensor_type
        with blaming(f'input "{info.name}"'):
            if not tensor.HasField("shape"):
                raise ModelError("it is not declared as a tensor with a shape")
            shape = [
                axis.dim_value
                if axis.dim_value > 0
                else self._open_sizes.setdefault(_identity(axis), open_size(len(self._open_sizes)))
                for axis in tensor.shape.dim
            ]
            return placeholder(shape, element_type(tensor.elem_type))


def read(path: Path, data: bytes) -> Network:
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        raise ModelError("it is not an ONNX model, or is cut short") from None
    if not model.graph.output:
        raise ModelError("it is not an ONNX model with any output, and may be cut short")
    return _Onnx(model, path.parent)


def _identity(axis: onnx.TensorShapeProto.Dimension) -> object:
    """Converters write these names for any size at all, and do not mean that two such axes are equal."""
    return object() if axis.dim_param in ("", "?", "None") else axis.dim_param


def _unsupported(node: onnx.NodeProto) -> str | None:
    if node.domain not in _OWN_DOMAINS or node.op_type not in OPERATORS or len(node.output) != 1:
        return _describe(node)
    parameters = inspect.signature(OPERATORS[node.op_type]).parameters.values()
    known = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    unknown = [each.name for each in node.attribute if each.name not in known]
    return f'attribute "{unknown[0]}" of {_describe(node)}' if unknown else None


def _describe(node: onnx.NodeProto) -> str:
    return f'{node.op_type} "{node.name or node.output[0]}"'


def _find(values: Mapping[str, Tensor | Array], name: str) -> Tensor | Array:
    if name not in values:
        raise ModelError(f'there is no tensor "{name}"')
    return values[name]


def _convert(value: Tensor | Array, parameter: inspect.Parameter) -> Tensor | Array:
    """An operator's annotations say which of its inputs are tensors, and which it must know when the model loads."""
    if parameter.annotation in (Tensor, Tensor | None):
        return _as_tensor(value)
    if parameter.annotation not in (Array, Array | None) or not isinstance(value, Tensor):
        return value
    if value.value is None:
        raise ModelError(f'its input "{parameter.name}" is computed by the model, but must be a constant')
    return value.value


def _as_tensor(value: Tensor | Array) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if value.dtype.name not in [each.value for each in DType]:
        raise ModelError(f"arithmetic on {value.dtype.name} is not supported")
    return constant(value)
