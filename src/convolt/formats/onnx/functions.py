"""Operators that ONNX, or the model itself, defines as a function of other operators."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx
from onnx import helper

from convolt.errors import ModelError
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Shape

#: A model's own functions, by domain, name and overload.
Functions: TypeAlias = Mapping[tuple[str, str, str], onnx.FunctionProto]

_MOST_EXPANDED = 100_000


@dataclass(frozen=True)
class Definition:
    source: onnx.FunctionProto | onnx.defs.OpSchema
    version: int

    def objections(self, node: onnx.NodeProto) -> list[str]:
        return [
            f'attribute "{each.name}" is not supported' for each in node.attribute if each.name not in self._defaults
        ]

    def body(self, node: onnx.NodeProto, inputs: Sequence[tuple[DType, Shape] | None]) -> onnx.FunctionProto:
        """With the node's attributes filled in, and the inputs that it leaves out left out of the body too."""
        body: onnx.FunctionProto = onnx.FunctionProto.FromString(self._serialized(node, inputs))
        values = self._defaults | {each.name: each for each in node.attribute}
        absent = set(body.input) - {name for name, x in zip(body.input, inputs, strict=False) if x}
        for inner in _with_branches(body.node):
            inner.input[:] = ["" if name in absent else name for name in inner.input]
            for reference in [each for each in inner.attribute if each.ref_attr_name]:
                name, value = reference.name, values.get(reference.ref_attr_name)
                inner.attribute.remove(reference)
                if value is not None and value.type:
                    inner.attribute.append(value)
                    inner.attribute[-1].name = name
        return body

    @property
    def _defaults(self) -> dict[str, onnx.AttributeProto | None]:
        if isinstance(self.source, onnx.FunctionProto):
            return dict.fromkeys(self.source.attribute) | {each.name: each for each in self.source.attribute_proto}
        return {name: each.default_value for name, each in self.source.attributes.items()}

    def _serialized(self, node: onnx.NodeProto, inputs: Sequence[tuple[DType, Shape] | None]) -> bytes:
        if isinstance(self.source, onnx.FunctionProto):
            return bytes(self.source.SerializeToString())
        schema: Any = self.source
        versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
        version = max((each for each in versions if each <= self.version), default=min(versions))
        if schema.function_opset_versions:
            return bytes(schema.get_function_with_opset_version(version))
        types = [(_type(*x) if x else onnx.TypeProto()).SerializeToString() for x in inputs]
        if not (
            body := schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        ):
            raise ModelError("ONNX defines no function for it with these inputs and attributes")
        return bytes(body)


def find_definition(node: onnx.NodeProto, domain: str, version: int, functions: Functions) -> Definition | None:
    if (function := functions.get((domain, node.op_type, node.overload))) is not None:
        return Definition(function, version)
    try:
        schema = onnx.defs.get_schema(node.op_type, version, domain)
    except onnx.defs.SchemaError:
        return None
    return Definition(schema, version) if is_function(schema) else None


def check_expansion(graph: onnx.GraphProto, functions: Functions) -> None:
    """Functions that each call the next twice make a graph of any size from a small file."""
    sizes: dict[tuple[str, str, str], int] = {}

    def size(node: onnx.NodeProto) -> int:
        key = "" if node.domain == "ai.onnx" else node.domain, node.op_type, node.overload
        if key in functions and key not in sizes:
            sizes[key] = _MOST_EXPANDED  # if it calls itself
            sizes[key] = sum(1 + size(each) for each in _with_branches(functions[key].node))
        return sizes.get(key, 0)

    if functions and sum(map(size, _with_branches(graph.node))) > _MOST_EXPANDED:
        raise ModelError(f"its functions expand to more than {_MOST_EXPANDED:,} nodes, or call themselves")


def is_function(schema: Any) -> bool:
    return bool(schema.function_opset_versions or schema.context_dependent_function_opset_versions)


def _with_branches(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        yield from _with_branches(inner for each in node.attribute for inner in each.g.node)


def _type(dtype: DType, shape: Shape) -> onnx.TypeProto:
    sizes = [size if isinstance(size, int) else None for size in shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype.numpy), sizes)
