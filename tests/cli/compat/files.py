"""Pictures, and models that show in a result which of them have run."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from tests.upscaling.networks import noise

PIXELS = noise(6, 8, 3) // 2


def make(*names, pixels=PIXELS):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(name)


def read(name):
    with Image.open(name) as image:
        return np.asarray(image)


def names(folder="."):
    found = (
        path for path in Path(folder).rglob("*") if path.is_file() and path.suffix not in (".json", ".param", ".bin")
    )
    return sorted(path.relative_to(folder).as_posix() for path in found)


def jpeg_quality(name):
    """That of which libjpeg makes the file's tables."""

    def tables(quality):
        Image.fromarray(PIXELS).save(probe := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(probe).quantization

    with Image.open(name) as image:
        return next(quality for quality in range(1, 101) if tables(quality) == image.quantization)


def weights(tap):
    """Of a 3x3 layer that takes each pixel from one place in its window."""
    values = np.zeros((3, 3, 3, 3), "f4")
    values[(range(3), range(3), *tap)] = 1
    return values


def json_model(path, adds, tap=(1, 1)):
    layer = {"nInputPlane": 3, "nOutputPlane": 3, "kW": 3, "kH": 3}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps([layer | {"weight": weights(tap).tolist(), "bias": [adds / 255] * 3}]))


def ncnn_model(path, adds, scale, tap=(1, 1), padding=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    layers = [
        "Input in 0 1 x",
        f"Convolution conv 1 1 x y 0=3 1=3 4={padding} 5=1 6=81",
        f"Interp resize 1 1 y z 0=1 1={scale}.0 2={scale}.0",
    ]
    Path(f"{path}.param").write_text("\n".join(["7767517", "3 3", *layers, ""]))
    Path(f"{path}.bin").write_bytes(bytes(4) + weights(tap).tobytes() + np.full(3, adds / 255, "f4").tobytes())


def mean_of_neighbours(pixels, mode):
    """What a model that looks one pixel to the side gives, over the eight flips and turns."""
    padded = np.pad(pixels.astype(float), [(1, 1), (1, 1), (0, 0)], mode)
    return (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) / 4
