"""Writes the sample picture, its crops for the README, and a Lanczos filter for luma as a waifu2x model."""

import json
from pathlib import Path

import numpy as np
import pyvips
from PIL import Image

import convolt

HERE = Path(__file__).parent

distance = (np.arange(12) - 5.5) / 2
line = np.sinc(distance) * np.sinc(distance / 3)
line *= 2 / line.sum()
layer = {"class_name": "nn.SpatialFullConvolution", "nInputPlane": 1, "nOutputPlane": 1, "kW": 12, "kH": 12}
layer |= {"dW": 2, "dH": 2, "padW": 11, "padH": 11, "weight": [[np.outer(line, line).round(7).tolist()]], "bias": [0]}
(HERE / "lanczos.json").write_text(json.dumps([layer]) + "\n")

drawing = Image.fromarray(pyvips.Image.svgload(str(HERE / "sample.svg"), scale=2).flatten().numpy())
small = drawing.resize((drawing.width // 2, drawing.height // 2), Image.Resampling.BICUBIC)
small.save(HERE / "sample.png", optimize=True)

plain = (small.resize(drawing.size, each) for each in (Image.Resampling.NEAREST, Image.Resampling.LANCZOS))
crops = [np.asarray(each)[28:168, 460:592] for each in (*plain, convolt.upscale(small))]
row = np.hstack([np.pad(each, [(0, 0), (1, 1), (0, 0)], constant_values=255) for each in crops])
Image.fromarray(row.repeat(2, 0).repeat(2, 1)).save(HERE.parent / "docs/before-after.png", optimize=True)
