"""A plain stack of 3x3 layers that adds detail to the picture's repeated pixels.

A flat colour cannot be changed, whatever the weights. The first layer's taps sum to zero, so it sees only differences
between neighbours. Each activation is shifted so that it takes zero to zero, and the last layer has no bias.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

LAYERS, WIDTH = 12, 32
_GAIN = 4  # of the features against the pixels, so that one learning rate suits kernels and thresholds
_ENDS = 8, 16  # the channels of the input and the output, padded to what matrix units take


class Weights(NamedTuple):
    kernels: Tensor  # (layer, out, 9 * in), one block for the optimiser; the first and last layers use a corner
    thresholds: Tensor  # (layer, channel), for all layers but the last
    slopes: Tensor  # likewise

    @classmethod
    def initial(cls, device: torch.device) -> Self:
        """The inner layers start near the identity, which gives a plain stack the gradients of a residual one."""
        kernels = torch.randn(LAYERS, WIDTH, 3, 3, WIDTH, device=device) * 0.025
        kernels[1:-1, :, 1, 1] += torch.eye(WIDTH, device=device) * 0.9
        kernels[0] *= 6
        kernels[-1] *= 0.1
        zeros = torch.zeros(LAYERS - 1, WIDTH, device=device)
        return cls(kernels.flatten(2), zeros, zeros + 0.5)

    def copy(self) -> Self:
        return self._make(each.detach().clone() for each in self)

    def layers(self, dtype: torch.dtype) -> list[Tensor]:
        """The kernels, as (out, in, 3, 3)."""
        first, *inner, last = self.kernels.unflatten(2, (3, 3, WIDTH)).permute(0, 1, 4, 2, 3).to(dtype)
        first = first[:, :3] - first[:, :3].mean((2, 3), keepdim=True)
        return [first * _GAIN, *inner, last[:12] / _GAIN]


def activate(x: Tensor, threshold: Tensor, slope: Tensor) -> Tensor:
    threshold, slope = threshold[:, None, None], slope[:, None, None]
    return (_prelu(x + threshold, slope) - _prelu(threshold, slope)).to(x.dtype)


def enlarge(weights: Weights, small: Tensor, activate: Callable[[Tensor, Tensor, Tensor], Tensor] = activate) -> Tensor:
    """`small` is (batch, 3, height, width), and the layers are computed in its type."""
    first, *inner, last = weights.layers(small.dtype)
    first, others = _widened(first, 1, _ENDS[0]), [*inner, _widened(last, 0, _ENDS[1])]
    x = _convolve(_widened(functional.pad(small - 0.5, (1, 1, 1, 1), "replicate"), 1, _ENDS[0]), first, 0)
    for kernel, threshold, slope in zip(others, weights.thresholds, weights.slopes, strict=True):
        x = _convolve(activate(x, threshold, slope), kernel, 1)
    return functional.pixel_shuffle(x[:, :12].float() + small.repeat_interleave(4, 1), 2)


def _convolve(x: Tensor, kernel: Tensor, padding: int) -> Tensor:
    x, kernel = (each.contiguous(memory_format=torch.channels_last) for each in (x, kernel))
    return functional.conv2d(x, kernel, padding=padding)


def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x > 0, x, x * slope)


def _widened(x: Tensor, axis: int, length: int) -> Tensor:
    return functional.pad(x, (0, 0) * (x.ndim - 1 - axis) + (0, length - x.shape[axis]))
