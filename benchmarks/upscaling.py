"""Times `convolt upscale` as a whole process: one 1080p PNG to 4K, and a folder of 1080p JPEGs to 4K JPEGs.

python -m benchmarks.upscaling --device cuda
python -m benchmarks.upscaling --device cpu --built-in --pictures 0
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import convolt
from benchmarks.networks import Layer, Network, upconv7
from benchmarks.quality import psnr
from convolt.cores import usable_cores
from convolt.formats import read_network
from convolt.graph.build import constant, placeholder
from convolt.graph.core import Graph
from convolt.scalar.dtypes import DType
from convolt.upscaling import builtin
from convolt.upscaling.pictures import read_picture
from convolt.upscaling.raster import Raster
from convolt.upscaling.writing import write_picture

WIDTH, HEIGHT = 1920, 1080
SCENES, PATCH, MARGIN = 4, 24, 12
JPEG_QUALITY = 90
#: Prints the moments at which a new process has got through each stage of its start.
START = """
import sys, time
def mark(name): print(name, time.time(), sep=":")
mark("Python")
import convolt.cli, convolt.upscaling.batch, numpy
mark("imports")
upscaler = convolt.Upscaler(sys.argv[1] or None, device=sys.argv[2])
mark("opening the device")
upscaler(numpy.zeros((1080, 1920, 3), "u1"))
mark("first picture, from the cache")
"""


def scene(seed: int) -> Image.Image:
    """Detail at every scale, hard edges and grain, so that it compresses like a photograph."""
    random = np.random.default_rng(seed)
    picture = Image.fromarray(random.integers(0, 256, (5, 8, 3), np.uint8))
    for shrink, strength in ((64, 28), (16, 16), (4, 10), (2, 5), (1, 2)):
        picture = picture.resize((WIDTH // shrink, HEIGHT // shrink), Image.Resampling.BICUBIC)
        for x, y, side in random.random((40 * (shrink == 4), 3)) * (picture.width, picture.height, 60):
            ImageDraw.Draw(picture).ellipse((x, y, x + side, y + side), tuple(random.integers(0, 256, 3).tolist()))
        grain = strength * random.standard_normal((picture.height, picture.width, 1), np.float32)
        picture = Image.fromarray((np.asarray(picture) + grain).clip(0, 255).astype(np.uint8))
    return picture


def network(is_trivial: bool) -> Network:
    """upconv7 with random weights, but for a path that enlarges the picture. Noise would cost an encoder more."""
    layers = upconv7(np.random.default_rng(0)).layers
    *inner, (weights, bias) = (layer.weights for layer in layers if layer.weights)
    for w, b in inner:
        w[:3], b[:3] = 0, 0
        w[range(3), range(3), 1, 1] = 1
    weights *= 0.02
    bias[:] = 0
    weights[range(3), range(3)] = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16
    last = layers[-1]
    return Network([Layer(last.onnx_type, last.attributes, "", "", (weights[:3], bias))] if is_trivial else layers)


def check(model: Path | None, source: Path, result: Path, decibels: float) -> None:
    """A patch of `result` against the network's NumPy definition. None is the built-in model."""
    top, left, side = 530, 950, PATCH + 2 * MARGIN
    patch = np.asarray(Image.open(source))[top - MARGIN :, left - MARGIN :][:side, :side]
    x = placeholder((1, 3, side, side))
    noise = builtin.noise_level(JPEG_QUALITY) if source.suffix == ".jpg" else -1
    file, inputs = (model, {"x": x}) if model else (builtin.PATH, {"picture": x, "noise": constant(noise, DType.I32)})
    graph = Graph({"x": x}, read_network(file, file.read_bytes()).apply(inputs))
    ((y,),) = graph.evaluate({"x": patch.transpose(2, 0, 1)[None] / np.float32(255)}).values()
    cut = y.shape[1] // 2 - PATCH
    expected = 255 * y.clip(0, 1).transpose(1, 2, 0)[cut:, cut:][: 2 * PATCH, : 2 * PATCH]
    large = np.asarray(Image.open(result))
    found = psnr(large[2 * top :, 2 * left :][: 2 * PATCH, : 2 * PATCH], expected)
    assert large.shape == (2 * HEIGHT, 2 * WIDTH, 3) and found > decibels, f"{result} is wrong: {found:.1f} dB"


