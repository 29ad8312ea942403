"""Reads a video file through PyAV."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.filter import Graph
from av.format import Flags
from av.stream import Disposition

from convolt.errors import InputError
from convolt.upscaling.video.av_frames import planar, planes_of
from convolt.upscaling.video.clip import Clip, Frame, Tags
from convolt.upscaling.video.formats import reading
from convolt.upscaling.video.pixel_format import FULL, UNSPECIFIED
from convolt.upscaling.video.timeline import Extent, in_order, joined, measured_rate

#: A file that states no rate, as a browser's recording does, gets that of its clock from FFmpeg.
_HIGHEST_LIKELY_RATE = 240
_UNCOUNTED_FRAMES = 1 << 30  # in the header of an AVI that was written to a pipe
_RESERVED_MATRIX = 3
_LIBVPX = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


class Decoder:
    """A file is opened twice. Its first frame says more than its header, and the streams beside it must start whole."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        #: The files of attached pictures, by their streams.
        self.covers: dict[int, bytes] = {}
        #: Is given each packet of the other streams, by the thread that reads the frames.
        self.on_packet: Callable[[av.Packet[Any]], None] = self._keep_cover
        with self._reading():
            with self._open(path) as self.container:
                if not (first := next(frames := self._decoded(), None)):
                    raise InputError(f"{path}: it has no frame that can be decoded")
                self.clip = self._describe(first, frames)
            self.container = self._open(path)

    def close(self) -> None:
        self.container.close()

    @property
    def video(self) -> av.VideoStream:
        """The stream that is upscaled."""
        moving = [each for each in self.container.streams.video if not each.disposition & Disposition.attached_pic]
        if not moving:
            raise InputError(f"{self.name}: it has no video stream")
        return max(moving, key=lambda each: bool(each.disposition & Disposition.default))

    def frames(self) -> Iterator[Frame]:
        """All in the size and the format of the first."""
        clip = self.clip
        with self._reading():
            for frame in _progressive(in_order(self._decoded(), clip)):
                start, duration = (round(n * frame.time_base / clip.tick) for n in (frame.pts or 0, frame.duration))
                yield Frame(planes_of(frame, clip.format, clip.sides), start, duration)

    def _open(self, path: Path) -> InputContainer:
        if not path.is_file():
            raise InputError(f"{path}: " + ("it is not a file" if path.exists() else "there is no such file"))
        return av.open(f"file:{path}", "r", options={"protocol_whitelist": "file"})  # a name is never an address

    def _keep_cover(self, packet: av.Packet[Any]) -> None:
        """They come before any frame."""
        if packet.size and packet.stream and packet.stream.disposition & Disposition.attached_pic:
            self.covers[packet.stream_index] = bytes(packet)

    def _describe(self, first: av.VideoFrame, others: Iterator[av.VideoFrame]) -> Clip:
        video, format, seconds = self.video, planar(first.format), (self.container.duration or 0) / av.time_base
        extras = {each.type.name: bytes(each) for each in first.side_data.values()}
        tags = Tags(
            first.colorspace,
            FULL if first.format.name.startswith("yuvj") else first.color_range,
            first.chroma_location,
            first.color_primaries,
            first.color_trc,
            extras.get("MASTERING_DISPLAY_METADATA", b""),
            extras.get("CONTENT_LIGHT_LEVEL", b""),
        )
        if tags.matrix == _RESERVED_MATRIX or (format.family != "gbr" and not tags.matrix and format.steps != (1, 1)):
            tags = replace(tags, matrix=UNSPECIFIED)
        rate = _fraction(video.guessed_rate) or _fraction(video.average_rate) or Fraction(25)
        tick = _fraction(video.time_base) or 1 / rate
        if rate > _HIGHEST_LIKELY_RATE:
            rate = measured_rate(chain([first], others), tick) or rate
        return Clip(
            (first.height, first.width),
            format,
            tags,
            rate,
            tick,
            _fraction(video.sample_aspect_ratio or video.cctx.sample_aspect_ratio),
            struct.unpack("9i", extras["DISPLAYMATRIX"]) if "DISPLAYMATRIX" in extras else None,
            video.frames or round(seconds * (_fraction(video.average_rate) or rate)) or None,
        )

    def _decoded(self) -> Iterator[av.VideoFrame]:
        video, has_begun, extent = self.video, False, Extent()
        if video.cctx is None:
            raise InputError(f"{self.name}: its video is of a kind that cannot be decoded")
        context = _context(video)
        context.thread_type = "AUTO"
        packets, may_break = self.container.demux(), self.container.format.flags & Flags.ts_discont.value
        origin = Fraction(max(self.container.start_time or 0, 0), av.time_base)
        for packet in joined(packets, origin) if may_break else packets:
            extent.add(packet)
            if packet.stream is not video:
                self.on_packet(packet)
                continue
            if not packet.size and packet.dts is not None:  # Theora's way to hold a frame; the last one has no time
                continue
            try:
                frames = context.decode(packet)
            except av.InvalidDataError:
                if has_begun:
                    raise
                continue  # a recording may start between two key frames
            has_begun = has_begun or bool(frames)
            yield from frames
        if extent.falls_short_of(declared := self._declared_seconds()):
            raise self._damaged(f"it ends after {extent.end:.1f} of {declared:.1f} seconds")

    def _declared_seconds(self) -> float:
        """0 if FFmpeg only estimates them. Of an AVI that lacks bytes, it shortens the duration but not the count."""
        video, kind = self.video, self.container.format.name
        if kind == "avi" and video.time_base and (video.duration or 0) < video.frames < _UNCOUNTED_FRAMES:
            return float(video.frames * video.time_base)
        is_exact = kind.startswith(("matroska", "mov", "flv", "mxf"))
        return (self.container.duration or 0) / av.time_base if is_exact else 0

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with reading(self.name):
                yield
        except av.FFmpegError as error:
            raise self._damaged(str(error.strerror)) from None

    def _damaged(self, cause: str) -> InputError:
        way_out = "ffmpeg may be able to save the rest"
        return InputError(f"{self.name}: it is damaged, cut short or not a video ({cause}); {way_out}")


def _context(video: av.VideoStream) -> av.VideoCodecContext:
    """WebM keeps transparency beside the frames, where only libvpx looks for it."""
    own = video.cctx
    if own.name not in _LIBVPX or {key.lower(): x for key, x in video.metadata.items()}.get("alpha_mode") != "1":
        return own
    context = av.Codec(_LIBVPX[own.name]).create("video")
    for tag in ("colorspace", "color_range", "color_primaries", "color_trc", "chroma_sample_location"):
        setattr(context, tag, getattr(own, tag))
    return context


def _progressive(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """A network would smear two fields into each other. So from the first interlaced frame on, a filter joins them."""
    for first in frames:
        if first.interlaced_frame:
            break
        yield first
    else:
        return
    graph = Graph()
    source = graph.add_buffer(first, time_base=first.time_base)
    joiner = graph.add("bwdif", "mode=send_frame:deint=interlaced")
    graph.link_nodes(source, joiner, graph.add("buffersink")).configure()
    for frame in chain([first], frames, [None]):
        graph.vpush(frame and frame.reformat(first.width, first.height, first.format))
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.vpull()


def _fraction(ratio: av.AVRational | None) -> Fraction | None:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None
