"""Upscales the planes of one frame.

As a rule one program does it all, for the whole frame or for each tile, and only samples cross the bus. What needs the
picture upscaler's own steps (the eight views, a survey, several networks, a resize of tiles) goes there as 16-bit RGB.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from convolt.graph.build import elementwise, placeholder
from convolt.graph.core import Graph, Tensor
from convolt.scalar.dtypes import Array, DType
from convolt.upscaling.devices import Lane, Routine, plain_routine
from convolt.upscaling.pixels import to_pixels, to_planes
from convolt.upscaling.raster import Raster, Sides
from convolt.upscaling.resizing import resize_whole
from convolt.upscaling.stage import Stage, enlarged
from convolt.upscaling.tiles import Grid
from convolt.upscaling.tiling import Tiling
from convolt.upscaling.upscaler import Upscaler
from convolt.upscaling.video.clip import Clip
from convolt.upscaling.video.conversion import decode, encode, named, plane_inputs

Planes: TypeAlias = Sequence[Array]


def frame_upscaler(
    upscaler: Upscaler, source: Clip, result: Clip, checkpoint: Callable[[], None] = lambda: None
) -> Callable[[Planes], Planes]:
    """Threads may share it."""
    passes = upscaler.passes(source.sides, result.sides)
    tuned = {stage: stage.preferring("fp16" if source.format.depth == 8 else "fp32") for stage in set(passes)}
    stages = [tuned[stage] for stage in passes]
    if not (tiling := _tiling(stages, source, result)):
        return _by_way_of_rgb(stages, source, result, upscaler.devices.lane(checkpoint))
    lane, scale = upscaler.devices.lane(checkpoint, is_pinned=True), stages[0].scale
    if tiling.is_whole:
        return partial(_run, lane, _fused(stages, source, source.sides, result, result.sides))
    routine = _fused(stages, source, tiling.tile, result, (scale * tiling.tile[0], scale * tiling.tile[1]))
    return partial(_in_tiles, partial(_run, lane, routine), tiling.grid(scale), source, result)


def _tiling(stages: Sequence[Stage], source: Clip, result: Clip) -> Tiling | None:
    """None if one program will not do."""
    if len(set(stages)) != 1:
        return None
    stage, (height, width) = stages[0], source.sides
    step, last = math.lcm(*source.format.steps, *result.format.steps), stage.scale ** (len(stages) - 1)
    tiling = stage.exact_tiling((last * height, last * width, _bands(source)), multiple=step, margin=2 * step)
    is_one_pass = len(stages) == 1 and result.sides == (stage.scale * height, stage.scale * width)
    return tiling if tiling and (tiling.is_whole or is_one_pass) else None


def _fused(stages: Sequence[Stage], source: Clip, sides: Sides, result: Clip, new_sides: Sides) -> Routine:
    def build(one_pass: Callable[[Tensor], Tensor]) -> Graph:
        inputs = plane_inputs(source.format, sides)
        x = one_pass(decode(inputs.values(), source.coding))
        for _ in stages[1:]:
            x = one_pass(elementwise("clamp", x, 0, 1))
        if x.shape[2:] != new_sides:
            x = resize_whole(elementwise("clamp", x, 0, 1), new_sides)
        return Graph(inputs, encode(x, result.coding))

    return stages[0].around(f"video {source.coding} {sides} {len(stages)} {result.coding} {new_sides}", build)


def _run(lane: Lane, routine: Routine, planes: Planes) -> Planes:
    return list(lane.run(routine, named(planes)).values())


def _in_tiles(run: Callable[[Planes], Planes], grid: Grid, source: Clip, result: Clip, planes: Planes) -> Planes:
    whole = [np.empty(shape, result.format.dtype.numpy) for shape in result.format.shapes(result.sides)]
    for row in grid.rows:
        for column in grid.columns:
            old = zip(planes, source.format.plane_steps, strict=True)
            parts = run([plane[_samples(row.read, column.read, steps)] for plane, steps in old])
            for plane, part, steps in zip(whole, parts, result.format.plane_steps, strict=True):
                plane[_samples(row.placed, column.placed, steps)] = part[_samples(row.kept, column.kept, steps)]
    return whole


def _samples(rows: slice, columns: slice, steps: Sides) -> tuple[slice, ...]:
    """Those of a plane that go with some pixels, which start at a multiple of its `steps`."""
    return tuple(slice(s.start // n, -(-s.stop // n)) for s, n in zip((rows, columns), steps, strict=True))


def _by_way_of_rgb(stages: Sequence[Stage], source: Clip, result: Clip, lane: Lane) -> Callable[[Planes], Planes]:
    inputs, picture = plane_inputs(source.format, source.sides), placeholder((*result.sides, _bands(source)), DType.U16)
    to_rgb = plain_routine(Graph(inputs, {"picture": to_pixels(decode(inputs.values(), source.coding), DType.U16)}))
    from_rgb = plain_routine(Graph({"picture": picture}, encode(to_planes(picture), result.coding)))

    def upscale(planes: Planes) -> Planes:
        small = Raster.of(lane.run(to_rgb, named(planes))["picture"])
        return list(lane.run(from_rgb, {"picture": enlarged(small, stages, result.sides, lane).pixels()}).values())

    return upscale


def _bands(clip: Clip) -> int:
    return len(clip.format.plane_steps)
