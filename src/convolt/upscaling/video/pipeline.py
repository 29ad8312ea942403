"""Upscales one video.

One thread reads, one for each of the devices' turns uploads, computes and downloads, and the caller's writes. Only a
few frames lie between each and the next, so memory does not grow with the length.
"""

import contextlib
import importlib.util
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace

from convolt.destinations import remove_abandoned_drafts
from convolt.errors import InputError
from convolt.upscaling.ahead import map_ahead, read_ahead
from convolt.upscaling.batch import prepare_destination
from convolt.upscaling.jobs import Job
from convolt.upscaling.upscaler import Upscaler
from convolt.upscaling.video.clip import Frame
from convolt.upscaling.video.formats import is_stream, is_y4m
from convolt.upscaling.video.frames import frame_upscaler
from convolt.upscaling.video.output import Source, VideoSettings, plan_output
from convolt.upscaling.video.pixel_format import LINEAR_MATRICES
from convolt.upscaling.video.y4m import Y4mReader

_READ_AHEAD = 2  # frames


def upscale_video(
    upscaler: Upscaler,
    job: Job,
    settings: VideoSettings,
    on_progress: Callable[[int, int | None], None] = lambda done, length: None,
) -> None:
    """`on_progress` is told how many frames are written, and of about how many. The result appears only when whole."""
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(contextlib.closing(_open(job)))
        _settle_matrix(source, settings.matrix)
        output = plan_output(source, job.target, settings)
        if not is_stream(job.target):
            prepare_destination(job)
            remove_abandoned_drafts(job.target.parent)
        write, is_stopping, done = stack.enter_context(output.open()), threading.Event(), 0

        def checkpoint() -> None:
            if is_stopping.is_set():
                raise CancelledError

        upscale_planes = frame_upscaler(upscaler, source.clip, output.clip, checkpoint)

        def upscale(frame: Frame) -> Frame:
            return frame._replace(planes=output.prepare(upscale_planes(frame.planes)))

        frames = read_ahead(source.frames(), _READ_AHEAD, may_hang=is_stream(job.source))
        stack.enter_context(contextlib.closing(frames))
        results = stack.enter_context(contextlib.closing(map_ahead(upscale, frames, upscaler.devices.turns)))
        stack.callback(is_stopping.set)
        for done, frame in enumerate(results, 1):
            write(frame)
            on_progress(done, source.clip.length)
        if not done:
            raise InputError(f"{source.name}: it has no frames")


def _open(job: Job) -> Source:
    if not (is_y4m(job.source) and is_y4m(job.target)) and not importlib.util.find_spec("av"):
        raise InputError("video other than Y4M needs PyAV: pip install 'convolt[video]'")
    if is_y4m(job.source):
        return Y4mReader(job.source)
    from convolt.upscaling.video.decoding import Decoder

    return Decoder(job.source)


def _settle_matrix(source: Source, matrix: int | None) -> None:
    if matrix is not None and source.clip.format.family == "yuv":
        source.clip = replace(source.clip, tags=replace(source.clip.tags, matrix=matrix))
    if (own := source.clip.coding.matrix) not in LINEAR_MATRICES:
        way_out = "convert it first, as with ffmpeg's zscale, or overrule that with --matrix"
        raise InputError(f"{source.name}: its colour matrix, number {own} of H.273, is not supported; {way_out}")
