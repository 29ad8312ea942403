"""A matrix product as a 1x1 convolution, so that it runs on the same schedules.

The rows of `a` are the pixels of a picture that is `width` across, and `b` is the weights. Where `b` has a batch of its
own, each matrix is a group.
"""

from dataclasses import dataclass

from convolt.kernels.conv.problem import ConvProblem
from convolt.scalar.index import Int, Shape, ceil_div, product, unravel


@dataclass(frozen=True)
class MatMulProblem(ConvProblem):
    """`x` is [*batch, M, K] and `out` is [*batch, M, N]."""

    width: int = 1

    @property
    def batch(self) -> Int:
        return product(self.out.shape[:-2]) if self.groups == 1 else 1

    @property
    def size(self) -> Shape:
        return 1, ceil_div(self.out.shape[-2], self.width), self.width

    @property
    def channel_axis(self) -> int:
        return len(self.out.shape) - 1

    def index(self, item: Int, group: Int, channel: Int, per_group: int, pixel: Shape) -> tuple[Shape, Int]:
        return (*unravel(item + group, self.out.shape[:-2]), pixel[1] * self.width + pixel[2], channel), 1
