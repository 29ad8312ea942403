"""The usual shape of each input. ncnn itself never looks at what a file declares, so that is often absent or wrong."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from convolt.formats.ncnn.layers import LAYERS
from convolt.formats.ncnn.layers.sources import usual_shape
from convolt.formats.ncnn.layers.table import AUTO, Bound, Taking
from convolt.formats.ncnn.param import Entry
from convolt.formats.network import blaming
from convolt.graph.build import placeholder
from convolt.graph.core import Tensor, open_size
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int

#: Layers that usually leave the number of channels alone, and often come before a network's first convolution.
_PREPARING = {"Split", "Noop", "BinaryOp", "Scale", "Bias", "BatchNorm", "Padding", "Interp", "Pooling", "Clip"}
_TAKING_INT32 = {"Embed", "Dequantize", "Requantize"}


def usual_inputs(entries: Sequence[Entry], layers: Sequence[Bound]) -> tuple[dict[str, Tensor], bool]:
    """Placeholders with one open batch, and whether there is evidence for all their shapes.

    What the first convolution takes outranks what is declared. With neither, an input is presumed to be a picture.
    """
    users, sizes = _first_users(entries), map(open_size, itertools.count())
    batch, boxes, inputs, is_founded = next(sizes), _boxes(entries), {}, True
    for entry in (each for each in entries if each.kind == "Input"):
        with blaming(str(entry)):
            declared = usual_shape(**LAYERS["Input"].parameters(entry.values))
        for name in entry.outputs:
            if name in boxes:
                inputs[name] = placeholder((batch, *_opened(declared or (0,), sizes)), DType.I32)
                continue
            user = users.get(name)
            needed = forward.shape if user is not None and isinstance(forward := layers[user].forward, Taking) else ()
            shape = declared if len(declared) >= len(needed) and needed[:1] in ((), (0,), declared[:1]) else needed
            is_founded &= bool(shape)
            dtype = DType.I32 if user is not None and entries[user].kind in _TAKING_INT32 else DType.F32
            inputs[name] = placeholder((batch, *_opened(shape or (0, 0, 0), sizes)), dtype)
    return inputs, is_founded


def _first_users(entries: Sequence[Entry]) -> Mapping[str, int]:
    """For each blob, the number of the first layer that does more than prepare it."""
    users: dict[str, int] = {}
    for number, entry in reversed(list(enumerate(entries))):
        later = [users[name] for name in entry.outputs if name in users]
        users |= dict.fromkeys(entry.inputs[:1], min(later) if later and entry.kind in _PREPARING else number)
    return users


def _boxes(entries: Sequence[Entry]) -> set[str]:
    """The blobs whose values say where to crop."""
    boxes: set[str] = set()
    for entry in reversed(entries):
        if entry.kind == "Crop" and entry.values.get(0) == AUTO:
            boxes.update(entry.inputs[1:])
        elif entry.kind == "Split" and boxes.intersection(entry.outputs):
            boxes.update(entry.inputs)
    return boxes


def _opened(shape: Sequence[int], sizes: Iterator[Int]) -> list[Int]:
    return [size if size > 0 else next(sizes) for size in shape]
