"""Times `convolt upscale - -o -` on raw 1080p video through pipes, with the compact network.

python -m benchmarks.video --device cuda
"""

import argparse
import fcntl
import itertools
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from io import FileIO
from pathlib import Path

import numpy as np
import psutil

import convolt
from benchmarks.networks import Network, compact
from benchmarks.quality import psnr
from benchmarks.upscaling import HEIGHT, WIDTH, seconds
from convolt.cores import usable_cores
from convolt.formats import read_network
from convolt.graph.build import placeholder
from convolt.graph.core import Graph
from convolt.runtime.engine import Engine
from convolt.upscaling.ahead import map_ahead
from convolt.upscaling.video.clip import Frame
from convolt.upscaling.video.frames import frame_upscaler
from convolt.upscaling.video.splicing import on_new_pages
from convolt.upscaling.video.y4m import Y4mReader, y4m_writer

HEADER = f"YUV4MPEG2 W{WIDTH} H{HEIGHT} F24:1 Ip A1:1 C420mpeg2\n".encode()
SCENES, PATCH, MARGIN = 3, 16, 20
LARGE_BYTES = len(b"FRAME\n") + 6 * WIDTH * HEIGHT
#: BT.709, from RGB between 0 and 1 to limited samples less their zeros.
LUMA = np.array([0.2126, 0.7152, 0.0722])
MATRIX = np.array([219 * LUMA, 224 * ([0, 0, 1] - LUMA) / 1.8556, 224 * ([1, 0, 0] - LUMA) / 1.5748])
ZEROS = np.array([16, 128, 128])


@dataclass(frozen=True)
class Run:
    moments: list[float]  # at which each frame had arrived, from the start of the process
    peak: int  # bytes in memory
    first: list[np.ndarray]  # one result for each scene


