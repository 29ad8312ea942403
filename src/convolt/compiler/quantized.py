"""Turns a product of dequantised integers, as in ONNX's QDQ form, back into one of integers, which is then scaled."""

from dataclasses import replace

import numpy as np

from convolt.compiler.traits import value_range
from convolt.graph.build import cast, constant
from convolt.graph.core import Graph, Tensor
from convolt.graph.primitives import Cast, Conv, Depthwise, Map, MatMul
from convolt.scalar.dtypes import Array, DType

_LARGEST = 255  # of a byte less its zero point
_MOST_TERMS = 2**31 // _LARGEST**2  # whose sum cannot overflow
_ROUNDING = 4 * np.finfo(np.float32).eps
_SAMPLE = 8  # weights of a channel, on which all possible steps are tried


def multiply_integers(graph: Graph) -> Graph:
    return graph.rewritten(_in_integers)


def _in_integers(y: Tensor) -> Tensor | None:
    if not isinstance(y.op, Conv | MatMul) or isinstance(y.op, Depthwise):
        return None
    match y.inputs[0]:
        case Tensor(op=Map("multiply"), inputs=(Tensor(op=Cast(), inputs=(x,)), scale)) if scale.shape == ():
            weights = y.inputs[1].value
        case _:
            return None
    if weights is None or (x.dtype, y.dtype) != (DType.I32, DType.F32) or max(map(abs, value_range(x))) > _LARGEST:
        return None
    by_output = weights if isinstance(y.op, Conv) else np.moveaxis(weights, -1, 0)
    rows = by_output.reshape(len(by_output), -1)
    if rows.shape[1] > _MOST_TERMS or (steps := _steps(rows)) is None:
        return None
    whole = np.rint(rows / steps).reshape(by_output.shape)
    if isinstance(y.op, Conv):
        steps = steps.reshape(-1, *[1] * (y.rank - 2))
    else:
        whole, steps = np.moveaxis(whole, 0, -1), steps.reshape(-1)
    sums = replace(y, dtype=DType.I32, inputs=(x, constant(whole, DType.I32)))
    return cast(sums, DType.F32) * (constant(steps, DType.F32) * scale)


def _steps(rows: Array) -> Array | None:
    """For each row, the largest number of which all its weights are small multiples. The reader has folded them."""
    peaks = np.abs(rows).max(axis=1, keepdims=True).astype(np.float64)
    if not np.isfinite(peaks).all():
        return None
    peaks[peaks == 0] = 1
    shares, counts = rows / peaks, np.arange(1, _LARGEST + 1)
    candidates = _are_whole(shares[:, None, :_SAMPLE] * counts[:, None])
    least, unsure = np.zeros(len(rows), int), np.arange(len(rows))
    while unsure.size:
        if not candidates[unsure].any(axis=1).all():
            return None
        least[unsure] = candidates[unsure].argmax(axis=1)
        candidates[unsure, least[unsure]] = False
        unsure = unsure[~_are_whole(shares[unsure] * counts[least[unsure], None])]
    return np.asarray(peaks / counts[least, None])


def _are_whole(x: Array) -> Array:
    return np.asarray((np.abs(x - np.rint(x)) <= _ROUNDING * np.abs(x)).all(axis=-1))
