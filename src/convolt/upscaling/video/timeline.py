"""Mends the times of packets and frames, so that a muxer takes them and a player shows them in step."""

import itertools
import statistics
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import av

from convolt.upscaling.video.clip import Clip

#: Seconds by which a packet may come before the end of its own stream, or after that of all, without a break.
_EARLY, _LATE = 0.1, 10
#: How much of the length that a file declares may be missing: seconds, and a share of it.
_SLACK, _SLACK_SHARE = 0.25, 0.02
_SAMPLED_FRAMES = 32


class Extent:
    """How far a file's packets reach, in seconds."""

    def __init__(self) -> None:
        self.end = self._longest_pause = 0.0

    def add(self, packet: av.Packet[Any]) -> None:
        if (start := packet.dts if packet.pts is None else packet.pts) is not None:
            if self.end:
                self._longest_pause = max(self._longest_pause, float(start * packet.time_base) - self.end)
            self.end = max(self.end, float((start + (packet.duration or 0)) * packet.time_base))

    def falls_short_of(self, declared: float) -> bool:
        """Where frames state no duration, the last may last as long as any other."""
        return declared - self.end > self._longest_pause + _SLACK + _SLACK_SHARE * declared


def joined(packets: Iterable[av.Packet[Any]], origin: Fraction) -> Iterator[av.Packet[Any]]:
    """The clock of a broadcast or a disc may start anywhere, and again at any point. All streams are shifted alike.

    `origin` is its time at the start, which becomes 0.
    """
    shift, ends = -origin, dict[int, Fraction]()
    for packet in packets:
        if packet.stream and (packet.dts, packet.pts) != (None, None):
            tick = Fraction(packet.time_base.numerator, packet.time_base.denominator)
            if packet.dts is not None and packet.stream.type in ("video", "audio"):
                start = packet.dts * tick + shift
                jump = start - ends.get(packet.stream_index, start)
                if jump < -_EARLY or start - max(ends.values(), default=start) > _LATE:  # one stream alone may pause
                    shift -= jump
                ends[packet.stream_index] = (packet.dts + (packet.duration or 0)) * tick + shift
            _move(packet, round(shift / tick))
        yield packet


def after(packet: av.Packet[Any], last: int | None) -> int | None:
    """Delay `packet` until it is later than the `last` of its stream. Gives the new last."""
    if packet.dts is None:
        return last
    _move(packet, 0 if last is None else max(last + 1 - packet.dts, 0))
    return packet.dts


def in_order(frames: Iterable[av.VideoFrame], clip: Clip) -> Iterator[av.VideoFrame]:
    """A frame with no time of its own, or with one that is past, follows the one before it."""
    last, usual = None, max(round(1 / (clip.rate * clip.tick)), 1)
    for frame in frames:
        start = frame.best_effort_timestamp
        if start is None:
            start = 0 if last is None else last + usual
        frame.pts = last = start if last is None else max(start, last + 1)
        frame.time_base = clip.tick
        if frame.duration == 1:  # which is FFmpeg's guess where it has taken the clock for the rate
            frame.duration = usual
        yield frame


def measured_rate(frames: Iterable[av.VideoFrame], tick: Fraction) -> Fraction | None:
    """From the usual step between the first few."""
    starts = {frame.best_effort_timestamp for frame in itertools.islice(frames, _SAMPLED_FRAMES)}
    steps = [b - a for a, b in itertools.pairwise(sorted(start for start in starts if start is not None))]
    return 1 / (statistics.median_low(steps) * tick) if steps else None


def _move(packet: av.Packet[Any], ticks: int) -> None:
    packet.dts, packet.pts = (None if time is None else time + ticks for time in (packet.dts, packet.pts))
