"""Mends the times of packets and frames, so that a muxer takes them and a player shows them in step."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import av

from convolt.upscaling.video.clip import Clip

#: Seconds by which a packet may come before the end of its own stream, or after that of all, without a break.
_EARLY, _LATE = 0.1, 10


def joined(packets: Iterable[av.Packet[Any]]) -> Iterator[av.Packet[Any]]:
    """The clock of a broadcast or a disc may start again at any point. All streams are shifted alike to close that."""
    shift, ends = Fraction(0), dict[int, Fraction]()
    for packet in packets:
        if packet.dts is not None and packet.stream:
            tick = Fraction(packet.time_base.numerator, packet.time_base.denominator)
            if packet.stream.type in ("video", "audio"):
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
        yield frame


def _move(packet: av.Packet[Any], ticks: int) -> None:
    packet.dts, packet.pts = (None if time is None else time + ticks for time in (packet.dts, packet.pts))
