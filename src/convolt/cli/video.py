"""The part of `convolt upscale` that is for video."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

from convolt.cli.progress import frame_bar
from convolt.errors import InputError

if TYPE_CHECKING:
    from convolt.upscaling.batch import Existing
    from convolt.upscaling.jobs import Job
    from convolt.upscaling.sizing import Sizing
    from convolt.upscaling.upscaler import Upscaler
    from convolt.upscaling.video.output import VideoSettings


class Matrix(StrEnum):
    BT601 = "bt601"
    BT709 = "bt709"
    BT2020 = "bt2020"


def video_settings(
    sizing: Sizing,
    codec: str | None,
    quality: int | None,
    pixel_format: str | None,
    matrix: Matrix | None,
    drop: str | None,
) -> VideoSettings:
    from convolt.upscaling.video.codecs import codec_name
    from convolt.upscaling.video.output import DROPPABLE, VideoSettings
    from convolt.upscaling.video.pixel_format import BT601, BT709, BT2020, PixelFormat

    format = None
    if pixel_format and not (format := PixelFormat.named(pixel_format) or PixelFormat.named(f"{pixel_format}le")):
        raise InputError(f'--pixel-format takes a planar format such as yuv420p or yuv444p10le, not "{pixel_format}"')
    dropped = [kind.strip() for kind in drop.split(",")] if drop else []
    if not set(dropped) <= set(DROPPABLE):
        raise InputError(f'--drop takes some of {",".join(DROPPABLE)}, not "{drop}"')
    number = {Matrix.BT601: BT601, Matrix.BT709: BT709, Matrix.BT2020: BT2020, None: None}[matrix]
    return VideoSettings(sizing, codec and codec_name(codec), quality, format, number, dropped)


def run_videos(
    upscaler: Upscaler, jobs: Sequence[Job], settings: VideoSettings, existing: Existing
) -> Iterator[InputError]:
    """One after another, since each keeps the devices busy. Gives the errors of those that fail."""
    from convolt.upscaling.batch import needs_doing
    from convolt.upscaling.video.formats import is_stream
    from convolt.upscaling.video.pipeline import upscale_video

    sizing = settings.sizing
    if sizing.scale == 1 and not (sizing.width or sizing.height or upscaler.passes((1, 1), (1, 1))):
        raise InputError("a scale of 1 only denoises, and for a video that needs --noise")
    for job in jobs:
        try:
            if is_stream(job.target) or needs_doing(job, existing):
                with frame_bar() as on_progress:
                    upscale_video(upscaler, job, settings, on_progress)
        except InputError as error:
            yield error
        except MemoryError:
            yield InputError(f"{job.source}: there is not enough memory for it")
