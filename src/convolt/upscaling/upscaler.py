"""`convolt.Upscaler` and `convolt.upscale`."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from convolt import forks
from convolt.compiler.program import Precision
from convolt.errors import InputError
from convolt.runtime.recipes import PickledAsRecipe, Recipe
from convolt.runtime.source import check_precision
from convolt.upscaling.devices import Devices
from convolt.upscaling.images import Image, jpeg_quality, take_image
from convolt.upscaling.models import Models, find_models
from convolt.upscaling.raster import Raster, Sides
from convolt.upscaling.sizing import MAX_PIXELS, Sizing, check_count
from convolt.upscaling.stage import Stage, enlarged


class Upscaler(PickledAsRecipe):
    """Enlarges and denoises pictures with one model, which it keeps on the device. Threads may share it.

    `model` is None for the built-in one, "cunet", "upconv7-art" or "upconv7-photo", a folder of waifu2x models, or an
    ONNX, ncnn or waifu2x file. `noise`, from 0 to 3, is how strongly all but a single file remove JPEG artefacts;
    without it, only the built-in model does, in a JPEG and to suit its quality. `device` may list several. By default
    8-bit pictures are computed in fp16, and deeper ones in fp32. `tta` averages the eight flips and turns. `tile` is
    the longest side of a tile, without its overlap; by default the device decides. `threads` limits those of the CPU.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Models | None = None,
        noise: int | None = None,
        device: str | Sequence[str] = "auto",
        *,
        precision: Precision | None = None,
        tta: bool = False,
        tile: int | None = None,
        threads: int | None = None,
    ) -> None:
        check_precision(precision)
        check_count("tile", tile)
        check_count("threads", threads)
        self._models, self.devices = find_models(model, noise), Devices(device, threads)
        self._precision, self._tta, self._tile = precision, tta, tile
        self._stages: dict[str, Stage] = {}
        self._lock = forks.lock()
        again = partial(Upscaler, self._models.path or model, noise, device, precision=precision, tta=tta, tile=tile)
        self._recipe = Recipe(partial(again, threads=threads))
        if self._models.only:  # so that a fault in it shows at once
            self._stage(self._models.only)

    @property
    def scale(self) -> int:
        """The model's own. The built-in one and all of waifu2x's sets double."""
        return self._stage(self._models.only).scale if self._models.only else 2

    def __call__(
        self,
        image: Image,
        scale: float = 2,
        *,
        width: int | None = None,
        height: int | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> Image:
        """`image` is a PIL image, or an array of height x width [x 1 to 4 bands]. The result is of the same kind.

        A `width` or a `height` takes the place of `scale`, and either one alone keeps the proportions.
        """
        sizing = Sizing(scale, width, height, max_pixels)
        self.check(sizing)
        pixels, give_back = take_image(image)
        source = Raster.of(pixels, jpeg_quality(image))
        sizing.check("the result would take", sizing.area(source.sides))
        result = self.enlarge(source, sizing.of(source.sides))
        large: Image = give_back(pixels.copy() if result is source else result.pixels())
        return large

    def check(self, sizing: Sizing) -> None:
        """Raise now what every picture would."""
        keeps_size = sizing.scale == 1 and not (sizing.width or sizing.height)
        if keeps_size and not self._models.for_jpeg(quality=0).first(enlarges=False):
            raise InputError("a scale of 1 only denoises, so it needs a noise level")

    def enlarge(self, source: Raster, sides: Sides, checkpoint: Callable[[], None] = lambda: None) -> Raster:
        """Whole passes of the networks until it is large enough, and then a resize if it is not just right.

        The work is done as the result is read. `checkpoint` is called before each tile, and may raise to give up.
        """
        stages = self.passes(source.sides, sides, source.jpeg_quality)
        return enlarged(source, stages, sides, self.devices.lane(checkpoint))

    def passes(self, sides: Sides, wanted: Sides, jpeg_quality: int | None = None) -> list[Stage]:
        """Those that make a picture of `sides` at least as large as is `wanted`."""

        def is_small(stages: list[Stage]) -> bool:
            scale = math.prod(stage.scale for stage in stages)
            return any(scale * has < least for has, least in zip(sides, wanted, strict=True))

        models = self._models if jpeg_quality is None else self._models.for_jpeg(jpeg_quality)
        stages = [self._stage(name) for name in models.first(enlarges=is_small([]))]
        while is_small(stages) and (stage := self._stage(models.further())).scale > 1:
            stages.append(stage)
        return stages

    def _stage(self, name: str) -> Stage:
        with self._lock:
            if name not in self._stages:
                file = self._models.open(name)
                self._stages[name] = Stage(file, self.devices, self._precision, self._tta, self._tile)
            return self._stages[name]


def upscale(
    image: Image,
    scale: float = 2,
    model: str | os.PathLike[str] | None = None,
    noise: int | None = None,
    device: str | Sequence[str] = "auto",
    *,
    width: int | None = None,
    height: int | None = None,
    max_pixels: int = MAX_PIXELS,
    **options: Any,
) -> Image:
    """One call of an `Upscaler`, which takes the `options`. For several pictures, keep one of those."""
    return Upscaler(model, noise, device, **options)(image, scale, width=width, height=height, max_pixels=max_pixels)
