"""An ncnn model as a network: each layer is bound to its parameters and weights once, and applied at any size."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from convolt.errors import ModelError
from convolt.formats.ncnn.inputs import usual_inputs
from convolt.formats.ncnn.layers import HEADS, LAYERS
from convolt.formats.ncnn.layers.table import Bound
from convolt.formats.ncnn.pair import find_pair
from convolt.formats.ncnn.param import Entry, parse
from convolt.formats.ncnn.weights import MismatchError, Weights
from convolt.formats.network import Network, UndecidedError, blaming
from convolt.formats.walk import Node, walk
from convolt.graph.build import cast
from convolt.graph.core import Tensor
from convolt.graph.movement import broadcast
from convolt.scalar.dtypes import DType
from convolt.scalar.index import OpenSizeError

_UNCONVERTED = "pnnx has left this PyTorch operator unconverted, so ncnn lacks it too (try ONNX or convolt.from_torch)"


class _Ncnn(Network):
    takes_other_shapes = True

    def __init__(self, entries: Sequence[Entry], weights: Weights, side_files: Sequence[Path]) -> None:
        layers = _bind_all(entries, weights)
        self._layers = [(entry, layer) for entry, layer in zip(entries, layers, strict=True) if entry.kind != "Input"]
        self.inputs, self._are_inputs_founded = usual_inputs(entries, layers)
        self.has_half_weights, self.side_files = weights.are_mostly_half, side_files
        used = {name for entry in entries for name in entry.inputs}
        self._outputs = [name for entry, _ in self._layers for name in entry.outputs if name not in used]
        if not self.inputs or not self._outputs:
            raise ModelError("it needs an Input layer, and a layer after it")

    def apply(self, inputs: Mapping[str, Tensor], outputs: Sequence[str] | None = None) -> dict[str, Tensor]:
        if odd := [name for name, x in inputs.items() if not 2 <= x.rank <= 5]:
            raise ModelError(f'input "{odd[0]}" must have a batch axis, and then the 1 to 4 of a blob')
        is_trial = any(x is self.inputs[name] for name, x in inputs.items())
        nodes = [
            Node(entry.kind, entry.name, entry.inputs, entry.outputs, partial(_run, layer, is_trial), layer.objections)
            for entry, layer in self._layers
        ]
        results = walk(nodes, inputs.get, outputs or self._outputs, is_batched=True)
        if is_trial and not self._are_inputs_founded:
            raise UndecidedError("it does not say what shape its input has", (), list(results))
        batch = next(iter(inputs.values())).shape[0]
        return {
            name: cast(y if y.value is None else broadcast(y, (batch, *y.shape[1:])), DType.F32)
            for name, y in results.items()
        }


def read(path: Path, data: bytes) -> Network:
    graph, weights = find_pair(path, data)
    assert graph.data is not None
    if graph.path == path:
        return _Ncnn(parse(data), Weights(weights), [weights.path] if weights.data is not None else [])
    with blaming(f'"{graph.path.name}"'):
        return _Ncnn(parse(graph.data), Weights(weights), [graph.path])


def bind(entry: Entry, weights: Weights) -> Bound:
    if entry.kind in HEADS:
        return Bound(objections=["detection heads are not supported"])
    if "." in entry.kind or "::" in entry.kind:
        return Bound(objections=[_UNCONVERTED])
    if entry.kind not in LAYERS:
        return Bound(objections=["this type of layer is not supported"])
    return LAYERS[entry.kind].bind(entry.values, len(entry.outputs), weights)


def _bind_all(entries: Sequence[Entry], weights: Weights) -> list[Bound]:
    """A refused layer may have weights, of unknown size. Those of later layers are trusted only if the file adds up."""
    layers: list[Bound] = []
    try:
        for entry in entries:
            layers.append(bind(entry, weights))
        weights.finish()
    except MismatchError:
        doubts = (number for number, layer in enumerate(layers) if layer.objections and _may_weigh(entries[number]))
        if (first := next(doubts, None)) is None:
            raise
        layers[first + 1 :] = [_bind_after(entries[first], entry, weights) for entry in entries[first + 1 :]]
    return layers


def _may_weigh(entry: Entry) -> bool:
    return LAYERS[entry.kind].has_weights if entry.kind in LAYERS else entry.kind not in HEADS


def _bind_after(refused: Entry, entry: Entry, weights: Weights) -> Bound:
    """A layer whose weights are lost complains only if it is reached, so that the refused one stands out."""

    def complain(*blobs: Tensor) -> Tensor:
        raise MismatchError(f"its weights cannot be found, since they follow those of {refused}")

    weights.abandon()
    try:
        return bind(entry, weights)
    except MismatchError:
        return Bound(complain, takes_integers=True)


def _run(layer: Bound, is_trial: bool, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
    """A layer that fails on the usual shapes may well suit the real ones, so the verdict waits for those."""
    try:
        return layer([x for x in inputs if x])
    except (ModelError, ValueError, LookupError) as error:
        if is_trial and not isinstance(error, MismatchError):
            raise OpenSizeError from error
        raise