def scene(seed: int) -> np.ndarray:
    """Random samples: one frame, with its line."""
    random, area = np.random.default_rng(seed), WIDTH * HEIGHT
    luma, chroma = random.integers(40, 210, area, np.uint8), random.integers(108, 148, area // 2, np.uint8)
    return np.concatenate([np.frombuffer(b"FRAME\n", np.uint8), luma, chroma])


def planes(frame: np.ndarray, scale: int) -> list[np.ndarray]:
    luma, chroma = np.split(frame[len(b"FRAME\n") :], [scale * scale * WIDTH * HEIGHT])
    return [luma.reshape(scale * HEIGHT, -1), *chroma.reshape(2, scale * HEIGHT // 2, -1)]


def check(model: Path, source: np.ndarray, result: np.ndarray) -> None:
    """A patch of each plane against the network's NumPy definition."""
    top, left, side = 530, 950, PATCH + 2 * MARGIN
    rows, columns = top - MARGIN + np.arange(side), left - MARGIN + np.arange(side)
    luma, *chroma = (plane.astype(float) for plane in planes(source, 1))
    tall = (0.75 * plane[rows // 2] + 0.25 * plane[rows // 2 + rows % 2 * 2 - 1] for plane in chroma)
    samples = [luma[rows][:, columns], *((each[:, columns // 2] + each[:, (columns + 1) // 2]) / 2 for each in tall)]
    rgb = np.tensordot(np.linalg.inv(MATRIX), samples - ZEROS[:, None, None], 1).clip(0, 1)
    x = placeholder((1, 3, side, side))
    graph = Graph({"x": x}, read_network(model, model.read_bytes()).apply({"x": x}))
    (y,) = graph.evaluate({"x": rgb[None].astype(np.float32)})["y"]
    large = np.tensordot(MATRIX, y.clip(0, 1), 1) + ZEROS[:, None, None]
    wide = (np.roll(large, 1, 2) + 2 * large + np.roll(large, -1, 2))[1:, :, ::2] / 4
    expected = [large[0], *(wide[:, ::2] + wide[:, 1::2]) / 2]
    for found, wanted, n in zip(planes(result, 2), expected, (2, 1, 1), strict=True):
        patch = found[n * top :, n * left :][: n * PATCH, : n * PATCH]
        decibels = psnr(patch, wanted[n * MARGIN : -n * MARGIN, n * MARGIN : -n * MARGIN])
        assert decibels > 50, f"the result is wrong: {decibels:.1f} dB"


def feed(descriptor: int, scenes: list[np.ndarray], frames: int) -> None:
    with open(descriptor, "wb") as pipe:
        pipe.write(HEADER)
        pipe.writelines(itertools.islice(itertools.cycle(scenes), frames))


def drain(descriptor: int) -> Iterator[np.ndarray]:
    """Each frame of the result, in the same array."""
    with open(descriptor, "rb") as pipe:
        assert f"W{2 * WIDTH} H{2 * HEIGHT} F24:1".encode() in pipe.readline()
        frame = np.empty(LARGE_BYTES, np.uint8)
        while count := pipe.readinto(frame):
            assert count == LARGE_BYTES
            yield frame


def run(model: Path, device: str, scenes: list[np.ndarray], frames: int) -> Run:
    """Every frame must be like the first result for its scene, in a sample of its bytes."""
    (inlet, into), (out_of, outlet), start = os.pipe(), os.pipe(), time.perf_counter()
    line = [sys.executable, "-m", "convolt", "upscale", "-", "-o", "-", "--model", model, "--device", device]
    process, moments, first, peak = psutil.Popen(line, stdin=inlet, stdout=outlet), [], [], 0
    os.close(inlet)
    os.close(outlet)
    threading.Thread(target=feed, args=(into, scenes, frames), daemon=True).start()
    for n, frame in enumerate(drain(out_of)):
        moments.append(time.perf_counter() - start)
        if n < SCENES:
            first.append(frame.copy())
        assert np.array_equal(frame[::4099], first[n % SCENES][::4099]), f"frame {n} is wrong"
        peak = max(peak, process.memory_info().rss)
    assert process.wait() == 0 and len(moments) == frames
    return Run(moments, peak, first)


def print_stages(model: Path, device: str, scenes: list[np.ndarray], root: Path, frames: int) -> None:
    """Each on its own."""

    def show(name: str, work: Callable[[], object]) -> None:
        print(f"  {name:44}{1000 * seconds(work) / frames:7.2f} ms")

    os.mkfifo(pipe := root / "pipe")
    threading.Thread(target=lambda: feed(os.open(pipe, os.O_WRONLY), scenes, frames), daemon=True).start()
    reader, upscaler = Y4mReader(pipe), convolt.Upscaler(model, device=device)
    show("reading from a pipe", lambda: sum(1 for _ in reader.frames()))
    reader.close()

    small, large = planes(scenes[0], 1), reader.clip.remade((2 * HEIGHT, 2 * WIDTH), reader.clip.format)
    upscale, turns = frame_upscaler(upscaler, reader.clip, large), upscaler.devices.turns
    result = list(map_ahead(upscale, [small] * 2 * turns, turns))[-1]
    show("upload, kernels, download: one at a time", lambda: all(upscale(small) for _ in range(frames)))
    show(f"the same, {turns} at a time", lambda: all(map_ahead(upscale, [small] * frames, turns)))

    threading.Thread(target=lambda: sum(1 for _ in drain(os.open(pipe, os.O_RDONLY))), daemon=True).start()
    with y4m_writer(pipe, large, is_spliced=True) as write:
        show("copying to new pages", lambda: all(on_new_pages(result) for _ in range(frames)))
        pages = on_new_pages(result)
        show("writing to a pipe", lambda: [write(Frame(pages, n, 1)) for n in range(frames)])
        with FileIO(pipe, "w") as end:
            print(f"  (the pipe holds {fcntl.fcntl(end, fcntl.F_GETPIPE_SZ) >> 10} KiB)")
    print_kernels(lambda: upscale(small))


def print_kernels(work: Callable[[], object]) -> None:
    """Those of the last launch that `work` makes, which is of one tile if a frame takes several."""
    launch, calls = Engine.launch, []
    Engine.launch = lambda engine, inputs: calls.append((engine, inputs)) or launch(engine, inputs)
    work()
    Engine.launch, (engine, inputs) = launch, calls[-1]
    print(f"Kernels, run {len(calls)} times for a frame:")
    for label, alike in itertools.groupby(engine.profile(inputs), lambda each: each[0].launch.label):
        times = [1000 * time for _, time in alike]
        print(f"  {f'{len(times)} x {label}':44}{sum(times):7.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--frames", type=int, default=80, help="of the shorter clip")
    parser.add_argument("--host-only", action="store_true", help="use a network that costs next to nothing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, model, network = Path(scratch), Path(scratch, "compact.onnx"), compact(np.random.default_rng(0))
        (thin(network) if options.host_only else network).write(model)
        scenes = [scene(seed) for seed in range(SCENES)]
        print(f"{convolt.find_device(options.device).name}, {usable_cores()} cores")
        first = run(model, options.device, scenes, SCENES)
        print(f"First run: the first frame comes after {first.moments[0]:.2f} s")
        for source, result in zip(scenes, first.first, strict=True):
            check(model, source, result)
        for frames in (options.frames, 10 * options.frames):
            each = run(model, options.device, scenes, frames)
            assert all(map(np.array_equal, each.first, first.first))
            moments = each.moments[frames // 5 :]
            print(
                f"{frames} frames: {(len(moments) - 1) / (moments[-1] - moments[0]):.1f} a second once under way,",
                f"{frames / each.moments[-1]:.1f} with the start of {each.moments[0]:.2f} s;",
                f"peak memory {each.peak / 2**20:.0f} MiB",
            )
        print_stages(model, options.device, scenes, root, options.frames)


def thin(network: Network) -> Network:
    """Only its last convolution, on the picture's own channels."""
    *_, last, shuffle = network.layers
    weights, bias = last.weights
    return Network([replace(last, weights=(weights[:, :3].copy(), bias)), shuffle], adds_input=True)


if __name__ == "__main__":
    main()
