"""ONNX's operators, each as one function. Inputs are positional, and attributes are keywords with ONNX's defaults.

The annotations are the specification that the reader holds a node to:

- An input is a `Tensor`; or an `Array`, which must be a constant; or `Sizes`, which may also follow from open sizes.
- An attribute that is a `Literal` may have only those values, and one that is not named makes the node unsupported.
- An attribute that is a `TypeCode` must name a supported type.
- The keyword `opset` receives the model's version, and `outputs` the number of the node's outputs.

Floats of every width arrive as fp32. A docstring states the limits that users should know, and goes into the manual.
"""

from convolt.formats.onnx.operators import (
    constants,
    convolution,
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    quantization,
    reduction,
    resampling,
)
from convolt.formats.onnx.operators.table import OPERATORS

__all__ = [
    "OPERATORS",
    "constants",
    "convolution",
    "elementwise",
    "indexing",
    "movement",
    "normalization",
    "pooling",
    "quantization",
    "reduction",
    "resampling",
]
