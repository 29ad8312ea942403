"""Checks, and then times, single operators on data that is on the device, beside PyTorch, and prints the ratios."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional

import convolt
from convolt import ops, post

TOLERANCE = 2e-3  # RMS, as a share of that of PyTorch's fp32 result
WARM_UP_SECONDS, SECONDS = 0.3, 0.15
#: Calls take turns on copies of the input that add up to this, so that none finds its input in the cache.
ROTATED_BYTES = 200 << 20


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, ...]
    weights: tuple[int, ...]
    operator: Callable[..., object]
    peer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    options: dict[str, object] = field(default_factory=dict)
    has_images: bool = True


def cases() -> Iterator[Case]:
    for channels, taps, side in [(128, 3, 56), (240, 5, 28), (96, 7, 56), (384, 7, 14), (128, 13, 56), (128, 31, 56)]:
        yield Case(
            f"depthwise {channels} x {taps}x{taps} at {side}",
            (64, channels, side, side),
            (channels, 1, taps, taps),
            ops.depthwise_conv,
            lambda x, w: functional.conv2d(x, w, padding=w.shape[-1] // 2, groups=len(w)),
            {"padding": taps // 2},
        )
    yield Case("scale 256 MiB", (32, 256, 128, 128), (256,), ops.scale, lambda x, w: x * w[:, None, None])
    yield Case("matmul 4096", (4096, 4096), (4096, 4096), ops.matmul, torch.matmul)
    options = {"padding": 1, "post": [post.relu]}
    yield Case("conv 3x3 64>64 at 1080p", (1, 64, 1080, 1920), (64, 64, 3, 3), ops.conv, fused_conv, options, False)


def fused_conv(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    if x.is_cuda:
        return torch.cudnn_convolution_relu(x, w, None, (1, 1), (1, 1), (1, 1), 1)
    return functional.conv2d(x, w, padding=1).relu_()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operators", description=__doc__)
    parser.add_argument("devices", nargs="*", default=["auto"], metavar="DEVICE")
    parser.add_argument("--only", default="", help="the cases whose names have this in them")
    options = parser.parse_args()
    devices = [convolt.find_device(name) for name in options.devices]
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    print(f"{'':44}{'ms':>9}{'error':>8}{'ratio':>8}")
    are_right = [compare(case, devices) for case in cases() if options.only in case.name]
    for device in devices:
        print(f"{device.id}: a repeated call takes Python {python_seconds(device) * 1e6:.0f} us")
    sys.exit(0 if all(are_right) else "Convolt gave a wrong result")


def compare(case: Case, devices: list[convolt.DeviceInfo]) -> bool:
    """Ratios are against PyTorch in the layout that suits it better. All is fp16, or fp32 if all is on the CPU."""
    on_gpu = torch.cuda.is_available() and any(device.kind != "cpu" for device in devices)
    home, dtype = ("cuda", torch.float16) if on_gpu else ("cpu", torch.float32)
    torch.manual_seed(0)
    x, w = (torch.randn(shape, device=home, dtype=dtype) for shape in (case.shape, case.weights))
    truth = case.peer(x.float(), w.float())
    layouts = {"": (x, w)}
    if x.ndim == 4:
        layouts["channels last"] = tuple(
            t.contiguous(memory_format=torch.channels_last) if t.ndim == 4 else t for t in (x, w)
        )
    copies = -(-ROTATED_BYTES // x.nbytes)
    peer = min(peer_seconds(case, [x.clone() for _ in range(copies)], w) for x, w in layouts.values())
    print(f"{case.name}\n  {'PyTorch':42}{peer * 1e3:9.4f}")

    are_right = []
    for device in devices:
        variants = [(name, pair, "buffer") for name, pair in layouts.items()]
        variants += [("in images", (x, w), "image")] * (case.has_images and device.id.startswith(("vulkan", "opencl")))
        for name, pair, storage in variants:
            inputs = [convolt.to_device(host, device.id, storage) for host in [pair[0].cpu().numpy()] * copies]
            weights = convolt.to_device(w.cpu().numpy(), device.id)
            options = case.options | ({"storage": storage} if storage == "image" else {})
            calls = [lambda x=x, w=weights, options=options: case.operator(x, w, **options) for x in inputs]
            error = ((torch.from_numpy(calls[0]().numpy()).to(home) - truth).norm() / truth.norm()).item()
            are_right.append(error <= TOLERANCE)
            seconds = steady_seconds(calls, waiter(device))
            print(f"  {f'{device.id} {name}':42}{seconds * 1e3:9.4f}{error:8.0e}{peer / seconds:7.2f}x", flush=True)
    return all(are_right)


def peer_seconds(case: Case, inputs: list[torch.Tensor], w: torch.Tensor) -> float:
    """On CUDA it is replayed as a graph, which spares it Python's time."""
    calls = [lambda x=x: case.peer(x, w) for x in inputs]
    if not w.is_cuda:
        return steady_seconds(calls, lambda: None)
    calls[0]()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for call in calls:
            call()
    return steady_seconds([graph.replay], torch.cuda.synchronize) / len(calls)


def steady_seconds(calls: list[Callable[[], object]], wait: Callable[[], object]) -> float:
    """The wall time for each call of a long run that is awaited only at its end."""

    def run(rounds: int) -> float:
        start = time.perf_counter()
        for call in calls * rounds:
            call()
        wait()
        return (time.perf_counter() - start) / rounds

    rounds, end = 1, time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < end:
        rounds = max(1, round(SECONDS / 5 / run(rounds)))
    return statistics.median(run(rounds) for _ in range(5)) / len(calls)


def waiter(device: convolt.DeviceInfo) -> Callable[[], object]:
    """A device works in order, so fetching any array waits for all that came before."""
    return convolt.to_device(np.zeros(1, np.float32), device.id).numpy


def python_seconds(device: convolt.DeviceInfo) -> float:
    x, w, bias = (
        convolt.to_device(np.ones(shape, np.float16), device.id) for shape in ((1, 8, 8, 8), (8, 1, 3, 3), (8,))
    )
    times, wait = [], waiter(device)
    for number in range(2000):
        start = time.perf_counter()
        ops.depthwise_conv(x, w, bias, padding=1, post=[post.relu])
        times.append(time.perf_counter() - start)
        if number % 20 == 0:
            wait()
    return statistics.median(times)


if __name__ == "__main__":
    main()
