"""Matrix products, and the look-up of rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import in_one_batch, shaped
from convolt.formats.ncnn.layers.elementwise import ACTIVATION, Activation
from convolt.formats.ncnn.layers.quantization import Factor, Filters, unscaled
from convolt.formats.ncnn.layers.table import Flag, Forward, Ints, PerAxis, Taking, layer
from convolt.formats.ncnn.weights import Weights
from convolt.graph.build import constant, rescaled
from convolt.graph.core import Tensor, describe
from convolt.graph.indexing import take
from convolt.graph.matmul import einsum, matmul
from convolt.graph.movement import narrow, pad, reshape, swapped
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import ceil_div, equal

QuantizeTerm: TypeAlias = Literal[
    0, 1, 2, 3, 400, 401, 402, 410, 411, 412, 600, 601, 602, 610, 611, 612, 800, 801, 802, 810, 811, 812
]


@dataclass(frozen=True, kw_only=True)
class _ByteBlocks(Factor):
    """Weights that had 8 bits in blocks. What they multiply is scaled, and rounded to 8 bits in the same blocks."""

    block: int
    input_scale: Tensor

    def rounded(self, x: Tensor) -> Tensor:
        width = int(x.shape[-1])
        whole = pad(x * self.input_scale, [*[(0, 0)] * (x.rank - 1), (0, -width % self.block)])
        steps = Factor.measured(reshape(whole, (*x.shape[:-1], ceil_div(width, self.block), self.block)), [x.rank])
        assert steps.scale
        return narrow(reshape(unscaled(steps.values, steps.scale), whole.shape), x.rank - 1, 0, width)


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """Of a layer's products: floats, or int8, or floats with weights that are packed in blocks.

    For those, the digits of `quantize_term` give the bits of a weight, whether each input has a scale, and the block.
    """

    quantize_term: QuantizeTerm = 0

    @property
    def bits(self) -> int:
        return self.quantize_term // 100

    @property
    def is_int8(self) -> bool:
        return bool(self.quantize_term) and not self.bits

    def read(self, weights: Weights, rows: int, columns: int) -> Array:
        """A matrix, to which `scaled` must be applied later."""
        if not self.bits:
            return weights.tagged(rows, columns)
        packed = weights.packed(rows, ceil_div(columns * self.bits, 8))
        digits = np.unpackbits(packed, 1, columns * self.bits, "little").reshape(rows, columns, self.bits)
        spare = 8 - self.bits
        return (np.packbits(digits, 2, "little")[..., 0] << spare).view(np.int8) >> spare

    def scaled(self, weights: Weights, matrices: Sequence[Array], counts: Sequence[int]) -> list[Factor]:
        """Reads the scales of all `matrices`, which follow them. With int8, each has one, or one for each row."""
        if self.is_int8:
            pairs = zip(matrices, counts, strict=True)
            return [Factor.of(constant(matrix), constant(weights.floats(count, 1))) for matrix, count in pairs]
        if not self.bits:
            return [Factor.of(constant(matrix), None) for matrix in matrices]
        block, has_input_scales = 32 << self.quantize_term % 10, self.quantize_term // 10 % 10
        scales = [weights.floats(len(each), ceil_div(each.shape[1], block)).repeat(block, 1) for each in matrices]
        floats = [constant(each / scale[:, : each.shape[1]]) for each, scale in zip(matrices, scales, strict=True)]
        inputs = [constant(weights.floats(each.shape[1]) if has_input_scales else 1, DType.F32) for each in matrices]
        return [
            _ByteBlocks(matrix, block=block, input_scale=scale) if self.bits == 8 else Factor(matrix * scale)
            for matrix, scale in zip(floats, inputs, strict=True)
        ]

    def by_rows(self, x: Tensor) -> Factor:
        return self._factor(x, [x.rank - 1])

    def whole(self, x: Tensor) -> Factor:
        return self._factor(x, [x.rank - 2, x.rank - 1])

    def _factor(self, x: Tensor, axes: Collection[int]) -> Factor:
        return Factor.measured(x, axes) if self.is_int8 else Factor(x)


def row_products(a: Factor, b: Factor) -> Tensor:
    """Each row of `a` times each row of `b`."""
    sums = matmul(b.rounded(a.values) if isinstance(b, _ByteBlocks) else a.values, swapped(b.values))
    return unscaled(sums, a.scale * swapped(b.scale)) if a.scale and b.scale else sums


@layer(
    "InnerProduct",
    {"num_output": 0, "bias_term": 1, "weight_data_size": 2, "int8_scale_term": 8, **ACTIVATION},
    takes_integers=True,
)
def inner_product(
    weights: Weights,
    *,
    num_output: int = 0,
    bias_term: Flag = 0,
    weight_data_size: int = 0,
    int8_scale_term: int = 0,
    activation: Activation,
) -> Forward:
    width = columns_of(weight_data_size, num_output)
    filters = Filters.read(weights, (num_output, width), bias_term, num_output if int8_scale_term else 0)

    def forward(x: Tensor) -> Tensor:
        rows = x if x.rank == 3 and equal(x.shape[2], width) else shaped(x, [width])
        return activation(filters.apply(rows, lambda a, b: matmul(a, swapped(b)), -1))

    return forward


@layer(
    "Gemm",
    {
        "alpha": 0,
        "beta": 1,
        "transA": 2,
        "transB": 3,
        "constantA": 4,
        "constantB": 5,
        "constantC": 6,
        "constantM": 7,
        "constantN": 8,
        "constantK": 9,
        "constant_broadcast_type_C": 10,
        "output_N1M": 11,
        "output_elempack": 12,
        "output_elemtype": 13,
        "output_transpose": 14,
        "quantize_term": 18,
        "constant_tile": (20, 21, 22),
    },
)
def gemm(
    weights: Weights,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: Flag = 0,
    transB: Flag = 0,
    constantA: Flag = 0,
    constantB: Flag = 0,
    constantC: Flag = 0,
    constantM: int = 0,
    constantN: int = 0,
    constantK: int = 0,
    constant_broadcast_type_C: Literal[-1, 0, 1, 2, 3, 4] = 0,
    output_N1M: Flag = 0,
    output_transpose: Flag = 0,
    arithmetic: Arithmetic,
    output_elempack: int = 0,  # these three tune ncnn's own kernels
    output_elemtype: Flag = 0,
    constant_tile: PerAxis,
) -> Forward:
    m, n, k = constantM, constantN, constantK
    if arithmetic.bits and (constantA or not constantB or not transB):
        raise ModelError("only a constant and transposed B can be quantised in blocks")
    stored = []
    if constantA:
        stored.append(arithmetic.read(weights, k, m).T if transA else arithmetic.read(weights, m, k))
    if constantB:
        stored.append(arithmetic.read(weights, n, k) if transB else arithmetic.read(weights, k, n).T)
    bias_shape = [(1, 1), (m, 1), (m, 1), (m, n), (1, n), None][constant_broadcast_type_C]
    bias = constant(weights.tagged(*bias_shape), DType.F32) if constantC and bias_shape else None
    fixed = arithmetic.scaled(weights, stored, [m] * constantA + [1] * constantB)

    def forward(*blobs: Tensor) -> Tensor:
        rest = list(blobs)
        a = fixed[0] if constantA else arithmetic.by_rows(_matrix(rest.pop(0), transA))
        b = fixed[-1] if constantB else arithmetic.whole(_matrix(rest.pop(0), not transB))
        y = row_products(a, b)
        if c := bias if constantC or not rest else _addend(rest[0], y):
            y = y + rescaled(c, beta)
        y = rescaled(y, alpha)
        y = swapped(y) if output_transpose else y
        return _as_blob(y, output_N1M)

    return forward


def _matrix(x: Tensor, is_transposed: int) -> Tensor:
    """A line is one row, and so is each channel of a blob with three dimensions."""
    x = shaped(x, (x.shape[1] if x.rank > 2 else 1, x.shape[-1]))
    return swapped(x) if is_transposed else x


def _addend(c: Tensor, y: Tensor) -> Tensor:
    """A line that could be a row or a column is a row."""
    if c.rank > 3:
        raise ModelError(f"a blob of shape {describe(c.shape[1:])} cannot be added to a matrix")
    return c if c.rank == 3 else shaped(c, (1, c.shape[1]) if equal(c.shape[1], y.shape[-1]) else (c.shape[1], 1))


def _as_blob(y: Tensor, has_channels: int) -> Tensor:
    rows, columns = y.shape[-2:]
    y = y if y.rank == 3 else reshape(y, (1, rows, columns))
    return shaped(y, (rows, 1, columns)) if has_channels else y


@layer("MatMul", {"transB": 0})
def product(a: Tensor, b: Tensor, *, transB: Flag = 0) -> Tensor:
    left = shaped(a, (1, a.shape[1])) if a.rank == 2 else a
    right = shaped(b, (b.shape[1], 1)) if b.rank == 2 else swapped(b) if transB else b
    rank = max(left.rank, right.rank)
    left, right = (shaped(x, (*[1] * (rank - x.rank), *x.shape[1:])) for x in (left, right))
    y = matmul(left, right)
    return shaped(y, y.shape[1:-2] + y.shape[-2:-1] * (a.rank > 2) + y.shape[-1:] * (b.rank > 2))


@layer("Einsum", {"equation": 0})
def summation(*blobs: Tensor, equation: Ints = ()) -> Tensor:
    left, _, right = "".join(map(chr, equation)).partition("->")
    y = einsum(f"{','.join('N' + term for term in left.split(','))}->N{right}", in_one_batch(blobs))
    return shaped(y, y.shape[1:])


@layer(
    "Embed",
    {"num_output": 0, "input_dim": 1, "bias_term": 2, "weight_data_size": 3, "int8_scale_term": 18},
    takes_integers=True,
)
def embed(
    weights: Weights,
    *,
    num_output: int = 0,
    input_dim: int = 0,
    bias_term: Flag = 0,
    weight_data_size: int = 0,
    int8_scale_term: int = 0,
) -> Forward:
    """Its input is of int32."""
    if weight_data_size != input_dim * num_output:
        raise ModelError(f"{weight_data_size} weights are not {input_dim} rows of {num_output}")
    rows, bias = weights.tagged(input_dim, num_output), weights.floats(num_output) if bias_term else 0
    table = constant((rows / weights.floats(1) if int8_scale_term else rows) + bias, DType.F32)
    return Taking((0,), lambda words: take(table, 0, shaped(words, words.shape[-1:])))


def columns_of(count: int, rows: int) -> int:
    if rows < 1 or count % rows:
        raise ModelError(f"{count} weights do not suit {rows} outputs")
    return count // rows
