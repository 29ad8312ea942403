"""The CPU as a device. Its launches are done by the time that they return."""

import struct
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import cast

import numpy as np

from convolt.backends.cpu import host, native
from convolt.backends.cpu.emitter import CpuEmitter
from convolt.backends.cpu.interruption import run_interruptibly
from convolt.backends.cpu.memory import HostMemory, aligned_bytes
from convolt.backends.cpu.team import Table, Team
from convolt.backends.device import (
    Addressed,
    Command,
    Copy,
    Device,
    DeviceInfo,
    Dispatch,
    Executable,
    Limits,
    Memory,
    Processor,
    Recording,
)
from convolt.cores import usable_cores
from convolt.lang import Kernel, ir, lanes, parameter
from convolt.scalar.dtypes import Array, DType

_HEADER = struct.Struct("<Q")  # the bytes of scratch that the kernel needs
_COPY_BYTES = 1 << 16  # for one workgroup
_LARGE_BYTES = 32 << 20  # that a recording touches; it then takes far longer than starting a thread
_QUICK_SECONDS = 0.5


class NativeKernel(Executable):
    def __init__(self, binary: bytes) -> None:
        (self.scratch_bytes,) = _HEADER.unpack_from(binary)
        self._library = native.Library(binary[_HEADER.size :])
        self.address = self._library.address("kernel")


class CpuRecording(Recording):
    def __init__(self, team: Team, dispatches: Sequence[Dispatch]) -> None:
        self._team, self._dispatches = team, dispatches
        self._table = self._tabulate(dispatches)

    def launch(self, memories: Sequence[Memory]) -> None:
        self._run(self._table, memories)

    def profile(self, memories: Sequence[Memory]) -> list[float]:
        times = []
        for table in [self._tabulate([dispatch]) for dispatch in self._dispatches]:
            start = time.perf_counter()
            self._run(table, memories)
            times.append(time.perf_counter() - start)
        return times

    def _run(self, table: Table, memories: Sequence[Memory]) -> None:
        self._team.run(table, cast("Sequence[Addressed]", memories))

    def _tabulate(self, dispatches: Sequence[Dispatch]) -> Table:
        kernels = [cast(NativeKernel, dispatch.executable) for dispatch in dispatches]
        arguments = [
            np.array(
                [*dispatch.parameters, *(n for span in dispatch.buffers for n in (span.slot, span.offset))], np.int64
            )
            for dispatch in dispatches
        ]
        commands = [
            (kernel.address, words.ctypes.data, dispatch.workgroups)
            for kernel, words, dispatch in zip(kernels, arguments, dispatches, strict=True)
        ]
        return Table(commands, max((kernel.scratch_bytes for kernel in kernels), default=0), (kernels, arguments))


class _LargeRecording(CpuRecording):
    """Ctrl-C can stop it. Once it has proved to be quick, it is an ordinary one, and pays nothing for that."""

    def launch(self, memories: Sequence[Memory]) -> None:
        start = time.perf_counter()
        run_interruptibly(self._team, self._table, cast("Sequence[Addressed]", memories))
        if time.perf_counter() - start < _QUICK_SECONDS:
            self.__class__ = CpuRecording  # type: ignore[assignment]


class CpuDevice(Device):
    shares_host_memory = True

    def __init__(self, info: DeviceInfo, threads: int | None) -> None:
        self.info = info
        self.limits = Limits(
            buffers=64, parameters=256, span_bytes=info.memory, span_elements=info.memory, allocation_bytes=info.memory
        )
        self._team = Team(threads or usable_cores())
        self.fingerprint = f"cpu {info.name} {info.driver} {native.target_features()} {self._team.size}"

    @cached_property
    def machine(self) -> Processor:
        return replace(host.processor(), threads=self._team.size)

    def compile(self, function: ir.Function) -> bytes:
        return _compile(function)

    def listing(self, function: ir.Function) -> tuple[str, bytes]:
        return ".ll", CpuEmitter(function).module().encode()

    def load(self, binary: bytes) -> Executable:
        return NativeKernel(binary)

    def allocate(self, nbytes: int) -> Memory:
        return HostMemory(aligned_bytes(nbytes))

    allocate_staging = allocate

    def upload(self, array: Array) -> Memory:
        memory = HostMemory(aligned_bytes(array.nbytes))
        memory.host[:] = HostMemory(array).host
        return memory

    def download(self, memory: Memory) -> Array:
        return cast(HostMemory, memory).host.copy()

    def record(self, commands: Sequence[Command]) -> Recording:
        dispatches = [_as_dispatch(each) if isinstance(each, Copy) else each for each in commands]
        is_large = sum(span.nbytes for each in dispatches for span in each.buffers) > _LARGE_BYTES
        return (_LargeRecording if is_large else CpuRecording)(self._team, dispatches)

    def wait(self) -> None:
        pass


def _compile(function: ir.Function) -> bytes:
    emitter = CpuEmitter(function)
    return _HEADER.pack(emitter.scratch_bytes) + native.compile_object(emitter.module())


def _as_dispatch(copy: Copy) -> Dispatch:
    nbytes = copy.source.nbytes
    return Dispatch(_copy_kernel(), (copy.source, copy.target), (nbytes,), -(-nbytes // _COPY_BYTES))


@cache
def _copy_kernel() -> Executable:
    k, nbytes = Kernel(parameters=1), parameter(0)
    source, target = k.buffer(0, DType.U8), k.buffer(1, DType.U8)
    (part,) = k.workgroup([-(-nbytes // _COPY_BYTES)])
    for is_whole in k.cases((part + 1) * _COPY_BYTES <= nbytes):
        width = 64 if is_whole else 1
        for i in k.loop(_COPY_BYTES // width if is_whole else nbytes - part * _COPY_BYTES):
            where = part * _COPY_BYTES + i * width + lanes(width)
            target[where] = source[where]
    return NativeKernel(_compile(k.finish("copy")))
