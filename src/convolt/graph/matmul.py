"""Matrix products."""

from collections.abc import Sequence

from convolt.errors import ModelError
from convolt.graph.build import broadcast_shape, constant, make
from convolt.graph.core import Tensor, describe
from convolt.graph.movement import broadcast, reindex, reshape, squeeze, unsqueeze
from convolt.graph.primitives import MatMul, Reindex, positions
from convolt.graph.reduction import reduce
from convolt.scalar.dtypes import DType
from convolt.scalar.index import known, product


def matmul(a: Tensor, b: Tensor, dtype: DType | None = None, sums: DType | None = None) -> Tensor:
    """`a[..., M, K] @ b[..., K, N]` as a tensor of `dtype`. The batches broadcast, and K and N must be known.

    `sums` may allow a narrower type for the sums than the usual one.
    """
    shapes = f"matrices of shapes {describe(a.shape)} and {describe(b.shape)}"
    if min(a.rank, b.rank) < 2 or known(a.shape[-1:]) != known(b.shape[-2:])[:1]:
        raise ModelError(f"{shapes} cannot be multiplied")
    if a.dtype is not b.dtype:
        raise ModelError(f"matrices of {a.dtype.value} and {b.dtype.value} cannot be multiplied")
    batch, fits = broadcast_shape([a.shape[:-2], b.shape[:-2]])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if fits == 0:
        raise ModelError(f"the batches of {shapes} differ")
    if not a.dtype.is_float and a.dtype.size != 4:  # the schedules multiply only floats and 32-bit integers
        return reshape(reduce("add", unsqueeze(a, [a.rank]) * unsqueeze(b, [b.rank - 2]), [len(batch) + 1]), shape)
    inputs = [broadcast(a, (*batch, *a.shape[-2:])), b]
    if a.shape[-1] == 0:
        return broadcast(constant(0, dtype or a.dtype), shape)
    return make(MatMul(sums), inputs, shape, dtype or a.dtype, [(fits, f"the batches of {shapes} differ")])


def dot(a: Tensor, b: Tensor) -> Tensor:
    """As NumPy's `@`, which takes vectors too."""
    y = matmul(unsqueeze(a, [0]) if a.rank == 1 else a, unsqueeze(b, [1]) if b.rank == 1 else b)
    return squeeze(y, [y.rank - 2] * (a.rank == 1) + [y.rank - 1] * (b.rank == 1))


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """As NumPy's. Operands are taken from left to right, and each sum over a shared letter is a matrix product."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = list(zip(left.split(","), operands, strict=True))
    spare = [x.rank - len(term.replace("...", "")) for term, x in terms]
    dots = "".join(map(chr, range(max(spare))))  # a letter for each axis that "..." stands for
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    wanted = right.replace("...", dots)
    named = [(term.replace("...", dots[len(dots) - n :]), x) for (term, x), n in zip(terms, spare, strict=True)]
    letters, y = named[0]
    for number, (others, x) in enumerate(named[1:], start=2):
        later = wanted + "".join(term for term, _ in named[number:])
        shared = "".join(dict.fromkeys(each for each in letters if each in others))
        batch, summed = ("".join(each for each in shared if (each in later) == kept) for kept in (True, False))
        rows, columns = (
            "".join(dict.fromkeys(c for c in t if c in later and c not in shared)) for t in (letters, others)
        )
        a, b = _arrange(y, letters, batch + rows + summed), _arrange(x, others, batch + summed + columns)
        height, width = a.shape[len(batch) :][: len(rows)], b.shape[len(batch + summed) :]
        depth = product(a.shape[len(batch + rows) :])
        y = matmul(
            reshape(a, (*a.shape[: len(batch)], product(height), depth)),
            reshape(b, (*b.shape[: len(batch)], depth, product(width))),
        )
        letters, y = batch + rows + columns, reshape(y, (*y.shape[:-2], *height, *width))
    return _arrange(y, letters, wanted)


def _arrange(x: Tensor, letters: str, wanted: str) -> Tensor:
    """`x`, whose axes are called `letters`, with the axes `wanted`. A repeat is a diagonal; the rest are summed."""
    sizes = dict(zip(letters, x.shape, strict=True))
    order = [*wanted, *(each for each in sizes if each not in wanted)]
    shape = tuple(sizes[each] for each in order)
    y = reindex(x, shape, Reindex(tuple(positions(shape)[order.index(each)] for each in letters)))
    return reshape(reduce("add", y, range(len(wanted), y.rank)), shape[: len(wanted)])
