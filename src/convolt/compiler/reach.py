"""How far a program's integers count. A buffer's size bounds its addresses, but a fused tensor has no buffer."""

from collections.abc import Iterator

from convolt.graph.core import Graph, Tensor
from convolt.graph.primitives import Count, Reduce, Reindex, move
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, bounds, product


def reaches(graph: Graph, most: int) -> tuple[tuple[Int, int], ...]:
    """Counts that may pass their limits, each with its limit. `most` is as far as an index of the device reaches."""
    pairs = (pair for tensor in graph.tensors for pair in _reaches(tensor, most))
    return tuple(dict.fromkeys(pair for pair in pairs if bounds(pair[0])[1] > pair[1]))


def _reaches(tensor: Tensor, most: int) -> Iterator[tuple[Int, int]]:
    match tensor.op:
        case Reindex():  # it may number all the elements of its input, as a reshape does
            yield from ((count, most) for count in (product(tensor.inputs[0].shape), *tensor.shape))
        case Reduce(axes=axes):
            yield product(tensor.inputs[0].shape[axis] for axis in axes), most
        case Count(index=index):
            yield move([index], [size - 1 for size in tensor.shape])[0], int(DType.I32.limits[1])
