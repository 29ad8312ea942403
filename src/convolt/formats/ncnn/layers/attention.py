"""Attention."""

from typing import Literal

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import in_one_batch, shaped, widened
from convolt.formats.ncnn.layers.matrices import Arithmetic, columns_of, row_products
from convolt.formats.ncnn.layers.table import Flag, Forward, layer
from convolt.formats.ncnn.weights import Weights
from convolt.graph.build import constant
from convolt.graph.core import Tensor
from convolt.graph.movement import concatenate, repeat, swapped, transpose
from convolt.graph.reduction import softmax


@layer(
    "MultiHeadAttention",
    {
        "embed_dim": 0,
        "num_heads": 1,
        "weight_data_size": 2,
        "kdim": 3,
        "vdim": 4,
        "attn_mask": 5,
        "scale": 6,
        "kv_cache": 7,
        "quantize_term": 18,
    },
)
def multi_head(
    weights: Weights,
    *,
    embed_dim: int = 0,
    num_heads: int = 1,
    weight_data_size: int = 0,
    kdim: int | None = None,
    vdim: int | None = None,
    attn_mask: Flag = 0,
    scale: float | None = None,
    kv_cache: Flag = 0,
    arithmetic: Arithmetic,
) -> Forward:
    """A cache is of (heads, positions, channels), and starts empty."""
    qdim = columns_of(weight_data_size, embed_dim)
    if num_heads < 1 or embed_dim % num_heads:
        raise ModelError(f"{embed_dim} channels cannot be split among {num_heads} heads")
    depth, matrices, biases = embed_dim // num_heads, [], []
    for shape in (embed_dim, qdim), (embed_dim, kdim or embed_dim), (embed_dim, vdim or embed_dim), (qdim, embed_dim):
        matrices.append(arithmetic.read(weights, *shape))
        biases.append(constant(weights.floats(shape[0])))
    projections = arithmetic.scaled(weights, matrices, [embed_dim] * 3 + [1])

    def heads(x: Tensor, number: int) -> Tensor:
        y = row_products(arithmetic.whole(widened(x, 2)), projections[number]) + biases[number]
        return transpose(shaped(y, (y.shape[1], num_heads, depth)), (0, 2, 1, 3))

    def forward(*blobs: Tensor) -> list[Tensor]:
        count = len(blobs) - attn_mask - 2 * kv_cache  # the last of these stands in for a missing key or value
        q, k, v = (heads(blobs[min(number, count - 1)], number) for number in range(3))
        if kv_cache and count > 1 and 0 not in blobs[-1].shape:  # another sequence is whole after the first step
            k, v = blobs[-2:]
        elif kv_cache:
            k, v = map(_extended, blobs[-2:], (k, v))
        q = q * (depth**-0.5 if scale is None else scale)
        mixed = _attend(q, k, v, blobs[count] if attn_mask else None, arithmetic)
        joined = shaped(transpose(mixed, (0, 2, 1, 3)), (q.shape[2], embed_dim))
        y = row_products(arithmetic.by_rows(joined), projections[3]) + biases[3]
        return [y, k, v] if kv_cache else [y]

    return forward


@layer("SDPA", {"attn_mask": 5, "scale": 6, "kv_cache": 7, "quantize_term": 18})
def scaled_dot_product(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *rest: Tensor,
    attn_mask: Flag = 0,
    scale: float = 0,
    kv_cache: Flag = 0,
    quantize_term: Literal[0, 1, 2, 3] = 0,
) -> list[Tensor]:
    arithmetic = Arithmetic(quantize_term=quantize_term)
    q, k, v = (widened(x, 3) for x in (q, k, v))
    if kv_cache:
        k, v = map(_extended, rest[-2:], (k, v))
    shared = [repeat(x, (1, int(q.shape[1]) // int(x.shape[1]), 1, 1)) for x in (k, v)]
    mask = rest[0] if attn_mask else None
    y = _attend(q * (scale or int(q.shape[-1]) ** -0.5), shared[0], shared[1], mask, arithmetic)
    return [y, k, v] if kv_cache else [y]


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, arithmetic: Arithmetic) -> Tensor:
    """Each is [batch, head, position, channel]."""
    scores = row_products(arithmetic.by_rows(q), arithmetic.whole(k))
    shares = softmax(scores + widened(mask, 3) if mask else scores, [3])
    return row_products(arithmetic.by_rows(shares), arithmetic.whole(swapped(v)))


def _extended(cache: Tensor, new: Tensor) -> Tensor:
    return new if 0 in cache.shape else concatenate(in_one_batch([cache, new]), 2)
