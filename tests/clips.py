"""Makes small clips, and reads results back, with the ffmpeg and ffprobe programs."""

import json
import shlex
import shutil
import subprocess

import numpy as np
import pytest

#: Smooth and pale, so that neither the choice of a filter for chroma nor clipping matters.
PATTERN = "-f lavfi -i testsrc2=s=64x48:r=25:d=0.4,gblur=sigma=2,eq=contrast=0.6:saturation=0.5"
TONE = "-f lavfi -i sine=d=0.4"
#: At 75%, so that no wrong matrix or range is hidden by clipping.
BARS = 191 * np.array([[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0]], "u1")


def _run(program, line, data=None):
    if not shutil.which(program):
        pytest.skip(f"{program} is missing")
    done = subprocess.run([program, "-v", "error", *shlex.split(line)], input=data or b"", capture_output=True)
    assert done.returncode == 0 and not done.stderr, done.stderr.decode()
    return done.stdout


def ffmpeg(line, data=None):
    return _run("ffmpeg", f"-y {line}", data)


def probe(path):
    return json.loads(_run("ffprobe", f"-of json -show_streams -show_chapters -show_format {path}"))


def video(path, *keys):
    stream = next(each for each in probe(path)["streams"] if each["codec_type"] == "video")
    return [stream.get(key) for key in keys]


def frames(path, stream="v:0"):
    return json.loads(_run("ffprobe", f"-of json -select_streams {stream} -show_frames {path}"))["frames"]


def times(path, stream="v:0"):
    return [float(each["best_effort_timestamp_time"]) for each in frames(path, stream)]


def packets(path, stream):
    """The time and the checksum of each."""
    line = f"-of json -select_streams {stream} -show_packets -show_data_hash crc32 {path}"
    return [(round(float(p["pts_time"]), 3), p["data_hash"]) for p in json.loads(_run("ffprobe", line))["packets"]]


def rgb(path):
    """As (frames, height, width, 3), by the file's own tags."""
    width, height = video(path, "width", "height")
    scaler = "scale=flags=accurate_rnd+full_chroma_int"
    data = ffmpeg(f"-noautorotate -i {path} -vsync passthrough -vf {scaler},setpts=N/TB -pix_fmt rgb24 -f rawvideo -")
    return np.frombuffer(data, "u1").reshape(-1, height, width, 3)


def make_bars(line):
    ffmpeg(f"-f rawvideo -pix_fmt rgb24 -s 64x48 -i - {line}", np.tile(BARS.repeat(8, 0), (2, 48, 1, 1)).tobytes())


def bars_error(pixels):
    _, height, width, _ = pixels.shape
    return np.abs(pixels[:, height // 2, width // 16 :: width // 8].astype(int) - BARS).max()
