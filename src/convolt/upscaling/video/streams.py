"""What goes from one file to the other as it is: audio, subtitles, fonts, covers, chapters and tags."""

import io
import re
from collections.abc import Collection, Mapping

import av
from av.container import OutputContainer
from av.stream import Disposition, Stream

from convolt.errors import InputError
from convolt.upscaling.video.decoding import Decoder
from convolt.upscaling.video.formats import MATROSKA, WRITTEN, Y4M, Container

#: Tags that describe how a stream or a file was coded, and that the result would belie.
_STALE = re.compile(
    r"(encoder|vendor_id|alpha_mode|m(aj|in)or_\w+|compatible_brands|duration|bps|number_of_\w+|_statistics_\w+)(-\w+)?"
)
_KINDS = {"audio": "audio", "subtitle": "subtitles", "attachment": "attachments", "video": "video"}


def companions(source: Decoder, container: Container, dropped: Collection[str]) -> list[Stream]:
    """The streams to copy. Raises if `container` cannot hold one of them."""
    others = (each for each in source.container.streams if each is not source.video and not _is_remade(each, source))
    streams = [each for each in others if _kind(each) not in dropped]
    if misfit := next((each for each in streams if not _fits(source, [each], container)), None):
        homes = [suffix for suffix, each in WRITTEN.items() if suffix != ".m4v" and _fits(source, streams, each)]
        what = f"{misfit.type}, {misfit.cctx.codec.canonical_name}" if misfit.cctx else misfit.type
        keeping = f"write {' or '.join(homes)}" if homes else "convert that stream with ffmpeg first"
        way_out = f"{keeping}, or leave it out with --drop {_kind(misfit)}"
        raise InputError(f"{source.name}: {container.name} cannot hold its stream {misfit.index} ({what}); {way_out}")
    return streams


def add_copy(output: OutputContainer, source: Decoder, stream: Stream) -> Stream | None:
    """Gives the stream that is to take the packets, if one is."""
    if stream.index in source.covers and output.format.name == MATROSKA.muxer:  # which would make a track of it
        kind, tags = "png" if stream.name == "png" else "jpeg", stream.metadata
        name = tags.get("filename", f"cover.{kind.replace('jpeg', 'jpg')}")
        output.add_attachment(name, tags.get("mimetype", f"image/{kind}"), source.covers[stream.index])
        return None
    copy = output.add_stream_from_template(stream, opaque=True)
    if stream.type != "attachment":
        copy.time_base = stream.time_base
    copy_labels(stream, copy)
    return copy


def copy_labels(stream: Stream, copy: Stream) -> None:
    copy.disposition = stream.disposition
    copy.metadata.update(lasting(stream.metadata))


def lasting(tags: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not _STALE.fullmatch(key.lower())}


def _kind(stream: Stream) -> str:
    """In the words of --drop."""
    return "attachments" if stream.disposition & Disposition.attached_pic else _KINDS.get(stream.type, "data")


def _is_remade(stream: Stream, source: Decoder) -> bool:
    """MP4 has tracks for its chapters and its timecode, which a muxer makes anew from those."""
    is_chapters = stream.name == "bin_data" and bool(source.container.chapters())
    return stream.type == "data" and (is_chapters or "timecode" in stream.metadata)


def _fits(source: Decoder, streams: Collection[Stream], container: Container) -> bool:
    """Only a muxer knows, and only once it has written its header."""
    if container is Y4M:
        return False
    try:
        with av.open(io.BytesIO(), "w", container.muxer) as trial:
            for stream in streams:
                add_copy(trial, source, stream)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True
