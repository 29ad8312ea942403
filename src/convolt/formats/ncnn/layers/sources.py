"""Layers that make a blob from no other, or only pass blobs on."""

from typing import Literal

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import declared_shape
from convolt.formats.ncnn.layers.table import Flag, Forward, PerAxis, layer
from convolt.formats.ncnn.weights import Weights
from convolt.graph.build import constant
from convolt.graph.core import Tensor
from convolt.scalar.dtypes import DType

SIZE = {"size": (0, 1, 11, 2)}


@layer("Input", SIZE)
def usual_shape(*, size: PerAxis) -> tuple[int, ...]:
    """The size is only the usual one: a model runs at the size that it is called with."""
    return declared_shape(size)


@layer("MemoryData", {**SIZE, "load_type": 21})
def memory_data(weights: Weights, *, size: PerAxis, load_type: Flag = 1) -> Forward:
    if not (shape := declared_shape(size)):
        raise ModelError("it has no size")
    data = constant((weights.floats if load_type else weights.tagged)(1, *shape), DType.F32)
    return lambda: data


@layer("Split", takes_integers=True)
def split(x: Tensor, *, outputs: int) -> list[Tensor]:
    return [x] * outputs


@layer("Noop", takes_integers=True)
@layer("DeepCopy", takes_integers=True)
def unchanged(*blobs: Tensor) -> tuple[Tensor, ...]:
    return blobs


@layer("Packing", {"out_elempack": 0}, takes_integers=True)
def packing(x: Tensor, *, out_elempack: Literal[1] = 1) -> Tensor:
    return x
