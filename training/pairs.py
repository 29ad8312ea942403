"""Makes pairs of small and large patches from the packed crops, on the device."""

import io
import math
import random
import zipfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from training import jpeg

PATCH = 64  # the side of a small patch
_RIM = 6  # of a large patch, for the longest filter
_WINDOW = 2 * (PATCH + _RIM)
_SHARES = {"photo": 0.53, "collage": 0.15, "painting": 0.06, "drawing": 0.19, "text": 0.025, "shapes": 0.045}
_HELD_OUT = 40  # one crop in so many


def _cubic(x: Tensor, b: float, c: float) -> Tensor:
    """Mitchell and Netravali's family."""
    near = (12 - 9 * b - 6 * c) * x**3 + (12 * b + 6 * c - 18) * x**2 + 6 - 2 * b
    far = (-b - 6 * c) * x**3 + (6 * b + 30 * c) * x**2 - (12 * b + 48 * c) * x + 8 * b + 24 * c
    return torch.where(x < 1, near, far) * (x < 2)


#: Functions of the distance in small pixels, with their shares among photos and among what is rendered.
_FILTERS: list[tuple[Callable[[Tensor], Tensor], float, float]] = [
    (lambda x: _cubic(x, 0, 0.5), 0.82, 0.44),  # bicubic
    (lambda x: (x < 0.5).float(), 0.06, 0.42),  # box, which is what rendering at half the size comes to
    (lambda x: x.sinc() * (x / 3).sinc() * (x < 3), 0.07, 0.06),  # Lanczos
    (lambda x: (1 - x).clamp(min=0), 0.015, 0.03),  # bilinear
    (lambda x: _cubic(x, 1 / 3, 1 / 3), 0.015, 0.03),  # Mitchell
    (lambda x: _cubic(2 * x, 0, 0.75), 0.02, 0.02),  # bicubic without antialiasing, as in OpenCV
]


class Pairs:
    def __init__(self, archive: Path, device: torch.device) -> None:
        with zipfile.ZipFile(archive) as packed:
            kinds = [name.partition("/")[0] for name in packed.namelist()]
            files = [io.BytesIO(packed.read(name)) for name in packed.namelist()]
        with ThreadPoolExecutor() as pool:
            crops = list(pool.map(lambda file: np.asarray(Image.open(file).convert("RGB")), files))
        self.device, counts = device, Counter(kinds)
        self._crops = torch.from_numpy(np.stack(crops)).to(device).permute(0, 3, 1, 2).contiguous()
        self._odds = torch.tensor([_SHARES[kind] / counts[kind] for kind in kinds], device=device)
        self._is_held_out = torch.arange(len(kinds), device=device) % _HELD_OUT == 0
        self._is_rendered = torch.tensor([kind in ("drawing", "text") for kind in kinds], device=device)
        distances = ((torch.arange(_WINDOW) - _RIM + 0.5) / 2 - (torch.arange(PATCH)[:, None] + 0.5)).abs()
        self._filters = torch.stack([f(distances) for f, *_ in _FILTERS]).to(device)
        self._filters /= self._filters.sum(2, keepdim=True)
        self._filter_odds = torch.tensor([odds for _, *odds in _FILTERS], device=device).T

    def draw(self, count: int, qualities: range | None, held_out: bool = False) -> tuple[Tensor, Tensor]:
        """From 0 to 1. The small ones have been saved as JPEG, if there are `qualities`."""
        chosen = torch.multinomial(self._odds * (self._is_held_out == held_out), count, replacement=True)
        large = self._recoloured(self._cut(self._crops[chosen].float()))
        filters = self._filters[torch.multinomial(self._filter_odds[self._is_rendered[chosen].long()], 1)]
        small = (filters @ large @ filters.mT).round().clamp(0, 255)
        return (self._compressed(small, qualities) if qualities else small) / 255, large[
            ..., _RIM:-_RIM, _RIM:-_RIM
        ] / 255

    def _uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high)

    def _chance(self, share: float, *shape: int) -> Tensor:
        return self._uniform(0, 1, *shape) < share

    def _cut(self, crops: Tensor) -> Tensor:
        """A window of each, flipped and turned. Some keep their own pixels, and others get any angle and a zoom."""
        count, side = len(crops), crops.shape[-1]
        is_warped, play = self._chance(0.4, count), (side - _WINDOW) / 2
        angle = self._uniform(0, 4, count)
        angle = torch.where(is_warped, angle, angle.floor()) * (math.pi / 2)
        step = torch.where(is_warped, self._uniform(0.75, 1.25, count), 1)
        cos, sin, flip = step * angle.cos(), step * angle.sin(), 1 - 2 * self._chance(0.5, count).float()
        left, top = self._uniform(-play, play, 2, count, 1, 1).round()
        line = torch.arange(_WINDOW, device=self.device) - (_WINDOW - 1) / 2
        x, y, cos, sin = flip[:, None, None] * line, line[:, None], cos[:, None, None], sin[:, None, None]
        grid = torch.stack([cos * x - sin * y + left, sin * x + cos * y + top], 3) * (2 / side)
        return functional.grid_sample(crops, grid, "bicubic", "reflection", align_corners=False)

    def _recoloured(self, patches: Tensor) -> Tensor:
        """With the channels in any order, and at times grey, negative, faded, or with grain."""
        count = len(patches)
        order = functional.one_hot(self._uniform(0, 1, count, 3).argsort(), 3).float()
        matrix = torch.where(self._chance(0.5, count, 1, 1), order, torch.eye(3, device=self.device))
        matrix = torch.where(self._chance(0.1, count, 1, 1), 1 / 3, matrix)
        contrast = torch.where(self._chance(0.4, count, 1, 1), self._uniform(0.4, 1.1, count, 1, 1), 1)
        matrix = matrix * torch.where(self._chance(0.15, count, 1, 1), -contrast, contrast)
        grain = self._chance(0.15, count, 1, 1, 1) * self._uniform(0, 3, count, 1, 1, 1)
        patches = jpeg.mix_channels(matrix, patches - 127.5) + (grain * torch.randn_like(patches[:, :1]) + 127.5)
        return patches.round_().clamp_(0, 255)

    def _compressed(self, patches: Tensor, qualities: range) -> Tensor:
        """The blocks start anywhere, or the network would learn where they are from the patch's edge."""
        count, left, top = len(patches), random.randrange(16), random.randrange(16)
        patches = functional.pad(patches, (left, 16 - left, top, 16 - top), "replicate")
        chosen = torch.randint(qualities.start, qualities.stop, (count,), device=self.device)
        return jpeg.round_trip(patches, chosen, self._chance(0.75, count))[..., top : top + PATCH, left : left + PATCH]
