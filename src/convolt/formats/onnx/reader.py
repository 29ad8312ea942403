"""An ONNX file: its inputs, its weights and its graph."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from convolt.errors import ModelError
from convolt.formats.network import Network, blaming
from convolt.formats.onnx.functions import check_expansion
from convolt.formats.onnx.scope import Scope
from convolt.formats.onnx.tensors import TensorReader, element_type
from convolt.graph.build import cast, make, placeholder
from convolt.graph.core import Tensor, in_order, open_size
from convolt.graph.primitives import Reindex, positions
from convolt.scalar.index import Int

_OLDEST_OPSET = 6
_VOTES = {onnx.TensorProto.FLOAT16: 1, onnx.TensorProto.FLOAT: -1, onnx.TensorProto.BFLOAT16: -1}


class _Onnx(Network):
    def __init__(self, model: onnx.ModelProto, path: Path) -> None:
        opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=None)
        if opset is not None and opset < _OLDEST_OPSET:
            raise ModelError(f"opset {opset} is too old; export it with {_OLDEST_OPSET} or later")
        self._model, self._tensors = model, TensorReader(path)
        self._weights = {each.name: each for each in model.graph.initializer}
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        check_expansion(model.graph, self._functions)
        self._outputs = {each.name: each for each in model.graph.output}
        self._open_sizes: dict[object, Int] = {}
        self.inputs = {each.name: self._declare(each) for each in model.graph.input if each.name not in self._weights}
        self.side_files = self._tensors.files
        stored = [*self._weights.values(), *(each.t for node in model.graph.node for each in node.attribute)]
        self.has_half_weights = sum(_VOTES.get(x.data_type, 0) * math.prod(x.dims) for x in stored if x.dims) > 0

    def apply(self, inputs: Mapping[str, Tensor], outputs: Sequence[str] | None = None) -> dict[str, Tensor]:
        def given(name: str) -> Tensor | None:
            return self._tensors.read(self._weights[name]) if name in self._weights else inputs.get(name)

        graph, scope = self._model.graph, Scope(self._model.opset_import, self._tensors, self._functions)
        results = scope.run(graph.node, given, outputs or list(self._outputs))
        for name, y in results.items():
            declared = self.declared(name)
            is_alike = declared and declared.dtype.is_float and y.dtype.is_float
            results[name] = cast(y, declared.dtype if declared and is_alike else scope.types[name])
        return _with_requirements(results, scope.measured)

    def declared(self, output: str) -> Tensor | None:
        with contextlib.suppress(ModelError):
            return self._declare(self._outputs[output]) if output in self._outputs else None
        return None

    def _declare(self, info: onnx.ValueInfoProto) -> Tensor:
        """An axis without a size is open. Axes that have the same name get the same size."""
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
    if not model.graph.output or not model.opset_import:
        raise ModelError("it is not an ONNX model with an output and an opset, and may be cut short")
    return _Onnx(model, path)


def _with_requirements(outputs: dict[str, Tensor], measured: Sequence[Tensor]) -> dict[str, Tensor]:
    """A tensor's shape is right only if what it requires of the open sizes holds, even if it is never computed."""
    computed = set(in_order(outputs.values()))
    needs = [(each.condition, each.message) for x in in_order(measured) if x not in computed for each in x.requirements]
    if not needs:
        return outputs
    name, y = next(iter(outputs.items()))
    return outputs | {name: make(Reindex(positions(y.shape), target=positions(y.shape)), [y], y.shape, y.dtype, needs)}


def _identity(axis: onnx.TensorShapeProto.Dimension) -> object:
    """Converters write these names for any size at all, and do not mean that two such axes are equal."""
    return object() if axis.dim_param in ("", "?", "None") else axis.dim_param
