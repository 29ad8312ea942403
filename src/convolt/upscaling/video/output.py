"""Decides what a result is to be, so that whatever cannot be is refused before the work."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from convolt.errors import InputError
from convolt.scalar.dtypes import Array
from convolt.upscaling.raster import Sides
from convolt.upscaling.sizing import Sizing
from convolt.upscaling.video import y4m
from convolt.upscaling.video.clip import Clip, Frame
from convolt.upscaling.video.codecs import CODECS
from convolt.upscaling.video.formats import Y4M, container_of, is_stream
from convolt.upscaling.video.pixel_format import PixelFormat
from convolt.upscaling.video.splicing import can_splice, on_new_pages

if TYPE_CHECKING:
    from convolt.upscaling.video.decoding import Decoder

Source: TypeAlias = "y4m.Y4mReader | Decoder"
DROPPABLE = "audio", "subtitles", "attachments", "data", "video"


@dataclass(frozen=True)
class VideoSettings:
    sizing: Sizing = field(default_factory=Sizing)
    codec: str | None = None
    quality: int | None = None
    format: PixelFormat | None = None
    matrix: int | None = None  # of the source, in the place of what it says
    dropped: Collection[str] = ()


@dataclass(frozen=True)
class Output:
    clip: Clip
    open: Callable[[], contextlib.AbstractContextManager[Callable[[Frame], None]]]
    #: What any thread may do beforehand to the planes of a frame that is to be written.
    prepare: Callable[[Sequence[Array]], Sequence[Array]] = tuple


def plan_output(source: Source, target: Path, settings: VideoSettings) -> Output:
    plan = _as_y4m if container_of(target) is Y4M else _encoded
    return plan(source, target, settings)


def _as_y4m(source: Source, target: Path, settings: VideoSettings) -> Output:
    if settings.codec or settings.quality:
        raise InputError("Y4M is not compressed, so it goes without --codec and --quality")
    if source.clip.display and source.clip.display[:2] + source.clip.display[3:5] != (1 << 16, 0, 0, 1 << 16):
        way_out = "let ffmpeg turn it, as in ffmpeg -i IN -f yuv4mpegpipe - | convolt upscale - -o OUT"
        raise InputError(f"{source.name}: it is to be shown turned, which Y4M cannot say; {way_out}")
    if not isinstance(source, y4m.Y4mReader) and not is_stream(target):  # a pipe is understood to be for frames alone
        from convolt.upscaling.video.streams import companions

        companions(source, Y4M, settings.dropped)
    if not (format := _nearest(y4m.FORMATS, source.clip.format, settings.format)):
        raise _unheld(source, "Y4M", y4m.FORMATS, settings.format)
    clip = y4m.fitted(source.clip.remade(_sides(source, settings.sizing, (1, 1)), format))
    is_spliced = can_splice(target)
    return Output(clip, partial(y4m.y4m_writer, target, clip, is_spliced), on_new_pages if is_spliced else tuple)


def _encoded(source: Source, target: Path, settings: VideoSettings) -> Output:
    from convolt.upscaling.video.encoding import encoder, formats_of
    from convolt.upscaling.video.streams import companions

    container, decoder = container_of(target), None if isinstance(source, y4m.Y4mReader) else source
    is_deep = (settings.format or source.clip.format).depth > 8  # few players have such H.264 in hardware
    names = [settings.codec] if settings.codec else [n for n in container.codecs if not (is_deep and n == "h264")]
    for codec in (CODECS[name] for name in names):
        if format := _nearest(formats_of(codec), source.clip.format, settings.format):
            break
    else:
        raise _unheld(source, names[0], formats_of(CODECS[names[0]]), settings.format)
    sides = _sides(source, settings.sizing, format.steps if codec.needs_whole_chroma else (1, 1))
    clip = source.clip.remade(sides, format)
    streams = companions(decoder, container, settings.dropped) if decoder else []
    return Output(clip, partial(encoder, target, clip, codec, settings.quality, decoder, streams))


def _nearest(formats: Collection[PixelFormat], own: PixelFormat, wanted: PixelFormat | None) -> PixelFormat | None:
    """The one that is `wanted`, or else the smallest that loses nothing. Players cope best with YUV."""
    if wanted:
        return wanted if wanted in formats and wanted.has_alpha <= own.has_alpha else None

    def excess(format: PixelFormat) -> tuple[int, ...]:
        return format.family != own.family, format.depth, -format.steps[0] * format.steps[1], format.family != "yuv"

    return min((each for each in formats if each.holds(own)), key=excess, default=None)


def _unheld(source: Source, name: str, formats: Collection[PixelFormat], wanted: PixelFormat | None) -> InputError:
    names = sorted(each.name for each in formats if each.has_alpha <= source.clip.format.has_alpha)
    way_out = f"choose a --pixel-format ({', '.join(names)}), or --codec ffv1 in .mkv"
    return InputError(f"{source.name}: {name} cannot hold it as {(wanted or source.clip.format).name}; {way_out}")


def _sides(source: Source, sizing: Sizing, multiples: Sides) -> Sides:
    """A width and a height are those that a player shows. A side that the user has left open is rounded up."""
    clip = source.clip
    if clip.is_on_its_side:
        sizing = replace(sizing, width=sizing.height, height=sizing.width)
    sizing.check(f"{source.name}: each frame has", clip.sides[0] * clip.sides[1])
    sizing.check(f"{source.name}: each frame of its result would take", sizing.area(clip.sides))
    for given, multiple in zip((sizing.height, sizing.width), multiples, strict=True):
        if given and given % multiple:
            way_out = f"choose {given + -given % multiple}, or --pixel-format yuv444p"
            raise InputError(f"{source.name}: the codec takes no side of {given} with subsampled chroma; {way_out}")
    height, width = (side + -side % n for side, n in zip(sizing.of(clip.sides), multiples, strict=True))
    return height, width
