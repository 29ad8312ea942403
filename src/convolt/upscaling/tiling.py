"""Chooses the tiles for a network, from the devices' memory and limits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from convolt.backends.device import Device
from convolt.compiler.program import Program
from convolt.errors import DeviceError
from convolt.runtime.plan import make_plan
from convolt.scalar.index import ceil_div, round_up
from convolt.upscaling.geometry import Geometry
from convolt.upscaling.raster import Sides
from convolt.upscaling.tiles import Cut, Grid

#: For the tensors of one tile in fp32. More would save little overlap, and the host pays for each page it touches.
_HOST_BYTES, _DISCRETE_BYTES = 256 << 20, 4 << 30
#: Of one tile, since the host holds a few strips of that height.
_HOST_ROWS, _DISCRETE_ROWS = 512, 1152
#: Windows resets a GPU that one submission keeps busy for two seconds. No driver tells a GPU's speed, so these are
#: about a second's work for the slowest of their kind. Among discrete GPUs, speed rises with memory.
_INTEGRATED_FLOPS, _DISCRETE_FLOPS_PER_BYTE = 10**11, 200
#: A tile's side over the border that is computed with it. Rather than go below this, a tile takes more memory.
_WORTHWHILE = 10
_UNBOUNDED_OVERLAP = 32  # for a network in which any pixel can affect any other


@dataclass(frozen=True)
class Footprint:
    """What a pixel of the result depends on."""

    reach: int | None  # pixels of the picture on each side, or None for all of them
    has_pooling: bool  # whether it also depends on totals over the whole picture


@dataclass(frozen=True)
class Budget:
    """What one tile may take."""

    nbytes: int
    flops: float

    @classmethod
    def most(cls, device: Device) -> Self:
        info = device.info
        flops = {"discrete": _DISCRETE_FLOPS_PER_BYTE * info.memory, "integrated": _INTEGRATED_FLOPS}
        nbytes = info.memory // (2 if info.kind == "discrete" else 4)
        return cls(nbytes, flops.get(info.kind, float("inf")))

    @classmethod
    def usual(cls, device: Device) -> Self:
        most, nbytes = cls.most(device), _DISCRETE_BYTES if device.info.kind == "discrete" else _HOST_BYTES
        return replace(most, nbytes=min(nbytes, most.nbytes // 2))

    def holds(self, program: Program, device: Device, shape: tuple[int, ...]) -> bool:
        """Whether a tile of `shape` fits, even after an overflow has doubled the size of fp16's tensors."""
        growth, limits = 1 if program.overflow is None else 2, device.limits
        try:
            plan = make_plan(program, {"picture": shape}, replace(limits, span_bytes=limits.span_bytes // growth))
        except DeviceError:
            return False
        nbytes = sum(plan.arena.blocks) + sum(plan.nbytes[port.buffer] for port in program.inputs + program.outputs)
        flops = sum(each.flops for each in plan.launches)
        return growth * nbytes <= self.nbytes and flops <= self.flops


@dataclass(frozen=True)
class Tiling:
    sides: Sides  # of the picture
    steps: Sides  # from one tile to the next
    overlap: int
    multiple: int  # of both of those

    @property
    def tile(self) -> Sides:
        """All tiles read equally much, so that they share one plan. The last one too starts at a multiple."""
        height, width = (
            min(step + 2 * self.overlap + side % self.multiple, side)
            for side, step in zip(self.sides, self.steps, strict=True)
        )
        return height, width

    @property
    def is_whole(self) -> bool:
        return self.tile == self.sides

    def grid(self, scale: int) -> Grid:
        return Grid(*(self._cuts(*axis, scale) for axis in zip(self.sides, self.steps, self.tile, strict=True)))

    def within(self, height: int, width: int) -> Self:
        """With even steps of at most these."""
        limits = (max(limit // self.multiple, 1) * self.multiple for limit in (height, width))
        down, across = (
            round_up(ceil_div(side, ceil_div(side, min(step, limit))), self.multiple)
            for side, step, limit in zip(self.sides, self.steps, limits, strict=True)
        )
        return replace(self, steps=(down, across))

    def _cuts(self, side: int, step: int, length: int, scale: int) -> list[Cut]:
        cuts, step = [], side if length == side else step
        for start in range(0, side, step):
            stop, first = min(start + step, side), min(max(start - self.overlap, 0), side - length)
            kept = slice((start - first) * scale, (stop - first) * scale)
            cuts.append(Cut(slice(first, first + length), kept, slice(start * scale, stop * scale)))
        return cuts


def choose_tiling(
    shape: tuple[int, int, int],
    geometry: Geometry,
    footprint: Footprint,
    programs: Mapping[Device, Program],
    step: int | None,
) -> Tiling:
    """Tiles overlap by all of the reach, unless no tile of four times that fits. `step` is the most that is wanted."""

    def fits(tile: Sides, budget: Callable[[Device], Budget]) -> bool:
        return all(budget(device).holds(program, device, (*tile, shape[2])) for device, program in programs.items())

    sides, reach = shape[:2], footprint.reach
    multiple, longest = geometry.multiple, geometry.longest
    overlap = round_up(_UNBOUNDED_OVERLAP if reach is None else reach, multiple)
    tiling = Tiling(sides, (round_up(sides[0], multiple), round_up(sides[1], multiple)), overlap, multiple)
    if longest and max(sides) > longest:
        tiling = replace(tiling, overlap=min(overlap, longest // 4 // multiple * multiple))
        tiling = tiling.within(*[longest - 2 * tiling.overlap - (multiple - 1)] * 2)
    if longest:  # a smaller tile would be padded to the same size
        return tiling
    if step:
        tiling = tiling.within(step, step)
    if (step or footprint.has_pooling or reach is None) and fits(tiling.tile, Budget.most):
        return tiling
    rows = _DISCRETE_ROWS if all(device.info.kind == "discrete" for device in programs) else _HOST_ROWS
    tiling = tiling.within(max(rows, 2 * overlap), tiling.steps[1])
    while not fits(tiling.tile, Budget.usual):
        (height, width), longer = tiling.steps, max(tiling.steps)
        if longer <= max(_WORTHWHILE * (tiling.overlap + geometry.margin), multiple) and fits(tiling.tile, Budget.most):
            break
        if longer > max(2 * tiling.overlap, multiple):
            shorter = longer * 7 // 8
            tiling = tiling.within(shorter, width) if height == longer else tiling.within(height, shorter)
        elif tiling.overlap:
            tiling = replace(tiling, overlap=tiling.overlap * 3 // 4 // multiple * multiple)
        else:
            raise DeviceError("not even the smallest tile of this model fits the device; choose another device")
    return tiling
