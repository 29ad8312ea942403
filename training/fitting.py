"""The training loop. Its schedule follows the clock, so a run takes as long as it is given on any device."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from training.jpeg import TO_YCBCR
from training.network import Weights, activate, enlarge
from training.pairs import Pairs
from training.soap import Adam, Soap

BATCH = 48
ROUND = 64  # batches that are drawn at once; each is used twice, the second time transposed
_WARM_UP = 300  # steps
_DECAY = 0.04
_CHROMA = 0.5  # how much an error in colour counts, against one in luma
_LOSS_SCALE = 2.0**13  # which keeps the gradients within fp16


def _loss(result: Tensor, large: Tensor) -> Tensor:
    """Each patch's root mean square error, so that hard patches do not drown out the others."""
    error = (result - large).unbind(1)
    luma, blue, red = (sum(share * plane for share, plane in zip(row, error, strict=True)) for row in TO_YCBCR)
    return ((luma**2 + _CHROMA * (blue**2 + red**2)).mean((1, 2)) + 1e-6).sqrt().mean() * _LOSS_SCALE


def fit(start: Weights, pairs: Pairs, qualities: range | None, deadline: float, peak_rate: float) -> Weights:
    """Until `time.monotonic()` reaches `deadline`, by when the learning rate has fallen to zero."""
    weights, is_cuda = start.copy(), pairs.device.type == "cuda"
    small, large = (each.contiguous() for each in pairs.draw(BATCH, qualities))
    small, rate = small.half() if is_cuda else small, torch.zeros((), device=pairs.device)
    soap = Soap(weights.kernels, ThreadPoolExecutor(1))
    optimisers = soap, Adam(weights.thresholds), Adam(weights.slopes)
    # Only what lies between the convolutions gains from being compiled, and that takes seconds.
    activation, loss = (torch.compile(each, dynamic=False, disable=not is_cuda) for each in (activate, _loss))

    def step() -> None:
        tracked = Weights._make(each.detach().requires_grad_() for each in weights)
        gradients = torch.autograd.grad(loss(enlarge(tracked, small, activation), large), tracked)
        weights.kernels.mul_(1 - _DECAY * rate)
        for weight, optimiser, gradient in zip(weights, optimisers, gradients, strict=True):
            weight.addcmul_(optimiser.direction(gradient.nan_to_num(0, 0, 0)), rate, value=-1)

    replay, steps, began = _recorded(step) if is_cuda else step, 0, time.monotonic()
    while (now := time.monotonic()) < deadline:
        left, drawn = (deadline - now) / (deadline - began), pairs.draw(ROUND * BATCH, qualities)
        for smalls, larges in drawn, (each.mT for each in drawn):
            for batch in zip(smalls.split(BATCH), larges.split(BATCH), strict=True):
                steps += 1
                rate.fill_(peak_rate * min(steps / _WARM_UP, 1) * left)
                small.copy_(batch[0])
                large.copy_(batch[1])
                replay()
        soap.refresh()
    print(f"{steps} steps, {score(weights, pairs, qualities):.3f} dB on held-out crops", flush=True)
    return weights


def score(weights: Weights, pairs: Pairs, qualities: range | None) -> float:
    with torch.random.fork_rng():
        torch.manual_seed(0)
        small, large = pairs.draw(16 * BATCH, qualities, held_out=True)
    errors = (enlarge(weights, small).clamp(0, 1) - large).square().mean((1, 2, 3))
    return float(-10 * (errors + 1e-5).log10().mean())


def _recorded(step: Callable[[], None]) -> Callable[[], None]:
    """As a CUDA graph: launching its small kernels one by one would take longer than running them."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for _ in range(3):  # which compiles it and picks its algorithms
            step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
    return graph.replay
