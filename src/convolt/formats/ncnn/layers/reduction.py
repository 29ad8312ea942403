"""Reductions."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Literal

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import axis_of, shaped
from convolt.formats.ncnn.layers.table import Flag, Ints, layer
from convolt.graph.build import elementwise, power, rescaled
from convolt.graph.core import Tensor
from convolt.graph.reduction import accumulate, log_sum_exp, mean, reduce


def _sum_of_magnitudes(x: Tensor, axes: Collection[int]) -> Tensor:
    return reduce("add", elementwise("absolute", x), axes)


#: In the order of their numbers.
_OPERATIONS: list[Callable[[Tensor, Collection[int]], Tensor]] = [
    partial(reduce, "add"),
    _sum_of_magnitudes,
    lambda x, axes: reduce("add", x * x, axes),
    mean,
    *(partial(reduce, function) for function in ("maximum", "minimum", "multiply")),
    _sum_of_magnitudes,
    lambda x, axes: power(reduce("add", x * x, axes), 0.5),
    lambda x, axes: elementwise("log", reduce("add", x, axes)),
    log_sum_exp,
]


@dataclass(frozen=True, kw_only=True)
class _Axes:
    reduce_all: Flag = 1
    axes: Ints = ()
    fixbug0: Flag = 0

    def __post_init__(self) -> None:
        if self.axes and not self.fixbug0:
            raise ModelError("it counts its axes as ncnn no longer does; convert the model again")

    def of(self, x: Tensor) -> Collection[int]:
        return range(1, x.rank) if self.reduce_all or x.rank == 2 else {axis_of(each, x.rank - 1) for each in self.axes}


@layer("Reduction", {"operation": 0, "reduce_all": 1, "coeff": 2, "axes": 3, "keepdims": 4, "fixbug0": 5})
def reduction(
    x: Tensor,
    *,
    operation: Literal[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10] = 0,
    over: _Axes,
    coeff: float = 1,
    keepdims: Flag = 0,
) -> Tensor:
    """As in ncnn, axes need fixbug0."""
    axes = over.of(x)
    y = rescaled(_OPERATIONS[operation](x, axes), coeff)
    return y if keepdims else shaped(y, [y.shape[axis] for axis in range(1, y.rank) if axis not in axes])


@layer("CumulativeSum", {"axis": 0})
def running_sum(x: Tensor, *, axis: int = 0) -> Tensor:
    return accumulate("add", x, axis_of(axis, x.rank - 1))
