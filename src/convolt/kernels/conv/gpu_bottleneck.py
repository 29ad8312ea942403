"""A convolution with few outputs and the pointwise one that widens them again, on a GPU.

For a handful of pixels, as in squeeze-and-excite, the first layer costs less than a launch. So each workgroup of the
second layer computes it again, into shared memory.
"""

from dataclasses import dataclass
from functools import cache

from convolt.kernels.conv.gpu_gathered import GatheredConv, GatheredPair
from convolt.kernels.conv.multipliers import VECTOR
from convolt.kernels.conv.problem import ConvProblem, Packing, Picture, Pixel
from convolt.lang import Buffer, Kernel, Value, lanes
from convolt.scalar.index import Int, Shape


@dataclass(frozen=True)
class Bottleneck(GatheredPair):
    """The lead's tile has all of its outputs, and the follower's pixels and threads."""

    follower: GatheredConv

    def run(self, k: Kernel) -> None:
        (pixels, channels), (_, tile, channel_tile) = self.follower.tiling.tile, k.workgroup(self.grid)
        memory = k.shared(self.problem.out.operand.dtype, pixels * self.pitch)
        for layer in (self.lead, self.follower):
            k.preview(layer.slot, layer.weights_bytes)
        lead_at = cache(lambda pixel: Pixel.numbered(k, self.problem, 0, tile * pixels + pixel))
        for pixel, channel, sums in self.lead.compute(k, lead_at, 0):
            memory[pixel * self.pitch + channel + lanes(len(sums))] = lead_at(pixel).pass_on(channel, sums)
        k.barrier()

        @cache
        def follower_at(pixel: Int) -> Pixel:
            own = Pixel.numbered(k, self.follower.problem, 0, tile * pixels + pixel)
            return Pixel(_Held(k, own.picture, memory, pixel * self.pitch), own.place, own.exists)

        for pixel, channel, sums in self.follower.compute(k, follower_at, channel_tile):
            follower_at(pixel).store(channel_tile * channels + channel, sums)

    @property
    def pitch(self) -> int:
        return self.tiling.tile[1] + VECTOR

    @property
    def shared_bytes(self) -> int:
        return self.tiling.shared_bytes + self.tiling.tile[0] * self.pitch * self.problem.out.operand.dtype.size

    @property
    def grid(self) -> Shape:
        return self.follower.grid

    @property
    def problems(self) -> tuple[ConvProblem, ...]:
        return self.problem, self.follower.problem

    @property
    def packings(self) -> tuple[Packing, ...]:
        return self.packing, self.follower.packing


class _Held(Picture):
    """The follower's picture as one pixel sees it, whose input is in shared memory from `start` on."""

    def __init__(self, k: Kernel, picture: Picture, memory: Buffer, start: Int) -> None:
        super().__init__(k, picture.problem, picture.item, 0)
        self._memory, self._start = memory, start

    def load(self, channel: Int, *pixel: Int, where: Int = 1) -> Value:
        return self._memory.load(self._start + channel, where)
