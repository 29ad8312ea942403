"""SOAP (Vyas et al., 2024): Adam in the eigenbases of the gradient's row and column covariances."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future

import torch
from torch import Tensor

_MOMENTUM, _MEMORY, _EPSILON = 0.95, 0.99, 1e-12


class Adam:
    """Steps work in place and never wait for the host, so a CUDA graph can replay them."""

    def __init__(self, weight: Tensor) -> None:
        self._mean, self._square = torch.zeros_like(weight), torch.zeros_like(weight)

    def direction(self, gradient: Tensor) -> Tensor:
        return self._normalised(self._mean.lerp_(gradient, 1 - _MOMENTUM), gradient)

    def _normalised(self, mean: Tensor, gradient: Tensor) -> Tensor:
        """Without a correction for the first steps, which the warm-up of the learning rate covers."""
        return mean / (self._square.lerp_(gradient.square(), 1 - _MEMORY).sqrt() + _EPSILON)


class Soap(Adam):
    """For a stack of matrices."""

    def __init__(self, weight: Tensor, executor: Executor) -> None:
        super().__init__(weight)
        self._bases = [torch.eye(n, device=weight.device).repeat(len(weight), 1, 1) for n in weight.shape[1:]]
        self._covariances = [torch.zeros_like(basis) for basis in self._bases]
        self._executor = executor
        self._coming: Future[list[Tensor]] | None = None

    def direction(self, gradient: Tensor) -> Tensor:
        rows, columns = self._bases
        for covariance, g in zip(self._covariances, (gradient, gradient.mT), strict=True):
            covariance.baddbmm_(g, g.mT, beta=_MEMORY)
        mean, gradient = rows.mT @ torch.stack([self._mean.lerp_(gradient, 1 - _MOMENTUM), gradient]) @ columns
        return rows @ self._normalised(mean, gradient) @ columns.mT

    def refresh(self) -> None:
        """The host finds the next bases while the device goes on with these."""
        if self._coming and not self._coming.done():
            return
        covariances = [each.to("cpu", torch.float64) for each in self._covariances]
        if self._coming:
            bases = [each.to(self._mean) for each in self._coming.result()]
            rows, columns = ((old.mT @ new).square() for old, new in zip(self._bases, bases, strict=True))
            self._square.copy_(rows.mT @ self._square @ columns)
            for old, new in zip(self._bases, bases, strict=True):
                old.copy_(new)
        self._coming = self._executor.submit(_eigenbases, covariances)


def _eigenbases(covariances: Sequence[Tensor]) -> list[Tensor]:
    return [torch.linalg.eigh(each).eigenvectors for each in covariances]
