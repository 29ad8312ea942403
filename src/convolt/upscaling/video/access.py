"""What video needs of an `Upscaler`."""

import math

from convolt.upscaling.devices import Devices
from convolt.upscaling.raster import Sides
from convolt.upscaling.stage import Stage
from convolt.upscaling.upscaler import Upscaler


def devices_of(upscaler: Upscaler) -> Devices:
    return next(each for each in vars(upscaler).values() if isinstance(each, Devices))


def passes_of(upscaler: Upscaler, sides: Sides, wanted: Sides) -> list[Stage]:
    def is_small(stages: list[Stage]) -> bool:
        scale = math.prod(stage.scale for stage in stages)
        return any(scale * has < least for has, least in zip(sides, wanted, strict=True))

    stages = [upscaler._stage(name) for name in upscaler._models.first(enlarges=is_small([]))]
    while is_small(stages) and (stage := upscaler._stage(upscaler._models.further())).scale > 1:
        stages.append(stage)
    return stages
