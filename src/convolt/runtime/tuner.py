"""Measures the alternatives to each of a program's kernels, on random data, and keeps the fastest that is right."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from convolt.backends.device import Dispatch, Memory, Span
from convolt.compiler.lowering import rules_for
from convolt.compiler.packing import pack_conv_weights
from convolt.compiler.tuned import Winner, task_of
from convolt.graph.build import constant
from convolt.graph.primitives import at, positions
from convolt.kernels.conv.problem import ConvSpec, Packing
from convolt.kernels.depthwise import DepthwiseConv
from convolt.kernels.reduce import ReduceKernel
from convolt.kernels.spec import KernelSpec
from convolt.lang import parameter_values
from convolt.runtime.engine import Engine
from convolt.runtime.kernel_store import executables
from convolt.runtime.plan import SizedLaunch
from convolt.runtime.winners import store_winners
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import product, substitute

_MARGIN = 0.97  # a smaller gain is within the noise
_WARM_UP_SECONDS, _BATCH_SECONDS, _MOST_REPEATS = 0.25, 1e-3, 64
_CHECKED_ELEMENTS, _RANDOM_ELEMENTS = 1 << 20, 1_000_003


@dataclass(frozen=True)
class Finding:
    """For layers that are alike. The seconds are those of one of them."""

    label: str
    layers: int
    candidates: int
    wrong: int
    seconds_before: float
    seconds_after: float


class Tuner:
    def __init__(self, engine: Engine, shapes: Sequence[tuple[int, ...]]) -> None:
        self._engine, self._plan, self._rules = engine, engine.plan(shapes), rules_for(engine.device.machine)
        keys = [(task_of(each.launch.kernel, each.launch.arithmetic), each.parameters) for each in self._plan.launches]
        self._counts = Counter(keys)
        found = (
            (key, sized, self._rivals(sized))
            for key, sized in dict(zip(keys, self._plan.launches, strict=True)).items()
        )
        self._contests = [contest for contest in found if contest[-1]]

    def __len__(self) -> int:
        return len(self._contests)

    def __iter__(self) -> Iterator[Finding]:
        """Each winner is stored as soon as it is found."""
        for key, sized, rivals in self._contests:
            kernels = [sized.launch.kernel, *rivals]
            bench = _Bench(self._engine, sized, [self._plan.nbytes[buffer] for buffer in sized.launch.buffers], kernels)
            expected = bench.result(kernels[0])
            right = [kernels[0], *(kernel for kernel in rivals if bench.agrees(kernel, expected))]
            times = bench.seconds(right)
            best = min(range(len(right)), key=lambda i: times[i] * (_MARGIN if i == 0 else 1))
            if best:
                store_winners(self._engine.device, [Winner(*key, right[best])])
            wrong = len(kernels) - len(right)
            yield Finding(sized.launch.label, self._counts[key], len(rivals), wrong, times[0], times[best])

    def _rivals(self, sized: SizedLaunch) -> list[KernelSpec]:
        launch, sizes = sized.launch, parameter_values(sized.parameters)
        choices = self._rules.alternatives(launch.kernel, launch.arithmetic, sizes)
        kernels = dict.fromkeys(choice.kernel for choice in choices if substitute(choice.condition, sizes))
        return [kernel for kernel in kernels if kernel != launch.kernel]


class _Bench:
    """One layer's buffers. Its constants are real, but for packed weights, which each kernel needs in its own order."""

    def __init__(
        self, engine: Engine, sized: SizedLaunch, nbytes: Sequence[int], kernels: Sequence[KernelSpec]
    ) -> None:
        self._device, self._parameters, self._sizes = (
            engine.device,
            sized.parameters,
            parameter_values(sized.parameters),
        )
        self._random, first = np.random.default_rng(0), kernels[0]
        assert isinstance(first, ConvSpec | DepthwiseConv | ReduceKernel)
        last = first.problems[-1] if isinstance(first, ConvSpec) else first.problem
        self._out, self._memories = last.out.operand, []
        for buffer, size in zip(sized.launch.buffers, nbytes, strict=True):
            storage = engine.program.buffers[buffer]
            value = self._noise(size // storage.dtype.size, storage.dtype) if storage.value is None else storage.value
            self._memories.append(self._device.upload(value))
        self._zeros = np.zeros(nbytes[self._out.slot], np.uint8)
        compiled = executables(self._device, [(kernel, len(sized.parameters)) for kernel in kernels])
        self._executables, self._weights = dict(zip(kernels, compiled, strict=True)), self._pack(kernels)
        shape = [substitute(size, self._sizes) for size in self._out.shape]
        count = int(product(shape))
        picks = np.arange(count) if count <= _CHECKED_ELEMENTS else self._random.integers(count, size=_CHECKED_ELEMENTS)
        offset = self._out.offset(positions(self._out.shape))
        self._checked = substitute(offset, {**self._sizes, **at(np.unravel_index(picks, shape) if shape else ())})

    def result(self, kernel: KernelSpec) -> Array:
        self._memories[self._out.slot] = self._device.upload(self._zeros)
        self._run(kernel, 1)
        data = self._device.download(self._memories[self._out.slot])[: len(self._zeros)]
        checked: Array = data.view(self._out.dtype.numpy)[self._checked]
        return np.nan_to_num(checked.astype(np.float64), posinf=0, neginf=0)

    def agrees(self, kernel: KernelSpec, expected: Array) -> bool:
        """Sums may be taken in another order, which can move a narrow result by a step."""
        tolerance = 1e-4 if self._out.dtype.size >= 4 else 1e-2
        error = self.result(kernel) - expected
        has_outlier = self._out.dtype.is_float and np.abs(error).max() > 10 * tolerance * np.abs(expected).max()
        return not has_outlier and bool(np.linalg.norm(error) <= tolerance * np.linalg.norm(expected))

    def seconds(self, kernels: Sequence[KernelSpec]) -> list[float]:
        """They take turns, so that a change of clock meets them all."""
        end, seconds = time.perf_counter() + _WARM_UP_SECONDS, self._run(kernels[0], 1)
        while time.perf_counter() < end:
            seconds = self._run(kernels[0], self._repeats(seconds))
        rounds = [[self._run(kernel, self._repeats(seconds)) for kernel in kernels] for _ in range(3)]
        return list(np.median(rounds, axis=0))

    def _repeats(self, seconds: float) -> int:
        return min(int(_BATCH_SECONDS / seconds) + 1, _MOST_REPEATS)

    def _run(self, kernel: KernelSpec, repeats: int) -> float:
        """The seconds of one launch. The first of two rounds pays for the recording."""
        memories = list(self._memories)
        if isinstance(kernel, ConvSpec):
            memories[: len(kernel.packings)] = [self._weights[each] for each in enumerate(kernel.packings)]
        spans = tuple(Span(slot, 0, memory.nbytes) for slot, memory in enumerate(memories))
        workgroups = substitute(product(kernel.grid), self._sizes)
        recording = self._device.record(
            [Dispatch(self._executables[kernel], spans, self._parameters, workgroups)] * repeats
        )
        for _ in range(2 if repeats > 1 else 1):
            start = time.perf_counter()
            recording.launch(memories)
            self._device.wait()
        return (time.perf_counter() - start) / repeats

    def _pack(self, kernels: Sequence[KernelSpec]) -> dict[tuple[int, Packing], Memory]:
        """By slot and order. All orders of one slot hold the same weights."""
        convolutions, packed = [kernel for kernel in kernels if isinstance(kernel, ConvSpec)], {}
        for slot, packings in enumerate(zip(*(kernel.packings for kernel in convolutions), strict=True)):
            problem = convolutions[0].problems[slot]
            shape = (substitute(problem.groups, self._sizes) * problem.outputs, problem.inputs, *problem.taps)
            weights = self._noise(int(product(shape)), packings[0].dtype.widened).reshape(shape)
            if packings[0].dtype.is_float:
                weights /= np.sqrt(weights[0].size)
            for packing in set(packings):
                value = pack_conv_weights(constant(weights), problem, packing).value
                packed[slot, packing] = self._device.upload(np.ascontiguousarray(value))
        return packed

    def _noise(self, count: int, dtype: DType) -> Array:
        size = min(count, _RANDOM_ELEMENTS)
        numbers = self._random.normal(size=size) if dtype.is_float else self._random.integers(0, 4, size)
        return np.resize(numbers.astype(dtype.numpy), count)
