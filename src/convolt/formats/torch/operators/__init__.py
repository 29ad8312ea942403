"""ATen's operators, each as one function for all of its overloads and its in-place form.

A node's first argument is passed by position, and the others by the names in ATen's schema. The signature is the
specification that the reader holds a node to:

- An argument that is a `Literal` may have only those values, and one that is not named must be at its default.
- The keyword `result` receives a placeholder with the shape and the type that PyTorch gives the first result.

PyTorch has checked the arguments, and all sizes are known. Floats of every width arrive as fp32, and results are cast
to their type afterwards. A docstring states the limits that users should know, and goes into the manual.
"""

from convolt.formats.torch.operators import (
    constants,
    convolution,
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    reduction,
    resampling,
)
from convolt.formats.torch.operators.table import OPERATORS

__all__ = [
    "OPERATORS",
    "constants",
    "convolution",
    "elementwise",
    "indexing",
    "movement",
    "normalization",
    "pooling",
    "reduction",
    "resampling",
]
