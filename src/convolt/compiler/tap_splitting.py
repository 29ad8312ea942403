"""Splits a convolution with very few outputs into a pointwise one, with a column for each tap of each, and a sum.

The columns fill a matrix product's tile, which the few outputs do not. The wide input is then read once, with no halo,
so the layer before can hand it over without storing it.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import replace

from convolt.graph.build import constant, stored
from convolt.graph.convolution import conv
from convolt.graph.core import Graph, Tensor
from convolt.graph.movement import reindex, reshape
from convolt.graph.primitives import Conv, Reindex, Window, positions
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, inside, product, ravel

_MOST_TAPS = 9  # whose sum leaves room in one kernel for what follows it


def split_taps(graph: Graph, pays: Callable[[int, int, Int], bool]) -> Graph:
    """`pays` takes a layer's input channels, its columns and its pixels."""

    def rule(y: Tensor) -> Tensor | None:
        if type(y.op) is not Conv or y.dtype is not DType.F32 or (weights := y.inputs[1].value) is None:
            return None
        taps, pixels = math.prod(weights.shape[2:]), y.shape[0] * product(y.shape[2:])
        is_plain = y.op.groups == 1 and all(window.stride == 1 for window in y.op.windows)
        if not (is_plain and 1 < taps <= _MOST_TAPS and pays(weights.shape[1], len(weights) * taps, pixels)):
            return None
        return replace(_split(y, y.op.windows), requirements=y.requirements)

    return graph.rewritten(rule)


def _split(y: Tensor, windows: tuple[Window, ...]) -> Tensor:
    (x, weights), taps = y.inputs, [window.size for window in windows]
    assert weights.value is not None
    (batch, channels, *space), by_tap = x.shape, weights.value.transpose(0, *range(2, weights.rank), 1)
    columns = conv(x, constant(by_tap.reshape(-1, int(channels), *[1] * len(taps))))
    # As planes, which the sum reads along their rows; and in fp32, as the terms of a sum must be.
    planes = stored(reshape(columns, (batch * columns.shape[1], *space)))
    item, output, *here = positions(y.shape)

    def term(tap: tuple[int, ...]) -> Tensor:
        place = list(map(Window.source, windows, here, tap))
        plane = ravel((item, output, *tap), (*y.shape[:2], *taps))
        return reindex(planes, y.shape, Reindex((plane, *place), inside(place, space)))

    return functools.reduce(operator.add, map(term, itertools.product(*map(range, taps))))
