"""Writes a video file through PyAV."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import av
from av.codec.context import Flags
from av.container import OutputContainer
from av.stream import Stream

from convolt.destinations import replacing
from convolt.errors import InputError
from convolt.upscaling.video.av_frames import frame_of, planar
from convolt.upscaling.video.clip import Clip, Frame
from convolt.upscaling.video.codecs import CODECS, Codec
from convolt.upscaling.video.decoding import Decoder
from convolt.upscaling.video.formats import Container, container_of
from convolt.upscaling.video.pixel_format import PixelFormat
from convolt.upscaling.video.streams import add_copy, copy_labels, lasting
from convolt.upscaling.video.timeline import after

_PREROLL = 0.1  # seconds that an audio decoder may need to settle


def formats_of(codec: Codec) -> dict[PixelFormat, str]:
    """Those that it takes, each with the name of the packing that it wants."""
    if codec.encoder not in av.codecs_available:
        raise InputError(f"this build of PyAV has no {codec.encoder}; choose another --codec")
    packings = [each for each in av.Codec(codec.encoder, "w").video_formats or () if each.components]
    packings.sort(key=lambda each: planar(each).name != each.name)
    formats = {planar(each): each.name for each in reversed(packings)}  # planar if it can be, or else its first
    return {format: name for format, name in formats.items() if codec.has_alpha or not format.has_alpha}


@contextlib.contextmanager
def encoder(
    path: Path, clip: Clip, codec: Codec, quality: int | None, source: Decoder | None, streams: Sequence[Stream]
) -> Iterator[Callable[[Frame], None]]:
    """While `source` is read, its `streams` are copied."""
    os.environ.setdefault("SVT_LOG", "1")  # which has no other way to be quiet
    container, lock, lasts = container_of(path), threading.Lock(), dict[int, int | None]()
    muxer = container.muxer
    has_own_keys = muxer in ("mp4", "mov") and source and any("." in key for key in source.container.metadata)
    options = {"movflags": "use_metadata_tags"} if has_own_keys else {}  # such as a phone's com.apple.quicktime.make
    with replacing(path) as draft, _writing(path, codec), av.open(f"file:{draft}", "w", muxer, {}, options) as output:
        add_video = partial(_add_video, output, container, clip, codec, quality)
        video, copies = _add_streams(output, source, streams, add_video) if source else (add_video(), {})

        def copy(packet: av.Packet[Any]) -> None:
            if packet.size and not _is_hidden(packet) and (stream := copies.get(packet.stream_index)):
                if stream.type == "audio":  # subtitles may start together
                    lasts[stream.index] = after(packet, lasts.get(stream.index))
                packet.stream = stream
                with lock, _writing(path, codec):
                    output.mux(packet)

        def write(frame: Frame | None) -> None:
            packets = video.encode(frame and _timed(frame, clip))
            with lock:
                output.mux(packets)

        if source:
            source.on_packet = copy
        _start(video, clip, codec)
        with _holding(container, codec):
            output.start_encoding()
        yield write
        write(None)


def _add_streams(
    output: OutputContainer, source: Decoder, streams: Sequence[Stream], add_video: Callable[[], av.VideoStream]
) -> tuple[av.VideoStream, dict[int, Stream | None]]:
    """In the source's order. Gives the video, and the copies by the numbers of their originals."""
    output.metadata.update(lasting(source.container.metadata))
    output.set_chapters(source.container.chapters())
    copies = {each.index: add_copy(output, source, each) for each in streams if each.index < source.video.index}
    copy_labels(source.video, video := add_video())
    copies |= {each.index: add_copy(output, source, each) for each in streams if each.index > source.video.index}
    return video, copies


def _add_video(
    output: OutputContainer, container: Container, clip: Clip, codec: Codec, quality: int | None
) -> av.VideoStream:
    with _holding(container, codec):
        stream = output.add_stream(codec.encoder, clip.rate, codec.settings(clip, quality))
    assert isinstance(stream, av.VideoStream)
    context, tags = stream.cctx, clip.tags
    context.height, context.width = clip.sides
    context.pix_fmt, context.thread_type = formats_of(codec)[clip.format], "AUTO"
    context.time_base = stream.time_base = clip.tick
    context.flags |= Flags.frame_duration
    context.colorspace, context.color_range, context.chroma_sample_location = tags.matrix, tags.range, tags.siting
    context.color_primaries, context.color_trc = tags.primaries, tags.transfer
    if clip.aspect:
        context.sample_aspect_ratio = clip.aspect
    if clip.display:
        stream.set_display_matrix(clip.display)
    if context.codec.canonical_name == "hevc" and container.muxer in ("mp4", "mov"):
        context.codec_tag = "hvc1"  # Apple's players take no other
    return stream


def _start(video: av.VideoStream, clip: Clip, codec: Codec) -> None:
    try:
        video.cctx.open()
    except av.FFmpegError as error:
        what = f"{clip.sides[1]}x{clip.sides[0]} in {clip.format.name}"
        raise InputError(
            f"{codec.encoder} does not start for {what} ({error.strerror}); choose another --codec"
        ) from None


def _is_hidden(packet: av.Packet[Any]) -> bool:
    """A file that was cut without recoding holds sound from before its start, which Matroska could not hide."""
    return packet.is_discard and (packet.pts or 0) * packet.time_base < -_PREROLL


def _timed(frame: Frame, clip: Clip) -> av.VideoFrame:
    result = frame_of(frame.planes, clip)
    result.time_base, result.pts, result.duration = clip.tick, frame.start, frame.duration
    return result


@contextlib.contextmanager
def _holding(container: Container, codec: Codec) -> Iterator[None]:
    """A muxer refuses some codecs with their stream, and others only with its header."""
    try:
        yield
    except (ValueError, av.ArgumentError):
        if any(CODECS[name] is codec for name in container.codecs):
            raise
        way_out = f"choose --codec {' or '.join(container.codecs)}, or write .mkv"
        raise InputError(f"{container.name} cannot hold what {codec.encoder} makes; {way_out}") from None


@contextlib.contextmanager
def _writing(path: Path, codec: Codec) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise InputError(f"{path}: it cannot be written with {codec.encoder} ({error.strerror})") from None
