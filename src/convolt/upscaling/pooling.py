"""Global pooling across tiles.

A tile that pooled only its own pixels would differ from its neighbours. So a first pass, the *survey*, totals what
each pooling sees in the part of each tile that the tile owns. The second pass is *informed*: it takes the whole
picture's values as inputs. In the survey, a later pooling still sees features that were scaled by the tile's own
earlier ones, so the result is close to that of the whole picture but not the same. A second survey that is informed
by the first comes closer.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from convolt.graph.build import cast, number, placeholder, where
from convolt.graph.core import Graph, Tensor, open_size
from convolt.graph.movement import reindex
from convolt.graph.primitives import Reduce, Reindex, positions
from convolt.graph.reduction import reduce
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int, maximum, minimum, product, symbols
from convolt.upscaling.geometry import line

#: An infinity would count as an overflow of fp16.
_NEUTRAL = {"add": 0.0, "maximum": -65504.0, "minimum": 65504.0}


@dataclass(frozen=True)
class Pooling:
    function: str
    features: Tensor
    axes: tuple[int, ...]  # that are reduced
    sides: tuple[int, int]  # the axes among them that run along the picture's height and width


def find_poolings(graph: Graph) -> dict[Tensor, Pooling]:
    """The reductions over all of the picture, by their results. Each may have been built in several steps."""
    found = {}
    for result in graph.tensors:
        if not isinstance(result.op, Reduce) or result.op.function not in _NEUTRAL or symbols(*result.shape):
            continue
        function, features, axes = result.op.function, result, tuple[int, ...]()
        while isinstance(features.op, Reduce) and features.op.function == function and features not in found:
            axes, features = axes + features.op.axes, features.inputs[0]
        along = [[axis for axis in axes if symbols(features.shape[axis]) == symbols(open_size(n))] for n in (0, 1)]
        if [len(each) for each in along] == [1, 1] and features.dtype is DType.F32:
            found[result] = Pooling(function, features, axes, (along[0][0], along[1][0]))
    return found


def survey(graph: Graph) -> Graph:
    """Takes a mask of the picture's size too, "owned". Gives each pooling's total there, and a count for each sum."""
    owned, outputs = placeholder((open_size(0), open_size(1)), DType.U8), {}
    for n, each in enumerate(find_poolings(graph).values()):
        mask, neutral = _on_features(owned, each) > 0, _NEUTRAL[each.function]
        outputs[f"{each.function} {n}"] = reduce(each.function, where(mask, each.features, neutral), each.axes)
        if each.function == "add":
            depth = product(each.features.shape[axis] for axis in each.axes if axis not in each.sides)
            outputs[f"count {n}"] = reduce("add", cast(mask, DType.I32), each.sides) * int(depth)
    return Graph({**graph.inputs, "owned": owned}, outputs)


def combine(surveys: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
    """The further inputs of the informed graph, from the surveys of all tiles. A sum becomes a mean."""
    totals: dict[str, Array] = {}
    for outputs in surveys:
        for name, part in outputs.items():
            function = getattr(np, name.split()[0].replace("count", "add"))
            totals[name] = function(totals[name], part) if name in totals else part.astype(np.float64)
    return {
        f"pooled {n}": (total / totals.get(f"count {n}", 1)).astype(np.float32)
        for name, total in totals.items()
        for function, n in [name.split()]
        if function != "count"
    }


def informed(graph: Graph) -> Graph:
    return _given(graph, find_poolings(graph))


def informed_survey(graph: Graph) -> Graph:
    return _given(survey(graph), find_poolings(graph))


def _given(graph: Graph, poolings: Mapping[Tensor, Pooling]) -> Graph:
    """With a further input in the place of each of `poolings`."""
    inputs, new = dict(graph.inputs), dict[Tensor, Tensor]()
    for n, (result, each) in enumerate(poolings.items()):
        given = inputs[f"pooled {n}"] = placeholder(result.shape)
        count = product(each.features.shape[axis] for axis in each.axes)
        new[result] = given * number(count) if each.function == "add" else given
    for tensor in graph.tensors:
        if tensor not in new and any(each in new for each in tensor.inputs):
            new[tensor] = replace(tensor, inputs=tuple(new.get(each, each) for each in tensor.inputs))
    return Graph(inputs, {name: new.get(y, y) for name, y in graph.outputs.items()})


def _on_features(mask: Tensor, pooling: Pooling) -> Tensor:
    """Each feature goes with the pixel under its centre, and those in the margin with the nearest."""
    shape = tuple(size if axis in pooling.sides else 1 for axis, size in enumerate(pooling.features.shape))

    def pixel(axis: int, side: Int) -> Int:
        slope, intercept = line(shape[axis])
        i = (2 * positions(shape)[axis] + 1 - int(intercept)) * slope.denominator // (2 * slope.numerator)
        return minimum(maximum(i, 0), side - 1)

    return reindex(mask, shape, Reindex(tuple(map(pixel, pooling.sides, mask.shape))))
