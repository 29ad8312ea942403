"""Reshaping, slicing, joining and padding."""

from typing import Literal

from convolt.errors import ModelError
from convolt.formats.onnx.operators.table import Ints, Sizes, axes_of, axis_of, operator, pairs
from convolt.graph import movement
from convolt.graph.build import arange, broadcast_shape, cast, where
from convolt.graph.core import Tensor
from convolt.scalar.dtypes import DType
from convolt.scalar.index import ceil_div, known, maximum, minimum, product

_PAD_MODES: dict[str, movement.PadMode] = {
    "constant": "constant",
    "edge": "replicate",
    "reflect": "reflect",
    "wrap": "wrap",
}


@operator("Reshape")
def reshape(x: Tensor, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)]
    return movement.reshape(x, movement.infer_shape(x, sizes))


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else axis_of(axis, x.rank)
    return movement.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Tensor, places: Sizes | None = None, *, axes: Ints = ()) -> Tensor:
    return movement.squeeze(x, axes_of(places or axes or (i for i, n in enumerate(known(x.shape)) if n == 1), x.rank))


@operator("Unsqueeze")
def unsqueeze(x: Tensor, places: Sizes | None = None, *, axes: Ints = ()) -> Tensor:
    return movement.unsqueeze(x, axes_of(places or axes, x.rank + len(places or axes)))


@operator("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return movement.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@operator("Expand")
def expand(x: Tensor, shape: Sizes) -> Tensor:
    result, fits = broadcast_shape([x.shape, tuple(shape)])
    if not fits:
        raise ModelError(f"it cannot expand {x.shape} to {shape}")
    return movement.broadcast(x, result)


@operator("Tile")
def tile(x: Tensor, counts: Sizes) -> Tensor:
    return movement.tile(x, counts)


@operator("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return movement.concatenate(parts, axis_of(axis, parts[0].rank))


@operator("Split")
def cut(
    x: Tensor, sizes: Sizes | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0, split: Ints = ()
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    if num_outputs not in (0, outputs):
        raise ModelError(f"num_outputs is {num_outputs}, but it has {outputs}")
    part = ceil_div(x.shape[axis], outputs)
    return movement.split(x, axis, sizes or split or [*[part] * (outputs - 1), x.shape[axis] - part * (outputs - 1)])


@operator("Slice")
def take_slice(
    x: Tensor,
    firsts: Sizes | None = None,
    stops: Sizes | None = None,
    places: Sizes | None = None,
    steps: Sizes | None = None,
    *,
    starts: Ints = (),
    ends: Ints = (),
    axes: Ints = (),
) -> Tensor:
    count = len(firsts or starts)
    chosen = axes_of(places or axes or range(count), x.rank)
    for axis, start, stop, step in zip(
        chosen, firsts or starts, stops or ends, known(steps or [1] * count), strict=True
    ):
        if step < 0 and isinstance(start, int) and start < -1 and start < -x.shape[axis]:
            start = 0  # where Python would give nothing
        x = movement.sliced(x, axis, start, stop, step)
    return x


@operator("Pad")
def pad(
    x: Tensor,
    amounts: Sizes | None = None,
    fill: Tensor | None = None,
    axes: Sizes | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    pads: Ints = (),
    value: float = 0,
) -> Tensor:
    given = dict(zip(axes_of(range(x.rank) if axes is None else axes, x.rank), pairs(amounts or pads), strict=True))
    sides = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode != "constant":  # a negative amount drops elements first, so that the edge which is copied is the new one
        x = movement.pad(x, [(minimum(before, 0), minimum(after, 0)) for before, after in sides])
        sides = [(maximum(before, 0), maximum(after, 0)) for before, after in sides]
    return movement.pad(
        x, sides, _PAD_MODES[mode], movement.reshape(fill, ()) if fill and 0 not in fill.shape else value
    )


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return movement.depth_to_space(x, (blocksize, blocksize), mode == "CRD")


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return movement.space_to_depth(x, (blocksize, blocksize), mode == "CRD")


@operator("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    diagonal = cast(arange(x.shape[-1], 1, 2) - arange(x.shape[-2], 0, 2), DType.I64)
    limit = movement.reshape(k, ()) if k else 0
    return where(diagonal >= limit if upper else diagonal <= limit, x, 0)
