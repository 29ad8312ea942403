"""What libjpeg does to a picture between saving and loading it, on the device."""

import io
from functools import cache

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

TO_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))


def round_trip(pictures: Tensor, qualities: Tensor, is_subsampled: Tensor) -> Tensor:
    """`pictures` are (batch, 3, height, width), from 0 to 255, with sides that 16 divides."""
    tables, to_ycbcr = _tables(pictures.device)[qualities], pictures.new_tensor(TO_YCBCR)
    planes = mix_channels(to_ycbcr, pictures - 128).round()
    full = _quantised(planes, tables)
    halved = _quantised(functional.avg_pool2d(planes[:, 1:], 2).round(), tables[:, 1:])
    doubled = functional.interpolate(halved, scale_factor=2, mode="bilinear").round()
    full[:, 1:] = torch.where(is_subsampled[:, None, None, None], doubled, full[:, 1:])
    return (mix_channels(to_ycbcr.inverse(), full) + 128).round().clamp(0, 255)


def mix_channels(matrix: Tensor, pictures: Tensor) -> Tensor:
    """`matrix` is one for all pictures, or one for each."""
    return sum(matrix[..., n, None, None] * pictures[:, n : n + 1] for n in range(3))


def _quantised(planes: Tensor, tables: Tensor) -> Tensor:
    side, k = planes.shape[-1], torch.arange(8, device=planes.device)
    cosines = functional.normalize(torch.cos((k + 0.5) * k[:, None] * torch.pi / 8))
    transform, steps = torch.block_diag(*[cosines] * (side // 8)), tables.tile(side // 8, side // 8)
    coefficients = (transform @ planes @ transform.T / steps).round() * steps
    return (transform.T @ coefficients @ transform).round().clamp(-128, 127)


@cache
def _tables(device: torch.device) -> Tensor:
    """As (quality, channel, 8, 8), read back from files that libjpeg has written."""

    def written(quality: int) -> list[list[int]]:
        Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "JPEG", quality=quality)
        return [Image.open(file).quantization[n] for n in (0, 1, 1)]

    return torch.tensor([written(quality) for quality in range(101)], device=device).float().unflatten(2, (8, 8))