def seconds(work: Callable[[], object], times: int = 1) -> float:
    """The median."""
    moments = [time.perf_counter()]
    for _ in range(times):
        work()
        moments.append(time.perf_counter())
    return float(np.median(np.diff(moments)))


def print_stages(upscaler: convolt.Upscaler, source: Path, target: Path) -> None:
    picture = read_picture(source)
    pixels = picture.pixels
    result = picture.with_rasters([Raster.of(upscaler(pixels))])
    for name, work in {
        "decoding": lambda: read_picture(source).pixels,
        "upload, network, download": lambda: upscaler(pixels),
        "encoding and writing": lambda: write_picture(target, result),
    }.items():
        print(f"  {name:32}{1000 * seconds(work, 3):7.1f} ms")
    print(f"  ({source.stat().st_size / 1e6:.1f} MB to {target.stat().st_size / 1e6:.1f} MB)")


def print_start(model: Path | None, device: str) -> None:
    last = time.time()
    for line in subprocess.check_output([sys.executable, "-c", START, model or "", device], text=True).splitlines():
        name, moment = line.split(":")
        print(f"  {name:32}{1000 * (float(moment) - last):7.1f} ms")
        last = float(moment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--pictures", type=int, default=300, help="in the folder")
    parser.add_argument("--host-only", action="store_true", help="use a network that costs next to nothing")
    parser.add_argument("--built-in", action="store_true", help="use the built-in model in place of upconv7")
    parser.add_argument("--jobs", type=int, help="as for convolt upscale")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        root, model = Path(scratch), None if options.built_in else Path(scratch, "upconv7.onnx")
        if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):  # an installed package has its bytecode
            os.environ["PYTHONPYCACHEPREFIX"] = str(root / "bytecode")
        if model:
            network(options.host_only).write(model)
        (root / "in").mkdir()
        scenes = list(pool.map(scene, range(SCENES)))
        scenes[0].save(root / "in.png", compress_level=3)
        for n in range(options.pictures):
            if n < SCENES:
                scenes[n].save(root / f"in/{n}.jpg", quality=JPEG_QUALITY)
            else:
                (root / f"in/{n}.jpg").write_bytes((root / f"in/{n % SCENES}.jpg").read_bytes())

        def command(source: str, target: str) -> None:
            line = ["upscale", root / source, "-o", root / target, "--device", options.device, "--overwrite"]
            line += [*(["--model", model] if model else []), *(["--jobs", str(options.jobs)] if options.jobs else [])]
            subprocess.run([sys.executable, "-m", "convolt", *line], check=True)

        print(f"{convolt.find_device(options.device).name}, {usable_cores()} cores")
        print(f"PNG to PNG, first run: {seconds(lambda: command('in.png', 'out.png')):.2f} s")
        print(f"PNG to PNG, whole process, cached: {seconds(lambda: command('in.png', 'out.png'), 3):.2f} s")
        check(model, root / "in.png", root / "out.png", 50)
        print_start(model, options.device)
        upscaler = convolt.Upscaler(model, device=options.device)
        print_stages(upscaler, root / "in.png", root / "stage.png")
        if not options.pictures:
            return

        before, elapsed = os.times(), seconds(lambda: command("in", "out"))
        user, system = (1000 * (b - a) / options.pictures for a, b in zip(before[2:4], os.times()[2:4], strict=True))
        print(f"{options.pictures} JPEGs to JPEGs, whole process: {options.pictures / elapsed:.1f} a second")
        moments = sorted(path.stat().st_mtime for path in (root / "out").iterdir())[options.pictures // 5 :]
        print(f"  {'once it is under way':32}{(len(moments) - 1) / (moments[-1] - moments[0]):7.1f} a second")
        print(f"  {'processor time for each':32}{user + system:7.1f} ms, {system:.1f} of it in the system")
        for n in range(options.pictures):
            if n < SCENES:
                check(model, root / f"in/{n}.jpg", root / f"out/{n}.jpg", 38)
            else:
                assert (root / f"out/{n}.jpg").read_bytes() == (root / f"out/{n % SCENES}.jpg").read_bytes(), n
        print_stages(upscaler, root / "in/0.jpg", root / "stage.jpg")


if __name__ == "__main__":
    main()
