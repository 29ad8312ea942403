"""ncnn's layers, each as one function. Blobs are positional, and parameters are keywords with ncnn's defaults.

The decorator gives each keyword its number in the file, and the annotations are what the reader holds a layer to:

- A parameter that is a `Literal` may have only those values, and a number that has no keyword is refused.
- A `PerAxis` parameter has several numbers: for the width, the height, the depth and the channels, in that order.
- A keyword that is a dataclass stands for all of its fields, and `outputs` receives the number of the layer's outputs.

The function of a layer that has weights takes the `Weights`, reads its own, and returns the function of the blobs.

A blob has a batch axis before its own 1 to 4 dimensions. A docstring states the limits that users should know, and
goes into the manual.
"""

from convolt.formats.ncnn.layers import (
    attention,
    convolution,
    cropping,
    elementwise,
    matrices,
    movement,
    normalization,
    pooling,
    quantization,
    reduction,
    resampling,
    sources,
)
from convolt.formats.ncnn.layers.table import LAYERS

#: Refused: the size of what they give depends on the data, or they serve only such a layer. They have no weights.
HEADS = ("PriorBox", "DetectionOutput", "YoloDetectionOutput", "Yolov3DetectionOutput")

__all__ = [
    "HEADS",
    "LAYERS",
    "attention",
    "convolution",
    "cropping",
    "elementwise",
    "matrices",
    "movement",
    "normalization",
    "pooling",
    "quantization",
    "reduction",
    "resampling",
    "sources",
]
