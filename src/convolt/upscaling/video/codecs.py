"""The encoders, and what each is told."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field

from convolt.errors import InputError
from convolt.upscaling.video.clip import Clip, Tags

#: It is a CRF of 18 for H.264 and HEVC, at which a loss is hard to see.
QUALITY = 65


@dataclass(frozen=True)
class Codec:
    encoder: str  # FFmpeg's name
    knob: str = ""  # the option that sets the quality
    best: int = 0  # its value at a quality of 100
    worst: int = 0  # and at 1
    options: Mapping[str, str] = field(default_factory=dict)
    needs_whole_chroma: bool = True  # whether a frame's sides must be multiples of the chroma's steps
    has_alpha: bool = False  # that players can be relied on to show
    #: The option that takes a list of the library's own settings, and the names in it of HDR10's two.
    hdr: tuple[str, str, str] | None = None

    def settings(self, clip: Clip, quality: int | None) -> dict[str, str]:
        options = dict(self.options)
        if self.knob:
            level = round(self.best + (self.worst - self.best) * (100 - (quality or QUALITY)) / 99)
            options[self.knob] = str(level)
        if self.encoder == "prores_ks":
            options["profile"] = "4444" if clip.format.steps == (1, 1) else "hq"
        if self.hdr:
            option, *names = self.hdr
            levels = _mastering(clip.tags, is_whole=self.encoder != "libsvtav1"), _light(clip.tags)
            words = [options.get(option), *(value and f"{n}={value}" for n, value in zip(names, levels, strict=True))]
            options[option] = ":".join(filter(None, words))
        return options


_NVENC = {"preset": "p5", "rc": "vbr", "b": "0"}
CODECS = {
    "h264": Codec("libx264", "crf", 0, 51, hdr=("x264-params", "mastering-display", "cll")),
    "hevc": Codec(
        "libx265", "crf", 0, 51, {"x265-params": "log-level=none"}, hdr=("x265-params", "master-display", "max-cll")
    ),
    "av1": Codec("libsvtav1", "crf", 1, 63, hdr=("svtav1-params", "mastering-display", "content-light")),
    "vp9": Codec("libvpx-vp9", "crf", 0, 63, {"b": "0", "row-mt": "1", "cpu-used": "2"}, False, has_alpha=True),
    "prores": Codec("prores_ks", "bits_per_mb", 2000, 200, needs_whole_chroma=False, has_alpha=True),
    "ffv1": Codec("ffv1", options={"level": "3"}, needs_whole_chroma=False, has_alpha=True),
    **{f"{name}_nvenc": Codec(f"{name}_nvenc", "cq", 1, 51, _NVENC) for name in ("h264", "hevc", "av1")},
}
_ALIASES = {"h265": "hevc", "x264": "h264", "x265": "hevc"} | {codec.encoder: name for name, codec in CODECS.items()}


def codec_name(text: str) -> str:
    if (name := _ALIASES.get(text.lower(), text.lower())) not in CODECS:
        raise InputError(f'the codec "{text}" is not known ({", ".join(CODECS)} are); for others, pipe -o - to ffmpeg')
    return name


def _mastering(tags: Tags, is_whole: bool) -> str:
    """SVT-AV1 takes plain numbers. The others take whole ones, in the units of HEVC's message."""
    if not tags.mastering:
        return ""
    *terms, has_primaries, has_luminance = struct.unpack_from("22i", tags.mastering)
    if not (has_primaries and has_luminance and all(terms[1::2])):
        return ""
    numbers = zip(terms[::2], terms[1::2], [50_000] * 8 + [10_000] * 2, strict=True)
    rx, ry, gx, gy, bx, by, wx, wy, low, high = (round(a * unit / b) if is_whole else a / b for a, b, unit in numbers)
    return f"G({gx},{gy})B({bx},{by})R({rx},{ry})WP({wx},{wy})L({high},{low})"


def _light(tags: Tags) -> str:
    return ",".join(map(str, struct.unpack_from("2I", tags.light))) if tags.light else ""
