"""Writes the sample picture, and the smallest useful model: Lanczos enlargement of luma, in waifu2x's format."""

import json
from pathlib import Path

import numpy as np
import pyvips

HERE = Path(__file__).parent

distance = (np.arange(12) - 5.5) / 2
line = np.sinc(distance) * np.sinc(distance / 3)
line *= 2 / line.sum()
layer = {"class_name": "nn.SpatialFullConvolution", "nInputPlane": 1, "nOutputPlane": 1, "kW": 12, "kH": 12}
layer |= {"dW": 2, "dH": 2, "padW": 11, "padH": 11, "weight": [[np.outer(line, line).round(7).tolist()]], "bias": [0]}
(HERE / "lanczos.json").write_text(json.dumps([layer]) + "\n")

y, x = np.mgrid[-1:1:96j, -4 / 3 : 4 / 3 : 128j]
rings = np.cos(22 * (x * x + y * y))[..., None] * 0.25 + 0.75
colours = np.stack([0.6 + 0.3 * x, 0.6 + 0.4 * y, 0.7 - 0.2 * x], -1)
pyvips.Image.new_from_array((255 * rings * colours).astype(np.uint8)).write_to_file(HERE / "sample.png")
