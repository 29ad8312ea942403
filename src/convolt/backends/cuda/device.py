"""An open CUDA device."""

import ctypes
from collections.abc import Sequence

import llvmlite
import numpy as np

from convolt import archive
from convolt.backends.cuda.adapter import Adapter
from convolt.backends.cuda.context import DEFAULT_STREAM, Context
from convolt.backends.cuda.driver import cu, made
from convolt.backends.cuda.module import Module, compile_function
from convolt.backends.cuda.recording import CudaRecording
from convolt.backends.device import Addressed, Command, Device, Executable, Gpu, Limits, Memory, Recording
from convolt.lang import ir


class CudaDevice(Device):
    def __init__(self, adapter: Adapter) -> None:
        self.info, self._adapter = adapter.info, adapter
        self.limits = Limits(
            64, 256, span_bytes=self.info.memory, span_elements=2**31 - 1, allocation_bytes=self.info.memory
        )
        self.fingerprint = (
            f"cuda {self.info.name} {self.info.driver} {adapter.gpu.multiprocessors} {llvmlite.__version__}"
        )
        self._context = Context(adapter.handle)

    @property
    def machine(self) -> Gpu:
        return self._adapter.gpu

    def compile(self, function: ir.Function) -> bytes:
        return archive.to_bytes(compile_function(function, self._adapter.capability))

    def listing(self, function: ir.Function) -> tuple[str, bytes]:
        return ".ptx", compile_function(function, self._adapter.capability).ptx.encode()

    def load(self, binary: bytes) -> Executable:
        return Module(archive.from_bytes(memoryview(binary)), self._context)

    def allocate(self, nbytes: int) -> Memory:
        with self._context:
            memory = Addressed(made(cu.MemAlloc, nbytes), nbytes)
        self._context.destroy_with(memory, cu.MemFree, memory.address)
        return memory

    def allocate_staging(self, nbytes: int) -> Memory:
        with self._context:
            memory = Addressed(made(cu.MemHostAlloc, nbytes, 0), nbytes)
        self._context.destroy_with(memory, cu.MemFreeHost, memory.address)
        memory.host = np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(memory.address))
        return memory

    def record(self, commands: Sequence[Command]) -> Recording:
        return CudaRecording(self._context, commands)

    def wait(self) -> None:
        self._context.wait()

    def use_stream(self, stream: int) -> None:
        self._context.use_stream(stream)

    def hand_over(self, stream: int) -> None:
        self._context.use_stream(stream)
        try:
            self._context.enqueue(lambda stream: None)
        finally:
            self._context.use_stream(DEFAULT_STREAM)
