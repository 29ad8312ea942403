import contextlib
import os
import pty
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.clips import PATTERN, TONE, ffmpeg, rgb, times, video
from tests.upscaling.networks import doubled

HEADER = b"YUV4MPEG2 W64 H48 F25:1 C420\n"
FRAME = b"FRAME\n" + bytes([128]) * (64 * 48 * 3 // 2)


@pytest.fixture
def start(nearest, tmp_path, monkeypatch):
    """Starts the command as a process of its own, with pipes."""
    monkeypatch.chdir(tmp_path)

    def start(line, **streams):
        command = [sys.executable, "-m", "convolt", "upscale", "--model", nearest, "--device", "cpu", *line.split()]
        return subprocess.Popen(command, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams)

    return start


def test_from_ffmpeg_to_ffmpeg(start):
    options = "-vf setsar=4/3,scale=out_range=pc -r 30000/1001 -color_range pc -pix_fmt yuv444p"
    source = ffmpeg(f"{PATTERN} {options} -f yuv4mpegpipe -")
    result, errors = start("- -o -").communicate(source)
    assert not errors and result.startswith(b"YUV4MPEG2 W128 H96 F30000:1001 Ip A4:3 C444 XCOLORRANGE=FULL\n")
    old, new = (np.frombuffer(ffmpeg("-i - -f rawvideo -", data), "u1") for data in (source, result))
    assert np.abs(doubled(old.reshape(-1, 64)).ravel().astype(int) - new).max() <= 1


@pytest.mark.parametrize("format", ["gray", "yuv411p", "yuv422p10le", "yuva444p"])
def test_y4m_keeps_its_pixel_format(upscale, format):
    ffmpeg(f"{PATTERN} -pix_fmt {format} -strict -1 in.y4m")
    assert upscale("in.y4m -o out.y4m") is None
    assert video("out.y4m", "pix_fmt", "width") == [format, 128]
    assert np.abs(rgb("out.y4m")[:, ::2, ::2].astype(int) - rgb("in.y4m")).mean() < 2


@pytest.mark.filterwarnings("ignore:Y4M has no timestamps")
def test_y4m_repeats_frames_to_keep_their_times(upscale):
    ffmpeg(f"{PATTERN} -vf noise=alls=9:allf=t,select=not(between(n\\\\,5\\\\,6)) -vsync passthrough in.mkv")
    assert upscale("in.mkv -o out.y4m") is None
    pixels = rgb("out.y4m")
    assert [n for n in range(1, 10) if np.array_equal(pixels[n], pixels[n - 1])] == [5, 6] and len(pixels) == 10


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"RIFF" * 1000, "does not start as Y4M"),
        (b"YUV4MPEG2 W64 H0\n", "no width or no height"),
        (b"YUV4MPEG2 W64 H48 F25\n", "not a ratio"),
        (b"YUV4MPEG2 W64 H48 It\n", "bwdif"),
        (b"YUV4MPEG2 W64 H48 C421\n", "C421"),
        (b"YUV4MPEG2 W999999999 H999999999\n", "--max-pixels"),
        (HEADER, "no frames"),
        (HEADER + FRAME + FRAME[1:] + FRAME, "damaged or cut short at frame 2"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_y4m_is_refused(upscale, data, message):
    Path("in.y4m").write_bytes(data)
    assert message in upscale("in.y4m") and [path.name for path in Path().iterdir()] == ["in.y4m"]


def test_frames_may_have_fields_of_their_own(upscale):
    Path("in.y4m").write_bytes(HEADER + FRAME.replace(b"\n", b" Xnote\n") + FRAME)
    assert upscale("in.y4m -o out.mkv") is None and times("out.mkv") == [0, 0.04]


def test_a_reader_that_leaves_ends_it_though_the_input_stays_open(start):
    with start("- -o -") as process:
        process.stdin.write(HEADER + 8 * FRAME)
        process.stdin.flush()
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(60) == 1
        assert process.stderr.read() == b"convolt: the standard output: it cannot be written (Broken pipe)\n"


def test_a_pause_in_a_non_blocking_input_is_not_its_end(start):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    with start("- -o -", stdin=reading) as process:
        with os.fdopen(writing, "wb", 0) as pipe:
            pipe.write(HEADER + 8 * FRAME)
            first = process.stdout.read(4 * 4 * len(FRAME))  # by then it has asked for a ninth
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
            pipe.write(FRAME)
        assert (first + process.stdout.read()).count(b"FRAME\n") == 9
    os.close(reading)
    assert process.returncode == 0


def test_the_output_may_be_redirected_to_any_file_but_the_input(start):
    Path("in.y4m").write_bytes(HEADER + FRAME)
    with Path("in.y4m").open("ab") as own, Path("out.y4m").open("wb") as other:
        assert b"the input's own file" in start("in.y4m -o -", stdout=own).communicate()[1]
        assert not start("in.y4m -o -", stdout=other).communicate()[1]
    assert Path("in.y4m").read_bytes() == HEADER + FRAME and video("out.y4m", "width") == [128]


def test_pipes_with_names_carry_only_y4m(start, upscale):
    result, errors = start("/dev/stdin -o /dev/stdout").communicate(HEADER + FRAME)
    assert result.startswith(b"YUV4MPEG2 W128 H96") and not errors
    os.mkfifo("out.mkv")
    assert "a pipe is given only Y4M" in upscale("in.y4m -o out.mkv")


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing_that_looks_finished(start, upscale, blow):
    with start("- -o out.mkv") as process:
        process.stdin.write(HEADER + 400 * FRAME)  # more than the pipe holds, so the work is under way
        process.stdin.flush()
        process.send_signal(blow)
        assert process.wait(60) and b"Traceback" not in process.stderr.read()
    assert [path.name[:9] for path in Path().iterdir()] == [".convolt-"] * (blow == signal.SIGKILL)
    Path("in.y4m").write_bytes(HEADER + FRAME)
    assert upscale("in.y4m -o out.mkv") is None
    assert sorted(path.name for path in Path().iterdir()) == ["in.y4m", "out.mkv"]


def test_a_terminal_gets_a_bar_but_no_frames(start):
    Path("in.y4m").write_bytes(HEADER + 50 * FRAME)
    screen, terminal = pty.openpty()
    assert b"is a terminal" in start("in.y4m -o -", stdout=terminal).communicate()[1]
    with start(
        "in.y4m -o -", stderr=terminal, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        text = b""
        with os.fdopen(screen, "rb", 0) as file, contextlib.suppress(OSError):
            while more := file.read(4096):
                text += more
    assert process.returncode == 0
    assert re.search(r"50/50 [\d.]+ frames a second, 0:00:00 left", re.sub(r"\x1b\[[\d;]*m", "", text.decode()))


@pytest.mark.parametrize(("suffix", "options"), [("y4m", ""), ("mkv", "--codec ffv1")])
def test_a_clip_ten_times_as_long_takes_no_more_memory(start, upscale, suffix, options):
    """Even the inputs of the further frames would take 30 MiB."""

    def make(frames):
        ffmpeg(f"-f lavfi -i color=s=384x288 {TONE * bool(options)} -frames:v {frames} -preset ultrafast in.{suffix}")
        return f"in.{suffix} --overwrite {options}"

    def peak(line):
        with start(line) as process:
            most, watched = 0, psutil.Process(process.pid)
            while process.poll() is None:
                most = max(most, watched.memory_info().rss)
                time.sleep(0.005)
        assert process.returncode == 0
        return most

    assert upscale(make(1)) is None  # so that neither run compiles
    assert peak(make(220)) < peak(make(22)) + (8 << 20)
